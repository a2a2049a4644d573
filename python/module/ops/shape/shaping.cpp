#include "taper/ops/shape/shaping.h"

#include "binding/bind.h"
#include "binding/memory_format.h"
#include "ops/common.h"
#include "taper/ops/grids.h"
#include "taper/ops/shape/diagonals.h"
#include "taper/ops/shape/rearranging.h"
#include "taper/ops/shape/storage.h"
#include "tensor/impl.h"

namespace taper::python {
namespace {

using detail::fail;
using X = const Tensor&;

Shape broadcast_of(PyObject* given) {
  const Owned shapes(PySequence_Tuple(given));
  std::vector<Shape> all;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(shapes.get()); ++i) {
    all.push_back(from_python<Shape>(PyTuple_GET_ITEM(shapes.get(), i), "broadcast_shapes"));
  }
  return broadcast_shapes(all);
}

template <Tensor (*kShaped)(X)>
void def_for_each(const char* name) {
  def(name, "tensor", kShaped);
  def(name, "*tensors=()", [](Tensors tensors) {
    for (Tensor& tensor : tensors) tensor = kShaped(tensor);
    return tensors;
  });
}

// A number or a 0-d tensor counts sections, and a list or a vector says where to cut.
bool counts_sections(PyObject* how) {
  return accepts<int64_t>(how) && !(is_tensor(how) && tensor_of(how).dim() > 0);
}

Tensors split_by(X x, PyObject* how, int64_t dim) {
  return counts_sections(how) ? tensor_split(x, from_python<int64_t>(how, "tensor_split"), dim)
                              : tensor_split(x, from_python<Shape>(how, "tensor_split"), dim);
}

template <int64_t kDim, int64_t kMinRank>
Tensors split_evenly(X x, PyObject* how) {
  if (x.dim() < kMinRank)
    fail("split", "needs at least ", kMinRank, " dimensions, got the shape ", x.shape());
  const int64_t dim = std::min(kDim, x.dim() - 1);
  Tensors parts = split_by(x, how, dim);
  if (counts_sections(how) && parts.front().size(dim) != parts.back().size(dim)) {
    fail("split", "cannot cut dimension ", dim, " of ", x.shape(), " into ", parts.size(),
         " equal parts");
  }
  return parts;
}

Tensor copied(X view) {
  return detail::wrap(prim::copy(detail::value_of(view), detail::range(0, view.dim())));
}

Tensors copied(Tensors views) {
  for (Tensor& view : views) view = copied(view);
  return views;
}

template <auto kView>
struct Copying;
template <class Result, class... Rest, Result (*kView)(X, Rest...)>
struct Copying<kView> {
  static Result call(X x, Rest... rest) { return copied(kView(x, rest...)); }
};

template <auto kView>
void def_copy(const char* name, const char* signature, int flags = kNoMethod) {
  def(name, signature, Copying<kView>::call, flags);
}

void define_view_copies() {
  /// A contiguous copy.
  def(
      "alias_copy", "input", [](X x) { return copied(x); }, kNoMethod);
  def(
      "detach_copy", "input", [](X x) { return copied(x.detach()); }, kNoMethod);
  def_copy<taper::as_strided>("as_strided_copy", "input, size, stride, storage_offset=None");
  def_copy<taper::diagonal>("diagonal_copy", "input, offset=0, dim1=0, dim2=1");
  def_copy<taper::expand>("expand_copy", "input, size");
  def_copy<taper::narrow>("narrow_copy", "input, dim, start, length", 0);
  def_copy<taper::permute>("permute_copy", "input, dims");
  def_copy<taper::select>("select_copy", "input, dim, index");
  def_copy<taper::split>("split_copy", "input, split_size, dim=0");
  def_copy<taper::split_with_sizes>("split_with_sizes_copy", "input, split_sizes, dim=0");
  def_copy<taper::squeeze>("squeeze_copy", "input, dim=None");
  def_copy<taper::t>("t_copy", "input");
  def_copy<taper::transpose>("transpose_copy", "input, dim0, dim1");
  def_copy<taper::unbind>("unbind_copy", "input, dim=0");
  def_copy<taper::unfold>("unfold_copy", "input, dimension, size, step");
  def_copy<taper::unsqueeze>("unsqueeze_copy", "input, dim");
  def_copy<taper::view_as_complex>("view_as_complex_copy", "input");
  def_copy<taper::view_as_real>("view_as_real_copy", "input");
  def_copy<taper::view_dtype>("view_copy", "input, dtype");
  def_copy<taper::reshape>("view_copy", "input, size");
}

const Bindings bindings([] {
  define_view_copies();
  def("internal._broadcast_shapes", "shapes", broadcast_of);
  def("broadcast_tensors", "*tensors=()", taper::broadcast_tensors);
  def("Tensor.sum_to_size", "input, *size", taper::sum_to_size);
  def("ravel", "input", taper::ravel);
  def_for_each<taper::atleast_1d>("atleast_1d");
  def_for_each<taper::atleast_2d>("atleast_2d");
  def_for_each<taper::atleast_3d>("atleast_3d");
  def("adjoint property.mH", "input", taper::adjoint);
  /// The conjugate transpose of a matrix.
  def("property.H", "input", [](X x) {
    if (x.dim() > 2)
      fail("H", "needs a matrix, got the shape ", x.shape(), ". For a batch, use mH");
    return adjoint(x);
  });
  def("hstack", "tensors", taper::hstack);
  def("vstack row_stack", "tensors", taper::vstack);
  def("dstack", "tensors", taper::dstack);
  def("column_stack", "tensors", taper::column_stack);
  def("tensor_split", "input, indices_or_sections|sections|indices, dim=0", split_by);
  const char* const cut = "input, indices_or_sections|sections|indices";
  /// `tensor_split` along dimension 1, or 0 for a vector. Sections must be equal.
  def("hsplit", cut, split_evenly<1, 1>);
  /// `tensor_split` along dimension 0. Sections must be equal.
  def("vsplit", cut, split_evenly<0, 2>);
  /// `tensor_split` along dimension 2. Sections must be equal.
  def("dsplit", cut, split_evenly<2, 3>);

  def("tril", "input, diagonal=0", taper::tril, kInPlace);
  def("triu", "input, diagonal=0", taper::triu, kInPlace);
  def("tril_indices", "row, col, offset=0, options", taper::tril_indices);
  def("triu_indices", "row, col, offset=0, options", taper::triu_indices);
  def("trace", "input", taper::trace);
  def("diag", "input, diagonal=0", taper::diag);
  def("diag_embed", "input, offset=0, dim1=-2, dim2=-1", taper::diag_embed);
  def("diagflat", "input, offset=0", taper::diagflat);
  def("block_diag", "*tensors=()", taper::block_diag);

  def("flip", "input, *dims", taper::flip);
  def("fliplr", "input", taper::fliplr);
  def("flipud", "input", taper::flipud);
  def("roll", "input, shifts, dims=None", taper::roll);
  def("rot90", "input, k=1, dims=(0, 1)", taper::rot90);
  def("Tensor.repeat", "input, *repeats", taper::repeat);
  def("tile", "input, *dims", taper::tile);
  def("constant_pad_nd", "input, pad, value=0", taper::constant_pad_nd, kNoMethod);
  def("nn.functional.pad", "input, pad, mode='constant', value=None",
      [](X x, const Shape& amounts, const std::string& mode, std::optional<Scalar> value) {
        return pad(x, amounts, mode, value.value_or(0));
      });
  def("pixel_shuffle nn.functional.pixel_shuffle", "input, upscale_factor", taper::pixel_shuffle,
      kNoMethod);
  def("pixel_unshuffle nn.functional.pixel_unshuffle", "input, downscale_factor",
      taper::pixel_unshuffle, kNoMethod);
  def("channel_shuffle nn.functional.channel_shuffle", "input, groups", taper::channel_shuffle,
      kNoMethod);

  def("linspace", "start, end, steps, options", taper::linspace);
  def("logspace", "start, end, steps, base=10.0, options", taper::logspace);
  def("meshgrid", "*tensors, indexing=None",
      [](const Tensors& vectors, const std::optional<std::string>& indexing) {
        return meshgrid(vectors, indexing.value_or("ij"));
      });
  def("cartesian_prod", "*tensors", taper::cartesian_prod);
  def("combinations", "input, r=2, with_replacement=False", taper::combinations, kNoMethod);
  /// A 0-d tensor, by default of floating point.
  def("scalar_tensor", "s, options", [](const Operand& value, Options options) {
    options.dtype = options.dtype.value_or(
        is_complex(value.dtype()) ? to_complex(get_default_dtype()) : get_default_dtype());
    return full({}, value, options);
  });

  const char* const strided = "input, size, stride, storage_offset=None";
  def("as_strided", strided, taper::as_strided);
  def("as_strided_", strided,
      [](X x, const Shape& shape, const Ints& strides, const std::optional<Size>& offset) {
        detail::become(x, as_strided(x, shape, strides, offset));
        return x;
      });
  def("empty_strided", "size, stride, options", taper::empty_strided);
  /// `empty_strided`, by default with this tensor's dtype and device.
  def("Tensor.new_empty_strided", "input, size, stride, options",
      [](X like, const Shape& shape, const Ints& strides, const Options& options) {
        return empty_strided(shape, strides, detail::options_like(like, options));
      });
  def("Tensor.resize_", "input, *size, memory_format=None", resize_in_format);
  /// `resize_`, to the shape of another tensor.
  def("resize_as_", "input, the_template|tensor, *, memory_format=None",
      [](X x, X other, const std::string& format) {
        return resize_in_format(x, other.shape(), format);
      });
});

}  // namespace
}  // namespace taper::python
