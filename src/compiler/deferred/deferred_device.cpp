#include "compiler/deferred/deferred_device.h"

#include "primitives/layout.h"

namespace taper::detail {

Values DeferredDevice::defer_primitive(const Primitive& primitive, Inputs inputs,
                                       const Attrs& attrs) {
  Values operands(inputs.begin(), inputs.end());
  for (Value& operand : operands) {
    if (operand.device().is_cpu() && !operand.is_literal())
      operand = copy_of_cpu_operand(operand, primitive);
  }
  // A flush lets other threads run, which must not come between the halves of `x += 1`.
  const bool is_write = &primitive == &prim::kWrite;
  if (!is_write) flush_if_full();
  Values outputs;
  {
    const Lock lock(*this);
    for (const Value& operand : operands) check_not_lost(operand, primitive.name());
    const ScopedValue observer(thread_state().size_observer, this);
    outputs = add(primitive, operands, attrs);
  }
  if (is_write) flush_if_full();
  return outputs;
}

void DeferredDevice::check_not_lost(const Value& value, const char* op) const {
  if (value.has_data() || is_pending(value)) return;
  auto* failure = dynamic_cast<Failure*>(value.storage()->annotation.get());
  if (failure && !std::exchange(failure->is_reported, true)) std::rethrow_exception(failure->error);
  fail(op, "this ", value.device(), " tensor (", value.type(), ") has no elements, because ",
       failure ? "an operator that it depends on raised an error" : "it is fake");
}

Value DeferredDevice::contiguous_copy(const Value& host) {
  return execute(prim::kCopy, {&host, 1}, prim::AxesAttrs{range(0, host.rank())})[0];
}

Value DeferredDevice::copy_of_cpu_operand(const Value& value, const Primitive& primitive) {
  if (!value.has_data())
    fail(primitive.name(), "cannot move a fake tensor (", value.type(), ") to another device");
  return contiguous_copy(value);
}

void DeferredDevice::defer(const SizeCondition& condition, const std::string& op) {
  const Lock lock(*this);
  PendingGraph::defer(condition, op);
}

void DeferredDevice::flush_if_full() {
  const Lock lock(*this);
  if (is_full()) flush();
}

}  // namespace taper::detail
