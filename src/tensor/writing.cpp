#include "taper/tensor/writing.h"

#include "tensor/access.h"

namespace taper {

const Tensor& apply_(const Tensor& x, const std::function<Tensor(const Tensor&)>& function) {
  return detail::in_place(x, "apply_", function);
}

const Tensor& store_(const Tensor& out, Tensor result) {
  detail::store_result(out, std::move(result), "store_");
  return out;
}

}  // namespace taper
