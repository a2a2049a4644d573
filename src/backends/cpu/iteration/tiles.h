// Moving strided blocks of elements, on the calling thread. Strides count bytes, and may be zero
// or negative. Elements have 1, 2, 4, 8 or 16 bytes. Source and target do not overlap.
#pragma once

#include <cstdint>
#include <span>

namespace taper::detail::cpu {

struct CopyAxis {
  int64_t size = 1, to = 0, from = 0;
};

/// Has fast paths for short rows, repeated elements and transposition.
void copy_plane(void* to, const void* from, int64_t itemsize, CopyAxis inner, CopyAxis outer);
/// Any number of axes, innermost first. The block should fit in the cache.
void copy_block(void* to, const void* from, int64_t itemsize, std::span<const CopyAxis> axes);

/// Gathers `rows` rows of n elements into a contiguous tile.
inline void load_tile(void* tile, const void* from, int64_t itemsize, int64_t n, int64_t stride,
                      int64_t rows = 1, int64_t row_stride = 0) {
  copy_plane(tile, from, itemsize, {n, itemsize, stride}, {rows, n * itemsize, row_stride});
}

/// The reverse of load_tile.
inline void store_tile(void* to, const void* tile, int64_t itemsize, int64_t n, int64_t stride,
                       int64_t rows = 1, int64_t row_stride = 0) {
  copy_plane(to, tile, itemsize, {n, stride, itemsize}, {rows, row_stride, n * itemsize});
}

}  // namespace taper::detail::cpu
