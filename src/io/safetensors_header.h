// The header of a safetensors file, which says where each tensor is.
#pragma once

#include "io/encoding.h"
#include "taper/io/safetensors.h"

namespace taper::detail {

inline constexpr std::string_view kMetadataKey = "__metadata__";
/// A file starts with the header's length in this many bytes.
inline constexpr std::size_t kLengthBytes = 8;

struct SafetensorsHeader {
  struct Entry {
    std::string name;
    StoredArray array;
    /// Positions in the file.
    int64_t begin, end;
  };

  /// In the order of the file, which they fill from the header to its end.
  std::vector<Entry> entries;
  safetensors::Metadata metadata;
};

/// `start` is the file, at least to the end of its header. Raises if the header does not fit it.
SafetensorsHeader read_safetensors_header(std::string_view start, uint64_t file_size,
                                          const Origin& origin);

}  // namespace taper::detail
