// The operators that are also methods of Tensor.
#include "ops/common.h"
#include "taper/ops/index/gathering.h"
#include "taper/ops/index/ordering.h"
#include "taper/ops/index/scattering.h"
#include "taper/ops/linalg/matmul.h"
#include "taper/ops/linalg/norms.h"
#include "taper/ops/linalg/products.h"
#include "taper/ops/math/pointwise.h"
#include "taper/ops/math/predicates.h"
#include "taper/ops/nn/activations.h"
#include "taper/ops/nn/softmax.h"
#include "taper/ops/random.h"
#include "taper/ops/reduce/scans.h"
#include "taper/ops/reduce/statistics.h"
#include "taper/ops/shape/diagonals.h"
#include "taper/ops/shape/rearranging.h"
#include "taper/tensor/index.h"

namespace taper {
namespace {

std::optional<Dims> if_given(const Dims& dims) {
  return dims.empty() ? std::nullopt : std::optional(dims);
}

}  // namespace

Size Tensor::stride(int64_t dim) const {
  if (this->dim() == 0) detail::fail<IndexError>("stride", "a 0-d tensor has no dimension ", dim);
  return strides()[detail::wrap_dim(dim, this->dim(), "stride")];
}

Tensor Tensor::slice(int64_t dim, const std::optional<Size>& start, const std::optional<Size>& end,
                     int64_t step) const {
  std::vector<Index> subscript(detail::wrap_dim(dim, this->dim(), "slice"), Slice{});
  subscript.emplace_back(Slice{start, end, step});
  return index(subscript);
}

const Tensor& Tensor::fill_(const Scalar& value) const { return copy_(value); }

Tensor Tensor::reshape(const Shape& shape) const { return taper::reshape(*this, shape); }
Tensor Tensor::view(const Shape& shape) const { return taper::view(*this, shape); }
Tensor Tensor::expand(const Shape& shape) const { return taper::expand(*this, shape); }
Tensor Tensor::permute(const Ints& dims) const { return taper::permute(*this, dims); }
Tensor Tensor::transpose(int64_t dim0, int64_t dim1) const {
  return taper::transpose(*this, dim0, dim1);
}
Tensor Tensor::t() const { return taper::t(*this); }
Tensor Tensor::mT() const { return taper::mT(*this); }
Tensor Tensor::movedim(const Dims& source, const Dims& destination) const {
  return taper::movedim(*this, source, destination);
}
Tensor Tensor::squeeze(const Dims& dims) const { return taper::squeeze(*this, if_given(dims)); }
Tensor Tensor::unsqueeze(int64_t dim) const { return taper::unsqueeze(*this, dim); }
Tensor Tensor::flatten(int64_t start_dim, int64_t end_dim) const {
  return taper::flatten(*this, start_dim, end_dim);
}
Tensor Tensor::unflatten(int64_t dim, const Shape& sizes) const {
  return taper::unflatten(*this, dim, sizes);
}
Tensor Tensor::select(int64_t dim, const Size& index) const {
  return taper::select(*this, dim, index);
}
Tensor Tensor::narrow(int64_t dim, const Size& start, const Size& length) const {
  return taper::narrow(*this, dim, start, length);
}
Tensor Tensor::diagonal(int64_t offset, int64_t dim1, int64_t dim2) const {
  return taper::diagonal(*this, offset, dim1, dim2);
}
Tensors Tensor::unbind(int64_t dim) const { return taper::unbind(*this, dim); }
Tensors Tensor::split(const Size& size, int64_t dim) const {
  return taper::split(*this, size, dim);
}
Tensors Tensor::chunk(int64_t chunks, int64_t dim) const {
  return taper::chunk(*this, chunks, dim);
}
Tensor Tensor::repeat(const Shape& counts) const { return taper::repeat(*this, counts); }
Tensor Tensor::flip(const Dims& dims) const { return taper::flip(*this, dims); }
Tensor Tensor::tril(const Size& offset) const { return taper::tril(*this, offset); }
Tensor Tensor::triu(const Size& offset) const { return taper::triu(*this, offset); }
Tensor Tensor::sum(const Dims& dims, bool keepdim, std::optional<DType> dtype) const {
  return taper::sum(*this, dims, keepdim, dtype);
}
Tensor Tensor::mean(const Dims& dims, bool keepdim, std::optional<DType> dtype) const {
  return taper::mean(*this, dims, keepdim, dtype);
}
Tensor Tensor::prod(const Dims& dims, bool keepdim, std::optional<DType> dtype) const {
  return taper::prod(*this, dims, keepdim, dtype);
}
Tensor Tensor::var(const Dims& dims, double correction, bool keepdim) const {
  return taper::var(*this, dims, correction, keepdim);
}
Tensor Tensor::std(const Dims& dims, double correction, bool keepdim) const {
  return taper::std(*this, dims, correction, keepdim);
}
Tensor Tensor::norm(double p, const Dims& dims, bool keepdim, std::optional<DType> dtype) const {
  return taper::norm(*this, p, dims, keepdim, dtype);
}
Tensor Tensor::amax(const Dims& dims, bool keepdim) const {
  return taper::amax(*this, dims, keepdim);
}
Tensor Tensor::amin(const Dims& dims, bool keepdim) const {
  return taper::amin(*this, dims, keepdim);
}
Tensor Tensor::max() const { return taper::max(*this); }
Selected Tensor::max(int64_t dim, bool keepdim) const { return taper::max(*this, dim, keepdim); }
Tensor Tensor::min() const { return taper::min(*this); }
Selected Tensor::min(int64_t dim, bool keepdim) const { return taper::min(*this, dim, keepdim); }
Tensor Tensor::argmax(std::optional<int64_t> dim, bool keepdim) const {
  return taper::argmax(*this, dim, keepdim);
}
Tensor Tensor::argmin(std::optional<int64_t> dim, bool keepdim) const {
  return taper::argmin(*this, dim, keepdim);
}
Tensor Tensor::all(const Dims& dims, bool keepdim) const {
  return taper::all(*this, if_given(dims), keepdim);
}
Tensor Tensor::any(const Dims& dims, bool keepdim) const {
  return taper::any(*this, if_given(dims), keepdim);
}
Tensor Tensor::cumsum(int64_t dim, std::optional<DType> dtype) const {
  return taper::cumsum(*this, dim, dtype);
}
Tensor Tensor::logsumexp(const Dims& dims, bool keepdim) const {
  return taper::logsumexp(*this, dims, keepdim);
}
Tensor Tensor::softmax(int64_t dim, std::optional<DType> dtype) const {
  return taper::softmax(*this, dim, dtype);
}
Tensor Tensor::log_softmax(int64_t dim, std::optional<DType> dtype) const {
  return taper::log_softmax(*this, dim, dtype);
}
Selected Tensor::sort(int64_t dim, bool descending) const {
  return taper::sort(*this, dim, descending);
}
Tensor Tensor::argsort(int64_t dim, bool descending) const {
  return taper::argsort(*this, dim, descending);
}
Selected Tensor::topk(const Size& k, int64_t dim, bool largest) const {
  return taper::topk(*this, k, dim, largest);
}
Tensor Tensor::gather(int64_t dim, const Tensor& index) const {
  return taper::gather(*this, dim, index);
}
Tensor Tensor::index_select(int64_t dim, const Tensor& index) const {
  return taper::index_select(*this, dim, index);
}
Tensor Tensor::masked_select(const Tensor& mask) const { return taper::masked_select(*this, mask); }
Tensor Tensor::nonzero() const { return taper::nonzero(*this); }
Tensor Tensor::masked_fill(const Tensor& mask, const Operand& value) const {
  return taper::masked_fill(*this, mask, value);
}
Tensor Tensor::scatter(int64_t dim, const Tensor& index, const Operand& source) const {
  return taper::scatter(*this, dim, index, source);
}
Tensor Tensor::scatter_add(int64_t dim, const Tensor& index, const Operand& source) const {
  return taper::scatter_add(*this, dim, index, source);
}
Tensor Tensor::matmul(const Tensor& other) const { return taper::matmul(*this, other); }
Tensor Tensor::mm(const Tensor& other) const { return taper::mm(*this, other); }
Tensor Tensor::bmm(const Tensor& other) const { return taper::bmm(*this, other); }
Tensor Tensor::mv(const Tensor& vector) const { return taper::mv(*this, vector); }
Tensor Tensor::dot(const Tensor& other) const { return taper::dot(*this, other); }
Tensor Tensor::add(const Operand& other, const Scalar& alpha) const {
  return taper::add(*this, other, alpha);
}
Tensor Tensor::sub(const Operand& other, const Scalar& alpha) const {
  return taper::sub(*this, other, alpha);
}
Tensor Tensor::mul(const Operand& other) const { return taper::mul(*this, other); }
Tensor Tensor::div(const Operand& other, const std::optional<std::string>& rounding_mode) const {
  return taper::div(*this, other, rounding_mode);
}
Tensor Tensor::pow(const Operand& exponent) const { return taper::pow(*this, exponent); }
Tensor Tensor::eq(const Operand& other) const { return taper::eq(*this, other); }
Tensor Tensor::ne(const Operand& other) const { return taper::ne(*this, other); }
Tensor Tensor::lt(const Operand& other) const { return taper::lt(*this, other); }
Tensor Tensor::le(const Operand& other) const { return taper::le(*this, other); }
Tensor Tensor::gt(const Operand& other) const { return taper::gt(*this, other); }
Tensor Tensor::ge(const Operand& other) const { return taper::ge(*this, other); }
Tensor Tensor::neg() const { return taper::neg(*this); }
Tensor Tensor::abs() const { return taper::abs(*this); }
Tensor Tensor::sign() const { return taper::sign(*this); }
Tensor Tensor::square() const { return taper::square(*this); }
Tensor Tensor::sqrt() const { return taper::sqrt(*this); }
Tensor Tensor::rsqrt() const { return taper::rsqrt(*this); }
Tensor Tensor::reciprocal() const { return taper::reciprocal(*this); }
Tensor Tensor::exp() const { return taper::exp(*this); }
Tensor Tensor::log() const { return taper::log(*this); }
Tensor Tensor::log1p() const { return taper::log1p(*this); }
Tensor Tensor::sin() const { return taper::sin(*this); }
Tensor Tensor::cos() const { return taper::cos(*this); }
Tensor Tensor::tanh() const { return taper::tanh(*this); }
Tensor Tensor::sigmoid() const { return taper::sigmoid(*this); }
Tensor Tensor::relu() const { return taper::relu(*this); }
Tensor Tensor::floor() const { return taper::floor(*this); }
Tensor Tensor::ceil() const { return taper::ceil(*this); }
Tensor Tensor::round(int64_t decimals) const { return taper::round(*this, decimals); }
Tensor Tensor::clamp(const Operand& min, const Operand& max) const {
  return taper::clamp(*this, min, max);
}
Tensor Tensor::clamp_min(const Operand& min) const { return taper::clamp_min(*this, min); }
Tensor Tensor::clamp_max(const Operand& max) const { return taper::clamp_max(*this, max); }
Tensor Tensor::isnan() const { return taper::isnan(*this); }
Tensor Tensor::isfinite() const { return taper::isfinite(*this); }
bool Tensor::allclose(const Tensor& other, double rtol, double atol, bool equal_nan) const {
  return taper::allclose(*this, other, rtol, atol, equal_nan);
}
bool Tensor::equal(const Tensor& other) const { return taper::equal(*this, other); }
const Tensor& Tensor::scatter_(int64_t dim, const Tensor& index, const Operand& source) const {
  return taper::scatter_(*this, dim, index, source);
}
const Tensor& Tensor::scatter_add_(int64_t dim, const Tensor& index, const Operand& source) const {
  return taper::scatter_add_(*this, dim, index, source);
}
const Tensor& Tensor::index_add_(int64_t dim, const Tensor& index, const Tensor& source,
                                 const Scalar& alpha) const {
  return taper::index_add_(*this, dim, index, source, alpha);
}
const Tensor& Tensor::uniform_(double from, double to) const {
  return taper::uniform_(*this, from, to);
}
const Tensor& Tensor::normal_(double mean, double std) const {
  return taper::normal_(*this, mean, std);
}
const Tensor& Tensor::pow_(const Operand& exponent) const {
  return detail::in_place(*this, "pow_", [&](const Tensor& x) { return taper::pow(x, exponent); });
}
const Tensor& Tensor::neg_() const {
  return detail::in_place(*this, "neg_", [&](const Tensor& x) { return taper::neg(x); });
}
const Tensor& Tensor::sqrt_() const {
  return detail::in_place(*this, "sqrt_", [&](const Tensor& x) { return taper::sqrt(x); });
}
const Tensor& Tensor::exp_() const {
  return detail::in_place(*this, "exp_", [&](const Tensor& x) { return taper::exp(x); });
}
const Tensor& Tensor::relu_() const {
  return detail::in_place(*this, "relu_", [&](const Tensor& x) { return taper::relu(x); });
}
const Tensor& Tensor::clamp_(const Operand& min, const Operand& max) const {
  return detail::in_place(*this, "clamp_",
                          [&](const Tensor& x) { return taper::clamp(x, min, max); });
}
const Tensor& Tensor::masked_fill_(const Tensor& mask, const Operand& value) const {
  return detail::in_place(*this, "masked_fill_",
                          [&](const Tensor& x) { return taper::masked_fill(x, mask, value); });
}
const Tensor& Tensor::addcmul_(const Tensor& a, const Tensor& b, const Scalar& value) const {
  return detail::in_place(*this, "addcmul_",
                          [&](const Tensor& x) { return taper::addcmul(x, a, b, value); });
}
const Tensor& Tensor::addcdiv_(const Tensor& a, const Tensor& b, const Scalar& value) const {
  return detail::in_place(*this, "addcdiv_",
                          [&](const Tensor& x) { return taper::addcdiv(x, a, b, value); });
}
const Tensor& Tensor::lerp_(const Tensor& end, const Operand& weight) const {
  return detail::in_place(*this, "lerp_",
                          [&](const Tensor& x) { return taper::lerp(x, end, weight); });
}

}  // namespace taper
