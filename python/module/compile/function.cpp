// The type behind taper.compile, and the functions of taper.lazy.
#include "binding/interception.h"
#include "binding/nanobind.h"
#include "compile/caller.h"
#include "taper/compiler/lazy.h"

namespace taper::python {
namespace {

struct Function {
  Function(nb::object body, bool fullgraph, nb::handle dynamic, bool check)
      : body(std::move(body)),
        cache(detail::make_ref<detail::CompiledFunction>(CompileOptions{
            fullgraph, from_python<std::optional<bool>>(dynamic.ptr(), "compile"), check})) {}

  nb::object body;
  /// It holds only plain values, so the collector need not see it.
  nb::dict history;
  detail::Ref<detail::CompiledFunction> cache;
};

// The GIL guards it.
bool is_forced_eager = false;

PyObject* call(PyObject* self, PyObject* arguments, PyObject* keywords) {
  return guarded<PyObject*>(nullptr, [&] {
    const Function* function = nb::inst_ready(self) ? nb::inst_ptr<Function>(self) : nullptr;
    if (!function || !function->body) detail::fail("compile", "this object has no function");
    // The mode must see each operator, on every call.
    if (is_forced_eager || is_function_mode_on())
      return PyObject_Call(function->body.ptr(), arguments, keywords);
    return call_compiled(*function->cache, function->body.ptr(), function->history.ptr(), arguments,
                         keywords)
        .release();
  });
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  const Function& function = *nb::inst_ptr<Function>(self);
  Py_VISIT(function.body.ptr());
  return traverse_cache(*function.cache, visit, arg);
}

int clear(PyObject* self) {
  if (!nb::inst_ready(self)) return 0;
  nb::inst_ptr<Function>(self)->cache->clear();
  nb::inst_ptr<Function>(self)->body.reset();
  return 0;
}

const Extension extension([](nb::module_& module) {
  static const PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(call)},
                                      {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                                      {Py_tp_clear, reinterpret_cast<void*>(clear)},
                                      {0, nullptr}};
  nb::class_<Function>(module, "_CompiledFunction", nb::type_slots(slots))
      .def(nb::init<nb::object, bool, nb::handle, bool>(), nb::arg("body"), nb::arg("fullgraph"),
           nb::arg("dynamic").none(), nb::arg("check"))
      .def("_explain",
           [](const Function& self) { return nb::steal(to_python(self.cache->explain())); })
      .def("_clear", [](const Function& self) { self.cache->clear(); })
      .def("_body_count", [](const Function& self) { return self.cache->body_count(); })
      .def("_trace_count", [](const Function& self) { return self.cache->trace_count(); });
  module.def("_swap_forced_eager",
             [](bool forced) { return std::exchange(is_forced_eager, forced); });
  module.def("_lazy_mark_step", lazy::mark_step);
  module.def("_lazy_compile_count", lazy::compile_count);
});

}  // namespace
}  // namespace taper::python
