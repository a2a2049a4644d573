#include "export/c/zeros.h"

namespace taper::detail::exporting::c {

using enum Op;

void ZeroFolding::require_finite(const Term& term) {
  if (!term.number && is_required_.insert(term.code).second) required_.push_back(term);
}

std::optional<Term> ZeroFolding::fold(Function& f, Op op, const std::vector<Term>& arguments) {
  const auto is_zero = [](const Term& term) { return term.number && term.number->equals(0); };
  const Term &a = arguments.front(), &b = arguments.back();
  if (!is_inexact(a.dtype) || (op != kAdd && op != kSub && op != kMul) ||
      (!is_zero(a) && !is_zero(b)))
    return std::nullopt;
  ++folded_;
  const Term& other = is_zero(b) ? a : b;
  if (op != kMul) return op == kSub && !is_zero(b) ? apply(f, kNeg, {b}, b.dtype) : other;
  require_finite(other);
  return literal_term(0, a.dtype);
}

void ZeroFolding::record(Function& f, Op op, const std::vector<Term>& arguments,
                         const Term& result) {
  ++kept_;
  if (!is_inexact(result.dtype) || vouches_.contains(result.code)) return;
  std::vector<std::string>& vouched = vouches_[result.code];
  if (op == kAdd || op == kSub || op == kMul || op == kNeg || op == kSin || op == kCos) {
    for (const Term& argument : arguments) vouched.push_back(argument.code);
  }
  // These tell the two zeros apart.
  if (op == kDiv) vouched.push_back(arguments[0].code);
  if (op == kPow || (op == kDiv && (!arguments[1].number || arguments[1].number->equals(0))))
    require_finite(result);
  if (op == kAtan2 || op == kCopysign) {
    const Term& signed_operand = arguments[op == kAtan2 ? 0 : 1];
    require_finite(f.let(result.dtype, "1 / " + signed_operand.code));
  }
}

Term ZeroFolding::witness(Function& f, const std::vector<Term>& outputs) {
  std::vector<Term> candidates = outputs, chosen;
  candidates.insert(candidates.end(), required_.rbegin(), required_.rend());
  std::unordered_set<std::string> seen;
  for (const Term& candidate : candidates) {
    bool is_needed = false;
    for (std::vector<std::string> rest{candidate.code}; !rest.empty();) {
      const std::string name = std::move(rest.back());
      rest.pop_back();
      if (!seen.insert(name).second) continue;
      is_needed = is_needed || is_required_.contains(name);
      if (const auto found = vouches_.find(name); found != vouches_.end())
        rest.insert(rest.end(), found->second.begin(), found->second.end());
    }
    if (is_needed) chosen.push_back(candidate);
  }
  // In pairs, so that no addition waits long for another.
  for (std::size_t i = 0; i + 1 < chosen.size(); i += 2) {
    const DType dtype = promote_types(chosen[i].dtype, chosen[i + 1].dtype);
    chosen.push_back(f.let(dtype, text(chosen[i].code, " + ", chosen[i + 1].code)));
  }
  return chosen.empty() ? literal_term(0, float32) : chosen.back();
}

}  // namespace taper::detail::exporting::c
