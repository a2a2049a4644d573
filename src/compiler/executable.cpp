// Gives each array of a scheduled program its memory, and runs the program.
#include "compiler/executable.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <unordered_map>

#include "compiler/passes/program.h"
#include "compiler/passes/views.h"
#include "core/thread_state.h"
#include "primitives/contract.h"
#include "primitives/layout.h"
#include "program/arena.h"
#include "transforms/call.h"

namespace taper::detail {
namespace {

using passes::Array;
using passes::Program;
using Kind = Array::Kind;

// A larger arena goes back to the caching allocator between runs, for other programs to use.
constexpr int64_t kLargestKeptArena = 16 << 20;
constexpr int64_t kLongRunElements = 1 << 16;

// A backend's own kernel is better than the fused body, except on small or short-rowed arrays.
bool keeps_kernel(const GraphNode& node) {
  const FusedKernel* fused = callable_of(*node.primitive, node.attrs)->kernel();
  if (!fused || node.captured > 0 || node.leaked > 0) return false;
  const Graph& body = *node.body;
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

// Memory that a run provides: an input, a constant, an arena, or storage that is returned.
struct Source {
  int input = -1;
  Value constant;
  int64_t bytes = 0;
  Device device;
  bool is_arena = false;
};

// A layout in one of the sources. Its offset counts bytes.
struct Located {
  int source;
  Layout layout;

  Value in(const Place* places) const {
    Layout placed = layout;
    placed.offset = (layout.offset + places[source].offset) / itemsize(layout.dtype);
    return {std::move(placed), Ref<Storage>::share(places[source].storage)};
  }
};

struct Step {
  std::string description;
  Ref<CompiledRegion> region;
  // Or a kernel.
  const Primitive* primitive = nullptr;
  Kernel fused = nullptr;
  Attrs attrs;
  Device device;
  std::vector<Located> inputs, outputs;

  void run(const Place* places) const {
    if (region) return region->run(places);
    Values in;
    Values out;
    for (const Located& located : inputs) in.push_back(located.in(places));
    for (const Located& located : outputs) out.push_back(located.in(places));
    if (fused) return fused({in, attrs, out});
    backend_for(device).run({in, attrs, out, primitive});
  }
};

struct Plan {
  std::vector<Source> sources;
  std::vector<Step> steps;
  std::vector<Located> outputs;
  int64_t elements = 0;
};

class Planner {
 public:
  Planner(Program& program, const std::vector<passes::Unit>& units)
      : program_(program), units_(units), homes_(program.arrays.size()) {}

  Plan run() {
    find_lifetimes();
    std::vector<std::vector<int>> released(units_.size());
    for (std::size_t step = 0; step < units_.size(); ++step) {
      const passes::Unit& unit = units_[step];
      const bool is_kernel = program_.arrays[unit.arrays[0]].kind == Kind::kKernel;
      for (const int id : is_kernel ? results_of(unit.arrays[0]) : unit.arrays) {
        const Array& array = program_.arrays[id];
        plan_.elements += array.count();
        if (array.is_returned || (!is_kernel && !homes_[id].is_shared)) continue;
        homes_[id].source = arena_source(array.device);
        homes_[id].offset = arenas_[homes_[id].source].allocate(array.bytes());
        released[std::max(homes_[id].last_step, step)].push_back(id);
      }
      is_kernel ? add_kernel(unit.arrays[0]) : add_regions(unit);
      for (const int id : released[step])
        arenas_[homes_[id].source].release(homes_[id].offset, program_.arrays[id].bytes());
    }
    for (const auto& [source, arena] : arenas_) plan_.sources[source].bytes = arena.size();
    for (const Program::Output& output : program_.outputs)
      plan_.outputs.push_back({home_of(output.array).source, output.layout});
    return std::move(plan_);
  }

 private:
  struct Home {
    int source = -1;
    int64_t offset = 0;
    std::size_t step = 0, last_step = 0;
    /// Whether anything outside its own region reads it.
    bool is_shared = false;
  };

  std::vector<int> results_of(int kernel) const {
    std::vector<int> results;
    for (std::size_t i = 0; i < program_.arrays[kernel].node->outputs.size(); ++i)
      results.push_back(kernel + 1 + static_cast<int>(i));
    return results;
  }

  void find_lifetimes() {
    for (std::size_t step = 0; step < units_.size(); ++step) {
      for (const int id : units_[step].arrays) {
        homes_[id].step = step;
        for_each_read(program_, id, [&](int read) {
          int owner = read;
          while (program_.arrays[owner].kind == Kind::kAlias) owner = program_.arrays[owner].source;
          homes_[owner].last_step = step;
          homes_[owner].is_shared |= owner != read || homes_[owner].step != step;
        });
      }
    }
  }

  int add_source(Source source) {
    plan_.sources.push_back(std::move(source));
    return static_cast<int>(plan_.sources.size()) - 1;
  }

  int arena_source(Device device) {
    for (const auto& [source, arena] : arenas_) {
      if (plan_.sources[source].device == device) return source;
    }
    return arenas_.try_emplace(add_source({.device = device, .is_arena = true})).first->first;
  }

  const Home& home_of(int id) {
    const Array& array = program_.arrays[id];
    Home& home = homes_[id];
    if (home.source >= 0) return home;
    if (array.kind == Kind::kAlias) {
      home = home_of(array.source);
      home.offset += array.offset;
    } else if (array.kind == Kind::kInput) {
      home.source = add_source({.input = array.source});
    } else if (array.kind == Kind::kConstant) {
      home.source = add_source({.constant = array.constant});
    } else if (array.is_returned) {
      home.source = add_source({.bytes = array.bytes(), .device = array.device});
    }
    return home;
  }

  Located locate(const View& view) {
    const Array& array = program_.arrays[view.buffer];
    const Home& home = home_of(view.buffer);
    return {home.source,
            {{to_shape(view.shape), array.dtype, array.device},
             to_shape(view.strides(array.strides)),
             home.offset + view.offset(array.strides) * itemsize(array.dtype)}};
  }

  void add_kernel(int id) {
    const GraphNode& node = *program_.arrays[id].node;
    Step step{
        .description = node.primitive->name(), .primitive = node.primitive, .attrs = node.attrs};
    for (const View& view : program_.arrays[id].arguments) step.inputs.push_back(locate(view));
    bool has_work = node.outputs.empty();
    for (const int result : results_of(id)) {
      const Array& array = program_.arrays[result];
      step.outputs.push_back(locate(passes::whole_view(result, array.shape)));
      step.outputs.back().layout.strides = to_shape(array.strides);
      has_work = has_work || array.count() > 0;
    }
    for (const auto* values : {&step.inputs, &step.outputs}) {
      for (const Located& located : *values)
        step.device = located.layout.device.is_cpu() ? step.device : located.layout.device;
    }
    if (const Callable* callable = callable_of(*node.primitive, node.attrs)) {
      step.description = callable->kernel()->tag;
      step.attrs = callable->kernel()->attrs;
      step.fused = backend_for(step.device).fused_kernel(callable->kernel()->tag);
    }
    for (const Located& output : step.outputs)
      step.description += text(" ", static_cast<const Type&>(output.layout));
    if (has_work) plan_.steps.push_back(std::move(step));
  }

  void add_regions(const passes::Unit& unit) {
    Array& first = program_.arrays[unit.arrays[0]];
    // The pieces of a large array that share no axis are each tiled along their own.
    if (unit.arrays.size() == 1 && unit.axes.empty() && first.statements.size() > 1 &&
        first.count() >= kLongRunElements && home_of(unit.arrays[0]).source >= 0) {
      for (Statement& statement : first.statements) {
        statement.region_axes = range(0, statement.out.shape.ssize());
        add_region(statement.out.shape, {statement}, first.device);
      }
      return;
    }
    std::vector<Statement> statements;
    for (const int id : unit.arrays) {
      std::vector<Statement>& own = program_.arrays[id].statements;
      std::move(own.begin(), own.end(), std::back_inserter(statements));
    }
    add_region(unit.axes, std::move(statements), first.device);
  }

  void add_region(const Ints& axes, std::vector<Statement> statements, Device device) {
    FusedRegion region{axes, {}, std::move(statements)};
    std::unordered_map<int, int> numbers;
    const auto renumber = [&](View& view) {
      const auto [entry, is_new] =
          numbers.try_emplace(view.buffer, static_cast<int>(numbers.size()));
      const Array& array = program_.arrays[view.buffer];
      const Home& home = home_of(view.buffer);
      if (is_new)
        region.buffers.push_back({array.dtype, array.shape, array.strides, home.source, home.offset,
                                  array.constant, array.device});
      view.buffer = entry->second;
    };
    for (Statement& statement : region.statements) {
      for (View& argument : statement.arguments) renumber(argument);
      renumber(statement.out);
    }
    Step step{.region = region_compiler(device.type).compile(region, device)};
    step.description = step.region->describe();
    plan_.steps.push_back(std::move(step));
  }

  Program& program_;
  const std::vector<passes::Unit>& units_;
  std::vector<Home> homes_;
  std::map<int, ArenaPlan> arenas_;
  Plan plan_;
};

class Fused final : public Executable {
 public:
  explicit Fused(Plan plan) : plan_(std::move(plan)) {}
  ~Fused() override { Ref<Storage>::adopt(kept_arena_.load()); }

  Values run(Inputs inputs) const override { return run(inputs, nullptr); }

  std::string explain(const Inputs* inputs) const override {
    std::vector<double> microseconds(plan_.steps.size());
    for (int round = 0; inputs && round < 2; ++round) run(*inputs, microseconds.data());
    int64_t bytes[2] = {};
    for (const Source& source : plan_.sources) bytes[source.is_arena ? 1 : 0] += source.bytes;
    std::string result = text(plan_.steps.size(), " kernels; ", bytes[1],
                              " bytes of working memory and ", bytes[0], " of outputs\n");
    for (std::size_t i = 0; i < plan_.steps.size(); ++i) {
      const std::string time =
          inputs
              ? text(static_cast<double>(static_cast<int64_t>(microseconds[i] * 10)) / 10, " us  ")
              : "";
      result += text("  ", i, ": ", time, plan_.steps[i].description, "\n");
    }
    return result;
  }

 private:
  static bool is_kept(const Source& source) {
    return source.is_arena && source.device.is_cpu() && source.bytes <= kLargestKeptArena;
  }

  Values run(Inputs inputs, double* microseconds) const {
    const ScopedValue no_mode(thread_state().mode, nullptr);
    SmallVector<Place, 16> places;
    SmallVector<Ref<Storage>, 8> owned;
    Storage* arena = nullptr;
    places.reserve(plan_.sources.size());
    for (const Source& source : plan_.sources) {
      if (const Value& given = source.input >= 0 ? inputs[source.input] : source.constant) {
        places.push_back(
            {given.storage().get(), given.layout().offset.concrete() * itemsize(given.dtype())});
        continue;
      }
      Ref<Storage> storage =
          Ref<Storage>::adopt(is_kept(source) ? kept_arena_.exchange(nullptr) : nullptr);
      owned.push_back(storage ? std::move(storage)
                              : backend_for(source.device).allocate(source.bytes, source.device));
      places.push_back({owned.back().get(), 0});
      if (is_kept(source)) arena = owned.back().get();
    }
    run_steps(places.data(), microseconds);
    if (arena) {
      arena->retain();
      Ref<Storage>::adopt(kept_arena_.exchange(arena));
    }
    Values outputs;
    for (const Located& output : plan_.outputs) outputs.push_back(output.in(places.data()));
    return outputs;
  }

  void run_steps(const Place* places, double* microseconds) const {
    using Clock = std::chrono::steady_clock;
    if (plan_.elements < kLongRunElements && !microseconds) {
      for (const Step& step : plan_.steps) step.run(places);
      return;
    }
    // Now and then the embedding language gets its turn, to notice an interrupt.
    for (std::size_t next = 0; next < plan_.steps.size(); poll_interrupt()) {
      const LongWork long_work;
      const Clock::time_point start = Clock::now();
      for (Clock::time_point now = start;
           next < plan_.steps.size() && now - start < std::chrono::milliseconds(50); ++next) {
        plan_.steps[next].run(places);
        const Clock::time_point before = std::exchange(now, Clock::now());
        if (microseconds)
          microseconds[next] = std::chrono::duration<double, std::micro>(now - before).count();
      }
    }
  }

  const Plan plan_;
  mutable std::atomic<Storage*> kept_arena_{nullptr};
};

// For a device whose backend compiles no regions.
class Unfused final : public Executable {
 public:
  explicit Unfused(Graph graph) : graph_(std::move(graph)) {}

  Values run(Inputs inputs) const override {
    const ScopedValue no_mode(thread_state().mode, nullptr);
    Values outputs = replay(graph_, inputs);
    for (Value& output : outputs) {
      for (const Graph::Constant& constant : graph_.constants) {
        if (output.storage() == constant.value.storage()) output = prim::copy(output);
      }
    }
    return outputs;
  }
  std::string explain(const Inputs*) const override { return to_string(graph_); }

 private:
  Graph graph_;
};

}  // namespace

Ref<Executable> build_executable(const Graph& graph) {
  const ScopedValue no_mode(thread_state().mode, nullptr);
  const bool fuses =
      std::all_of(graph.values.begin(), graph.values.end(),
                  [](const Layout& layout) { return region_compiler(layout.device.type).compile; });
  Graph flat = inline_calls(graph, fuses ? keeps_kernel : nullptr);
  remove_dead_nodes(flat);
  if (!fuses) return make_ref<Unfused>(std::move(flat));
  Program program = passes::lower(flat);
  passes::remove_dead_arrays(program);
  passes::join_updates(program);
  passes::choose_layouts(program);
  const std::vector<passes::Unit> units = passes::schedule(program);
  return make_ref<Fused>(Planner(program, units).run());
}

}  // namespace taper::detail
