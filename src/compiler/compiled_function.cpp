#include "compiler/compiled_function.h"

#include <algorithm>
#include <bit>

#include "compiler/call_tracer.h"
#include "primitives/elementwise.h"
#include "primitives/reduce.h"

namespace taper::detail {
namespace {

using Way = CompiledCall::Way;

constexpr std::size_t kMostEntries = 64;
constexpr int kMostWasted = 8;

bool runs_kernels(const Tensor& tensor) {
  const Value& plain = value_of(tensor).innermost();
  return plain.has_data() && plain.device().type != DeviceType::kLazy &&
         !is_symbolic(plain.layout());
}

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

// The outputs of a cached call, with nothing changed. Nothing, if it does not apply.
std::optional<Values> dry_run(const CompiledCall& call, std::span<const Tensor> arguments) {
  PortTensors tensors;
  SizeBindings sizes;
  if (!call.matches(arguments, CallSettings::current(), tensors, sizes)) return std::nullopt;
  DrawUndo draws;
  for (const CompiledCall::Input& input : call.inputs) {
    if (input.draw) draws.before_draw(*input.draw);
  }
  try {
    return call.compute(*call.program, tensors, sizes);
  } catch (const Error& error) {
    if (error.op() != kBranchCheck) throw;
    return std::nullopt;
  }
}

Ref<const PartialWrites> partial_writes_of(const CompiledCall& call) {
  // A write to one of several ports on the same memory is a write to the others too.
  if (!call.aliasing.empty() || call.is_differentiable) return nullptr;
  std::vector<PartialWrites::Write> writes;
  for (std::size_t i = 0; i < call.written.size(); ++i) {
    const int input = call.written[i].input;
    if (call.inputs[input].port >= 0) writes.push_back({input, call.first_write + i});
  }
  return PartialWrites::of(call.program->graph(), writes);
}

// The first run also fills the tensors that escaped, and takes its branches for granted.
void run_first(const CompiledCall& call, const Trace& trace, const PortTensors& tensors,
               const std::optional<Values>* expected, CallResults& results) {
  SizeBindings sizes;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    bind_input_sizes(call.ports[i].layout, value_of(tensors[i]).layout(), sizes);
  }
  const bool is_special = !trace.escaped.empty() || call.has_branches || expected;
  const Ref<const GraphProgram> program =
      is_special ? make_ref<GraphProgram>(without_branch_checks(trace.graph), trace.mark)
                 : call.program;
  const Values outputs =
      call.compute(*program, tensors, sizes, is_special ? Way::kUnfused : Way::kInPlace);
  trace.fill_escaped(outputs, sizes);
  if (expected && *expected) {
    compare(**expected, Inputs(outputs).first(outputs.size() - trace.escaped.size()));
  }
  call.commit(tensors, outputs, sizes, results);
}

}  // namespace

void require_eager(const char* op) {
  bool is_traced = false;
  for (Mode* mode = thread_state().mode; mode; mode = mode->parent) {
    is_traced = is_traced || dynamic_cast<Tracer*>(mode);
    if (auto* tracer = dynamic_cast<CallTracer*>(mode)) tracer->eager_operator = op;
  }
  if (is_traced)
    fail(op, "has effects that a graph cannot hold. Call it outside the traced function");
}

Ref<const CompiledFunction::Entries> CompiledFunction::entries() const {
  const std::lock_guard lock(mutex_);
  return entries_;
}

void CompiledFunction::move_to_front(const Ref<Entry>& entry) {
  auto next = make_ref<Entries>();
  next->list.push_back(entry);
  Ref<const Entries> old;  // Freeing an entry may call into Python, and so must not hold the lock.
  const std::lock_guard lock(mutex_);
  for (const Ref<Entry>& other : entries_->list) {
    if (other != entry && next->list.size() < kMostEntries) next->list.push_back(other);
  }
  old = std::exchange(entries_, next);
}

void CompiledFunction::set_reason(std::string reason, bool stop_tracing) {
  const std::lock_guard lock(mutex_);
  reason_ = std::move(reason);
  if (stop_tracing) wasted_ = kMostWasted;
}

void CompiledFunction::call(Caller& caller) {
  const ThreadState& state = thread_state();
  // A mode or an outer trace must see the function's own operators.
  if (state.mode || state.detect_anomaly) return caller.run_eagerly();
  const Ref<const Entries> known = entries();
  try {
    if (run_cached(caller, *known)) return;
  } catch (const StaleCapture&) {
    return caller.run_eagerly();
  }
  if (!may_trace()) return caller.run_eagerly();
  trace(caller, *known);
}

bool CompiledFunction::run_cached(Caller& caller, const Entries& known) {
  const CallSettings settings = CallSettings::current();
  for (const Ref<Entry>& entry : known.list) {
    const CompiledCall& call = *entry->call;
    const PortTensors* arguments = caller.arguments_for(*call.note, nullptr);
    PortTensors tensors;
    SizeBindings sizes;
    if (!arguments || !call.matches(*arguments, settings, tensors, sizes)) continue;
    CallResults results;
    if (options_.check) {
      if (call.has_branches && !dry_run(call, *arguments)) continue;
      trace(caller, known, &call);
    } else if (!call.run(tensors, sizes, results)) {
      continue;
    }
    if (!entry->was_reused.load(std::memory_order_relaxed) && !entry->was_reused.exchange(true)) {
      --wasted_;
    }
    if (entry != known.list[0]) move_to_front(entry);
    if (!options_.check) caller.deliver(*call.note, results);
    return true;
  }
  return false;
}

// A function that will not settle is tried again ever more rarely.
bool CompiledFunction::may_trace() {
  if (wasted_ < kMostWasted) return true;
  const std::lock_guard lock(mutex_);
  ++eager_count_;
  return eager_count_ >= 64 && std::has_single_bit(static_cast<uint64_t>(eager_count_));
}

std::vector<Mask> CompiledFunction::varying_dims(std::span<const Tensor> arguments,
                                                 bool may_generalize) {
  Ints ranks;
  Ints sizes;
  for (const Tensor& argument : arguments) {
    if (argument.dim() > 0) ranks.push_back(argument.dim());
    sizes.append(concrete(argument.shape()));
  }
  const std::lock_guard lock(mutex_);
  auto seen = std::find_if(seen_sizes_.begin(), seen_sizes_.end(),
                           [&](const auto& each) { return each.first == ranks; });
  if (seen == seen_sizes_.end()) {
    if (seen_sizes_.size() == kMostEntries) seen_sizes_.clear();
    seen = seen_sizes_.insert(seen_sizes_.end(), {ranks, sizes});
  }
  std::vector<Mask> varying;
  std::size_t next = 0;
  for (const Tensor& argument : arguments) {
    varying.emplace_back();
    for (int64_t axis = 0; axis < argument.dim(); ++axis, ++next) {
      if (seen->second[next] != sizes[next]) seen->second[next] = -1;
      varying.back().push_back(may_generalize && options_.dynamic.value_or(seen->second[next] < 0));
    }
  }
  return varying;
}

void CompiledFunction::trace(Caller& caller, const Entries& known, const CompiledCall* cached) {
  std::optional<Values> expected;
  std::string reason = "it was the first call";
  if (cached) {
    expected = dry_run(*cached, *caller.arguments_for(*cached->note, nullptr));
  } else if (!known.list.empty()) {
    const CompiledCall& latest = *known.list[0]->call;
    PortTensors tensors;
    SizeBindings sizes;
    reason = "a value that the function reads was different";
    if (const PortTensors* arguments = caller.arguments_for(*latest.note, &reason)) {
      latest.matches(*arguments, CallSettings::current(), tensors, sizes, &reason);
    }
  }
  const bool may_generalize = may_generalize_ && options_.dynamic.value_or(true);
  const Object* latest_note = known.list.empty() ? nullptr : known.list[0]->call->note.get();
  const PortTensors& arguments = caller.prepare(latest_note, may_generalize);
  if (!std::all_of(arguments.begin(), arguments.end(), runs_kernels)) return caller.run_eagerly();
  if (!cached) {
    const std::lock_guard lock(mutex_);
    if (!known.list.empty() || trace_count_ == 0) reason_ = std::move(reason);
    ++trace_count_;
    wasted_ = std::min(wasted_ + 1, kMostWasted);
  }

  CallTracer tracer(arguments, varying_dims(arguments, may_generalize), caller.takes_stand_ins(),
                    options_.fullgraph);
  const auto start_again = [&](const std::string& why) {
    tracer.abandon();
    set_reason("it cannot be compiled: " + why, true);
    caller.run_eagerly();
  };
  Caller::Traced traced;
  try {
    traced = caller.trace(tracer.arguments());
  } catch (...) {
    if (caller.was_interrupted() || tracer.has_refused()) {
      tracer.abandon();
      throw;
    }
    if (tracer.eager_operator) {
      if (!options_.fullgraph) return start_again(text("it calls ", tracer.eager_operator));
      tracer.abandon();
      throw;
    }
    if (tracer.is_broken()) return start_again("it writes to memory that it sees as two dtypes");
    if (tracer.has_read_offsets()) return start_again("it raised after reading a storage offset");
    if (tracer.has_symbols() || caller.has_generalized()) {
      // Only eager can tell whether the fault is in the call, or in what stood for its numbers.
      tracer.abandon();
      caller.run_eagerly();
      may_generalize_ = false;
      return;
    }
    tracer.settle_after_error();
    throw;
  }
  for (const Tensor& tensor : traced.captured) tracer.pin(tensor);
  traced.captured.clear();
  const std::string hard = tracer.obstacle(traced.results);
  const std::string& obstacle = hard.empty() ? traced.obstacle : hard;
  const bool needs_own_run = !hard.empty() || traced.has_hidden_results;
  if (needs_own_run && options_.fullgraph) {
    traced = {.obstacle = obstacle};
    tracer.abandon();
    fail("compile", "fullgraph=True, and the function cannot be one program: ", traced.obstacle);
  }
  if (!obstacle.empty()) {
    set_reason("the last trace could not be kept: " + obstacle);
    if (tracer.can_settle()) {
      tracer.settle(traced.results);
      has_had_escapes_ = true;
      return caller.deliver_traced(*traced.note, traced.results);
    }
    if (needs_own_run) return start_again(obstacle);
  }

  PortTensors tensors;
  Trace trace;
  const Ref<CompiledCall> call = tracer.describe(std::move(traced.results), tensors, trace);
  call->note = traced.note;
  const bool is_plain_run = trace.escaped.empty() && !call->has_branches && !options_.check;
  Graph graph = is_plain_run ? std::move(trace.graph) : trace.graph;
  graph.outputs.resize(graph.outputs.size() - trace.escaped.size());
  call->program = make_ref<GraphProgram>(std::move(graph), trace.mark);
  call->partial_writes = partial_writes_of(*call);
  // State that a first call creates is there for the second, which may then do something else.
  const bool creates_state = !trace.escaped.empty() && !has_had_escapes_.exchange(true);
  if (creates_state) set_reason("the last trace made tensors that outlived it");
  CallResults results;
  try {
    if (options_.check && !cached) expected = dry_run(*call, arguments);
    if (!cached && obstacle.empty() && !creates_state) {
      auto entry = make_ref<Entry>();
      entry->call = call;
      move_to_front(entry);
    }
    run_first(*call, trace, tensors, options_.check ? &expected : nullptr, results);
  } catch (const StaleCapture& error) {
    set_reason("it cannot be compiled: " + error.reason(), true);
    return caller.run_eagerly();
  }
  caller.deliver(*call->note, results);
}

std::string CompiledFunction::explain() const {
  const Ref<const Entries> known = entries();
  std::string report;
  {
    const std::lock_guard lock(mutex_);
    if (trace_count_ == 0) return "not compiled yet: call the function first\n";
    report =
        text("traces: ", trace_count_, ", cached programs: ", known->list.size(),
             ", calls run in eager: ", eager_count_, "\nlast recompiled because ", reason_, "\n");
  }
  if (known->list.empty()) return report;
  const CompiledCall& latest = *known->list[0]->call;
  for (const SizeCondition& guard : latest.guards) report += text("size guard: ", guard, "\n");
  const ScopedValue unwatched(thread_state().mode, nullptr);
  return report + latest.explain();
}

int64_t CompiledFunction::trace_count() const {
  const std::lock_guard lock(mutex_);
  return trace_count_;
}

void CompiledFunction::for_each_note(const std::function<void(const Object&)>& visit) const {
  const Ref<const Entries> known = entries();
  for (const Ref<Entry>& entry : known->list) visit(*entry->call->note);
}

void CompiledFunction::clear() {
  Ref<const Entries> old;
  const std::lock_guard lock(mutex_);
  old = std::exchange(entries_, make_ref<Entries>());
  wasted_ = 0;
}

}  // namespace taper::detail
