#include "control/checks.h"

#include "dispatch/deferral.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"

namespace taper::detail::control {

void check_results(const char* op, const flat::BodyFunction& function, const Types& results,
                   const Types& wanted, const char* rule, std::size_t first) {
  if (results.size() < first + wanted.size())
    fail(op, rule, ", and got ", results.size() - first, " tensors in place of ", wanted.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const Type& got = results[first + i];
    if (got.dtype == wanted[i].dtype && got.device == wanted[i].device &&
        require_equal(got.shape, wanted[i].shape, op)) {
      continue;
    }
    const auto described = [&](const Type& type) {
      return got.device == wanted[i].device ? to_string(type) : text(type, " on ", type.device);
    };
    fail(op, rule, ", and ",
         function.result_name ? function.result_name(first + i) : text("tensor ", i),
         " changes from ", described(wanted[i]), " to ", described(got));
  }
}

Value as_predicate(const char* op, const Value& value) {
  if (!require_equal(value.numel(), 1, op))
    fail(op, "needs a predicate with one element, got ", value.type());
  return prim::convert(prim::reshape(value, {}), bool_);
}

Types result_types(const Graph& graph) {
  Types types;
  for (const int id : graph.outputs) types.push_back(graph.values[id]);
  return types;
}

bool is_mapped(const Value& value) {
  const Wrapper* wrapper = without_closed_wrappers(value).wrapper();
  return wrapper &&
         (wrapper->interpreter->kind() == Interpreter::Kind::kBatch || is_mapped(wrapper->inner));
}

bool can_follow(const Value& predicate) {
  const Value& plain = predicate.innermost();
  return thread_state().host_watch || will_have_elements(plain);
}

}  // namespace taper::detail::control
