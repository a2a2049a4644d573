// The part of OpenCL 1.2 that is used, found at run time. Its binary interface is fixed by the
// standard, so building needs no OpenCL files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace taper::detail::opencl {

/// A platform, device, context, queue, buffer, program or kernel.
using Handle = void*;
using Status = int32_t;
using std::size_t;

inline constexpr uint64_t kDeviceTypeGpu = 1 << 2, kDeviceTypeAll = 0xFFFFFFFF;
inline constexpr uint64_t kMemReadWrite = 1 << 0, kMemCopyHostPtr = 1 << 5;
inline constexpr uint64_t kCorrectlyRoundedDivideSqrt = 1 << 7;
inline constexpr uint32_t kDeviceType = 0x1000, kDeviceMaxGroupSize = 0x1004,
                          kDeviceIsLittleEndian = 0x1026, kDeviceHasCompiler = 0x1028,
                          kDeviceProfile = 0x102E, kDeviceExtensions = 0x1030,
                          kDeviceLanguageVersion = 0x103D, kDeviceMaxAllocation = 0x1010,
                          kDeviceSingleConfig = 0x101B, kDeviceMemory = 0x101F,
                          kDeviceName = 0x102B, kDriverVersion = 0x102D, kDeviceVersion = 0x102F,
                          kDeviceDoubleConfig = 0x1032;
inline constexpr uint32_t kProgramBinarySizes = 0x1165, kProgramBinaries = 0x1166,
                          kProgramBuildLog = 0x1183;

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
