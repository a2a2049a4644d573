#include "core/shape.h"

#include <cstdlib>

#include "core/size_broadcast.h"

namespace taper {

std::string to_string(const Shape& shape) {
  std::string result = "[";
  for (const Size& size : shape) result += (result.size() > 1 ? ", " : "") + to_string(size);
  return result + "]";
}

namespace detail {
namespace {

constexpr int64_t kMaxRank = 64;

// An empty axis must not zero the strides outside it.
Size stride_factor(const Size& size) { return size.is(0) ? Size(1) : size; }

// Neither is a plain 1.
std::optional<Size> common_size(const Size& a, const Size& b, Piece op) {
  if (may_broadcast(a, b) || may_broadcast(b, a)) return broadcast_sizes(a, b, op);
  if (!require_equal(a, b, op)) return std::nullopt;
  return b.is_symbolic() ? a : b;
}

}  // namespace

bool require_equal(const Shape& a, const Shape& b, Piece op) {
  if (a.size() != b.size()) return false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (!known_equal(a[i], b[i]) && !require_equal(a[i], b[i], op)) return false;
  }
  return true;
}

bool known_equal(const Shape& a, const Shape& b) {
  if (a.size() != b.size()) return false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (!known_equal(a[i], b[i])) return false;
  }
  return true;
}

Size numel(const Shape& shape) {
  Size count = 1;
  for (const Size& size : shape) count *= size;
  return count;
}

void check_shape(const Shape& shape, Piece op) {
  if (shape.ssize() > kMaxRank) {
    fail(op, "got ", shape.size(), " dimensions, and a tensor has at most ", kMaxRank);
  }
  int64_t count = 16;  // The widest element.
  for (const Size& size : shape) {
    if (size.lower() < 0 && !require_at_most(0, size, op)) {
      fail(op, "the shape ", shape, " has a negative dimension");
    }
    if (size.lower() > 0 && __builtin_mul_overflow(count, size.lower(), &count)) {
      fail(op, "the shape ", shape, " has too many elements: its size in bytes would overflow");
    }
  }
}

Ints concrete(const Shape& shape) {
  Ints ints;
  for (const Size& size : shape) ints.push_back(size.concrete());
  return ints;
}

Shape to_shape(const Ints& ints) { return {ints.begin(), ints.end()}; }

Shape broadcast_shapes(const Shape& a, const Shape& b, Piece op) {
  const bool a_is_longer = a.size() >= b.size();
  Shape result = a_is_longer ? a : b;
  const Shape& shorter = a_is_longer ? b : a;
  const std::size_t lead = result.size() - shorter.size();
  for (std::size_t i = 0; i < shorter.size(); ++i) {
    Size& size = result[lead + i];
    const Size& other = shorter[i];
    if (other.is(1) || known_equal(size, other)) continue;
    std::optional<Size> common = size.is(1) ? other : common_size(size, other, op);
    if (!common) {
      fail(op, "the shapes ", a, " and ", b, " do not broadcast: at dimension ", lead + i,
           " the sizes must match or one must be 1");
    }
    size = std::move(*common);
  }
  return result;
}

bool is_expandable_to(const Shape& shape, const Shape& target, Piece op) {
  if (shape.size() > target.size()) return false;
  const std::size_t lead = target.size() - shape.size();
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const Size& size = shape[i];
    const Size& wanted = target[lead + i];
    if (size.is(1) || known_equal(size, wanted)) continue;
    if (!(may_broadcast(size, wanted) ? require_expandable(size, wanted, op)
                                      : require_equal(size, wanted, op)))
      return false;
  }
  return true;
}

int64_t wrap_dim(int64_t dim, int64_t rank, Piece op) {
  const int64_t limit = rank > 0 ? rank : 1;
  if (dim < -limit || dim >= limit) {
    fail<IndexError>(op, "dimension out of range: got ", dim, ", and needs one in [", -limit, ", ",
                     limit - 1, "]");
  }
  return dim < 0 ? dim + limit : dim;
}

Ints wrap_dims(const Ints& dims, int64_t rank, Piece op) {
  Ints result;
  for (const int64_t dim : dims) {
    const int64_t wrapped = wrap_dim(dim, rank, op);
    if (result.contains(wrapped)) fail(op, "dimension ", wrapped, " is repeated in ", dims);
    result.push_back(wrapped);
  }
  return result;
}

Ints range(int64_t first, int64_t last) {
  Ints result;
  for (int64_t i = first; i < last; ++i) result.push_back(i);
  return result;
}

Ints inverse_permutation(const Ints& permutation) {
  Ints inverse(permutation.size(), 0);
  for (int64_t i = 0; i < permutation.ssize(); ++i) inverse[permutation[i]] = i;
  return inverse;
}

Ints shifted(Ints axes) {
  for (int64_t& axis : axes) ++axis;
  return axes;
}

Shape prepend(const Size& size, Shape shape) {
  shape.insert_at(0, size);
  return shape;
}

Shape contiguous_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (int64_t i = shape.ssize() - 1; i > 0; --i) {
    strides[i - 1] = strides[i] * stride_factor(shape[i]);
  }
  return strides;
}

Shape dense_strides(const Shape& shape, const Ints& order) {
  Shape strides(shape.size(), 1);
  for (int64_t i = order.ssize() - 1; i > 0; --i) {
    strides[order[i - 1]] = strides[order[i]] * stride_factor(shape[order[i]]);
  }
  return strides;
}

Ints stride_order(const Shape& shape, const Shape& strides) {
  Ints order = range(0, shape.ssize());
  const auto weight = [&](int64_t axis) {
    return shape[axis].is(1) ? 0 : std::abs(strides[axis].estimate());
  };
  for (int64_t i = 1; i < order.ssize(); ++i) {
    for (int64_t moving = i, j = i - 1; j >= 0 && weight(order[moving]) != 0; --j) {
      if (weight(order[j]) == 0) continue;
      if (weight(order[j]) >= weight(order[moving])) break;
      std::swap(order[j], order[moving]);
      moving = j;
    }
  }
  return order;
}

bool is_contiguous(const Shape& shape, const Shape& strides) {
  Size expected = 1;
  for (int64_t i = shape.ssize() - 1; i >= 0; --i) {
    if (shape[i].is(1)) continue;
    if (!known_equal(strides[i], expected)) return numel(shape).is(0);
    expected *= shape[i];
  }
  return true;
}

bool is_dense(const Shape& shape, const Shape& strides) {
  if (is_contiguous(shape, strides)) return true;
  const Shape dense = dense_strides(shape, stride_order(shape, strides));
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (!shape[i].is(1) && !known_equal(strides[i], dense[i])) return false;
  }
  return true;
}

bool is_expanded(const Shape& shape, const Shape& strides) {
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (strides[i].is(0) && shape[i].upper() > 1) return !numel(shape).is(0);
  }
  return false;
}

bool may_overlap_itself(const Shape& shape, const Shape& strides) {
  if (is_dense(shape, strides)) return false;
  if (is_expanded(shape, strides)) return true;
  const Ints order = stride_order(shape, strides);
  Size reach = 0;
  for (int64_t i = order.ssize() - 1; i >= 0; --i) {
    if (shape[order[i]].is(1)) continue;
    const Size step = Size::max(strides[order[i]], -strides[order[i]]);
    if (!known_less(reach, step)) return true;
    reach += (shape[order[i]] - 1) * step;
  }
  return false;
}

std::optional<Shape> view_strides(const Shape& shape, const Shape& strides, const Shape& target) {
  if (is_contiguous(shape, strides)) return contiguous_strides(target);
  // From the innermost axis outwards, each run of axes that is evenly strided in memory must
  // be covered exactly by some axes of the target.
  Shape result(target.size(), 1);
  int64_t next = target.ssize() - 1;
  Size outer_stride = 1;
  for (int64_t axis = shape.ssize() - 1; axis >= 0; --axis) {
    if (shape[axis].is(1)) continue;
    const Size& step = strides[axis];
    Size length = shape[axis];
    while (axis > 0 && (shape[axis - 1].is(1) || known_equal(strides[axis - 1], length * step))) {
      length *= shape[--axis];
    }
    for (Size covered = 1; !known_equal(covered, length); covered *= target[next--]) {
      if (next < 0) return std::nullopt;
      result[next] = covered * step;
    }
    outer_stride = length * step;
  }
  for (; next >= 0; --next) result[next] = outer_stride;
  return result;
}

}  // namespace detail
}  // namespace taper
