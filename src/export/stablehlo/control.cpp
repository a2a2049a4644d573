// Loops and branches. One whose body can fail carries a flag for that, after its other results.
#include "control/control.h"

#include <algorithm>

#include "export/stablehlo/rules.h"

namespace taper::detail::stablehlo {
namespace {

using control::ControlAttrs;

std::vector<ArrayType> types(const Ssas& values) { return {values.begin(), values.end()}; }

Ssas operator+(Ssas a, const Ssas& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Ssas part(const Ssas& values, int64_t first, int64_t count) {
  return {values.begin() + first, values.begin() + first + count};
}

// Takes steps while `goes_on` holds and nothing has failed.
Ssas repeat(Builder& b, Ssas state, const std::function<Ssa(const Ssas&)>& goes_on,
            const Builder::Body& step) {
  const ArrayType flag{{}, bool_};
  std::vector<ArrayType> carried = types(state);
  bool can_fail = false;
  // The region's heading needs the flag before its body has shown whether it is of any use.
  carried.push_back(flag);
  const std::string body = b.region(carried, [&](const Ssas& now) {
    Ssas next = step(part(now, 0, std::ssize(state)));
    can_fail = b.failed.has_value();
    next.push_back(b.failed.value_or(now.back()));
    return next;
  });
  const std::string condition = b.region(carried, [&](const Ssas& now) {
    const Ssa holds = goes_on(now);
    return Ssas{can_fail ? b.map("and", {holds, b.map("not", {now.back()})}) : holds};
  });
  Ssas results = b.op("while", state + Ssas{b.full(flag, false)}, carried, "", {condition, body});
  if (can_fail) b.fail_if(results.back());
  results.pop_back();
  return results;
}

Ssas starts_of_row(Builder& b, const Ssa& position, int64_t rank) {
  Ssas starts(rank, b.full(position, 0));
  starts[0] = position;
  return starts;
}

Ssas scan(Builder& b, const Node& node) {
  const auto& control = node.attrs.as<ControlAttrs>();
  const int64_t carried = control.carried, length = control.length.concrete();
  Ssas state = part(node.inputs, 0, carried);
  for (const ArrayType& stacked : std::span(node.outputs).subspan(carried))
    state.push_back(b.full(stacked, 0));
  if (length == 0) return state;
  const ArrayType counter{{}, length <= INT32_MAX ? int32 : int64};
  const auto count = [&] {
    if (!control.counted) return b.full(counter, length);
    const Ssa& given = node.inputs.back();
    return b.convert(b.map("minimum", {given, b.full(given, length)}), counter.dtype);
  };
  state.push_back(b.full(counter, 0));
  const std::size_t last = state.size() - 1;
  const auto step = [&](const Ssas& now) {
    const Ssa after = b.map("add", {now[last], b.full(counter, 1)});
    const Ssa position = control.reverse ? b.map("subtract", {count(), after}) : now[last];
    Ssas operands = part(node.inputs, 0, std::ssize(node.inputs) - (control.counted ? 1 : 0));
    std::copy_n(now.begin(), carried, operands.begin());
    for (Ssa& x : std::span(operands).subspan(carried, control.scanned)) {
      Ints row = x.shape;
      row[0] = 1;
      Ssa taken = b.op("dynamic_slice", Ssas{x} + starts_of_row(b, position, x.rank()), x.with(row),
                       "slice_sizes = " + array(row));
      taken.interval = x.interval;
      x = b.reshape(taken, row.sub(1));
    }
    Ssas next = emit_graph(b, control.bodies[0].graph(), operands);
    for (std::size_t i = carried; i < last; ++i) {
      Ints row = now[i].shape;
      row[0] = 1;
      next[i] = b.map("dynamic_update_slice", Ssas{now[i], b.reshape(next[i], row)} +
                                                  starts_of_row(b, position, row.ssize()));
    }
    return next + Ssas{after};
  };
  state = repeat(
      b, state, [&](const Ssas& now) { return b.compare(now[last], "LT", count()); }, step);
  state.pop_back();
  return state;
}

// After a failure the state means nothing, and the loop might never end.
Ssas while_loop(Builder& b, const Node& node) {
  const auto& control = node.attrs.as<ControlAttrs>();
  const Ssa failed = b.failed ? b.map("or", {*b.failed, b.failed_before}) : b.failed_before;
  Ssas state = part(node.inputs, 0, control.carried);
  state[0] = b.map("and", {state[0], b.map("not", {failed})});
  const Ssas captured =
      part(node.inputs, control.carried, std::ssize(node.inputs) - control.carried);
  return repeat(
      b, state, [](const Ssas& now) { return now[0]; },
      [&](const Ssas& now) { return emit_graph(b, control.bodies[0].graph(), now + captured); });
}

Ssas cond(Builder& b, const Node& node) {
  const auto& bodies = node.attrs.as<ControlAttrs>().bodies;
  const Ssa& index = node.x();
  const Ssas operands = part(node.inputs, 1, std::ssize(node.inputs) - 1);
  if (index.interval.lower < 0 || index.interval.upper >= std::ssize(bodies)) {
    b.fail_if(b.map("or", {b.compare(index, "LT", 0), b.compare(index, "GE", bodies.size())}));
  }
  if (bodies.size() == 1) return emit_graph(b, bodies[0].graph(), operands);
  const ArrayType flag{{}, bool_};
  bool can_fail = false;
  std::vector<std::string> regions;
  for (const control::Body& body : bodies) {
    regions.push_back(b.region({}, [&](const Ssas&) {
      const Ssas results = emit_graph(b, body.graph(), operands);
      can_fail = can_fail || b.failed;
      return results + Ssas{b.failed ? *b.failed : b.full(flag, false)};
    }));
  }
  std::vector<ArrayType> outputs = node.outputs;
  outputs.push_back(flag);
  Ssas results = b.op("case", {b.convert(index, int32)}, outputs, "", regions);
  if (can_fail) b.fail_if(results.back());
  results.pop_back();
  return results;
}

}  // namespace

Rules control_rules() {
  return {{&control::kScan, scan}, {&control::kWhileLoop, while_loop}, {&control::kCond, cond}};
}

}  // namespace taper::detail::stablehlo
