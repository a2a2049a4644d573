#include "taper/ops/nn/convolution.h"

#include "binding/bind.h"

namespace taper::python {

template <>
struct Argument<ConvPadding> {
  static ArgumentKind kind() {
    return {"int | Sequence[int] | str",
            [](PyObject* object) { return accepts<std::string>(object) || accepts<Dims>(object); }};
  }
  static ConvPadding get(PyObject* const* slot) {
    if (accepts<std::string>(*slot)) return Argument<std::string>::get(slot);
    return Argument<Dims>::get(slot);
  }
};

namespace {

const Bindings bindings([] {
  const char* conv = "input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1";
  def("conv1d nn.functional.conv1d", conv, taper::conv1d, kNoMethod);
  def("conv2d nn.functional.conv2d", conv, taper::conv2d, kNoMethod);
  def("conv3d nn.functional.conv3d", conv, taper::conv3d, kNoMethod);
  const char* transposed =
      "input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1";
  def("conv_transpose1d nn.functional.conv_transpose1d", transposed, conv_transpose1d, kNoMethod);
  def("conv_transpose2d nn.functional.conv_transpose2d", transposed, conv_transpose2d, kNoMethod);
  def("conv_transpose3d nn.functional.conv_transpose3d", transposed, conv_transpose3d, kNoMethod);
  def("convolution",
      "input, weight, bias?, stride, padding, dilation, transposed, output_padding, groups",
      taper::convolution, kNoMethod);
  def("nn.functional.unfold", "input, kernel_size, dilation=1, padding=0, stride=1", im2col);
  def("nn.functional.fold", "input, output_size, kernel_size, dilation=1, padding=0, stride=1",
      col2im);
});

}  // namespace
}  // namespace taper::python
