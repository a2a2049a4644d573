// The xla devices as dispatch and the user see them.
#include "xla/device.h"

namespace taper {
namespace detail::xla {
namespace {

std::atomic<Executor*> installed = nullptr;

class XlaBackend final : public ProgramBackend {
 public:
  // It has no memory to hand out, and no kernels.
  Ref<Storage> allocate(int64_t, Device) override { refuse(); }
  void run(const KernelCall&) override { refuse(); }

  Values execute(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    Device device = attrs.device();
    for (const Value& input : inputs) {
      if (input.device().type == DeviceType::kXla) device = input.device();
    }
    return at(device.index).execute(primitive, inputs, attrs);
  }
  void flush(Device device) override { at(device.index).start(); }
  Values run_program(const GraphProgram& program, Inputs inputs, SizeBindings& sizes) override {
    return xla::run_program(program, inputs, sizes);
  }

  XlaDevice& at(int index) {
    if (index >= 0 && index < kMaxDevices) {
      if (XlaDevice* known = devices_[index]) return *known;
    }
    const int count = std::min(executor().device_count(), kMaxDevices);
    if (index < 0 || index >= count)
      fail("xla", "got the device ", index, ", and there are ", count);
    auto made = std::make_unique<XlaDevice>(Device(DeviceType::kXla, index));
    XlaDevice* none = nullptr;
    return devices_[index].compare_exchange_strong(none, made.get()) ? *made.release() : *none;
  }

  void for_each_in_use(const std::function<void(XlaDevice&)>& visit) {
    for (XlaDevice* device : devices_) {
      if (device) visit(*device);
    }
  }

 private:
  static constexpr int kMaxDevices = 256;

  [[noreturn]] static void refuse() { fail("xla", "runs whole graphs, and no single kernels"); }

  std::atomic<XlaDevice*> devices_[kMaxDevices] = {};
};

XlaBackend& backend() {
  static auto* const instance = new XlaBackend;
  return *instance;
}

[[maybe_unused]] const Backend* const before = install_backend(DeviceType::kXla, &backend());

}  // namespace

Executor& executor() {
  if (!installed) {
    fail("xla", "has no executor. The Python package brings one, and a C++ program gives its own ",
         "to xla::set_executor");
  }
  return *installed;
}

}  // namespace detail::xla

using detail::xla::backend;
using detail::xla::XlaDevice;

void xla::set_executor(std::unique_ptr<Executor> executor) {
  Executor* none = nullptr;
  if (!executor || !detail::xla::installed.compare_exchange_strong(none, executor.get()))
    detail::fail("xla::set_executor", "needs an executor, and can be called only once");
  static_cast<void>(executor.release());
}

int xla::device_count() {
  try {
    return detail::xla::executor().device_count();
  } catch (const Error&) {
    return 0;
  }
}

std::string xla::platform() { return detail::xla::executor().platform(); }

void xla::mark_step() { backend().for_each_in_use(&XlaDevice::mark_step); }

void xla::synchronize() {
  backend().for_each_in_use(&XlaDevice::start);
  backend().for_each_in_use(&XlaDevice::synchronize);
}

int64_t xla::compile_count() {
  int64_t count = 0;
  backend().for_each_in_use([&](XlaDevice& device) { count += device.compile_count(); });
  return count;
}

void xla::set_matmul_precision(Precision precision) {
  static constexpr const char* kNames[] = {"HIGHEST", "HIGH", "DEFAULT"};
  backend().for_each_in_use(&XlaDevice::start);
  XlaDevice::precision = kNames[static_cast<int>(precision)];
}

xla::Statistics xla::statistics(int device) { return backend().at(device).statistics(); }

}  // namespace taper
