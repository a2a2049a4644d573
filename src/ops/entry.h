// The entry of an operator that takes several steps.
#pragma once

#include "core/operator_name.h"
#include "tensor/access.h"
#include "transforms/fusion.h"

namespace taper::detail {

/// Gives `body()`. Its errors name the operator, and if `like` is large its steps are fused.
template <class Body>
decltype(auto) run_operator(const char* name, const Value& like, const Body& body) {
  const OperatorName naming(name);
  return fused(like, body);
}

template <class Body>
decltype(auto) run_operator(const char* name, const Tensor& like, const Body& body) {
  return run_operator(name, value_of(like), body);
}

}  // namespace taper::detail
