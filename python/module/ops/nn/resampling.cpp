#include "taper/ops/nn/resampling.h"

#include "binding/bind.h"

namespace taper::python {
namespace {

using X = const Tensor&;
using Text = const std::string&;
using Factors = const std::vector<double>&;
using Flag = std::optional<bool>;

const Bindings bindings([] {
  def("nn.functional.interpolate",
      "input, size=None, scale_factor=None, mode='nearest', align_corners=None, "
      "recompute_scale_factor=None, antialias=False",
      [](X x, const Shape& size, Factors factors, Text mode, Flag align_corners, bool recompute,
         bool antialias) {
        return interpolate(x, {size, factors, mode, align_corners, recompute, antialias});
      });
  /// The older name of `interpolate`.
  def("nn.functional.upsample",
      "input, size=None, scale_factor=None, mode='nearest', align_corners=None",
      [](X x, const Shape& size, Factors factors, Text mode, Flag align_corners) {
        return interpolate(x, {size, factors, mode, align_corners});
      });
  const char* const resized = "input, size=None, scale_factor=None";
  /// `interpolate`, repeating the nearest sample.
  def("nn.functional.upsample_nearest", resized, [](X x, const Shape& size, Factors factors) {
    return interpolate(x, {size, factors});
  });
  /// `interpolate`, bilinearly and with the corners aligned.
  def("nn.functional.upsample_bilinear", resized, [](X x, const Shape& size, Factors factors) {
    return interpolate(x, {size, factors, "bilinear", true});
  });
  def("nn.functional.grid_sample",
      "input, grid, mode='bilinear', padding_mode='zeros', align_corners=None", taper::grid_sample);
  def("nn.functional.affine_grid", "theta, size, align_corners=None", taper::affine_grid);
});

}  // namespace
}  // namespace taper::python
