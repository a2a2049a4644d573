// For taper/_sparse_tensor.py and taper/sparse.py.
#include "binding/sparse.h"

#include "binding/bind.h"
#include "sparse/plan.h"
#include "taper/sparse/operators.h"

namespace taper::python {
namespace {

using X = const Tensor&;
using Parts = PyObject*;
using Sizes = const std::optional<Shape>&;

constexpr auto in = sparse_from_python;
Owned out(const SparseTensor& x) { return Owned(sparse_to_python(x)); }

Invariants invariants(bool checks) { return checks ? Invariants::kChecked : Invariants::kTrusted; }

const Bindings bindings([] {
  def("internal._plan_count", "", detail::plan_count);
  def("internal._sparse_coo", "indices, values, size?, is_coalesced, check_invariants",
      [](X indices, X values, Sizes size, bool is_coalesced, bool checks) {
        return out(sparse_coo_tensor(indices, values, size, is_coalesced, invariants(checks)));
      });
  def("internal._sparse_compressed", "by_rows, starts, places, values, size?, check_invariants",
      [](bool by_rows, X starts, X places, X values, Sizes size, bool checks) {
        const auto make = by_rows ? sparse_csr_tensor : sparse_csc_tensor;
        return out(make(starts, places, values, size, invariants(checks)));
      });
  def("internal._sparse_from_dense", "x, layout, dense_dim", [](X x, int64_t to, int64_t dense) {
    return out(to_sparse(x, static_cast<SparseLayout>(to), dense));
  });
  def("internal._sparse_to_layout", "x, layout",
      [](Parts x, int64_t to) { return out(in(x).to(static_cast<SparseLayout>(to))); });
  def("internal._sparse_to_dense", "x", [](Parts x) { return in(x).to_dense(); });
  def("internal._sparse_shape", "x", [](Parts x) { return in(x).shape(); });
  def("internal._sparse_text", "x", [](Parts x) { return to_string(in(x)); });
  def("internal._sparse_with_values", "x, values",
      [](Parts x, X values) { return out(in(x).with_values(values)); });
  def("internal._sparse_coalesce", "x", [](Parts x) { return out(in(x).coalesce()); });
  def("internal._sparse_transpose", "x, dim0, dim1",
      [](Parts x, int64_t dim0, int64_t dim1) { return out(in(x).transpose(dim0, dim1)); });
  def("internal._sparse_add", "a, b", [](Parts a, Parts b) { return out(in(a) + in(b)); });
  def("internal._sparse_mul", "a, b", [](Parts a, Parts b) { return out(in(a)*in(b)); });
  def("internal._sparse_scale", "a, other, divides",
      [](Parts a, const Operand& b, bool divides) { return out(divides ? in(a) / b : in(a)*b); });
  def("internal._sparse_mask", "x, mask", [](X x, Parts a) { return out(sparse_mask(x, in(a))); });
  def("internal._sparse_sum", "x, dim, keepdim", [](Parts x, const Dims& dims, bool keepdim) {
    return out(sparse::sum(in(x), dims, keepdim));
  });
  def("internal._sparse_times_dense", "a, b",
      [](Parts a, X b) { return sparse::matmul(in(a), b); });
  def("internal._sparse_after_dense", "a, b",
      [](X a, Parts b) { return sparse::matmul(a, in(b)); });
  def("internal._sparse_times_sparse", "a, b",
      [](Parts a, Parts b) { return out(sparse::matmul(in(a), in(b))); });
  def("internal._sparse_sampled_addmm", "x, mat1, mat2, beta, alpha",
      [](Parts x, X a, X b, const Scalar& beta, const Scalar& alpha) {
        return out(sparse::sampled_addmm(in(x), a, b, beta, alpha));
      });
});

}  // namespace
}  // namespace taper::python
