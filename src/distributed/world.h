// This process's link to the others.
#pragma once

#include <string>

#include "distributed/transport.h"
#include "taper/distributed/collectives.h"

namespace taper::detail {

/// Raises if there is no process group, or if a trace or a transform would miss the effects.
void check_ready(const char* op);
/// After `check_ready`. Its rank and size are among all ranks, whichever group is in force.
const Transport& transport();
/// Waits until all ranks have described their next operation, and raises if the texts differ.
void agree(const char* op, const std::string& details);
/// Starts an exchange. `deliver` runs when it is over, and until then keeps its memory alive.
distributed::Work start_exchange(const char* op, const Exchange& exchange,
                                 std::function<void()> deliver);

/// An all_reduce that nothing checks, and that may overtake those in the foreground.
distributed::Work average_in_background(const Tensor& tensor, const char* op);

}  // namespace taper::detail
