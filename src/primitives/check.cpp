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
  bool can_fail(DType) const override { return true; }
  bool has_effect() const override { return true; }
} check_primitive("check");

}  // namespace

const Primitive& kCheck = check_primitive;

void CheckAttrs::fields(FieldVisitor& visit) {
  static constexpr const char* kKinds[] = {"runtime",         "value",  "index",         "type",
                                           "not_implemented", "linalg", "out_of_memory", "file"};
  static constexpr const char* kRelations[] = {"equal", "not_equal", "at_most"};
  visit.choice("kind", kind, kKinds), visit("op", op), visit("reason", reason);
  if (!condition) return;
  visit.choice("relation", condition->kind, kRelations);
  visit("left", condition->left), visit("right", condition->right);
}

std::string CheckAttrs::describe() const {
  return condition ? text(*condition, ", '", op, "'") : text("'", op, ": ", reason, "'");
}

void CheckAttrs::raise(const std::string& detail) const {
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
  bind(kCheck, operands, CheckAttrs{kind, std::move(op), std::move(reason)});
}

}  // namespace taper::detail::prim
