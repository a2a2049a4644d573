#include "sparse/colouring.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "core/thread_state.h"

namespace taper::detail {
namespace {

// Reverse mode needs the values of a whole pass, and so costs more than forward mode.
int64_t cost_of(int64_t column_colours, int64_t row_colours) {
  return 2 * column_colours + 3 * row_colours + (column_colours > 0 && row_colours > 0);
}

int64_t length_of(const Pattern& pattern, int64_t row) { return std::ssize(pattern.row(row)); }

std::vector<int32_t> longest_first(const Pattern& pattern) {
  std::vector<int64_t> starts(pattern.column_count + 2);
  const auto rank = [&](int64_t row) { return pattern.column_count - length_of(pattern, row); };
  for (int64_t row = 0; row < pattern.row_count(); ++row) ++starts[rank(row) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<int32_t> order(pattern.row_count());
  for (int32_t row = 0; row < pattern.row_count(); ++row) order[starts[rank(row)]++] = row;
  return order;
}

// Gives each row the least colour that no row which shares a column with it has. Only the entries
// that `counts` matter. A column keeps its colours as bits, so a dense block is not cubic.
template <class Counts>
Colouring colour_rows(const Pattern& pattern, const Counts& counts) {
  Colouring result{std::vector<int32_t>(pattern.row_count(), -1)};
  std::vector<std::vector<uint64_t>> taken;
  std::vector<int32_t> columns;
  for (int64_t row = 0; row < pattern.row_count(); ++row) {
    columns.clear();
    for (const int32_t column : pattern.row(row)) {
      if (counts(row, column)) columns.push_back(column);
    }
    for (std::size_t word = 0; !columns.empty(); ++word) {
      if (word == taken.size()) taken.emplace_back(pattern.column_count);
      uint64_t used = 0;
      for (auto column = columns.begin(); column != columns.end() && ~used != 0; ++column)
        used |= taken[word][*column];
      if (~used == 0) continue;
      const int bit = std::countr_one(used);
      for (const int32_t column : columns) taken[word][column] |= uint64_t{1} << bit;
      result.colours[row] = static_cast<int32_t>(word * 64 + bit);
      result.count = std::max(result.count, result.colours[row] + 1);
      break;
    }
  }
  return result;
}

// The rows up to a length are found by colouring columns, and the longer ones by colouring them.
// If it `is_transposed`, rows and columns have changed places.
struct Split {
  bool is_transposed;
  int64_t max_length, least_cost;

  int64_t cost(int64_t short_colours, int64_t long_colours) const {
    return is_transposed ? cost_of(long_colours, short_colours)
                         : cost_of(short_colours, long_colours);
  }
};

// A row needs as many colours of columns as it is long, and a column as many colours of rows.
void add_splits(const Pattern& pattern, bool is_transposed, std::vector<Split>& splits) {
  std::vector<int64_t> uses(pattern.column_count);
  std::optional<Split> best;
  int64_t long_colours = 0, previous = -1;
  for (const int32_t row : longest_first(pattern)) {
    const int64_t length = length_of(pattern, row);
    Split split{is_transposed, length, 0};
    split.least_cost = split.cost(length, long_colours);
    if (previous < 0) splits.push_back(split);
    if (previous > length && length > 0 && (!best || split.least_cost < best->least_cost))
      best = split;
    previous = length;
    for (const int32_t column : pattern.row(row))
      long_colours = std::max(long_colours, ++uses[column]);
  }
  if (best) splits.push_back(*best);
}

// Star colouring, by Powell and Toint's direct method. Each round takes vertices that are neither
// adjacent nor share a neighbour that is still without a colour. A vertex then has at most one
// neighbour of each lower colour. It gives up on reaching `limit` colours.
std::optional<Colouring> colour_vertices(const Pattern& graph, std::vector<int32_t> waiting,
                                         int64_t limit) {
  Colouring result{std::vector<int32_t>(graph.row_count(), -1)};
  std::vector<int32_t> marks(graph.row_count(), -1);
  std::erase_if(waiting, [&](int32_t vertex) { return graph.row(vertex).empty(); });
  for (int32_t& round = result.count; !waiting.empty(); ++round) {
    if (round + 1 >= limit) return std::nullopt;
    poll_interrupt();
    const auto is_marked = [&](int32_t vertex) { return marks[vertex] == round; };
    for (const int32_t vertex : waiting) {
      if (is_marked(vertex) || std::ranges::any_of(graph.row(vertex), is_marked)) continue;
      for (const int32_t other : graph.row(vertex)) {
        if (result.colours[other] < 0) marks[other] = round;
      }
      result.colours[vertex] = marks[vertex] = round;
    }
    std::erase_if(waiting, [&](int32_t vertex) { return result.colours[vertex] >= 0; });
  }
  return result;
}

}  // namespace

Compression compress(const Pattern& pattern) {
  if (pattern.columns.empty()) return {};
  const Pattern transposed = pattern.transposed();
  std::vector<Split> splits;
  add_splits(pattern, false, splits);
  add_splits(transposed, true, splits);
  std::ranges::stable_sort(splits, {}, &Split::least_cost);
  Compression result;
  Split chosen = splits[0];
  int64_t cost = INT64_MAX;
  for (const Split& split : splits) {
    if (split.least_cost >= cost) break;
    const Pattern& own = split.is_transposed ? transposed : pattern;
    const auto is_short = [&](int64_t row) { return length_of(own, row) <= split.max_length; };
    Colouring across = colour_rows(split.is_transposed ? pattern : transposed,
                                   [&](int64_t, int64_t row) { return is_short(row); });
    Colouring along = colour_rows(own, [&](int64_t row, int64_t) { return !is_short(row); });
    if (split.cost(across.count, along.count) >= cost) continue;
    cost = split.cost(across.count, along.count);
    chosen = split;
    if (split.is_transposed) std::swap(across, along);
    result = {std::move(across), std::move(along)};
  }
  const int64_t height = pattern.row_count(), width = pattern.column_count;
  result.positions.reserve(pattern.columns.size());
  for (int64_t row = 0; row < height; ++row) {
    for (const int32_t column : pattern.row(row)) {
      const bool by_columns = chosen.is_transposed
                                  ? length_of(transposed, column) > chosen.max_length
                                  : length_of(pattern, row) <= chosen.max_length;
      result.positions.push_back(by_columns ? result.columns.colours[column] * height + row
                                            : result.columns.count * height +
                                                  result.rows.colours[row] * width + column);
    }
  }
  return result;
}

Compression compress_symmetric(const Pattern& pattern) {
  const int64_t size = pattern.row_count();
  Compression result{colour_vertices(pattern, longest_first(pattern), INT64_MAX).value(), {}};
  // The natural order suits a band.
  std::vector<int32_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  if (auto fewer = colour_vertices(pattern, std::move(order), result.columns.count))
    result.columns = std::move(*fewer);
  const std::vector<int32_t>& colours = result.columns.colours;
  result.positions.reserve(pattern.columns.size());
  for (int64_t row = 0; row < size; ++row) {
    for (const int32_t column : pattern.row(row)) {
      result.positions.push_back(colours[column] <= colours[row] ? colours[column] * size + row
                                                                 : colours[row] * size + column);
    }
  }
  return result;
}

}  // namespace taper::detail
