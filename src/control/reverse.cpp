// Reverse mode of loops and branches. Each is one node on the tape.
//
//   scan        Forward stacks each step's residuals as further outputs. Backward is a scan in the
//               other direction, which carries the state's cotangent and sums those of the
//               captured.
//   while_loop  Forward counts its steps. Backward is that of a scan of so many, which it runs
//   again
//               for the residuals. A one-branch cond keeps that length out of the graph around it.
//   cond        Backward is a cond, whose branches run forward again.
#include <algorithm>

#include "compiler/transforms/joint_graph.h"
#include "control/rules.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/index.h"
#include "transforms/call.h"

namespace taper::detail::control {
namespace {

using rules::Derived;
using rules::JointGraph;
using rules::TapedRun;

// More steps than this would not end in a day.
constexpr int64_t kMaxSteps = int64_t{1} << 44;

Values examples_of(const Types& types) {
  Values examples;
  for (const Type& type : types) examples.push_back(dataless_value(contiguous_layout(type)));
  return examples;
}

Mask defined_in(Inputs values) {
  Mask defined;
  for (const Value& value : values) defined.push_back(static_cast<bool>(value));
  return defined;
}

Mask differentiable_outputs(const Body& body, const Mask& needs) {
  const std::vector<bool> marked = rules::differentiable_values(body.graph(), needs);
  Mask outputs;
  for (const int id : body.graph().outputs) outputs.push_back(marked[id]);
  return outputs;
}

// A part of the state has a derivative if any step gives it one.
Mask needs_at_any_step(const Body& body, Mask needs, std::size_t carried) {
  needs.resize(body.graph().inputs.size());
  for (Mask before; before != needs;) {
    before = needs;
    const Mask outputs = differentiable_outputs(body, needs);
    for (std::size_t i = 0; i < carried; ++i) needs[i] = needs[i] || outputs[i];
  }
  return needs;
}

class ControlPullback : public Callable {
 public:
  ControlPullback(const Primitive& primitive, Attrs attrs)
      : primitive_(primitive), attrs_(std::move(attrs)) {}

  std::string describe() const final { return primitive_.name(); }
  Values body(Inputs inputs) const final { return bind(primitive_, inputs, attrs_); }
  bool has_vjp() const final { return true; }
  bool undefined_is_unused() const final { return true; }
  bool is_differentiable(std::size_t i) const final { return differentiable_[i]; }
  /// Those after the construct's own results.
  bool reads_output(std::size_t i) const final { return i >= result_count(); }

  /// Gives the results, and then what vjp reads.
  virtual Values forward(Inputs inputs, const Mask& needs) = 0;
  std::size_t result_count() const { return first_body().graph().outputs.size(); }

 protected:
  const ControlAttrs& control() const { return attrs_.as<ControlAttrs>(); }
  const Body& first_body() const { return control().bodies[0]; }

  static Values inputs_at(const Site& site, std::size_t first = 0) {
    Values values;
    for (std::size_t i = first; i < site.input_count(); ++i) values.push_back(site.input(i));
    return values;
  }
  static Mask needs_at(const Site& site, std::size_t first = 0) {
    Mask needs;
    for (std::size_t i = first; i < site.input_count(); ++i) needs.push_back(site.needs(i));
    return needs;
  }

  const Primitive& primitive_;
  const Attrs attrs_;
  Mask differentiable_;
};

class CondPullback final : public ControlPullback {
 public:
  using ControlPullback::ControlPullback;

  Values forward(Inputs inputs, const Mask& needs) override {
    differentiable_.resize(result_count());
    for (const Body& branch : control().bodies) {
      const Mask own = differentiable_outputs(branch, needs.sub(1));
      for (std::size_t i = 0; i < own.size(); ++i) differentiable_[i] |= own[i];
    }
    return body(inputs);
  }

  Values vjp(const Site& site, Inputs cotangents) const override {
    Values operands = inputs_at(site, 1);
    const Types types = types_of(operands);
    const Mask needs = needs_at(site, 1);
    operands.append(defined_only(cotangents));
    const auto pulled = [&](const Body& branch, Inputs given, Mask& marked) {
      const TapedRun run([&](Inputs values) { return branch.replay(values); },
                         {given.begin(), given.begin() + std::ssize(types)}, needs);
      const Values known = spread(given.subspan(types.size()), defined_in(cotangents));
      return marked_or_zeros(run.pull(known), types, marked);
    };
    Mask marked;
    std::vector<TracedBody> branches =
        transform_branches(control(), types_of(operands), marked, pulled);
    Values results = spread(bind_cond(site.input(0), operands, std::move(branches)), marked);
    results.insert_at(0, {});
    return results;
  }
};

class WhilePullback final : public ControlPullback {
 public:
  using ControlPullback::ControlPullback;

  Values forward(Inputs inputs, const Mask& needs) override {
    const std::size_t carried = result_count();
    differentiable_ = needs_at_any_step(first_body(), needs, carried).sub(0, carried);
    differentiable_.push_back(false);
    Loop loop(primitive_, inputs, attrs_);
    loop.state.push_back(prim::full({{}, int64, inputs[0].device()}, 0));
    return loop.run([&](Inputs given) {
      Values arguments(given.begin(), given.end());
      arguments.erase_at(carried);
      Values next = first_body().replay(arguments);
      next.push_back(given[carried] + 1);
      return next;
    });
  }

  Values vjp(const Site& site, Inputs cotangents) const override {
    const std::size_t count = site.input_count();
    const Mask needs = needs_at(site);
    cotangents = cotangents.first(result_count());
    Values operands = inputs_at(site);
    operands.push_back(site.output(result_count()));
    operands.append(defined_only(cotangents));
    Mask reached;
    TracedBody backward = trace_body(types_of(operands), [&](Inputs given) {
      ControlAttrs scan = control();
      scan.length = prim::bind_largest_size(given[count], kMaxSteps);
      scan.counted = true;
      const auto steps = [&](Inputs values) {
        Values all(values.begin(), values.end());
        all.push_back(given[count]);
        return bind(kScan, all, scan);
      };
      const TapedRun run(steps, {given.begin(), given.begin() + std::ssize(needs)}, needs);
      const Values pulled = run.pull(spread(given.subspan(count + 1), defined_in(cotangents)));
      reached = defined_in(pulled);
      return defined_only(pulled);
    });
    return spread(bind_cond(literal(0, int64), operands, {std::move(backward)}), reached);
  }
};

// Residuals are differentiable outputs, so a second derivative sends their cotangents back through
// this node. They are never the user's results, which may be written to.
class ScanPullback final : public ControlPullback {
 public:
  using ControlPullback::ControlPullback;

  Values forward(Inputs inputs, const Mask& needs) override {
    const Loop loop(primitive_, inputs, attrs_);
    const std::size_t carried = loop.state.size();
    types_ = loop.body_types();
    needs_ = needs_at_any_step(first_body(), needs, carried);
    SizeBindings sizes = first_body().bindings();
    JointGraph joint(*first_body().program, examples_of(types_), needs_, {}, needs_, sizes);
    Derived step;
    const std::size_t varying = loop.rematerialise ? 0 : carried + loop.xs.size();
    joint.make_forward(joint.choose_step_residuals(varying), step);
    differentiable_ = step.marked;
    // The state and the results that backward reads are stacked once more.
    std::vector<std::size_t> repeated;
    state_residuals_.resize(carried, -1);
    for (std::size_t i = 0; i < types_.size() + result_count(); ++i) {
      if (!step.is_residual[i] || (i >= carried && i < types_.size())) continue;
      if (i < carried) state_residuals_[i] = differentiable_.ssize();
      differentiable_.push_back(i < carried ? needs_[i] : step.marked[i - types_.size()]);
      repeated.push_back(i);
    }
    TracedBody traced = trace_body(types_, [&](Inputs given) {
      Values outputs = Body(step.program).replay(given);
      for (const std::size_t i : repeated)
        outputs.push_back(i < carried ? given[i] : Value(outputs[i - types_.size()]));
      return outputs;
    });
    // The state that a loop of no steps gives back has the derivative that it came with.
    for (std::size_t i = 0; i < carried; ++i) differentiable_[i] = needs_[i];
    step_.program = make_ref<GraphProgram>(traced.graph, nullptr, traced.captured);
    step_.is_residual.resize(types_.size() + result_count());
    step_.is_residual.resize(types_.size() + differentiable_.size(), true);
    return loop.run(std::move(traced));
  }

  Values vjp(const Site& site, Inputs cotangents) const override {
    const auto carried = static_cast<std::size_t>(control().carried);
    const std::size_t varying = carried + control().scanned;
    Mask given = defined_in(cotangents);
    const Ref<Derived> step = backward_step(site, given);

    Loop back(kScan);
    back.length = control().length;
    back.reverse = !control().reverse;
    back.rematerialise = control().rematerialise;
    if (control().counted) back.count = site.input(site.input_count() - 1);
    // The step's operands, as places in one of the loop's three lists.
    std::vector<std::pair<const Values*, std::size_t>> places;
    const auto add = [&](Values& list, Value value) {
      places.emplace_back(&list, list.size());
      list.push_back(std::move(value));
    };
    for (const std::size_t i : step->positions) {
      if (i < carried) {
        add(back.xs, states_at_each_step(site, i));
      } else if (i < types_.size()) {
        add(i < varying ? back.xs : back.captured, site.input(i));
      } else {
        add(back.xs, site.output(i - types_.size()));
      }
    }
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (!given[i]) continue;
      add(i < carried ? back.state : back.xs,
          cotangents[i] ? cotangents[i] : prim::zeros(site.output_type(i)));
    }
    Mask reached = given.sub(0, carried);
    TracedBody traced = trace_body(back.body_types(), [&](Inputs inputs) {
      Values operands;
      for (const auto& [list, place] : places) {
        const std::size_t before = list == &back.state ? 0 : back.state.size();
        operands.push_back(inputs[before + (list == &back.captured ? back.xs.size() : 0) + place]);
      }
      const Values pulled = spread(Body(step->program).replay(operands), step->marked);
      return marked_or_zeros(pulled, types_, reached);
    });
    const auto sums =
        std::count(reached.begin() + control().carried + control().scanned, reached.end(), true);
    return spread(run_with_sums(std::move(back), std::move(traced), sums), reached);
  }

 private:
  // Marks in `given` each part of the state that has a cotangent at any step.
  Ref<Derived> backward_step(const Site& site, Mask& given) const {
    const auto carried = static_cast<std::size_t>(control().carried);
    Mask wanted = needs_;
    for (std::size_t i = carried; i < wanted.size(); ++i) wanted[i] = site.needs(i);
    for (;;) {
      Values examples;
      for (std::size_t i = 0; i < given.size(); ++i) {
        Type type = site.output_type(i);
        if (i >= carried) type.shape.erase_at(0);
        examples.push_back(given[i] ? dataless_value(contiguous_layout(type)) : Value());
      }
      const auto step = make_ref<Derived>();
      SizeBindings sizes = Body(step_.program).bindings();
      JointGraph(*step_.program, examples_of(types_), needs_, examples, wanted, sizes)
          .make_backward(step_, *step);
      const Mask before = given;
      for (std::size_t i = 0; i < carried; ++i) given[i] = given[i] || step->marked[i];
      if (given == before) return step;
    }
  }

  // A second derivative, or a custom one, may read a part that forward did not keep.
  Value states_at_each_step(const Site& site, std::size_t part) const {
    if (state_residuals_[part] >= 0) return site.output(state_residuals_[part]);
    const Loop loop(primitive_, inputs_at(site), attrs_);
    const auto keeping = [&](Inputs given) {
      Values outputs = first_body().replay(given).sub(0, loop.state.size());
      outputs.push_back(given[part]);
      return outputs;
    };
    return loop.run(keeping).back();
  }

  /// The body's inputs, and which have a derivative.
  Types types_;
  Mask needs_;
  /// The body with its residuals.
  Derived step_;
  /// For each part of the state, the output that has it as it was before each step, or -1.
  Ints state_residuals_;
};

}  // namespace

Values under_tape(Tape& tape, const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  Values inner;
  const Mask needs = unwrap(tape, inputs, inner);
  if (!tape.is_recording()) return bind(primitive, inner, attrs);
  Ref<ControlPullback> pullback;
  if (&primitive == &kScan) pullback = make_ref<ScanPullback>(primitive, attrs);
  if (&primitive == &kWhileLoop) pullback = make_ref<WhilePullback>(primitive, attrs);
  if (&primitive == &kCond) pullback = make_ref<CondPullback>(primitive, attrs);
  Values outputs = pullback->forward(inner, needs);
  tape.record(kCall, inputs, inner, outputs, pullback);
  return outputs.sub(0, pullback->result_count());
}

}  // namespace taper::detail::control
