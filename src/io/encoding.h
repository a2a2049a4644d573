// Elements as files hold them.
#pragma once

#include "io/file.h"
#include "taper/tensor/tensor.h"

namespace taper::detail {

/// The most dimensions that a tensor in a file may have.
inline constexpr std::size_t kMaxStoredRank = 64;

struct Encoding {
  DType dtype;
  /// Whether the integers are unsigned ones of the dtype's width. They are read into a wider dtype.
  bool is_unsigned;
  /// The names that safetensors and NumPy give it. Either may be empty.
  std::string_view safetensors_name, numpy_name;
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
  /// `bytes` has byte_count() of them. With an owner, the tensor is on them if they are fit to use.
  Tensor decode(std::string_view bytes, const Origin& origin, Ref<Object> owner = {}) const;

  const Encoding* encoding = nullptr;
  Ints shape;
  bool is_big_endian = false;
};

uint64_t from_little_endian(std::string_view bytes);
std::string to_little_endian(uint64_t number, int width);
/// Writes a tensor's elements in row-major order, little-endian.
void write_elements(const Sink& sink, const Tensor& tensor, const char* op);

}  // namespace taper::detail
