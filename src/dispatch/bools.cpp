#include "dispatch/bools.h"

namespace taper::detail {
namespace {

// Calls `visit(first, length, step)` for runs that cover the elements, as bytes from element zero.
template <class Visit>
void for_each_run(const Value& value, const Visit& visit) {
  if (value.numel() == 0) return;
  if (is_dense(value.shape(), value.strides())) return visit(0, value.numel().concrete(), 1);
  Ints lengths{1};
  Ints steps{1};
  for (const int64_t axis : stride_order(value.shape(), value.strides())) {
    if (value.strides()[axis] == 0 || value.size(axis) == 1) continue;
    lengths.push_back(value.size(axis).concrete());
    steps.push_back(value.strides()[axis].concrete());
  }
  const auto walk = [&](const auto& self, std::size_t axis, int64_t first) -> void {
    if (axis + 1 == lengths.size()) return visit(first, lengths[axis], steps[axis]);
    for (int64_t i = 0; i < lengths[axis]; ++i) self(self, axis + 1, first + i * steps[axis]);
  };
  walk(walk, 0, 0);
}

void copy_truths(const Value& source, const Value& target) {
  const auto* from = source.data<uint8_t>();
  auto* to = target.data<uint8_t>();
  for_each_run(source, [&](int64_t first, int64_t length, int64_t step) {
    for (int64_t i = 0; i < length; ++i) to[first + i * step] = from[first + i * step] != 0;
  });
}

}  // namespace

Value with_zeros_and_ones(const Value& value) {
  if (!may_hold_any_byte(value)) return value;
  const auto* bytes = value.data<uint8_t>();
  uint8_t bits = 0;
  for_each_run(value, [&](int64_t first, int64_t length, int64_t step) {
    uint8_t run = 0;
    for (int64_t i = 0; step == 1 && i < length; ++i) run |= bytes[first + i];
    for (int64_t i = 0; step != 1 && i < length; ++i) run |= bytes[first + i * step];
    bits |= run;
  });
  if (bits <= 1) return value;
  Layout layout = value.layout();
  layout.offset = 0;
  Size span = 1;
  for (int64_t axis = 0; axis < value.rank(); ++axis) {
    const Size reach = (value.size(axis) - 1) * value.strides()[axis];
    if (reach < 0) layout.offset -= reach;
    span += reach < 0 ? -reach : reach;
  }
  const Value memory = host_value(contiguous_layout({{span}, bool_, Device()}));
  Value copy(std::move(layout), memory.storage());
  copy_truths(value, copy);
  return copy;
}

void make_zeros_and_ones(const Value& value) { copy_truths(value, value); }

}  // namespace taper::detail
