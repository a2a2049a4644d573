// What python/taper/xla is built on, and the executor that calls its client.
#include "taper/backends/xla.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <atomic>
#include <cstring>

#include "binding/nanobind.h"
#include "core/thread_state.h"

namespace taper::python {
namespace {

// A trace that is running must not take the client's code for the user's.
struct CallIntoPython {
  nb::gil_scoped_acquire gil;
  detail::ScopedValue<detail::HostWatch*> unwatched{detail::thread_state().host_watch, nullptr};
};

class JaxlibExecutor final : public xla::Executor {
 public:
  int device_count() override {
    const CallIntoPython scope;
    return nb::cast<int>(client().attr("device_count")());
  }
  std::string platform() override {
    const CallIntoPython scope;
    return nb::cast<std::string>(client().attr("platform")());
  }

  Buffer upload(std::shared_ptr<void> elements, const Ints& shape, DType dtype,
                int device) override {
    const CallIntoPython scope;
    std::size_t count = itemsize(dtype);
    for (const int64_t size : shape) count *= size;
    auto* held = new std::shared_ptr<void>(std::move(elements));
    const nb::capsule owner(
        held, [](void* pointer) noexcept { delete static_cast<std::shared_ptr<void>*>(pointer); });
    const nb::ndarray<nb::numpy, uint8_t> bytes(held->get(), {count}, owner);
    return kept(client().attr("upload")(bytes, shape, to_string(dtype), device));
  }

  void download(const Buffer& buffer, void* elements) override {
    const CallIntoPython scope;
    const auto bytes = nb::cast<nb::ndarray<nb::ro, nb::c_contig, uint8_t>>(
        client().attr("download")(object_of(buffer)));
    if (bytes.size() > 0) std::memcpy(elements, bytes.data(), bytes.size());
  }

  Executable compile(const std::string& module, int device) override {
    const CallIntoPython scope;
    return kept(client().attr("compile")(module, device));
  }

  std::vector<Buffer> launch(const Executable& executable,
                             const std::vector<Buffer>& arguments) override {
    const CallIntoPython scope;
    nb::list arrays;
    for (const Buffer& argument : arguments) arrays.append(object_of(argument));
    std::vector<Buffer> results;
    for (const nb::handle result : object_of(executable).attr("execute")(arrays))
      results.push_back(kept(result));
    return results;
  }

  void wait(const Buffer& buffer) override {
    const CallIntoPython scope;
    object_of(buffer).attr("block_until_ready")();
  }

 private:
  // Importing JAX takes a second, so it waits until a device is asked for.
  nb::handle client() {
    if (PyObject* known = client_) return known;
    try {
      client_ = nb::module_::import_("taper.xla._client").release().ptr();
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_ImportError)) throw;
      detail::fail("xla", "needs JAX, which `pip install \"taper-autodiff[xla]\"` brings: ",
                   nb::str(error.value()).c_str());
    }
    return client_.load();
  }
  static std::shared_ptr<void> kept(nb::handle object) { return std::make_shared<Kept>(object); }
  static nb::handle object_of(const std::shared_ptr<void>& held) {
    return static_cast<const Kept*>(held.get())->get();
  }

  std::atomic<PyObject*> client_ = nullptr;
};

const Extension extension([](nb::module_& module) {
  xla::set_executor(std::make_unique<JaxlibExecutor>());
  module.def("_xla_device_count", xla::device_count);
  module.def("_xla_platform", xla::platform);
  module.def("_xla_mark_step", xla::mark_step);
  module.def("_xla_synchronize", xla::synchronize);
  module.def("_xla_compile_count", xla::compile_count);
  module.def("_xla_set_precision",
             [](int level) { xla::set_matmul_precision(static_cast<xla::Precision>(level)); });
  module.def("_xla_statistics", [](int device) {
    const xla::Statistics counts = xla::statistics(device);
    return nb::make_tuple(counts.uploads, counts.uploaded_bytes, counts.downloads,
                          counts.downloaded_bytes, counts.launches, counts.donations,
                          counts.round_trips);
  });
});

}  // namespace
}  // namespace taper::python
