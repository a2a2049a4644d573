#include "backends/cpu/gemm/staging.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/gemm/contraction.h"
#include "backends/cpu/gemm/methods.h"
#include "core/half.h"

namespace taper::detail::cpu {
namespace {

// Integers are widened to unsigned ones, which wrap, and bool counts its true terms.
template <class Stored, class Computed>
void multiply_widened(const Gemm& gemm, const void* a, const void* b, void* out) {
  GemmAxes axes = gemm.all();
  const Staging left(axes, kA);
  const Staging right(axes, kB);
  const Staging result(axes, kOut);
  const Scratch scratch((left.count + right.count + result.count) * sizeof(Computed));
  auto* wide_a = scratch.as<Computed>();
  Computed* wide_b = wide_a + left.count;
  Computed* wide_out = wide_b + right.count;
  const auto widen = [](const Staging& staging, const void* source, Computed* copy) {
    staging.for_each([=](int64_t from, int64_t to) {
      copy[to] = static_cast<Computed>(static_cast<const Stored*>(source)[from]);
    });
  };
  widen(left, a, wide_a);
  widen(right, b, wide_b);
  ContractionPlan(std::is_integral_v<Computed> ? int64 : float32, axes, gemm.threads > 1)
      .run(wide_a + left.origin, wide_b + right.origin, wide_out);
  result.for_each([=](int64_t to, int64_t from) {
    static_cast<Stored*>(out)[to] = static_cast<Stored>(wide_out[from]);
  });
}

// One real product: the smaller operand becomes two planes, z and iz, which the real and the
// imaginary parts of the other one multiply.
template <class Real>
void multiply_complex(const Gemm& gemm, const void* a, const void* b, void* out) {
  GemmAxes axes = gemm.all();
  if (element_count(axes, kA) < element_count(axes, kB)) {
    for (GemmAxis& axis : axes) std::swap(axis.a, axis.b);
    std::swap(a, b);
  }
  const Staging right(axes, kB);
  const int64_t plane = 2 * right.count;
  const Scratch scratch(2 * plane * sizeof(Real));
  Real* planes = scratch.as<Real>();
  right.for_each([=](int64_t from, int64_t to) {
    const Real* z = static_cast<const Real*>(b) + 2 * from;
    planes[2 * to] = planes[plane + 2 * to + 1] = z[0];
    planes[2 * to + 1] = z[1];
    planes[plane + 2 * to] = -z[1];
  });
  for (GemmAxis& axis : axes) axis = {axis.size, 2 * axis.a, 2 * axis.b, 2 * axis.out};
  axes.push_back({2, 1, plane, 0});
  axes.push_back({2, 0, 1, 1});
  ContractionPlan(dtype_of<Real>(), axes, gemm.threads > 1).run(a, planes + 2 * right.origin, out);
}

}  // namespace

int64_t element_count(const GemmAxes& axes, Side side) {
  int64_t count = 1;
  for (const GemmAxis& axis : axes) count *= axis.*side == 0 ? 1 : axis.size;
  return count;
}

int64_t span(const GemmAxes& axes, Side side) {
  int64_t count = 1;
  for (const GemmAxis& axis : axes) count += (axis.size - 1) * std::abs(axis.*side);
  return count;
}

Staging::Staging(GemmAxes& axes, Side side) {
  SmallVector<GemmAxis*, 8> moving;
  int64_t below = 0;
  for (GemmAxis& axis : axes) {
    if (axis.*side == 0) continue;
    moving.push_back(&axis);
    below += (axis.size - 1) * std::max<int64_t>(-(axis.*side), 0);
  }
  if (span(axes, side) < element_count(axes, side)) {
    count = span(axes, side);
    loops = {{count, 1, 0, 1}};
    origin = below;
    return;
  }
  std::sort(moving.begin(), moving.end(), [&](const GemmAxis* x, const GemmAxis* y) {
    return std::abs(x->*side) < std::abs(y->*side);
  });
  for (GemmAxis* axis : moving) {
    loops.push_back({axis->size, axis->*side, 0, count});
    axis->*side = count;
    count *= axis->size;
  }
  simplify(loops);
}

void multiply_converted(const Gemm& gemm, const void* a, const void* b, void* out) {
  switch (gemm.dtype) {
    case bool_: return multiply_widened<bool, uint64_t>(gemm, a, b, out);
    case int16: return multiply_widened<uint16_t, uint64_t>(gemm, a, b, out);
    case int32: return multiply_widened<uint32_t, uint64_t>(gemm, a, b, out);
    case float16: return multiply_widened<Float16, float>(gemm, a, b, out);
    case bfloat16: return multiply_widened<BFloat16, float>(gemm, a, b, out);
    case complex64: return multiply_complex<float>(gemm, a, b, out);
    case complex128: return multiply_complex<double>(gemm, a, b, out);
    default: return multiply_widened<uint8_t, uint64_t>(gemm, a, b, out);
  }
}

}  // namespace taper::detail::cpu
