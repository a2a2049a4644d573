// Truncated Taylor series. Running a formula on one gives the formula's derivatives.
#pragma once

#include <algorithm>
#include <cmath>

#include "backends/cpu/special/functions.h"

namespace taper::detail::cpu::special {

struct Jet {
  /// A constant, which takes on the order of what it is combined with.
  Jet(double constant) : terms{constant} {}
  /// The variable itself, at `value`.
  Jet(double value, int64_t order) : terms{value, 1}, order(static_cast<int>(order)) {}

  /// The derivative of the highest order.
  double derivative() const { return terms[order] * std::tgamma(order + 1); }

  double terms[prim::kMaxSpecialOrder + 1] = {};
  int order = 0;
};

inline double value(double x) { return x; }
inline double value(const Jet& x) { return x.terms[0]; }
inline double magnitude(double x) { return std::fabs(x); }
inline double magnitude(const Jet& x) {
  double total = 0;
  for (int k = 0; k <= x.order; ++k) total += std::fabs(x.terms[k]);
  return total;
}

Jet operator+(Jet a, const Jet& b);
Jet operator-(Jet a, const Jet& b);
Jet operator*(const Jet& a, const Jet& b);
Jet operator/(Jet a, const Jet& b);
Jet exp(const Jet& x);
Jet log(const Jet& x);
/// f(x), from f's value and the series of f'(x).
Jet chain(double value, const Jet& slope, const Jet& x);

}  // namespace taper::detail::cpu::special
