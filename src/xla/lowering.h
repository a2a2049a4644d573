// From the graph of a flush to a module for XLA.
#pragma once

#include "export/stablehlo/module.h"
#include "graph/trace/tracer.h"

namespace taper::detail::xla {

/// The same graph with every value on one device, in its loops and branches too.
Graph moved(const Graph& graph, Device device);

/// Whether StableHLO can express it. A graph has no calls.
bool can_lower(const Graph& graph);
bool can_lower(const Primitive& primitive, Inputs inputs, const Attrs& attrs);

/// A loop's or a branch's attributes, on a device, with bodies that are the same objects whenever
/// they compute the same. Empty if StableHLO cannot express one. The sizes must be plain.
Attrs interned(const Attrs& attrs, Device device);

/// The module's arguments are the arrays among the trace's inputs, and then a vector for each dtype
/// with the elements of the inputs that are on the host.
struct Lowered {
  stablehlo::Module module;
  std::vector<DType> number_dtypes;
  /// The shape of each output's buffer.
  std::vector<Ints> rooms;
};

/// A symbol from an earlier graph, and the input that holds its value.
struct GivenSize {
  Size symbol;
  int id;
};

Lowered lower(const Trace& trace, std::span<const GivenSize> sizes, const char* precision);

}  // namespace taper::detail::xla
