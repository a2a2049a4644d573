#include "core/size_broadcast.h"

#include <algorithm>

#include "core/size_expression.h"

namespace taper::detail {
namespace {

// The sizes that were broadcast to make this one, each once.
void collect_parts(const Size& size, std::vector<Size>& parts) {
  if (const Atom* atom = as_atom(size); atom && atom->op == AtomOp::kBroadcast) {
    collect_parts(atom->left, parts);
    return collect_parts(atom->right, parts);
  }
  const auto is_it = [&](const Size& part) { return same_form(part, size); };
  if (std::none_of(parts.begin(), parts.end(), is_it)) parts.push_back(size);
}

std::vector<Size> parts_of(std::initializer_list<Size> sizes) {
  std::vector<Size> parts;
  for (const Size& size : sizes) collect_parts(simplified(size), parts);
  return parts;
}

// Whether `size` went into `target`, so that they have been found to fit already.
bool is_part_of(const Size& size, const Size& target) {
  return parts_of({size, target}).size() == parts_of({target}).size();
}

bool may_be_one(const Size& size) {
  if (!size.is_data_dependent() || size.lower() > 1 || size.upper() < 1) return false;
  const auto& symbols = SizeExpression::of(size).symbols;
  return std::all_of(symbols.begin(), symbols.end(),
                     [](const Symbol* symbol) { return !symbol->bound || symbol->link; });
}

}  // namespace

bool may_broadcast(const Size& size, const Size& target) {
  return size.is_symbolic() && !target.is(1) && may_be_one(size) && !known_equal(size, target);
}

std::optional<Size> broadcast_sizes(const Size& a, const Size& b, Piece op) {
  if (is_part_of(a, b)) return b;
  if (is_part_of(b, a)) return a;
  if (!require_equal(combine(AtomOp::kBroadcast, a, b), combine(AtomOp::kBroadcast, b, a), op))
    return std::nullopt;
  // One order gives one form, however the parts came together.
  std::vector<Size> parts = parts_of({a, b});
  std::sort(parts.begin(), parts.end(), form_precedes);
  Size common = 1;
  for (const Size& part : parts) {
    if (part.lower() > 1 || part.upper() < 1) return part;
    common = combine(AtomOp::kBroadcast, common, part);
  }
  return common;
}

bool require_expandable(const Size& size, const Size& target, Piece op) {
  return is_part_of(size, target) ||
         require_equal(combine(AtomOp::kBroadcast, size, target), target, op);
}

}  // namespace taper::detail
