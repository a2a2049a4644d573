// Sums over the steps of a scan, such as the gradient of a captured weight. A sum is carried in the
// state, unless its terms are contractions that are larger than their operands. Those are stacked,
// and contracted once after the loop:
//
//   sum_t outer(a[t], b[t])   =>   a.T @ b
#include <algorithm>

#include "control/rules.h"
#include "primitives/contract.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"

namespace taper::detail::control {
namespace {

class Summing {
 public:
  /// Finishes one sum, once the loop has run.
  using Total = std::function<Value()>;

  Summing(Loop& loop, Graph& graph, std::size_t count)
      : loop_(loop),
        graph_(graph),
        carried_(loop.state.size()),
        varies_(varying_values(graph, carried_ + loop.xs.size())),
        makers_(graph.values.size(), -1),
        is_postponed_(graph.values.size()) {
    for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
      const GraphNode& node = graph.nodes[i];
      if (node.outputs.size() != 1) continue;
      makers_[node.outputs[0]] = static_cast<int>(i);
      is_postponed_[node.outputs[0]] = can_postpone(node);
    }
    const std::vector<int> terms(graph.outputs.end() - static_cast<std::ptrdiff_t>(count),
                                 graph.outputs.end());
    graph.outputs.resize(graph.outputs.size() - count);
    result_count_ = graph.outputs.size();
    for (const int term : terms) totals_.push_back(total_of(term));
  }

  Values run(TracedBody& body) {
    const auto at = static_cast<std::ptrdiff_t>(carried_);
    graph_.inputs.insert(graph_.inputs.begin() + at, sum_inputs_.begin(), sum_inputs_.end());
    graph_.outputs.insert(graph_.outputs.begin() + at, sum_outputs_.begin(), sum_outputs_.end());
    outputs_ = loop_.run(std::move(body));
    Values results = outputs_.sub(0, carried_);
    const std::size_t sums = sum_inputs_.size();
    results.append(outputs_.sub(carried_ + sums, result_count_ + sums));
    for (const Total& total : totals_) results.push_back(total());
    return results;
  }

 private:
  int64_t elements(int id) const { return numel(graph_.values[id].shape).estimate(); }
  bool is_plain(int id) const {
    return std::ranges::none_of(graph_.values[id].shape, &Size::is_data_dependent);
  }

  bool can_postpone(const GraphNode& node) const {
    const ValueIds& in = node.inputs;
    const int out = node.outputs[0];
    if (node.no_grad || !std::ranges::all_of(in, [&](int id) { return is_plain(id); }))
      return false;
    if (node.primitive == &prim::kContract) {
      return varies_[in[0]] && varies_[in[1]] && elements(out) > elements(in[0]) + elements(in[1]);
    }
    if (prim::op_of(*node.primitive) == Op::kAdd) {
      return (is_postponed_[in[0]] || is_postponed_[in[1]]) &&
             known_equal(graph_.values[in[0]].shape, graph_.values[in[1]].shape);
    }
    const bool is_linear = node.primitive == &prim::kPermute || node.primitive == &prim::kReshape ||
                           prim::op_of(*node.primitive) == Op::kNeg;
    return is_linear && is_postponed_[in[0]];
  }

  Total total_of(int id) {
    if (!is_postponed_[id]) return carried_sum(id);
    const GraphNode node = graph_.nodes[makers_[id]];
    const bool contracts = node.primitive == &prim::kContract;
    std::vector<Total> parts;
    for (const int input : node.inputs)
      parts.push_back(contracts ? stacked(input) : total_of(input));
    Attrs attrs = node.attrs;
    if (contracts) {
      prim::Contraction over_steps = attrs.as<prim::Contraction>().batched({true, true});
      over_steps.out.erase_at(0);
      attrs = over_steps;
    }
    return [primitive = node.primitive, parts, attrs] {
      Values operands;
      for (const Total& part : parts) operands.push_back(part());
      return bind(*primitive, operands, attrs)[0];
    };
  }

  Total carried_sum(int term) {
    const Layout layout = contiguous_layout(graph_.values[term]);
    const Value operands[] = {dataless_value(layout), dataless_value(graph_.values[term])};
    const Primitive& add = prim::primitive_of(Op::kAdd);
    sum_inputs_.push_back(graph_.add_value(layout));
    sum_outputs_.push_back(
        graph_.add_value(execute_without_data(add, operands, kNoAttrs)[0].layout()));
    graph_.nodes.push_back({&add, {}, {sum_inputs_.back(), term}, {sum_outputs_.back()}});
    loop_.state.push_back(prim::zeros(layout));
    return [this, place = loop_.state.size() - 1] { return outputs_[place]; };
  }

  Total stacked(int id) {
    for (std::size_t i = 0; i < loop_.xs.size(); ++i) {
      if (graph_.inputs[carried_ + i] == id) return [this, i] { return loop_.xs[i]; };
    }
    std::vector<int>& outputs = graph_.outputs;
    std::size_t place = carried_;
    while (place < outputs.size() && outputs[place] != id) ++place;
    if (place == outputs.size()) outputs.push_back(id);
    return [this, place] { return outputs_[place + sum_inputs_.size()]; };
  }

  Loop& loop_;
  Graph& graph_;
  const std::size_t carried_;
  const std::vector<bool> varies_;
  std::vector<int> makers_;
  /// Whether a value's sum over the steps is better made after the loop.
  std::vector<bool> is_postponed_;
  std::size_t result_count_ = 0;
  std::vector<int> sum_inputs_, sum_outputs_;
  std::vector<Total> totals_;
  Values outputs_;
};

}  // namespace

Values run_with_sums(Loop scan, TracedBody body, std::size_t count) {
  return Summing(scan, body.graph, count).run(body);
}

}  // namespace taper::detail::control
