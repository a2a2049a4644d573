// The operations of the file format: their names, their attributes, and what makes them safe to
// run.
#pragma once

#include "core/symbolic.h"
#include "graph/graph.h"

namespace taper::detail::exporting {

/// A node that a file asks for. Shape rules and kernels trust their callers about axes, windows and
/// dtypes, so those are checked first.
struct Request {
  /// Raises unless it holds. `needs` completes the sentence "it needs".
  void require(bool holds, const char* needs) const;
  /// For sizes, which only a run may be able to decide.
  void require_at_most(const Size& size, const Size& limit, const char* needs) const;

  const char* name;
  Inputs inputs;
  const Attrs& attrs;
  /// Where a check of sizes goes.
  std::vector<GraphNode>& nodes;
};

struct Operation {
  /// Its name in files, which never changes.
  const char* name;
  std::size_t min_inputs, max_inputs;
  /// Null if it has no attributes. These two see the same fields.
  Attrs (*read)(FieldVisitor& reader) = nullptr;
  void (*write)(const Attrs& attrs, FieldVisitor& writer) = nullptr;
  void (*check)(const Request& request) = nullptr;
  /// Whether it can do without its attributes.
  bool may_lack_attrs = false;
  /// The primitive's own name, where that is another.
  const char* primitive_name = nullptr;
  const Primitive* primitive = nullptr;
};

/// Null if there is none.
const Operation* find_operation(std::string_view name);
const Operation* find_operation(const GraphNode& node);

}  // namespace taper::detail::exporting
