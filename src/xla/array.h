// What an xla storage holds once it has been computed.
#pragma once

#include "core/value.h"
#include "taper/backends/xla.h"

namespace taper::detail::xla {

using taper::xla::Executor;
using taper::xla::Statistics;

/// The installed one. Raises if there is none.
Executor& executor();

/// XLA has neither views nor strides. It holds the value that first filled the storage, by its
/// axes, and every other view of the storage is derived from that. A write replaces the buffer.
struct Array final : Object {
  Layout layout;
  /// The buffer's shape, which is larger than the layout's where a size depends on data.
  Ints room;
  Executor::Buffer buffer;
};

/// Null unless it is the storage of an array itself.
inline Array* array_of(const Storage& storage) { return dynamic_cast<Array*>(storage.owner.get()); }

/// Gives the storage of `whole` these elements.
inline void fill(const Value& whole, Ints room, Executor::Buffer buffer) {
  Storage& storage = *whole.storage();
  if (!array_of(storage)) {
    const auto array = make_ref<Array>();
    array->layout = whole.layout();
    storage.owner = array;
    storage.data = array.get();
  }
  array_of(storage)->room = std::move(room);
  array_of(storage)->buffer = std::move(buffer);
}

}  // namespace taper::detail::xla
