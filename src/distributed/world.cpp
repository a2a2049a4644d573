// Joining and leaving the group, and waiting for the other ranks without ever hanging.
//
// Before each operation the ranks swap a description of it. Leaving is an operation too, so a rank
// that leaves early shows up as a disagreement. One that fails or is killed never finalises MPI,
// and mpirun then ends the others. A rank that is merely stuck is caught by the timeout.
#include "distributed/world.h"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bitset>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <thread>

#include "compiler/frontend/compiled_function.h"
#include "core/cpu_quota.h"
#include "taper/core/threads.h"

namespace taper::detail {
namespace {

using Seconds = std::chrono::duration<double>;
// Ranks may outnumber cores, so a long wait sleeps.
constexpr Seconds kBusyWait(0.02), kNap(0.0002);
constexpr char kLeaving[] = "exit or destroy_process_group";

struct World {
  Transport* transport = nullptr;
  std::mutex mutex;
  pid_t process = 0;
  int64_t local_rank = 0;
  double timeout = 0;
  bool is_joined = false;
  /// Set once an exchange is given up, after which the ranks are out of step for good.
  std::atomic<bool> is_broken = false;
};

World& world() {
  static World& instance = *new World;  // It must outlive the exit handlers.
  return instance;
}

// Null for all ranks.
constinit thread_local const distributed::ProcessGroup* current_group = nullptr;

int64_t group_size() {
  return current_group ? std::ssize(current_group->ranks) : world().transport->size;
}

using Opener = Transport* (*)();

// The plug-in is beside libtaper. Open MPI's own plug-ins need its symbols to be global.
Opener find_opener(std::string& problem) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&world), &self);
  const std::string path = self.dli_fname ? self.dli_fname : "";
  const std::string plugin = path.substr(0, path.rfind('/') + 1) + "libtaper_mpi.so";
  void* library = dlopen(plugin.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* opener = library ? dlsym(library, "taper_open_transport") : nullptr;
  if (!opener) problem = dlerror();
  return reinterpret_cast<Opener>(opener);
}

void* start(Exchange exchange) {
  if (current_group) exchange.group = current_group->_number;
  const std::lock_guard lock(world().mutex);
  return world().transport->start(exchange);
}

bool is_done(void* handle) {
  const std::lock_guard lock(world().mutex);
  return world().transport->is_done(handle);
}

void wait_for(void* handle, const char* op, double timeout) try {
  const auto began = std::chrono::steady_clock::now();
  while (!is_done(handle)) {
    poll_interrupt();
    const Seconds waited = std::chrono::steady_clock::now() - began;
    if (waited.count() > timeout)
      fail(op, "rank ", world().transport->rank, " timed out after ", timeout,
           " s of waiting for the others");
    const LongWork others_may_run;
    waited < kBusyWait ? std::this_thread::yield() : std::this_thread::sleep_for(kNap);
  }
} catch (...) {
  world().is_broken = true;
  throw;
}

// Every rank's record, in order.
template <class Record>
std::vector<Record> swap_records(const Record& own, const char* op, double timeout) {
  // If the wait is given up, MPI may still write here.
  auto* records = new std::vector<Record>(group_size() + 1, own);
  wait_for(start({Exchange::kAllGather, records->data(), &records->back(), sizeof(Record),
                  Element::kUint8}),
           op, timeout);
  records->pop_back();
  return std::move(*std::unique_ptr<std::vector<Record>>(records));
}

// Says how the ranks' next operations differ, if they do.
std::string disagreement(const char* op, const std::string& description, double timeout) {
  struct Intent {
    std::size_t hash;
    char text[184];
  } own{std::hash<std::string>()(description), {}};
  if (description.copy(own.text, sizeof(own.text) - 4) < description.size())
    std::strcat(own.text, "...");
  const std::vector<Intent> all = swap_records(own, op, timeout);
  const auto is_leaving = [](const Intent& intent) { return !std::strcmp(intent.text, kLeaving); };
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank].hash == all[0].hash) continue;
    if (std::any_of(all.begin(), all.end(), is_leaving)) world().is_broken = true;
    return text("the ranks disagree: rank 0 called ", all[0].text, ", and rank ", rank, " called ",
                all[rank].text);
  }
  return "";
}

// Ranks that may run on the same cores divide them, and the ranks of a host divide its quota.
void share_cores() {
  struct Seat {
    char host[256] = {};
    std::bitset<1024> cores;
  } own;
  gethostname(own.host, sizeof(own.host) - 1);
  for (std::size_t core = 0; core < own.cores.size(); ++core)
    own.cores[core] = core < std::thread::hardware_concurrency();
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof(allowed), &allowed) == 0) {
    for (std::size_t core = 0; core < own.cores.size(); ++core)
      own.cores[core] = CPU_ISSET(core, &allowed);
  }
#endif
  const std::vector<Seat> seats = swap_records(own, "init_process_group", world().timeout);
  int sharers = 0, neighbours = 0;
  world().local_rank = 0;
  for (int rank = 0; rank < std::ssize(seats); ++rank) {
    if (std::strcmp(seats[rank].host, own.host) != 0) continue;
    ++neighbours;
    sharers += (seats[rank].cores & own.cores).any();
    world().local_rank += rank < world().transport->rank;
  }
  if (std::getenv("OMP_NUM_THREADS")) return;
  const int cores = static_cast<int>(own.cores.count()) / std::max(sharers, 1);
  set_num_threads(std::clamp(std::min(cores, cpu_quota() / neighbours), 1, get_num_threads()));
}

// Under the launcher of another MPI, each process is a world of one and would train alone.
void check_launcher(const char* op) {
  // Open MPI's, that of MPICH and its relatives, and Slurm's, which may have started the others.
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* started = std::getenv(name);
    if (!started) continue;
    if (world().transport->size > 1 || std::atoi(started) <= 1) return;
    fail(op, "the launcher started ", started, " processes (", name, "), but this one is alone. ",
         "Use the mpirun of the MPI that taper was built with: ", world().transport->version());
  }
}

void leave_at_exit(int status, void*) {
  World& self = world();
  if (status != 0 || self.is_broken || self.process != getpid() || !self.transport->is_open())
    return;
  const std::string problem = self.is_joined ? disagreement("exit", kLeaving, HUGE_VAL) : "";
  if (problem.empty()) return self.transport->finish();
  std::fprintf(stderr, "taper::distributed: %s\n", problem.c_str());
}

const World& joined(const char* op) {
  if (!world().is_joined)
    fail<ValueError>(op, "there is no process group. Call init_process_group first");
  return world();
}

}  // namespace

void check_ready(const char* op) {
  if (joined(op).process != getpid())
    fail(op, "a forked child is not a rank, and cannot take part");
  if (world().is_broken) fail(op, "the process group is out of step, after an earlier failure");
  if (thread_state().transform) fail(op, "cannot run inside a func transform");
  require_eager(op);
}

const Transport& transport() { return *world().transport; }

void agree(const char* op, const std::string& details) {
  const std::string problem = disagreement(op, text(op, "(", details, ")"), world().timeout);
  if (!problem.empty()) fail(op, problem);
}

distributed::Work start_exchange(const char* op, const Exchange& exchange,
                                 std::function<void()> deliver) {
  void* handle = start(exchange);
  // An exchange that is never waited for keeps its memory, which MPI may still use.
  auto* kept = new std::function<void()>(std::move(deliver));
  return distributed::Work([=](bool blocks) {
    if (blocks) wait_for(handle, op, world().timeout);
    if (!blocks && !is_done(handle)) return false;
    (*std::unique_ptr<std::function<void()>>(kept))();
    return true;
  });
}

}  // namespace taper::detail

namespace taper::distributed {

using namespace detail;

Work& Work::operator=(Work&& other) noexcept(false) {
  wait();
  poll_ = std::exchange(other.poll_, nullptr);
  return *this;
}

Work::~Work() noexcept(false) {
  if (std::uncaught_exceptions() == 0) wait();
}

void Work::wait() {
  if (poll_) std::exchange(poll_, nullptr)(true);
}

bool Work::is_completed() {
  if (auto poll = std::exchange(poll_, nullptr); poll && !poll(false)) poll_ = std::move(poll);
  return !poll_;
}

bool is_available() {
  std::string problem;
  return find_opener(problem) != nullptr;
}

void init_process_group(double timeout) {
  const char* op = "init_process_group";
  World& self = world();
  if (self.is_joined) fail<ValueError>(op, "the process group is already initialized");
  if (self.is_broken) fail(op, "the ranks are out of step, after an earlier failure");
  if (!(timeout > 0)) fail<ValueError>(op, "needs a timeout above 0, got ", timeout);
  if (!self.transport) {
    std::string problem;
    const Opener open = find_opener(problem);
    if (!open)
      fail(op,
           "needs MPI. Install Open MPI (on Debian, libopenmpi-dev and openmpi-bin) and build "
           "taper again. (",
           problem, ")");
    self.transport = open();
    if (!self.transport) fail(op, "the program has already finalised MPI");
    self.process = getpid();
#ifdef __GLIBC__
    on_exit(leave_at_exit, nullptr);
#else
    std::atexit([] { leave_at_exit(0, nullptr); });
#endif
  }
  check_launcher(op);
  self.timeout = timeout;
  share_cores();
  self.is_joined = true;
}

bool is_initialized() { return world().is_joined; }

void destroy_process_group() {
  const char* op = "destroy_process_group";
  const bool is_in_step = !joined(op).is_broken && world().process == getpid();
  world().is_joined = false;
  const std::string problem = is_in_step ? disagreement(op, kLeaving, HUGE_VAL) : "";
  if (!problem.empty()) fail(op, problem);
}

ProcessGroup new_group(std::vector<int64_t> ranks) {
  const char* op = "new_group";
  check_ready(op);
  const ScopedValue among_all(current_group, nullptr);
  std::sort(ranks.begin(), ranks.end());
  const Ints listed(ranks.begin(), ranks.end());
  if (ranks.empty() || ranks[0] < 0 || ranks.back() >= get_world_size() ||
      std::adjacent_find(ranks.begin(), ranks.end()) != ranks.end()) {
    fail<ValueError>(op, "needs distinct ranks below ", get_world_size(), ", got ", listed);
  }
  agree(op, text(listed));
  if (!listed.contains(get_rank())) return {std::move(ranks)};
  const std::lock_guard lock(world().mutex);
  return {ranks, world().transport->add_group({ranks.begin(), ranks.end()})};
}

InGroup::InGroup(const ProcessGroup& group) : outer_(current_group) {
  if (group._number < 0) fail<ValueError>("InGroup", "this rank is not in the group");
  current_group = &group;
}

InGroup::~InGroup() { current_group = outer_; }

int64_t get_rank() {
  const int64_t rank = joined("get_rank").transport->rank;
  if (!current_group) return rank;
  const std::vector<int64_t>& ranks = current_group->ranks;
  return std::find(ranks.begin(), ranks.end(), rank) - ranks.begin();
}
int64_t get_node_local_rank() { return joined("get_node_local_rank").local_rank; }
int64_t get_world_size() {
  joined("get_world_size");
  return group_size();
}

void barrier() {
  check_ready("barrier");
  agree("barrier", "");
}

}  // namespace taper::distributed
