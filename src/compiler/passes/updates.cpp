// A loop of `out[t] = h` is a chain of arrays, each a copy of the one before with a small part
// changed. The chain must share one buffer, or it takes quadratic time and memory.
//
// Where nothing else reads a link, the two become one array. Otherwise the update waits for the
// link's readers, and those that come later get copies of the small parts that they read. The link
// is then dead at the update, to which buffer assignment gives its memory.
//
//   b = copy(a), b[0] = x;  c = copy(b), c[1] = y   =>   c = copy(a), c[0] = x, c[1] = y
#include <algorithm>

#include "compiler/passes/array_ir.h"
#include "loop_ir/view.h"

namespace taper::detail::passes {
namespace {

using Kind = Array::Kind;

// A smaller array is cheaper to copy than to keep out of fused regions.
constexpr int64_t kMinUpdatedElements = 1024;
// An update, and the parts that are copied for it, may be at most this share of the whole.
constexpr int64_t kMaxShare = 4;

struct Read {
  int reader;
  View* view;
};

// Calls `visit(view)` for each view through which an array reads another.
template <class Visit>
void for_each_view(Array& array, int id, const Visit& visit) {
  for (View& view : array.arguments) visit(view);
  for (Statement& statement : array.statements) {
    for (View& view : statement.arguments) {
      if (view.buffer != id) visit(view);
    }
  }
}

int64_t changed_elements(const Array& update) {
  if (update.kind == Kind::kKernel) return product(update.arguments[1].shape);
  int64_t count = 0;
  for (const Statement& statement : std::span(update.statements).subspan(1))
    count += product(statement.out.shape);
  return count;
}

class Overwriter {
 public:
  explicit Overwriter(ArrayIr& ir) : ir_(ir), arrays_(ir.arrays), reads_(arrays_.size()) {}

  void run() {
    const int count = static_cast<int>(arrays_.size());
    for (int id = 0; id < count; ++id) {
      for_each_view(arrays_[id], id, [&](View& view) {
        const int owner = owner_of(ir_, view.buffer);
        if (is_link(owner)) reads_[owner].push_back({id, &view});
      });
    }
    for (int id = 0; id < count; ++id) {
      // An earlier update may have put a copy in place of the base.
      const View* base = updated_view(ir_, id);
      if (base && base->buffer < count) overwrite(id, *base);
    }
    std::move(copies_.begin(), copies_.end(), std::back_inserter(arrays_));
    sort_new_arrays(ir_, count);
  }

 private:
  bool is_link(int id) const {
    const Array& array = arrays_[id];
    return !array.is_returned && array.device.is_cpu() && array.count() >= kMinUpdatedElements &&
           updated_view(ir_, array.kind == Kind::kResult ? array.source : id) != nullptr;
  }

  void overwrite(int id, const View& base) {
    const int link = owner_of(ir_, base.buffer);
    const int64_t most = arrays_[link].count() / kMaxShare;
    Array& update = arrays_[id];
    if (reads_[link].empty() || varying_count(base) != arrays_[link].count() ||
        changed_elements(update) > most)
      return;
    const std::vector<Read> reads = std::exchange(reads_[link], {});
    const auto is_late = [&](const Read& read) { return read.reader >= id && read.view != &base; };
    int64_t copied = 0;
    for (const Read& read : reads) copied += is_late(read) ? varying_count(*read.view) : 0;
    if (copied > most) return;
    for (const Read& read : reads) {
      if (read.reader < id) update.waits_for.push_back(read.reader);
      if (is_late(read)) update.waits_for.push_back(copy_out(*read.view));
    }
    update.stands_alone = true;
    arrays_[link].is_overwritten = true;
  }

  // Redirects the view to a new array.
  int copy_out(View& view) {
    const int id = static_cast<int>(arrays_.size() + copies_.size());
    const Ints axes = varying_axes({&view, 1});
    const View source = restricted(view, axes);
    const View all = whole_view(id, source.shape);
    copies_.push_back({.kind = Kind::kComputed,
                       .dtype = arrays_[view.buffer].dtype,
                       .shape = source.shape,
                       .statements = {{.out = all, .arguments = {source}}}});
    view = spread(all, axes, view.shape);
    return id;
  }

  ArrayIr& ir_;
  std::vector<Array>& arrays_;
  /// For each link, in the order of the readers.
  std::vector<std::vector<Read>> reads_;
  std::vector<Array> copies_;
};

}  // namespace

const View* updated_view(const ArrayIr& ir, int id) {
  const Array& array = ir.arrays[id];
  if (array.kind == Kind::kKernel)
    return array.node->primitive->updates_first_input() ? array.arguments.data() : nullptr;
  if (array.statements.size() < 2 || is_scatter(array) ||
      array.statements[0].out != whole_view(id, array.shape))
    return nullptr;
  return array.statements[0].arguments.data();
}

void join_updates(ArrayIr& ir) {
  const std::vector<int> uses = use_counts(ir);
  std::vector<int> joined;
  for (int id = 0; id < static_cast<int>(uses.size()); ++id) {
    Array& array = ir.arrays[id];
    const View* view = array.kind == Kind::kComputed ? updated_view(ir, id) : nullptr;
    if (!view) continue;
    Array& base = ir.arrays[view->buffer];
    if (uses[view->buffer] != 1 || base.statements.size() < 2 ||
        *view != whole_view(view->buffer, base.shape))
      continue;
    std::move(array.statements.begin() + 1, array.statements.end(),
              std::back_inserter(base.statements));
    array.statements = std::move(base.statements);
    base = Array();
    joined.push_back(id);
  }
  for (const int id : joined) {
    for (Statement& statement : ir.arrays[id].statements) {
      statement.out.buffer = id;
      if (statement.op != Op::kConvert) statement.arguments[0].buffer = id;
    }
  }
}

void order_updates_after_reads(ArrayIr& ir) { Overwriter(ir).run(); }

}  // namespace taper::detail::passes
