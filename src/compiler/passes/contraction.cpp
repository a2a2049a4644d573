// Sums of products: when to multiply and add elementwise, and when to contract.
//
//   sum_k a[i, k] b[k, j], for k < 2   =>   a[i, 0] b[0, j] + a[i, 1] b[1, j]
#include "compiler/passes/builder.h"
#include "compiler/passes/factoring.h"

namespace taper::detail::passes {
namespace {

// Up to this many terms, multiplications and additions that fuse beat a product kernel.
constexpr int64_t kMaxUnrolledTerms = 4;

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
  if (terms > 1 && (terms > kMaxUnrolledTerms || is_half(dtype))) {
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

View Builder::sum_of_products(const View& a, const View& b, const Ints& axes) {
  if (std::optional<View> factored = factored_sum(*this, {a, b}, axes)) return *factored;
  return contract(a, b, axes);
}

View Builder::sum(const View& view, const Ints& axes) {
  if (const auto negated = arguments_of(view, Op::kNeg); !negated.empty() && !axes.empty()) {
    // Terms that cancel must give +0.
    const View total = sum(negated[0], axes);
    return map(Op::kSub, number(0, dtype_of(total), total.shape), total);
  }
  if (std::optional<View> factored = factored_sum(*this, {view}, axes)) return *factored;
  return reduce(Combine::kSum, view, axes);
}

}  // namespace taper::detail::passes
