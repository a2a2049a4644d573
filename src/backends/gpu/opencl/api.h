// The part of OpenCL 1.2 that is used. It is found at run time, so taper runs without a loader.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <cstddef>
#include <cstdint>
#include <string>

namespace taper::detail::opencl {

/// A platform, device, context, queue, buffer, program or kernel.
using Handle = void*;
using Status = cl_int;
using std::size_t;

/// Each is the function whose name is "cl" and the member's. Events are never used.
struct Api {
  Status (*GetPlatformIDs)(uint32_t, Handle*, uint32_t*);
  Status (*GetDeviceIDs)(Handle, uint64_t, uint32_t, Handle*, uint32_t*);
  Status (*GetDeviceInfo)(Handle, uint32_t, size_t, void*, size_t*);
  Handle (*CreateContext)(const intptr_t*, uint32_t, const Handle*, void*, void*, Status*);
  Handle (*CreateCommandQueue)(Handle, Handle, uint64_t, Status*);
  Handle (*CreateBuffer)(Handle, uint64_t, size_t, const void*, Status*);
  Status (*ReleaseMemObject)(Handle);
  Handle (*CreateProgramWithSource)(Handle, uint32_t, const char**, const size_t*, Status*);
  Handle (*CreateProgramWithBinary)(Handle, uint32_t, const Handle*, const size_t*, const char**,
                                    Status*, Status*);
  Status (*BuildProgram)(Handle, uint32_t, const Handle*, const char*, void*, void*);
  Status (*GetProgramInfo)(Handle, uint32_t, size_t, void*, size_t*);
  Status (*GetProgramBuildInfo)(Handle, Handle, uint32_t, size_t, void*, size_t*);
  Status (*ReleaseProgram)(Handle);
  Handle (*CreateKernel)(Handle, const char*, Status*);
  Status (*SetKernelArg)(Handle, uint32_t, size_t, const void*);
  Status (*EnqueueNDRangeKernel)(Handle, Handle, uint32_t, const size_t*, const size_t*,
                                 const size_t*, uint32_t, void*, void*);
  Status (*EnqueueReadBuffer)(Handle, Handle, uint32_t, size_t, size_t, void*, uint32_t, void*,
                              void*);
  Status (*EnqueueCopyBuffer)(Handle, Handle, Handle, size_t, size_t, size_t, uint32_t, void*,
                              void*);
  Status (*EnqueueFillBuffer)(Handle, Handle, const void*, size_t, size_t, size_t, uint32_t, void*,
                              void*);
  Status (*Flush)(Handle);
  Status (*Finish)(Handle);
};

/// Null if no OpenCL loader is installed.
const Api* try_load_api();
/// For use once a device has been found.
inline const Api& cl() { return *try_load_api(); }
bool is_out_of_memory(Status status);
/// Raises unless the status is success.
void require(Status status, const char* action);

/// Zero if the device does not say.
uint64_t device_number(Handle device, uint32_t property);
std::string device_text(Handle device, uint32_t property);

}  // namespace taper::detail::opencl
