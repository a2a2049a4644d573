// Tensor, and the small types that operators take as arguments.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "taper/core/device.h"
#include "taper/core/dtype.h"
#include "taper/core/error.h"
#include "taper/core/scalar.h"
#include "taper/core/size.h"

namespace taper {

class Index;
class Operand;
struct Selected;
class Tensor;

namespace detail {
class TensorImpl;

// `compile` follows the handles that a function captures. See src/tensor/handles.h.
extern int handle_watchers;
inline bool are_handles_watched() {
  return __atomic_load_n(&handle_watchers, __ATOMIC_RELAXED) != 0;
}
void handle_copied(const Tensor& from, const Tensor& to) noexcept;
void handle_destroyed(const Tensor& handle) noexcept;
}  // namespace detail

/// A list of tensors.
using Tensors = std::vector<Tensor>;

/// Dimensions to work on: one, several, or none, which for a reduction means all.
struct Dims : Ints {
  Dims() = default;
  Dims(int64_t dim) : Ints{dim} {}
  Dims(std::initializer_list<int64_t> dims) : Ints(dims) {}
  Dims(Ints dims) : Ints(std::move(dims)) {}
  template <class T>
  requires std::is_integral_v<T> Dims(const std::vector<T>& dims) : Ints(dims) {}
};

/// What a factory makes, as in `zeros({2, 3}, {.dtype = float64, .requires_grad = true})`.
struct Options {
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
  bool requires_grad = false;
};

/// A handle to an N-dimensional array. Copies of the handle refer to the same tensor, and a const
/// handle can still write to it. Operators are free functions; the common ones are methods too.
class Tensor {
 public:
  /// An undefined tensor, which stands for "none".
  Tensor() = default;
  explicit Tensor(detail::Ref<detail::TensorImpl> impl) : impl_(std::move(impl)) {}
  Tensor(const Tensor& other) noexcept : impl_(other.impl_) {
    if (detail::are_handles_watched()) [[unlikely]]
      detail::handle_copied(other, *this);
  }
  Tensor(Tensor&&) = default;
  ~Tensor() {
    if (detail::are_handles_watched()) [[unlikely]]
      detail::handle_destroyed(*this);
  }
  Tensor& operator=(const Tensor& other) & noexcept { return *this = Tensor(other); }
  Tensor& operator=(Tensor&&) & = default;
  /// Assigning to a temporary writes its elements, so `m[0][1] = x` works as in Python.
  void operator=(const Operand& source) &&;

  /// Whether it refers to a tensor.
  bool defined() const { return static_cast<bool>(impl_); }
  /// Whether both are handles to the same tensor.
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }

  /// The size of each dimension.
  const Shape& shape() const;
  /// libtorch's name for shape().
  const Shape& sizes() const { return shape(); }
  /// The step of each dimension, in elements.
  const Shape& strides() const;
  /// Where its first element is in its storage.
  Size storage_offset() const;
  /// The size of one dimension. A negative one counts from the end.
  Size size(int64_t dim) const;
  /// The step of one dimension. A negative one counts from the end.
  Size stride(int64_t dim) const;
  /// The number of dimensions.
  int64_t dim() const;
  /// The number of elements.
  Size numel() const;
  /// The type of its elements.
  DType dtype() const;
  /// Where its elements live.
  Device device() const;
  /// Its dtype and device, for making a tensor like it.
  Options options() const { return {dtype(), device()}; }
  /// Whether its elements are in row-major order without gaps.
  bool is_contiguous() const;

  /// Its only element.
  Scalar item() const;
  /// Its only element, as a C++ number.
  template <class T>
  T item() const {
    return item().to<T>();
  }
  /// Its elements in row-major order, converted to T.
  template <class T>
  std::vector<T> to_vector() const {
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> items(numel().concrete());
    copy_to_host(items.data(), dtype_of<T>());
    return {items.begin(), items.end()};
  }
  /// The address of the first element of a CPU tensor whose dtype is T's.
  template <class T>
  T* data_ptr() const {
    return static_cast<T*>(data_ptr(dtype_of<std::remove_const_t<T>>()));
  }
  /// The address of the first element of a CPU tensor, which must have `dtype` if that is given.
  void* data_ptr(std::optional<DType> dtype = {}) const;

  /// Itself if it has that dtype, and otherwise a converted copy.
  Tensor to(DType dtype) const;
  /// Itself if it is on that device, and otherwise a copy there.
  Tensor to(Device device) const;
  /// Itself if it is on the CPU, and otherwise a copy there.
  Tensor cpu() const { return to(Device()); }
  /// A copy that gradients flow through.
  Tensor clone() const;
  /// Itself if it is contiguous, and otherwise a contiguous copy.
  Tensor contiguous() const;
  /// A tensor on the same elements that no derivative flows through.
  Tensor detach() const;

  /// Basic, advanced and boolean indexing. See taper/tensor/index.h.
  Tensor index(const std::vector<Index>& indices) const;
  /// Indexes the first dimension.
  Tensor operator[](const Index& index) const;
  /// The view at one position of the first dimension.
  Tensor operator[](int64_t position) const;
  /// Python's `start:end:step` along one dimension.
  Tensor slice(int64_t dim, const std::optional<Size>& start, const std::optional<Size>& end = {},
               int64_t step = 1) const;
  /// view(), in the shape of `other`.
  Tensor view_as(const Tensor& other) const { return view(other.shape()); }
  /// expand(), to the shape of `other`.
  Tensor expand_as(const Tensor& other) const { return expand(other.shape()); }
  /// Writes to, or adds to, what `index` would read.
  const Tensor& index_put_(const std::vector<Index>& indices, const Operand& source,
                           bool accumulate = false) const;
  /// Overwrites its elements. The source is broadcast and converted.
  const Tensor& copy_(const Operand& source) const;
  /// Sets its elements to one number.
  const Tensor& fill_(const Scalar& value) const;
  /// Sets its elements to zero.
  const Tensor& zero_() const;

  /// Whether backward() can reach it.
  bool requires_grad() const;
  /// Makes a leaf require a gradient, or not.
  const Tensor& requires_grad_(bool required = true) const;
  /// Whether no recorded operator made it.
  bool is_leaf() const;
  /// What backward() has accumulated for it. Undefined at first.
  Tensor grad() const;
  /// Replaces its gradient. An undefined tensor clears it.
  void set_grad(const Tensor& grad) const;
  /// Makes backward() fill grad() although this is not a leaf.
  void retain_grad() const;
  /// Adds this tensor's gradient to grad() of each leaf. See taper/autograd/backward.h.
  void backward(const Tensor& gradient = {}, std::optional<bool> retain_graph = {},
                bool create_graph = false) const;

  /// Each of these is the free function of the same name:
  Tensor reshape(const Shape& shape) const;
  Tensor view(const Shape& shape) const;
  Tensor expand(const Shape& shape) const;
  Tensor permute(const Ints& dims) const;
  Tensor transpose(int64_t dim0, int64_t dim1) const;
  Tensor t() const;
  Tensor mT() const;
  Tensor movedim(const Dims& source, const Dims& destination) const;
  Tensor squeeze(const Dims& dims = {}) const;
  Tensor unsqueeze(int64_t dim) const;
  Tensor flatten(int64_t start_dim = 0, int64_t end_dim = -1) const;
  Tensor unflatten(int64_t dim, const Shape& sizes) const;
  Tensor select(int64_t dim, const Size& index) const;
  Tensor narrow(int64_t dim, const Size& start, const Size& length) const;
  Tensor diagonal(int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1) const;
  Tensors unbind(int64_t dim = 0) const;
  Tensors split(const Size& size, int64_t dim = 0) const;
  Tensors chunk(int64_t chunks, int64_t dim = 0) const;
  Tensor repeat(const Shape& counts) const;
  Tensor flip(const Dims& dims) const;
  Tensor tril(const Size& offset = 0) const;
  Tensor triu(const Size& offset = 0) const;
  Tensor sum(const Dims& dims = {}, bool keepdim = false, std::optional<DType> dtype = {}) const;
  Tensor mean(const Dims& dims = {}, bool keepdim = false, std::optional<DType> dtype = {}) const;
  Tensor prod(const Dims& dims = {}, bool keepdim = false, std::optional<DType> dtype = {}) const;
  Tensor var(const Dims& dims = {}, double correction = 1, bool keepdim = false) const;
  Tensor std(const Dims& dims = {}, double correction = 1, bool keepdim = false) const;
  Tensor norm(double p = 2, const Dims& dims = {}, bool keepdim = false,
              std::optional<DType> dtype = {}) const;
  Tensor amax(const Dims& dims = {}, bool keepdim = false) const;
  Tensor amin(const Dims& dims = {}, bool keepdim = false) const;
  Tensor max() const;
  Selected max(int64_t dim, bool keepdim = false) const;
  Tensor min() const;
  Selected min(int64_t dim, bool keepdim = false) const;
  Tensor argmax(std::optional<int64_t> dim = {}, bool keepdim = false) const;
  Tensor argmin(std::optional<int64_t> dim = {}, bool keepdim = false) const;
  Tensor all(const Dims& dims = {}, bool keepdim = false) const;
  Tensor any(const Dims& dims = {}, bool keepdim = false) const;
  Tensor cumsum(int64_t dim, std::optional<DType> dtype = {}) const;
  Tensor logsumexp(const Dims& dims, bool keepdim = false) const;
  Tensor softmax(int64_t dim, std::optional<DType> dtype = {}) const;
  Tensor log_softmax(int64_t dim, std::optional<DType> dtype = {}) const;
  Selected sort(int64_t dim = -1, bool descending = false) const;
  Tensor argsort(int64_t dim = -1, bool descending = false) const;
  Selected topk(const Size& k, int64_t dim = -1, bool largest = true) const;
  Tensor gather(int64_t dim, const Tensor& index) const;
  Tensor index_select(int64_t dim, const Tensor& index) const;
  Tensor masked_select(const Tensor& mask) const;
  Tensor nonzero() const;
  Tensor masked_fill(const Tensor& mask, const Operand& value) const;
  Tensor scatter(int64_t dim, const Tensor& index, const Operand& source) const;
  Tensor scatter_add(int64_t dim, const Tensor& index, const Operand& source) const;
  Tensor matmul(const Tensor& other) const;
  Tensor mm(const Tensor& other) const;
  Tensor bmm(const Tensor& other) const;
  Tensor mv(const Tensor& vector) const;
  Tensor dot(const Tensor& other) const;
  Tensor add(const Operand& other, const Scalar& alpha = 1) const;
  Tensor sub(const Operand& other, const Scalar& alpha = 1) const;
  Tensor mul(const Operand& other) const;
  Tensor div(const Operand& other, const std::optional<std::string>& rounding_mode = {}) const;
  Tensor pow(const Operand& exponent) const;
  Tensor eq(const Operand& other) const;
  Tensor ne(const Operand& other) const;
  Tensor lt(const Operand& other) const;
  Tensor le(const Operand& other) const;
  Tensor gt(const Operand& other) const;
  Tensor ge(const Operand& other) const;
  Tensor neg() const;
  Tensor abs() const;
  Tensor sign() const;
  Tensor square() const;
  Tensor sqrt() const;
  Tensor rsqrt() const;
  Tensor reciprocal() const;
  Tensor exp() const;
  Tensor log() const;
  Tensor log1p() const;
  Tensor sin() const;
  Tensor cos() const;
  Tensor tanh() const;
  Tensor sigmoid() const;
  Tensor relu() const;
  Tensor floor() const;
  Tensor ceil() const;
  Tensor round(int64_t decimals = 0) const;
  Tensor clamp(const Operand& min, const Operand& max) const;
  Tensor clamp_min(const Operand& min) const;
  Tensor clamp_max(const Operand& max) const;
  Tensor isnan() const;
  Tensor isfinite() const;
  bool allclose(const Tensor& other, double rtol = 1e-5, double atol = 1e-8,
                bool equal_nan = false) const;
  bool equal(const Tensor& other) const;
  const Tensor& scatter_(int64_t dim, const Tensor& index, const Operand& source) const;
  const Tensor& scatter_add_(int64_t dim, const Tensor& index, const Operand& source) const;
  const Tensor& index_add_(int64_t dim, const Tensor& index, const Tensor& source,
                           const Scalar& alpha = 1) const;
  const Tensor& uniform_(double from = 0, double to = 1) const;
  const Tensor& normal_(double mean = 0, double std = 1) const;

  /// Each of these overwrites it with the free function that has no underscore:
  const Tensor& pow_(const Operand& exponent) const;
  const Tensor& neg_() const;
  const Tensor& sqrt_() const;
  const Tensor& exp_() const;
  const Tensor& relu_() const;
  const Tensor& clamp_(const Operand& min, const Operand& max) const;
  const Tensor& masked_fill_(const Tensor& mask, const Operand& value) const;
  const Tensor& addcmul_(const Tensor& a, const Tensor& b, const Scalar& value = 1) const;
  const Tensor& addcdiv_(const Tensor& a, const Tensor& b, const Scalar& value = 1) const;
  const Tensor& lerp_(const Tensor& end, const Operand& weight) const;
  const Tensor& add_(const Operand& other, const Scalar& alpha = 1) const;
  const Tensor& sub_(const Operand& other, const Scalar& alpha = 1) const;
  const Tensor& mul_(const Operand& other) const;
  const Tensor& div_(const Operand& other) const;

  detail::TensorImpl* _impl() const;

 private:
  void copy_to_host(void* target, DType dtype) const;

  detail::Ref<detail::TensorImpl> impl_;
};

/// Elements picked along a dimension, and their positions along it.
struct Selected {
  Tensor values, indices;
};

/// A tensor or a number. A number takes part in promotion only by its kind: `x * 2.5` keeps a
/// float16 `x` float16.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)), is_tensor_(true) {}
  Operand(const Scalar& scalar) : scalar_(scalar) {}
  template <class T>
  requires(!std::is_same_v<T, Scalar> && std::is_constructible_v<Scalar, T>)
      Operand(const T& number)
      : scalar_(number) {}
  /// A size counts as an integer, and stays symbolic if it is.
  Operand(const Size& size) : scalar_(size.is_symbolic() ? 0 : size.concrete()), size_(size) {}

  /// Whether it is a tensor.
  bool is_tensor() const { return is_tensor_; }
  /// Whether it is a number whose value is at hand: not a tensor, and not a symbolic size.
  bool is_scalar() const { return !is_tensor_ && !size_.is_symbolic(); }
  /// The tensor, if it is one.
  const Tensor& tensor() const { return tensor_; }
  /// The number, if is_scalar().
  const Scalar& scalar() const { return scalar_; }
  /// The size, if it was made from one.
  const Size& size() const { return size_; }
  /// The tensor's dtype, or the number's at full width.
  DType dtype() const { return is_tensor_ ? tensor_.dtype() : scalar_.dtype(); }

 private:
  Tensor tensor_;
  Scalar scalar_;
  Size size_;
  bool is_tensor_ = false;
};

/// The dtype that PyTorch's promotion gives these operands.
DType result_type(std::initializer_list<Operand> operands);
inline DType result_type(const Operand& a, const Operand& b) { return result_type({a, b}); }

/// The text that Python prints for it.
std::string to_string(const Tensor& tensor);

}  // namespace taper
