#include "backends/cpu/kernels/fft_plan.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <numbers>
#include <utility>

namespace taper::detail::cpu {
namespace {

using Plan = std::shared_ptr<const FourierPlan>;

// A butterfly costs its radix for each element. Beyond this one, two longer transforms are cheaper.
constexpr int kMaxRadix = 31;
constexpr int64_t kLongLine = 256;

// exp(-2 pi i k / n), from an angle in the first octant, which keeps the symmetries exact.
std::complex<double> root(int64_t k, int64_t n) {
  const int64_t rest = 4 * k % n;
  const bool is_steep = 2 * rest > n;
  const double angle = std::numbers::pi / 2 * static_cast<double>(is_steep ? n - rest : rest) /
                       static_cast<double>(n);
  double x = std::cos(angle), y = std::sin(angle);
  if (is_steep) std::swap(x, y);
  for (int64_t quarters = 4 * k / n; quarters > 0; --quarters) x = -std::exchange(y, x);
  return {x, -y};
}

// Returns what is left of n.
int64_t take_factors(int64_t n, int largest, std::vector<int>& radices) {
  for (; n % 4 == 0; n /= 4) radices.push_back(4);
  for (int radix = 2; radix <= largest; ++radix) {
    for (; n % radix == 0; n /= radix) radices.push_back(radix);
  }
  return n;
}

int64_t next_easy_length(int64_t least) {
  int64_t best = INT64_MAX;
  for (const int64_t odd : {1, 3, 5, 9, 15}) {
    int64_t length = odd;
    while (length < least) length *= 2;
    best = std::min(best, length);
  }
  return best;
}

Plan make_plan(int64_t n, bool with_joints, FourierPlan::Transform transform) {
  const auto plan = std::make_shared<FourierPlan>();
  plan->length = n;
  for (int64_t k = 0; with_joints && k <= n; ++k) {
    const std::complex<double> half_turns = root(k, 2 * n);
    plan->joints.emplace_back(half_turns.imag(), -half_turns.real());
  }
  if (take_factors(n, kMaxRadix, plan->radices) == 1) {
    for (int64_t k = 0; k < n; ++k) plan->roots.push_back(root(k, n));
    if (n < kLongLine) return plan;
    auto height = static_cast<int64_t>(std::sqrt(n));
    while (n % height != 0) --height;
    plan->columns = make_plan(height, false, transform);
    plan->rows = make_plan(n / height, false, transform);
    return plan;
  }
  const int64_t padded = next_easy_length(2 * n - 1);
  plan->padded = make_plan(padded, false, transform);
  plan->filter.resize(padded);
  for (int64_t k = 0, square = 0; k < n; square = (square + 2 * k++ + 1) % (2 * n)) {
    plan->chirp.push_back(root(square, 2 * n));
    plan->filter[k] = plan->filter[(padded - k) % padded] =
        std::conj(plan->chirp[k]) / static_cast<double>(padded);
  }
  transform(*plan->padded, plan->filter.data());
  return plan;
}

}  // namespace

Plan FourierPlan::find(int64_t length, bool with_joints, Transform transform) {
  thread_local std::list<Plan> plans;
  const auto found = std::find_if(plans.begin(), plans.end(), [&](const Plan& plan) {
    return plan->length == length && (!with_joints || !plan->joints.empty());
  });
  if (found != plans.end()) {
    plans.splice(plans.begin(), plans, found);
  } else {
    plans.remove_if([total = int64_t{0}](const Plan& plan) mutable {
      return (total += plan->length + 50'000) > 1 << 21;
    });
    plans.push_front(make_plan(length, with_joints, transform));
  }
  return plans.front();
}

}  // namespace taper::detail::cpu
