#include "compiler/compiled_call.h"

#include <algorithm>

#include "core/generator_state.h"
#include "primitives/create.h"
#include "primitives/layout.h"
#include "taper/tensor/modes.h"
#include "transforms/call.h"
#include "transforms/wrappers.h"

namespace taper::detail {
namespace {

using Place = CompiledCall::Place;
using Recipe = CompiledCall::Recipe;

std::string name_of(const Place& place, const CompiledCall& call) {
  if (place.kind == Place::kArgument) return text("tensor argument ", place.index);
  if (place.kind == Place::kCaptured) return "a captured tensor";
  return "the .grad of " + name_of(call.ports[place.index].place, call);
}

std::string describe(const Layout& layout) {
  return text(static_cast<const Type&>(layout), " on ", layout.device, " with strides ",
              layout.strides);
}

bool fits(const Shape& listed, const Shape& real, const SizeBindings& sizes) {
  for (std::size_t axis = 0; axis < listed.size(); ++axis) {
    const Size& size = listed[axis];
    if (real[axis].is_symbolic()) return false;
    if (!size.is_symbolic()) {
      if (!real[axis].is(size.concrete())) return false;
    } else if (!known_equal(sizes.substitute(size), real[axis])) {
      return false;
    }
  }
  return true;
}

bool fits(const Layout& listed, const Layout& real, SizeBindings& sizes) {
  if (listed.dtype != real.dtype || listed.device != real.device ||
      listed.shape.size() != real.shape.size()) {
    return false;
  }
  for (std::size_t axis = 0; axis < listed.shape.size(); ++axis) {
    if (!listed.shape[axis].is_symbolic()) continue;
    if (real.shape[axis].is_symbolic() || real.shape[axis] < 2) return false;
    sizes.bind(listed.shape[axis], real.shape[axis]);
  }
  return fits(listed.shape, real.shape, sizes) && fits(listed.strides, real.strides, sizes);
}

// The program gives each output memory of its own, if it likes. Eager's shares the anchor's.
Value sharing_memory(const Value& output, const Value& anchor, const Recipe& recipe,
                     const SizeBindings& sizes) {
  if (is_transformed(output) || is_transformed(anchor)) return output;
  Layout layout = substitute(recipe.layout, sizes);
  const Size first = anchor.layout().offset * itemsize(anchor.dtype());
  layout.offset = (first + sizes.substitute(recipe.bytes_apart)) / itemsize(layout.dtype);
  return over_memory(output, Value(std::move(layout), anchor.innermost().storage()));
}

// Its history is a node whose saved values are gone, as they are in eager.
Value with_spent_history(const Value& output) {
  struct Spent final : Callable {
    std::string describe() const override { return "CompiledFunction"; }
    Values body(Inputs inputs) const override { return {inputs[0]}; }
    bool has_vjp() const override { return true; }
    Values vjp(const Site& site, Inputs) const override { return {site.input(0)}; }
  };
  if (is_transformed(output)) return output;
  const Value& plain = output.innermost();
  auto node = make_ref<Node>(Ref<Interpreter>::share(&tape_inside(nullptr)));
  node->primitive = &kCall;
  node->attrs.payload = make_ref<Spent>();
  node->inputs.push_back({plain.type(), as_recorded(tape_inside(nullptr).leaf(plain))->edge});
  node->outputs.push_back({plain.type()});
  node->released = true;
  return Value(make_ref<Recorded>(plain, Edge{std::move(node), 0}));
}

bool may_share_memory(const PortTensors& tensors, bool has_writes) {
  SmallVector<const Storage*, 32> storages;
  int exported = 0;
  for (const Tensor& tensor : tensors) {
    storages.push_back(value_of(tensor).innermost().storage().get());
    exported += storages.back()->exported;
  }
  std::sort(storages.begin(), storages.end());
  return (has_writes && exported > 1) ||
         std::adjacent_find(storages.begin(), storages.end()) != storages.end();
}

}  // namespace

CallSettings CallSettings::current() {
  const ThreadState& state = thread_state();
  const AutocastState* autocast = state.autocast;
  return {state.recording_floor != kNoLevel,
          state.inference,
          get_default_dtype(),
          {autocast[0], autocast[1], autocast[2], autocast[3]}};
}

CompiledCall::History history_of(const Value& value) {
  using History = CompiledCall::History;
  const Recorded* recorded = value.is_plain() ? nullptr : find_recorded(value);
  if (!recorded) return History::kNone;
  return !is_transformed(value) && recorded->edge.node->is_leaf() ? History::kLeaf
                                                                  : History::kOther;
}

bool is_transformed(const Value& value) {
  return value.level() > kEagerTapeLevel &&
         without_closed_wrappers(value).level() > kEagerTapeLevel;
}

void DrawUndo::before_draw(const Attrs& draw) {
  offsets_.push_back({draw.payload, draw.payload_as<GeneratorState>().advance(0)});
}

void DrawUndo::undo() {
  for (; !offsets_.empty(); offsets_.pop_back()) {
    const auto& [state, offset] = offsets_.back();
    __atomic_store_n(&static_cast<const GeneratorState&>(*state).offset, offset, __ATOMIC_RELAXED);
  }
}

std::vector<int64_t> CompiledCall::aliasing_of(const PortTensors& tensors) const {
  std::vector<int64_t> pattern;
  if (tensors.size() < 2 || !may_share_memory(tensors, !written.empty())) return pattern;
  std::vector<MemoryRange> ranges;
  for (const Tensor& tensor : tensors) ranges.emplace_back(value_of(tensor).innermost());
  for (int64_t i = 0; i < tensors.ssize(); ++i) {
    for (int64_t j = 0; j < i; ++j) {
      if (tensors[i].is_same(tensors[j])) {
        pattern.insert(pattern.end(), {i, j, INT64_MIN});
      } else if ((ports[i].is_written || ports[j].is_written) && ranges[i].overlaps(ranges[j])) {
        pattern.insert(pattern.end(), {i, j, ranges[i].first - ranges[j].first,
                                       share_base(tensors[i], tensors[j])});
      }
    }
  }
  return pattern;
}

bool CompiledCall::matches(std::span<const Tensor> arguments, const CallSettings& now,
                           PortTensors& tensors, SizeBindings& sizes, std::string* why) const {
  const auto differs = [&](const auto& reason) {
    if (why) *why = reason();
    return false;
  };
  if (now != settings) {
    return differs([] { return "grad mode, autocast or the default dtype changed"; });
  }
  if (arguments.size() != argument_count) {
    return differs([] { return "the number of tensor arguments changed"; });
  }
  for (const Port& port : ports) {
    const auto name = [&] { return name_of(port.place, *this); };
    tensors.push_back(port.place.find(arguments, tensors));
    if (!tensors.back().defined()) return differs([&] { return name() + " is now None"; });
    const Value& value = value_of(tensors.back());
    if (!fits(port.layout, value.layout(), sizes) ||
        (reads_offsets && port.layout.offset != value.layout().offset)) {
      return differs([&] {
        return text(name(), " was ", describe(port.layout), ", and is ", describe(value.layout()));
      });
    }
    if (history_of(value) != port.history ||
        (runs_backward && port.history == History::kLeaf &&
         find_recorded(value)->edge.node->listeners.size() != port.listeners)) {
      return differs([&] { return "requires_grad, is_leaf or the hooks changed for " + name(); });
    }
  }
  for (const Identity& identity : identities) {
    const Tensor found = identity.place.find(arguments, tensors);
    if (identity.port < 0 ? !found.defined() : found.is_same(tensors[identity.port])) continue;
    return differs([&] {
      return name_of(identity.place, *this) +
             (identity.port < 0 ? " is no longer None"
                                : " is no longer " + name_of(ports[identity.port].place, *this));
    });
  }
  for (const SizeCondition& guard : guards) {
    if (!sizes.satisfies(guard)) return differs([&] { return text(guard, " no longer holds"); });
  }
  const auto is_in_transform = [](const Tensor& tensor) {
    return is_transformed(value_of(tensor));
  };
  if (writes_to_relatives && std::any_of(tensors.begin(), tensors.end(), is_in_transform))
    return differs([] { return "a write to one of several views of a tensor is now transformed"; });
  if (aliasing_of(tensors) == aliasing) return true;
  return differs([] { return "the tensors share memory in another way"; });
}

Values CompiledCall::compute(const GraphProgram& runner, const PortTensors& tensors,
                             SizeBindings& sizes, Way way) const {
  Values values;
  bool is_plain = !is_differentiable;
  bool has_data = true;
  for (const Input& input : inputs) {
    if (input.port >= 0) {
      const Tensor& tensor = tensors[input.port];
      values.push_back(value_of(ports[input.port].becomes_leaf ? tensor.requires_grad_() : tensor));
    } else if (input.draw) {
      Attrs attrs = *input.draw;
      attrs.sizes = sizes.substitute(attrs.sizes);
      values.push_back(draw_again(attrs));
    } else {
      values.push_back(input.memory);
    }
    is_plain = is_plain && !is_transformed(values.back());
    has_data = has_data && values.back().innermost().has_data();
  }
  if (is_plain) {
    for (Value& value : values) {
      if (!value.is_plain()) value = Value(value.innermost());
    }
    if (way == Way::kUnfused || !has_data) return runner.replay(values, sizes);
    // Inside a transform, a write may have to leave the old elements as they are.
    const bool is_in_place = way == Way::kInPlace && partial_writes && !thread_state().transform;
    return is_in_place ? partial_writes->run(values, sizes) : runner.run(values, sizes);
  }
  // Backward may need the elements that are about to be overwritten.
  for (const Trace::Written& write : written) {
    const Ref<Storage> storage = values[write.input].innermost().storage();
    for (Value& value : values) {
      if (value.innermost().storage() == storage) value = prim::copy(value);
    }
  }
  // The graph says where grad is off. The function may have turned it on again.
  int64_t& floor = thread_state().recording_floor;
  const ScopedValue recording(floor, settings.grad_enabled ? floor : 0);
  return runner.apply(values, sizes);
}

void CompiledCall::commit(const PortTensors& tensors, Inputs outputs, const SizeBindings& sizes,
                          CallResults& results) const {
  for (std::size_t i = 0; i < written.size(); ++i) {
    const Input& input = inputs[written[i].input];
    const Value& elements = outputs[first_write + i];
    if (input.port < 0) {
      prim::write(input.memory, elements.innermost());
      continue;
    }
    const GradMode recording(!written[i].keeps_history);
    const Tensor& tensor = tensors[input.port];
    const bool keeps_tangent =
        written[i].keeps_history && written[i].is_detached && is_transformed(value_of(tensor));
    assign(keeps_tangent ? tensor.detach() : tensor, elements, "compile");
  }
  SmallVector<Tensor, 4> made;
  for (const Recipe& recipe : recipes) {
    if (recipe.kind == Recipe::kPort) {
      made.push_back(tensors[recipe.index]);
    } else if (recipe.kind == Recipe::kView) {
      int64_t& floor = thread_state().recording_floor;
      const ScopedValue recording(
          floor, settings.grad_enabled ? std::max(floor, recipe.view_floor) : recipe.view_floor);
      made.push_back(view_by_steps(made[recipe.index], recipe.view.get(), sizes));
    } else {
      Value value = outputs[recipe.index];
      if (recipe.shares_port >= 0) {
        value = sharing_memory(value, value_of(tensors[recipe.shares_port]), recipe, sizes);
      } else if (recipe.shares_output >= 0) {
        value = sharing_memory(value, outputs[recipe.shares_output], recipe, sizes);
      }
      made.push_back(wrap(recipe.is_spent ? with_spent_history(value) : std::move(value)));
    }
  }
  for (const Effect& effect : effects) {
    const Tensor& tensor = tensors[effect.port];
    if (effect.kind == Effect::kSetData) {
      set_data(tensor, made[effect.recipe]);
    } else if (effect.kind == Effect::kBecome) {
      become(tensor, made[effect.recipe]);
    } else {
      tensor.set_grad(effect.recipe < 0 ? Tensor() : made[effect.recipe]);
    }
  }
  for (const int recipe : result_recipes) results.tensors.push_back(made[recipe]);
  if (!result_sizes.empty()) results.sizes = sizes.substitute(result_sizes);
}

bool CompiledCall::run(const PortTensors& tensors, SizeBindings& sizes,
                       CallResults& results) const {
  if (!has_branches) {
    const Values outputs = compute(*program, tensors, sizes, Way::kInPlace);
    commit(tensors, outputs, sizes, results);
    return true;
  }
  DrawUndo draws;
  for (const Input& input : inputs) {
    if (input.draw) draws.before_draw(*input.draw);
  }
  Values outputs;
  try {
    outputs = compute(*program, tensors, sizes, Way::kInPlace);
  } catch (const Error& error) {
    if (error.op() != kBranchCheck) throw;
    for (std::size_t i = 0; i < ports.size(); ++i) {
      if (ports[i].becomes_leaf) tensors[i].requires_grad_(false);
    }
    return false;
  }
  draws.keep();
  commit(tensors, outputs, sizes, results);
  return true;
}

std::string CompiledCall::explain() const {
  const Graph& graph = program->graph();
  SizeBindings sizes;
  Values examples;
  for (const int id : graph.inputs) {
    const Layout& listed = graph.values[id];
    for (const Size& size : listed.shape) {
      if (symbol_id(size) >= 0) sizes.bind(size, *present_value(size));
    }
    const Layout layout = substitute(listed, sizes);
    Size reach = layout.offset + 1;
    for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
      reach += Size::max(Size::max(layout.shape[axis] - 1, 0) * layout.strides[axis], 0);
    }
    // Zero is an index into anything, and one is safe to divide by.
    const Value memory =
        prim::full({{reach}, layout.dtype, layout.device}, is_inexact(layout.dtype));
    examples.push_back(Value(layout, memory.storage()));
  }
  return program->explain(examples, sizes);
}

}  // namespace taper::detail
