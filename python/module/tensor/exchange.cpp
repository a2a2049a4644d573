// Tensors as text, as raw bytes and as DLPack capsules.
#include <dlpack/dlpack.h>

#include <cstring>

#include "binding/bind.h"
#include "core/shape.h"
#include "dispatch/deferral.h"
#include "dispatch/dispatch.h"
#include "primitives/layout.h"
#include "taper/tensor/printing.h"
#include "tensor/impl.h"

namespace taper::python {
namespace {

using namespace detail;
using X = const Tensor&;

// Two parts of the DLPack 1.0 ABI that older headers lack.
constexpr uint8_t kBoolCode = 6;
struct VersionedTensor {
  uint32_t major, minor;
  void* manager_ctx;
  void (*deleter)(VersionedTensor* self);
  uint64_t flags;
  DLTensor dl_tensor;
};
constexpr uint64_t kReadOnly = 1, kIsCopied = 2;

template <class Managed>
constexpr bool kIsVersioned = std::is_same_v<Managed, VersionedTensor>;
template <class Managed>
constexpr const char* kCapsuleName = kIsVersioned<Managed> ? "dltensor_versioned" : "dltensor";

DLDataType dlpack_type(DType dtype) {
  uint8_t code = is_complex(dtype) ? kDLComplex : (is_floating_point(dtype) ? kDLFloat : kDLInt);
  if (dtype == bool_) code = kBoolCode;
  if (dtype == uint8) code = kDLUInt;
  if (dtype == bfloat16) code = kDLBfloat;
  return {code, static_cast<uint8_t>(8 * itemsize(dtype)), 1};
}

template <class Managed>
Owned to_capsule(X tensor, bool is_copy) {
  struct Export {
    Value host;
    Ints shape, strides;
    Managed managed = {};
  };
  const Value host = read(value_of(tensor), "to_dlpack");
  host.storage()->exported = true;
  auto* owner = new Export{host, concrete(host.shape()), concrete(host.strides())};
  Managed& managed = owner->managed;
  if constexpr (kIsVersioned<Managed>) {
    managed.major = 1;
    managed.flags = is_copy ? kIsCopied : 0;
  }
  managed.dl_tensor = {host.bytes(),
                       {kDLCPU, 0},
                       static_cast<int>(host.rank()),
                       dlpack_type(host.dtype()),
                       owner->shape.data(),
                       owner->strides.data(),
                       0};
  managed.manager_ctx = owner;
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  return Owned(PyCapsule_New(&managed, kCapsuleName<Managed>, [](PyObject* capsule) {
    // A consumer renames the capsule, and then owns what is in it.
    if (!PyCapsule_IsValid(capsule, kCapsuleName<Managed>)) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kCapsuleName<Managed>));
    unused->deleter(unused);
  }));
}

template <class... Pieces>
[[noreturn]] void refuse_exchange(PyObject* type, const Pieces&... pieces) {
  PyErr_SetString(type, text("from_dlpack: ", pieces...).c_str());
  throw_python_error();
}

Layout layout_of(const DLTensor& source) {
  if (source.device.device_type != kDLCPU) {
    refuse_exchange(PyExc_BufferError, "needs memory on the CPU, got DLPack's device type ",
                    static_cast<int>(source.device.device_type),
                    ". Pass device=\"cpu\" for a copy");
  }
  for (int number = 0; number < kDTypeCount; ++number) {
    const auto dtype = static_cast<DType>(number);
    const DLDataType type = dlpack_type(dtype);
    if (type.code != source.dtype.code || type.bits != source.dtype.bits || source.dtype.lanes != 1)
      continue;
    Layout layout =
        contiguous_layout({Shape(source.shape, source.shape + source.ndim), dtype, Device()});
    if (source.strides) layout.strides = Shape(source.strides, source.strides + source.ndim);
    return layout;
  }
  fail<TypeError>("from_dlpack", "taper has no dtype for DLPack's type code ", source.dtype.code,
                  " of ", source.dtype.bits, " bits");
}

bool is_aligned(const void* address, DType dtype) {
  return reinterpret_cast<uintptr_t>(address) % itemsize(to_real(dtype)) == 0;
}

// A byte at a time, since the elements may not be aligned.
Tensor copy_of(char* first, const Layout& layout, Ref<Object> owner) {
  const int64_t width = itemsize(layout.dtype);
  Layout bytes{{layout.shape, uint8, Device()}, layout.strides, 0};
  for (Size& stride : bytes.strides) stride = stride * width;
  bytes.shape.push_back(width);
  bytes.strides.push_back(1);
  const ScopedValue unwatched(thread_state().mode, nullptr);
  const Value copied = prim::copy(value_of(from_memory(first, bytes, std::move(owner))),
                                  range(0, bytes.shape.ssize()));
  return wrap(Value(contiguous_layout(layout), copied.storage()));
}

// `copy` is as in the array API: always, never, or if empty only where it must.
template <class Managed>
Tensor from_capsule(PyObject* capsule, std::optional<bool> copy) {
  struct Import final : Object {
    explicit Import(Managed* managed) : managed(managed) {}
    ~Import() override {
      if (!managed->deleter || !Py_IsInitialized()) return;
      const PyGILState_STATE state = PyGILState_Ensure();
      managed->deleter(managed);
      PyGILState_Release(state);
    }
    Managed* managed;
  };
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kCapsuleName<Managed>));
  uint64_t flags = 0;
  if constexpr (kIsVersioned<Managed>) {
    if (managed->major != 1)
      refuse_exchange(PyExc_BufferError, "needs version 1 of DLPack, got ", managed->major);
    flags = managed->flags;
  }
  Layout layout = layout_of(managed->dl_tensor);
  char* first = static_cast<char*>(managed->dl_tensor.data) + managed->dl_tensor.byte_offset;
  const bool can_share = is_aligned(first, layout.dtype) && (flags & kReadOnly) == 0;
  if (copy == false && (!can_share || (flags & kIsCopied) != 0)) {
    static PyObject* const error = package_attribute("taper._exchange", "CopyNeededError");
    refuse_exchange(error, "copy=False, and the memory is read-only, unaligned or a copy already");
  }
  PyCapsule_SetName(capsule, kIsVersioned<Managed> ? "used_dltensor_versioned" : "used_dltensor");
  Ref<Object> owner = make_ref<Import>(managed);
  if (!is_aligned(first, layout.dtype)) return copy_of(first, layout, std::move(owner));
  const Tensor shared = from_memory(first, std::move(layout), std::move(owner));
  return !can_share || (copy == true && (flags & kIsCopied) == 0) ? shared.clone() : shared;
}

Tensor sharing(Layout layout, Ref<Storage> storage) {
  Tensor tensor = wrap(Value(std::move(layout), std::move(storage)));
  tensor._impl()->shares_storage = true;
  return tensor;
}

// All the bytes of a tensor's storage and a number that identifies it, or None unless the tensor
// is simply a view of CPU memory.
Owned whole_storage(X tensor) {
  const Value& value = without_closed_wrappers(value_of(tensor));
  const Value& plain = value.innermost();
  if (is_watched() || value.level() > kEagerTapeLevel || !plain.device().is_cpu() ||
      !has_elements(plain)) {
    return Owned(Py_NewRef(Py_None));
  }
  const Tensor bytes =
      sharing(contiguous_layout({{plain.storage()->nbytes}, uint8, Device()}), plain.storage());
  return Owned(Py_BuildValue("NN", to_python(bytes), PyLong_FromVoidPtr(plain.storage().get())));
}

// A tensor on the storage of `bytes`. The layout may come from a file, so it is checked.
Tensor on_storage(X bytes, DType dtype, const Shape& shape, const Shape& strides,
                  const Size& offset) {
  const Value host = read(value_of(bytes), "Tensor");
  check_shape(shape, "Tensor");
  bool fits = shape.size() == strides.size();
  if (fits && numel(shape) != 0) {
    Size low = offset;
    Size high = offset;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      (strides[axis] < 0 ? low : high) += (shape[axis] - 1) * strides[axis];
    fits = low >= 0 && (high + 1) * itemsize(dtype) <= host.storage()->nbytes;
  }
  if (!fits) {
    fail<ValueError>("Tensor", "the shape ", shape, " with strides ", strides, " and offset ",
                     offset, " does not fit ", host.storage()->nbytes, " bytes of ", dtype);
  }
  if (!is_aligned(host.storage()->data, dtype))
    fail<ValueError>("frombuffer", "needs memory that is aligned for ", dtype, ". Copy it first");
  return sharing({{shape, dtype, Device()}, strides, offset}, host.storage());
}

Tensor from_bytes(PyObject* source) {
  char* data = nullptr;
  Py_ssize_t size = 0;
  if (PyBytes_AsStringAndSize(source, &data, &size) < 0) throw_python_error();
  const Value host = host_value(contiguous_layout({{size}, uint8, Device()}));
  std::memcpy(host.bytes(), data, size);
  return wrap(host);
}

const Bindings bindings([] {
  def("internal._to_dlpack", "input, versioned, is_copy", [](X x, bool versioned, bool is_copy) {
    return versioned ? to_capsule<VersionedTensor>(x, is_copy)
                     : to_capsule<DLManagedTensor>(x, is_copy);
  });
  def("internal._from_dlpack", "capsule, copy?", [](PyObject* capsule, std::optional<bool> copy) {
    if (PyCapsule_IsValid(capsule, kCapsuleName<VersionedTensor>))
      return from_capsule<VersionedTensor>(capsule, copy);
    if (PyCapsule_IsValid(capsule, kCapsuleName<DLManagedTensor>))
      return from_capsule<DLManagedTensor>(capsule, copy);
    fail("from_dlpack",
         "needs an object with __dlpack__ or a DLPack capsule that has not been used, got ",
         Py_TYPE(capsule)->tp_name);
  });
  def("internal._whole_storage", "input", whole_storage);
  def("internal._on_storage", "bytes, dtype, size, stride, offset", on_storage);
  def("internal._from_bytes", "source", from_bytes);
  def("internal._storage_to_bytes", "input", [](X bytes) {
    const Ref<Storage> storage = read(value_of(bytes), "pickle").storage();
    return Owned(
        PyBytes_FromStringAndSize(static_cast<char*>(storage->data), storage->nbytes.concrete()));
  });
  def("internal._to_string", "input, name",
      [](X x, const std::string& name) { return to_string(x, name); });
  def("internal._set_printoptions", "precision?, threshold?, edgeitems?, linewidth?, sci_mode?",
      [](std::optional<int64_t> precision, std::optional<int64_t> threshold,
         std::optional<int64_t> edgeitems, std::optional<int64_t> linewidth,
         std::optional<bool> sci_mode) {
        const PrintOptions old = get_printoptions();
        set_printoptions({precision.value_or(old.precision), threshold.value_or(old.threshold),
                          edgeitems.value_or(old.edgeitems), linewidth.value_or(old.linewidth),
                          sci_mode});
      });
});

}  // namespace
}  // namespace taper::python
