#include "primitives/convolution.h"

#include <gtest/gtest.h>

#include <array>

#include "products/operands.h"
#include "taper/core/threads.h"

namespace taper::detail::testing {
namespace {

using prim::Convolution;
using enum Convolution::Role;

struct Problem {
  int64_t batch, groups, inputs, outputs;
  // Spatial sizes, by role.
  Ints size[3];
  Ints stride, dilation, padding;
};

// Adds the terms of one pair of channels, from spatial axis `axis` inwards.
void add_terms(const Problem& problem, const Operand* operands, std::size_t axis,
               std::array<Number*, 3> at, Convolution::Role result) {
  if (axis == problem.stride.size()) {
    return at[result]->add_product(*at[(result + 1) % 3], *at[(result + 2) % 3]);
  }
  const auto step = [&](int role) { return operands[role].strides[3 + axis]; };
  for (int64_t o = 0; o < problem.size[kOutput][axis]; ++o) {
    for (int64_t k = 0; k < problem.size[kWeight][axis]; ++k) {
      const int64_t i =
          o * problem.stride[axis] + k * problem.dilation[axis] - problem.padding[axis];
      if (i < 0 || i >= problem.size[kInput][axis]) continue;
      add_terms(problem, operands, axis + 1,
                {at[0] + i * step(0), at[1] + k * step(1), at[2] + o * step(2)}, result);
    }
  }
}

void check(Random& random, const Problem& problem, Convolution::Role result, DType dtype,
           bool scrambled) {
  const Ints labels[] = {{0, 1, 2}, {1, 3, 2}, {0, 1, 3}};
  const int64_t size_of[] = {problem.batch, problem.groups, problem.inputs, problem.outputs};
  std::vector<Operand> operands;
  for (int role = 0; role < 3; ++role) {
    Ints shape;
    for (const int64_t label : labels[role]) shape.push_back(size_of[label]);
    shape.append(problem.size[role]);
    operands.emplace_back(random, shape, dtype, scrambled && role != result && random() % 2);
  }
  Operand& out = operands[result];
  std::fill(out.numbers.begin(), out.numbers.end(), Number());
  for (int64_t point = 0; point < size_of[0] * size_of[1] * size_of[2] * size_of[3]; ++point) {
    int64_t index[4];
    for (int64_t label = 0, rest = point; label < 4; rest /= size_of[label++]) {
      index[label] = rest % size_of[label];
    }
    std::array<Number*, 3> at;
    for (int role = 0; role < 3; ++role) {
      at[role] = &operands[role].at(0);
      for (int i = 0; i < 3; ++i) at[role] += index[labels[role][i]] * operands[role].strides[i];
    }
    add_terms(problem, operands.data(), 0, at, result);
  }
  const auto left = static_cast<Convolution::Role>((result + 1 + random() % 2) % 3);
  const auto right = static_cast<Convolution::Role>(3 - left - result);
  out.value = prim::convolve(operands[left].value, operands[right].value,
                             {{left, right, result},
                              {labels[left], labels[right], labels[result]},
                              problem.stride,
                              problem.dilation,
                              problem.padding,
                              to_shape(problem.size[result])});
  EXPECT_EQ(out.differences(), 0) << text(
      dtype, " result ", int{result}, " sizes ", problem.size[0], problem.size[1], problem.size[2],
      " stride ", problem.stride, " dilation ", problem.dilation, " padding ", problem.padding);
}

Problem random_problem(Random& random) {
  while (true) {
    Problem problem{pick(random, {1, 2}), pick(random, {1, 1, 2, 9}), pick(random, {1, 1, 3, 8}),
                    pick(random, {1, 1, 2, 17})};
    int64_t work = problem.batch * problem.groups * problem.inputs * problem.outputs;
    for (int64_t rank = pick(random, {1, 2, 2, 3}); rank > 0; --rank) {
      problem.size[kInput].push_back(pick(random, {1, 4, 6, 9, 21}));
      problem.size[kWeight].push_back(pick(random, {1, 2, 3, 3, 5}));
      problem.size[kOutput].push_back(pick(random, {1, 2, 3, 9, 19}));
      problem.stride.push_back(pick(random, {1, 1, 2, 3, 4}));
      problem.dilation.push_back(pick(random, {1, 1, 2, 3}));
      problem.padding.push_back(pick(random, {0, 0, 1, 2, 7, -1}));
      work *= problem.size[kWeight].back() * problem.size[kOutput].back();
    }
    if (work < 15000) return problem;
  }
}

TEST(Convolution, EveryRoleAndGeometryAgreesWithLoops) {
  Random random(1);
  for (int i = 0; i < 900; ++i) {
    const DType dtypes[] = {float32, float64, float32, float64, bfloat16, complex64, int64};
    check(random, random_problem(random), static_cast<Convolution::Role>(i % 3), dtypes[i % 7],
          true);
  }
}

TEST(Convolution, SmallDepthwiseImagesAgreeWithLoops) {
  Random random(4);
  for (int i = 0; i < 150; ++i) {
    Problem problem = random_problem(random);
    problem.inputs = problem.outputs = 1;
    problem.groups = pick(random, {6, 8, 19});
    check(random, problem, static_cast<Convolution::Role>(i % 3), i % 2 ? float32 : float64, true);
  }
}

TEST(Convolution, LargeDepthwiseImagesAgreeWithLoops) {
  Random random(2);
  const Problem halving{1, 8, 1, 1, {{130, 130}, {3, 3}, {65, 65}}, {2, 2}, {1, 1}, {1, 1}};
  for (const auto result : {kInput, kWeight, kOutput})
    check(random, halving, result, float32, false);
}

TEST(Convolution, WideImagesWithFewChannelsAgreeWithLoops) {
  Random random(5);
  for (const int64_t width : {64, 75, 150}) {
    for (const int64_t step : {1, 2}) {
      const Ints output{6 / step + 1, (width - 1) / step + 1};
      const Problem stem{2, 1, 3, 5, {{7, width}, {5, 5}, output}, {step, step}, {1, 1}, {2, 2}};
      for (const auto result : {kInput, kOutput}) {
        for (const DType dtype : {float32, float64}) check(random, stem, result, dtype, false);
      }
    }
  }
}

TEST(Convolution, ABatchTooLargeToPadAtOnceAgreesWithLoops) {
  Random random(3);
  const int threads = get_num_threads();
  set_num_threads(2);
  const Problem sparse{5, 3, 1, 2, {{9}, {2}, {3}}, {2}, {100000}, {99999}};
  for (const auto result : {kInput, kWeight, kOutput})
    check(random, sparse, result, float64, false);
  set_num_threads(threads);
}

}  // namespace
}  // namespace taper::detail::testing
