// A gather or a scatter on one tile, in the interpreter.
#pragma once

#include <vector>

#include "loop_ir/region.h"

namespace taper::detail::cpu {

class IndexedLoop {
 public:
  struct Index {
    /// The indexed axis, and the bytes between its positions.
    int64_t size, stride;
    bool wraps;
  };

  /// `strides` has bytes along the loop for the output, the source and then each index.
  IndexedLoop(bool scatters, DType dtype, const Ints& shape, std::span<const Ints> strides,
              std::vector<Index> indices);

  /// The pointers are in the same order.
  void run(char* const* pointers) const { (this->*run_)(0, pointers); }

  static constexpr std::size_t kMaxOperands = 5;

 private:
  struct Axis {
    int64_t size = 1;
    int64_t strides[kMaxOperands] = {};
  };

  template <class T, bool kScatters>
  void run_from(std::size_t axis, char* const* pointers) const;
  void find_offsets(char* const* pointers, int64_t first, std::span<int64_t> offsets) const;

  /// The last two are one along which the indices change, and then one along which they do not.
  std::vector<Axis> axes_;
  std::vector<Index> indices_;
  void (IndexedLoop::*run_)(std::size_t, char* const*) const;
};

}  // namespace taper::detail::cpu
