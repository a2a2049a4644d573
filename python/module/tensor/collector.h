// The Python objects that a recorded graph holds, and what lets the collector see them.
#pragma once

#include "autograd/hooks.h"
#include "binding/nanobind.h"
#include "taper/autograd/function.h"
#include "transforms/node_hook.h"

namespace taper::python {

/// A Python object that a graph holds.
class Held final : public detail::Object {
 public:
  explicit Held(nb::handle object);
  ~Held() override;
  nb::handle get() const { return object_.get(); }

 private:
  Kept object_;
};

/// All of one tensor's Python hooks of one kind, as one callable.
struct HookTable {
  Tensor operator()(const Tensor& tensor) const { return nb::cast<Tensor>(table->get()(tensor)); }
  detail::Ref<Held> table;
};
/// A node's Python hooks, which are a `_NodeHooks` of taper/autograd/_nodes.py.
struct NodeHookTable final : detail::NodeHook {
  explicit NodeHookTable(nb::handle object) : table(detail::make_ref<Held>(object)) {}
  void before(detail::Values& cotangents) override;
  void after(detail::Values& terms, detail::Inputs cotangents) override;
  const detail::Ref<Held> table;
};
/// Null unless the listener is one of those two.
Held* hook_table_of(const detail::CotangentListener& listener);

/// Gives back a saved tensor, from a tuple of the unpack hook and what the pack hook returned.
struct Unpacker {
  Tensor operator()() const {
    return from_python<Tensor>(pair->get()[0](pair->get()[1]).ptr(), "unpack_hook");
  }
  detail::Ref<Held> pair;
};

/// A Function whose methods are a Python object's.
struct HostedFunction : detail::UserFunction {
  explicit HostedFunction(nb::handle object) : application(detail::make_ref<Held>(object)) {}
  const detail::Ref<Held> application;
};

/// The part of a Tensor's or an edge's `tp_traverse` that leads into its graph.
int traverse_graph_of(PyObject* owner, visitproc visit, void* arg);

}  // namespace taper::python
