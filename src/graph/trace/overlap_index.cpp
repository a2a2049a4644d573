#include "graph/trace/overlap_index.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "graph/graph.h"

namespace taper::detail {
namespace {

int64_t present(const Size& size) {
  const std::optional<int64_t> value = present_value(size);
  return value ? *value : size.estimate();
}

}  // namespace

MemoryRange::MemoryRange(const Value& value) {
  const Storage& storage = *value.storage();
  const bool is_addressable = storage.data && value.device().is_cpu();
  const int64_t width = itemsize(value.dtype());
  space = is_addressable ? nullptr : &storage;
  first = (is_addressable ? reinterpret_cast<intptr_t>(storage.data) : 0) +
          present(value.layout().offset) * width;
  begin = first;
  end = first + width;
  for (int64_t axis = 0; axis < value.rank(); ++axis) {
    const int64_t length = present(value.size(axis));
    if (length == 0) {
      end = begin;
      return;
    }
    const int64_t bytes = (length - 1) * present(value.strides()[axis]) * width;
    (bytes < 0 ? begin : end) += bytes;
  }
}

OverlapIndex::Extent::Extent(const Value& value) : range(value), run(itemsize(value.dtype())) {
  // Values that interleave for the example's sizes may meet for others.
  if (is_symbolic(value.layout())) return;
  const Ints order = stride_order(value.shape(), value.strides());
  for (std::size_t i = order.size(); i-- > 0;) {
    const int64_t length = value.size(order[i]).concrete();
    const int64_t step = std::abs(value.strides()[order[i]].concrete()) * itemsize(value.dtype());
    if (length <= 1) continue;
    if (period == 0 && step <= run) {
      run += (length - 1) * step;
    } else {
      period = std::gcd(period, step);
    }
  }
}

bool OverlapIndex::Extent::meets(const Extent& other) const {
  if (!range.overlaps(other.range)) return false;
  if (period == 0 || period != other.period) return true;
  int64_t apart = other.range.begin - range.begin;
  if (std::abs(apart) >= period) apart %= period;
  if (apart < 0) apart += period;
  return apart < run || period - apart < other.run;
}

void OverlapIndex::add(const Value& value, int id) {
  const Extent extent(value);
  const MemoryRange& range = extent.range;
  const auto width =
      static_cast<int>(std::bit_width(static_cast<uint64_t>(range.end - range.begin)));
  extents_[{range.space, width}].emplace(range.begin, std::pair(extent, id));
}

std::vector<int> OverlapIndex::overlapping(const Value& value) const {
  const Extent extent(value);
  const MemoryRange& range = extent.range;
  std::vector<int> ids;
  for (auto group = extents_.lower_bound({range.space, 0});
       group != extents_.end() && group->first.first == range.space; ++group) {
    const auto& members = group->second;
    for (auto member = members.upper_bound(range.begin - (int64_t{1} << group->first.second));
         member != members.end() && member->first < range.end; ++member) {
      if (extent.meets(member->second.first)) ids.push_back(member->second.second);
    }
  }
  std::sort(ids.begin(), ids.end());
  return ids;
}

}  // namespace taper::detail
