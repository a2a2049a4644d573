// The rules for single primitives are in dependence.cpp. Those for control flow are here:
//
//   scan        takes its steps one by one, so an index that counts them is known
//   while_loop  takes one step on sets that contain their own results, which stands for any number.
//               So does a scan whose length is not known, as that of a while_loop's gradient is.
//   cond        takes every branch
#include "sparse/detection.h"

#include <algorithm>

#include "control/control.h"
#include "core/thread_state.h"
#include "primitives/create.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "sparse/dependence.h"

namespace taper::detail {
namespace {

using control::ControlAttrs;

// What is known of some values: a tangent's dependence, or a needed value's elements. Where a size
// depends on unknown data, a dependence is 0-d and stands for every element. If that is a scan's
// length, it may instead have one row, which stands for every step.
using Facts = Values;

std::optional<Shape> plain_shape(const Shape& listed, const SizeBindings& sizes) {
  Shape shape = sizes.substitute(listed);
  for (Size& size : shape) {
    if (size.is_data_dependent()) return std::nullopt;
    size = size.concrete();
  }
  return shape;
}

std::optional<Attrs> plain_attrs(const Attrs& listed, const SizeBindings& sizes) {
  bool is_known = true;
  const Attrs attrs = listed.map_symbolic_sizes([&](const Size& size) {
    const std::optional<Shape> plain = plain_shape({size}, sizes);
    is_known = is_known && plain;
    return plain ? plain->front() : size;
  });
  return is_known ? std::optional(attrs.on_device(Device())) : std::nullopt;
}

class Detector {
 public:
  explicit Detector(IndexSets& sets) : sets_(sets), rules_(sets) {}

  Facts run(const Analysis& analysis, Facts inputs, SizeBindings& sizes) {
    const Graph& graph = analysis.graph;
    const std::vector<std::size_t>& last = last_uses_.try_emplace(&analysis).first->second;
    if (last.empty()) last_uses_[&analysis] = last_uses(graph);
    std::vector<Value> facts(graph.values.size());
    for (const auto& [id, value] : graph.constants) {
      if (analysis.is_needed[id]) facts[id] = prim::transfer(value, Device());
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) facts[graph.inputs[i]] = std::move(inputs[i]);
    for (std::size_t position = 0; position < graph.nodes.size(); ++position) {
      const GraphNode& node = graph.nodes[position];
      if (!analysis.matters(node)) continue;
      poll_interrupt();
      Facts operands;
      for (const int id : node.inputs) operands.push_back(facts[id]);
      for (const int id : node.inputs) {
        if (last[id] == position) facts[id] = Value();
      }
      Facts results = analysis.has_tangent(node) || node.primitive->higher_order()
                          ? propagate(analysis, position, std::move(operands), sizes)
                          : evaluate(graph, node, operands, sizes);
      for (std::size_t i = 0; i < results.size(); ++i) {
        const int id = node.outputs[i];
        if (analysis.is_needed[id] || analysis.origins[id] == Origin::kTangent)
          facts[id] = std::move(results[i]);
      }
    }
    Facts outputs;
    for (const int id : graph.outputs) outputs.push_back(facts[id]);
    return outputs;
  }

 private:
  // What raises stays unknown. It may be in a branch that is never taken.
  static Facts evaluate(const Graph& graph, const GraphNode& node, Inputs operands,
                        SizeBindings& sizes) {
    const std::optional<Attrs> attrs = plain_attrs(node.attrs, sizes);
    if (!attrs ||
        !std::ranges::all_of(operands, [](const Value& x) { return static_cast<bool>(x); }))
      return {};
    if (node.primitive == &prim::kTransfer) return {operands[0]};
    try {
      Values results = bind(*node.primitive, operands, *attrs);
      if (is_bind_size(node))
        sizes.bind(graph.values[node.outputs[0]].shape[0], results[0].size(0));
      return results;
    } catch (const Error&) {
      return {};
    }
  }

  Facts propagate(const Analysis& analysis, std::size_t position, Facts operands,
                  const SizeBindings& sizes) {
    const GraphNode& node = analysis.graph.nodes[position];
    const std::optional<Attrs> attrs =
        node.primitive->higher_order() ? std::optional(node.attrs) : plain_attrs(node.attrs, sizes);
    DependenceSite site{*node.primitive, attrs.value_or(kNoAttrs), {}, {}, {}, {}};
    bool is_sized = attrs.has_value();
    const auto add_shapes = [&](const ValueIds& ids, std::vector<Shape>& shapes) {
      for (const int id : ids) {
        const std::optional<Shape> shape = plain_shape(analysis.graph.values[id].shape, sizes);
        is_sized = is_sized && shape;
        shapes.push_back(shape.value_or(Shape()));
      }
    };
    add_shapes(node.inputs, site.input_shapes);
    add_shapes(node.outputs, site.output_shapes);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Origin origin = analysis.origins[node.inputs[i]];
      const bool is_usable = origin == Origin::kFixed ||
                             (origin == Origin::kGiven &&
                              (node.primitive->first_index() || node.primitive->higher_order()));
      site.known.push_back(is_usable ? operands[i] : Value());
      site.inputs.push_back(origin == Origin::kTangent ? std::move(operands[i]) : Value());
    }
    if (node.primitive == &control::kScan) is_sized = has_sized_steps(analysis.graph, node, sizes);
    if (!is_sized) {
      const Value all = rules_.unite_all(site.inputs);
      Facts outputs;
      for (std::size_t i = 0; i < node.outputs.size(); ++i) {
        const bool varies = analysis.origins[node.outputs[i]] == Origin::kTangent;
        outputs.push_back(varies ? rules_.unite(all, {}, site.output_shapes[i]) : Value());
      }
      return outputs;
    }
    if (node.primitive->higher_order())
      return through_bodies(analysis.bodies.at(position), site, sizes);
    if (!node.primitive->first_index()) return rules_.apply(std::move(site));
    if (!are_in_range(site)) site.known = Values(site.known.size(), Value());
    return rules_.apply(std::move(site));
  }

  static bool has_sized_steps(const Graph& graph, const GraphNode& scan,
                              const SizeBindings& sizes) {
    const auto& control = scan.attrs.as<ControlAttrs>();
    for (const ValueIds* ids : {&scan.inputs, &scan.outputs}) {
      const int64_t end = ids == &scan.inputs ? control.carried + control.scanned : ids->ssize();
      for (int64_t i = 0; i < ids->ssize(); ++i) {
        const bool is_stacked = i >= control.carried && i < end;
        if (!plain_shape(graph.values[(*ids)[i]].shape.sub(is_stacked), sizes)) return false;
      }
    }
    return true;
  }

  // An index out of range may be in a step that is never taken.
  static bool are_in_range(const DependenceSite& site) {
    const auto& attrs = site.attrs.as<prim::IndexAttrs>();
    const Inputs indices = Inputs(site.known).last(attrs.axes.size());
    for (std::size_t i = 0; i < indices.size(); ++i) {
      if (!indices[i]) continue;
      const int64_t size = site.input_shapes[0][attrs.axes[i]].concrete();
      const int64_t least = (attrs.flags & prim::kWrapNegative) != 0 ? -size : 0;
      const Value dense = prim::contiguous(indices[i]);
      const std::span<const int64_t> places(dense.data<int64_t>(), dense.numel().concrete());
      if (std::ranges::any_of(places,
                              [&](int64_t place) { return place < least || place >= size; }))
        return false;
    }
    return true;
  }

  Facts through_bodies(const std::vector<Analysis>& bodies, const DependenceSite& site,
                       const SizeBindings& sizes) {
    const auto& control = site.attrs.as<ControlAttrs>();
    const std::size_t first = &site.primitive == &control::kCond ? 1 : 0;
    Facts outputs(site.output_shapes.size(), Value());
    for (std::size_t b = 0; b < bodies.size(); ++b) {
      const Analysis& body = bodies[b];
      Facts inputs;
      for (std::size_t i = 0; i < body.graph.inputs.size(); ++i) {
        const int id = body.graph.inputs[i];
        inputs.push_back(body.is_needed[id] ? site.known[first + i] : site.inputs[first + i]);
      }
      SizeBindings inner;
      inner.bind_through(control.bodies[b].bindings(), sizes);
      if (first == 0) {
        const std::optional<Shape> length = plain_shape({control.length}, sizes);
        return length && &site.primitive == &control::kScan
                   ? through_scan(body, site, std::move(inputs), inner, length->front().concrete())
                   : through_any_steps(body, site, std::move(inputs), inner);
      }
      const Facts results = run(body, std::move(inputs), inner);
      for (std::size_t i = 0; i < outputs.size(); ++i)
        outputs[i] =
            rules_.unite(outputs[i], dependence_of(body, results, i), site.output_shapes[i]);
    }
    return outputs;
  }

  static Value dependence_of(const Analysis& body, const Facts& results, std::size_t i) {
    return body.origins[body.graph.outputs[i]] == Origin::kTangent ? results[i] : Value();
  }

  Facts through_scan(const Analysis& body, const DependenceSite& site, Facts inputs,
                     const SizeBindings& sizes, int64_t length) {
    const auto& control = site.attrs.as<ControlAttrs>();
    const auto carried = static_cast<std::size_t>(control.carried);
    Facts outputs;
    for (std::size_t i = 0; i < site.output_shapes.size(); ++i) {
      const int id = body.graph.outputs[i];
      outputs.push_back(Value());
      if (i < carried) continue;
      if (body.origins[id] == Origin::kTangent)
        outputs[i] = empty_dependence(site.output_shapes[i]);
      if (body.is_needed[id])
        outputs[i] = prim::empty({site.output_shapes[i], body.graph.values[id].dtype});
    }
    // With a count, any state on the way may be the last.
    const auto keep_state = [&] {
      for (std::size_t i = 0; i < carried; ++i) {
        outputs[i] = body.is_needed[body.graph.inputs[i]]
                         ? inputs[i]
                         : rules_.unite(outputs[i], inputs[i], site.output_shapes[i]);
      }
    };
    for (int64_t step = 0; step < length; ++step) {
      if (control.counted) keep_state();
      const int64_t position = control.reverse ? length - 1 - step : step;
      Facts operands = inputs;
      for (Value& x : std::span(operands).subspan(carried, control.scanned))
        x = x ? prim::select(x, 0, position) : x;
      const Facts before = control.counted ? inputs.sub(0, carried) : Facts();
      for (std::size_t i = 0; i < carried; ++i) inputs[i] = Value();
      SizeBindings own = sizes;
      const Facts results = run(body, std::move(operands), own);
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (i >= carried) {
          if (body.is_needed[body.graph.outputs[i]] && !results[i]) outputs[i] = Value();
          if (!outputs[i] || !results[i]) continue;
          prim::write(prim::select(outputs[i], 0, position),
                      prim::broadcast(results[i], site.output_shapes[i].sub(1)));
        } else if (body.is_needed[body.graph.inputs[i]]) {
          // In reverse, the steps that a count leaves out come first.
          inputs[i] = control.counted && control.reverse ? Value() : results[i];
        } else {
          const Value skipped = control.counted && control.reverse ? before[i] : Value();
          inputs[i] = rules_.unite(dependence_of(body, results, i), skipped, site.output_shapes[i]);
        }
      }
    }
    keep_state();
    return outputs;
  }

  Facts through_any_steps(const Analysis& body, const DependenceSite& site, Facts inputs,
                          SizeBindings& sizes) {
    const auto& control = site.attrs.as<ControlAttrs>();
    Facts outputs(control.carried, Value());
    for (int64_t i = 0; i < control.carried + control.scanned; ++i) {
      const int id = body.graph.inputs[i];
      const Value given = std::exchange(inputs[i], {});
      if (body.origins[id] != Origin::kTangent) continue;
      const Shape shape = plain_shape(body.graph.values[id].shape, sizes).value();
      if (i >= control.carried) {
        const bool has_rows = given && given.rank() > 0;
        inputs[i] = rules_.unite(
            has_rows ? prim::squeeze(rules_.unite_along(given, {0}), 0) : given, {}, shape);
        continue;
      }
      inputs[i] = outputs[i] =
          given ? prim::copy(given, range(0, given.rank())) : empty_dependence(shape);
      for (IndexSets::Id& set : ids_of(outputs[i])) set = sets_.open_union(set);
    }
    const Facts results = run(body, std::move(inputs), sizes);
    for (int64_t i = 0; i < results.ssize(); ++i) {
      const Value stepped = dependence_of(body, results, i);
      if (i >= control.carried) outputs.push_back(stepped ? prim::unsqueeze(stepped, 0) : stepped);
      if (i >= control.carried || !stepped) continue;
      const Value next = prim::contiguous(prim::broadcast(stepped, site.output_shapes[i]));
      const std::span<const IndexSets::Id> open = ids_of(outputs[i]);
      for (std::size_t j = 0; j < open.size(); ++j) sets_.close_union(open[j], ids_of(next)[j]);
    }
    return outputs;
  }

  IndexSets& sets_;
  DependenceRules rules_;
  std::unordered_map<const Analysis*, std::vector<std::size_t>> last_uses_;
};

}  // namespace

Pattern detect_pattern(const Analysis& analysis, Inputs known, SizeBindings sizes, const char* op) {
  const Graph& graph = analysis.graph;
  const auto shape_of = [&](int id) {
    const std::optional<Shape> shape = plain_shape(graph.values[id].shape, sizes);
    if (shape) return *shape;
    fail(op, "the size of a result depends on values that differ from call to call, so it has no ",
         "pattern. Use where(), which keeps the shape");
  };
  Facts inputs(known.begin(), known.end());
  int64_t count = 0;
  for (const int id : graph.inputs) {
    if (analysis.origins[id] == Origin::kTangent) count += numel(shape_of(id)).concrete();
  }
  IndexSets sets(count);
  IndexSets::Id next = 1;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (analysis.origins[graph.inputs[i]] != Origin::kTangent) continue;
    inputs[i] = empty_dependence(shape_of(graph.inputs[i]));
    for (IndexSets::Id& id : ids_of(inputs[i])) id = next++;
  }
  const Facts outputs = Detector(sets).run(analysis, std::move(inputs), sizes);
  std::vector<IndexSets::Id> rows;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Shape shape = shape_of(graph.outputs[i]);
    const bool varies = outputs[i] && analysis.origins[graph.outputs[i]] == Origin::kTangent;
    const Value ids =
        varies ? prim::contiguous(prim::broadcast(outputs[i], shape)) : empty_dependence(shape);
    rows.insert(rows.end(), ids_of(ids).begin(), ids_of(ids).end());
  }
  return sets.rows(rows);
}

}  // namespace taper::detail
