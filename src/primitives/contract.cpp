#include "primitives/contract.h"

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
    const auto [left, right, out] = Contraction::from_attrs(attrs);
    const Value& a = inputs[0];
    const Value& b = inputs[1];
    if (a.dtype() != b.dtype()) {
      fail("matmul", "needs operands of the same dtype, got ", a.dtype(), " and ", b.dtype());
    }
    bool fits = left.ssize() == a.rank() && right.ssize() == b.rank();
    for (int64_t axis = 0; fits && axis < a.rank(); ++axis) {
      const int64_t other = right.index_of(left[axis]);
      fits = other < 0 || require_equal(a.size(axis), b.size(other), "matmul");
    }
    if (!fits) {
      fail("matmul", "the shapes ", a.shape(), " and ", b.shape(), " cannot be multiplied as ",
           describe(attrs));
    }
    Shape shape;
    for (const int64_t label : out) {
      const int64_t axis = left.index_of(label);
      shape.push_back(axis >= 0 ? a.size(axis) : b.size(right.index_of(label)));
    }
    check_shape(shape, "matmul");
    if (a.device() != b.device()) {
      fail("matmul", "needs all tensors on the same device, got ", a.device(), " and ", b.device());
    }
    outputs.add(std::move(shape), a.dtype(), a.device());
  }
  Value transpose(std::size_t i, const Site& site, const Value& cotangent,
                  const Value& other) const override {
    const auto [left, right, out] = Contraction::from_attrs(site.attrs());
    return i == 0 ? contract(cotangent, other, {out, right, left})
                  : contract(other, cotangent, {left, out, right});
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    const auto [left, right, out] = Contraction::from_attrs(attrs);
    Contraction batched{shifted(left), shifted(right), shifted(out)};
    if (batch.mapped[0]) batched.left.insert_at(0, 0);
    if (batch.mapped[1]) batched.right.insert_at(0, 0);
    batched.out.insert_at(0, 0);
    return {contract(inputs[0], inputs[1], batched)};
  }
  Size flops(Inputs inputs, const Attrs& attrs, Inputs outputs) const override {
    const Contraction labels = Contraction::from_attrs(attrs);
    Size count = outputs[0].numel() * 2;
    for (int64_t axis = 0; axis < inputs[0].rank(); ++axis) {
      if (!labels.out.contains(labels.left[axis])) count *= inputs[0].size(axis);
    }
    return count;
  }
  std::string describe(const Attrs& attrs) const override {
    const auto [left, right, out] = Contraction::from_attrs(attrs);
    return text("'", letters(left), ",", letters(right), "->", letters(out), "'");
  }
} contract_primitive("contract");

}  // namespace

const Primitive& kContract = contract_primitive;

Attrs Contraction::to_attrs() const {
  Attrs attrs{.ints = left, .option = static_cast<int>(left.size() << 8 | right.size())};
  attrs.ints.append(right);
  attrs.ints.append(out);
  return attrs;
}

Contraction Contraction::from_attrs(const Attrs& attrs) {
  const std::size_t left_end = attrs.option >> 8;
  const std::size_t right_end = left_end + (attrs.option & 0xff);
  return {attrs.ints.sub(0, left_end), attrs.ints.sub(left_end, right_end),
          attrs.ints.sub(right_end)};
}

Value contract(const Value& left, const Value& right, const Contraction& contraction) {
  return bind_one(kContract, {left, right}, contraction.to_attrs());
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
    for (int64_t axis = 0; axis < rank; ++axis) {
      const int64_t label = batch.ssize() - rank + axis;
      if (x.size(axis).is(1) && !batch[label].is(1)) continue;
      labels.push_back(label);
      shape.push_back(x.size(axis));
    }
    shape.append(x.shape().begin() + rank, x.shape().end());
    return reshape(x, std::move(shape));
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
