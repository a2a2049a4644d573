// Buffer assignment. An array that only its own region reads gets no memory. One that passes
// between regions gets an offset in an arena, which later arrays reuse once its last reader has
// run:
//
//   {b = f(a)}; {c = g(b)}; {d = h(c)}; return k(d)   =>   b and d at offset 0, c after them
#include "compiler/passes/buffer_assignment.h"

#include <algorithm>
#include <unordered_map>

#include "core/sanitizer.h"
#include "loop_ir/builder.h"
#include "loop_ir/view.h"
#include "primitives/check.h"
#include "transforms/call.h"

namespace taper::detail::passes {
namespace {

using Kind = Array::Kind;

// About what a kernel's thunk holds.
constexpr int64_t kKernelBytes = 2 << 10;

// Positions along one of an array's axes.
struct Band {
  int64_t first, end;
};

// The axis of a statement's loop that steps along the array's axis `array_axis` and no other, or
// -1.
int64_t loop_axis(const Statement& statement, int64_t array_axis) {
  const Box box(statement.out);
  Ints extents = box.high;
  extents[array_axis] += 1 - box.low[array_axis];
  return axis_along(statement.out, array_axis, extents);
}

// The positions that all of an array's statements write.
Band common_band(const Array& array, int64_t array_axis) {
  Band band{0, array.shape[array_axis]};
  for (const Statement& statement : array.statements) {
    const int64_t axis = loop_axis(statement, array_axis);
    if (axis < 0) return {0, 0};
    const int64_t start = statement.out.start[array_axis];
    band = {std::max(band.first, start), std::min(band.end, start + statement.out.shape[axis])};
  }
  return band;
}

// The part of a statement that writes in a band, which becomes the region's one axis.
Statement clipped(Statement statement, int64_t array_axis, Band band) {
  const int64_t axis = loop_axis(statement, array_axis);
  const int64_t start = statement.out.start[array_axis];
  const int64_t first = std::max(band.first, start);
  Ints shape = statement.out.shape;
  shape[axis] = std::max<int64_t>(std::min(band.end, start + shape[axis]) - first, 0);
  View window = whole_view(-1, shape);
  window.start[axis] = first - start;
  statement.out = compose(statement.out, window);
  for (View& argument : statement.arguments) argument = compose(argument, window);
  statement.region_axes = Ints(shape.size(), -1);
  statement.region_axes[axis] = 0;
  return statement;
}

class BufferAssigner {
 public:
  BufferAssigner(ArrayIr& ir, const std::vector<FusionGroup>& fusions)
      : ir_(ir), fusions_(fusions), homes_(ir.arrays.size()) {}

  ThunkSequence run() {
    find_lifetimes();
    std::vector<std::vector<int>> released(fusions_.size());
    for (std::size_t step = 0; step < fusions_.size(); ++step) {
      const FusionGroup& fusion = fusions_[step];
      const bool is_kernel = ir_.arrays[fusion.arrays[0]].kind == Kind::kKernel;
      for (const int id : is_kernel ? results_of(fusion.arrays[0]) : fusion.arrays) {
        const Array& array = ir_.arrays[id];
        sequence_.elements += array.count();
        if (array.is_returned || (!is_kernel && !homes_[id].is_shared)) continue;
        homes_[id].source = arena_source(array.device);
        if (fusion.arrays.size() > 1 || !take_over_base(fusion.arrays[0], id, step))
          homes_[id].offset = arenas_[homes_[id].source].allocate(array.bytes());
        released[std::max(homes_[id].last_step, step)].push_back(id);
      }
      is_kernel ? add_kernel(fusion.arrays[0]) : add_regions(fusion);
      for (const int id : released[step]) {
        if (!homes_[id].is_taken_over)
          arenas_[homes_[id].source].release(homes_[id].offset, ir_.arrays[id].bytes());
      }
    }
    for (const auto& [source, arena] : arenas_) {
      sequence_.sources[source].bytes = arena.size();
      if (kAddressSanitizer && sequence_.sources[source].device.is_cpu())
        sequence_.sources[source].arena = arena;
    }
    for (const ArrayIr::Output& output : ir_.outputs)
      sequence_.outputs.push_back({home_of(output.array).source, output.layout});
    return std::move(sequence_);
  }

 private:
  struct Home {
    int source = -1;
    int64_t offset = 0;
    std::size_t step = 0, last_step = 0;
    /// Whether anything outside its own region reads it.
    bool is_shared = false;
    /// Whether it has the memory of the array that it updates, and whether an update has its own.
    bool is_in_place = false, is_taken_over = false;
  };

  // An update that is the last reader of its base needs neither new memory nor the copy.
  bool take_over_base(int update, int id, std::size_t step) {
    const View* base = updated_view(ir_, update);
    if (!base) return false;
    const int owner = owner_of(ir_, base->buffer);
    const Array& array = ir_.arrays[id];
    Home& old = homes_[owner];
    if (!array.device.is_cpu() || old.source != homes_[id].source || old.last_step != step ||
        ir_.arrays[owner].bytes() != array.bytes())
      return false;
    int reads = 0;
    for_each_read(ir_, update, [&](int read) { reads += owner_of(ir_, read) == owner; });
    const Layout place = locate(*base).layout;
    if (reads != 1 || place.offset != old.offset ||
        concrete(place.strides) != whole_view(id, array.shape).strides(array.strides))
      return false;
    homes_[id].offset = old.offset;
    homes_[id].is_in_place = old.is_taken_over = true;
    std::vector<Statement>& statements = ir_.arrays[id].statements;
    if (!statements.empty()) statements.erase(statements.begin());
    return true;
  }

  std::vector<int> results_of(int kernel) const {
    std::vector<int> results;
    for (std::size_t i = 0; i < ir_.arrays[kernel].node->outputs.size(); ++i)
      results.push_back(kernel + 1 + static_cast<int>(i));
    return results;
  }

  void find_lifetimes() {
    for (std::size_t step = 0; step < fusions_.size(); ++step) {
      for (const int id : fusions_[step].arrays) {
        homes_[id].step = step;
        for_each_read(ir_, id, [&](int read) {
          const int owner = owner_of(ir_, read);
          homes_[owner].last_step = step;
          homes_[owner].is_shared |= owner != read || homes_[owner].step != step;
        });
      }
    }
  }

  int add_source(Source source) {
    sequence_.sources.push_back(std::move(source));
    return static_cast<int>(sequence_.sources.size()) - 1;
  }

  int arena_source(Device device) {
    for (const auto& [source, arena] : arenas_) {
      if (sequence_.sources[source].device == device) return source;
    }
    return arenas_.try_emplace(add_source({.device = device, .is_arena = true})).first->first;
  }

  const Home& home_of(int id) {
    const Array& array = ir_.arrays[id];
    Home& home = homes_[id];
    if (home.source >= 0) return home;
    if (array.kind == Kind::kAlias) {
      home = home_of(array.source);
      home.offset += array.offset;
    } else if (array.kind == Kind::kInput) {
      home.source = add_source({.input = array.source});
    } else if (array.kind == Kind::kConstant) {
      home.source = add_source({.constant = array.constant});
      sequence_.held_bytes += array.bytes();
    } else if (array.is_returned) {
      home.source = add_source({.bytes = array.bytes(), .device = array.device});
    }
    return home;
  }

  Located locate(const View& view) {
    const Array& array = ir_.arrays[view.buffer];
    const Home& home = home_of(view.buffer);
    return {home.source,
            {{to_shape(view.shape), array.dtype, array.device},
             to_shape(view.strides(array.strides)),
             home.offset + view.offset(array.strides) * itemsize(array.dtype)}};
  }

  void add_kernel(int id) {
    const GraphNode& node = *ir_.arrays[id].node;
    Thunk thunk{
        .description = node.primitive->name(), .primitive = node.primitive, .attrs = node.attrs};
    for (const View& view : ir_.arrays[id].arguments) thunk.inputs.push_back(locate(view));
    bool has_work = node.outputs.empty();
    for (const int result : results_of(id)) {
      const Array& array = ir_.arrays[result];
      thunk.outputs.push_back(locate(whole_view(result, array.shape)));
      thunk.outputs.back().layout.strides = to_shape(array.strides);
      has_work = has_work || array.count() > 0;
      if (homes_[result].is_in_place) thunk.inputs[0] = thunk.outputs.back();
    }
    for (const auto* values : {&thunk.inputs, &thunk.outputs}) {
      for (const Located& located : *values)
        thunk.device = located.layout.device.is_cpu() ? thunk.device : located.layout.device;
    }
    if (const Callable* callable = callable_of(*node.primitive, node.attrs)) {
      thunk.description = callable->kernel()->tag;
      thunk.attrs = callable->kernel()->attrs;
      thunk.fused = backend_for(thunk.device).fused_kernel(callable->kernel()->tag);
    }
    thunk.checks_one_flag = node.primitive == &prim::kCheck && !thunk.inputs.empty() &&
                            thunk.device.is_cpu() && numel(thunk.inputs[0].layout.shape) == 1;
    sequence_.held_bytes += kKernelBytes;
    for (const Located& output : thunk.outputs)
      thunk.description += text(" ", static_cast<const Type&>(output.layout));
    if (has_work) sequence_.thunks.push_back(std::move(thunk));
  }

  void add_regions(const FusionGroup& fusion) {
    Array& first = ir_.arrays[fusion.arrays[0]];
    if (fusion.arrays.size() == 1 && fusion.axes.empty() && first.statements.size() > 1 &&
        first.count() >= kLongRunElements && home_of(fusion.arrays[0]).source >= 0) {
      return add_pieces(first);
    }
    std::vector<Statement> statements;
    for (const int id : fusion.arrays) {
      std::vector<Statement>& own = ir_.arrays[id].statements;
      std::move(own.begin(), own.end(), std::back_inserter(statements));
    }
    add_region(fusion.axes, std::move(statements), first.device);
  }

  // For a large array whose pieces share no axis. Where they overlap, as in a stencil's gradient,
  // the rows that all of them have are one region. What is left of each is tiled by itself.
  void add_pieces(const Array& array) {
    const int64_t outermost =
        std::max_element(array.strides.begin(), array.strides.end()) - array.strides.begin();
    const Band band = common_band(array, outermost);
    const bool overlaps = 2 * (band.end - band.first) > array.shape[outermost];
    std::vector<Statement> inside;
    std::vector<Statement> outside;
    for (const Statement& statement : array.statements) {
      if (!overlaps) {
        outside.push_back(statement);
        continue;
      }
      inside.push_back(clipped(statement, outermost, band));
      for (const Band rest : {Band{0, band.first}, Band{band.end, array.shape[outermost]}}) {
        Statement part = clipped(statement, outermost, rest);
        if (product(part.out.shape) > 0) outside.push_back(std::move(part));
      }
    }
    if (overlaps) add_region({band.end - band.first}, std::move(inside), array.device);
    std::vector<Statement> small;
    const auto add_small = [&] {
      if (!small.empty()) add_region({}, std::exchange(small, {}), array.device);
    };
    for (Statement& statement : outside) {
      const Ints shape = statement.out.shape;
      if (product(shape) < kLongRunElements / 4) {
        statement.region_axes = Ints(shape.size(), -1);
        small.push_back(std::move(statement));
        continue;
      }
      add_small();
      statement.region_axes = range(0, shape.ssize());
      add_region(shape, {statement}, array.device);
    }
    add_small();
  }

  void add_region(const Ints& axes, std::vector<Statement> statements, Device device) {
    RegionBuilder region(axes);
    std::unordered_map<int, int> buffers;
    const auto renumber = [&](View& view) {
      const auto [entry, is_new] = buffers.try_emplace(view.buffer);
      if (is_new) {
        const Array& array = ir_.arrays[view.buffer];
        const Home& home = home_of(view.buffer);
        entry->second = region.add_buffer({array.dtype, array.shape, array.strides, home.source,
                                           home.offset, array.constant, array.device});
      }
      view.buffer = entry->second;
    };
    for (Statement& statement : statements) {
      for (View& argument : statement.arguments) renumber(argument);
      renumber(statement.out);
      region.add(std::move(statement));
    }
    sequence_.held_bytes += region.estimated_bytes();
    Thunk thunk{.region = region.compile(device)};
    thunk.description = thunk.region->describe();
    sequence_.thunks.push_back(std::move(thunk));
  }

  ArrayIr& ir_;
  const std::vector<FusionGroup>& fusions_;
  std::vector<Home> homes_;
  std::map<int, ArenaPlan> arenas_;
  ThunkSequence sequence_;
};

}  // namespace

ThunkSequence assign_buffers(ArrayIr& ir, const std::vector<FusionGroup>& fusions) {
  return BufferAssigner(ir, fusions).run();
}

}  // namespace taper::detail::passes
