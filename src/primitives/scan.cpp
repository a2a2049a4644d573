// No derivative of a product divides, so all are exact at zeros, and all take linear time.
#include "primitives/scan.h"

#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "primitives/order.h"
#include "primitives/reduce.h"
#include "primitives/window.h"

namespace taper::detail::prim {
namespace {

// The lines that a scan runs along, with "earlier" and "later" meant in its direction.
struct Course {
  explicit Course(const Attrs& attrs)
      : Course(attrs.as<ScanAttrs>().axis, attrs.as<ScanAttrs>().direction) {}
  Course(int64_t axis, Direction direction) : axis(axis), direction(direction) {}

  bool is_forwards() const { return direction == Direction::kForwards; }
  Direction opposite() const {
    return is_forwards() ? Direction::kBackwards : Direction::kForwards;
  }
  Value earlier(const Value& x) const {
    return is_forwards() ? all_but_last(x, axis) : all_but_first(x, axis);
  }
  Value later(const Value& x) const { return Course(axis, opposite()).earlier(x); }
  /// A value of type `whole` that starts with `first` and goes on with `rest`.
  Value after(double first, const Value& rest, const Type& whole) const {
    Window window = Window::identity(whole.shape);
    window.shape[axis] = rest.size(axis);
    if (is_forwards()) window.start[axis] = Size::min(whole.shape[axis], 1);
    return update_slice(broadcast(full({{}, whole.dtype, whole.device}, first), whole.shape),
                        window, rest);
  }
  /// The product of the elements before each one.
  Value product_before(const Value& x) const {
    return after(1, cumprod(earlier(x), axis, direction), x.type());
  }

  int64_t axis;
  Direction direction;
};

template <class Family, class Attributes = ScanAttrs>
struct Scan : Family {
  using Family::Family;
  void infer(Inputs inputs, const Attrs&, OutputSpecs& outputs) const override {
    outputs.add(inputs.back().shape(), inputs.back().dtype(), common_device(inputs, this->name()));
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const final {
    return bind(*this, all_batched(inputs, batch), with_shifted_axes<Attributes>(attrs));
  }
  Size flops(Inputs inputs, const Attrs&, Inputs outputs) const final {
    return outputs[0].numel() * inputs.size();
  }
};

const struct CumSum final : Scan<Linear> {
  using Scan::Scan;
  Values transpose(const Site& site, const Value& cotangent) const override {
    const Course course(site.attrs());
    return {cumsum(cotangent, course.axis, course.opposite())};
  }
} cumsum_primitive("cumsum");

const struct CumProd final : Scan<Primitive> {
  using Scan::Scan;
  static Value before(const Site& site, const Course& course) {
    return course.after(1, course.earlier(site.output()), site.output_type(0));
  }
  Values jvp(const Site& site, Inputs tangents) const override {
    const Course course(site.attrs());
    return {recurrence(course.later(site.input(0)), tangents[0] * before(site, course), course.axis,
                       course.direction)};
  }
  Values vjp(const Site& site, Inputs cotangents) const override {
    const Course course(site.attrs());
    const Value links = conj(course.later(site.input(0)));
    return {recurrence(links, cotangents[0], course.axis, course.opposite()) *
            conj(before(site, course))};
  }
} cumprod_primitive("cumprod");

const struct Recurrence final : Scan<Primitive> {
  using Scan::Scan;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    Shape links = inputs[1].shape();
    Size& length = links[attrs.as<ScanAttrs>().axis];
    length = Size::max(length - 1, 0);
    if (inputs[0].dtype() != inputs[1].dtype() || !is_inexact(inputs[0].dtype()) ||
        !require_equal(inputs[0].shape(), links, name())) {
      fail(name(), "cannot link ", inputs[1].type(), " with ", inputs[0].type());
    }
    Scan::infer(inputs, attrs, outputs);
  }
  Values jvp(const Site& site, Inputs tangents) const override {
    const Course course(site.attrs());
    Value terms;
    if (tangents[0])
      terms = course.after(0, tangents[0] * course.earlier(site.output()), site.output_type(0));
    return {
        recurrence(site.input(0), add_defined(terms, tangents[1]), course.axis, course.direction)};
  }
  Values vjp(const Site& site, Inputs cotangents) const override {
    const Course course(site.attrs());
    const Value carried =
        recurrence(conj(site.input(0)), cotangents[0], course.axis, course.opposite());
    return {site.needs(0) ? course.later(carried) * conj(course.earlier(site.output())) : Value(),
            site.needs(1) ? carried : Value()};
  }
  bool reads_input(std::size_t i, const Mask&, const Attrs&) const override { return i == 0; }
  bool reads_output(std::size_t, const Mask& needs, const Attrs&) const override {
    return needs[0];
  }
} recurrence_primitive("recurrence");

const struct CumArgExtreme final : Scan<Constant, ExtremeScanAttrs> {
  using Scan::Scan;
  void infer(Inputs inputs, const Attrs&, OutputSpecs& outputs) const override {
    if (is_complex(inputs[0].dtype())) fail(name(), "needs a real tensor, got ", inputs[0].dtype());
    outputs.add(inputs[0].shape(), int64, inputs[0].device());
  }
  std::optional<int64_t> axis_of_positions(const Attrs& attrs) const override {
    return attrs.as<ExtremeScanAttrs>().axis;
  }
} cum_arg_extreme_primitive("cum_arg_extreme");

const struct Prod final : Primitive {
  using Primitive::Primitive;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    infer_reduction(inputs[0], attrs, inputs[0].dtype(), outputs);
  }
  // For each element, the product of those that it is multiplied with.
  static Value others(const Site& site) {
    Value x = site.input(0);
    Value result;
    const Ints& axes = site.attrs().as<ReduceAttrs>().axes;
    for (const int64_t axis : axes) {
      const Value along = Course(axis, Direction::kForwards).product_before(x) *
                          Course(axis, Direction::kBackwards).product_before(x);
      result = result ? result * along : along;
      if (axis != axes.back()) x = reduce(kProd, x, {axis}, true);
    }
    return result;
  }
  Values jvp(const Site& site, Inputs tangents) const override {
    return {bind_one(kSum, {tangents[0] * others(site)}, site.attrs())};
  }
  Values vjp(const Site& site, Inputs cotangents) const override {
    return {with_reduced_axes(cotangents[0], site.attrs()) * conj(others(site))};
  }
  Values batch(Inputs inputs, const Batch&, const Attrs& attrs) const override {
    return bind(*this, inputs, with_shifted_axes<ReduceAttrs>(attrs));
  }
  bool reads_output(std::size_t, const Mask&, const Attrs&) const override { return false; }
  Size flops(Inputs inputs, const Attrs&, Inputs) const override { return inputs[0].numel(); }
} prod_primitive("prod");

// The partial derivatives of a scatter_reduce, each that of the one output that an element reaches.
class ScatterPartials {
 public:
  explicit ScatterPartials(const Site& site) : axes_(site.attrs().as<IndexAttrs>().axes) {
    for (std::size_t i = 2; i < site.input_count(); ++i) indices_.push_back(site.input(i));
    const Value base = site.input(0);
    const Value source = site.input(1);
    if (site.attrs().as<IndexAttrs>().combine == Combine::kProd) {
      of_base_ = scatter_reduce(full(base.type(), 1), source, indices_, axes_, Combine::kProd);
      of_source_ = read(base) * fellow_factors(base.type(), source);
      return;
    }
    // float16 cannot count far.
    const DType wide = compute_dtype(base.dtype());
    const Value base_won = convert(eq(base, site.output()) | ne(base, base), wide);
    const Value source_won = convert(eq(source, read(site.output())) | ne(source, source), wide);
    const Value count = add(base_won, source_won);
    of_base_ = convert(base_won / count, base.dtype());
    of_source_ = convert(source_won / read(count), base.dtype());
  }

  Value jvp(Inputs tangents) const {
    const Value base = tangents[0] ? scaled(tangents[0], of_base_) : zeros(of_base_.type());
    return tangents[1] ? add(base, scaled(tangents[1], of_source_)) : base;
  }
  Values vjp(const Site& site, const Value& cotangent) const {
    return {site.needs(0) ? scaled(cotangent, conj(of_base_)) : Value(),
            site.needs(1) ? scaled(read(cotangent), conj(of_source_)) : Value()};
  }

 private:
  static Value scaled(const Value& t, const Value& partial) {
    return where(eq(partial, 0) & ne(t - t, 0), constant(0, t), t) * partial;
  }
  Value read(const Value& whole) const { return gather(whole, indices_, axes_); }
  Value add(const Value& base, const Value& source) const {
    return scatter(base, source, indices_, axes_, Combine::kSum);
  }

  // For each element, the product of the others with its destination. Sorting puts them together.
  Value fellow_factors(const Type& base, const Value& source) const {
    const auto flat = [&](const Value& x) {
      return reshape(broadcast(x, source.shape()), {source.numel()});
    };
    const Value places = flat(read(reshape(iota(numel(base.shape), base.device), base.shape)));
    const Value order = argsort(places, 0);
    const Value sorted = take_along(places, order, 0);
    const Value factors = take_along(flat(source), order, 0, kUniqueIndices);
    const Value joined = eq(all_but_last(sorted, 0), all_but_first(sorted, 0));
    const auto side = [&](Direction direction) {
      const Course course(0, direction);
      const Value starts = course.after(1, convert(~joined, source.dtype()), factors.type());
      return recurrence(masked(joined, course.earlier(factors)), starts, 0, direction);
    };
    const Value both = side(Direction::kForwards) * side(Direction::kBackwards);
    return reshape(
        scatter(zeros(both.type()), both, {&order, 1}, {0}, Combine::kAssign, kUniqueIndices),
        source.shape());
  }

  Ints axes_;
  Values indices_;
  Value of_base_, of_source_;
};

const struct ScatterReduce final : Primitive {
  using Primitive::Primitive;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    if (is_complex(inputs[0].dtype()) && attrs.as<IndexAttrs>().combine != Combine::kProd) {
      fail(name(), "needs a real tensor for a maximum or minimum, got ", inputs[0].dtype());
    }
    infer_scatter(inputs, attrs, outputs);
  }
  Values jvp(const Site& site, Inputs tangents) const override {
    return {ScatterPartials(site).jvp(tangents)};
  }
  Values vjp(const Site& site, Inputs cotangents) const override {
    Values result = ScatterPartials(site).vjp(site, cotangents[0]);
    result.resize(site.input_count());
    return result;
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    return bind(*this, all_batched(inputs, batch), with_shifted_axes<IndexAttrs>(attrs));
  }
  std::optional<std::size_t> first_index() const override { return 2; }
} scatter_reduce_primitive("scatter_reduce");

}  // namespace

const Primitive& kCumSum = cumsum_primitive;
const Primitive& kCumProd = cumprod_primitive;
const Primitive& kRecurrence = recurrence_primitive;
const Primitive& kCumArgExtreme = cum_arg_extreme_primitive;
const Primitive& kProd = prod_primitive;
const Primitive& kScatterReduce = scatter_reduce_primitive;

Value cumsum(const Value& x, int64_t axis, Direction direction) {
  return bind_one(kCumSum, {x}, ScanAttrs{axis, direction});
}

Value cumprod(const Value& x, int64_t axis, Direction direction) {
  return bind_one(kCumProd, {x}, ScanAttrs{axis, direction});
}

Value recurrence(const Value& links, const Value& terms, int64_t axis, Direction direction) {
  return bind_one(kRecurrence, {links, terms}, ScanAttrs{axis, direction});
}

Value cum_arg_extreme(const Value& x, int64_t axis, Combine extreme) {
  return bind_one(kCumArgExtreme, {x}, ExtremeScanAttrs{axis, extreme});
}

Value scatter_reduce(const Value& base, const Value& source, Inputs indices, Ints axes,
                     Combine combine) {
  if (combine <= Combine::kSum) return scatter(base, source, indices, std::move(axes), combine);
  const Shape loop = index_loop_shape(base, indices, axes, "scatter_reduce");
  Values operands{base,
                  broadcast(source, broadcast_shapes(loop, source.shape(), "scatter_reduce"))};
  operands.append(indices);
  return bind(kScatterReduce, operands, IndexAttrs{std::move(axes), 0, combine})[0];
}

Value all_but_last(const Value& x, int64_t axis) {
  return narrow(x, axis, 0, Size::max(x.size(axis) - 1, 0));
}

Value all_but_first(const Value& x, int64_t axis) {
  return narrow(x, axis, Size::min(x.size(axis), 1), Size::max(x.size(axis) - 1, 0));
}

}  // namespace taper::detail::prim
