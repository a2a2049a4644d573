#include "taper/autograd/forward_ad.h"

#include "program/dispatch.h"
#include "tensor/access.h"
#include "transforms/forward.h"

namespace taper::autograd::forward_ad {

using namespace detail;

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
  return wrap(level->dual(value, direction));
}

UnpackedDual unpack_dual(const Tensor& tensor) {
  const auto* level = static_cast<const Forward*>(thread_state().dual_level);
  const Value& value = without_closed_wrappers(value_of(tensor));
  if (!level || value.level() < level->level()) return {tensor, {}};
  if (value.level() > level->level()) {
    fail("unpack_dual", "got a tensor of a transform that started after dual_level(). Unpack the ",
         "transform's result instead");
  }
  return {wrap(level->primal(value)), wrap(level->tangent(value))};
}

}  // namespace taper::autograd::forward_ad
