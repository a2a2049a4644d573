#include "taper/autograd/forward_ad.h"

#include <memory>

#include "dispatch/dispatch.h"
#include "primitives/layout.h"
#include "tensor/impl.h"
#include "transforms/forward.h"

namespace taper::autograd::forward_ad {

using namespace detail;

namespace {

// `result` has the elements of `source`. If those have a history, a write to them must join it.
Tensor on_history_of(const Tensor& source, Value result, std::function<Value(const Value&)> apply,
                     std::function<Value(const Value&, const Value&)> undo) {
  const Recorded* recorded = find_recorded(source._impl()->root().value);
  if (!recorded || recorded->edge.node->is_leaf()) return wrap(std::move(result));
  Tensor view = make_view(source, prim::kReshape, prim::ShapeAttrs{source.shape()});
  TensorImpl& impl = *view._impl();
  impl.view = rewrapping_step(impl.view, std::move(apply), std::move(undo));
  impl.value = std::move(result);
  return view;
}

}  // namespace

DualLevel::DualLevel() : outer_(thread_state().dual_level) {
  ThreadState& state = thread_state();
  const int64_t level = (state.transform ? state.transform->level() : 0) + 2;
  if (outer_ && outer_->level() == level) {
    fail("dual_level", "a level is already open. For higher derivatives, nest func.jvp instead");
  }
  level_ = make_ref<Forward>(level);
  state.dual_level = level_.get();
}

DualLevel::~DualLevel() {
  thread_state().dual_level = outer_;
  level_->close();
  static_cast<Forward&>(*level_).at_nodes.clear();
}

Tensor make_dual(const Tensor& primal, const Tensor& tangent) {
  auto* level = static_cast<Forward*>(thread_state().dual_level);
  if (!level) fail("make_dual", "needs an open level. Call it inside dual_level()");
  const Value& value = without_closed_wrappers(value_of(primal));
  const Value direction =
      without_closed_wrappers(check_tangent(value_of(tangent), value.type(), "make_dual"));
  const int64_t highest = std::max(value.level(), direction.level());
  if (highest == level->level())
    fail("make_dual", "got a primal or a tangent that already has a tangent");
  if (highest > level->level()) {
    fail("make_dual",
         "got a tensor of a transform that started after dual_level(). Open the level ",
         "inside the transformed function, or use func.jvp");
  }
  const auto held = Ref<Forward>::share(level);
  const auto present = std::make_shared<Value>(direction);
  return on_history_of(
      primal, level->dual(value, direction),
      [=](const Value& whole) {
        return held->is_open() ? held->dual(held->primal(whole), *present) : whole;
      },
      [=](const Value& whole, const Value& part) {
        *present = held->tangent(part);
        return held->dual(held->primal(part), held->tangent(whole));
      });
}

UnpackedDual unpack_dual(const Tensor& tensor) {
  auto* level = static_cast<Forward*>(thread_state().dual_level);
  const Value& value = without_closed_wrappers(value_of(tensor));
  if (!level || value.level() < level->level()) return {tensor, {}};
  if (value.level() > level->level()) {
    fail("unpack_dual", "got a tensor of a transform that started after dual_level(). Unpack the ",
         "transform's result instead");
  }
  const auto held = Ref<Forward>::share(level);
  const Tensor primal = on_history_of(
      tensor, level->primal(value), [=](const Value& whole) { return held->primal(whole); },
      [=](const Value& whole, const Value& part) {
        return held->owns(part) ? part : held->dual(part, held->tangent(whole));
      });
  return {primal, wrap(level->tangent(value))};
}

}  // namespace taper::autograd::forward_ad
