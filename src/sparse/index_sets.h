// Sets of the input's positions, each known by a number, and their unions.
//
// A small set lists its members. A large one lists only the sets that it is the union of, and its
// members are found at the end, if an output needs them. So `(y - x.mean()).sum()` takes linear
// time, although each of its terms depends on all of x.
#pragma once

#include "sparse/pattern.h"

namespace taper::detail {

class IndexSets {
 public:
  /// 0 is the empty set, and i + 1 holds position i alone.
  using Id = int32_t;

  explicit IndexSets(int64_t position_count);

  Id unite(Id a, Id b) { return a == b || b == 0 ? a : (a == 0 ? b : unite_distinct(a, b)); }
  Id unite(std::span<const Id> parts);
  /// A union of `first` and a set that is given later, and may be made from this one.
  Id open_union(Id first);
  void close_union(Id open, Id second) { pool_[sets_[open].begin + 1] = second; }

  /// A row for each set.
  Pattern rows(std::span<const Id> ids);

 private:
  struct Set {
    int64_t begin;
    int32_t size;
    /// Whether its items are sets, and not members.
    bool is_union;
  };

  std::span<const int32_t> items(Id id) const {
    return {pool_.data() + sets_[id].begin, static_cast<std::size_t>(sets_[id].size)};
  }
  Set stored(std::span<const int32_t> items, bool is_union);
  Id add(std::span<const int32_t> items, bool is_union);
  Id unite_distinct(Id a, Id b);
  void list_members(Id id, int shared_to_list);

  std::vector<Set> sets_;
  std::vector<int32_t> pool_, scratch_;
  /// For each position, and for each set, the last walk that met it.
  std::vector<int64_t> position_marks_, set_marks_;
  int64_t walk_ = 0;
};

}  // namespace taper::detail
