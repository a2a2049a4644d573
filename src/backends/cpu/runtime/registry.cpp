#include "backends/cpu/runtime/registry.h"

#include <vector>

#include "primitives/elementwise.h"
#include "profiler/span.h"

namespace taper::detail::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  Ref<Storage> allocate(int64_t bytes, Device) override {
    if (is_profiling()) count_work({.bytes = bytes});
    auto storage = make_ref<Storage>(bytes);
    storage->allocate_on_host(bytes);
    return storage;
  }

  void run(const KernelCall& call) override {
    Kernel& slot = by_id_[call.primitive->id()];
    Kernel kernel = __atomic_load_n(&slot, __ATOMIC_RELAXED);
    if (!kernel) {
      kernel = prim::op_of(*call.primitive) ? elementwise : fused_kernel(call.primitive->name());
      if (!kernel) fail<NotImplementedError>(call.primitive->name(), "has no CPU kernel");
      __atomic_store_n(&slot, kernel, __ATOMIC_RELAXED);
    }
    kernel(call);
  }

  Kernel fused_kernel(std::string_view tag) override {
    for (const NamedKernel& entry : named) {
      if (tag == entry.name) return entry.kernel;
    }
    return nullptr;
  }

  std::vector<NamedKernel> named;
  Kernel elementwise = nullptr;

 private:
  Kernel by_id_[kMaxPrimitives] = {};
};

CpuBackend& backend() {
  static CpuBackend* const instance = [] {
    auto* created = new CpuBackend;
    install_backend(DeviceType::kCpu, created);
    return created;
  }();
  return *instance;
}

}  // namespace

KernelRegistration::KernelRegistration(std::initializer_list<NamedKernel> kernels) {
  backend().named.insert(backend().named.end(), kernels.begin(), kernels.end());
}

KernelRegistration::KernelRegistration(Kernel elementwise) { backend().elementwise = elementwise; }

}  // namespace taper::detail::cpu
