#include "export/decompose/padding.h"

#include <algorithm>

#include "core/size_expression.h"
#include "core/thread_state.h"
#include "export/decompose/rules.h"
#include "export/retrace.h"
#include "primitives/check.h"
#include "primitives/convolution.h"
#include "primitives/fourier.h"
#include "primitives/index.h"
#include "primitives/linalg/factorise.h"
#include "primitives/linalg/functions.h"
#include "primitives/linalg/solve.h"
#include "primitives/linalg/spectral.h"
#include "primitives/order.h"
#include "primitives/random.h"
#include "primitives/scan.h"
#include "primitives/special.h"

namespace taper::detail::exporting {
namespace {

using namespace prim;

bool has_symbols(const Shape& shape) { return std::ranges::any_of(shape, &Size::is_symbolic); }
bool has_symbols(const Value& value) { return has_symbols(value.shape()); }

bool is_on_matrices(const Primitive* p) {
  for (const Primitive* each :
       {&kLu, &kRowOrder, &kCholesky, &kLdl, &kQr, &kReflectors, &kDet, &kSlogdet, &kCofactors,
        &kMatrixExp, &kTriangularSolve, &kLuSolve, &kLdlSolve, &kEigh, &kSvd, &kEig}) {
    if (p == each) return true;
  }
  return false;
}

// The products of the runs of axes that each start at a symbolic size, after that of those before.
// Two shapes with the same runs have their padding in the same places. `extents` are the sizes that
// are multiplied: the shape's own, or their rooms.
Shape runs_of(const Shape& shape, const Shape& extents) {
  Shape runs{1};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].is_symbolic()) runs.push_back(1);
    runs.back() *= extents[axis];
  }
  return runs;
}

// A padded array, and the shape of what is real in it.
struct Padded {
  Value array;
  Shape shape;
};

class Padder {
 public:
  explicit Padder(SizeValues sizes) : sizes_(std::move(sizes)) {}

  Values run(const Graph& graph, Inputs inputs) {
    std::vector<Value> values = constants_by_id(graph);
    for (std::size_t i = 0; i < inputs.size(); ++i)
      values[graph.inputs[i]] = fit(inputs[i], room(graph.values[graph.inputs[i]].shape));
    for (const GraphNode& node : graph.nodes) {
      const ScopedValue naming(thread_state().operator_name, node.origin);
      std::vector<Padded> operands;
      Values before, after;
      for (const int id : node.inputs) {
        operands.push_back({values[id], graph.values[id].shape});
        before.push_back(Value(graph.values[id], nullptr));
      }
      for (const int id : node.outputs) after.push_back(Value(graph.values[id], nullptr));
      if (!can_pad(*node.primitive, before, node.attrs, after)) {
        fail<NotImplementedError>("export",
                                  "cannot be expressed with fixed shapes: ", node.primitive->name(),
                                  " needs the value of a size that depends on data");
      }
      const Values results = apply(node, operands, after.empty() ? Shape() : after[0].shape());
      for (std::size_t i = 0; i < results.size(); ++i)
        values[node.outputs[i]] = fit(results[i], room(after[i].shape()));
    }
    Values outputs;
    for (const int id : graph.outputs) outputs.push_back(values[id]);
    return outputs;
  }

 private:
  using Operands = std::vector<Padded>;

  Value value_of(const Size& size) {
    if (!size.is_symbolic()) return literal(size.concrete(), int64);
    Value total;
    for (const Term& term : polynomial_of(size)) {
      Value product = literal(term.coefficient, int64);
      for (const Ref<Atom>& factor : term.factors) product = product * value_of(*factor);
      total = total ? total + product : product;
    }
    return total;
  }

  Value value_of(const Atom& atom) {
    if (!atom.op) {
      const auto& symbol = static_cast<const Symbol&>(atom);
      const auto found = sizes_.find(symbol.id);
      return found != sizes_.end() ? found->second : value_of(symbol.replacement.value());
    }
    const Value a = value_of(atom.left), b = value_of(atom.right);
    if (atom.op == AtomOp::kBroadcast) return choose(eq(a, 1), b, a);
    if (atom.op == AtomOp::kMin || atom.op == AtomOp::kMax)
      return prim::apply(atom.op == AtomOp::kMin ? Op::kMinimum : Op::kMaximum, a, b);
    const Value remainder = prim::apply(Op::kFmod, prim::apply(Op::kFmod, a, b) + b, b);
    return atom.op == AtomOp::kMod ? remainder : (a - remainder) / b;
  }

  // Whether each position is real along these axes. It broadcasts to the room of the shape.
  Value is_real(const Shape& shape, const Ints& axes) {
    Value all = full({Shape(shape.size(), 1), bool_}, true);
    for (const int64_t axis : axes) {
      if (!shape[axis].is_symbolic()) continue;
      all = all &
            lt(iota_along(room(shape[axis]), axis, shape.ssize(), Device()), value_of(shape[axis]));
    }
    return all;
  }
  Value is_real(const Shape& shape) { return is_real(shape, range(0, shape.ssize())); }

  Value padded_with(const Scalar& filler, const Padded& x, const Ints& axes) {
    const auto is_padded = [&](int64_t axis) { return x.shape[axis].is_symbolic(); };
    if (std::ranges::none_of(axes, is_padded)) return x.array;
    return where(is_real(x.shape, axes), x.array, full({{}, x.array.dtype()}, filler));
  }
  Value padded_with(const Scalar& filler, const Padded& x) {
    return padded_with(filler, x, range(0, x.shape.ssize()));
  }

  // Ready to broadcast to the room of `shape`. A size that proves to be 1 broadcasts too.
  Value aligned(const Padded& x, const Shape& shape) {
    Value array = x.array;
    for (int64_t axis = 0; axis < array.rank(); ++axis) {
      const Size &size = x.shape[axis], &wanted = shape[axis + shape.ssize() - array.rank()];
      if (size.is(1)) continue;
      Shape resized = array.shape();
      resized[axis] = room(wanted);
      const Value first = array.size(axis).is(0) ? Value() : narrow(array, axis, 0, 1);
      array = fit(array, resized);
      if (first && size.is_symbolic() && !known_equal(size, wanted))
        array = where(eq(value_of(size), 1), first, array);
    }
    return array;
  }

  Value reshaped(const Padded& x, const Shape& shape) {
    const Shape wanted = room(shape);
    if (numel(wanted).is(0) || x.array.numel().is(0)) return zeros({wanted, x.array.dtype()});
    if (known_equal(runs_of(x.shape, x.shape), runs_of(shape, shape))) {
      const Value runs = reshape(x.array, runs_of(x.shape, room(x.shape)));
      return reshape(fit(runs, runs_of(shape, wanted)), wanted);
    }
    Value turn = literal(0, int64), places = turn;
    for (int64_t axis = 0; axis < shape.ssize(); ++axis)
      turn = turn * value_of(shape[axis]) + iota_along(wanted[axis], axis, shape.ssize(), Device());
    const Shape strides = contiguous_strides(x.array.shape());
    for (int64_t axis = x.shape.ssize(); axis-- > 0;) {
      const Value size = clamped(value_of(x.shape[axis]), 1, x.array.size(axis));
      const Value position = clamped(prim::apply(Op::kFmod, turn, size), 0, x.array.size(axis) - 1);
      places = places + position * value_of(strides[axis]);
      turn = turn / size;
    }
    return take_places(x.array, broadcast(places, wanted));
  }

  Value clamped(const Value& x, int64_t least, const Size& most) {
    return prim::apply(Op::kMaximum, prim::apply(Op::kMinimum, x, value_of(most)),
                       literal(least, int64));
  }

  // The window with its room, and how large a base that needs. Nothing if its place is not fixed.
  static std::optional<std::pair<Window, Shape>> fixed(const Window& window, Shape base) {
    if (has_symbols(window.start)) return std::nullopt;
    const Window whole{window.start, room(window.shape), window.terms};
    Shape reach = window.start;
    for (const AffineTerm& term : window.terms) {
      if (term.step < 0 && window.shape[term.view_axis].is_symbolic()) return std::nullopt;
      if (term.step > 0) reach[term.base_axis] += (whole.shape[term.view_axis] - 1) * term.step;
    }
    for (std::size_t axis = 0; axis < base.size(); ++axis)
      base[axis] = Size::max(base[axis], reach[axis] + 1);
    return std::pair(whole, base);
  }

  Value places_of(const Window& window, const Value& base) {
    const Window from_origin{Shape(base.rank(), 0), room(window.shape), window.terms};
    const Value offset = value_of(window.offset(contiguous_strides(base.shape())));
    return broadcast(places_in(from_origin, base.shape()) + offset, from_origin.shape);
  }

  // Where only the start along one axis of the base is unknown: the rows that the window visits
  // there, and the window onto those rows.
  struct Rows {
    int64_t axis;
    Value index;
    Window window;
  };
  std::optional<Rows> rows_of(const Window& window, const Value& base) {
    const auto start = std::ranges::find_if(window.start, &Size::is_symbolic);
    if (start == window.start.end() || has_symbols(window.shape) || !takes_ranges(window))
      return std::nullopt;
    Rows rows{start - window.start.begin(), reshape(value_of(*start), Shape(base.rank(), 1)),
              window};
    rows.window.start[rows.axis] = 0;
    for (AffineTerm& term : rows.window.terms) {
      const Size& length = window.shape[term.view_axis];
      if (term.base_axis != rows.axis || term.step == 0) continue;
      rows.index = rows.index + iota_along(length, rows.axis, base.rank(), Device()) *
                                    value_of(std::exchange(term.step, 1));
    }
    rows.index = clamped(rows.index, 0, base.size(rows.axis) - 1);
    return rows;
  }

  Value sliced(const Value& x, const Window& window) {
    const Shape wanted = room(window.shape);
    if (numel(wanted).is(0) || x.numel().is(0)) return zeros({wanted, x.dtype()});
    if (const auto plain = fixed(window, x.shape()))
      return slice(fit(x, plain->second), plain->first);
    if (const auto rows = rows_of(window, x))
      return sliced(take_along(x, rows->index, rows->axis), rows->window);
    return take_places(x, clamped(places_of(window, x), 0, x.numel() - 1));
  }

  Value updated(const Value& base, const Value& given, const Window& window, bool adds) {
    const Padded part{fit(given, room(window.shape)), window.shape};
    if (part.array.numel().is(0) || base.numel().is(0)) return base;
    if (const auto plain = fixed(window, base.shape());
        plain && (adds || !may_repeat(plain->first))) {
      const Value grown = fit(base, plain->second);
      if (adds) return add_to_slice(grown, plain->first, padded_with(0, part));
      return update_slice(grown, plain->first,
                          where(is_real(part.shape), part.array, slice(grown, plain->first)));
    }
    if (const auto rows = rows_of(window, base)) {
      const Value taken = take_along(base, rows->index, rows->axis);
      return scatter(base, fit(updated(taken, given, rows->window, adds), taken.shape()),
                     {&rows->index, 1}, {rows->axis}, Combine::kAssign, kUniqueIndices);
    }
    // Padding goes to one more place.
    const Size count = base.numel();
    const Value places = choose(is_real(part.shape), places_of(window, base), value_of(count));
    const Value flat = put_places(pad(reshape(base, {count}), 0, 0, 1), part.array,
                                  clamped(places, 0, count), adds);
    return reshape(narrow(flat, 0, 0, count), base.shape());
  }

  Value joined(const Operands& parts, int64_t axis, const Shape& shape) {
    Value whole = zeros({room(shape), parts[0].array.dtype()});
    Window window = Window::identity(shape);
    for (const Padded& part : parts) {
      window.shape[axis] = part.shape[axis];
      whole = fit(updated(whole, part.array, window, false), room(shape));
      window.start[axis] += part.shape[axis];
    }
    return whole;
  }

  Value indexed(const Primitive& primitive, const Operands& in, IndexAttrs attrs, Shape loop) {
    const bool scatters = &primitive != &kGather;
    if (scatters) loop = in[1].shape;
    const Padded& x = in[0];
    // The base keeps its size along the indexed axes, and meets the loop along the others.
    Shape base = loop;
    for (const int64_t axis : attrs.axes) base[axis] = x.shape[axis];
    Values operands{scatters ? x.array : aligned(x, base)};
    if (scatters) {
      for (int64_t axis = 0; axis < loop.ssize(); ++axis) {
        if (x.shape[axis].is(1)) base[axis] = 1;
      }
      // Padding goes to one more place along the first indexed axis.
      operands = {pad(fit(x.array, room(base)), attrs.axes[0], 0, 1), in[1].array};
    }
    const Value is_used = is_real(loop);
    for (std::size_t i = 0; i < attrs.axes.size(); ++i) {
      const int64_t axis = attrs.axes[i];
      const Value size = value_of(x.shape[axis]);
      Value index = aligned(in[operands.size()], loop);
      if ((attrs.flags & kWrapNegative) != 0) index = choose(below(index, 0), index + size, index);
      check(~is_used | (le(constant(0, index), index) & lt(index, size)), ErrorKind::kIndex,
            primitive.name(), "an index is out of range");
      if (scatters && i == 0) index = choose(is_used, index, value_of(x.array.size(axis)));
      operands.push_back(clamped(index, 0, operands[0].size(axis) - 1));
    }
    attrs.flags &= ~kWrapNegative;
    if (operands[0].numel().is(0)) return zeros({room(scatters ? x.shape : loop), x.array.dtype()});
    const Value result = bind(primitive, operands, attrs)[0];
    return scatters ? result : broadcast(result, room(loop));
  }

  // Each label has one room, and zeros are in the padding of those that are summed.
  Values multiplied(const Operands& in, const Contraction& labels) {
    Values factors;
    for (int side = 0; side < 2; ++side) {
      const Ints& own = side == 0 ? labels.left : labels.right;
      const Ints& other = side == 0 ? labels.right : labels.left;
      Shape shape = in[side].array.shape();
      Ints summed;
      for (int64_t axis = 0; axis < own.ssize(); ++axis) {
        if (!labels.out.contains(own[axis])) summed.push_back(axis);
        if (const int64_t there = other.index_of(own[axis]); there >= 0)
          shape[axis] = Size::min(shape[axis], in[1 - side].array.size(there));
      }
      factors.push_back(fit(padded_with(0, in[side], summed), shape));
    }
    return factors;
  }

  Value sorted(const Padded& x, const SortAttrs& sort) {
    const Size& length = x.shape[sort.axis];
    const Value order = argsort(x.array, sort.axis, room(length), sort.descending);
    if (!length.is_symbolic()) return order;
    return take_along(order, argsort(le(value_of(length), order), sort.axis), sort.axis);
  }

  Value searched(const Operands& in, const SearchAttrs& search) {
    const DType dtype = in[0].array.dtype();
    const Scalar last = is_inexact(dtype) ? kNan : extreme_of(dtype, /*is_lowest=*/false);
    Shape lines = in[1].shape;
    lines.back() = in[0].shape.back();
    const Value line = aligned({padded_with(last, in[0], {search.axis}), in[0].shape}, lines);
    return prim::apply(Op::kMinimum, search_sorted(line, in[1].array, search.right),
                       value_of(lines.back()));
  }

  // A key gives the same first numbers, however many are asked for.
  Value drawn(const Padded& keys, RandomAttrs random, const Shape& shape) {
    Shape flat = keys.shape;
    flat.back() = numel(random.shape);
    random.shape = {room(flat.back())};
    return reshaped({bind_one(kRandom, {keys.array}, random), flat}, shape);
  }

  void check_sizes(const CheckAttrs& attrs) {
    const auto& [kind, left, right] = attrs.condition.value();
    const Op op = kind == SizeCondition::kEqual    ? Op::kEq
                  : kind == SizeCondition::kAtMost ? Op::kLe
                                                   : Op::kNe;
    check(prim::apply(op, value_of(left), value_of(right)), attrs.kind, attrs.op, attrs.reason);
  }

  Values apply(const GraphNode& node, const Operands& in, const Shape& out) {
    const Primitive& p = *node.primitive;
    const Attrs& attrs = node.attrs;
    Values arrays;
    for (const Padded& each : in) arrays.push_back(each.array);
    if (is_size_check(node)) return check_sizes(attrs.as<CheckAttrs>()), Values();
    if (&p == &kBindSize) {
      sizes_[symbol_id(out[0])] = arrays[0];
      check(le(constant(0, arrays[0]), arrays[0]) & le(arrays[0], value_of(room(out[0]))),
            ErrorKind::kRuntime, p.name(), "a size is out of range");
      return {zeros({room(out), int64})};
    }
    if (p.higher_order()) return bind(p, arrays, with_bodies_padded(attrs));
    if (&p == &kBitcast) return {bitcast(arrays[0], attrs.as<DTypeAttrs>().dtype)};
    const auto is_padded = [](const Padded& each) { return has_symbols(each.shape); };
    if (!attrs.is_symbolic() && !has_symbols(out) && std::ranges::none_of(in, is_padded))
      return bind(p, arrays, attrs);

    if (&p == &kSizeValue) return {value_of(attrs.as<SizeAttrs>().size)};
    if (&p == &kReshape) return {reshaped(in[0], out)};
    if (&p == &kBroadcast) return {broadcast(aligned(in[0], out), room(out))};
    if (&p == &kSlice) return {sliced(arrays[0], attrs.as<Window>())};
    if (&p == &kConcat) return {joined(in, attrs.as<AxisAttrs>().axis, out)};
    if (&p == &kUpdateSlice) {
      const auto& [window, adds] = attrs.as<UpdateAttrs>();
      return {updated(arrays[0], arrays[1], window, adds)};
    }
    if (attrs.is<IndexAttrs>()) return {indexed(p, in, attrs.as<IndexAttrs>(), out)};
    if (&p == &kArgSort) return {sorted(in[0], attrs.as<SortAttrs>())};
    if (&p == &kSearchSorted) return {searched(in, attrs.as<SearchAttrs>())};
    if (&p == &kRandom) return {drawn(in[0], attrs.as<RandomAttrs>(), out)};
    if (&p == &kTruePositions) {
      const Value mask = padded_with(false, in[0]);
      return bind(p, {&mask, 1}, ShapeAttrs{{Size::min(room(out[0]), mask.size(0))}});
    }
    return bind(p, masked_operands(p, in, attrs, out),
                attrs.map_symbolic_sizes([](const Size& size) { return room(size); }));
  }

  // For the primitives that are the same on padded operands, once the padding is harmless.
  Values masked_operands(const Primitive& p, const Operands& in, const Attrs& attrs,
                         const Shape& out) {
    if (&p == &kCheck) return {padded_with(true, in[0])};
    if (&p == &kContract) return multiplied(in, attrs.as<Contraction>());
    if (&p == &kConvolution) return multiplied(in, attrs.as<Convolution>().labels);
    if (attrs.is<ReduceAttrs>()) {
      const Scalar identity = &p == &kSum ? 0
                              : &p == &kProd
                                  ? 1
                                  : extreme_of(in[0].array.dtype(), &p == &kMax || &p == &kArgMax);
      return {padded_with(identity, in[0], attrs.as<ReduceAttrs>().axes)};
    }
    Values operands;
    for (const Padded& x : in) {
      if (attrs.is<ScanAttrs>()) {
        const int64_t axis = attrs.as<ScanAttrs>().axis;
        Shape shape = room(out);
        if (&p == &kRecurrence && operands.empty()) shape[axis] = Size::max(shape[axis] - 1, 0);
        operands.push_back(fit(padded_with(&p == &kCumProd ? 1 : 0, x, {axis}), shape));
      } else if (op_of(p) || attrs.is<SpecialAttrs>()) {
        // Padding must not be a divisor of zero, or the length of a series.
        const bool is_delicate = p.can_fail(x.array.dtype()) || !op_of(p);
        const Value array = aligned(x, out);
        operands.push_back(is_delicate ? choose(is_real(out), array, 1) : array);
      } else if (is_on_matrices(&p)) {
        // A pivot counts from 1.
        Shape shape = x.array.shape();
        for (int64_t axis = 0; axis < x.shape.ssize(); ++axis) {
          if (x.shape[axis].is_symbolic()) shape[axis] = room(out[axis]);
        }
        operands.push_back(fit(padded_with(1, x), shape));
      } else {
        operands.push_back(x.array);
      }
    }
    return operands;
  }

  static Attrs with_bodies_padded(const Attrs& attrs) {
    control::ControlAttrs control = attrs.as<control::ControlAttrs>();
    for (control::Body& body : control.bodies) {
      SymbolCopies copy;
      const auto again = [&](Inputs inputs) { return body.replay(inputs); };
      body = control::Body(
          padded(body.symbols.empty() ? body.graph() : retrace(body.input_types(), copy, again)));
    }
    return control;
  }

  SizeValues sizes_;
};

}  // namespace

Size room(const Size& size) { return std::max<int64_t>(size.upper(), 0); }

Shape room(Shape shape) {
  for (Size& size : shape) size = room(size);
  return shape;
}

Value fit(Value x, const Shape& shape) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Size extra = shape[axis] - x.size(axis);
    x = extra > 0 ? pad(x, axis, 0, extra) : narrow(x, axis, 0, shape[axis]);
  }
  return x;
}

bool can_pad(const Primitive& primitive, Inputs inputs, const Attrs& attrs, Inputs outputs) {
  const auto is_padded = [](const Value& value) { return has_symbols(value); };
  const auto is_too_large = [](const Value& value) {
    double elements = 1;
    for (const Size& size : value.shape()) elements *= std::max(double(size.upper()), 1.0);
    return has_symbols(value) && elements > kMaxPaddedElements;
  };
  if (std::ranges::any_of(outputs, is_too_large)) return false;
  const bool has_padding = attrs.is_symbolic() || std::ranges::any_of(inputs, is_padded) ||
                           std::ranges::any_of(outputs, is_padded);
  if (!has_padding) return true;
  const auto is_plain_in_last = [&](int64_t count) {
    return !attrs.is_symbolic() && std::ranges::none_of(inputs, [&](const Value& x) {
      const bool are_pivots = x.dtype() == int32 && &primitive != &kConvolution;
      return has_symbols(x.shape().sub(x.rank() - (are_pivots ? 1 : count)));
    });
  };
  if (primitive.higher_order()) return false;
  if (&primitive == &kFft)
    return !attrs.is_symbolic() && !inputs[0].size(attrs.as<Fourier>().axis).is_symbolic();
  if (&primitive == &kConvolution) return is_plain_in_last(attrs.as<Convolution>().stride.ssize());
  return !is_on_matrices(&primitive) || is_plain_in_last(2);
}

Values replay_padded(const Graph& graph, Inputs inputs, SizeValues sizes) {
  return Padder(std::move(sizes)).run(inline_calls(graph), inputs);
}

Graph padded(const Graph& graph) {
  control::Types types;
  for (const int id : graph.inputs) types.push_back(graph.values[id]);
  SymbolCopies copy;
  return retrace(types, copy, [&](Inputs inputs) { return replay_padded(graph, inputs, {}); });
}

}  // namespace taper::detail::exporting
