// Generators, threads and the settings of the calling thread.
#include "binding/bind.h"
#include "binding/interception.h"
#include "binding/nanobind.h"
#include "core/thread_state.h"
#include "dispatch/deferral.h"
#include "dispatch/dispatch.h"
#include "taper/core/threads.h"
#include "taper/tensor/modes.h"
#include "tensor/access.h"

namespace taper::python {

template <>
ArgumentKind Argument<Generator>::kind() {
  return {"Generator", [](PyObject* object) { return nb::isinstance<Generator>(object); }};
}
template <>
Generator Argument<Generator>::get(PyObject* const* slot) {
  return *slot == Py_None ? default_generator() : nb::cast<Generator>(nb::handle(*slot));
}

namespace {

using detail::thread_state;

const Bindings bindings([] {
  def("get_default_dtype", "", get_default_dtype);
  def("set_default_dtype", "d", set_default_dtype);
  def("get_num_threads", "", [] { return int64_t{get_num_threads()}; });
  def("set_num_threads", "count", [](int64_t count) {
    set_num_threads(count == static_cast<int>(count) ? static_cast<int>(count) : 0);
  });
  def("is_grad_enabled", "", is_grad_enabled);
  def("is_inference_mode_enabled", "", is_inference_mode_enabled);
  def("is_anomaly_enabled", "", is_anomaly_enabled);
  def("internal._is_autocast_enabled", "device", is_autocast_enabled);
  def("internal._autocast_dtype", "device", get_autocast_dtype);
  def("internal._set_autocast", "device, enabled, dtype",
      [](Device device, bool enabled, DType dtype) {
        thread_state().autocast[static_cast<int>(device.type)] = {enabled, dtype};
      });
  // Each of these returns what restores the setting.
  def("internal._swap_recording_floor", "floor",
      [](int64_t floor) { return std::exchange(thread_state().recording_floor, floor); });
  def("internal._swap_inference", "enabled",
      [](bool enabled) { return std::exchange(thread_state().inference, enabled); });
  def("internal._swap_anomaly", "enabled",
      [](bool enabled) { return std::exchange(thread_state().detect_anomaly, enabled); });
  def("internal._swap_overrides_disabled", "disabled", [](bool disabled) {
    return std::exchange(detail::thread_state().overrides_disabled, disabled);
  });
  def("internal._swap_function_mode", "is_on", swap_function_mode);
  def("internal._is_compiling", "", [] { return thread_state().tensor_observer != nullptr; });
  def("internal._is_in_transform", "", [] { return thread_state().transform != nullptr; });
  // An Interpreter::Kind for each running transform, innermost first.
  def("internal._transform_kinds", "", [] {
    Shape kinds;
    for (const detail::Interpreter* at = thread_state().transform; at; at = at->parent)
      kinds.push_back(static_cast<int64_t>(at->kind()));
    return kinds;
  });
  // The kind of the transform whose wrapper it is, and what that wraps. Without one, -1 and itself.
  def("internal._unwrapped", "input", [](const Tensor& x) {
    const detail::Value& value = detail::without_closed_wrappers(detail::value_of(x));
    constexpr int64_t kFirstTransformLevel = 4;
    if (value.level() < kFirstTransformLevel) return Owned(Py_BuildValue("iN", -1, to_python(x)));
    return Owned(Py_BuildValue("iN", static_cast<int>(value.wrapper()->interpreter->kind()),
                               to_python(detail::wrap(value.wrapper()->inner))));
  });
  def("internal._is_in_mode", "", detail::is_watched);
  // A compiled function that reaches this runs its body.
  def("internal._leave_graph", "", [] {});
  def("internal._overrides_functions", "argument", overrides_functions);
});

const Extension extension([](nb::module_& module) {
  nb::class_<Generator>(module, "_GeneratorBase")
      .def(nb::init<>())
      .def("_share_default", [](Generator& self) { self = default_generator(); })
      .def("_manual_seed", &Generator::manual_seed)
      .def("seed", &Generator::seed)
      .def("initial_seed", &Generator::initial_seed)
      .def("get_offset", &Generator::get_offset)
      .def("set_offset", &Generator::set_offset);
});

}  // namespace
}  // namespace taper::python
