// cond and switch, from the user's functions to the primitive.
#include "control/checks.h"
#include "dispatch/deferral.h"
#include "ops/common.h"
#include "primitives/check.h"

namespace taper::detail::flat {
namespace {

using namespace control;

Tensors with_own_memory(Inputs values) {
  Tensors tensors;
  for (const Value& value : values)
    tensors.push_back(wrap(prim::copy(value, range(0, value.rank()))));
  return tensors;
}

int64_t read_index(const char* op, const Value& index) { return *read(index, op).data<int64_t>(); }

// All are traced, so that a fault in one shows whichever is taken.
Tensors branch(const char* op, const Value& index, std::span<const BodyFunction> functions) {
  std::vector<UserBody> bodies;
  for (const BodyFunction& function : functions) {
    std::optional<UserBody> body = trace_if_pure(op, function, {});
    if (!body && !is_mapped(index) && can_follow(index))
      return with_own_memory(values_of(functions[read_index(op, index)].call({})));
    bodies.push_back(body ? std::move(*body) : trace_function(op, function, {}));
    check_results(op, function, result_types(bodies.back().graph), result_types(bodies[0].graph),
                  "needs branches whose results have the same shapes and dtypes");
  }
  const KeyBlocks keys(bodies);
  const Values blocks = keys.draw();
  std::vector<TracedBody> branches;
  for (UserBody& body : bodies) {
    Values captured = keys.split(blocks, body);
    captured.append(body.captured);
    branches.push_back({std::move(body.graph), std::move(captured)});
  }
  const Value& plain = index.innermost();
  if (is_watched() || is_mapped(index) || !plain.device().is_cpu() || !has_elements(plain))
    return wrap_all(bind_cond(index, {}, std::move(branches)));
  TracedBody& taken = branches[read_index(op, index)];
  return with_own_memory(Body(std::move(taken.graph)).replay(taken.captured));
}

}  // namespace

Tensors cond(const Tensor& predicate, const BodyFunction& if_true, const BodyFunction& if_false) {
  const BodyFunction branches[] = {if_true, if_false};
  return branch("cond", prim::convert(~as_predicate("cond", value_of(predicate)), int64), branches);
}

Tensors switch_(const Tensor& index, const std::vector<BodyFunction>& branches) {
  if (branches.empty()) fail<ValueError>("switch", "needs at least one branch, got none");
  if (is_inexact(index.dtype()) || !require_equal(index.numel(), 1, "switch"))
    fail("switch", "needs an index that is one integer, got ", value_of(index).type());
  const Tensor position = reshape(index, {}).to(int64);
  const int64_t count = std::ssize(branches);
  prim::check(value_of(ge(position, 0) & lt(position, count)), ErrorKind::kIndex, "switch",
              text("needs an index from 0 to ", count - 1, ", got {}"), value_of(position));
  return branch("switch", value_of(position), branches);
}

}  // namespace taper::detail::flat
