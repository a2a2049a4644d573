// Any bytes either raise an Error, or give contents that survive being written and read again.
#include "taper/io/safetensors.h"

#include <cstdlib>

namespace {

std::string bytes_of(const taper::safetensors::Contents& contents) {
  std::string bytes;
  taper::safetensors::write([&](std::string_view piece) { bytes += piece; }, contents.tensors,
                            contents.metadata);
  return bytes;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  taper::safetensors::Contents contents;
  try {
    contents = taper::safetensors::parse({data, size});
  } catch (const taper::Error&) {
    return 0;
  }
  const std::string written = bytes_of(contents);
  if (bytes_of(taper::safetensors::parse(written)) != written) std::abort();
  return 0;
}
