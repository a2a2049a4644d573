// The elementwise side of an update, written once with primitives and run in one of two ways.
//
// On dense CPU tensors it is traced into a fused region that reads and writes each tensor once, in
// place. The coefficients are run-time inputs of that region. Anywhere else, and wherever a trace,
// a mode or a derivative must see it, its primitives run one at a time.
#pragma once

#include <array>

#include "optim/number.h"

namespace taper::detail {

/// A formula's variables. Those that a rule does not use are undefined, and stay so.
template <class Array, class Coefficient>
struct Terms {
  /// The parameter, the gradient, and the rule's buffers.
  std::array<Array, 5> arrays;
  std::array<Coefficient, 10> coefficients;
};
using Variables = Terms<Value, Value>;
using Operands = Terms<Tensor, std::optional<Number>>;
inline constexpr std::size_t kParameter = 0, kGradient = 1, kFirstBuffer = 2;

/// Gives the arrays their new values. The new gradient is dropped.
using Formula = void (*)(Variables& variables);

/// The arrays are real, and have one shape and device.
void apply_in_place(Formula formula, const Operands& operands, const char* op);

}  // namespace taper::detail
