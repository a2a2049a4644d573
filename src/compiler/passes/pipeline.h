#pragma once

#include "compiler/passes/buffer_assignment.h"

namespace taper::detail::passes {

/// Takes what `lower` gave through all other passes.
ThunkSequence run_passes(ArrayIr& ir);

}  // namespace taper::detail::passes
