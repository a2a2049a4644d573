#include "compiler/deferred/structure_cache.h"

#include <cstring>

#include "transforms/call.h"

namespace taper::detail {
namespace {

// An allowance for the plans that a program makes later, with their working memory.
constexpr int64_t kBytesOfPlans = 256 << 10;

Device without_lazy(Device device) { return device.type == DeviceType::kLazy ? Device() : device; }

class Encoder {
 public:
  explicit Encoder(Structure& structure) : code_(structure.code), symbols_(structure.symbols) {}

  void add(const Graph& graph) {
    add_list(graph.inputs);
    for (const int id : graph.inputs) add(graph.values[id]);
    code_.push_back(std::ssize(graph.constants));
    for (const auto& [id, value] : graph.constants) {
      code_.push_back(id);
      add(value.layout());
      if (value.device().is_cpu()) {
        add_bytes(value.bytes(), value.numel().concrete() * itemsize(value.dtype()));
      } else {
        code_.push_back(reinterpret_cast<intptr_t>(value.impl()));
      }
    }
    add_list(graph.outputs);
    for (const GraphNode& node : graph.nodes) {
      add(node);
      if (is_bind_size(node)) add(graph.values[node.outputs[0]].shape);
    }
  }

 private:
  template <class List>
  void add_list(const List& list) {
    code_.push_back(std::ssize(list));
    code_.append(list);
  }
  void add_bytes(const void* bytes, std::size_t count) {
    const std::size_t end = code_.size();
    code_.resize(end + count / sizeof(int64_t) + 1);
    std::memcpy(&code_[end], bytes, count);
  }
  void add(const Shape& sizes) {
    code_.push_back(sizes.ssize());
    for (const Size& size : sizes) encode_size(size, symbols_, code_);
  }
  void add(const Layout& layout) {
    code_.push_back(static_cast<int>(layout.dtype));
    add(layout.device);
    add(layout.shape);
    add(layout.strides);
  }
  void add(const GraphNode& node) {
    code_.push_back(node.primitive->id());
    add_list(node.inputs);
    add_list(node.outputs);
    if (node.call_body()) {
      const FusedKernel& kernel = *node.attrs.as<Callable>().kernel();
      code_.append(Ints{reinterpret_cast<intptr_t>(kernel.tag), node.captured, node.leaked});
      kernel.attrs.encode(symbols_, code_);
      return add(*node.call_body());
    }
    node.attrs.encode(symbols_, code_);
    add(node.attrs.device());
  }
  void add(Device device) {
    const Device runs_on = without_lazy(device);
    code_.push_back(static_cast<int>(runs_on.type) + 16 * int64_t{runs_on.index});
  }

  CacheKey& code_;
  std::vector<Size>& symbols_;
};

}  // namespace

Structure::Structure(const Graph& graph) { Encoder(*this).add(graph); }

Graph on_host(Graph graph) {
  for (Layout& layout : graph.values) layout.device = without_lazy(layout.device);
  for (GraphNode& node : graph.nodes) {
    node.attrs = node.attrs.on_device(without_lazy(node.attrs.device()));
    if (node.call_body()) node.bodies[0] = std::make_shared<Graph>(on_host(*node.call_body()));
  }
  return graph;
}

Ref<const StructureCache::Entry> StructureCache::find_or_build(const Structure& structure,
                                                               const Graph& graph) {
  if (Ref<Entry> found = entries_.find(structure.code)) return found;
  const auto entry = make_ref<Entry>();
  entry->program = make_ref<GraphProgram>(on_host(graph));
  entry->symbols = structure.symbols;
  entries_.insert(structure.code, entry, entry->program->estimated_bytes() + kBytesOfPlans);
  ++build_count_;
  return entry;
}

Ref<GraphProgram> StructureCache::latest() const {
  const Ref<Entry> entry = entries_.latest();
  return entry ? entry->program : nullptr;
}

void StructureCache::clear() {
  entries_.clear();
  build_count_ = 0;
}

}  // namespace taper::detail
