// What a tensor says about itself, and conversions between tensors.
#include "binding/bind.h"
#include "binding/memory_format.h"
#include "ops/common.h"
#include "taper/ops/shape/storage.h"
#include "tensor/impl.h"
#include "tensor/writes.h"

namespace taper::python {
namespace {

using namespace detail;
using X = const Tensor&;

// The axes from outermost to innermost. Empty for preserve_format.
Ints memory_order(const Tensor& x, const std::string& format) {
  if (format.empty() || format == "preserve_format") return {};
  if (format == "contiguous_format") return range(0, x.dim());
  const int64_t rank = format == "channels_last" ? 4 : (format == "channels_last_3d" ? 5 : -1);
  if (x.dim() != rank)
    fail("memory_format", "'", format, "' does not apply to a tensor of shape ", x.shape());
  Ints order = range(2, rank);
  order.insert_at(0, 0);
  order.push_back(1);
  return order;
}

bool has_format(X x, const std::string& format) {
  const Ints order = memory_order(x, format);
  Shape shape;
  Shape strides;
  for (const int64_t axis : order) {
    shape.push_back(x.shape()[axis]);
    strides.push_back(x.strides()[axis]);
  }
  return is_contiguous(shape, strides);
}

Tensor clone_as(X x, const std::string& format) {
  return wrap(prim::copy(value_of(x), memory_order(x, format)));
}

// Work on a device is ordered anyway, so non_blocking permits nothing that does not already happen.
Tensor converted(X x, std::optional<Device> device, std::optional<DType> dtype,
                 bool /*non_blocking*/, bool copy, const std::string& format) {
  const Tensor result = x.to(dtype.value_or(x.dtype())).to(device.value_or(x.device()));
  return !has_format(result, format) || (copy && result.is_same(x)) ? clone_as(result, format)
                                                                    : result;
}

template <DType kDType>
Tensor cast(X x, const std::string& format) {
  return converted(x, {}, kDType, false, false, format);
}

template <Tensor (*kMake)(X, const Options&)>
Tensor like(X x, const Options& options, const std::string& format) {
  return finish_in_format(kMake(x, {options.dtype, options.device}), options, format);
}

void define_conversions() {
  def("Tensor.to", "input, dtype, non_blocking=False, copy=False, *, memory_format=None",
      [](X x, DType dtype, bool non_blocking, bool copy, const std::string& format) {
        return converted(x, {}, dtype, non_blocking, copy, format);
      });
  def("Tensor.to",
      "input, device=None, dtype=None, non_blocking=False, copy=False, *, memory_format=None",
      converted);
  def("Tensor.to", "input, other, non_blocking=False, copy=False, *, memory_format=None",
      [](X x, X other, bool non_blocking, bool copy, const std::string& format) {
        return converted(x, other.device(), other.dtype(), non_blocking, copy, format);
      });
  /// Itself, with the dtype and device of another tensor.
  def("Tensor.type_as", "input, other",
      [](X x, X other) { return x.to(other.dtype()).to(other.device()); });
  def("Tensor.cpu", "input", [](X x) { return x.to(Device()); });
  /// Itself if it is on that OpenCL device, and otherwise a copy there.
  def("Tensor.xpu", "input, device='xpu', non_blocking=False", [](X x, Device device, bool) {
    if (device.type != DeviceType::kXpu) detail::fail("xpu", "needs an xpu device, got ", device);
    return x.to(device);
  });
  /// Whether it is on an OpenCL device.
  def("property.is_xpu", "input", [](X x) { return x.device().type == DeviceType::kXpu; });
  /// Whether it is on an xla device.
  def("property.is_xla", "input", [](X x) { return x.device().type == DeviceType::kXla; });
  const char* const casting = "input, memory_format=None";
  /// `to(bool)`.
  def("Tensor.bool", casting, cast<bool_>);
  /// `to(uint8)`.
  def("Tensor.byte", casting, cast<uint8>);
  /// `to(int8)`.
  def("Tensor.char", casting, cast<int8>);
  /// `to(int16)`.
  def("Tensor.short", casting, cast<int16>);
  /// `to(int32)`.
  def("Tensor.int", casting, cast<int32>);
  /// `to(int64)`.
  def("Tensor.long", casting, cast<int64>);
  /// `to(float16)`.
  def("Tensor.half", casting, cast<float16>);
  /// `to(bfloat16)`.
  def("Tensor.bfloat16", casting, cast<bfloat16>);
  /// `to(float32)`.
  def("Tensor.float", casting, cast<float32>);
  /// `to(float64)`.
  def("Tensor.double", casting, cast<float64>);
  /// `to(complex64)`.
  def("Tensor.cfloat", casting, cast<complex64>);
  /// `to(complex128)`.
  def("Tensor.cdouble", casting, cast<complex128>);
  def("clone", "input, *, memory_format=None", clone_as);
  def("Tensor.contiguous", "input, memory_format='contiguous_format'",
      [](X x, const std::string& format) { return converted(x, {}, {}, false, false, format); });
  def("detach", "input", [](X x) { return x.detach(); });
  def("detach_", "input", [](X x) {
    x._impl()->reset(prim::stop_gradient(value_of(x)));
    return x;
  });
  def("empty", "*size, options, memory_format=None",
      [](const Shape& shape, const Options& options, const std::string& format) {
        return finish(value_of(converted(empty(shape, {options.dtype, options.device}), {}, {},
                                         false, false, format)),
                      options);
      });
  const char* const copying = "input, options, memory_format=None";
  def("empty_like", copying, like<empty_like>, kNoMethod);
  def("zeros_like", copying, like<zeros_like>, kNoMethod);
  def("ones_like", copying, like<ones_like>, kNoMethod);
  def(
      "full_like", "input, fill_value, options, memory_format=None",
      [](X x, const Operand& value, const Options& options, const std::string& format) {
        return finish_in_format(full_like(x, value, {options.dtype, options.device}), options,
                                format);
      },
      kNoMethod);
}

void define_queries() {
  /// Its shape, or the size of one dimension.
  def("Tensor.size", "input, dim", [](X x, int64_t dim) { return x.size(dim); });
  def("Tensor.size", "input, dim=None", [](X x, const Dims& dim) {
    if (!dim.empty()) fail<TypeError>("size", "needs one dimension or none, got ", dim);
    return x.shape();
  });
  /// The step of each dimension, or of one, in elements.
  def("Tensor.stride", "input",
      [](X x) { return Owned(PySequence_Tuple(Owned(to_python(x.strides())).get())); });
  def("Tensor.stride", "input, dim", [](X x, int64_t dim) {
    x.size(dim);
    return x.strides()[wrap_dim(dim, x.dim(), "stride")];
  });
  def("Tensor.storage_offset", "input", [](X x) { return x.storage_offset(); });
  def("Tensor.dim Tensor.ndimension", "input", [](X x) { return x.dim(); });
  def("numel Tensor.nelement", "input", [](X x) { return x.numel(); });
  /// Bytes per element.
  def("Tensor.element_size property.itemsize", "input", [](X x) { return itemsize(x.dtype()); });
  /// The bytes that its elements take.
  def("property.nbytes", "input", [](X x) { return x.numel() * itemsize(x.dtype()); });
  def("Tensor.is_contiguous", "input, memory_format='contiguous_format'", has_format);
  /// Whether its dtype is a real floating-point one.
  def("is_floating_point", "input", [](X x) { return is_floating_point(x.dtype()); });
  /// Whether its dtype is complex.
  def("is_complex", "input", [](X x) { return is_complex(x.dtype()); });
  /// Whether it was made under `inference_mode`.
  def("is_inference", "input", [](X x) { return x._impl()->is_inference; });
  /// Whether it is on the CPU.
  def("property.is_cpu", "input", [](X x) { return x.device().is_cpu(); });
  /// Whether it is on the meta device.
  def("property.is_meta", "input", [](X x) { return x.device().type == DeviceType::kMeta; });
  /// Whether `retain_grad` was called on it.
  def("property.retains_grad", "input", [](X x) { return x._impl()->retains_grad; });
  def("property._base", "input", [](X x) { return Tensor(x._impl()->base); });
  def("internal._increment_version", "input",
      [](X x) { ++value_of(x).innermost().storage()->version; });
  def("property._version", "input",
      [](X x) { return int64_t{value_of(x).innermost().storage()->version}; });
  /// The address of the first element of a CPU tensor.
  def("Tensor.data_ptr", "input", [](X x) { return reinterpret_cast<int64_t>(x.data_ptr()); });
  /// Its only element, as a Python number.
  def("Tensor.item", "input", [](X x) { return x.item(); });
  def("result_type", "tensor1, tensor2",
      [](const Operand& a, const Operand& b) { return result_type(a, b); });
  def("promote_types", "type1, type2", promote_types);
  def("can_cast", "from_, to", can_cast);
}

const Bindings bindings([] {
  define_conversions();
  define_queries();
  def("Tensor.copy_", "input, src, non_blocking=False",
      [](X x, const Operand& source, bool) { return x.copy_(source); });
  def("fill_", "input, value", [](X x, const Operand& value) {
    if (value.is_tensor() && value.tensor().dim() > 0)
      fail("fill_", "needs a number or a 0-d tensor, got the shape ", value.tensor().shape());
    return x.copy_(value);
  });
  def("zero_", "input", [](X x) { return x.zero_(); });
  def("Tensor.requires_grad_", "input, requires_grad=True",
      [](X x, bool required) { return x.requires_grad_(required); });
  def("Tensor.retain_grad", "input", [](X x) { x.retain_grad(); });
  // A new object of a subclass for a tensor on the same elements.
  def("internal._as_subclass", "input, cls, detach", [](X x, PyObject* type, bool detach) {
    if (!PyType_Check(type) ||
        !PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(type), tensor_type)) {
      fail<TypeError>("as_subclass", "needs a subclass of Tensor, got a ", Py_TYPE(type)->tp_name);
    }
    return Owned(new_tensor_object(reinterpret_cast<PyTypeObject*>(type),
                                   detach ? x.detach() : x.view(x.shape())));
  });
});

}  // namespace

Tensor resize_in_format(const Tensor& x, const Shape& shape, const std::string& format) {
  const Ints order = memory_order(empty(shape, {x.dtype(), Device("meta")}), format);
  if (order.empty()) return resize_(x, shape);
  Shape in_memory;
  for (const int64_t axis : order) in_memory.push_back(shape[axis]);
  resize_(x, in_memory);
  become(x, x.permute(inverse_permutation(order)));
  return x;
}

Tensor finish_in_format(const Tensor& made, const Options& options, const std::string& format) {
  return finish(value_of(converted(made, {}, {}, false, false, format)), options);
}

}  // namespace taper::python
