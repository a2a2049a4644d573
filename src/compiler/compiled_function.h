// The cache behind taper::compile and taper.compile, and the policy of when to trace.
#pragma once

#include <atomic>
#include <functional>

#include "compiler/compiled_call.h"
#include "taper/compiler/compile.h"

namespace taper::detail {

/// One call, as its language sees it. A note is what the caller keeps with a trace: the arguments
/// that are not tensors, the state that the function reads, and the form of its result.
class Caller {
 public:
  struct Traced {
    CallResults results;
    Ref<Object> note;
    /// Why this trace cannot be used again, or nothing.
    std::string obstacle;
    /// Whether some results are in objects that only this run of the function can make.
    bool has_hidden_results = false;
    /// Tensors that the function can reach without being given them.
    Tensors captured;
  };

  /// The tensor arguments for a note, or null if the note is not right for this call.
  virtual const PortTensors* arguments_for(const Object& note, std::string* why) = 0;
  /// The tensor arguments for a new trace. `latest` is the note of the last one used, if any.
  virtual const PortTensors& prepare(const Object* latest, bool may_generalize) = 0;
  /// Runs the function. If it takes stand-ins, it must be given these in place of its arguments.
  virtual Traced trace(const Tensors& stand_ins) = 0;
  virtual bool takes_stand_ins() const = 0;
  /// Whether `prepare` put something in place of an argument, which the function may not accept.
  virtual bool has_generalized() const { return false; }
  /// Whether the exception that `trace` threw must reach the user whatever else happens.
  virtual bool was_interrupted() const { return false; }

  /// A call ends with one of these three. In the last, the results are the function's own tensors.
  virtual void run_eagerly() = 0;
  virtual void deliver(const Object& note, CallResults& results) = 0;
  virtual void deliver_traced(const Object& note, CallResults& results) { deliver(note, results); }

 protected:
  ~Caller() = default;
};

/// For an operator with effects outside the process. Inside a trace it raises, and a compiled
/// function then runs in eager.
void require_eager(const char* op);

/// Any number of threads may call it at once.
class CompiledFunction final : public Object {
 public:
  explicit CompiledFunction(CompileOptions options) : options_(options) {}

  void call(Caller& caller);
  std::string explain() const;
  int64_t trace_count() const;
  void for_each_note(const std::function<void(const Object&)>& visit) const;
  void clear();

 private:
  struct Entry : Object {
    Ref<const CompiledCall> call;
    std::atomic<bool> was_reused = false;
  };
  /// Never changed once made. The most recently used comes first.
  struct Entries : Object {
    std::vector<Ref<Entry>> list;
  };

  Ref<const Entries> entries() const;
  void move_to_front(const Ref<Entry>& entry);
  bool run_cached(Caller& caller, const Entries& entries);
  bool may_trace();
  std::vector<Mask> varying_dims(std::span<const Tensor> arguments, bool may_generalize);
  /// `cached`, if given, is checked against the new trace.
  void trace(Caller& caller, const Entries& entries, const CompiledCall* cached = nullptr);
  void set_reason(std::string reason, bool stop_tracing = false);

  const CompileOptions options_;
  mutable std::mutex mutex_;
  Ref<const Entries> entries_ = make_ref<Entries>();
  /// For each pattern of ranks, the sizes that the arguments had, with -1 where they have varied.
  std::vector<std::pair<Ints, Ints>> seen_sizes_;
  std::string reason_;
  int64_t trace_count_ = 0, eager_count_ = 0;
  /// Traces that no later call has used. When there are too many, new cases run in eager.
  std::atomic<int> wasted_ = 0;
  std::atomic<bool> may_generalize_ = true, has_had_escapes_ = false;
};

}  // namespace taper::detail
