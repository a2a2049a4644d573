// Dropping products with a constant zero, of which a Jacobian's unit vectors make many.
//
// 0 * x is zero only if x is finite, and its sign is x's. So the code that drops them also tests
// that each such x is finite, and that no zero's sign came to matter. If the test fails, plain
// loops do the work again. A sum or a product is finite only if its operands are, so a few values
// at the end of the work vouch for most of the others.
#pragma once

#include <unordered_set>

#include "export/c/function.h"

namespace taper::detail::exporting::c {

class ZeroFolding {
 public:
  /// The result, if an operand that is zero makes the operation needless.
  std::optional<Term> fold(Function& f, Op op, const std::vector<Term>& arguments);
  /// Notes an operation that stays.
  void record(Function& f, Op op, const std::vector<Term>& arguments, const Term& result);
  /// A number that is finite only if the folding changed no result.
  Term witness(Function& f, const std::vector<Term>& outputs);

  /// Whether it has saved enough to be worth a second copy of the work.
  bool pays() const { return folded_ >= 32 && folded_ * 16 >= kept_; }

 private:
  void require_finite(const Term& term);

  int64_t folded_ = 0, kept_ = 0;
  std::vector<Term> required_;
  std::unordered_set<std::string> is_required_;
  /// For each variable, those that are finite if it is.
  std::unordered_map<std::string, std::vector<std::string>> vouches_;
};

}  // namespace taper::detail::exporting::c
