#include "sparse/index_sets.h"

#include <algorithm>
#include <numeric>

#include "core/thread_state.h"
#include "taper/core/error.h"

namespace taper::detail {
namespace {

constexpr int64_t kMaxListed = 64;

void check_count(int64_t count) {
  if (count >= INT32_MAX) fail("sparsity", "needs fewer than 2^31 sets of inputs, got ", count);
}

}  // namespace

IndexSets::IndexSets(int64_t position_count) {
  check_count(position_count);
  position_marks_.resize(position_count);
  pool_.resize(position_count);
  std::iota(pool_.begin(), pool_.end(), 0);
  sets_.push_back({0, 0, false});
  for (int64_t i = 0; i < position_count; ++i) sets_.push_back({i, 1, false});
}

IndexSets::Set IndexSets::stored(std::span<const int32_t> items, bool is_union) {
  const Set set{std::ssize(pool_), static_cast<int32_t>(items.size()), is_union};
  pool_.insert(pool_.end(), items.begin(), items.end());
  return set;
}

IndexSets::Id IndexSets::add(std::span<const int32_t> items, bool is_union) {
  check_count(std::ssize(sets_));
  sets_.push_back(stored(items, is_union));
  return static_cast<Id>(sets_.size() - 1);
}

IndexSets::Id IndexSets::open_union(Id first) {
  const Id parts[] = {first, 0};
  return add(parts, true);
}

IndexSets::Id IndexSets::unite_distinct(Id a, Id b) {
  const Id parts[] = {a, b};
  if (sets_[a].is_union || sets_[b].is_union) {
    const auto absorbs = [&](Id whole, Id part) {
      return sets_[whole].is_union && (items(whole)[0] == part || items(whole)[1] == part);
    };
    return absorbs(a, b) ? a : (absorbs(b, a) ? b : add(parts, true));
  }
  int32_t merged[2 * kMaxListed];
  const int64_t size = std::ranges::set_union(items(a), items(b), merged).out - merged;
  if (size == sets_[a].size) return a;
  if (size == sets_[b].size) return b;
  return size > kMaxListed ? add(parts, true) : add({merged, merged + size}, false);
}

IndexSets::Id IndexSets::unite(std::span<const Id> parts) {
  if (parts.size() <= 2) return parts.empty() ? 0 : unite(parts.front(), parts.back());
  ++walk_;
  scratch_.clear();
  Id largest = 0;
  bool is_small = true;
  for (std::size_t i = 0; is_small && i < parts.size(); ++i) {
    const Id part = parts[i];
    if (part == largest) continue;
    is_small = !sets_[part].is_union;
    if (!is_small) break;
    if (sets_[part].size > sets_[largest].size) largest = part;
    for (const int32_t position : items(part)) {
      if (std::exchange(position_marks_[position], walk_) != walk_) scratch_.push_back(position);
    }
    is_small = std::ssize(scratch_) <= kMaxListed;
  }
  if (is_small) {
    if (std::ssize(scratch_) == sets_[largest].size) return largest;
    std::ranges::sort(scratch_);
    return add(scratch_, false);
  }
  scratch_.clear();
  for (const Id part : parts) {
    if (part != 0 && (scratch_.empty() || part != scratch_.back())) scratch_.push_back(part);
  }
  return scratch_.size() == 1 ? scratch_[0] : add(scratch_, true);
}

// A union that an earlier row went through is likely to be met again, so the first few of those are
// listed too. That keeps a long chain of unions, as a loop makes, from being walked once for each
// link.
void IndexSets::list_members(Id id, int shared_to_list) {
  const int64_t walk = ++walk_;
  std::vector<int32_t> members;
  std::vector<Id> pending{id}, shared;
  for (std::size_t next = 0; next < pending.size(); ++next) {
    const Id set = pending[next];
    for (const int32_t item : items(set)) {
      int64_t& mark = (sets_[set].is_union ? set_marks_ : position_marks_)[item];
      const int64_t last = std::exchange(mark, walk);
      if (last == walk) continue;
      (sets_[set].is_union ? pending : members).push_back(item);
      const bool is_shared = last != 0 && sets_[set].is_union && sets_[item].is_union;
      if (is_shared && std::ssize(shared) < shared_to_list) shared.push_back(item);
    }
  }
  std::ranges::sort(members);
  sets_[id] = stored(members, false);
  for (const Id set : shared) list_members(set, 0);
}

Pattern IndexSets::rows(std::span<const Id> ids) {
  check_count(std::ssize(ids));
  set_marks_.resize(sets_.size());
  std::vector<Id> unions;
  std::ranges::copy_if(ids, std::back_inserter(unions), [&](Id id) { return sets_[id].is_union; });
  // Earlier sets are parts of later ones.
  std::ranges::sort(unions);
  for (const Id id : unions) {
    poll_interrupt();
    if (sets_[id].is_union) list_members(id, 2);
  }
  Pattern pattern{std::ssize(position_marks_)};
  for (const Id id : ids) pattern.starts.push_back(pattern.starts.back() + sets_[id].size);
  pattern.columns.reserve(pattern.starts.back());
  for (const Id id : ids)
    pattern.columns.insert(pattern.columns.end(), items(id).begin(), items(id).end());
  return pattern;
}

}  // namespace taper::detail
