// Finds a pattern by pushing sets of the input's positions through a linearised graph.
#pragma once

#include "sparse/analysis.h"
#include "sparse/pattern.h"

namespace taper::detail {

/// A row for each element of the outputs, and a column for each of the tangent inputs. `known` has
/// the elements of the needed inputs, on the CPU. No mode may be active.
Pattern detect_pattern(const Analysis& analysis, Inputs known, SizeBindings sizes, const char* op);

}  // namespace taper::detail
