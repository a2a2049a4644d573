#include "sparse/dependence.h"

#include <algorithm>

#include "primitives/convolution.h"
#include "primitives/fourier.h"
#include "primitives/index.h"
#include "primitives/linalg/solve.h"
#include "primitives/scan.h"

namespace taper::detail {
namespace {

using Id = IndexSets::Id;

Value or_empty(const Value& x, const Shape& shape) { return x ? x : prim::zeros({shape, int32}); }

Value laid_out(const Value& x, const Shape& shape) {
  return prim::contiguous(prim::broadcast(x, shape));
}

// One to write to.
Value owned(Value x, const Shape& shape) {
  if (!x) return empty_dependence(shape);
  return x.is_contiguous() && is_exclusive(x) ? x : prim::copy(x, range(0, x.rank()));
}

Value only_where(const Value& holds, const Value& x) {
  return prim::where(holds, x, literal(0, int32));
}

const prim::Contraction& labels_of(const DependenceSite& site) {
  return site.attrs.is<prim::Convolution>() ? site.attrs.as<prim::Convolution>().labels
                                            : site.attrs.as<prim::Contraction>();
}

// The axes of an operand that have the labels `wanted`, in that order.
Ints axes_with(const Ints& labels, const Ints& wanted) {
  Ints axes;
  for (const int64_t label : wanted) {
    if (labels.contains(label)) axes.push_back(labels.index_of(label));
  }
  return axes;
}

// The operand as three axes, each of which has a group of its labels.
Value grouped(const Value& x, const Ints& labels, std::initializer_list<Ints> groups) {
  Ints order;
  Shape shape;
  for (const Ints& group : groups) {
    shape.push_back(1);
    for (const int64_t axis : axes_with(labels, group))
      order.push_back(axis), shape.back() *= x.size(axis);
  }
  return prim::reshape(prim::contiguous(prim::permute(x, order)), shape);
}

}  // namespace

Value empty_dependence(const Shape& shape) { return prim::full({shape, int32}, 0); }

std::span<Id> ids_of(const Value& dependence) {
  return {dependence.data<Id>(), static_cast<std::size_t>(dependence.numel().concrete())};
}

Value DependenceRules::unite(const Value& a, const Value& b, const Shape& shape) {
  if (!a || !b || a.is_same_view(b)) return a || b ? prim::broadcast(a ? a : b, shape) : Value();
  const Value left = laid_out(a, shape), right = laid_out(b, shape);
  const Value result = prim::empty({shape, int32});
  const std::span<const Id> first = ids_of(left), second = ids_of(right);
  const std::span<Id> out = ids_of(result);
  bool is_first = true, is_second = true;
  for (std::size_t i = 0; i < out.size(); ++i) {
    const bool repeats = i > 0 && first[i] == first[i - 1] && second[i] == second[i - 1];
    out[i] = repeats ? out[i - 1] : sets_.unite(first[i], second[i]);
    is_first &= out[i] == first[i], is_second &= out[i] == second[i];
  }
  // Sharing makes later unions with these free.
  return is_first ? left : (is_second ? right : result);
}

Value DependenceRules::unite_along(const Value& x, const Ints& axes) {
  if (!x || axes.empty()) return x;
  Ints order;
  Shape shape = x.shape();
  int64_t length = 1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!axes.contains(axis)) order.push_back(axis);
  }
  for (const int64_t axis : axes)
    order.push_back(axis), length *= std::exchange(shape[axis], 1).concrete();
  const Value lines = prim::contiguous(prim::permute(x, order)), result = empty_dependence(shape);
  const std::span<Id> out = ids_of(result);
  for (std::size_t i = 0; i < out.size(); ++i)
    out[i] = sets_.unite(ids_of(lines).subspan(i * length, length));
  return result;
}

Value DependenceRules::unite_all(Inputs dependences) {
  Value total;
  for (const Value& x : dependences) {
    if (x) total = unite(total, prim::reshape(unite_along(x, range(0, x.rank())), {}), {});
  }
  return total;
}

Value DependenceRules::elementwise(const DependenceSite& site) {
  const Shape& shape = site.output_shapes[0];
  const std::optional<Op> op = prim::op_of(site.primitive);
  if (op == Op::kWhere && site.known[0])
    return prim::broadcast(
        prim::where(site.known[0], or_empty(site.inputs[1], {}), or_empty(site.inputs[2], {})),
        shape);
  Value total;
  for (const Value& input : site.inputs) total = unite(total, input, shape);
  for (const Value& factor : site.known) {
    if (op == Op::kMul && factor && total) total = only_where(prim::ne(factor, 0), total);
  }
  return total;
}

Value DependenceRules::accumulate(Value base, const Value& positions, const Value& source) {
  const Value places = laid_out(positions, source.shape()), terms = prim::contiguous(source);
  const int64_t* place = places.data<int64_t>();
  const std::span<Id> totals = ids_of(base);
  for (const Id term : ids_of(terms)) totals[*place] = sets_.unite(totals[*place], term), ++place;
  return base;
}

Value DependenceRules::update_slice(DependenceSite& site) {
  const auto& [window, adds] = site.attrs.as<prim::UpdateAttrs>();
  const Shape& shape = site.output_shapes[0];
  const Value base = owned(std::move(site.inputs[0]), shape);
  Value update = or_empty(site.inputs[1], window.shape);
  if (prim::may_repeat(window)) {
    const Value positions = prim::reshape(prim::iota(numel(shape), Device()), shape);
    return accumulate(base, prim::slice(positions, window), update);
  }
  if (adds) update = prim::copy(unite(prim::slice(base, window), update, window.shape));
  const Donation donation(base);
  return prim::update_slice(base, window, update);
}

// An index that is not known may be anywhere along its axis.
Value DependenceRules::gather(const DependenceSite& site) {
  const auto& attrs = site.attrs.as<prim::IndexAttrs>();
  Ints known_axes, other_axes;
  Values indices;
  for (std::size_t i = 0; i < attrs.axes.size(); ++i) {
    (site.known[i + 1] ? known_axes : other_axes).push_back(attrs.axes[i]);
    if (site.known[i + 1]) indices.push_back(site.known[i + 1]);
  }
  const Value x = unite_along(site.inputs[0], other_axes);
  return indices.empty() ? x : prim::gather(x, indices, known_axes, attrs.flags);
}

Value DependenceRules::scatter(DependenceSite& site) {
  const auto& attrs = site.attrs.as<prim::IndexAttrs>();
  const Shape& whole = site.output_shapes[0];
  const Value source = or_empty(site.inputs[1], site.input_shapes[1]);
  const Inputs indices = Inputs(site.known).subspan(2);
  Shape shape = whole;
  for (std::size_t i = 0; i < indices.size(); ++i) {
    if (!indices[i]) shape[attrs.axes[i]] = 1;
  }
  const bool is_known =
      std::ranges::all_of(indices, [](const Value& x) { return static_cast<bool>(x); });
  const Value base = is_known ? owned(std::move(site.inputs[0]), whole) : empty_dependence(shape);
  if (is_known && attrs.combine == Combine::kAssign) {
    const Donation donation(base);
    return prim::scatter(base, source, indices, attrs.axes, Combine::kAssign, attrs.flags);
  }
  // Gathering from each axis's own positions checks the indices, and wraps them.
  Value positions = prim::zeros({{}, int64});
  const Shape strides = contiguous_strides(shape);
  for (int64_t axis = 0; axis < shape.ssize(); ++axis) {
    Value along = prim::iota_along(shape[axis], axis, shape.ssize(), Device());
    if (const int64_t i = attrs.axes.index_of(axis); i >= 0 && indices[i])
      along = prim::take_along(along, indices[i], axis, attrs.flags & prim::kWrapNegative);
    positions = positions + along * literal(strides[axis].concrete(), int64);
  }
  const Value total = accumulate(base, positions, source);
  return is_known ? total : unite(site.inputs[0], total, whole);
}

// Along each spatial axis, a position of the result meets some of those of operand i.
Value DependenceRules::slide(const Value& x, const DependenceSite& site, std::size_t i) {
  using enum prim::Convolution::Role;
  const auto& convolution = site.attrs.as<prim::Convolution>();
  const Shape shapes[] = {site.input_shapes[0], site.input_shapes[1], site.output_shapes[0]};
  Value result = x;
  for (int64_t axis = 0; axis < convolution.size.ssize(); ++axis) {
    const int64_t from_end = convolution.size.ssize() - axis;
    const auto length = [&](prim::Convolution::Role role) {
      const Shape& shape = shapes[convolution.place_of(role)];
      return shape[shape.ssize() - from_end].concrete();
    };
    std::vector<std::vector<int64_t>> met(length(convolution.roles[2]));
    for (int64_t output = 0; output < length(kOutput); ++output) {
      for (int64_t weight = 0; weight < length(kWeight); ++weight) {
        const int64_t at[] = {output * convolution.stride[axis] +
                                  weight * convolution.dilation[axis] - convolution.padding[axis],
                              weight, output};
        if (at[kInput] >= 0 && at[kInput] < length(kInput))
          met[at[convolution.roles[2]]].push_back(at[convolution.roles[i]]);
      }
    }
    const Value lines =
        prim::contiguous(prim::move_axis(result, x.rank() - from_end, x.rank() - 1));
    Shape shape = lines.shape();
    const int64_t step = std::exchange(shape.back(), met.size()).concrete();
    const Value next = empty_dependence(shape);
    const std::span<Id> in = ids_of(lines), out = ids_of(next);
    std::vector<Id> parts;
    for (std::size_t j = 0; j < out.size(); ++j) {
      parts.clear();
      for (const int64_t position : met[j % met.size()])
        parts.push_back(in[j / met.size() * step + position]);
      out[j] = sets_.unite(parts);
    }
    result = prim::move_axis(next, x.rank() - 1, x.rank() - from_end);
  }
  return result;
}

// What comes from operand i of a contraction or a convolution.
Value DependenceRules::product(const DependenceSite& site, std::size_t i) {
  if (!site.inputs[i]) return {};
  if (site.known[1 - i] && site.attrs.is<prim::Contraction>()) return masked_product(site, i);
  const prim::Contraction& labels = labels_of(site);
  const Ints& own = i == 0 ? labels.left : labels.right;
  Ints summed, order = axes_with(own, labels.out);
  for (int64_t axis = 0; axis < own.ssize(); ++axis) {
    if (!order.contains(axis)) summed.push_back(axis);
  }
  Value x = unite_along(site.inputs[i], summed);
  if (site.attrs.is<prim::Convolution>()) x = slide(x, site, i);
  order.append(summed);
  order.append(range(own.ssize(), x.rank()));
  Shape shape = site.output_shapes[0];
  for (std::size_t axis = 0; axis < labels.out.size(); ++axis) {
    if (!own.contains(labels.out[axis])) shape[axis] = 1;
  }
  return prim::reshape(prim::permute(x, order), shape);
}

// x[batch, row, k] meets only the k at which other[batch, column, k] is not zero.
Value DependenceRules::masked_product(const DependenceSite& site, std::size_t i) {
  const prim::Contraction& labels = labels_of(site);
  const Ints &own = i == 0 ? labels.left : labels.right,
             &others = i == 0 ? labels.right : labels.left;
  Ints batch, rows, columns, summed;
  for (const int64_t label : labels.out)
    (!own.contains(label) ? columns : (others.contains(label) ? batch : rows)).push_back(label);
  for (const int64_t label : own) {
    if (!labels.out.contains(label)) summed.push_back(label);
  }
  const Value x = grouped(site.inputs[i], own, {batch, rows, summed});
  const Value mask = grouped(prim::ne(site.known[1 - i], 0), others, {batch, columns, summed});
  Ints order = batch;
  order.append(columns), order.append(rows);
  Shape shape;
  for (const int64_t axis : axes_with(labels.out, order))
    shape.push_back(site.output_shapes[0][axis]);
  const Value result = empty_dependence(shape);
  const int64_t height = x.size(1).concrete(), width = mask.size(1).concrete(),
                depth = x.size(2).concrete();
  Id* const out = result.data<Id>();
  std::vector<int64_t> met, met_before;
  std::vector<Id> parts;
  for (int64_t line = 0; line < x.size(0).concrete() * width; ++line) {
    std::swap(met, met_before);
    met.clear();
    for (int64_t k = 0; k < depth; ++k) {
      if (mask.data<bool>()[line * depth + k]) met.push_back(k);
    }
    const bool repeats = line % width > 0 && met == met_before;
    for (int64_t row = 0; row < height; ++row) {
      const Id* terms = x.data<Id>() + (line / width * height + row) * depth;
      parts.clear();
      for (std::size_t k = 0; !repeats && k < met.size(); ++k) parts.push_back(terms[met[k]]);
      out[line * height + row] = repeats ? out[(line - 1) * height + row] : sets_.unite(parts);
    }
  }
  return prim::permute(result, axes_with(order, labels.out));
}

Value DependenceRules::running_union(const Value& x, const Attrs& attrs) {
  const auto [axis, direction] = attrs.as<prim::ScanAttrs>();
  const Value lines = prim::copy(prim::move_axis(x, axis, x.rank() - 1), range(0, x.rank()));
  const auto length = static_cast<std::size_t>(x.size(axis).concrete());
  for (std::span<Id> rest = ids_of(lines); !rest.empty(); rest = rest.subspan(length)) {
    for (std::size_t i = 1; i < length; ++i) {
      const bool forwards = direction == prim::Direction::kForwards;
      Id& own = rest[forwards ? i : length - 1 - i];
      own = sets_.unite(rest[forwards ? i - 1 : length - i], own);
    }
  }
  return prim::move_axis(lines, x.rank() - 1, axis);
}

Values DependenceRules::on_matrices(const DependenceSite& site) {
  const int64_t rank = site.input_shapes[0].ssize() - 2;
  const Shape batch = site.input_shapes[0].sub(0, rank);
  Value total;
  for (const Value& x : site.inputs) {
    if (x) total = unite(total, prim::reshape(unite_along(x, range(rank, x.rank())), batch), batch);
  }
  Values outputs;
  for (const Shape& shape : site.output_shapes) {
    Shape aligned = batch;
    aligned.resize(shape.size(), 1);
    outputs.push_back(prim::reshape(total, aligned));
  }
  return outputs;
}

// Undefined if there is no rule. The result may still have to be broadcast.
Value DependenceRules::one_output(DependenceSite& site) {
  const Primitive* primitive = &site.primitive;
  const Attrs& attrs = site.attrs;
  const Shape& shape = site.output_shapes[0];
  const auto varies_only_before = [&](std::size_t end) {
    return std::none_of(site.inputs.begin() + end, site.inputs.end(),
                        [](const Value& x) { return static_cast<bool>(x); });
  };
  if (dynamic_cast<const prim::Elementwise*>(primitive)) return elementwise(site);
  if (primitive == &prim::kUpdateSlice) return update_slice(site);
  if (primitive == &prim::kGather && varies_only_before(1)) return gather(site);
  if (primitive->first_index() == 2 && varies_only_before(2)) return scatter(site);
  if (attrs.is<prim::Contraction>() || attrs.is<prim::Convolution>())
    return unite(product(site, 0), product(site, 1), shape);
  if (primitive == &prim::kConcat) {
    for (std::size_t i = 0; i < site.inputs.size(); ++i)
      site.inputs[i] = or_empty(site.inputs[i], site.input_shapes[i]);
    return bind(*primitive, site.inputs, attrs)[0];
  }
  if (primitive == &prim::kRecurrence && !site.inputs[0])
    return running_union(site.inputs[1], attrs);
  if (!varies_only_before(1)) return {};
  const Value& x = site.inputs[0];
  if (primitive->only_rearranges()) return bind_one(*primitive, {x}, attrs);
  if (primitive == &prim::kCopy || primitive == &prim::kTransfer ||
      primitive == &prim::kStopGradient)
    return x;
  if (primitive == &prim::kBitcast) {
    if (shape.ssize() > x.rank()) return prim::unsqueeze(x, -1);
    return prim::reshape(unite_along(x, range(shape.ssize(), x.rank())), shape);
  }
  if (attrs.is<prim::ReduceAttrs>())
    return prim::reshape(unite_along(x, attrs.as<prim::ReduceAttrs>().axes), shape);
  if (primitive == &prim::kCumSum) return running_union(x, attrs);
  if (primitive == &prim::kFft) return unite_along(x, {attrs.as<prim::Fourier>().axis});
  // A solver treats each right-hand side by itself.
  if (attrs.is<prim::MatrixAttrs>()) return unite_along(x, {x.rank() - 2});
  return {};
}

Values DependenceRules::apply(DependenceSite site) {
  const std::size_t count = site.output_shapes.size();
  if (std::ranges::none_of(site.inputs, [](const Value& x) { return static_cast<bool>(x); }))
    return Values(count, Value());
  Values outputs{count == 1 ? one_output(site) : Value()};
  if (!outputs[0]) {
    outputs = dynamic_cast<const prim::OnMatrices<>*>(&site.primitive)
                  ? on_matrices(site)
                  : Values(count, unite_all(site.inputs));
  }
  for (std::size_t i = 0; i < count; ++i)
    outputs[i] = prim::broadcast(outputs[i], site.output_shapes[i]);
  return outputs;
}

}  // namespace taper::detail
