#include "transforms/tape.h"

#include <atomic>
#include <cctype>

#include "profiler/span.h"
#include "transforms/call.h"
#include "transforms/forward.h"

namespace taper::detail {
namespace {
std::atomic<int64_t> last_sequence{0};
}

Node::Node(Ref<Interpreter> tape)
    : tape(std::move(tape)), sequence(last_sequence.fetch_add(1, std::memory_order_relaxed)) {}

void Node::release_saved() {
  const auto release = [&](Slot& slot) {
    released = released || slot.saved || slot.packed;
    slot.saved = {};
    slot.packed = {};
  };
  for (Slot& slot : inputs) release(slot);
  for (Slot& slot : outputs) release(slot);
}

std::string to_string(const Node& node) {
  if (node.is_leaf()) return "AccumulateGrad";
  const Callable* callable = callable_of(*node.primitive, node.attrs);
  std::string name;
  bool capital = true;
  for (const char letter : callable ? callable->describe() : node.primitive->name()) {
    if (letter != '_') name += capital ? static_cast<char>(std::toupper(letter)) : letter;
    capital = letter == '_';
  }
  return name + "Backward";
}

Recorded::Recorded(Value inner, Edge edge)
    : Wrapper(edge.node->tape, inner, inner.layout()), edge(std::move(edge)) {}

Value Recorded::rewrap(Value other) const {
  return Value(make_ref<Recorded>(std::move(other), edge));
}

const Recorded* as_recorded(const Value& value) {
  const Wrapper* wrapper = value.wrapper();
  const bool recorded = wrapper && wrapper->interpreter->kind() == Interpreter::Kind::kReverse;
  return recorded ? static_cast<const Recorded*>(wrapper) : nullptr;
}

const Recorded* find_recorded(const Value& value) {
  for (const Value* at = &value; !at->is_plain(); at = &at->wrapper()->inner) {
    const Interpreter& interpreter = *at->wrapper()->interpreter;
    if (interpreter.is_open() && !is_dual_level(interpreter)) return as_recorded(*at);
  }
  return nullptr;
}

void Tape::save(Node::Slot& slot, const Value& value) const {
  ThreadState& state = thread_state();
  if (SavedValueHooks* hooks = state.saved_value_hooks; hooks && !value.is_literal()) {
    const ScopedValue without(state.saved_value_hooks, nullptr);
    slot.packed = hooks->pack(value, *this);
    if (slot.packed) return;
  }
  slot.saved = value;
  slot.version = value.innermost().storage()->version;
}

Values Tape::process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  const bool records = is_recording() && primitive.is_differentiable();
  const Callable* callable = callable_of(primitive, attrs);
  if (records && callable && !callable->has_derivative()) return callable->body(inputs);
  Values inner;
  for (const Value& input : inputs) inner.push_back(owns(input) ? input.wrapper()->inner : input);
  if (!records) return bind(primitive, inner, attrs);
  // During a long kernel, another thread may give the inputs' tensors new values.
  const Values held(inputs.begin(), inputs.end());
  Values outputs = bind(primitive, inner, attrs);
  record(primitive, held, inner, outputs, attrs);
  return outputs;
}

void Tape::record(const Primitive& primitive, Inputs inputs, Inputs inner, Values& outputs,
                  const Attrs& attrs) {
  const Callable* callable = callable_of(primitive, attrs);
  const auto tracked = [&](std::size_t i) {
    return is_inexact(outputs[i].dtype()) && (!callable || callable->is_differentiable(i));
  };
  bool any = false;
  for (std::size_t i = 0; i < outputs.size(); ++i) any = any || tracked(i);
  if (!any) return;

  auto node = make_ref<Node>(Ref<Interpreter>::share(this));
  node->primitive = &primitive;
  node->attrs = attrs;
  node->origin = thread_state().operator_name;
  if (is_profiling()) note_node(node->sequence);
  Mask needs;
  for (const Value& input : inputs) needs.push_back(owns(input));
  node->inputs.reserve(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    node->inputs.push_back({inputs[i].type()});
    if (needs[i]) node->inputs[i].edge = as_recorded(inputs[i])->edge;
    if (primitive.reads_input(i, needs, attrs)) save(node->inputs[i], inner[i]);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    check_not_captured(*this, outputs[i], primitive, attrs);
    node->outputs.push_back({outputs[i].type()});
    if (primitive.reads_output(i, needs, attrs)) save(node->outputs[i], outputs[i]);
    if (tracked(i)) {
      outputs[i] =
          Value(make_ref<Recorded>(std::move(outputs[i]), Edge{node, static_cast<int>(i)}));
    }
  }
}

Value Tape::leaf(const Value& value) {
  auto node = make_ref<Node>(Ref<Interpreter>::share(this));
  node->outputs.push_back({value.type()});
  return Value(make_ref<Recorded>(value, Edge{std::move(node), 0}));
}

Tape& tape_inside(Interpreter* transform) {
  static Tape* const eager = new Tape(kEagerTapeLevel);
  if (!transform) return *eager;
  if (transform->kind() == Interpreter::Kind::kReverse) return static_cast<Tape&>(*transform);
  if (!transform->inner_tape) transform->inner_tape = make_ref<Tape>(transform->level() + 1);
  return static_cast<Tape&>(*transform->inner_tape);
}

}  // namespace taper::detail
