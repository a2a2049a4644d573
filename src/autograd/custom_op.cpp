// A custom operator is a Function whose forward is the primitive custom_op.
#include "taper/autograd/custom_op.h"

#include "primitives/custom.h"
#include "tensor/access.h"

namespace taper {

using namespace detail;

namespace {

class DefinedKernel final : public prim::CustomKernel {
 public:
  explicit DefinedKernel(CustomOp::Definition definition) : definition(std::move(definition)) {}

  std::string describe() const override { return definition.name; }
  void run(Inputs inputs, Inputs outputs) const override {
    definition.kernel(arrays_of(inputs), arrays_of(outputs));
  }

  const CustomOp::Definition definition;

 private:
  static SmallVector<KernelArray, 4> arrays_of(Inputs values) {
    SmallVector<KernelArray, 4> arrays;
    for (const Value& each : values)
      arrays.push_back(
          {each.bytes(), each.dtype(), concrete(each.shape()), each.numel().concrete()});
    return arrays;
  }
};

class CustomFunction final : public UserFunction {
 public:
  using Context = autograd::Context;

  explicit CustomFunction(CustomOp::Definition definition)
      : kernel_(make_ref<DefinedKernel>(std::move(definition))), own_(kernel_->definition) {
    has_backward = static_cast<bool>(own_.backward);
    has_vmap = static_cast<bool>(own_.vmap);
  }

  std::string name() const override { return own_.name; }
  Tensors forward(Context& ctx, const Tensors& inputs) const override {
    prim::CustomAttrs attrs{kernel_, kernel_};
    for (const TensorType& type : own_.shapes(inputs))
      attrs.outputs.push_back({type.shape, type.dtype});
    Tensors outputs = wrap_all(bind(prim::kCustom, values_of(inputs), attrs));
    setup_context(ctx, inputs, outputs);
    return outputs;
  }
  void setup_context(Context& ctx, const Tensors& inputs, const Tensors& outputs) const override {
    Tensors saved = inputs;
    saved.insert(saved.end(), outputs.begin(), outputs.end());
    if (has_backward) ctx.save_for_backward(std::move(saved));
  }
  Tensors backward(Context& ctx, const Tensors& grads) const override {
    const Tensors& saved = ctx.saved_tensors();
    const auto outputs = saved.end() - std::ssize(grads);
    return own_.backward({saved.begin(), outputs}, {outputs, saved.end()}, grads);
  }
  Tensors jvp(Context&, const Tensors&) const override { return {}; }
  Tensors vmap(const autograd::VmapInfo& info, const Tensors& inputs) const override {
    return own_.vmap(info, inputs);
  }

 private:
  const Ref<const DefinedKernel> kernel_;
  const CustomOp::Definition& own_;
};

}  // namespace

CustomOp::CustomOp(Definition definition) {
  if (definition.name.empty() || !definition.shapes || !definition.kernel)
    fail<ValueError>("CustomOp", "needs a name, a shape rule and a kernel");
  function_ = make_ref<CustomFunction>(std::move(definition));
}

Tensors CustomOp::operator()(const Tensors& inputs) const {
  for (const Tensor& input : inputs) {
    if (!input.defined()) fail<ValueError>(function_->name(), "needs defined tensors");
  }
  return apply_function(function_, inputs);
}

}  // namespace taper
