// The xpu device: transfers, generated kernels, and a round trip through the CPU for the rest.
#include "backends/gpu/codegen/kernels.h"
#include "backends/gpu/codegen/launchers.h"
#include "backends/gpu/opencl/accelerator.h"
#include "core/current_device.h"
#include "loop_ir/target.h"
#include "primitives/layout.h"
#include "profiler/span.h"

namespace taper::detail::opencl {
namespace {

// Dense, with the strides of `like`.
Value host_like(const Value& like) {
  return host_value({{like.shape(), like.dtype(), Device()}, like.strides(), 0});
}

void run_on_cpu(const KernelCall& call) { backend_for(Device()).run(call); }

// The target is dense.
void transfer(const Value& target, const Value& source) {
  const bool is_packed = known_equal(source.strides(), target.strides()) ||
                         (source.is_contiguous() && target.is_contiguous());
  if (source.device().is_cpu()) {
    const Value host = is_packed ? source : host_like(target);
    if (!is_packed) run_on_cpu({{&source, 1}, kNoAttrs, {&host, 1}, &prim::kCopy});
    return Accelerator::of(target.device()).upload(target, host);
  }
  Accelerator& from = Accelerator::of(source.device());
  if (target.device() == source.device()) return codegen::copy(from, target, source);
  if (!target.device().is_cpu()) {
    const Value host = host_like(target);
    transfer(host, source);
    return transfer(target, host);
  }
  if (is_packed) return from.download(target, source);
  const Value packed =
      codegen::restrided(from.temporary({target.numel().concrete()}, target.dtype()),
                         concrete(target.shape()), concrete(target.strides()));
  codegen::copy(from, packed, source);
  from.download(target, packed);
}

void round_trip(const KernelCall& call) {
  Values inputs;
  for (const Value& input : call.inputs) {
    inputs.push_back(input.device().is_cpu()
                         ? input
                         : host_value(contiguous_layout({input.shape(), input.dtype(), Device()})));
    if (!input.device().is_cpu()) transfer(inputs.back(), input);
  }
  Values outputs;
  for (const Value& output : call.outputs) outputs.push_back(host_like(output));
  run_on_cpu({inputs, call.attrs, outputs, call.primitive});
  for (std::size_t i = 0; i < outputs.size(); ++i) transfer(call.outputs[i], outputs[i]);
}

Device device_of(const KernelCall& call) {
  for (const Inputs values : {call.outputs, call.inputs}) {
    for (const Value& value : values) {
      if (!value.device().is_cpu()) return value.device();
    }
  }
  return call.attrs.device();
}

class OpenClBackend final : public Backend {
 public:
  Ref<Storage> allocate(int64_t bytes, Device device) override {
    if (is_profiling()) count_work({.bytes = bytes});
    return Accelerator::of(device).memory().allocate(bytes);
  }

  // A fake tensor may name a device that is not there.
  bool has_float64(Device device) override {
    return device.index >= Accelerator::all().size() || Accelerator::of(device).has_float64();
  }

  void run(const KernelCall& call) override {
    Accelerator& accelerator = Accelerator::of(device_of(call));
    for (const Value& output : call.outputs) accelerator.require_dtype(output.dtype());
    if (call.primitive == &prim::kTransfer) return transfer(call.outputs[0], call.inputs[0]);
    if (codegen::try_run(accelerator, call)) return;
    accelerator.count_round_trip(call.primitive->name());
    round_trip(call);
  }
};

// Nothing of OpenCL is loaded until a tensor asks for the device.
[[maybe_unused]] const bool installed = [] {
  install_backend(DeviceType::kXpu, new OpenClBackend);
  const auto compile = [](const Region& region, Device device) {
    return codegen::compile_region(Accelerator::of(device), region);
  };
  install_target(DeviceType::kXpu, {.compile = compile,
                                    .min_run = 32,
                                    .max_accumulator = 64 << 10,
                                    .min_rematerialised_bytes = 256 << 10});
  return true;
}();

Accelerator& numbered(std::optional<int64_t> index) {
  const int64_t chosen = index.value_or(xpu::current_device());
  if (chosen < 0 || chosen > UINT8_MAX) fail("xpu", "there is no device ", chosen);
  return Accelerator::of({DeviceType::kXpu, static_cast<uint8_t>(chosen)});
}

}  // namespace
}  // namespace taper::detail::opencl

namespace taper::xpu {

using detail::opencl::numbered;

bool is_available() { return device_count() > 0; }
int64_t device_count() { return std::ssize(detail::opencl::Accelerator::all()); }
int64_t current_device() { return detail::current_xpu; }

void set_device(int64_t index) {
  numbered(index);
  detail::current_xpu = static_cast<uint8_t>(index);
}

std::string get_device_name(Which device) { return numbered(device).name(); }
bool has_float64(Which device) { return numbered(device).has_float64(); }
void synchronize(Which device) { numbered(device).synchronize(); }
void empty_cache(Which device) { numbered(device).memory().release_unused(); }
Memory memory(Which device) { return numbered(device).memory().usage(); }
Statistics statistics(Which device) { return numbered(device).statistics(); }

}  // namespace taper::xpu
