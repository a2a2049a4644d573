// What taper.library is built on.
#include <nanobind/stl/string.h>

#include <algorithm>

#include "binding/nanobind.h"
#include "compiler/frontend/guards.h"
#include "dispatch/deferral.h"
#include "primitives/custom.h"
#include "primitives/layout.h"
#include "taper/tensor/modes.h"
#include "tensor/access.h"

namespace taper::python {
namespace {

using namespace detail;

struct Identity {
  Ref<const Payload> payload = make_ref<Payload>();
};

class PythonKernel final : public prim::CustomKernel {
 public:
  // `operation._run(tensors, call)` gives a list of tensors.
  PythonKernel(std::string name, nb::handle operation, nb::handle call)
      : name_(std::move(name)), operation_(operation), call_(call) {}

  std::string describe() const override { return name_; }

  void run(Inputs inputs, Inputs outputs) const override {
    const nb::gil_scoped_acquire gil;
    ThreadState& state = thread_state();
    const ScopedValue no_mode(state.mode, nullptr);
    const ScopedValue no_transform(state.transform, nullptr);
    const ScopedValue no_proxies(state.tensor_observer, nullptr);
    const ScopedValue unnamed(state.operator_name, nullptr);
    const NoGrad silent;
    // The kernel may keep its arguments or write to them, and these may be a program's own memory.
    Tensors copies;
    for (const Value& input : inputs) copies.push_back(wrap(prim::copy(input)));
    const auto results = nb::cast<Tensors>(operation_.get().attr("_run")(copies, call_.get()));
    if (results.size() != outputs.size())
      fail(name_, "returned ", results.size(), " tensors, and its fake ", outputs.size());
    for (std::size_t j = 0; j < outputs.size(); ++j) {
      const Value result = read(value_of(results[j]), name_);
      if (result.dtype() != outputs[j].dtype() || result.shape() != outputs[j].shape())
        fail(name_, "returned ", result.type(), " as tensor ", j, ", and its fake ",
             outputs[j].type());
      const ScopedValue same_version(outputs[j].storage()->version, outputs[j].storage()->version);
      prim::write(outputs[j], result);
    }
  }

 private:
  const std::string name_;
  const Kept operation_, call_;
};

const Extension extension([](nb::module_& module) {
  nb::class_<Identity>(module, "_CustomIdentity").def(nb::init<>());
  // `key` holds the arguments that are not tensors, whose reprs tell them apart.
  module.def("_custom_op", [](nb::handle operation, nb::handle call, nb::handle key,
                              const Tensors& inputs, const Tensors& fakes) {
    prim::CustomAttrs attrs{
        make_ref<PythonKernel>(nb::cast<std::string>(operation.attr("_name")), operation, call),
        nb::cast<const Identity&>(operation.attr("_identity")).payload, nb::repr(key).c_str()};
    for (const Tensor& fake : fakes) attrs.outputs.push_back({fake.shape(), fake.dtype()});
    return wrap_all(bind(prim::kCustom, values_of(inputs), attrs));
  });
  // Whether a kernel can be given these tensors as they are.
  module.def("_have_elements", [](const Tensors& tensors) {
    const auto is_ready = [](const Tensor& tensor) {
      const Value& value = without_closed_wrappers(value_of(tensor));
      return (value.is_plain() || !is_transformed(value)) && has_elements(value.innermost());
    };
    return !is_watched() && std::ranges::all_of(tensors, is_ready);
  });
});

}  // namespace
}  // namespace taper::python
