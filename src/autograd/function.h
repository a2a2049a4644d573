#pragma once

#include "taper/autograd/function.h"
#include "transforms/tape.h"

namespace taper::detail {

/// Whether no transform, mode or forward_ad level is running on this thread.
bool is_plain_eager();

/// While set, it is told of a gradient that a Function gives in another dtype than its input's.
extern constinit thread_local std::string* gradient_dtype_fault;

/// The Function that made a node, and its record's host. Both are null for any other node.
struct FunctionOfNode {
  const UserFunction* function = nullptr;
  Object* host = nullptr;
  /// Whether nothing but the node holds them.
  bool is_exclusive = false;
};
FunctionOfNode function_of(const Node& node);

}  // namespace taper::detail
