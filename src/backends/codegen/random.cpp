// Philox 4x32-10, and the distributions, as backends/cpu/random.cpp defines them. A work item makes
// one group of 16 bytes.
#include "backends/codegen/launchers.h"

namespace taper::detail::codegen {
namespace {

constexpr const char* kPhilox = R"(
FUNCTION void philox(uint* word, ulong seed, ulong draw, ulong group) {
  word[0] = group, word[1] = group >> 32, word[2] = draw, word[3] = draw >> 32;
  for (uint round = 0; round < 10; ++round) {
    const ulong left = (ulong)word[0] * 0xD2511F53U, right = (ulong)word[2] * 0xCD9E8D57U;
    word[0] = (uint)(right >> 32) ^ word[1] ^ ((uint)seed + round * 0x9E3779B9U);
    word[2] = (uint)(left >> 32) ^ word[3] ^ ((uint)(seed >> 32) + round * 0xBB67AE85U);
    word[1] = right, word[3] = left;
  }
}
)";

}  // namespace

void random(Queue& queue, const Value& out, const Value& keys, prim::Distribution distribution) {
  const int64_t blocks = keys.numel().concrete() / 2;
  const int64_t length = out.numel().concrete() / blocks;
  const int64_t width = 16 / itemsize(out.dtype());
  const int64_t groups = ceil_div(length, width);
  Nest nest(3);
  int64_t stride = out.numel().concrete();
  for (int64_t axis = 0; axis + 1 < keys.rank(); ++axis) {
    nest.add(keys.size(axis).concrete(),
             {keys.strides()[axis].concrete(), stride /= keys.size(axis).concrete(), 0});
  }
  nest.add(groups, {0, 0, 1});

  Writer writer(queue);
  writer.define(kPhilox);
  const Operand key = writer.operand(keys);
  const char* type = writer.type(out.dtype());
  writer.line("if (item >= ", writer.number(nest.count()), ") return;");
  const std::vector<Code> at = writer.offsets(nest, "item");
  writer.line("uint word[4];\nphilox(word, ", key[at[0]].code, ", ",
              key[text(at[0], " + ", writer.number(keys.strides().back().concrete()))].code, ", ",
              at[2], ");");
  const char* element = out.dtype() == float32 ? "(word[i] >> 8) * 0x1p-24f"
                        : out.dtype() == float64
                            ? "(((ulong)word[2 * i + 1] << 32 | word[2 * i]) >> 11) * 0x1p-53"
                            : "(ulong)word[2 * i + 1] << 32 | word[2 * i]";
  writer.line(type, " x[", width, "];\nfor (int i = 0; i < ", width, "; ++i) x[i] = ", element,
              ";");
  if (distribution == prim::Distribution::kNormal) {
    writer.line("for (int i = 0; i < ", width, "; i += 2) {");
    writer.line("const ", type,
                " radius = sqrt(-2 * log(1 - x[i])), angle = x[i + 1] * 6.283185307179586",
                out.dtype() == float32 ? "f;" : ";");
    writer.line("x[i] = radius * cos(angle);\nx[i + 1] = radius * sin(angle);\n}");
  }
  writer.line("for (long i = 0, first = ", at[2], " * ", width, "; i < ", width, " && first + i < ",
              writer.number(length), "; ++i)");
  writer.store(writer.operand(out), at[1] + " + first + i", {"x[i]", out.dtype()});
  writer.launch(nest.count());
}

}  // namespace taper::detail::codegen
