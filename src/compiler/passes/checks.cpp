// Work that can fail on its data must raise even if nothing uses its result. An unused gather,
// scatter or integer division shrinks to a check of its indices or divisors. Even that goes if they
// are known to be valid, or if work that runs anyway checks them, as the scatter in a gather's
// gradient does.
//
//   unused = gather(x[n], i)   =>   check(0 <= i && i <= n - 1)
#include <algorithm>
#include <unordered_map>

#include "compiler/passes/builder.h"
#include "primitives/check.h"
#include "primitives/index.h"
#include "primitives/reduce.h"

namespace taper::detail::passes {
namespace {

using Kind = Array::Kind;

// How many operations back the range of an index is followed.
constexpr int kMaxRangeDepth = 4;

struct Range {
  int64_t low = INT64_MIN, high = INT64_MAX;

  bool holds(const Range& other) const { return low <= other.low && other.high <= high; }
};

// The elements of `operand` must lie in `range` or, without one, not be zero.
struct Demand {
  View operand;
  std::optional<Range> range;
};

View without_repeats(const View& view) { return restricted(view, varying_axes({&view, 1})); }

class Checks {
 public:
  explicit Checks(ArrayIr& ir) : ir_(ir), build_(ir), is_live_(ir.arrays.size()) {}

  void run() {
    const int count = static_cast<int>(is_live_.size());
    std::vector<std::vector<Demand>> demands(count);
    for (int id = 0; id < count; ++id) {
      demands[id] = demands_of(ir_.arrays[id]);
      if (!demands[id].empty()) ir_.arrays[id].must_run = false;
    }
    const std::vector<int> uses = use_counts(ir_);
    for (int id = 0; id < count; ++id) {
      if (uses[id] > 0) note_checked(demands[id]);
    }
    for (int id = count - 1; id >= 0; --id) {
      if (uses[id] > 0) continue;
      if (is_live_[id]) {
        note_checked(demands[id]);
        for_each_read(ir_, id, [&](int read) { is_live_[read] = true; });
        continue;
      }
      std::erase_if(demands[id], [&](const Demand& demand) { return is_met(demand); });
      if (!demands[id].empty()) replace_by_check(id, demands[id]);
    }
    sort_new_arrays(ir_, count);
  }

 private:
  static std::vector<Demand> demands_of(const Array& array) {
    if (!array.must_run) return {};
    if (array.kind == Kind::kComputed) return {{without_repeats(array.statements[0].arguments[1])}};
    const GraphNode& node = *array.node;
    const std::optional<std::size_t> first_index = node.primitive->first_index();
    if (!first_index) return {};
    const auto& attrs = node.attrs.as<prim::IndexAttrs>();
    std::vector<Demand> demands;
    for (std::size_t i = 0; i < attrs.axes.size(); ++i) {
      const int64_t size = array.arguments[0].shape[attrs.axes[i]];
      const int64_t low = (attrs.flags & prim::kWrapNegative) != 0 ? -size : 0;
      demands.push_back({without_repeats(array.arguments[*first_index + i]), Range{low, size - 1}});
    }
    return demands;
  }

  void note_checked(const std::vector<Demand>& demands) {
    for (const Demand& demand : demands) checked_.emplace(key_of(demand.operand), demand);
  }

  // Views with different keys are different.
  static int64_t key_of(const View& view) {
    auto key = static_cast<uint64_t>(view.buffer);
    for (const int64_t start : view.start) key = key * 1'000'003 + static_cast<uint64_t>(start);
    return static_cast<int64_t>(key);
  }

  bool is_met(const Demand& demand) {
    const Range known = range_of(demand.operand, kMaxRangeDepth);
    if (demand.range ? demand.range->holds(known) : (known.low > 0 || known.high < 0)) return true;
    const auto [first, last] = checked_.equal_range(key_of(demand.operand));
    return std::any_of(first, last, [&](const auto& entry) {
      const Demand& other = entry.second;
      return other.operand == demand.operand &&
             (demand.range ? other.range && demand.range->holds(*other.range) : !other.range);
    });
  }

  Range range_of(const View& view, int depth) {
    const Array& array = build_.array_of(view);
    if (array.kind == Kind::kConstant && array.device.is_cpu()) {
      const Value constant = build_.elements_of(view);
      const auto extreme = [&](const Primitive& reduction) {
        const Value found = prim::reduce(reduction, constant, range(0, constant.rank()));
        return Scalar::load(found.bytes(), found.dtype()).to_int();
      };
      return {extreme(prim::kMin), extreme(prim::kMax)};
    }
    if (depth == 0) return {};
    if (array.kind == Kind::kAlias && ir_.arrays[array.source].dtype == array.dtype)
      return range_of(whole_view(array.source, ir_.arrays[array.source].shape), depth - 1);
    if (array.kind == Kind::kResult) return range_of_result(ir_.arrays[array.source], depth);
    if (array.statements.size() != 1 || array.statements[0].kind != Statement::Kind::kMap)
      return {};
    const Statement& statement = array.statements[0];
    const Op op = statement.op;
    if (op != Op::kMinimum && op != Op::kMaximum && op != Op::kWhere) return {};
    const Range a = range_of(statement.arguments[op == Op::kWhere ? 1 : 0], depth - 1);
    const Range b = range_of(statement.arguments.back(), depth - 1);
    return {op == Op::kMaximum ? std::max(a.low, b.low) : std::min(a.low, b.low),
            op == Op::kMinimum ? std::min(a.high, b.high) : std::max(a.high, b.high)};
  }

  Range range_of_result(const Array& kernel, int depth) {
    const GraphNode& node = *kernel.node;
    if (node.primitive->selects()) return range_of(kernel.arguments[0], depth - 1);
    const std::optional<int64_t> axis = node.primitive->axis_of_positions(node.attrs);
    return axis ? Range{0, kernel.arguments[0].shape[*axis] - 1} : Range();
  }

  void replace_by_check(int id, const std::vector<Demand>& demands) {
    View holds = build_.number(true, bool_, {});
    for (const Demand& demand : demands) {
      const View& operand = demand.operand;
      const auto number = [&](int64_t value) {
        return build_.number(value, build_.dtype_of(operand), operand.shape);
      };
      if (!build_.array_of(operand).device.is_cpu())
        build_.device = build_.array_of(operand).device;
      const View each =
          demand.range
              ? build_.map(Op::kAnd,
                           build_.map(Op::kLe, {number(demand.range->low), operand}, bool_),
                           build_.map(Op::kLe, {operand, number(demand.range->high)}, bool_))
              : build_.map(Op::kNe, {operand, number(0)}, bool_);
      holds = demands.size() == 1
                  ? each
                  : build_.map(Op::kAnd, holds, build_.extreme(Combine::kMin, each));
      is_live_[operand.buffer] = true;
    }
    build_.device = Device();
    note_checked(demands);
    // The message is seen only from a device that reports late. Otherwise the graph runs again.
    const auto message =
        demands[0].range ? prim::CheckAttrs{ErrorKind::kIndex, "index", "an index is out of bounds"}
                         : prim::CheckAttrs{ErrorKind::kRuntime, "div",
                                            "ZeroDivisionError: an integer divisor is zero"};
    if (ir_.arrays[id].kind == Kind::kKernel) ir_.arrays[id + 1] = Array();
    ir_.own_nodes.push_back({&prim::kCheck, message});
    ir_.arrays[id] = {.kind = Kind::kKernel,
                      .node = &ir_.own_nodes.back(),
                      .arguments = {holds},
                      .must_run = true};
  }

  ArrayIr& ir_;
  Builder build_;
  /// Whether an unused array is needed after all, by a check.
  std::vector<bool> is_live_;
  std::unordered_multimap<int64_t, Demand> checked_;
};

}  // namespace

void reduce_unused_work_to_checks(ArrayIr& ir) {
  const auto must_run = [](const Array& array) { return array.must_run; };
  if (std::any_of(ir.arrays.begin(), ir.arrays.end(), must_run)) Checks(ir).run();
}

}  // namespace taper::detail::passes
