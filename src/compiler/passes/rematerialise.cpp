// Rematerialisation. A large array that one region writes for another goes through memory twice. If
// a few cheap operations on small arrays give it, as they give the differences between two sets of
// points, each region gets a copy of those operations instead:
//
//   d = x[i] - y[j]; {f(d)}; {g(d)}   =>   {d1 = x[i] - y[j]; f(d1)}; {d2 = x[i] - y[j]; g(d2)}
#include <algorithm>
#include <map>

#include "compiler/passes/array_ir.h"
#include "loop_ir/view.h"

namespace taper::detail::passes {
namespace {

using Kind = Array::Kind;

constexpr int64_t kSmallShare = 8;
constexpr int kMaxOperations = 3;

bool is_cheap(Op op) {
  constexpr Op kCheap[] = {Op::kNeg, Op::kAbs,     Op::kSign,    Op::kAdd,  Op::kSub,
                           Op::kMul, Op::kMaximum, Op::kMinimum, Op::kWhere};
  return std::find(std::begin(kCheap), std::end(kCheap), op) != std::end(kCheap);
}

class Rematerialiser {
 public:
  Rematerialiser(ArrayIr& ir, const std::vector<FusionGroup>& fusions)
      : ir_(ir), info_(ir.arrays.size()) {
    for (int fusion = 0; fusion < std::ssize(fusions); ++fusion) {
      for (const int id : fusions[fusion].arrays) info_[id].fusion = fusion;
    }
    for (int id = 0; id < std::ssize(ir_.arrays); ++id) {
      info_[id].is_stored = ir_.arrays[id].kind != Kind::kComputed || ir_.arrays[id].is_returned;
      for_each_read(ir, id, [&](int read) {
        info_[read].is_stored |= info_[read].fusion != info_[id].fusion;
      });
    }
    for (int id = 0; id < std::ssize(ir_.arrays); ++id) find_recipe(id);
  }

  bool has_work() const { return has_work_; }

  void rewrite() {
    const int first_new = static_cast<int>(info_.size());
    for (int id = 0; id < first_new; ++id) read_own_copies(ir_.arrays[id], info_[id].fusion);
    std::move(copies_.begin(), copies_.end(), std::back_inserter(ir_.arrays));
    sort_new_arrays(ir_, first_new);
    remove_dead_arrays(ir_);
  }

 private:
  struct Info {
    int fusion = -1;
    bool is_stored = false;
    /// What rematerialising it takes, if it can be: operations, and at most one large stored array.
    int operations = 0, large_source = -1;
  };

  void find_recipe(int id) {
    const Array& array = ir_.arrays[id];
    if (array.statements.size() != 1 || array.is_returned ||
        array.bytes() < target_of(array.device).min_rematerialised_bytes) {
      return;
    }
    const Statement& statement = array.statements[0];
    if (statement.kind == Statement::Kind::kGather) {
      // Its source is stored anyway, and more likely to be in the cache.
      if (2 * ir_.arrays[statement.arguments[0].buffer].bytes() > array.bytes()) return;
      info_[id].operations = 1;
      has_work_ |= info_[id].is_stored;
      return;
    }
    if (statement.kind != Statement::Kind::kMap || !is_cheap(statement.op)) return;
    int operations = 1;
    int large_source = -1;
    int previous = -1;
    for (const View& argument : statement.arguments) {
      if (ir_.arrays[owner_of(ir_, argument.buffer)].is_overwritten) return;
      const Info& source = info_[argument.buffer];
      const bool is_repeated = std::exchange(previous, argument.buffer) == argument.buffer;
      if (is_repeated || ir_.arrays[argument.buffer].bytes() * kSmallShare <= array.bytes()) {
        if (source.operations > 0 && !is_repeated) operations += source.operations;
        continue;
      }
      const int large = source.operations > 0 ? source.large_source : argument.buffer;
      operations += source.operations;
      if (large < 0) continue;
      if (!info_[large].is_stored || (large_source >= 0 && large_source != large)) return;
      large_source = large;
    }
    if (operations > kMaxOperations) return;
    info_[id].operations = operations;
    info_[id].large_source = large_source;
    has_work_ |= info_[id].is_stored;
  }

  void read_own_copies(Array& reader, int fusion) {
    for (Statement& statement : reader.statements) {
      for (View& view : statement.arguments) {
        const int original = original_of(view.buffer);
        // A region cannot make a tile of an array that it reads shifted or in part.
        if (info_[original].operations > 0 && is_permutation(view, ir_.arrays[original].shape))
          view.buffer = info_[original].fusion == fusion ? original : copy_for(original, fusion);
      }
    }
  }

  int original_of(int id) const {
    return id < std::ssize(info_) ? id : originals_[id - info_.size()];
  }

  int copy_for(int id, int fusion) {
    if (const auto found = copy_ids_.find({id, fusion}); found != copy_ids_.end())
      return found->second;
    Array copy = ir_.arrays[id];
    read_own_copies(copy, fusion);
    const int copy_id = static_cast<int>(info_.size() + copies_.size());
    copies_.push_back(std::move(copy));
    originals_.push_back(id);
    return copy_ids_[{id, fusion}] = copy_id;
  }

  ArrayIr& ir_;
  std::vector<Info> info_;
  std::vector<Array> copies_;
  std::vector<int> originals_;
  /// By original and fusion group.
  std::map<std::pair<int, int>, int> copy_ids_;
  bool has_work_ = false;
};

}  // namespace

bool rematerialise_cheap_arrays(ArrayIr& ir, const std::vector<FusionGroup>& fusions) {
  Rematerialiser pass(ir, fusions);
  if (pass.has_work()) pass.rewrite();
  return pass.has_work();
}

}  // namespace taper::detail::passes
