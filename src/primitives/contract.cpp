#include "primitives/contract.h"

#include "core/size_broadcast.h"
#include "primitives/layout.h"

namespace taper::detail::prim {
namespace {

std::string letters(const Ints& labels) {
  std::string result;
  for (const int64_t label : labels) {
    result += label < 26 ? text(static_cast<char>('a' + label)) : text("<", label, ">");
  }
  return result;
}

const struct Contract final : Bilinear {
  using Bilinear::Bilinear;
  void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const override {
    attrs.as<Contraction>().infer(inputs[0], inputs[1], {}, "matmul", outputs);
  }
  Value transpose(std::size_t i, const Site& site, const Value& cotangent,
                  const Value& other) const override {
    const Contraction labels = site.attrs().as<Contraction>().transposed(i);
    return i == 0 ? contract(cotangent, other, labels) : contract(other, cotangent, labels);
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    return {contract(inputs[0], inputs[1], attrs.as<Contraction>().batched(batch.mapped))};
  }
  Size flops(Inputs inputs, const Attrs& attrs, Inputs outputs) const override {
    return attrs.as<Contraction>().flops(inputs[0].shape(), outputs[0].shape());
  }
} contract_primitive("contract");

}  // namespace

const Primitive& kContract = contract_primitive;

void Contraction::infer(const Value& a, const Value& b, const Shape& trailing, Piece op,
                        OutputSpecs& outputs) const {
  if (a.dtype() != b.dtype()) {
    fail(op, "needs operands of the same dtype, got ", a.dtype(), " and ", b.dtype());
  }
  bool fits =
      left.ssize() + trailing.ssize() == a.rank() && right.ssize() + trailing.ssize() == b.rank();
  for (int64_t axis = 0; fits && axis < left.ssize(); ++axis) {
    const int64_t other = right.index_of(left[axis]);
    fits = other < 0 || require_equal(a.size(axis), b.size(other), op);
  }
  if (!fits) {
    fail(op, "the shapes ", a.shape(), " and ", b.shape(), " cannot be multiplied as ", describe());
  }
  Shape shape;
  for (const int64_t label : out) {
    const int64_t axis = left.index_of(label);
    shape.push_back(axis >= 0 ? a.size(axis) : b.size(right.index_of(label)));
  }
  shape.append(trailing);
  check_shape(shape, op);
  if (a.device() != b.device()) {
    fail(op, "needs all tensors on the same device, got ", a.device(), " and ", b.device());
  }
  outputs.add(std::move(shape), a.dtype(), a.device());
}

Contraction Contraction::transposed(std::size_t i) const {
  return i == 0 ? Contraction{out, right, left} : Contraction{left, out, right};
}

Contraction Contraction::batched(const Mask& mapped) const {
  Contraction result{shifted(left), shifted(right), shifted(out)};
  if (mapped[0]) result.left.insert_at(0, 0);
  if (mapped[1]) result.right.insert_at(0, 0);
  result.out.insert_at(0, 0);
  return result;
}

Size Contraction::flops(const Shape& left_shape, const Shape& out_shape) const {
  Size count = numel(out_shape.sub(0, out.size())) * 2;
  for (std::size_t axis = 0; axis < left.size(); ++axis) {
    if (!out.contains(left[axis])) count *= left_shape[axis];
  }
  return count;
}

std::string Contraction::describe() const {
  return text("'", letters(left), ",", letters(right), "->", letters(out), "'");
}

Value contract(const Value& left, const Value& right, const Contraction& contraction) {
  return bind_one(kContract, {left, right}, contraction);
}

Value matmul(const Value& left, const Value& right) {
  if (left.rank() == 0 || right.rank() == 0) {
    fail("matmul", "needs at least one dimension in each operand, got the shapes ", left.shape(),
         " and ", right.shape());
  }
  const Size& inner = right.size(right.rank() > 1 ? -2 : -1);
  if (!require_equal(left.size(-1), inner, "matmul")) {
    fail("matmul", "the shapes ", left.shape(), " and ", right.shape(),
         " cannot be multiplied: the inner sizes ", left.size(-1), " and ", inner, " must match");
  }
  const int64_t left_batch = std::max<int64_t>(left.rank() - 2, 0);
  const int64_t right_batch = std::max<int64_t>(right.rank() - 2, 0);
  const Shape batch = broadcast_shapes(left.shape().sub(0, left_batch),
                                       right.shape().sub(0, right_batch), "matmul");
  // An operand loses the batch axes along which it would be broadcast.
  const auto label_batch = [&](const Value& x, int64_t rank, Ints& labels) {
    Shape shape;
    Shape expanded = x.shape();
    for (int64_t axis = 0; axis < rank; ++axis) {
      const int64_t label = batch.ssize() - rank + axis;
      if (x.size(axis).is(1) && !batch[label].is(1)) continue;
      labels.push_back(label);
      if (may_broadcast(x.size(axis), batch[label])) expanded[axis] = batch[label];
      shape.push_back(expanded[axis]);
    }
    shape.append(x.shape().begin() + rank, x.shape().end());
    return reshape(broadcast(x, std::move(expanded)), std::move(shape));
  };
  Contraction labels{{}, {}, range(0, batch.ssize())};
  const Value a = label_batch(left, left_batch, labels.left);
  const Value b = label_batch(right, right_batch, labels.right);
  const int64_t row = batch.ssize();
  if (left.rank() > 1) {
    labels.left.push_back(row);
    labels.out.push_back(row);
  }
  labels.left.push_back(row + 1);
  labels.right.push_back(row + 1);
  if (right.rank() > 1) {
    labels.right.push_back(row + 2);
    labels.out.push_back(row + 2);
  }
  return contract(a, b, labels);
}

}  // namespace taper::detail::prim
