#include "sparse/pattern.h"

#include <algorithm>
#include <numeric>

namespace taper::detail {

Pattern Pattern::transposed() const {
  Pattern result{row_count(), std::vector<int64_t>(column_count + 1),
                 std::vector<int32_t>(columns.size())};
  for (const int32_t column : columns) ++result.starts[column + 1];
  std::partial_sum(result.starts.begin(), result.starts.end(), result.starts.begin());
  std::vector<int64_t> next = result.starts;
  for (int32_t i = 0; i < row_count(); ++i) {
    for (const int32_t column : row(i)) result.columns[next[column]++] = i;
  }
  return result;
}

Pattern Pattern::symmetrised() const {
  const Pattern other = transposed();
  Pattern result{column_count};
  for (int64_t i = 0; i < row_count(); ++i) {
    std::ranges::set_union(row(i), other.row(i), std::back_inserter(result.columns));
    result.starts.push_back(std::ssize(result.columns));
  }
  return result;
}

}  // namespace taper::detail
