#include "sparse/plan.h"

#include <algorithm>
#include <atomic>
#include <unordered_set>

#include "compiler/frontend/call_tracer.h"
#include "control/body_tracer.h"
#include "core/cache.h"
#include "dispatch/deferral.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "sparse/colouring.h"
#include "sparse/detection.h"
#include "sparse/entries.h"
#include "transforms/call.h"
#include "transforms/forward.h"

namespace taper::detail {
namespace {

// Never destroyed: other threads may still be running at exit.
Cache<Plan>& plans = *new Cache<Plan>;
std::atomic<int64_t> plans_made = 0;

// For work on patterns, which is no part of the user's program.
class Unobserved {
  ScopedValue<Mode*> mode_{thread_state().mode, nullptr};
  ScopedValue<PrimitiveObserver*> observer_{thread_state().primitive_observer, nullptr};
};

bool is_mapped(const Value& value) {
  const Wrapper* wrapper = without_closed_wrappers(value).wrapper();
  return wrapper &&
         (wrapper->interpreter->kind() == Interpreter::Kind::kBatch || is_mapped(wrapper->inner));
}

// An operand, followed out of the bodies that captured it to where it has elements, if anywhere.
class Readable {
 public:
  explicit Readable(Value value) {
    for (Mode* mode = mode_; mode && value && !is_mapped(value); mode = mode->parent) {
      if ((tracer_ = dynamic_cast<CallTracer*>(mode))) break;
      if (!dynamic_cast<Tracer*>(mode)) continue;
      value = control::captured_value(*mode, value.innermost());
      mode_ = mode->parent;
    }
    if (!value || is_mapped(value)) return;
    if (tracer_ || will_have_elements(value.innermost())) value_ = value.innermost();
  }

  explicit operator bool() const { return static_cast<bool>(value_); }
  /// A compiled call then holds only for these elements.
  Value elements(const char* op) const {
    const ScopedValue outside(thread_state().mode, mode_);
    return tracer_ ? tracer_->specialize_on(value_) : read(value_, op);
  }

 private:
  Mode* mode_ = thread_state().mode;
  CallTracer* tracer_ = nullptr;
  Value value_;
};

template <class T>
Value as_value(const std::vector<T>& numbers) {
  Value value = host_value(contiguous_layout({{numbers.size()}, int64}));
  std::ranges::copy(numbers, value.data<int64_t>());
  return value;
}

template <class Find>
Ref<const Plan> cached_plan(CacheKey& key, Goal goal, const Find& find) {
  key.push_back(static_cast<int64_t>(goal));
  if (Ref<Plan> found = plans.find(key)) return found;
  const Pattern pattern = goal == Goal::kHessian ? find().symmetrised() : find();
  const auto plan = make_ref<Plan>();
  plan->row_count = pattern.row_count(), plan->column_count = pattern.column_count;
  plan->starts = as_value(pattern.starts), plan->columns = as_value(pattern.columns);
  if (goal != Goal::kPattern) {
    const Compression way =
        goal == Goal::kHessian ? compress_symmetric(pattern) : compress(pattern);
    plan->forward_count = way.columns.count, plan->reverse_count = way.rows.count;
    plan->column_colours = as_value(way.columns.colours);
    plan->row_colours = as_value(way.rows.colours);
    plan->positions = as_value(way.positions);
  }
  plans.insert(key, plan,
               16 * (std::ssize(pattern.columns) + plan->row_count + plan->column_count));
  ++plans_made;
  return plan;
}

bool has_own_derivative(const GraphNode& node) {
  return node.attrs.as<Callable>().has_derivative();
}

// no_grad hides work from reverse mode alone. Rows and columns must agree, so it hides it from
// both.
Graph with_one_derivative(const Graph& traced) {
  if (!any_node(traced, [](const GraphNode& node) { return node.no_grad; })) return traced;
  Graph graph = inline_calls(traced, has_own_derivative);
  for (GraphNode& node : std::exchange(graph.nodes, {})) {
    for (int& id : node.inputs) {
      if (!node.no_grad || !is_inexact(graph.values[id].dtype)) continue;
      const int stopped = graph.add_value(Layout(graph.values[id]));
      graph.nodes.push_back({&prim::kStopGradient, {}, {std::exchange(id, stopped)}, {stopped}});
    }
    if (node.call_body() && node.attrs.describe() == "unrecorded_write") {
      const auto both_pass = [](Inputs in) { return Values{detached_write(in[0], in[1])}; };
      const Type& type = graph.values[node.outputs[0]];
      node.attrs = control::trace_body({type, type}, both_pass).graph.nodes.front().attrs;
    }
    graph.nodes.push_back(std::move(node));
  }
  return graph;
}

}  // namespace

TracedFunction::TracedFunction(const flat::Function& f, const Tensors& primals, const char* op)
    : operands(values_of(primals)), primal_count(primals.size()) {
  for (const Value& primal : operands) concrete(primal.shape());
  const auto call = [&](const Tensors& inputs) {
    flat::Results results = f.call(inputs);
    output_count = results.outputs.size();
    results.outputs.insert(results.outputs.end(), results.aux.begin(), results.aux.end());
    return results.outputs;
  };
  const ScopedValue recording(thread_state().recording_floor, 0);
  const control::UserBody body =
      control::trace_whole_function(op, call, control::types_of(operands));
  graph = with_one_derivative(body.graph);
  for (const Attrs& draw : body.draws) operands.push_back(draw_again(draw));
  key_count = body.draws.size();
  operands.append(body.captured);
}

flat::Results TracedFunction::operator()(const Tensors& primals) const {
  Values inputs = values_of(primals);
  inputs.append(operands.sub(primal_count));
  flat::Results results;
  for (const Value& output : replay(graph, inputs)) {
    const bool is_aux = results.outputs.size() == output_count;
    (is_aux ? results.aux : results.outputs).push_back(wrap(is_aux ? prim::copy(output) : output));
  }
  return results;
}

Ref<const Plan> plan_for(const TracedFunction& f, Goal goal, const char* op) {
  control::Types types = control::types_of(f.operands);
  for (std::size_t i = 0; i < f.primal_count; ++i) types.push_back(f.operands[i].type());
  // The pattern is that of the derivative's own graph, so custom rules count and not their bodies.
  const control::TracedBody linear = control::trace_body(types, [&](Inputs given) {
    ForwardScope scope;
    Values inputs(given.begin(), given.end() - static_cast<std::ptrdiff_t>(f.primal_count));
    for (std::size_t i = 0; i < f.primal_count; ++i)
      inputs[i] = scope.input(inputs[i], given[inputs.size() + i]);
    Values tangents;
    for (const Value& output : replay(f.graph, inputs).sub(0, f.output_count))
      tangents.push_back(scope.tangent(output) ? scope.tangent(output)
                                               : prim::zeros(output.type()));
    return tangents;
  });
  Values operands = f.operands;
  operands.resize(types.size());
  operands.append(linear.captured);
  std::unordered_set<const Storage*> constants;
  for (const Graph::Constant& constant : f.graph.constants)
    constants.insert(constant.value.storage().get());
  const auto is_constant = [&](const Value& x) {
    return constants.contains(x.innermost().storage().get());
  };
  Origins origins;
  SizeBindings sizes;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Value& operand = operands[i];
    if (operand && is_constant(operand)) {
      origins.push_back(Origin::kFixed);
    } else if (!operand || i < f.primal_count + f.key_count || !Readable(operand)) {
      origins.push_back(operand ? Origin::kUnknown : Origin::kTangent);
    } else {
      origins.push_back(operand.dtype() == bool_ && operand.rank() > 0 ? Origin::kFixed
                                                                       : Origin::kGiven);
    }
    for (const Size& size : linear.graph.values[linear.graph.inputs[i]].shape) {
      if (!operand && symbol_id(size) >= 0) sizes.bind(size, size.concrete());
    }
  }
  Analysis analysis(linear.graph, origins);
  analysis.find_needed();
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!analysis.is_needed[analysis.graph.inputs[i]]) operands[i] = Value();
    if (operands[i] && !is_constant(operands[i])) operands[i] = Readable(operands[i]).elements(op);
  }

  const Unobserved unobserved;
  CacheKey key;
  std::vector<Size> symbols;
  analysis.encode(sizes, symbols, key);
  for (const Size& symbol : symbols)
    key.push_back(symbol.is_data_dependent() ? -1 : symbol.concrete());
  for (Value& operand : operands) {
    if (operand) operand = prim::transfer(operand, Device());
    if (operand) encode_elements(operand, key);
  }
  return cached_plan(key, goal, [&] { return detect_pattern(analysis, operands, sizes, op); });
}

Ref<const Plan> plan_for(const SparseTensor& known, Goal goal, const char* op) {
  if (known.dim() != 2 || known.sparse_dim() != 2 ||
      (goal == Goal::kHessian && known.size(0) != known.size(1))) {
    fail<ValueError>(op, "needs the sparsity to be a ", goal == Goal::kHessian ? "square " : "",
                     "matrix, got the shape ", known.shape());
  }
  const Ints shape = concrete(known.shape());
  if (std::max(shape[0], shape[1]) >= INT32_MAX)
    fail<ValueError>(op, "needs fewer than 2^31 rows and columns, got ", shape);
  const auto elements = [&](const Tensor& indices) {
    if (!indices.defined()) return Value();
    const Readable source(value_of(indices));
    if (!source) fail(op, "needs a sparsity from outside any loop, and the same for every example");
    return source.elements(op);
  };
  const Value first = elements(known._parts().first), second = elements(known._parts().second);
  const int64_t count = known.nnz().concrete();
  const Unobserved unobserved;
  const SparseTensor plain({known._parts().format, to_shape(shape), wrap(first), wrap(second),
                            wrap(prim::zeros({{count}, bool_}))});
  const Value positions = prim::contiguous(value_of(flat_positions(plain)));
  CacheKey key{-1, shape[0], shape[1], count};
  encode_elements(positions, key);
  return cached_plan(key, goal, [&] {
    std::vector<int64_t> sorted(positions.data<int64_t>(), positions.data<int64_t>() + count);
    std::ranges::sort(sorted);
    sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
    if (!sorted.empty() && (sorted.front() < 0 || sorted.back() >= shape[0] * shape[1]))
      fail<IndexError>(op, "the sparsity has an index outside its shape ", shape);
    Pattern pattern{shape[1]};
    auto next = sorted.begin();
    for (int64_t row = 0; row < shape[0]; ++row) {
      for (; next != sorted.end() && *next < (row + 1) * shape[1]; ++next)
        pattern.columns.push_back(static_cast<int32_t>(*next - row * shape[1]));
      pattern.starts.push_back(std::ssize(pattern.columns));
    }
    return pattern;
  });
}

int64_t plan_count() { return plans_made; }

}  // namespace taper::detail
