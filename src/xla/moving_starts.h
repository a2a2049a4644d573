// `data[i : i + 64]` in a loop gives graphs that differ only in where a window starts. XLA fuses
// fixed windows best, so a start becomes an input of the module only once it has been seen to move.
#pragma once

#include "core/cache.h"
#include "xla/lowering.h"

namespace taper::detail::xla {

class MovingStarts {
 public:
  /// Puts a new symbol in place of each start that has differed between graphs like this one, and
  /// gives the trace an input with its value.
  void generalise(Trace& trace, std::vector<GivenSize>& sizes);

 private:
  /// Every start of a graph, or kMoves.
  struct Seen final : Object {
    Ints starts;
  };
  static constexpr int64_t kMoves = INT32_MIN;

  /// By the structure of the graph without its starts.
  Cache<Seen> seen_;
};

}  // namespace taper::detail::xla
