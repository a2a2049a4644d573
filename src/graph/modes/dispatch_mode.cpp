#include <algorithm>
#include <cstring>

#include "core/thread_state.h"
#include "dispatch/deferral.h"
#include "graph/modes/mode_frame.h"
#include "graph/trace/tracer.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "tensor/access.h"
#include "transforms/call.h"

namespace taper {
namespace detail {
namespace {

// A literal must not become a tensor, and the modes outside must not see it being copied.
Tensor shown(const Value& value) {
  if (!value.is_literal()) return wrap(value);
  const Value copy = host_value(value.layout());
  std::memcpy(copy.bytes(), value.bytes(), itemsize(value.dtype()));
  return wrap(copy);
}

Value plain_value(const Tensor& tensor, const char* op) {
  const Value& value = without_closed_wrappers(value_of(tensor));
  if (!value.is_plain()) {
    fail<TypeError>(op, "a dispatch mode works beneath autograd and the transforms, and got a ",
                    "tensor that belongs to one of them. detach() it");
  }
  return value;
}

// Callers count on the shape rule's strides, and on new outputs having memory of their own.
Value conform(Value output, const Value& expected, Inputs inputs) {
  bool must_copy = !Value(expected.layout(), output.storage()).is_same_view(output);
  for (const Value& input : inputs) {
    if (expected.storage() == input.storage()) return output;
    must_copy = must_copy || output.storage() == input.storage();
  }
  return must_copy ? prim::copy(output, stride_order(expected.shape(), expected.strides()))
                   : output;
}

Values body_under(Mode& mode, const Callable& callable, Inputs inputs) {
  const ScopedValue depth(thread_state().handler_depth, thread_state().handler_depth + 1);
  const ScopedValue here(thread_state().mode, &mode);
  return callable.body(inputs);
}

bool passes_primitives_to_a_tracer(const Mode& mode) {
  for (const Mode* each = &mode; each; each = each->parent) {
    const auto* frame = dynamic_cast<const ModeFrame*>(each);
    if (frame && frame->is_last()) return false;
    if (each != &mode && dynamic_cast<const Tracer*>(each)) return true;
  }
  return false;
}

// A call as the tracer beneath a mode gets it: with its own rules, and with a body that the mode
// sees. A replay has no mode, and runs the original again for what the rules need.
class WatchedCall final : public Callable {
 public:
  explicit WatchedCall(const Callable& original)
      : original_(Ref<const Callable>::share(&original)) {}

  // The mode may have changed the results. Copies that leak from the body are computed as they were
  // traced, so the elements come from those and only the derivative comes from the call.
  static Values trace(Mode& mode, const Callable& original, Inputs inputs) {
    const auto watched = make_ref<WatchedCall>(original);
    const ScopedValue watching(watched->mode_, &mode);
    Values outputs = call(watched, inputs);
    const Values copies = std::exchange(watched->copies_, {});
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!copies[i]) continue;
      const bool has_derivative = is_inexact(outputs[i].dtype()) && original.is_differentiable(i);
      outputs[i] = has_derivative ? detached_write(outputs[i], copies[i]) : copies[i];
    }
    return outputs;
  }

  Values body(Inputs inputs) const override {
    if (!mode_) return original_->body(inputs);
    Values outputs = body_under(*mode_, *original_, inputs);
    for (const Value& output : outputs) {
      const auto aliases = [&](const Value& input) {
        return input.storage() == output.innermost().storage();
      };
      const bool is_new = output.is_plain() && std::none_of(inputs.begin(), inputs.end(), aliases);
      copies_.push_back(is_new ? prim::copy(output) : Value());
    }
    return outputs;
  }

  Ref<const Callable> renewed() const override { return original_->renewed(); }
  std::string describe() const override { return original_->describe(); }
  bool has_jvp() const override { return original_->has_jvp(); }
  bool has_vjp() const override { return original_->has_vjp(); }
  bool is_differentiable(std::size_t i) const override { return original_->is_differentiable(i); }
  Values jvp(const Site& site, Inputs tangents) const override {
    return original_->jvp(site, tangents);
  }
  Values vjp(const Site& site, Inputs cotangents) const override {
    return original_->vjp(site, cotangents);
  }

 private:
  Ref<const Callable> original_;
  Mode* mode_ = nullptr;
  mutable Values copies_;
};

class DispatchFrame final : public ModeFrame {
 public:
  explicit DispatchFrame(DispatchMode& mode) : mode_(mode) {}

  bool keeps_calls() const override { return true; }

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    if (&primitive == &kCall) return run_body_under(*this, inputs, attrs);
    const Values expected = execute_without_data(primitive, inputs, attrs);
    const Tensors given = ask(primitive, inputs, attrs);
    const char* op = primitive.name();
    if (given.size() != expected.size()) {
      fail(op, "has ", expected.size(), " outputs, and a dispatch mode gave ", given.size());
    }
    Values outputs;
    for (std::size_t i = 0; i < given.size(); ++i) {
      Value output = plain_value(given[i], op);
      const Value& wanted = expected[i];
      // Each run of bind_size makes a symbol of its own.
      const bool is_size = &primitive == &prim::kBindSize && output.rank() == wanted.rank();
      if (output.dtype() != wanted.dtype() || output.device() != wanted.device() ||
          !(is_size || require_equal(output.shape(), wanted.shape(), op))) {
        fail(op, "output ", i, " must be ", wanted.type(), " on ", wanted.device(),
             ", and a dispatch mode gave ", output.type(), " on ", output.device());
      }
      outputs.push_back(is_size ? output : conform(std::move(output), wanted, inputs));
    }
    return outputs;
  }

 private:
  Tensors ask(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
    ThreadState& state = thread_state();
    const ScopedValue depth(state.handler_depth, state.handler_depth + 1);
    const ScopedValue transform(state.transform, nullptr);
    const ScopedValue hooks(state.saved_value_hooks, nullptr);
    const Autocast off(inputs.empty() ? attrs.device() : inputs[0].device(), bfloat16, false);
    Tensors tensors;
    for (const Value& input : inputs) tensors.push_back(shown(input));
    return mode_.dispatch(PrimitiveCall(primitive, attrs, tensors), tensors);
  }

  DispatchMode& mode_;
};

}  // namespace

Values run_body_under(Mode& mode, Inputs inputs, const Attrs& attrs) {
  const auto& callable = attrs.as<Callable>();
  // A graph may be differentiated later, and must then have the call's own rule.
  if (callable.has_derivative() && passes_primitives_to_a_tracer(mode))
    return WatchedCall::trace(mode, callable, inputs);
  return body_under(mode, callable, inputs);
}

bool is_fused_call(const Primitive& primitive, const Attrs& attrs) {
  const Callable* callable = callable_of(primitive, attrs);
  return callable && callable->kernel();
}

}  // namespace detail

using namespace detail;

WithMode::WithMode(AnyMode& mode) : frame_(mode._make_frame()) {
  Mode** link = &thread_state().mode;
  // The mode may outlast a deferred call, the rest of which therefore runs in eager.
  if (*link == thread_state().deferring_mode) *link = nullptr;
  while (frame_->is_last()) {
    auto* passing = dynamic_cast<ModeFrame*>(*link);
    if (!passing || passing->is_last()) break;
    link = &passing->parent;
  }
  frame_->link = link;
  frame_->parent = frame_->first_parent = std::exchange(*link, frame_.get());
  frame_->innermost = thread_state().mode;
  frame_->handler_depth = thread_state().handler_depth;
}

WithMode::~WithMode() { *frame_->link = frame_->parent; }

bool WithMode::_is_innermost() const {
  return thread_state().mode == frame_->innermost &&
         thread_state().handler_depth == frame_->handler_depth && *frame_->link == frame_.get() &&
         frame_->parent == frame_->first_parent;
}

struct PrimitiveCall::State {
  const Primitive& primitive;
  Attrs attrs;
  std::vector<Type> types;
};

PrimitiveCall::PrimitiveCall(const Primitive& primitive, const Attrs& attrs,
                             const Tensors& inputs) {
  std::vector<Type> types;
  for (const Tensor& input : inputs) types.push_back(value_of(input).type());
  state_ = std::make_shared<State>(State{primitive, attrs, std::move(types)});
}

std::string PrimitiveCall::name() const { return state_->primitive.name(); }
std::string PrimitiveCall::attributes() const { return state_->attrs.describe(); }

Tensors PrimitiveCall::operator()(const Tensors& inputs) const {
  const auto& [primitive, attrs, types] = *state_;
  const char* op = primitive.name();
  if (inputs.size() != types.size()) {
    fail<TypeError>(op, "needs ", types.size(), " inputs, got ", inputs.size());
  }
  // Shape rules trust the operators above them, so the inputs may differ only in harmless ways.
  Values values;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Value value = plain_value(inputs[i], op);
    bool suits = value.dtype() == types[i].dtype ||
                 (is_floating_point(value.dtype()) && is_floating_point(types[i].dtype));
    for (std::size_t j = 0; j < i; ++j) {
      suits = suits && (types[j].dtype != types[i].dtype || values[j].dtype() == value.dtype());
    }
    if (!suits || !require_equal(value.shape(), types[i].shape, op)) {
      fail(op, "input ", i, " was ", types[i], ", and a dispatch mode passed ", value.type(),
           ". Only the precision may change, and for all inputs alike");
    }
    values.push_back(value);
  }
  if (&primitive == &prim::kWrite && values[0].storage() == values[1].storage()) {
    values[1] = prim::copy(values[1]);
  }
  return wrap_all(bind(primitive, values, attrs));
}

std::unique_ptr<ModeFrame> DispatchMode::_make_frame() {
  return std::make_unique<DispatchFrame>(*this);
}

}  // namespace taper
