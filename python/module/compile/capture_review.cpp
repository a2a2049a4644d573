#include "compile/capture_review.h"

#include <algorithm>
#include <string_view>

#include "autograd/hooks.h"
#include "core/generator_state.h"
#include "graph/graph.h"
#include "primitives/layout.h"
#include "primitives/random.h"
#include "tensor/impl.h"
#include "transforms/call.h"

namespace taper::python {
namespace {

using namespace detail;

std::size_t hash_of_elements(const Value& value) {
  const ScopedValue unwatched(thread_state().mode, nullptr);
  const Value packed = prim::contiguous(value);
  const auto bytes = static_cast<std::size_t>(packed.numel().concrete() * itemsize(packed.dtype()));
  return std::hash<std::string_view>()({packed.bytes(), bytes});
}

bool has_hook(const Tensor& tensor) {
  const Recorded* recorded = find_recorded(value_of(tensor));
  return recorded && std::ranges::any_of(recorded->edge.node->listeners, [](const auto& each) {
           const auto* user = dynamic_cast<const UserHook*>(each.listener.get());
           return user && *user->hook;
         });
}

void refuse_if(bool is_wrong, const char* reason) {
  if (is_wrong) fail("capture", "the function cannot be one graph: ", reason);
}

}  // namespace

bool CaptureReview::is_outside(const Value& value) const {
  return value.has_data() || std::ranges::any_of(arguments_, [&](const Tensor& argument) {
           return value_of(argument).innermost().storage() == value.storage();
         });
}

// The tracer has annotated a captured tensor's value before any primitive sees it.
bool CaptureReview::is_wrapped_inside(const Value& value) {
  if (!value.storage()->exported) return false;
  return wrapped_inside_.try_emplace(value.storage().get(), !value.impl()->annotation)
      .first->second;
}

Values CaptureReview::process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  for (const Value& input : inputs) is_wrapped_inside(input);
  if (&primitive == &prim::kWrite) {
    has_effects |= is_outside(inputs[0]);
    writes_wrapped_array_ |= is_wrapped_inside(inputs[0]);
  } else if (&primitive == &prim::kNextKeys) {
    has_effects |= attrs.as<prim::KeyAttrs>().generator.get() != default_generator()._state().get();
  }
  Values outputs = bind(primitive, inputs, attrs);
  for (const Value& input : inputs) {
    const bool is_viewed =
        &primitive != &kCall && !outputs.empty() && outputs[0].storage() == input.storage();
    if (input.storage()->exported && !is_viewed && !is_symbolic(input.layout()))
      readings_.push_back({Value(input.layout(), input.storage()), hash_of_elements(input)});
  }
  return outputs;
}

void CaptureReview::finish(const Tensors& results) {
  const auto has_changed = [](const Reading& each) {
    return hash_of_elements(each.value) != each.hash;
  };
  refuse_if(std::ranges::any_of(readings_, has_changed),
            "it changes an array after an operator has read it. Use tensor(array), which copies");
  refuse_if(writes_wrapped_array_,
            "it writes to an array through a tensor that it makes. Use tensor(array), which "
            "copies, or make the tensor outside");
  refuse_if(std::ranges::any_of(arguments_, has_hook), "it registers a hook on an argument");
  for (const Tensor& result : results) {
    refuse_if(is_wrapped_inside(value_of(result).innermost()),
              "it returns a tensor that it makes on an array. Use tensor(array), which copies");
  }
  has_effects |= std::ranges::any_of(
      arguments_, [](const Tensor& argument) { return argument._impl()->generation != 0; });
}

}  // namespace taper::python
