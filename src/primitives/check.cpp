#include "primitives/check.h"

#include "primitives/layout.h"

namespace taper::detail::prim {
namespace {

const struct Check final : Constant {
  using Constant::Constant;
  void infer(Inputs inputs, const Attrs&, OutputSpecs&) const override {
    if (inputs[0].dtype() != bool_) fail(name(), "needs a bool condition, got ", inputs[0].dtype());
  }
  Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const override {
    return bind(*this, all_batched(inputs, batch), attrs);
  }
  bool has_effect() const override { return true; }
  std::string describe(const Attrs& attrs) const override { return attrs.payload->describe(); }
} check_primitive("check");

}  // namespace

const Primitive& kCheck = check_primitive;

void CheckMessage::raise(const std::string& detail) const {
  std::string message = reason;
  if (const std::size_t hole = message.find("{}"); hole != std::string::npos) {
    message.replace(hole, 2, detail);
  }
  detail::raise(kind, op, {message});
}

void check(const Value& holds, ErrorKind kind, std::string op, std::string reason,
           const Value& detail) {
  Values operands{holds};
  if (detail) operands.push_back(broadcast(detail, holds.shape()));
  bind(kCheck, operands,
       {.payload = make_ref<CheckMessage>(kind, std::move(op), std::move(reason))});
}

}  // namespace taper::detail::prim
