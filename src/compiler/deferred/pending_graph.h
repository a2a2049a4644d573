// Work that has been asked for and not yet done. The lazy and xla devices keep one, and so
// does a deferred call.
//
// Primitives are added one at a time, and give values without data. A flush runs them as a fused
// program, which it finds by the graph's structure, and fills the storages that are still in use.
// Numbers are inputs of the program, so that changing one does not change the structure.
#pragma once

#include <mutex>
#include <optional>

#include "compiler/deferred/salvage.h"
#include "compiler/deferred/structure_cache.h"
#include "graph/trace/tracer.h"

namespace taper::detail {

/// The same elements as a CPU value with plain sizes.
Value on_host(const Value& value);

class PendingGraph : protected Tracer {
 public:
  /// Every member needs one. A thread that waits for it keeps the embedding language's lock, so
  /// `x += 1` is as indivisible as in eager. Hence the holder must never wait for that lock: long
  /// work gives it up until the outermost Lock has ended. See `calls_back_` for the other way.
  class Lock {
   public:
    explicit Lock(PendingGraph& graph);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

   private:
    friend PendingGraph;

    PendingGraph& graph_;
    /// Freeing these may call into the embedding language.
    std::vector<std::vector<Value>> spent_inputs_;
    std::optional<LongWork> long_work_;
  };

  /// `programs` is null for one that overrides `run_trace`.
  PendingGraph(StructureCache* programs, std::size_t max_nodes);

  /// Each input has data that stays as it is until the flush, or is pending here.
  Values add(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
  /// Whether it has reached its bound on nodes or on memory.
  virtual bool is_full() const;
  /// An error leaves the values that depend on it without data. It waits for `report`.
  void flush();
  /// Raises the first error that has not been reported, of all or of the urgent ones.
  void report(bool urgent_only);

 protected:
  /// What is known about the present graph.
  struct Recorded {
    Overwritten overwritten;
    /// Views, and their ids, that are within their storage only if some check on sizes holds.
    std::vector<std::pair<Value, int>> symbolic_views;
    int64_t result_bytes = 0, largest_result = 0;
    /// How many inputs have been counted, and their bytes since `abandoned_bytes` was.
    std::size_t counted_inputs = 0;
    int64_t new_input_bytes = 0;
    /// Inputs that only the graph keeps alive.
    int64_t abandoned_bytes = 0;
  };

  void begin_long_work();
  /// Whether it keeps much memory alive that eager would have freed.
  bool holds_abandoned_inputs() const;

  /// The last chance to add inputs to the graph of a flush.
  virtual void before_finish() {}
  /// Stores the written inputs of a flush, and fills its escaped storages. By default, on the CPU.
  virtual void run_trace(Trace& trace, Recorded& recorded);
  /// Runs the graph of a flush on the CPU.
  virtual Values run_graph(const Graph& graph, Inputs inputs, SizeBindings& sizes);
  /// Called when a flush has filled its storages.
  virtual void flushed() {}

  /// Salvages the trace's graph, as it is on the CPU, and gives its symbols their values.
  static Salvage salvage_on_host(const Trace& trace, const Graph& graph, Inputs inputs,
                                 const Recorded& recorded);
  /// Marks what is lost with its cause, and keeps the errors for `report`.
  void note_losses(const Trace& trace, const Salvage& result, const Recorded& recorded);

  /// Whether a flush calls into the embedding language. Then it keeps that language's lock, and a
  /// thread that waits for the graph gives that lock up.
  bool calls_back_ = false;

 private:
  void add_write(const Value& target, const Value& source);
  Value add_full(const Attrs& attrs);
  void note_results(Inputs inputs, Inputs outputs);
  void note_inputs();

  StructureCache* const programs_;
  const std::size_t max_nodes_;
  std::recursive_mutex mutex_;
  Lock* outermost_lock_ = nullptr;
  std::vector<Ref<Failure>> failures_;
  Recorded recorded_;
};

}  // namespace taper::detail
