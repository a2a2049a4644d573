#include "graph/modes/rematerialisation.h"

#include <algorithm>

#include "core/thread_state.h"
#include "dispatch/deferral.h"
#include "graph/trace/tracer.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "transforms/call.h"
#include "transforms/fusion.h"
#include "transforms/wrappers.h"

namespace taper::detail {
namespace {

// The same value. The compiler does not look through a bitcast, and so cannot merge what is
// computed from this with the first computation, which would keep that one's results after all.
Value optimization_barrier(const Value& value) {
  const auto body = [](Inputs inputs) {
    const Value& x = inputs[0];
    if (!is_complex(x.dtype())) return bind(prim::kBitcast, inputs, prim::DTypeAttrs{x.dtype()});
    return Values{prim::bitcast(prim::bitcast(x, to_real(x.dtype())), x.dtype())};
  };
  const auto pass_on = [](const Site&, Inputs derivatives) { return Values{derivatives[0]}; };
  return call_one({.name = "optimization_barrier",
                   .body = body,
                   .jvp = pass_on,
                   .vjp = pass_on,
                   .reads_inputs = 0,
                   .reads_outputs = 0,
                   .accepts_leading_axes = true},
                  {value});
}

}  // namespace

Tracer* running_tracer() {
  for (Mode* mode = thread_state().mode; mode && mode != thread_state().deferring_mode;
       mode = mode->parent) {
    if (auto* tracer = dynamic_cast<Tracer*>(mode)) return tracer;
  }
  return nullptr;
}

void check_unchanged(const Storage& storage, uint32_t version, const char* op) {
  if (storage.version == version) return;
  fail(op, "a value needed for the gradient has been modified by an inplace operation: it was ",
       "saved at version ", version, " and is now at version ", storage.version,
       ". clone() it before writing to it");
}

Value Rematerialisation::Kept::get() const {
  if (packed) return packed->unpack();
  check_unchanged(*value.storage(), version, "checkpoint");
  return value;
}

class Rematerialisation::Packed final : public PackedValue {
 public:
  Packed(const Value& value, Ref<Rematerialisation> owner)
      : shell_(over_memory(value, Value(value.innermost().layout(), nullptr))),
        owner_(std::move(owner)) {}

  Value unpack() const override {
    if (!*result) owner_->run();
    return over_memory(shell_, *result);
  }

  const std::shared_ptr<Value> result = std::make_shared<Value>();

 private:
  /// The wrappers, without the memory.
  Value shell_;
  Ref<Rematerialisation> owner_;
};

// Runs the steps that the wanted results need, and holds each value only until its last use.
class Rematerialisation::Run {
 public:
  explicit Run(const Rematerialisation& region)
      : region_(region),
        slots_(region.memories.size()),
        last_uses_(slots_.size(), kNever),
        last_writes_(slots_.size(), kNever),
        is_behind_barrier_(slots_.size()) {
    plan();
  }

  void run() {
    while (next_ < tasks_.size()) {
      const Task& task = tasks_[next_];
      if (!is_elementwise(task)) {
        run_next();
        continue;
      }
      fused(operand_with_most_elements(*task.step), [&] {
        for (int count = 0; count < kMaxFused && next_ < tasks_.size(); ++count) {
          if (tasks_[next_].step && !is_elementwise(tasks_[next_])) break;
          if (!tasks_[next_].step && is_overwritten(tasks_[next_].saved->operand)) break;
          run_next();
        }
      });
    }
  }

 private:
  static constexpr int64_t kNever = -1;
  static constexpr int kMaxFused = 32;

  // A step to run, or a result to fill.
  struct Task {
    const Record* step = nullptr;
    std::optional<Saved> saved = {};
  };

  // Uses and writes are numbered by how many tasks follow them.
  void plan() {
    std::vector<bool> is_memory_needed(slots_.size());
    const auto need = [&](const Source& operand) {
      if (operand.kept) return;
      if (last_uses_[operand.slot] == kNever) last_uses_[operand.slot] = std::ssize(tasks_);
      is_memory_needed[region_.memories[operand.slot]] = true;
    };
    auto saved = region_.saved_.rbegin();
    for (std::size_t position = region_.steps.size(); position > 0; --position) {
      for (; saved != region_.saved_.rend() && saved->position == position; ++saved) {
        const std::shared_ptr<Value> result = saved->result.lock();
        if (!result || *result) continue;
        need(saved->operand);
        tasks_.push_back({.saved = *saved});
      }
      const Record& step = region_.steps[position - 1];
      if (step.primitive == &prim::kWrite) {
        const int memory = region_.memories[step.inputs[0].slot];
        if (!is_memory_needed[memory]) continue;
        if (last_writes_[memory] == kNever) last_writes_[memory] = std::ssize(tasks_);
      } else {
        const auto uses = std::span(last_uses_).subspan(step.first_slot, step.slot_count);
        if (std::ranges::all_of(uses, [](int64_t use) { return use == kNever; })) continue;
      }
      for (const Source& operand : step.inputs) need(operand);
      tasks_.push_back({&step});
    }
    std::reverse(tasks_.begin(), tasks_.end());
  }

  int64_t tasks_left() const { return static_cast<int64_t>(tasks_.size() - next_) - 1; }

  bool is_overwritten(const Source& operand) const {
    const int64_t write = last_writes_[region_.memories[operand.slot]];
    return write != kNever && write < tasks_left();
  }

  // An enclosing region's values run other steps when they are fetched.
  static bool is_elementwise(const Task& task) {
    const auto is_at_hand = [](const Source& operand) {
      return !operand.layout && !(operand.kept && operand.kept->packed);
    };
    return task.step && prim::op_of(*task.step->primitive) &&
           std::ranges::all_of(task.step->inputs, is_at_hand);
  }

  Value operand_with_most_elements(const Record& step) const {
    Value most;
    for (const Source& operand : step.inputs) {
      const Value value = find(operand);
      if (!most || value.numel().lower() > most.numel().lower()) most = value;
    }
    return most;
  }

  Value find(const Source& operand) const {
    if (operand.kept) return operand.kept->get();
    const Value& value = slots_[operand.slot];
    if (!operand.layout) return value;
    // A history that outlives its trace still has the trace's symbols.
    Layout layout = *operand.layout;
    if (value.has_data() && is_symbolic(layout)) {
      layout = {{to_shape(concrete(layout.shape)), layout.dtype, layout.device},
                to_shape(concrete(layout.strides)),
                layout.offset.concrete()};
    }
    return {std::move(layout), value.storage()};
  }

  void release(const Source& operand) {
    if (!operand.kept && last_uses_[operand.slot] == tasks_left()) slots_[operand.slot] = Value();
  }

  void run_next() {
    const Task& task = tasks_[next_];
    if (task.step) {
      run_step(*task.step);
    } else {
      const Source& operand = task.saved->operand;
      if (const std::shared_ptr<Value> result = task.saved->result.lock())
        *result = is_overwritten(operand) ? prim::copy(find(operand)) : find(operand);
      release(operand);
    }
    ++next_;
  }

  // One operand behind a barrier makes a primitive's result new. A call needs all of them there.
  bool put_behind_barrier(const Record& step, Values& inputs) const {
    const bool is_call = step.primitive == &kCall;
    bool is_new = false;
    Value* smallest = nullptr;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Source& operand = step.inputs[i];
      if (!operand.kept && is_behind_barrier_[operand.slot]) {
        is_new = true;
      } else if (operand.kept && !inputs[i].is_literal() && is_call) {
        inputs[i] = optimization_barrier(inputs[i]);
        is_new = true;
      } else if (operand.kept && !inputs[i].is_literal()) {
        if (!smallest || inputs[i].numel().estimate() < smallest->numel().estimate())
          smallest = &inputs[i];
      }
    }
    if (!is_new && smallest) *smallest = optimization_barrier(*smallest);
    return is_new || smallest;
  }

  void run_step(const Record& step) {
    Values inputs;
    for (const Source& operand : step.inputs) inputs.push_back(find(operand));
    for (const Source& operand : step.inputs) release(operand);
    const bool is_new = is_compiled_ && put_behind_barrier(step, inputs);
    const ScopedValue floor(thread_state().recording_floor, step.no_grad ? kNoLevel : 0);
    Values outputs = bind(*step.primitive, inputs, step.attrs);
    for (int i = 0; i < step.slot_count; ++i) {
      const int slot = step.first_slot + i;
      if (last_uses_[slot] != kNever) slots_[slot] = std::move(outputs[i]);
      is_behind_barrier_[slot] = is_new;
    }
  }

  const Rematerialisation& region_;
  const bool is_compiled_ = running_tracer() || thread_state().deferring_mode;
  std::vector<Value> slots_;
  std::vector<int64_t> last_uses_, last_writes_;
  std::vector<bool> is_behind_barrier_;
  std::vector<Task> tasks_;
  std::size_t next_ = 0;
};

Ref<PackedValue> Rematerialisation::save(Source operand, const Value& value) {
  auto packed = make_ref<Packed>(value, Ref<Rematerialisation>::share(this));
  saved_.push_back({std::move(operand), steps.size(), packed->result});
  return packed;
}

void Rematerialisation::run() {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) {
    const LongWork waiting;  // The holder may need the GIL to finish.
    lock.lock();
  }
  const auto work = [this] {
    ThreadState& state = thread_state();
    const ScopedValue outside(state.transform, nullptr);
    const ScopedValue recording(state.recording_floor, 0);
    Run(*this).run();
  };
  around_ ? around_(work) : work();
}

}  // namespace taper::detail
