#include "compiler/frontend/guards.h"

#include <algorithm>
#include <unordered_set>

#include "dispatch/dispatch.h"
#include "graph/trace/overlap_index.h"

namespace taper::detail {
namespace {

std::string describe(const Layout& layout) {
  return text(static_cast<const Type&>(layout), " on ", layout.device, " with strides ",
              layout.strides);
}

bool fits(const Shape& listed, const Shape& real, const SizeBindings& sizes) {
  for (std::size_t axis = 0; axis < listed.size(); ++axis) {
    const Size& size = listed[axis];
    if (real[axis].is_symbolic()) return false;
    if (!size.is_symbolic()) {
      if (!real[axis].is(size.concrete())) return false;
    } else if (!known_equal(sizes.substitute(size), real[axis])) {
      return false;
    }
  }
  return true;
}

bool fits(const Layout& listed, const Layout& real, SizeBindings& sizes) {
  if (listed.dtype != real.dtype || listed.device != real.device ||
      listed.shape.size() != real.shape.size()) {
    return false;
  }
  for (std::size_t axis = 0; axis < listed.shape.size(); ++axis) {
    if (!listed.shape[axis].is_symbolic()) continue;
    if (real.shape[axis].is_symbolic() || real.shape[axis] < 2) return false;
    sizes.bind(listed.shape[axis], real.shape[axis]);
  }
  return fits(listed.shape, real.shape, sizes) && fits(listed.strides, real.strides, sizes);
}

bool may_share_memory(const CallTensors& tensors, bool has_writes) {
  SmallVector<const Storage*, 32> storages;
  int exported = 0;
  for (const Tensor& tensor : tensors) {
    storages.push_back(value_of(tensor).innermost().storage().get());
    exported += storages.back()->exported;
  }
  std::sort(storages.begin(), storages.end());
  return (has_writes && exported > 1) ||
         std::adjacent_find(storages.begin(), storages.end()) != storages.end();
}

bool are_distinct(const CallTensors& tensors) {
  SmallVector<const TensorImpl*, 32> impls;
  for (const Tensor& tensor : tensors) impls.push_back(own_impl(tensor));
  std::sort(impls.begin(), impls.end());
  return std::adjacent_find(impls.begin(), impls.end()) == impls.end();
}

}  // namespace

CallSettings CallSettings::current() {
  const ThreadState& state = thread_state();
  CallSettings settings{
      state.recording_floor != kNoLevel, state.inference, get_default_dtype(), {}};
  std::ranges::copy(state.autocast, settings.autocast);
  return settings;
}

Tensor Source::find(std::span<const Tensor> arguments, const CallTensors& lifted) const {
  switch (kind) {
    case kArgument: return arguments[index];
    case kCaptured: return lookup ? lookup(captured) : captured;
    case kGrad: return lifted[index].grad();
    default: {
      const Tensor* held = handle->get();
      return !held ? Tensor() : (lookup ? lookup(*held) : *held);
    }
  }
}

History history_of(const Value& value) {
  const Recorded* recorded = value.is_plain() ? nullptr : find_recorded(value);
  if (!recorded) return History::kNone;
  return !is_transformed(value) && recorded->edge.node->is_leaf() ? History::kLeaf
                                                                  : History::kOther;
}

bool has_hook(const Node& node) {
  return std::any_of(node.listeners.begin(), node.listeners.end(), [&](const Node::Listener& each) {
    const CotangentListener* listener = each.listener.get();
    return !listener->removed && !(node.is_leaf() && dynamic_cast<const GradSlot*>(listener));
  });
}

bool is_transformed(const Value& value) {
  return value.level() > kEagerTapeLevel &&
         without_closed_wrappers(value).level() > kEagerTapeLevel;
}

void Guards::finish(std::vector<SizeCondition> sizes, const CallTensors& tensors) {
  // A handle that did not outlive the trace was in a temporary copy of a module.
  const auto pin = [](Source& source) {
    if (source.kind == Source::kHandle && !source.handle->get()) source.kind = Source::kCaptured;
  };
  for (LiftedInput& input : inputs_) pin(input.source);
  for (Identity& identity : identities_) pin(identity.source);
  sizes_ = std::move(sizes);
  has_writes_ = std::any_of(inputs_.begin(), inputs_.end(),
                            [](const LiftedInput& input) { return input.is_written; });
  if (has_writes_) overlaps_ = written_overlaps(tensors);
}

std::string Guards::name_of(const Source& source) const {
  if (source.kind == Source::kArgument) return text("tensor argument ", source.index);
  if (source.kind != Source::kGrad) return "a captured tensor";
  return "the .grad of " + name_of(inputs_[source.index].source);
}

std::vector<Guards::Overlap> Guards::written_overlaps(const CallTensors& tensors) const {
  OverlapIndex written;
  for (int i = 0; i < tensors.ssize(); ++i) {
    if (inputs_[i].is_written) written.add(value_of(tensors[i]).innermost(), i);
  }
  std::vector<Overlap> overlaps;
  for (int other = 0; other < tensors.ssize(); ++other) {
    const Value& value = value_of(tensors[other]).innermost();
    for (const int i : written.overlapping(value)) {
      if (i == other) continue;
      const int64_t first = MemoryRange(value_of(tensors[i]).innermost()).first;
      overlaps.push_back(
          {i, other, MemoryRange(value).first - first, share_base(tensors[i], tensors[other])});
    }
  }
  return overlaps;
}

// A program's backward stops at its inputs, so it would miss a path from one of them to another.
const char* Guards::fault_in_histories(const CallTensors& tensors) const {
  if (!assumes(kSeparateHistories)) return nullptr;
  SmallVector<const Node*, 32> own;
  std::vector<const Node*> pending;
  for (const Tensor& tensor : tensors) {
    const Recorded* recorded = find_recorded(value_of(tensor));
    if (!recorded) continue;
    own.push_back(recorded->edge.node.get());
    if (has_hook(*own.back())) return "it runs backward, and a tensor from outside has a hook";
    if (!own.back()->is_leaf()) pending.push_back(own.back());
  }
  if (pending.empty() || own.size() < 2) return nullptr;
  const char* const fault = "it runs backward, and one tensor from outside was made from another";
  const std::unordered_set<const Node*> targets(own.begin(), own.end());
  std::unordered_set<const Node*> seen;
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    for (const Node::Slot& input : node->inputs) {
      const Node* earlier = input.edge.node.get();
      if (targets.contains(earlier)) return fault;
      if (earlier && seen.insert(earlier).second) pending.push_back(earlier);
    }
  }
  return nullptr;
}

const char* Guards::broken_assumption(const CallTensors& tensors) const {
  for (std::size_t i = 0; (assumptions_ & ~kSeparateHistories) != 0 && i < tensors.size(); ++i) {
    const Value& value = value_of(tensors[i]);
    if (assumes(kSameOffsets) && inputs_[i].layout.offset != value.layout().offset)
      return "a storage offset that it reads has changed";
    if (assumes(kNoTransform) && is_transformed(value))
      return "a transform needs its custom derivatives, or the way that its tensors share memory";
    if (assumes(kPrivateWrites) && inputs_[i].is_written && value.innermost().storage()->exported) {
      return "it reads an array, and writes to a tensor that an array can reach";
    }
  }
  return fault_in_histories(tensors);
}

bool Guards::hold(std::span<const Tensor> arguments, CallTensors& tensors, SizeBindings& sizes,
                  std::string* why) const {
  const auto differs = [&](const auto& reason) {
    if (why) *why = reason();
    return false;
  };
  if (CallSettings::current() != settings_) {
    return differs([] { return "grad mode, autocast or the default dtype changed"; });
  }
  for (const LiftedInput& input : inputs_) {
    const auto name = [&] { return name_of(input.source); };
    tensors.push_back(input.source.find(arguments, tensors));
    if (!tensors.back().defined()) return differs([&] { return name() + " is now None"; });
    const Value& value = value_of(tensors.back());
    if (!fits(input.layout, value.layout(), sizes)) {
      return differs([&] {
        return text(name(), " was ", describe(input.layout), ", and is ", describe(value.layout()));
      });
    }
    if (history_of(value) != input.history ||
        own_impl(tensors.back())->is_inference != input.is_inference) {
      return differs(
          [&] { return "requires_grad, is_leaf or is_inference changed for " + name(); });
    }
  }
  for (const Identity& identity : identities_) {
    const Tensor found = identity.source.find(arguments, tensors);
    if (identity.input < 0 ? !found.defined() : found.is_same(tensors[identity.input])) continue;
    return differs([&] {
      return text(name_of(identity.source), " is no longer ",
                  identity.input < 0 ? "None" : name_of(inputs_[identity.input].source));
    });
  }
  for (const SizeCondition& guard : sizes_) {
    if (!sizes.satisfies(guard)) return differs([&] { return text(guard, " no longer holds"); });
  }
  if (const char* broken = broken_assumption(tensors)) return differs([&] { return broken; });
  const bool may_share = tensors.size() > 1 && may_share_memory(tensors, has_writes_);
  if (may_share ? are_distinct(tensors) && (!has_writes_ || written_overlaps(tensors) == overlaps_)
                : overlaps_.empty()) {
    return true;
  }
  return differs([] { return "the tensors share memory in another way"; });
}

}  // namespace taper::detail
