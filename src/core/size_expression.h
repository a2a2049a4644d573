// The form of a symbolic size: a polynomial with integer coefficients over atoms. An atom is a
// symbol, or a division, remainder, minimum, maximum or broadcast that does not simplify. Terms and
// factors are sorted, so equal polynomials have equal forms.
//
// Read size_expression.cpp for the algebra, size_bounds.cpp for the intervals, and size.cpp for
// comparisons, guards and deferred checks.
#pragma once

#include <functional>

#include "core/symbolic.h"

namespace taper::detail {

/// The ends of int64 stand for infinity.
struct Interval {
  int64_t lower = INT64_MIN, upper = INT64_MAX;
};

struct Symbol;

/// See size_broadcast.h for the last.
enum class AtomOp : uint8_t { kFloorDiv = 1, kMod, kMin, kMax, kBroadcast };

struct Atom : Object {
  /// Empty for a symbol.
  std::optional<AtomOp> op;
  Size left, right;
  Interval interval;
  /// The symbols in it, oldest first. The operands keep them alive.
  SmallVector<Symbol*, 2> symbols;
};

struct Symbol final : Atom {
  int64_t id = 0;
  std::string name;
  /// Set if it depends on data: it is at most this.
  std::optional<Size> bound;
  std::optional<int64_t> value;
  std::optional<Size> replacement;
  /// Whether a condition on it counts as true while its check is still to come.
  bool trusts_deferred_checks = true;
  Ref<SizeObserver::Link> link;

  SizeObserver* observer() const { return link ? link->observer : nullptr; }
};

struct Term {
  int64_t coefficient = 0;
  std::vector<Ref<Atom>> factors;
};

/// The highest degree comes first, and no coefficient is zero.
using Polynomial = std::vector<Term>;

class SizeExpression final : public Object {
 public:
  explicit SizeExpression(Polynomial terms);
  static const SizeExpression& of(const Size& size) {
    return *static_cast<const SizeExpression*>(size.object());
  }

  const Polynomial terms;
  /// The symbols in it, oldest first.
  SmallVector<Symbol*, 2> symbols;
};

/// For a data-dependent symbol that the program may go on using after a deferred check has failed.
void assume_nothing_about(const Size& symbol);

Polynomial polynomial_of(const Size& size);
Size size_of(Polynomial terms);
Size size_of(Atom& atom);
/// The atom that `size` consists of, or null.
Atom* as_atom(const Size& size);
/// Whether the two have the same form.
bool same_form(const Size& a, const Size& b);
/// An order on forms.
bool form_precedes(const Size& a, const Size& b);
Size combine(AtomOp op, const Size& left, const Size& right);
/// The size with `replace(symbol)` in place of each symbol.
Size map_symbols(const Size& size, const std::function<Size(Symbol&)>& replace);

Interval interval_of(const Size& size);
Interval interval_of(AtomOp op, const Size& a, const Size& b);
/// Whether a simplified size is at least zero for every value of its symbols. It sees more than the
/// interval does, such as that `n - min(n, 3)` is never negative.
bool is_never_negative(const Size& size);

}  // namespace taper::detail
