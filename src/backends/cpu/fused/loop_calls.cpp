#include "backends/cpu/fused/loop_calls.h"

#include <algorithm>
#include <cstdlib>

namespace taper::detail::cpu {
namespace {

// For shorter rows, spreading the operands out costs less than a call for each row.
constexpr int64_t kShortRow = 16;
constexpr int64_t kMaxRowsAtOnce = 256;

int64_t width(const TileOperand& operand) { return itemsize(operand.dtype); }

// From outermost to innermost.
Ints order_of(const TileOperand& operand) {
  Ints order = range(0, operand.strides.ssize());
  const auto weight = [&](int64_t axis) {
    return operand.strides[axis] == 0 ? INT64_MAX : std::abs(operand.strides[axis]);
  };
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return weight(a) > weight(b); });
  return order;
}

Mask varying(const Ints& shape, const TileOperand& operand) {
  Mask varies;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    varies.push_back(operand.strides[axis] != 0 && shape[axis] > 1);
  return varies;
}

Ints only_where(Ints shape, const Mask& varies) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = varies[axis] ? shape[axis] : 1;
  return shape;
}

}  // namespace

// The axes from innermost to outermost in the guide's order, merged where all operands allow.
LoopCalls::Axes LoopCalls::nest_of(const Ints& shape, std::span<const TileOperand> operands,
                                   std::size_t guide) {
  const Ints order = order_of(operands[guide]);
  Axes axes;
  for (int64_t i = order.ssize() - 1; i >= 0; --i) {
    if (shape[order[i]] == 1) continue;
    Axis axis{shape[order[i]]};
    bool continues = !axes.empty();
    for (std::size_t k = 0; k < operands.size(); ++k) {
      axis.strides[k] = operands[k].strides[order[i]];
      continues = continues && axis.strides[k] == axes.back().strides[k] * axes.back().size;
    }
    if (continues) axes.back().size *= axis.size;
    if (!continues) axes.push_back(axis);
  }
  if (axes.empty()) {
    axes.emplace_back();
    for (std::size_t k = 0; k < operands.size(); ++k) axes[0].strides[k] = width(operands[k]);
  }
  return axes;
}

LoopCalls::Call& LoopCalls::add_call(Call::Kind kind, std::span<const TileOperand> operands,
                                     std::span<const Axis> outer) {
  Call& call = calls_.emplace_back();
  call.kind = kind;
  for (std::size_t k = 0; k < operands.size(); ++k) {
    call.bases[k] = operands[k].base;
    call.offsets[k] = operands[k].offset;
  }
  call.first = static_cast<uint32_t>(outer_axes_.size());
  call.outer_count = static_cast<uint16_t>(outer.size());
  outer_axes_.insert(outer_axes_.end(), outer.begin(), outer.end());
  return call;
}

TileOperand LoopCalls::dense_temporary(const Ints& shape, const Ints& order, const Mask& varies,
                                       DType dtype) {
  TileOperand operand{0, 0, Ints(shape.size(), 0), dtype};
  int64_t bytes = itemsize(dtype);
  for (int64_t i = order.ssize() - 1; i >= 0; --i) {
    if (varies[order[i]]) operand.strides[order[i]] = std::exchange(bytes, bytes * shape[order[i]]);
  }
  operand.offset = scratch_->allocate(bytes);
  temporaries_.emplace_back(operand.offset, bytes);
  return operand;
}

TileOperand LoopCalls::temporary(const Ints& shape, const TileOperand& like) {
  return dense_temporary(shape, order_of(like), varying(shape, like), like.dtype);
}

void LoopCalls::release_temporaries() {
  for (const auto& [offset, bytes] : temporaries_) scratch_->release(offset, bytes);
  temporaries_.clear();
}

void LoopCalls::add_copy(const Ints& shape, const TileOperand& out, const TileOperand& in) {
  const TileOperand operands[] = {out, in};
  const Axes axes = nest_of(shape, operands, 0);
  if (axes.size() == 1 && axes[0].strides[0] == width(out) && axes[0].strides[1] == width(in)) {
    Call& call = add_call(Call::Kind::kLoop, operands, {});
    call.loop = find_convert(out.dtype, out.dtype);
    call.length = axes[0].size;
    return;
  }
  Call& call = add_call(Call::Kind::kCopy, operands, {});
  call.itemsize = static_cast<uint8_t>(width(out));
  call.first = static_cast<uint32_t>(copy_axes_.size());
  call.outer_count = static_cast<uint16_t>(axes.size());
  for (const Axis& axis : axes) copy_axes_.push_back({axis.size, axis.strides[0], axis.strides[1]});
}

void LoopCalls::add_map(const Chain& chain, const Ints& shape, std::vector<TileOperand> operands) {
  const Op op = chain.first;
  const TileOperand out = operands[0];
  if (op == Op::kConvert && out.dtype == operands[1].dtype)
    return add_copy(shape, out, operands[1]);
  const auto loop_for = [&](unsigned scalars) {
    if (op == Op::kConvert)
      return scalars == 0 ? find_convert(operands[1].dtype, out.dtype) : nullptr;
    return find_loop(op, operands.back().dtype, scalars);
  };
  const Ints order = order_of(out);
  const Mask all = varying(shape, out);
  const auto stage = [&](std::size_t k, const Mask& varies) {
    const TileOperand staged = dense_temporary(shape, order, varies, operands[k].dtype);
    if (k > 0) add_copy(only_where(shape, varies), staged, operands[k]);
    operands[k] = staged;
  };

  // Make every operand contiguous or constant along the inner axis.
  Axes axes = nest_of(shape, operands, 0);
  if (axes[0].strides[0] != width(out)) stage(0, all);
  int64_t inner = -1;
  for (const int64_t axis : order) inner = all[axis] ? axis : inner;
  for (std::size_t k = 1; k < operands.size() && inner >= 0; ++k) {
    const int64_t stride = operands[k].strides[inner];
    if (stride != 0 && stride != width(operands[k])) stage(k, varying(shape, operands[k]));
  }
  axes = nest_of(shape, operands, 0);
  const auto is_flat = [&](std::size_t k) {
    return nest_of(shape, {&operands[k], 1}, 0).size() == 1;
  };
  if (axes[0].size < kShortRow && axes.size() > 1 && axes[1].size * axes.back().size > 4) {
    if (!is_flat(0)) stage(0, all);
    for (std::size_t k = 1; k < operands.size(); ++k) {
      const TileOperand pair[] = {operands[0], operands[k]};
      if (nest_of(shape, pair, 0).size() > 1) stage(k, all);
    }
    axes = nest_of(shape, operands, 0);
  }
  if ((op == Op::kAdd || op == Op::kMul) && axes[0].strides[1] == 0) {
    std::swap(operands[1], operands[2]);
    axes = nest_of(shape, operands, 0);
  }
  const auto has_loop = [&](unsigned mask) {
    return chain.then ? find_chain(chain, out.dtype, mask) != nullptr : loop_for(mask) != nullptr;
  };
  unsigned scalars = 0;
  for (std::size_t k = 1; k < operands.size(); ++k)
    scalars |= axes[0].strides[k] == 0 ? 1U << (k - 1) : 0;
  for (std::size_t k = 1; k < operands.size() && !has_loop(scalars); ++k) {
    if ((scalars & 1U << (k - 1)) == 0) continue;
    stage(k, all);
    scalars &= ~(1U << (k - 1));
    axes = nest_of(shape, operands, 0);
  }

  const bool wants_chain = chain.then || axes.size() > 1;
  if (const ChainLoop loop = wants_chain ? find_chain(chain, out.dtype, scalars) : nullptr) {
    if (axes.size() == 1) axes.emplace_back();
    add_call(Call::Kind::kChain, operands, std::span(axes).subspan(1)).chain = loop;
  } else {
    const auto kind = axes.size() == 1 ? Call::Kind::kLoop : Call::Kind::kLoopRows;
    add_call(kind, operands, std::span(axes).subspan(1)).loop = loop_for(scalars);
  }
  calls_.back().length = axes[0].size;
  if (operands[0].base != out.base || operands[0].offset != out.offset)
    add_copy(shape, out, operands[0]);
}

// Each round removes one run of axes, with the loop that suits the input's inner axis.
void LoopCalls::add_reduce(Combine combine, Ints shape, const TileOperand& out, TileOperand in) {
  while (true) {
    const TileOperand pair[] = {out, in};
    if (nest_of(shape, pair, 1)[0].strides[1] != width(in)) {
      const TileOperand packed =
          dense_temporary(shape, order_of(in), Mask(shape.size(), true), in.dtype);
      add_copy(shape, packed, in);
      in = packed;
    }
    // The innermost run of reduced axes that is evenly strided in the input.
    const Ints order = order_of(in);
    Mask removed(shape.size(), false);
    int64_t length = 1;
    int64_t stride = 0;
    bool others_remain = false;
    for (int64_t i = order.ssize() - 1; i >= 0; --i) {
      const int64_t axis = order[i];
      if (shape[axis] == 1 || out.strides[axis] != 0) continue;
      removed[axis] = length == 1 || in.strides[axis] == stride * length;
      others_remain = others_remain || !removed[axis];
      if (length == 1) stride = in.strides[axis];
      if (removed[axis]) length *= shape[axis];
    }
    if (length == 1) return add_copy(shape, out, in);
    Mask kept;
    for (const bool is_removed : removed) kept.push_back(!is_removed);
    shape = only_where(shape, kept);

    TileOperand operands[] = {out, in};
    if (others_remain || nest_of(shape, operands, 1)[0].strides[0] != width(out)) {
      operands[0] = dense_temporary(shape, order, kept, in.dtype);
    }
    const Axes axes = nest_of(shape, operands, 1);
    const bool by_rows = stride == width(in);
    Call& call = add_call(Call::Kind::kReduction, operands, std::span(axes).subspan(1));
    call.reduction =
        by_rows ? find_row_reduction(combine, in.dtype) : find_column_reduction(combine, in.dtype);
    call.length = by_rows ? length : axes[0].size;
    call.rows = by_rows ? axes[0].size : length;
    call.row_stride = by_rows ? axes[0].strides[1] : stride;
    if (!by_rows && length > kMaxRowsAtOnce) {
      // Blocks of rows keep a long sum accurate.
      call.loop = find_loop(op_of(combine), in.dtype, 0);
      call.offsets[2] = dense_temporary({call.length}, {0}, {true}, in.dtype).offset;
    }
    if (operands[0].base == out.base && operands[0].offset == out.offset) return;
    in = operands[0];
  }
}

void LoopCalls::add_contract(const Ints& shape, const TileOperand& out, const TileOperand& a,
                             const TileOperand& b, bool parallel) {
  const TileOperand operands[] = {out, a, b};
  prim::Contraction labels;
  Ints* const lists[] = {&labels.out, &labels.left, &labels.right};
  Layout layouts[3];
  for (int64_t axis = 0; axis < shape.ssize(); ++axis) {
    if (shape[axis] == 1) continue;
    const bool is_summed = out.strides[axis] == 0;
    const bool has[] = {!is_summed, is_summed || a.strides[axis] != 0 || b.strides[axis] == 0,
                        is_summed || b.strides[axis] != 0};
    for (int k = 0; k < 3; ++k) {
      if (!has[k]) continue;
      lists[k]->push_back(axis);
      layouts[k].shape.push_back(shape[axis]);
      layouts[k].strides.push_back(operands[k].strides[axis] / width(out));
    }
  }
  add_call(Call::Kind::kContraction, operands, {}).first = static_cast<uint32_t>(plans_.size());
  plans_.emplace_back(out.dtype, gemm_axes(labels, layouts[1], layouts[2], layouts[0]), parallel);
}

void LoopCalls::add_indexed(bool scatters, const Ints& shape, std::span<const TileOperand> operands,
                            std::vector<IndexedLoop::Index> indices) {
  std::vector<Ints> strides;
  for (const TileOperand& operand : operands) strides.push_back(operand.strides);
  add_call(Call::Kind::kIndexed, operands, {}).first = static_cast<uint32_t>(indexed_.size());
  indexed_.emplace_back(scatters, operands[0].dtype, shape, strides, std::move(indices));
}

void LoopCalls::add_native(std::shared_ptr<const native::Kernel> kernel, const Ints& extents,
                           std::span<const TileOperand> operands) {
  const auto room = [&](int64_t bytes) {
    return dense_temporary({bytes + 1}, {0}, {true}, uint8).offset;
  };
  const int64_t table = room(std::ssize(operands) * 2 * static_cast<int64_t>(sizeof(char*)));
  const int64_t spill = room(kernel->spill_bytes());
  add_call(Call::Kind::kNative, {}, {}).first = static_cast<uint32_t>(native_.size());
  native_.push_back({{std::move(kernel), extents}, {}, table, spill});
  for (const TileOperand& operand : operands)
    native_.back().starts.emplace_back(operand.base, operand.offset);
}

void LoopCalls::NativeCall::run(char* const* bases) const {
  char** const pointers = reinterpret_cast<char**>(bases[0] + table);
  for (std::size_t i = 0; i < starts.size(); ++i)
    pointers[i] = bases[starts[i].first] + starts[i].second;
  launch.run(pointers, bases[0] + spill);
}

template <class Body>
void LoopCalls::for_each_outer(std::span<const Axis> axes, char* const* first, const Body& body) {
  if (axes.empty()) return body(first[0], first[1], first[2], first[3], first[4]);
  const Axis row = axes[0];
  int64_t positions[64];
  std::fill_n(positions, axes.size(), 0);
  char* at[kOperands] = {first[0], first[1], first[2], first[3], first[4]};
  while (true) {
    for (int64_t i = 0; i < row.size; ++i) {
      const auto in_row = [&](int k) { return at[k] + i * row.strides[k]; };
      body(in_row(0), in_row(1), in_row(2), in_row(3), in_row(4));
    }
    std::size_t axis = 1;
    for (; axis < axes.size() && ++positions[axis] == axes[axis].size; ++axis) {
      positions[axis] = 0;
      for (int k = 0; k < kOperands; ++k) at[k] -= axes[axis].strides[k] * (axes[axis].size - 1);
    }
    if (axis == axes.size()) return;
    for (int k = 0; k < kOperands; ++k) at[k] += axes[axis].strides[k];
  }
}

void LoopCalls::run(char* const* bases) const {
  const auto outer_axes = [&](const Call& call) {
    return std::span(outer_axes_).subspan(call.first, call.outer_count);
  };
  for (const Call& call : calls_) {
    const auto operand = [&](int k) { return bases[call.bases[k]] + call.offsets[k]; };
    if (call.kind == Call::Kind::kLoop) [[likely]] {
      call.loop(operand(0), operand(1), operand(2), operand(3), call.length);
      continue;
    }
    if (call.kind == Call::Kind::kNative) {
      native_[call.first].run(bases);
      continue;
    }
    char* const at[kOperands] = {operand(0), operand(1), operand(2), operand(3), operand(4)};
    if (call.kind == Call::Kind::kChain) {
      const Axis& rows = outer_axes_[call.first];
      for_each_outer(outer_axes(call).subspan(1), at,
                     [&](auto... pointers) { call.chain(pointers..., call.length, rows); });
    } else if (call.kind == Call::Kind::kLoopRows) {
      for_each_outer(
          outer_axes(call), at,
          [loop = call.loop, length = call.length](char* out, char* a, char* b, char* c, char*) {
            loop(out, a, b, c, length);
          });
    } else if (call.kind == Call::Kind::kReduction) {
      for_each_outer(outer_axes(call), at, [&](char* out, char* in, char* partial, char*, char*) {
        const int64_t block = call.loop ? kMaxRowsAtOnce : call.rows;
        call.reduction(out, in, call.length, block, call.row_stride);
        for (int64_t row = block; row < call.rows; row += block) {
          call.reduction(partial, in + row * call.row_stride, call.length,
                         std::min(block, call.rows - row), call.row_stride);
          call.loop(out, out, partial, nullptr, call.length);
        }
      });
    } else if (call.kind == Call::Kind::kCopy) {
      copy_block(at[0], at[1], call.itemsize, {copy_axes_.data() + call.first, call.outer_count});
    } else if (call.kind == Call::Kind::kIndexed) {
      indexed_[call.first].run(at);
    } else {
      plans_[call.first].run(at[1], at[2], at[0]);
    }
  }
}

}  // namespace taper::detail::cpu
