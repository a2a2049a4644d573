// Elements as files hold them.
#pragma once

#include "core/value.h"
#include "io/file.h"
#include "taper/tensor/tensor.h"

namespace taper::detail {

/// The most dimensions that a tensor in a file may have.
inline constexpr std::size_t kMaxStoredRank = 64;

struct Encoding {
  /// The names that PyTorch, safetensors and NumPy give it. The last two may be empty.
  std::string_view name, safetensors_name, numpy_name;
  /// What it is read as, which holds each of its values exactly.
  DType dtype;
  /// For a type that taper lacks: its bytes per element, and an element's bits as those of `dtype`.
  int narrow_width = 0;
  uint64_t (*widen)(uint64_t bits) = nullptr;

  int64_t width() const { return widen ? narrow_width : itemsize(dtype); }
};

/// Null if there is none.
const Encoding* find_encoding(std::string_view Encoding::*naming, std::string_view name);
const Encoding& encoding_of(DType dtype);

/// What is being read, for errors.
struct Origin {
  /// Throws "op: name: pieces...".
  template <class... Pieces>
  [[noreturn]] void refuse(const Pieces&... pieces) const {
    fail(op, name, ": ", pieces...);
  }

  const char* op;
  std::string name;
};

/// Text from a file, made short and printable for a message, in quotes.
std::string excerpt(std::string_view text);

/// Row-major elements in a file.
struct StoredArray {
  /// How many bytes they take. Raises if that cannot be counted.
  uint64_t byte_count(const Origin& origin) const;
  /// A new tensor. `bytes` has byte_count() of them.
  Tensor decode(std::string_view bytes, const Origin& origin) const;
  /// Likewise for the bytes of a storage from `offset`. The tensor is on them if they are fit to
  /// use.
  Tensor decode_in_place(const Ref<Storage>& bytes, int64_t offset, const Origin& origin) const;

  const Encoding* encoding = nullptr;
  Ints shape;
  bool is_big_endian = false;
};

/// A private copy of an open file, whose pages the system reads on demand.
Ref<Storage> mapped_storage(Ref<MappedFile> file);

uint64_t from_little_endian(std::string_view bytes);
std::string to_little_endian(uint64_t number, int width);
/// Writes a tensor's elements in row-major order, little-endian.
void write_elements(const Sink& sink, const Tensor& tensor, const char* op);

}  // namespace taper::detail
