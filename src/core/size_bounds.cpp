#include <algorithm>

#include "core/size_expression.h"

namespace taper::detail {
namespace {

// Ends are worked on in 128 bits, where infinity is far enough out to stay infinite in a sum.
using Wide = __int128;
constexpr Wide kInfinity = Wide{1} << 100;
constexpr int kDeepestProof = 3;

struct WideInterval {
  Wide lower, upper;
};

Wide widen(int64_t end) {
  return end == INT64_MAX ? kInfinity : (end == INT64_MIN ? -kInfinity : end);
}

WideInterval widen(const Interval& interval) {
  return {widen(interval.lower), widen(interval.upper)};
}

Interval narrow(Wide lower, Wide upper) {
  return {static_cast<int64_t>(std::clamp<Wide>(lower, INT64_MIN, INT64_MAX - 1)),
          static_cast<int64_t>(std::clamp<Wide>(upper, INT64_MIN + 1, INT64_MAX))};
}

bool is_infinite(Wide end) { return end == kInfinity || end == -kInfinity; }

Wide product(Wide a, Wide b) {
  if (a == 0 || b == 0) return 0;
  if (is_infinite(a) || is_infinite(b)) return (a < 0) == (b < 0) ? kInfinity : -kInfinity;
  return a * b;
}

Wide quotient(Wide a, Wide b) {
  if (is_infinite(a)) return (a < 0) == (b < 0) ? kInfinity : -kInfinity;
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

// For an operation that is monotonic in each operand.
Interval at_corners(Wide (*operation)(Wide, Wide), const WideInterval& a, const WideInterval& b) {
  const auto [lower, upper] =
      std::minmax({operation(a.lower, b.lower), operation(a.lower, b.upper),
                   operation(a.upper, b.lower), operation(a.upper, b.upper)});
  return narrow(lower, upper);
}

Interval interval_of_quotient(const WideInterval& a, const WideInterval& b) {
  Interval result{INT64_MAX, INT64_MIN};
  for (const WideInterval side : {WideInterval{b.lower, std::min<Wide>(b.upper, -1)},
                                  WideInterval{std::max<Wide>(b.lower, 1), b.upper}}) {
    if (side.lower > side.upper) continue;
    const Interval part = at_corners(quotient, a, side);
    result = {std::min(result.lower, part.lower), std::max(result.upper, part.upper)};
  }
  return result.lower <= result.upper ? result : Interval();
}

// Tries `rest + scale * atom >= 0` with something simpler in place of the atom.
bool holds_without(const Atom& atom, int64_t scale, const Size& rest, int depth);

bool never_negative(const Size& size, int depth) {
  const Interval interval = interval_of(size);
  if (interval.lower >= 0) return true;
  if (interval.upper < 0 || depth == 0) return false;
  const Polynomial& terms = SizeExpression::of(size).terms;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    if (terms[i].factors.size() != 1) continue;
    Polynomial rest = terms;
    rest.erase(rest.begin() + static_cast<std::ptrdiff_t>(i));
    if (holds_without(*terms[i].factors[0], terms[i].coefficient, size_of(rest), depth - 1)) {
      return true;
    }
  }
  return false;
}

bool holds_without(const Atom& atom, int64_t scale, const Size& rest, int depth) {
  const auto holds_with = [&](const Size& x) { return never_negative(rest + x * scale, depth); };
  if (!atom.op) {
    const std::optional<Size>& bound = static_cast<const Symbol&>(atom).bound;
    return scale < 0 && bound && bound->is_symbolic() && holds_with(*bound);
  }
  if (atom.op == AtomOp::kMin || atom.op == AtomOp::kMax) {
    const bool either_bounds_it = (atom.op == AtomOp::kMax) == (scale > 0);
    return either_bounds_it ? holds_with(atom.left) || holds_with(atom.right)
                            : holds_with(atom.left) && holds_with(atom.right);
  }
  if (atom.op == AtomOp::kBroadcast) return holds_with(atom.left) && holds_with(atom.right);
  if (atom.right.lower() <= 0) return false;
  if (atom.op == AtomOp::kMod) return scale < 0 && holds_with(atom.right - 1);
  if (atom.right.is_symbolic()) return false;
  // d * (x // d) is between x - d + 1 and x, and a multiple of d above -d is not negative.
  const Size& d = atom.right;
  return never_negative(rest * d + (scale < 0 ? atom.left : atom.left - d + 1) * scale + d - 1,
                        depth);
}

}  // namespace

Interval interval_of(const Size& size) {
  if (!size.is_symbolic()) return {size.concrete(), size.concrete()};
  bool has_lower = true;
  bool has_upper = true;
  WideInterval sum{0, 0};
  for (const Term& term : SizeExpression::of(size).terms) {
    Interval part = narrow(term.coefficient, term.coefficient);
    for (const Ref<Atom>& factor : term.factors) {
      part = at_corners(product, widen(part), widen(factor->interval));
    }
    has_lower = has_lower && part.lower != INT64_MIN;
    has_upper = has_upper && part.upper != INT64_MAX;
    sum = {sum.lower + part.lower, sum.upper + part.upper};
  }
  return narrow(has_lower ? sum.lower : -kInfinity, has_upper ? sum.upper : kInfinity);
}

Interval interval_of(AtomOp op, const Size& a, const Size& b) {
  const WideInterval x = widen(interval_of(a));
  const WideInterval y = widen(interval_of(b));
  if (op == AtomOp::kMin) return narrow(std::min(x.lower, y.lower), std::min(x.upper, y.upper));
  if (op == AtomOp::kMax) return narrow(std::max(x.lower, y.lower), std::max(x.upper, y.upper));
  if (op == AtomOp::kBroadcast)
    return narrow(std::min(x.lower, y.lower), std::max(x.upper, y.upper));
  if (op == AtomOp::kFloorDiv) return interval_of_quotient(x, y);
  const Wide upper = std::max<Wide>(y.upper - 1, 0);
  return narrow(std::min<Wide>(y.lower + 1, 0), x.lower >= 0 ? std::min(upper, x.upper) : upper);
}

bool is_never_negative(const Size& size) { return never_negative(size, kDeepestProof); }

}  // namespace taper::detail
