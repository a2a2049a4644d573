// Operators with kernels of the user's own. See docs/custom-operators.md.
#pragma once

#include <functional>
#include <span>

#include "taper/autograd/function.h"

namespace taper {

/// The shape and the dtype of a tensor.
struct TensorType {
  Shape shape;
  DType dtype;
};

/// What a kernel gets: elements on the CPU, contiguous and in row-major order.
struct KernelArray {
  /// The first element. Raises unless the dtype is T's.
  template <class T>
  T* data() const {
    if (dtype != dtype_of<std::remove_const_t<T>>())
      detail::fail<TypeError>("KernelArray", "holds ", dtype, ", and was asked for ",
                              dtype_of<std::remove_const_t<T>>());
    return static_cast<T*>(bytes);
  }

  void* bytes;
  DType dtype;
  Ints shape;
  /// The number of elements.
  int64_t count;
};

/// An operator that is one opaque node in a graph. It works under every transform, on fake tensors,
/// compiled, and in a bound call.
class CustomOp {
 public:
  /// The inputs or the outputs of a kernel.
  using Arrays = std::span<const KernelArray>;
  /// What an operator is made of. The first three are required.
  struct Definition {
    std::string name;
    /// The outputs' types. It must not read the inputs' elements, and their sizes may be symbolic.
    std::function<std::vector<TensorType>(const Tensors& inputs)> shapes;
    /// Fills the outputs, and leaves the inputs as they are. Several threads may call it at once.
    std::function<void(Arrays inputs, Arrays outputs)> kernel;
    /// A gradient for each input, written with operators. Forward mode is its transpose.
    std::function<Tensors(const Tensors& inputs, const Tensors& outputs, const Tensors& grads)>
        backward = {};
    /// The outputs of a batch, with the batch first. Without it, the kernel runs for each example.
    std::function<Tensors(const autograd::VmapInfo& info, const Tensors& inputs)> vmap = {};
  };

  explicit CustomOp(Definition definition);

  /// Applies the operator.
  Tensors operator()(const Tensors& inputs) const;

 private:
  detail::Ref<const detail::UserFunction> function_;
};

}  // namespace taper
