#include "graph/trace/tracer.h"

#include <algorithm>
#include <cstring>

#include "core/size_expression.h"
#include "primitives/check.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "transforms/call.h"
#include "transforms/scope.h"

namespace taper::detail {
namespace {

template <class Origin>
struct Annotation final : Object {
  Annotation(Ref<Object> mark, Origin origin) : mark(std::move(mark)), origin(std::move(origin)) {}

  Ref<Object> mark;
  Origin origin;
};

bool is_laid_out_as(const Layout& a, const Layout& b) {
  return known_equal(a.strides, b.strides) && known_equal(a.offset, b.offset);
}

std::size_t hash_of_view(const Value& value) {
  auto hash = reinterpret_cast<std::size_t>(value.storage().get());
  const auto add = [&](const Size& size) {
    hash = hash * 1'000'003 + (size.is_symbolic() ? 0 : size.concrete());
  };
  add(value.layout().offset);
  for (const Size& size : value.shape()) add(size);
  return hash;
}

}  // namespace

Ref<const ViewStep> steps_between(const Layout& whole, const Layout& view) {
  Ref<const ViewStep> last;
  const auto add = [&](const Primitive& primitive, Attrs attrs) {
    last = make_ref<ViewStep>(last, primitive, std::move(attrs));
  };
  add(prim::kPermute, prim::AxesAttrs{stride_order(whole.shape, whole.strides)});
  add(prim::kReshape, prim::ShapeAttrs{{numel(whole.shape)}});
  const Size count = numel(whole.shape);
  Size first = whole.offset;
  if (view.dtype != whole.dtype && to_real(whole.dtype) == view.dtype) {
    add(prim::kBitcast, prim::DTypeAttrs{view.dtype});
    add(prim::kReshape, prim::ShapeAttrs{{count * 2}});
    first *= 2;
  } else if (view.dtype != whole.dtype && to_real(view.dtype) == whole.dtype) {
    add(prim::kSlice, prim::Window{{0}, {count / 2, 2}, {{0, 0, 2}, {1, 0, 1}}});
    add(prim::kBitcast, prim::DTypeAttrs{view.dtype});
    first = first / 2;
  } else if (view.dtype != whole.dtype) {
    if (itemsize(view.dtype) != itemsize(whole.dtype) || is_complex(view.dtype) ||
        is_complex(whole.dtype)) {
      fail<NotImplementedError>("capture", "cannot follow a view of ", whole.dtype, " memory as ",
                                view.dtype);
    }
    add(prim::kBitcast, prim::DTypeAttrs{view.dtype});
  }
  prim::Window window{{view.offset - first}, {}, {}};
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    window.add_axis(view.shape[axis], 0, view.strides[axis].concrete());
  }
  add(prim::kSlice, window);
  return last;
}

Tracer::Tracer() : no_storage_(make_ref<Storage>(0)) { mark_ = make_ref<Mark>(no_storage_); }

Tracer::Origin* Tracer::known_origin(const Value& value) const {
  auto* annotation = dynamic_cast<Annotation<Origin>*>(value.impl()->annotation.get());
  return annotation && annotation->mark == mark_ ? &annotation->origin : nullptr;
}

Value Tracer::annotated(Value value, Origin origin) const {
  value.impl()->annotation = make_ref<Annotation<Origin>>(mark_, std::move(origin));
  return value;
}

Value Tracer::pure(int id) const {
  return annotated(Value(graph_.values[id], no_storage_), {.id = id});
}

int Tracer::add_value(Layout layout, int base) {
  const int id = graph_.add_value(std::move(layout));
  bases_.push_back(base < 0 ? id : bases_[base]);
  return id;
}

int Tracer::add_root(const Value& value, bool is_hidden) {
  const int root = static_cast<int>(roots_.size());
  const int id = add_value(value.layout());
  roots_.push_back({.whole = Value(value.layout(), value.storage()),
                    .id = id,
                    .input = static_cast<int>(graph_.inputs.size()),
                    .is_hidden = is_hidden});
  graph_.inputs.push_back(id);
  input_roots_.push_back(root);
  if (is_hidden) hidden_roots_.emplace(hash_of_view(value), root);
  if (indexed_inputs_ == 0) return root;
  for (const int other : overlapping_inputs(root)) {
    if (roots_[other].is_written) copy_overlap(other, root);
  }
  return root;
}

int Tracer::add_literal(const Value& value) {
  uint64_t bits[2] = {};
  std::memcpy(bits, value.bytes(), itemsize(value.dtype()));
  const auto [entry, is_new] = literals_.try_emplace({value.dtype(), bits[0], bits[1]}, 0);
  if (is_new) {
    entry->second = add_value(value.layout());
    graph_.constants.push_back({entry->second, value});
  }
  return entry->second;
}

Value Tracer::input(const Value& value) {
  const int root = add_root(value, false);
  Value proxy = annotated(Value(value.layout(), value.storage()), {.root = root, .version = -1});
  if (is_symbolic(value.layout())) symbolic_.push_back(proxy);
  return proxy;
}

// Values from outside are never annotated, because other threads may be using them.
Tracer::Origin Tracer::locate(const Value& value) {
  if (const Origin* origin = known_origin(value)) return *origin;
  if (value.is_literal()) return {.id = add_literal(value)};
  if (is_pending(value)) {
    auto root = static_cast<int>(roots_.size()) - 1;
    while (roots_[root].whole.storage() != value.storage()) --root;
    const Value& whole = roots_[root].whole;
    if (whole.is_same_view(value)) return {.root = root, .version = -1};
    return {.root = root, .view = steps_between(whole.layout(), value.layout()), .version = -1};
  }
  if (const Value whole = whole_of(value); whole && !whole.is_same_view(value))
    return locate_in(whole, value);
  const auto [first, last] = hidden_roots_.equal_range(hash_of_view(value));
  for (auto entry = first; entry != last; ++entry) {
    const Value& whole = roots_[entry->second].whole;
    if (whole.is_same_view(value) && whole.device() == value.device()) {
      return {.root = entry->second, .version = -1};
    }
  }
  return {.root = add_root(value, true), .version = -1};
}

// A view that an earlier trace of this tracer made still has its steps.
Tracer::Origin Tracer::locate_in(const Value& whole, const Value& view) {
  const auto* old = dynamic_cast<Annotation<Origin>*>(view.impl()->annotation.get());
  const bool has_steps = old && static_cast<const Mark&>(*old->mark).tracer == no_storage_;
  return {.root = locate(whole).root,
          .view = has_steps ? old->origin.view : steps_between(whole.layout(), view.layout()),
          .version = -1};
}

int Tracer::root_of(const Value& value) { return locate(value).root; }

bool Tracer::is_no_grad() const {
  return !is_device_ && thread_state().recording_floor > kEagerTapeLevel;
}

GraphNode Tracer::node_for(const Primitive& primitive, const Attrs& attrs) const {
  return {.primitive = &primitive,
          .attrs = attrs,
          .no_grad = is_no_grad(),
          .origin = thread_state().operator_name};
}

int Tracer::id_of(const Value& value) {
  Origin* known = known_origin(value);
  Origin located;
  if (!known) located = locate(value);
  Origin& origin = known ? *known : located;
  if (origin.root < 0) return origin.id;
  if (const Root& root = roots_[origin.root];
      root.history >= 0 && (root.history_has_tangent || !is_no_grad())) {
    restore_history(origin.root);
  }
  if (origin.version == roots_[origin.root].version) return origin.id;
  origin.version = roots_[origin.root].version;
  origin.id = roots_[origin.root].id;
  if (origin.view) {
    ThreadState& state = thread_state();
    const ScopedValue here(state.mode, this);
    const ScopedValue floor(state.recording_floor, origin.no_grad ? kNoLevel : 0);
    const int base = origin.id;
    origin.id = id_of(derive(origin.view.get(), pure(base)));
    bases_[origin.id] = bases_[base];
  }
  return origin.id;
}

Values Tracer::process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  if (&primitive == &kCall) return record_call(inputs, attrs);
  if (&primitive == &prim::kWrite) {
    execute_without_data(primitive, inputs, attrs);
    record_write(inputs[0], inputs[1]);
    return {};
  }
  if (&primitive == &prim::kBindSize) {
    // Its shape rule would read an outside count, whose memory lacks the writes made here.
    const Value count = pure(id_of(inputs[0]));
    Values outputs = record(primitive, {&count, 1}, attrs);
    if (is_device_) assume_nothing_about(outputs[0].size(0));
    return outputs;
  }
  if (!attrs.is_symbolic()) return record(primitive, inputs, attrs);
  return record(primitive, inputs, attrs.map_symbolic_sizes(simplified));
}

Values Tracer::record(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  OutputSpecs specs;
  primitive.infer(inputs, attrs, specs);
  GraphNode node = node_for(primitive, attrs);
  if (primitive.higher_order()) node.bodies = primitive.higher_order()->bodies(attrs);
  // After a write, the graph's value may have other strides than the one that the program sees.
  bool strides_differ = false;
  for (const Value& input : inputs) {
    node.inputs.push_back(id_of(input));
    strides_differ |= !is_laid_out_as(graph_.values[node.inputs.back()], input.layout());
  }
  OutputSpecs pure_specs;
  if (strides_differ) {
    Values operands;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      operands.push_back(inputs[i].is_literal() ? inputs[i] : pure(node.inputs[i]));
    }
    primitive.infer(operands, attrs, pure_specs);
  }
  const OutputSpecs& in_graph = strides_differ ? pure_specs : specs;
  SmallVector<int, 4> aliases;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    aliases.push_back(specs.alias(i));
    const int viewed = std::max(specs.alias(i), in_graph.alias(i));
    node.outputs.push_back(add_value(in_graph[i], viewed < 0 ? -1 : node.inputs[viewed]));
  }
  Values outputs = specs.take(inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (is_symbolic(outputs[i].layout())) {
      inspect(outputs[i].impl()->layout);
      symbolic_.push_back(outputs[i]);
    }
    if (aliases[i] < 0) {
      adopt_output(outputs[i], node.outputs[i], strides_differ);
      continue;
    }
    Origin origin = locate(inputs[aliases[i]]);
    origin.id = node.outputs[i];
    if (origin.root >= 0) {
      origin.view = followed_by(std::move(origin.view), primitive, attrs);
      origin.version = roots_[origin.root].version;
      origin.no_grad |= node.no_grad;
    }
    annotated(outputs[i], std::move(origin));
  }
  graph_.nodes.push_back(std::move(node));
  return outputs;
}

void Tracer::adopt_output(const Value& output, int id, bool is_borrowed) {
  auto storage = make_ref<Storage>(output.numel() * itemsize(output.dtype()));
  storage->annotation = mark_;
  output.impl()->storage = storage;
  annotated(output, {.root = static_cast<int>(roots_.size()), .id = id});
  roots_.push_back(
      {.whole = Value(output.layout(), std::move(storage)), .id = id, .is_borrowed = is_borrowed});
}

Values Tracer::record_call(Inputs inputs, const Attrs& attrs) {
  GraphNode node = node_for(kCall, attrs);
  for (const Value& input : inputs) node.inputs.push_back(id_of(input));
  const std::size_t start = graph_.nodes.size();
  const auto first_root = static_cast<int>(roots_.size());
  struct Before {
    int root, id, history;
  };
  SmallVector<Before, 3> operands;
  for (const Value& input : inputs) {
    if (const int root = root_of(input); root >= 0 && is_inexact(input.dtype()))
      operands.push_back({root, roots_[root].id, roots_[root].history});
  }
  Values outputs;
  {
    const ScopedValue here(thread_state().mode, this);
    outputs = attrs.as<Callable>().body(inputs);
  }
  for (const Value& output : outputs) {
    // The caller will report a transformed value that the body captured.
    if (!without_closed_wrappers(output).is_plain()) return outputs;
  }
  // The call's own rule replaces whatever history its body's writes left.
  for (auto root = roots_.begin() + first_root; root != roots_.end(); ++root) root->history = -1;
  for (const Value& output : outputs) node.inputs.push_back(id_of(output.innermost()));
  // No transform sees the body, so an operand that it wrote to keeps both of its derivatives.
  for (const Before& before : operands) {
    Root& root = roots_[before.root];
    if (root.id == before.id) continue;
    root.history = before.history >= 0 ? before.history : before.id;
    root.history_has_tangent = true;
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Value result = outputs[i].innermost();
    const int inner = node.inputs[inputs.size() + i];
    Origin origin = locate(result);
    origin.id = add_value(graph_.values[inner], inner);
    if (origin.root >= 0) {
      Root& root = roots_[origin.root];
      origin.version = root.version;
      if (origin.root >= first_root && root.input < 0 && root.id == inner) root.id = origin.id;
      if (origin.root >= first_root) origin.no_grad = node.no_grad;
    }
    node.outputs.push_back(origin.id);
    outputs[i] = annotated(Value(result.layout(), result.storage()), std::move(origin));
    if (is_symbolic(result.layout())) symbolic_.push_back(outputs[i]);
  }
  call_starts_[graph_.nodes.size()] = start;
  graph_.nodes.push_back(std::move(node));
  return outputs;
}

Value Tracer::read(const Value& value) {
  if (value.is_literal()) return value;
  const char* op = thread_state().operator_name;
  fail(op ? op : "capture", "cannot read the elements of a tensor (", value.type(), ") while a ",
       "graph is captured. Use where() in place of a branch on data");
}

void Tracer::guard(const SizeCondition& condition) { guards_.push_back(condition); }

void Tracer::defer(const SizeCondition& condition, const std::string& op) {
  // The error may come up in a later operator, which then puts its own name first.
  add_size_check(condition, op,
                 condition.kind == SizeCondition::kEqual
                     ? text("sizes that depend on data must be equal in ", op, ", and are {}")
                     : text("a size that depends on data is out of range in ", op, ": {}"));
}

void Tracer::add_size_check(const SizeCondition& condition, const std::string& op,
                            const std::string& reason) {
  const SizeCondition simple{condition.kind, simplified(condition.left),
                             simplified(condition.right)};
  graph_.nodes.push_back(
      {&prim::kCheck, prim::CheckAttrs{ErrorKind::kRuntime, op, reason, simple}});
}

}  // namespace taper::detail
