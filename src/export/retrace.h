// Tracing a part of a program again, on copies of its symbols.
//
// A symbol learns from each condition that a trace meets. What holds in one branch, or in one
// derivative rule, need not hold in the rest of the program, so that part gets symbols of its own.
#pragma once

#include "control/control.h"

namespace taper::detail::exporting {

class SymbolCopies {
 public:
  /// The same size in terms of the copies, which are made as they are first needed.
  Size operator()(const Size& size);
  Shape operator()(const Shape& shape);

  /// From the originals to the copies, and back.
  const SizeBindings& copies() const { return copies_; }
  const SizeBindings& originals() const { return originals_; }

 private:
  SizeBindings copies_, originals_;
};

/// A node that raises in `op`'s name unless the condition holds.
GraphNode size_check(const SizeCondition& condition, std::string op, std::string reason);
/// The same, for a condition that a trace assumed of the inputs.
GraphNode guard_check(const SizeCondition& condition, std::string op);

/// The graph of a function of values with these types, whose sizes `copy` maps. The conditions that
/// it assumes are its first nodes, and what it captures becomes constants.
Graph retrace(const control::Types& types, SymbolCopies& copy, const control::Function& function);

/// A body whose graph is in terms of the copies.
control::Body body_of(Graph graph, const SymbolCopies& copy);

}  // namespace taper::detail::exporting
