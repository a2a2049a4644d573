// With x_k for the coefficient of t^k, term k of y = p(x) is found in one of four ways:
//
//   linear      y_k = p(x_k)
//   bilinear    y_k = the sum over j of p(a_j, b_{k-j})
//   a solution  b y = a gives y_k = (a_k - the sum over j > 0 of b_j y_{k-j}) / b_0
//   any other   y' = jvp(x, y; x'), so y_k = jvp(x, y; x')_{k-1} / k
//
// The last runs the primitive's own derivative rule on series. Term k - 1 of its result needs only
// terms of y that are known by then, so each series in a rule is extended when it is asked for a
// term. Equal steps are shared, which ends the chain from sin to cos to sin. So a primitive costs a
// few products of series, which is quadratic in the order.
#include "transforms/taylor.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>

#include "core/symbolic.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/linalg/functions.h"
#include "primitives/linalg/solve.h"
#include "primitives/scan.h"
#include "transforms/call.h"
#include "transforms/forward.h"

namespace taper::detail {
namespace {

struct Series final : Object {
  Values terms;
  /// Adds a term. Only the series of a rule that is running have it.
  std::function<void()> extend;
};

class Truncated final : public Wrapper {
 public:
  Truncated(Ref<Interpreter> taylor, const Value& primal, Ref<Series> series)
      : Wrapper(std::move(taylor), primal, primal.layout()), series(std::move(series)) {}
  Value rewrap(Value other) const override {
    return Value(make_ref<Truncated>(interpreter, other, series));
  }

  const Ref<Series> series;
};

Series& series_of(const Value& value) {
  return *static_cast<const Truncated*>(value.wrapper())->series;
}

Value scaled(const Value& term, double factor) {
  return term && factor != 1 ? term * factor : term;
}

bool is_linear(const Primitive& primitive) {
  using enum Op;
  const std::optional<Op> op = prim::op_of(primitive);
  return op ? op == kAdd || op == kSub || op == kNeg || op == kConvert || op == kConj ||
                  op == kWhere
            : dynamic_cast<const prim::Linear*>(&primitive) != nullptr;
}

// For the solution of a linear system, which input is the right-hand side.
std::optional<std::size_t> right_hand_side(const Primitive* primitive) {
  if (primitive == &prim::kTriangularSolve || primitive == &prim::kLuSolve) return 0;
  return primitive == &prim::kRecurrence ? std::optional<std::size_t>(1) : std::nullopt;
}

// Block upper triangular matrices with A_k on diagonal k multiply as series do. The primitive's own
// rule would double the size for each order. t is scaled so that the terms add no squarings.
Jets matrix_exp_terms(const Jets& inputs, int64_t order) {
  const auto& [a, terms] = inputs[0];
  Jet result{bind_one(prim::kMatrixExp, {a})};
  if (order == 0) return {result};
  const Size& n = a.size(-1);
  Value unit = prim::full({{}, to_real(a.dtype()), a.device()}, 1);
  for (int64_t k = 1; k <= order; ++k) {
    if (!terms[k - 1]) continue;
    const Value size = prim::sum_elements(prim::magnitude(prim::stop_gradient(terms[k - 1])));
    const Value root =
        prim::apply(Op::kPow, size, prim::constant(1 / static_cast<double>(k), size));
    unit = prim::apply(Op::kMaximum, unit, root);
  }
  Values blocks{a}, powers{prim::convert(prim::per_matrix(unit), a.dtype())}, rows;
  for (const Value& term : terms) {
    blocks.push_back(term ? term / powers.back() : prim::zeros(a.type()));
    powers.push_back(powers.back() * powers[0]);
  }
  const Value first_row = prim::concat(blocks, a.rank() - 1);
  for (int64_t k = 0; k <= order; ++k)
    rows.push_back(prim::pad(prim::left(first_row, n * (order + 1 - k)), -1, n * k, 0));
  const Value all = prim::top(bind_one(prim::kMatrixExp, {prim::concat(rows, a.rank() - 2)}), n);
  for (int64_t k = 1; k <= order; ++k)
    result.terms.push_back(prim::narrow(all, -1, n * k, n) * powers[k - 1]);
  return {result};
}

bool is_negative_number(const Value& value) {
  return value.is_literal() && Scalar::load(value.bytes(), value.dtype()).to_double() < 0;
}

}  // namespace

// One application of a primitive to series or, without a primitive or a rule, a series' derivative.
struct Taylor::Step {
  const Primitive* primitive;
  Attrs attrs;
  Values inputs, outputs = {};
  Values input_primals = {}, output_primals = {};
  Mask needs = {};
  Rule rule = {};
  /// The derivatives of the outputs, once the primitive's rule has run.
  Values slopes = {};
  int64_t known = 0;
};

struct Taylor::Workspace {
  std::deque<Step> steps;
  std::map<std::vector<int64_t>, const Step*> shared;

  static std::vector<int64_t> key(int64_t id, Inputs inputs, const Attrs& attrs) {
    CacheKey code{id};
    for (const Value& input : inputs) {
      int64_t words[3] = {-1, reinterpret_cast<intptr_t>(input.impl()), 0};
      if (input.is_literal()) {
        words[0] = static_cast<int64_t>(input.dtype()), words[1] = 0;
        std::memcpy(words + 1, input.bytes(), itemsize(input.dtype()));
      }
      code.append(std::span(words));
    }
    std::vector<Size> symbols;
    attrs.encode(symbols, code);
    for (const Size& symbol : symbols) code.push_back(symbol_id(symbol));
    return {code.begin(), code.end()};
  }
};

// The outermost one owns the workspace. Its results get all their terms at once, because the
// function may go on to overwrite what they are computed from.
class Taylor::Expansion {
 public:
  explicit Expansion(Taylor& taylor) : taylor_(taylor), is_outermost_(!taylor.workspace_) {
    if (is_outermost_) taylor.workspace_ = std::make_unique<Workspace>();
  }
  Expansion(const Expansion&) = delete;
  Expansion& operator=(const Expansion&) = delete;
  ~Expansion() {
    if (!is_outermost_) return;
    for (const Step& step : taylor_.workspace_->steps) {
      for (const Value& output : step.outputs) {
        if (taylor_.owns(output)) series_of(output).extend = nullptr;
      }
    }
    taylor_.workspace_.reset();
  }

  Values results(const Step& step) const {
    if (!is_outermost_) return step.outputs;
    Values outputs;
    for (const Value& output : step.outputs)
      outputs.push_back(taylor_.wrap(taylor_.unwrap(output)));
    return outputs;
  }

 private:
  Taylor& taylor_;
  const bool is_outermost_;
};

Taylor::Taylor(int64_t level, int64_t order) : Interpreter(Kind::kForward, level), order_(order) {}
Taylor::~Taylor() = default;

Value Taylor::wrap(const Jet& jet) {
  if (std::ranges::none_of(jet.terms, [](const Value& x) { return static_cast<bool>(x); }))
    return jet.primal;
  auto series = make_ref<Series>();
  series->terms = jet.terms;
  return Value(make_ref<Truncated>(Ref<Interpreter>::share(this), jet.primal, std::move(series)));
}

Jet Taylor::truncated(const Value& value, int64_t order) {
  Jet jet{term(value, 0)};
  for (int64_t k = 1; k <= order && owns(value); ++k) jet.terms.push_back(term(value, k));
  return jet;
}

Value Taylor::term(const Value& value, int64_t k) {
  if (!owns(value)) return k == 0 ? value : Value();
  if (k == 0) return value.wrapper()->inner;
  Series& series = series_of(value);
  while (series.terms.ssize() < k) {
    if (!series.extend) fail("jet", "a custom derivative kept a tensor, which was used later");
    series.extend();
  }
  return series.terms[k - 1];
}

Taylor::Step& Taylor::add_step(const Primitive* primitive, Inputs inputs, const Attrs& attrs,
                               Inputs primals) {
  Step& step =
      workspace_->steps.emplace_back(Step{primitive, attrs, {inputs.begin(), inputs.end()}});
  for (const Value& input : inputs) {
    step.input_primals.push_back(term(input, 0));
    step.needs.push_back(owns(input));
  }
  step.output_primals.append(primals);
  const Callable* callable = primitive ? callable_of(*primitive, attrs) : nullptr;
  for (std::size_t i = 0; i < primals.size(); ++i) {
    step.outputs.push_back(primals[i]);
    if (!is_inexact(primals[i].dtype()) || (callable && !callable->is_differentiable(i))) continue;
    auto series = make_ref<Series>();
    series->extend = [this, &step] { advance(step); };
    step.outputs[i] = Value(make_ref<Truncated>(Ref<Interpreter>::share(this), primals[i], series));
  }
  return step;
}

Value Taylor::derivative(const Value& value) {
  const Step*& step = workspace_->shared[Workspace::key(-1, {&value, 1}, kNoAttrs)];
  if (!step) {
    const Value first = term(value, 1);
    step = &add_step(nullptr, {&value, 1}, kNoAttrs,
                     Values{first ? first : prim::zeros(value.type())});
  }
  return step->outputs[0];
}

Values Taylor::process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  const Callable* callable = callable_of(primitive, attrs);
  if (callable && !callable->has_derivative()) return callable->body(inputs);
  Values primals;
  for (const Value& input : inputs) primals.push_back(term(input, 0));
  if (!primitive.is_differentiable()) return bind(primitive, primals, attrs);
  if (&primitive == &prim::kMatrixExp) return apply(matrix_exp_terms, inputs);
  const Expansion expansion(*this);
  const Step*& step = workspace_->shared[Workspace::key(primitive.id(), inputs, attrs)];
  if (!step) {
    const Values outputs = bind(primitive, primals, attrs);
    for (const Value& output : outputs) check_not_captured(*this, output, primitive, attrs);
    step = &add_step(&primitive, inputs, attrs, outputs);
    // The slope of sigmoid(x) has sigmoid(-x), whose own must lead back to the first.
    if (prim::op_of(primitive) == Op::kNeg) {
      workspace_->shared[Workspace::key(primitive.id(), step->outputs, attrs)] =
          &workspace_->steps.emplace_back(Step{&primitive, attrs, step->outputs, step->inputs});
    }
  }
  return expansion.results(*step);
}

Values Taylor::apply(const Rule& rule, Inputs inputs) {
  // Inside another primitive's rule, later terms of the inputs are not known yet.
  const int64_t order = workspace_ ? 0 : order_;
  Jets jets;
  for (const Value& input : inputs) jets.push_back(truncated(input, order));
  Values outputs;
  for (const Jet& output : rule(jets, order)) outputs.push_back(wrap(output));
  if (!workspace_) return outputs;
  Step& step = add_step(nullptr, inputs, kNoAttrs, outputs);
  step.rule = rule;
  return step.outputs;
}

void Taylor::advance(Step& step) {
  Values terms = next_terms(step, step.known + 1);
  terms.resize(step.outputs.size());
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const Value& output = step.outputs[i];
    if (!owns(output)) continue;
    series_of(output).terms.push_back(terms[i] ? fit_tangent(terms[i], output.type(), "jet")
                                               : Value());
  }
  ++step.known;
}

Values Taylor::next_terms(Step& step, int64_t k) {
  Values terms;
  if (step.rule) {
    Jets jets;
    for (const Value& input : step.inputs) jets.push_back(truncated(input, k));
    for (const Jet& output : step.rule(jets, k))
      terms.push_back(output.terms.empty() ? Value() : output.terms.back());
    return terms;
  }
  const Primitive* primitive = step.primitive;
  if (!primitive) return {scaled(term(step.inputs[0], k + 1), static_cast<double>(k + 1))};
  if (is_linear(*primitive)) {
    for (const Value& input : step.inputs) terms.push_back(term(input, k));
    if (std::ranges::none_of(terms, [](const Value& x) { return static_cast<bool>(x); })) return {};
    return primitive->jvp(
        ValueSite(step.input_primals, step.output_primals, step.attrs, step.needs), terms);
  }
  if (primitive == &prim::primitive_of(Op::kMul) || dynamic_cast<const prim::Bilinear*>(primitive))
    return {product_term(step, k)};
  if (primitive == &prim::primitive_of(Op::kDiv)) return {quotient_term(step, k)};
  if (const auto linear = right_hand_side(primitive)) return {solution_term(step, *linear, k)};
  if (k == 1) step.slopes = slopes(step);
  for (const Value& slope : step.slopes)
    terms.push_back(slope ? scaled(term(slope, k - 1), 1 / static_cast<double>(k)) : Value());
  return terms;
}

Value Taylor::product_term(const Step& step, int64_t k) {
  const Value &a = step.inputs[0], &b = step.inputs[1];
  const auto product = [&](int64_t j) {
    const Value left = term(a, j), right = left ? term(b, k - j) : Value();
    return right ? bind_one(*step.primitive, {left, right}, step.attrs) : Value();
  };
  const bool is_square = a.is_same(b) && prim::op_of(*step.primitive);
  Value total;
  for (int64_t j = 0; is_square ? 2 * j < k : j <= k; ++j)
    total = prim::add_defined(total, product(j));
  if (!is_square) return total;
  return prim::add_defined(scaled(total, 2), k % 2 == 0 ? product(k / 2) : Value());
}

Value Taylor::quotient_term(const Step& step, int64_t k) {
  Value known;
  for (int64_t j = 1; j <= k; ++j) {
    const Value left = term(step.inputs[1], j), right = left ? term(step.outputs[0], k - j) : left;
    if (right) known = prim::add_defined(known, left * right);
  }
  Value rest = term(step.inputs[0], k);
  if (known) rest = rest ? rest - known : -known;
  return rest ? rest / step.input_primals[1] : rest;
}

// Its jvp solves for the change of the system times the output, which here is an earlier term.
Value Taylor::solution_term(const Step& step, std::size_t linear, int64_t k) {
  Value total;
  for (int64_t j = 1; j <= k; ++j) {
    const Value earlier = term(step.outputs[0], k - j);
    Values changes(step.inputs.size(), Value());
    changes[1 - linear] = term(step.inputs[1 - linear], j);
    if (j == k) changes[linear] = term(step.inputs[linear], k);
    if (!earlier || (!changes[0] && !changes[1])) continue;
    const ValueSite site(step.input_primals, {&earlier, 1}, step.attrs, step.needs);
    total = prim::add_defined(total, step.primitive->jvp(site, changes)[0]);
  }
  return total;
}

Values Taylor::slopes(const Step& step) {
  Values tangents;
  for (const Value& input : step.inputs)
    tangents.push_back(owns(input) ? derivative(input) : Value());
  // The usual rule would lower the exponent once for each order. It is needed only to be right at
  // 0.
  if (step.primitive == &prim::primitive_of(Op::kPow) && is_negative_number(step.inputs[1]))
    return {step.outputs[0] * (tangents[0] / step.inputs[0]) * step.inputs[1]};
  return step.primitive->jvp(ValueSite(step.inputs, step.outputs, step.attrs, step.needs),
                             tangents);
}

Value TaylorScope::input(const Jet& jet) const {
  return taylor().wrap({without_closed_wrappers(jet.primal), jet.terms});
}

}  // namespace taper::detail
