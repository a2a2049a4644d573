#pragma once

#include <cstdint>
#include <map>

namespace taper::detail {

/// Gives out offsets in one block of memory, for planning before the block exists.
class ArenaPlan {
 public:
  /// The offset is a multiple of 64.
  int64_t allocate(int64_t bytes);
  void release(int64_t offset, int64_t bytes);
  /// How large the block must be.
  int64_t size() const { return size_; }

 private:
  /// The size of each gap, by offset.
  std::map<int64_t, int64_t> gaps_;
  int64_t size_ = 0;
};

}  // namespace taper::detail
