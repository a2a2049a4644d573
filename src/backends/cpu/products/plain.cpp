#include "backends/cpu/parallel.h"
#include "backends/cpu/products/methods.h"

namespace taper::detail::cpu {
namespace {

template <class T>
void multiply(const Product& product, const void* a, const void* b, void* out) {
  const ProductAxes kept = product.kept();
  const int64_t depth = point_count(product.depth);
  const int64_t count = point_count(kept);
  parallel_for(count, product.threads > 1 ? 1 : count, [&](int64_t first, int64_t end) {
    OffsetTables<256> steps;
    for (int64_t k = 0; k < depth; k += steps.count) {
      steps.fill(product.depth, k, depth);
      for_each_point(kept, first, end, [&](int64_t at_a, int64_t at_b, int64_t at_out) {
        T sum = 0;
        for (int64_t i = 0; i < steps.count; ++i) {
          sum += static_cast<const T*>(a)[at_a + steps.a[i]] *
                 static_cast<const T*>(b)[at_b + steps.b[i]];
        }
        T& total = static_cast<T*>(out)[at_out];
        total = k == 0 ? sum : total + sum;
      });
    }
  });
}

}  // namespace

void multiply_plainly(const Product& product, const void* a, const void* b, void* out) {
  (product.dtype == float32   ? multiply<float>
   : product.dtype == float64 ? multiply<double>
                              : multiply<uint64_t>)(product, a, b, out);
}

}  // namespace taper::detail::cpu
