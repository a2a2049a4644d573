// A weight that is used at many steps gets its gradient as a sum of many shallow products, each of
// which passes over the whole result. Their operands are stacked, and give a few deep products:
//
//   a1 @ b1 + a2 @ b2 + a3 @ b3   =>   [a1 a2 a3] @ [b1; b2; b3]
#include <algorithm>

#include "compiler/passes/builder.h"

namespace taper::detail::passes {
namespace {

// Stacks end at this K, where a GEMM is efficient, so that they stay small.
constexpr int64_t kEnoughK = 256;
constexpr int64_t kMinK = 8, kMinTerms = 3, kMinResult = 1024;

// The sum of a * b along the axes that follow those of the result.
struct Term {
  View a, b;

  bool is_like(const Term& other) const {
    return a.shape == other.a.shape && varying_axes({&a, 1}) == varying_axes({&other.a, 1}) &&
           varying_axes({&b, 1}) == varying_axes({&other.b, 1});
  }
};

// What an array is the sum of.
struct Sum {
  std::vector<Term> terms;
  std::vector<View> others;
};

class Stacker {
 public:
  explicit Stacker(ArrayIr& ir) : ir_(ir), build_(ir), uses_(use_counts(ir)), sums_(uses_.size()) {}

  void run() {
    for (int id = 0; id < std::ssize(uses_); ++id) {
      if (!is_large_addition(ir_.arrays[id])) continue;
      for (const View& view : ir_.arrays[id].statements[0].arguments) absorb(view, sums_[id]);
      if (k_of(id) >= kEnoughK) finish(id);
    }
    for (int id = 0; id < std::ssize(uses_); ++id) finish(id);
  }

 private:
  static bool is_large_addition(const Array& array) {
    return (array.dtype == float32 || array.dtype == float64) &&
           !target_of(array.device).is_pointwise() && array.statements.size() == 1 &&
           array.statements[0].op == Op::kAdd && array.count() >= kMinResult;
  }

  int64_t k_of(int id) const {
    const std::vector<Term>& terms = sums_[id].terms;
    if (terms.empty()) return 0;
    return std::ssize(terms) * product(terms[0].a.shape) / ir_.arrays[id].count();
  }

  // The view's array as a term, if its operands are no dearer to copy than it is to add.
  std::optional<Term> term_of(const View& view) const {
    const Array& array = ir_.arrays[view.buffer];
    if (array.statements.size() != 1) return std::nullopt;
    const Statement& statement = array.statements[0];
    const bool is_outer = statement.op == Op::kMul;
    if (!is_outer && statement.kind != Statement::Kind::kContract) return std::nullopt;
    const int64_t copied =
        varying_count(statement.arguments[0]) + varying_count(statement.arguments[1]);
    if (copied > (is_outer ? array.count() / 4 : array.count() * 2)) return std::nullopt;
    View window = view;
    for (int64_t axis = array.shape.ssize(); axis < statement.out.shape.ssize(); ++axis) {
      window.shape.push_back(statement.out.shape[axis]);
      window.start.push_back(0);
      window.add_term(window.shape.ssize() - 1, axis, 1);
    }
    return Term{compose(statement.arguments[0], window), compose(statement.arguments[1], window)};
  }

  static bool can_join(Term& term, const Sum& sum) {
    if (sum.terms.empty() || term.is_like(sum.terms[0])) return true;
    std::swap(term.a, term.b);
    return term.is_like(sum.terms[0]);
  }

  void absorb(const View& view, Sum& sum) {
    const Ints& shape = ir_.arrays[view.buffer].shape;
    if (uses_[view.buffer] != 1 || !is_permutation(view, shape)) return sum.others.push_back(view);
    Sum& earlier = sums_[view.buffer];
    if (!earlier.terms.empty() && view == whole_view(view.buffer, shape) &&
        (sum.terms.empty() || earlier.terms[0].is_like(sum.terms[0]))) {
      // The longer list stays where it is, which keeps a long chain linear.
      if (earlier.terms.size() > sum.terms.size()) std::swap(earlier, sum);
      sum.terms.insert(sum.terms.end(), earlier.terms.begin(), earlier.terms.end());
      sum.others.insert(sum.others.end(), earlier.others.begin(), earlier.others.end());
      earlier = {};
    } else if (std::optional<Term> term = term_of(view); term && can_join(*term, sum)) {
      sum.terms.push_back(std::move(*term));
    } else {
      sum.others.push_back(view);
    }
  }

  // One operand of every term, along a new last axis.
  View stacked(const std::vector<Term>& terms, View Term::*operand) {
    const View& first = terms[0].*operand;
    const Ints own = varying_axes({&first, 1});
    Ints shape = restricted(first, own).shape;
    std::vector<Builder::Piece> pieces;
    for (const Term& term : terms) {
      View window = whole_view(-1, shape);
      window.start.push_back(std::ssize(pieces));
      pieces.push_back({std::move(window), restricted(term.*operand, own)});
    }
    shape.push_back(std::ssize(terms));
    Ints axes = own;
    axes.push_back(first.shape.ssize());
    Ints loop = first.shape;
    loop.push_back(std::ssize(terms));
    return spread(build_.assemble(shape, build_.dtype_of(first), pieces), axes, loop);
  }

  void finish(int id) {
    const int64_t k = k_of(id);
    const Sum sum = std::exchange(sums_[id], {});
    // What else it adds would be kept until now, so there must be little of it.
    if (k < kMinK || std::ssize(sum.terms) < kMinTerms || sum.others.size() > 2) return;
    const int64_t rank = ir_.arrays[id].shape.ssize();
    const View a = stacked(sum.terms, &Term::a);
    const View b = stacked(sum.terms, &Term::b);
    View total = restricted(build_.contract(a, b, range(rank, a.shape.ssize())), range(0, rank));
    for (std::size_t i = 1; i < sum.others.size(); ++i)
      total = build_.map(Op::kAdd, total, sum.others[i]);
    Statement& statement = ir_.arrays[id].statements[0];
    statement.arguments = {total};
    if (sum.others.empty()) {
      statement.op = Op::kConvert;
    } else {
      statement.arguments.push_back(sum.others[0]);
    }
  }

  ArrayIr& ir_;
  Builder build_;
  const std::vector<int> uses_;
  std::vector<Sum> sums_;
};

}  // namespace

void stack_summed_products(ArrayIr& ir) {
  const int first_new = static_cast<int>(ir.arrays.size());
  Stacker(ir).run();
  if (first_new == std::ssize(ir.arrays)) return;
  sort_new_arrays(ir, first_new);
  remove_dead_arrays(ir);
}

}  // namespace taper::detail::passes
