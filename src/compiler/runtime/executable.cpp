// Takes a graph through the passes, and runs the plan that they give.
#include "compiler/runtime/executable.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <unordered_set>

#include "compiler/passes/pipeline.h"
#include "core/sanitizer.h"
#include "core/thread_state.h"
#include "primitives/contract.h"
#include "primitives/layout.h"
#include "primitives/random.h"
#include "profiler/span.h"
#include "transforms/call.h"

namespace taper::detail {
namespace {

using namespace passes;

// Set while `explain` runs a thunk.
thread_local std::string* explained_bodies = nullptr;

// A larger arena goes back to the caching allocator between runs, for other programs to use.
constexpr int64_t kMaxKeptArena = 64 << 10;

// A backend's own kernel is better than the fused body, except on small or short-rowed arrays.
bool keeps_kernel(const GraphNode& node) {
  const FusedKernel* fused = callable_of(*node.primitive, node.attrs)->kernel();
  if (!fused || node.captured > 0 || node.leaked > 0) return false;
  const Graph& body = *node.call_body();
  const Layout& first = body.values[body.inputs[0]];
  for (const int id : body.inputs) {
    if (body.values[id].device != first.device || numel(body.values[id].shape) == 0) return false;
  }
  if ((first.dtype != float32 && first.dtype != float64) ||
      !backend_for(first.device).fused_kernel(fused->tag))
    return false;
  const bool multiplies =
      any_node(body, [](const GraphNode& inner) { return inner.primitive == &prim::kContract; });
  return multiplies || (numel(first.shape) >= 4096 && first.shape.back() >= 32);
}

int64_t bytes_of(const Graph& graph) {
  return static_cast<int64_t>(graph.nodes.size() * sizeof(GraphNode) +
                              graph.values.size() * sizeof(Layout));
}

// As eager would count them.
int64_t flops_of(const Graph& graph) {
  const auto without_data = [&](const auto& ids) {
    Values values;
    for (const int id : ids) values.push_back(Value(graph.values[id], nullptr));
    return values;
  };
  profiler::Cost cost;
  for (const GraphNode& node : graph.nodes) {
    cost += {.flops = callable_of(*node.primitive, node.attrs)
                          ? flops_of(*node.call_body())
                          : detail::flops_of(*node.primitive, without_data(node.inputs), node.attrs,
                                             without_data(node.outputs))};
  }
  return cost.flops;
}

class Fused final : public Executable {
 public:
  Fused(ThunkSequence sequence, int64_t flops) : sequence_(std::move(sequence)), flops_(flops) {
    for (std::size_t i = 0; i < sequence_.sources.size(); ++i) {
      const Value& constant = sequence_.sources[i].constant;
      constant_places_.push_back(constant ? place_of(constant) : Place());
      if (!constant) varying_sources_.push_back(i);
    }
  }
  ~Fused() override { Ref<Storage>::adopt(kept_arena_.load()); }

  Values run(Inputs inputs) const override { return run(inputs, nullptr); }

  std::string explain(const Inputs* inputs) const override {
    std::vector<Note> notes(sequence_.thunks.size());
    for (int round = 0; inputs && round < 2; ++round) run(*inputs, notes.data());
    int64_t bytes[2] = {};
    for (const Source& source : sequence_.sources) bytes[source.is_arena ? 1 : 0] += source.bytes;
    std::string result = text(sequence_.thunks.size(), " kernels; ", bytes[1],
                              " bytes of working memory and ", bytes[0], " of outputs\n");
    for (std::size_t i = 0; i < sequence_.thunks.size(); ++i) {
      const std::string time =
          inputs ? text(static_cast<double>(static_cast<int64_t>(notes[i].microseconds * 10)) / 10,
                        " us  ")
                 : "";
      result += text("  ", i, ": ", time, sequence_.thunks[i].description, "\n", notes[i].bodies);
    }
    return result;
  }

  int64_t held_bytes() const override {
    int64_t bytes = sequence_.held_bytes;
    for (const Source& source : sequence_.sources) bytes += is_kept(source) ? source.bytes : 0;
    return bytes;
  }

 private:
  // What a run finds out about a thunk, for `explain`.
  struct Note {
    double microseconds = 0;
    std::string bodies;
  };

  static bool is_kept(const Source& source) {
    return source.is_arena && source.device.is_cpu() && source.bytes <= kMaxKeptArena;
  }

  Values run(Inputs inputs, Note* notes) const {
    const ScopedValue no_mode(thread_state().mode, nullptr);
    Span span;
    if (is_profiling()) {
      span.open(profiler::Category::kCompiled, "compiled", inputs);
      count_work({.flops = flops_});
    }
    SmallVector<Place, 16> places(constant_places_.begin(), constant_places_.end());
    SmallVector<Ref<Storage>, 8> owned;
    Storage* arena = nullptr;
    for (const std::size_t i : varying_sources_) {
      const Source& source = sequence_.sources[i];
      if (source.input >= 0) {
        places[i] = place_of(inputs[source.input]);
        continue;
      }
      Ref<Storage> storage =
          Ref<Storage>::adopt(is_kept(source) ? kept_arena_.exchange(nullptr) : nullptr);
      owned.push_back(storage ? std::move(storage)
                              : backend_for(source.device).allocate(source.bytes, source.device));
      places[i] = {owned.back().get(), 0};
      if (kAddressSanitizer) source.arena.guard(owned.back()->data);
      if (is_kept(source)) arena = owned.back().get();
    }
    run_thunks(places.data(), notes);
    if (arena) {
      arena->retain();
      Ref<Storage>::adopt(kept_arena_.exchange(arena));
    }
    Values outputs;
    for (const Located& output : sequence_.outputs) outputs.push_back(output.in(places.data()));
    return outputs;
  }

  void run_thunks(const Place* places, Note* notes) const {
    using Clock = std::chrono::steady_clock;
    if (sequence_.elements < kLongRunElements && !notes && !is_profiling()) {
      for (const Thunk& thunk : sequence_.thunks) thunk.run(places);
      return;
    }
    // Now and then the embedding language gets its turn, to notice an interrupt.
    for (std::size_t next = 0; next < sequence_.thunks.size(); poll_interrupt()) {
      const LongWork long_work;
      const Clock::time_point start = Clock::now();
      for (Clock::time_point now = start;
           next < sequence_.thunks.size() && now - start < std::chrono::milliseconds(50); ++next) {
        Span span;
        if (is_profiling())
          span.open(profiler::Category::kKernel, sequence_.thunks[next].description);
        const ScopedValue listening(explained_bodies, notes ? &notes[next].bodies : nullptr);
        sequence_.thunks[next].run(places);
        const Clock::time_point before = std::exchange(now, Clock::now());
        if (notes)
          notes[next].microseconds =
              std::chrono::duration<double, std::micro>(now - before).count();
      }
    }
  }

  const ThunkSequence sequence_;
  const int64_t flops_;
  std::vector<Place> constant_places_;
  std::vector<std::size_t> varying_sources_;
  mutable std::atomic<Storage*> kept_arena_{nullptr};
};

// For a device whose backend compiles no regions.
class Unfused final : public Executable {
 public:
  explicit Unfused(Graph graph) : graph_(std::move(graph)) {
    for (const Graph::Constant& constant : graph_.constants)
      constant_storages_.insert(constant.value.storage().get());
  }

  Values run(Inputs inputs) const override {
    const ScopedValue no_mode(thread_state().mode, nullptr);
    Values outputs = replay(graph_, inputs);
    for (Value& output : outputs) {
      if (constant_storages_.contains(output.storage().get())) output = prim::copy(output);
    }
    return outputs;
  }
  std::string explain(const Inputs*) const override { return to_string(graph_); }
  int64_t held_bytes() const override { return bytes_of(graph_); }

 private:
  Graph graph_;
  std::unordered_set<const Storage*> constant_storages_;
};

Ref<Executable> build_fused(Graph graph, Factoring factoring);

// A plan whose last output says whether its factored sums stayed in range (see range_guard.h). If
// they did not, a safer plan runs, which is built when it is first needed.
class RangeChecked final : public Executable {
 public:
  RangeChecked(Ref<Executable> fast, Graph graph, Factoring fallback)
      : fast_(std::move(fast)), graph_(std::move(graph)), fallback_(fallback) {}

  Values run(Inputs inputs) const override {
    if (const Ref<Executable> next = successor()) return next->run(inputs);
    Values outputs = fast_->run(inputs);
    if (*outputs.back().data<bool>()) {
      outputs.pop_back();
      return outputs;
    }
    outputs.clear();
    return safer()->run(inputs);
  }
  std::string explain(const Inputs* inputs) const override {
    if (const Ref<Executable> next = successor()) return next->explain(inputs);
    const std::string report = fast_->explain(inputs);
    const Ref<Executable> safer = safer_if_built();
    if (!safer) return report;
    return text(report, "a factored sum has left the range of its dtype, and then this runs again ",
                fallback_ == Factoring::kWidened ? "with wider factors" : "without factoring", ": ",
                safer->explain(inputs));
  }
  int64_t held_bytes() const override { return fast_->held_bytes() + bytes_of(graph_); }

 private:
  // A plan that differs only in its test gives the same numbers, and so takes over for good.
  Ref<Executable> successor() const {
    return fallback_ == Factoring::kInOwnDtype ? safer_if_built() : nullptr;
  }

  Ref<Executable> safer_if_built() const {
    const std::lock_guard lock(mutex_);
    return safer_;
  }

  // Folding constants may wait for the embedding language, so building holds no lock.
  Ref<Executable> safer() const {
    if (Ref<Executable> known = safer_if_built()) return known;
    const ScopedValue no_mode(thread_state().mode, nullptr);
    const Ref<Executable> built = build_fused(graph_, fallback_);
    const std::lock_guard lock(mutex_);
    if (!safer_) safer_ = built;
    return safer_;
  }

  const Ref<Executable> fast_;
  const Graph graph_;
  const Factoring fallback_;
  mutable std::mutex mutex_;
  mutable Ref<Executable> safer_;
};

Ref<Executable> build_fused(Graph graph, Factoring factoring) {
  ArrayIr ir = lower(graph, factoring);
  Ref<Executable> fused = make_ref<Fused>(run_passes(ir), flops_of(graph));
  if (!ir.fallback) return fused;
  return make_ref<RangeChecked>(std::move(fused), std::move(graph), *ir.fallback);
}

bool can_fuse(const Graph& graph) {
  return std::all_of(graph.values.begin(), graph.values.end(),
                     [](const Layout& layout) { return target_of(layout.device).compile; });
}

Graph flattened(const Graph& graph) {
  Graph flat = inline_calls(graph, can_fuse(graph) ? keeps_kernel : nullptr);
  remove_dead_nodes(flat);
  return flat;
}

}  // namespace

std::optional<ThunkSequence> build_thunks(const Graph& graph) {
  if (!can_fuse(graph)) return std::nullopt;
  const ScopedValue no_mode(thread_state().mode, nullptr);
  const Graph flat = flattened(graph);
  ArrayIr ir = lower(flat, Factoring::kNever);
  return run_passes(ir);
}

void note_running_body(const ThunkSequence& body) {
  if (!explained_bodies) return;
  std::string lines;
  for (const Thunk& thunk : body.thunks) lines += text("       ", thunk.description, "\n");
  if (explained_bodies->find(lines) == std::string::npos) *explained_bodies += lines;
}

Ref<Executable> build_executable(const Graph& graph) {
  const ScopedValue no_mode(thread_state().mode, nullptr);
  Graph flat = flattened(graph);
  if (!can_fuse(graph)) return make_ref<Unfused>(std::move(flat));
  // A plan that advances a generator could not run a second time.
  const bool draws =
      any_node(flat, [](const GraphNode& node) { return node.primitive == &prim::kNextKeys; });
  return build_fused(std::move(flat), draws ? Factoring::kNever : Factoring::kWithoutZeros);
}

}  // namespace taper::detail
