// The compiler's form of a program. Read the passes in this order:
//
//   lower.cpp      turns a graph into arrays and views, through the builder.
//   builder.cpp    simplifies, folds constants and shares common subexpressions as arrays are made.
//   products.cpp   chooses how to do a sum of products.
//   factoring.cpp  does sums over outer products without forming them.
//   stacking.cpp   makes one deep product of a sum of shallow ones.
//   tidy.cpp       drops dead arrays, joins chains of updates and chooses layouts.
//   schedule.cpp   groups arrays into fused regions, and orders everything.
//   recompute.cpp  repeats cheap work in each region that needs it, instead of storing it.
//   plan.cpp       gives each array its memory, and has the backend compile each region.
//
// Views are never computed: each use of an array is a View, an affine window onto it. An array's
// strides are chosen late, so the windows are in terms of its axes.
#pragma once

#include "graph/graph.h"
#include "program/fused.h"

namespace taper::detail::passes {

struct Array {
  enum class Kind : uint8_t {
    kDead,
    kInput,
    kConstant,
    /// Another shape or dtype for the memory of `source`.
    kAlias,
    /// Made by statements. It has no axis of size 1.
    kComputed,
    /// No array, but a run of a backend's kernel. Its kResult arrays follow it.
    kKernel,
    kResult,
  };

  Kind kind = Kind::kDead;
  DType dtype = float32;
  Device device;
  Ints shape;
  /// Valid once `has_layout` is set.
  Ints strides;
  bool has_layout = false;
  /// The input's position, the aliased array, or the kernel that a result comes from.
  int source = -1;
  /// Where an alias starts in its source, in bytes.
  int64_t offset = 0;
  Value constant;
  std::vector<Statement> statements;
  /// For a kernel.
  const GraphNode* node = nullptr;
  std::vector<View> arguments;
  /// Whether its memory is returned to the caller.
  bool is_returned = false;
  /// Whether it must be made whole before its readers start.
  bool stands_alone = false;

  int64_t count() const;
  int64_t bytes() const { return count() * itemsize(dtype); }
};

/// Arrays come after those that they read.
struct Program {
  /// An output of the graph: a layout over an array's memory, whose offset counts bytes.
  struct Output {
    int array;
    Layout layout;
  };

  std::vector<Array> arrays;
  std::vector<Output> outputs;
};

/// Calls `visit(id)` for each array that this one reads. An update does not count as reading
/// itself.
template <class Visit>
void for_each_read(const Program& program, int id, const Visit& visit) {
  const Array& array = program.arrays[id];
  if (array.kind == Array::Kind::kAlias || array.kind == Array::Kind::kResult) visit(array.source);
  for (const View& view : array.arguments) visit(view.buffer);
  for (const Statement& statement : array.statements) {
    for (const View& view : statement.arguments) {
      if (view.buffer != id) visit(view.buffer);
    }
  }
}

/// The graph must outlive the program.
Program lower(const Graph& graph);
/// How often each array is returned, or read by one that is needed.
std::vector<int> use_counts(const Program& program);
void remove_dead_arrays(Program& program);
void stack_summed_products(Program& program);
void join_updates(Program& program);
void choose_layouts(Program& program);
void transpose_reused_operands(Program& program);
/// Moves each array from `first_new` on to just before the first that reads it.
void sort_new_arrays(Program& program, int first_new);

/// One step of a run: a kernel, or a region of computed arrays.
struct Unit {
  std::vector<int> arrays;
  Ints axes;
};

/// Also sets each statement's region_axes.
std::vector<Unit> schedule(Program& program);
/// Returns whether it changed the program, which must then be scheduled again.
bool recompute_cheap_arrays(Program& program, const std::vector<Unit>& units);

}  // namespace taper::detail::passes
