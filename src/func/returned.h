// A transform's results, as the caller gets them.
//
// A result that is a view of an argument, of a tensor from outside or of another result must be one
// for the caller too, so that a write to either reaches the other's elements and history. It leaves
// the scope as its base and its steps, which are taken again outside.
#pragma once

#include "func/arguments.h"

namespace taper::detail::flat {

class Returned {
 public:
  /// A value as it is outside, and the axis that is its batch, if any.
  struct Outside {
    Value value;
    std::optional<int64_t> batch_axis = {};
  };

  /// Call it inside the scope. `in_dims` has vmap's mapped dimension of each argument.
  Returned(const Tensors& results, const Arguments& arguments,
           const std::function<Outside(const Value&)>& leave,
           std::span<const std::optional<int64_t>> in_dims = {});

  /// Result i, with its batch first if `is_mapped(i)`. Call it once the writes have been committed.
  Tensor tensor(std::size_t i);
  bool is_mapped(std::size_t i) const {
    return bases_[results_[i].base].outside.batch_axis.has_value();
  }

 private:
  struct Base {
    Outside outside;
    /// For one that the function made, it is made from `outside` when first needed.
    Tensor tensor = {};
  };
  struct Result {
    std::size_t base;
    Ref<const ViewStep> steps = {};
    int64_t view_floor = 0;
  };

  std::vector<Base> bases_;
  std::vector<Result> results_;
  Tensors arguments_;
};

}  // namespace taper::detail::flat
