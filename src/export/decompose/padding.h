// Sizes that depend on data, for a target whose shapes are all fixed.
//
// A value is held in an array with room for the bound of each such size, and the size itself is a
// 0-d int64. The elements past it are padding, and may be anything, NaN included. So a primitive
// that mixes elements along an axis first puts its identity there, and one that can fail first puts
// something harmless there.
#pragma once

#include <unordered_map>

#include "graph/graph.h"

namespace taper::detail::exporting {

/// A size gets no more room than this, and a value with such sizes no more elements.
inline constexpr int64_t kMaxPaddedElements = int64_t{1} << 28;

/// What an array needs for it.
Size room(const Size& size);
Shape room(Shape shape);

/// By symbol_id.
using SizeValues = std::unordered_map<int64_t, Value>;

/// Whether the primitive can work on padded operands. It cannot where padding would change the
/// problem, as it would the length of a Fourier transform.
bool can_pad(const Primitive& primitive, Inputs inputs, const Attrs& attrs, Inputs outputs);

/// Runs a graph on padded inputs, through `bind`. Any room that holds an input will do. `sizes` has
/// the symbols that the graph does not bind itself. Raises NotImplementedError where can_pad is
/// false.
Values replay_padded(const Graph& graph, Inputs inputs, SizeValues sizes);

/// The same as a graph, for one whose inputs have plain sizes.
Graph padded(const Graph& graph);

/// `x`, cut or padded with zeros to a shape.
Value fit(Value x, const Shape& shape);

}  // namespace taper::detail::exporting
