#include "ops/nn/sliding.h"

namespace taper::detail {

Ints per_dimension(const Ints& given, int64_t rank, int64_t least, const char* name, Piece op) {
  if (given.size() != 1 && given.ssize() != rank) {
    fail(op, name, " needs one number or one for each of ", rank, " dimensions, got ", given);
  }
  // This keeps the products of sizes, strides and dilations from overflowing.
  constexpr int64_t kMaxNumber = INT32_MAX;
  for (const int64_t number : given) {
    if (number < least || number > kMaxNumber) {
      fail(op, name, " must be from ", least, " to ", kMaxNumber, ", got ", given);
    }
  }
  return given.size() == 1 ? Ints(rank, given[0]) : given;
}

void check_spatial_rank(const Value& x, int64_t rank, Piece op) {
  if (x.rank() != rank + 1 && x.rank() != rank + 2) {
    fail(op, "needs an input of ", rank + 2, " dimensions, or ", rank + 1,
         " without a batch, got the shape ", x.shape());
  }
}

Sliding::Sliding(Shape sizes, const Ints& stride, const Ints& padding, const Ints& dilation,
                 Piece op)
    : kernel(std::move(sizes)),
      stride(per_dimension(stride, rank(), 1, "stride", op)),
      padding(per_dimension(padding, rank(), 0, "padding", op)),
      dilation(per_dimension(dilation, rank(), 1, "dilation", op)) {
  for (const Size& size : kernel) {
    if (!require_at_most(1, size, op)) fail(op, "needs a kernel that is not empty, got ", kernel);
  }
}

Shape Sliding::window_counts(const Shape& shape, Piece op, bool ceil_mode) const {
  const Shape sizes = trailing(shape, rank());
  Shape counts;
  for (int64_t i = 0; i < rank(); ++i) {
    const Size room = sizes[i] + 2 * padding[i] - extent(i) + (ceil_mode ? stride[i] - 1 : 0);
    if (!require_at_most(0, room, op)) {
      fail(op, "a kernel of ", kernel, " with dilation ", dilation, " does not fit in an input of ",
           sizes, " with padding ", padding);
    }
    // No window that ceil_mode adds may start in the padding.
    const Size last_start = ceil_mode ? Size::min(room, sizes[i] + padding[i] - 1) : room;
    counts.push_back(last_start / stride[i] + 1);
  }
  return counts;
}

}  // namespace taper::detail
