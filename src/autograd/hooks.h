#pragma once

#include "taper/autograd/hooks.h"
#include "tensor/impl.h"

namespace taper::detail {

/// A user's hook. With a slot it is a sink, which follows that slot's and gets its tensor.
class UserHook final : public CotangentListener {
 public:
  UserHook(autograd::Hook hook, Ref<GradSlot> slot)
      : hook(std::make_shared<autograd::Hook>(std::move(hook))), slot_(std::move(slot)) {}

  bool is_sink() const override { return static_cast<bool>(slot_); }
  Value receive(Value cotangent) override;
  const GradSlot* slot() const { return slot_.get(); }

  const std::shared_ptr<autograd::Hook> hook;

 private:
  Ref<GradSlot> slot_;
};

/// Adds a hook for the tensor's gradient, or for after that has been accumulated.
UserHook& add_hook(const Tensor& tensor, autograd::Hook hook, bool after_accumulation);

}  // namespace taper::detail
