// Broadcasting sizes that depend on data, and so may prove to be 1 when their graph runs.
//
// The common size of `a` and `b` is the expression broadcast(a, b), which is b where a is 1, and
// otherwise a. They fit if broadcast(a, b) == broadcast(b, a), which is a deferred check. A size
// that no graph will compute, as in fake mode, never broadcasts.
#pragma once

#include "core/shape.h"

namespace taper::detail {

/// Whether only a run can tell if `size` equals `target`, or is 1 and repeats to fill it.
bool may_broadcast(const Size& size, const Size& target);
/// The common size of two of which one may_broadcast to the other. Empty if they cannot fit.
std::optional<Size> broadcast_sizes(const Size& a, const Size& b, Piece op);
/// As require_equal, for a size that may_broadcast to the target.
bool require_expandable(const Size& size, const Size& target, Piece op);

}  // namespace taper::detail
