// NumPy's .npy format: one array, in either order of dimensions and of bytes. See docs/files.md.
#pragma once

#include <string_view>

#include "taper/tensor/tensor.h"

namespace taper::npy {

/// The longest header that is read.
inline constexpr int64_t kMaxHeaderBytes = 65'535;

/// Reads a file. The tensor is a copy.
Tensor load(const std::string& path);
/// Reads the bytes of a file. The tensor is a copy.
Tensor parse(std::string_view bytes);
/// Writes a file atomically: if this fails or is killed, what was at the path is still whole.
void save(const std::string& path, const Tensor& tensor);

}  // namespace taper::npy
