#include "taper/ops/nn/normalization.h"

#include "core/operator_name.h"
#include "ops/math/pointwise_rule.h"
#include "ops/math/precision.h"
#include "ops/reduce/rescaling.h"
#include "primitives/kernel_attrs.h"
#include "primitives/reduce.h"
#include "taper/tensor/modes.h"

namespace taper {

using namespace detail;

namespace {

Value last_size(const Value& x) { return prim::size_value(x.size(-1), x.dtype(), x.device()); }
Value line_mean(const Value& x) { return prim::sum(x, {x.rank() - 1}, true) / last_size(x); }

// The Jacobian of the standardised line, which is symmetric, times t.
Value standardized_slope(const Value& y, const Value& rstd, const Value& t) {
  const auto body = [](Inputs in) {
    return Values{in[1] * (in[2] - line_mean(in[2]) - in[0] * line_mean(in[2] * in[0]))};
  };
  return call_one({.name = "normalize_backward",
                   .body = body,
                   .accepts_leading_axes = true,
                   .kernel = {"normalize_backward"}},
                  {y, rstd, prim::broadcast(t, y.shape())});
}

// Zero mean and unit variance along the last axis. The call's second output, the reciprocal of the
// standard deviation, has a derivative because the rules read it.
Tensor standardize_lines(const Tensor& x, double eps) {
  const auto body = [eps](Inputs in) {
    const Value centered = in[0] - line_mean(in[0]);
    const Value rstd = mean_square(centered, {centered.rank() - 1}, eps).reciprocal_root;
    return Values{centered * rstd, rstd};
  };
  const auto jvp = [](const Site& site, Inputs tangents) {
    const Value y = site.output(0), rstd = site.output(1);
    return Values{standardized_slope(y, rstd, tangents[0]),
                  -(rstd * rstd) * line_mean(y * tangents[0])};
  };
  const auto vjp = [](const Site& site, Inputs cotangents) {
    const Value y = site.output(0), rstd = site.output(1);
    return Values{prim::add_defined(
        cotangents[0] ? standardized_slope(y, rstd, cotangents[0]) : Value(),
        cotangents[1] ? y * (-(rstd * rstd) * cotangents[1] / last_size(y)) : Value())};
  };
  return wrap(call_one({.name = "normalize",
                        .body = body,
                        .jvp = jvp,
                        .vjp = vjp,
                        .reads_inputs = 0,
                        .accepts_leading_axes = true,
                        .kernel = {"normalize", prim::NormalizeAttrs{eps}}},
                       {value_of(x)}));
}

void check_parameter(const Tensor& parameter, const Shape& shape, const char* role,
                     const char* op) {
  if (parameter.defined() && !require_equal(parameter.shape(), shape, op)) {
    fail(op, "needs ", role, " of shape ", shape, ", got ", parameter.shape());
  }
}

Tensor affine(const Tensor& y, const Tensor& weight, const Tensor& bias) {
  return fused(value_of(y), [&] {
    const Tensor scaled = weight.defined() ? y * weight : y;
    return bias.defined() ? scaled + bias : scaled;
  });
}

int64_t first_normalized_dim(const Tensor& x, const Shape& shape, const char* op) {
  const int64_t first = x.dim() - shape.ssize();
  if (shape.empty() || first < 0 || !require_equal(x.shape().sub(first), shape, op)) {
    fail(op, "needs an input whose last dimensions are a nonempty normalized_shape, got ",
         x.shape(), " and ", shape);
  }
  return first;
}

// An input of shape [N, C, ...], and its parameters, which have one element for each channel.
class Channels {
 public:
  Channels(const Tensor& input, const char* op) : x(widened_float(input, op)), op_(op) {
    if (x.dim() < 2) fail(op, "needs an input of shape [N, C, ...], got ", x.shape());
  }

  /// Checks a parameter, and shapes it to broadcast against the input.
  Tensor spread(const Tensor& parameter, const char* role) const {
    if (!parameter.defined()) return parameter;
    check_parameter(parameter, {x.size(1)}, role, op_);
    Shape shape(x.dim() - 1, 1);
    shape[0] = x.size(1);
    return reshape(parameter.to(x.dtype()), shape);
  }

  /// Standardises over the axes, and moves the running statistics towards what it found.
  Tensor by_own_statistics(const Ints& axes, const Tensor& running_mean, const Tensor& running_var,
                           const Tensor& weight, const Tensor& bias, const Operand& momentum,
                           double eps) const {
    const Size count = reduced_count(x, axes);
    if (count.is(1) || axes.empty())
      fail<ValueError>(op_, "needs more than one value for each channel when training, got shape ",
                       x.shape());
    const Tensor center = mean(x, axes, true);
    const Tensor centered = x - center;
    const MeanSquare variance = mean_square(value_of(centered), axes, eps);
    const Tensor scale = affine(wrap(variance.reciprocal_root), spread(weight, "a weight"), {});
    const Tensor y = affine(centered, scale, spread(bias, "a bias"));
    check_parameter(running_var, {x.size(1)}, "a running_var", op_);
    if (running_mean.defined()) track(running_mean, center.detach(), momentum);
    if (running_var.defined())
      track(running_var, wrap(variance.mean).detach() * count / (count - 1), momentum);
    return y;
  }

  const Tensor x;

 private:
  void track(const Tensor& running, const Tensor& observed, const Operand& momentum) const {
    check_parameter(running, {x.size(1)}, "running statistics", op_);
    if (x.numel().is(0)) return;
    const NoGrad no_grad;
    running.copy_(lerp(running.to(x.dtype()), mean(flatten(observed, 1), 0), momentum));
  }

  const char* op_;
};

}  // namespace

Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight,
                  const Tensor& bias, double eps) {
  const OperatorName naming("layer_norm");
  const int64_t first = first_normalized_dim(x, normalized_shape, "layer_norm");
  check_parameter(weight, normalized_shape, "a weight", "layer_norm");
  check_parameter(bias, normalized_shape, "a bias", "layer_norm");
  const Tensor wide = widened_float(x, "layer_norm");
  const Tensor y = first == x.dim() - 1
                       ? standardize_lines(wide, eps)
                       : reshape(standardize_lines(flatten(wide, first), eps), x.shape());
  return rounded_like(affine(y, weight, bias), x);
}

Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight,
                std::optional<double> eps) {
  return run_operator("rms_norm", x, [&] {
    const int64_t first = first_normalized_dim(x, normalized_shape, "rms_norm");
    check_parameter(weight, normalized_shape, "a weight", "rms_norm");
    const Tensor wide = is_complex(x.dtype()) ? x : widened_float(x, "rms_norm");
    const double precision = to_real(wide.dtype()) == float64 ? 0x1p-52 : 0x1p-23;
    const Ints axes = range(first, x.dim());
    const Tensor scale =
        is_complex(x.dtype())
            ? rsqrt(mean(square(wide), axes, true) + eps.value_or(precision))
            : wrap(mean_square(value_of(wide), axes, eps.value_or(precision)).reciprocal_root);
    return rounded_like(affine(wide * scale, weight, {}), x);
  });
}

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const Channels in(x, "group_norm");
  if (groups < 1 || !require_equal(x.size(1) % groups, 0, "group_norm")) {
    fail("group_norm", "needs a positive number of groups that divides the channels, got ", groups,
         " for shape ", x.shape());
  }
  const Tensor lines =
      reshape(in.x, {x.size(0), groups, x.size(1) / groups * numel(x.shape().sub(2))});
  const Tensor y = reshape(standardize_lines(lines, eps), x.shape());
  return rounded_like(affine(y, in.spread(weight, "a weight"), in.spread(bias, "a bias")), x);
}

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, bool training, const Operand& momentum,
                  double eps) {
  return run_operator("batch_norm", x, [&] {
    if (x.dim() == 1 && x.numel().is(0)) return x.clone();
    const bool is_channels_last = x.dim() >= 4 && x.strides()[1].is(1);
    const Channels in(is_channels_last ? x : x.contiguous(), "batch_norm");
    if (training) {
      Ints axes = range(0, x.dim());
      axes.erase_at(1);
      return rounded_like(
          in.by_own_statistics(axes, running_mean, running_var, weight, bias, momentum, eps), x);
    }
    if (!running_mean.defined() || !running_var.defined())
      fail("batch_norm", "needs running_mean and running_var when not training");
    const Tensor scale = affine(rsqrt(in.spread(running_var, "a running_var") + eps),
                                in.spread(weight, "a weight"), {});
    return rounded_like(
        affine(in.x - in.spread(running_mean, "a running_mean"), scale, in.spread(bias, "a bias")),
        x);
  });
}

Tensor instance_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                     const Tensor& weight, const Tensor& bias, bool use_input_stats,
                     const Operand& momentum, double eps) {
  return run_operator("instance_norm", x, [&] {
    if (!use_input_stats)
      return batch_norm(x, running_mean, running_var, weight, bias, false, momentum, eps);
    const Channels in(x.contiguous(), "instance_norm");
    return rounded_like(in.by_own_statistics(range(2, x.dim()), running_mean, running_var, weight,
                                             bias, momentum, eps),
                        x);
  });
}

Tensor local_response_norm(const Tensor& x, int64_t size, double alpha, double beta, double k) {
  if (x.dim() < 3 || size < 1) {
    fail<ValueError>("local_response_norm",
                     "needs an input of shape [N, C, L, ...] and a positive size, got ", x.shape(),
                     " and ", size);
  }
  if (x.numel().is(0)) return x.clone();
  const auto powers_of = [&](const Tensor& wide) {
    const auto margin = [&](int64_t channels) {
      Shape shape = x.shape();
      shape[1] = channels;
      return zeros(shape, wide.options());
    };
    const Tensor squares = cat({margin(size / 2), square(wide), margin((size - 1) / 2)}, 1);
    return mean(unfold(squares, 1, size, 1), -1);
  };
  Tensor wide = widened(x), powers = powers_of(wide);
  // Squares need more range than the result.
  if (wide.dtype() == float32 && !is_known_in_range(value_of(powers), k)) {
    wide = wide.to(widest_float(x.device()));
    powers = powers_of(wide);
  }
  return rounded_like(wide / pow(powers * alpha + k, beta), x);
}

}  // namespace taper
