#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

namespace taper::detail {

/// Gives out offsets in one block of memory, for planning before the block exists.
class ArenaPlan {
 public:
  /// The offset is a multiple of 64.
  int64_t allocate(int64_t bytes);
  void release(int64_t offset, int64_t bytes);
  /// How large the block must be.
  int64_t size() const { return size_; }
  /// Under AddressSanitizer, makes every byte of a host block outside the pieces an error to touch.
  void guard(void* block) const;

 private:
  /// The size of each gap, by offset.
  std::map<int64_t, int64_t> gaps_;
  /// Each offset and size given out. Kept only under AddressSanitizer, where none is used twice.
  std::vector<std::pair<int64_t, int64_t>> pieces_;
  int64_t size_ = 0;
};

}  // namespace taper::detail
