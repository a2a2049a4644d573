#include "export/whole_capture.h"

#include "dispatch/deferral.h"
#include "primitives/layout.h"
#include "tensor/access.h"

namespace taper::detail::exporting {
namespace {

CapturedGraph with_own_results(const char* op,
                               const std::function<Tensors(const Tensors&)>& function,
                               const Tensors& examples, const CaptureOptions& options) {
  if (!function) fail<ValueError>(op, "needs a function, and got an empty one");
  if (thread_state().transform || is_watched())
    fail(op, "cannot run inside a transform or a trace. Give it the transformed function");
  const auto copying = [&](const Tensors& arguments) {
    Tensors results = function(arguments);
    for (Tensor& result : results) {
      if (!result.defined()) fail<ValueError>(op, "needs defined tensors as results");
      result = wrap(prim::copy(value_of(result), range(0, result.dim())));
    }
    return results;
  };
  return capture(copying, examples, options);
}

}  // namespace

WholeCapture::WholeCapture(const char* op, const std::function<Tensors(const Tensors&)>& function,
                           const Tensors& examples, const CaptureOptions& options)
    : CapturedParts(with_own_results(op, function, examples, options)),
      result_count(call->outputs().recipes().size()) {
  if (!call->effects().assignments().empty()) {
    fail(op, "the function sets the .grad, the .data or the shape of a tensor from outside. ",
         "Return gradients, as func.grad does, and leave the rest to the caller");
  }
  for (const LiftedInput& input : call->guards().inputs()) {
    if (input.source.kind == Source::kGrad)
      fail(op, "the function reads a .grad. Pass the gradient as an argument");
  }
  if (!call->guards().overlaps().empty())
    fail(op, "the function writes to a tensor that shares memory with another");
  std::vector<int> outputs;
  for (const Outputs::Recipe& recipe : call->outputs().recipes())
    outputs.push_back(graph.outputs[recipe.index]);
  for (const Effects::Write& write : call->effects().writes())
    outputs.push_back(graph.outputs[write.output]);
  graph.outputs = std::move(outputs);
  remove_dead_nodes(graph);
}

}  // namespace taper::detail::exporting
