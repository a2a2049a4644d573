// The lazy device: a PendingGraph behind Backend::execute. A lazy value that has been computed has
// host memory, and is a hidden input of the next graph.
#include "compiler/deferred/deferred_device.h"
#include "primitives/layout.h"
#include "taper/compiler/lazy.h"

namespace taper {
namespace detail {
namespace {

constexpr Device kLazy = DeviceType::kLazy;
// A loop that never looks at a value must not grow one graph for ever.
constexpr std::size_t kMaxPendingNodes = 100'000;

Value on_lazy(const Value& host) {
  Layout layout = host.layout();
  layout.device = kLazy;
  return {std::move(layout), host.storage()};
}

class LazyDevice final : public Backend, DeferredDevice {
 public:
  explicit LazyDevice(StructureCache& programs) : DeferredDevice(&programs, kMaxPendingNodes) {}

  using PendingGraph::flush;

  Ref<Storage> allocate(int64_t bytes, Device) override {
    return backend_for(Device()).allocate(bytes, Device());
  }
  void run(const KernelCall& call) override { backend_for(Device()).run(call); }

  Values execute(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    Values operands(inputs.begin(), inputs.end());
    if (&primitive == &prim::kTransfer) {
      if (attrs.device() != kLazy) return {to_host(operands[0])};
      return {on_lazy(copy_of_cpu_operand(operands[0], primitive))};
    }
    if (primitive.higher_order()) return run_at_once(primitive, inputs, attrs);
    return defer_primitive(primitive, operands, attrs);
  }

  void flush(Device) override { mark_step(); }

  void mark_step() {
    const Lock lock(*this);
    flush();
    report(/*urgent_only=*/false);
  }

 private:
  // A loop is a compiled program already, and must run outside the lock to notice an interrupt.
  Values run_at_once(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
    Values operands;
    for (const Value& input : inputs)
      operands.push_back(input.device() == kLazy ? to_host(input) : input);
    const Values results = detail::execute(primitive, operands, attrs.on_device(Device()));
    Values outputs = execute_without_data(primitive, inputs, attrs);
    for (std::size_t i = 0; i < outputs.size(); ++i)
      outputs[i] = Value(outputs[i].layout(), results[i].storage());
    return outputs;
  }

  Value to_host(const Value& value) {
    const Lock lock(*this);
    flush();
    check_not_lost(value, "to");
    report(/*urgent_only=*/true);
    begin_long_work();
    return contiguous_copy(on_host(value));
  }

  void resolve(const Size& symbol) override {
    const Lock lock(*this);
    flush();
    report(/*urgent_only=*/present_value(symbol).has_value());
  }
};

StructureCache& lazy_programs() {
  static auto* const programs = new StructureCache;
  return *programs;
}

LazyDevice& lazy_device() {
  static auto* const device = new LazyDevice(lazy_programs());
  return *device;
}

[[maybe_unused]] const Backend* const before = install_backend(DeviceType::kLazy, &lazy_device());

}  // namespace
}  // namespace detail

void lazy::mark_step() { detail::lazy_device().mark_step(); }
int64_t lazy::compile_count() { return detail::lazy_programs().build_count(); }

}  // namespace taper
