// The safetensors format: named tensors, and a map of strings. See docs/files.md.
#pragma once

#include <functional>
#include <map>
#include <string_view>

#include "taper/tensor/tensor.h"

namespace taper::safetensors {

/// Tensors by name.
using NamedTensors = std::map<std::string, Tensor>;
/// Free text by name.
using Metadata = std::map<std::string, std::string>;

/// What a file holds.
struct Contents {
  NamedTensors tensors;
  Metadata metadata;
};

/// The longest header that is read or written.
inline constexpr int64_t kMaxHeaderBytes = 100'000'000;

/// Reads a file. The tensors are copies.
Contents load(const std::string& path);
/// Maps a file into memory. Pages are read when they are used, and writes never reach the file.
/// Nothing may write into the file while the tensors live. `save` does not: it replaces the file.
Contents map(const std::string& path);
/// Reads the bytes of a file. The tensors are copies.
Contents parse(std::string_view bytes);
/// Writes a file atomically: if this fails or is killed, what was at the path is still whole.
void save(const std::string& path, const NamedTensors& tensors, const Metadata& metadata = {});
/// Hands the bytes of a file to `sink`, a piece at a time.
void write(const std::function<void(std::string_view)>& sink, const NamedTensors& tensors,
           const Metadata& metadata = {});

}  // namespace taper::safetensors
