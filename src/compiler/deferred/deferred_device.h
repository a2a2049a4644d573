// What the lazy and xla devices share: every primitive joins a PendingGraph.
#pragma once

#include "compiler/deferred/pending_graph.h"

namespace taper::detail {

class DeferredDevice : public PendingGraph {
 protected:
  using PendingGraph::PendingGraph;

  /// Adds a primitive whose operands are on this device, or on the CPU.
  Values defer_primitive(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
  /// Raises if an error has left it without elements. It needs the lock.
  void check_not_lost(const Value& value, const char* op) const;
  static Value contiguous_copy(const Value& host);
  /// The memory of a CPU operand may change before the graph runs.
  static Value copy_of_cpu_operand(const Value& value, const Primitive& primitive);

  void defer(const SizeCondition& condition, const std::string& op) override;
  /// Whatever the program decided is in the structure of the graph.
  void guard(const SizeCondition&) override {}

 private:
  void flush_if_full();
};

}  // namespace taper::detail
