#include "core/size_expression.h"

#include <algorithm>

#include "core/thread_state.h"

namespace taper::detail {
namespace {

int compare(const Size& a, const Size& b);

template <class T>
int compare_numbers(T a, T b) {
  return a < b ? -1 : (a > b ? 1 : 0);
}

int compare(const Atom& a, const Atom& b) {
  if (&a == &b) return 0;
  if (!a.op && !b.op) return compare_numbers(a.symbols[0]->id, b.symbols[0]->id);
  if (a.op != b.op) return a.op < b.op ? -1 : 1;
  const int left = compare(a.left, b.left);
  return left != 0 ? left : compare(a.right, b.right);
}

// Graded lexicographic order, which multiplication preserves and so division can rely on.
int compare_factors(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size() ? -1 : 1;
  for (std::size_t i = 0; i < a.factors.size(); ++i) {
    if (const int order = compare(*a.factors[i], *b.factors[i])) return order;
  }
  return 0;
}

int compare(const Size& a, const Size& b) {
  if (a.is_symbolic() != b.is_symbolic()) return a.is_symbolic() ? -1 : 1;
  if (!a.is_symbolic()) return compare_numbers(a.concrete(), b.concrete());
  const Polynomial& x = SizeExpression::of(a).terms;
  const Polynomial& y = SizeExpression::of(b).terms;
  if (&x == &y) return 0;
  for (std::size_t i = 0; i < std::min(x.size(), y.size()); ++i) {
    if (const int order = compare_factors(x[i], y[i])) return order;
    if (const int order = compare_numbers(x[i].coefficient, y[i].coefficient)) return order;
  }
  return compare_numbers(x.size(), y.size());
}

int64_t checked(__int128 value) {
  if (value > INT64_MAX || value <= -(__int128{1} << 62)) {
    fail("size", "the result of this arithmetic on sizes would overflow 64 bits");
  }
  return static_cast<int64_t>(value);
}

void accumulate(Polynomial& sum, Term term) {
  if (term.coefficient == 0) return;
  auto place = sum.begin();
  while (place != sum.end() && compare_factors(*place, term) < 0) ++place;
  if (place == sum.end() || compare_factors(*place, term) != 0) {
    sum.insert(place, std::move(term));
    return;
  }
  place->coefficient = checked(__int128{place->coefficient} + term.coefficient);
  if (place->coefficient == 0) sum.erase(place);
}

void accumulate_product(Polynomial& sum, const Polynomial& terms, const Term& scale) {
  for (Term term : terms) {
    term.coefficient = checked(__int128{term.coefficient} * scale.coefficient);
    for (const Ref<Atom>& factor : scale.factors) {
      auto place = term.factors.begin();
      while (place != term.factors.end() && compare(**place, *factor) < 0) ++place;
      term.factors.insert(place, factor);
    }
    accumulate(sum, std::move(term));
  }
}

std::optional<Term> divide_term(Term term, const Term& divisor) {
  if (term.coefficient % divisor.coefficient != 0) return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const Ref<Atom>& factor : divisor.factors) {
    auto place = term.factors.begin();
    while (place != term.factors.end() && compare(**place, *factor) != 0) ++place;
    if (place == term.factors.end()) return std::nullopt;
    term.factors.erase(place);
  }
  return term;
}

int64_t floor_divide(int64_t x, int64_t y) { return x / y - (x % y != 0 && (x < 0) != (y < 0)); }

// Long division: a = quotient * b + rest, whatever the symbols' values.
std::pair<Size, Size> long_division(const Size& a, const Size& b) {
  const Polynomial divisor = polynomial_of(b);
  Polynomial todo = polynomial_of(a);
  Polynomial quotient;
  Polynomial rest;
  while (!todo.empty()) {
    std::optional<Term> part = divide_term(todo[0], divisor[0]);
    if (!part && todo[0].factors.empty() && !b.is_symbolic()) {
      const int64_t whole = floor_divide(todo[0].coefficient, b.concrete());
      if (whole != 0) part = Term{whole, {}};
    }
    if (part) {
      accumulate_product(todo, divisor, {-part->coefficient, part->factors});
      accumulate(quotient, std::move(*part));
    } else {
      accumulate(rest, std::move(todo[0]));
      todo.erase(todo.begin());
    }
  }
  return {size_of(std::move(quotient)), size_of(std::move(rest))};
}

void merge_symbols(SmallVector<Symbol*, 2>& into, const SmallVector<Symbol*, 2>& more) {
  for (Symbol* symbol : more) {
    std::size_t place = 0;
    while (place < into.size() && into[place]->id < symbol->id) ++place;
    if (place == into.size() || into[place] != symbol) into.insert_at(place, symbol);
  }
}

Size make_atom(AtomOp op, const Size& a, const Size& b) {
  if (!a.is_symbolic() && !b.is_symbolic()) return combine(op, a, b);
  const Interval interval = interval_of(op, a, b);
  if (interval.lower == interval.upper) return interval.lower;
  const auto atom = make_ref<Atom>();
  atom->op = op;
  atom->left = a;
  atom->right = b;
  atom->interval = interval;
  for (const Size* operand : {&a, &b}) {
    if (operand->is_symbolic()) merge_symbols(atom->symbols, SizeExpression::of(*operand).symbols);
  }
  return size_of(*atom);
}

Size divide(AtomOp op, const Size& a, const Size& b) {
  if (b.is(0)) fail("size", "division of ", a, " by zero");
  const bool wants_quotient = op == AtomOp::kFloorDiv;
  if (!a.is_symbolic() && !b.is_symbolic()) {
    const int64_t quotient = floor_divide(a.concrete(), b.concrete());
    return wants_quotient ? quotient : checked(a.concrete() - __int128{quotient} * b.concrete());
  }
  const auto [quotient, rest] = long_division(a, b);
  if (rest.is(0) || (is_never_negative(rest) && is_never_negative(b - rest - 1))) {
    return wants_quotient ? quotient : rest;
  }
  if (!wants_quotient) return make_atom(op, rest, b);
  // (x // c) // d is x // (c * d) for positive c and d.
  const Atom* inner = as_atom(rest);
  if (inner && inner->op == op && inner->right.lower() > 0 && b.lower() > 0) {
    return quotient + inner->left / (inner->right * b);
  }
  return quotient + make_atom(op, rest, b);
}

Size extreme(AtomOp op, const Size& a, const Size& b) {
  const bool is_min = op == AtomOp::kMin;
  if (is_never_negative(b - a)) return is_min ? a : b;
  if (is_never_negative(a - b)) return is_min ? b : a;
  return compare(a, b) < 0 ? make_atom(op, a, b) : make_atom(op, b, a);
}

// Atoms share operands, so each is rebuilt once.
struct SymbolMapper {
  const std::function<Size(Symbol&)>& replace;
  SmallVector<std::pair<const Atom*, Size>, 4> done = {};

  Size map(Atom& atom) {
    if (!atom.op) return replace(static_cast<Symbol&>(atom));
    for (const auto& [earlier, result] : done) {
      if (earlier == &atom) return result;
    }
    done.push_back({&atom, combine(*atom.op, map(atom.left), map(atom.right))});
    return done.back().second;
  }

  Size map(const Size& size) {
    if (!size.is_symbolic()) return size;
    if (Atom* atom = as_atom(size)) return map(*atom);
    Size sum = 0;
    for (const Term& term : SizeExpression::of(size).terms) {
      Size product = term.coefficient;
      for (const Ref<Atom>& factor : term.factors) product *= map(*factor);
      sum += product;
    }
    return sum;
  }
};

}  // namespace

SizeExpression::SizeExpression(Polynomial sorted) : terms(std::move(sorted)) {
  for (const Term& term : terms) {
    for (const Ref<Atom>& factor : term.factors) merge_symbols(symbols, factor->symbols);
  }
}

Polynomial polynomial_of(const Size& size) {
  if (size.is_symbolic()) return SizeExpression::of(size).terms;
  return size.is(0) ? Polynomial() : Polynomial{{size.concrete(), {}}};
}

Size size_of(Polynomial terms) {
  if (terms.empty()) return 0;
  if (terms[0].factors.empty()) return terms[0].coefficient;
  return Size(Ref<const SizeExpression>(make_ref<SizeExpression>(std::move(terms))));
}

Size size_of(Atom& atom) { return size_of(Polynomial{{1, {Ref<Atom>::share(&atom)}}}); }

Atom* as_atom(const Size& size) {
  if (!size.is_symbolic()) return nullptr;
  const Polynomial& terms = SizeExpression::of(size).terms;
  const bool alone = terms.size() == 1 && terms[0].coefficient == 1 && terms[0].factors.size() == 1;
  return alone ? terms[0].factors[0].get() : nullptr;
}

bool same_form(const Size& a, const Size& b) { return compare(a, b) == 0; }

bool form_precedes(const Size& a, const Size& b) { return compare(a, b) < 0; }

Size map_symbols(const Size& size, const std::function<Size(Symbol&)>& replace) {
  return SymbolMapper{replace}.map(size);
}

Size simplified(const Size& size) {
  if (!size.is_symbolic()) return size;
  // A symbol that is bound to itself stays, or else rebuilding the size would never end.
  const auto ambient = [](const Symbol& symbol) -> const Size* {
    const SizeBindings* sizes = thread_state().ambient_sizes;
    const Size* bound = sizes ? sizes->find(symbol.id) : nullptr;
    return bound && symbol_id(*bound) != symbol.id ? bound : nullptr;
  };
  for (const Symbol* symbol : SizeExpression::of(size).symbols) {
    if (!symbol->replacement && !ambient(*symbol)) continue;
    return map_symbols(size, [&](Symbol& each) {
      if (const Size* bound = ambient(each)) return *bound;
      return each.replacement ? simplified(*each.replacement) : size_of(each);
    });
  }
  return size;
}

Size combine(AtomOp op, const Size& left, const Size& right) {
  const Size a = simplified(left);
  const Size b = simplified(right);
  if (op == AtomOp::kFloorDiv || op == AtomOp::kMod) return divide(op, a, b);
  if (op == AtomOp::kMin || op == AtomOp::kMax) return extreme(op, a, b);
  if (a.is(1)) return b;
  if (b.is(1) || a.lower() > 1 || a.upper() < 1 || same_form(a, b)) return a;
  return make_atom(op, a, b);
}

Size combine_sizes(SizeOp op, const Size& left, const Size& right) {
  if (op == SizeOp::kFloorDiv) return combine(AtomOp::kFloorDiv, left, right);
  if (op == SizeOp::kMod) return combine(AtomOp::kMod, left, right);
  if (op == SizeOp::kMin) return combine(AtomOp::kMin, left, right);
  if (op == SizeOp::kMax) return combine(AtomOp::kMax, left, right);
  const Size a = simplified(left);
  const Size b = simplified(right);
  const int64_t neutral = op == SizeOp::kMul ? 1 : 0;
  if (b.is(neutral)) return a;
  if (a.is(neutral) && op != SizeOp::kSub) return b;
  Polynomial result;
  if (op == SizeOp::kMul) {
    const Polynomial terms = polynomial_of(a);
    for (const Term& scale : polynomial_of(b)) accumulate_product(result, terms, scale);
  } else {
    result = polynomial_of(a);
    accumulate_product(result, polynomial_of(b), {op == SizeOp::kAdd ? 1 : -1, {}});
  }
  return size_of(std::move(result));
}

}  // namespace taper::detail
