// LAPACK and BLAS. They are loaded on first use and kept to one thread: batches and columns are
// shared out on our own pool instead.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "taper/core/dtype.h"

namespace taper::detail::cpu {

/// While it lives, this thread may call one routine, which then starts no threads. It waits for its
/// turn if the library cannot take another caller.
class LapackCall {
 public:
  /// Sets `address` if it is null. Raises if no library is installed.
  LapackCall(DType dtype, const char* name, void*& address);
  LapackCall(const LapackCall&) = delete;
  LapackCall& operator=(const LapackCall&) = delete;
  ~LapackCall();

 private:
  int threads_ = 1;
};

/// Raises if the size is beyond LAPACK's 32 bits.
int lapack_int(int64_t size);
/// Likewise for the workspace that a matrix needs. LAPACK's own sums would overflow unnoticed.
void require_workspace(double length, int64_t rows, int64_t columns);

/// A routine for elements of type T, named without its first letter. Keep it in a static.
template <class T>
class Routine {
 public:
  /// A constant, so that the static has no guard which a forked child could find locked.
  constexpr explicit Routine(const char* name) : name_(name) {}

  /// Pointers pass as they are, and other arguments by address, as Fortran wants them.
  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    invoke(narrowed(arguments)...);
  }

 private:
  static int narrowed(int64_t size) { return lapack_int(size); }
  template <class A>
  static A narrowed(A argument) {
    return argument;
  }
  template <class A>
  static const void* address_of(const A& argument) {
    if constexpr (std::is_pointer_v<A>) {
      return argument;
    } else {
      return &argument;
    }
  }
  template <class>
  using Address = const void*;

  // Fortran also takes the lengths of its strings, which are at most four single letters.
  template <class... Arguments>
  void invoke(const Arguments&... arguments) const {
    using Length = std::size_t;
    using Function = void (*)(Address<Arguments>..., Length, Length, Length, Length);
    const LapackCall call(dtype_of<T>(), name_, address_);
    reinterpret_cast<Function>(address_)(address_of(arguments)..., 1, 1, 1, 1);
  }

  const char* name_;
  mutable void* address_ = nullptr;
};

}  // namespace taper::detail::cpu
