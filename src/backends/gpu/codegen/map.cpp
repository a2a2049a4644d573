// Elementwise kernels, for one operation or a fused region of them.
#include "backends/gpu/codegen/launchers.h"

namespace taper::detail::codegen {

void map(Queue& queue, Inputs outputs, Inputs inputs, const MapBody& body) {
  const Value& first = outputs[0];
  Values all(inputs.begin(), inputs.end());
  all.append(outputs);
  Nest nest(all.size());
  for (const int64_t axis : stride_order(first.shape(), first.strides()))
    nest.add(first.size(axis).concrete(), strides_along(all, axis, first.rank()));
  if (nest.count() == 0) return;

  Writer writer(queue);
  const std::vector<KernelOperand> operands = writer.operands(all);
  writer.line("if (item >= ", writer.number(nest.count()), ") return;");
  const std::vector<Code> at = writer.offsets(nest, "item", true);
  std::vector<Term> terms;
  for (std::size_t k = 0; k < inputs.size(); ++k) terms.push_back(writer.let(operands[k][at[k]]));
  terms = body(writer, terms);
  for (std::size_t k = inputs.size(); k < all.size(); ++k)
    writer.store(operands[k], at[k], terms[k - inputs.size()]);
  writer.launch(nest.count());
}

Value as_bits(const Value& value) {
  Layout layout = value.layout();
  for (const DType dtype : {uint8, int16, int32, int64}) {
    if (itemsize(dtype) == itemsize(value.dtype())) layout.dtype = dtype;
  }
  return {std::move(layout), value.storage()};
}

Value restrided(const Value& value, const Ints& shape, const Ints& strides) {
  return {
      {{to_shape(shape), value.dtype(), value.device()}, to_shape(strides), value.layout().offset},
      value.storage()};
}

void copy(Queue& queue, const Value& target, const Value& source) {
  const bool converts = target.dtype() != source.dtype();
  const Value to = converts ? target : as_bits(target);
  map(queue, {&to, 1}, Values{converts ? source : as_bits(source)},
      [&](Writer& writer, const std::vector<Term>& in) {
        return std::vector{convert(writer, in[0], to.dtype())};
      });
}

void fill(Queue& queue, const Value& target, const Scalar& scalar) {
  copy(queue, target, literal(scalar, target.dtype()));
}

}  // namespace taper::detail::codegen
