// A pattern with its colouring, and how to find the one for a function.
#pragma once

#include "control/control.h"
#include "taper/func/flat.h"
#include "taper/sparse/tensor.h"

namespace taper::detail {

/// What is wanted of a pattern.
enum class Goal : uint8_t { kPattern, kJacobian, kHessian };

/// Its values are on the CPU, and nothing writes to them. See colouring.h.
struct Plan final : Object {
  int64_t row_count = 0, column_count = 0;
  Value starts, columns;
  int64_t forward_count = 0, reverse_count = 0;
  Value column_colours, row_colours, positions;
};

/// A function of the primals, as a graph.
struct TracedFunction {
  TracedFunction(const flat::Function& f, const Tensors& primals, const char* op);

  /// Runs the graph on these primals and the other operands.
  flat::Results operator()(const Tensors& primals) const;

  /// Its inputs are the primals, the random keys and the captured. Its outputs end with `aux`.
  Graph graph;
  Values operands;
  std::size_t primal_count, key_count = 0, output_count = 0;
};

/// These come from a cache.
Ref<const Plan> plan_for(const TracedFunction& f, Goal goal, const char* op);
Ref<const Plan> plan_for(const SparseTensor& known, Goal goal, const char* op);
/// How many plans have been made.
int64_t plan_count();

}  // namespace taper::detail
