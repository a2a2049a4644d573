// Reductions and scans. A line of elements belongs to some `lanes` work items of one group, which
// meet in shared memory. A group has as many lines as fit.
#include <algorithm>
#include <bit>

#include "backends/gpu/codegen/launchers.h"

namespace taper::detail::codegen {
namespace {

// With this many lines, one work item for each fills a device.
constexpr int64_t kManyLines = 1 << 14;
// No work item adds more terms than this in a row, which bounds the rounding error.
constexpr int64_t kMaxRunLength = 128;

// A running total that is longer than this is shared between groups.
constexpr int64_t kMaxScanLength = 1 << 14;

int64_t lanes_for(int64_t length) {
  return std::clamp<int64_t>(std::bit_floor<uint64_t>(length / 8), 1, kGroupSize);
}

// What is known of a run of elements: a value, and for some folds a position or a factor.
class Fold {
 public:
  Fold(Writer& writer, Scan kind, Combine how, DType dtype, bool last_wins = false)
      : writer_(writer),
        kind_(kind),
        how_(how),
        dtype_(dtype),
        extra_(kind == Scan::kRecurrence ? dtype : int64),
        last_wins_(last_wins) {
    writer.define(text("typedef struct { ", writer.type(dtype), " value; ",
                       kind == Scan::kTotal ? "" : text(writer.type(extra_), " extra; "),
                       "} State;\n"));
    writer.line("SHARED State shared[", kGroupSize, "];\nState total, next;");
  }

  void set(const Code& state, const Term& value, const Term& extra) {
    writer_.line(state, ".value = ", convert(writer_, value, dtype_).code, ";");
    if (kind_ != Scan::kTotal)
      writer_.line(state, ".extra = ", convert(writer_, extra, extra_).code, ";");
  }
  /// Extends `total` by the run in `next`, unless `restart` holds and it becomes that run.
  void extend(const Code& restart) {
    writer_.line("if (", restart, ") total = next; else {");
    const Term a{"total.value", dtype_};
    const Term b{"next.value", dtype_};
    if (kind_ == Scan::kTotal) {
      set("total", combine(writer_, how_, a, b), {});
    } else if (kind_ == Scan::kPosition) {
      writer_.line(
          "const bool a_nan = total.value != total.value, b_nan = next.value != next.value;");
      writer_.line("if (total.value == next.value || (a_nan && b_nan) ? next.extra ",
                   last_wins_ ? ">" : "<", " total.extra : b_nan || next.value ",
                   how_ == Combine::kMax ? ">" : "<", " total.value) total = next;");
    } else {
      const Term link{"next.extra", dtype_};
      const Term earlier{"total.extra", dtype_};
      // A link of zero lets nothing through, not even a NaN.
      const auto through = [&](const Term& gate, const Term& x) {
        return apply(writer_, Op::kWhere, {convert(writer_, gate, bool_), x, gate}, dtype_);
      };
      const Term value = combine(writer_, Combine::kSum,
                                 through(link, combine(writer_, Combine::kProd, link, a)), b);
      set("total", value,
          through(earlier, through(link, combine(writer_, Combine::kProd, link, earlier))));
    }
    writer_.line("}");
  }
  Term result(DType dtype) {
    return convert(
        writer_,
        kind_ == Scan::kPosition ? Term{"total.extra", int64} : Term{"total.value", dtype_}, dtype);
  }

 private:
  Writer& writer_;
  Scan kind_;
  Combine how_;
  DType dtype_, extra_;
  bool last_wins_;
};

// Declares `lanes`, `lane` and `line`.
void assign_lanes(Writer& writer, int64_t lanes) {
  writer.line("const int lanes = ", writer.number(lanes), ", lane = LOCAL_ID & (lanes - 1);");
  writer.line("const long line = item >> ", writer.number(std::countr_zero<uint64_t>(lanes)), ";");
}

// Each line is cut into `parts`. The results of each part follow those of the one before.
void reduce_parts(Queue& queue, const Value& out, const Summand& summand, const Nest& outer,
                  const Nest& inner, Combine how, bool position, int64_t lanes, int64_t parts) {
  Writer writer(queue);
  const DType wide = compute_dtype((position ? summand.inputs[0] : out).dtype());
  const std::vector<KernelOperand> inputs = writer.operands(summand.inputs);
  const std::vector<KernelOperand> byproducts = writer.operands(summand.byproducts);
  const KernelOperand target = writer.operand(out);
  Fold fold(writer, position ? Scan::kPosition : Scan::kTotal, how, wide);
  assign_lanes(writer, lanes);
  const Code count = writer.number(outer.count());
  const Code span = writer.number(ceil_div(inner.count(), parts));
  writer.line("const long part = quotient(line, ", count, "), begin = part * ", span, ";");
  writer.line("const long length = part < ", writer.number(parts), " ? min(", span, ", ",
              writer.number(inner.count()), " - begin) : 0;");
  const std::vector<Code> start = writer.offsets(outer, text("line - part * ", count));
  writer.line("for (long i = lane; i < length; i += lanes) {");
  const std::vector<Code> at = writer.offsets(inner, "begin + i");
  const auto offset = [&](std::size_t k) { return text(start[k], " + ", at[k]); };
  std::vector<Term> terms;
  for (std::size_t k = 0; k < inputs.size(); ++k) terms.push_back(writer.let(inputs[k][offset(k)]));
  terms = summand.body(writer, terms);
  for (std::size_t k = 0; k < byproducts.size(); ++k)
    writer.store(byproducts[k], offset(inputs.size() + k), terms[k]);
  fold.set("next", terms.back(), {"begin + i", int64});
  fold.extend("i == lane");
  writer.line("}\nshared[LOCAL_ID] = total;\nfor (int gap = ", kGroupSize / 2,
              "; gap > 0; gap /= 2) {\nBARRIER;");
  writer.line(
      "if (gap < lanes && lane < gap && lane + gap < length) {\ntotal = shared[LOCAL_ID];\nnext = "
      "shared[LOCAL_ID + gap];");
  fold.extend("0");
  writer.line(
      "shared[LOCAL_ID] = total;\n}\n}\nif (lane == 0 && length > 0) {\ntotal = shared[LOCAL_ID];");
  writer.store(target, text(start.back(), " + part * ", count), fold.result(out.dtype()));
  writer.line("}");
  writer.launch(outer.count() * parts * lanes);
}

// Each work item totals a piece of a line. Those totals are scanned, and then it goes over its
// piece again. The nest's operands, like the steps, are the input's and the output's.
void scan_in_pieces(Queue& queue, const Value& out, const Value& x, const Nest& lines,
                    const Ints& steps, int64_t length, Combine how, bool backwards, DType wide) {
  const int64_t pieces = ceil_div(length, kMaxRunLength);
  const Value totals = queue.temporary({lines.count(), pieces}, wide);
  Writer writer(queue);
  const std::vector<KernelOperand> operands = writer.operands(Values{x, out, totals});
  const Code is_final = writer.number(0);
  const Code count = writer.number(pieces);
  const Code size = writer.number(length);
  writer.line("if (item >= ", writer.number(lines.count() * pieces), ") return;");
  writer.line("const long line = quotient(item, ", count, "), begin = (item - line * ", count,
              ") * ", kMaxRunLength, ";");
  const std::vector<Code> start = writer.offsets(lines, "line");
  const auto offset = [&](std::size_t k) {
    return text(start[k], " + at * ", writer.number(steps[k]));
  };
  const Term total = writer.let(zero(writer, wide));
  writer.line("const long first = ", is_final, " ? 0 : begin;\nif (begin > first) ", total.code,
              " = ", operands[2]["item - 1"].code, ";");
  writer.line("for (long i = begin; i < min(begin + ", kMaxRunLength, ", ", size,
              "); ++i) {\nconst long at = ", writer.number(backwards), " ? ", size,
              " - 1 - i : i;");
  const Term next = convert(writer, writer.let(operands[0][offset(0)]), wide);
  writer.line(total.code, " = i == first ? ", next.code, " : ",
              combine(writer, how, total, next).code, ";\nif (", is_final, ") {");
  writer.store(operands[1], offset(1), convert(writer, total, out.dtype()));
  writer.line("}\n}\nif (!", is_final, ") ", operands[2]["item"].code, " = ", total.code, ";");
  writer.launch(lines.count() * pieces);
  scan(queue, totals, {&totals, 1}, 1, Scan::kTotal, how, false);
  writer.set(is_final, 1);
  writer.launch(lines.count() * pieces);
}

}  // namespace

void reduce(Queue& queue, const Value& out, const Summand& summand, const Nest& outer,
            const Nest& inner, Combine how, bool position) {
  const int64_t length = inner.count();
  const int64_t count = outer.count();
  if (length == 0) return fill(queue, out, how == Combine::kProd || how == Combine::kMin);
  // Neighbouring work items should read neighbouring elements.
  const bool lines_are_adjacent =
      count >= kGroupSize && std::abs(outer.axes().back().strides[0]) == 1 && !position;
  const int64_t lanes = lines_are_adjacent ? 1 : lanes_for(length);
  const int64_t parts =
      position ? 1 : ceil_div(length, ceil_div(length, ceil_div(length, lanes * kMaxRunLength)));
  if (parts == 1) return reduce_parts(queue, out, summand, outer, inner, how, position, lanes, 1);

  const Value partial = queue.temporary({parts, count}, compute_dtype(out.dtype()));
  Nest into_partial(outer.operands());
  Nest from_partial(2);
  int64_t stride = count;
  for (const Nest::Axis& axis : outer.axes()) {
    Ints strides = axis.strides;
    stride /= axis.size;
    from_partial.add(axis.size, {stride, std::exchange(strides.back(), stride)});
    into_partial.add(axis.size, strides);
  }
  reduce_parts(queue, partial, summand, into_partial, inner, how, false, lanes, parts);
  Nest across(1);
  across.add(parts, {count});
  reduce(queue, out, {{&partial, 1}}, from_partial, across, how);
}

// Each lane totals its piece of the line, takes in the totals before it, and goes over its piece
// again.
void scan(Queue& queue, const Value& out, Inputs inputs, int64_t axis, Scan kind, Combine how,
          bool backwards) {
  Values all(inputs.begin(), inputs.end());
  all.push_back(out);
  Nest lines(all.size());
  for (int64_t other = 0; other < out.rank(); ++other) {
    if (other != axis) lines.add(out.size(other).concrete(), strides_along(all, other, out.rank()));
  }
  const Ints steps = strides_along(all, axis, out.rank());
  const int64_t length = out.size(axis).concrete();
  const int64_t lanes = lines.count() >= kManyLines ? 1 : lanes_for(length);
  const DType given = inputs[0].dtype();
  const bool widens = kind != Scan::kPosition && is_inexact(given) && queue.has_float64();
  const DType wide = widens ? promote_types(given, float64) : compute_dtype(given);
  if (kind == Scan::kTotal && length > kMaxScanLength)
    return scan_in_pieces(queue, out, inputs[0], lines, steps, length, how, backwards, wide);

  Writer writer(queue);
  const std::vector<KernelOperand> operands = writer.operands(all);
  Fold fold(writer, kind, how, wide, true);
  assign_lanes(writer, lanes);
  const Code size = writer.number(length);
  const Code piece = writer.number(ceil_div(length, lanes));
  const Code is_reversed = writer.number(backwards);
  writer.line("const long begin = lane * ", piece, ";\nconst long end = line < ",
              writer.number(lines.count()), " ? min(begin + ", piece, ", ", size, ") : 0;");
  const std::vector<Code> start = writer.offsets(lines, "line");
  const auto offset = [&](std::size_t k, const char* position) {
    return text(start[k], " + (", position, ") * ", writer.number(steps[k]));
  };
  const auto take_next = [&](const char* restart) {
    writer.line("for (long i = begin; i < end; ++i) {\nconst long at = ", is_reversed, " ? ", size,
                " - 1 - i : i;");
    Term extra{"at", int64};
    if (kind == Scan::kRecurrence) {
      extra = writer.let(zero(writer, given));
      writer.line("if (i > 0) ", extra.code, " = ",
                  operands[0][offset(0, text("at - !", is_reversed).c_str())].code, ";");
    }
    fold.set("next", writer.let(operands[inputs.size() - 1][offset(inputs.size() - 1, "at")]),
             extra);
    fold.extend(restart);
  };
  writer.line("if (lane + 1 < lanes) {");
  take_next("i == begin");
  writer.line(
      "}\nshared[LOCAL_ID] = total;\n}\nBARRIER;\nfor (int k = 0; k < lane && begin < end; ++k) "
      "{\nnext = shared[LOCAL_ID - lane + k];");
  fold.extend("k == 0");
  writer.line("}");
  take_next("i == 0");
  writer.store(operands.back(), offset(inputs.size(), "at"), fold.result(out.dtype()));
  writer.line("}");
  writer.launch(lines.count() * lanes);
}

}  // namespace taper::detail::codegen
