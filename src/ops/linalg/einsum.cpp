// Each operand first loses the axes that need no partner. Pairs are then contracted until one is
// left.
#include <tuple>

#include "core/size_broadcast.h"
#include "ops/common.h"
#include "ops/linalg/einsum_equation.h"
#include "primitives/contract.h"
#include "primitives/reduce.h"
#include "primitives/window.h"
#include "taper/ops/linalg/products.h"

namespace taper {

using namespace detail;

namespace {

struct Factor {
  Value value;
  Ints labels;
};

class Einsum {
 public:
  Einsum(const EinsumEquation& equation, const Values& operands)
      : result_(equation.result), sizes_(equation.label_count, 1), uses_(equation.label_count, 0) {
    for (std::size_t i = 0; i < operands.size(); ++i) measure(operands[i], equation.operands[i], i);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      factors_.push_back(
          without_repeats(expanded(operands[i], equation.operands[i]), equation.operands[i]));
      count(factors_.back().labels, 1);
    }
    count(result_, 1);
    for (Factor& factor : factors_) sum_private_axes(factor);
  }

  Value run() {
    while (factors_.size() > 1) {
      const auto [i, j] = cheapest_pair();
      const Factor left = factors_[i];
      const Factor right = factors_[j];
      const Ints kept = factors_.size() == 2 ? result_ : kept_labels(left, right);
      factors_[i] = {prim::contract(left.value, right.value, {left.labels, right.labels, kept}),
                     kept};
      factors_.erase(factors_.begin() + j);
      count(left.labels, -1);
      count(right.labels, -1);
      count(kept, 1);
    }
    Ints order;
    for (const int64_t label : result_) order.push_back(factors_[0].labels.index_of(label));
    return prim::permute(factors_[0].value, order);
  }

 private:
  void count(const Ints& labels, int64_t change) {
    for (const int64_t label : labels) uses_[label] += change;
  }

  void measure(const Value& x, const Ints& labels, std::size_t position) {
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      Size& size = sizes_[labels[axis]];
      if (size.is(1)) size = x.size(axis);
      const bool may_repeat =
          may_broadcast(x.size(axis), size) || may_broadcast(size, x.size(axis));
      if (may_repeat) size = broadcast_shapes({size}, {x.size(axis)}, "einsum")[0];
      const Size& wanted = may_repeat || x.size(axis).is(1) ? x.size(axis) : size;
      if (!require_equal(x.size(axis), wanted, "einsum") ||
          !require_equal(x.size(axis), x.size(labels.index_of(labels[axis])), "einsum")) {
        fail("einsum", "the subscript ", einsum_label_name(labels[axis]), " has the size ",
             x.size(axis), " in operand ", position, ", of shape ", x.shape(), ", and the size ",
             size, " before");
      }
    }
  }

  // Along the axes whose sizes may prove to be 1.
  Value expanded(const Value& x, const Ints& labels) const {
    Shape shape = x.shape();
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (may_broadcast(shape[axis], sizes_[labels[axis]])) shape[axis] = sizes_[labels[axis]];
    }
    return prim::broadcast(x, std::move(shape));
  }

  // Takes diagonals, and drops the axes that broadcast.
  Factor without_repeats(const Value& x, const Ints& labels) const {
    prim::Window window{Shape(x.rank(), 0), {}, {}};
    Ints kept;
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (x.size(axis).is(1) && !sizes_[labels[axis]].is(1)) continue;
      if (kept.contains(labels[axis])) {
        window.terms.push_back({kept.index_of(labels[axis]), axis, 1});
      } else {
        kept.push_back(labels[axis]);
        window.add_axis(x.size(axis), axis);
      }
    }
    return {kept.ssize() == x.rank() ? x : prim::slice(x, window), kept};
  }

  void sum_private_axes(Factor& factor) const {
    Ints axes;
    Ints kept;
    for (int64_t axis = 0; axis < factor.labels.ssize(); ++axis) {
      const int64_t label = factor.labels[axis];
      uses_[label] == 1 ? axes.push_back(axis) : kept.push_back(label);
    }
    factor = {prim::sum(factor.value, axes), kept};
  }

  // Shared labels come first, as batch dimensions do.
  Ints kept_labels(const Factor& left, const Factor& right) const {
    Ints kept;
    for (const int64_t label : left.labels) {
      if (right.labels.contains(label) && uses_[label] > 2) kept.push_back(label);
    }
    for (const Factor* factor : {&left, &right}) {
      for (const int64_t label : factor->labels) {
        if (left.labels.contains(label) != right.labels.contains(label)) kept.push_back(label);
      }
    }
    return kept;
  }

  double volume(const Ints& labels) const {
    double product = 1;
    for (const int64_t label : labels) product *= static_cast<double>(sizes_[label].estimate());
    return product;
  }

  // The pair whose product frees the most memory, among those that share a label if any do.
  std::pair<int64_t, int64_t> cheapest_pair() const {
    std::pair<int64_t, int64_t> best{0, 1};
    std::optional<std::pair<bool, double>> least;
    for (int64_t j = 1; factors_.size() > 2 && j < std::ssize(factors_); ++j) {
      for (int64_t i = 0; i < j; ++i) {
        const Ints& left = factors_[i].labels;
        const Ints& right = factors_[j].labels;
        const Ints kept = kept_labels(factors_[i], factors_[j]);
        const std::pair cost(kept.size() == left.size() + right.size(),
                             volume(kept) - volume(left) - volume(right));
        if (least && *least <= cost) continue;
        least = cost;
        best = {i, j};
      }
    }
    return best;
  }

  Ints result_;
  Shape sizes_;
  /// How many factors have each label, with the result as one more.
  Ints uses_;
  std::vector<Factor> factors_;
};

}  // namespace

Tensor einsum(std::string_view equation, const Tensors& operands) {
  if (operands.empty()) fail<ValueError>("einsum", "needs at least one operand");
  Values values;
  Ints ranks;
  DType dtype = bool_;
  for (const Tensor& operand : operands) {
    values.push_back(value_of(operands.size() > 1 ? autocast_lower(operand) : operand));
    ranks.push_back(operand.dim());
    dtype = promote_types(dtype, values.back().dtype());
  }
  for (Value& value : values) value = prim::convert(value, dtype);
  const EinsumEquation parsed = parse_einsum(equation, ranks);
  if (operands.size() == 1 && parsed.result.ssize() == ranks[0]) {
    Ints order;
    for (const int64_t label : parsed.result) order.push_back(parsed.operands[0].index_of(label));
    return operands[0].permute(order);
  }
  return wrap_apart(Einsum(parsed, values).run(), operands[0]);
}

}  // namespace taper
