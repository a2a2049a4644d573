// The operators that are also methods of Tensor.
#include "ops/common.h"
#include "taper/ops/matmul.h"

namespace taper {

Tensor Tensor::reshape(const Shape& shape) const { return taper::reshape(*this, shape); }
Tensor Tensor::view(const Shape& shape) const { return taper::view(*this, shape); }
Tensor Tensor::expand(const Shape& shape) const { return taper::expand(*this, shape); }
Tensor Tensor::permute(const Ints& dims) const { return taper::permute(*this, dims); }
Tensor Tensor::transpose(int64_t dim0, int64_t dim1) const {
  return taper::transpose(*this, dim0, dim1);
}
Tensor Tensor::t() const { return taper::t(*this); }
Tensor Tensor::mT() const { return taper::mT(*this); }
Tensor Tensor::squeeze(const Dims& dims) const {
  return taper::squeeze(*this, dims.empty() ? std::nullopt : std::optional(dims));
}
Tensor Tensor::unsqueeze(int64_t dim) const { return taper::unsqueeze(*this, dim); }
Tensor Tensor::flatten(int64_t start_dim, int64_t end_dim) const {
  return taper::flatten(*this, start_dim, end_dim);
}
Tensor Tensor::select(int64_t dim, const Size& index) const {
  return taper::select(*this, dim, index);
}
Tensor Tensor::narrow(int64_t dim, const Size& start, const Size& length) const {
  return taper::narrow(*this, dim, start, length);
}
Tensor Tensor::sum(const Dims& dims, bool keepdim) const {
  return taper::sum(*this, dims, keepdim);
}
Tensor Tensor::mean(const Dims& dims, bool keepdim) const {
  return taper::mean(*this, dims, keepdim);
}
Tensor Tensor::amax(const Dims& dims, bool keepdim) const {
  return taper::amax(*this, dims, keepdim);
}
Tensor Tensor::amin(const Dims& dims, bool keepdim) const {
  return taper::amin(*this, dims, keepdim);
}
Tensor Tensor::argmax(std::optional<int64_t> dim, bool keepdim) const {
  return taper::argmax(*this, dim, keepdim);
}
Tensor Tensor::matmul(const Tensor& other) const { return taper::matmul(*this, other); }
Tensor Tensor::pow(const Operand& exponent) const { return taper::pow(*this, exponent); }
Tensor Tensor::abs() const { return taper::abs(*this); }
Tensor Tensor::square() const { return taper::square(*this); }
Tensor Tensor::sqrt() const { return taper::sqrt(*this); }
Tensor Tensor::exp() const { return taper::exp(*this); }
Tensor Tensor::log() const { return taper::log(*this); }
Tensor Tensor::sin() const { return taper::sin(*this); }
Tensor Tensor::cos() const { return taper::cos(*this); }
Tensor Tensor::tanh() const { return taper::tanh(*this); }
Tensor Tensor::sigmoid() const { return taper::sigmoid(*this); }

}  // namespace taper
