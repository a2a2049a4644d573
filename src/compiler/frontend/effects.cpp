#include "compiler/frontend/effects.h"

#include <algorithm>
#include <condition_variable>
#include <unordered_set>

#include "primitives/layout.h"
#include "taper/tensor/modes.h"

namespace taper::detail {
namespace {

struct Claims {
  std::mutex mutex;
  std::condition_variable released;
  std::vector<const Effects::Claim*> held;
};

Claims& claims() {
  static auto* const instance = new Claims;
  return *instance;
}

}  // namespace

void Effects::set_leaves(const CallTensors& lifted, bool requires_grad) const {
  for (const int input : leaves_) lifted[input].requires_grad_(requires_grad);
}

void Effects::write(const CallTensors& lifted, Inputs outputs) const {
  for (const Write& write : writes_) {
    const Value& elements = outputs[write.output];
    if (write.input < 0) {
      prim::write(write.memory, elements.innermost());
      continue;
    }
    const GradMode recording(!write.keeps_history);
    const Tensor& tensor = lifted[write.input];
    const bool keeps_tangent =
        write.keeps_history && write.is_detached && is_transformed(value_of(tensor));
    detail::assign(keeps_tangent ? tensor.detach() : tensor, elements, "compile");
  }
}

void Effects::assign(const CallTensors& lifted, const Outputs::Made& made) const {
  for (const Assignment& assignment : assignments_) {
    const Tensor& tensor = lifted[assignment.input];
    if (assignment.kind == Assignment::kData) {
      set_data(tensor, made[assignment.recipe]);
    } else if (assignment.kind == Assignment::kShape) {
      become(tensor, made[assignment.recipe]);
    } else {
      tensor.set_grad(assignment.recipe < 0 ? Tensor() : made[assignment.recipe]);
    }
  }
}

Effects::Claim::Claim(const Effects& effects, const CallTensors& lifted) {
  for (const Write& write : effects.writes_) {
    const Value& target = write.input < 0 ? write.memory : value_of(lifted[write.input]);
    addresses_.push_back(target.innermost().storage().get());
  }
  for (const Assignment& each : effects.assignments_)
    addresses_.push_back(own_impl(lifted[each.input]));
  hold();
  SmallVector<GradSlot*, 16> slots;
  for (const int input : effects.accumulations_)
    slots.push_back(&own_impl(lifted[input])->grad_slot());
  std::sort(slots.begin(), slots.end());
  for (GradSlot* slot : slots) gradients_.push_back(slot->lock());
  is_late_ |= !slots.empty();
}

void Effects::Claim::hold() {
  Claims& all = claims();
  const auto try_to_hold = [&] {
    const auto conflicts = [&](const Claim* other) { return conflicts_with(*other); };
    if (std::any_of(all.held.begin(), all.held.end(), conflicts)) return false;
    all.held.push_back(this);
    return true;
  };
  if (const std::lock_guard lock(all.mutex); try_to_hold()) return;
  is_late_ = true;
  const LongWork waiting;  // The holder may need the GIL to finish.
  std::unique_lock lock(all.mutex);
  all.released.wait(lock, try_to_hold);
}

Effects::Claim::~Claim() {
  Claims& all = claims();
  const std::lock_guard lock(all.mutex);
  std::erase(all.held, this);
  all.released.notify_all();
}

bool Effects::Claim::conflicts_with(const Claim& other) const {
  if (other.thread_ == thread_) return false;
  const std::unordered_set<const void*> theirs(other.addresses_.begin(), other.addresses_.end());
  return std::any_of(addresses_.begin(), addresses_.end(),
                     [&](const void* address) { return theirs.contains(address); });
}

}  // namespace taper::detail
