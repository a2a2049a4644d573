#include "backends/cpu/linalg/lapack.h"

#include <dlfcn.h>

#include <climits>

#include "taper/core/error.h"

namespace taper::detail::cpu {
namespace {

// OpenBLAS starts a thread for each core as it loads, and they would spin against ours.
void stop_threads(void* library) {
  if (void* set_count = dlsym(library, "openblas_set_num_threads"))
    reinterpret_cast<void (*)(int)>(set_count)(1);
  if (void* shut_down = dlsym(library, "blas_thread_shutdown_"))
    reinterpret_cast<int (*)()>(shut_down)();
}

void* load_lapack() {
  for (const char* name :
       {"libopenblas.so.0", "liblapack.so.3", "libopenblas.0.dylib", "liblapack.dylib"}) {
    // If the program loaded it first, its threads are the program's to set.
    if (void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) return library;
    if (void* library = dlopen(name, RTLD_LAZY)) {
      stop_threads(library);
      return library;
    }
  }
  fail("linalg", "needs LAPACK, and found none. Install OpenBLAS (on Debian, libopenblas0)");
}

}  // namespace

void* find_lapack_routine(DType dtype, const char* name) {
  static void* const library = load_lapack();
  const char letter = (is_complex(dtype) ? "cz" : "sd")[to_real(dtype) == float64];
  const std::string symbol = text(letter, name, "_");
  void* routine = dlsym(library, symbol.c_str());
  if (!routine) fail("linalg", "the installed LAPACK lacks ", symbol);
  return routine;
}

int lapack_int(int64_t size) {
  if (size > INT_MAX) fail("linalg", "LAPACK needs sizes of at most ", INT_MAX, ", got ", size);
  return static_cast<int>(size);
}

}  // namespace taper::detail::cpu
