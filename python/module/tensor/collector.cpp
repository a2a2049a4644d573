// Python's collector finds a cycle by subtracting, from each object's count, the references that
// other objects report. A graph's nodes are shared among tensors, so no one tensor may report what
// they hold. For the length of each collection the graph therefore has a mirror of Python lists:
//
//   1. Walk from the tensors that are being collected, counting the references to each C++ object.
//   2. An object with more references than that is held from elsewhere. It is alive, as is all that
//      it reaches, and needs no mirror. So a reference that the walk does not know is safe.
//   3. Each other object that leads to a Held gets a list of its children's, or shares its only
//      parent's. A Held gets an object that reports the one reference that it has.
#include "tensor/collector.h"

#include <atomic>
#include <unordered_map>
#include <unordered_set>

#include "autograd/function.h"
#include "graph/modes/saved_tensors.h"
#include "transforms/call.h"

namespace taper::python {
namespace {

using namespace detail;

std::atomic<int64_t> held_count = 0;

// By the object that reports it. It is empty between collections.
std::unordered_map<PyObject*, PyObject*> mirrors;

struct HeldMirror {
  PyObject base;
  const Held* held;
};
PyTypeObject* held_mirror_type = nullptr;
// Those that still report their references.
std::unordered_set<HeldMirror*> held_mirrors;

PyObject* mirror_of(const Held& held) {
  PyObject* mirror = Owned(PyType_GenericAlloc(held_mirror_type, 0)).release();
  held.retain();
  reinterpret_cast<HeldMirror*>(mirror)->held = &held;
  held_mirrors.insert(reinterpret_cast<HeldMirror*>(mirror));
  return mirror;
}

void detach(HeldMirror* mirror) {
  if (held_mirrors.erase(mirror) > 0) std::exchange(mirror->held, nullptr)->release();
}

// The mirror of a graph with a cycle outlives its collection, and must report nothing in the next.
void end_mirrors() {
  for (const auto& [owner, mirror] : std::exchange(mirrors, {})) Py_DECREF(mirror);
  while (!held_mirrors.empty()) detach(*held_mirrors.begin());
}

PyTypeObject* make_held_mirror_type() {
  const traverseproc traverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (const Held* held = reinterpret_cast<HeldMirror*>(self)->held) Py_VISIT(held->get().ptr());
    return 0;
  };
  const destructor deallocate = [](PyObject* self) {
    PyTypeObject* type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    detach(reinterpret_cast<HeldMirror*>(self));
    type->tp_free(self);
    Py_DECREF(type);
  };
  PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                         {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
                         {}};
  PyType_Spec spec{"taper._Held", sizeof(HeldMirror), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                   slots};
  return reinterpret_cast<PyTypeObject*>(Owned(PyType_FromSpec(&spec)).release());
}

class Walk {
 public:
  /// Takes any object, and keeps those that hold a graph.
  void add_owner(PyObject* owner) {
    if (is_tensor(owner) && tensor_of(owner).defined()) {
      const TensorImpl& impl = *own_impl(tensor_of(owner));
      if (impl.base || impl.grad || !impl.value.is_plain())
        owners_.push_back({owner, reach(&impl, kTensor, kNone)});
    } else if (Py_TYPE(owner) == edge_type_ && nb::inst_ready(owner)) {
      const auto& edge = *nb::inst_ptr<autograd::GradFn>(owner);
      if (edge) owners_.push_back({owner, reach(&edge._node(), kNode, kNone)});
    }
  }

  void expand(std::size_t most_for_each_owner) {
    for (std::size_t v = 0; v < vertices_.size() && v / most_for_each_owner < owners_.size(); ++v) {
      vertices_[v].first_child = children_.size();
      reach_children(v);
      vertices_[v].end_child = children_.size();
    }
  }

  void build_mirrors() {
    keep_only_useful();
    std::vector<Owned> lists(vertices_.size());
    std::vector<PyObject*> homes(vertices_.size());
    for (std::size_t v = 0; v < vertices_.size(); ++v) {
      const Vertex& vertex = vertices_[v];
      if (!vertex.is_useful) continue;
      if (vertex.kind == kHeld) {
        lists[v] = Owned(mirror_of(static_cast<const Held&>(*vertex.object)));
      } else if (vertex.parents.size() > 1 || vertex.parents[0] == kNone) {
        lists[v] = Owned(PyList_New(0));
      }
      homes[v] = lists[v].get() ? lists[v].get() : homes[vertex.parents[0]];
    }
    for (std::size_t v = 0; v < vertices_.size(); ++v) {
      for (const std::size_t parent : vertices_[v].parents) {
        if (!lists[v].get() || parent == kNone) continue;
        if (PyList_Append(homes[parent], lists[v].get()) < 0) throw_python_error();
      }
    }
    for (const auto& [owner, v] : owners_) {
      if (homes[v]) mirrors.emplace(owner, Py_NewRef(homes[v]));
    }
  }

 private:
  enum Kind : uint8_t { kTensor, kValue, kNode, kPacked, kListener, kCallable, kFunction, kHeld };
  static constexpr std::size_t kNone = SIZE_MAX;

  struct Vertex {
    const Object* object;
    Kind kind;
    /// One for each reference that the walk has met. A Python object is kNone.
    SmallVector<std::size_t, 2> parents = {};
    std::size_t first_child = 0, end_child = 0;
    bool is_alive = false, is_useful = false;
  };

  std::size_t reach(const Object* object, Kind kind, std::size_t parent) {
    if (!object) return kNone;
    std::size_t v = vertices_.size();
    if (object->use_count() > 1) v = shared_.try_emplace(object, v).first->second;
    if (v == vertices_.size()) vertices_.push_back({object, kind});
    vertices_[v].parents.push_back(parent);
    if (parent != kNone) children_.push_back(v);
    return v;
  }

  void reach_children(std::size_t v) {
    const Object& object = *vertices_[v].object;
    const auto value = [&](const Value& child) {
      if (child && !child.is_plain()) reach(child.impl(), kValue, v);
    };
    switch (vertices_[v].kind) {
      case kTensor: {
        const auto& impl = static_cast<const TensorImpl&>(object);
        value(impl.value);
        reach(impl.base.get(), kTensor, v);
        reach(impl.grad.get(), kListener, v);
        reach(impl.former_leaf.get(), kNode, v);
        break;
      }
      case kValue: {
        const auto& wrapper = static_cast<const Wrapper&>(object);
        value(wrapper.inner);
        if (wrapper.companion()) value(*wrapper.companion());
        if (wrapper.interpreter->kind() == Interpreter::Kind::kReverse)
          reach(static_cast<const Recorded&>(wrapper).edge.node.get(), kNode, v);
        break;
      }
      case kNode: {
        const auto& node = static_cast<const Node&>(object);
        const auto follow = [&](const Node::Slot& slot) {
          reach(slot.edge.node.get(), kNode, v);
          reach(slot.packed.get(), kPacked, v);
          value(slot.saved);
        };
        std::for_each(node.inputs.begin(), node.inputs.end(), follow);
        std::for_each(node.outputs.begin(), node.outputs.end(), follow);
        for (const Node::Listener& entry : node.listeners)
          reach(entry.listener.get(), kListener, v);
        if (node.primitive == &kCall) reach(node.attrs.payload(), kCallable, v);
        break;
      }
      case kPacked: {
        const auto* unpack = unpack_of(static_cast<const PackedValue&>(object));
        if (const Unpacker* unpacker = unpack ? unpack->target<Unpacker>() : nullptr)
          reach(unpacker->pair.get(), kHeld, v);
        break;
      }
      case kListener: {
        const auto& listener = static_cast<const CotangentListener&>(object);
        if (const auto* slot = dynamic_cast<const GradSlot*>(&listener))
          reach(own_impl(slot->grad), kTensor, v);
        if (const auto* hook = dynamic_cast<const UserHook*>(&listener))
          reach(hook->slot(), kListener, v);
        reach(hook_table_of(listener), kHeld, v);
        break;
      }
      case kCallable: {
        const auto& callable = static_cast<const Callable&>(object);
        reach(example_of(callable), kCallable, v);
        const FunctionOfNode parts = function_of(&callable);
        reach(dynamic_cast<const HostedFunction*>(parts.function), kFunction, v);
        reach(dynamic_cast<const Held*>(parts.host), kHeld, v);
        for (const Tensor* tensor : parts.tensors) reach(own_impl(*tensor), kTensor, v);
        break;
      }
      case kFunction:
        reach(static_cast<const HostedFunction&>(object).application.get(), kHeld, v);
        break;
      case kHeld: break;
    }
  }

  // Marks the vertices that nothing else keeps alive, and that lead to such a Held.
  void keep_only_useful() {
    std::vector<std::size_t> waiting;
    for (std::size_t v = 0; v < vertices_.size(); ++v) {
      if (vertices_[v].object->use_count() != vertices_[v].parents.ssize()) waiting.push_back(v);
    }
    while (!waiting.empty()) {
      Vertex& vertex = vertices_[waiting.back()];
      waiting.pop_back();
      if (std::exchange(vertex.is_alive, true)) continue;
      for (std::size_t i = vertex.first_child; i < vertex.end_child; ++i)
        waiting.push_back(children_[i]);
    }
    for (std::size_t v = 0; v < vertices_.size(); ++v) {
      if (vertices_[v].kind == kHeld && !vertices_[v].is_alive) waiting.push_back(v);
    }
    while (!waiting.empty()) {
      const std::size_t v = waiting.back();
      waiting.pop_back();
      if (v == kNone || std::exchange(vertices_[v].is_useful, true)) continue;
      waiting.insert(waiting.end(), vertices_[v].parents.begin(), vertices_[v].parents.end());
    }
  }

  const PyTypeObject* const edge_type_ =
      reinterpret_cast<PyTypeObject*>(nb::type<autograd::GradFn>().ptr());
  std::vector<std::pair<PyObject*, std::size_t>> owners_;
  std::vector<Vertex> vertices_;
  std::vector<std::size_t> children_;
  std::unordered_map<const Object*, std::size_t> shared_;
};

void on_collection(const nb::str& phase, const nb::dict& info) {
  end_mirrors();
  if (held_count == 0 || !phase.equal(nb::str("start"))) return;
  const int oldest = nb::cast<int>(info["generation"]);
  static PyObject* const get_objects = package_attribute("gc", "get_objects");
  std::vector<nb::object> generations;
  for (int generation = 0; generation <= oldest; ++generation)
    generations.push_back(nb::handle(get_objects)(generation));
  Walk walk;
  for (const nb::object& objects : generations) {
    for (const nb::handle object : nb::borrow<nb::list>(objects)) walk.add_owner(object.ptr());
  }
  // Young collections are frequent and graphs can be long, so only a full one looks at every node.
  walk.expand(oldest == 2 ? SIZE_MAX : 128);
  walk.build_mirrors();
}

const Extension extension([](nb::module_&) {
  held_mirror_type = make_held_mirror_type();
  nb::module_::import_("gc").attr("callbacks").attr("append")(nb::cpp_function(on_collection));
});

}  // namespace

Held::Held(nb::handle object) : object_(object) { ++held_count; }
Held::~Held() { --held_count; }

Held* hook_table_of(const CotangentListener& listener) {
  if (const auto* hooks = dynamic_cast<const NodeHookTable*>(&listener)) return hooks->table.get();
  const auto* user = dynamic_cast<const UserHook*>(&listener);
  const HookTable* hooks = user ? user->hook->target<HookTable>() : nullptr;
  return hooks ? hooks->table.get() : nullptr;
}

int traverse_graph_of(PyObject* owner, visitproc visit, void* arg) {
  if (mirrors.empty()) return 0;
  if (const auto found = mirrors.find(owner); found != mirrors.end()) Py_VISIT(found->second);
  return 0;
}

}  // namespace taper::python
