#include "taper/ops/reduce/reductions.h"

#include "binding/bind.h"

namespace taper::python {
namespace {

const Bindings bindings([] {
  const char* const over_dims = "input, dim=None, keepdim=False";
  def("sum", "input, dim=None, keepdim=False, *, dtype=None", taper::sum);
  def("mean", "input, dim=None, keepdim=False, *, dtype=None", taper::mean);
  def("amax", over_dims, taper::amax);
  def("amin", over_dims, taper::amin);
  def("argmax", over_dims, taper::argmax);
  def("argmin", over_dims, taper::argmin);
  def("all", over_dims, taper::all);
  def("any", over_dims, taper::any);
});

}  // namespace
}  // namespace taper::python
