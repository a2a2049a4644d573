#include "taper/ops/shape/rearranging.h"

#include "ops/along_dim.h"
#include "primitives/window.h"

namespace taper {

using namespace detail;

namespace {

// A new contiguous tensor with the elements of `x` in row-major order.
Tensor copied_as(const Value& x, Shape shape) {
  return wrap(prim::reshape(prim::copy(x, range(0, x.rank())), std::move(shape)));
}

// Splits the dimensions from `first` on into `parts`, reorders those, and merges them into
// `merged`.
Tensor shuffled(const Tensor& x, int64_t first, const Shape& parts, const Ints& order,
                const Shape& merged) {
  Shape apart = x.shape().sub(0, first);
  Shape shape = apart;
  apart.append(parts);
  shape.append(merged);
  Ints axes = range(0, first);
  for (const int64_t part : order) axes.push_back(first + part);
  return copied_as(prim::permute(prim::reshape(value_of(x), apart), axes), shape);
}

struct Margins {
  int64_t axis;
  Size before, after;
};

std::vector<Margins> margins_of(const Tensor& x, const Shape& amounts, const char* op) {
  if (amounts.size() % 2 != 0 || amounts.ssize() > 2 * x.dim()) {
    fail(op, "needs two amounts for each of at most ", x.dim(), " dimensions, got ", amounts);
  }
  std::vector<Margins> margins;
  for (int64_t i = 0; i < amounts.ssize(); i += 2) {
    const Margins& added =
        margins.emplace_back(Margins{x.dim() - 1 - i / 2, amounts[i], amounts[i + 1]});
    if (!require_at_most(0, x.size(added.axis) + added.before + added.after, op)) {
      fail(op, "the amounts ", amounts, " take away more than the shape ", x.shape(), " has");
    }
  }
  return margins;
}

Value cropped(const Value& x, const Margins& margins) {
  const Size& size = x.size(margins.axis);
  const Size start = Size::min(Size::max(-margins.before, 0), size);
  return prim::narrow(x, margins.axis, start,
                      Size::max(size - start + Size::min(margins.after, 0), 0));
}

Value continued(const Value& x, const Margins& margins, const std::string& mode) {
  const int64_t axis = margins.axis;
  const Size& size = x.size(axis);
  const Size widest = Size::max(margins.before, margins.after);
  const Size needed = mode == "replicate" ? Size::min(widest, 1) : widest + (mode == "reflect");
  if (widest.upper() <= 0) return x;
  if (!require_at_most(needed, size, "pad")) {
    fail("pad", "cannot ", mode == "circular" ? "wrap" : mode, " by ", widest, " along dimension ",
         axis, " of ", x.shape());
  }
  const auto margin = [&](const Size& amount, bool is_before) {
    const Size width = Size::max(amount, 0);
    if (mode == "circular") return prim::narrow(x, axis, is_before ? size - width : 0, width);
    if (mode == "reflect")
      return prim::reverse(prim::narrow(x, axis, is_before ? 1 : size - 1 - width, width), {axis});
    Shape shape = x.shape();
    shape[axis] = width;
    return prim::broadcast(prim::narrow(x, axis, is_before ? 0 : size - 1, 1), shape);
  };
  return prim::concat(Values{margin(margins.before, true), x, margin(margins.after, false)}, axis);
}

void check_pixels(const Tensor& x, int64_t factor, const char* op) {
  if (x.dim() < 3 || factor <= 0)
    fail(op, "needs at least 3 dimensions and a positive factor, got the shape ", x.shape(),
         " and ", factor);
}

Size divided(const Tensor& x, int64_t dim, const Size& divisor, const char* op) {
  if (!require_equal(x.size(dim) % divisor, 0, op))
    fail(op, "needs dimension ", dim, " of ", x.shape(), " to be divisible by ", divisor);
  return x.size(dim) / divisor;
}

}  // namespace

Tensor flip(const Tensor& x, const Dims& dims) {
  const Ints axes = wrap_dims(dims, x.dim(), "flip");
  return x.dim() == 0 ? x.clone()
                      : wrap(prim::copy(prim::reverse(value_of(x), axes),
                                        stride_order(x.shape(), x.strides())));
}

Tensor fliplr(const Tensor& x) {
  if (x.dim() < 2) fail("fliplr", "needs at least 2 dimensions, got the shape ", x.shape());
  return flip(x, 1);
}

Tensor flipud(const Tensor& x) {
  if (x.dim() < 1) fail("flipud", "needs a tensor with at least one dimension, got a 0-d one");
  return flip(x, 0);
}

Tensor roll(const Tensor& x, const Shape& shifts, const Dims& dims) {
  if (shifts.size() != std::max<std::size_t>(dims.size(), 1)) {
    fail("roll", "needs one shift for each dimension, or just one without any, got ", shifts,
         " and ", dims);
  }
  Value result = dims.empty() ? flattened(value_of(x)) : at_least_1d(value_of(x));
  for (std::size_t i = 0; i < shifts.size(); ++i) {
    const int64_t axis = dims.empty() ? 0 : wrap_dim(dims[i], x.dim(), "roll");
    const Size size = result.size(axis);
    const Size tail = shifts[i] % Size::max(size, 1);
    result = prim::concat(Values{prim::narrow(result, axis, size - tail, tail),
                                 prim::narrow(result, axis, 0, size - tail)},
                          axis);
  }
  return wrap(prim::reshape(result, x.shape()));
}

Tensor rot90(const Tensor& x, int64_t k, const Ints& dims) {
  if (dims.size() != 2 || x.dim() < 2)
    fail("rot90", "needs two dimensions to turn, got ", dims, " of the shape ", x.shape());
  const Ints axes = wrap_dims(dims, x.dim(), "rot90");
  const int64_t turns = k & 3;
  if (turns % 2 == 0) return flip(x, turns == 0 ? Ints() : axes);
  return flip(x.transpose(axes[0], axes[1]), axes[turns / 2]);
}

Tensor repeat(const Tensor& x, const Shape& counts) {
  const int64_t added = counts.ssize() - x.dim();
  if (added < 0)
    fail("repeat", "needs a count for each dimension of ", x.shape(), ", got ", counts);
  check_shape(counts, "repeat");
  Shape once;
  Shape apart;
  Shape shape;
  for (int64_t axis = 0; axis < counts.ssize(); ++axis) {
    const Size size = axis < added ? 1 : x.shape()[axis - added];
    once.append(Shape{1, size});
    apart.append(Shape{counts[axis], size});
    shape.push_back(counts[axis] * size);
  }
  return copied_as(prim::broadcast(prim::reshape(value_of(x), once), apart), shape);
}

Tensor tile(const Tensor& x, const Shape& counts) {
  Shape all(std::max<int64_t>(x.dim() - counts.ssize(), 0), 1);
  all.append(counts);
  return repeat(x, all);
}

Tensor constant_pad_nd(const Tensor& x, const Shape& amounts, const Scalar& value) {
  Value kept = value_of(x);
  Shape shape = x.shape();
  prim::Window window = prim::Window::identity(shape);
  for (const Margins& margins : margins_of(x, amounts, "pad")) {
    kept = cropped(kept, margins);
    shape[margins.axis] += margins.before + margins.after;
    window.start[margins.axis] = Size::min(Size::max(margins.before, 0), shape[margins.axis]);
  }
  window.shape = kept.shape();
  return wrap(prim::update_slice(prim::broadcast(value_of(full({}, value, x.options())), shape),
                                 window, kept));
}

Tensor pad(const Tensor& x, const Shape& amounts, const std::string& mode, const Scalar& value) {
  if (mode == "constant") return constant_pad_nd(x, amounts, value);
  if (mode != "reflect" && mode != "replicate" && mode != "circular") {
    fail<NotImplementedError>(
        "pad", "needs mode to be constant, reflect, replicate or circular, got '", mode, "'");
  }
  if (!value.equals(0)) fail("pad", "the mode '", mode, "' takes no value, got ", value);
  Value result = value_of(x);
  // What is cropped may still be mirrored or repeated, but does not wrap around.
  for (const Margins& margins : margins_of(x, amounts, "pad")) {
    result = mode == "circular" ? continued(cropped(result, margins), margins, mode)
                                : cropped(continued(result, margins, mode), margins);
  }
  return wrap_apart(prim::contiguous(result), x);
}

Tensor pixel_shuffle(const Tensor& x, int64_t factor) {
  check_pixels(x, factor, "pixel_shuffle");
  const Size channels = divided(x, -3, Size(factor) * factor, "pixel_shuffle");
  return shuffled(x, x.dim() - 3, {channels, factor, factor, x.size(-2), x.size(-1)},
                  {0, 3, 1, 4, 2}, {channels, x.size(-2) * factor, x.size(-1) * factor});
}

Tensor pixel_unshuffle(const Tensor& x, int64_t factor) {
  check_pixels(x, factor, "pixel_unshuffle");
  const Size height = divided(x, -2, factor, "pixel_unshuffle");
  const Size width = divided(x, -1, factor, "pixel_unshuffle");
  return shuffled(x, x.dim() - 3, {x.size(-3), height, factor, width, factor}, {0, 2, 4, 1, 3},
                  {x.size(-3) * factor * factor, height, width});
}

Tensor channel_shuffle(const Tensor& x, int64_t groups) {
  check_pixels(x, groups, "channel_shuffle");
  return shuffled(x, 1, {groups, divided(x, 1, groups, "channel_shuffle"), numel(x.shape().sub(2))},
                  {1, 0, 2}, x.shape().sub(1));
}

}  // namespace taper
