// Reverse mode, part two: running a tape backwards.
#pragma once

#include <functional>
#include <span>

#include "transforms/tape.h"

namespace taper::detail {

struct BackwardPass {
  /// Whether nodes keep their saved values for another pass.
  bool keep_graph = false;
  /// Whether the tape records this pass too.
  bool create_graph = false;
  /// Whether to visit only the nodes that lead to a target.
  bool prune = true;
  /// Whether cotangents go to sinks, which is to say into `.grad`.
  bool feed_sinks = false;
};

/// Pulls `cotangents` back from `roots`, all on one tape. Returns the cotangent of each target,
/// which is undefined if the roots do not depend on it.
Values run_backward(std::span<const Edge> roots, Inputs cotangents, std::span<const Edge> targets,
                    const BackwardPass& pass);

/// From a hook: runs `callback` when this thread's outermost pass that fills `.grad` has ended
/// well.
void after_backward(std::function<void()> callback);

/// Leaves are older than the nodes that use them, and so their turn comes at the end of a pass.
/// While one of these lives, each gets its gradient as soon as that is complete, for one more walk.
struct EarlyLeaves {
  EarlyLeaves();
  EarlyLeaves(const EarlyLeaves&) = delete;
  EarlyLeaves& operator=(const EarlyLeaves&) = delete;
  ~EarlyLeaves();
};

/// Gives a cotangent its input's type: sums it if the input expands to it, and otherwise raises in
/// the name of `node`.
Value fit_cotangent(Value cotangent, const Type& input, Piece node, std::size_t index);

/// The transpose of a function of values, recorded while it ran.
class Pullback {
 public:
  /// Undefined cotangents, given or returned, are zero. `last_use` frees the saved values.
  Values operator()(Inputs cotangents, bool last_use = false) const;

 private:
  friend class ReverseScope;
  std::vector<Edge> inputs_, outputs_;
};

/// One reverse-mode transform, from wrapping its inputs to unwrapping its outputs.
class ReverseScope : public TransformScope {
 public:
  ReverseScope();
  /// Marks a value as the next input of the pullback.
  Value input(const Value& value);
  /// Marks a value as the next output of the pullback, and unwraps it.
  Value output(const Value& value);
  Value unwrap(const Value& value) const;
  /// Call it after this scope has ended.
  Pullback take_pullback() { return std::move(pullback_); }

 private:
  Pullback pullback_;
};

}  // namespace taper::detail
