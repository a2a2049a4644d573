// Any bytes either raise an Error, or give a tensor with no more elements than they have bytes.
#include "taper/io/npy.h"

#include <cstdlib>

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    if (taper::npy::parse({data, size}).clone().numel() > size) std::abort();
  } catch (const taper::Error&) {
  }
  return 0;
}
