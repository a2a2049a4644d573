// Sparse tensors. One is a tree of dense tensors (see func/tree.h): int64 indices, and values.
//
// Its dimensions are, in order, those of a batch, the sparse ones, and dense ones that each value
// has. Only vmap and the compressed layouts make a batch, whose matrices have one number of
// entries.
#pragma once

#include <iosfwd>
#include <tuple>

#include "taper/tensor/tensor.h"

namespace taper {

/// Coordinates, compressed rows or compressed columns.
enum class SparseLayout : uint8_t { kCoo, kCsr, kCsc };

namespace detail {
enum class SparseFormat : int64_t { kCoo, kCoalescedCoo, kCsr, kCsc };
struct SparseParts {
  SparseFormat format = SparseFormat::kCoo;
  /// Of the sparse dimensions.
  Shape sizes;
  /// For COO the indices and nothing. Otherwise where each line starts, and positions in the lines.
  Tensor first, second;
  Tensor values;
};
}  // namespace detail

/// A tensor that is zero apart from some entries. It shares the tensors that it was made from.
class SparseTensor {
 public:
  SparseTensor() = default;
  explicit SparseTensor(detail::SparseParts parts);

  /// How its entries are stored.
  SparseLayout layout() const;
  /// The shape of to_dense().
  Shape shape() const;
  /// The size of one dimension. A negative one counts from the end.
  Size size(int64_t dim) const;
  /// The number of dimensions.
  int64_t dim() const { return batch_dim() + sparse_dim() + dense_dim(); }
  /// The number of leading dimensions that are a batch.
  int64_t batch_dim() const;
  /// The number of dimensions that the indices address.
  int64_t sparse_dim() const { return parts_.sizes.ssize(); }
  /// The number of dimensions of each value.
  int64_t dense_dim() const { return values().dim() - batch_dim() - 1; }
  /// The number of entries.
  Size nnz() const { return values().size(batch_dim()); }
  /// The type of its values.
  DType dtype() const { return values().dtype(); }
  /// Where its indices and values live.
  Device device() const { return values().device(); }
  /// Whether its entries are known to be in order, one for each place. Compressed ones always are.
  bool is_coalesced() const { return parts_.format != detail::SparseFormat::kCoo; }

  /// The value of each entry. Entries at one place add up.
  const Tensor& values() const { return parts_.values; }
  /// For COO, a column of coordinates for each entry.
  const Tensor& indices() const;
  /// For CSR, where each row's entries start, and then their number.
  const Tensor& crow_indices() const;
  /// For CSR, the column of each entry. They rise within a row.
  const Tensor& col_indices() const;
  /// For CSC, where each column's entries start, and then their number.
  const Tensor& ccol_indices() const;
  /// For CSC, the row of each entry. They rise within a column.
  const Tensor& row_indices() const;
  /// The same entries with other values, of the same shape.
  SparseTensor with_values(const Tensor& values) const;

  /// A new dense tensor with the same elements.
  Tensor to_dense() const;
  /// The same elements in another layout.
  SparseTensor to(SparseLayout layout) const;
  /// The same elements on another device.
  SparseTensor to(Device device) const;
  /// The same elements, with the entries sorted and those at one place added up.
  SparseTensor coalesce() const;
  /// Swaps two sparse or two dense dimensions, and shares the values. CSR becomes CSC.
  SparseTensor transpose(int64_t dim0, int64_t dim1) const;
  /// The transpose of a matrix.
  SparseTensor t() const;

  /// What makes it a tree.
  auto fields() {
    return std::tie(parts_.format, parts_.sizes, parts_.first, parts_.second, parts_.values);
  }
  const detail::SparseParts& _parts() const { return parts_; }

 private:
  detail::SparseParts parts_;
};

/// Whether a constructor looks at its indices. No operator reads out of bounds in either case.
enum class Invariants : uint8_t { kChecked, kTrusted };

/// From `indices` of shape [sparse dimensions, entries]. Without a shape, it is the least that
/// fits.
SparseTensor sparse_coo_tensor(const Tensor& indices, const Tensor& values,
                               const std::optional<Shape>& shape = {}, bool is_coalesced = false,
                               Invariants invariants = Invariants::kChecked);
/// From the start of each row, and the column of each entry.
SparseTensor sparse_csr_tensor(const Tensor& crow_indices, const Tensor& col_indices,
                               const Tensor& values, const std::optional<Shape>& shape = {},
                               Invariants invariants = Invariants::kChecked);
/// From the start of each column, and the row of each entry.
SparseTensor sparse_csc_tensor(const Tensor& ccol_indices, const Tensor& row_indices,
                               const Tensor& values, const std::optional<Shape>& shape = {},
                               Invariants invariants = Invariants::kChecked);
/// The elements that are not zero. The last `dense_dim` dimensions stay dense.
SparseTensor to_sparse(const Tensor& x, SparseLayout layout = SparseLayout::kCoo,
                       int64_t dense_dim = 0);

/// Its indices, values and shape, as Python prints them.
std::string to_string(const SparseTensor& x);
/// Writes to_string(x).
std::ostream& operator<<(std::ostream& stream, const SparseTensor& x);

}  // namespace taper
