// Many small GEMMs: each lane of a vector works on a matrix of its own.
#include <algorithm>
#include <cstdlib>
#include <vector>

#include "backends/cpu/gemm/methods.h"
#include "backends/cpu/gemm/staging.h"
#include "backends/cpu/gemm/tables.h"
#include "core/allocator.h"

namespace taper::detail::cpu {
namespace {

// The most elements that one lane holds of the three operands.
constexpr int64_t kMaxSlots = 6000;
constexpr int64_t kWidest = 64;

// The lanes take the longest batch axis. Other axes leave the matrices, from the outside in, until
// those are small enough.
struct Arrangement {
  explicit Arrangement(const Gemm& gemm) : outer(gemm.batch) {
    const GemmAxis* longest = std::max_element(
        outer.begin(), outer.end(), [](const auto& x, const auto& y) { return x.size < y.size; });
    lane = *longest;
    outer.erase_at(longest - outer.begin());
    inner = gemm.columns;
    inner.append(gemm.rows);
    inner.append(gemm.k_dim);
    while (slots(kA) + slots(kB) + slots(kOut) > kMaxSlots) {
      const GemmAxis* widest =
          std::max_element(inner.begin(), inner.end(),
                           [](const auto& x, const auto& y) { return reach(x) < reach(y); });
      (widest->out == 0 ? outer_k : outer).push_back(*widest);
      inner.erase_at(widest - inner.begin());
    }
  }

  static int64_t reach(const GemmAxis& axis) {
    return axis.size * (std::abs(axis.a) + std::abs(axis.b) + std::abs(axis.out));
  }
  int64_t slots(Side side) const { return std::min(element_count(inner, side), span(inner, side)); }

  GemmAxis lane;
  GemmAxes outer, outer_k, inner;
};

// The transposed copy of one operand, which has a line of lanes for each element of a matrix.
struct Transposed {
  Transposed(Arrangement& arrangement, Side side) : staging(arrangement.inner, side) {
    slots = offset_table(staging.loops, kA, 1, -staging.origin);
    fill_offsets({arrangement.lane}, side, 0, kWidest, lanes);
  }

  Staging staging;
  Ints slots;
  int64_t lanes[kWidest];
};

template <class T>
void multiply(const Gemm& gemm, const void* a, const void* b, void* out) {
  const MicroKernels<T>& kernels = micro_kernels<T>();
  Arrangement arrangement(gemm);
  const Transposed left(arrangement, kA);
  const Transposed right(arrangement, kB);
  const Transposed result(arrangement, kOut);
  const int64_t slots = left.staging.count + right.staging.count + result.staging.count;
  constexpr int64_t kCachedElements = (24 << 10) / sizeof(T);
  const int64_t width =
      std::clamp(kCachedElements / slots / kernels.lanes * kernels.lanes, kernels.lanes, kWidest);
  const RunTables tables(arrangement.inner, width, {left.staging.origin, right.staging.origin, 0});

  const GemmAxis lane = arrangement.lane;
  const int64_t blocks = ceil_div(lane.size, width);
  GemmAxes tasks = arrangement.outer;
  tasks.push_back({blocks, lane.a * width, lane.b * width, lane.out * width});
  share_out(gemm, point_count(tasks), [&](int64_t task, int64_t end) {
    const Scratch scratch(slots * width * sizeof(T));
    const Panels<T> packed_a{scratch.as<T>(), width, 0};
    const Panels<T> packed_b{packed_a.data + left.staging.count * width, width, 0};
    const Panels<T> packed_out{packed_b.data + right.staging.count * width, width, 0};
    for_each_point(tasks, task, end, [&](int64_t at_a, int64_t at_b, int64_t at_out) {
      const int64_t count = std::min(width, lane.size - task++ % blocks * width);
      bool accumulate = false;
      const auto add_part = [&](int64_t part_a, int64_t part_b, int64_t) {
        kernels.pack(packed_a, static_cast<const T*>(a) + at_a + part_a, Offsets(left.lanes, count),
                     left.slots);
        kernels.pack(packed_b, static_cast<const T*>(b) + at_b + part_b,
                     Offsets(right.lanes, count), right.slots);
        kernels.multiply_runs(tables.work<T>(packed_a.data, packed_b.data, packed_out.data,
                                             round_up(count, kernels.lanes),
                                             std::exchange(accumulate, true)));
      };
      for_each_point(arrangement.outer_k, 0, point_count(arrangement.outer_k), add_part);
      kernels.unpack(packed_out, static_cast<T*>(out) + at_out, Offsets(result.lanes, count),
                     result.slots, false);
    });
  });
}

double cost(const Gemm& gemm, const VectorShape& vectors) {
  if (gemm.batch.empty() || point_count(gemm.batch) < vectors.lanes) return kUnable;
  const Arrangement arrangement(gemm);
  const int64_t lanes = round_up(arrangement.lane.size, vectors.lanes);
  double cycles =
      (points_in(arrangement.inner) + 3.0 * arrangement.slots(kOut) + 30) / vectors.lanes;
  for (const Side side : {kA, kB, kOut}) {
    const auto is_contiguous = [&](const GemmAxis& x) { return std::abs(x.*side) == 1; };
    const bool has_runs =
        std::any_of(arrangement.inner.begin(), arrangement.inner.end(), is_contiguous);
    cycles += arrangement.slots(side) * vectors.move_cycles(arrangement.lane.*side, has_runs);
  }
  return 1500 + points_in(arrangement.outer) * points_in(arrangement.outer_k) * lanes * cycles;
}

}  // namespace

const Method kBatchedGemm{cost, multiply<float>, multiply<double>};

}  // namespace taper::detail::cpu
