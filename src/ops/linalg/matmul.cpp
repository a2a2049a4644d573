#include "taper/ops/linalg/matmul.h"

#include "primitives/contract.h"
#include "tensor/access.h"

namespace taper {

using namespace detail;

Tensor matmul(const Tensor& a, const Tensor& b) {
  return wrap(prim::matmul(value_of(autocast_lower(a)), value_of(autocast_lower(b))));
}

}  // namespace taper
