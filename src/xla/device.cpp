#include "xla/device.h"

#include <algorithm>
#include <bit>

#include "export/decompose/padding.h"
#include "primitives/elementwise.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "xla/stepwise.h"

namespace taper::detail::xla {
namespace {

// A loop that never looks at a value must not grow one graph for ever.
constexpr std::size_t kMaxPendingNodes = 100'000;
// A random key has this many. It travels with a launch, as numbers do.
constexpr int64_t kMaxBytesOfNumbers = 16;
// A part of an array is read by copying all of it, which compiles nothing, unless it is this large.
constexpr int64_t kMaxBytesReadWhole = 16 << 20;

int64_t bytes_of(const Value& value) { return value.numel().concrete() * itemsize(value.dtype()); }

std::vector<Size> symbols_of(Inputs inputs, const Attrs& attrs) {
  std::vector<Size> symbols;
  collect_symbols(attrs, symbols);
  for (const Value& input : inputs) {
    for (const Size& size : input.shape()) collect_symbols(size, symbols);
  }
  return symbols;
}

}  // namespace

XlaDevice::XlaDevice(Device device) : DeferredDevice(nullptr, kMaxPendingNodes), device_(device) {
  calls_back_ = true;
}

// A compiled call may have made this storage share the array of another.
Value XlaDevice::whole_of(const Value& value) const {
  Storage* storage = value.storage().get();
  while (auto* other = dynamic_cast<Storage*>(storage->owner.get())) storage = other;
  const Array* array = array_of(*storage);
  return array ? Value(array->layout, Ref<Storage>::share(storage)) : Value();
}

// XLA assigns the buffers within a module, so large results are no reason to end one.
bool XlaDevice::is_full() const {
  return graph_.nodes.size() >= kMaxPendingNodes || holds_abandoned_inputs();
}

Values XlaDevice::execute(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  // Other threads may run meanwhile, and give the tensors that lent the inputs new values.
  const Values held(inputs.begin(), inputs.end());
  const Lock lock(*this);
  if (&primitive == &prim::kTransfer)
    return {attrs.device().is_cpu() ? to_host(held[0]) : from_host(held[0])};
  for (const Value& input : held) {
    // The tracer would read these strides in the middle of a node, where no flush can be.
    if (input.impl()->annotation || !is_symbolic(input.layout())) continue;
    if (const Value whole = whole_of(input); !whole || !whole.is_same_view(input))
      concrete(input.strides());
  }
  if (needs_plain_sizes(primitive, held, attrs))
    return execute_on_plain_sizes(primitive, held, attrs);
  if (&primitive == &prim::kBindSize) return bind_size(held, attrs);
  if (primitive.higher_order()) return execute_control(primitive, held, attrs);
  const auto is_literal = [](const Value& value) { return value.is_literal(); };
  const auto is_16_bit = [](const Value& value) { return is_half(value.dtype()); };
  if (prim::op_of(primitive) && std::ranges::any_of(held, is_literal) &&
      std::ranges::any_of(held, is_16_bit) && prim::op_of(primitive) != Op::kNextafter) {
    return execute_widened(primitive, held, attrs);
  }
  if (!primitive.writes_first_input() && !can_lower(primitive, held, attrs))
    return round_trip(primitive, held, attrs);
  return defer_primitive(primitive, held, attrs);
}

Value XlaDevice::apply(const Primitive& primitive, const Value& x, const Attrs& attrs) {
  return execute(primitive, {&x, 1}, attrs)[0];
}

// A number beside a 16-bit float could not be an input of the module, and so could not change.
Values XlaDevice::execute_widened(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  const DType dtype = execute_without_data(primitive, inputs, attrs)[0].dtype();
  Values wide(inputs.begin(), inputs.end());
  for (Value& x : wide) {
    if (!is_half(x.dtype())) continue;
    x = x.device().is_cpu() ? literal(Scalar::load(x.bytes(), x.dtype()), float32)
                            : apply(prim::primitive_of(Op::kConvert), x, prim::DTypeAttrs{float32});
  }
  const Value result = defer_primitive(primitive, wide, attrs)[0];
  if (result.dtype() == dtype) return {result};
  return {apply(prim::primitive_of(Op::kConvert), result, prim::DTypeAttrs{dtype})};
}

Values XlaDevice::bind_size(Inputs inputs, const Attrs& attrs) {
  const auto& [bound, is_largest] = attrs.as<prim::BoundAttrs>();
  if (!is_largest && bound.upper() <= exporting::kMaxPaddedElements) {
    Values outputs = defer_primitive(prim::kBindSize, inputs, attrs);
    const Size& symbol = outputs[0].size(0);
    // The count is copied because it may be a tensor that is later written to.
    counts_[symbol_id(symbol)] = {symbol, apply(prim::kCopy, inputs[0], kNoAttrs)};
    return outputs;
  }
  Value count = to_host(inputs[0]);
  // A loop's gradient works with any room that is large enough, and few sizes compile few modules.
  if (int64_t& number = *count.data<int64_t>(); is_largest && number > 0)
    number = std::min(int64_t(std::bit_ceil(uint64_t(number))), std::max(bound.upper(), number));
  return {from_host(detail::execute(prim::kBindSize, {&count, 1}, attrs)[0])};
}

bool XlaDevice::needs_plain_sizes(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  const std::vector<Size> symbols = symbols_of(inputs, attrs);
  if (symbols.empty()) return false;
  const auto is_ours = [&](const Size& symbol) { return counts_.contains(symbol_id(symbol)); };
  if (!std::ranges::all_of(symbols, is_ours)) return true;
  if (&primitive == &prim::kBindSize) return false;
  return !exporting::can_pad(primitive, inputs, attrs,
                             execute_without_data(primitive, inputs, attrs));
}

Values XlaDevice::execute_on_plain_sizes(const Primitive& primitive, Inputs inputs,
                                         const Attrs& attrs) {
  Values plain(inputs.begin(), inputs.end());
  for (Value& x : plain) {
    if (std::ranges::none_of(x.shape(), &Size::is_symbolic)) continue;
    const Attrs all = prim::Window::identity(to_shape(concrete(x.shape())));
    x = defer_primitive(prim::kSlice, {&x, 1}, all)[0];
  }
  return execute(primitive, plain,
                 attrs.map_symbolic_sizes([](const Size& size) { return size.concrete(); }));
}

// All of a loop runs on the device, even a counter that is a CPU tensor.
Values XlaDevice::execute_control(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  const Attrs own = interned(attrs, device_);
  if (!own) return run_stepwise(primitive, inputs, attrs);
  const Values wanted = execute_without_data(primitive, inputs, attrs);
  Values operands(inputs.begin(), inputs.end());
  for (Value& x : operands) {
    if (x.device() == device_ || x.is_literal()) continue;
    x = from_host(x.device().is_cpu() ? x : detail::execute(prim::kTransfer, {&x, 1}, kNoAttrs)[0]);
  }
  Values outputs = defer_primitive(primitive, operands, own);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (wanted[i].device().is_cpu()) outputs[i] = to_host(outputs[i]);
  }
  return outputs;
}

Values XlaDevice::round_trip(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  if (!symbols_of(inputs, attrs).empty()) return execute_on_plain_sizes(primitive, inputs, attrs);
  Values outputs = execute_without_data(primitive, inputs, attrs);
  Values operands(inputs.begin(), inputs.end());
  for (Value& x : operands) {
    if (x.device() == device_) x = to_host(x);
  }
  ++statistics_.round_trips[primitive.name()];
  const Values results = detail::execute(primitive, operands, attrs.on_device(Device()));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].device().is_cpu()) {
      outputs[i] = results[i];
    } else {
      outputs[i] = dataless_value(outputs[i].layout());
      upload(outputs[i], results[i]);
    }
  }
  return outputs;
}

Value XlaDevice::from_host(const Value& host) {
  const Attrs here = prim::DeviceAttrs{device_};
  if (bytes_of(host) <= kMaxBytesOfNumbers)
    return defer_primitive(prim::kTransfer, {&host, 1}, here)[0];
  const Value whole =
      dataless_value(contiguous_layout({to_shape(concrete(host.shape())), host.dtype(), device_}));
  upload(whole, host);
  return whole;
}

void XlaDevice::upload(const Value& whole, const Value& host) {
  const Value dense = copy_of_cpu_operand(host, prim::kTransfer);
  fill(whole, concrete(dense.shape()), buffer_of(dense));
  ++statistics_.uploads;
  statistics_.uploaded_bytes += bytes_of(dense);
}

Executor::Buffer XlaDevice::buffer_of(const Value& dense) const {
  return executor().upload({dense.bytes(), [storage = dense.storage()](void*) {}},
                           concrete(dense.shape()), dense.dtype(), device_.index);
}

Value XlaDevice::download(const Value& whole) {
  const Array& array = *array_of(*whole.storage());
  const Value all = host_value(contiguous_layout({to_shape(array.room), whole.dtype()}));
  executor().download(array.buffer, all.bytes());
  ++statistics_.downloads;
  statistics_.downloaded_bytes += bytes_of(all);
  const Layout wanted = on_host(whole).layout();
  if (wanted.shape == all.shape() && wanted.strides == all.strides()) return all;
  const Value operands[] = {host_value(wanted), Value({wanted, all.strides(), 0}, all.storage())};
  detail::execute(prim::kWrite, operands, kNoAttrs);
  return operands[0];
}

Value XlaDevice::to_host(const Value& given) {
  Value value = given;
  const Value before = is_pending(value) ? Value() : whole_of(value);
  if (before && !is_symbolic(before.layout()) && !is_symbolic(value.layout()) &&
      bytes_of(before) > std::max(kMaxBytesReadWhole, 4 * bytes_of(value))) {
    value = apply(prim::kCopy, value, kNoAttrs);
  }
  flush();
  confirm(0);
  check_not_lost(value, "to");
  report(/*urgent_only=*/false);
  const Value whole = whole_of(value);
  if (!whole) fail("to", "this tensor (", value.type(), ") was lost to an earlier error");
  std::vector<Size> symbols = symbols_of(Values{value, whole}, kNoAttrs);
  collect_symbols(value.layout().offset, symbols);
  for (const Size& stride : value.strides()) collect_symbols(stride, symbols);
  for (const Size& symbol : symbols) {
    if (!present_value(symbol)) resolve(symbol);
  }
  const Value host(on_host(value).layout(), download(whole).storage());
  const bool is_all = host.storage()->nbytes == bytes_of(host);
  return is_all && host.strides() == contiguous_strides(host.shape()) ? host
                                                                      : contiguous_copy(host);
}

void XlaDevice::resolve(const Size& symbol) {
  const Lock lock(*this);
  const auto found = counts_.find(symbol_id(symbol));
  if (is_running_ || found == counts_.end()) return;
  set_symbol_value(symbol, *to_host(Value(found->second.value)).data<int64_t>());
}

void XlaDevice::start() {
  const Lock lock(*this);
  flush();
}

void XlaDevice::mark_step() {
  const Lock lock(*this);
  flush();
  report(/*urgent_only=*/false);
}

void XlaDevice::synchronize() {
  const Lock lock(*this);
  flush();
  confirm(0);
  if (latest_) executor().wait(std::exchange(latest_, nullptr));
  report(/*urgent_only=*/false);
}

Statistics XlaDevice::statistics() {
  const Lock lock(*this);
  return statistics_;
}

}  // namespace taper::detail::xla
