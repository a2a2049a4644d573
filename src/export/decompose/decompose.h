// Rewrites a graph for a target that lacks some primitives. All exporters share this, and so do
// bound calls. A target says what it has, and gets the rest in terms of that:
//
//   cholesky(a)  =>  a scan over the columns, of masks, sums and arithmetic
#pragma once

#include "export/program.h"
#include "export/retrace.h"

namespace taper::detail::exporting {

struct ExportTarget {
  /// Completes "cannot be expressed in".
  std::string name;
  /// It is not asked about loops and branches, which every target has.
  std::function<bool(const Primitive&, Inputs, const Attrs&)> has;
  /// Whether it can hold a tensor of this dtype.
  bool (*holds)(DType) = [](DType dtype) { return !is_complex(dtype); };
  /// Where the target lacks `bind_size`, the room that the gradient of a while_loop gets.
  int64_t max_iterations = 0;
  /// The longest side of a matrix that may be factored by a loop over its columns.
  int64_t max_factored = INT64_MAX;
};

/// The graph without calls, and with only what the target has. Raises in the name of the user's
/// operator for a primitive that has no decomposition. No symbol in the graph's inputs is free.
Graph decompose(const Graph& graph, const ExportTarget& target);

/// The case that has the sizes `given` by name, which it binds.
const Program::Case& case_for(const Program& program, const std::map<std::string, int64_t>& given,
                              SizeBindings& sizes, const char* op);

/// A case as a pure function of its arguments, with the state as constants. Its inputs are the
/// arguments and, if it draws random numbers, an int64 [2] with the seed and the number of the
/// first draw. Its outputs are the results, and the new elements of each written argument.
Traced::Case standalone(const Program& program, const Program::Case& each,
                        const ExportTarget& target, const SizeBindings& sizes = {});

}  // namespace taper::detail::exporting
