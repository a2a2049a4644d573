#include "export/format/stored_call.h"

#include <algorithm>
#include <numeric>

#include "primitives/create.h"
#include "primitives/layout.h"
#include "transforms/engine.h"
#include "transforms/forward.h"

namespace taper::detail::exporting {
namespace {

using control::Types;

class RuleTracing {
 public:
  RuleTracing(const Graph& graph, const GraphNode& call, const SizeBindings& sizes,
              const std::vector<Size>& symbols)
      : graph_(graph),
        call_(call),
        callable_(call.attrs.as<Callable>()),
        sizes_(sizes),
        symbols_(symbols) {
    for (const ValueIds* ids : {&call.inputs, &call.outputs}) {
      for (const int id : *ids) site_.push_back(substitute(graph.values[id], sizes));
    }
  }

  StoredRules run() {
    StoredRules rules;
    for (int64_t j = 0; j < call_.outputs.ssize() - call_.leaked; ++j) {
      if (is_inexact(output_type(j).dtype) && callable_.is_differentiable(j))
        rules.differentiable.push_back(j);
    }
    // What a Function saved follows its results, and it refuses a cotangent for that.
    for (Ints outputs = rules.differentiable; !outputs.empty() && !rules.vjp; outputs.pop_back()) {
      try {
        rules.vjp = trace_vjp(outputs);
        // Only a user's two rules can disagree by more than rounding.
        if (callable_.has_jvp() && callable_.undefined_is_unused()) rules.jvp = trace_jvp(outputs);
        rules.differentiable = outputs;
      } catch (const std::exception& error) {
        rules.vjp.reset();
        rules.fault = error.what();
        // The graph holds the Function's backward, which must not take that for a constant.
        if (differentiable_uses(graph_)[call_.outputs[outputs.back()]]) break;
      }
    }
    if (rules.vjp) rules.fault.clear();
    return rules;
  }

 private:
  const Type& output_type(std::size_t j) const { return site_[call_.inputs.size() + j]; }

  using Rule = std::function<Values(const Ref<const Callable>&, Values arguments, Inputs seeds)>;

  StoredRule trace_vjp(const Ints& outputs) {
    Types types = site_;
    for (const int64_t j : outputs) types.push_back(output_type(j));
    return trace(types, outputs, [&](const auto& callable, Values arguments, Inputs cotangents) {
      Pullback pullback;
      Mask varies;
      {
        ReverseScope scope;
        for (Value& argument : arguments) {
          varies.push_back(is_inexact(argument.dtype()));
          if (varies.back()) argument = scope.input(argument);
        }
        const Values results = call(callable, arguments);
        for (const int64_t j : outputs) scope.output(results[j]);
        pullback = scope.take_pullback();
      }
      Values pulled = pullback(cotangents, true);
      for (std::size_t i = 0; i < varies.size(); ++i) {
        if (!varies[i]) pulled.insert_at(i, Value());
      }
      return pulled;
    });
  }

  StoredRule trace_jvp(const Ints& outputs) {
    Types types = site_;
    for (std::size_t i = 0; i < call_.inputs.size(); ++i) {
      if (is_inexact(site_[i].dtype)) types.push_back(site_[i]);
    }
    return trace(types, outputs, [&](const auto& callable, Values arguments, Inputs tangents) {
      ForwardScope scope;
      auto tangent = tangents.begin();
      for (Value& argument : arguments) {
        if (is_inexact(argument.dtype())) argument = scope.input(argument, *tangent++);
      }
      const Values results = call(callable, arguments);
      Values pushed(results.size(), Value());
      for (const int64_t j : outputs) pushed[j] = scope.tangent(results[j]);
      return pushed;
    });
  }

  StoredRule trace(const Types& types, const Ints& outputs, const Rule& rule) {
    SymbolCopies copy;
    Ints targets;
    Ref<const Callable> renewed;
    Graph graph = retrace(types, copy, [&](Inputs inputs) {
      for (const Size& symbol : symbols_) copy(symbol);
      SizeBindings ambient;
      ambient.bind_through(sizes_, copy.copies());
      ambient.bind_through(copy.copies(), {});
      const ScopedValue with_sizes(thread_state().ambient_sizes, &ambient);
      renewed = callable_.renewed();
      const Values arguments(inputs.begin(),
                             inputs.begin() + std::ssize(call_.inputs) - call_.captured);
      const Values results = rule(renewed, arguments, inputs.subspan(site_.size()));
      for (int64_t i = 0; i < results.ssize(); ++i) {
        if (results[i]) targets.push_back(i);
      }
      return results;
    });
    use_given_outputs(graph, *renewed, outputs);
    return {body_of(std::move(graph), copy), targets};
  }

  // The trace ran the call again. Its rule reads the outputs that it is given instead, so that a
  // second derivative goes through the rule too. What else it saved comes from the plain body.
  void use_given_outputs(Graph& graph, const Callable& callable, const Ints& outputs) const {
    const auto is_it = [&](const GraphNode& node) { return node.attrs.payload() == &callable; };
    const auto again = std::ranges::find_if(graph.nodes, is_it);
    if (again == graph.nodes.end()) return;
    std::vector<int> ids(graph.values.size());
    std::iota(ids.begin(), ids.end(), 0);
    for (const int64_t j : outputs) ids[again->outputs[j]] = graph.inputs[call_.inputs.size() + j];
    Graph body = inline_calls(*again->call_body());
    for (GraphNode& node : body.nodes) node.no_grad = false;
    again->bodies = {std::make_shared<Graph>(std::move(body))};
    again->attrs = make_ref<Plain>();
    for (GraphNode& node : graph.nodes) {
      for (int& id : node.inputs) id = ids[id];
    }
    for (int& id : graph.outputs) id = ids[id];
    graph = inline_calls(
        graph, [](const GraphNode& node) { return node.attrs.as<Callable>().has_derivative(); });
    remove_dead_nodes(graph);
  }

  // Marks a call for inlining, and never runs.
  struct Plain final : Callable {
    Values body(Inputs) const override { return {}; }
  };

  const Graph& graph_;
  const GraphNode& call_;
  const Callable& callable_;
  const SizeBindings& sizes_;
  const std::vector<Size>& symbols_;
  /// The types of the inputs, and then those of the outputs.
  Types site_;
};

struct Parts {
  std::string name;
  std::shared_ptr<const Graph> body;
  StoredRules rules;
  /// For each input and then each output, whether a rule reads it.
  std::vector<bool> is_read;
};

class StoredCall final : public Callable {
 public:
  StoredCall(std::shared_ptr<const Parts> parts, SizeBindings sizes)
      : parts_(std::move(parts)), sizes_(std::move(sizes)) {}

  std::string describe() const override { return parts_->name; }
  bool has_vjp() const override { return true; }
  bool has_jvp() const override { return rules().jvp.has_value(); }
  bool undefined_is_unused() const override { return true; }
  bool is_differentiable(std::size_t j) const override {
    return rules().differentiable.contains(static_cast<int64_t>(j));
  }
  bool reads_input(std::size_t i) const override { return parts_->is_read[i]; }
  bool reads_output(std::size_t j) const override {
    return parts_->is_read[parts_->body->inputs.size() + j];
  }

  // The rules run after the replay that knows the sizes has ended.
  Ref<const Callable> renewed() const override {
    SizeBindings sizes;
    const SizeBindings* ambient = thread_state().ambient_sizes;
    sizes.bind_through(sizes_, ambient ? *ambient : SizeBindings());
    if (ambient) sizes.bind_through(*ambient, {});
    return make_ref<StoredCall>(parts_, std::move(sizes));
  }

  Values body(Inputs inputs) const override {
    SizeBindings sizes = sizes_;
    return replay(*parts_->body, inputs, sizes);
  }

  Values vjp(const Site& site, Inputs cotangents) const override {
    if (!rules().vjp) {
      fail<NotImplementedError>(describe(), "its derivative was not exported: ", rules().fault);
    }
    Values seeds;
    for (const int64_t j : rules().differentiable)
      seeds.push_back(seed(cotangents[j], site.output_type(j)));
    return apply(*rules().vjp, site, seeds, site.input_count());
  }

  Values jvp(const Site& site, Inputs tangents) const override {
    if (!rules().jvp) return Callable::jvp(site, tangents);
    Values seeds;
    for (std::size_t i = 0; i < site.input_count(); ++i) {
      if (is_inexact(site.input_type(i).dtype))
        seeds.push_back(seed(tangents[i], site.input_type(i)));
    }
    return apply(*rules().jvp, site, seeds, site.output_count());
  }

 private:
  const StoredRules& rules() const { return parts_->rules; }

  static Value seed(const Value& given, const Type& type) {
    return given ? prim::broadcast(given, type.shape) : prim::zeros(type);
  }

  Values apply(const StoredRule& rule, const Site& site, Inputs seeds, std::size_t count) const {
    Values operands;
    for (std::size_t i = 0; i < site.input_count(); ++i)
      operands.push_back(reads_input(i) ? site.input(i) : prim::zeros(site.input_type(i)));
    for (std::size_t j = 0; j < site.output_count(); ++j)
      operands.push_back(reads_output(j) ? site.output(j) : prim::zeros(site.output_type(j)));
    operands.append(seeds);
    SizeBindings outer = sizes_;
    const Graph& body = *parts_->body;
    for (std::size_t j = 0; j < site.output_count(); ++j) {
      bind_input_sizes(contiguous_layout(body.values[body.outputs[j]]),
                       contiguous_layout(site.output_type(j)), outer);
    }
    SizeBindings sizes;
    sizes.bind_through(rule.body.bindings(), outer);
    const Values found = replay(rule.body.graph(), operands, sizes);
    Values results(count, Value());
    for (std::size_t k = 0; k < found.size(); ++k) results[rule.targets[k]] = found[k];
    return results;
  }

  std::shared_ptr<const Parts> parts_;
  SizeBindings sizes_;
};

}  // namespace

StoredRules trace_rules(const Graph& graph, const GraphNode& call, const SizeBindings& sizes,
                        const std::vector<Size>& symbols) {
  return RuleTracing(graph, call, sizes, symbols).run();
}

Ref<const Callable> stored_call(std::string name, std::shared_ptr<const Graph> body,
                                StoredRules rules) {
  std::vector<bool> is_read(body->inputs.size() + body->outputs.size());
  for (const std::optional<StoredRule>* rule : {&rules.vjp, &rules.jvp}) {
    if (!*rule) continue;
    const Graph& graph = (*rule)->body.graph();
    std::vector<bool> is_used(graph.values.size());
    for (const GraphNode& node : graph.nodes) {
      for (const int id : node.inputs) is_used[id] = true;
    }
    for (const int id : graph.outputs) is_used[id] = true;
    for (std::size_t i = 0; i < is_read.size(); ++i)
      is_read[i] = is_read[i] || is_used[graph.inputs[i]];
  }
  return make_ref<StoredCall>(std::make_shared<Parts>(Parts{std::move(name), std::move(body),
                                                            std::move(rules), std::move(is_read)}),
                              SizeBindings());
}

}  // namespace taper::detail::exporting
