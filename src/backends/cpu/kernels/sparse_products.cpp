// The fused kernels of the products in sparse/products.cpp. Both go through runs of entries that
// share a row, and keep that row's sums or factors in registers.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/sparse_products.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "backends/cpu/iteration/strided.h"
#include "backends/cpu/runtime/parallel.h"
#include "backends/cpu/runtime/registry.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

[[noreturn]] HWY_NOINLINE void refuse(int64_t index, int64_t size) {
  fail<IndexError>("matmul", "the sparse tensor's index ", index, " is out of range for the size ",
                   size);
}

HWY_INLINE int64_t checked(int64_t index, int64_t size) {
  if (HWY_UNLIKELY(static_cast<uint64_t>(index) >= static_cast<uint64_t>(size)))
    refuse(index, size);
  return index;
}

// The operands are contiguous.
template <class T>
struct Operands {
  explicit Operands(const KernelCall& call)
      : first(call.inputs[0].data<T>()),
        dense(call.inputs[1].data<T>()),
        rows(call.inputs[2].data<int64_t>()),
        columns(call.inputs[3].data<int64_t>()),
        out(call.outputs[0].data<T>()),
        height(call.inputs[1].size(0).concrete()),
        width(call.inputs[1].size(1).concrete()),
        count(call.inputs[3].size(0).concrete()) {}

  HWY_INLINE const T* dense_row(int64_t entry) const {
    return dense + checked(columns[entry], height) * width;
  }
  /// Starts to load what a later entry needs: rows at random places would each wait for memory.
  HWY_INLINE void prefetch(int64_t entry, int64_t from, int64_t elements) const {
    if (height * width < 1 << 18) return;  // It fits the cache.
    const auto row = static_cast<uint64_t>(columns[std::min(entry + 8, count - 1)]);
    const T* start = dense + std::min<uint64_t>(row, height - 1) * width + from;
    for (int64_t i = 0; i < elements; i += 64 / sizeof(T)) __builtin_prefetch(start + i);
  }

  const T *first, *dense;
  const int64_t *rows, *columns;
  T* out;
  int64_t height, width, count;
};

// Does as many blocks of kVectors vectors as fit in the row from `from` on, and returns their end.
template <int kVectors, bool kAdds, class D, class T>
HWY_INLINE int64_t product_blocks(D d, const Operands<T>& in, T* out, int64_t begin, int64_t end,
                                  int64_t from) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (; from + kVectors * lanes <= in.width; from += kVectors * lanes) {
    hn::Vec<D> sums[kVectors];
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i)
      sums[i] = kAdds ? hn::LoadU(d, out + from + i * lanes) : hn::Zero(d);
    for (int64_t entry = begin; entry < end; ++entry) {
      in.prefetch(entry, from, kVectors * lanes);
      const T* row = in.dense_row(entry) + from;
      const auto value = hn::Set(d, in.first[entry]);
#pragma GCC unroll 8
      for (int i = 0; i < kVectors; ++i)
        sums[i] = hn::MulAdd(value, hn::LoadU(d, row + i * lanes), sums[i]);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) hn::StoreU(sums[i], d, out + from + i * lanes);
  }
  return from;
}

// Does the last kCount elements of the row. `width` is a constant for a vector.
template <int kCount, bool kAdds, class T>
HWY_INLINE void product_tail(const Operands<T>& in, int64_t row, int64_t begin, int64_t end,
                             int64_t width) {
  const T* const dense = in.dense + width - kCount;
  T* const out = in.out + (row + 1) * width - kCount;
  // Two sums halve the wait for each addition, which repays one more branch only in a long row.
  T even[kCount] = {}, odd[kCount] = {};
  const auto add = [&](T* sums, int64_t entry) HWY_ATTR {
    const T* terms = dense + checked(in.columns[entry], in.height) * width;
#pragma GCC unroll 3
    for (int i = 0; i < kCount; ++i) sums[i] += in.first[entry] * terms[i];
  };
  if (end - begin >= 48) {
    for (; begin + 1 < end; begin += 2) add(even, begin), add(odd, begin + 1);
  }
  for (; begin < end; ++begin) add(even, begin);
#pragma GCC unroll 3
  for (int i = 0; i < kCount; ++i) out[i] = kAdds ? out[i] + (even[i] + odd[i]) : even[i] + odd[i];
}

template <bool kAdds, class T>
HWY_INLINE void product_run(const Operands<T>& in, int64_t row, int64_t begin, int64_t end) {
  if (in.width == 1) return product_tail<1, kAdds>(in, row, begin, end, 1);
  T* out = in.out + row * in.width;
  int64_t from = 0;
  if (in.width >= 16) {
    from = product_blocks<4, kAdds>(hn::ScalableTag<T>(), in, out, begin, end, from);
    from = product_blocks<2, kAdds>(hn::ScalableTag<T>(), in, out, begin, end, from);
    from = product_blocks<1, kAdds>(hn::ScalableTag<T>(), in, out, begin, end, from);
  }
  from = product_blocks<1, kAdds>(hn::CappedTag<T, 8>(), in, out, begin, end, from);
  from = product_blocks<1, kAdds>(hn::CappedTag<T, 4>(), in, out, begin, end, from);
  if (in.width - from == 1) product_tail<1, kAdds>(in, row, begin, end, in.width);
  if (in.width - from == 2) product_tail<2, kAdds>(in, row, begin, end, in.width);
  if (in.width - from == 3) product_tail<3, kAdds>(in, row, begin, end, in.width);
}

template <class T>
HWY_INLINE void sampled_run(const Operands<T>& in, int64_t row, int64_t begin, int64_t end) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const T* left = in.first + row * in.width;
  for (int64_t entry = begin; entry < end; ++entry) {
    in.prefetch(entry, 0, std::min<int64_t>(in.width, 64));
    const T* right = in.dense_row(entry);
    auto sums = hn::Zero(d);
    int64_t i = 0;
    for (; i + lanes <= in.width; i += lanes)
      sums = hn::MulAdd(hn::LoadU(d, left + i), hn::LoadU(d, right + i), sums);
    T total = i > 0 ? hn::GetLane(hn::SumOfLanes(d, sums)) : 0;
    for (; i < in.width; ++i) total += left[i] * right[i];
    in.out[entry] = total;
  }
}

// Does the rows [first, last), of `row_count`.
template <class T, bool kIsProduct>
void rows_of(const KernelCall& call, bool is_compressed, int64_t row_count, int64_t first,
             int64_t last) {
  const Operands<T> in(call);
  if (is_compressed) {
    for (int64_t row = first; row < last; ++row) {
      const int64_t end = checked(in.rows[row + 1], in.count + 1);
      const int64_t begin = checked(in.rows[row], end + 1);
      if constexpr (kIsProduct) {
        product_run<false>(in, row, begin, end);
      } else {
        sampled_run(in, row, begin, end);
      }
    }
    return;
  }
  if (kIsProduct) std::memset(in.out + first * in.width, 0, (last - first) * in.width * sizeof(T));
  for (int64_t begin = 0, end = 0; begin < in.count; begin = end) {
    const int64_t row = checked(in.rows[begin], row_count);
    for (end = begin + 1; end < in.count && in.rows[end] == row;) ++end;
    if (row < first || row >= last) continue;
    if constexpr (kIsProduct) {
      product_run<true>(in, row, begin, end);
    } else {
      sampled_run(in, row, begin, end);
    }
  }
}

}  // namespace

auto find_sparse_rows(DType dtype, bool is_product) -> decltype(&rows_of<float, true>) {
  if (dtype == float32) return is_product ? rows_of<float, true> : rows_of<float, false>;
  return is_product ? rows_of<double, true> : rows_of<double, false>;
}

}  // namespace taper::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taper::detail::cpu {
namespace {

HWY_EXPORT(find_sparse_rows);

constexpr int64_t kMinWorkOfTask = 1 << 12;

template <bool kIsProduct, bool kIsCompressed>
void sparse_kernel(const KernelCall& call) {
  Values inputs;
  for (const Value& input : call.inputs) {
    inputs.push_back(input.is_contiguous() ? input : host_value(contiguous_layout(input.type())));
    if (!input.is_contiguous()) copy_elements(inputs.back(), input);
  }
  const Value& out = call.outputs[0];
  const int64_t rows = (kIsProduct ? out : inputs[0]).size(0).concrete();
  const int64_t count = inputs[3].size(0).concrete(), width = inputs[1].size(1).concrete();
  const int64_t* starts = inputs[2].data<int64_t>();
  if (inputs[2].size(0) != (kIsCompressed ? rows + 1 : count) ||
      (kIsProduct && inputs[0].size(0) != count) ||
      (kIsCompressed && (starts[0] != 0 || starts[rows] != count))) {
    fail("matmul", "the sparse tensor's indices do not fit its ", count, " entries");
  }
  const auto run = HWY_DYNAMIC_DISPATCH(find_sparse_rows)(out.dtype(), kIsProduct);
  // Without row starts each task reads every index, which only wide rows repay.
  int64_t tasks = piece_count((count + rows) * (1 + width / 8), kMinWorkOfTask);
  if (!kIsCompressed) tasks = width < 16 ? 1 : std::min<int64_t>(tasks, get_num_threads());
  tasks = std::max<int64_t>(std::min(tasks, rows), 1);
  parallel_tasks(tasks, [&](int64_t task) {
    run({inputs, call.attrs, call.outputs}, kIsCompressed, rows, rows * task / tasks,
        rows * (task + 1) / tasks);
  });
}

const KernelRegistration kRegistration{{"csr_product", sparse_kernel<true, true>},
                                       {"coo_product", sparse_kernel<true, false>},
                                       {"csr_sampled", sparse_kernel<false, true>},
                                       {"coo_sampled", sparse_kernel<false, false>}};

}  // namespace
}  // namespace taper::detail::cpu
#endif
