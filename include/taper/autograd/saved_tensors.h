// Choosing how the tensors that backward needs are kept.
#pragma once

#include <functional>
#include <memory>

#include "taper/tensor/modes.h"
#include "taper/tensor/tensor.h"

namespace taper {

namespace detail {
class UserHooks;
}

/// Until the end of the scope, hands each tensor that is saved for backward to `pack`. That returns
/// a function which gives the tensor back. Under vmap it sees whole batches.
class SavedTensorHooks : detail::Pinned {
 public:
  /// Gives a saved tensor back.
  using Unpack = std::function<Tensor()>;

  explicit SavedTensorHooks(std::function<Unpack(const Tensor&)> pack);
  ~SavedTensorHooks();
  /// Whether everything that began after it has ended.
  bool _is_innermost() const;

 private:
  std::unique_ptr<detail::UserHooks> hooks_;
};

/// Runs `region` without keeping its intermediate tensors. Backward computes them again from the
/// tensors that the region read, with the same random draws. The region itself is called only once,
/// may capture anything, and works under every transform.
void checkpoint(const std::function<void()>& region);

}  // namespace taper
