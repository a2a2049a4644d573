// Gathers and sums by index become statements, so that they fuse with the work on what they read
// and add. Scatters that are only added together then share one result.
//
//   g = kernel gather(x, i)                    =>   g[e, k] = x[i[e], k]
//   s = kernel scatter(b, t, i)                =>   u[i[e], k] += t[e, k];  s = b + u
//   u[i[e]] += t[e];  v[j[e]] += r[e];  u + v  =>   w[i[e]] += t[e], w[j[e]] += r[e]
#include <algorithm>

#include "compiler/passes/builder.h"
#include "primitives/index.h"

namespace taper::detail::passes {
namespace {

using Kind = Array::Kind;

constexpr std::size_t kMaxIndices = 3, kMaxMerged = 16;
// A shorter row is better spread out, so that vectors run along the indices.
constexpr int64_t kMinRow = 8;

// The view without its indexed axes, over the loop. Those axes go into the statement.
View split_off(const View& view, const prim::IndexAttrs& attrs, const Ints& loop,
               Statement& statement) {
  Ints kept = range(0, loop.ssize());
  for (const int64_t axis : attrs.axes) {
    IndexedAxis indexed{view.shape[axis], Ints(view.start.size(), 0),
                        (attrs.flags & prim::kWrapNegative) != 0};
    for (const AffineTerm& term : view.terms)
      indexed.steps[term.base_axis] += term.view_axis == axis ? term.step : 0;
    statement.indexed.push_back(std::move(indexed));
    kept[axis] = -1;
  }
  return rearranged(view, kept, loop);
}

class IndexFuser {
 public:
  explicit IndexFuser(ArrayIr& ir)
      : ir_(ir),
        uses_(use_counts(ir)),
        has_fixed_layout_(ir.arrays.size()),
        feeds_statement_(ir.arrays.size()) {
    for (const Array& array : ir.arrays) {
      if (array.kind == Kind::kAlias) has_fixed_layout_[array.source] = true;
      for (const Statement& statement : array.statements) {
        for (const View& view : statement.arguments) feeds_statement_[view.buffer] = true;
      }
    }
  }

  void run() {
    for (int id = 0; id < std::ssize(ir_.arrays); ++id) {
      if (ir_.arrays[id].kind == Kind::kComputed) merge_scatters(id);
      if (!is_indexing(ir_.arrays[id]) || !is_free(id)) continue;
      ir_.arrays[id].node->primitive == &prim::kGather ? fuse_gather(id) : fuse_scatter(id);
    }
  }

  static bool is_indexing(const Array& array) {
    return array.kind == Kind::kKernel &&
           (array.node->primitive == &prim::kGather || array.node->primitive == &prim::kScatter);
  }

 private:
  // Whether the target can do it, and it takes no part in a chain of updates.
  bool is_free(int id) const {
    const Array& kernel = ir_.arrays[id];
    const Array& result = ir_.arrays[id + 1];
    const auto is_plain = [&](const View& view) {
      return product(view.shape) > 0 && !ir_.arrays[owner_of(ir_, view.buffer)].is_overwritten;
    };
    return target_of(result.device).fuses_indexing && !result.is_overwritten &&
           kernel.node->attrs.as<prim::IndexAttrs>().axes.size() <= kMaxIndices &&
           std::ranges::all_of(kernel.arguments, is_plain);
  }

  void fuse_gather(int id) {
    const Array& kernel = ir_.arrays[id];
    Array& result = ir_.arrays[id + 1];
    if (!feeds_statement_[id + 1]) return;
    Statement statement{.kind = Statement::Kind::kGather, .out = whole_view(id + 1, result.shape)};
    statement.arguments.push_back(split_off(
        kernel.arguments[0], kernel.node->attrs.as<prim::IndexAttrs>(), result.shape, statement));
    for (const View& index : std::span(kernel.arguments).subspan(1))
      statement.arguments.push_back(broadcast_view(index, result.shape));
    const int64_t inner = result.strides.index_of(1);
    result.has_layout = result.is_returned || has_fixed_layout_[id + 1] || inner < 0 ||
                        result.shape[inner] >= kMinRow;
    result.kind = Kind::kComputed;
    result.statements = {std::move(statement)};
    ir_.arrays[id] = Array();
  }

  void fuse_scatter(int id) {
    const Array kernel = ir_.arrays[id];
    const auto& attrs = kernel.node->attrs.as<prim::IndexAttrs>();
    Array& result = ir_.arrays[id + 1];
    const View& base = kernel.arguments[0];
    const View& terms = kernel.arguments[1];
    // Each thread fills a result of its own, which a few terms do not pay for.
    if (attrs.combine != Combine::kSum || (result.dtype != float32 && result.dtype != float64) ||
        ir_.arrays[terms.buffer].kind != Kind::kComputed ||
        product(terms.shape) <
            std::max(result.count(), target_of(result.device).min_tiled_elements)) {
      return;
    }
    const int sum = Builder(ir_).is_number(base, 0) ? id + 1 : id;
    Statement statement{.kind = Statement::Kind::kScatter, .arguments = {terms}};
    statement.out = split_off(whole_view(sum, result.shape), attrs, terms.shape, statement);
    for (const View& index : std::span(kernel.arguments).subspan(2))
      statement.arguments.push_back(broadcast_view(index, terms.shape));
    result.kind = Kind::kComputed;
    ir_.arrays[id] = Array();
    if (sum == id) {
      (ir_.arrays[id] = result).is_returned = false;
      result.statements = {{.op = Op::kAdd,
                            .out = whole_view(id + 1, result.shape),
                            .arguments = {base, whole_view(id, result.shape)}}};
      uses_[id] = 1;
    }
    ir_.arrays[sum].statements = {std::move(statement)};
  }

  // The array that the view shows all of, if it has this shape and nothing else reads it.
  Array* sole_use(const View& view, const Ints& shape) const {
    Array& array = ir_.arrays[view.buffer];
    return uses_[view.buffer] == 1 && array.shape == shape && view == whole_view(view.buffer, shape)
               ? &array
               : nullptr;
  }

  static std::vector<View>* addends_of(Array* array) {
    const bool adds = array && array->statements.size() == 1 &&
                      array->statements[0].kind == Statement::Kind::kMap &&
                      array->statements[0].op == Op::kAdd;
    return adds ? &array->statements[0].arguments : nullptr;
  }

  // Moves the terms of one scatter to another that comes later, if their loops are alike.
  bool merge(const View& from, const View& into, const Ints& shape) {
    Array* const first = sole_use(from, shape);
    Array* const second = sole_use(into, shape);
    if (!first || !second || !is_scatter(*first) || !is_scatter(*second) ||
        from.buffer > into.buffer)
      return false;
    const AffineMap<int64_t>& window = first->statements[0].out;
    if (window != second->statements[0].out || first->statements.size() >= kMaxMerged) return false;
    for (Statement& statement : first->statements) statement.out.buffer = into.buffer;
    second->statements.insert(second->statements.begin(), first->statements.begin(),
                              first->statements.end());
    *first = Array();
    return true;
  }

  void merge_scatters(int id) {
    Array& sum = ir_.arrays[id];
    std::vector<View>* const addends = addends_of(&sum);
    for (int i = 0; addends && i < 2; ++i) {
      View& other = (*addends)[i];
      const View& scatter = (*addends)[1 - i];
      Array& merged = ir_.arrays[scatter.buffer];
      if ((!sum.has_layout || sum.strides == merged.strides) && merge(other, scatter, sum.shape)) {
        sum.strides = merged.strides, sum.has_layout = true;
        sum.statements = std::exchange(merged, Array()).statements;
        for (Statement& statement : sum.statements) statement.out.buffer = id;
        return;
      }
      // (b + u) + v is b + (u + v).
      Array* const inner = sole_use(other, sum.shape);
      std::vector<View>* const parts = addends_of(inner);
      for (int k = 0; parts && k < 2; ++k) {
        const bool can_wait = !ir_.arrays[owner_of(ir_, (*parts)[1 - k].buffer)].is_overwritten;
        if (!can_wait || !merge((*parts)[k], scatter, sum.shape)) continue;
        other = (*parts)[1 - k];
        *inner = Array();
        return;
      }
    }
  }

  ArrayIr& ir_;
  std::vector<int> uses_;
  std::vector<bool> has_fixed_layout_, feeds_statement_;
};

}  // namespace

void fuse_indexing(ArrayIr& ir) {
  if (std::ranges::any_of(ir.arrays, IndexFuser::is_indexing)) IndexFuser(ir).run();
}

}  // namespace taper::detail::passes
