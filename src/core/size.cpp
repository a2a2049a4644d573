#include "core/shape.h"

namespace taper {
namespace detail {

Size combine_sizes(SizeOp op, const Size& a, const Size& b) {
  const int64_t x = a.concrete();
  const int64_t y = b.concrete();
  if (op != SizeOp::kFloorDiv && op != SizeOp::kMod)
    fail("size", "overflow combining ", x, " and ", y);
  if (y == 0) fail("size", "division of ", x, " by zero");
  const int64_t quotient = x / y - (x % y != 0 && (x < 0) != (y < 0));
  return op == SizeOp::kFloorDiv ? quotient : x - quotient * y;
}
bool decide_sizes(SizeRelation, const Size&, const Size&) { std::terminate(); }
bool prove_sizes(SizeRelation, const Size&, const Size&) { std::terminate(); }
void size_out_of_range(int64_t value) { fail("size", value, " is out of range"); }
bool require_equal(const Size& a, const Size& b, Piece) { return a == b; }
bool require_at_most(const Size& a, const Size& b, Piece) { return a <= b; }
Size data_dependent_size(const Size&) { fail("size", "needs data"); }
}  // namespace detail
int64_t Size::specialize() const { std::terminate(); }
int64_t Size::symbolic_lower() const { std::terminate(); }
int64_t Size::symbolic_upper() const { std::terminate(); }
int64_t Size::symbolic_estimate() const { std::terminate(); }
bool Size::symbolic_is_data_dependent() const { std::terminate(); }
std::string to_string(const Size& size) { return std::to_string(size.concrete()); }
}  // namespace taper
