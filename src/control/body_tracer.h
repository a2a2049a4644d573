// Traces a user's function of tensors into a body.
//
// It runs as if no transform did. Each tensor from outside resolves to a proxy, and that tensor's
// value, with its wrappers, becomes an operand. So the transforms around a loop see all that its
// body reads. Random keys become inputs too, which keeps the body pure.
#pragma once

#include "control/control.h"
#include "core/generator_state.h"
#include "core/interpreter.h"
#include "taper/control/flat.h"

namespace taper::detail::control {

/// Its graph's inputs are the arguments, a key for each draw, and the captured.
struct UserBody : TracedBody {
  /// KeyAttrs.
  std::vector<Attrs> draws;
};

/// Raises, in `op`'s name, if a graph cannot hold the function. Its effects happen once.
UserBody trace_function(const char* op, const flat::BodyFunction& function, const Types& arguments);
/// For a function that is no body: sizes may depend on data, and it may keep tensors, to no effect.
UserBody trace_whole_function(const char* op, const flat::Map& function, const Types& arguments);
/// If the mode traces a body, in which `proxy` is a tensor from outside, that tensor's value.
Value captured_value(const Mode& mode, const Value& proxy);
/// Nothing if it reads elements or has effects, and so must really run each time.
std::optional<UserBody> trace_if_pure(const char* op, const flat::BodyFunction& function,
                                      const Types& arguments);

/// The keys for one of several bodies: a block for each generator, which is long enough for any.
class KeyBlocks {
 public:
  explicit KeyBlocks(std::span<const UserBody> bodies);

  /// Draws blocks, with these axes in front.
  Values draw(const Shape& leading = {}) const;
  /// One key for each generator.
  Values draw_seeds() const;
  /// Makes blocks from such keys, and replaces each with the next.
  Values expand(Values& seeds) const;
  /// The keys for a body's draws.
  Values split(Inputs blocks, const UserBody& body) const;

 private:
  std::size_t position_of(const Attrs& draw) const;

  std::vector<Ref<const GeneratorState>> generators_;
  Shape lengths_;
};

}  // namespace taper::detail::control
