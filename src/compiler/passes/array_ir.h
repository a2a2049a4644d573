// The compiler's form of a program: a list of arrays, each made by statements of the loop IR or by
// a kernel. pipeline.cpp has the passes in order, and each pass opens with its rewrite.
//
// Views are never computed: each use of an array is a View, an affine window onto it. An array's
// strides are chosen late, so the windows are in terms of its axes.
#pragma once

#include <list>

#include "graph/graph.h"
#include "loop_ir/target.h"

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
  /// Whether it is needed even if nothing reads it, because it has an effect or can fail.
  bool must_run = false;
  /// Whether an update is to take over its memory, so that nothing later may read it.
  bool is_overwritten = false;
  /// For such an update, the readers of what it overwrites.
  std::vector<int> waits_for;

  int64_t count() const;
  int64_t bytes() const { return count() * itemsize(dtype); }
};

/// How sums over outer products are done. A run in which one leaves the range of its dtype is
/// repeated in the next way.
enum class Factoring : uint8_t {
  /// As the next, with a cheaper test that takes any partial sum of zero for an underflow.
  kWithoutZeros,
  kInOwnDtype,
  kWidened,
  kNever,
};

/// Arrays come after those that they read.
struct ArrayIr {
  /// An output of the graph: a layout over an array's memory, whose offset counts bytes.
  struct Output {
    int array;
    Layout layout;
  };

  /// Whether a factored sum stayed in range.
  struct Verdict {
    /// A 0-d bool.
    View holds;
    /// What it vouches for. Empty for an assumption, which always counts.
    std::vector<int> arrays = {};
    Factoring fallback = Factoring::kNever;
  };

  std::vector<Array> arrays;
  std::vector<Output> outputs;
  Factoring factoring = Factoring::kNever;
  /// Only while lowering, which ends by making one more output of those that matter.
  std::vector<Verdict> verdicts;
  /// If there is such an output, the way to take when it is false.
  std::optional<Factoring> fallback;
  /// The nodes of kernels that are not in the graph.
  std::list<GraphNode> own_nodes;
};

/// A line for each array that is not dead, followed by its statements.
std::string to_string(const ArrayIr& ir);
/// Raises unless each statement is valid, and each array reads only live ones that come before it.
void verify(const ArrayIr& ir);

/// The array whose memory this one is, through any aliases.
int owner_of(const ArrayIr& ir, int id);
inline bool is_scatter(const Array& array) {
  return !array.statements.empty() && array.statements[0].kind == Statement::Kind::kScatter;
}
/// If the array or kernel copies a view and changes part of the copy, that view. Otherwise null.
const View* updated_view(const ArrayIr& ir, int id);

/// Calls `visit(id)` for each array that this one reads. An update does not count as reading
/// itself.
template <class Visit>
void for_each_read(const ArrayIr& ir, int id, const Visit& visit) {
  const Array& array = ir.arrays[id];
  if (array.kind == Array::Kind::kAlias || array.kind == Array::Kind::kResult) visit(array.source);
  for (const View& view : array.arguments) visit(view.buffer);
  for (const Statement& statement : array.statements) {
    for (const View& view : statement.arguments) {
      if (view.buffer != id) visit(view.buffer);
    }
  }
}

/// The graph must outlive the program.
ArrayIr lower(const Graph& graph, Factoring factoring);
/// How often each array is returned, or read by one that is needed.
std::vector<int> use_counts(const ArrayIr& ir);
void reduce_unused_work_to_checks(ArrayIr& ir);
void remove_dead_arrays(ArrayIr& ir);
void narrow_partly_read_arrays(ArrayIr& ir);
void stack_summed_products(ArrayIr& ir);
void join_updates(ArrayIr& ir);
void order_updates_after_reads(ArrayIr& ir);
void fuse_indexing(ArrayIr& ir);
void find_free_zero_signs(ArrayIr& ir);
void choose_layouts(ArrayIr& ir);
void transpose_reused_operands(ArrayIr& ir);
/// Moves each array from `first_new` on to just before the first that reads it or waits for it.
void sort_new_arrays(ArrayIr& ir, int first_new);

/// What runs as one: a kernel, or the computed arrays of a region with these axes.
struct FusionGroup {
  std::vector<int> arrays;
  Ints axes;
};

/// Also sets each statement's region_axes.
std::vector<FusionGroup> schedule(ArrayIr& ir);
/// Returns whether it changed the program, which must then be scheduled again.
bool rematerialise_cheap_arrays(ArrayIr& ir, const std::vector<FusionGroup>& fusions);

}  // namespace taper::detail::passes
