// Sums of products: when to multiply and add elementwise, and when to contract.
#include <algorithm>

#include "compiler/passes/builder.h"

namespace taper::detail::passes {
namespace {

// Up to this many terms, multiplications and additions that fuse beat a product kernel.
constexpr int64_t kMostUnrolledTerms = 4;
// A sum is factored only if it saves this much, on at least this many terms.
constexpr int64_t kLeastSaving = 8;
constexpr int64_t kFewestFactoredTerms = 4096;
constexpr std::size_t kMostFactors = 8;

struct Factor {
  View view;
  bool divides = false;
};

bool covers(const View& wide, const View& narrow) {
  return std::all_of(narrow.walks.begin(), narrow.walks.end(),
                     [&](const View::Walk& walk) { return wide.varies_along(walk.part); });
}

View at_position(const View& view, const Ints& axes, int64_t position) {
  View window = whole_view(-1, collapsed(view.shape, axes));
  for (const int64_t axis : axes) {
    window.start[axis] = position % view.shape[axis];
    position /= view.shape[axis];
  }
  return compose(view, window);
}

}  // namespace

View Builder::contract(const View& a, const View& b, const Ints& axes) {
  Ints summed;
  int64_t terms = 1;
  for (const int64_t axis : axes) {
    if (a.shape[axis] > 1) summed.push_back(axis);
    terms *= a.shape[axis];
  }
  const DType dtype = dtype_of(a);
  if (terms > 1 && (terms > kMostUnrolledTerms || is_half(dtype))) {
    return compute({.kind = Statement::Kind::kContract, .arguments = {a, b}}, summed, dtype);
  }
  View total;
  for (int64_t position = 0; position < terms; ++position) {
    const View term =
        map(Op::kMul, at_position(a, summed, position), at_position(b, summed, position));
    total = position == 0 ? term : map(Op::kAdd, total, term);
  }
  return total;
}

View Builder::sum(const View& view, const Ints& axes) {
  if (std::optional<View> factored = factored_sum(view, axes)) return *factored;
  return reduce(Combine::kSum, view, axes);
}

// A sum over outer products, such as per-example gradients, is a product of their factors. It
// need not form them.
std::optional<View> Builder::factored_sum(const View& view, const Ints& axes) {
  const int64_t terms = varying_count(view);
  if (terms < kFewestFactoredTerms || !is_inexact(dtype_of(view)) || is_half(dtype_of(view)))
    return std::nullopt;
  std::vector<Factor> factors{{view}};
  for (std::size_t i = 0; i < factors.size();) {
    if (varying_count(factors[i].view) * kLeastSaving <= terms) {
      ++i;
      continue;
    }
    std::vector<View> parts = arguments_of(factors[i].view, Op::kMul);
    const bool divides = parts.empty();
    if (divides) parts = arguments_of(factors[i].view, Op::kDiv);
    if (parts.empty() || factors[i].divides || factors.size() == kMostFactors) return std::nullopt;
    factors[i].view = parts[0];
    factors.push_back({parts[1], divides});
  }

  // Each factor goes into a wider one that varies wherever it does.
  std::stable_sort(factors.begin(), factors.end(), [](const Factor& a, const Factor& b) {
    return a.divides != b.divides ? b.divides : varying_count(a.view) > varying_count(b.view);
  });
  std::vector<View> merged;
  for (const Factor& factor : factors) {
    const auto host = std::find_if(merged.rbegin(), merged.rend(),
                                   [&](const View& wide) { return covers(wide, factor.view); });
    if (host != merged.rend()) {
      *host = map(factor.divides ? Op::kDiv : Op::kMul, *host, factor.view);
    } else if (factor.divides || merged.size() == 2) {
      return std::nullopt;
    } else {
      merged.push_back(factor.view);
    }
  }
  if (merged.size() != 2) return std::nullopt;

  Ints shared;
  Ints own[2];
  for (const int64_t axis : axes) {
    const bool in_second = merged[1].varies_along(axis);
    (in_second && merged[0].varies_along(axis) ? shared : own[in_second ? 1 : 0]).push_back(axis);
  }
  const Ints shape = collapsed(collapsed(view.shape, own[0]), own[1]);
  const auto summed_alone = [&](int which) {
    return rearranged(reduce(Combine::kSum, merged[which], own[which]), range(0, shape.ssize()),
                      shape);
  };
  return contract(summed_alone(0), summed_alone(1), shared);
}

}  // namespace taper::detail::passes
