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

namespace detail {
class TensorImpl;
}
class Index;
class Operand;

/// Dimensions to work on: one, several, or none, which for a reduction means all.
struct Dims : Ints {
  Dims() = default;
  Dims(int64_t dim) : Ints{dim} {}
  Dims(std::initializer_list<int64_t> dims) : Ints(dims) {}
  Dims(Ints dims) : Ints(std::move(dims)) {}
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
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) = default;
  ~Tensor() = default;
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & = default;
  /// Assigning to a temporary writes its elements, so `m[0][1] = x` works as in Python.
  void operator=(const Operand& source) &&;

  /// Whether it refers to a tensor.
  bool defined() const { return static_cast<bool>(impl_); }
  /// Whether both are handles to the same tensor.
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }

  /// The size of each dimension.
  const Shape& shape() const;
  /// The step of each dimension, in elements.
  const Shape& strides() const;
  /// Where its first element is in its storage.
  Size storage_offset() const;
  /// The size of one dimension. A negative one counts from the end.
  Size size(int64_t dim) const;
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
  /// Writes to, or adds to, what `index` would read.
  const Tensor& index_put_(const std::vector<Index>& indices, const Operand& source,
                           bool accumulate = false) const;
  /// Overwrites its elements. The source is broadcast and converted.
  const Tensor& copy_(const Operand& source) const;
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

  /// The common operators as methods. Each is the free function of the same name.
  Tensor reshape(const Shape& shape) const;
  Tensor view(const Shape& shape) const;
  Tensor expand(const Shape& shape) const;
  Tensor permute(const Ints& dims) const;
  Tensor transpose(int64_t dim0, int64_t dim1) const;
  Tensor t() const;
  Tensor mT() const;
  Tensor squeeze(const Dims& dims = {}) const;
  Tensor unsqueeze(int64_t dim) const;
  Tensor flatten(int64_t start_dim = 0, int64_t end_dim = -1) const;
  Tensor select(int64_t dim, const Size& index) const;
  Tensor narrow(int64_t dim, const Size& start, const Size& length) const;
  Tensor sum(const Dims& dims = {}, bool keepdim = false) const;
  Tensor mean(const Dims& dims = {}, bool keepdim = false) const;
  Tensor amax(const Dims& dims = {}, bool keepdim = false) const;
  Tensor amin(const Dims& dims = {}, bool keepdim = false) const;
  Tensor argmax(std::optional<int64_t> dim = {}, bool keepdim = false) const;
  Tensor matmul(const Tensor& other) const;
  Tensor pow(const Operand& exponent) const;
  Tensor abs() const;
  Tensor square() const;
  Tensor sqrt() const;
  Tensor exp() const;
  Tensor log() const;
  Tensor sin() const;
  Tensor cos() const;
  Tensor tanh() const;
  Tensor sigmoid() const;
  const Tensor& add_(const Operand& other, const Scalar& alpha = 1) const;
  const Tensor& sub_(const Operand& other, const Scalar& alpha = 1) const;
  const Tensor& mul_(const Operand& other) const;
  const Tensor& div_(const Operand& other) const;

  detail::TensorImpl* _impl() const;

 private:
  void copy_to_host(void* target, DType dtype) const;

  detail::Ref<detail::TensorImpl> impl_;
};

/// A list of tensors.
using Tensors = std::vector<Tensor>;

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

  bool is_tensor() const { return is_tensor_; }
  /// Whether it is a number whose value is at hand: not a tensor, and not a symbolic size.
  bool is_scalar() const { return !is_tensor_ && !size_.is_symbolic(); }
  const Tensor& tensor() const { return tensor_; }
  const Scalar& scalar() const { return scalar_; }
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
