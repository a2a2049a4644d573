// An OpenCL loader that passes each call to the real one, LOADER, unless it is told to be short of
// memory. It then refuses one function until a buffer has been released and the queue has finished.
#include <dlfcn.h>

#include <cstdint>
#include <string>

namespace {

using Word = std::intptr_t;
constexpr Word kAllocationFailure = -4;

std::string refused;
bool has_released = false;

// Every argument is an integer or a pointer, and none has more than nine.
Word call(const std::string& name, Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h,
          Word i) {
  static void* const loader = dlopen(LOADER, RTLD_LAZY);
  if (name == "clReleaseMemObject") has_released = true;
  if (name == "clFinish" && has_released) refused.clear();
  if (name == refused && name != "clCreateBuffer") return kAllocationFailure;
  if (name == refused) {
    if (e) *reinterpret_cast<int32_t*>(e) = kAllocationFailure;
    return 0;
  }
  using Function = Word (*)(Word, Word, Word, Word, Word, Word, Word, Word, Word);
  return reinterpret_cast<Function>(dlsym(loader, name.c_str()))(a, b, c, d, e, f, g, h, i);
}

}  // namespace

extern "C" void refuse(const char* name) {
  refused = name;
  has_released = false;
}

#define FORWARD(name)                                                                            \
  extern "C" Word name(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i) { \
    return call(#name, a, b, c, d, e, f, g, h, i);                                               \
  }

FORWARD(clGetPlatformIDs)
FORWARD(clGetDeviceIDs)
FORWARD(clGetDeviceInfo)
FORWARD(clCreateContext)
FORWARD(clCreateCommandQueue)
FORWARD(clCreateBuffer)
FORWARD(clReleaseMemObject)
FORWARD(clCreateProgramWithSource)
FORWARD(clCreateProgramWithBinary)
FORWARD(clBuildProgram)
FORWARD(clGetProgramInfo)
FORWARD(clGetProgramBuildInfo)
FORWARD(clReleaseProgram)
FORWARD(clCreateKernel)
FORWARD(clSetKernelArg)
FORWARD(clEnqueueNDRangeKernel)
FORWARD(clEnqueueReadBuffer)
FORWARD(clEnqueueCopyBuffer)
FORWARD(clEnqueueFillBuffer)
FORWARD(clFlush)
FORWARD(clFinish)
