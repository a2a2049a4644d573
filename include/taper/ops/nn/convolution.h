// Convolutions. An input is [batch, channels, spatial...], with or without the batch. A stride,
// padding, dilation or kernel size is one number, or one for each spatial dimension.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// The zeros around a convolution's input: numbers, "valid" for none, or "same" to keep its size.
struct ConvPadding {
  ConvPadding(int size) : sizes(size) {}
  ConvPadding(std::initializer_list<int64_t> sizes) : sizes(sizes) {}
  ConvPadding(Dims sizes) : sizes(std::move(sizes)) {}
  ConvPadding(std::string name) : name(std::move(name)) {}
  ConvPadding(const char* name) : name(name) {}

  Dims sizes = 0;
  std::optional<std::string> name;
};

/// Cross-correlates along one dimension with a weight of [out channels, channels / groups, size].
Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              const Dims& stride = 1, const ConvPadding& padding = 0, const Dims& dilation = 1,
              int64_t groups = 1);
/// As conv1d, along two dimensions.
Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              const Dims& stride = 1, const ConvPadding& padding = 0, const Dims& dilation = 1,
              int64_t groups = 1);
/// As conv1d, along three dimensions.
Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              const Dims& stride = 1, const ConvPadding& padding = 0, const Dims& dilation = 1,
              int64_t groups = 1);

/// The transpose of conv1d, with a weight of [channels, out channels / groups, size].
Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const Dims& stride = 1, const Dims& padding = 0,
                        const Dims& output_padding = 0, int64_t groups = 1,
                        const Dims& dilation = 1);
/// The transpose of conv2d.
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const Dims& stride = 1, const Dims& padding = 0,
                        const Dims& output_padding = 0, int64_t groups = 1,
                        const Dims& dilation = 1);
/// The transpose of conv3d.
Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const Dims& stride = 1, const Dims& padding = 0,
                        const Dims& output_padding = 0, int64_t groups = 1,
                        const Dims& dilation = 1);

/// Either kind, along as many dimensions as the weight has after its first two.
Tensor convolution(const Tensor& input, const Tensor& weight, const Tensor& bias,
                   const Dims& stride, const Dims& padding, const Dims& dilation, bool transposed,
                   const Dims& output_padding, int64_t groups);

/// Images' sliding windows as [batch, channels * window size, windows]: `nn.functional.unfold`.
Tensor im2col(const Tensor& input, const Dims& kernel_size, const Dims& dilation = 1,
              const Dims& padding = 0, const Dims& stride = 1);
/// The transpose of im2col, which adds the windows into images: `nn.functional.fold`.
Tensor col2im(const Tensor& input, const Shape& output_size, const Dims& kernel_size,
              const Dims& dilation = 1, const Dims& padding = 0, const Dims& stride = 1);

}  // namespace taper
