#include <gtest/gtest.h>

#include <array>
#include <random>

#include "core/symbolic.h"
#include "core/thread_state.h"

namespace taper::detail {
namespace {

struct Recorder : SizeObserver {
  void guard(const SizeCondition& condition) override { guards.push_back(condition); }
  void defer(const SizeCondition& condition, const std::string& op) override {
    deferred.push_back(text(op, ": ", condition));
  }
  void resolve(const Size& symbol) override {
    if (answer) set_symbol_value(symbol, *answer);
  }

  std::vector<SizeCondition> guards;
  std::vector<std::string> deferred;
  std::optional<int64_t> answer;
  ScopedValue<SizeObserver*> scope{thread_state().size_observer, this};
};

TEST(Size, Simplifies) {
  const Size n = input_size("n", 6, 1);
  const Size m = input_size("m", 4, 1);
  EXPECT_EQ(to_string((n + 1) * (n - 1) - n * n), "-1");
  EXPECT_EQ(to_string(n * m * 6 / (m * 2)), "3*n");
  EXPECT_EQ(to_string((n * m + m) / (n + 1)), "m");
  EXPECT_EQ(to_string((n * 4 + 7) / 2), "2*n + 3");
  EXPECT_EQ(to_string((n * 4 + 7) % 2), "1");
  EXPECT_EQ(to_string(n / 2 / 3), "n//6");
  EXPECT_EQ(to_string(Size::min(n, n + m)), "n");
  EXPECT_EQ(to_string(Size::max(n - 3, 0)), "max(n - 3, 0)");
  EXPECT_TRUE(known_less(Size::min(n, 3), n + 1));
  EXPECT_TRUE(known_less(n / 2, n));
}

TEST(Size, BranchingOnAnInputRecordsOneGuard) {
  Recorder recorder;
  const Size n = input_size("n", 6, 2);
  EXPECT_FALSE(n == 1);
  EXPECT_TRUE(recorder.guards.empty());
  EXPECT_TRUE(n > 4);
  EXPECT_TRUE(n > 3);
  ASSERT_EQ(recorder.guards.size(), 1U);
  EXPECT_EQ(to_string(recorder.guards[0]), "5 <= n");
  EXPECT_EQ((n * 2).concrete(), 12);
  EXPECT_TRUE((n + 1).is(7));
  SizeBindings other;
  other.bind(n, 9);
  EXPECT_TRUE(other.satisfies(recorder.guards[0]));
  EXPECT_FALSE(other.satisfies(recorder.guards[1]));
}

TEST(Size, DataDependentSizesAreBoundedAndUnified) {
  Recorder recorder;
  const Size a = data_dependent_size(80);
  const Size b = data_dependent_size(60);
  EXPECT_EQ(to_string(a * 2), "<=160");
  EXPECT_EQ(to_string(data_dependent_size(input_size("n", 3) * 2)), "<=2*n");
  EXPECT_FALSE(require_equal(a, 81, "add"));
  EXPECT_THROW((void)(a == b), Error);
  EXPECT_TRUE(require_equal(a, b, "add"));
  EXPECT_TRUE(known_equal(a, b));
  EXPECT_EQ(recorder.deferred, std::vector<std::string>{"add: (<=80) == (<=60)"});
  recorder.answer = 7;
  EXPECT_EQ(b.concrete(), 7);
  EXPECT_EQ(to_string(a), "<=60");
}

TEST(Size, OverflowAndDivisionByZeroRaise) {
  EXPECT_THROW(Size(INT64_MAX) + 1, Error);
  EXPECT_THROW(input_size("n", 1) * INT64_MAX * 2, Error);
  EXPECT_THROW(input_size("n", 1) / 0, Error);
}

// An expression, with its value at each of some points. A point that divides by zero has none.
constexpr int kPoints = 12;
struct Sample {
  Size size;
  std::array<std::optional<int64_t>, kPoints> values;
};

std::optional<int64_t> reference(SizeOp op, int64_t x, int64_t y) {
  if (op == SizeOp::kAdd || op == SizeOp::kSub) return op == SizeOp::kAdd ? x + y : x - y;
  if (op == SizeOp::kMul) return x * y;
  if (op == SizeOp::kMin || op == SizeOp::kMax) return (op == SizeOp::kMin) == (x < y) ? x : y;
  if (y == 0) return std::nullopt;
  const int64_t remainder = (x % y + y) % y;
  return op == SizeOp::kMod ? remainder : (x - remainder) / y;
}

TEST(Size, IntervalsSimplificationsAndProofsAreSound) {
  std::mt19937 random(1);
  const auto below = [&](std::size_t limit) { return static_cast<int64_t>(random() % limit); };
  for (int round = 0; round < 300; ++round) {
    std::vector<Sample> pool;
    std::array<SizeBindings, kPoints> points;
    for (int i = 0; i < 6; ++i) {
      const int64_t lower = i < 3 ? below(3) : below(9) - 3;
      const int64_t width = i < 3 ? below(9) : 0;
      Sample leaf{i < 3 ? input_size(text("s", i), lower, lower, i ? lower + width : INT64_MAX)
                        : Size(lower)};
      for (int point = 0; point < kPoints; ++point) {
        leaf.values[point] = lower + below(width + 1);
        if (i < 3) points[point].bind(leaf.size, *leaf.values[point]);
      }
      pool.push_back(leaf);
    }
    for (int step = 0; step < 10; ++step) {
      const auto op = static_cast<SizeOp>(below(7));
      const Sample a = pool[below(pool.size())];
      const Sample b = pool[below(pool.size())];
      if (b.size.is(0)) continue;
      Sample result{combine_sizes(op, a.size, b.size)};
      for (int point = 0; point < kPoints; ++point) {
        if (!a.values[point] || !b.values[point]) continue;
        const int64_t x = *a.values[point];
        const int64_t y = *b.values[point];
        ASSERT_TRUE(x < y || !known_less(a.size, b.size)) << text(a.size, " < ", b.size);
        ASSERT_TRUE(x == y || !known_equal(a.size, b.size)) << text(a.size, " == ", b.size);
        const auto want = result.values[point] = reference(op, x, y);
        if (!want) continue;
        ASSERT_EQ(points[point].substitute(result.size).concrete(), *want) << text(result.size);
        ASSERT_LE(result.size.lower(), *want) << text(result.size);
        ASSERT_GE(result.size.upper(), *want) << text(result.size);
      }
      pool.push_back(result);
    }
  }
}

}  // namespace
}  // namespace taper::detail
