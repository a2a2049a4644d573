// Reading and updating at computed positions.
//
// All operands have the same rank. There is one int64 index for each of the axes. The indices
// and the other axes of the indexed value broadcast together into a loop; at each point of the
// loop, the indices replace the position along their axes.
//
// An index out of range raises IndexError before anything is written.
#pragma once

#include "loop_ir/op.h"
#include "primitives/families.h"

namespace taper::detail::prim {

/// A negative index counts from the end.
inline constexpr int kWrapNegative = 1;
/// The caller knows that no two points of the loop meet, which makes the derivative cheaper.
inline constexpr int kUniqueIndices = 2;

struct IndexAttrs {
  Ints axes;
  int flags = 0;
  /// How a scatter combines its source with its base.
  Combine combine = Combine::kAssign;

  void fields(FieldVisitor& visit) {
    static constexpr const char* kFlags[] = {"wrap_negative", "unique"};
    visit("axes", axes), visit.flags(flags, kFlags);
    visit.choice("combine", combine, kCombineNames);
  }
  std::string describe() const {
    return text("axes=", axes, (flags & kWrapNegative) != 0 ? ", wrap_negative" : "",
                (flags & kUniqueIndices) != 0 ? ", unique" : "",
                combine == Combine::kAssign
                    ? ""
                    : text(", combine=", kCombineNames[static_cast<int>(combine)]));
  }
};

/// (x, indices...). The output is contiguous and has the loop's shape.
extern const Primitive& kGather;
/// (base, source, indices...). The source has the loop's shape. Each of its elements is assigned to
/// the base or added to it, in the loop's row-major order. Along an axis of size 1 in the base, all
/// positions land on that one. The output is filled as kUpdateSlice's is.
extern const Primitive& kScatter;
struct BoundAttrs {
  Size size;
  /// Whether vmap takes the largest count of its examples, instead of raising.
  bool largest = false;
  void fields(FieldVisitor& visit) { visit("size", size), visit("largest", largest); }
};

/// (count): an int64 of shape [n, 0], where n is the 0-d count's value and at most its BoundAttrs.
/// It is the one way that data becomes a size. Without data, n is a new bounded symbol.
extern const Primitive& kBindSize;
/// (mask): the positions of the true elements of a 1-d mask, as many as its ShapeAttrs say.
extern const Primitive& kTruePositions;

Value gather(const Value& x, Inputs indices, Ints axes, int flags = 0);
Value scatter(const Value& base, const Value& source, Inputs indices, Ints axes, Combine combine,
              int flags = 0);
/// As gather, with one index.
Value take_along(const Value& x, const Value& index, int64_t axis, int flags = 0);
/// The shape of the loop.
Shape index_loop_shape(const Value& x, Inputs indices, const Ints& axes, Piece op);
/// The shape rule of a scatter, whatever it combines with.
void infer_scatter(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs);
Size bind_size(const Value& count, const Size& upper);
/// As bind_size, and under vmap the largest count of any example.
Size bind_largest_size(const Value& count, const Size& upper);
/// The row-major positions of the true elements of a mask of any shape.
Value true_positions(const Value& mask);

}  // namespace taper::detail::prim
