#include "binding/bind.h"
#include "ops/common.h"
#include "taper/ops/index/gathering.h"
#include "taper/ops/index/scattering.h"
#include "taper/ops/nn/embedding.h"
#include "taper/sparse/embedding.h"

namespace taper::python {
namespace {

using detail::fail;
using X = const Tensor&;
using Y = const Operand&;
using Text = const std::string&;

Tensors subscript_of(PyObject* indices) {
  if (is_tensor(indices)) fail<TypeError>("index_put", "needs a tuple of tensors, got one tensor");
  const Owned items(PySequence_Tuple(indices));
  Tensors tensors;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i) {
    PyObject* item = PyTuple_GET_ITEM(items.get(), i);
    tensors.push_back(item == Py_None ? Tensor() : from_python<Tensor>(item, "index_put"));
  }
  return tensors;
}

Tensor scatter_by(X x, int64_t dim, X index, Y source, Text reduce) {
  if (reduce != "add" && reduce != "multiply")
    fail("scatter", "needs reduce to be add or multiply, got '", reduce, "'");
  return scatter_reduce(x, dim, index, source, reduce == "add" ? "sum" : "prod");
}

// The bound function returns the tensor that it wrote to.
template <class... Rest>
struct Writing {
  template <const Tensor& (*kWrite)(X, int64_t, X, Rest...)>
  static Tensor call(X x, int64_t dim, X index, Rest... rest) {
    return kWrite(x, dim, index, rest...);
  }
};

const Bindings bindings([] {
  def("gather", "input, dim, index, *, sparse_grad=False",
      [](X x, int64_t dim, X index, bool sparse) {
        if (sparse)
          fail<NotImplementedError>("gather",
                                    "has only dense gradients. embedding has sparse ones");
        return gather(x, dim, index);
      });
  def("take_along_dim", "input, indices, dim=None", taper::take_along_dim);
  def("index_select", "input, dim, index", taper::index_select);
  def("take", "input, index", taper::take);
  def("masked_select", "input, mask", taper::masked_select);
  def("argwhere nonzero", "input", taper::nonzero);
  def("nonzero", "input, *, as_tuple", [](X x, bool as_tuple) {
    return Owned(as_tuple ? to_python(where(x)) : to_python(nonzero(x)));
  });
  def("nonzero", "input, *, as_tuple", [](X x, bool as_tuple) {
    if (as_tuple) detail::fail<TypeError>("nonzero", "takes out= only with as_tuple=False");
    return nonzero(x);
  });
  def("nonzero_static", "input, *, size, fill_value=-1", taper::nonzero_static);
  def("where", "condition", [](X condition) { return where(condition); });
  def("unravel_index", "indices, shape", taper::unravel_index);
  def("repeat_interleave", "input, repeats, dim=None, *, output_size=None",
      taper::repeat_interleave);
  def("repeat_interleave", "repeats, *, output_size=None", taper::repeated_positions);

  const char* const elements = "input, dim, index, src|value";
  def("scatter", elements, taper::scatter);
  def("Tensor.scatter_", elements, Writing<Y>::call<taper::scatter_>);
  def("scatter", "input, dim, index, src|value, *, reduce", scatter_by, kInPlace);
  def("scatter_add", elements, taper::scatter_add);
  def("Tensor.scatter_add_", elements, Writing<Y>::call<taper::scatter_add_>);
  def("scatter_reduce", "input, dim, index, src, reduce, *, include_self=True",
      taper::scatter_reduce, kInPlace);
  const char* const slices = "input, dim, index, source|tensor";
  def("index_copy", slices, taper::index_copy);
  def("Tensor.index_copy_", slices, Writing<X>::call<taper::index_copy_>);
  const char* const scaled_slices = "input, dim, index, source, *, alpha=1";
  def("index_add", scaled_slices, taper::index_add);
  def("Tensor.index_add_", scaled_slices, Writing<X, const Scalar&>::call<taper::index_add_>);
  def("index_fill", "input, dim, index, value", taper::index_fill);
  def("Tensor.index_fill_", "input, dim, index, value", Writing<Y>::call<taper::index_fill_>);
  def("index_reduce", "input, dim, index, source, reduce, *, include_self=True",
      taper::index_reduce, kInPlace);
  const char* const subscripted = "input, indices, values, accumulate=False";
  def("index_put", subscripted, [](X x, PyObject* indices, Y values, bool accumulate) {
    return index_put(x, subscript_of(indices), values, accumulate);
  });
  def("index_put_", subscripted, [](X x, PyObject* indices, Y values, bool accumulate) {
    return index_put_(x, subscript_of(indices), values, accumulate);
  });
  def("put", "input, index, source, accumulate=False", taper::put, kInPlace);
  def("masked_scatter", "input, mask, source|tensor", taper::masked_scatter, kInPlace);
  def("select_scatter", "input, src, dim, index", taper::select_scatter);
  def("slice_scatter", "input, src, dim=0, start=None, end=None, step=1", taper::slice_scatter);
  def("diagonal_scatter", "input, src, offset=0, dim1=0, dim2=1", taper::diagonal_scatter);
  def("as_strided_scatter", "input, src, size, stride, storage_offset=None",
      taper::as_strided_scatter);

  using Padding = std::optional<int64_t>;
  using Norm = std::optional<double>;
  def("nn.functional.one_hot", "tensor|input, num_classes=-1", taper::one_hot);
  def("nn.functional.embedding",
      "input, weight, padding_idx=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=False, "
      "sparse=False",
      [](X x, X weight, Padding padding, Norm max_norm, double p, bool by_frequency, bool sparse) {
        return (sparse ? sparse::embedding : embedding)(x, weight,
                                                        {padding, max_norm, p, by_frequency});
      });
  def("nn.functional.embedding_bag",
      "input, weight, offsets=None, max_norm=None, norm_type=2, scale_grad_by_freq=False, "
      "mode='mean', sparse=False, per_sample_weights=None, include_last_offset=False, "
      "padding_idx=None",
      [](X x, X weight, X offsets, Norm max_norm, double p, bool by_frequency, Text mode,
         bool sparse, X factors, bool has_last, Padding padding) {
        // PyTorch once took these two in the other order, and still accepts that.
        const bool swapped = is_inexact(x.dtype()) && is_integral(weight.dtype());
        return (sparse ? sparse::embedding_bag : embedding_bag)(
            swapped ? weight : x, swapped ? x : weight, offsets, {mode, factors, has_last},
            {padding, max_norm, p, by_frequency});
      });
});

}  // namespace
}  // namespace taper::python
