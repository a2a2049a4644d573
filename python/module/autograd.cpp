// Function, hooks, grad_fn and forward_ad, and what lets the collector see through a graph.
#include <unordered_map>

#include "autograd/function.h"
#include "autograd/hooks.h"
#include "bind.h"
#include "nanobind.h"
#include "taper/autograd/forward_ad.h"

namespace taper::python {
namespace {

using namespace detail;
using autograd::Context;
using autograd::GradFn;
using X = const Tensor&;

// A Python object that the graph holds, and that the collector may take away.
struct Held final : Object {
  explicit Held(nb::handle held) : object(std::in_place, held) {}
  nb::handle get() const { return object ? object->get() : Py_None; }
  std::optional<Kept> object;
};

nb::list as_list(const std::vector<bool>& flags) {
  nb::list list;
  for (const bool flag : flags) list.append(flag);
  return list;
}

// Forwards to an _Application of taper/autograd/function.py.
class PythonFunction final : public UserFunction {
 public:
  PythonFunction(nb::handle application, std::string name)
      : application(make_ref<Held>(application)), name_(std::move(name)) {}

  std::string name() const override { return name_; }
  Tensors forward(Context& ctx, const Tensors& inputs) const override {
    const nb::object result =
        method("forward")(inputs, as_list(ctx._record.needs), ctx._record.is_eager);
    take(result[0], ctx);
    return nb::cast<Tensors>(result[1]);
  }
  void setup_context(Context& ctx, const Tensors& inputs, const Tensors& outputs) const override {
    take(method("setup_context")(inputs, as_list(ctx._record.needs), outputs), ctx);
  }
  Tensors backward(Context& ctx, const Tensors& grads) const override {
    return run_rule("backward", ctx, grads);
  }
  Tensors jvp(Context& ctx, const Tensors& tangents) const override {
    return run_rule("jvp", ctx, tangents);
  }
  Tensors vmap(const autograd::VmapInfo& info, const Tensors& inputs) const override {
    return nb::cast<Tensors>(method("vmap")(inputs, as_list(info.mapped), info.batch_size,
                                            static_cast<int>(info.randomness)));
  }

  const Ref<Held> application;

 private:
  nb::object method(const char* name) const { return application->get().attr(name); }

  static void take(const nb::object& marks, Context& ctx) {
    FunctionRecord& record = ctx._record;
    record.host = make_ref<Held>(nb::object(marks[0]));
    record.materialize_grads = nb::cast<bool>(marks[1]);
    std::size_t next = 2;
    for (Tensors* list : {&record.for_backward, &record.for_forward, &record.dirty,
                          &record.non_differentiable, &record.attributes}) {
      *list = nb::cast<Tensors>(marks[next++]);
    }
  }

  Tensors run_rule(const char* rule, const Context& ctx, const Tensors& derivatives) const {
    const FunctionRecord& record = ctx._record;
    return nb::cast<Tensors>(method(rule)(static_cast<Held&>(*record.host).get(),
                                          record.for_backward, record.attributes,
                                          as_list(record.needs), derivatives));
  }

  std::string name_;
};

// All of one tensor's Python hooks of one kind, as one callable.
struct HookTable {
  Tensor operator()(X tensor) const { return nb::cast<Tensor>(table->get()(tensor)); }
  Ref<Held> table;
};

Held* hook_table_of(const Node::Listener& entry) {
  const auto* user = dynamic_cast<const UserHook*>(entry.listener.get());
  const HookTable* hooks = user ? user->hook->target<HookTable>() : nullptr;
  return hooks ? hooks->table.get() : nullptr;
}

// The tensor's table, which is `spare` if it had none.
Owned hook_table(X tensor, bool after_accumulation, PyObject* spare) {
  const Edge& edge = gradient_edge(tensor, "register_hook");
  for (const Node::Listener& entry : edge.node->listeners) {
    const Held* table = hook_table_of(entry);
    if (table && entry.index == edge.index && entry.listener->is_sink() == after_accumulation) {
      return Owned(Py_NewRef(table->get().ptr()));
    }
  }
  add_hook(tensor, HookTable{make_ref<Held>(spare)}, after_accumulation);
  return Owned(Py_NewRef(spare));
}

// Young collections are frequent and graphs can be long, so only a full one looks at every node.
bool is_full_collection = false;

// Visits the Python objects that only this tensor keeps alive.
template <class Visit>
int visit_held(X tensor, const Visit& visit) {
  const std::size_t most_nodes = is_full_collection ? SIZE_MAX : 64;
  const TensorImpl& impl = *own_impl(tensor);
  if (impl.value.is_plain() || impl.use_count() != 1) return 0;
  SmallVector<const Node*, 8> nodes;
  std::unordered_map<const Node*, int32_t> edges_met;
  const auto reach = [&](const Edge& edge) {
    const Node* node = edge.node.get();
    if (!node || nodes.size() >= most_nodes) return;
    if (node->use_count() == 1 || ++edges_met[node] == node->use_count()) nodes.push_back(node);
  };
  for (const Value* at = &impl.value; !at->is_plain() && at->impl()->use_count() == 1;
       at = &at->wrapper()->inner) {
    if (const Recorded* recorded = as_recorded(*at)) reach(recorded->edge);
  }
  SmallVector<Held*, 8> found;
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows while it is walked.
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const Node::Listener& entry : nodes[i]->listeners) {
      if (entry.listener->use_count() == 1) found.push_back(hook_table_of(entry));
    }
    const FunctionOfNode parts = function_of(*nodes[i]);
    if (const auto* function = dynamic_cast<const PythonFunction*>(parts.function);
        function && parts.is_exclusive) {
      found.push_back(function->application.get());
      found.push_back(static_cast<Held*>(parts.host));
    }
    for (const Node::Slot& input : nodes[i]->inputs) reach(input.edge);
  }
  for (Held* held : found) {
    if (const int stop = held && held->use_count() == 1 ? visit(*held) : 0) return stop;
  }
  return 0;
}

void install_collector_hooks() {
  const nb::object watch = nb::cpp_function([](const nb::str& phase, const nb::dict& info) {
    is_full_collection = phase.equal(nb::str("start")) && nb::cast<int>(info["generation"]) == 2;
  });
  nb::module_::import_("gc").attr("callbacks").attr("append")(watch);
  collector_hooks.traverse = [](X tensor, visitproc visit, void* argument) {
    return visit_held(tensor, [&](const Held& held) { return visit(held.get().ptr(), argument); });
  };
  collector_hooks.clear = [](X tensor) {
    // Releasing an object runs arbitrary code, which must wait until the walk has ended.
    std::vector<Ref<Held>> all;
    visit_held(tensor, [&](Held& held) {
      all.push_back(Ref<Held>::share(&held));
      return 0;
    });
    for (const Ref<Held>& held : all) held->object.reset();
  };
}

nb::object as_object(GradFn node) { return node ? nb::cast(std::move(node)) : nb::none(); }

const Bindings bindings([] {
  def("internal._is_plain_eager", "", is_plain_eager);
  def("internal._hook_table", "input, after_accumulation, spare", hook_table);
  def("internal._make_dual", "primal, tangent", autograd::forward_ad::make_dual);
  def("internal._unpack_dual", "input", autograd::forward_ad::unpack_dual);
  /// Which output of its `grad_fn` it is.
  def("property.output_nr", "input", [](X x) { return autograd::grad_fn(x).output_nr(); });
});

const Extension extension([](nb::module_& module) {
  install_collector_hooks();
  module.def("_apply_function", [](nb::handle application, const nb::str& name, bool has_backward,
                                   bool has_jvp, bool has_vmap, const Tensors& inputs) {
    auto function = make_ref<PythonFunction>(application, name.c_str());
    function->has_backward = has_backward;
    function->has_jvp = has_jvp;
    function->has_vmap = has_vmap;
    return apply_function(std::move(function), inputs);
  });

  using Level = std::optional<autograd::forward_ad::DualLevel>;
  struct OpenLevel {
    Level level{std::in_place};
  };
  nb::class_<OpenLevel>(module, "_DualLevel").def(nb::init<>()).def("close", [](OpenLevel& self) {
    self.level.reset();
  });

  module.def("_grad_fn", [](X tensor) { return as_object(autograd::grad_fn(tensor)); });
  nb::class_<GradFn>(module, "_Edge")
      .def("name", [](const GradFn& self) { return nb::str(self.name().c_str()); })
      .def("output_nr", &GradFn::output_nr)
      .def("variable", &GradFn::variable)
      .def("sequence", [](const GradFn& self) { return self._node().sequence; })
      .def("context",
           [](const GradFn& self) {
             const auto* host = dynamic_cast<const Held*>(function_of(self._node()).host);
             return host ? nb::borrow(host->get()) : nb::none();
           })
      .def("next", [](const GradFn& self) {
        nb::list next;
        for (const GradFn& edge : self.next_functions()) next.append(as_object(edge));
        return next;
      });
});

}  // namespace
}  // namespace taper::python
