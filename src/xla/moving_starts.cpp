#include "xla/moving_starts.h"

#include "compiler/deferred/structure_cache.h"
#include "primitives/window.h"

namespace taper::detail::xla {
namespace {

const Shape& start_of(const Attrs& attrs) {
  return attrs.is<prim::Window>() ? attrs.as<prim::Window>().start
                                  : attrs.as<prim::UpdateAttrs>().window.start;
}

template <class Change>
Attrs with_start(const Attrs& attrs, const Change& change) {
  const bool is_slice = attrs.is<prim::Window>();
  auto update =
      is_slice ? prim::UpdateAttrs{attrs.as<prim::Window>()} : attrs.as<prim::UpdateAttrs>();
  for (Size& start : update.window.start) start = change(start);
  return is_slice ? Attrs(std::move(update.window)) : Attrs(std::move(update));
}

}  // namespace

void MovingStarts::generalise(Trace& trace, std::vector<GivenSize>& sizes) {
  std::vector<std::pair<GraphNode*, Attrs>> windows;
  Ints starts;
  for (GraphNode& node : trace.graph.nodes) {
    const bool has_window =
        node.primitive == &prim::kSlice || node.primitive == &prim::kUpdateSlice;
    if (!has_window || node.attrs.is_symbolic()) continue;
    starts.append(concrete(start_of(node.attrs)));
    windows.emplace_back(&node, node.attrs);
    node.attrs = with_start(node.attrs, [](const Size&) { return 0; });
  }
  if (windows.empty()) return;
  const CacheKey key = Structure(trace.graph).code;
  Ref<Seen> seen = seen_.find(key);
  if (!seen) {
    seen = make_ref<Seen>();
    seen->starts = starts;
    seen_.insert(key, seen, (key.ssize() + starts.ssize()) * int64_t{sizeof(int64_t)});
  }
  const ScopedValue unobserved(thread_state().size_observer, nullptr);
  int64_t* before = seen->starts.data();
  const auto symbol_if_it_moves = [&](const Size& start) {
    if (start.is(*before++)) return start;
    before[-1] = kMoves;
    trace.inputs.push_back(literal(start.concrete(), int64));
    sizes.push_back({input_size("start", start.concrete(), INT64_MIN),
                     trace.graph.add_input(trace.inputs.back().layout())});
    return sizes.back().symbol;
  };
  for (auto& [node, attrs] : windows) node->attrs = with_start(attrs, symbol_if_it_moves);
}

}  // namespace taper::detail::xla
