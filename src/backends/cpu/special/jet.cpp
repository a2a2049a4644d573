#include "backends/cpu/special/jet.h"

namespace taper::detail::cpu::special {
namespace {

// Term k of f(x), which needs only the terms of f'(x) below k.
double chained_term(int k, const Jet& slope, const Jet& x) {
  double total = 0;
  for (int j = 1; j <= k; ++j) total += j * x.terms[j] * slope.terms[k - j];
  return total / k;
}

}  // namespace

Jet operator+(Jet a, const Jet& b) {
  a.order = std::max(a.order, b.order);
  for (int k = 0; k <= b.order; ++k) a.terms[k] += b.terms[k];
  return a;
}

Jet operator-(Jet a, const Jet& b) { return a + b * -1.0; }

Jet operator*(const Jet& a, const Jet& b) {
  Jet product = 0.0;
  product.order = std::max(a.order, b.order);
  for (int k = 0; k <= product.order; ++k) {
    for (int j = 0; j <= k; ++j) product.terms[k] += a.terms[j] * b.terms[k - j];
  }
  return product;
}

Jet operator/(Jet a, const Jet& b) {
  a.order = std::max(a.order, b.order);
  for (int k = 0; k <= a.order; ++k) {
    for (int j = 0; j < k; ++j) a.terms[k] -= a.terms[j] * b.terms[k - j];
    a.terms[k] /= b.terms[0];
  }
  return a;
}

Jet exp(const Jet& x) {
  Jet result = std::exp(value(x));
  result.order = x.order;
  for (int k = 1; k <= x.order; ++k) result.terms[k] = chained_term(k, result, x);
  return result;
}

Jet log(const Jet& x) { return chain(std::log(value(x)), 1.0 / x, x); }

Jet chain(double value, const Jet& slope, const Jet& x) {
  Jet result = value;
  result.order = x.order;
  for (int k = 1; k <= x.order; ++k) result.terms[k] = chained_term(k, slope, x);
  return result;
}

}  // namespace taper::detail::cpu::special
