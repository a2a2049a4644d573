#include "compile/caller.h"

#include "binding/bind.h"
#include "binding/nanobind.h"
#include "compile/steps.h"
#include "core/thread_state.h"

namespace taper::python {
namespace {

using detail::CallTensors;
using detail::CallTracer;

// A tensor as it is, and a number as a 0-d float64 tensor.
Tensor as_argument(PyObject* object) {
  if (!PyFloat_CheckExact(object)) return tensor_of(object);
  detail::Value value = detail::host_value({{{}, float64, Device()}, {}, 0});
  *value.data<double>() = PyFloat_AS_DOUBLE(object);
  return detail::wrap(std::move(value));
}

// What taper/_compile/_trace.py gives.
struct PythonNote final : detail::Caller::Note {
  explicit PythonNote(const nb::object& trace)
      : kept(nb::make_tuple(trace.attr("guards"), trace.attr("effects"), trace.attr("missing"))),
        guards(nb::object(kept[0]).ptr(), nb::object(kept[2]).ptr()),
        effects(nb::object(kept[1]).ptr(), nb::object(kept[2]).ptr()),
        register_count(nb::cast<int>(trace.attr("register_count"))),
        result(nb::cast<int>(trace.attr("result"))) {
    has_effects = nb::cast<bool>(trace.attr("has_effects"));
    for (const nb::handle index : nb::object(trace.attr("arguments")))
      arguments.push_back(nb::cast<int>(index));
  }
  ~PythonNote() override {
    const nb::gil_scoped_acquire gil;
    kept.reset();
  }

  /// Owns what the steps borrow.
  nb::object kept;
  Steps guards, effects;
  int register_count;
  /// Registers.
  int result;
  std::vector<int> arguments;
  std::optional<Device> device = detail::thread_state().default_device;
};

// The part of the CallTracer that Python drives. It is valid only during the trace.
struct TracerHandle {
  CallTracer* tracer;

  CallTracer& get() const {
    if (!tracer) detail::fail("compile", "this trace has ended");
    return *tracer;
  }
};

class PythonCaller final : public detail::Caller {
 public:
  PythonCaller(PyObject* body, PyObject* history, PyObject* arguments, PyObject* keywords)
      : body_(body), history_(history), arguments_(arguments), keywords_(keywords) {}

  CallTracer::Client client() const override { return CallTracer::Client::kPython; }
  bool has_generalized() const override { return has_proxies_; }
  bool holds_replaced_tensor() const override { return failure_.is_replaced_tensor; }
  bool was_interrupted() const override { return was_interrupted_; }
  std::string location() const override {
    return locate_ ? nb::cast<nb::bytes>(locate_().attr("encode")("utf-8", "replace")).c_str() : "";
  }

  const CallTensors* arguments_for(const Note& erased, std::string* why) override {
    const auto& note = static_cast<const PythonNote&>(erased);
    if (note.device != detail::thread_state().default_device) {
      if (why) *why = "the default device changed";
      return nullptr;
    }
    if (!registers_) registers_.emplace(arguments_, keywords_);
    registers_->reserve(note.register_count);
    if (!note.guards.hold(*registers_, why ? &failure_ : nullptr)) {
      if (why) *why = failure_.reason;
      return nullptr;
    }
    tensors_.clear();
    for (const int index : note.arguments) tensors_.push_back(as_argument(registers_->get(index)));
    return &tensors_;
  }

  detail::Ref<Note> trace(CallTracer& tracer, bool may_generalize,
                          detail::CallResults& results) override {
    static PyObject* const trace_type = package_attribute("taper._compile._trace", "Trace");
    const std::optional<Device> device = detail::thread_state().default_device;
    const detail::ScopedValue same_device(detail::thread_state().default_device, device);
    const detail::ScopedValue same_overrides(detail::thread_state().overrides_disabled,
                                             detail::thread_state().overrides_disabled);
    const nb::object handle = nb::cast(TracerHandle{&tracer});
    nb::object trace;
    try {
      trace = nb::handle(trace_type)(handle, nb::handle(history_), may_generalize);
      trace.attr("run")(nb::handle(body_), nb::handle(arguments_),
                        keywords_ ? nb::borrow(keywords_) : nb::dict());
    } catch (...) {
      // The trace keeps the body's own exceptions to itself.
      nb::cast<TracerHandle&>(handle).tracer = nullptr;
      was_interrupted_ = true;
      throw;
    }
    nb::cast<TracerHandle&>(handle).tracer = nullptr;
    has_proxies_ = nb::cast<bool>(trace.attr("has_proxies"));
    locate_ = trace.attr("locator")();
    if (detail::thread_state().default_device != device)
      tracer.fall_back("it leaves the default device changed");
    if (tracer.fallback()) return nullptr;
    if (nb::cast<bool>(trace.attr("has_raised"))) detail::fail("compile", "the body raised");
    for (const nb::handle tensor : nb::object(trace.attr("tensors")))
      results.tensors.push_back(tensor_of(tensor.ptr()));
    for (const nb::handle size : nb::object(trace.attr("sizes")))
      results.sizes.push_back(sym_int.unwrap(size.ptr()));
    return detail::make_ref<PythonNote>(trace);
  }

  void run_body() override {
    registers_.reset();
    tensors_.clear();
    result = Owned(PyObject_Call(body_, arguments_, keywords_));
  }

  void deliver(const Note& erased, detail::CallResults& results) override {
    const auto& note = static_cast<const PythonNote&>(erased);
    note.effects.run(*registers_, results);
    result = Owned(Py_NewRef(registers_->get(note.result)));
  }

  Owned result;

 private:
  PyObject* const body_;
  PyObject* const history_;
  PyObject* const arguments_;
  PyObject* const keywords_;
  std::optional<Registers> registers_;
  CallTensors tensors_;
  nb::object locate_;
  Steps::Failure failure_;
  bool has_proxies_ = false, was_interrupted_ = false;
};

const Extension extension([](nb::module_& module) {
  using Self = const TracerHandle&;
  nb::class_<TracerHandle>(module, "_CallTracer")
      .def("add_argument", [](Self self, const Tensor& tensor) { self.get().add_argument(tensor); })
      .def("add_number",
           [](Self self, const nb::float_& number) {
             Tensor tensor;
             {
               const detail::ScopedValue outside(detail::thread_state().tensor_observer, nullptr);
               const detail::ScopedValue plain(detail::thread_state().transform, nullptr);
               const detail::ScopedValue normal(detail::thread_state().inference,
                                                self.get().settings().inference);
               tensor = as_argument(number.ptr());
             }
             return self.get().add_argument(tensor);
           })
      .def("is_new", [](Self self, const Tensor& tensor) { return self.get().is_new(tensor); })
      .def("reads_arrays", [](Self self) { self.get().assume(detail::Guards::kPrivateWrites); })
      .def("keep_rules_out", [](Self self) { self.get().keep_rules_out(); })
      .def("fall_back",
           [](Self self, const nb::str& reason, bool breaks_graph) {
             self.get().fall_back(reason.c_str(), breaks_graph);
           })
      .def("has_fallen_back", [](Self self) { return self.get().fallback().has_value(); });
  module.def(
      "_same_value", [](nb::handle a, nb::handle b) { return same_value(a.ptr(), b.ptr()); },
      nb::arg().none(), nb::arg().none());
  module.def(
      "_type_attribute", [](const nb::type_object& type, const nb::str& name, nb::handle missing) {
        PyObject* found = _PyType_Lookup(reinterpret_cast<PyTypeObject*>(type.ptr()), name.ptr());
        return nb::borrow(found ? found : missing.ptr());
      });
  // Every class that Python defines has the same traversal function.
  module.def("_native_base", [](const nb::type_object& kind) {
    static auto* const example =
        reinterpret_cast<PyTypeObject*>(package_attribute("taper._types", "dtype"));
    auto* type = reinterpret_cast<PyTypeObject*>(kind.ptr());
    while (type->tp_traverse == example->tp_traverse) type = type->tp_base;
    return nb::borrow(reinterpret_cast<PyObject*>(type));
  });
  module.def("_instance_dict", [](nb::handle object) {
    return nb::steal(Owned(PyObject_GenericGetDict(object.ptr(), nullptr)).release());
  });
});

}  // namespace

Owned call_compiled(detail::CompiledFunction& cache, PyObject* body, PyObject* history,
                    PyObject* arguments, PyObject* keywords) {
  PythonCaller caller(body, history, arguments, keywords);
  cache.call(caller);
  return std::move(caller.result);
}

int traverse_cache(const detail::CompiledFunction& cache, visitproc visit, void* argument) {
  int status = 0;
  cache.for_each_note([&](const detail::Caller::Note& note) {
    if (status == 0) status = visit(static_cast<const PythonNote&>(note).kept.ptr(), argument);
  });
  return status;
}

}  // namespace taper::python
