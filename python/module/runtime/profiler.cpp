// What taper/profiler.py is built on.
#include <nanobind/stl/string.h>

#include "binding/bind.h"
#include "binding/nanobind.h"
#include "core/thread_state.h"
#include "profiler/span.h"

namespace taper::python {
namespace {

using namespace profiler;
using detail::Span;

detail::CallSite locate() {
  // A trace would take the package's search of the stack for part of the traced function.
  if (!PyGILState_Check() || detail::thread_state().host_watch) return {};
  static PyObject* const function = package_attribute("taper._call_site", "locate");
  const nb::object site = nb::handle(function)();
  return {nb::cast<std::string>(site[0]), nb::cast<std::string>(site[1])};
}

template <class T>
nb::list as_list(const std::vector<T>& items) {
  nb::list list;
  for (const T& item : items) list.append(nb::cast(item, nb::rv_policy::copy));
  return list;
}

template <class T>
nb::class_<T> bind_row(nb::module_& module, const char* name) {
  return nb::class_<T>(module, name)
      .def_ro("name", &T::name)
      .def_ro("input_shapes", &T::input_shapes)
      .def_ro("module", &T::module)
      .def_ro("source", &T::source)
      .def_ro("total", &T::total)
      .def_ro("own", &T::self);
}

const Extension extension([](nb::module_& module) {
  nb::class_<Cost>(module, "_ProfileCost")
      .def_ro("time", &Cost::time)
      .def_ro("bytes", &Cost::bytes)
      .def_ro("flops", &Cost::flops);
  bind_row<Total>(module, "_ProfileTotal").def_ro("count", &Total::count);
  bind_row<Event>(module, "_ProfileEvent")
      .def_prop_ro("category", [](const Event& self) { return static_cast<int>(self.category); })
      .def_ro("parent", &Event::parent)
      .def_ro("thread", &Event::thread)
      .def_ro("start", &Event::start);
  nb::class_<Profile>(module, "_Profile")
      .def("__init__",
           [](Profile* self, bool record_shapes, bool locates) {
             new (self) Profile(record_shapes);
             if (locates) detail::set_locator(locate);
           })
      .def("stop", [](Profile& self) { self.stop(); })
      .def("events", [](Profile& self) { return as_list(self.stop()); })
      .def("trace", [](Profile& self) { return chrome_trace(self.stop()); })
      .def("totals", [](Profile& self, bool name, bool input_shapes, bool module, bool source) {
        return as_list(totals(self.stop(), {name, input_shapes, module, source}));
      });
  module.def("_profile_table", [](const nb::list& rows, int64_t row_limit) {
    std::vector<Total> sums;
    for (const nb::handle row : rows) sums.push_back(nb::cast<Total>(row));
    return table(sums, row_limit);
  });
});

const Bindings bindings([] {
  def("internal._open_range", "key, name", [](PyObject* key, const std::string& name) {
    if (detail::is_profiling()) Span::open_event(key, Category::kRange, name);
  });
  def("internal._is_profiling", "", detail::is_profiling);
  def("internal._close_range", "key", [](PyObject* key) {
    if (detail::is_profiling()) Span::close_event(key);
  });
});

}  // namespace
}  // namespace taper::python
