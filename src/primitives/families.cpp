#include "primitives/families.h"

#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"

namespace taper::detail::prim {

Values Linear::jvp(const Site& site, Inputs tangents) const {
  const std::size_t linear = linear_inputs(tangents.size());
  Values operands;
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    if (i >= linear) {
      operands.push_back(site.input(i));
    } else {
      operands.push_back(tangents[i] ? tangents[i] : zeros(site.input_type(i)));
    }
  }
  return bind(*this, operands, site.attrs());
}

Values Bilinear::jvp(const Site& site, Inputs tangents) const {
  Value left;
  Value right;
  if (tangents[0]) left = bind_one(*this, {tangents[0], site.input(1)}, site.attrs());
  if (tangents[1]) right = bind_one(*this, {site.input(0), tangents[1]}, site.attrs());
  return {add_defined(left, right)};
}

Values Bilinear::vjp(const Site& site, Inputs cotangents) const {
  Values result(2, Value());
  for (std::size_t i = 0; i < 2; ++i) {
    if (site.needs(i)) result[i] = transpose(i, site, cotangents[0], conj(site.input(1 - i)));
  }
  return result;
}

Values Source::batch(Inputs, const Batch&, const Attrs&) const {
  fail(name(), "needs plain values, and got one that vmap maps");
}

Values all_batched(Inputs inputs, const Batch& batch) {
  Values result;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Value& input = inputs[i];
    result.push_back(batch.mapped[i] ? input
                                     : broadcast(input, prepend(batch.size, input.shape())));
  }
  return result;
}

Values with_batch_axis(Inputs inputs, const Batch& batch) {
  Values result;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    result.push_back(batch.mapped[i] ? inputs[i] : unsqueeze(inputs[i], 0));
  }
  return result;
}

Value add_defined(const Value& a, const Value& b) { return a && b ? a + b : (a ? a : b); }

}  // namespace taper::detail::prim
