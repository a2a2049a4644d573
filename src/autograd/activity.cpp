#include "autograd/activity.h"

#include <algorithm>

#include "primitives/elementwise.h"
#include "primitives/layout.h"

namespace taper::detail {
namespace {

bool has_slope_in(const Primitive& primitive, std::size_t input) {
  if (&primitive == &prim::kWrite) return input == 1;
  const std::optional<Op> op = prim::op_of(primitive);
  for (const Op step : {Op::kSign, Op::kFloor, Op::kRound, Op::kTrunc}) {
    if (op == step) return false;
  }
  return primitive.is_differentiable() && (op != Op::kCopysign || input == 0);
}

}  // namespace

void Activity::mark(const Value& value, Sources sources) {
  storages_[value.innermost().storage().get()] |= sources;
}

Activity::Sources Activity::sources_of(const Value& value) const {
  const Value& plain = value.innermost();
  if (!is_inexact(plain.dtype()) || plain.is_literal()) return 0;
  const auto found = storages_.find(plain.storage().get());
  if (found == storages_.end()) return 0;
  return found->second | (plain.storage()->exported ? exported_ : 0);
}

void Activity::after_primitive(const Primitive& primitive, Inputs inputs, Inputs outputs) {
  if (outer_) outer_->after_primitive(primitive, inputs, outputs);
  Sources sources = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Sources own = sources_of(inputs[i]);
    if (own != 0 && has_slope_in(primitive, i)) sources |= own;
  }
  for (const Value& output : outputs) {
    const Ref<Storage>& storage = output.innermost().storage();
    const bool is_new =
        &primitive == &prim::kWrite
            ? known_equal(output.numel() * itemsize(output.dtype()), storage->nbytes)
            : std::none_of(inputs.begin(), inputs.end(),
                           [&](const Value& input) { return input.storage() == storage; });
    if (is_new) {
      storages_[storage.get()] = sources;
    } else if (sources != 0) {
      storages_[storage.get()] |= sources;
    }
  }
}

void Activity::before_read(const Value& value) {
  if (outer_) outer_->before_read(value);
  exported_ |= sources_of(value);
}

void Activity::after_import(const Value& value) {
  if (outer_) outer_->after_import(value);
  storages_[value.storage().get()] = exported_;
}

}  // namespace taper::detail
