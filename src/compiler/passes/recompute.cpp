// A large array that one region writes for another goes through memory twice. If a few cheap
// operations on small arrays give it, as they give the differences between two sets of points, each
// region gets a copy of those operations instead.
#include <algorithm>
#include <map>

#include "compiler/passes/program.h"
#include "compiler/passes/views.h"

namespace taper::detail::passes {
namespace {

using Kind = Array::Kind;

// A smaller array is still in cache when it is read.
constexpr int64_t kSmallestRecomputedBytes = 256 << 10;
constexpr int64_t kSmallShare = 8;
constexpr int kMostOperations = 3;

bool is_cheap(Op op) {
  constexpr Op kCheap[] = {Op::kNeg, Op::kAbs,     Op::kSign,    Op::kAdd, Op::kSub,
                           Op::kMul, Op::kMaximum, Op::kMinimum, Op::kWhere};
  return std::find(std::begin(kCheap), std::end(kCheap), op) != std::end(kCheap);
}

class Recomputer {
 public:
  Recomputer(Program& program, const std::vector<Unit>& units)
      : old_(program.arrays), info_(old_.size()) {
    for (int unit = 0; unit < std::ssize(units); ++unit) {
      for (const int id : units[unit].arrays) info_[id].unit = unit;
    }
    for (int id = 0; id < std::ssize(old_); ++id) {
      info_[id].is_stored = old_[id].kind != Kind::kComputed || old_[id].is_returned;
      for_each_read(program, id, [&](int read) {
        info_[read].is_stored |= info_[read].unit != info_[id].unit;
      });
    }
    for (int id = 0; id < std::ssize(old_); ++id) find_recipe(id);
  }

  bool has_work() const { return has_work_; }

  void rewrite(Program& program) {
    for (int id = 0; id < std::ssize(old_); ++id) {
      info_[id].new_id = add(id, info_[id].unit);
      if (info_[id].operations > 0) copies_[{id, info_[id].unit}] = info_[id].new_id;
    }
    for (Program::Output& output : program.outputs) output.array = info_[output.array].new_id;
    program.arrays = std::move(new_);
    remove_dead_arrays(program);
  }

 private:
  struct Info {
    int unit = -1, new_id = -1;
    bool is_stored = false;
    /// What recomputing it takes, if it can be: operations, and at most one large stored array.
    int operations = 0, large_source = -1;
  };

  void find_recipe(int id) {
    const Array& array = old_[id];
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
      const Info& source = info_[argument.buffer];
      const bool is_repeated = std::exchange(previous, argument.buffer) == argument.buffer;
      if (is_repeated || old_[argument.buffer].bytes() * kSmallShare <= array.bytes()) {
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

  // Adds a copy of an array, after copies for `unit` of the arrays that it recomputes.
  int add(int id, int unit) {
    Array array = info_[id].operations > 0 ? old_[id] : std::move(old_[id]);
    if (array.kind == Kind::kAlias || array.kind == Kind::kResult) {
      array.source = info_[array.source].new_id;
    }
    for (View& view : array.arguments) view.buffer = info_[view.buffer].new_id;
    for (Statement& statement : array.statements) {
      for (View& view : statement.arguments) {
        view.buffer = view.buffer == id ? -1 : source_for(view, unit);
      }
    }
    const int new_id = static_cast<int>(new_.size());
    for (Statement& statement : array.statements) {
      statement.out.buffer = new_id;
      for (View& view : statement.arguments) view.buffer = view.buffer < 0 ? new_id : view.buffer;
    }
    new_.push_back(std::move(array));
    return new_id;
  }

  int source_for(const View& view, int unit) {
    const int id = view.buffer;
    // A region cannot make a tile of an array that it reads shifted or in part.
    if (info_[id].operations == 0 || !is_permutation(view, old_[id].shape)) return info_[id].new_id;
    if (const auto found = copies_.find({id, unit}); found != copies_.end()) return found->second;
    const int copy = add(id, unit);
    return copies_[{id, unit}] = copy;
  }

  std::vector<Array>& old_;
  std::vector<Array> new_;
  std::vector<Info> info_;
  std::map<std::pair<int, int>, int> copies_;
  bool has_work_ = false;
};

}  // namespace

bool recompute_cheap_arrays(Program& program, const std::vector<Unit>& units) {
  Recomputer recomputer(program, units);
  if (recomputer.has_work()) recomputer.rewrite(program);
  return recomputer.has_work();
}

}  // namespace taper::detail::passes
