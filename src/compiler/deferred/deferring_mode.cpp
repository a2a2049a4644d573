#include "compiler/deferred/deferring_mode.h"

#include <algorithm>
#include <atomic>
#include <unordered_set>

#include "compiler/deferred/pending_graph.h"
#include "core/thread_state.h"
#include "dispatch/deferral.h"
#include "primitives/contract.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"
#include "primitives/window.h"
#include "transforms/call.h"

namespace taper::detail {
namespace {

// A graph starts at a result of this size. Eager must raise if there is no room for a huge one.
constexpr int64_t kMinResultBytes = 128 << 10;
constexpr int64_t kMaxResultBytes = int64_t{4} << 30;
constexpr std::size_t kMaxPendingNodes = 4096;
// A graph that saves less than this for each node is not worth building a program for.
constexpr int64_t kMinSavedBytesPerNode = 32 << 10;
// What the mode costs, as the bytes that eager could write to the cache and read again meanwhile.
constexpr int64_t kCostOfDeferredPrimitive = 96 << 10;
constexpr int64_t kCostOfEagerPrimitive = 8 << 10;
constexpr int64_t kCostOfGraph = 512 << 10;

int64_t bytes_of(const Type& type) { return numel(type.shape).concrete() * itemsize(type.dtype); }

// A bitcast may have to look at bytes.
bool is_view(const Primitive* primitive) {
  return primitive->may_be_view() && primitive != &prim::kBitcast;
}

// Whether the compiler can make its result a tile at a time.
bool is_map(const Primitive* primitive) {
  return prim::op_of(*primitive) || primitive == &prim::kCopy || primitive == &prim::kFull ||
         primitive == &prim::kConcat;
}

// Any other primitive is a kernel of its own in a program too, and gains nothing by waiting.
bool can_fuse(const Primitive* primitive) {
  return is_map(primitive) || is_view(primitive) || primitive->reduction() ||
         primitive == &prim::kContract || primitive->writes_first_input();
}

bool can_wait(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  if (!inputs.empty() && primitive.can_fail(inputs[0].dtype())) return false;
  const auto is_plain = [](const Size& size) { return !size.is_symbolic() && !size.is(0); };
  const auto is_private = [&](const Value& input) {
    return input.device().is_cpu() && !input.storage()->exported &&
           std::all_of(input.shape().begin(), input.shape().end(), is_plain);
  };
  return attrs.device().is_cpu() && std::all_of(inputs.begin(), inputs.end(), is_private) &&
         !attrs.is_symbolic();
}

// A quick bound from above, which spares small work the shape rule.
bool may_be_large(const Primitive& primitive, Inputs inputs) {
  if (is_view(&primitive) || &primitive == &prim::kWrite) return false;
  double elements = 1;
  int64_t width = 1;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (i == 0 || !prim::op_of(primitive) || !known_equal(inputs[i].shape(), inputs[0].shape()))
      elements *= static_cast<double>(inputs[i].numel().estimate());
    width = std::max<int64_t>(width, itemsize(inputs[i].dtype()));
  }
  return inputs.empty() || elements * static_cast<double>(width) >= kMinResultBytes;
}

// The bytes of the results that need never be stored.
int64_t bytes_saved_by_fusing(const Graph& graph) {
  std::vector<bool> is_stored(graph.values.size());
  for (const int id : graph.outputs) is_stored[id] = true;
  int64_t bytes = 0;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const int result = node->outputs[0];
    if (is_map(node->primitive) && !is_stored[result]) bytes += bytes_of(graph.values[result]);
    if (node->primitive != &prim::kContract && !(is_view(node->primitive) && is_stored[result]))
      continue;
    for (const int id : node->inputs) is_stored[id] = true;
  }
  return bytes;
}

class DeferredGraph;

// The graphs of the running calls, by the storages that they read and by the annotation of the
// storages that they owe.
class Claims {
 public:
  void add(const Object* key, DeferredGraph* graph) {
    const std::lock_guard lock(mutex_);
    graphs_.emplace(key, graph);
  }
  void remove(std::span<const Object* const> keys, const DeferredGraph* graph);
  SmallVector<Ref<DeferredGraph>, 2> find(const Object* key);

 private:
  std::mutex mutex_;
  std::unordered_multimap<const Object*, DeferredGraph*> graphs_;
};

Claims& claims() {
  static auto* const table = new Claims;
  return *table;
}

// As has_data, for a value that another thread's flush may be filling.
bool is_filled(const Value& value) {
  return std::atomic_ref(value.storage()->data).load(std::memory_order_acquire) != nullptr;
}

class DeferredGraph final : public Object, public PendingGraph {
 public:
  explicit DeferredGraph(StructureCache& programs) : PendingGraph(&programs, kMaxPendingNodes) {}

  /// Nothing if the primitive must run now.
  std::optional<Values> try_add(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
    const Lock lock(*this);
    if (is_full()) flush();
    if (!is_worth_adding(primitive, inputs, attrs)) return std::nullopt;
    std::optional<Values> outputs;
    try {
      outputs = add(primitive, inputs, attrs);
    } catch (const Error&) {
      // Eager raises it again, unless the tracer refused what eager can do.
    }
    claim_storages(outputs ? Inputs(*outputs) : Inputs());
    ++work_.deferred_primitives;
    return outputs;
  }

  void materialize() {
    const Lock lock(*this);
    flush();
    report(/*urgent_only=*/false);
  }

  /// Ends the call. Other threads may still hold the graph, and find it empty.
  DeferredWork close() {
    const Lock lock(*this);
    flushed();
    return work_;
  }

 private:
  bool is_worth_adding(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
    bool waits = false;
    for (const Value& input : inputs) {
      if (!is_pending(input)) {
        if (!is_filled(input)) return false;
        continue;
      }
      // A value that was put together by hand may be any view of its storage.
      if (!input.impl()->annotation) return false;
      waits = true;
    }
    if (&primitive == &prim::kWrite) {
      // In a graph, a write to a part may cost as much as the whole.
      const Value& target = inputs[0];
      if (is_pending(target) && is_dense(target.shape(), target.strides()) &&
          target.storage()->nbytes == bytes_of(target.type())) {
        return true;
      }
      // Eager computes straight into the tensor.
      if (is_pending(inputs[1])) work_.bytes_wasted += bytes_of(target.type());
      return false;
    }
    OutputSpecs specs;
    primitive.infer(inputs, attrs, specs);
    const int64_t elements = numel(specs[0].shape).concrete();
    if (elements == 0 || elements > kMaxResultBytes / itemsize(specs[0].dtype)) return false;
    return waits || (!is_view(&primitive) && bytes_of(specs[0]) >= kMinResultBytes);
  }

  void claim_storages(Inputs outputs) {
    const auto claim = [&](const Object* key) {
      claims().add(key, this);
      claimed_.push_back(key);
    };
    if (!has_claimed_results_ && !outputs.empty()) {
      claim(outputs[0].storage()->annotation.get());
      has_claimed_results_ = true;
    }
    for (; claimed_inputs_ < input_roots_.size(); ++claimed_inputs_) {
      const Storage* storage = roots_[input_roots_[claimed_inputs_]].whole.storage().get();
      if (read_storages_.insert(storage).second) claim(storage);
    }
  }

  Values run_graph(const Graph& graph, Inputs inputs, SizeBindings& sizes) override {
    const int64_t saved = bytes_saved_by_fusing(graph);
    if (saved < std::ssize(graph.nodes) * kMinSavedBytesPerNode) {
      ++work_.unfused_graphs;
      return replay(graph, inputs);
    }
    ++work_.fused_graphs;
    work_.bytes_saved += saved;
    return PendingGraph::run_graph(graph, inputs, sizes);
  }

  void flushed() override {
    claims().remove(claimed_, this);
    claimed_.clear();
    read_storages_.clear();
    claimed_inputs_ = 0;
    has_claimed_results_ = false;
  }

  DeferredWork work_;
  std::vector<const Object*> claimed_;
  std::unordered_set<const Storage*> read_storages_;
  std::size_t claimed_inputs_ = 0;
  bool has_claimed_results_ = false;
};

void Claims::remove(std::span<const Object* const> keys, const DeferredGraph* graph) {
  const std::lock_guard lock(mutex_);
  for (const Object* key : keys) {
    const auto [first, last] = graphs_.equal_range(key);
    graphs_.erase(
        std::find_if(first, last, [&](const auto& each) { return each.second == graph; }));
  }
}

SmallVector<Ref<DeferredGraph>, 2> Claims::find(const Object* key) {
  SmallVector<Ref<DeferredGraph>, 2> found;
  const std::lock_guard lock(mutex_);
  for (auto [each, last] = graphs_.equal_range(key); each != last; ++each)
    found.push_back(Ref<DeferredGraph>::share(each->second));
  return found;
}

void materialize(const Storage& storage, bool may_change) {
  for (const Object* key : {static_cast<const Object*>(storage.annotation.get()),
                            static_cast<const Object*>(may_change ? &storage : nullptr)}) {
    if (!key) continue;
    for (const Ref<DeferredGraph>& graph : claims().find(key)) graph->materialize();
  }
}

void materialize_operands(const Primitive& primitive, Inputs inputs) {
  for (const Value& input : inputs) {
    if (!input.device().is_cpu()) continue;
    const Storage& storage = *input.storage();
    materialize(storage,
                &input == inputs.data() && (&primitive == &prim::kWrite || storage.donated));
  }
}

class DeferringMode final : public Mode {
 public:
  DeferringMode(StructureCache& programs, DeferredWork& work)
      : graph_(make_ref<DeferredGraph>(programs)), work_(work) {
    ++deferral_hooks.running;
    thread_state().mode = thread_state().deferring_mode = this;
  }
  ~DeferringMode() override {
    // A public mode that the body entered has taken its place, and may outlast the call.
    if (thread_state().mode == this) thread_state().mode = nullptr;
    thread_state().deferring_mode = nullptr;
    work_ = graph_->close();
    work_.eager_primitives = eager_primitives_;
    work_.bytes_wasted += bytes_wasted_;
    --deferral_hooks.running;
  }

  void materialize() { graph_->materialize(); }

  bool keeps_calls() const override { return true; }

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    if (const Callable* callable = callable_of(primitive, attrs); callable && !callable->kernel()) {
      const ScopedValue here(thread_state().mode, this);
      return callable->body(inputs);
    }
    const bool waits = !std::all_of(inputs.begin(), inputs.end(), is_filled);
    if (!can_fuse(&primitive) || !(waits || may_be_large(primitive, inputs))) {
      ++eager_primitives_;
      return execute(primitive, inputs, attrs);
    }
    // Other threads run during a flush, and may give the tensors that lent the inputs new values.
    const Values held(inputs.begin(), inputs.end());
    if (can_wait(primitive, held, attrs)) {
      if (std::optional<Values> outputs = graph_->try_add(primitive, held, attrs))
        return std::move(*outputs);
    }
    ++eager_primitives_;
    Values outputs = execute(primitive, held, attrs);
    // Without a mode, a composite would have fused this with its neighbours.
    if (is_map(&primitive) && outputs[0].has_data() && outputs[0].device().is_cpu() &&
        bytes_of(outputs[0].type()) >= kMinResultBytes) {
      bytes_wasted_ += bytes_of(outputs[0].type());
    }
    return outputs;
  }

 private:
  const Ref<DeferredGraph> graph_;
  DeferredWork& work_;
  int64_t eager_primitives_ = 0, bytes_wasted_ = 0;
};

[[maybe_unused]] const bool registered = [] {
  deferral_hooks.materialize = materialize;
  deferral_hooks.materialize_operands = materialize_operands;
  deferral_hooks.materialize_all = [] {
    static_cast<DeferringMode*>(thread_state().deferring_mode)->materialize();
  };
  return true;
}();

}  // namespace

int64_t DeferredWork::gain() const {
  return bytes_saved - bytes_wasted - deferred_primitives * kCostOfDeferredPrimitive -
         eager_primitives * kCostOfEagerPrimitive - (fused_graphs + unfused_graphs) * kCostOfGraph;
}

void run_deferred(const std::function<void()>& body, StructureCache& programs, DeferredWork& work) {
  DeferringMode mode(programs, work);
  try {
    body();
  } catch (...) {
    mode.materialize();
    throw;
  }
  mode.materialize();
}

}  // namespace taper::detail
