// A large array that one region writes for another goes through memory twice. If a few cheap
// operations on small arrays give it, as they give the differences between two sets of points, each
// region gets a copy of those operations instead.
#include <algorithm>
#include <map>

#include "compiler/passes/array_ir.h"
#include "loop_ir/view.h"

namespace taper::detail::passes {
namespace {

using Kind = Array::Kind;

// A smaller array is still in cache when it is read.
constexpr int64_t kSmallestRecomputedBytes = 256 << 10;
constexpr int64_t kSmallShare = 8;
constexpr int kMostOperations = 3;

bool is_cheap(Op op) {
  constexpr Op kCheap[] = {Op::kNeg, Op::kAbs,     Op::kSign,    Op::kAdd,  Op::kSub,
                           Op::kMul, Op::kMaximum, Op::kMinimum, Op::kWhere};
  return std::find(std::begin(kCheap), std::end(kCheap), op) != std::end(kCheap);
}

class Recomputer {
 public:
  Recomputer(Program& program, const std::vector<Unit>& units)
      : program_(program), info_(program.arrays.size()) {
    for (int unit = 0; unit < std::ssize(units); ++unit) {
      for (const int id : units[unit].arrays) info_[id].unit = unit;
    }
    for (int id = 0; id < std::ssize(program_.arrays); ++id) {
      info_[id].is_stored =
          program_.arrays[id].kind != Kind::kComputed || program_.arrays[id].is_returned;
      for_each_read(program, id,
                    [&](int read) { info_[read].is_stored |= info_[read].unit != info_[id].unit; });
    }
    for (int id = 0; id < std::ssize(program_.arrays); ++id) find_recipe(id);
  }

  bool has_work() const { return has_work_; }

  void rewrite() {
    const int first_new = static_cast<int>(info_.size());
    for (int id = 0; id < first_new; ++id) read_own_copies(program_.arrays[id], info_[id].unit);
    std::move(copies_.begin(), copies_.end(), std::back_inserter(program_.arrays));
    sort_new_arrays(program_, first_new);
    remove_dead_arrays(program_);
  }

 private:
  struct Info {
    int unit = -1;
    bool is_stored = false;
    /// What recomputing it takes, if it can be: operations, and at most one large stored array.
    int operations = 0, large_source = -1;
  };

  void find_recipe(int id) {
    const Array& array = program_.arrays[id];
    if (array.statements.size() != 1 || array.is_returned ||
        array.bytes() < kSmallestRecomputedBytes) {
      return;
    }
    const Statement& statement = array.statements[0];
    if (statement.kind != Statement::Kind::kMap || !is_cheap(statement.op)) return;
    int operations = 1;
    int large_source = -1;
    int previous = -1;
    for (const View& argument : statement.arguments) {
      if (program_.arrays[owner_of(program_, argument.buffer)].is_overwritten) return;
      const Info& source = info_[argument.buffer];
      const bool is_repeated = std::exchange(previous, argument.buffer) == argument.buffer;
      if (is_repeated || program_.arrays[argument.buffer].bytes() * kSmallShare <= array.bytes()) {
        if (source.operations > 0 && !is_repeated) operations += source.operations;
        continue;
      }
      const int large = source.operations > 0 ? source.large_source : argument.buffer;
      operations += source.operations;
      if (large < 0) continue;
      if (!info_[large].is_stored || (large_source >= 0 && large_source != large)) return;
      large_source = large;
    }
    if (operations > kMostOperations) return;
    info_[id].operations = operations;
    info_[id].large_source = large_source;
    has_work_ |= info_[id].is_stored;
  }

  void read_own_copies(Array& reader, int unit) {
    for (Statement& statement : reader.statements) {
      for (View& view : statement.arguments) {
        const int original = original_of(view.buffer);
        // A region cannot make a tile of an array that it reads shifted or in part.
        if (info_[original].operations > 0 && is_permutation(view, program_.arrays[original].shape))
          view.buffer = info_[original].unit == unit ? original : copy_for(original, unit);
      }
    }
  }

  int original_of(int id) const {
    return id < std::ssize(info_) ? id : originals_[id - info_.size()];
  }

  int copy_for(int id, int unit) {
    if (const auto found = copy_ids_.find({id, unit}); found != copy_ids_.end())
      return found->second;
    Array copy = program_.arrays[id];
    read_own_copies(copy, unit);
    const int copy_id = static_cast<int>(info_.size() + copies_.size());
    copies_.push_back(std::move(copy));
    originals_.push_back(id);
    return copy_ids_[{id, unit}] = copy_id;
  }

  Program& program_;
  std::vector<Info> info_;
  std::vector<Array> copies_;
  std::vector<int> originals_;
  /// By original and unit.
  std::map<std::pair<int, int>, int> copy_ids_;
  bool has_work_ = false;
};

}  // namespace

bool recompute_cheap_arrays(Program& program, const std::vector<Unit>& units) {
  Recomputer recomputer(program, units);
  if (recomputer.has_work()) recomputer.rewrite();
  return recomputer.has_work();
}

}  // namespace taper::detail::passes
