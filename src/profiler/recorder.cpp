// Each thread keeps a stack of its open events. One that closes adds its cost to the one beneath,
// and joins the running profile's list, which `stop` puts in order.
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "core/allocator.h"
#include "core/thread_state.h"
#include "profiler/span.h"

namespace taper::detail {

constinit std::atomic<bool> profile_is_running = false;

namespace {

using Clock = std::chrono::steady_clock;
using profiler::Category;
using profiler::Cost;
using profiler::Event;
using SharedSite = std::shared_ptr<const CallSite>;

struct Frame {
  const void* key;
  /// Events are numbered as they begin, through all profiles. `event.parent` is such a number.
  int64_t number;
  Event event;
  SharedSite site;
  Cost children;
  bool has_work = false;
  Clock::time_point began;
};

struct Recording {
  std::mutex mutex;
  std::atomic<int64_t> next_number = 0, first_number = 0, thread_count = 0;
  std::atomic<bool> records_shapes = false;
  std::atomic<CallSite (*)()> locate = nullptr;
  Clock::time_point began;
  std::vector<std::pair<int64_t, Event>> closed;
  std::unordered_map<int64_t, SharedSite> sites_of_nodes;
};

// Never destroyed: other threads may still be running at exit.
Recording& recording = *new Recording;

// Nothing would ever read a forked child's events.
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { recording.mutex.lock(); }, [] { recording.mutex.unlock(); },
                   [] {
                     profile_is_running = false;
                     recording.mutex.unlock();
                   });

// Without what an earlier profile left open.
std::vector<Frame>& open_frames() {
  static thread_local std::vector<Frame> frames;
  if (!frames.empty() && frames[0].number < recording.first_number)
    std::erase_if(frames, [](const Frame& frame) { return frame.number < recording.first_number; });
  return frames;
}

bool is_inside_work() {
  const std::vector<Frame>& frames = open_frames();
  return !frames.empty() && frames.back().event.category != Category::kRange;
}

SharedSite present_site() {
  const auto locate = recording.locate.load();
  if (locate && !is_inside_work()) return std::make_shared<CallSite>(locate());
  return open_frames().empty() ? nullptr : open_frames().back().site;
}

void push(const void* key, Category category, std::string name, Inputs inputs, SharedSite site) {
  static thread_local const int64_t thread = ++recording.thread_count;
  std::vector<Frame>& frames = open_frames();
  Event event{.name = std::move(name), .category = category, .thread = thread};
  if (!frames.empty()) event.parent = frames.back().number;
  if (recording.records_shapes && !inputs.empty()) {
    for (const Value& input : inputs)
      event.input_shapes += text(event.input_shapes.empty() ? "[" : ", ", input.shape());
    event.input_shapes += "]";
  }
  frames.push_back({key, recording.next_number++, std::move(event), std::move(site)});
  frames.back().has_work = category == Category::kRange || category == Category::kKernel;
  frames.back().began = Clock::now();
}

double microseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

int64_t saturated_sum(int64_t a, int64_t b) { return a > INT64_MAX - b ? INT64_MAX : a + b; }

}  // namespace

void set_locator(CallSite (*locate)()) { recording.locate = locate; }

void Span::open(Category category, std::string name, Inputs inputs) {
  open_event(this, category, std::move(name), inputs);
  is_open_ = true;
}

void Span::open_backward(std::string name, int64_t sequence) {
  SharedSite site;
  {
    const std::lock_guard lock(recording.mutex);
    const auto found = recording.sites_of_nodes.find(sequence);
    if (found != recording.sites_of_nodes.end()) site = found->second;
  }
  push(this, Category::kBackward, std::move(name), {}, site ? site : present_site());
  is_open_ = true;
}

void Span::open_kernel(const char* name, Inputs inputs) {
  if (!is_inside_work()) {
    const char* called = thread_state().operator_name;
    const std::vector<Frame>& frames = open_frames();
    // The inputs are borrowed, so the embedding language must not run to say where it is.
    push(this, Category::kOperator, called ? called : name, inputs,
         frames.empty() ? nullptr : frames.back().site);
    is_open_ = true;
  }
  count_work({});
}

void Span::open_event(const void* key, Category category, std::string name, Inputs inputs) {
  push(key, category, std::move(name), inputs, present_site());
}

void Span::close_event(const void* key) noexcept {
  const Clock::time_point now = Clock::now();
  std::vector<Frame>& frames = open_frames();
  const auto found = std::find_if(frames.rbegin(), frames.rend(),
                                  [&](const Frame& frame) { return frame.key == key; });
  if (found == frames.rend()) return;
  Frame frame = std::move(*found);
  const auto after = frames.erase(std::prev(found.base()));
  Event& event = frame.event;
  // Ranges need not nest. What outlasts this one becomes part of its parent.
  if (after != frames.end()) after->event.parent = event.parent;
  if (!frame.has_work) return;
  event.total = event.self;
  event.total += frame.children;
  event.total.time = microseconds(now - frame.began);
  event.self.time = event.total.time - frame.children.time;
  event.memory = static_cast<int64_t>(host_memory().in_use);
  if (frame.site) {
    event.module = frame.site->module;
    event.source = frame.site->source;
  }
  if (after != frames.begin()) {
    std::prev(after)->children += event.total;
    std::prev(after)->has_work = true;
  }
  const std::lock_guard lock(recording.mutex);
  if (!is_profiling() || frame.number < recording.first_number) return;
  event.start = microseconds(frame.began - recording.began);
  recording.closed.emplace_back(frame.number, std::move(event));
}

void count_work(const Cost& cost) {
  std::vector<Frame>& frames = open_frames();
  if (frames.empty()) return;
  frames.back().event.self += cost;
  frames.back().has_work = true;
}

int64_t flops_of(const Primitive& primitive, Inputs inputs, const Attrs& attrs, Inputs outputs) {
  try {
    return primitive.flops(inputs, attrs, outputs).estimate();
  } catch (const Error&) {
    return INT64_MAX;  // Too many to count is no fault of the program.
  }
}

void note_node(int64_t sequence) {
  SharedSite site = present_site();
  if (!site) return;
  const std::lock_guard lock(recording.mutex);
  recording.sites_of_nodes[sequence] = std::move(site);
}

}  // namespace taper::detail

namespace taper::profiler {

using namespace detail;

Cost& Cost::operator+=(const Cost& other) {
  time += other.time;
  bytes = saturated_sum(bytes, other.bytes);
  flops = saturated_sum(flops, other.flops);
  return *this;
}

Profile::Profile(bool record_shapes) {
  const std::lock_guard lock(recording.mutex);
  if (is_profiling()) fail("profile", "another profile is running, and only one can");
  recording.first_number = recording.next_number.load();
  recording.records_shapes = record_shapes;
  recording.began = Clock::now();
  profile_is_running = true;
}

Profile::~Profile() { stop(); }

const std::vector<Event>& Profile::stop() {
  if (!std::exchange(is_running_, false)) return events_;
  while (!open_frames().empty()) Span::close_event(open_frames().back().key);
  const std::lock_guard lock(recording.mutex);
  profile_is_running = false;
  recording.locate = nullptr;
  recording.sites_of_nodes = {};
  auto closed = std::exchange(recording.closed, {});
  std::sort(closed.begin(), closed.end(),
            [](const auto& a, const auto& b) { return a.first < b.first; });
  for (auto& [number, event] : closed) {
    const auto parent =
        std::lower_bound(closed.begin(), closed.end(), event.parent,
                         [](const auto& each, int64_t wanted) { return each.first < wanted; });
    event.parent = parent->first == event.parent ? parent - closed.begin() : -1;
    events_.push_back(std::move(event));
  }
  return events_;
}

RecordFunction::RecordFunction(const char* name, const char* file, int line) {
  if (!is_profiling()) return;
  push(this, Category::kRange, name, {},
       std::make_shared<CallSite>(CallSite{"", text(file, ":", line)}));
}

RecordFunction::~RecordFunction() {
  if (is_profiling()) Span::close_event(this);
}

}  // namespace taper::profiler
