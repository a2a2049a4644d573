#include "compiler/frontend/outputs.h"

#include "compiler/runtime/graph_program.h"
#include "primitives/layout.h"
#include "transforms/call.h"
#include "transforms/wrappers.h"

namespace taper::detail {
namespace {

using Recipe = Outputs::Recipe;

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
  node->attrs = make_ref<Spent>();
  node->inputs.push_back({plain.type(), as_recorded(tape_inside(nullptr).leaf(plain))->edge});
  node->outputs.push_back({plain.type()});
  node->released = true;
  return Value(make_ref<Recorded>(plain, Edge{std::move(node), 0}));
}

}  // namespace

int Outputs::add(Recipe recipe) {
  recipes_.push_back(std::move(recipe));
  return static_cast<int>(recipes_.size()) - 1;
}

void Outputs::set_results(std::vector<int> recipes, Shape sizes) {
  results_ = std::move(recipes);
  sizes_ = std::move(sizes);
}

Outputs::Made Outputs::make(const CallTensors& lifted, Inputs outputs, const SizeBindings& sizes,
                            bool grad_enabled) const {
  Made made;
  for (const Recipe& recipe : recipes_) {
    if (recipe.kind == Recipe::kInput) {
      made.push_back(lifted[recipe.index]);
    } else if (recipe.kind == Recipe::kView) {
      int64_t& floor = thread_state().recording_floor;
      const ScopedValue recording(
          floor, grad_enabled ? std::max(floor, recipe.view_floor) : recipe.view_floor);
      made.push_back(view_by_steps(made[recipe.index], recipe.view.get(), sizes));
    } else {
      Value value = outputs[recipe.index];
      if (recipe.shares_input >= 0) {
        value = sharing_memory(value, value_of(lifted[recipe.shares_input]), recipe, sizes);
      } else if (recipe.shares_output >= 0) {
        value = sharing_memory(value, outputs[recipe.shares_output], recipe, sizes);
      }
      made.push_back(wrap(recipe.is_spent ? with_spent_history(value) : std::move(value)));
      own_impl(made.back())->is_inference = recipe.is_inference;
    }
  }
  return made;
}

CallResults Outputs::results(const Made& made, const SizeBindings& sizes) const {
  CallResults results;
  for (const int recipe : results_) results.tensors.push_back(made[recipe]);
  if (!sizes_.empty()) results.sizes = sizes.substitute(sizes_);
  return results;
}

}  // namespace taper::detail
