// A `.grad` that is stored in another form, until something asks for it as a Tensor.
#pragma once

#include "tensor/impl.h"

namespace taper::detail {

/// In its slot it is a tensor without data, whose storage it owns.
class CompactGradient : public Object {
 public:
  virtual Tensor dense() = 0;
};

/// What the slot holds, if it is compact.
inline CompactGradient* compact_gradient(const GradSlot& slot) {
  if (!slot.grad.defined()) return nullptr;
  const Storage& storage = *own_impl(slot.grad)->value.innermost().storage();
  return storage.data ? nullptr : dynamic_cast<CompactGradient*>(storage.owner.get());
}

}  // namespace taper::detail
