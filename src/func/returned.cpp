#include "func/returned.h"

#include <unordered_map>

#include "ops/common.h"
#include "primitives/window.h"

namespace taper::detail::flat {
namespace {

// The other steps hold values of the transform, or derivatives of their own.
bool can_be_taken_outside(const ViewStep* step) {
  for (; step && !step->is_layout_only; step = step->parent.get()) {
    if (step->is_gathered || &step->primitive == &prim::kStopGradient) return false;
  }
  return true;
}

// The step, for each example along the first dimension.
Tensor view_of_batch(const Tensor& batch, const ViewStep& step) {
  const Size& size = batch.shape()[0];
  Attrs attrs = step.attrs;
  Tensor whole = batch;
  if (&step.primitive == &prim::kSlice) {
    attrs = prim::batched(attrs.as<prim::Window>(), size);
  } else if (&step.primitive == &prim::kPermute) {
    auto order = prim::with_shifted_axes<prim::AxesAttrs>(attrs);
    order.axes.insert_at(0, 0);
    attrs = order;
  } else if (&step.primitive != &prim::kBitcast) {
    const Shape shape = prepend(size, attrs.as<prim::ShapeAttrs>().shape);
    while (&step.primitive == &prim::kBroadcast && whole.dim() < shape.ssize())
      whole = unsqueeze(whole, 1);
    attrs = prim::ShapeAttrs{shape};
  }
  return make_view(whole, step.primitive, std::move(attrs));
}

}  // namespace

Returned::Returned(const Tensors& results, const Arguments& arguments,
                   const std::function<Outside(const Value&)>& leave,
                   std::span<const std::optional<int64_t>> in_dims)
    : arguments_(arguments.outers()) {
  struct Family {
    int size = 0;
    std::optional<std::size_t> base;
  };
  std::unordered_map<const TensorImpl*, Family> families;
  for (const Tensor& result : results) {
    result._impl()->current();
    if (results.size() > 1) ++families[&result._impl()->root()].size;
  }
  const int64_t level = thread_state().transform->level();
  for (const Tensor& result : results) {
    TensorImpl& impl = *result._impl();
    TensorImpl& root = impl.root();
    const bool has_steps = can_be_taken_outside(impl.view.get());
    const int64_t floor = impl.base ? impl.view_floor : 0;
    const std::optional<std::size_t> argument = arguments.find(root);
    results_.push_back({bases_.size()});
    if (argument && has_steps) {
      results_.back() = {bases_.size(), impl.view, floor};
      bases_.push_back({{{}, in_dims.empty() ? std::nullopt : in_dims[*argument]},
                        arguments.outers()[*argument]});
    } else if (arguments.is_outside(root) &&
               (impl.value.level() < level || (has_steps && root.is_functional()))) {
      bases_.push_back({{}, result});
    } else if (results.size() > 1 && families[&root].size > 1 && has_steps) {
      std::optional<std::size_t>& base = families[&root].base;
      if (!base) {
        base = bases_.size();
        bases_.push_back({leave(root.value)});
      }
      results_.back() = {*base, impl.view, floor};
    } else {
      bases_.push_back({leave(impl.value)});
    }
  }
}

Tensor Returned::tensor(std::size_t i) {
  const Result& result = results_[i];
  Base& base = bases_[result.base];
  const bool is_callers = !base.outside.value;
  if (!base.tensor.defined()) {
    // A write to it would change that argument's elements, and leave its history.
    const auto is_beneath = [&](const Tensor& argument) {
      const Value& value = value_of(argument);
      return !value.is_plain() && !argument._impl()->root().is_functional() &&
             value.innermost().storage() == base.outside.value.innermost().storage();
    };
    const bool aliases = std::any_of(arguments_.begin(), arguments_.end(), is_beneath);
    base.tensor = wrap(aliases ? prim::copy(base.outside.value) : base.outside.value);
  }
  int64_t& floor = thread_state().recording_floor;
  const ScopedValue recording(floor, std::max(is_callers ? floor : 0, result.view_floor));
  const std::optional<int64_t> axis = base.outside.batch_axis;
  if (!axis) return view_by_steps(base.tensor, result.steps.get());
  Tensor view = *axis == 0 ? base.tensor : movedim(base.tensor, {*axis}, {0});
  for (const ViewStep* step : steps_from_base(result.steps.get()))
    view = view_of_batch(view, *step);
  return view;
}

}  // namespace taper::detail::flat
