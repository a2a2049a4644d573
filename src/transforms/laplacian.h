// The forward Laplacian: second-order Taylor mode along every axis of the input, with the
// second-order terms summed as they arise.
#pragma once

#include "transforms/scope.h"

namespace taper::detail {

class LaplacianScope : public TransformScope {
 public:
  explicit LaplacianScope(Size directions);

  /// `gradient` has the input's derivative along each direction, on a new first axis.
  Value input(const Value& primal, const Value& gradient) const;
  Value primal(const Value& output) const;
  /// Undefined if it is zero.
  Value laplacian(const Value& output) const;
};

}  // namespace taper::detail
