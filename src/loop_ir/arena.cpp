#include "loop_ir/arena.h"

#include <algorithm>

#include "core/sanitizer.h"

namespace taper::detail {
namespace {

// Searching only the first gaps keeps planning linear.
constexpr int kGapsSearched = 64;

int64_t rounded(int64_t bytes) { return std::max<int64_t>((bytes + 63) / 64 * 64, 64); }

}  // namespace

int64_t ArenaPlan::allocate(int64_t bytes) {
  if (kAddressSanitizer) {
    pieces_.emplace_back(size_, bytes);
    return std::exchange(size_, size_ + rounded(bytes + 64));
  }
  bytes = rounded(bytes);
  auto best = gaps_.end();
  int searched = 0;
  for (auto gap = gaps_.begin(); gap != gaps_.end() && searched < kGapsSearched;
       ++gap, ++searched) {
    if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
  }
  if (best == gaps_.end() && !gaps_.empty() &&
      gaps_.rbegin()->first + gaps_.rbegin()->second == size_)
    best = std::prev(gaps_.end());
  int64_t offset = size_;
  if (best != gaps_.end()) {
    offset = best->first;
    if (best->second > bytes) gaps_[offset + bytes] = best->second - bytes;
    gaps_.erase(best);
  }
  size_ = std::max(size_, offset + bytes);
  return offset;
}

void ArenaPlan::release(int64_t offset, int64_t bytes) {
  auto gap = gaps_.emplace(offset, rounded(bytes)).first;
  if (gap != gaps_.begin() && std::prev(gap)->first + std::prev(gap)->second == offset) --gap;
  for (auto next = std::next(gap); next != gaps_.end() && gap->first + gap->second == next->first;
       next = gaps_.erase(next)) {
    gap->second += next->second;
  }
}

void ArenaPlan::guard(void* block) const {
  poison(block, size_);
  for (const auto& [offset, bytes] : pieces_) unpoison(static_cast<char*>(block) + offset, bytes);
}

}  // namespace taper::detail
