#pragma once

#include "primitives/layout.h"
#include "tensor/impl.h"

namespace taper::detail::flat {

/// The tensors that a transform hands to its function. What the function writes to them is written
/// to the caller's tensors once the transform's scope has ended.
class Arguments {
 public:
  void add(const Tensor& outer, Tensor inner) {
    outers_.push_back(outer);
    inners_.push_back(std::move(inner));
  }
  const Tensors& tensors() const { return inners_; }

  /// Call it inside the scope. `unwrap(value, i)` gives argument i's value as the caller sees it.
  template <class Unwrap>
  void collect_writes(const Unwrap& unwrap) {
    for (std::size_t i = 0; i < inners_.size(); ++i) {
      const TensorImpl* inner =
          inners_[i].is_same(outers_[i]) ? nullptr : inners_[i]._impl()->first_base();
      writes_.push_back(inner && inner->epoch > 0 ? unwrap(inner->value, i) : Value());
    }
  }

  void commit_writes(const char* transform) const {
    for (std::size_t i = 0; i < writes_.size(); ++i) {
      // requires_grad_() also gives a tensor a new value, with the same elements.
      if (!writes_[i] || writes_[i].innermost().is_same_view(value_of(outers_[i]).innermost()))
        continue;
      assign(outers_[i], writes_[i], transform);
    }
  }

  /// Copies the results that are on the memory of an argument with a history, which a write to them
  /// would not reach. Call it after the scope.
  void separate(Values& results) const {
    for (const Tensor& outer : outers_) {
      const Value& argument = value_of(outer);
      if (argument.is_plain() || outer._impl()->root().is_functional()) continue;
      for (Value& result : results) {
        if (result.innermost().storage() == argument.innermost().storage())
          result = prim::copy(result);
      }
    }
  }

 private:
  Tensors outers_, inners_;
  Values writes_;
};

}  // namespace taper::detail::flat
