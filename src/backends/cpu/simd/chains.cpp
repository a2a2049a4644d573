#include "backends/cpu/simd/chains.h"

#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/chains.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE {
#if TAPER_HAS_VECTORS
namespace {

using namespace simd;

enum class Link { kNone, kAdd, kSubtract, kSubtractFrom, kMultiply, kDivide, kMaximum, kMinimum };

template <Link kLink, class V>
HWY_INLINE V link(V x, [[maybe_unused]] V y) {
  if constexpr (kLink == Link::kNone) return x;
  if constexpr (kLink == Link::kAdd) return x + y;
  if constexpr (kLink == Link::kSubtract) return x - y;
  if constexpr (kLink == Link::kSubtractFrom) return y - x;
  if constexpr (kLink == Link::kMultiply) return x * y;
  if constexpr (kLink == Link::kDivide) return x / y;
  if constexpr (kLink == Link::kMaximum || kLink == Link::kMinimum) {
    if constexpr (kIsBundle<V>) {
      return {link<kLink>(x.a, y.a), link<kLink>(x.b, y.b), link<kLink>(x.c, y.c),
              link<kLink>(x.d, y.d)};
    } else {
      return kLink == Link::kMaximum ? maximum(x, y) : minimum(x, y);
    }
  }
}

template <class T, Link kFirst, Link kThen, unsigned kScalarMask>
void chain_loop(char* out, const char* a, const char* b, const char* c, const char*, int64_t n,
                const Rows& shared_rows) {
  using D = hn::ScalableTag<T>;
  constexpr int64_t kStep = kLanes<D>;
  // A single operation has no third operand to read.
  constexpr bool kIsSingle = kThen == Link::kNone;
  const Rows rows = shared_rows;
  const auto both = [](auto x, auto y, auto z)
                        HWY_ATTR { return link<kThen>(link<kFirst>(x, y), z); };
  for (int64_t row = 0; row < rows.size; ++row) {
    const VectorSource<D, (kScalarMask & 1) != 0> x(a + row * rows.strides[1]);
    const VectorSource<D, (kScalarMask & 2) != 0> y(b + row * rows.strides[2]);
    const VectorSource<D, kIsSingle || (kScalarMask & 4) != 0> z(
        kIsSingle ? a : c + row * rows.strides[3]);
    T* const results = reinterpret_cast<T*>(out + row * rows.strides[0]);
    int64_t i = 0;
    for (; i + 4 * kStep <= n; i += 4 * kStep) {
      const auto v = both(x.bundle(i), y.bundle(i), z.bundle(i));
      hn::StoreU(v.a, D(), results + i);
      hn::StoreU(v.b, D(), results + i + kStep);
      hn::StoreU(v.c, D(), results + i + 2 * kStep);
      hn::StoreU(v.d, D(), results + i + 3 * kStep);
    }
    HWY_UNROLL(1)
    for (; i + kStep <= n; i += kStep)
      hn::StoreU(both(x.at(i), y.at(i), z.at(i)), D(), results + i);
    if (const int64_t rest = n - i; rest > 0) {
      store_first(both(x.last(i, rest), y.last(i, rest), z.last(i, rest)), D(), results + i, rest);
    }
  }
}

template <class T, Op kComparison, unsigned kScalarMask>
void choice_loop(char* out, const char* a, const char* b, const char* c, const char* d, int64_t n,
                 const Rows& shared_rows) {
  using D = hn::ScalableTag<T>;
  const Rows rows = shared_rows;
  const auto choose = [](auto x, auto y, auto yes, auto no) HWY_ATTR {
    if constexpr (kComparison == Op::kEq) return hn::IfThenElse(x == y, yes, no);
    if constexpr (kComparison == Op::kNe) return hn::IfThenElse(x == y, no, yes);
    if constexpr (kComparison == Op::kLt) return hn::IfThenElse(x < y, yes, no);
    if constexpr (kComparison == Op::kLe) return hn::IfThenElse(x <= y, yes, no);
  };
  for (int64_t row = 0; row < rows.size; ++row) {
    const VectorSource<D, (kScalarMask & 1) != 0> x(a + row * rows.strides[1]);
    const VectorSource<D, (kScalarMask & 2) != 0> y(b + row * rows.strides[2]);
    const VectorSource<D, (kScalarMask & 4) != 0> yes(c + row * rows.strides[3]);
    const VectorSource<D, (kScalarMask & 8) != 0> no(d + row * rows.strides[4]);
    T* const results = reinterpret_cast<T*>(out + row * rows.strides[0]);
    int64_t i = 0;
    HWY_UNROLL(2)
    for (; i + kLanes<D> <= n; i += kLanes<D>) {
      hn::StoreU(choose(x.at(i), y.at(i), yes.at(i), no.at(i)), D(), results + i);
    }
    if (const int64_t rest = n - i; rest > 0) {
      store_first(choose(x.last(i, rest), y.last(i, rest), yes.last(i, rest), no.last(i, rest)),
                  D(), results + i, rest);
    }
  }
}

template <class T, Op kComparison, unsigned... kScalarMasks>
ChainLoop choice_among(unsigned scalar_mask) {
  ChainLoop loop = nullptr;
  ((loop = scalar_mask == kScalarMasks ? choice_loop<T, kComparison, kScalarMasks> : loop), ...);
  return loop;
}

template <class T, Op kComparison>
ChainLoop choice(unsigned scalar_mask) {
  return choice_among<T, kComparison, 0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14>(scalar_mask);
}

template <class T, Link kFirst, unsigned kScalarMask>
ChainLoop with_then(const Chain& chain) {
  if (!chain.then) {
    if constexpr (kScalarMask < 4) return chain_loop<T, kFirst, Link::kNone, kScalarMask>;
    return nullptr;
  }
  if (chain.then == Op::kAdd) return chain_loop<T, kFirst, Link::kAdd, kScalarMask>;
  if (chain.then == Op::kMul) return chain_loop<T, kFirst, Link::kMultiply, kScalarMask>;
  if (chain.is_reversed) {
    return chain.then == Op::kSub ? chain_loop<T, kFirst, Link::kSubtractFrom, kScalarMask>
                                  : nullptr;
  }
  if (chain.then == Op::kSub) return chain_loop<T, kFirst, Link::kSubtract, kScalarMask>;
  if (chain.then == Op::kDiv) return chain_loop<T, kFirst, Link::kDivide, kScalarMask>;
  if (chain.then == Op::kMaximum) return chain_loop<T, kFirst, Link::kMaximum, kScalarMask>;
  return chain.then == Op::kMinimum ? chain_loop<T, kFirst, Link::kMinimum, kScalarMask> : nullptr;
}

template <class T, Link kFirst, unsigned... kScalarMasks>
ChainLoop with_mask(const Chain& chain, unsigned scalar_mask) {
  ChainLoop loop = nullptr;
  ((loop = scalar_mask == kScalarMasks ? with_then<T, kFirst, kScalarMasks>(chain) : loop), ...);
  return loop;
}

template <class T>
ChainLoop with_first(const Chain& chain, unsigned scalar_mask) {
  if (chain.then == Op::kWhere) {
    if (chain.first == Op::kEq) return choice<T, Op::kEq>(scalar_mask);
    if (chain.first == Op::kNe) return choice<T, Op::kNe>(scalar_mask);
    if (chain.first == Op::kLt) return choice<T, Op::kLt>(scalar_mask);
    return chain.first == Op::kLe ? choice<T, Op::kLe>(scalar_mask) : nullptr;
  }
  if (chain.first == Op::kAdd) return with_mask<T, Link::kAdd, 0, 2, 4, 6>(chain, scalar_mask);
  if (chain.first == Op::kMul) return with_mask<T, Link::kMultiply, 0, 2, 4, 6>(chain, scalar_mask);
  if (chain.first == Op::kMaximum) return with_mask<T, Link::kMaximum, 0, 2, 6>(chain, scalar_mask);
  if (chain.first == Op::kMinimum) return with_mask<T, Link::kMinimum, 0, 2, 6>(chain, scalar_mask);
  if (chain.first != Op::kSub) return nullptr;
  return with_mask<T, Link::kSubtract, 0, 1, 2, 4, 5, 6>(chain, scalar_mask);
}

}  // namespace

ChainLoop vector_chain(const Chain& chain, DType dtype, unsigned scalar_mask) {
  return (dtype == float32 ? with_first<float> : with_first<double>)(chain, scalar_mask);
}
#else
ChainLoop vector_chain(const Chain&, DType, unsigned) { return nullptr; }
#endif
}  // namespace taper::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taper::detail::cpu {

HWY_EXPORT(vector_chain);

ChainLoop find_chain(const Chain& chain, DType dtype, unsigned scalar_mask) {
  if (dtype != float32 && dtype != float64) return nullptr;
  return HWY_DYNAMIC_DISPATCH(vector_chain)(chain, dtype, scalar_mask);
}

}  // namespace taper::detail::cpu
#endif
