// What a user may attach to a node of the tape, or ask of one.
#pragma once

#include <functional>

#include "transforms/tape.h"

namespace taper::detail {

/// A listener for a whole node. Both methods may change the first list, in which an undefined
/// value is zero.
class NodeHook : public CotangentListener {
 public:
  bool is_sink() const final { return false; }
  Value receive(Value) final { return {}; }

  /// Before the node runs, with the cotangents of its outputs.
  virtual void before(Values& cotangents) = 0;
  /// After it has run, with what it gives its inputs.
  virtual void after(Values& terms, Inputs cotangents) = 0;
};

/// Calls `function` with the node as its derivative rule would see it.
void with_site(const Ref<Node>& node, const std::function<void(const Site&)>& function);

/// From a hook: runs `callback` when this thread's innermost pass has ended well.
void after_this_pass(std::function<void()> callback);
/// A number for that pass that no other has, or -1 outside all.
int64_t current_pass();

}  // namespace taper::detail
