#include "func/returned.h"
#include "ops/common.h"
#include "taper/func/flat.h"
#include "transforms/batch.h"

namespace taper::detail::flat {
namespace {

Size batch_size(const Tensors& inputs, MappedDims& in_dims) {
  std::optional<Size> size;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!in_dims[i]) continue;
    const int64_t dim = *in_dims[i];
    const int64_t rank = inputs[i].dim();
    if (dim < -rank || dim >= rank) {
      fail<ValueError>("vmap", "got in_dim=", dim, " for an input of shape ", inputs[i].shape(),
                       ", which has no such dimension");
    }
    in_dims[i] = dim < 0 ? dim + rank : dim;
    const Size own = inputs[i].size(dim);
    if (size && !require_equal(*size, own, "vmap")) {
      fail<ValueError>("vmap", "needs all mapped dimensions to have one size, got ", *size, " and ",
                       own);
    }
    size = size.value_or(own);
  }
  if (!size)
    fail<ValueError>("vmap", "needs at least one tensor with a mapped dimension, got none");
  return *size;
}

Tensors map_once(const MappedFunction& f, const Tensors& inputs, const MappedDims& in_dims,
                 const Size& size, Randomness randomness, MappedDims& out_dims) {
  Values fronted;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    fronted.push_back(prim::move_axis(value_of(inputs[i]), in_dims[i].value_or(0), 0));
  }
  std::optional<Returned> returned;
  Writes writes;
  {
    const BatchScope scope(size, randomness);
    const auto unmapped = [&] {
      Tensors tensors;
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (!in_dims[i]) tensors.push_back(inputs[i]);
      }
      return tensors;
    };
    const auto unmap = [&](const Value& value, std::size_t i) {
      return prim::move_axis(scope.output(value), 0, *in_dims[i]);
    };
    const auto map = [&](const Value& value, std::size_t i) {
      return scope.input(prim::move_axis(value, *in_dims[i], 0));
    };
    const auto unwrap = [&](const Value& value) { return scope.unmapped(value); };
    Arguments arguments("vmap", unmapped, unwrap, unmap, map);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      std::size_t first = 0;
      while (!inputs[first].is_same(inputs[i]) || in_dims[first] != in_dims[i]) ++first;
      if (first < i) {
        arguments.add(inputs[i], arguments.tensors()[first]);
      } else {
        arguments.add(inputs[i], in_dims[i] ? wrap(scope.input(fronted[i])) : inputs[i]);
      }
    }
    out_dims.clear();
    Tensors results = f(arguments.tensors(), out_dims);
    out_dims.resize(results.size(), 0);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (out_dims[i]) {
        out_dims[i] = wrap_dim(*out_dims[i], results[i].dim() + 1, "vmap");
      } else if (scope.is_mapped(value_of(results[i]))) {
        fail<ValueError>("vmap", "output ", i,
                         " differs from example to example, so its out_dim cannot be None");
      } else if (arguments.find(results[i]._impl()->root())) {
        results[i] = results[i].clone();  // The caller's tensor has it once for each example.
      }
    }
    const auto leave = [&](const Value& value) {
      return scope.is_mapped(value) ? Returned::Outside{scope.output(value), 0}
                                    : Returned::Outside{scope.unmapped(value)};
    };
    returned.emplace(results, arguments, leave, in_dims);
    writes = arguments.take_writes();
  }
  writes.commit("vmap");
  Tensors outputs;
  for (std::size_t i = 0; i < out_dims.size(); ++i) {
    Tensor output = returned->tensor(i);
    if (out_dims[i] && !returned->is_mapped(i))
      output = output.expand(prepend(size, output.shape()));
    outputs.push_back(out_dims[i].value_or(0) == 0 ? output : movedim(output, {0}, {*out_dims[i]}));
  }
  return outputs;
}

}  // namespace

Tensors vmap(const MappedFunction& f, const Tensors& inputs, const MappedDims& in_dims,
             Randomness randomness, std::optional<int64_t> chunk_size) {
  if (in_dims.size() != inputs.size()) {
    fail<ValueError>("vmap", "needs one in_dim for each of ", inputs.size(), " tensors, got ",
                     in_dims.size());
  }
  if (chunk_size && *chunk_size <= 0)
    fail<ValueError>("vmap", "needs a positive chunk_size, got ", *chunk_size);
  MappedDims dims = in_dims;
  const Size size = batch_size(inputs, dims);
  MappedDims out_dims;
  if (!chunk_size || size <= *chunk_size)
    return map_once(f, inputs, dims, size, randomness, out_dims);

  std::vector<Tensors> pieces;
  const uint64_t first_draw = default_generator().get_offset();
  for (int64_t start = 0; start < size.concrete(); start += *chunk_size) {
    if (randomness == Randomness::kSame) default_generator().set_offset(first_draw);
    const Size length = Size::min(*chunk_size, size - start);
    Tensors chunk = inputs;
    for (std::size_t i = 0; i < chunk.size(); ++i) {
      if (dims[i]) chunk[i] = narrow(inputs[i], *dims[i], start, length);
    }
    const Tensors results = map_once(f, chunk, dims, length, randomness, out_dims);
    if (start > 0 && results.size() != pieces.size()) {
      fail<ValueError>("vmap", "the function returned ", pieces.size(),
                       " tensors for one chunk and ", results.size(), " for another");
    }
    pieces.resize(results.size());
    for (std::size_t i = 0; i < results.size(); ++i) pieces[i].push_back(results[i]);
  }
  Tensors outputs;
  for (std::size_t i = 0; i < pieces.size(); ++i)
    outputs.push_back(out_dims[i] ? cat(pieces[i], *out_dims[i]) : pieces[i][0]);
  return outputs;
}

}  // namespace taper::detail::flat
