// Deferred calls on their own, without the cache that decides whether to skip a body.
#include <nanobind/stl/string.h>

#include "binding/nanobind.h"
#include "compiler/deferred/deferred_call.h"

namespace taper::python {
namespace {

using detail::DeferredCalls;

nb::object run(DeferredCalls& calls, const nb::callable& body) {
  nb::object result;
  calls.run([&] { result = body(); });
  return result;
}

const Extension extension([](nb::module_& module) {
  nb::class_<DeferredCalls>(module, "_DeferredCalls")
      .def(nb::init<>())
      .def("run", run)
      .def("program_count", &DeferredCalls::program_count)
      .def("explain", &DeferredCalls::explain);
});

}  // namespace
}  // namespace taper::python
