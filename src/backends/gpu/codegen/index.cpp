// Gather, scatter and searches. A point whose index is out of range records a failure and does
// nothing else.
#include "primitives/index.h"

#include "backends/gpu/codegen/launchers.h"

namespace taper::detail::codegen {
namespace {

// A loop over the shape of `dense`. Its operands are the indices, `dense`, and the indexed value.
class IndexedLoop {
 public:
  IndexedLoop(const Value& dense, const Value& indexed, const Indexing& indexing)
      : indexing_(indexing), values_(indexing.indices.begin(), indexing.indices.end()) {
    values_.push_back(dense);
    values_.push_back(indexed);
  }

  /// The nest of the axes whose strides `keep` accepts.
  Nest nest(const std::function<bool(const Ints&)>& keep = {}) const {
    const Value& dense = values_[values_.size() - 2];
    Nest nest(values_.size());
    for (int64_t axis = 0; axis < dense.rank(); ++axis) {
      Ints strides = strides_along(values_, axis, dense.rank());
      if (indexing_.axes.contains(axis)) strides.back() = 0;
      if (!keep || keep(strides)) nest.add(dense.size(axis).concrete(), std::move(strides));
    }
    return nest;
  }
  std::vector<KernelOperand> operands(Writer& writer) const { return writer.operands(values_); }
  /// Adds the indices to the last offset. Returns the condition that they are in range.
  Code follow(Writer& writer, const std::vector<KernelOperand>& operands,
              const std::vector<Code>& at) const {
    const Value& indexed = values_.back();
    Code valid = "1";
    for (std::size_t k = 0; k < indexing_.axes.size(); ++k) {
      const int64_t axis = indexing_.axes[k];
      const int64_t size = indexed.size(axis).concrete();
      const Code limit = writer.number(size);
      const Code given = writer.let(operands[k][at[k]]).code;
      const Code index = writer.let_index(
          text(given, " + (", given, " < 0 ? ",
               writer.number(indexing_.flags & prim::kWrapNegative ? size : 0), " : 0)"));
      const Code inside = text("(ulong)", index, " < (ulong)", limit);
      writer.fail_if(text("!(", inside, ")"),
                     {ErrorKind::kIndex, indexing_.op,
                      text("index {} is out of bounds for dimension ", axis, " with size {}")},
                     given, limit);
      writer.line("if (", inside, ") ", at.back(), " += ", index, " * ",
                  writer.number(indexed.strides()[axis].concrete()), ";");
      valid += " && " + inside;
    }
    return valid;
  }

 private:
  const Indexing& indexing_;
  Values values_;
};

void combine_into(Writer& writer, const std::vector<KernelOperand>& operands, const Code& to,
                  const Code& from, Combine how) {
  const Term old = writer.let(operands.back()[to]);
  writer.store(operands.back(), to,
               combine(writer, how, old, writer.let(operands[operands.size() - 2][from])));
}

// One work item for each point of `apart`, whose targets never meet. It takes its share in order.
void scatter_in_order(Queue& queue, const IndexedLoop& loop, const Nest& apart, const Nest& serial,
                      Combine how) {
  Writer writer(queue);
  const std::vector<KernelOperand> operands = loop.operands(writer);
  writer.line("if (item >= ", writer.number(apart.count()), ") return;");
  const std::vector<Code> start = writer.offsets(apart, "item");
  writer.line("for (long i = 0; i < ", writer.number(serial.count()), "; ++i) {");
  const std::vector<Code> at = writer.offsets(serial, "i");
  for (std::size_t k = 0; k < at.size(); ++k) writer.line(at[k], " += ", start[k], ";");
  writer.line("if (", loop.follow(writer, operands, at), ") {");
  combine_into(writer, operands, at.back(), at[at.size() - 2], how);
  writer.line("}\n}");
  writer.launch(apart.count());
}

// Sorts the list that starts at `first`, whose order is that in which work items happened to run.
// It is a merge sort of the descending runs, in which sorted[k] holds 2^k of them, or none.
void sort_list(Writer& writer, const KernelOperand& links) {
  const auto link = [&](const char* i) { return links[i].code; };
  writer.line(
      "int sorted[32];\nint levels = 0;\nfor (int rest = first; rest >= 0;) {\nfirst = -1;");
  writer.line("do {\nconst int next = ", link("rest"), ";\n", link("rest"),
              " = first;\nfirst = rest;\nrest = next;\n} while (rest >= 0 && rest < first);");
  // The last run takes in every level.
  writer.line("int k = 0;\nfor (; k < levels && (rest < 0 || sorted[k] >= 0); ++k) {");
  writer.line("int a = first, b = sorted[k], tail = -1;\nsorted[k] = -1;");
  writer.line(
      "while (a >= 0 && b >= 0) {\nconst int low = a < b ? a : b;\nb = a < b ? b : a;\na = ",
      link("low"), ";");
  writer.line("if (tail < 0) first = low; else ", link("tail"), " = low;\ntail = low;\n}");
  writer.line("if (tail >= 0) ", link("tail"), " = b;\n}");
  writer.line("sorted[k] = first;\nif (k == levels) ++levels;\n}");
}

// One work item for each point. Those with one target link themselves into a list, and its head
// combines them. That needs only integer atomics, whatever the dtype, and touches no other target.
void scatter_by_lists(Queue& queue, const IndexedLoop& loop, const Value& target, Combine how) {
  const Nest nest = loop.nest();
  if (nest.count() > INT32_MAX)
    fail("scatter", "this device takes at most ", INT32_MAX, " elements, got ", nest.count());
  const Value head_memory =
      queue.temporary({target.storage()->nbytes.concrete() / itemsize(target.dtype())}, int32);
  const Value link_memory = queue.temporary({nest.count()}, int32);
  Writer writer(queue);
  const std::vector<KernelOperand> operands = loop.operands(writer);
  const KernelOperand heads = writer.operand(head_memory);
  const KernelOperand links = writer.operand(link_memory);
  const Code pass = writer.number(0);
  writer.line("if (item >= ", writer.number(nest.count()), ") return;");
  const std::vector<Code> at = writer.offsets(nest, "item");
  writer.line("if (!(", loop.follow(writer, operands, at), ")) return;");
  writer.line("GLOBAL int* const head = ", heads.name, " + ",
              writer.number(target.layout().offset.concrete()), " + ", at.back(), ";");
  writer.line("if (", pass, " == 0) *head = -1;\nif (", pass, " == 1) ", links["item"].code,
              " = EXCHANGE(head, (int)item);");
  writer.line("if (", pass, " < 2 || *head != item) return;\nint first = item;");
  // Rounding depends on the order, and so does the sign of an extreme that is zero.
  if (how != Combine::kAssign && is_inexact(target.dtype())) sort_list(writer, links);
  writer.line("for (int i = first, last = -1; i >= 0; i = ", links["i"].code, ") {");
  if (how == Combine::kAssign) writer.line("if (i < last) continue;\nlast = i;");
  combine_into(writer, operands, at.back(), writer.offsets(nest, "i")[at.size() - 2], how);
  writer.line("}");
  for (int number = 0; number < 3; ++number) {
    writer.set(pass, number);
    writer.launch(nest.count());
  }
}

}  // namespace

void gather(Queue& queue, const Value& out, const Value& x, const Indexing& indexing) {
  const IndexedLoop loop(as_bits(out), as_bits(x), indexing);
  const Nest nest = loop.nest();
  Writer writer(queue);
  const std::vector<KernelOperand> operands = loop.operands(writer);
  writer.line("if (item >= ", writer.number(nest.count()), ") return;");
  const std::vector<Code> at = writer.offsets(nest, "item");
  const Code valid = loop.follow(writer, operands, at);
  const Term found = operands.back()[at.back()];
  writer.store(
      operands[at.size() - 2], at[at.size() - 2],
      {text(valid, " ? ", found.code, " : ", zero(writer, found.dtype).code), found.dtype});
  writer.launch(nest.count());
}

void scatter(Queue& queue, const Value& target, const Value& source, const Indexing& indexing,
             Combine how) {
  constexpr int64_t kFewSteps = 64;
  constexpr int64_t kEnoughItems = 512;
  if (source.numel().is(0)) return;
  const bool moves = how == Combine::kAssign;
  const IndexedLoop loop(moves ? as_bits(source) : source, moves ? as_bits(target) : target,
                         indexing);
  const bool unique = (indexing.flags & prim::kUniqueIndices) != 0;
  const Nest apart = loop.nest([&](const Ints& strides) { return unique || strides.back() != 0; });
  const Nest serial =
      loop.nest([&](const Ints& strides) { return !unique && strides.back() == 0; });
  if (may_overlap_itself(target.shape(), target.strides()) ||
      (serial.count() > kFewSteps && apart.count() < kEnoughItems)) {
    return scatter_by_lists(queue, loop, target, how);
  }
  scatter_in_order(queue, loop, apart, serial, how);
}

void true_positions(Queue& queue, const Value& out, const Value& mask) {
  const int64_t length = mask.size(0).concrete();
  fill(queue, out, 0);
  if (length == 0) return;
  const Value counts = queue.temporary({length}, int64);
  copy(queue, counts, mask);
  scan(queue, counts, {&counts, 1}, 0, Scan::kTotal, Combine::kSum, false);
  Writer writer(queue);
  const KernelOperand count = writer.operand(counts);
  writer.line("if (item >= ", writer.number(length), ") return;\nconst long before = item > 0 ? ",
              count["item - 1"].code, " : 0;");
  writer.line("if (", count["item"].code, " > before && before < ",
              writer.number(out.numel().concrete()), ")");
  writer.store(writer.operand(out), "before", {"item", int64});
  writer.launch(length);
}

void search_sorted(Queue& queue, const Value& out, const Value& sorted, const Value& queries,
                   bool right) {
  const Values all{sorted, queries, out};
  Nest nest(all.size());
  for (int64_t axis = 0; axis < out.rank(); ++axis) {
    Ints strides = strides_along(all, axis, out.rank());
    if (axis + 1 == out.rank()) strides[0] = 0;
    nest.add(out.size(axis).concrete(), std::move(strides));
  }
  Writer writer(queue);
  const std::vector<KernelOperand> operands = writer.operands(all);
  const DType wide = compute_dtype(sorted.dtype());
  writer.line("if (item >= ", writer.number(nest.count()), ") return;");
  const std::vector<Code> at = writer.offsets(nest, "item");
  const Code query = convert(writer, writer.let(operands[1][at[1]]), wide).code;
  writer.line("long low = 0, high = ", writer.number(sorted.size(-1).concrete()),
              ";\nwhile (low < high) {\nconst long middle = (low + high) / 2;");
  const Code offset =
      text(at[0], " + middle * ", writer.number(sorted.strides().back().concrete()));
  const Code element = convert(writer, writer.let(operands[0][offset]), wide).code;
  const auto precedes = [](const Code& a, const Code& b) {
    return text("(", a, " < ", b, " || (", b, " != ", b, " && ", a, " == ", a, "))");
  };
  writer.line("if (", writer.number(right), " ? !", precedes(query, element), " : ",
              precedes(element, query), ") low = middle + 1; else high = middle;\n}");
  writer.store(operands[2], at[2], {"low", int64});
  writer.launch(nest.count());
}

}  // namespace taper::detail::codegen
