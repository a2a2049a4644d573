#include "backends/cpu/fused/segments.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

namespace taper::detail::cpu {
namespace {

using Kind = Statement::Kind;
using native::Segment;

// Fewer statements gain too little for a page of code.
constexpr std::size_t kMinStatements = 3;
// Elements at one point, for one statement and for a segment.
constexpr int64_t kMaxScalarMap = 128, kMaxUnrolled = 1024, kMaxUnrolledInSegment = 60'000;
// A row of this many is better done by vectors along it.
constexpr int64_t kLongRow = 32;
constexpr int64_t kTiny = 4;
constexpr double kCyclesForSegment = 40;

int64_t elements_at_a_point(const Statement& statement) {
  int64_t count = 1;
  for (std::size_t axis = 0; axis < statement.region_axes.size(); ++axis)
    count *= statement.region_axes[axis] < 0 ? statement.out.shape[axis] : 1;
  return count;
}

template <class Visit>
void for_each_view(const Statement& statement, const Visit& visit) {
  for (const View& view : statement.arguments) visit(view);
  visit(statement.out);
}

// The axis along which the view's elements are neighbours, or -1.
int64_t row_axis(const Region& region, const View& view) {
  return view.strides(region.buffers[view.buffer].strides).index_of(1);
}

// Whether it uses each element of each operand often enough to run at a GEMM's rate.
bool is_gemm(const Statement& statement) {
  constexpr int64_t kMinReuse = 8;
  bool reuses = statement.kind == Kind::kContract;
  for_each_view(statement, [&](const View& view) {
    reuses = reuses && kMinReuse * varying_count(view) <= product(view.shape);
  });
  return reuses;
}

// The memory that a segment has written, which another buffer may show too.
class Written {
 public:
  explicit Written(const Region& region) : region_(region) {}

  void add(int id) {
    const Region::Buffer& buffer = region_.buffers[id];
    if (buffers_.insert(id).second && buffer.place >= 0)
      starts_[{buffer.place, buffer.offset}] = id;
  }
  bool contains(int id) const { return buffers_.contains(id); }
  /// Another buffer, which has been written and holds the start of this one, or -1.
  int owner_of(int id) const {
    const Region::Buffer& alias = region_.buffers[id];
    const auto after = starts_.upper_bound({alias.place, alias.offset});
    if (after == starts_.begin() || contains(id)) return -1;
    const Region::Buffer& owner = region_.buffers[std::prev(after)->second];
    const int64_t end = owner.offset + product(owner.shape) * itemsize(owner.dtype);
    return owner.place == alias.place && alias.offset < end ? std::prev(after)->second : -1;
  }

 private:
  const Region& region_;
  std::unordered_set<int> buffers_;
  std::map<std::pair<int, int64_t>, int> starts_;
};

class Segmenter {
 public:
  Segmenter(const Region& region, const Tiling& tiling, bool may_assume)
      : region_(region),
        statements_(region.statements),
        tiling_(tiling),
        may_assume_(may_assume),
        lifetimes_(region.buffers.size(), {SIZE_MAX, 0}) {
    for (std::size_t i = 0; i < statements_.size(); ++i) {
      for_each_view(statements_[i], [&](const View& view) {
        lifetimes_[view.buffer] = {std::min(lifetimes_[view.buffer].first, i), i};
      });
    }
  }

  std::vector<NativeSegment> run() {
    std::size_t done = 0;
    for (std::size_t first = 0; first < statements_.size();) {
      const std::size_t end = end_of_unrolled(first, kMaxUnrolled);
      if (std::optional<NativeSegment> segment = unrolled(first, end)) {
        add_pointwise(done, first);
        segments_.push_back(std::move(*segment));
        done = end;
      }
      first = std::max(end, first + 1);
    }
    add_pointwise(done, statements_.size());
    return std::move(segments_);
  }

 private:
  std::size_t end_of_unrolled(std::size_t first, int64_t most) const {
    Written written(region_);
    int64_t total = 0;
    std::size_t end = first;
    for (; end < statements_.size(); ++end) {
      const Statement& statement = statements_[end];
      const int64_t elements = elements_at_a_point(statement);
      if (elements > most || (total += elements) > kMaxUnrolledInSegment ||
          !is_small_at_a_point(region_, statement)) {
        break;
      }
      // A value passes in a register, which a gather or another dtype cannot read.
      const auto needs_memory = [&](const View& view) {
        const int owner = written.owner_of(view.buffer);
        if (statement.kind == Kind::kGather && &view == statement.arguments.data())
          return owner >= 0 || written.contains(view.buffer);
        return owner >= 0 && region_.buffers[owner].dtype != region_.buffers[view.buffer].dtype;
      };
      if (std::ranges::any_of(statement.arguments, needs_memory)) break;
      written.add(statement.out.buffer);
    }
    return end;
  }

  std::size_t end_of_pointwise(std::size_t first, std::size_t limit) const {
    Written written(region_);
    std::unordered_map<int, const View*> first_views;
    std::unordered_set<int> is_shifted;
    const Statement& model = statements_[first];
    std::size_t end = first;
    for (; end < limit; ++end) {
      const Statement& statement = statements_[end];
      if (statement.kind != Kind::kMap ||
          (native::is_elementary(statement) && product(statement.out.shape) >= kLongRow) ||
          statement.out.shape != model.out.shape || statement.region_axes != model.region_axes ||
          !native::can_unroll(region_, statement)) {
        break;
      }
      bool fits = true;
      for_each_view(statement, [&](const View& view) {
        if (*first_views.try_emplace(view.buffer, &view).first->second != view)
          is_shifted.insert(view.buffer);
        const bool is_written =
            written.contains(view.buffer) || view.buffer == statement.out.buffer;
        fits = fits && !(is_written && is_shifted.contains(view.buffer)) &&
               written.owner_of(view.buffer) < 0;
      });
      if (!fits) break;
      written.add(statement.out.buffer);
    }
    return end;
  }

  void add_pointwise(std::size_t first, std::size_t limit) {
    while (first < limit) {
      std::size_t end = std::min(end_of_unrolled(first, kTiny), limit);
      std::optional<NativeSegment> segment =
          region_.axes.empty() ? unrolled(first, end) : std::nullopt;
      if (!segment) segment = pointwise(first, end = end_of_pointwise(first, limit));
      if (segment) segments_.push_back(std::move(*segment));
      first = std::max(end, first + 1);
    }
  }

  std::optional<NativeSegment> unrolled(std::size_t first, std::size_t end) const {
    if (end - first < kMinStatements) return std::nullopt;
    Segment segment{{}, tiling_.tile};
    for (std::size_t i = first; i < end; ++i)
      segment.members.push_back({&statements_[i], statements_[i].region_axes});
    // Maps of one shape have another way to run, unless this is that way.
    double otherwise = 0;
    for (std::size_t i = first; i < end;) {
      const std::size_t next = std::max(end_of_pointwise(i, end), i + 1);
      const bool shares_loop = next - i >= kMinStatements &&
                               next - i < end - first + elements_at_a_point(statements_[i]) - 1;
      for (otherwise += shares_loop ? 30 : 0; i < next; ++i)
        otherwise += cycles_of(statements_[i], shares_loop);
    }
    return compiled(segment, first, end, otherwise);
  }

  std::optional<NativeSegment> pointwise(std::size_t first, std::size_t end) const {
    if (end - first < kMinStatements) return std::nullopt;
    Segment segment{{}, tiling_.tile};
    Ints along = statements_[first].region_axes;
    for (std::size_t axis = 0; axis < along.size(); ++axis) {
      if (along[axis] >= 0) continue;
      along[axis] = segment.extents.ssize();
      segment.extents.push_back(statements_[first].out.shape[axis]);
    }
    double otherwise = 0;
    for (std::size_t i = first; i < end; ++i) {
      segment.members.push_back({&statements_[i], along});
      otherwise += cycles_of(statements_[i], false);
    }
    return compiled(segment, first, end, otherwise);
  }

  // For one tile in the interpreter or, with `shares_loop`, beside maps of the same shape.
  double cycles_of(const Statement& statement, bool shares_loop) const {
    const auto elements =
        static_cast<double>(elements_at_a_point(statement) * product(tiling_.tile));
    const auto lanes = static_cast<double>(
        itemsize(region_.buffers[statement.arguments[0].buffer].dtype) == 8 ? 4 : 8);
    // The share of the elements that must first be copied into longer rows.
    double copied = 0;
    for_each_view(statement, [&](const View& view) {
      const int64_t axis = row_axis(region_, view);
      const double share =
          static_cast<double>(varying_count(view)) / static_cast<double>(product(view.shape));
      const bool is_flat =
          statement.kind == Kind::kMap && axis == row_axis(region_, statement.out) && share == 1;
      if (view.terms.empty() || is_flat || (axis >= 0 && view.shape[axis] >= kLongRow / 2)) return;
      const int64_t inner = row_axis(region_, statement.out);
      copied = std::max(copied, inner >= 0 && view.shape[inner] >= kLongRow / 2 ? share : 1);
    });
    if (!statement.indexed.empty()) return 40 + 3 * elements;
    // The interpreter narrows each mask to bytes, and widens it again.
    const bool has_mask = statement.op == Op::kWhere || is_comparison(statement.op);
    const double each =
        native::is_elementary(statement) ? 22 : (shares_loop ? 0.7 : (has_mask ? 2.6 : 1.3));
    const double start = shares_loop ? 0 : (statement.kind == Kind::kMap ? 20 : 60);
    return start + elements * (each / lanes + 0.8 * copied);
  }

  std::optional<NativeSegment> compiled(const Segment& segment, std::size_t first, std::size_t end,
                                        double otherwise) const {
    const auto holding_of = [&](int id) {
      native::Holding holding = tiling_.holdings[id];
      holding.is_in_memory = region_.buffers[id].place >= 0 || lifetimes_[id].first < first ||
                             lifetimes_[id].second >= end;
      return holding;
    };
    const native::Program program = native::unroll(region_, segment, holding_of, may_assume_);
    native::LoopOrder order(program, segment.extents, tiling_.ragged_axis);
    if (order.cycles +
            (region_.axes.empty() && end - first == statements_.size() ? 0 : kCyclesForSegment) >
        otherwise)
      return std::nullopt;
    Ints extents[] = {segment.extents, segment.extents};
    if (tiling_.ragged_axis >= 0) extents[1][tiling_.ragged_axis] = tiling_.ragged_size;
    auto kernel = native::Kernel::compile(program, std::move(order), extents);
    if (!kernel) return std::nullopt;
    return NativeSegment{first, end, segment.extents, std::move(kernel), program.has_assumptions};
  }

  const Region& region_;
  const std::vector<Statement>& statements_;
  const Tiling& tiling_;
  const bool may_assume_;
  /// The first and the last statement that uses each buffer.
  std::vector<std::pair<std::size_t, std::size_t>> lifetimes_;
  std::vector<NativeSegment> segments_;
};

}  // namespace

bool is_small_at_a_point(const Region& region, const Statement& statement) {
  const int64_t elements = elements_at_a_point(statement);
  if (elements > kMaxUnrolled || is_gemm(statement) || !native::can_unroll(region, statement))
    return false;
  for (int64_t axis = 0; statement.kind != Kind::kScatter && axis < statement.region_axes.ssize();
       ++axis) {
    const bool reduces_points = statement.region_axes[axis] >= 0 && statement.out.shape[axis] > 1 &&
                                !statement.out.varies_along(axis);
    if (reduces_points) return false;
  }
  if (region.axes.empty()) {
    if (native::is_elementary(statement)) return elements <= 2;
    return statement.kind == Kind::kContract || elements <= kMaxScalarMap;
  }
  bool has_long_rows = false;
  for_each_view(statement, [&](const View& view) {
    const int64_t axis = row_axis(region, view);
    const bool is_constant = static_cast<bool>(region.buffers[view.buffer].constant);
    has_long_rows =
        has_long_rows || (axis >= 0 && !is_constant && statement.region_axes[axis] < 0 &&
                          view.shape[axis] >= kLongRow);
  });
  return !has_long_rows;
}

std::vector<NativeSegment> compile_segments(const Region& region, const Tiling& tiling,
                                            bool may_assume) {
  if (!native::is_enabled() || region.statements.size() < kMinStatements) return {};
  return Segmenter(region, tiling, may_assume).run();
}

}  // namespace taper::detail::cpu
