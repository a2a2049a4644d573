#pragma once

#include "taper/autograd/function.h"
#include "transforms/call.h"
#include "transforms/tape.h"

namespace taper::detail {

/// Whether no transform, mode or forward_ad level is running on this thread.
bool is_plain_eager();

/// What the payload of a Function's node holds: one reference to each. It is empty for any other.
struct FunctionOfNode {
  const UserFunction* function = nullptr;
  /// Its record's.
  Object* host = nullptr;
  /// The saved tensors that have histories of their own.
  SmallVector<const Tensor*, 2> tensors;
};
FunctionOfNode function_of(const Payload* payload);
/// Raises if this output of a call is a tensor that a Function's forward saved without returning
/// it, and has a tangent. A graph that holds the Function's backward is about to use it.
void refuse_unknown_tangent(const Callable& callable, std::size_t output, const Value& value);
/// What a Function's node has saved for backward. Raises once that is freed.
Tensors saved_tensors_of(const Ref<Node>& node);

}  // namespace taper::detail
