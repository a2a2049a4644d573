// The flat form of taper.capture.
#include "taper/graph/capture.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "binding/nanobind.h"
#include "compile/capture_review.h"

namespace taper::python {
namespace {

nb::list to_list(const std::vector<CapturedGraph::Variable>& variables) {
  nb::list list;
  for (const auto& each : variables)
    list.append(nb::make_tuple(each.name, each.shape, each.dtype, each.device));
  return list;
}

nb::list to_list(const std::vector<CapturedGraph::Node>& nodes) {
  nb::list list;
  for (const auto& node : nodes) {
    list.append(nb::make_tuple(node.op, node.attributes, to_list(node.inputs),
                               to_list(node.outputs), to_list(node.body)));
  }
  return list;
}

// The callable returns a list of tensors and a list of sizes. This returns the graph, and whether
// a call of it has effects.
nb::tuple capture_flat(const nb::callable& function, const Tensors& examples, const nb::list& dims,
                       std::string name, std::vector<std::string> argument_names) {
  CaptureOptions options{{}, std::move(name), std::move(argument_names)};
  for (const nb::handle dim : dims) {
    options.symbolic.push_back({nb::cast<std::size_t>(dim[0]), nb::cast<int64_t>(dim[1]),
                                nb::cast<std::string>(dim[2]), nb::cast<int64_t>(dim[3]),
                                nb::cast<int64_t>(dim[4])});
  }
  bool has_effects = false;
  const auto flat = [&](const Tensors& arguments) {
    CaptureReview review(arguments);
    const nb::object given = function(arguments);
    CapturedGraph::Results results{nb::cast<Tensors>(given[0]), nb::cast<Shape>(given[1])};
    review.finish(results.tensors);
    has_effects = review.has_effects;
    return results;
  };
  CapturedGraph graph(flat, examples, options);
  return nb::make_tuple(std::move(graph), has_effects);
}

const Extension extension([](nb::module_& module) {
  using Self = const CapturedGraph&;
  module.def("_capture", capture_flat);
  nb::class_<CapturedGraph>(module, "_CapturedGraph")
      .def("run",
           [](Self self, const Tensors& arguments) {
             const CapturedGraph::Results results = self.run(arguments);
             return nb::make_tuple(results.tensors, results.sizes);
           })
      .def("inputs", [](Self self) { return to_list(self.inputs()); })
      .def("outputs", [](Self self) { return to_list(self.outputs()); })
      .def("nodes", [](Self self) { return to_list(self.nodes()); })
      .def("guards", &CapturedGraph::guards)
      .def("to_dot", &CapturedGraph::to_dot)
      .def("__str__", [](Self self) { return to_string(self); });
});

}  // namespace
}  // namespace taper::python
