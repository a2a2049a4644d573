#include "backends/gpu/codegen/writer.h"

#include <cstring>

#include "backends/gpu/codegen/library.h"

namespace taper::detail::codegen {
namespace {

// Nests with at most this many axes share a kernel.
constexpr std::size_t kCommonRank = 4;

constexpr uint32_t bit(DType dtype) { return 1U << static_cast<int>(dtype); }

}  // namespace

const char* type_name(DType dtype) {
  constexpr const char* kNames[] = {"uchar",  "uchar",  "char",  "short",  "int",    "long",
                                    "ushort", "ushort", "float", "double", "float2", "double2"};
  return kNames[static_cast<int>(dtype)];
}

void Nest::add(int64_t size, Ints strides) {
  if (size == 1) return;
  bool continues = !axes_.empty();
  for (std::size_t k = 0; continues && k < operands_; ++k)
    continues = axes_.back().strides[k] == strides[k] * size;
  if (continues) {
    size *= axes_.back().size;
    axes_.pop_back();
  }
  axes_.push_back({size, std::move(strides)});
}

int64_t Nest::count() const {
  int64_t count = 1;
  for (const Axis& axis : axes_) count *= axis.size;
  return count;
}

Ints strides_along(Inputs values, int64_t axis, int64_t rank) {
  Ints strides;
  for (const Value& value : values) {
    const int64_t own = axis - rank + value.rank();
    strides.push_back(own < 0 || value.size(own).is(1) ? 0 : value.strides()[own].concrete());
  }
  return strides;
}

Code Writer::number(int64_t value) {
  launch_.numbers.push_back(value);
  return text("N(", launch_.numbers.size() - 1, ")");
}

void Writer::set(const Code& number, int64_t value) {
  launch_.numbers[std::stoul(number.substr(2))] = value;
}

const char* Writer::type(DType dtype) {
  dtypes_ |= bit(dtype);
  return type_name(dtype);
}

KernelOperand Writer::operand(const Value& value) {
  const Code name = text("p", names_++);
  const char* element = type(value.dtype());
  if (value.device().is_cpu()) {
    int64_t words[2] = {};
    std::memcpy(words, value.bytes(), itemsize(value.dtype()));
    arguments_ +=
        text("union { long words[2]; ", element, " value; } ", name, " = {{", number(words[0]),
             ", ", value.dtype() == complex128 ? number(words[1]) : "0", "}};\n");
    return {name + ".value", value.dtype(), true};
  }
  arguments_ +=
      text("GLOBAL ", element, "* const ", name, " = (GLOBAL ", element, "*)b",
           launch_.buffers.size(), " + ", number(value.layout().offset.concrete()), ";\n");
  launch_.buffers.push_back(value.storage().get());
  return {name, value.dtype(), false};
}

std::vector<KernelOperand> Writer::operands(Inputs values) {
  std::vector<KernelOperand> result;
  for (const Value& value : values) result.push_back(operand(value));
  return result;
}

Term Writer::let(const Term& term) {
  const Code name = text("v", names_++);
  line(type(term.dtype), " ", name, " = ", term.code, ";");
  return {name, term.dtype};
}

void Writer::store(const KernelOperand& target, const Code& offset, const Term& term) {
  line(target[offset].code, " = ", term.code, ";");
}

std::vector<Code> Writer::offsets(const Nest& nest, const Code& index, bool specialise) {
  const auto& axes = nest.axes();
  std::vector<Code> names;
  if (specialise && axes.size() <= 1) {
    for (std::size_t k = 0; k < nest.operands(); ++k)
      names.push_back(text(index, " * ", number(axes.empty() ? 0 : axes[0].strides[k])));
    return names;
  }
  for (std::size_t k = 0; k < nest.operands(); ++k) names.push_back(let_index("0"));
  const Code rank = number(std::ssize(axes));
  Ints& numbers = launch_.numbers;
  const std::size_t first = numbers.size();
  const std::size_t width = nest.operands() + 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    numbers.push_back(axis->size);
    numbers.append(axis->strides);
  }
  numbers.resize(first + width * std::max(axes.size(), kCommonRank), 0);
  line("{ long rest = ", index, ";\nfor (int axis = 0, at = ", first, "; axis < ", rank,
       "; ++axis, at += ", width, ") {");
  line("const long outer = axis + 1 < ", rank,
       " ? quotient(rest, N(at)) : 0;\nconst long position = rest - outer * N(at);\nrest = outer;");
  for (std::size_t k = 0; k < names.size(); ++k)
    line(names[k], " += position * N(at + ", k + 1, ");");
  line("} }");
  return names;
}

void Writer::fail_if(const Code& condition, const Failure& failure, const Code& detail,
                     const Code& limit) {
  launch_.may_fail = true;
  line("if ((", condition, ") && COMPARE_EXCHANGE((GLOBAL int*)failure, 0, (int)",
       number(queue_.code_of(failure)), ") == 0) {");
  if (!detail.empty())
    line("failure[1] = ", limit, ";\n*(GLOBAL ", type(failure.detail), "*)(failure + 2) = ", detail,
         ";");
  line("}");
}

Code Writer::source() const {
  Code result = kCommonLibrary;
  for (const DType dtype : {complex64, complex128}) {
    if (dtypes_ & bit(dtype)) result += complex_library(dtype);
  }
  result += definitions_;
  result += launch_.numbers_in_buffer
                ? "typedef GLOBAL const long* Numbers;\n#define N(i) numbers[i]\n"
                : text("typedef struct { long at[", launch_.numbers.size(),
                       "]; } Numbers;\n#define N(i) numbers.at[i]\n");
  result += "KERNEL void run(GLOBAL long* failure";
  for (std::size_t i = 0; i < launch_.buffers.size(); ++i) result += text(", GLOBAL void* b", i);
  return result + text(", Numbers numbers) {\nconst long item = GROUP_ID * ", kGroupSize,
                       " + LOCAL_ID;\n", arguments_, body_, "}\n");
}

void Writer::launch(int64_t items) {
  if (items == 0) return;
  if (launch_.source.empty()) {
    launch_.numbers_in_buffer =
        (launch_.numbers.size() + launch_.buffers.size() + 1) * 8 > kArgumentBytes;
    launch_.uses_float64 = (dtypes_ & (bit(float64) | bit(complex128))) != 0;
    launch_.source = source();
  }
  launch_.groups = ceil_div(items, kGroupSize);
  queue_.launch(launch_);
}

}  // namespace taper::detail::codegen
