#include "func/arguments.h"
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
  Arguments arguments;
  Values outputs;
  {
    const BatchScope scope(size, randomness);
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
    const Tensors results = f(arguments.tensors(), out_dims);
    out_dims.resize(results.size(), 0);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Value& result = value_of(results[i]);
      if (!out_dims[i] && scope.is_mapped(result)) {
        fail<ValueError>("vmap", "output ", i,
                         " differs from example to example, so its out_dim cannot be None");
      }
      outputs.push_back(out_dims[i]
                            ? prim::move_axis(scope.output(result), 0,
                                              wrap_dim(*out_dims[i], result.rank() + 1, "vmap"))
                            : scope.unmapped(result));
    }
    arguments.collect_writes([&](const Value& value, std::size_t i) {
      return prim::move_axis(scope.output(value), 0, in_dims[i].value_or(0));
    });
  }
  arguments.commit_writes("vmap");
  arguments.separate(outputs);
  return wrap_all(outputs);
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
