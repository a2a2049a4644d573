#include "compiler/deferred/structure_cache.h"

#include <algorithm>
#include <cstring>

#include "primitives/check.h"

namespace taper::detail {
namespace {

constexpr std::size_t kMaxPrograms = 256;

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
      add_bytes(value.bytes(), itemsize(value.dtype()));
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
    code_.insert(code_.end(), list.begin(), list.end());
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
    add(layout.shape);
    add(layout.strides);
  }
  void add(const GraphNode& node) {
    const Attrs& attrs = node.attrs;
    code_.push_back(node.primitive->id());
    add_list(node.inputs);
    add_list(node.outputs);
    add_list(attrs.ints);
    add(attrs.sizes);
    const double parts[] = {attrs.scalar.to_double(), attrs.scalar.imag()};
    add_bytes(parts, sizeof(parts));
    code_.insert(code_.end(), {attrs.scalar.to_int(), attrs.option, static_cast<int>(attrs.dtype)});
    if (node.primitive != &prim::kCheck) {
      return code_.push_back(reinterpret_cast<intptr_t>(attrs.payload.get()));
    }
    const std::string message = attrs.payload->describe();
    add_bytes(message.data(), message.size());
  }

  std::vector<int64_t>& code_;
  std::vector<Size>& symbols_;
};

}  // namespace

Structure::Structure(const Graph& graph) { Encoder(*this).add(graph); }

Graph on_host(Graph graph) {
  for (Layout& layout : graph.values) layout.device = Device();
  for (GraphNode& node : graph.nodes) node.attrs.device = Device();
  return graph;
}

StructureCache::Entry StructureCache::find_or_build(const Structure& structure,
                                                    const Graph& graph) {
  const std::lock_guard lock(mutex_);
  const auto found = std::find_if(programs_.begin(), programs_.end(), [&](const auto& each) {
    return each.first.code == structure.code;
  });
  if (found == programs_.end()) {
    if (programs_.size() == kMaxPrograms) programs_.pop_back();
    programs_.emplace_front(structure, make_ref<GraphProgram>(on_host(graph)));
    ++build_count_;
  } else {
    programs_.splice(programs_.begin(), programs_, found);
  }
  return {programs_.front().second, programs_.front().first.symbols};
}

Ref<GraphProgram> StructureCache::latest() const {
  const std::lock_guard lock(mutex_);
  return programs_.empty() ? nullptr : programs_.front().second;
}

int64_t StructureCache::build_count() const {
  const std::lock_guard lock(mutex_);
  return build_count_;
}

void StructureCache::clear() {
  const std::lock_guard lock(mutex_);
  programs_.clear();
  build_count_ = 0;
}

}  // namespace taper::detail
