// The one thread pool.
#pragma once

#include <cstdint>

#include "taper/core/threads.h"

namespace taper::detail::cpu {

void run_tasks(int64_t count, void (*run)(const void* context, int64_t task), const void* context);

/// Runs `body(task)` for each task in [0, count), on the pool's threads and this one, which take
/// tasks as they come free. If the pool is busy, as in a nested call, this thread runs them all.
/// The first exception is rethrown here.
template <class Body>
void parallel_tasks(int64_t count, const Body& body) {
  if (count == 1) return body(int64_t{0});
  run_tasks(
      count, [](const void* context, int64_t task) { (*static_cast<const Body*>(context))(task); },
      &body);
}

/// How many pieces of at least `grain` to cut `count` items into. It depends only on the thread
/// count, so results repeat.
int64_t piece_count(int64_t count, int64_t grain);

/// Runs `body(begin, end)` over [0, count), in pieces of at least `grain`.
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  if (count < 2 * grain) return body(int64_t{0}, count);
  const int64_t pieces = piece_count(count, grain);
  const auto edge = [=](int64_t piece) {
    return count / pieces * piece + count % pieces * piece / pieces;
  };
  parallel_tasks(pieces, [&](int64_t piece) { body(edge(piece), edge(piece + 1)); });
}

}  // namespace taper::detail::cpu
