#pragma once

#include "taper/autograd/saved_tensors.h"
#include "transforms/tape.h"

namespace taper::detail {

/// What the user's pack hook returned for a saved value, or null if something else packed it.
const SavedTensorHooks::Unpack* unpack_of(const PackedValue& packed);

}  // namespace taper::detail
