#include "dispatch/dispatch.h"

#include "core/thread_state.h"
#include "dispatch/bools.h"
#include "dispatch/deferral.h"
#include "dispatch/primitive_observer.h"
#include "profiler/span.h"

namespace taper::detail {

constinit DispatchPrimitives dispatch_primitives;
constinit DeferralHooks deferral_hooks;

namespace {

constinit Backend* backends[kDeviceTypeCount] = {};

// Below this many bytes, letting other Python threads run costs more than it gives.
constexpr int64_t kLongWorkBytes = 1 << 17;

bool is_long_work(Inputs inputs) {
  for (const Value& value : inputs) {
    if (value.storage()->nbytes.lower() < kLongWorkBytes) continue;
    if (value.numel().lower() * itemsize(value.dtype()) >= kLongWorkBytes) return true;
  }
  return false;
}

Values bind_without_closed_wrappers(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  Values open;
  for (const Value& input : inputs) open.push_back(without_closed_wrappers(input));
  return bind(primitive, open, attrs);
}

Values run_mode(ThreadState& state, const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  Mode* mode = state.mode;
  if (&primitive == dispatch_primitives.call && !mode->keeps_calls()) {
    return dispatch_primitives.run_call(inputs, attrs);
  }
  const ScopedValue outside(state.mode, mode->parent);
  return mode->process(primitive, inputs, attrs);
}

[[gnu::noinline]] Values run_observed(const Primitive& primitive, Inputs inputs,
                                      const Attrs& attrs) {
  const Values held(inputs.begin(), inputs.end());
  ThreadState& state = thread_state();
  Values outputs =
      state.mode ? run_mode(state, primitive, held, attrs) : execute(primitive, held, attrs);
  const bool is_write = primitive.writes_first_input();
  thread_state().primitive_observer->after_primitive(primitive, held,
                                                     is_write ? Inputs(held).first(1) : outputs);
  return outputs;
}

bool can_update_in_place(const Primitive& primitive, Inputs inputs) {
  return !inputs.empty() && inputs[0].storage()->donated && primitive.updates_first_input() &&
         !may_overlap_itself(inputs[0].shape(), inputs[0].strides());
}

Values update_in_place(Backend& backend, const Primitive& primitive, Inputs inputs,
                       const Attrs& attrs) {
  Values apart(inputs.begin(), inputs.end());
  for (std::size_t i = 1; i < apart.size(); ++i) {
    if (apart[i].storage() != inputs[0].storage()) continue;
    apart[i] = execute(*dispatch_primitives.copy, inputs.subspan(i, 1), kNoAttrs)[0];
  }
  Values outputs{inputs[0]};
  if (outputs[0].numel().is(0)) return outputs;
  const LongWork long_work(is_long_work(inputs.subspan(1)));
  backend.run({apart, attrs, outputs, &primitive});
  ++inputs[0].storage()->version;
  return outputs;
}

// Elements that do not exist must not seem to reach a real tensor.
void check_needs_no_data(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  if (&primitive == dispatch_primitives.transfer && inputs[0].device().type == DeviceType::kMeta &&
      attrs.device().type != DeviceType::kMeta) {
    fail<NotImplementedError>("to", "cannot copy a meta tensor to ", attrs.device(),
                              ": it has no data. ", "For a module, use to_empty()");
  }
  if (primitive.writes_first_input() && inputs[0].has_data()) {
    fail("write", "cannot store a fake tensor (", inputs[1].type(), ") in a real one");
  }
}

// Where a kernel only moves the bools of its first input, which may be far larger than the work,
// the result is put right instead.
[[gnu::noinline]] Values execute_on_any_bytes(Backend& backend, const Primitive& primitive,
                                              Inputs inputs, const Attrs& attrs) {
  OutputSpecs specs;
  primitive.infer(inputs, attrs, specs);
  if (specs.size() == 1 && specs.alias(0) >= 0) return backend.execute(primitive, inputs, attrs);
  const bool gathers = primitive.selects() && may_hold_any_byte(inputs[0]);
  const bool keeps_first =
      gathers || primitive.writes_first_input() || can_update_in_place(primitive, inputs);
  Values checked(inputs.begin(), inputs.end());
  for (std::size_t i = keeps_first ? 1 : 0; i < checked.size(); ++i)
    checked[i] = with_zeros_and_ones(checked[i]);
  Values outputs = backend.execute(primitive, checked, attrs);
  if (gathers && outputs[0].device().is_cpu()) make_zeros_and_ones(outputs[0]);
  return outputs;
}

Values execute_now(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  if (&primitive == dispatch_primitives.call) return dispatch_primitives.run_call(inputs, attrs);
  Device device = attrs.device();
  bool has_data = true;
  bool has_any_bytes = false;
  for (const Value& input : inputs) {
    if (!input.device().is_cpu() && !device.defers()) device = input.device();
    // Another thread's flush may be filling a deferred value.
    has_data = has_data && (device.defers() || input.has_data());
    has_any_bytes = has_any_bytes || may_hold_any_byte(input);
  }
  if (device.type == DeviceType::kMeta || attrs.device().type == DeviceType::kMeta ||
      (!has_data && !device.defers())) {
    check_needs_no_data(primitive, inputs, attrs);
    return execute_without_data(primitive, inputs, attrs);
  }
  if (has_any_bytes) [[unlikely]]
    return execute_on_any_bytes(backend_for(device), primitive, inputs, attrs);
  return backend_for(device).execute(primitive, inputs, attrs);
}

[[gnu::noinline]] Values execute_after_deferred(const Primitive& primitive, Inputs inputs,
                                                const Attrs& attrs) {
  // Other threads run meanwhile, and may give the tensors that lent the inputs new values.
  const Values held(inputs.begin(), inputs.end());
  deferral_hooks.materialize_operands(primitive, held);
  return execute_now(primitive, held, attrs);
}

}  // namespace

Backend& backend_for(Device device) {
  Backend* backend = backends[static_cast<int>(device.type)];
  if (!backend) fail("device", "this build of taper has no backend for ", device);
  return *backend;
}

Backend* install_backend(DeviceType type, Backend* backend) {
  return std::exchange(backends[static_cast<int>(type)], backend);
}

Value Mode::read(const Value& value) { return detail::read(value, "read"); }

ModeScope::ModeScope(Mode& mode) : previous_(thread_state().mode) {
  // A tracer takes a value without data for one of its own, or for a fake.
  if (previous_ && previous_ == thread_state().deferring_mode) deferral_hooks.materialize_all();
  mode.parent = previous_;
  thread_state().mode = &mode;
}

ModeScope::~ModeScope() { thread_state().mode = previous_; }

Values Bind::operator()(const Primitive& primitive, Inputs inputs, const Attrs& attrs) const {
  const Value* highest = nullptr;
  int64_t level = 0;
  for (const Value& input : inputs) {
    if (input.level() > level) {
      level = input.level();
      highest = &input;
    }
  }
  if (highest) {
    Interpreter& interpreter = *highest->wrapper()->interpreter;
    if (!interpreter.is_open()) return bind_without_closed_wrappers(primitive, inputs, attrs);
    if (const HigherOrder* control = primitive.higher_order()) [[unlikely]]
      return control->under(interpreter, inputs, attrs);
    return interpreter.process(primitive, inputs, attrs);
  }
  if (thread_state().primitive_observer) [[unlikely]]
    return run_observed(primitive, inputs, attrs);
  ThreadState& state = thread_state();
  return state.mode ? run_mode(state, primitive, inputs, attrs) : execute(primitive, inputs, attrs);
}

Value bind_one(const Primitive& primitive, std::initializer_list<Value> inputs,
               const Attrs& attrs) {
  return std::move(bind(primitive, {inputs.begin(), inputs.size()}, attrs)[0]);
}

Values execute(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  if (is_any_call_deferred()) [[unlikely]]
    return execute_after_deferred(primitive, inputs, attrs);
  return execute_now(primitive, inputs, attrs);
}

Values execute_without_data(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  OutputSpecs specs;
  primitive.infer(inputs, attrs, specs);
  Values outputs = specs.take(inputs);
  for (const Value& output : outputs) {
    if (output.storage()) continue;
    output.impl()->storage = make_ref<Storage>(output.numel() * itemsize(output.dtype()));
  }
  return outputs;
}

Values Backend::execute(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  // A history that outlives its trace still has the trace's symbols, and kernels need numbers.
  if (attrs.is_symbolic()) [[unlikely]] {
    const auto plain = [](const Size& size) { return size.concrete(); };
    return Backend::execute(primitive, inputs, attrs.map_symbolic_sizes(plain));
  }
  Span span;
  if (is_profiling()) [[unlikely]]
    span.open_kernel(primitive.name(), inputs);
  OutputSpecs specs;
  primitive.infer(inputs, attrs, specs);
  if (can_update_in_place(primitive, inputs))
    return update_in_place(*this, primitive, inputs, attrs);
  Values outputs = specs.take(inputs);
  bool has_work = outputs.empty();
  bool is_long = false;
  for (const Value& output : outputs) {
    if (output.storage()) continue;
    const int64_t bytes = (output.numel() * itemsize(output.dtype())).concrete();
    output.impl()->storage = backend_for(output.device()).allocate(bytes, output.device());
    is_long = is_long || bytes >= kLongWorkBytes;
    has_work = has_work || bytes > 0;
  }
  if (is_profiling()) [[unlikely]]
    count_work({.flops = flops_of(primitive, inputs, attrs, outputs)});
  if (has_work && primitive.higher_order()) [[unlikely]] {
    primitive.higher_order()->run(Values(inputs.begin(), inputs.end()), attrs, outputs);
  } else if (has_work && (is_long || is_long_work(inputs))) {
    // Meanwhile another thread may give a tensor that the inputs are borrowed from a new value.
    const Values held(inputs.begin(), inputs.end());
    const LongWork long_work;
    run({held, attrs, outputs, &primitive});
  } else if (has_work) {
    run({inputs, attrs, outputs, &primitive});
  }
  return outputs;
}

bool try_execute_in_place(const Primitive& primitive, Inputs inputs) {
  const Value& target = inputs[0];
  for (const Value& input : inputs) {
    if (!input.is_plain() || !input.device().is_cpu() || !input.has_data()) return false;
    if (may_hold_any_byte(input)) return false;
    if (input.storage() == target.storage() && !input.is_same_view(target)) return false;
    // Two arrays from outside can share memory without sharing a Storage.
    if (!input.is_same(target) && input.storage()->exported && target.storage()->exported) {
      return false;
    }
  }
  if (is_watched() || may_overlap_itself(target.shape(), target.strides())) return false;
  OutputSpecs specs;
  primitive.infer(inputs, kNoAttrs, specs);
  if (specs[0].dtype != target.dtype() || !known_equal(specs[0].shape, target.shape()))
    return false;
  if (target.numel().is(0)) return true;
  prepare_for_write(target);
  if (thread_state().primitive_observer)
    thread_state().primitive_observer->after_primitive(primitive, inputs, inputs.first(1));
  Span span;
  if (is_profiling()) [[unlikely]] {
    span.open_kernel(primitive.name(), inputs);
    count_work({.flops = flops_of(primitive, inputs, kNoAttrs, inputs.first(1))});
  }
  const LongWork long_work(is_long_work(inputs));
  backend_for(target.device()).run({inputs, kNoAttrs, inputs.first(1), &primitive});
  ++target.storage()->version;
  return true;
}

const Value& without_closed_wrappers(const Value& value) {
  const Wrapper* wrapper = value.wrapper();
  if (!wrapper || wrapper->interpreter->is_open()) return value;
  if (wrapper->interpreter->kind() == Interpreter::Kind::kBatch) {
    fail("vmap", "a tensor of shape ", value.shape(), " escaped from a vmap that has returned. ",
         "Return it from the mapped function instead of storing it outside");
  }
  return without_closed_wrappers(wrapper->inner);
}

Value read(const Value& value, Piece op) {
  if (const Wrapper* wrapper = without_closed_wrappers(value).wrapper()) {
    if (wrapper->interpreter->kind() == Interpreter::Kind::kBatch) {
      fail(op, "cannot read the elements of a tensor inside vmap, where they differ from example ",
           "to example. Use where() in place of a branch on data");
    }
    return read(wrapper->inner, op);
  }
  const Value& plain = value.innermost();
  if (thread_state().primitive_observer) thread_state().primitive_observer->before_read(plain);
  ThreadState& state = thread_state();
  if (Mode* mode = state.mode) {
    const ScopedValue outside(state.mode, mode->parent);
    return mode->read(plain);
  }
  Value host = plain;
  if (plain.device().is_cpu()) {
    prepare_for_write(host);  // The caller may export the memory.
  } else if (plain.device().type != DeviceType::kMeta) {
    host = execute(*dispatch_primitives.transfer, {&plain, 1}, kNoAttrs)[0];
  }
  if (!host.has_data()) {
    fail(op, "cannot read the elements of a ",
         plain.device().type == DeviceType::kMeta ? "meta" : "fake", " tensor (", plain.type(),
         "): it has a shape and no data");
  }
  return host;
}

bool is_exclusive(const Value& value) {
  if (value.impl()->use_count() != 1) return false;
  if (const Wrapper* wrapper = value.wrapper()) {
    const Value* tangent = wrapper->companion();
    return is_exclusive(wrapper->inner) && (!tangent || is_exclusive(*tangent));
  }
  return value.storage()->use_count() == 1 && !value.storage()->exported && !value.is_literal();
}

Donation::Donation(const Value& value, bool force) {
  if (!is_watched()) collect(value, force);
}

void Donation::collect(const Value& value, bool force) {
  const bool shared = value.impl()->use_count() != 1;
  if (shared && !force) return;
  if (const Wrapper* wrapper = value.wrapper()) {
    collect(wrapper->inner, force);
    if (wrapper->companion() && !shared) collect(*wrapper->companion(), false);
    return;
  }
  prepare_for_write(value);  // A deferred call that still holds the buffer would force a copy.
  if ((force || is_exclusive(value)) && !value.storage()->donated) {
    value.storage()->donated = true;
    storages_.push_back(value.storage());
  }
}

Donation::~Donation() {
  for (const auto& storage : storages_) storage->donated = false;
}

}  // namespace taper::detail
