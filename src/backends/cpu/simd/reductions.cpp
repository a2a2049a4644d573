// Vector loops that reduce rows or columns.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/reductions.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>

#include "backends/cpu/simd/loop_tables.h"
#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE {
#if TAPER_HAS_VECTORS
namespace {

using namespace simd;

template <Combine kCombine, class T>
struct Reducer {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr int64_t kStep = kLanes<D>;

  template <class Part>
  HWY_INLINE static Part combine(Part x, Part y) {
    if constexpr (kCombine == Combine::kSum) return x + y;
    if constexpr (kCombine == Combine::kProd) return x * y;
    if constexpr (kCombine == Combine::kMax) return maximum(x, y);
    if constexpr (kCombine == Combine::kMin) return minimum(x, y);
  }

  template <class Part>
  HWY_INLINE static T across_lanes(Part v) {
    if constexpr (kLanes<hn::DFromV<Part>> == 1) {
      return hn::GetLane(v);
    } else {
      constexpr hn::Half<hn::DFromV<Part>> half;
      return across_lanes(combine(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
    }
  }

  // The first n elements, with the other lanes set so that they change nothing.
  HWY_INLINE static V load_padded(const T* x, int64_t n) {
    const V v = load_first(D(), x, n);
    if constexpr (kCombine == Combine::kSum) return v;
    return hn::IfThenElse(hn::FirstN(D(), n), v, hn::Set(D(), kCombine == Combine::kProd ? 1 : *x));
  }

  // kCount vectors, `stride` elements apart, as a balanced tree.
  template <int kCount, bool kIsPartial = false>
  HWY_INLINE static V tree(const T* x, int64_t stride, int64_t n = kStep) {
    if constexpr (kCount == 1) {
      return kIsPartial ? load_first(D(), x, n) : hn::LoadU(D(), x);
    } else {
      return combine(tree<kCount / 2, kIsPartial>(x, stride, n),
                     tree<kCount / 2, kIsPartial>(x + kCount / 2 * stride, stride, n));
    }
  }

  // The first n lanes of `count` >= 1 vectors.
  template <bool kIsPartial>
  HWY_INLINE static V run(const T* x, int64_t count, int64_t stride, int64_t n = kStep) {
    V total = tree<1, kIsPartial>(x, stride, n);
    const int64_t singles = (count - 1) % 8;
    for (int64_t i = 1; i <= singles; ++i) {
      total = combine(total, tree<1, kIsPartial>(x + i * stride, stride, n));
    }
    for (int64_t i = singles + 1; i < count; i += 8) {
      total = combine(total, tree<8, kIsPartial>(x + i * stride, stride, n));
    }
    return total;
  }

  static constexpr int64_t kBlock = 65;

  HWY_NOINLINE static V pairwise(const T* x, int64_t count) {
    if (count <= kBlock) return run<false>(x, count, kStep);
    const V first = pairwise(x, count / 2);
    return combine(first, pairwise(x + count / 2 * kStep, count - count / 2));
  }

  // Rows of 2, 3 or 4 elements, one to a lane. Returns how many it did.
  HWY_INLINE static int64_t interleaved_rows(T* out, const T* x, int64_t n, int64_t rows) {
    int64_t row = 0;
    for (V a, b, c, d; row + kStep <= rows; row += kStep, x += n * kStep) {
      if (n == 2) {
        hn::LoadInterleaved2(D(), x, a, b);
      } else if (n == 3) {
        hn::LoadInterleaved3(D(), x, a, c, b);
        a = combine(a, b);
        b = c;
      } else {
        hn::LoadInterleaved4(D(), x, a, b, c, d);
        a = combine(a, c);
        b = combine(b, d);
      }
      // The order is that of across_lanes, so a row's result does not depend on its position.
      hn::StoreU(combine(a, b), D(), out + row);
    }
    return row;
  }

  static void rows(void* results, const void* in, int64_t n, int64_t rows, int64_t row_stride) {
    T* const out = static_cast<T*>(results);
    const T* x = static_cast<const T*>(in);
    const int64_t stride = row_stride / int64_t{sizeof(T)};
    const bool interleaves = n >= 2 && n <= std::min<int64_t>(4, kStep) && stride == n;
    int64_t row = interleaves ? interleaved_rows(out, x, n, rows) : 0;
    x += row * stride;
    const int64_t count = n / kStep;
    const int64_t rest = n % kStep;
    if (count == 0) {
      for (; row < rows; ++row, x += stride) out[row] = across_lanes(load_padded(x, n));
    } else if (count <= 8) {
      for (; row < rows; ++row, x += stride) {
        V total = hn::LoadU(D(), x);
        HWY_UNROLL(1)
        for (int64_t i = 1; i < count; ++i) total = combine(total, hn::LoadU(D(), x + i * kStep));
        out[row] = across_lanes(rest ? combine(total, load_padded(x + n - rest, rest)) : total);
      }
    } else {
      for (; row < rows; ++row, x += stride) {
        const V total = pairwise(x, count);
        out[row] = across_lanes(rest ? combine(total, load_padded(x + n - rest, rest)) : total);
      }
    }
  }

  template <int kRows, bool kIsFirst>
  HWY_INLINE static void fold_rows(T* out, const T* x, int64_t n, int64_t stride) {
    HWY_UNROLL(1)
    for (int64_t i = 0; i < n; i += kStep) {
      const V part = tree<kRows>(x + i, stride);
      hn::StoreU(kIsFirst ? part : combine(hn::LoadU(D(), out + i), part), D(), out + i);
    }
  }

  // Every column is combined in the same order, whether it is held in a register or in `out`.
  static void columns(void* results, const void* in, int64_t n, int64_t rows, int64_t row_stride) {
    T* const out = static_cast<T*>(results);
    const T* const x = static_cast<const T*>(in);
    const int64_t stride = row_stride / int64_t{sizeof(T)};
    const int64_t whole = n - n % kStep;
    if (whole <= 4 * kStep || rows <= 8) {
      for (int64_t i = 0; i < whole; i += kStep)
        hn::StoreU(run<false>(x + i, rows, stride), D(), out + i);
    } else {
      fold_rows<1, true>(out, x, whole, stride);
      int64_t row = 1;
      for (; (rows - row) % 8 != 0; ++row)
        fold_rows<1, false>(out, x + row * stride, whole, stride);
      for (; row < rows; row += 8) fold_rows<8, false>(out, x + row * stride, whole, stride);
    }
    if (whole < n)
      store_first(run<true>(x + whole, rows, stride, n - whole), D(), out + whole, n - whole);
  }
};

template <class T>
void complex_column_sums(void* out, const void* in, int64_t n, int64_t rows, int64_t row_stride) {
  Reducer<Combine::kSum, T>::columns(out, in, 2 * n, rows, row_stride);
}

template <class T, Combine kCombine>
void add_reduction(LoopTables& tables) {
  tables.rows(kCombine, dtype_of<T>()) = Reducer<kCombine, T>::rows;
  tables.columns(kCombine, dtype_of<T>()) = Reducer<kCombine, T>::columns;
}

template <class T>
void add_extremes(LoopTables& tables) {
  add_reduction<T, Combine::kMax>(tables);
  add_reduction<T, Combine::kMin>(tables);
}

template <class T>
void add_reductions(LoopTables& tables) {
  add_reduction<T, Combine::kSum>(tables);
  add_extremes<T>(tables);
  if constexpr (hwy::IsFloat<T>()) {
    add_reduction<T, Combine::kProd>(tables);
    tables.columns(Combine::kSum, to_complex(dtype_of<T>())) = complex_column_sums<T>;
  }
}

}  // namespace

void fill_vector_reductions(LoopTables& tables) {
  add_reductions<float>(tables);
  add_reductions<double>(tables);
  add_reductions<int32_t>(tables);
  add_reductions<int64_t>(tables);
  add_extremes<uint8_t>(tables);
  add_extremes<int8_t>(tables);
  add_extremes<int16_t>(tables);
}
#else
void fill_vector_reductions(LoopTables&) {}
#endif
}  // namespace taper::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taper::detail::cpu {

HWY_EXPORT(fill_vector_reductions);

void add_vector_reductions(LoopTables& tables) {
  HWY_DYNAMIC_DISPATCH(fill_vector_reductions)(tables);
}

}  // namespace taper::detail::cpu
#endif
