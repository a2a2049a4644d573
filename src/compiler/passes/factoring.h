// Sums over outer products, such as per-example gradients and Jacobians, need not form them.
#pragma once

#include "compiler/passes/builder.h"

namespace taper::detail::passes {

/// The sum along `axes` of the operands' product, from the factors that the operands were made of.
/// The operands have one shape, and the result has it too, with size 1 along `axes`. Empty unless
/// it saves work.
std::optional<View> factored_sum(Builder& build, const std::vector<View>& operands,
                                 const Ints& axes);

}  // namespace taper::detail::passes
