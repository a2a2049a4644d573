#include "backends/gpu/opencl/api.h"

#include <dlfcn.h>

#include <optional>

#include "taper/core/error.h"

namespace taper::detail::opencl {
namespace {

std::optional<Api> load() {
  void* library = dlopen("libOpenCL.so.1", RTLD_LAZY);
  if (!library) library = dlopen("/System/Library/Frameworks/OpenCL.framework/OpenCL", RTLD_LAZY);
  if (!library) return std::nullopt;
  Api api{};
  bool complete = true;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    complete = complete && function;
  };
  find(api.GetPlatformIDs, "clGetPlatformIDs");
  find(api.GetDeviceIDs, "clGetDeviceIDs");
  find(api.GetDeviceInfo, "clGetDeviceInfo");
  find(api.CreateContext, "clCreateContext");
  find(api.CreateCommandQueue, "clCreateCommandQueue");
  find(api.CreateBuffer, "clCreateBuffer");
  find(api.ReleaseMemObject, "clReleaseMemObject");
  find(api.CreateProgramWithSource, "clCreateProgramWithSource");
  find(api.CreateProgramWithBinary, "clCreateProgramWithBinary");
  find(api.BuildProgram, "clBuildProgram");
  find(api.GetProgramInfo, "clGetProgramInfo");
  find(api.GetProgramBuildInfo, "clGetProgramBuildInfo");
  find(api.ReleaseProgram, "clReleaseProgram");
  find(api.CreateKernel, "clCreateKernel");
  find(api.SetKernelArg, "clSetKernelArg");
  find(api.EnqueueNDRangeKernel, "clEnqueueNDRangeKernel");
  find(api.EnqueueReadBuffer, "clEnqueueReadBuffer");
  find(api.EnqueueCopyBuffer, "clEnqueueCopyBuffer");
  find(api.EnqueueFillBuffer, "clEnqueueFillBuffer");
  find(api.Flush, "clFlush");
  find(api.Finish, "clFinish");
  return complete ? std::optional(api) : std::nullopt;
}

}  // namespace

const Api* try_load_api() {
  static const std::optional<Api> api = load();
  return api ? &*api : nullptr;
}

bool is_out_of_memory(Status status) {
  return status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_RESOURCES ||
         status == CL_OUT_OF_HOST_MEMORY;
}

void require(Status status, const char* action) {
  if (is_out_of_memory(status)) {
    fail<OutOfMemoryError>("xpu", "the device has not enough memory to ", action, " (OpenCL error ",
                           status, ")");
  }
  if (status != CL_SUCCESS) fail("xpu", "could not ", action, ": OpenCL error ", status);
}

uint64_t device_number(Handle device, uint32_t property) {
  uint64_t number = 0;
  cl().GetDeviceInfo(device, property, sizeof(number), &number, nullptr);
  return number;
}

std::string device_text(Handle device, uint32_t property) {
  size_t size = 0;
  cl().GetDeviceInfo(device, property, 0, nullptr, &size);
  std::string letters(size, '\0');
  cl().GetDeviceInfo(device, property, size, letters.data(), nullptr);
  return letters.substr(0, letters.find('\0'));
}

}  // namespace taper::detail::opencl
