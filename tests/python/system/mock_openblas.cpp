// An OpenBLAS whose one routine records how it is called. PARALLEL and CONFIG say which build it
// is.
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>

namespace {

std::mutex mutex;
int callers = 0, max_callers = 0, max_threads = 0;
std::atomic<int> process_threads = 4;
thread_local int own_threads = 4;

// Tells the test where the library is, through the pipe that it named, and stays there a while.
void linger(const char* place) {
  const char* pipe = std::getenv(place);
  if (pipe && write(std::atoi(pipe), "x", 1) == 1) usleep(300'000);
}

const bool is_loaded = (linger("PIPE_WHILE_LOADING"), true);

}  // namespace

extern "C" {

int openblas_get_parallel() { return PARALLEL; }
const char* openblas_get_config() { return "OpenBLAS 0.3.21 DYNAMIC_ARCH " CONFIG; }
int openblas_get_num_threads() { return process_threads; }
void openblas_set_num_threads(int count) { process_threads = count; }
int omp_get_max_threads() { return own_threads; }
void omp_set_num_threads(int count) { own_threads = count; }

int seen_callers() { return max_callers; }
int seen_threads() { return max_threads; }

void spotrf_(const char*, const int*, float*, const int*, int* status) {
  std::unique_lock lock(mutex);
  linger("PIPE_WHILE_LOCKED");
  max_callers = std::max(max_callers, ++callers);
  max_threads = std::max(max_threads, PARALLEL == 2 ? own_threads : process_threads.load());
  lock.unlock();
  usleep(2000);
  lock.lock();
  --callers;
  *status = is_loaded ? 0 : 1;
}
}
