#include "taper/ops/nn/convolution.h"

#include "ops/nn/sliding.h"
#include "primitives/convolution.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "tensor/access.h"

namespace taper {

using namespace detail;

namespace {

using prim::Convolution;

// The checked operands of a convolution or of its transpose.
class Operands {
 public:
  Operands(const char* op, int64_t rank, const Tensor& input, const Tensor& weight,
           const Tensor& bias, int64_t groups, bool transposed)
      : rank_(rank),
        groups_(groups),
        transposed_(transposed),
        input_(value_of(autocast_lower(input))),
        weight_(value_of(autocast_lower(weight))),
        bias_(bias.defined() ? value_of(autocast_lower(bias)) : Value()) {
    check_spatial_rank(input_, rank, op);
    if (weight_.rank() != rank + 2) {
      fail(op, "needs a weight of ", rank + 2, " dimensions, got the shape ", weight_.shape());
    }
    if (groups < 1) fail(op, "needs at least one group, got ", groups);
    if (!require_equal(weight_.size(0) % groups, 0, op)) {
      fail(op, "cannot divide the first dimension of a weight of ", weight_.shape(), " into ",
           groups, " groups");
    }
    const Size channels = transposed ? weight_.size(0) : weight_.size(1) * groups;
    if (!require_equal(input_.size(-rank - 1), channels, op)) {
      fail(op, "a weight of ", weight_.shape(), " with groups=", groups, " needs an input with ",
           channels, " channels, got the shape ", input_.shape());
    }
    if (bias_ && !require_equal(bias_.shape(), Shape{out_channels()}, op)) {
      fail(op, "a weight of ", weight_.shape(), " needs a bias of [", out_channels(), "], got ",
           bias_.shape());
    }
    if (input_.dtype() == bool_) fail<NotImplementedError>(op, "needs numbers, got bool");
    for (const Value* other : {&weight_, &bias_}) {
      if (*other && other->dtype() != input_.dtype()) {
        fail(op, "needs a ", other == &bias_ ? "bias" : "weight", " of the input's dtype, ",
             input_.dtype(), ", got ", other->dtype());
      }
    }
  }

  Shape input_size() const { return trailing(input_.shape(), rank_); }
  Shape kernel() const { return trailing(weight_.shape(), rank_); }

  Tensor convolve(const Sliding& sliding, const Shape& size) const {
    enum Label { kBatch, kGroup, kIn, kOut };
    Convolution form{.labels = {{kIn}, transposed_ ? Ints{kIn, kOut} : Ints{kOut, kIn}, {kOut}},
                     .stride = sliding.stride,
                     .dilation = sliding.dilation,
                     .padding = sliding.padding,
                     .size = size};
    if (transposed_) std::swap(form.roles[0], form.roles[2]);
    auto& [left, right, out] = form.labels;
    if (groups_ > 1) {
      for (Ints* labels : {&left, &right, &out}) labels->insert_at(0, kGroup);
    }
    const int64_t channel_axis = input_.rank() - rank_ - 1;
    if (channel_axis == 1) {
      for (Ints* labels : {&left, &out}) labels->insert_at(0, kBatch);
    }
    Shape shape = with_trailing(input_.shape(), rank_, size);
    shape[channel_axis] = out_channels();
    const Value result = prim::reshape(
        prim::convolve(in_groups(input_, channel_axis), in_groups(weight_, 0), form), shape);
    if (!bias_) return wrap(result);
    return wrap(result + prim::reshape(bias_, prepend(out_channels(), Shape(rank_, 1))));
  }

 private:
  Size out_channels() const { return transposed_ ? weight_.size(1) * groups_ : weight_.size(0); }
  Value in_groups(const Value& x, int64_t axis) const {
    if (groups_ == 1) return x;
    Shape shape = x.shape();
    shape[axis] = shape[axis] / groups_;
    shape.insert_at(axis, groups_);
    return prim::reshape(x, shape);
  }

  int64_t rank_, groups_;
  bool transposed_;
  Value input_, weight_, bias_;
};

Tensor conv(const char* op, int64_t rank, const Tensor& input, const Tensor& weight,
            const Tensor& bias, const Dims& stride, const ConvPadding& padding,
            const Dims& dilation, int64_t groups) {
  const Operands operands(op, rank, input, weight, bias, groups, false);
  Sliding sliding(operands.kernel(), stride, padding.sizes, dilation, op);
  if (padding.name.value_or("valid") == "valid") {
    return operands.convolve(sliding, sliding.window_counts(input.shape(), op));
  }
  if (padding.name != "same") {
    fail(op, "padding must be numbers, 'valid' or 'same', got '", *padding.name, "'");
  }
  for (int64_t i = 0; i < rank; ++i) {
    if (sliding.stride[i] != 1)
      fail(op, "padding='same' needs a stride of 1, got ", sliding.stride);
    sliding.padding[i] = (sliding.extent(i).concrete() - 1) / 2;
  }
  return operands.convolve(sliding, operands.input_size());
}

Tensor conv_transpose(const char* op, int64_t rank, const Tensor& input, const Tensor& weight,
                      const Tensor& bias, const Dims& stride, const Dims& padding,
                      const Dims& output_padding, int64_t groups, const Dims& dilation) {
  const Operands operands(op, rank, input, weight, bias, groups, true);
  const Sliding sliding(operands.kernel(), stride, padding, dilation, op);
  const Ints extra = per_dimension(output_padding, rank, 0, "output_padding", op);
  Shape size = operands.input_size();
  for (int64_t i = 0; i < rank; ++i) {
    if (extra[i] >= sliding.stride[i] && extra[i] >= sliding.dilation[i]) {
      fail(op, "output_padding must be less than the stride or the dilation, got ", extra,
           " with stride ", sliding.stride, " and dilation ", sliding.dilation);
    }
    size[i] =
        (size[i] - 1) * sliding.stride[i] + sliding.extent(i) - 2 * sliding.padding[i] + extra[i];
    if (!require_at_most(1, size[i], op)) {
      fail(op, "padding ", sliding.padding, " leaves no output from an input of ",
           operands.input_size(), " and a kernel of ", sliding.kernel);
    }
  }
  return operands.convolve(sliding, size);
}

// Where the windows of images are, once those are padded.
struct Patches {
  Patches(const Shape& images, const Dims& kernel_size, const Dims& dilation, const Dims& padding,
          const Dims& stride, const char* op) {
    const Sliding sliding(to_shape(per_dimension(kernel_size, 2, 1, "kernel_size", op)), stride,
                          padding, dilation, op);
    const Shape counts = sliding.window_counts(images, op);
    const int64_t first = images.ssize() - 2;
    padded = images;
    interior = prim::Window::identity(images);
    windows = prim::Window::identity(images.sub(0, first));
    windows.start.resize(images.size(), 0);
    for (int i = 0; i < 2; ++i) {
      is_padded = is_padded || sliding.padding[i] > 0;
      padded[first + i] += 2 * sliding.padding[i];
      interior.start[first + i] = sliding.padding[i];
      windows.add_axis(sliding.kernel[i], first + i, sliding.dilation[i]);
    }
    for (int i = 0; i < 2; ++i) windows.add_axis(counts[i], first + i, sliding.stride[i]);
    columns = with_trailing(images, 3, {images[first - 1] * numel(sliding.kernel), numel(counts)});
  }

  bool is_padded = false;
  Shape padded, columns;
  prim::Window interior, windows;
};

}  // namespace

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride,
              const ConvPadding& padding, const Dims& dilation, int64_t groups) {
  return conv("conv1d", 1, input, weight, bias, stride, padding, dilation, groups);
}

Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride,
              const ConvPadding& padding, const Dims& dilation, int64_t groups) {
  return conv("conv2d", 2, input, weight, bias, stride, padding, dilation, groups);
}

Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Dims& stride,
              const ConvPadding& padding, const Dims& dilation, int64_t groups) {
  return conv("conv3d", 3, input, weight, bias, stride, padding, dilation, groups);
}

Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const Dims& stride, const Dims& padding, const Dims& output_padding,
                        int64_t groups, const Dims& dilation) {
  return conv_transpose("conv_transpose1d", 1, input, weight, bias, stride, padding, output_padding,
                        groups, dilation);
}

Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const Dims& stride, const Dims& padding, const Dims& output_padding,
                        int64_t groups, const Dims& dilation) {
  return conv_transpose("conv_transpose2d", 2, input, weight, bias, stride, padding, output_padding,
                        groups, dilation);
}

Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const Dims& stride, const Dims& padding, const Dims& output_padding,
                        int64_t groups, const Dims& dilation) {
  return conv_transpose("conv_transpose3d", 3, input, weight, bias, stride, padding, output_padding,
                        groups, dilation);
}

Tensor convolution(const Tensor& input, const Tensor& weight, const Tensor& bias,
                   const Dims& stride, const Dims& padding, const Dims& dilation, bool transposed,
                   const Dims& output_padding, int64_t groups) {
  const char* op = "convolution";
  const int64_t rank = weight.dim() - 2;
  if (rank < 1) fail(op, "needs a weight of at least 3 dimensions, got the shape ", weight.shape());
  if (transposed) {
    return conv_transpose(op, rank, input, weight, bias, stride, padding, output_padding, groups,
                          dilation);
  }
  for (const int64_t extra : output_padding) {
    if (extra != 0) fail(op, "output_padding must be 0 unless transposed, got ", output_padding);
  }
  return conv(op, rank, input, weight, bias, stride, padding, dilation, groups);
}

Tensor im2col(const Tensor& input, const Dims& kernel_size, const Dims& dilation,
              const Dims& padding, const Dims& stride) {
  Value x = value_of(input);
  check_spatial_rank(x, 2, "unfold");
  const Patches patches(x.shape(), kernel_size, dilation, padding, stride, "unfold");
  if (patches.is_padded) {
    x = prim::update_slice(prim::zeros({patches.padded, x.dtype(), x.device()}), patches.interior,
                           x);
  }
  const Value windows = prim::slice(x, patches.windows);
  return wrap(prim::reshape(prim::copy(windows, range(0, windows.rank())), patches.columns));
}

Tensor col2im(const Tensor& input, const Shape& output_size, const Dims& kernel_size,
              const Dims& dilation, const Dims& padding, const Dims& stride) {
  const char* op = "fold";
  const Value& x = value_of(input);
  check_spatial_rank(x, 1, op);
  if (output_size.empty() || output_size.size() > 2) {
    fail(op, "output_size needs one or two numbers, got ", output_size);
  }
  const Ints kernel = per_dimension(kernel_size, 2, 1, "kernel_size", op);
  const Size channels = x.size(-2) / (kernel[0] * kernel[1]);
  const Shape images =
      with_trailing(x.shape(), 2, {channels, output_size.front(), output_size.back()});
  check_shape(images, op);
  const Patches patches(images, kernel, dilation, padding, stride, op);
  if (!require_equal(x.shape(), patches.columns, op)) {
    fail(op, "images of ", output_size, " need an input of [..., a multiple of ",
         kernel[0] * kernel[1], ", ", patches.columns.back(), "], got the shape ", x.shape());
  }
  const DType dtype = compute_dtype(x.dtype());
  const Value padded =
      prim::add_to_slice(prim::zeros({patches.padded, dtype, x.device()}), patches.windows,
                         prim::reshape(prim::convert(x, dtype), patches.windows.shape));
  return wrap(prim::convert(prim::contiguous(prim::slice(padded, patches.interior)), x.dtype()));
}

}  // namespace taper
