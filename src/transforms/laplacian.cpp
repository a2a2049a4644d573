// A wrapper holds a value x, its derivative G[d] along each direction d, and its Laplacian L. For
// y = p(x),
//
//   G_y[d] = p'(x) G[d]        L_y = p'(x) L + the sum over d of p''(x) (G[d], G[d])
//
// Both derivatives come from the primitive's own rule. The last term is zero for a linear
// primitive, and for an elementwise one it is p''(x) times the sum of the squares of G.
#include "transforms/laplacian.h"

#include <algorithm>

#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"
#include "primitives/window.h"
#include "transforms/batch.h"
#include "transforms/call.h"
#include "transforms/forward.h"

namespace taper::detail {
namespace {

class Curved final : public Wrapper {
 public:
  Curved(Ref<Interpreter> interpreter, const Value& primal, Value gradient, Value laplacian)
      : Wrapper(std::move(interpreter), primal, primal.layout()),
        gradient(std::move(gradient)),
        laplacian(std::move(laplacian)) {}
  Value rewrap(Value other) const override {
    return Value(make_ref<Curved>(interpreter, other, gradient, laplacian));
  }

  const Value gradient, laplacian;
};

// Some values, taken apart. What is undefined is zero.
struct Parts {
  Values primals, gradients = {}, laplacians = {};
};

bool any_defined(Inputs values) {
  return std::ranges::any_of(values, [](const Value& x) { return static_cast<bool>(x); });
}

Values examples(const BatchScope& scope, Inputs batches) {
  Values values;
  for (const Value& batch : batches) values.push_back(batch ? scope.input(batch) : Value());
  return values;
}

// One application of a primitive, whose derivatives are wanted.
class Application {
 public:
  Application(const Primitive& primitive, const Attrs& attrs, const Parts& inputs, Inputs outputs,
              const Size& directions)
      : primitive_(primitive), attrs_(attrs), in_(inputs), outputs_(outputs), count_(directions) {
    for (const Value& gradient : inputs.gradients) needs_.push_back(static_cast<bool>(gradient));
  }

  Parts results() const {
    Parts out{{outputs_.begin(), outputs_.end()}};
    {
      const BatchScope scope(count_, Randomness::kSame);
      for (const Value& pushed : push(in_.primals, outputs_, examples(scope, in_.gradients)))
        out.gradients.push_back(pushed ? scope.output(pushed) : Value());
    }
    if (any_defined(in_.laplacians)) out.laplacians = push(in_.primals, outputs_, in_.laplacians);
    out.laplacians.resize(outputs_.size());
    if (!any_defined(out.gradients)) return out;
    const Values bent = second_order(out.gradients);
    for (std::size_t i = 0; i < bent.size(); ++i)
      out.laplacians[i] = prim::add_defined(out.laplacians[i], bent[i]);
    return out;
  }

 private:
  Values push(Inputs inputs, Inputs outputs, Inputs tangents) const {
    Values pushed = primitive_.jvp(ValueSite(inputs, outputs, attrs_, needs_), tangents);
    pushed.resize(outputs.size());
    const Callable* callable = callable_of(primitive_, attrs_);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const bool has_tangent = pushed[i] && is_inexact(outputs[i].dtype()) &&
                               (!callable || callable->is_differentiable(i));
      pushed[i] = has_tangent ? fit_tangent(pushed[i], outputs[i].type(), "laplacian") : Value();
    }
    return pushed;
  }

  // p''(x) (along, across). The outputs change by `pushed` along `along`.
  Values bend(Inputs along, Inputs pushed, Inputs across) const {
    ForwardScope scope;
    Values inputs, outputs, bent;
    for (std::size_t i = 0; i < along.size(); ++i)
      inputs.push_back(scope.input(in_.primals[i], along[i]));
    for (std::size_t i = 0; i < pushed.size(); ++i)
      outputs.push_back(scope.input(outputs_[i], pushed[i]));
    for (const Value& slope : push(inputs, outputs, across))
      bent.push_back(slope ? scope.tangent(slope) : Value());
    return bent;
  }

  Values second_order(Inputs gradients) const {
    if (dynamic_cast<const prim::Linear*>(&primitive_)) return {};
    const bool has_one_input = std::ranges::count(needs_, true) == 1;
    if (primitive_is_product()) return has_one_input ? Values() : Values{cross_term()};
    if (has_one_input && dynamic_cast<const prim::Elementwise*>(&primitive_))
      return elementwise_term(needs_.index_of(true));
    Values bent;
    {
      const BatchScope scope(count_, Randomness::kSame);
      const Values along = examples(scope, in_.gradients);
      for (const Value& each : bend(along, examples(scope, gradients), along))
        bent.push_back(each ? scope.output(each) : Value());
    }
    for (Value& each : bent) each = each ? prim::sum(each, {0}) : each;
    return bent;
  }

  bool primitive_is_product() const {
    return prim::op_of(primitive_) == Op::kMul || dynamic_cast<const prim::Bilinear*>(&primitive_);
  }

  Value cross_term() const {
    Value products;
    {
      const BatchScope scope(count_, Randomness::kSame);
      products = scope.output(bind(primitive_, examples(scope, in_.gradients), attrs_)[0]);
    }
    return prim::sum(products, {0}) * 2;
  }

  Values elementwise_term(std::size_t input) const {
    const Value& gradient = in_.gradients[input];
    Values ones(needs_.size(), Value()), squares = ones;
    ones[input] = prim::broadcast(prim::full({{}, gradient.dtype(), gradient.device()}, 1),
                                  in_.primals[input].shape());
    squares[input] = prim::sum(gradient * gradient, {0});
    return bend(ones, push(in_.primals, outputs_, ones), squares);
  }

  const Primitive& primitive_;
  const Attrs& attrs_;
  const Parts& in_;
  const Inputs outputs_;
  const Size& count_;
  Mask needs_;
};

// A loop or a branch has no rule on tangents alone. It runs in forward mode twice over, with an
// equal share of L as the second derivative along each direction.
Parts through_bodies(const Primitive& primitive, const Attrs& attrs, const Parts& in,
                     const Size& directions) {
  Parts out;
  {
    const BatchScope batch(directions, Randomness::kSame);
    Values inputs, slopes = examples(batch, in.gradients), results, pushed;
    ForwardScope outer;
    for (std::size_t i = 0; i < slopes.size(); ++i) {
      inputs.push_back(outer.input(in.primals[i], slopes[i]));
      const Value& total = in.laplacians[i];
      if (!total) continue;
      const Value count =
          prim::size_value(directions, compute_dtype(total.dtype()), total.device());
      slopes[i] = outer.input(slopes[i], total / count);
    }
    {
      ForwardScope inner;
      for (std::size_t i = 0; i < slopes.size(); ++i) inputs[i] = inner.input(inputs[i], slopes[i]);
      for (const Value& result : bind(primitive, inputs, attrs))
        results.push_back(inner.primal(result)), pushed.push_back(inner.tangent(result));
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Value primal = outer.primal(results[i]);
      const Value bent = pushed[i] ? outer.tangent(pushed[i]) : Value();
      // A loop's rule may map more of its results than differ.
      out.primals.push_back(batch.is_mapped(primal) ? prim::select(batch.output(primal), 0, 0)
                                                    : batch.unmapped(primal));
      out.gradients.push_back(pushed[i] ? batch.output(outer.primal(pushed[i])) : Value());
      out.laplacians.push_back(bent ? prim::sum(batch.output(bent), {0}) : Value());
    }
  }
  return out;
}

class ForwardLaplacian final : public Interpreter {
 public:
  ForwardLaplacian(int64_t level, Size directions)
      : Interpreter(Kind::kForward, level), directions_(std::move(directions)) {}

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    const Callable* callable = callable_of(primitive, attrs);
    if (callable && !callable->has_derivative()) return callable->body(inputs);
    Parts in;
    for (const Value& input : inputs) {
      const auto* curved = owns(input) ? static_cast<const Curved*>(input.wrapper()) : nullptr;
      in.primals.push_back(curved ? curved->inner : input);
      in.gradients.push_back(curved ? curved->gradient : Value());
      in.laplacians.push_back(curved ? curved->laplacian : Value());
    }
    if (primitive.higher_order()) return wrap(through_bodies(primitive, attrs, in, directions_));
    Values outputs = bind(primitive, in.primals, attrs);
    for (const Value& output : outputs) check_not_captured(*this, output, primitive, attrs);
    const auto varies = [](const Value& output) { return is_inexact(output.dtype()); };
    if (!primitive.is_differentiable() || std::ranges::none_of(outputs, varies)) return outputs;
    return wrap(Application(primitive, attrs, in, outputs, directions_).results());
  }

  Values wrap(const Parts& parts) {
    Values values = parts.primals;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!parts.gradients[i]) continue;
      values[i] = Value(make_ref<Curved>(Ref<Interpreter>::share(this), values[i],
                                         parts.gradients[i], parts.laplacians[i]));
    }
    return values;
  }

 private:
  const Size directions_;
};

}  // namespace

LaplacianScope::LaplacianScope(Size directions)
    : TransformScope(make_ref<ForwardLaplacian>(next_level(), std::move(directions))) {}

Value LaplacianScope::input(const Value& primal, const Value& gradient) const {
  return static_cast<ForwardLaplacian&>(interpreter())
      .wrap({{without_closed_wrappers(primal)}, {gradient}, {Value()}})[0];
}

Value LaplacianScope::primal(const Value& output) const {
  const Value& value = leaving(output);
  return interpreter().owns(value) ? value.wrapper()->inner : value;
}

Value LaplacianScope::laplacian(const Value& output) const {
  const Value& value = leaving(output);
  return interpreter().owns(value) ? static_cast<const Curved*>(value.wrapper())->laplacian
                                   : Value();
}

}  // namespace taper::detail
