// The flat transforms and backward, for taper.func and taper.autograd.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "binding/nanobind.h"
#include "binding/sparse.h"
#include "taper/autograd/backward.h"
#include "taper/func/taylor.h"
#include "taper/sparse/derivatives.h"

namespace taper::python {
namespace {

namespace flat = detail::flat;

// The callable is a Flat of taper/func/_flat.py.
flat::Function function_from(const nb::callable& f) {
  const auto call = [&f](const Tensors& inputs) {
    const nb::object results = f(inputs);
    return flat::Results{nb::cast<Tensors>(results[0]), nb::cast<Tensors>(results[1])};
  };
  return {call, [&f] { return nb::cast<Tensors>(f.attr("other_tensors")()); }};
}

nb::tuple to_tuple(const flat::Derived& derived) {
  return nb::make_tuple(derived.results.outputs, derived.results.aux, derived.derivatives);
}

nb::tuple to_tuple(flat::Linearized linearized) {
  return nb::make_tuple(linearized.results.outputs, linearized.results.aux,
                        nb::cpp_function([map = std::move(linearized.map)](const Tensors& vectors) {
                          return map(vectors);
                        }));
}

const Extension extension([](nb::module_& module) {
  using Function = const nb::callable&;
  using Count = std::optional<int64_t>;
  const auto any = nb::arg().none();
  module.def("_grad", [](Function f, const Tensors& x) {
    return to_tuple(flat::grad(function_from(f), x));
  });
  module.def("_vjp",
             [](Function f, const Tensors& x) { return to_tuple(flat::vjp(function_from(f), x)); });
  module.def("_linearize", [](Function f, const Tensors& x) {
    return to_tuple(flat::linearize(function_from(f), x));
  });
  module.def("_jvp", [](Function f, const Tensors& x, const Tensors& tangents, bool strict) {
    return to_tuple(flat::jvp(function_from(f), x, tangents, strict));
  });
  module.def(
      "_jacrev",
      [](Function f, const Tensors& x, Count chunk_size) {
        return to_tuple(flat::jacrev(function_from(f), x, chunk_size));
      },
      any, any, any);
  module.def("_jacfwd", [](Function f, const Tensors& x, int randomness) {
    return to_tuple(flat::jacfwd(function_from(f), x, static_cast<Randomness>(randomness)));
  });
  module.def("_jet", [](Function f, const Tensors& x, const std::vector<Tensors>& series) {
    return to_tuple(flat::jet(function_from(f), x, series));
  });
  module.def("_laplacian", [](Function f, const Tensors& x) {
    return to_tuple(flat::laplacian(function_from(f), x));
  });
  module.def("_sparsity", [](Function f, const Tensors& x) {
    return nb::steal(sparse_to_python(flat::sparsity(function_from(f), x)));
  });
  module.def(
      "_compressed_derivative",
      [](Function f, const Tensors& x, int order, nb::handle parts) {
        const Sparsity known = parts.is_none() ? Sparsity() : sparse_from_python(parts.ptr());
        const auto derive = order == 1 ? flat::sparse_jacobian : flat::sparse_hessian;
        const auto [results, derivative] = derive(function_from(f), x, known);
        return nb::make_tuple(results.aux, nb::steal(sparse_to_python(derivative)));
      },
      any, any, any, any);
  // The callable returns the outputs and their out_dims.
  module.def(
      "_vmap",
      [](Function f, const Tensors& x, const flat::MappedDims& in_dims, int randomness,
         Count chunk_size) {
        const auto mapped = [&](const Tensors& inputs, flat::MappedDims& out_dims) {
          const nb::object results = f(inputs);
          out_dims = nb::cast<flat::MappedDims>(results[1]);
          return nb::cast<Tensors>(results[0]);
        };
        return flat::vmap(mapped, x, in_dims, static_cast<Randomness>(randomness), chunk_size);
      },
      any, any, any, any, any);

  module.def("_backward", [](const Tensors& outputs, const Tensors& gradients,
                             const Tensors& inputs, bool retain_graph, bool create_graph) {
    autograd::backward(outputs, gradients, {retain_graph, create_graph}, inputs);
  });
  module.def(
      "_autograd_grad",
      [](const Tensors& outputs, const Tensors& gradients, const Tensors& inputs, bool retain_graph,
         bool create_graph, bool allow_unused, bool materialize_grads, bool is_grads_batched) {
        return autograd::grad(
            outputs, inputs, gradients,
            {retain_graph, create_graph, allow_unused, materialize_grads, is_grads_batched});
      });
});

}  // namespace
}  // namespace taper::python
