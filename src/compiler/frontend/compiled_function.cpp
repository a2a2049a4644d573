#include "compiler/frontend/compiled_function.h"

#include <algorithm>

#include "primitives/elementwise.h"
#include "primitives/reduce.h"

namespace taper::detail {
namespace {

constexpr std::size_t kMaxEntries = 64;
constexpr int kMaxWasted = 8;
// After this many misses in a row, only one call in so many looks in the cache.
constexpr int kMaxMisses = 32;

// Fusion reorders sums, so the two may differ by a little more than rounding.
bool are_close(const Value& got, const Value& want) {
  Value agrees = prim::eq(got, want);
  const Ints axes = range(0, want.rank());
  if (is_inexact(want.dtype()) && !want.numel().is(0)) {
    const DType real = to_real(want.dtype());
    const double tolerance = real == float64 ? 1e-9 : (real == float32 ? 1e-4 : 5e-2);
    const auto magnitude = [&](const Value& x) {
      const Value re = prim::real(x);
      const Value rest = x - prim::convert(re, x.dtype());
      const Value im = prim::sqrt(prim::real(rest * prim::conj(rest)));
      return is_complex(x.dtype()) ? prim::apply(Op::kHypot, re, im) : prim::apply(Op::kAbs, x);
    };
    const Value size = magnitude(want);
    const Value scale =
        prim::reduce(prim::kMax, prim::masked(prim::eq(size - size, 0), size), axes);
    agrees = agrees | (prim::ne(got, got) & prim::ne(want, want)) |
             prim::le(magnitude(got - want), (scale + 1e-2) * tolerance);
  }
  return *read(prim::reduce(prim::kMin, agrees, axes), "compile").data<bool>();
}

void compare(Inputs compiled, Inputs eager) {
  const char* advice = ". The function may depend on state that compile does not see";
  if (compiled.size() != eager.size()) {
    fail("compile", "check failed: the program has ", compiled.size(), " results and writes, and ",
         "eager has ", eager.size(), advice);
  }
  for (std::size_t i = 0; i < eager.size(); ++i) {
    const Value& got = compiled[i].innermost();
    const Value& want = eager[i].innermost();
    if (got.dtype() == want.dtype() && got.shape() == want.shape() && are_close(got, want))
      continue;
    fail("compile", "check failed: result ", i, " (", got.type(), ") differs from eager's (",
         want.type(), ")", advice);
  }
}

void lock_without_gil(std::recursive_mutex& mutex) {
  if (mutex.try_lock()) return;
  const LongWork waiting;  // The holder may need the GIL to finish.
  mutex.lock();
}

class Counted {
 public:
  explicit Counted(std::atomic<int>& count) : count_(count) { ++count_; }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted() { --count_; }

 private:
  std::atomic<int>& count_;
};

}  // namespace

// A trace changes the language's state for a while, and replayed effects rest on what the guards
// read, so both need the function to themselves. Other calls wait for them. They never wait for a
// running body, which may itself be waiting: they run the body too.
class CompiledFunction::Exclusive {
 public:
  explicit Exclusive(CompiledFunction& function) : function_(function) {
    lock_without_gil(function.exclusive_);
    ++function.exclusive_depth_;
  }
  Exclusive(const Exclusive&) = delete;
  Exclusive& operator=(const Exclusive&) = delete;
  ~Exclusive() {
    --function_.exclusive_depth_;
    function_.exclusive_.unlock();
  }

  bool is_alone() const { return function_.running_ == 0; }

  /// Counts a run that is not exclusive, once no other thread's is.
  static void share(CompiledFunction& function, std::optional<Counted>& running) {
    running.emplace(function.running_);
    if (function.exclusive_depth_ == 0) return;
    running.reset();
    const Exclusive turn(function);
    running.emplace(function.running_);
  }

 private:
  CompiledFunction& function_;
};

void require_eager(const char* op) {
  if (CallTracer* tracer = active_call_tracer()) tracer->fall_back(text("it calls ", op), true);
  for (Mode* mode = thread_state().mode; mode; mode = mode->parent) {
    if (dynamic_cast<Tracer*>(mode))
      fail(op, "has effects that a graph cannot hold. Call it outside the traced function");
  }
}

Ref<const CompiledFunction::Entries> CompiledFunction::entries() const {
  const std::lock_guard lock(mutex_);
  return entries_;
}

void CompiledFunction::move_to_front(const Ref<Entry>& entry, bool drops_latest) {
  auto next = make_ref<Entries>();
  next->list.push_back(entry);
  Ref<const Entries> old;  // Freeing an entry may call into Python, and so must not hold the lock.
  const std::lock_guard lock(mutex_);
  for (const Ref<Entry>& other : entries_->list) {
    if (std::exchange(drops_latest, false)) continue;
    if (other != entry && next->list.size() < kMaxEntries) next->list.push_back(other);
  }
  old = std::exchange(entries_, next);
  has_entries_ = true;
}

void CompiledFunction::call(Caller& caller) {
  const ThreadState& state = thread_state();
  // A mode or an outer trace must see the function's own operators.
  if (state.mode || state.detect_anomaly) return caller.run_body();
  Outcome outcome = run_cached(caller);
  if (outcome == Outcome::kGuardFailed && body_count_ >= next_trace_) {
    const Ref<const Entries> before = entries();
    const Exclusive exclusive(*this);
    // Another thread may have traced this case while this one waited.
    if (entries() != before) outcome = run_cached(caller);
    if (outcome == Outcome::kGuardFailed && exclusive.is_alone()) outcome = trace(caller);
  }
  if (outcome == Outcome::kDone) return;
  run_body(caller, outcome == Outcome::kGuardFailed);
  // Eager has not raised, so the function catches the error, or the fault was in the trace.
  if (outcome == Outcome::kRaisedWithProxies) may_generalize_ = false;
  if (outcome == Outcome::kRaised) back_off("it raised only when compiled" + caller.location());
}

void CompiledFunction::run_body(Caller& caller, bool may_defer) {
  std::optional<Counted> running;
  Exclusive::share(*this, running);
  ++body_count_;
  if (!may_defer) return caller.run_body();
  deferred_.run([&] { caller.run_body(); });
}

CompiledFunction::Outcome CompiledFunction::run_cached(Caller& caller) {
  if (!has_entries_) return Outcome::kGuardFailed;
  const int misses = misses_.load(std::memory_order_relaxed);
  const bool looks = misses < kMaxMisses || misses % kMaxMisses == 0 || body_count_ >= next_trace_;
  const Ref<const Entries> known = looks ? entries() : nullptr;
  for (std::size_t i = 0; known && i < known->list.size(); ++i) {
    const Ref<Entry>& entry = known->list[i];
    const Outcome outcome = run_entry(caller, *entry);
    if (outcome == Outcome::kGuardFailed) continue;
    if (!entry->was_reused.load(std::memory_order_relaxed) && !entry->was_reused.exchange(true)) {
      wasted_ = std::max(wasted_ - 1, 0);
    }
    if (misses != 0) misses_ = 0;
    if (i != 0) move_to_front(entry);
    return outcome;
  }
  misses_.store(misses == 2 * kMaxMisses - 1 ? kMaxMisses : misses + 1, std::memory_order_relaxed);
  return Outcome::kGuardFailed;
}

CompiledFunction::Outcome CompiledFunction::run_entry(Caller& caller, const Entry& entry) {
  std::optional<Exclusive> exclusive;
  std::optional<Counted> running;
  if (entry.note->has_effects || options_.check) {
    if (!exclusive.emplace(*this).is_alone()) return Outcome::kGuardFailed;
  } else if (!entry.call->effects().empty()) {
    Exclusive::share(*this, running);
  }
  const CallTensors* arguments = caller.arguments_for(*entry.note, nullptr);
  if (!arguments) return Outcome::kGuardFailed;
  if (options_.check) {
    const std::optional<Values> expected = entry.call->dry_run(*arguments);
    return expected ? trace(caller, &*expected) : Outcome::kGuardFailed;
  }
  CallResults results;
  const Outcome outcome = entry.call->run(*arguments, results);
  if (outcome == Outcome::kDone) caller.deliver(*entry.note, results);
  return outcome;
}

Mask CompiledFunction::choose_symbols(int position, const Shape& shape) {
  const Ints sizes = concrete(shape);
  if (position >= std::ssize(seen_sizes_)) seen_sizes_.resize(position + 1);
  Ints& seen = seen_sizes_[position];
  if (seen.size() != sizes.size()) seen = sizes;
  Mask symbolic;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (seen[axis] != sizes[axis]) seen[axis] = -1;
    symbolic.push_back(may_generalize_ && options_.dynamic.value_or(seen[axis] < 0));
  }
  return symbolic;
}

std::string CompiledFunction::why_latest_failed(Caller& caller) const {
  const Ref<const Entries> known = entries();
  if (known->list.empty()) return "it was the first call";
  std::string reason = "a value that the function reads was different";
  if (const CallTensors* arguments = caller.arguments_for(*known->list[0]->note, &reason)) {
    CallTensors tensors;
    SizeBindings sizes;
    known->list[0]->call->guards().hold(*arguments, tensors, sizes, &reason);
  }
  return reason;
}

void CompiledFunction::back_off(std::string reason) {
  // The first calls often import a module or fill a cache, so those are tried again at once.
  constexpr int64_t kPauses[] = {0, 0, 8, 512, 2048, 8192};
  auto kept = make_ref<Entries>();
  Ref<const Entries> old;
  const std::lock_guard lock(mutex_);
  fallback_reason_ = std::move(reason);
  if (wasted_ >= kMaxWasted) {
    back_offs_ = std::max(back_offs_, 3);
    // Each entry that is never used would cost every later call its guards.
    std::copy_if(entries_->list.begin(), entries_->list.end(), std::back_inserter(kept->list),
                 [](const Ref<Entry>& entry) { return entry->was_reused.load(); });
    has_entries_ = !kept->list.empty();
    old = std::exchange(entries_, kept);
    wasted_ = kMaxWasted - 2;
  }
  next_trace_ = body_count_ + 1 + kPauses[back_offs_];
  back_offs_ = std::min<int>(back_offs_ + 1, std::size(kPauses) - 1);
}

CompiledFunction::Outcome CompiledFunction::trace(Caller& caller, const Values* expected) {
  std::string reason = expected ? "" : why_latest_failed(caller);
  const bool supersedes_latest = caller.holds_replaced_tensor();
  if (!expected && wasted_ >= kMaxWasted) {
    back_off("its guards keep failing: " + reason);
    return Outcome::kGuardFailed;
  }
  auto entry = make_ref<Entry>();
  CallTracer::Description made;
  CallTracer tracer(caller.client(), options_.fullgraph,
                    [this](int i, const Shape& shape) { return choose_symbols(i, shape); });
  try {
    CallResults results;
    entry->note = caller.trace(tracer, may_generalize_ && options_.dynamic.value_or(true), results);
    if (!tracer.fallback()) tracer.review(results);
    if (!tracer.fallback()) made = tracer.describe(std::move(results), options_.check);
  } catch (...) {
    if (caller.was_interrupted()) {
      tracer.abandon();
      throw;
    }
  }
  if (!made.call) {
    tracer.abandon();
    return after_failed_trace(caller, tracer);
  }
  entry->call = made.call;
  std::string why;
  const CallTensors* arguments = caller.arguments_for(*entry->note, &why);
  if (!arguments) {
    back_off("its guards failed at once: " + why);
    return Outcome::kGuardFailed;
  }
  if (made.has_escapes) {
    back_off("it stores a tensor outside itself");
  } else if (!expected) {
    move_to_front(entry, supersedes_latest);
    ++wasted_;
    misses_ = 0;
    const std::lock_guard lock(mutex_);
    trace_reason_ = std::move(reason);
    ++trace_count_;
  }
  return run_first(caller, *entry, *arguments, made, expected);
}

CompiledFunction::Outcome CompiledFunction::after_failed_trace(Caller& caller,
                                                               const CallTracer& tracer) {
  if (const std::optional<FallbackReason>& fallback = tracer.fallback()) {
    const std::string reason = fallback->text + caller.location();
    if (fallback->breaks_graph && options_.fullgraph)
      fail("compile", "fullgraph=True, and the function cannot be one program: ", reason);
    back_off(reason);
    return Outcome::kGuardFailed;
  }
  const bool had_proxies = tracer.has_symbols() || caller.has_generalized();
  return had_proxies ? Outcome::kRaisedWithProxies : Outcome::kRaised;
}

CompiledFunction::Outcome CompiledFunction::run_first(Caller& caller, const Entry& entry,
                                                      const CallTensors& arguments,
                                                      const CallTracer::Description& made,
                                                      const Values* expected) {
  CallResults results;
  if (!made.has_escapes && !options_.check) {
    const Outcome outcome = entry.call->run(arguments, results);
    if (outcome != Outcome::kDone) return outcome;
  } else {
    std::optional<Values> fused;
    if (!expected && !made.has_escapes) {
      fused = entry.call->dry_run(arguments);
      if (!fused) return Outcome::kRaised;
      expected = &*fused;
    }
    results = entry.call->run_trace(made.trace, made.lifted, [&](Inputs unfused) {
      if (expected) compare(*expected, unfused);
    });
  }
  caller.deliver(*entry.note, results);
  return Outcome::kDone;
}

std::string CompiledFunction::explain() const {
  const Ref<const Entries> known = entries();
  std::string report = text("traces: ", trace_count(), ", cached programs: ", known->list.size(),
                            ", calls that ran the body: ", body_count(), "\n");
  {
    const std::lock_guard lock(mutex_);
    if (trace_count_ == 0 && fallback_reason_.empty())
      return "not compiled yet: call the function first\n";
    if (trace_count_ > 0) report += text("last recompiled because ", trace_reason_, "\n");
    if (!fallback_reason_.empty())
      report += text("the body last had to run because ", fallback_reason_, "\n");
  }
  const ScopedValue unwatched(thread_state().mode, nullptr);
  return report + (known->list.empty() ? deferred_.explain() : known->list[0]->call->explain());
}

int64_t CompiledFunction::trace_count() const {
  const int64_t deferred = deferred_.program_count();
  const std::lock_guard lock(mutex_);
  return trace_count_ + deferred;
}

void CompiledFunction::for_each_note(const std::function<void(const Caller::Note&)>& visit) const {
  const Ref<const Entries> known = entries();
  for (const Ref<Entry>& entry : known->list) visit(*entry->note);
}

void CompiledFunction::clear() {
  deferred_.clear();
  Ref<const Entries> old;
  const std::lock_guard lock(mutex_);
  old = std::exchange(entries_, make_ref<Entries>());
  has_entries_ = false;
  next_trace_ = 0;
  wasted_ = back_offs_ = 0;
}

}  // namespace taper::detail
