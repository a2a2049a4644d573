// For the parts of the module that are classes or take callbacks: nanobind, taught taper's types.
#pragma once

#include <nanobind/nanobind.h>

#include "binding/convert.h"

namespace nb = nanobind;

namespace taper::python {

/// A file that uses nanobind defines one of these, with a function that adds to the module.
struct Extension {
  explicit Extension(void (*extend)(nb::module_& module));
};

/// A Python object that C++ may release on any thread, with or without the GIL.
class Kept {
 public:
  explicit Kept(nb::handle object) : object_(object.inc_ref()) {}
  Kept(const Kept& other);
  Kept& operator=(const Kept&) = delete;
  ~Kept();
  nb::handle get() const { return object_; }

 private:
  nb::handle object_;
};

/// None is an undefined tensor, in a list too.
template <class T>
struct Caster {
  using Value = T;
  template <class U>
  using Cast = nb::detail::movable_cast_t<U>;
  template <class U>
  static constexpr bool can_cast() {
    return true;
  }
  explicit operator T*() { return &value; }
  explicit operator T&() { return value; }
  explicit operator T&&() { return std::move(value); }

  bool from_python(nb::handle source, uint32_t, nb::detail::cleanup_list*) noexcept {
    try {
      PyObject* object = source.ptr();
      if constexpr (std::is_same_v<T, Tensors>) {
        if (!PyTuple_Check(object) && !PyList_Check(object)) return false;
        for (const nb::handle item : source) {
          if (!item.is_none() && !is_tensor(item.ptr())) return false;
          value.push_back(item.is_none() ? Tensor() : tensor_of(item.ptr()));
        }
      } else {
        if (!accepts<T>(object) && !(std::is_same_v<T, Tensor> && source.is_none())) return false;
        value = Argument<T>::get(&object);
      }
      return true;
    } catch (...) {
      return false;
    }
  }
  static nb::handle from_cpp(const T& source, nb::rv_policy, nb::detail::cleanup_list*) noexcept {
    return guarded<PyObject*>(nullptr, [&] { return to_python(source); });
  }

  T value{};
};

}  // namespace taper::python

#define TAPER_CASTER(T, annotation)                                    \
  template <>                                                          \
  struct nanobind::detail::type_caster<T> : taper::python::Caster<T> { \
    static constexpr auto Name = const_name(annotation);               \
  }
TAPER_CASTER(taper::Tensor, "Tensor");
TAPER_CASTER(taper::Tensors, "Sequence[Any]");
TAPER_CASTER(taper::DType, "dtype");
TAPER_CASTER(taper::Device, "device");
TAPER_CASTER(taper::Size, "int");
TAPER_CASTER(taper::Shape, "Sequence[int]");
TAPER_CASTER(taper::Ints, "Sequence[int]");
TAPER_CASTER(taper::Scalar, "complex");
#undef TAPER_CASTER
