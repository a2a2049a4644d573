#include "binding/bind.h"
#include "ops/common.h"

namespace taper::python {
namespace {

using X = const Tensor&;
using Y = const Operand&;
using detail::options_like;

template <Tensor (*kMake)(const Shape&, const Options&)>
Tensor new_like(X like, const Shape& shape, const Options& options) {
  return kMake(shape, options_like(like, options));
}

const Bindings bindings([] {
  def("zeros", "*size, options", taper::zeros);
  def("ones", "*size, options", taper::ones);
  def("full", "size, fill_value, options", taper::full);
  /// `empty`, by default with this tensor's dtype and device.
  def("Tensor.new_empty", "input, *size, options", new_like<taper::empty>);
  /// `zeros`, by default with this tensor's dtype and device.
  def("Tensor.new_zeros", "input, *size, options", new_like<taper::zeros>);
  /// `ones`, by default with this tensor's dtype and device.
  def("Tensor.new_ones", "input, *size, options", new_like<taper::ones>);
  /// `full`, by default with this tensor's dtype and device.
  def("Tensor.new_full", "input, size, fill_value, options",
      [](X like, const Shape& shape, Y value, const Options& options) {
        return full(shape, value, options_like(like, options));
      });
  def("arange", "start, end, step=1, options", [](Y start, Y end, Y step, const Options& options) {
    return arange(start, end, step, options);
  });
  def("arange", "end, *, step=1, options",
      [](Y end, Y step, const Options& options) { return arange(0, end, step, options); });
  def("eye", "n, m=None, options", taper::eye);
});

}  // namespace
}  // namespace taper::python
