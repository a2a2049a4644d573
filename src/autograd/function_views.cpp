#include "autograd/function_views.h"

#include <unordered_map>
#include <unordered_set>

#include "dispatch/deferral.h"
#include "primitives/layout.h"
#include "taper/tensor/modes.h"
#include "transforms/call.h"

namespace taper::detail {
namespace {

// Nothing is recorded in a forward, so detach() means nothing there.
Ref<const ViewStep> without_detaching(const ViewStep* last) {
  Ref<const ViewStep> chain;
  for (const ViewStep* step : steps_from_base(last)) {
    if (&step->primitive != &prim::kStopGradient)
      chain = make_ref<ViewStep>(std::move(chain), step->primitive, step->attrs);
  }
  return chain;
}

}  // namespace

Tensors with_overlapped_bases(const Tensors& outputs, const Tensors& inputs) {
  Tensors all = outputs;
  if (outputs.size() < 2) return all;
  std::unordered_set<const TensorImpl*> seen;
  for (const Tensor& input : inputs) seen.insert(&input._impl()->root());
  for (const Tensor& output : outputs) {
    if (!output._impl()->base) seen.insert(output._impl());
  }
  std::unordered_map<const TensorImpl*, Size> elements;
  for (const Tensor& output : outputs) {
    TensorImpl& base = output._impl()->root();
    if (seen.contains(&base) || !seen.insert(output._impl()).second) continue;
    const auto [total, is_first] = elements.try_emplace(&base, 0);
    total->second += output.numel();
    if (is_first || (total->second - base.value.numel()).lower() <= 0) continue;
    seen.insert(&base);
    all.emplace_back(Ref<TensorImpl>::share(&base));
  }
  return all;
}

std::optional<ReturnedView> find_view(std::size_t o, const Tensors& outputs, const Tensors& inputs,
                                      const Tensors& originals) {
  TensorImpl& output = *outputs[o]._impl();
  output.current();
  const TensorImpl& root = output.root();
  for (const bool is_detached : {false, true}) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!is_detached && &inputs[i]._impl()->root() == &root) {
        if (inputs[i].is_same(originals[i])) return ReturnedView{i, true, true, output.view};
        return ReturnedView{i, true, false, without_detaching(output.view.get())};
      }
      // detach() gives a base of its own on the same elements.
      const Value& input = value_of(inputs[i]);
      if (is_detached && input.dtype() == root.value.dtype() && input.rank() == root.value.rank() &&
          input.innermost().is_same_view(root.value.innermost())) {
        return ReturnedView{i, true, false, output.view};
      }
    }
  }
  for (std::size_t other = 0; output.base && other < outputs.size(); ++other) {
    if (outputs[other]._impl() == &root) return ReturnedView{other, false, false, output.view};
  }
  return std::nullopt;
}

Tensor rebuild_view(const ReturnedView& view, const Tensor& source, Value result,
                    const std::string& function) {
  const Tensor from =
      view.is_from_base ? Tensor(Ref<TensorImpl>::share(&source._impl()->root())) : source;
  const auto follow = [&](const Tensor& first) {
    return view.steps ? view_by_steps(first, view.steps.get())
                      : make_view(first, prim::kReshape, prim::ShapeAttrs{first.shape()});
  };
  // A graph may be differentiated later.
  if (!carries_derivative(result) && !(is_watched() && is_inexact(result.dtype())))
    return follow(carries_derivative(value_of(from)) ? from.detach() : from);
  Tensor tensor;
  {
    const NoGrad silent;
    tensor = follow(from);
  }
  TensorImpl& impl = *tensor._impl();
  if (!impl.base) return wrap(std::move(result));
  impl.view = function_step(impl.view, function);
  impl.view_floor = thread_state().recording_floor;
  impl.value = std::move(result);
  return tensor;
}

}  // namespace taper::detail
