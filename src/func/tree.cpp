#include "taper/func/tree.h"

#include "primitives/check.h"
#include "primitives/elementwise.h"
#include "tensor/access.h"

namespace taper::detail {

void tree::require_same_indices(const Tensors& a, const Tensors& b, const char* op,
                                const char* role) {
  const std::string reason = a.empty() ? "" : text("needs sparse ", role, " with the same entries");
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i].is_same(b[i])) continue;
    if (!require_equal(a[i].shape(), b[i].shape(), op)) fail<ValueError>(op, reason);
    prim::check(prim::eq(value_of(a[i]), value_of(b[i])), ErrorKind::kValue, op, reason);
  }
}

}  // namespace taper::detail
