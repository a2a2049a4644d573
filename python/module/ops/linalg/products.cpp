#include "taper/ops/linalg/products.h"

#include "binding/bind.h"
#include "ops/linalg/einsum_equation.h"

namespace taper::python {
namespace {

using detail::fail;
using X = const Tensor&;

Tensor tensordot_of(X a, X b, PyObject* dims) {
  if (accepts<int64_t>(dims)) return tensordot(a, b, from_python<int64_t>(dims, "tensordot"));
  const Owned pair(PySequence_Tuple(dims));
  if (PyTuple_GET_SIZE(pair.get()) != 2)
    fail("tensordot", "needs dims to be a number or two lists of dimensions");
  const auto side = [&](int i) {
    return from_python<Ints>(PyTuple_GET_ITEM(pair.get(), i), "tensordot");
  };
  return tensordot(a, b, side(0), side(1));
}

std::string letters_of(PyObject* sublist) {
  const Owned items(PySequence_Tuple(sublist));
  std::string letters;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i) {
    PyObject* item = PyTuple_GET_ITEM(items.get(), i);
    const int64_t label =
        item == Py_Ellipsis ? detail::kLetterLabels : from_python<int64_t>(item, "einsum");
    if (item != Py_Ellipsis && (label < 0 || label >= detail::kLetterLabels)) {
      fail<ValueError>("einsum", "needs subscripts from 0 to ", detail::kLetterLabels - 1, ", got ",
                       label);
    }
    letters += detail::einsum_label_name(label);
  }
  return letters;
}

// Operands and their lists of subscripts alternate, and the result's list may come last.
Tensor einsum_of_sublists(PyObject* arguments) {
  const Owned items(PySequence_Tuple(arguments));
  const Py_ssize_t count = PyTuple_GET_SIZE(items.get());
  std::string equation;
  Tensors operands;
  for (Py_ssize_t i = 0; i + 1 < count; i += 2) {
    operands.push_back(from_python<Tensor>(PyTuple_GET_ITEM(items.get(), i), "einsum"));
    equation += (i > 0 ? "," : "") + letters_of(PyTuple_GET_ITEM(items.get(), i + 1));
  }
  if (count > 1 && count % 2 == 1)
    equation += "->" + letters_of(PyTuple_GET_ITEM(items.get(), count - 1));
  return einsum(equation, operands);
}

const Bindings bindings([] {
  def("mm", "input, mat2", taper::mm);
  def("bmm", "input, mat2", taper::bmm);
  def("mv", "input, vec", taper::mv);
  def("dot", "input, tensor|other", taper::dot);
  def("vdot", "input, other", taper::vdot);
  def("outer ger", "input, vec2", taper::outer);
  def("inner", "input, other", taper::inner);
  def("kron", "input, other", taper::kron);
  def("tensordot", "a, b, dims=2", tensordot_of);
  def("einsum", "equation, *operands", [](const std::string& equation, const Tensors& operands) {
    return einsum(equation, operands);
  });
  def("einsum", "*operands_and_sublists", einsum_of_sublists);
  def("addmm", "input, mat1, mat2, *, beta=1, alpha=1", taper::addmm, kInPlace);
  def("addmv", "input, mat, vec, *, beta=1, alpha=1", taper::addmv, kInPlace);
  def("addr", "input, vec1, vec2, *, beta=1, alpha=1", taper::addr, kInPlace);
  def("baddbmm", "input, batch1, batch2, *, beta=1, alpha=1", taper::baddbmm, kInPlace);
  def("addbmm", "input, batch1, batch2, *, beta=1, alpha=1", taper::addbmm, kInPlace);
});

}  // namespace
}  // namespace taper::python
