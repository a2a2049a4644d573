// The contiguous loops: their error against wider arithmetic, their tails and their scalar forms.
#include "backends/cpu/simd/loops.h"

#include <hwy/targets.h>

#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <numbers>

#include "backends/cpu/simd/chains.h"
#include "backends/cpu/simd/loop_tables.h"
#include "core/half.h"
#include "kernels/values.h"
#include "primitives/elementwise.h"

namespace taper::detail::cpu {
namespace {

using enum Op;
using Wide = long double;

struct Function {
  Op op;
  double most_ulps;
  Wide (*exact)(Wide, Wide);
};

Wide exact_logsigmoid(Wide x, Wide) { return (x < 0 ? x : 0) - log1pl(expl(-fabsl(x))); }

const Function kFunctions[] = {
    {kSqrt, 0.501, [](Wide x, Wide) { return sqrtl(x); }},
    {kExp, 1.5, [](Wide x, Wide) { return expl(x); }},
    {kExpm1, 2.5, [](Wide x, Wide) { return expm1l(x); }},
    {kLog, 1.5, [](Wide x, Wide) { return logl(x); }},
    {kLog1p, 1.5, [](Wide x, Wide) { return log1pl(x); }},
    {kSin, 2, [](Wide x, Wide) { return sinl(x); }},
    {kCos, 2, [](Wide x, Wide) { return cosl(x); }},
    {kTan, 3.5, [](Wide x, Wide) { return tanl(x); }},
    {kAsin, 3.5, [](Wide x, Wide) { return asinl(x); }},
    {kAcos, 3.5, [](Wide x, Wide) { return acosl(x); }},
    {kAtan, 3.5, [](Wide x, Wide) { return atanl(x); }},
    {kSinh, 3, [](Wide x, Wide) { return sinhl(x); }},
    {kCosh, 2, [](Wide x, Wide) { return coshl(x); }},
    {kTanh, 3, [](Wide x, Wide) { return tanhl(x); }},
    {kAsinh, 2.5, [](Wide x, Wide) { return asinhl(x); }},
    {kAcosh, 3, [](Wide x, Wide) { return acoshl(x); }},
    {kAtanh, 3, [](Wide x, Wide) { return atanhl(x); }},
    {kSigmoid, 3, [](Wide x, Wide) { return 1 / (1 + expl(-x)); }},
    {kLogSigmoid, 3, exact_logsigmoid},
    {kErf, 3, [](Wide x, Wide) { return erfl(x); }},
    {kErfc, 3.5, [](Wide x, Wide) { return erfcl(x); }},
    {kPow, 1, powl},
    {kAtan2, 3.5, atan2l},
    {kHypot, 1.5, hypotl},
    {kFloor, 0, [](Wide x, Wide) { return floorl(x); }},
    {kRound, 0, [](Wide x, Wide) { return nearbyintl(x); }},
    {kTrunc, 0, [](Wide x, Wide) { return truncl(x); }},
    {kSign, 0, [](Wide x, Wide) -> Wide { return (x > 0) - (x < 0); }},
    {kMaximum, 0, [](Wide x, Wide y) { return x > y || x != x ? x : y; }},
    {kMinimum, 0, [](Wide x, Wide y) { return x < y || x != x ? x : y; }},
};

// TAPER_ULP_SAMPLES asks for a longer run, which prints the errors that it finds.
const char* const kAskedSamples = std::getenv("TAPER_ULP_SAMPLES");

// Every pair of special numbers, then random bits, moderate numbers, and neighbours of k pi / 2.
template <class T>
std::vector<T> arguments(int operand) {
  using Limits = std::numeric_limits<T>;
  const T specials[] = {0,
                        1,
                        2,
                        3,
                        0.5,
                        Limits::infinity(),
                        Limits::quiet_NaN(),
                        Limits::max(),
                        Limits::min(),
                        Limits::denorm_min(),
                        std::log(Limits::max())};
  const int count = 2 * std::size(specials);
  std::vector<T> all;
  for (int i = 0; i < count * count; ++i) {
    const int k = operand == 0 ? i / count : i % count;
    all.push_back(k % 2 ? -specials[k / 2] : specials[k / 2]);
  }
  std::mt19937_64 engine(operand);
  std::uniform_real_distribution<T> unit(-1, 1);
  using Word = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  for (int i = (kAskedSamples ? std::atoi(kAskedSamples) : 12000) / 4; i > 0; --i) {
    const T any = std::bit_cast<T>(static_cast<Word>(engine()));
    all.push_back(any == any ? any : Limits::quiet_NaN());
    all.push_back(unit(engine) * 2);
    all.push_back(std::ldexp(unit(engine), static_cast<int>(engine() % 20) - 8));
    all.push_back(T(Wide(engine() >> (29 + engine() % 35)) * std::numbers::pi_v<Wide> / 2));
  }
  return all;
}

template <class T>
double ulps(T got, Wide exact) {
  const T nearest = static_cast<T>(exact);
  if (got != got || exact != exact) return got != got && exact != exact ? 0 : INFINITY;
  if (std::isinf(nearest) && got == nearest) return 0;
  using Limits = std::numeric_limits<T>;
  const int exponent =
      std::clamp(std::ilogb(exact), Limits::min_exponent - 1, Limits::max_exponent);
  return static_cast<double>(std::ldexp(std::abs(got - exact), Limits::digits - 1 - exponent));
}

template <class T>
void check_errors() {
  const std::vector<T> x = arguments<T>(0);
  const std::vector<T> y = arguments<T>(1);
  std::vector<T> z(x.size());
  for (const Function& function : kFunctions) {
    find_loop(function.op, dtype_of<T>(), 0)(z.data(), x.data(), y.data(), nullptr, std::ssize(x));
    const char* const name = prim::primitive_of(function.op).name();
    double worst = 0;
    for (std::size_t i = 0; i < x.size(); ++i) {
      const Wide exact = function.exact(x[i], y[i]);
      const double error = ulps(z[i], exact);
      const bool keeps_sign = x[i] != 0 || exact != 0 || arity(function.op) == 2 ||
                              std::signbit(z[i]) == std::signbit(exact);
      worst = std::max(worst, error);
      if (error <= function.most_ulps && keeps_sign) continue;
      ADD_FAILURE() << text(name, "(", x[i], ", ", y[i], ") = ", z[i], ", off by ", error);
      break;
    }
    if (kAskedSamples) std::printf("%s %.2f\n", name, worst);
  }
}

TEST(Loops, Float32FunctionsAreAccurateEverywhere) { check_errors<float>(); }
TEST(Loops, Float64FunctionsAreAccurateEverywhere) { check_errors<double>(); }

template <class T>
void check_against(LoopTables& others) {
  const std::vector<T> x = arguments<T>(0);
  const std::vector<T> y = arguments<T>(1);
  std::vector<T> got(x.size());
  std::vector<T> wanted(x.size());
  for (const Function& function : kFunctions) {
    const Op op = function.op;
    find_loop(op, dtype_of<T>(), 0)(got.data(), x.data(), y.data(), nullptr, std::ssize(x));
    others.loop(op, dtype_of<T>())(wanted.data(), x.data(), y.data(), nullptr, std::ssize(x));
    for (std::size_t i = 0; i < x.size(); ++i) {
      if (got[i] != got[i] && wanted[i] != wanted[i]) continue;
      ASSERT_TRUE(got[i] == wanted[i] && std::signbit(got[i]) == std::signbit(wanted[i]))
          << text(prim::primitive_of(op).name(), "(", x[i], ", ", y[i], ") = ", got[i]);
    }
  }
}

// Unlike the two above, this can run under Bochs, whose long double functions are inaccurate.
TEST(Loops, Avx512FunctionsGiveTheBitsOfAvx2) {
  if ((hwy::SupportedTargets() & HWY_AVX3) == 0) GTEST_SKIP() << "AVX-512 is not in use";
  const auto narrower = std::make_unique<LoopTables>();
  hwy::SetSupportedTargetsForTest(HWY_AVX2);
  add_portable_loops(*narrower);
  add_vector_arithmetic(*narrower);
  add_vector_functions(*narrower);
  hwy::SetSupportedTargetsForTest(0);
  ASSERT_NE(narrower->loop(kExp, float32), find_loop(kExp, float32, 0));
  check_against<float>(*narrower);
  check_against<double>(*narrower);
}

template <class T>
void check_scalar_exponents() {
  const Loop loop = find_loop(kPow, dtype_of<T>(), 2);
  const std::vector<T> x = arguments<T>(0);
  std::vector<T> z(x.size());
  for (const T y :
       {0.0, 1.0, 2.0, 3.0, 0.5, -0.5, -1.0, -2.0, -3.0, 4.0, 7.0, -64.0, 1.5, -2.5, 31.5, 0.3}) {
    if (!loop) GTEST_SKIP() << "the portable loops have no scalar forms";
    loop(z.data(), x.data(), &y, nullptr, std::ssize(x));
    for (std::size_t i = 0; i < x.size(); ++i) {
      const Wide exact = powl(x[i], y);
      ASSERT_LE(ulps(z[i], exact), 3) << x[i] << " to the " << y;
    }
  }
}

TEST(Loops, ScalarExponentsAreAccurateEverywhere) {
  check_scalar_exponents<float>();
  check_scalar_exponents<double>();
}

// Runs each element alone, and holds longer runs and scalar forms to those bits.
void check_consistency(Op op, DType dtype, Sampler& sample) {
  constexpr int64_t kLength = 150;
  const int64_t bytes = is_comparison(op) ? 1 : itemsize(dtype);
  for (unsigned mask = 0; mask < 8; ++mask) {
    const Loop loop = find_loop(op, dtype, mask);
    if (!loop || (op == kPow && mask != 0)) continue;
    Value in[3];
    for (int k = 0; k < 3; ++k) {
      in[k] = blank({kLength}, op == kWhere && k == 0 ? bool_ : dtype);
      for (int64_t i = 0; i < kLength; ++i) {
        const double number = in[k].dtype() == bool_ ? sample.below(2) : 1 + sample.below(9) / 4.0;
        Scalar(number).store(address(in[k], {i}), in[k].dtype());
      }
    }
    std::string alone(kLength * bytes, 0);
    for (int64_t i = 0; i < kLength; ++i) {
      const auto operand = [&](int k) { return address(in[k], {mask >> k & 1 ? 0 : i}); };
      find_loop(op, dtype, 0)(&alone[i * bytes], operand(0), operand(1), operand(2), 1);
    }
    for (const int64_t n : {2, 3, 7, 8, 15, 33, 64, 149}) {
      std::string together(kLength * bytes, '!');
      loop(together.data(), in[0].bytes(), in[1].bytes(), in[2].bytes(), n);
      ASSERT_TRUE(together == alone.substr(0, n * bytes) + std::string((kLength - n) * bytes, '!'))
          << text(prim::primitive_of(op).name(), " ", dtype, " mask ", mask, " length ", n);
    }
  }
}

TEST(Loops, TailsAndScalarFormsGiveTheSameBits) {
  Sampler sample;
  for (int op = 1; op < kOpCount; ++op) {
    for (const DType dtype : kAllDTypes) check_consistency(Op(op), dtype, sample);
  }
}

TEST(Loops, AChainOfOneOperationReadsTwoOperands) {
  const ChainLoop multiply = find_chain({kMul}, float64, 0);
  if (!multiply) GTEST_SKIP() << "The portable loops have no chains.";
  const std::vector<double> x(37, 3);
  std::vector<double> squares(x.size());
  const auto* const bytes = reinterpret_cast<const char*>(x.data());
  multiply(reinterpret_cast<char*>(squares.data()), bytes, bytes, nullptr, nullptr, 37, {});
  EXPECT_EQ(squares, std::vector<double>(x.size(), 9));
}

TEST(Loops, ComparisonsWithNaNAreFalseExceptInequality) {
  const Value x = vector_of<float>({NAN, 1, 2, NAN});
  const Value y = vector_of<float>({NAN, NAN, 2, 1});
  EXPECT_TRUE(holds(prim::eq(x, y), {0, 0, 1, 0}));
  EXPECT_TRUE(holds(prim::ne(x, y), {1, 1, 0, 1}));
  EXPECT_TRUE(holds(prim::le(x, y), {0, 0, 1, 0}));
  EXPECT_TRUE(holds(prim::lt(x, y), {0, 0, 0, 0}));
}

template <class Half>
void check_halves(DType dtype) {
  std::vector<float> wide = arguments<float>(0);
  for (uint32_t i = 0; i < 1 << 14; ++i) wide.push_back(std::bit_cast<float>(i * 0x41000));
  std::vector<Half> narrow(wide.size());
  std::vector<float> back(wide.size());
  find_convert(float32, dtype)(narrow.data(), wide.data(), nullptr, nullptr, std::ssize(wide));
  find_convert(dtype, float32)(back.data(), narrow.data(), nullptr, nullptr, std::ssize(wide));
  for (std::size_t i = 0; i < wide.size(); ++i)
    ASSERT_EQ(ulps(back[i], Half(wide[i])), 0) << wide[i];
}

TEST(Loops, HalvesRoundToNearestEven) {
  check_halves<Float16>(float16);
  check_halves<BFloat16>(bfloat16);
}

}  // namespace
}  // namespace taper::detail::cpu
