// Activity analysis: which values have a derivative in some marked ones, found while code runs
// and without recording it.
#pragma once

#include <unordered_map>

#include "core/thread_state.h"
#include "dispatch/primitive_observer.h"

namespace taper::detail {

/// Follows this thread's primitives while it lives. It tracks whole storages, and looks through
/// detach(), so it may call a constant active but does not miss a dependence.
class Activity final : public PrimitiveObserver {
 public:
  /// Bit i stands for source i, and the last bit for all that follow.
  using Sources = uint64_t;
  static Sources source(std::size_t i) { return Sources{1} << std::min<std::size_t>(i, 63); }

  Activity() : outer_(std::exchange(thread_state().primitive_observer, this)) {}
  Activity(const Activity&) = delete;
  Activity& operator=(const Activity&) = delete;
  ~Activity() { thread_state().primitive_observer = outer_; }

  void mark(const Value& value, Sources sources);
  /// The sources in which the elements beneath the value's wrappers may have a derivative.
  Sources sources_of(const Value& value) const;

 private:
  void after_primitive(const Primitive& primitive, Inputs inputs, Inputs outputs) override;
  void before_read(const Value& value) override;
  void after_import(const Value& value) override;

  PrimitiveObserver* const outer_;
  /// A freed storage leaves its entry, which the next one at that address overwrites.
  std::unordered_map<const Storage*, Sources> storages_;
  /// Those of the elements that have left, as to NumPy, and may come back in any form.
  Sources exported_ = 0;
};

}  // namespace taper::detail
