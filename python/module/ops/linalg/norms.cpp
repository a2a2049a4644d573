#include "taper/ops/linalg/norms.h"

#include "binding/bind.h"
#include "nn/clipping.h"

namespace taper::python {
namespace {

using X = const Tensor&;

// An order is a number or a name, and each is an overload.
template <auto kNorm, class Order>
Tensor of_order(X x, Order order, const Dims& dims, bool keepdim, std::optional<DType> dtype) {
  return kNorm(x, order, dims, keepdim, dtype);
}

const Bindings bindings([] {
  def("norm", "input, p=None, dim=None, keepdim=False, dtype=None",
      [](X x, std::optional<double> p, const Dims& dims, bool keepdim, std::optional<DType> dtype) {
        return taper::norm(x, p.value_or(2), dims, keepdim, dtype);
      });
  def("norm", "input, p, dim=None, keepdim=False, dtype=None", of_order<taper::norm, std::string>);
  def("linalg.vector_norm", "x|input, ord=2, dim=None, keepdim=False, *, dtype=None",
      linalg::vector_norm);
  def("linalg.matrix_norm", "A|input, ord='fro', dim=(-2, -1), keepdim=False, *, dtype=None",
      of_order<linalg::matrix_norm, std::string>);
  def("linalg.matrix_norm", "A|input, ord, dim=(-2, -1), keepdim=False, *, dtype=None",
      of_order<linalg::matrix_norm, double>);
  def("linalg.norm", "A|input, ord=None, dim=None, keepdim=False, *, dtype=None",
      of_order<linalg::norm, std::optional<double>>);
  def("linalg.norm", "A|input, ord, dim=None, keepdim=False, *, dtype=None",
      of_order<linalg::norm, std::string>);
  def("internal._total_norm", "tensors, norm_type", detail::total_norm);
  def("internal._clip_gradients", "gradients, max_norm, norm", detail::clip_gradients);
  def("dist", "input, other, p=2", taper::dist);
  def("cdist", "x1, x2, p=2.0, compute_mode='use_mm_for_euclid_dist_if_necessary'", taper::cdist);
  def("pdist nn.functional.pdist", "input, p=2", taper::pdist, kNoMethod);
  def("renorm", "input, p, dim, maxnorm", taper::renorm, kInPlace);
  def("cross", "input, other, dim=None", taper::cross);
  def("linalg.cross", "input, other, *, dim=-1", linalg::cross);
  def("linalg.vecdot", "x, y, *, dim=-1", linalg::vecdot);
});

}  // namespace
}  // namespace taper::python
