// Runs a user's kernel on contiguous arrays, once for each example of a batch.
#include "primitives/custom.h"

#include "backends/cpu/iteration/strided.h"

namespace taper::detail::cpu {
namespace {

Values examples_at(Inputs values, std::size_t batch_rank, int64_t position) {
  Values examples;
  for (const Value& value : values) {
    Layout layout = contiguous_layout({value.shape().sub(batch_rank), value.dtype()});
    layout.offset = value.layout().offset + numel(layout.shape) * position;
    examples.push_back(Value(std::move(layout), value.storage()));
  }
  return examples;
}

void custom_kernel(const KernelCall& call) {
  const auto& custom = call.attrs.as<prim::CustomAttrs>();
  Values inputs(call.inputs.begin(), call.inputs.end());
  for (Value& input : inputs) {
    if (input.is_contiguous()) continue;
    const Value strided = std::exchange(input, host_value(contiguous_layout(input.type())));
    copy_elements(input, strided);
  }
  const std::size_t rank = custom.batch.size();
  for (int64_t i = 0; i < numel(custom.batch).concrete(); ++i)
    custom.kernel->run(examples_at(inputs, rank, i), examples_at(call.outputs, rank, i));
}

const KernelRegistration kRegistration{{"custom_op", custom_kernel}};

}  // namespace
}  // namespace taper::detail::cpu
