// Forward mode on ordinary tensors. taper::jvp does the same for a whole function.
#pragma once

#include "taper/tensor/modes.h"
#include "taper/tensor/tensor.h"

namespace taper {
namespace detail {
class Interpreter;
}

namespace autograd::forward_ad {

/// While it lives, the calling thread can make dual tensors. They lose their tangents at its end.
class DualLevel : detail::Pinned {
 public:
  DualLevel();
  ~DualLevel();

 private:
  detail::Ref<detail::Interpreter> level_;
  detail::Interpreter* outer_;
};

/// A tensor on the primal's elements whose tangent every operator carries along.
Tensor make_dual(const Tensor& primal, const Tensor& tangent);

/// The two parts of a dual tensor. The tangent is undefined if it has none.
struct UnpackedDual {
  Tensor primal, tangent;
};
/// Takes a tensor apart into its primal and its tangent.
UnpackedDual unpack_dual(const Tensor& tensor);

}  // namespace autograd::forward_ad
}  // namespace taper
