#include <algorithm>
#include <vector>

#include "binding/bind.h"
#include "binding/nanobind.h"
#include "core/primitive.h"
#include "core/thread_state.h"

namespace taper::python {
namespace {

std::vector<void (*)(nb::module_&)>& extensions() {
  static std::vector<void (*)(nb::module_&)> all;
  return all;
}

PyObject* exception_type(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kValue: return PyExc_ValueError;
    case ErrorKind::kIndex: return package_attribute("taper._types", "BoundsError");
    case ErrorKind::kType: return PyExc_TypeError;
    case ErrorKind::kNotImplemented: return PyExc_NotImplementedError;
    case ErrorKind::kLinAlg: return package_attribute("taper._types", "LinAlgError");
    case ErrorKind::kOutOfMemory: return package_attribute("taper._types", "OutOfMemoryError");
    case ErrorKind::kFile: return PyExc_OSError;
    default: return PyExc_RuntimeError;
  }
}

bool holds_gil() { return Py_IsInitialized() && PyGILState_Check(); }

void install_host_hooks() {
  detail::host_hooks = {
      .before_long_work = []() -> void* { return holds_gil() ? PyEval_SaveThread() : nullptr; },
      .after_long_work =
          [](void* token) { PyEval_RestoreThread(static_cast<PyThreadState*>(token)); },
      .poll_interrupt =
          [] {
            if (holds_gil() && PyErr_CheckSignals() < 0) throw_python_error();
          },
      .wait_and_poll_interrupt =
          [] {
            if (!PyGILState_GetThisThreadState()) return;
            const nb::gil_scoped_acquire gil;
            if (PyErr_CheckSignals() < 0) throw_python_error();
          },
  };
}

}  // namespace

void throw_python_error() { throw nb::python_error(); }

void set_python_error(const char* op) noexcept {
  try {
    throw;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const Error& error) {
    // A thread of the pool knows only which primitive it runs.
    const auto primitives = detail::all_primitives();
    const bool keeps_name =
        !op || std::none_of(primitives.begin(), primitives.end(),
                            [&](const auto* primitive) { return error.op() == primitive->name(); });
    const std::string message = keeps_name ? error.what() : op + (": " + error.reason());
    PyErr_SetString(exception_type(error.kind()), message.c_str());
  } catch (const std::bad_alloc&) {
    PyErr_SetString(exception_type(ErrorKind::kOutOfMemory), "out of memory");
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

PyObject* package_attribute(const char* module, const char* name) {
  return Owned(PyObject_GetAttrString(Owned(PyImport_ImportModule(module)).get(), name)).release();
}

Extension::Extension(void (*extend)(nb::module_&)) { extensions().push_back(extend); }

Kept::Kept(const Kept& other) : object_(other.object_) {
  const nb::gil_scoped_acquire gil;
  object_.inc_ref();
}

Kept::~Kept() {
  if (!Py_IsInitialized()) return;
  const nb::gil_scoped_acquire gil;
  object_.dec_ref();
}

}  // namespace taper::python

NB_MODULE(_C, module) {
  using namespace taper::python;
  // Tensors and what they hold may well be alive at exit.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const taper::Error&) {
      set_python_error();
    }
  });
  load_package_types();
  add_tensor_type(module.ptr());
  add_functions(module.ptr());
  for (const auto extend : extensions()) extend(module);
  install_host_hooks();
}
