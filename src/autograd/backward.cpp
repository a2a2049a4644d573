#include "taper/autograd/backward.h"

#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "taper/tensor/modes.h"
#include "tensor/impl.h"
#include "transforms/batch.h"
#include "transforms/engine.h"
#include "transforms/forward.h"

namespace taper {

using namespace detail;

namespace {

Values seeds(const Tensors& outputs, const Tensors& given, const char* op) {
  if (outputs.empty() || (!given.empty() && given.size() != outputs.size())) {
    fail(op, "needs at least one output and a gradient for each, got ", outputs.size(), " and ",
         given.size());
  }
  Values result;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Type& type = value_of(outputs[i]).type();
    if (given.empty() || !given[i].defined()) {
      if (numel(type.shape) != 1 || is_complex(type.dtype)) {
        fail(op, "a gradient can be implicitly created only for real scalar outputs, and output ",
             i, " is ", type, ". Pass one, or sum the output");
      }
      result.push_back(is_inexact(type.dtype) ? prim::full(type, 1) : Value());
    } else if (!require_equal(given[i].shape(), type.shape, op) ||
               is_complex(given[i].dtype()) != is_complex(type.dtype)) {
      fail(op, "output ", i, " is ", type, ", and its gradient is ", value_of(given[i]).type(),
           ": they must match");
    } else {
      result.push_back(fit_cotangent(value_of(given[i]), type, op, i));
    }
  }
  return result;
}

// Where an output is on the tape of this level, if it is on it at all.
Edge root_on(int64_t level, const Value& output, const char* op) {
  const Value& open = without_closed_wrappers(output);
  if (open.level() <= level) return open.level() == level ? as_recorded(open)->edge : Edge();
  if (!as_recorded(open) && !is_dual_level(*open.wrapper()->interpreter)) {
    fail(op,
         "the output was computed inside vmap or jvp, and the input required grad outside it. Use ",
         "func.grad, or name as inputs only tensors that were given requires_grad_() inside the "
         "function");
  }
  return root_on(level, open.wrapper()->inner, op);
}

void check_required(const Tensors& tensors, const char* role, const char* op) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].requires_grad()) continue;
    if (!value_of(tensors[i]).is_plain()) root_on(kEagerTapeLevel, value_of(tensors[i]), op);
    fail(op, role, " ", i, " does not require grad and does not have a grad_fn");
  }
}

// Inside transforms, the inputs may be on several tapes. Each gets a pass of its own.
Values pull_back(const Tensors& outputs, Inputs cotangents, const Tensors& inputs,
                 const autograd::GradOptions& options, bool feed_sinks, const char* op) {
  check_required(outputs, "output", op);
  check_required(inputs, "input", op);
  Ints levels;
  for (const Tensor& tensor : inputs.empty() ? outputs : inputs) {
    // Without inputs, the leaves of every tape beneath are meant too.
    for (const Value* at = &value_of(tensor); !at->is_plain(); at = &at->wrapper()->inner) {
      const Recorded* recorded = as_recorded(*at);
      if (!recorded || !recorded->interpreter->is_open()) continue;
      if (!levels.contains(recorded->level)) levels.push_back(recorded->level);
      if (!inputs.empty()) break;
    }
  }
  BackwardPass pass{
      .create_graph = options.create_graph, .prune = !inputs.empty(), .feed_sinks = feed_sinks};
  Values results(inputs.size(), Value());
  for (const int64_t level : levels) {
    std::vector<Edge> roots;
    std::vector<Edge> targets;
    Ints places;
    for (const Tensor& output : outputs) roots.push_back(root_on(level, value_of(output), op));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Recorded& input = *find_recorded(value_of(inputs[i]));
      if (input.level != level) continue;
      targets.push_back(input.edge);
      places.push_back(static_cast<int64_t>(i));
    }
    // A gradient transform, whose level is a multiple of 4, will need its own tape again.
    pass.keep_graph = options.retain_graph.value_or(options.create_graph) || level % 4 == 0;
    const GradMode recording(options.create_graph);
    Values found = run_backward(roots, cotangents, targets, pass);
    for (std::size_t i = 0; i < places.size(); ++i) results[places[i]] = std::move(found[i]);
  }
  return results;
}

Values pull_back_batch(const Tensors& outputs, const Tensors& inputs, const Tensors& grad_outputs,
                       const autograd::GradOptions& options) {
  for (const Tensor& given : grad_outputs) {
    if (!given.defined() || given.dim() == 0 || given.size(0) != grad_outputs[0].size(0)) {
      fail("autograd.grad",
           "is_grads_batched needs gradients whose first dimensions have one size");
    }
  }
  if (grad_outputs.empty()) fail("autograd.grad", "is_grads_batched needs grad_outputs, got none");
  const BatchScope scope(grad_outputs[0].size(0), Randomness::kError);
  Tensors examples;
  for (const Tensor& given : grad_outputs) examples.push_back(wrap(scope.input(value_of(given))));
  Values results = pull_back(outputs, seeds(outputs, examples, "autograd.grad"), inputs, options,
                             false, "autograd.grad");
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!results[i] && options.materialize_grads)
      results[i] = prim::zeros(value_of(inputs[i]).type());
    if (results[i]) results[i] = scope.output(results[i]);
  }
  return results;
}

}  // namespace

void autograd::backward(const Tensors& outputs, const Tensors& grad_outputs,
                        const GradOptions& options, const Tensors& inputs) {
  if (options.is_grads_batched || options.materialize_grads) {
    fail<ValueError>("backward", "is_grads_batched and materialize_grads apply only to grad()");
  }
  Tensors distinct;
  for (const Tensor& input : inputs) {
    bool seen = false;
    for (const Tensor& other : distinct) seen = seen || other.is_same(input);
    if (!seen) distinct.push_back(input);
  }
  Values found = pull_back(outputs, seeds(outputs, grad_outputs, "backward"), distinct, options,
                           inputs.empty(), "backward");
  const GradMode recording(options.create_graph);
  for (std::size_t i = 0; i < distinct.size(); ++i) {
    if (!found[i]) continue;
    GradSlot& slot = distinct[i]._impl()->grad_slot();
    slot.receive(std::move(found[i]));
    if (!distinct[i].is_leaf()) continue;
    const auto listeners = gradient_edge(distinct[i], "backward").node->listeners;
    for (const auto& [index, waiting] : listeners) {
      if (waiting->is_sink() && !dynamic_cast<GradSlot*>(waiting.get())) waiting->receive({});
    }
  }
}

Tensors autograd::grad(const Tensors& outputs, const Tensors& inputs, const Tensors& grad_outputs,
                       const GradOptions& options) {
  const char* const op = "autograd.grad";
  if (inputs.empty()) fail(op, "needs at least one input, got none");
  const Values found =
      options.is_grads_batched
          ? pull_back_batch(outputs, inputs, grad_outputs, options)
          : pull_back(outputs, seeds(outputs, grad_outputs, op), inputs, options, false, op);
  Tensors results = wrap_all(found);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].defined()) continue;
    if (options.materialize_grads) {
      results[i] = finish(prim::full(value_of(inputs[i]).type(), 0),
                          {.requires_grad = options.create_graph});
    } else if (!options.allow_unused) {
      fail(op, "input ", i,
           " appears to not have been used in the graph. Pass allow_unused=True if that is "
           "intended");
    }
  }
  return results;
}

void Tensor::backward(const Tensor& gradient, std::optional<bool> retain_graph,
                      bool create_graph) const {
  autograd::backward({*this}, {gradient},
                     {.retain_graph = retain_graph, .create_graph = create_graph});
}

}  // namespace taper
