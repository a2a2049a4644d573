// Where a program's time, memory and arithmetic go. See docs/profiler.md.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace taper::profiler {

/// What an event stands for: a RecordFunction, an operator, a node's part of backward, a run of a
/// compiled program, or one of that program's kernels.
enum class Category : uint8_t { kRange, kOperator, kBackward, kCompiled, kKernel };

/// What some work took.
struct Cost {
  /// In microseconds.
  double time = 0;
  /// The bytes of the tensors that it made.
  int64_t bytes = 0;
  /// Floating-point operations, counting a multiply-add as two.
  int64_t flops = 0;

  /// Adds each of the three.
  Cost& operator+=(const Cost& other);
};

/// One stretch of one thread's work.
struct Event {
  /// Such as "matmul", "MulBackward" or the name of a range.
  std::string name;
  /// What it stands for.
  Category category = Category::kRange;
  /// The shapes of its tensor arguments, as in "[[2, 3], [3]]", if those are recorded.
  std::string input_shapes;
  /// The module and the line of source that asked for it. In backward, those of the forward.
  std::string module, source;
  /// The position of the event that it is part of, or -1.
  int64_t parent = -1;
  /// Threads are numbered from 1, as they first appear.
  int64_t thread = 0;
  /// Microseconds since the profile began.
  double start = 0;
  /// With and without the events that are part of it.
  Cost total, self;
  /// The bytes of host memory that tensors held when it ended.
  int64_t memory = 0;
};

/// Records what all threads do, from when it is made until `stop`. One runs at a time.
class Profile {
 public:
  /// Starts.
  explicit Profile(bool record_shapes = false);
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  /// Stops if it has not yet, and gives the events in the order in which they began.
  const std::vector<Event>& stop();

 private:
  bool is_running_ = true;
  std::vector<Event> events_;
};

/// Names the work of its scope, and gives that work its own file and line as the source.
class RecordFunction {
 public:
  /// It costs nothing unless a Profile is running.
  explicit RecordFunction(const char* name, const char* file = __builtin_FILE(),
                          int line = __builtin_LINE());
  RecordFunction(const RecordFunction&) = delete;
  RecordFunction& operator=(const RecordFunction&) = delete;
  ~RecordFunction();
};

/// What events must have in common to be added up.
struct GroupBy {
  /// Each is the field of Event with that name.
  bool name = true, input_shapes = false, module = false, source = false;
};

/// The sum of some events.
struct Total {
  /// What they have in common. The others are empty.
  std::string name, input_shapes, module, source;
  /// How many there are.
  int64_t count = 0;
  /// With and without the events that are part of them. Nothing is counted twice.
  Cost total, self;
};

/// The sums, those with the most time of their own first.
std::vector<Total> totals(const std::vector<Event>& events, const GroupBy& by = {});
/// A table of the first `row_limit` sums, or of all if that is negative.
std::string table(const std::vector<Total>& totals, int64_t row_limit = 30);
/// The events in Chrome's trace format, which Perfetto opens.
std::string chrome_trace(const std::vector<Event>& events);

}  // namespace taper::profiler
