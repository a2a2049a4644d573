// What taper.testing and gradcheck need.
#include "taper/autograd/gradcheck.h"

#include "binding/bind.h"
#include "core/primitive.h"

namespace taper::python {
namespace {

// `function` maps a tuple of tensors to another. Without `grad_outputs` it is a first-order check.
std::string find_fault(PyObject* function, const Tensors& inputs, PyObject* grad_outputs,
                       double eps, double atol, double rtol, double nondet_tol, bool fast_mode,
                       bool backward, bool forward, bool batched, bool batched_forward,
                       bool undefined, bool non_contiguous, bool dtypes) {
  const auto f = [function](const Tensors& given) {
    const Owned results(PyObject_CallOneArg(function, Owned(to_python(given)).get()));
    Tensors outputs;
    for (Py_ssize_t i = 0; i < PyTuple_Size(results.get()); ++i) {
      outputs.push_back(
          from_python<std::optional<Tensor>>(PyTuple_GET_ITEM(results.get(), i), "gradcheck")
              .value_or(Tensor()));
    }
    return outputs;
  };
  const auto gradients = from_python<std::optional<Tensors>>(grad_outputs, "gradgradcheck");
  return detail::find_gradient_fault(
      f, inputs, gradients ? &*gradients : nullptr,
      {eps, atol, rtol, nondet_tol, false, fast_mode, backward, forward, batched, batched_forward,
       undefined, non_contiguous, dtypes});
}

const Bindings bindings([] {
  def("internal._large_allocations", "",
      [] { return static_cast<int64_t>(detail::host_memory().allocations); });
  def("internal._primitive_names", "", [] {
    std::string names;
    for (const detail::Primitive* primitive : detail::all_primitives())
      names += detail::text(primitive->name(), " ");
    return names;
  });
  def("internal._find_gradient_fault",
      "function, inputs, grad_outputs?, eps, atol, rtol, nondet_tol, fast_mode, backward, forward, "
      "batched, batched_forward, undefined, non_contiguous, dtypes",
      find_fault);
});

}  // namespace
}  // namespace taper::python
