// Function, hooks, grad_fn and forward_ad.
#include "autograd/function.h"
#include "autograd/hooks.h"
#include "binding/bind.h"
#include "primitives/create.h"
#include "primitives/layout.h"
#include "taper/autograd/forward_ad.h"
#include "tensor/collector.h"

namespace taper::python {
namespace {

using namespace detail;
using autograd::Context;
using autograd::GradFn;
using X = const Tensor&;

nb::list as_list(const std::vector<bool>& flags) {
  nb::list list;
  for (const bool flag : flags) list.append(flag);
  return list;
}

// Forwards to an _Application of taper/autograd/function.py.
class PythonFunction final : public HostedFunction {
 public:
  PythonFunction(nb::handle application, std::string name)
      : HostedFunction(application), name_(std::move(name)) {}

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

// The tensor's table, which is `spare` if it had none.
Owned hook_table(X tensor, bool after_accumulation, PyObject* spare) {
  const Edge& edge = gradient_edge(tensor, "register_hook");
  for (const Node::Listener& entry : edge.node->listeners) {
    const Held* table = hook_table_of(*entry.listener);
    if (dynamic_cast<const NodeHook*>(entry.listener.get())) continue;
    if (table && entry.index == edge.index && entry.listener->is_sink() == after_accumulation) {
      return Owned(Py_NewRef(table->get().ptr()));
    }
  }
  add_hook(tensor, HookTable{make_ref<Held>(spare)}, after_accumulation);
  return Owned(Py_NewRef(spare));
}

Ref<Node> node_of(const GradFn& edge) { return Ref<Node>::share(const_cast<Node*>(&edge._node())); }

// The node's table, which is `spare` if it had none.
nb::object node_hook_table(const GradFn& edge, nb::handle spare) {
  const Ref<Node> node = node_of(edge);
  for (const Node::Listener& entry : node->listeners) {
    if (const auto* hooks = dynamic_cast<const NodeHookTable*>(entry.listener.get()))
      return nb::borrow(hooks->table->get());
  }
  node->listeners.push_back({0, make_ref<NodeHookTable>(spare)});
  return nb::borrow(spare);
}

// Zeros with the type and the history of one of a node's outputs.
Tensor stand_in(const GradFn& edge, int output) {
  const Ref<Node> node = node_of(edge);
  if (output < 0 || output >= std::ssize(node->outputs))
    fail<ValueError>("GradientEdge", *node, " has no output ", output);
  return wrap(
      Value(make_ref<Recorded>(prim::zeros(node->outputs[output].type), Edge{node, output})));
}

// The table has checked that the list is as long as before.
void take_back(const nb::object& tensors, Values& values) {
  const auto given = nb::cast<Tensors>(tensors);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = given.at(i).defined() ? value_of(given[i]) : Value();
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
  module.def("_gradient_edge", [](X tensor) {
    const Edge& edge = gradient_edge(tensor, "get_gradient_edge");
    return GradFn(edge.node, edge.index);
  });
  module.def("_current_pass", current_pass);
  module.def("_after_this_pass", [](const nb::callable& callback) {
    after_this_pass([kept = Kept(callback)] { kept.get()(); });
  });
  static const PyType_Slot edge_slots[] = {
      {Py_tp_traverse, reinterpret_cast<void*>(+[](PyObject* self, visitproc visit, void* arg) {
         Py_VISIT(Py_TYPE(self));
         return traverse_graph_of(self, visit, arg);
       })},
      {}};
  nb::class_<GradFn>(module, "_Edge", nb::type_slots(edge_slots))
      .def("name", [](const GradFn& self) { return nb::str(self.name().c_str()); })
      .def("output_nr", &GradFn::output_nr)
      .def("variable", &GradFn::variable)
      .def("hook_table", node_hook_table)
      .def("stand_in", stand_in)
      .def("saved_tensors", [](const GradFn& self) { return saved_tensors_of(node_of(self)); })
      .def("sequence", [](const GradFn& self) { return self._node().sequence; })
      .def("context",
           [](const GradFn& self) {
             const auto* host =
                 dynamic_cast<const Held*>(function_of(self._node().attrs.payload()).host);
             return host ? nb::borrow(host->get()) : nb::none();
           })
      .def("next", [](const GradFn& self) {
        nb::list next;
        for (const GradFn& edge : self.next_functions()) next.append(as_object(edge));
        return next;
      });
});

}  // namespace

void NodeHookTable::before(Values& cotangents) {
  take_back(table->get().attr("before")(wrap_all(cotangents)), cotangents);
}

void NodeHookTable::after(Values& terms, Inputs cotangents) {
  take_back(table->get().attr("after")(wrap_all(terms), wrap_all(cotangents)), terms);
}

}  // namespace taper::python
