#include "transforms/call.h"

#include "core/cache.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "profiler/span.h"
#include "transforms/batch.h"
#include "transforms/engine.h"

namespace taper::detail {
namespace {

// One example's view of a site whose values are batches.
class ExampleSite final : public Site {
 public:
  ExampleSite(const Site& site, const Mask& mapped, const BatchScope& scope)
      : site_(site), mapped_(mapped), scope_(scope) {
    for (std::size_t i = 0; i < site.input_count(); ++i) {
      inputs_.push_back(site.input_type(i));
      if (mapped[i]) inputs_.back().shape.erase_at(0);
    }
    for (std::size_t i = 0; i < site.output_count(); ++i) {
      outputs_.push_back(site.output_type(i));
      outputs_.back().shape.erase_at(0);
    }
  }

  const Attrs& attrs() const override { return site_.attrs(); }
  std::size_t input_count() const override { return inputs_.size(); }
  std::size_t output_count() const override { return outputs_.size(); }
  Value input(std::size_t i) const override {
    return mapped_[i] ? scope_.input(site_.input(i)) : site_.input(i);
  }
  Value output(std::size_t i) const override { return scope_.input(site_.output(i)); }
  const Type& input_type(std::size_t i) const override { return inputs_[i]; }
  const Type& output_type(std::size_t i) const override { return outputs_[i]; }
  bool needs(std::size_t i) const override { return site_.needs(i); }

 private:
  const Site& site_;
  const Mask& mapped_;
  const BatchScope& scope_;
  std::vector<Type> inputs_, outputs_;
};

class BatchedCallable final : public Callable {
 public:
  BatchedCallable(Ref<const Callable> example, Batch batch, Randomness randomness)
      : example_(std::move(example)), batch_(std::move(batch)), randomness_(randomness) {}

  Ref<const Callable> renewed() const override {
    return make_ref<BatchedCallable>(example_->renewed(), batch_, randomness_);
  }

  const Callable* example() const { return example_.get(); }
  void before_call(Inputs inputs) const override { example_->before_call(inputs); }
  std::string describe() const override { return example_->describe(); }
  bool has_jvp() const override { return example_->has_derivative(); }
  bool has_vjp() const override { return example_->has_derivative(); }
  bool reads_input(std::size_t i) const override { return example_->reads_input(i); }
  bool reads_output(std::size_t i) const override { return example_->reads_output(i); }
  bool is_differentiable(std::size_t i) const override { return example_->is_differentiable(i); }
  bool undefined_is_unused() const override { return example_->undefined_is_unused(); }

  Values body(Inputs inputs) const override {
    const BatchScope scope(batch_.size, randomness_);
    Values outputs = example_->body(enter(scope, inputs, &batch_.mapped));
    for (Value& output : outputs) output = scope.output(output);
    return outputs;
  }

  Values jvp(const Site& site, Inputs tangents) const override {
    const BatchScope scope(batch_.size, randomness_);
    const ExampleSite example(site, batch_.mapped, scope);
    Values pushed = example_->jvp(example, enter(scope, tangents, &batch_.mapped));
    for (std::size_t i = 0; i < pushed.size(); ++i) {
      if (pushed[i])
        pushed[i] = scope.output(prim::broadcast(pushed[i], example.output_type(i).shape));
    }
    return pushed;
  }

  // The cotangent of an input that is not mapped keeps its batch axis, which the engine sums.
  Values vjp(const Site& site, Inputs cotangents) const override {
    const BatchScope scope(batch_.size, randomness_);
    const ExampleSite example(site, batch_.mapped, scope);
    Values pulled = example_->vjp(example, enter(scope, cotangents, nullptr));
    for (std::size_t i = 0; i < pulled.size(); ++i) {
      pulled[i] = pulled[i] && site.needs(i)
                      ? scope.output(fit_cotangent(pulled[i], example.input_type(i),
                                                   describe() + "Backward", i))
                      : Value();
    }
    return pulled;
  }

 private:
  static Values enter(const BatchScope& scope, Inputs values, const Mask* mapped) {
    Values examples;
    for (std::size_t i = 0; i < values.size(); ++i) {
      examples.push_back(values[i] && (!mapped || (*mapped)[i]) ? scope.input(values[i])
                                                                : values[i]);
    }
    return examples;
  }

  Ref<const Callable> example_;
  Batch batch_;
  Randomness randomness_;
};

class RuleCallable final : public Callable {
 public:
  explicit RuleCallable(CallRules rules) : rules_(std::move(rules)) {}

  std::string describe() const override { return rules_.name; }
  Values body(Inputs inputs) const override {
    Values outputs = rules_.body(inputs);
    for (Value& output : outputs) {
      if (kernel()) output = prim::contiguous(output);
    }
    return outputs;
  }
  bool has_jvp() const override { return static_cast<bool>(rules_.jvp); }
  bool has_vjp() const override { return static_cast<bool>(rules_.vjp); }
  Values jvp(const Site& site, Inputs tangents) const override {
    return rules_.jvp ? rules_.jvp(site, tangents) : Callable::jvp(site, tangents);
  }
  Values vjp(const Site& site, Inputs cotangents) const override {
    return rules_.vjp ? rules_.vjp(site, cotangents) : Callable::vjp(site, cotangents);
  }
  Values batch(Inputs inputs, const Batch& batch) const override {
    if (!rules_.accepts_leading_axes) return Callable::batch(inputs, batch);
    return call(Ref<const Callable>::share(this), prim::all_batched(inputs, batch));
  }
  bool reads_input(std::size_t i) const override { return bit(rules_.reads_inputs, i); }
  bool reads_output(std::size_t i) const override { return bit(rules_.reads_outputs, i); }
  bool is_differentiable(std::size_t i) const override { return !bit(rules_.constant_outputs, i); }
  const FusedKernel* kernel() const override {
    return rules_.kernel.tag ? &rules_.kernel : nullptr;
  }

 private:
  static bool bit(uint32_t bits, std::size_t i) {
    return (bits >> std::min<std::size_t>(i, 31) & 1) != 0;
  }

  CallRules rules_;
};

Kernel usable_kernel(const FusedKernel* fused, Inputs inputs) {
  if (!fused || thread_state().mode) return nullptr;
  if (inputs[0].dtype() != float32 && inputs[0].dtype() != float64) return nullptr;
  for (const Value& input : inputs) {
    if (!input.has_data() || input.device() != inputs[0].device() || input.numel().is(0))
      return nullptr;
  }
  return backend_for(inputs[0].device()).fused_kernel(fused->tag);
}

struct OutputTypes : Object {
  std::vector<Type> types;
  /// Those of the body, for a profile.
  int64_t flops = 0;
};

struct CountedShapes final : Mode {
  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    Values outputs = execute_without_data(primitive, inputs, attrs);
    cost += {.flops = flops_of(primitive, inputs, attrs, outputs)};
    return outputs;
  }
  profiler::Cost cost;
};

// Never destroyed: other threads may still be running at exit.
Cache<OutputTypes>& known_output_types = *new Cache<OutputTypes>;

// Runs the body's shape rules, once for each kind of input.
Ref<const OutputTypes> output_types(const Callable& callable, Inputs inputs) {
  const FusedKernel& fused = *callable.kernel();
  CacheKey key{reinterpret_cast<intptr_t>(fused.tag), std::ssize(inputs)};
  for (const Value& input : inputs) append_layout(input.layout(), key);
  std::vector<Size> symbols;
  fused.attrs.encode(symbols, key);
  if (Ref<OutputTypes> found = known_output_types.find(key)) return found;
  const auto known = make_ref<OutputTypes>();
  {
    CountedShapes mode;
    const ModeScope scope(mode);
    const ScopedValue unobserved(thread_state().primitive_observer, nullptr);
    for (const Value& output : callable.body(inputs))
      known->types.push_back({to_shape(concrete(output.shape())), output.dtype(), output.device()});
    known->flops = mode.cost.flops;
  }
  known_output_types.insert(key, known, 0);
  return known;
}

Values run_call(Inputs inputs, const Attrs& attrs) {
  const auto& callable = attrs.as<Callable>();
  const FusedKernel* fused = callable.kernel();
  const Kernel kernel = usable_kernel(fused, inputs);
  if (!kernel) return callable.body(inputs);
  Values outputs;
  const Ref<const OutputTypes> known = output_types(callable, inputs);
  Span span;
  if (is_profiling()) {
    span.open_kernel(fused->tag, inputs);
    count_work({.flops = known->flops});
  }
  for (const Type& type : known->types) {
    const int64_t bytes = numel(type.shape).concrete() * itemsize(type.dtype);
    outputs.push_back(
        Value(contiguous_layout(type), backend_for(type.device).allocate(bytes, type.device)));
  }
  const LongWork long_work(inputs[0].numel() >= 1 << 15);
  kernel({inputs, fused->attrs, outputs});
  return outputs;
}

const struct Call final : Primitive {
  using Primitive::Primitive;
  static const Callable& of(const Attrs& attrs) { return attrs.as<Callable>(); }

  // Its shape rule is its body's, so dispatch runs the body and never asks this.
  void infer(Inputs, const Attrs& attrs, OutputSpecs&) const override {
    fail(of(attrs).describe(), "a call's outputs are known only by running its body");
  }
  Values jvp(const Site& site, Inputs tangents) const override {
    return of(site.attrs()).jvp(site, tangents);
  }
  Values vjp(const Site& site, Inputs cotangents) const override {
    return of(site.attrs()).vjp(site, cotangents);
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    return of(attrs).batch(inputs, batch);
  }
  bool reads_input(std::size_t i, const Mask&, const Attrs& attrs) const override {
    return of(attrs).reads_input(i);
  }
  bool reads_output(std::size_t i, const Mask&, const Attrs& attrs) const override {
    return of(attrs).reads_output(i);
  }
} call_primitive("call");

[[maybe_unused]] const bool registered = [] {
  dispatch_primitives.call = &call_primitive;
  dispatch_primitives.run_call = run_call;
  return true;
}();

}  // namespace

const Primitive& kCall = call_primitive;

Values Callable::jvp(const Site& site, Inputs tangents) const {
  std::vector<Type> types;
  Mask active;
  for (std::size_t i = 0; i < site.output_count(); ++i) {
    types.push_back(site.output_type(i));
    active.push_back(is_inexact(types.back().dtype) && is_differentiable(i));
  }
  bool connected = true;
  const auto pull = [&](Inputs cotangents) {
    Values pulled = vjp(site, cotangents);
    for (std::size_t i = 0; i < pulled.size(); ++i) {
      if (!site.needs(i)) pulled[i] = {};
      if (!pulled[i]) continue;
      pulled[i] = fit_cotangent(pulled[i], site.input_type(i), describe() + "Backward", i);
      connected = connected && pulled[i].level() >= thread_state().transform->level();
    }
    return pulled;
  };
  Values pushed = transpose_linear(pull, types, active, tangents);
  if (!connected && undefined_is_unused()) {
    fail<NotImplementedError>(describe(), "has no jvp rule, and its backward cannot be transposed ",
                              "because it is not differentiable. Give it a jvp rule");
  }
  return pushed;
}

Values Callable::vjp(const Site& site, Inputs cotangents) const {
  return vjp_from_jvp([this](const Site& at, Inputs tangents) { return jvp(at, tangents); }, site,
                      cotangents);
}

Values Callable::batch(Inputs inputs, const Batch& batch) const {
  return call(make_ref<BatchedCallable>(Ref<const Callable>::share(this), batch,
                                        randomness_of_running_rule()),
              inputs);
}

Values call(Ref<const Callable> callable, Inputs inputs) {
  callable->before_call(inputs);
  return bind(kCall, inputs, std::move(callable));
}

const Callable* example_of(const Callable& callable) {
  const auto* batched = dynamic_cast<const BatchedCallable*>(&callable);
  return batched ? batched->example() : nullptr;
}

bool carries_derivative(const Value& value) {
  const Wrapper* wrapper = without_closed_wrappers(value).wrapper();
  return wrapper && (wrapper->interpreter->kind() != Interpreter::Kind::kBatch ||
                     carries_derivative(wrapper->inner));
}

Values call(CallRules rules, Inputs inputs) {
  return call(make_ref<RuleCallable>(std::move(rules)), inputs);
}

Value call_one(CallRules rules, std::initializer_list<Value> inputs) {
  return call(std::move(rules), {inputs.begin(), inputs.size()})[0];
}

Values transpose_linear(const std::function<Values(Inputs)>& linear, std::span<const Type> types,
                        const Mask& active, Inputs cotangents) {
  Pullback pullback;
  Values given;
  {
    ReverseScope scope;
    Values arguments;
    for (std::size_t i = 0; i < types.size(); ++i) {
      arguments.push_back(active[i] ? scope.input(prim::zeros(types[i])) : Value());
    }
    const Values results = linear(arguments);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!results[i] || !cotangents[i]) continue;
      scope.output(
          prim::broadcast(prim::convert(results[i], cotangents[i].dtype()), cotangents[i].shape()));
      given.push_back(cotangents[i]);
    }
    pullback = scope.take_pullback();
  }
  Values pulled = pullback(given, true);
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (!active[i]) pulled.insert_at(i, Value());
  }
  return pulled;
}

Values vjp_from_jvp(const std::function<Values(const Site&, Inputs)>& jvp, const Site& site,
                    Inputs cotangents) {
  std::vector<Type> types;
  Mask active;
  for (std::size_t i = 0; i < site.input_count(); ++i) {
    types.push_back(site.input_type(i));
    active.push_back(site.needs(i));
  }
  return transpose_linear([&](Inputs tangents) { return jvp(site, tangents); }, types, active,
                          cotangents);
}

}  // namespace taper::detail
