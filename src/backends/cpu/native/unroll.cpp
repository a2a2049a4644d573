#include "backends/cpu/native/unroll.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "backends/cpu/simd/loops.h"

namespace taper::detail::cpu::native {
namespace {

using enum Code;

// Displacements must fit 32 bits, with those of a vector's other lanes.
constexpr int64_t kStreamSpan = int64_t{1} << 30;

bool is_real(DType dtype) { return dtype == float32 || dtype == float64; }
bool is_word(DType dtype) { return dtype == int32 || dtype == int64; }

Lane lane_of(DType dtype) {
  if (is_real(dtype)) return dtype == float32 ? Lane::kF32 : Lane::kF64;
  return dtype == int64 ? Lane::kI64 : Lane::kI32;
}

bool has_operation(Op op, DType dtype) {
  if (op == Op::kWhere || is_real(dtype)) return true;
  const bool is_logical = op == Op::kNot || (op >= Op::kAnd && op <= Op::kXor) || op == Op::kEq ||
                          op == Op::kNe || op == Op::kAdd || op == Op::kMul || op == Op::kMaximum ||
                          op == Op::kMinimum;
  const bool is_arithmetic =
      op == Op::kNeg || op == Op::kAbs || op == Op::kSub || is_comparison(op);
  return is_word(dtype) ? is_logical || is_arithmetic : dtype == bool_ && is_logical;
}

bool has_conversion(DType from, DType to) {
  if (from == to || (is_half(from) && to == float32) || (from == float32 && is_half(to)))
    return true;
  const auto is_plain = [](DType dtype) {
    return is_real(dtype) || is_word(dtype) || dtype == bool_;
  };
  return is_plain(from) && is_plain(to);
}

// Single operations, with the results of the interpreter's loops.
class Operations : public SsaBuilder {
 public:
  using SsaBuilder::SsaBuilder;

  int convert(int x, DType from, DType to) {
    const Lane lane = lane_of(to);
    if (from == to) return x;
    if (from == bool_) return select(x, number(lane, 1), number(lane, 0));
    if (to == bool_) return compare(Op::kNe, x, number(lane_of(from), 0));
    if (from == float16 || to == float16)
      return unary(to == float16 ? kToHalf : kFromHalf, lane, x);
    if (from == bfloat16) return unary(kShiftLeft, lane, x, 16);
    if (to == bfloat16) {
      const int to_even = binary(kAnd, unary(kShiftRight, lane, x, 16), bits(lane, 1));
      const int sum = binary(kAdd, binary(kAdd, to_even, bits(lane, 0x7fff)), as_integer(x));
      return select(binary(kNe, x, x), bits(lane, 0x7fc0), unary(kShiftRight, lane, sum, 16));
    }
    if (from == int32 || is_real(from) == is_real(to)) return unary(kConvert, lane, x);
    return call(kCallLoop, reinterpret_cast<const void*>(find_convert(from, to)), lane, x);
  }

  /// Bit i of `uniform` says that operand i is one number for the whole loop.
  int apply(Op op, DType dtype, int a, int b, unsigned uniform = 0) {
    if (dtype == bool_ && b >= 0) b = resized(b, is_wide((*this)[a].lane));
    if (is_comparison(op)) return compare(op, a, b);
    const Lane lane = (*this)[a].lane;
    switch (op) {
      case Op::kNot: return negation(a);
      case Op::kAnd: return binary(kAnd, a, b);
      case Op::kOr: return binary(kOr, a, b);
      case Op::kXor: return binary(kXor, a, b);
      case Op::kAdd: return binary(dtype == bool_ ? kOr : kAdd, a, b);
      case Op::kSub: return binary(kSub, a, b);
      case Op::kMaximum:
      case Op::kMinimum: return extreme(op == Op::kMaximum, dtype, a, b);
      case Op::kNeg: return is_float(lane) ? unary(kNeg, lane, a) : binary(kSub, bits(lane, 0), a);
      case Op::kAbs:
        if (is_float(lane))
          return binary(kAnd, a, bits(lane, is_wide(lane) ? INT64_MAX : INT32_MAX));
        return extreme(true, dtype, a, apply(Op::kNeg, dtype, a, -1));
      case Op::kMul:
        if (dtype == int64) break;
        return binary(dtype == bool_ ? kAnd : kMul, a, b);
      case Op::kDiv: return binary(kDiv, a, b);
      case Op::kConj: return a;
      case Op::kSqrt: return unary(kSqrt, lane, a);
      case Op::kRound: return unary(kRound, lane, a, 8);
      case Op::kFloor: return unary(kRound, lane, a, 9);
      case Op::kTrunc: return unary(kRound, lane, a, 11);
      case Op::kCopysign:
        return binary(kOr, apply(Op::kAbs, dtype, a, -1), binary(kAnd, b, number(lane, -0.0)));
      case Op::kSign:
        return select(binary(kLt, number(lane, 0), a), number(lane, 1),
                      binary(kAnd, number(lane, -1), binary(kLt, a, number(lane, 0))));
      case Op::kSin:
      case Op::kCos: {
        const int sine = add({kCall,
                              lane,
                              1,
                              -1,
                              {a, -1, -1},
                              reinterpret_cast<intptr_t>(find_vector_function(Op::kSin, dtype))});
        return op == Op::kSin ? sine : unary(kSecond, lane, sine);
      }
      default: break;
    }
    if (const VectorFunction function = find_vector_function(op, dtype))
      return call(kCall, reinterpret_cast<const void*>(function), lane, a);
    const Loop loop = op == Op::kPow && uniform != 3 ? find_loop(op, dtype, uniform) : nullptr;
    return call(kCallLoop, reinterpret_cast<const void*>(loop ? loop : find_loop(op, dtype, 0)),
                lane, a, b);
  }

 private:
  int as_integer(int x) { return add({kOr, Lane::kI32, 0, -1, {x, x, -1}}); }
  int negation(int x) { return binary(kXor, x, bits((*this)[x].lane, -1)); }
  int call(Code code, const void* function, Lane lane, int a, int b = -1) {
    return add({code, lane, 0, -1, {a, b, -1}, reinterpret_cast<intptr_t>(function)});
  }

  int compare(Op op, int a, int b) {
    const Code code = op == Op::kEq ? kEq : (op == Op::kNe ? kNe : (op == Op::kLt ? kLt : kLe));
    if (is_float((*this)[a].lane) || code == kEq || code == kLt) return binary(code, a, b);
    return negation(code == kNe ? binary(kEq, a, b) : binary(kLt, b, a));
  }

  int extreme(bool is_max, DType dtype, int a, int b) {
    if (dtype == bool_) return binary(is_max ? kOr : kAnd, a, b);
    if (!is_real(dtype)) return select(is_max ? binary(kLt, a, b) : binary(kLt, b, a), b, a);
    return binary(kOr, binary(is_max ? kMax : kMin, a, b), binary(kNe, a, a));
  }
};

class Unroller {
 public:
  Unroller(const Region& region, const Segment& segment,
           const std::function<Holding(int)>& holding_of, bool may_assume)
      : region_(region),
        loop_rank_(segment.extents.size()),
        holding_of_(holding_of),
        ssa_(may_assume) {
    for (const Segment::Member& member : segment.members) add(*member.statement, member.along);
  }

  Program finish() { return ssa_.finish(); }

 private:
  struct Held {
    Holding holding;
    /// Without memory: the value of each element, in a dense order of the unrolled axes.
    std::vector<int> values;
  };
  // One view, at the element that the unrolling has reached.
  struct Cursor {
    const Region::Buffer* buffer;
    Held* held;
    Stream stream;
    int stream_number = -1;
    bool is_constant = false;
    /// Bytes in memory, or else positions in `values`.
    int64_t at = 0;
    Ints steps;
  };

  Held& held(const View& view, const Ints& along) {
    const auto [entry, is_new] = held_.try_emplace(view.buffer);
    Held& found = entry->second;
    if (!is_new) return found;
    found.holding = holding_of_(view.buffer);
    if (found.holding.is_in_memory) return found;
    Ints shape = region_.buffers[view.buffer].shape;
    for (const AffineTerm& term : view.terms)
      shape[term.base_axis] = along[term.view_axis] < 0 ? shape[term.base_axis] : 1;
    found.holding.strides = concrete(contiguous_strides(to_shape(shape)));
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) found.holding.strides[axis] = 0;
    }
    found.values.resize(product(shape), -1);
    return found;
  }

  Cursor cursor(const View& view, const Ints& along) {
    const Region::Buffer& buffer = region_.buffers[view.buffer];
    Cursor result{&buffer, &held(view, along)};
    const Holding& holding = result.held->holding;
    const int64_t width = holding.is_in_memory ? itemsize(buffer.dtype) : 1;
    result.at = view.offset(holding.strides) * width + (holding.is_provided ? 0 : buffer.offset);
    result.steps = view.strides(holding.strides);
    result.stream = {holding.is_provided ? -1 : buffer.place,
                     holding.is_provided ? view.buffer : -1, 0, Ints(loop_rank_, 0)};
    result.is_constant = buffer.constant && buffer.constant.device().is_cpu();
    for (std::size_t axis = 0; axis < along.size(); ++axis) {
      result.steps[axis] *= width;
      if (along[axis] < 0) continue;
      result.is_constant = result.is_constant && result.steps[axis] == 0;
      result.stream.strides[along[axis]] += std::exchange(result.steps[axis], 0);
    }
    return result;
  }

  // The stream that reaches the element, and how far in it that is.
  std::pair<int, int64_t> address(Cursor& at) {
    const int64_t origin = (at.at + kStreamSpan / 2) & -kStreamSpan;
    if (at.stream_number < 0 || std::exchange(at.stream.origin, origin) != origin) {
      at.stream.origin = origin;
      at.stream_number = ssa_.stream(at.stream);
    }
    return {at.stream_number, at.at - origin};
  }

  int from_memory(int raw, DType dtype) {
    if (dtype != bool_) return raw;
    const Node& node = ssa_[raw];
    if (node.code == kConstant) return ssa_.bits(Lane::kI32, -node.number);
    if (node.code == kShiftRight) return node.operands[0];
    return ssa_.binary(kSub, ssa_.bits(Lane::kI32, 0), raw);
  }

  int read(Cursor& at) {
    if (!at.held->holding.is_in_memory) return at.held->values[at.at];
    const DType dtype = at.buffer->dtype;
    const int width = itemsize(dtype);
    if (!at.is_constant) {
      const auto [stream, offset] = address(at);
      return from_memory(ssa_.load(stream, offset, lane_of(dtype), width), dtype);
    }
    int64_t bits = 0;
    std::memcpy(&bits, at.buffer->constant.bytes() + at.at - at.buffer->offset, width);
    return from_memory(ssa_.bits(lane_of(dtype), width == 4 ? static_cast<int32_t>(bits) : bits),
                       dtype);
  }

  void write(Cursor& at, int value) {
    if (!at.held->holding.is_in_memory) {
      at.held->values[at.at] = value;
      return;
    }
    if (at.buffer->dtype == bool_)
      value = ssa_.unary(kShiftRight, Lane::kI32, ssa_.resized(value, false), 31);
    const auto [stream, offset] = address(at);
    ssa_.store(stream, offset, value, itemsize(at.buffer->dtype));
  }

  template <class Body>
  static void for_each(const Ints& axes, const Ints& shape, std::span<Cursor> cursors,
                       const Body& body) {
    Ints position(axes.size(), 0);
    for (;;) {
      body();
      for (int64_t i = axes.ssize() - 1;; --i) {
        if (i < 0) return;
        const bool wraps = ++position[i] == shape[axes[i]];
        for (Cursor& at : cursors) at.at += at.steps[axes[i]] * (wraps ? 1 - position[i] : 1);
        if (!wraps) break;
        position[i] = 0;
      }
    }
  }

  void add(const Statement& statement, const Ints& along) {
    const Ints& shape = statement.out.shape;
    ssa_.ignore_zero_signs(statement.ignores_zero_sign);
    std::vector<Cursor> cursors{cursor(statement.out, along)};
    for (const View& view : statement.arguments) cursors.push_back(cursor(view, along));
    const bool reduces =
        statement.kind == Statement::Kind::kReduce || statement.kind == Statement::Kind::kContract;
    Ints kept, reduced;
    for (int64_t axis = 0; axis < shape.ssize(); ++axis) {
      if (along[axis] < 0)
        (reduces && !statement.out.varies_along(axis) ? reduced : kept).push_back(axis);
    }
    for_each(kept, shape, cursors, [&] {
      if (statement.kind == Statement::Kind::kScatter) return scatter(statement, cursors);
      write(cursors[0], reduces ? reduce(statement, reduced, cursors)
                        : statement.kind == Statement::Kind::kGather ? gather(statement, cursors)
                                                                     : map(statement, cursors));
    });
  }

  int map(const Statement& statement, std::span<Cursor> cursors) {
    const DType dtype = cursors.back().buffer->dtype;
    int operands[3] = {-1, -1, -1};
    unsigned uniform = 0;
    for (std::size_t k = 0; k + 1 < cursors.size(); ++k) {
      operands[k] = read(cursors[k + 1]);
      uniform |= statement.arguments[k].terms.empty() ? 1U << k : 0;
    }
    if (statement.op == Op::kConvert)
      return ssa_.convert(operands[0], dtype, cursors[0].buffer->dtype);
    if (statement.op == Op::kWhere) {
      if (dtype == bool_) operands[2] = ssa_.resized(operands[2], is_wide(ssa_[operands[1]].lane));
      return ssa_.select(operands[0], operands[1], operands[2]);
    }
    // A program that says `x + 0` or `x * 0` may mean the sign of a zero.
    for (std::size_t k = 0; k + 1 < cursors.size(); ++k) {
      const Cursor& at = cursors[k + 1];
      if (at.is_constant && at.buffer->shape.empty()) operands[k] = ssa_.opaque(operands[k]);
    }
    return ssa_.apply(statement.op, dtype, operands[0], operands[1], uniform);
  }

  int reduce(const Statement& statement, const Ints& axes, std::span<Cursor> cursors) {
    constexpr std::size_t kMaxChain = 8;
    const DType dtype = cursors[0].buffer->dtype;
    const bool multiplies = statement.kind == Statement::Kind::kContract;
    const Op op = multiplies ? Op::kAdd : op_of(statement.combine);
    // Short chains, and then a tree of those.
    SmallVector<int, 16> parts;
    std::size_t count = 0;
    for_each(axes, statement.out.shape, cursors, [&] {
      const int a = read(cursors[1]);
      const int b = multiplies ? read(cursors[2]) : -1;
      if (count++ % kMaxChain == 0)
        return parts.push_back(multiplies ? ssa_.binary(kMul, a, b) : a);
      parts.back() = multiplies ? ssa_.multiply_add(a, b, parts.back())
                                : ssa_.apply(op, dtype, parts.back(), a);
    });
    for (std::size_t gap = 1; gap < parts.size(); gap *= 2) {
      for (std::size_t i = 0; i + gap < parts.size(); i += 2 * gap)
        parts[i] = ssa_.apply(op, dtype, parts[i], parts[i + gap]);
    }
    return parts[0];
  }

  int offset(const Statement& statement, std::span<Cursor> cursors, const Cursor& indexed) {
    int total = -1;
    for (std::size_t k = 0; k < statement.indexed.size(); ++k) {
      const IndexedAxis& axis = statement.indexed[k];
      const int64_t stride =
          axis.stride(indexed.held->holding.strides) * itemsize(indexed.buffer->dtype);
      total = ssa_.offset(read(cursors[2 + k]), total, axis.size, stride, axis.wraps);
    }
    return total;
  }

  int gather(const Statement& statement, std::span<Cursor> cursors) {
    const DType dtype = cursors[1].buffer->dtype;
    const int from = offset(statement, cursors, cursors[1]);
    const auto [stream, at] = address(cursors[1]);
    const auto width = static_cast<uint8_t>(itemsize(dtype));
    return from_memory(ssa_.add({kGather, lane_of(dtype), width, stream, {from, -1, -1}, at}),
                       dtype);
  }

  void scatter(const Statement& statement, std::span<Cursor> cursors) {
    const int to = offset(statement, cursors, cursors[0]);
    const auto [stream, at] = address(cursors[0]);
    ssa_.scatter(stream, at, to, read(cursors[1]));
  }

  const Region& region_;
  const std::size_t loop_rank_;
  const std::function<Holding(int)>& holding_of_;
  Operations ssa_;
  std::unordered_map<int, Held> held_;
};

}  // namespace

bool can_unroll(const Region& region, const Statement& statement) {
  const DType result = region.buffers[statement.out.buffer].dtype;
  const DType dtype = region.buffers[statement.arguments.back().buffer].dtype;
  if (is_complex(result) || is_complex(dtype) || product(statement.out.shape) == 0) return false;
  switch (statement.kind) {
    case Statement::Kind::kMap:
      return statement.op == Op::kConvert ? has_conversion(dtype, result)
                                          : has_operation(statement.op, dtype);
    case Statement::Kind::kReduce: return has_operation(op_of(statement.combine), dtype);
    case Statement::Kind::kGather: return true;
    default: return is_real(result);
  }
}

bool is_elementary(const Statement& statement) {
  const Op op = statement.op;
  return statement.kind == Statement::Kind::kMap &&
         ((op >= Op::kExp && op <= Op::kErfc) || (op >= Op::kFmod && op <= Op::kHypot) ||
          op == Op::kNextafter);
}

Program unroll(const Region& region, const Segment& segment,
               const std::function<Holding(int)>& holding_of, bool may_assume) {
  return Unroller(region, segment, holding_of, may_assume).finish();
}

}  // namespace taper::detail::cpu::native
