// The cache behind taper::compile and taper.compile, and the policy of how to run a call:
//   1. skip the body, and run a cached program whose guards hold;
//   2. trace the body, and keep the result for 1 unless there is a reason to fall back;
//   3. run the body, fused if that pays (see deferred_call.h) and otherwise in eager.
// A trace changes nothing, and neither does a program that raises, so the body can always run next.
#pragma once

#include <atomic>
#include <functional>

#include "compiler/deferred/deferred_call.h"
#include "compiler/frontend/call_tracer.h"
#include "taper/compiler/compile.h"

namespace taper::detail {

/// One call, as its language sees it.
class Caller {
 public:
  /// What the language keeps with a trace: its own guards, outputs and effects.
  struct Note : Object {
    bool has_effects = false;
  };

  /// The tensor arguments for a note, or null if its guards fail.
  virtual const CallTensors* arguments_for(const Note& note, std::string* why) = 0;
  /// Runs the body under the tracer, and undoes what it did to the language's own state.
  virtual Ref<Note> trace(CallTracer& tracer, bool may_generalize, CallResults& results) = 0;
  /// Whether the guard that `arguments_for` last explained holds a tensor that has been replaced.
  virtual bool holds_replaced_tensor() const { return false; }
  virtual CallTracer::Client client() const = 0;
  /// Whether `trace` gave the body a proxy in place of a number.
  virtual bool has_generalized() const { return false; }
  /// Whether the exception that `trace` threw came from outside the function, as Ctrl-C does.
  virtual bool was_interrupted() const { return false; }
  /// Where in the user's code the trace stopped, as the end of a sentence.
  virtual std::string location() const { return ""; }

  /// A call ends with one of these two. `deliver` follows `arguments_for` with the same note.
  virtual void run_body() = 0;
  virtual void deliver(const Note& note, CallResults& results) = 0;

 protected:
  ~Caller() = default;
};

/// For an operator with effects outside the process. Inside a trace it raises, and a compiled
/// function then runs its body.
void require_eager(const char* op);

/// Any number of threads may call it at once.
class CompiledFunction final : public Object {
 public:
  explicit CompiledFunction(CompileOptions options) : options_(options) {}

  void call(Caller& caller);
  std::string explain() const;
  /// How many programs it has built.
  int64_t trace_count() const;
  /// How many calls have run the body, other than to trace it.
  int64_t body_count() const { return body_count_; }
  void for_each_note(const std::function<void(const Caller::Note&)>& visit) const;
  void clear();

 private:
  struct Entry : Object {
    Ref<const CompiledCall> call;
    Ref<const Caller::Note> note;
    std::atomic<bool> was_reused = false;
  };
  /// Never changed once made. The most recently used comes first.
  struct Entries : Object {
    std::vector<Ref<Entry>> list;
  };
  class Exclusive;
  using Outcome = CompiledCall::Outcome;

  Ref<const Entries> entries() const;
  void move_to_front(const Ref<Entry>& entry, bool drops_latest = false);
  Outcome run_cached(Caller& caller);
  Outcome run_entry(Caller& caller, const Entry& entry);
  void run_body(Caller& caller, bool may_defer);
  Mask choose_symbols(int position, const Shape& shape);
  /// `expected`, if given, are a cached program's outputs, to check against the new trace's.
  Outcome trace(Caller& caller, const Values* expected = nullptr);
  Outcome after_failed_trace(Caller& caller, const CallTracer& tracer);
  Outcome run_first(Caller& caller, const Entry& entry, const CallTensors& arguments,
                    const CallTracer::Description& made, const Values* expected);
  std::string why_latest_failed(Caller& caller) const;
  /// Lets some calls go by before the next trace: more, the more often this has happened.
  void back_off(std::string reason);

  const CompileOptions options_;
  DeferredCalls deferred_;
  mutable std::mutex mutex_;
  Ref<const Entries> entries_ = make_ref<Entries>();
  std::atomic<bool> has_entries_ = false;
  /// The sizes that each argument has had, with -1 where they have varied.
  std::vector<Ints> seen_sizes_;
  std::string trace_reason_, fallback_reason_;
  int64_t trace_count_ = 0;
  int back_offs_ = 0;
  /// Traces that no later call has used, and calls in a row that no entry has served.
  std::atomic<int> wasted_ = 0, misses_ = 0;
  /// No trace is tried until this many calls have run the body.
  std::atomic<int64_t> next_trace_ = 0, body_count_ = 0;
  std::atomic<bool> may_generalize_ = true;

  /// See Exclusive.
  std::recursive_mutex exclusive_;
  std::atomic<int> exclusive_depth_ = 0, running_ = 0;
};

}  // namespace taper::detail
