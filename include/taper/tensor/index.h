// What can stand between square brackets. Python's `x[1, 2:, None, ...]` is
// `x.index({1, Slice{2}, None, Ellipsis})`.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// Python's `start:stop:step`. A negative step gives a reversed copy.
struct Slice {
  std::optional<Size> start = {};
  std::optional<Size> stop = {};
  int64_t step = 1;
};

namespace detail {
enum class IndexKind : uint8_t { kPosition, kSlice, kNewAxis, kEllipsis, kBool, kTensor };

struct IndexParts {
  IndexKind kind;
  Size position = {};
  Slice slice = {};
  Tensor tensor = {};
};
}  // namespace detail

/// A position, a Slice, None, Ellipsis, a bool, or a tensor of integers or bools.
class Index : public detail::IndexParts {
  using Kind = detail::IndexKind;

 public:
  template <class T>
  requires std::is_integral_v<T> Index(T position)
      : IndexParts{std::is_same_v<T, bool> ? Kind::kBool : Kind::kPosition, position} {}
  Index(Size position) : IndexParts{Kind::kPosition, std::move(position)} {}
  Index(Slice slice) : IndexParts{.kind = Kind::kSlice, .slice = std::move(slice)} {}
  Index(Tensor tensor) : IndexParts{.kind = Kind::kTensor, .tensor = std::move(tensor)} {}
  Index(detail::IndexKind kind) : IndexParts{kind} {}
};

/// A new dimension of size 1.
inline constexpr detail::IndexKind None = detail::IndexKind::kNewAxis;
/// As many whole dimensions as the other indices leave.
inline constexpr detail::IndexKind Ellipsis = detail::IndexKind::kEllipsis;

}  // namespace taper
