// Runs loops and branches, on any device. The state passes between two buffers, and each step
// reads its xs and writes its ys where they lie.
#include <chrono>

#include "control/compiled_body.h"
#include "control/rules.h"
#include "primitives/create.h"
#include "primitives/layout.h"

namespace taper::detail::control {
namespace {

// Once a loop has proved long, lets the embedding language's other threads run, and now and then
// asks it about an interrupt.
class Pacer {
 public:
  void after_step() {
    if (--countdown_ == 0) [[unlikely]]
      look_at_clock();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr auto kLong = std::chrono::microseconds(500);
  static constexpr auto kBetweenPolls = std::chrono::milliseconds(50);
  static constexpr int64_t kMaxInterval = 256;

  void look_at_clock() {
    const Clock::time_point now = Clock::now();
    if (polled_ == Clock::time_point()) polled_ = looked_ = now;
    interval_ =
        now - std::exchange(looked_, now) < kLong ? std::min(2 * interval_, kMaxInterval) : 1;
    countdown_ = interval_;
    if (!long_work_ && now - polled_ > kLong) long_work_.emplace();
    if (now - polled_ < kBetweenPolls || !host_hooks.wait_and_poll_interrupt) return;
    polled_ = now;
    host_hooks.wait_and_poll_interrupt();
  }

  int64_t interval_ = 2, countdown_ = 2;
  Clock::time_point looked_, polled_;
  std::optional<LongWork> long_work_;
};

template <class T>
T read_number(const Value& value) {
  if (value.device().is_cpu()) return *value.data<T>();
  return *execute(prim::kTransfer, {&value, 1}, kNoAttrs)[0].data<T>();
}

Value step_of(const Value& stacked, int64_t position) {
  const Layout& all = stacked.layout();
  return {{{all.shape.sub(1), all.dtype, all.device},
           all.strides.sub(1),
           all.offset + all.strides[0] * position},
          stacked.storage()};
}

// A counted scan may have more room than steps, and gives zeros there.
int64_t steps_of(const ControlAttrs& control, Inputs inputs, Inputs outputs) {
  const int64_t room = control.length.concrete();
  const int64_t count = control.counted ? read_number<int64_t>(inputs.back()) : room;
  if (count >= room) return room;
  for (const Value& stacked : outputs.subspan(control.carried))
    copy_elements(prim::zeros(stacked.type()), stacked);
  return count;
}

}  // namespace

void run_loop(const Primitive& primitive, Inputs inputs, const Attrs& attrs, Inputs outputs) {
  const auto& control = attrs.as<ControlAttrs>();
  const auto carried = static_cast<std::size_t>(control.carried);
  const std::size_t varying = carried + control.scanned;
  const bool is_scan = &primitive == &kScan;
  const int64_t length = steps_of(control, inputs, outputs);
  for (std::size_t i = 0; i < carried; ++i) copy_elements(inputs[i], outputs[i]);
  if (is_scan ? length == 0 : !read_number<bool>(inputs[0])) return;

  const int64_t first = control.reverse ? length - 1 : 0;
  Values given(inputs.begin(), inputs.end() - (control.counted ? 1 : 0));
  for (std::size_t i = 0; i < varying; ++i)
    given[i] = i < carried ? outputs[i] : step_of(inputs[i], first);
  const Ref<const CompiledBody> body =
      CompiledBody::find(control.bodies[0], given, carried, varying);
  Values results;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    results.push_back(i >= carried           ? step_of(outputs[i], first)
                      : body->is_in_place(i) ? Value()
                                             : allocate(outputs[i].type()));
  }
  CompiledBody::Run run(*body, given, results);

  SmallVector<std::pair<Place*, Place*>, 8> swapped;
  SmallVector<std::pair<Place*, int64_t>, 8> moved;
  const auto move = [&](Place& place, const Value& stacked) {
    const int64_t bytes = stacked.strides()[0].concrete() * itemsize(stacked.dtype());
    moved.push_back({&place, control.reverse ? -bytes : bytes});
  };
  for (std::size_t i = carried; i < varying; ++i) move(run.input(i), inputs[i]);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (i >= carried) move(run.output(i), outputs[i]);
    if (i < carried && results[i]) swapped.push_back({&run.input(i), &run.output(i)});
  }
  int64_t steps = 0;
  const auto goes_on = [&] {
    if (is_scan) return steps < length;
    return read_number<bool>(steps % 2 == 1 && results[0] ? results[0] : outputs[0]);
  };
  Pacer pacer;
  do {
    run.step();
    for (const auto& [now, next] : swapped) std::swap(*now, *next);
    for (const auto& [place, bytes] : moved) place->offset += bytes;
    ++steps;
    pacer.after_step();
  } while (goes_on());
  for (std::size_t i = 0; steps % 2 == 1 && i < carried; ++i) {
    if (results[i]) copy_elements(results[i], outputs[i]);
  }
}

void run_cond(Inputs inputs, const Attrs& attrs, Inputs outputs) {
  const std::vector<Body>& branches = attrs.as<ControlAttrs>().bodies;
  const auto index = read_number<int64_t>(inputs[0]);
  if (index < 0 || index >= std::ssize(branches)) {
    fail<IndexError>("switch", "needs an index from 0 to ", branches.size() - 1, ", got ", index);
  }
  const Inputs operands = inputs.subspan(1);
  const auto body = CompiledBody::find(branches[index], operands, 0, operands.size());
  CompiledBody::Run(*body, operands, outputs).step();
}

}  // namespace taper::detail::control
