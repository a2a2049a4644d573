// Elementwise work, copies, reductions and indexing on awkward layouts, against plain loops.
#include <numeric>

#include "kernels/values.h"
#include "primitives/check.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"
#include "primitives/window.h"

namespace taper::detail {
namespace {

constexpr int kTrials = 150;
const double kNaN = std::nan("");

// A few trials are large enough for several tiles and threads.
int64_t budget(int trial) { return trial % 12 == 0 ? 60000 : 3000; }

double rounded(double number, DType dtype) {
  char element[16];
  Scalar(number).store(element, dtype);
  return Scalar::load(element, dtype).to_double();
}

TEST(Elementwise, BroadcastsOverAnyStrides) {
  Sampler sample;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Shape shape = sample.shape(sample.below(5), budget(trial));
    const DType dtype = sample.dtype();
    const Value a = sample.value(trial % 2 ? shape : sample.part_of(shape), dtype);
    const Value b = sample.value(sample.part_of(shape).sub(sample.below(shape.size() + 1)), dtype);
    const Value mask = sample.value(sample.part_of(shape), bool_, 0, 2);
    ASSERT_TRUE(holds(a + b, [&](const Ints& i) { return rounded(at(a, i) + at(b, i), dtype); }));
    ASSERT_TRUE(holds(prim::eq(b, a), [&](const Ints& i) { return at(a, i) == at(b, i); }));
    ASSERT_TRUE(holds(prim::where(mask, a, b),
                      [&](const Ints& i) { return at(at(mask, i) != 0 ? a : b, i); }));
  }
}

TEST(Elementwise, RepeatsPeriodicOperands) {
  Sampler sample;
  const Shape kCases[][2] = {{{6, 17, 64, 3}, {17, 64, 1}},
                             {{90, 25, 10}, {25, 10}},
                             {{90, 1, 10}, {25, 10}},
                             {{5, 40, 1, 3}, {5, 1, 40, 3}}};
  for (const auto& [left, right] : kCases) {
    const Value a = prim::contiguous(sample.value(left, float64));
    const Value b = prim::contiguous(sample.value(right, float64));
    EXPECT_TRUE(holds(a - b, [&](const Ints& i) { return at(a, i) - at(b, i); }));
  }
}

TEST(Elementwise, UpdatesStridedTargetsInPlace) {
  Sampler sample;
  for (int trial = 0; trial < kTrials / 2; ++trial) {
    const Shape shape = sample.shape(1 + sample.below(3), budget(trial));
    const DType dtype = sample.dtype();
    const Value operands[] = {sample.value(shape, dtype, 0, 8, false),
                              sample.value(sample.part_of(shape), dtype)};
    const Value expected = operands[0] * operands[1];
    ASSERT_TRUE(try_execute_in_place(prim::primitive_of(Op::kMul), operands));
    ASSERT_TRUE(holds(operands[0], [&](const Ints& i) { return at(expected, i); }));
  }
}

TEST(Elementwise, KeepsAWideScalarBesideHalves) {
  const Value x = vector_of<float>({0.25F, 0.5F}, float16);
  EXPECT_TRUE(holds(x * 100000.0, {24992, 49984}));
  EXPECT_TRUE(holds(prim::apply(Op::kNextafter, x, x + x), {0.25 + 0x1p-12, 0.5 + 0x1p-11}));
}

TEST(Elementwise, IntegersNeverTrap) {
  const Value x = vector_of<int64_t>({INT64_MIN, -7, 7});
  const Value y = vector_of<int64_t>({-1, 2, 64});
  EXPECT_TRUE(holds(x / y, {-0x1p63, -3, 0}));
  EXPECT_TRUE(holds(prim::apply(Op::kFmod, x, y), {0, -1, 7}));
  EXPECT_TRUE(holds(prim::apply(Op::kShiftLeft, x, y), {0, -28, 0}));
  EXPECT_TRUE(holds(prim::apply(Op::kShiftRight, x, y), {-1, -2, 0}));
  EXPECT_TRUE(holds(prim::apply(Op::kPow, y, x), {1, 0, 0x1p42}));
  EXPECT_THROW(x / (y - y), Error);
}

TEST(Copy, ConvertsBetweenAllDTypes) {
  Sampler sample;
  for (const DType from : kAllDTypes) {
    const Value x = sample.value({3, 37}, from, -100, 100);
    for (const DType to : kAllDTypes) {
      ASSERT_TRUE(
          holds(prim::convert(x, to), [&](const Ints& i) { return rounded(at(x, i), to); }));
    }
  }
}

TEST(Copy, TruncatesLargeNumbersThroughInt64) {
  const Value x = vector_of<double>({-1.9, 2.9, 0x1p32 + 5});
  EXPECT_TRUE(holds(prim::convert(x, int64), {-1, 2, 0x1p32 + 5}));
  EXPECT_TRUE(holds(prim::convert(x, int32), {-1, 2, 5}));
}

TEST(Copy, MovesBetweenAnyLayouts) {
  Sampler sample;
  for (int trial = 0; trial < 2 * kTrials; ++trial) {
    const Shape shape = sample.shape(sample.below(5), budget(trial));
    const Value x = sample.value(shape, sample.dtype(), 0, 100);
    const Value target = sample.value(shape, x.dtype(), 0, 1, false);
    const auto same = [&](const Ints& i) { return at(x, i); };
    prim::write(target, x);
    ASSERT_TRUE(holds(target, same));
    ASSERT_TRUE(holds(prim::copy(x, sample.permutation(x.rank())), same));
  }
}

TEST(Copy, JoinsFillsAndReshapes) {
  const Value x = prim::reshape(prim::iota(6, Device()), {2, 3});
  const Value parts[] = {prim::matrix_transpose(x), prim::full({{3, 0}, int64, Device()}, 0),
                         prim::full({{3, 1}, int64, Device()}, 9)};
  EXPECT_TRUE(holds(prim::reshape(prim::concat(parts, 1), {9}), {0, 3, 9, 1, 4, 9, 2, 5, 9}));
  EXPECT_TRUE(holds(prim::reshape(parts[0], {6}), {0, 3, 1, 4, 2, 5}));
}

TEST(Copy, WritesThroughOverlap) {
  const Value x = prim::iota(5, Device());
  prim::write(x, prim::reverse(x, {0}));
  EXPECT_TRUE(holds(x, {4, 3, 2, 1, 0}));
  prim::write(prim::narrow(x, 0, 1, 4), prim::narrow(x, 0, 0, 4));
  EXPECT_TRUE(holds(x, {4, 4, 3, 2, 1}));
}

TEST(Copy, AddsToWindowsThatRepeat) {
  prim::Window sliding{.start = {0}};
  sliding.add_axis(4, 0);
  sliding.add_axis(3, 0);
  const Value ones = prim::full({{4, 3}, float32, Device()}, 1);
  const Value base = prim::zeros({{6}, float32, Device()});
  EXPECT_TRUE(holds(prim::add_to_slice(base, sliding, ones), {1, 2, 3, 3, 2, 1}));
}

TEST(Reduce, TakesAnyAxes) {
  Sampler sample;
  for (int trial = 0; trial < 2 * kTrials; ++trial) {
    const Shape shape = sample.shape(1 + sample.below(4), budget(trial));
    const DType dtype = sample.dtype();
    const Value x = sample.value(shape, dtype, -20, 20);
    const Ints axes = sample.permutation(x.rank()).sub(0, 1 + sample.below(x.rank()));
    const bool sums = is_complex(dtype) || trial % 3 == 0;
    const Primitive& reduction = sums ? prim::kSum : (trial % 3 == 1 ? prim::kMax : prim::kMin);
    const Value got = prim::reduce(reduction, x, axes, true);
    const Value want = prim::full({got.shape(), float64, Device()}, sums ? 0 : kNaN);
    for_indices(shape, [&](const Ints& i) {
      double& total = *reinterpret_cast<double*>(address(want, i));
      total = sums ? total + at(x, i) : (trial % 3 == 1 ? fmax : fmin)(total, at(x, i));
    });
    ASSERT_TRUE(holds(got, [&](const Ints& i) { return rounded(at(want, i), dtype); }))
        << text(shape, x.strides(), axes);
  }
}

TEST(Reduce, SumsAccuratelyAlongEveryAxis) {
  const auto tenth_of = [](int count) { return [=](const Ints&) { return 0.1F * double(count); }; };
  const Value x = prim::full({{1 << 19, 3}, float32, Device()}, 0.1);
  EXPECT_TRUE(holds(prim::sum(x, {0}), tenth_of(1 << 19), 2e-6));
  EXPECT_TRUE(holds(prim::sum(x, {0, 1}), tenth_of(3 << 19), 2e-6));
  EXPECT_TRUE(holds(prim::sum(prim::narrow(x, 0, 0, 0), {0}), {0, 0, 0}));
}

TEST(Reduce, FindsNaNWhereverItIs) {
  for (const int n : {2, 3, 4, 7, 33, 200}) {
    const Value x = prim::full({{n, n}, float32, Device()}, 1);
    for (int i = 0; i < n; ++i) x.data<float>()[i * n + i] = NAN;
    for (const int axis : {0, 1}) {
      EXPECT_TRUE(holds(prim::reduce(prim::kMax, x, {axis}), [](const Ints&) { return kNaN; }));
      EXPECT_TRUE(holds(prim::reduce(prim::kMin, x, {axis}), [](const Ints&) { return kNaN; }));
      EXPECT_TRUE(
          holds(prim::reduce(prim::kArgMin, x, {axis}), [](const Ints& i) { return i[0]; }));
    }
  }
}

TEST(Reduce, FindsTheFirstExtreme) {
  Sampler sample;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Shape shape = trial == 0 ? Shape{9001} : sample.shape(1 + sample.below(3), 5000);
    const Value x = sample.value(shape, kAllDTypes[9 - trial % 10], -60, 60);
    const int64_t axis = sample.below(x.rank());
    ASSERT_TRUE(holds(prim::reduce(prim::kArgMax, x, {axis}, true), [&](Ints best) {
      for (Ints i = best; i[axis] < shape[axis]; ++i[axis]) {
        if (at(x, i) > at(x, best)) best = i;
      }
      return best[axis];
    }));
  }
}

TEST(Index, GathersAndScatters) {
  Sampler sample;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Shape loop = sample.shape(1 + sample.below(3), budget(trial));
    const Ints axes = sample.permutation(loop.ssize()).sub(sample.below(loop.ssize()));
    Shape shape = trial % 4 == 0 ? sample.part_of(loop) : loop;
    Values indices;
    for (const int64_t axis : axes) {
      const int64_t size = 1 + sample.below(9);
      shape[axis] = size;
      indices.push_back(sample.value(sample.part_of(loop), int64, -size, size));
    }
    const auto place = [&](const Ints& i) {
      Ints to = i;
      for (std::size_t k = 0; k < axes.size(); ++k) {
        const int64_t size = shape[axes[k]].concrete();
        to[axes[k]] = (static_cast<int64_t>(at(indices[k], i)) + size) % size;
      }
      return to;
    };
    const Value x = sample.value(shape, sample.dtype());
    ASSERT_TRUE(holds(prim::gather(x, indices, axes, prim::kWrapNegative),
                      [&](const Ints& i) { return at(x, place(i)); }));

    const Value source = sample.value(loop, x.dtype());
    const Combine combine = trial % 3 == 0 ? Combine::kAssign : Combine::kSum;
    const Value totals = prim::copy(prim::convert(x, compute_dtype(x.dtype())));
    for_indices(loop, [&](const Ints& i) {
      const Ints to = place(i);
      const double kept = combine == Combine::kSum ? at(totals, to) : 0;
      Scalar(kept + at(source, i)).store(address(totals, to), totals.dtype());
    });
    const Value want = prim::convert(totals, x.dtype());
    ASSERT_TRUE(holds(prim::scatter(x, source, indices, axes, combine, prim::kWrapNegative),
                      [&](const Ints& i) { return at(want, i); }));
  }
}

TEST(Index, RefusesIndicesOutOfRange) {
  const Value x = vector_of<float>({1, 2, 3});
  EXPECT_THROW(prim::take_along(x, vector_of<int64_t>({0, 3}), 0), IndexError);
  EXPECT_THROW(prim::take_along(x, vector_of<int64_t>({-1}), 0), IndexError);
  EXPECT_THROW(prim::take_along(x, vector_of<int64_t>({-4}), 0, prim::kWrapNegative), IndexError);
  EXPECT_THROW(prim::take_along(x, vector_of<int64_t>({INT64_MAX}), 0, prim::kWrapNegative),
               IndexError);
}

TEST(Index, ScattersNothingInPlaceIfAnIndexIsOutOfRange) {
  const Value x = vector_of<float>({1, 2, 3});
  const Value index = vector_of<int64_t>({0, 3});
  const Donation donation(x, true);
  EXPECT_THROW(prim::scatter(x, vector_of<float>({7, 7}), {&index, 1}, {0}, Combine::kSum),
               IndexError);
  EXPECT_TRUE(holds(x, {1, 2, 3}));
}

TEST(Index, FindsTruePositionsAndFailedChecks) {
  const Value mask = vector_of<bool>({true, false, true, false});
  EXPECT_TRUE(holds(prim::true_positions(mask), {0, 2}));
  try {
    prim::check(mask, ErrorKind::kValue, "test", "got {}", vector_of<int>({5, 6, 7, 8}));
    ADD_FAILURE();
  } catch (const ValueError& error) {
    EXPECT_STREQ(error.what(), "test: got 6");
  }
}

}  // namespace
}  // namespace taper::detail
