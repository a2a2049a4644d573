// Capture: turns what a program does to plain values into a pure Graph.
//
//   Tracer tracer;
//   const Value x = tracer.input(example);  // Any plain value. Its sizes may be symbolic.
//   {
//     const TraceScope scope(tracer);
//     tracer.output(f(x));
//   }
//   const Trace trace = tracer.finish();
//   Values results = trace.commit(replay(trace.graph, trace.inputs));
//
// The program sees ordinary values without data, whose views alias and which can be written to.
// The tracer keeps a Root for each storage, with the graph value that holds its present elements.
// A write gives the root a new graph value, and a view derives itself again when it is next read.
// A value from outside is a root too, and an input of the graph. Outside roots may overlap, and a
// write to one then updates the others.
//
// tracer.cpp records primitives, writes.cpp handles writes and result.cpp makes the
// Trace.
#pragma once

#include <map>
#include <unordered_map>

#include "core/interpreter.h"
#include "core/thread_state.h"
#include "graph/graph.h"
#include "graph/trace/overlap_index.h"
#include "transforms/view_chain.h"

namespace taper::detail {

struct Trace {
  /// Its outputs are the results, then the new elements of the `written`, then the `escaped`.
  Graph graph;
  std::size_t result_count = 0;
  /// For each input of the graph, the value that it was when traced. Those that were not given to
  /// Tracer::input are hidden inputs: tensors that the program captured.
  std::vector<Value> inputs;

  struct Written {
    /// A position in `inputs`.
    int input;
    /// Whether every write was under no_grad or through detach().
    bool keeps_history;
    /// Whether one was through detach(), which keeps the tangent too.
    bool is_detached = false;
  };
  std::vector<Written> written;
  /// Storages that were made while tracing and are still in use, each as a whole.
  std::vector<Value> escaped;
  /// Values with symbolic sizes that are still in use.
  std::vector<Value> symbolic;
  /// What the input sizes must satisfy for the graph to be right.
  std::vector<SizeCondition> guards;
  /// The annotation of each storage that was made while tracing.
  Ref<Object> mark;

  /// Given a run's outputs, stores the written inputs and fills the escaped. Returns the results.
  /// `sizes` are those of the run.
  Values commit(Inputs outputs, const SizeBindings& sizes = {}) const;
  /// The part of commit that gives the escaped storages their data.
  void fill_escaped(Inputs outputs, const SizeBindings& sizes = {}) const;
  /// Forgets the escaped storages, for runs after the first.
  void drop_escaped();
};

class Tracer : public Mode, public SizeObserver {
 public:
  Tracer();

  /// Makes the graph's next input, and returns the value that stands for it. Make input symbols
  /// inside the TraceScope, so that their guards come here.
  Value input(const Value& value);
  /// Makes a plain value the graph's next result.
  void output(const Value& value);
  /// Ends the trace, and leaves the tracer as new. Drop the traced values first, or they count as
  /// escaped. A hidden input that nothing else can reach, like `tensor([1, 2])`, becomes a
  /// constant.
  Trace finish();

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override;
  bool keeps_calls() const override { return true; }
  /// Raises: a graph cannot hold a branch on data.
  Value read(const Value& value) override;
  void guard(const SizeCondition& condition) override;
  void defer(const SizeCondition& condition, const std::string& op) override;

 protected:
  struct Root {
    /// The whole of it, as the program sees it.
    Value whole;
    int id = -1;
    /// Counts the changes of `id`.
    int version = 0;
    /// A position in the graph's inputs, or -1 for a storage made while tracing.
    int input = -1;
    /// After writes that autograd does not see, the value whose derivative it still has.
    int history = -1;
    bool is_hidden = false, is_written = false, keeps_history = true, is_detached = false;
    /// Whether `history` has the tangent too, as after a write through detach().
    bool history_has_tangent = false;
    /// Whether the value `id` may share memory with another root's, or have other strides.
    bool is_borrowed = false;
  };

  /// Sees each new output, and may put plain sizes in place of symbolic ones.
  virtual void inspect(Layout& /*layout*/) {}

  /// A device that keeps each storage as one array gives that array, of which a value from outside
  /// is then a view. By default each such value is a root of its own.
  virtual Value whole_of(const Value& /*value*/) const { return {}; }

  /// The graph value that holds a value's present elements.
  int id_of(const Value& value);
  /// The root that a value is a view of, or -1 for a literal.
  int root_of(const Value& value);
  /// Whether its storage was made in this trace.
  bool is_pending(const Value& value) const { return value.storage()->annotation == mark_; }
  bool is_live(const Root& root) const { return root.whole.storage()->use_count() > 1; }
  void add_size_check(const SizeCondition& condition, const std::string& op,
                      const std::string& reason);
  /// The nodes from `first` on, with calls open.
  std::vector<GraphNode> nodes_since(std::size_t first) const;

  /// While tracing, a call's body is inline, and a node without a body follows it. That node's
  /// inputs are the operands and then the body's results.
  Graph graph_;
  /// For each graph value, the one whose memory it may be a view of, or itself.
  std::vector<int> bases_;
  std::vector<Root> roots_;
  /// A detached tensor that is written to has a history of its own: that of this graph value.
  std::unordered_map<const ViewStep*, std::pair<Ref<const ViewStep>, int>> detached_histories_;
  /// The root of each input.
  std::vector<int> input_roots_;
  /// A device's graph is never differentiated, and keeps all hidden inputs as inputs.
  bool is_device_ = false;

 private:
  struct Origin;
  /// Stands for one trace.
  struct Mark final : Object {
    explicit Mark(Ref<Storage> identity) : tracer(std::move(identity)) {}
    Ref<Storage> tracer;
  };

  Origin* known_origin(const Value& value) const;
  Origin locate(const Value& value);
  Origin locate_in(const Value& whole, const Value& view);
  Value annotated(Value value, Origin origin) const;
  /// A value that is `id` for ever, with the graph's layout.
  Value pure(int id) const;
  int add_value(Layout layout, int base = -1);
  int add_root(const Value& value, bool is_hidden);
  int add_literal(const Value& value);
  bool is_no_grad() const;
  GraphNode node_for(const Primitive& primitive, const Attrs& attrs) const;
  Values record(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
  Values record_call(Inputs inputs, const Attrs& attrs);
  void adopt_output(const Value& output, int id, bool is_borrowed);

  void record_write(const Value& target, const Value& source);
  /// As derive_view, with the histories of detached tensors.
  Value derive(const ViewStep* last, const Value& root);
  void set_root(int root, const Value& elements);
  void restore_history(int root);
  /// The root's elements after a write to `target`, which is this view of it.
  Value updated_root(int root, const ViewStep* view, const Value& target, const Value& elements);
  /// The input roots that may share elements with this one.
  std::vector<int> overlapping_inputs(int root);
  void copy_overlap(int from, int to);
  void give_own_memory(int root);

  void nest_calls();
  bool can_freeze(const Root& root) const;
  void freeze_private_inputs(Trace& trace);

  Ref<Object> mark_;
  /// Each tracer has its own, which outlasts its traces.
  Ref<Storage> no_storage_;
  /// By a hash of the storage and the layout.
  std::unordered_multimap<std::size_t, int> hidden_roots_;
  /// The first of `input_roots_`. It is filled only once an input has been written to.
  OverlapIndex input_index_;
  std::size_t indexed_inputs_ = 0;
  std::map<std::tuple<DType, uint64_t, uint64_t>, int> literals_;
  /// For each call's node, where its body begins.
  std::unordered_map<std::size_t, std::size_t> call_starts_;
  std::vector<Value> symbolic_;
  std::vector<SizeCondition> guards_;
};

/// How a traced value derives from its root.
struct Tracer::Origin {
  /// -1 for a value that never changes.
  int root = -1;
  Ref<const ViewStep> view;
  /// Its graph value, as long as the root has this version.
  int id = -1, version = 0;
  /// Whether it is a view that was taken under no_grad.
  bool no_grad = false;
};

/// The steps from a dense whole to any other view of its storage.
Ref<const ViewStep> steps_between(const Layout& whole, const Layout& view);

/// Sends the thread's primitives and size conditions to a tracer.
class TraceScope {
 public:
  explicit TraceScope(Tracer& tracer)
      : mode_(tracer), observer_(thread_state().size_observer, &tracer) {}

 private:
  ModeScope mode_;
  ScopedValue<SizeObserver*> observer_;
};

}  // namespace taper::detail
