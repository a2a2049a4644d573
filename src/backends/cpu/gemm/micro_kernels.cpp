#include "backends/cpu/gemm/micro_kernels.h"

#include <algorithm>

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/micro_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using simd::load_first;
using simd::store_first;

template <class T>
constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
// With 32 vector registers a tile has 24 sums, and with 16 it has 12.
constexpr int kTileVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
// How many independent sums the kernels over runs keep going.
constexpr int kChains = 4;

template <class D, class T>
HWY_INLINE void store_sum(hn::Vec<D> v, D d, T* to, int64_t count, bool accumulate) {
  if (count >= kLanes<T>) return hn::StoreU(accumulate ? hn::Add(v, hn::LoadU(d, to)) : v, d, to);
  store_first(accumulate ? hn::Add(v, load_first(d, to, count)) : v, d, to, count);
}

#include "backends/cpu/gemm/packing-inl.h"

// Which tables of steps a tile reads. They cost up to a fifth of its time, and are not needed where
// the lines of `b` are evenly spaced, or the elements of `a` adjacent too.
enum class Addressing { kBothTables, kTableOfA, kNoTable };

// x * y + sum, in the sum's own register. Left to itself in an unrolled loop, GCC moves the sums
// from register to register and then to the stack, which costs a fifth of the speed.
template <class V>
HWY_INLINE V add_product(V x, V y, V sum) {
#if HWY_TARGET <= HWY_AVX2
  auto raw = sum.raw;
  if constexpr (sizeof(hn::TFromV<V>) == 4) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(raw) : "v"(x.raw), "v"(y.raw));
  } else {
    asm volatile("vfmadd231pd %2, %1, %0" : "+v"(raw) : "v"(x.raw), "v"(y.raw));
  }
  return V{raw};
#else
  return hn::MulAdd(x, y, sum);
#endif
}

template <class T, int kRows, int kVectors>
struct Tile {
  using D = hn::ScalableTag<T>;
  hn::Vec<D> sums[kRows * kVectors];

  HWY_INLINE Tile() {
    HWY_UNROLL(24)
    for (auto& sum : sums) sum = hn::Zero(D());
  }

  template <bool kUnrolled>
  HWY_INLINE void add(const T* const (&a)[kRows], int64_t step, const T* line) {
    hn::Vec<D> right[kVectors];
    HWY_UNROLL(4)
    for (int j = 0; j < kVectors; ++j) right[j] = hn::LoadU(D(), line + j * kLanes<T>);
    HWY_UNROLL(6)
    for (int i = 0; i < kRows; ++i) {
      const auto left = hn::Set(D(), a[i][step]);
      HWY_UNROLL(4)
      for (int j = 0; j < kVectors; ++j) {
        auto& sum = sums[i * kVectors + j];
        sum = kUnrolled ? add_product(left, right[j], sum) : hn::MulAdd(left, right[j], sum);
      }
    }
  }

  template <Addressing kAddressing>
  HWY_INLINE void add_all(const BlockWork<T>& work, const T* const (&a)[kRows], const T* b) {
    const int64_t k_dim = work.k_dim;
    const int64_t* a_steps = work.a_steps + k_dim;
    const int64_t* b_steps = work.b_steps + k_dim;
    int64_t k = -k_dim;
    if constexpr (kAddressing != Addressing::kBothTables) {
      const int64_t stride = b_steps[k + 1] - b_steps[k];
      const T* line = b + b_steps[k];
      for (int64_t step = a_steps[k]; k <= -4; k += 4, step += 4, line += 4 * stride) {
        HWY_UNROLL(4)
        for (int i = 0; i < 4; ++i) {
          add<true>(a, kAddressing == Addressing::kTableOfA ? a_steps[k + i] : step + i,
                    line + i * stride);
        }
      }
    }
    for (; k != 0; ++k) add<false>(a, a_steps[k], b + b_steps[k]);
  }
};

// `count` tiles side by side, whose last vectors have `last_width` columns. Surplus rows repeat
// the last one and are not stored.
template <class T, int kRows, int kVectors, Addressing kAddressing = Addressing::kBothTables>
HWY_NOINLINE void multiply_tiles(const BlockWork<T>& work, int64_t row, int64_t first_tile,
                                 int64_t count, int64_t last_width) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kWidth = kTileVectors * kLanes<T>;
  constexpr int64_t kWorthPrefetching = 32;
  const int64_t rows = std::min<int64_t>(kRows, work.rows - row);
  const T* a[kRows];
  HWY_UNROLL(6)
  for (int i = 0; i < kRows; ++i) a[i] = work.a + work.a_rows[row + (i < rows ? i : rows - 1)];
  for (int64_t number = first_tile; number < first_tile + count; ++number) {
    T* out = work.out + number * kWidth;
    if (work.k_dim >= kWorthPrefetching) {
      for (int64_t i = 0; i < rows; ++i) {
        HWY_UNROLL(4)
        for (int j = 0; j < kVectors; ++j) {
          __builtin_prefetch(out + work.out_rows[row + i] + (j + 1) * kLanes<T> - 1, 1);
        }
      }
    }
    Tile<T, kRows, kVectors> tile;
    tile.template add_all<kAddressing>(work, a, work.b + number * work.panel_stride);
    const bool accumulate = work.accumulate;
    const int64_t* out_rows = work.out_rows + row;
    HWY_UNROLL(6)
    for (int i = 0; i < kRows; ++i) {
      if (i + 1 == kRows && rows < kRows) break;
      T* line = out + out_rows[i];
      HWY_UNROLL(4)
      for (int j = 0; j < kVectors; ++j) {
        store_sum(tile.sums[i * kVectors + j], d, line + j * kLanes<T>,
                  j + 1 < kVectors ? kLanes<T> : last_width, accumulate);
      }
    }
  }
}

template <class T, int kRows, int kVectors = kTileVectors>
HWY_INLINE void multiply_last_tile(const BlockWork<T>& work, int64_t row, int64_t tile,
                                   int64_t width) {
  constexpr int64_t kBefore = (kVectors - 1) * kLanes<T>;
  if (width > kBefore) {
    multiply_tiles<T, kRows, kVectors>(work, row, tile, 1, width - kBefore);
  } else if constexpr (kVectors > 1) {
    multiply_last_tile<T, kRows, kVectors - 1>(work, row, tile, width);
  }
}

template <class T, int kRows>
HWY_INLINE void multiply_rows(const BlockWork<T>& work, int64_t row, Addressing addressing) {
  constexpr uint64_t kWidth = kTileVectors * kLanes<T>;
  const int64_t tiles = work.columns / kWidth;
  if (addressing == Addressing::kNoTable) {
    multiply_tiles<T, kRows, kTileVectors, Addressing::kNoTable>(work, row, 0, tiles, kLanes<T>);
  } else if (addressing == Addressing::kTableOfA) {
    multiply_tiles<T, kRows, kTileVectors, Addressing::kTableOfA>(work, row, 0, tiles, kLanes<T>);
  } else if (tiles > 0) {
    multiply_tiles<T, kRows, kTileVectors>(work, row, 0, tiles, kLanes<T>);
  }
  multiply_last_tile<T, kRows>(work, row, tiles, work.columns % kWidth);
}

bool is_evenly_spaced(const int64_t* offsets, int64_t count, int64_t step) {
  const hn::ScalableTag<int64_t> d;
  constexpr int64_t kCount = kLanes<int64_t>;
  auto faults = hn::Zero(d);
  for (int64_t i = 0; i < count - 1; i += kCount) {
    const int64_t* from = offsets + std::min(i, count - 1 - kCount);
    const auto gaps = hn::Sub(hn::LoadU(d, from + 1), hn::LoadU(d, from));
    faults = hn::Or(faults, hn::Xor(gaps, hn::Set(d, step)));
  }
  return hn::AllTrue(d, hn::Eq(faults, hn::Zero(d)));
}

template <class T>
Addressing choose_addressing(const BlockWork<T>& work) {
  constexpr int64_t kWidth = kTileVectors * kLanes<T>;
  const bool is_worth_looking =
      work.k_dim >= 16 && work.columns >= kWidth && work.rows * work.columns >= 16 * kWidth;
  if (!is_worth_looking ||
      !is_evenly_spaced(work.b_steps, work.k_dim, work.b_steps[1] - work.b_steps[0])) {
    return Addressing::kBothTables;
  }
  return is_evenly_spaced(work.a_steps, work.k_dim, 1) ? Addressing::kNoTable
                                                       : Addressing::kTableOfA;
}

template <class T>
void multiply_block(const BlockWork<T>& work) {
  const Addressing addressing = choose_addressing(work);
  for (int64_t row = 0; row < work.rows;) {
    const int64_t left = work.rows - row;
    // Two rows have too few sums to fill the pipeline, so eight are better as four and four.
    if (left > 8 || left == 6 || left == 5) {
      multiply_rows<T, kTileRows>(work, row, addressing);
      row += kTileRows;
    } else if (left > 2) {
      multiply_rows<T, 4>(work, row, addressing);
      row += 4;
    } else {
      multiply_rows<T, 2>(work, row, Addressing::kBothTables);
      row += 2;
    }
  }
}

// Where each of several independent sums finds its operands.
template <class T>
struct Chains {
  const T* a[kChains];
  const T* b[kChains];

  // Consecutive points, from `offset` into their runs. Surplus chains repeat the last point.
  HWY_INLINE Chains(const RunWork<T>& work, int64_t point, int64_t a_offset, int64_t b_offset) {
    HWY_UNROLL(4)
    for (int i = 0; i < kChains; ++i) {
      const int64_t own = std::min(point + i, work.points - 1);
      a[i] = work.a + work.a_points[own] + a_offset;
      b[i] = work.b + work.b_points[own] + b_offset;
    }
  }
  HWY_INLINE bool share_b() const { return b[0] == b[1] && b[0] == b[2] && b[0] == b[3]; }
};

template <class T>
struct Sums {
  using D = hn::ScalableTag<T>;
  hn::Vec<D> of[kChains];

  HWY_INLINE Sums() : of{hn::Zero(D()), hn::Zero(D()), hn::Zero(D()), hn::Zero(D())} {}

  // One multiply-add in each chain, on `count` lanes unless kWhole.
  template <bool kWhole, bool kShared, bool kScalarB = false>
  HWY_INLINE void add(const Chains<T>& chains, int64_t at_a, int64_t at_b, int64_t count) {
    const D d;
    HWY_UNROLL(4)
    for (int i = 0; i < kChains; ++i) {
      const T* a = chains.a[i] + at_a;
      const T* b = chains.b[kShared ? 0 : i] + at_b;
      const auto left = kWhole ? hn::LoadU(d, a) : load_first(d, a, count);
      const auto right =
          kScalarB ? hn::Set(d, *b) : (kWhole ? hn::LoadU(d, b) : load_first(d, b, count));
      of[i] = hn::MulAdd(left, right, of[i]);
    }
  }

  template <bool kWhole, bool kShared, bool kScalarB>
  HWY_INLINE void add_steps(const RunWork<T>& work, const Chains<T>& chains, int64_t count) {
    for (int64_t k = 0; k < work.steps; ++k) {
      add<kWhole, kShared, kScalarB>(chains, work.a_steps[k], work.b_steps[k], count);
    }
  }

  template <bool kShared>
  HWY_INLINE void add_runs(const RunWork<T>& work, const Chains<T>& chains, int64_t length) {
    const int64_t rest = length % kLanes<T>;
    for (int64_t k = 0; k < work.steps; ++k) {
      int64_t at_a = work.a_steps[k];
      int64_t at_b = work.b_steps[k];
      for (const int64_t end = at_a + length - rest; at_a < end;) {
        add<true, kShared>(chains, at_a, at_b, 0);
        at_a += kLanes<T>;
        at_b += kLanes<T>;
      }
      if (rest > 0) add<false, kShared>(chains, at_a, at_b, rest);
    }
  }
};

// The chains take pieces of one point's run.
template <class T>
HWY_INLINE Chains<T> spread_chains(const RunWork<T>& work, int64_t point, int64_t first,
                                   int64_t piece, int64_t b_step) {
  Chains<T> chains(work, point, first, first * b_step);
  HWY_UNROLL(4)
  for (int i = 1; i < kChains; ++i) {
    chains.a[i] = chains.a[0] + i * piece;
    chains.b[i] = chains.b[0] + i * piece * b_step;
  }
  return chains;
}

template <class T>
void dot_runs(const RunWork<T>& work) {
  const hn::ScalableTag<T> d;
  const int64_t piece = work.length / (kChains * kLanes<T>)*kLanes<T>;
  for (int64_t point = 0; point < work.points; point += kChains) {
    const int64_t count = std::min<int64_t>(kChains, work.points - point);
    Sums<T> sums;
    int64_t done = 0;
    if (count == 1 && piece > 0) {
      sums.template add_runs<false>(work, spread_chains(work, point, 0, piece, 1), piece);
      sums.of[0] = hn::Add(hn::Add(sums.of[0], sums.of[1]), hn::Add(sums.of[2], sums.of[3]));
      done = kChains * piece;
    }
    const Chains<T> chains(work, point, done, done);
    chains.share_b() ? sums.template add_runs<true>(work, chains, work.length - done)
                     : sums.template add_runs<false>(work, chains, work.length - done);
    HWY_UNROLL(4)
    for (int i = 0; i < kChains; ++i) {
      if (i >= count) break;
      const T sum = hn::GetLane(hn::SumOfLanes(d, sums.of[i]));
      T& total = work.out[work.out_points[point + i]];
      total = work.accumulate ? total + sum : sum;
    }
  }
}

// Long runs give each chain a vector of one point. What is left gives each chain a point.
template <class T, bool kScalarB>
void multiply_runs(const RunWork<T>& shared_work) {
  const RunWork<T> work = shared_work;
  const hn::ScalableTag<T> d;
  constexpr int64_t kWide = kChains * kLanes<T>;
  constexpr int64_t kBStep = kScalarB ? 0 : 1;
  const int64_t wide_end = work.length / kWide * kWide;
  for (int64_t point = 0; point < work.points; point += kChains) {
    const int64_t count = std::min<int64_t>(kChains, work.points - point);
    for (int64_t own = point; own < point + count; ++own) {
      for (int64_t j = 0; j < wide_end; j += kWide) {
        Sums<T> sums;
        sums.template add_steps<true, kScalarB, kScalarB>(
            work, spread_chains(work, own, j, kLanes<T>, kBStep), 0);
        T* out = work.out + work.out_points[own] + j;
        HWY_UNROLL(4)
        for (int i = 0; i < kChains; ++i) {
          store_sum(sums.of[i], d, out + i * kLanes<T>, kLanes<T>, work.accumulate);
        }
      }
    }
    for (int64_t j = wide_end; j < work.length; j += kLanes<T>) {
      const int64_t width = std::min(kLanes<T>, work.length - j);
      const Chains<T> chains(work, point, j, j * kBStep);
      Sums<T> sums;
      if (width == kLanes<T>) {
        chains.share_b() ? sums.template add_steps<true, true, kScalarB>(work, chains, 0)
                         : sums.template add_steps<true, false, kScalarB>(work, chains, 0);
      } else {
        chains.share_b() ? sums.template add_steps<false, true, kScalarB>(work, chains, width)
                         : sums.template add_steps<false, false, kScalarB>(work, chains, width);
      }
      HWY_UNROLL(4)
      for (int i = 0; i < kChains; ++i) {
        if (i >= count) break;
        store_sum(sums.of[i], d, work.out + work.out_points[point + i] + j, width, work.accumulate);
      }
    }
  }
}

template <class T>
void multiply_vectors(const RunWork<T>& shared_work) {
  // Enough to keep two multipliers busy, and the taps of a 3 by 3 weight.
  constexpr int kSums = 9;
  const RunWork<T> work = shared_work;
  const hn::ScalableTag<T> d;
  const T* b = work.b + work.b_points[0];
  for (int64_t point = 0; point < work.points; point += kSums) {
    const int64_t count = work.points - point;
    const T* a[kSums];
    hn::Vec<decltype(d)> sums[kSums];
    HWY_UNROLL(9)
    for (int i = 0; i < kSums; ++i) {
      a[i] = work.a + work.a_points[i < count ? point + i : point];
      sums[i] = hn::Zero(d);
    }
    for (int64_t k = 0; k < work.steps; ++k) {
      const auto right = hn::LoadU(d, b + work.b_steps[k]);
      HWY_UNROLL(9)
      for (int i = 0; i < kSums; ++i) {
        sums[i] = hn::MulAdd(hn::LoadU(d, a[i] + work.a_steps[k]), right, sums[i]);
      }
    }
    HWY_UNROLL(9)
    for (int i = 0; i < kSums; ++i) {
      if (i >= count) break;
      store_sum(sums[i], d, work.out + work.out_points[point + i], kLanes<T>, work.accumulate);
    }
  }
}

template <class T>
constexpr MicroKernels<T> kKernels{.lanes = kLanes<T>,
                                   .tile_width = kTileVectors* kLanes<T>,
                                   .multiply_block = multiply_block<T>,
                                   .dot_runs = dot_runs<T>,
                                   .multiply_runs = multiply_runs<T, false>,
                                   .scale_runs = multiply_runs<T, true>,
                                   .multiply_vectors = multiply_vectors<T>,
                                   .pack = pack<T>,
                                   .unpack = unpack<T>};

const MicroKernels<float>* float_gemm_kernels() { return &kKernels<float>; }
const MicroKernels<double>* double_gemm_kernels() { return &kKernels<double>; }

}  // namespace
}  // namespace taper::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taper::detail::cpu {

HWY_EXPORT(float_gemm_kernels);
HWY_EXPORT(double_gemm_kernels);

template <>
const MicroKernels<float>& micro_kernels() {
  return *HWY_DYNAMIC_DISPATCH(float_gemm_kernels)();
}

template <>
const MicroKernels<double>& micro_kernels() {
  return *HWY_DYNAMIC_DISPATCH(double_gemm_kernels)();
}

}  // namespace taper::detail::cpu
#endif
