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

/// A position, a Slice, None, Ellipsis, a bool, or a tensor of integers or bools.
class Index {
 public:
  enum class Kind : uint8_t { kPosition, kSlice, kNewAxis, kEllipsis, kBool, kTensor };

  template <class T>
  requires std::is_integral_v<T> Index(T position)
      : kind(std::is_same_v<T, bool> ? Kind::kBool : Kind::kPosition), position(position) {}
  Index(Size position) : kind(Kind::kPosition), position(std::move(position)) {}
  Index(Slice slice) : kind(Kind::kSlice), slice(std::move(slice)) {}
  Index(Tensor tensor) : kind(Kind::kTensor), tensor(std::move(tensor)) {}
  Index(Kind kind) : kind(kind) {}

  Kind kind;
  Size position;
  Slice slice;
  Tensor tensor;
};

/// A new dimension of size 1.
inline constexpr Index::Kind None = Index::Kind::kNewAxis;
/// As many whole dimensions as the other indices leave.
inline constexpr Index::Kind Ellipsis = Index::Kind::kEllipsis;

}  // namespace taper
