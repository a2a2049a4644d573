// Simplifies as arrays are made: constants fold, identities go, and equal statements are shared.
//
//   b = a * 1; c = exp(b); d = exp(a); e = 2 + 3   =>   c = d = exp(a); e = 5
#include "compiler/passes/builder.h"

#include <algorithm>

#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"

namespace taper::detail::passes {
namespace {

using Kind = Array::Kind;

// Larger constants are cheaper to compute in cache on each run than to keep and read.
constexpr int64_t kMaxFolded = 1 << 16;
// A program keeps all of its constants at once, so beyond this many bytes only tiny ones fold.
constexpr int64_t kMaxFoldedBytes = 8 << 20, kAlwaysFolded = 64;
// An array with a shorter inner axis is better computed in another order and then copied.
constexpr int64_t kMinPinnedAxisLength = 16;
constexpr int kFurthestForwarding = 32;

template <class T>
void append_bytes(std::string& key, const T* items, std::size_t count) {
  key.append(reinterpret_cast<const char*>(items), count * sizeof(T));
}

std::string key_of(const Statement& statement, DType dtype, Device device) {
  std::string key{
      static_cast<char>(statement.kind),    static_cast<char>(statement.op),
      static_cast<char>(statement.combine), static_cast<char>(dtype),
      static_cast<char>(device.type),       static_cast<char>(statement.out.shape.size())};
  append_bytes(key, statement.out.shape.data(), statement.out.shape.size());
  const auto append_view = [&](const View& view) {
    const int header[] = {view.buffer, static_cast<int>(view.terms.size())};
    append_bytes(key, header, 2);
    append_bytes(key, view.start.data(), view.start.size());
    append_bytes(key, view.terms.data(), view.terms.size());
  };
  append_view(statement.out);
  for (const View& view : statement.arguments) append_view(view);
  return key;
}

// The window from a buffer's axes to those of a solid box in it. Empty for any other window.
std::optional<View> inverse_of(const View& box, const Ints& buffer_shape) {
  View inverse{{Ints(box.shape.size(), 0), buffer_shape, {}}};
  Ints view_axes;
  Ints base_axes;
  for (const AffineTerm& term : box.terms) {
    if (term.step != 1 || view_axes.contains(term.view_axis) || base_axes.contains(term.base_axis))
      return std::nullopt;
    view_axes.push_back(term.view_axis);
    base_axes.push_back(term.base_axis);
    inverse.start[term.view_axis] = -box.start[term.base_axis];
    inverse.terms.push_back({term.base_axis, term.view_axis, 1});
  }
  return inverse;
}

// The axis along which an array's many pieces follow each other, or -1.
int64_t joined_axis(const Array& array) {
  const std::vector<Statement>& statements = array.statements;
  for (int64_t axis = 0; statements.size() > 2 && axis < array.shape.ssize(); ++axis) {
    const auto is_out_of_order = [&](const Statement& a, const Statement& b) {
      return Box(a.out).high[axis] >= Box(b.out).low[axis];
    };
    if (std::adjacent_find(statements.begin(), statements.end(), is_out_of_order) ==
        statements.end())
      return axis;
  }
  return -1;
}

}  // namespace

int64_t Array::count() const { return product(shape); }

Ints collapsed(Ints shape, const Ints& axes) {
  for (const int64_t axis : axes) shape[axis] = 1;
  return shape;
}

int Builder::add(Array array) {
  ir_.arrays.push_back(std::move(array));
  return static_cast<int>(ir_.arrays.size()) - 1;
}

View Builder::add_fixed(Kind kind, const Layout& layout, int source) {
  const Ints shape = concrete(layout.shape);
  return whole_view(add({.kind = kind,
                         .dtype = layout.dtype,
                         .device = layout.device,
                         .shape = shape,
                         .strides = concrete(layout.strides),
                         .has_layout = true,
                         .source = source}),
                    shape);
}

View Builder::constant(const Value& value) {
  int* known = nullptr;
  if (value.device().is_cpu() && value.numel() == 1) {
    std::string key{'#', static_cast<char>(value.dtype())};
    append_bytes(key, value.bytes(), itemsize(value.dtype()));
    known = &known_.try_emplace(key, -1).first->second;
    if (*known >= 0) return {{{}, concrete(value.shape()), {}}, *known};
  }
  const Value kept = known ? prim::reshape(value, {}) : value;
  View view = add_fixed(Kind::kConstant, kept.layout());
  array_of(view).constant = kept;
  if (known) *known = view.buffer;
  view.shape = concrete(value.shape());
  return view;
}

View Builder::number(const Scalar& scalar, DType dtype, const Ints& shape) {
  return broadcast_view(constant(literal(scalar, dtype)), shape);
}

Layout Builder::layout_of(const View& view) {
  const Array& array = array_of(view);
  return {{to_shape(view.shape), array.dtype, array.device},
          to_shape(view.strides(array.strides)),
          view.offset(array.strides)};
}

bool Builder::is_number(const View& view, double number) {
  const Array& array = array_of(view);
  return array.kind == Kind::kConstant && array.shape.empty() && array.device.is_cpu() &&
         Scalar::load(array.constant.bytes(), array.dtype).equals(number);
}

std::vector<View> Builder::arguments_of(const View& view, Op op) {
  const std::vector<Statement>& statements = array_of(view).statements;
  if (statements.size() != 1 || statements[0].kind != Statement::Kind::kMap ||
      statements[0].op != op)
    return {};
  std::vector<View> arguments;
  for (const View& argument : statements[0].arguments) arguments.push_back(compose(argument, view));
  return arguments;
}

// Moves a negation out of a product or a quotient: to the other operand if that is smaller, and
// otherwise to the result, which a later sum or difference may take as it is.
std::optional<View> Builder::without_negation(Op op, const View& a, const View& b) {
  const DType dtype = dtype_of(a);
  const auto negative = [&](const View& view) { return map(Op::kNeg, {view}, dtype); };
  const std::vector<View> in_a = arguments_of(a, Op::kNeg);
  const std::vector<View> in_b = arguments_of(b, Op::kNeg);
  if (!in_a.empty() && !in_b.empty()) return map(op, in_a[0], in_b[0]);
  const int64_t count_a = varying_count(a);
  const int64_t count_b = varying_count(b);
  if (!in_a.empty() && count_a > count_b) return map(op, in_a[0], negative(b));
  if (!in_b.empty() && count_b > count_a) return map(op, negative(a), in_b[0]);
  if ((in_a.empty() && in_b.empty()) || varying_axes({&a, 1}) != varying_axes({&b, 1})) {
    return std::nullopt;
  }
  return negative(in_a.empty() ? map(op, a, in_b[0]) : map(op, in_a[0], b));
}

// Every rule gives the same number for every argument, NaN and infinity included.
std::optional<View> Builder::simplified(Op op, const std::vector<View>& arguments, DType result) {
  const View& a = arguments.front();
  const View& b = arguments.back();
  if (op == Op::kConvert && dtype_of(a) == result) return a;
  if (op == Op::kWhere) {
    if (is_number(a, 1) || arguments[1] == b) return arguments[1];
    return is_number(a, 0) ? std::optional(b) : std::nullopt;
  }
  if (op == Op::kAnd && result == bool_ && is_number(a, 1)) return b;
  if (is_complex(result) || result == bool_) return std::nullopt;
  const auto negated = [&](const View& view) { return arguments_of(view, Op::kNeg); };
  switch (op) {
    case Op::kNeg:
      if (const auto inner = negated(a); !inner.empty()) return inner[0];
      break;
    case Op::kAdd:
      if (a == b) return map(Op::kMul, a, number(2, result, a.shape));
      if (const auto inner = negated(b); !inner.empty()) return map(Op::kSub, a, inner[0]);
      if (const auto inner = negated(a); !inner.empty()) return map(Op::kSub, b, inner[0]);
      break;
    case Op::kSub:
      if (const auto inner = negated(b); !inner.empty()) return map(Op::kAdd, a, inner[0]);
      break;
    case Op::kMul:
      if (is_number(a, 1) || is_number(a, -1))
        return is_number(a, 1) ? b : map(Op::kNeg, {b}, result);
      [[fallthrough]];
    case Op::kDiv:
      if (is_number(b, 1) || is_number(b, -1))
        return is_number(b, 1) ? a : map(Op::kNeg, {a}, result);
      if (is_inexact(result)) return without_negation(op, a, b);
      break;
    case Op::kPow:
      if (is_number(b, 1) || is_number(b, 2)) return is_number(b, 1) ? a : map(Op::kMul, a, a);
      break;
    default: break;
  }
  return std::nullopt;
}

View Builder::map(Op op, std::vector<View> arguments, DType result) {
  if (op != Op::kConvert && (is_half(dtype_of(arguments.front())) ||
                             is_half(dtype_of(arguments.back())) || is_half(result))) {
    for (View& argument : arguments)
      argument = convert(argument, compute_dtype(dtype_of(argument)));
    return convert(map(op, std::move(arguments), compute_dtype(result)), result);
  }
  if (std::optional<View> simpler = simplified(op, arguments, result)) return *simpler;
  if ((op == Op::kAdd || op == Op::kMul) && arguments[0].buffer < arguments[1].buffer)
    std::swap(arguments[0], arguments[1]);
  return compute({.op = op, .arguments = std::move(arguments)}, {}, result);
}

View Builder::reduce(Combine combine, const View& view, const Ints& axes) {
  const DType dtype = dtype_of(view);
  if (is_half(dtype)) return convert(reduce(combine, convert(view, float32), axes), dtype);
  Ints varying;
  int64_t repeats = 1;
  for (const int64_t axis : axes) {
    if (view.varies_along(axis)) varying.push_back(axis);
    repeats *= view.varies_along(axis) ? 1 : view.shape[axis];
  }
  const Ints shape = collapsed(view.shape, axes);
  View result =
      varying.empty()
          ? view
          : compute({.kind = Statement::Kind::kReduce, .combine = combine, .arguments = {view}},
                    varying, dtype);
  result = rearranged(result, range(0, shape.ssize()), shape);
  return combine == Combine::kSum ? repeated(result, repeats) : result;
}

View Builder::repeated(const View& view, int64_t repeats) {
  if (repeats == 1) return view;
  if (!is_complex(dtype_of(view)))
    return map(Op::kMul, view, number(repeats, dtype_of(view), view.shape));
  // A complex product would make NaN of an infinite part, so this doubles and adds.
  const View half = repeated(view, repeats / 2);
  const View twice = map(Op::kAdd, half, half);
  return repeats % 2 == 0 ? twice : map(Op::kAdd, twice, view);
}

View Builder::extreme(Combine combine, const View& view) {
  return restricted(reduce(combine, view, range(0, view.shape.ssize())), {});
}

View Builder::compute(Statement statement, const Ints& reduced, DType dtype) {
  const Ints full = statement.arguments[0].shape;
  Ints kept;
  for (const int64_t axis : varying_axes(statement.arguments)) {
    if (!reduced.contains(axis)) kept.push_back(axis);
  }
  Ints loop = kept;
  loop.append(reduced);
  bool is_constant = device.is_cpu() && statement.kind != Statement::Kind::kContract;
  for (View& argument : statement.arguments) {
    argument = restricted(argument, loop);
    is_constant = is_constant && array_of(argument).kind == Kind::kConstant;
  }
  const Ints shape = statement.arguments[0].shape.sub(0, kept.size());
  statement.out =
      spread(whole_view(-1, shape), range(0, shape.ssize()), statement.arguments[0].shape);
  const std::string key = key_of(statement, dtype, device);
  View result;
  if (const auto known = known_.find(key); known != known_.end()) {
    result = whole_view(known->second, shape);
  } else if (is_constant && product(statement.out.shape) <= kMaxFolded &&
             (folded_bytes_ < kMaxFoldedBytes || product(shape) <= kAlwaysFolded)) {
    result = constant(evaluate(statement, dtype));
    folded_bytes_ += array_of(result).bytes();
  } else {
    const bool can_fail =
        (statement.op == Op::kDiv || statement.op == Op::kFmod) && !is_inexact(dtype);
    statement.out.buffer = static_cast<int>(ir_.arrays.size());
    result = whole_view(add({.kind = Kind::kComputed,
                             .dtype = dtype,
                             .device = device,
                             .shape = shape,
                             .statements = {std::move(statement)},
                             .must_run = can_fail}),
                        shape);
  }
  known_.try_emplace(key, result.buffer);
  return spread(result, kept, collapsed(full, reduced));
}

Value Builder::elements_of(const View& view) {
  const Value& whole = array_of(view).constant;
  Layout layout = layout_of(view);
  layout.offset += whole.layout().offset;
  return {std::move(layout), whole.storage()};
}

Value Builder::evaluate(const Statement& statement, DType dtype) {
  Values values;
  for (const View& view : statement.arguments) values.push_back(elements_of(view));
  if (statement.kind == Statement::Kind::kMap) {
    const Attrs attrs = statement.op == Op::kConvert ? prim::DTypeAttrs{dtype} : kNoAttrs;
    return bind(prim::primitive_of(statement.op), values, attrs)[0];
  }
  const Primitive& reduction = statement.combine == Combine::kSum
                                   ? prim::kSum
                                   : (statement.combine == Combine::kMax ? prim::kMax : prim::kMin);
  return prim::reduce(reduction, values[0], range(statement.out.start.ssize(), values[0].rank()));
}

View Builder::assemble(const Ints& shape, DType dtype, const std::vector<Piece>& pieces) {
  const View all = whole_view(-1, shape);
  const Ints kept = varying_axes({&all, 1});
  const int id = static_cast<int>(ir_.arrays.size());
  Array array{.kind = Kind::kComputed,
              .dtype = dtype,
              .device = device,
              .shape = restricted(all, kept).shape};
  const View result = spread(whole_view(id, array.shape), kept, shape);
  for (const Piece& piece : pieces) {
    if (product(piece.window.shape) == 0) continue;
    const View window = compose(result, piece.window);
    const Ints loop = varying_axes({&window, 1});
    Statement statement{.out = restricted(window, loop)};
    View source = piece.source;
    if (piece.adds) {
      const std::vector<View> negated = arguments_of(source, Op::kNeg);
      statement.op = negated.empty() ? Op::kAdd : Op::kSub;
      source = negated.empty() ? source : negated[0];
      statement.arguments.push_back(statement.out);
    }
    statement.arguments.push_back(restricted(source, loop));
    if (!piece.adds && statement.out == whole_view(id, array.shape)) array.statements.clear();
    array.statements.push_back(std::move(statement));
  }
  // A lone piece is the whole array, and needs no copy.
  if (array.statements.size() == 1) return compose(array.statements[0].arguments[0], result);
  if (const int64_t axis = joined_axis(array); axis >= 0) joined_axes_[id] = axis;
  add(std::move(array));
  return result;
}

const Statement* Builder::last_write(int id, const Box& box) const {
  std::span<const Statement> statements = ir_.arrays[id].statements;
  if (const auto joined = joined_axes_.find(id); joined != joined_axes_.end()) {
    const int64_t axis = joined->second;
    const auto end = std::partition_point(
        statements.begin(), statements.end(),
        [&](const Statement& statement) { return Box(statement.out).low[axis] <= box.high[axis]; });
    statements = statements.first(end - statements.begin());
  }
  const auto last =
      std::find_if(statements.rbegin(), statements.rend(),
                   [&](const Statement& statement) { return !Box(statement.out).misses(box); });
  return last == statements.rend() ? nullptr : &*last;
}

View Builder::forwarded(View view) {
  for (int hops = 0; hops < kFurthestForwarding && array_of(view).statements.size() > 1; ++hops) {
    const Array& array = array_of(view);
    const Box wanted(view);
    const Statement* last = last_write(view.buffer, wanted);
    if (!last || last->op != Op::kConvert || !Box(last->out).holds(wanted)) break;
    const std::optional<View> inverse = inverse_of(last->out, array.shape);
    if (!inverse) break;
    view = compose(compose(last->arguments[0], *inverse), view);
  }
  return view;
}

View Builder::materialized(const View& view, const Ints& strides) {
  const Ints kept = [&] {
    const View all = whole_view(-1, view.shape);
    return varying_axes({&all, 1});
  }();
  Array& array = array_of(view);
  if ((array.kind == Kind::kComputed || array.kind == Kind::kResult) && !array.is_returned &&
      array.device == device && is_permutation(view, array.shape)) {
    Ints wanted = array.has_layout ? array.strides : Ints(array.shape.size(), 0);
    int64_t inner = array.count();
    for (const AffineTerm& term : view.terms) {
      wanted[term.base_axis] = strides[term.view_axis];
      if (strides[term.view_axis] == 1) inner = view.shape[term.view_axis];
    }
    // A copy would break a chain of updates.
    if (!array.has_layout && (updated_view(ir_, view.buffer) || inner >= kMinPinnedAxisLength ||
                              array.count() < 16 * kMinPinnedAxisLength)) {
      array.strides = wanted;
      array.has_layout = true;
    }
    if (array.has_layout && array.strides == wanted) return view;
  }
  Array copy{.kind = Kind::kComputed, .dtype = array.dtype, .device = device, .has_layout = true};
  const View source = restricted(view, kept);
  copy.shape = source.shape;
  for (const int64_t axis : kept) copy.strides.push_back(strides[axis]);
  const View all = whole_view(static_cast<int>(ir_.arrays.size()), copy.shape);
  copy.statements.push_back({.out = all, .arguments = {source}});
  add(std::move(copy));
  return spread(all, kept, view.shape);
}

View Builder::reshape(const View& view, const Ints& shape) {
  if (std::optional<View> direct = reshaped(view, shape)) return *direct;
  View source = view;
  const auto strides_for = [&](const Layout& layout) {
    return view_strides(layout.shape, layout.strides, to_shape(shape));
  };
  if (!array_of(view).has_layout || !strides_for(layout_of(view))) {
    source = materialized(view, concrete(contiguous_strides(to_shape(view.shape))));
  }
  const Layout layout = layout_of(source);
  const View alias = add_fixed(
      Kind::kAlias, {{to_shape(shape), layout.dtype, layout.device}, *strides_for(layout), 0},
      source.buffer);
  array_of(alias).offset = layout.offset.concrete() * itemsize(layout.dtype);
  before_reshape_.emplace(alias.buffer, view);
  return alias;
}

const View* Builder::before_reshape(const View& view) const {
  const auto found = before_reshape_.find(view.buffer);
  return found == before_reshape_.end() ? nullptr : &found->second;
}

View Builder::bitcast(const View& view, DType dtype, const Ints& shape) {
  const bool is_packed = array_of(view).has_layout &&
                         is_contiguous(to_shape(view.shape), layout_of(view).strides) &&
                         itemsize(dtype) <= itemsize(dtype_of(view));
  const View source =
      is_packed ? view : materialized(view, concrete(contiguous_strides(to_shape(view.shape))));
  const Layout layout = layout_of(source);
  const View alias = add_fixed(
      Kind::kAlias, contiguous_layout({to_shape(shape), dtype, layout.device}), source.buffer);
  array_of(alias).offset = layout.offset.concrete() * itemsize(layout.dtype);
  return alias;
}

}  // namespace taper::detail::passes
