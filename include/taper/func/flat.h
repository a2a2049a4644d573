// The transforms over flat lists of tensors. The C++ templates and the Python package add trees.
#pragma once

#include <functional>

#include "taper/core/randomness.h"
#include "taper/tensor/tensor.h"

namespace taper::detail::flat {

/// What a function returns: the outputs to differentiate, and others that only pass through.
struct Results {
  Tensors outputs, aux;
};
struct Function {
  std::function<Results(const Tensors&)> call;
  /// Lists the tensors among its other arguments, to which it may write transformed values.
  std::function<Tensors()> others = {};
};
using LinearMap = std::function<Tensors(const Tensors&)>;

struct Derived {
  Results results;
  /// Gradients, tangents, or Jacobians with all the inputs' for output 0 first.
  Tensors derivatives;
};
struct Linearized {
  Results results;
  LinearMap map;
};

Derived grad(const Function& f, const Tensors& primals);
Linearized vjp(const Function& f, const Tensors& primals);
/// With `strict`, raises if an output does not depend on the inputs.
Derived jvp(const Function& f, const Tensors& primals, const Tensors& tangents,
            bool strict = false);
Linearized linearize(const Function& f, const Tensors& primals);
Derived jacrev(const Function& f, const Tensors& primals, std::optional<int64_t> chunk_size = {});
Derived jacfwd(const Function& f, const Tensors& primals,
               Randomness randomness = Randomness::kError);

/// For each tensor, the dimension that is mapped, if any.
using MappedDims = std::vector<std::optional<int64_t>>;
/// It also says where each output's batch goes.
using MappedFunction = std::function<Tensors(const Tensors&, MappedDims& out_dims)>;

Tensors vmap(const MappedFunction& f, const Tensors& inputs, const MappedDims& in_dims,
             Randomness randomness = Randomness::kError, std::optional<int64_t> chunk_size = {});

}  // namespace taper::detail::flat
