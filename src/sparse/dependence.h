// What each family of primitives does to the dependence of a tangent on the input.
//
// A dependence is an int32 value on the CPU that has the id of a set for each element, so a
// primitive that only moves elements is its own rule. One that is undefined is empty everywhere.
#pragma once

#include "core/primitive.h"
#include "sparse/index_sets.h"

namespace taper::detail {

/// One application of a primitive, whose sizes are all plain.
struct DependenceSite {
  const Primitive& primitive;
  Attrs attrs;
  Values inputs;
  /// The inputs' elements, where they are known.
  Values known;
  std::vector<Shape> input_shapes, output_shapes;
};

class DependenceRules {
 public:
  explicit DependenceRules(IndexSets& sets) : sets_(sets) {}

  /// The outputs' dependences. It may write to those of the inputs that nothing else holds.
  Values apply(DependenceSite site);

  /// The union at each element, in a shape to which both broadcast.
  Value unite(const Value& a, const Value& b, const Shape& shape);
  /// The unions along some axes, which stay with size 1.
  Value unite_along(const Value& x, const Ints& axes);
  /// The union of everything, as a 0-d value.
  Value unite_all(Inputs dependences);

 private:
  Value elementwise(const DependenceSite& site);
  Value update_slice(DependenceSite& site);
  Value gather(const DependenceSite& site);
  Value scatter(DependenceSite& site);
  Value accumulate(Value base, const Value& positions, const Value& source);
  Value product(const DependenceSite& site, std::size_t i);
  Value masked_product(const DependenceSite& site, std::size_t i);
  Value slide(const Value& x, const DependenceSite& site, std::size_t i);
  Value running_union(const Value& x, const Attrs& attrs);
  Values on_matrices(const DependenceSite& site);
  Value one_output(DependenceSite& site);

  IndexSets& sets_;
};

/// New, contiguous and empty.
Value empty_dependence(const Shape& shape);
/// Its sets in row-major order. It must be contiguous.
std::span<IndexSets::Id> ids_of(const Value& dependence);

}  // namespace taper::detail
