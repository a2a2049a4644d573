// Finds which of many values may share elements with another, without visiting them all.
#pragma once

#include <map>
#include <vector>

#include "core/value.h"

namespace taper::detail {

/// Where a plain value's elements are. Values on one `space` overlap if their byte ranges do.
struct MemoryRange {
  explicit MemoryRange(const Value& value);
  bool overlaps(const MemoryRange& other) const {
    return space == other.space && begin < other.end && other.begin < end && begin < end &&
           other.begin < other.end;
  }

  const void* space = nullptr;
  int64_t first = 0, begin = 0, end = 0;
};

class OverlapIndex {
 public:
  void add(const Value& value, int id);
  /// In ascending order. Values that interleave, as the columns of a matrix do, are left out.
  std::vector<int> overlapping(const Value& value) const;

 private:
  /// The elements lie in runs of `run` bytes that start `period` apart, the first at `begin`.
  struct Extent {
    explicit Extent(const Value& value);
    bool meets(const Extent& other) const;

    MemoryRange range;
    int64_t period = 0, run = 0;
  };

  /// By space and bit width of the length, and then by where they begin. So a search need start
  /// only that far before its own range.
  std::map<std::pair<const void*, int>, std::multimap<int64_t, std::pair<Extent, int>>> extents_;
};

}  // namespace taper::detail
