// Dispatch modes, fake tensors and saved-tensor hooks.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "binding/bind.h"
#include "core/thread_state.h"
#include "graph/modes/checkpoint.h"
#include "taper/autograd/saved_tensors.h"
#include "taper/graph/dispatch_modes.h"
#include "tensor/collector.h"

namespace taper::detail {

class HostScope {
 public:
  HostScope() = default;
  HostScope(const HostScope&) = delete;
  HostScope& operator=(const HostScope&) = delete;
  virtual ~HostScope() = default;

  HostScope* earlier = thread_state().host_scope;
};

}  // namespace taper::detail

namespace taper::python {
namespace {

// The C++ scopes that this thread's `with` blocks have opened. One that is never closed is never
// destroyed, because the thread's state may still point to it.
template <class Scope>
class OpenScopes {
 public:
  template <class Argument>
  static void open(nb::handle owner, Argument&& argument) {
    detail::thread_state().host_scope = new Entry(owner, std::forward<Argument>(argument));
  }

  static void close(nb::handle owner) {
    detail::HostScope** link = &detail::thread_state().host_scope;
    const auto owned = [&]() -> const Entry* {
      const auto* entry = dynamic_cast<const Entry*>(*link);
      return entry && entry->owner.get().is(owner) ? entry : nullptr;
    };
    while (*link && !owned()) link = &(*link)->earlier;
    if (!*link || !owned()->scope._is_innermost()) {
      detail::fail(Py_TYPE(owner.ptr())->tp_name, "must be left where it was entered: on the same ",
                   "thread, and after everything that was entered inside it");
    }
    delete std::exchange(*link, (*link)->earlier);
  }

 private:
  struct Entry final : detail::HostScope {
    template <class Argument>
    Entry(nb::handle owner, Argument&& argument)
        : owner(owner), scope(std::forward<Argument>(argument)) {}

    Kept owner;
    Scope scope;
  };
};

class PythonMode final : public DispatchMode {
 public:
  Tensors dispatch(const PrimitiveCall& call, const Tensors& inputs) override {
    const nb::gil_scoped_acquire gil;
    return nb::cast<Tensors>(nb::find(*this).attr("_dispatch")(PrimitiveCall(call), inputs));
  }
};

void open_hooks(nb::handle owner, nb::handle pack, nb::handle unpack) {
  OpenScopes<SavedTensorHooks>::open(
      owner, [pack = Kept(pack), unpack = Kept(unpack)](const Tensor& tensor) {
        return Unpacker{detail::make_ref<Held>(nb::make_tuple(unpack.get(), pack.get()(tensor)))};
      });
}

// Backward calls `around(context, work)`.
nb::object run_checkpointed(const nb::callable& region, nb::handle around, nb::handle context) {
  nb::object result;
  detail::checkpoint(
      [&] { result = region(); },
      [around = Kept(around), context = Kept(context)](const std::function<void()>& work) {
        around.get()(context.get(), nb::cpp_function([&work] { work(); }));
      });
  return result;
}

const Extension extension([](nb::module_& module) {
  nb::class_<AnyMode>(module, "_Mode")
      .def("__enter__",
           [](nb::pointer_and_handle<AnyMode> self) {
             OpenScopes<WithMode>::open(self.h, *self.p);
             return nb::borrow(self.h);
           })
      .def("__exit__", [](nb::handle self, const nb::args&) { OpenScopes<WithMode>::close(self); });
  nb::class_<PythonMode, AnyMode>(module, "_DispatchMode").def(nb::init<>());
  nb::class_<PrimitiveCall>(module, "_PrimitiveCall")
      .def_prop_ro("name", &PrimitiveCall::name)
      .def_prop_ro("attributes", &PrimitiveCall::attributes)
      .def("run", &PrimitiveCall::operator());
  nb::class_<FakeTensorMode, AnyMode>(module, "_FakeTensorMode")
      .def(nb::init<>())
      .def("_from_tensor", &FakeTensorMode::from_tensor)
      .def_prop_ro("flops", &FakeTensorMode::flops,
                   "The floating-point operations of the real run.")
      .def_prop_ro("flops_by_primitive", &FakeTensorMode::flops_by_primitive)
      .def_prop_ro("memory", &FakeTensorMode::memory, "The bytes that its tensors would hold now.")
      .def_prop_ro("peak_memory", &FakeTensorMode::peak_memory, "The most bytes held at once.")
      .def("reset_statistics", &FakeTensorMode::reset_statistics);
  nb::class_<CrossRefFakeMode, AnyMode>(module, "_CrossRefFakeMode")
      .def(nb::init<>())
      .def_prop_ro("checked", &CrossRefFakeMode::checked, "How many calls it has compared.");

  module.def("_open_saved_tensor_hooks", open_hooks);
  module.def("_close_saved_tensor_hooks", OpenScopes<SavedTensorHooks>::close);
  module.def("_checkpoint", run_checkpointed);
});

const Bindings bindings([] { def("is_fake", "tensor", is_fake); });

}  // namespace
}  // namespace taper::python
