// Loops and branches whose bodies StableHLO cannot express. The host takes the decisions, and binds
// the bodies' primitives, so only those that must go through the CPU do.
#pragma once

#include "core/primitive.h"

namespace taper::detail::xla {

Values run_stepwise(const Primitive& primitive, Inputs inputs, const Attrs& attrs);

}  // namespace taper::detail::xla
