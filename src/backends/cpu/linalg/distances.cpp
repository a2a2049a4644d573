// Distances between all pairs of rows, and their gradient, without storing the differences.
#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/iteration/strided.h"
#include "backends/cpu/runtime/parallel.h"
#include "primitives/kernel_attrs.h"

namespace taper::detail::cpu {
namespace {

// In several running totals, which the compiler keeps in one vector.
template <class T, class Term>
T sum_terms(const T* x, const T* y, int64_t n, const Term& term) {
  constexpr int kLanes = 8;
  T totals[kLanes] = {};
  int64_t k = 0;
  for (; k + kLanes <= n; k += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) totals[lane] += term(x[k + lane] - y[k + lane]);
  }
  T total = 0;
  for (; k < n; ++k) total += term(x[k] - y[k]);
  for (const T part : totals) total += part;
  return total;
}

template <class T>
T largest_difference(const T* x, const T* y, int64_t n) {
  T largest = 0;
  for (int64_t k = 0; k < n; ++k) {
    const T size = std::abs(x[k] - y[k]);
    if (size > largest || std::isnan(size)) largest = size;
  }
  return largest;
}

template <class T>
T distance(const T* x, const T* y, int64_t n, T p) {
  if (p == 1) return sum_terms(x, y, n, [](T d) { return std::abs(d); });
  if (p == 0) return sum_terms(x, y, n, [](T d) { return T(d != 0); });
  if (std::isinf(p)) return largest_difference(x, y, n);
  const auto powers = [&](T unit) {
    return sum_terms(x, y, n, [=](T d) { return std::pow(std::abs(d) / unit, p); });
  };
  const T total = p == 2 ? sum_terms(x, y, n, [](T d) { return d * d; }) : powers(1);
  using Limits = std::numeric_limits<T>;
  if (p < 1 || (total > Limits::min() * T(0x1p40) && total <= Limits::max()))
    return p == 2 ? std::sqrt(total) : std::pow(total, 1 / p);
  // The powers overflowed or underflowed.
  const T unit = largest_difference(x, y, n);
  return unit > 0 && std::isfinite(unit) ? unit * std::pow(powers(unit), 1 / p) : unit;
}

// Adds `weight` times the gradient in x of its distance from y, which is `length`.
template <class T>
void add_slope(T* total, const T* x, const T* y, int64_t n, T p, T length, T weight) {
  if (p == 0 || length == 0) return;
  const auto add = [&](T scale, const auto& slope) {
    for (int64_t k = 0; k < n; ++k) total[k] += scale * slope(x[k] - y[k]);
  };
  const auto sign = [](T d) { return T((d > 0) - (d < 0)); };
  if (p == 2 && (weight == 0 || std::isnormal(weight / length)))
    return add(weight / length, [](T d) { return d; });
  if (p == 1) return add(weight, sign);
  if (!std::isinf(p))
    return add(weight,
               [&](T d) { return d == 0 ? 0 : sign(d) * std::pow(std::abs(d) / length, p - 1); });
  const auto is_largest = [length](T d) { return T(std::abs(d) == length); };
  add(weight / sum_terms(x, y, n, is_largest), [&](T d) { return sign(d) * is_largest(d); });
}

// Inputs 0 and 1 hold the rows. With the distances and their cotangent too, the output is the
// cotangent of input 0.
template <class T>
void pair_rows(const KernelCall& call) {
  const int64_t rows = call.inputs[0].size(-2).concrete();
  const int64_t others = call.inputs[1].size(-2).concrete();
  const int64_t n = call.inputs[0].size(-1).concrete();
  const T p = static_cast<T>(call.attrs.as<prim::DistanceAttrs>().p);
  const bool is_backward = call.inputs.size() > 2;
  const T* lengths = is_backward ? call.inputs[2].data<T>() : nullptr;
  const T* weights = is_backward ? call.inputs[3].data<T>() : nullptr;
  T* out = call.outputs[0].data<T>();
  parallel_for(call.inputs[0].numel().concrete() / n, 1 + 30'000 / (others * n),
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i) {
                   const T* x = call.inputs[0].data<T>() + i * n;
                   const T* y = call.inputs[1].data<T>() + i / rows * others * n;
                   for (int64_t k = 0; is_backward && k < n; ++k) out[i * n + k] = 0;
                   for (int64_t pair = i * others; pair < (i + 1) * others; ++pair, y += n) {
                     if (is_backward) {
                       add_slope(out + i * n, x, y, n, p, lengths[pair], weights[pair]);
                     } else {
                       out[pair] = distance(x, y, n, p);
                     }
                   }
                 }
               });
}

// The inputs are the squared distances from a product, both sets of rows, and the squared lengths
// that went into the product. A pair whose square cancelled or left the range is measured again.
template <class T>
void roots_of_squares(const KernelCall& call) {
  const int64_t rows = call.inputs[1].size(-2).concrete();
  const int64_t others = call.inputs[2].size(-2).concrete();
  const int64_t n = call.inputs[1].size(-1).concrete();
  const Loop root = find_loop(Op::kSqrt, dtype_of<T>(), 0);
  parallel_for(
      call.inputs[3].numel().concrete(), 1 + 30'000 / others, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t first = i / rows * others;
          const T* const squares = call.inputs[0].data<T>() + i * others;
          const T* const lengths = call.inputs[4].data<T>() + first;
          const T own = call.inputs[3].data<T>()[i] + std::numeric_limits<T>::min() * T(0x1p48);
          const auto is_lost = [&](int64_t j) -> int {
            return !(squares[j] > (own + lengths[j]) * T(0x1p-8)) | std::isinf(squares[j]);
          };
          T* const out = call.outputs[0].data<T>() + i * others;
          root(out, squares, nullptr, nullptr, others);
          constexpr int64_t kBlock = 32;
          for (int64_t start = 0; start < others; start += kBlock) {
            const int64_t count = std::min(kBlock, others - start);
            int suspect = count < kBlock;
            if (!suspect) {
              for (int64_t j = 0; j < kBlock; ++j) suspect |= is_lost(start + j);
            }
            for (int64_t j = start; suspect && j < start + count; ++j) {
              if (!is_lost(j)) continue;
              out[j] = distance<T>(call.inputs[1].data<T>() + i * n,
                                   call.inputs[2].data<T>() + (first + j) * n, n, 2);
            }
          }
        }
      });
}

template <Kernel kForFloat, Kernel kForDouble>
void on_contiguous(const KernelCall& call) {
  Values operands;
  for (const Value& input : call.inputs) {
    operands.push_back(input.is_contiguous() ? input : host_value(contiguous_layout(input.type())));
    if (!input.is_contiguous()) copy_elements(operands.back(), input);
  }
  (call.inputs[0].dtype() == float32 ? kForFloat
                                     : kForDouble)({operands, call.attrs, call.outputs});
}

const KernelRegistration kernels(
    {{"distances", on_contiguous<pair_rows<float>, pair_rows<double>>},
     {"distances_backward", on_contiguous<pair_rows<float>, pair_rows<double>>},
     {"distances_from_squares", on_contiguous<roots_of_squares<float>, roots_of_squares<double>>}});

}  // namespace
}  // namespace taper::detail::cpu
