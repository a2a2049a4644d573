// Every elementwise operation and conversion in every dtype, against the CPU. One kernel does all
// of a dtype's, because compiling is what takes the time.
#include <gtest/gtest.h>

#include <cmath>
#include <complex>
#include <cstdlib>

#include "backends/gpu/codegen/launchers.h"
#include "backends/gpu/opencl/accelerator.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"

namespace taper::detail::codegen {
namespace {

using Complex = std::complex<double>;

std::vector<Scalar> samples(DType dtype) {
  if (is_complex(dtype))
    return {Complex(0.3, -0.2), Complex(-2.5, 1.5),  Complex(3, 0),  Complex(-0.5, 0),
            Complex(0.1, 2),    Complex(1e-5, 1e-6), Complex(-3, -4)};
  if (is_inexact(dtype))
    return {0.0,  -0.0, 0.5,  -0.75,  1.0,      2.0,       2.5,
            -3.0, 1e-4, 30.0, -100.0, HUGE_VAL, -HUGE_VAL, NAN};
  return dtype == bool_
             ? std::vector<Scalar>{0, 1}
             : std::vector<Scalar>{1, -1, 3, 7, -8, 31, 64, -128, INT32_MIN + 1, INT64_MIN + 1};
}

// The samples along one axis of a matrix.
Value along(int64_t axis, const std::vector<Scalar>& numbers, DType dtype) {
  const Value line = host_value(contiguous_layout({{numbers.size()}, dtype}));
  for (std::size_t i = 0; i < numbers.size(); ++i)
    numbers[i].store(line.bytes() + i * itemsize(dtype), dtype);
  return prim::contiguous(
      prim::broadcast(prim::unsqueeze(line, 1 - axis), {numbers.size(), numbers.size()}));
}

Scalar element(const Value& value, int64_t i) {
  return Scalar::load(value.bytes() + i * itemsize(value.dtype()), value.dtype());
}

bool agree(const Scalar& got, const Scalar& want, DType dtype) {
  if (!is_inexact(dtype)) return got.to_int() == want.to_int();
  const double tolerance = to_real(dtype) == float64 ? 1e-12 : (is_half(dtype) ? 1e-2 : 1e-5);
  const auto a = got.to<Complex>();
  const auto b = want.to<Complex>();
  if (!std::isfinite(std::abs(b)))
    return a == b || (std::isnan(std::abs(a)) && std::isnan(std::abs(b)));
  return std::abs(a - b) <= tolerance * std::abs(b) + 1e-37;
}

class Expressions : public testing::TestWithParam<int> {};

TEST_P(Expressions, MatchTheCpu) {
  const auto dtype = static_cast<DType>(GetParam());
  // PoCL would otherwise compile the kernel twice.
  setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", 0);
  const Device device("xpu");
  opencl::Accelerator& queue = opencl::Accelerator::of(device);
  const Values inputs{along(0, samples(dtype), dtype), along(1, samples(dtype), dtype)};
  std::vector<Op> ops(kDTypeCount, Op::kConvert);
  Values wanted;
  for (int to = 0; to < kDTypeCount; ++to)
    wanted.push_back(prim::convert(inputs[0], static_cast<DType>(to)));
  for (int number = 1; number < static_cast<int>(Op::kWhere); ++number) {
    const auto op = static_cast<Op>(number);
    try {
      wanted.push_back(bind(prim::primitive_of(op), Inputs(inputs).first(arity(op)))[0]);
      ops.push_back(op);
    } catch (const Error& error) {
      ASSERT_TRUE(error.reason().starts_with("is not defined")) << error.what();
    }
  }

  Values outputs;
  for (const Value& want : wanted)
    outputs.push_back(queue.temporary(concrete(want.shape()), want.dtype()));
  map(queue, outputs, Values{prim::transfer(inputs[0], device), prim::transfer(inputs[1], device)},
      [&](Writer& writer, const std::vector<Term>& in) {
        std::vector<Term> results;
        for (std::size_t k = 0; k < ops.size(); ++k)
          results.push_back(
              apply(writer, ops[k], {in.begin(), in.begin() + arity(ops[k])}, wanted[k].dtype()));
        return results;
      });
  for (std::size_t k = 0; k < ops.size(); ++k) {
    const Value got = prim::transfer(outputs[k], Device());
    for (int64_t i = 0; i < got.numel().concrete(); ++i) {
      if (agree(element(got, i), element(wanted[k], i), got.dtype())) continue;
      ADD_FAILURE() << text(prim::primitive_of(ops[k]).name(), " of ", element(inputs[0], i),
                            " and ", element(inputs[1], i), " as ", got.dtype(), " is ",
                            element(got, i), ", not ", element(wanted[k], i));
      break;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(DTypes, Expressions, testing::Range(0, kDTypeCount), [](const auto& info) {
  return to_string(static_cast<DType>(info.param));
});

}  // namespace
}  // namespace taper::detail::codegen
