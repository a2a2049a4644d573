// Tensors on const memory, which nothing may write to.
#pragma once

#include "core/value.h"

namespace taper::detail {

/// The owner of such a tensor's storage.
struct ReadOnlyMemory final : Object {
  explicit ReadOnlyMemory(Ref<Object> owner) : owner(std::move(owner)) {}
  Ref<Object> owner;
};

inline bool is_read_only(const Value& value) {
  const Ref<Storage>& storage = value.innermost().storage();
  return storage && storage->exported && dynamic_cast<const ReadOnlyMemory*>(storage->owner.get());
}

inline void require_writable(const Value& value, Piece op) {
  if (is_read_only(value)) fail(op, "cannot write to a tensor on const memory. clone() it first");
}

}  // namespace taper::detail
