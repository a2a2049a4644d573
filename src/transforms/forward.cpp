#include "transforms/forward.h"

#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "transforms/call.h"

namespace taper::detail {
namespace {

class Dual final : public Wrapper {
 public:
  Dual(Ref<Interpreter> forward, const Value& primal, Value tangent)
      : Wrapper(std::move(forward), primal, primal.layout()), tangent_(std::move(tangent)) {}
  Value rewrap(Value other) const override {
    return Value(make_ref<Dual>(interpreter, other, tangent_));
  }
  const Value* companion() const override { return &tangent_; }

 private:
  Value tangent_;
};

}  // namespace

Value fit_tangent(const Value& tangent, const Type& output, const char* op) {
  Value fitted = prim::convert(tangent, output.dtype);
  if (fitted.device() != output.device) fitted = prim::transfer(fitted, output.device);
  if (known_equal(fitted.shape(), output.shape)) return fitted;
  if (!is_expandable_to(fitted.shape(), output.shape, op)) {
    fail(op, "gave a tangent of shape ", fitted.shape(), " for an output of shape ", output.shape);
  }
  return prim::broadcast(fitted, output.shape);
}

Value Forward::dual(const Value& primal, const Value& tangent) {
  return tangent ? Value(make_ref<Dual>(Ref<Interpreter>::share(this), primal, tangent)) : primal;
}

Values Forward::process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  // Successive forward_ad levels share a number, so a closed one's wrapper can arrive here.
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!owns(inputs[i]) || inputs[i].wrapper()->interpreter.get() == this) continue;
    if (inputs[i].wrapper()->interpreter->is_open()) {
      fail(primitive.name(), "got dual tensors from the dual levels of two threads");
    }
    Values open(inputs.begin(), inputs.end());
    open[i] = inputs[i].wrapper()->inner;
    return process(primitive, open, attrs);
  }
  const Callable* callable = callable_of(primitive, attrs);
  if (callable && !callable->has_derivative()) return callable->body(inputs);
  Values primals;
  Values tangents;
  Mask needs;
  for (const Value& input : inputs) {
    primals.push_back(primal(input));
    tangents.push_back(tangent(input));
    needs.push_back(owns(input));
  }
  Values outputs = bind(primitive, primals, attrs);
  const auto tracked = [&](std::size_t i) {
    return is_inexact(outputs[i].dtype()) && (!callable || callable->is_differentiable(i));
  };
  bool any = false;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    check_not_captured(*this, outputs[i], primitive, attrs);
    any = any || tracked(i);
  }
  if (!any || !primitive.is_differentiable()) return outputs;

  Values pushed = primitive.jvp(ValueSite(primals, outputs, attrs, needs), tangents);
  pushed.resize(outputs.size());
  const Recorded* recorded = nullptr;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!recorded && is_dual_level(*this)) recorded = as_recorded(outputs[i]);
    pushed[i] = pushed[i] && tracked(i)
                    ? fit_tangent(pushed[i], outputs[i].type(), primitive.name())
                    : Value();
    outputs[i] = dual(outputs[i], pushed[i]);
  }
  if (recorded && recorded->edge.node->primitive == &primitive) {
    const Ref<Node>& node = recorded->edge.node;
    at_nodes.try_emplace(node.get(),
                         DualTangents{node, this, std::move(tangents), std::move(pushed)});
  }
  return outputs;
}

const DualTangents* dual_tangents_of(const Node& node) {
  const auto* level = static_cast<const Forward*>(thread_state().dual_level);
  if (!level) return nullptr;
  const auto found = level->at_nodes.find(&node);
  return found == level->at_nodes.end() ? nullptr : &found->second;
}

Value check_tangent(const Value& tangent, const Type& primal, Piece op) {
  if (!is_inexact(primal.dtype) || !is_inexact(tangent.dtype()) ||
      !can_cast(tangent.dtype(), primal.dtype)) {
    fail<ValueError>(op, "needs a floating-point or complex primal and a tangent of its kind, got ",
                     primal.dtype, " and ", tangent.dtype());
  }
  if (!require_equal(primal.shape, tangent.shape(), op)) {
    fail(op, "a primal of shape ", primal.shape, " needs a tangent of that shape, got ",
         tangent.shape());
  }
  if (tangent.device() != primal.device) {
    fail(op, "a primal on ", primal.device, " needs a tangent on that device, got ",
         tangent.device());
  }
  return prim::convert(tangent, primal.dtype);
}

ForwardScope::ForwardScope() : TransformScope(make_ref<Forward>(next_level())) {}

Value ForwardScope::input(const Value& primal, const Value& tangent) {
  return forward().dual(without_closed_wrappers(primal), tangent);
}

}  // namespace taper::detail
