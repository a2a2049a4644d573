// A sum over outer products is done from their factors:
//
//   sum_ij (a[n, i] b[n, j])^2   =>   (sum_i a[n, i]^2) (sum_j b[n, j]^2)
//
// The operands are taken apart into factors, which are then multiplied and summed in the cheapest
// order. Programs often flatten and concatenate such operands first, so those steps are undone too.
#include "compiler/passes/factoring.h"

#include <algorithm>
#include <bit>

#include "compiler/passes/range_guard.h"

namespace taper::detail::passes {
namespace {

// An operand comes apart only into factors this much smaller, in a sum of this many terms.
constexpr int64_t kMinSaving = 8;
constexpr int64_t kMinTerms = 4096;
constexpr std::size_t kMaxFactors = 12, kMaxOrdered = 6, kMaxSeams = 256;
// How many times a sum's axes may be split or cut, one inside another.
constexpr int kDeepest = 3;
// What an element of an intermediate result costs, in multiply-adds.
constexpr double kElementCost = 4;

/// A bit for each axis.
using AxisSet = uint64_t;

struct Factor {
  View view;
  bool divides = false;
};
using Factors = std::vector<Factor>;
using Term = RangeGuard::Term;

AxisSet axes_of(const View& view) {
  AxisSet axes = 0;
  for (const AffineTerm& term : view.terms) axes |= AxisSet{1} << term.view_axis;
  return axes;
}

AxisSet set_of(const Ints& axes) {
  AxisSet set = 0;
  for (const int64_t axis : axes) set |= AxisSet{1} << axis;
  return set;
}

Ints list_of(AxisSet set) {
  Ints axes;
  for (; set != 0; set &= set - 1) axes.push_back(std::countr_zero(set));
  return axes;
}

double points_in(AxisSet axes, const Ints& shape) {
  double points = 1;
  for (; axes != 0; axes &= axes - 1) points *= static_cast<double>(shape[std::countr_zero(axes)]);
  return points;
}

// The cheapest way to multiply factors in pairs, summing along each axis as soon as no other factor
// has it. A subset of the factors is a bit for each.
class Order {
 public:
  Order(RangeGuard& guard, std::vector<Term> factors, AxisSet summed)
      : guard_(guard), factors_(std::move(factors)), shape_(factors_[0].view.shape) {
    choices_.resize(std::size_t{1} << factors_.size());
    for (std::size_t subset = 1; subset < choices_.size(); ++subset) {
      AxisSet inside = 0;
      AxisSet outside = ~summed;
      for (std::size_t i = 0; i < factors_.size(); ++i) {
        (subset >> i & 1 ? inside : outside) |= axes_of(factors_[i].view);
      }
      Choice& best = choices_[subset] = {.kept = inside & outside};
      for (std::size_t part = (subset - 1) & subset; part > subset / 2;
           part = (part - 1) & subset) {
        const Choice &a = choices_[part], &b = choices_[subset ^ part];
        const double cost = a.cost + b.cost + points_in(a.kept | b.kept, shape_) +
                            kElementCost * points_in(best.kept, shape_);
        if (best.part == 0 || cost < best.cost) best = {best.kept, cost, part};
      }
    }
  }

  /// Apart from writing the result, which any order must.
  double cost() const {
    return choices_.back().cost - kElementCost * points_in(choices_.back().kept, shape_);
  }
  /// It has the factors' shape, and repeats along the summed axes.
  Term result() { return multiplied(choices_.size() - 1); }

 private:
  struct Choice {
    AxisSet kept = 0;
    double cost = 0;
    std::size_t part = 0;
  };

  Term multiplied(std::size_t subset) {
    const Choice& best = choices_[subset];
    const auto summed_in = [&](AxisSet axes) { return list_of(axes & ~best.kept); };
    Term result;
    if (best.part == 0) {
      const Term& factor = factors_[std::countr_zero(subset)];
      result = guard_.sum(factor, summed_in(axes_of(factor.view)));
    } else {
      const Term a = multiplied(best.part);
      const Term b = multiplied(subset ^ best.part);
      result = guard_.contract(a, b, summed_in(choices_[best.part].kept));
    }
    result.view = rearranged(result.view, range(0, shape_.ssize()), shape_);
    return result;
  }

  RangeGuard& guard_;
  std::vector<Term> factors_;
  Ints shape_;
  std::vector<Choice> choices_;
};

// The window onto an array of `shape` that shows what `view` shows of its reshaped form. Empty if
// one of the view's axes runs along several of that array's.
std::optional<View> window_before_reshape(const View& view, const Ints& reshaped_shape,
                                          const Ints& shape) {
  const Ints flat_strides = concrete(contiguous_strides(to_shape(reshaped_shape)));
  const Ints strides = concrete(contiguous_strides(to_shape(shape)));
  const Ints steps = view.strides(flat_strides);
  View window{{{}, view.shape, {}}};
  for (int64_t axis = 0; axis < shape.ssize(); ++axis) {
    window.start.push_back(view.offset(flat_strides) / strides[axis] % shape[axis]);
  }
  for (int32_t view_axis = 0; view_axis < steps.ssize(); ++view_axis) {
    if (steps[view_axis] == 0) continue;
    int32_t base_axis = 0;
    while (base_axis < shape.ssize() &&
           (shape[base_axis] == 1 || steps[view_axis] % strides[base_axis] != 0))
      ++base_axis;
    if (base_axis == shape.ssize()) return std::nullopt;
    window.terms.push_back({view_axis, base_axis, steps[view_axis] / strides[base_axis]});
  }
  return Box(whole_view(-1, shape)).holds(Box(window)) ? std::optional(window) : std::nullopt;
}

class Factorer {
 public:
  explicit Factorer(Builder& build) : build_(build) {}

  std::optional<View> sum(const Factors& operands, const Ints& axes, int depth) {
    const Ints& shape = operands[0].view.shape;
    AxisSet varying = 0;
    for (const Factor& operand : operands) varying |= axes_of(operand.view);
    const double terms = points_in(varying, shape);
    if (terms < kMinTerms) return std::nullopt;
    Factors factors;
    Factors opaques;
    double budget = terms;
    for (const Factor& operand : operands) {
      // An operand that comes apart need not be formed, unless something else reads it.
      if (take_apart(operand, factors, opaques)) {
        budget += kElementCost / 2 * static_cast<double>(varying_count(operand.view));
      }
    }
    if (opaques.size() < operands.size()) {
      if (std::optional<View> result = ordered(factors, axes, budget)) return result;
    }
    for (const Factor& opaque : depth < kDeepest ? opaques : Factors()) {
      if (std::optional<View> result = split(opaque.view, operands, axes, depth)) return result;
      if (std::optional<View> result = cut(opaque.view, operands, axes, depth)) return result;
    }
    return std::nullopt;
  }

 private:
  // Adds the operand's factors if all are much smaller than it. Otherwise it adds the operand, and
  // notes the part that stayed large.
  bool take_apart(const Factor& operand, Factors& factors, Factors& opaques) {
    const int64_t largest = varying_count(operand.view) / kMinSaving;
    Factors parts{operand};
    for (std::size_t i = 0; i < parts.size();) {
      if (varying_count(parts[i].view) <= largest) {
        ++i;
      } else if (parts.size() == kMaxFactors || parts[i].divides || !open(parts, i)) {
        opaques.push_back(parts[i]);
        factors.push_back(operand);
        return false;
      }
    }
    factors.insert(factors.end(), parts.begin(), parts.end());
    return true;
  }

  // Replaces one factor by what it was made from, if that is a product.
  bool open(Factors& factors, std::size_t i) {
    const View view = build_.forwarded(factors[i].view);
    if (const View* source = build_.before_reshape(view)) {
      const auto window = window_before_reshape(view, build_.array_of(view).shape, source->shape);
      factors[i].view = window ? compose(*source, *window) : view;
      return window.has_value();
    }
    for (const Op op : {Op::kMul, Op::kDiv, Op::kNeg}) {
      const std::vector<View> parts = build_.arguments_of(view, op);
      if (parts.empty()) continue;
      factors[i].view = parts[0];
      factors.push_back(
          {op == Op::kNeg ? build_.number(-1, build_.dtype_of(view), view.shape) : parts[1],
           op == Op::kDiv});
      return true;
    }
    factors[i].view = view;
    return false;
  }

  std::optional<View> ordered(Factors factors, const Ints& axes, double budget) {
    // Each factor goes into a wider one that varies wherever it does.
    std::stable_sort(factors.begin(), factors.end(), [](const Factor& a, const Factor& b) {
      return a.divides != b.divides ? b.divides : varying_count(a.view) > varying_count(b.view);
    });
    RangeGuard guard(build_, build_.dtype_of(factors[0].view));
    std::vector<Term> merged;
    AxisSet varying = 0;
    for (const Factor& factor : factors) {
      const AxisSet own = axes_of(factor.view);
      varying |= own;
      const auto host = std::find_if(merged.rbegin(), merged.rend(), [&](const Term& wide) {
        return (own & ~axes_of(wide.view)) == 0;
      });
      if (host != merged.rend()) {
        *host = guard.scale(factor.divides ? Op::kDiv : Op::kMul, *host, guard.factor(factor.view));
      } else if (factor.divides || merged.size() == kMaxOrdered) {
        return std::nullopt;
      } else {
        merged.push_back(guard.factor(factor.view));
      }
    }
    if (merged.size() < 2) return std::nullopt;
    const Ints& full = factors[0].view.shape;
    const auto repeats = static_cast<int64_t>(points_in(set_of(axes) & ~varying, full));
    Order order(guard, std::move(merged), set_of(axes));
    if (order.cost() > budget) return std::nullopt;
    const View result = guard.finish(order.result());
    return build_.repeated(rearranged(result, range(0, full.ssize()), collapsed(full, axes)),
                           repeats);
  }

  // Gives the sum back the axes that a reshape merged.
  std::optional<View> split(const View& flat, Factors operands, const Ints& axes, int depth) {
    const View* source = build_.before_reshape(flat);
    if (!source) return std::nullopt;
    const Ints steps =
        flat.strides(concrete(contiguous_strides(to_shape(build_.array_of(flat).shape))));
    const Ints seams = concrete(contiguous_strides(to_shape(source->shape)));
    Ints shape;
    Ints summed;
    for (int64_t axis = 0; axis < steps.ssize(); ++axis) {
      const int64_t first = shape.ssize();
      int64_t rest = flat.shape[axis];
      for (const int64_t seam : steps[axis] > 0 ? seams : Ints()) {
        const int64_t inner = seam % steps[axis] == 0 ? seam / steps[axis] : 1;
        if (inner == 1 || inner >= rest || rest % inner != 0) continue;
        shape.push_back(std::exchange(rest, inner) / inner);
      }
      shape.push_back(rest);
      if (axes.contains(axis)) summed.append(range(first, shape.ssize()));
    }
    if (shape.size() == flat.shape.size() || shape.size() > 8 * sizeof(AxisSet))
      return std::nullopt;
    for (Factor& operand : operands) operand.view = *reshaped(operand.view, shape);
    const std::optional<View> result = sum(operands, summed, depth + 1);
    if (!result) return std::nullopt;
    return build_.reshape(*result, collapsed(flat.shape, axes));
  }

  // Sums each part of a concatenation by itself, if most of the terms are in parts that factor.
  std::optional<View> cut(const View& joined, const Factors& operands, const Ints& axes,
                          int depth) {
    const std::vector<View> windows = parts_of(joined);
    std::vector<Factors> parts;
    std::vector<std::optional<View>> sums;
    int64_t factored = 0;
    for (const View& window : windows) {
      for (Factor& operand : parts.emplace_back(operands)) {
        operand.view = build_.forwarded(compose(operand.view, window));
      }
      sums.push_back(sum(parts.back(), axes, depth + 1));
      factored += sums.back() ? product(window.shape) : 0;
    }
    if (2 * factored < product(joined.shape)) return std::nullopt;
    std::vector<Builder::Piece> pieces;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Factors& part = parts[i];
      View window = whole_view(-1, collapsed(windows[i].shape, axes));
      for (int64_t axis = 0; axis < window.start.ssize(); ++axis) {
        if (!axes.contains(axis)) window.start[axis] = windows[i].start[axis];
      }
      const View total = sums[i]            ? *sums[i]
                         : part.size() == 1 ? build_.reduce(Combine::kSum, part[0].view, axes)
                                            : build_.contract(part[0].view, part[1].view, axes);
      if (i > 0 && window == pieces.back().window) {
        pieces.back().source = build_.map(Op::kAdd, pieces.back().source, total);
      } else {
        pieces.push_back({window, total});
      }
    }
    return build_.assemble(collapsed(joined.shape, axes), build_.dtype_of(joined), pieces);
  }

  // Windows onto a view of a concatenation, one for each thing that was joined.
  std::vector<View> parts_of(const View& joined) {
    const Array& array = build_.array_of(joined);
    if (array.statements.size() < 2 || array.statements.size() > kMaxSeams) return {};
    const Ints& second_start = array.statements[1].out.start;
    const auto whole = std::find_if(second_start.begin(), second_start.end(),
                                    [](int64_t start) { return start > 0; });
    if (whole == second_start.end()) return {};
    const int64_t seam_axis = whole - second_start.begin();
    const int64_t axis = axis_along(joined, seam_axis, array.shape);
    std::vector<View> windows;
    int64_t end = 0;
    for (const Statement& statement : array.statements) {
      const Box box(statement.out);
      if (axis < 0 || box.low[seam_axis] != end) return {};
      Ints shape = joined.shape;
      shape[axis] = box.high[seam_axis] + 1 - end;
      windows.push_back(whole_view(-1, shape));
      windows.back().start[axis] = std::exchange(end, end + shape[axis]);
    }
    return end == joined.shape[axis] ? windows : std::vector<View>();
  }

  Builder& build_;
};

}  // namespace

std::optional<View> factored_sum(Builder& build, const std::vector<View>& operands,
                                 const Ints& axes) {
  const DType dtype = build.dtype_of(operands[0]);
  const Ints& shape = operands[0].shape;
  if (build.ir().factoring == Factoring::kNever || !is_inexact(dtype) || is_half(dtype) ||
      shape.size() > 8 * sizeof(AxisSet))
    return std::nullopt;
  Factors factors;
  for (const View& operand : operands) factors.push_back({operand});
  return Factorer(build).sum(factors, axes, 0);
}

}  // namespace taper::detail::passes
