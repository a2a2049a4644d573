// The library may be shared with the rest of the program, as with NumPy, so nothing that is set
// here outlasts a call. One lock guards the loading and the count of calls under way. A fork waits
// for both, so that a child inherits neither a half-loaded library nor a lock that is held inside
// it.
#include "backends/cpu/linalg/lapack.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <climits>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <mutex>
#include <thread>

#include "taper/core/error.h"

namespace taper::detail::cpu {
namespace {

// The first is in the wheel only, where it links to the wheel's own OpenBLAS.
constexpr const char* kLibraryNames[] = {"$ORIGIN/libtaper_lapack.so", "libopenblas.so.0",
                                         "liblapack.so.3", "libopenblas.0.dylib",
                                         "liblapack.dylib"};

// The results of openblas_get_parallel.
enum Threading { kSerial, kPthreads, kOpenMp };

struct Library {
  template <class T>
  T* find(const char* symbol) const {
    return reinterpret_cast<T*>(dlsym(handle, symbol));
  }

  void* handle = nullptr;
  /// How many threads may be inside at once.
  int max_callers = INT_MAX;
  /// OpenMP keeps a count of threads for each caller, and OpenBLAS's own pool one for the process.
  bool counts_per_caller = false;
  std::function<int()> get_threads;
  std::function<void(int)> set_threads;
};

void inspect_openblas(Library& library, bool was_loaded) {
  auto* const get_parallel = library.find<int()>("openblas_get_parallel");
  if (!get_parallel) return;
  const int threading = get_parallel();
  // Callers take buffers from a fixed table, and the serial build has no lock around it.
  const char* limit = std::strstr(library.find<char*()>("openblas_get_config")(), "MAX_THREADS=");
  library.max_callers =
      threading == kSerial || !limit ? 1 : std::max(std::atoi(std::strchr(limit, '=') + 1), 1);
  if (threading == kOpenMp) {
    library.counts_per_caller = true;
    library.get_threads = library.find<int()>("omp_get_max_threads");
    library.set_threads = library.find<void(int)>("omp_set_num_threads");
  } else if (threading == kPthreads) {
    library.get_threads = library.find<int()>("openblas_get_num_threads");
    library.set_threads = library.find<void(int)>("openblas_set_num_threads");
    // The threads that it starts as it loads would spin against ours. It starts them again when
    // they are needed, and also in openblas_set_num_threads, so the count is written directly.
    auto* const count = library.find<int>("blas_cpu_number");
    auto* const stop_threads = library.find<int()>("blas_thread_shutdown_");
    if (count) library.set_threads = [count](int threads) { *count = threads; };
    if (stop_threads && !was_loaded) stop_threads();
  }
}

// OpenBLAS maps a buffer of 128 MiB for each thread that it starts and each caller that is inside
// it at once, and tries for ever if it cannot. The rest is for a stack and a heap.
constexpr std::size_t kBytesPerThread = std::size_t{200} << 20;

bool has_address_space(std::size_t bytes) {
  void* const probe = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}

void require_address_space(std::size_t threads) {
  if (has_address_space(threads * kBytesPerThread)) return;
  fail<OutOfMemoryError>("linalg", "OpenBLAS needs ", threads * kBytesPerThread >> 20,
                         " MiB of address space for ", threads, " threads. Raise the limit ",
                         "(ulimit -v), or set OPENBLAS_NUM_THREADS=1");
}

std::size_t threads_at_load() {
  for (const char* variable : {"OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"}) {
    if (const char* count = std::getenv(variable); count && std::atoi(count) > 0)
      return std::atoi(count);
  }
  return std::thread::hardware_concurrency();
}

Library load_lapack() {
  for (const char* name : kLibraryNames) {
    void* const loaded = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (!loaded) require_address_space(threads_at_load());
    Library library{loaded ? loaded : dlopen(name, RTLD_LAZY)};
    if (!library.handle) continue;
    inspect_openblas(library, loaded != nullptr);
    return library;
  }
  fail("linalg", "needs LAPACK, and found none. Install OpenBLAS (on Debian, libopenblas0)");
}

struct State {
  std::mutex mutex;
  std::condition_variable changed;
  Library library;
  int callers = 0, max_callers_so_far = 0, waiting_forks = 0;
  /// The process's count of threads, from before the calls under way.
  int threads = 1;
};
// Never destroyed: other threads may still be calling at exit.
State& state = *new State;

void before_fork() {
  std::unique_lock lock(state.mutex);
  ++state.waiting_forks;
  state.changed.wait(lock, [] { return state.callers == 0; });
  --state.waiting_forks;
  lock.release();
}

void after_fork_in_parent() {
  state.mutex.unlock();
  state.changed.notify_all();
}

// The child has none of the threads that were waiting.
void after_fork_in_child() {
  new (&state.changed) std::condition_variable;
  state.waiting_forks = 0;
  state.mutex.unlock();
}

[[maybe_unused]] const int fork_handlers =
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

// Returns the count that there was.
int use_one_thread(const Library& library) {
  const int before = library.get_threads ? library.get_threads() : 1;
  if (before != 1) library.set_threads(1);
  return before;
}

// A count that the program has set in the meantime stays.
void restore_threads(const Library& library, int before) {
  if (before != 1 && library.get_threads() == 1) library.set_threads(before);
}

}  // namespace

LapackCall::LapackCall(DType dtype, const char* name, void*& address) {
  std::unique_lock lock(state.mutex);
  Library& library = state.library;
  if (!library.handle) library = load_lapack();
  if (!address) {
    const char letter = (is_complex(dtype) ? "cz" : "sd")[to_real(dtype) == float64];
    const std::string symbol = text(letter, name, "_");
    address = library.find<void>(symbol.c_str());
    if (!address) fail("linalg", "the installed LAPACK lacks ", symbol);
  }
  if (state.max_callers_so_far == 0) require_address_space(1);
  state.changed.wait(lock, [&] {
    const bool has_buffer =
        state.callers < std::max(state.max_callers_so_far, 1) || has_address_space(kBytesPerThread);
    return has_buffer && state.callers < library.max_callers && state.waiting_forks == 0;
  });
  if (library.counts_per_caller) {
    threads_ = use_one_thread(library);
  } else if (state.callers == 0) {
    state.threads = use_one_thread(library);
  }
  state.max_callers_so_far = std::max(state.max_callers_so_far, ++state.callers);
}

LapackCall::~LapackCall() {
  const std::lock_guard lock(state.mutex);
  restore_threads(state.library, threads_);
  if (--state.callers == 0) restore_threads(state.library, state.threads);
  state.waiting_forks > 0 ? state.changed.notify_all() : state.changed.notify_one();
}

int lapack_int(int64_t size) {
  if (size > INT_MAX) fail("linalg", "LAPACK needs sizes of at most ", INT_MAX, ", got ", size);
  return static_cast<int>(size);
}

void require_workspace(double length, int64_t rows, int64_t columns) {
  if (length <= INT_MAX) return;
  fail("linalg", "a matrix of ", rows, " x ", columns, " is too large: LAPACK can address ",
       INT_MAX, " numbers of workspace, and this needs more");
}

}  // namespace taper::detail::cpu
