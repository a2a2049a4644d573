// Grouping arrays into fused regions. Arrays that can be made tile by tile along the same axes
// share one loop over those:
//
//   for [n, m]: b = exp(a);  for [n, m]: c = sum(b) along m   =>   for tiles of [n, m]: b, c
//
// Arrays are visited from last to first, and each gets a stage, which counts back from the end.
// Large computed arrays have odd stages, and everything else even ones. An array takes the earliest
// stage of its readers if it can share their axes, and merges their groups; otherwise it takes an
// earlier stage. Groups at one stage do not read each other, so the groups form no cycle.
#include <algorithm>
#include <map>
#include <queue>

#include "compiler/passes/array_ir.h"
#include "loop_ir/view.h"
#include "primitives/check.h"

namespace taper::detail::passes {
namespace {

using Kind = Array::Kind;

constexpr int64_t kGreatReduction = 16;
// Work along an axis this long is a batch, however few its elements, and one this short can be
// unrolled.
constexpr int64_t kLongAxis = 256, kShortAxis = 16;
// What a group may keep in memory that eager would have freed: this many of its largest array, or
// this many bytes if that is more.
constexpr int64_t kMaxHeldArrays = 4, kMaxHeldBytes = 16 << 20;

class DisjointSets {
 public:
  int add() {
    parents_.push_back(static_cast<int>(parents_.size()));
    return parents_.back();
  }
  int find(int64_t item) {
    while (parents_[item] != item) item = parents_[item] = parents_[parents_[item]];
    return static_cast<int>(item);
  }
  void merge(int64_t item, int64_t into) { parents_[find(item)] = find(into); }

 private:
  std::vector<int> parents_;
};

class Scheduler {
 public:
  explicit Scheduler(ArrayIr& ir) : ir_(ir), info_(ir.arrays.size()) {}

  std::vector<FusionGroup> run() {
    int next_effect = -1;
    for (int id = static_cast<int>(info_.size()) - 1; id >= 0; --id) {
      const Array& array = ir_.arrays[id];
      if (array.kind == Kind::kKernel && has_effect(*array.node)) {
        if (next_effect >= 0) info_[id].readers.push_back({next_effect});
        next_effect = id;
      }
      place(id);
      note_held(id);
      note_reads(id);
      for (const int earlier : array.waits_for) info_[earlier].readers.push_back({id});
    }
    return ordered_groups();
  }

 private:
  struct Reader {
    int id;
    const Statement* statement = nullptr;
    const View* view = nullptr;
  };
  struct Info {
    std::vector<Reader> readers;
    int stage = 0;
    int group = -1;
  };
  struct Cluster {
    /// The axes that all of its statements still share.
    Ints axes;
    /// The size of its largest array, and the group's axis that is innermost there, if any.
    int64_t largest_bytes = 0;
    int64_t vector_axis = -1;
    /// It runs at the place of its last array. So it holds all at once what is made for it after
    /// its first one, and what it makes for readers before that place.
    int last = 0;
    int64_t held_bytes = 0;
  };

  void note_held(int id) {
    const Array& owner = ir_.arrays[owner_of(ir_, id)];
    const std::vector<Reader>& readers = info_[id].readers;
    if ((owner.kind != Kind::kComputed && owner.kind != Kind::kResult) || owner.is_returned ||
        readers.empty())
      return;
    const auto group_or_none = [&](int array) {
      return info_[array].group < 0 ? -1 : group_of(array);
    };
    const int own = group_or_none(id);
    const auto is_outside = [&](const Reader& reader) { return group_or_none(reader.id) != own; };
    if (std::none_of(readers.begin(), readers.end(), is_outside)) return;
    const int last_reader = readers[0].id;
    const bool delays_readers = own >= 0 && last_reader <= groups_[own].last;
    const int holder = delays_readers ? own : group_or_none(last_reader);
    if (holder >= 0) groups_[holder].held_bytes += ir_.arrays[id].bytes();
  }

  void note_reads(int id) {
    const Array& array = ir_.arrays[id];
    if (array.statements.empty())
      return for_each_read(ir_, id, [&](int read) { info_[read].readers.push_back({id}); });
    for (const Statement& statement : array.statements) {
      for (const View& view : statement.arguments) {
        if (view.buffer != id) info_[view.buffer].readers.push_back({id, &statement, &view});
      }
    }
  }

  static bool is_pointwise(const Array& array) { return target_of(array.device).is_pointwise(); }
  static bool is_small(const Array& array) {
    return working_bytes(array) <
           target_of(array.device).min_tiled_elements * itemsize(array.dtype);
  }
  static bool has_long_axis(const Array& array) {
    return std::ranges::any_of(array.shape, [](int64_t size) { return size >= kLongAxis; });
  }

  // Whether tiles may be cut along this axis of a statement's loop.
  static bool can_tile(const Array& array, const Statement& statement, int64_t axis) {
    if (is_pointwise(array)) return true;
    if (statement.kind == Statement::Kind::kContract) {
      if (array.dtype != float32 && array.dtype != float64) return false;
      for (const View* view : {&statement.out, &statement.arguments[0], &statement.arguments[1]}) {
        if (!view->varies_along(axis) &&
            varying_count(*view) > target_of(array.device).max_shared_operand)
          return false;
      }
    }
    return statement.out.varies_along(axis) ||
           (array.count() <= target_of(array.device).max_accumulator &&
            statement.out.shape[axis] >= 16);
  }

  static bool can_tile_own_axis(const Array& array, int64_t axis) {
    return std::all_of(array.statements.begin(), array.statements.end(),
                       [&](const Statement& statement) {
                         const int64_t along = axis_along(statement.out, axis, array.shape);
                         return along >= 0 && can_tile(array, statement, along);
                       });
  }

  static int64_t working_bytes(const Array& array) {
    const Statement& first = array.statements[0];
    if (first.kind == Statement::Kind::kMap) return array.bytes();
    int64_t count = array.count();
    for (const View& argument : first.arguments) count = std::max(count, varying_count(argument));
    return count * itemsize(array.dtype);
  }

  // The array's own axis that is innermost in the largest thing that it touches, or -1.
  int64_t vector_axis(const Array& array) const {
    const Statement& first = array.statements[0];
    for (const View& argument : first.arguments) {
      if (first.kind == Statement::Kind::kMap || varying_count(argument) <= array.count()) continue;
      const int64_t axis = argument.strides(ir_.arrays[argument.buffer].strides).index_of(1);
      return axis < array.shape.ssize() ? axis : -1;
    }
    return array.strides.index_of(1);
  }

  bool is_worth_tiling(const Cluster& group, const Target& target) {
    int64_t points = 1;
    int64_t run = 1;
    for (const int64_t axis : group.axes) {
      points *= axis_sizes_[axis];
      const bool is_vector_axis =
          group.vector_axis >= 0 && axes_.find(group.vector_axis) == axes_.find(axis);
      if (is_vector_axis) run = std::min(axis_sizes_[axis], target.min_run);
    }
    return points >= 4 && group.largest_bytes / points * run <= target.max_tile_bytes;
  }

  void place(int id) {
    const Array& array = ir_.arrays[id];
    Info& info = info_[id];
    for (const Reader& reader : info.readers)
      info.stage = std::max(info.stage, info_[reader.id].stage);
    const bool may_fuse = !array.statements.empty() && !array.stands_alone;
    const bool may_join =
        may_fuse && !is_scatter(array) && (array.count() > kShortAxis || !is_small(array));
    if (may_join && info.stage % 2 == 1 && join_readers(id)) return;
    if (is_scatter(array)
            ? start_scatter(id)
            : may_fuse && (!is_small(array) || has_long_axis(array)) && start_group(id)) {
      info.stage += info.stage % 2 + 1;
    } else {
      info.stage += info.stage % 2;
    }
  }

  int new_axis(int64_t size) {
    axis_sizes_.push_back(size);
    return axes_.add();
  }

  // `axes` has the group's axis for each of the array's own, or -1.
  void assign_axes(int id, const Ints& axes) {
    Array& array = ir_.arrays[id];
    for (Statement& statement : array.statements) {
      statement.region_axes = Ints(statement.out.shape.size(), -1);
      for (int64_t axis = 0; axis < axes.ssize(); ++axis) {
        if (axes[axis] >= 0)
          statement.region_axes[axis_along(statement.out, axis, array.shape)] = axes[axis];
      }
    }
  }

  // Its loop is over its terms, and not over its own elements.
  bool start_scatter(int id) {
    Array& array = ir_.arrays[id];
    const View& terms = array.statements[0].arguments[0];
    Cluster group{.largest_bytes = product(terms.shape) * itemsize(array.dtype), .last = id};
    Ints axes;
    for (const int64_t size : terms.shape) {
      axes.push_back(size > 1 ? new_axis(size) : -1);
      if (size > 1) group.axes.push_back(axes.back());
    }
    const int64_t inner = terms.strides(ir_.arrays[terms.buffer].strides).index_of(1);
    if (inner >= 0) group.vector_axis = axes[inner];
    for (Statement& statement : array.statements) statement.region_axes = axes;
    info_[id].group = group_sets_.add();
    groups_.push_back(std::move(group));
    return true;
  }

  bool start_group(int id) {
    Array& array = ir_.arrays[id];
    Cluster group{.largest_bytes = working_bytes(array), .last = id};
    Ints axes;
    for (int64_t axis = 0; axis < array.shape.ssize(); ++axis) {
      axes.push_back(can_tile_own_axis(array, axis) ? new_axis(array.shape[axis]) : -1);
      if (axes.back() >= 0) group.axes.push_back(axes.back());
    }
    if (const int64_t inner = vector_axis(array); inner >= 0) group.vector_axis = axes[inner];
    assign_axes(id, axes);
    Statement& first = array.statements[0];
    for (int64_t axis = array.shape.ssize();
         axis < first.out.shape.ssize() && array.statements.size() == 1; ++axis) {
      if (!can_tile(array, first, axis)) continue;
      first.region_axes[axis] = new_axis(first.out.shape[axis]);
      group.axes.push_back(first.region_axes[axis]);
    }
    const bool alone_is_better = first.kind == Statement::Kind::kContract
                                     ? !is_worth_tiling(group, target_of(array.device))
                                     : group.axes.empty();
    if (alone_is_better && !is_pointwise(array)) return false;
    info_[id].group = group_sets_.add();
    groups_.push_back(std::move(group));
    return true;
  }

  // The axis of the reader's group that it walks this axis of the array along, or -1.
  int64_t shared_axis(const Reader& reader, const Array& array, int64_t axis) {
    const int64_t along = axis_along(*reader.view, axis, array.shape);
    if (along < 0 || reader.statement->region_axes[along] < 0) return -1;
    const int shared = axes_.find(reader.statement->region_axes[along]);
    return groups_[group_of(reader.id)].axes.contains(shared) ? shared : -1;
  }

  int group_of(int id) { return group_sets_.find(info_[id].group); }

  bool loses_only_short_axes(int group, const Ints& along, const Mask& shared) {
    int64_t points = 1;
    for (const int64_t axis : groups_[group].axes) {
      const int64_t own = along.index_of(axes_.find(axis));
      if (own >= 0 && shared[own]) {
        points *= axis_sizes_[axis];
      } else if (axis_sizes_[axis] > kShortAxis) {
        return false;
      }
    }
    return points > kShortAxis;
  }

  bool join_readers(int id) {
    const Array& array = ir_.arrays[id];
    if (is_pointwise(array) && array.statements[0].kind != Statement::Kind::kMap) return false;
    // For each group that reads it at this stage, that group's axis along each of the array's.
    std::map<int, Ints> found;
    Mask shared;
    for (int64_t axis = 0; axis < array.shape.ssize(); ++axis)
      shared.push_back(can_tile_own_axis(array, axis));
    Cluster merged{{}, working_bytes(array)};
    int64_t inner = vector_axis(array);
    int64_t largest_reader = 0;
    int first = -1;
    for (const Reader& reader : info_[id].readers) {
      if (info_[reader.id].stage != info_[id].stage) continue;
      const bool reads_anywhere = reader.statement &&
                                  reader.statement->kind == Statement::Kind::kGather &&
                                  reader.view == reader.statement->arguments.data();
      if (ir_.arrays[reader.id].device != array.device || reads_anywhere) return false;
      const int group = group_of(reader.id);
      Ints axes;
      for (int64_t axis = 0; axis < array.shape.ssize(); ++axis)
        axes.push_back(shared_axis(reader, array, axis));
      const Ints& earlier = found.try_emplace(group, axes).first->second;
      for (std::size_t axis = 0; axis < axes.size(); ++axis)
        shared[axis] &= axes[axis] >= 0 && axes[axis] == earlier[axis];
      if (groups_[group].largest_bytes > merged.largest_bytes) {
        merged.largest_bytes = groups_[group].largest_bytes;
        inner = -1;
        for (int64_t axis = 0; axis < axes.ssize() && groups_[group].vector_axis >= 0; ++axis) {
          if (axes[axis] == axes_.find(groups_[group].vector_axis)) inner = axis;
        }
      }
      if (is_pointwise(array) &&
          (shared.contains(false) || groups_[group].axes.size() != axes.size()))
        return false;
      first = first < 0 ? group : first;
      largest_reader = std::max(largest_reader, groups_[group].largest_bytes);
    }
    // A small result is cheap to store, and on its own a reduction keeps more axes to fuse along.
    if (working_bytes(array) >= kGreatReduction * std::max(largest_reader, array.bytes()) &&
        array.count() <= target_of(array.device).max_accumulator)
      return false;
    for (const auto& [group, theirs] : found) {
      merged.last = std::max(merged.last, groups_[group].last);
      merged.held_bytes += groups_[group].held_bytes;
    }
    if (merged.held_bytes > std::max(kMaxHeldArrays * merged.largest_bytes, kMaxHeldBytes))
      return false;
    Ints axes = found[first];
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      if (shared[axis]) merged.axes.push_back(axes[axis]);
      if (!shared[axis]) axes[axis] = -1;
    }
    // A small array is not worth the loss of a long axis.
    if (is_small(array) && !std::ranges::all_of(found, [&](const auto& entry) {
          return loses_only_short_axes(entry.first, entry.second, shared);
        }))
      return false;
    if (inner >= 0) merged.vector_axis = axes[inner];
    if (!is_pointwise(array) && !is_worth_tiling(merged, target_of(array.device))) return false;
    for (const auto& [group, theirs] : found) {
      group_sets_.merge(group, first);
      for (std::size_t axis = 0; axis < axes.size(); ++axis) {
        if (shared[axis]) axes_.merge(theirs[axis], axes[axis]);
      }
    }
    groups_[first] = std::move(merged);
    info_[id].group = first;
    assign_axes(id, axes);
    return true;
  }

  FusionGroup finish_group(std::vector<int> members) {
    const Array& only = ir_.arrays[members[0]];
    // A product that fused with nothing knows best how to use the threads.
    const bool is_tiled =
        members.size() > 1 || only.statements[0].kind != Statement::Kind::kContract;
    const Ints axes = is_tiled ? groups_[group_of(members[0])].axes : Ints();
    FusionGroup fusion{std::move(members), {}};
    for (const int64_t axis : axes) fusion.axes.push_back(axis_sizes_[axis]);
    for (const int id : fusion.arrays) {
      for (Statement& statement : ir_.arrays[id].statements) {
        for (int64_t& axis : statement.region_axes)
          axis = axis < 0 ? -1 : axes.index_of(axes_.find(axis));
      }
    }
    return fusion;
  }

  // As near to the program's own order as the groups allow, which keeps memory near eager's.
  std::vector<FusionGroup> ordered_groups() {
    const int count = static_cast<int>(info_.size());
    std::vector<int> last_of_group(groups_.size());
    for (int id = 0; id < count; ++id) {
      if (info_[id].group >= 0) last_of_group[group_of(id)] = id;
    }
    const auto leader = [&](int id) {
      return info_[id].group >= 0 ? last_of_group[group_of(id)] : id;
    };
    std::vector<std::vector<int>> members(count);
    std::vector<int> waiting(count);
    for (int id = 0; id < count; ++id) {
      members[leader(id)].push_back(id);
      for (const Reader& reader : info_[id].readers)
        waiting[leader(reader.id)] += leader(reader.id) != leader(id);
    }
    std::priority_queue<int, std::vector<int>, std::greater<>> ready;
    for (int id = 0; id < count; ++id) {
      if (leader(id) == id && waiting[id] == 0) ready.push(id);
    }
    std::vector<FusionGroup> fusions;
    bool extends_last = false;
    // Checks wait for the end of the small work that they are amid, so as not to cut it in two.
    std::vector<int> checks;
    const auto add_checks = [&] {
      for (const int id : std::exchange(checks, {})) fusions.push_back({{id}, {}});
    };
    while (!ready.empty()) {
      const int id = ready.top();
      ready.pop();
      for (const int member : members[id]) {
        for (const Reader& reader : info_[member].readers) {
          if (leader(reader.id) != id && --waiting[leader(reader.id)] == 0)
            ready.push(leader(reader.id));
        }
      }
      Array& array = ir_.arrays[id];
      if (array.kind == Kind::kKernel && array.node->primitive == &prim::kCheck) {
        checks.push_back(id);
      } else if (info_[id].group >= 0) {
        add_checks();
        fusions.push_back(finish_group(std::move(members[id])));
        extends_last = false;
      } else if (array.kind == Kind::kKernel || !array.statements.empty()) {
        // Small work that comes together runs as one region without tiles.
        const bool joins = array.kind != Kind::kKernel && is_small(array);
        if (!(joins && extends_last)) add_checks(), fusions.emplace_back();
        fusions.back().arrays.push_back(id);
        assign_axes(id, {});
        extends_last = joins;
      }
    }
    add_checks();
    return fusions;
  }

  ArrayIr& ir_;
  std::vector<Info> info_;
  std::vector<Cluster> groups_;
  DisjointSets group_sets_, axes_;
  std::vector<int64_t> axis_sizes_;
};

}  // namespace

std::vector<FusionGroup> schedule(ArrayIr& ir) { return Scheduler(ir).run(); }

}  // namespace taper::detail::passes
