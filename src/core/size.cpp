#include <algorithm>
#include <atomic>

#include "core/size_expression.h"
#include "core/thread_state.h"

namespace taper {
namespace detail {
namespace {

using Symbols = SmallVector<Symbol*, 2>;

Symbols symbols_of(const Size& size) {
  return size.is_symbolic() ? SizeExpression::of(size).symbols : Symbols();
}

Symbol* as_symbol(const Size& size) {
  Atom* atom = as_atom(size);
  return atom && !atom->op ? static_cast<Symbol*>(atom) : nullptr;
}

Ref<Symbol> new_symbol(const Interval& interval) {
  static std::atomic<int64_t> count = 0;
  auto symbol = make_ref<Symbol>();
  symbol->id = count++;
  symbol->interval = interval;
  symbol->symbols = {symbol.get()};
  if (const SizeObserver* observer = thread_state().size_observer) symbol->link = observer->link();
  return symbol;
}

// Conditions are judged by right - left.
Size slack(const SizeCondition& condition) { return simplified(condition.right - condition.left); }

std::optional<bool> known_outcome(SizeCondition::Kind kind, const Size& gap) {
  if (!gap.is_symbolic()) return SizeCondition::holds(kind, 0, gap.concrete());
  if (is_never_negative(-gap - 1)) return kind == SizeCondition::kNotEqual;
  if (is_never_negative(kind == SizeCondition::kAtMost ? gap : gap - 1)) {
    return kind != SizeCondition::kEqual;
  }
  if (kind != SizeCondition::kAtMost && interval_of(gap).lower == interval_of(gap).upper) {
    return kind == SizeCondition::kEqual;
  }
  return std::nullopt;
}

// Uses a condition that holds from now on to narrow or replace its newest symbol.
void learn(SizeCondition::Kind kind, const Size& gap) {
  Symbol& symbol = *symbols_of(gap).back();
  int64_t scale = 0;
  for (const Term& term : SizeExpression::of(gap).terms) {
    if (term.factors.size() == 1 && term.factors[0].get() == &symbol) scale = term.coefficient;
  }
  const Size rest = gap - size_of(symbol) * scale;
  if (symbols_of(rest).contains(&symbol)) return;
  Interval& interval = symbol.interval;
  if (kind == SizeCondition::kAtMost) {
    if (rest.is_symbolic()) return;
    if (scale > 0) interval.lower = std::max(interval.lower, -(rest / scale).concrete());
    if (scale < 0) interval.upper = std::min(interval.upper, (rest / -scale).concrete());
    return;
  }
  if (!(rest % scale).is(0)) return;
  const Size solution = -rest / scale;
  if (kind == SizeCondition::kNotEqual) {
    if (solution.is(interval.lower)) ++interval.lower;
    if (solution.is(interval.upper)) --interval.upper;
    return;
  }
  if (Symbol* older = as_symbol(solution)) {
    older->interval = {std::max(older->interval.lower, interval.lower),
                       std::min(older->interval.upper, interval.upper)};
  }
  symbol.replacement = solution;
}

int64_t computed_value(const Size& size) {
  for (Symbol* symbol : symbols_of(size)) {
    if (!symbol->value && symbol->observer()) symbol->observer()->resolve(size_of(*symbol));
    if (symbol->value) continue;
    const char* op = thread_state().operator_name;
    fail(op ? op : "size", "needs the value of a size (", size_of(*symbol), ") that depends on ",
         "data, and this tensor has no data. Name the dimension, or use an operator that does not ",
         "branch on the size");
  }
  return *present_value(size);
}

void report_guard(const SizeCondition& condition) {
  const Size gap = slack(condition);
  if (!gap.is_symbolic()) return;
  if (SizeObserver* observer = symbols_of(gap).back()->observer()) observer->guard(condition);
  // What the data happened to be this time must not end up in the shapes of later operations.
  if (!gap.is_data_dependent()) learn(condition.kind, gap);
}

bool decide(const SizeCondition& condition) {
  const Size gap = slack(condition);
  if (const auto known = known_outcome(condition.kind, gap)) return *known;
  const bool holds = SizeCondition::holds(condition.kind, 0, computed_value(gap));
  if (holds) {
    report_guard(condition);
  } else if (condition.kind == SizeCondition::kEqual) {
    report_guard({SizeCondition::kNotEqual, condition.left, condition.right});
  } else {
    report_guard({SizeCondition::kAtMost, condition.right + 1, condition.left});
  }
  return holds;
}

bool require(SizeCondition::Kind kind, const Size& a, const Size& b, Piece op) {
  const SizeCondition condition{kind, simplified(a), simplified(b)};
  const Size gap = slack(condition);
  if (!gap.is_data_dependent()) return decide(condition);
  if (const auto known = known_outcome(kind, gap)) return *known;
  const std::optional<int64_t> value = present_value(gap);
  if (value && !SizeCondition::holds(kind, 0, *value)) return decide(condition);
  if (SizeObserver* observer = symbols_of(gap).back()->observer()) {
    observer->defer(condition, op.text());
  }
  const Symbols symbols = symbols_of(gap);
  const auto trusts = [](const Symbol* symbol) { return symbol->trusts_deferred_checks; };
  if (value || std::all_of(symbols.begin(), symbols.end(), trusts)) learn(kind, gap);
  return true;
}

std::string formula(const Size& size);

std::string formula(const Atom& atom, bool alone) {
  if (!atom.op) return static_cast<const Symbol&>(atom).name;
  if (atom.op != AtomOp::kFloorDiv && atom.op != AtomOp::kMod) {
    const char* name =
        atom.op == AtomOp::kMin ? "min" : (atom.op == AtomOp::kMax ? "max" : "broadcast");
    return text(name, "(", formula(atom.left), ", ", formula(atom.right), ")");
  }
  const auto operand = [](const Size& size) {
    return !size.is_symbolic() || as_symbol(size) ? formula(size) : text("(", formula(size), ")");
  };
  const std::string bare =
      text(operand(atom.left), atom.op == AtomOp::kMod ? "%" : "//", operand(atom.right));
  return alone ? bare : text("(", bare, ")");
}

std::string formula(const Size& size) {
  if (!size.is_symbolic()) return std::to_string(size.concrete());
  std::string result;
  for (const Term& term : SizeExpression::of(size).terms) {
    const bool negative = term.coefficient < 0;
    const int64_t magnitude = std::abs(term.coefficient);
    const bool alone = term.factors.size() == 1 && magnitude == 1 && !(negative && result.empty());
    result += result.empty() ? (negative ? "-" : "") : (negative ? " - " : " + ");
    std::string product = magnitude != 1 || term.factors.empty() ? std::to_string(magnitude) : "";
    for (const Ref<Atom>& factor : term.factors) {
      product += (product.empty() ? "" : "*") + formula(*factor, alone);
    }
    result += product;
  }
  return result;
}

Size at_bounds(const Size& size) {
  return map_symbols(size, [](Symbol& symbol) {
    return symbol.bound ? at_bounds(*symbol.bound) : size_of(symbol);
  });
}

// Whether it grows with each of its symbols, so that it is largest at their bounds.
bool is_increasing(const Size& size) {
  for (const Term& term : polynomial_of(size)) {
    for (const Ref<Atom>& factor : term.factors) {
      if (term.coefficient < 0 || factor->op) return false;
      const std::optional<Size>& bound = static_cast<const Symbol&>(*factor).bound;
      if (bound && !is_increasing(*bound)) return false;
    }
  }
  return true;
}

}  // namespace

SizeObserver::SizeObserver() : link_(make_ref<Link>()) { link_->observer = this; }

Size input_size(std::string name, int64_t example, int64_t lower, int64_t upper) {
  if (example < lower || example > upper) {
    fail<ValueError>("size", "the example ", example, " of ", name, " is outside its bounds [",
                     lower, ", ", upper, "]");
  }
  const Ref<Symbol> symbol = new_symbol({lower, upper});
  symbol->name = std::move(name);
  symbol->value = example;
  return size_of(*symbol);
}

Size data_dependent_size(const Size& upper) {
  const Ref<Symbol> symbol = new_symbol({0, upper.upper()});
  symbol->bound = simplified(upper);
  return size_of(*symbol);
}

void set_symbol_value(const Size& symbol, int64_t value) { as_symbol(symbol)->value = value; }

void assume_nothing_about(const Size& symbol) {
  if (Symbol* found = as_symbol(symbol)) found->trusts_deferred_checks = false;
}

std::optional<int64_t> present_value(const Size& size) {
  if (!size.is_symbolic()) return size.concrete();
  for (const Symbol* symbol : SizeExpression::of(size).symbols) {
    if (!symbol->value) return std::nullopt;
  }
  return map_symbols(size, [](Symbol& symbol) { return Size(*symbol.value); }).concrete();
}

int64_t symbol_id(const Size& size) {
  const Symbol* symbol = as_symbol(size);
  return symbol ? symbol->id : -1;
}

void collect_symbols(const Size& size, std::vector<Size>& symbols) {
  for (Symbol* symbol : symbols_of(size)) {
    const auto is_it = [&](const Size& known) { return as_symbol(known) == symbol; };
    if (std::none_of(symbols.rbegin(), symbols.rend(), is_it)) symbols.push_back(size_of(*symbol));
  }
}

// The entries are in the order of their ids.
void SizeBindings::bind(const Size& symbol, Size value) {
  const int64_t id = symbol_id(symbol);
  const auto is_no_later = [&](const auto& entry) { return entry.first <= id; };
  const auto place = std::partition_point(entries_.begin(), entries_.end(), is_no_later);
  entries_.insert_at(place - entries_.begin(), {id, std::move(value)});
}

void SizeBindings::bind_through(const SizeBindings& outer, const SizeBindings& inner) {
  const std::size_t known = entries_.size();
  decltype(entries_) added;
  for (const auto& [id, value] : outer.entries_) {
    if (!find(id)) added.push_back({id, inner.substitute(value)});
  }
  entries_.append(added);
  std::inplace_merge(entries_.begin(), entries_.begin() + known, entries_.end(),
                     [](const auto& a, const auto& b) { return a.first < b.first; });
}

const Size* SizeBindings::find(int64_t id) const {
  const auto is_earlier = [&](const auto& entry) { return entry.first < id; };
  const auto place = std::partition_point(entries_.begin(), entries_.end(), is_earlier);
  return place != entries_.end() && place->first == id ? &place->second : nullptr;
}

bool SizeBindings::covers(const Size& size) const {
  const Symbols symbols = symbols_of(size);
  return std::all_of(symbols.begin(), symbols.end(), [&](Symbol* each) { return find(each->id); });
}

Size SizeBindings::rebuild(const Size& size) const {
  return map_symbols(size, [&](Symbol& symbol) {
    const Size* value = find(symbol.id);
    return value ? *value : size_of(symbol);
  });
}

Shape SizeBindings::substitute(const Shape& shape) const {
  Shape result;
  for (const Size& size : shape) result.push_back(substitute(size));
  return result;
}

bool SizeBindings::satisfies(const SizeCondition& condition) const {
  const Size left = substitute(condition.left);
  const Size right = substitute(condition.right);
  if (condition.kind == SizeCondition::kAtMost) return left <= right;
  return (left == right) == (condition.kind == SizeCondition::kEqual);
}

void encode_size(const Size& size, std::vector<Size>& symbols, CacheKey& code) {
  if (!size.is_symbolic()) return code.push_back(size.concrete());
  collect_symbols(size, symbols);
  const Polynomial& terms = SizeExpression::of(size).terms;
  code.push_back(INT64_MIN + std::ssize(terms));
  for (const Term& term : terms) {
    code.append(Ints{term.coefficient, std::ssize(term.factors)});
    for (const Ref<Atom>& factor : term.factors) {
      if (factor->op) {
        code.push_back(-static_cast<int64_t>(*factor->op));
        encode_size(factor->left, symbols, code);
        encode_size(factor->right, symbols, code);
      } else {
        const auto is_it = [&](const Size& known) { return as_atom(known) == factor.get(); };
        // The latest are the likeliest.
        code.push_back(symbols.rend() - std::find_if(symbols.rbegin(), symbols.rend(), is_it) - 1);
      }
    }
  }
}

bool decide_sizes(SizeRelation relation, const Size& a, const Size& b) {
  if (relation == SizeRelation::kEqual) return decide({SizeCondition::kEqual, a, b});
  return !decide({SizeCondition::kAtMost, b, a});
}

bool prove_sizes(SizeRelation relation, const Size& a, const Size& b) {
  if (relation == SizeRelation::kLess) return is_never_negative(simplified(b - a - 1));
  return same_form(simplified(a), simplified(b));
}

bool require_equal(const Size& a, const Size& b, Piece op) {
  if (!a.is_symbolic() && !b.is_symbolic()) return a == b;
  return require(SizeCondition::kEqual, a, b, op);
}

bool require_at_most(const Size& a, const Size& b, Piece op) {
  if (!a.is_symbolic() && !b.is_symbolic()) return a <= b;
  return require(SizeCondition::kAtMost, a, b, op);
}

void size_out_of_range(int64_t value) { fail("size", value, " is out of range"); }

std::string to_string(const SizeCondition& condition) {
  constexpr const char* kSigns[] = {" == ", " != ", " <= "};
  const auto side = [](const Size& size) {
    return size.is_data_dependent() ? text("(", size, ")") : formula(size);
  };
  return text(side(condition.left), kSigns[condition.kind], side(condition.right));
}

}  // namespace detail

Size::Size(const detail::Ref<const detail::SizeExpression>& expression)
    : word_(INT64_MIN +
            reinterpret_cast<intptr_t>(static_cast<const detail::Object*>(expression.get()))) {
  expression->retain();
}

int64_t Size::specialize() const {
  const Size size = detail::simplified(*this);
  if (size.lower() == size.upper()) return size.lower();
  const int64_t value = detail::computed_value(size);
  detail::report_guard({detail::SizeCondition::kEqual, size, value});
  return value;
}

int64_t Size::symbolic_lower() const {
  return detail::interval_of(detail::simplified(*this)).lower;
}

int64_t Size::symbolic_upper() const {
  return detail::interval_of(detail::simplified(*this)).upper;
}

int64_t Size::symbolic_estimate() const {
  // A computed value is not used: a choice that followed the data would change the program.
  static constexpr int64_t kWithoutBound = 1 << 10;
  const auto typical = [](detail::Symbol& symbol) {
    if (!symbol.bound) return Size(*symbol.value);
    const int64_t bound = symbol.bound->estimate();
    return Size(std::max<int64_t>(bound == INT64_MAX ? kWithoutBound : bound, 1));
  };
  return detail::map_symbols(detail::simplified(*this), typical).concrete();
}

bool Size::symbolic_is_data_dependent() const {
  for (const detail::Symbol* symbol : detail::SizeExpression::of(*this).symbols) {
    if (symbol->bound) return true;
  }
  return false;
}

std::string to_string(const Size& size) {
  const Size simple = detail::simplified(size);
  if (!simple.is_data_dependent()) return detail::formula(simple);
  if (detail::is_increasing(simple)) {
    bool is_bounded = true;
    for (const detail::Symbol* symbol : detail::symbols_of(simple)) {
      is_bounded = is_bounded && !(symbol->bound && symbol->bound->is(INT64_MAX));
    }
    const Size bound = is_bounded ? detail::at_bounds(simple) : Size();
    if (bound.is_symbolic()) return "<=" + detail::formula(bound);
  }
  return simple.upper() == INT64_MAX ? "?" : "<=" + std::to_string(simple.upper());
}

}  // namespace taper
