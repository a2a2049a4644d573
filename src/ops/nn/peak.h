#pragma once

#include <cmath>

#include "primitives/create.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"

namespace taper::detail {

/// The largest element of each line, with its axis kept and no derivative. A line whose length
/// depends on data may prove to be empty, and then gives -infinity.
inline Value peak_of(const Value& x, int64_t axis) {
  Value lines = prim::stop_gradient(x);
  if (x.size(axis).is_data_dependent() && x.size(axis).lower() == 0) {
    Type one = x.type();
    one.shape[axis] = 1;
    lines = prim::concat(Values{lines, prim::full(one, -INFINITY)}, axis);
  }
  return prim::reduce(prim::kMax, lines, {axis}, true);
}

}  // namespace taper::detail
