#include "primitives/elementwise.h"

#include "dispatch/borrowed.h"
#include "primitives/layout.h"

namespace taper::detail::prim {
namespace {

// Zero where an operand does not vary along an axis of the result.
int64_t step_of(const Value& input, int64_t axis, int64_t rank) {
  const int64_t own = axis - rank + input.rank();
  return own < 0 || input.shape()[own].is(1) ? 0 : std::abs(input.strides()[own].estimate());
}

// Whether PyTorch's result is contiguous, which a later view may need. There the first operand that
// varies along two axes orders them, and an axis is compared with the nearest one that can be.
bool keeps_axes_in_order(Inputs inputs, int64_t rank) {
  const auto is_outside_the_later = [&](int64_t axis) {
    for (int64_t later = axis + 1; later < rank; ++later) {
      for (const Value& input : inputs) {
        const int64_t outer = step_of(input, axis, rank), inner = step_of(input, later, rank);
        if (outer != 0 && inner != 0 && outer != inner) return outer > inner;
      }
    }
    return true;
  };
  for (int64_t axis = 0; axis < rank - 1; ++axis) {
    if (!is_outside_the_later(axis)) return false;
  }
  return true;
}

// Otherwise the first operand that varies along every axis of the result decides the order of its
// axes. Failing that, the one that varies along the most does.
Shape result_strides(Inputs inputs, const Shape& shape) {
  const Value* guide = nullptr;
  int64_t most = 1;
  for (const Value& input : inputs) {
    if (input.rank() <= most) continue;
    int64_t varying = 0;
    for (int64_t axis = 0; axis < input.rank(); ++axis) {
      varying += !input.shape()[axis].is(1) && !input.strides()[axis].is(0);
    }
    if (varying > most) {
      most = varying;
      guide = &input;
    }
  }
  if (!guide || guide->is_contiguous() || keeps_axes_in_order(inputs, shape.ssize()))
    return contiguous_strides(shape);
  const int64_t lead = shape.ssize() - guide->rank();
  Ints order = range(0, lead);
  for (const int64_t axis : stride_order(guide->shape(), guide->strides())) {
    order.push_back(lead + axis);
  }
  return dense_strides(shape, order);
}

}  // namespace

void Elementwise::infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const {
  const DType dtype = result_dtype(inputs, attrs);
  Shape shape = inputs[0].shape();
  for (const Value& input : inputs.subspan(1)) {
    if (input.rank() == 0 || known_equal(shape, input.shape())) continue;
    shape = broadcast_shapes(shape, input.shape(), name());
    check_shape(shape, name());
  }
  Shape strides = result_strides(inputs, shape);
  outputs.add(std::move(shape), std::move(strides), dtype, common_device(inputs, name()));
}

Values Elementwise::jvp(const Site& site, Inputs tangents) const {
  Values total(1, Value());
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (tangents[i]) total[0] = add_defined(total[0], partial(i, site, tangents[i]));
  }
  return total;
}

Values Elementwise::vjp(const Site& site, Inputs cotangents) const {
  const Value cotangent = conj(cotangents[0]);
  Values result;
  for (std::size_t i = 0; i < site.input_count(); ++i) {
    Value term = site.needs(i) ? partial(i, site, cotangent) : Value();
    result.push_back(term && is_complex(term.dtype()) ? conj(term) : std::move(term));
  }
  return result;
}

Values Elementwise::batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const {
  int64_t rank = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    rank = std::max(rank, inputs[i].rank() + (batch.mapped[i] ? 0 : 1));
  }
  Values aligned(inputs.begin(), inputs.end());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!batch.mapped[i] || inputs[i].rank() == rank) continue;
    Shape shape = inputs[i].shape();
    while (shape.ssize() < rank) shape.insert_at(1, 1);
    aligned[i] = reshape(inputs[i], std::move(shape));
  }
  return bind(*this, aligned, attrs);
}

Value apply(Op op, const Value& x) { return std::move(bind(primitive_of(op), {&x, 1})[0]); }
Value apply(Op op, const Value& x, const Value& y) {
  return std::move(bind(primitive_of(op), BorrowedPair(x, y))[0]);
}

Value constant(const Scalar& scalar, const Value& like) {
  return literal(scalar, compute_dtype(like.dtype()));
}

Value convert(const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return bind_one(primitive_of(Op::kConvert), {x}, DTypeAttrs{dtype});
}

Value conj(const Value& x) { return is_complex(x.dtype()) ? apply(Op::kConj, x) : x; }

Value where(const Value& condition, const Value& a, const Value& b) {
  return bind_one(primitive_of(Op::kWhere), {condition, a, b});
}

Value masked(const Value& condition, const Value& x) { return where(condition, x, constant(0, x)); }

}  // namespace taper::detail::prim
