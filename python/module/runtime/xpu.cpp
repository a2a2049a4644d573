// What python/taper/xpu.py is built on.
#include "taper/backends/xpu.h"

#include "binding/bind.h"
#include "binding/nanobind.h"

namespace taper::python {
namespace {

Owned statistics(xpu::Which device) {
  const xpu::Statistics counts = xpu::statistics(device);
  nb::dict round_trips;
  for (const auto& [name, count] : counts.round_trips) round_trips[name.c_str()] = count;
  return Owned(nb::make_tuple(counts.uploads, counts.uploaded_bytes, counts.downloads,
                              counts.downloaded_bytes, counts.launches, counts.kernels_compiled,
                              counts.kernels_loaded, round_trips)
                   .release()
                   .ptr());
}

const Bindings bindings([] {
  def("internal._xpu_device_count", "", xpu::device_count);
  def("internal._xpu_current_device", "", xpu::current_device);
  def("internal._xpu_set_device", "index", xpu::set_device);
  def("internal._xpu_name", "index", xpu::get_device_name);
  def("internal._xpu_has_float64", "index", xpu::has_float64);
  def("internal._xpu_synchronize", "index", xpu::synchronize);
  def("internal._xpu_empty_cache", "index", xpu::empty_cache);
  def("internal._xpu_statistics", "index", statistics);
  def("internal._xpu_memory", "index", [](xpu::Which device) {
    const xpu::Memory memory = xpu::memory(device);
    return Ints{memory.allocated, memory.peak, memory.reserved, memory.total};
  });
});

}  // namespace
}  // namespace taper::python
