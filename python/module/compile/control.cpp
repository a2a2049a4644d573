// Flat control flow, for taper/_control/_flat.py.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "binding/nanobind.h"
#include "taper/control/flat.h"

namespace taper::python {
namespace {

namespace flat = detail::flat;

flat::Map map_from(nb::handle function) {
  return [function](const Tensors& inputs) { return nb::cast<Tensors>(function(inputs)); };
}

// The object is a Body.
flat::BodyFunction body_from(nb::handle body) {
  const auto call_if_pure = [body](const Tensors& inputs) {
    const nb::object results = body.attr("call_if_pure")(inputs);
    return results.is_none() ? std::nullopt : std::optional(nb::cast<Tensors>(results));
  };
  const auto namer = [body](const char* method) {
    return [body, method](std::size_t i) { return nb::cast<std::string>(body.attr(method)(i)); };
  };
  return {map_from(body), call_if_pure, namer("argument_name"), namer("result_name")};
}

// The solver gets a function that it could keep, and which must then raise.
flat::Solver solver_from(nb::handle solver) {
  if (solver.is_none()) return {};
  return [solver](const flat::Map& map, const Tensors& start) {
    const auto alive = std::make_shared<const flat::Map*>(&map);
    const auto function = [weak = std::weak_ptr(alive)](const Tensors& inputs) {
      if (const auto held = weak.lock()) return (**held)(inputs);
      detail::fail("solver", "the function that a solver gets cannot be called after it returns");
    };
    return nb::cast<Tensors>(solver(nb::cpp_function(function), start));
  };
}

const Extension extension([](nb::module_& module) {
  using Flags = const std::vector<bool>&;
  const auto any = nb::arg().none();
  module.def(
      "_scan",
      [](nb::handle step, const Tensors& init, Flags is_number, const Tensors& xs, int64_t dim,
         bool reverse, std::optional<Size> length, bool checkpoint) {
        return flat::scan(body_from(step), {init, is_number}, xs,
                          {dim, reverse, length, checkpoint});
      },
      any, any, any, any, any, any, any, any);
  module.def("_while_loop",
             [](nb::handle condition, nb::handle body, const Tensors& init, Flags is_number) {
               return flat::while_loop(body_from(condition), body_from(body), {init, is_number});
             });
  module.def("_cond", [](const Tensor& predicate, nb::handle if_true, nb::handle if_false) {
    return flat::cond(predicate, body_from(if_true), body_from(if_false));
  });
  module.def("_switch", [](const Tensor& index, const nb::list& branches) {
    std::vector<flat::BodyFunction> bodies;
    for (const nb::handle branch : branches) bodies.push_back(body_from(branch));
    return flat::switch_(index, bodies);
  });
  module.def("_associative_scan",
             [](nb::handle combine, const Tensors& xs, int64_t dim, bool reverse) {
               return flat::associative_scan(map_from(combine), xs, dim, reverse);
             });
  module.def(
      "_solve",
      [](bool is_step, nb::handle function, const Tensors& start, nb::handle solver,
         std::optional<double> tolerance, std::optional<int64_t> max_steps,
         std::optional<bool> matrix_free) {
        return (is_step ? flat::fixed_point : flat::root)(
            map_from(function), start, {tolerance, max_steps, matrix_free}, solver_from(solver));
      },
      any, any, any, any, any, any, any);
});

}  // namespace
}  // namespace taper::python
