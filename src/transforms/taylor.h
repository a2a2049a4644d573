// Taylor mode. Its wrapper pairs a value with the terms of a power series in one variable t:
//
//   x(t) = primal + terms[0] t + terms[1] t^2 + ...
//
// The terms are derivatives divided by factorials. One that is undefined is zero.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "transforms/scope.h"

namespace taper::detail {

struct Jet {
  Value primal;
  /// Empty for a constant.
  Values terms = {};
};
using Jets = std::vector<Jet>;

class Taylor final : public Interpreter {
 public:
  /// Gives the outputs' terms up to `order` from the inputs'.
  using Rule = std::function<Jets(const Jets& inputs, int64_t order)>;

  Taylor(int64_t level, int64_t order);
  ~Taylor() override;

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override;
  /// Applies an operation that finds all of its terms together, as a loop does.
  Values apply(const Rule& rule, Inputs inputs);

  Value wrap(const Jet& jet);
  Jet unwrap(const Value& value) { return truncated(value, order_); }

 private:
  struct Step;
  struct Workspace;
  class Expansion;

  Jet truncated(const Value& value, int64_t order);
  /// The coefficient of t^k, which is computed now if need be.
  Value term(const Value& value, int64_t k);
  Value derivative(const Value& value);
  Step& add_step(const Primitive* primitive, Inputs inputs, const Attrs& attrs, Inputs primals);
  void advance(Step& step);
  Values next_terms(Step& step, int64_t k);
  Value product_term(const Step& step, int64_t k);
  Value quotient_term(const Step& step, int64_t k);
  Value solution_term(const Step& step, std::size_t linear, int64_t k);
  Values slopes(const Step& step);

  const int64_t order_;
  /// Null except while a primitive of the user's function is being expanded.
  std::unique_ptr<Workspace> workspace_;
};

/// One Taylor-mode transform.
class TaylorScope : public TransformScope {
 public:
  explicit TaylorScope(int64_t order) : TransformScope(make_ref<Taylor>(next_level(), order)) {}

  Value input(const Jet& jet) const;
  Jet output(const Value& value) const { return taylor().unwrap(leaving(value)); }

 private:
  Taylor& taylor() const { return static_cast<Taylor&>(interpreter()); }
};

}  // namespace taper::detail
