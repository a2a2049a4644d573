#include "loop_ir/builder.h"

#include <cstdio>

#include "loop_ir/target.h"

namespace taper::detail {

int RegionBuilder::add_buffer(Region::Buffer buffer) {
  region_.buffers.push_back(std::move(buffer));
  return static_cast<int>(region_.buffers.size()) - 1;
}

void RegionBuilder::add_map(Op op, int out, const Ints& arguments) {
  pointwise_.push_back({Statement::Kind::kMap, op, Combine::kSum, out, arguments});
}

void RegionBuilder::add_reduction(Combine combine, int out, int argument) {
  pointwise_.push_back({Statement::Kind::kReduce, Op::kConvert, combine, out, {argument}});
}

CacheKey RegionBuilder::key() const {
  CacheKey key{region_.axes.ssize(), std::ssize(region_.buffers)};
  key.append(region_.axes);
  for (const Region::Buffer& buffer : region_.buffers) {
    key.append(Ints{static_cast<int>(buffer.dtype), buffer.place, buffer.offset});
    key.append(buffer.strides);
  }
  for (const auto& [kind, op, combine, out, arguments] : pointwise_) {
    key.append(Ints{static_cast<int>(kind), static_cast<int>(op), static_cast<int>(combine), out});
    key.append(arguments);
  }
  return key;
}

int64_t RegionBuilder::estimated_bytes() const {
  return (2 << 10) + 256 * (std::ssize(region_.statements) + std::ssize(pointwise_));
}

View RegionBuilder::view_along_axes(int id) {
  const Ints& axes = region_.axes;
  Region::Buffer& buffer = region_.buffers[id];
  buffer.shape = Ints(axes.size(), 1);
  View view{{Ints(axes.size(), 0), axes, {}}, id};
  for (int64_t axis = 0; axis < axes.ssize(); ++axis) {
    if (buffer.strides[axis] == 0) continue;
    buffer.shape[axis] = axes[axis];
    view.add_term(axis, axis, 1);
  }
  return view;
}

Ref<CompiledRegion> RegionBuilder::compile(Device device) {
  for (const auto& [kind, op, combine, out, arguments] : std::exchange(pointwise_, {})) {
    Statement statement{
        kind, op, combine, view_along_axes(out), {}, range(0, region_.axes.ssize())};
    for (const int64_t id : arguments)
      statement.arguments.push_back(view_along_axes(static_cast<int>(id)));
    add(std::move(statement));
  }
  if (ir_checks() == IrChecks::kPrint) std::fputs(to_string(region_).c_str(), stderr);
  if (ir_checks() != IrChecks::kNone) verify(region_);
  return target_of(device).compile(region_, device);
}

}  // namespace taper::detail
