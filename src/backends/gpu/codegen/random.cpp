// Philox 4x32-10 and the distributions, as backends/cpu/kernels/random.cpp defines them, and the
// samplers of backends/cpu/special/samplers.cpp.
#include "backends/gpu/codegen/launchers.h"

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

// They draw the same numbers as the CPU's, with loops in place of recursion.
constexpr const char* kSamplers = R"(
FUNCTION double next_uniform(ulong* state) {
  ulong z = *state += 0x9e3779b97f4a7c15UL;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9UL;
  z = (z ^ z >> 27) * 0x94d049bb133111ebUL;
  return ((double)((z ^ z >> 31) >> 12) + 0.5) * 0x1p-52;
}
FUNCTION double next_gamma(ulong* state, double shape) {
  const double boost = shape < 1 ? pow(next_uniform(state), 1 / shape) : 1;
  const double d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3, c = 1 / sqrt(9 * d);
  for (;;) {
    const double radius = sqrt(-2 * log(next_uniform(state)));
    const double z = radius * cos(6.283185307179586 * next_uniform(state)), w = c * z;
    if (w <= -1) continue;
    const double u = next_uniform(state);
    if (u < 1 - 0.0331 * z * z * z * z ||
        log(u) < z * z / 2 + d * (3 * log1p(w) - w * (3 + w * (3 + w))))
      return d * (1 + w) * (1 + w) * (1 + w) * boost;
  }
}
FUNCTION double next_binomial(ulong* state, double trials, double p) {
  double known = 0, direction = 1;
  for (;;) {
    if (p > 0.5) known += direction * trials, direction = -direction, p = 1 - p;
    if (!(trials * p > 16)) break;
    const double rank = floor(trials * p), before = next_gamma(state, rank);
    const double position = before / (before + next_gamma(state, trials + 1 - rank));
    if (position >= p) trials = rank - 1, p /= position;
    else known += direction * rank, trials -= rank, p = (p - position) / (1 - position);
  }
  while (p > 0 && (trials -= ceil(log(next_uniform(state)) / log1p(-p))) >= 0) known += direction;
  return known;
}
FUNCTION double next_poisson(ulong* state, double rate) {
  double count = 0;
  while (rate > 16) {
    const double arrivals = floor(rate - sqrt(rate)), time = next_gamma(state, arrivals);
    if (time >= rate) return count + next_binomial(state, arrivals - 1, rate / time);
    count += arrivals, rate -= time;
  }
  const double limit = exp(-rate);
  for (double product = next_uniform(state); product > limit; product *= next_uniform(state))
    count += 1;
  return count;
}
FUNCTION double gamma_sample(ulong seed, double a, double b) { return fmax(next_gamma(&seed, a), b); }
FUNCTION double poisson_sample(ulong seed, double a, double b) { return next_poisson(&seed, a); }
FUNCTION double binomial_sample(ulong seed, double a, double b) {
  return b >= 0 && b <= 1 ? next_binomial(&seed, floor(a), b) : NAN;
}
)";

}  // namespace

void sample(Queue& queue, const Value& out, Inputs inputs, prim::Sampler sampler) {
  map(queue, {&out, 1}, inputs, [&](Writer& writer, const std::vector<Term>& in) {
    constexpr const char* kNames[] = {"gamma", "poisson", "binomial"};
    writer.define(kSamplers);
    const Code a = convert(writer, in[1], float64).code;
    const Code b = convert(writer, in[2], float64).code;
    const Code drawn =
        text("!(", a, " >= 0) ? NAN : isinf(", a, ") ? ", a, " : ",
             kNames[static_cast<int>(sampler)], "_sample(", in[0].code, ", ", a, ", ", b, ")");
    return std::vector{convert(writer, writer.let({drawn, float64}), out.dtype())};
  });
}

// A work item makes one group of 16 bytes.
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
  const KernelOperand key = writer.operand(keys);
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
