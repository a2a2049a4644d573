#include "taper/ops/shape/views.h"

#include <algorithm>

#include "binding/bind.h"
#include "taper/ops/shape/joining.h"
#include "tensor/impl.h"

namespace taper::python {
namespace {

using X = const Tensor&;

template <auto kView, class... Rest>
Tensor in_place_view(X x, Rest... rest) {
  detail::become(x, kView(x, rest...));
  return x;
}

const Bindings bindings([] {
  def("reshape", "input, *shape", taper::reshape);
  def("Tensor.view", "input, dtype", [](const Tensor& x, DType dtype) {
    if (itemsize(dtype) == itemsize(x.dtype())) return view_dtype(x, dtype);
    static PyObject* const helper = package_attribute("taper._storage", "view_with_another_width");
    return tensor_of(
        Owned(PyObject_CallFunction(helper, "NN", to_python(x), to_python(dtype))).get());
  });
  def("Tensor.view", "input, *size|shape", taper::view);
  def("Tensor.expand", "input, *size", taper::expand);
  def("broadcast_to", "input, size", taper::expand);
  /// `reshape`, to the shape of another tensor.
  def("Tensor.reshape_as", "input, other", [](X x, X other) { return x.reshape(other.shape()); });
  def("Tensor.view_as", "input, other", [](X x, X other) { return x.view(other.shape()); });
  def("Tensor.expand_as", "input, other", [](X x, X other) { return x.expand(other.shape()); });
  def("permute", "input, *dims", taper::permute);
  def("transpose swapdims swapaxes", "input, dim0|axis0, dim1|axis1", taper::transpose);
  def("t", "input", taper::t);
  def("property.mT", "input", taper::mT);
  /// A view with all dimensions reversed.
  def("property.T", "input", [](X x) {
    Ints order = detail::range(0, x.dim());
    std::reverse(order.begin(), order.end());
    return x.permute(order);
  });
  def("movedim moveaxis", "input, source, destination", taper::movedim);
  def("squeeze", "input, *dim=None", taper::squeeze);
  def("unsqueeze", "input, dim", taper::unsqueeze);
  def("flatten", "input, start_dim=0, end_dim=-1", taper::flatten);
  def("unflatten", "input, dim, sizes", taper::unflatten);
  def("select", "input, dim, index", taper::select);
  def("narrow", "input, dim, start, length", taper::narrow);
  def("diagonal", "input, offset=0, dim1=0, dim2=1", taper::diagonal);
  def("linalg.diagonal", "A, *, offset=0, dim1=-2, dim2=-1", taper::diagonal);
  def("Tensor.unfold", "input, dimension, size, step", taper::unfold);
  def("view_as_real", "input", taper::view_as_real, kNoMethod);
  def("view_as_complex", "input", taper::view_as_complex, kNoMethod);
  def("real", "input", taper::real, kNoMethod);
  def("imag", "input", taper::imag, kNoMethod);
  def("Tensor.t_", "input", in_place_view<taper::t>);
  def("Tensor.transpose_ Tensor.swapdims_ Tensor.swapaxes_", "input, dim0, dim1",
      in_place_view<taper::transpose, int64_t, int64_t>);
  def("Tensor.squeeze_", "input, *dim=None",
      in_place_view<taper::squeeze, const std::optional<Dims>&>);
  def("Tensor.unsqueeze_", "input, dim", in_place_view<taper::unsqueeze, int64_t>);

  def("cat concat concatenate", "tensors, dim=0", taper::cat);
  def("stack", "tensors, dim=0", taper::stack);
  def("unbind", "input, dim=0", taper::unbind);
  def("split", "input|tensor, split_size|split_size_or_sections, dim=0", taper::split);
  def("split split_with_sizes",
      "input|tensor, split_sizes|split_size|split_size_or_sections, dim=0",
      taper::split_with_sizes);
  def("chunk", "input, chunks, dim=0", taper::chunk);
});

}  // namespace
}  // namespace taper::python
