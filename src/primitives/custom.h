// A kernel of the user's own, as one opaque node. Its derivative, if it has one, is that of a call
// around it.
#pragma once

#include "primitives/families.h"

namespace taper::detail::prim {

class CustomKernel : public Payload {
 public:
  /// All are contiguous and on the CPU. It may be called from any thread.
  virtual void run(Inputs inputs, Inputs outputs) const = 0;
};

struct CustomAttrs {
  Ref<const CustomKernel> kernel;
  /// Two nodes do the same if they have the same `identity` and `key`, whatever their kernels.
  Ref<const Payload> identity;
  std::string key;
  /// What the user's shape rule gave.
  std::vector<Type> outputs;
  /// The axes that vmap has put in front of every input and output. The kernel loops over them.
  Shape batch = {};

  void fields(FieldVisitor& visit) {
    visit.object("identity", *identity), visit("key", key), visit("batch", batch);
    for (Type& type : outputs) visit("shape", type.shape), visit("dtype", type.dtype);
  }
  std::string describe() const { return kernel->describe(); }
};

extern const Primitive& kCustom;

}  // namespace taper::detail::prim
