// Which values of a linearised graph its pattern depends on.
//
// A pattern may use indices that follow from the operands that are not differentiated, and the
// zeros of masks that follow from constants and bool operands. Nothing else is ever computed or
// read, so the graph and those operands are all that a cached pattern has to agree with.
#pragma once

#include <unordered_map>

#include "graph/graph.h"

namespace taper::detail {

/// What a value is computed from. Of several origins, the last in this list counts.
enum class Origin : uint8_t {
  /// Constants and bool operands.
  kFixed,
  /// Other operands that can be read.
  kGiven,
  /// The differentiated input, random numbers, and operands that cannot be read.
  kUnknown,
  kTangent,
};
using Origins = std::vector<Origin>;

struct Analysis {
  Analysis(const Graph& source, const Origins& inputs);

  /// Marks the values that the pattern needs, given those of the outputs that are needed.
  void find_needed(const std::vector<bool>& needed_outputs = {});
  /// Appends all that the pattern depends on, apart from the elements of the needed inputs.
  void encode(const SizeBindings& sizes, std::vector<Size>& symbols, CacheKey& key) const;
  bool has_tangent(const GraphNode& node) const;
  /// Whether it gives a tangent or a needed value.
  bool matters(const GraphNode& node) const;

  /// It has no calls.
  Graph graph;
  /// By the value's id.
  Origins origins;
  std::vector<bool> is_needed;
  /// For scans, and for other loops and branches that get a tangent, by the node's position.
  std::unordered_map<std::size_t, std::vector<Analysis>> bodies;

 private:
  void analyse_bodies(std::size_t position);
  void find_needed_in_bodies(std::size_t position);
  void consult(const GraphNode& node);
};

/// Appends a CPU value's elements.
void encode_elements(const Value& value, CacheKey& key);

}  // namespace taper::detail
