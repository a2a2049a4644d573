#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "tensor/access.h"
#include "transforms/fusion.h"

namespace taper {
namespace {

int category(DType dtype) {
  return is_complex(dtype) ? 3 : (is_floating_point(dtype) ? 2 : dtype != bool_);
}

// The weaker operand counts only if it is of a higher category.
std::optional<DType> outrank(std::optional<DType> strong, std::optional<DType> weak) {
  if (!strong || !weak) return strong ? strong : weak;
  if (category(*weak) <= category(*strong)) return strong;
  return is_floating_point(*strong) ? to_complex(*strong) : *weak;
}

// Tensors with dimensions outrank those without, which outrank numbers.
class Promotion {
 public:
  void add(const Operand& operand) {
    DType dtype = operand.dtype();
    int rank = operand.is_tensor() && operand.tensor().dim() > 0 ? 0 : 1;
    if (!operand.is_tensor()) {
      rank = 2;
      if (is_inexact(dtype))
        dtype = dtype == float64 ? get_default_dtype() : to_complex(get_default_dtype());
    }
    ranks_[rank] = ranks_[rank] ? promote_types(*ranks_[rank], dtype) : dtype;
  }
  DType result() const {
    return outrank(ranks_[0], outrank(ranks_[1], ranks_[2])).value_or(get_default_dtype());
  }

 private:
  std::optional<DType> ranks_[3];
};

}  // namespace

DType result_type(std::initializer_list<Operand> operands) {
  Promotion promotion;
  for (const Operand& operand : operands) promotion.add(operand);
  return promotion.result();
}

namespace detail {

Value inexact_value(const Tensor& tensor) {
  return prim::convert(value_of(tensor), inexact(tensor.dtype()));
}

Value operand_value(const Operand& operand, DType dtype, Device device) {
  if (operand.is_tensor()) return prim::convert(value_of(operand.tensor()), dtype);
  if (operand.is_scalar()) return literal(operand.scalar(), compute_dtype(dtype));
  return prim::size_value(operand.size(), dtype, device);
}

Tensor as_tensor(const Operand& operand, DType dtype, Device device) {
  if (operand.is_tensor()) return operand.tensor().to(dtype).to(device);
  if (operand.is_scalar()) return wrap(prim::full({{}, dtype, device}, operand.scalar()));
  return wrap(prim::convert(prim::size_value(operand.size(), dtype, device), dtype));
}

Tensor binary(Op op, const Operand& a, const Operand& b, bool to_float) {
  if (a.is_tensor() && b.is_tensor()) {
    const Value& x = value_of(a.tensor());
    const Value& y = value_of(b.tensor());
    if (x.dtype() == y.dtype() && (!to_float || is_inexact(x.dtype())))
      return wrap(prim::apply(op, x, y));
  }
  DType dtype = (a.is_tensor() ? a : b).dtype();
  const bool scales =
      a.is_tensor() != b.is_tensor() && !is_complex((a.is_tensor() ? b : a).dtype());
  if (!scales || !is_floating_point(dtype)) {
    Promotion promotion;
    promotion.add(a);
    promotion.add(b);
    dtype = promotion.result();
  }
  if (to_float) dtype = inexact(dtype);
  const Operand& beside = a.is_tensor() ? a : b;
  const Device device = beside.is_tensor() ? value_of(beside.tensor()).device() : Device();
  const auto value = [&](const Operand& operand) {
    // A number is compared as the tensor would store it, so that x == 0.1 finds a stored 0.1.
    const bool rounds = is_comparison(op) && operand.is_scalar();
    return rounds ? literal(operand.scalar(), dtype) : operand_value(operand, dtype, device);
  };
  if (is_comparison(op) && is_integral(dtype)) {
    // An integer beyond the tensor's range must not wrap into it.
    for (const Operand* operand : {&a, &b}) {
      const bool wraps =
          !operand->scalar().fits(dtype) || (dtype == uint8 && operand->scalar().to_int() < 0);
      if (operand->is_scalar() && wraps) dtype = int64;
    }
  }
  const auto converts = [&](const Operand& x) { return x.is_tensor() && x.dtype() != dtype; };
  return fused(converts(a) ? value_of(a.tensor()) : (converts(b) ? value_of(b.tensor()) : Value()),
               [&] {
                 const Value operands[] = {value(a), value(b)};
                 return wrap(std::move(bind(prim::primitive_of(op), operands)[0]));
               });
}

}  // namespace detail
}  // namespace taper
