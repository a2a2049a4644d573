// Making sparse tensors, and converting between layouts.
#include <ostream>

#include "core/operator_name.h"
#include "ops/index/indices.h"
#include "primitives/check.h"
#include "primitives/index.h"
#include "sparse/entries.h"
#include "taper/func/flat.h"
#include "taper/ops/index/gathering.h"
#include "taper/ops/index/ordering.h"
#include "taper/ops/index/scattering.h"
#include "taper/ops/math/pointwise.h"
#include "taper/tensor/printing.h"

namespace taper {

using namespace detail;

namespace {

using Format = SparseFormat;

const char* name_of(SparseLayout layout) {
  constexpr const char* kNames[] = {"sparse_coo", "sparse_csr", "sparse_csc"};
  return kNames[static_cast<int>(layout)];
}

const SparseParts& parts_in(const SparseTensor& x, SparseLayout layout, const char* op) {
  if (x.layout() != layout)
    fail(op, "needs the layout ", name_of(layout), ", got ", name_of(x.layout()));
  return x._parts();
}

Shape joined(Shape first, const Shape& rest) {
  first.append(rest);
  return first;
}

void require(const Tensor& holds, const char* op, const std::string& reason, const Tensor& found) {
  prim::check(value_of(holds), ErrorKind::kRuntime, op, reason, value_of(found));
}

void require_in_range(const Tensor& positions, const Size& size, int64_t dim, const char* op) {
  require((positions >= 0) & (positions < Operand(size)), op,
          text("needs indices from 0 to below the size of dimension ", dim, ", got {}"), positions);
}

Size size_that_fits(const Tensor& positions) {
  const Tensor ends = cat({zeros({1}, positions.options()), positions.flatten() + 1});
  return prim::bind_size(value_of(amax(ends)), kUnboundedSize);
}

Tensor as_indices(const Tensor& indices, const Tensor& values, const char* op) {
  if (indices.device() != values.device()) {
    fail(op, "needs indices and values on one device, got ", indices.device(), " and ",
         values.device());
  }
  return indices.dtype() == int64 ? indices : wrap(index_value(indices, op));
}

// The sizes of the sparse dimensions, in a shape that must agree with the values.
Shape sparse_sizes(const Shape& shape, const Tensor& values, int64_t batch_dim, int64_t sparse_dim,
                   const char* op) {
  const Shape batch = values.shape().sub(0, batch_dim), dense = values.shape().sub(batch_dim + 1);
  if (shape.ssize() != batch_dim + sparse_dim + dense.ssize() ||
      !require_equal(shape.sub(0, batch_dim), batch, op) ||
      !require_equal(shape.sub(batch_dim + sparse_dim), dense, op)) {
    fail(op, "the shape ", shape, " does not fit ", sparse_dim,
         " sparse dimensions and values of shape ", values.shape());
  }
  Shape sizes;
  for (int64_t dim = batch_dim; dim < batch_dim + sparse_dim; ++dim) {
    check_shape({shape[dim]}, op);
    sizes.push_back(shape[dim]);
  }
  return sizes;
}

void check_compressed(const Tensor& starts, const Tensor& places, const Size& length, int64_t dim,
                      const char* op) {
  const Size count = places.size(-1);
  const Tensor first = starts.select(-1, 0), last = starts.select(-1, starts.size(-1) - 1);
  require(first == 0, op, "needs compressed indices that start at 0, got {}", first);
  require(last == Operand(count), op,
          "needs compressed indices that end at the number of entries, got {}", last);
  const Tensor later = starts.slice(-1, 1);
  require(later >= starts.slice(-1, 0, -1), op, "needs compressed indices that never fall, got {}",
          later);
  require_in_range(places, length, dim, op);
  Shape slots = places.shape();
  slots.back() = count + 1;
  const Tensor opens = scatter(zeros(slots, {bool_, places.device()}), -1, starts, true);
  const Tensor next = places.slice(-1, 1);
  require((next > places.slice(-1, 0, -1)) | opens.slice(-1, 1, -1), op,
          "needs the indices of each row or column to rise, got {} out of turn. sparse_coo_tensor "
          "takes entries in any order",
          next);
}

SparseTensor compressed_tensor(Format format, const Tensor& compressed, const Tensor& plain,
                               const Tensor& values, const std::optional<Shape>& shape,
                               Invariants invariants, const char* op) {
  const OperatorName naming(op);
  const Tensor starts = as_indices(compressed, values, op), places = as_indices(plain, values, op);
  const int64_t batch = starts.dim() - 1;
  if (batch < 0 || places.dim() != starts.dim() || values.dim() < places.dim() ||
      !require_at_most(1, starts.size(-1), op) ||
      !require_equal(starts.shape().sub(0, batch), places.shape().sub(0, batch), op) ||
      !require_equal(values.shape().sub(0, batch + 1), places.shape(), op)) {
    fail(op, "needs at least one compressed index, and one other index for each value, got the ",
         "shapes ", starts.shape(), ", ", places.shape(), " and ", values.shape());
  }
  const int64_t along = format == Format::kCsr ? 0 : 1;
  const Size lines = starts.size(-1) - 1;
  Shape sizes = shape ? sparse_sizes(*shape, values, batch, 2, op) : Shape(2, lines);
  if (!shape) sizes[1 - along] = size_that_fits(places);
  if (!require_equal(sizes[along], lines, op)) {
    fail(op, "a size of ", sizes[along], " needs ", sizes[along] + 1, " compressed indices, got ",
         lines + 1);
  }
  if (invariants == Invariants::kChecked)
    check_compressed(starts, places, sizes[1 - along], batch + 1 - along, op);
  return SparseTensor({format, std::move(sizes), starts, places, values});
}

// The positions rise.
SparseTensor from_positions(Tensor positions, const Tensor& values, const Shape& sizes) {
  Tensors places(sizes.size());
  for (std::size_t dim = sizes.size(); dim-- > 1;) {
    const Tensor outer = floor_divide(positions, Size::max(sizes[dim], 1));
    places[dim] = positions - outer * Operand(sizes[dim]);
    positions = outer;
  }
  if (!places.empty()) places[0] = positions;
  return from_coordinates(places, values, sizes, true);
}

SparseTensor compress_rows(const SparseTensor& coo) {
  const SparseTensor sorted = coo.coalesce();
  const Tensors places = coordinates(sorted);
  const Shape& sizes = sorted._parts().sizes;
  const Tensor counts =
      scatter_add(zeros({sizes[0] + 1}, places[0].options()), 0, places[0] + 1, 1);
  return SparseTensor({Format::kCsr, sizes, counts.cumsum(0), places[1].clone(), sorted.values()});
}

}  // namespace

void detail::require_unbatched(const SparseTensor& x, const char* op) {
  if (x.batch_dim() == 0) return;
  fail<NotImplementedError>(op, "needs a sparse tensor without batch dimensions, got the shape ",
                            x.shape(), ". Map over them with vmap");
}

Tensor detail::over_batch(const SparseTensor& x, const Tensor& dense,
                          const std::function<Tensor(const SparseTensor&, const Tensor&)>& f) {
  if (x.batch_dim() == 0) return f(x, dense);
  const SparseParts& parts = x._parts();
  Tensors leaves{parts.first, parts.second.defined() ? parts.second : parts.first, parts.values};
  if (dense.defined()) leaves.push_back(dense);
  const auto each = [&](const Tensors& in, flat::MappedDims& out_dims) {
    out_dims = {0};
    const Tensor second = parts.second.defined() ? in[1] : Tensor();
    const SparseTensor example({parts.format, parts.sizes, in[0], second, in[2]});
    return Tensors{over_batch(example, dense.defined() ? in[3] : dense, f)};
  };
  return flat::vmap(each, leaves, flat::MappedDims(leaves.size(), 0))[0];
}

Tensors detail::coordinates(const SparseTensor& x) {
  const SparseParts& parts = x._parts();
  if (x.layout() == SparseLayout::kCoo) return parts.first.unbind();
  const Tensor lines = wrap(run_numbers(value_of(parts.first.slice(0, 1)), x.nnz()));
  return parts.format == Format::kCsr ? Tensors{lines, parts.second} : Tensors{parts.second, lines};
}

Tensor detail::flat_positions(const SparseTensor& x) {
  const Shape& sizes = x._parts().sizes;
  if (sizes.empty()) return zeros({x.nnz()}, {int64, x.device()});
  check_shape(sizes, "sparse");
  const Tensors places = coordinates(x);
  Tensor positions = places[0];
  for (std::size_t dim = 1; dim < sizes.size(); ++dim)
    positions = positions * Operand(sizes[dim]) + places[dim];
  return positions;
}

SparseTensor detail::from_coordinates(const Tensors& coordinates, const Tensor& values, Shape sizes,
                                      bool is_coalesced) {
  const Tensor indices = coordinates.empty() ? zeros({0, values.size(0)}, {int64, values.device()})
                                             : stack(coordinates);
  return SparseTensor(
      {is_coalesced ? Format::kCoalescedCoo : Format::kCoo, std::move(sizes), indices, {}, values});
}

Shape detail::dense_shape(const SparseTensor& x) {
  return x.values().shape().sub(x.batch_dim() + 1);
}

SparseTensor::SparseTensor(SparseParts parts) : parts_(std::move(parts)) {
  if (batch_dim() >= 0 && dense_dim() >= 0) return;
  fail("sparse", "indices of shape ", parts_.first.shape(), " and values of shape ",
       values().shape(), " make no sparse tensor. vmap maps only over its batch dimensions");
}

SparseLayout SparseTensor::layout() const {
  if (parts_.format == Format::kCsr) return SparseLayout::kCsr;
  return parts_.format == Format::kCsc ? SparseLayout::kCsc : SparseLayout::kCoo;
}

int64_t SparseTensor::batch_dim() const {
  return parts_.first.dim() - (layout() == SparseLayout::kCoo ? 2 : 1);
}

Shape SparseTensor::shape() const {
  return joined(joined(values().shape().sub(0, batch_dim()), parts_.sizes), dense_shape(*this));
}

Size SparseTensor::size(int64_t dim) const { return shape()[wrap_dim(dim, this->dim(), "size")]; }

const Tensor& SparseTensor::indices() const {
  return parts_in(*this, SparseLayout::kCoo, "indices").first;
}
const Tensor& SparseTensor::crow_indices() const {
  return parts_in(*this, SparseLayout::kCsr, "crow_indices").first;
}
const Tensor& SparseTensor::col_indices() const {
  return parts_in(*this, SparseLayout::kCsr, "col_indices").second;
}
const Tensor& SparseTensor::ccol_indices() const {
  return parts_in(*this, SparseLayout::kCsc, "ccol_indices").first;
}
const Tensor& SparseTensor::row_indices() const {
  return parts_in(*this, SparseLayout::kCsc, "row_indices").second;
}

SparseTensor SparseTensor::with_values(const Tensor& other) const {
  if (other.device() != device() ||
      !require_equal(other.shape(), values().shape(), "with_values")) {
    fail("with_values", "needs values of shape ", values().shape(), " on ", device(), ", got ",
         other.shape(), " on ", other.device());
  }
  return SparseTensor({parts_.format, parts_.sizes, parts_.first, parts_.second, other});
}

Tensor SparseTensor::to_dense() const {
  const OperatorName naming("to_dense");
  return over_batch(*this, {}, [](const SparseTensor& x, const Tensor&) {
    const Tensor blank =
        zeros(prepend(numel(x._parts().sizes), dense_shape(x)), x.values().options());
    return wrap(
        prim::reshape(value_of(index_add(blank, 0, flat_positions(x), x.values())), x.shape()));
  });
}

SparseTensor SparseTensor::to(SparseLayout target) const {
  if (target == layout()) return *this;
  const OperatorName naming("to_sparse");
  require_unbatched(*this, "to_sparse");
  if (target == SparseLayout::kCoo)
    return from_coordinates(coordinates(*this), values(), parts_.sizes,
                            layout() == SparseLayout::kCsr);
  if (sparse_dim() != 2)
    fail("to_sparse", name_of(target), " needs 2 sparse dimensions, got ", sparse_dim());
  if (target == SparseLayout::kCsc) return transpose(0, 1).to(SparseLayout::kCsr).transpose(0, 1);
  return compress_rows(to(SparseLayout::kCoo));
}

SparseTensor SparseTensor::to(Device device) const {
  SparseParts moved = parts_;
  for (Tensor* part : {&moved.first, &moved.second, &moved.values}) {
    if (part->defined()) *part = part->to(device);
  }
  return SparseTensor(std::move(moved));
}

SparseTensor SparseTensor::coalesce() const {
  if (is_coalesced()) return *this;
  const OperatorName naming("coalesce");
  require_unbatched(*this, "coalesce");
  const Distinct places = unique(flat_positions(*this), {}, {.counts = false});
  const Tensor blank =
      zeros(prepend(places.values.size(0), dense_shape(*this)), values().options());
  return from_positions(places.values, index_add(blank, 0, places.inverse, values()), parts_.sizes);
}

SparseTensor SparseTensor::transpose(int64_t dim0, int64_t dim1) const {
  const int64_t batch = batch_dim(), sparse = sparse_dim();
  const int64_t a = wrap_dim(dim0, dim(), "transpose") - batch;
  const int64_t b = wrap_dim(dim1, dim(), "transpose") - batch;
  if (a == b) return *this;
  if (a < 0 || b < 0 || (a < sparse) != (b < sparse)) {
    fail("transpose", "needs two sparse or two dense dimensions, got ", dim0, " and ", dim1,
         " for the shape ", shape());
  }
  SparseParts swapped = parts_;
  if (a >= sparse) {
    swapped.values = values().transpose(batch + 1 + a - sparse, batch + 1 + b - sparse);
    return SparseTensor(std::move(swapped));
  }
  std::swap(swapped.sizes[a], swapped.sizes[b]);
  if (layout() == SparseLayout::kCoo) {
    Tensors places = parts_.first.unbind(-2);
    std::swap(places[a], places[b]);
    swapped.first = stack(places, -2);
    swapped.format = Format::kCoo;
  } else {
    swapped.format = parts_.format == Format::kCsr ? Format::kCsc : Format::kCsr;
  }
  return SparseTensor(std::move(swapped));
}

SparseTensor SparseTensor::t() const {
  if (dim() > 2) fail("t", "needs at most 2 dimensions, got the shape ", shape());
  return dim() < 2 ? *this : transpose(0, 1);
}

SparseTensor sparse_coo_tensor(const Tensor& indices, const Tensor& values,
                               const std::optional<Shape>& shape, bool is_coalesced,
                               Invariants invariants) {
  const char* const op = "sparse_coo_tensor";
  const OperatorName naming(op);
  const Tensor places = as_indices(indices, values, op);
  if (places.dim() != 2 || values.dim() == 0 ||
      !require_equal(places.size(1), values.size(0), op)) {
    fail(op, "needs a column of indices for each value, got the shapes ", places.shape(), " and ",
         values.shape());
  }
  const int64_t sparse_dim = places.size(0).concrete();
  Shape sizes = shape ? sparse_sizes(*shape, values, 0, sparse_dim, op) : Shape();
  for (int64_t dim = 0; dim < sparse_dim; ++dim) {
    if (!shape) sizes.push_back(size_that_fits(places[dim]));
    if (invariants == Invariants::kChecked) require_in_range(places[dim], sizes[dim], dim, op);
  }
  SparseTensor made(
      {is_coalesced ? Format::kCoalescedCoo : Format::kCoo, std::move(sizes), places, {}, values});
  if (is_coalesced && invariants == Invariants::kChecked) {
    const Tensor positions = flat_positions(made), later = positions.slice(0, 1);
    require(later > positions.slice(0, 0, -1), op,
            "is_coalesced needs entries in order and at distinct places, and number {} is not",
            arange(later.size(0), later.options()) + 1);
  }
  return made;
}

SparseTensor sparse_csr_tensor(const Tensor& crow_indices, const Tensor& col_indices,
                               const Tensor& values, const std::optional<Shape>& shape,
                               Invariants invariants) {
  return compressed_tensor(Format::kCsr, crow_indices, col_indices, values, shape, invariants,
                           "sparse_csr_tensor");
}

SparseTensor sparse_csc_tensor(const Tensor& ccol_indices, const Tensor& row_indices,
                               const Tensor& values, const std::optional<Shape>& shape,
                               Invariants invariants) {
  return compressed_tensor(Format::kCsc, ccol_indices, row_indices, values, shape, invariants,
                           "sparse_csc_tensor");
}

SparseTensor to_sparse(const Tensor& x, SparseLayout layout, int64_t dense_dim) {
  const OperatorName naming("to_sparse");
  if (dense_dim < 0 || dense_dim > x.dim())
    fail("to_sparse", "the shape ", x.shape(), " cannot have ", dense_dim, " dense dimensions");
  const Shape sizes = x.shape().sub(0, x.dim() - dense_dim), dense = x.shape().sub(sizes.size());
  const Tensor values = x.reshape(prepend(numel(sizes), dense));
  const Tensor is_used = (values != 0).reshape({numel(sizes), numel(dense)}).any(1);
  const Tensor positions = nonzero(is_used).squeeze(1);
  return from_positions(positions, index_select(values, 0, positions), sizes).to(layout);
}

std::string to_string(const SparseTensor& x) {
  const SparseParts& parts = x._parts();
  std::string result = "tensor(";
  const auto add = [&](const std::string& name, const Tensor& part) {
    const std::string margin(std::string_view("tensor(").size(), ' ');
    for (const char letter : to_string(part, name + "=tensor"))
      result += letter == '\n' ? '\n' + margin : std::string(1, letter);
    result += ",\n" + margin;
  };
  const bool is_csr = x.layout() == SparseLayout::kCsr;
  if (x.layout() == SparseLayout::kCoo) {
    add("indices", parts.first);
  } else {
    add(is_csr ? "crow_indices" : "ccol_indices", parts.first);
    add(is_csr ? "col_indices" : "row_indices", parts.second);
  }
  add("values", parts.values);
  std::string sizes;
  for (const Size& size : x.shape()) sizes += text(sizes.empty() ? "" : ", ", size);
  return text(result, "size=(", sizes, x.dim() == 1 ? ",)" : ")", ", nnz=", x.nnz(),
              ", layout=taper.", name_of(x.layout()), ")");
}

std::ostream& operator<<(std::ostream& stream, const SparseTensor& x) {
  return stream << to_string(x);
}

}  // namespace taper
