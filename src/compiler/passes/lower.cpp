// From a graph of primitives to arrays and views. A primitive that computes becomes a statement, or
// else a kernel. One that only rearranges becomes part of the views that read it:
//
//   t = permute(x, [1, 0]); y = sin(t)   =>   y[i0, i1] = sin(x[i1, i0])
#include <algorithm>
#include <bit>

#include "compiler/passes/builder.h"
#include "compiler/passes/small_matrices.h"
#include "primitives/contract.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"
#include "primitives/variants.h"
#include "primitives/window.h"

namespace taper::detail::passes {
namespace {

using Kind = Array::Kind;

constexpr int64_t kMaxFoldedIotaLength = 1 << 16;

// A primitive's window as a View, without a buffer.
View view_of(const prim::Window& window) {
  View view{{concrete(window.start), concrete(window.shape), {}}};
  for (const AffineTerm& term : window.terms)
    view.add_term(term.view_axis, term.base_axis, term.step);
  return view;
}

class Lowering {
 public:
  Lowering(const Graph& graph, Factoring factoring)
      : graph_(graph), views_(graph.values.size()), roots_(graph.values.size()) {
    ir_.factoring = factoring;
    for (std::size_t id = 0; id < roots_.size(); ++id) roots_[id] = static_cast<int>(id);
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      views_[graph.inputs[i]] =
          build_.add_fixed(Kind::kInput, graph.values[graph.inputs[i]], static_cast<int>(i));
    }
    for (const Graph::Constant& constant : graph.constants)
      views_[constant.id] = build_.constant(constant.value);
    for (const GraphNode& node : graph.nodes) lower(node);
    std::unordered_map<int, int> returned;
    for (const int id : graph.outputs) add_output(id, returned);
    if (!ir_.verdicts.empty()) add_verdict();
  }

  ArrayIr take() { return std::move(ir_); }

 private:
  Ints shape_of(int id) const { return concrete(graph_.values[id].shape); }
  bool is_empty(int id) const { return numel(graph_.values[id].shape) == 0; }

  bool is_view(const GraphNode& node) const {
    return node.primitive->may_be_view() &&
           node.primitive->is_view_of(graph_.values[node.inputs[0]], node.attrs);
  }

  void lower(const GraphNode& node) {
    if (is_view(node)) roots_[node.outputs[0]] = roots_[node.inputs[0]];
    if (node.outputs.size() == 1 && node.bodies.empty()) {
      const int id = node.outputs[0];
      const Layout& type = graph_.values[id];
      build_.device = type.device;
      std::optional<View> view;
      if (is_empty(id) && !node.primitive->has_effect() && type.device.is_cpu())
        view = build_.number(0, type.dtype, shape_of(id));
      if (!view) view = lower_view(node, shape_of(id), type.dtype);
      if (!view) view = lower_elementwise(node, shape_of(id), type.dtype);
      if (!view) view = lower_reduction(node, shape_of(id));
      if (!view && !target_of(type.device).is_pointwise())
        view = lower_for_tiles(node, shape_of(id), type.dtype);
      if (view) {
        views_[id] = std::move(*view);
        return;
      }
    }
    std::vector<View> arguments;
    for (const int id : node.inputs) arguments.push_back(views_[id]);
    if (!node.outputs.empty()) build_.device = graph_.values[node.outputs[0]].device;
    const std::vector<View> results = small_matrices_.lower(node, arguments);
    for (std::size_t i = 0; i < results.size(); ++i) views_[node.outputs[i]] = results[i];
    if (results.empty() && !repeats_kernel(node, arguments)) add_kernel(node, std::move(arguments));
  }

  // Whether an earlier kernel has the same results, which then serve. If not, it notes this one.
  bool repeats_kernel(const GraphNode& node, const std::vector<View>& arguments) {
    if (arguments.empty() || !node.bodies.empty() || has_effect(node)) return false;
    auto key = reinterpret_cast<uint64_t>(node.primitive);
    for (const View& view : arguments) {
      key = key * 1'000'003 + static_cast<uint64_t>(view.buffer);
      for (const int64_t start : view.start) key = key * 1'000'003 + static_cast<uint64_t>(start);
    }
    const int id = std::exchange(kernels_.try_emplace(key, -1).first->second,
                                 static_cast<int>(ir_.arrays.size()));
    if (id < 0) return false;
    const GraphNode& earlier = *ir_.arrays[id].node;
    const auto has_same_layout = [&](int a, int b) {
      return graph_.values[a].strides == graph_.values[b].strides &&
             graph_.values[a].device == graph_.values[b].device;
    };
    if (earlier.primitive != node.primitive || ir_.arrays[id].arguments != arguments ||
        !known_equal(earlier.attrs, node.attrs) ||
        !std::ranges::equal(earlier.outputs, node.outputs, has_same_layout)) {
      return false;
    }
    kernels_[key] = id;
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      views_[node.outputs[i]] = views_[earlier.outputs[i]];
    return true;
  }

  void add_kernel(const GraphNode& node, std::vector<View> arguments) {
    // An empty operand or result leaves a kernel no element to fail on.
    const auto has_elements = [&](int id) { return !is_empty(id); };
    const bool may_raise = can_fail(graph_, node) &&
                           std::any_of(node.outputs.begin(), node.outputs.end(), has_elements) &&
                           (!node.bodies.empty() ||
                            std::all_of(node.inputs.begin() + 1, node.inputs.end(), has_elements));
    const int source = build_.add({.kind = Kind::kKernel,
                                   .node = &node,
                                   .arguments = std::move(arguments),
                                   .must_run = may_raise || has_effect(node)});
    for (const int id : node.outputs)
      views_[id] = build_.add_fixed(Kind::kResult, graph_.values[id], source);
  }

  std::optional<View> lower_view(const GraphNode& node, const Ints& shape, DType dtype) {
    const Primitive* primitive = node.primitive;
    if (node.inputs.size() != 1) return std::nullopt;
    const View& input = views_[node.inputs[0]];
    if (primitive == &prim::kCopy || primitive == &prim::kStopGradient) return input;
    if (primitive == &prim::kPermute)
      return restricted(input, node.attrs.as<prim::AxesAttrs>().axes);
    if (primitive == &prim::kBroadcast) return broadcast_view(input, shape);
    if (product(shape) == 0 && is_view(node))
      return build_.add_fixed(Kind::kAlias, graph_.values[node.outputs[0]], input.buffer);
    if (primitive == &prim::kReshape) return build_.reshape(input, shape);
    if (primitive == &prim::kBitcast) return build_.bitcast(input, dtype, shape);
    if (primitive != &prim::kSlice) return std::nullopt;
    return build_.forwarded(compose(input, view_of(node.attrs.as<prim::Window>())));
  }

  std::optional<View> lower_elementwise(const GraphNode& node, const Ints& shape, DType dtype) {
    const std::optional<Op> op = prim::op_of(*node.primitive);
    if (!op || (*op == Op::kNextafter && is_half(dtype)) || product(shape) == 0)
      return std::nullopt;
    std::vector<View> arguments;
    for (const int id : node.inputs) arguments.push_back(broadcast_view(views_[id], shape));
    if (node.attrs.is<prim::UsuallyTrue>() && assume(arguments[0])) return arguments[1];
    const View result = build_.map(*op, std::move(arguments), dtype);
    // Simplifying may leave a CPU scalar where a value on the device is needed.
    return build_.array_of(result).device == build_.device ? std::optional(result) : std::nullopt;
  }

  // The quickest plan takes a usual condition for true, and its verdict says whether it was.
  bool assume(const View& condition) {
    if (ir_.factoring != Factoring::kWithoutZeros || !build_.device.is_cpu()) return false;
    const View all = build_.reduce(Combine::kMin, condition, range(0, condition.shape.ssize()));
    ir_.verdicts.push_back({.holds = build_.reshape(all, {}), .fallback = Factoring::kInOwnDtype});
    return true;
  }

  std::optional<View> lower_reduction(const GraphNode& node, const Ints& shape) {
    const std::optional<Combine> combine = node.primitive->reduction();
    if (!combine || is_empty(node.inputs[0])) return std::nullopt;
    const View& input = views_[node.inputs[0]];
    const Ints& axes = node.attrs.as<prim::ReduceAttrs>().axes;
    // A sum may become contractions.
    const bool may_factor = combine == Combine::kSum && !target_of(build_.device).is_pointwise();
    return build_.reshape(
        may_factor ? build_.sum(input, axes) : build_.reduce(*combine, input, axes), shape);
  }

  std::optional<View> lower_for_tiles(const GraphNode& node, const Ints& shape, DType dtype) {
    const Primitive* primitive = node.primitive;
    const Attrs& attrs = node.attrs;
    if (primitive == &prim::kEmpty) return build_.number(0, dtype, shape);
    if (primitive == &prim::kFull)
      return build_.number(attrs.as<prim::FullAttrs>().value, dtype, shape);
    if (primitive == &prim::kSizeValue)
      return build_.number(attrs.as<prim::SizeAttrs>().size.concrete(), dtype, shape);
    if (primitive == &prim::kIota && shape[0] <= kMaxFoldedIotaLength) return iota(shape[0]);
    if (primitive == &prim::kConcat) return concat(node, shape, dtype);
    if (primitive == &prim::kUpdateSlice) {
      const auto& [window, adds] = attrs.as<prim::UpdateAttrs>();
      if (prim::may_repeat(window) || (adds && is_half(dtype))) return std::nullopt;
      return build_.assemble(shape, dtype,
                             {{whole_view(-1, shape), views_[node.inputs[0]]},
                              {view_of(window), views_[node.inputs[1]], adds}});
    }
    if (primitive != &prim::kContract || is_empty(node.inputs[0]) || is_empty(node.inputs[1]))
      return std::nullopt;
    return contract(node);
  }

  // All are the start of a few, whose lengths are powers of two.
  View iota(int64_t length) {
    const auto rounded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(length)));
    const auto [entry, is_new] = iotas_.try_emplace(rounded);
    if (is_new) entry->second = build_.constant(prim::iota(rounded, Device()));
    return compose(entry->second, whole_view(-1, {length}));
  }

  View concat(const GraphNode& node, const Ints& shape, DType dtype) {
    const int64_t axis = node.attrs.as<prim::AxisAttrs>().axis;
    std::vector<Builder::Piece> pieces;
    int64_t start = 0;
    for (const int id : node.inputs) {
      pieces.push_back({whole_view(-1, views_[id].shape), views_[id]});
      pieces.back().window.start[axis] = std::exchange(start, start + views_[id].shape[axis]);
    }
    return build_.assemble(shape, dtype, pieces);
  }

  View contract(const GraphNode& node) {
    const auto& [left, right, out] = node.attrs.as<prim::Contraction>();
    const View& a = views_[node.inputs[0]];
    const View& b = views_[node.inputs[1]];
    Ints labels = out;
    for (const int64_t label : left) {
      if (!out.contains(label)) labels.push_back(label);
    }
    Ints shape;
    Ints in_a;
    Ints in_b;
    for (const int64_t label : labels) {
      in_a.push_back(left.index_of(label));
      in_b.push_back(right.index_of(label));
      shape.push_back(in_a.back() >= 0 ? a.shape[in_a.back()] : b.shape[in_b.back()]);
    }
    const View result = build_.sum_of_products(
        rearranged(a, in_a, shape), rearranged(b, in_b, shape), range(out.ssize(), labels.ssize()));
    return restricted(result, range(0, out.ssize()));
  }

  // Outputs share memory exactly where eager's do, so it is each one's root that is computed.
  void add_output(int id, std::unordered_map<int, int>& returned) {
    const int root = roots_[id];
    const Layout& whole = graph_.values[root];
    const auto [entry, is_new] = returned.try_emplace(root, views_[root].buffer);
    const Array& array = build_.array_of(views_[root]);
    const bool is_input = array.kind == Kind::kInput && graph_.inputs[array.source] == root;
    if (is_new && !is_input) {
      build_.device = whole.device;
      entry->second = returned_array(root);
      ir_.arrays[entry->second].is_returned = true;
    }
    Layout layout = graph_.values[id];
    layout.offset = (layout.offset * itemsize(layout.dtype) -
                     (is_input ? whole.offset * itemsize(whole.dtype) : 0));
    ir_.outputs.push_back({entry->second, std::move(layout)});
  }

  // One more output, which says whether the factored sums that are needed all stayed in range.
  void add_verdict() {
    const std::vector<int> uses = use_counts(ir_);
    const auto is_used = [&](int id) { return uses[id] > 0; };
    build_.device = Device();
    View holds;
    for (const ArrayIr::Verdict& verdict : std::exchange(ir_.verdicts, {})) {
      const std::vector<int>& arrays = verdict.arrays;
      if (!arrays.empty() && std::none_of(arrays.begin(), arrays.end(), is_used)) continue;
      holds = ir_.fallback ? build_.map(Op::kAnd, holds, verdict.holds) : verdict.holds;
      ir_.fallback = std::min(ir_.fallback.value_or(verdict.fallback), verdict.fallback);
    }
    if (!ir_.fallback) return;
    const int id = build_.materialized(holds, {}).buffer;
    ir_.arrays[id].is_returned = true;
    ir_.outputs.push_back({id, contiguous_layout({{}, bool_, Device()})});
  }

  int returned_array(int root) {
    const Layout& whole = graph_.values[root];
    if (is_empty(root)) return build_.add_fixed(Kind::kComputed, whole).buffer;
    if (whole.offset == 0 && is_dense(whole.shape, whole.strides)) {
      const Ints strides = concrete(whole.strides);
      if (std::all_of(strides.begin(), strides.end(), [](int64_t stride) { return stride >= 0; })) {
        return build_.materialized(views_[root], strides).buffer;
      }
    }
    // Only a constant can have another layout. All of its storage is copied.
    const Value constant = constants_by_id(graph_)[root];
    const Size length = constant.storage()->nbytes / itemsize(whole.dtype);
    const Value all(contiguous_layout({{length}, whole.dtype, whole.device}), constant.storage());
    return build_.materialized(build_.constant(all), {1}).buffer;
  }

  const Graph& graph_;
  ArrayIr ir_;
  Builder build_{ir_};
  SmallMatrices small_matrices_{build_};
  std::vector<View> views_;
  /// The value whose storage each value is a view of.
  std::vector<int> roots_;
  std::unordered_map<int64_t, View> iotas_;
  /// By a hash of the primitive and its arguments.
  std::unordered_map<uint64_t, int> kernels_;
};

}  // namespace

ArrayIr lower(const Graph& graph, Factoring factoring) { return Lowering(graph, factoring).take(); }

}  // namespace taper::detail::passes
