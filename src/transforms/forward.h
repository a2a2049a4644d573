// Forward mode. Its wrapper pairs a value with a tangent of the same type.
#pragma once

#include <unordered_map>

#include "transforms/tape.h"

namespace taper::detail {

class Forward;

/// The tangents at one node of the tape beneath a forward_ad level. With them, a backward pass
/// inside that level carries tangents too.
struct DualTangents {
  Ref<Node> node;
  Forward* level;
  Values inputs, outputs;
};

class Forward final : public Interpreter {
 public:
  explicit Forward(int64_t level) : Interpreter(Kind::kForward, level) {}

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override;
  /// Pairs two values from below this level. Without a tangent, returns the primal.
  Value dual(const Value& primal, const Value& tangent);
  const Value& primal(const Value& value) const {
    return owns(value) ? value.wrapper()->inner : value;
  }
  /// Undefined if it is zero.
  Value tangent(const Value& value) const {
    return owns(value) ? *value.wrapper()->companion() : Value();
  }

  /// Only a forward_ad level keeps these, until it closes.
  std::unordered_map<const Node*, DualTangents> at_nodes;
};

/// Whether it is a forward_ad level rather than a func transform.
inline bool is_dual_level(const Interpreter& interpreter) { return interpreter.level() % 4 == 2; }
const DualTangents* dual_tangents_of(const Node& node);

/// Gives a rule's result the type of its output.
Value fit_tangent(const Value& tangent, const Type& output, const char* op);
/// Raises unless a tangent that the user gave suits its primal, and gives it the primal's dtype.
Value check_tangent(const Value& tangent, const Type& primal, Piece op);

/// One forward-mode transform.
class ForwardScope : public TransformScope {
 public:
  ForwardScope();
  Value input(const Value& primal, const Value& tangent);
  Value primal(const Value& output) const { return forward().primal(leaving(output)); }
  /// Undefined if it is zero.
  Value tangent(const Value& output) const { return forward().tangent(leaving(output)); }

 private:
  Forward& forward() const { return static_cast<Forward&>(interpreter()); }
};

}  // namespace taper::detail
