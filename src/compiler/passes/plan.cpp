#include "compiler/passes/plan.h"

#include <algorithm>
#include <unordered_map>

#include "compiler/passes/views.h"
#include "program/arena.h"
#include "transforms/call.h"

namespace taper::detail::passes {
namespace {

using Kind = Array::Kind;

class Planner {
 public:
  Planner(Program& program, const std::vector<Unit>& units)
      : program_(program), units_(units), homes_(program.arrays.size()) {}

  Plan run() {
    find_lifetimes();
    std::vector<std::vector<int>> released(units_.size());
    for (std::size_t step = 0; step < units_.size(); ++step) {
      const Unit& unit = units_[step];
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
      step.outputs.push_back(locate(whole_view(result, array.shape)));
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

  void add_regions(const Unit& unit) {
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
  const std::vector<Unit>& units_;
  std::vector<Home> homes_;
  std::map<int, ArenaPlan> arenas_;
  Plan plan_;
};

}  // namespace

Plan make_plan(Program& program, const std::vector<Unit>& units) {
  return Planner(program, units).run();
}

}  // namespace taper::detail::passes
