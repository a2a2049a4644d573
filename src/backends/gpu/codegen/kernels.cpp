// Each primitive, in terms of the launchers.
#include "backends/gpu/codegen/kernels.h"

#include <unordered_map>

#include "backends/gpu/codegen/launchers.h"
#include "primitives/check.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/index.h"
#include "primitives/order.h"
#include "primitives/reduce.h"
#include "primitives/scan.h"
#include "primitives/special.h"
#include "primitives/window.h"

namespace taper::detail::codegen {
namespace {

using Terms = std::vector<Term>;
using Call = const KernelCall&;

void elementwise(Queue& queue, Op op, const Value& out, Inputs inputs) {
  map(queue, {&out, 1}, inputs,
      [&](Writer& writer, const Terms& in) { return Terms{apply(writer, op, in, out.dtype())}; });
}

// Those of the special functions that C has.
bool try_special(Queue& queue, Call call) {
  const auto [function, order] = call.attrs.as<prim::SpecialAttrs>();
  if (function > prim::Special::kLogGamma || order != 0) return false;
  constexpr const char* kNames[] = {"log2", "log10", "lgamma"};
  const DType dtype = call.outputs[0].dtype();
  const DType wide = queue.has_float64() ? float64 : compute_dtype(dtype);
  map(queue, call.outputs, call.inputs.first(1), [&](Writer& writer, const Terms& in) {
    return Terms{convert(
        writer,
        writer.let({text(kNames[static_cast<int>(call.attrs.as<prim::SpecialAttrs>().function)],
                         "(", convert(writer, in[0], wide).code, ")"),
                    wide}),
        dtype)};
  });
  return true;
}

// Large counts need float64 to be exact.
bool try_sample(Queue& queue, Call call) {
  if (!queue.has_float64()) return false;
  sample(queue, call.outputs[0], call.inputs, call.attrs.as<prim::SampleAttrs>().sampler);
  return true;
}

void iota(Queue& queue, Call call) {
  map(queue, call.outputs, {}, [](Writer&, const Terms&) { return Terms{{"item", int64}}; });
}

void reshape(Queue& queue, Call call) {
  const Shape& shape = call.inputs[0].shape();
  copy(queue, restrided(call.outputs[0], concrete(shape), concrete(contiguous_strides(shape))),
       call.inputs[0]);
}

void concat(Queue& queue, Call call) {
  const int64_t axis = call.attrs.as<prim::AxisAttrs>().axis;
  Layout part = call.outputs[0].layout();
  for (const Value& input : call.inputs) {
    part.shape = input.shape();
    copy(queue, {part, call.outputs[0].storage()}, input);
    part.offset += input.size(axis) * part.strides[axis];
  }
}

void write(Queue& queue, Call call) {
  const Value& target = call.inputs[0];
  Value source = call.inputs[1];
  if (target.is_same_view(source)) return;
  if (target.storage()->data == source.storage()->data) {
    source = queue.temporary(concrete(source.shape()), source.dtype());
    copy(queue, source, call.inputs[1]);
  }
  copy(queue, target, source);
}

// The output, with the elements of input 0.
const Value& updated(Queue& queue, Call call) {
  if (!call.outputs[0].is_same_view(call.inputs[0])) copy(queue, call.outputs[0], call.inputs[0]);
  return call.outputs[0];
}

// Runs `update(out, source)`, which combines many elements into one. 16-bit floats do it in
// float32.
template <class Update>
void accumulate(Queue& queue, const Value& out, const Value& source, const Update& update) {
  if (!is_half(out.dtype())) return update(out, source);
  const auto widened = [&](const Value& x) {
    const Value wide = queue.temporary(concrete(x.shape()), float32);
    copy(queue, wide, x);
    return wide;
  };
  const Value totals = widened(out);
  update(totals, widened(source));
  copy(queue, out, totals);
}

void update_slice(Queue& queue, Call call) {
  const Value& out = updated(queue, call);
  const Value& source = call.inputs[1];
  const auto window_of = [&](const Value& whole) {
    return Value(prim::layout_through(call.attrs.as<prim::UpdateAttrs>().window, whole.layout()),
                 whole.storage());
  };
  const Value target = window_of(out);
  if (!call.attrs.as<prim::UpdateAttrs>().adds) return copy(queue, target, source);
  if (!may_overlap_itself(target.shape(), target.strides()))
    return elementwise(queue, Op::kAdd, target, Values{target, source});
  accumulate(queue, out, source, [&](const Value& totals, const Value& terms) {
    scatter(queue, window_of(totals), terms, {}, Combine::kSum);
  });
}

void check(Queue& queue, Call call) {
  const auto& message = call.attrs.as<prim::CheckAttrs>();
  const Value& holds = call.inputs[0];
  Nest nest(call.inputs.size());
  for (int64_t axis = 0; axis < holds.rank(); ++axis)
    nest.add(holds.size(axis).concrete(), strides_along(call.inputs, axis, holds.rank()));
  Writer writer(queue);
  const std::vector<KernelOperand> operands = writer.operands(call.inputs);
  writer.line("if (item >= ", writer.number(nest.count()), ") return;");
  const std::vector<Code> at = writer.offsets(nest, "item");
  const Term detail = operands.back()[at.back()];
  writer.fail_if("!" + operands[0][at[0]].code,
                 {message.kind, message.op, message.reason, detail.dtype}, detail.code);
  writer.launch(nest.count());
}

template <Combine kHow, bool kPosition = false>
void reduction(Queue& queue, Call call) {
  const Value& x = call.inputs[0];
  Nest outer(2);
  Nest inner(1);
  int64_t stride = call.outputs[0].numel().concrete();
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t size = x.size(axis).concrete();
    if (!call.attrs.as<prim::ReduceAttrs>().axes.contains(axis))
      outer.add(size, {x.strides()[axis].concrete(), stride /= size});
  }
  for (const int64_t axis : stride_order(x.shape(), x.strides())) {
    if (call.attrs.as<prim::ReduceAttrs>().axes.contains(axis))
      inner.add(x.size(axis).concrete(), {x.strides()[axis].concrete()});
  }
  reduce(queue, call.outputs[0], {call.inputs}, outer, inner, kHow, kPosition);
}

template <Scan kKind, Combine kHow>
void running(Queue& queue, Call call) {
  scan(queue, call.outputs[0], call.inputs, call.attrs.as<prim::ScanAttrs>().axis, kKind, kHow,
       call.attrs.as<prim::ScanAttrs>().direction == prim::Direction::kBackwards);
}

Indexing indexing_of(Call call, std::size_t first) {
  const auto& attrs = call.attrs.as<prim::IndexAttrs>();
  return {call.inputs.subspan(first), attrs.axes, attrs.flags, call.primitive->name()};
}

void scatter_primitive(Queue& queue, Call call) {
  const Combine how = call.attrs.as<prim::IndexAttrs>().combine;
  const auto update = [&](const Value& out, const Value& source) {
    scatter(queue, out, source, indexing_of(call, 2), how);
  };
  const bool rounds = (how == Combine::kSum || how == Combine::kProd) &&
                      (call.attrs.as<prim::IndexAttrs>().flags & prim::kUniqueIndices) == 0;
  if (!rounds || call.inputs[1].numel().is(0)) return update(updated(queue, call), call.inputs[1]);
  accumulate(queue, updated(queue, call), call.inputs[1], update);
}

void contract(Queue& queue, Call call) {
  multiply(queue, call.outputs[0], call.inputs[0], call.inputs[1],
           {.labels = call.attrs.as<prim::Contraction>()});
}

void convolve(Queue& queue, Call call) {
  multiply(queue, call.outputs[0], call.inputs[0], call.inputs[1],
           call.attrs.as<prim::Convolution>());
}

const std::unordered_map<std::string_view, void (*)(Queue&, Call)>& kernels() {
  static const std::unordered_map<std::string_view, void (*)(Queue&, Call)> table = {
      {"empty", [](Queue&, Call) {}},
      {"full",
       [](Queue& queue, Call call) {
         fill(queue, call.outputs[0], call.attrs.as<prim::FullAttrs>().value);
       }},
      {"size_value",
       [](Queue& queue, Call call) {
         fill(queue, call.outputs[0], call.attrs.as<prim::SizeAttrs>().size.concrete());
       }},
      {"iota", iota},
      {"copy", [](Queue& queue, Call call) { copy(queue, call.outputs[0], call.inputs[0]); }},
      {"reshape", reshape},
      {"concat", concat},
      {"write", write},
      {"update_slice", update_slice},
      {"check", check},
      {"sum", reduction<Combine::kSum>},
      {"prod", reduction<Combine::kProd>},
      {"amax", reduction<Combine::kMax>},
      {"amin", reduction<Combine::kMin>},
      {"argmax", reduction<Combine::kMax, true>},
      {"argmin", reduction<Combine::kMin, true>},
      {"cumsum", running<Scan::kTotal, Combine::kSum>},
      {"cumprod", running<Scan::kTotal, Combine::kProd>},
      {"recurrence", running<Scan::kRecurrence, Combine::kSum>},
      {"cum_arg_extreme",
       [](Queue& queue, Call call) {
         scan(queue, call.outputs[0], call.inputs, call.attrs.as<prim::ExtremeScanAttrs>().axis,
              Scan::kPosition, call.attrs.as<prim::ExtremeScanAttrs>().extreme, false);
       }},
      {"gather",
       [](Queue& queue, Call call) {
         gather(queue, call.outputs[0], call.inputs[0], indexing_of(call, 1));
       }},
      {"scatter", scatter_primitive},
      {"scatter_reduce", scatter_primitive},
      {"true_positions",
       [](Queue& queue, Call call) { true_positions(queue, call.outputs[0], call.inputs[0]); }},
      {"search_sorted",
       [](Queue& queue, Call call) {
         search_sorted(queue, call.outputs[0], call.inputs[0], call.inputs[1],
                       call.attrs.as<prim::SearchAttrs>().right);
       }},
      {"contract", contract},
      {"convolution", convolve},
      {"matrix_exp",
       [](Queue& queue, Call call) { matrix_exp(queue, call.outputs[0], call.inputs[0]); }},
      {"random",
       [](Queue& queue, Call call) {
         random(queue, call.outputs[0], call.inputs[0],
                call.attrs.as<prim::RandomAttrs>().distribution);
       }},
  };
  return table;
}

}  // namespace

bool try_run(Queue& queue, const KernelCall& call) {
  if (const std::optional<Op> op = prim::op_of(*call.primitive)) {
    elementwise(queue, *op, call.outputs[0], call.inputs);
    return true;
  }
  const std::string_view name = call.primitive->name();
  const auto found = kernels().find(name);
  if (found == kernels().end())
    return name == "special" ? try_special(queue, call)
                             : name == "sample" && try_sample(queue, call);
  found->second(queue, call);
  return true;
}

}  // namespace taper::detail::codegen
