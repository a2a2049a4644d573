// Any equation either gives a result or raises an Error. The first bytes choose the operands.
#include <algorithm>

#include "taper/ops/factories.h"
#include "taper/ops/linalg/products.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  if (size == 0) return 0;
  const std::size_t count = std::min<std::size_t>(data[0] & 3, size - 1);
  taper::Tensors operands;
  for (std::size_t i = 1; i <= count; ++i) {
    taper::Shape shape;
    for (int axis = 1; axis <= (data[i] & 3); ++axis) shape.push_back(data[i] >> 2 * axis & 3);
    operands.push_back(taper::ones(shape));
  }
  try {
    taper::einsum({data + count + 1, size - count - 1}, operands);
  } catch (const taper::Error&) {
  }
  return 0;
}
