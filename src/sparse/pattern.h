// Where a matrix may be other than zero.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace taper::detail {

/// Compressed rows, in which the columns rise.
struct Pattern {
  int64_t row_count() const { return std::ssize(starts) - 1; }
  std::span<const int32_t> row(int64_t i) const {
    return {columns.data() + starts[i], columns.data() + starts[i + 1]};
  }
  Pattern transposed() const;
  /// With the entries of its transpose too. It is square.
  Pattern symmetrised() const;

  int64_t column_count = 0;
  std::vector<int64_t> starts{0};
  std::vector<int32_t> columns = {};
};

}  // namespace taper::detail
