// Native code against the interpreter, on random regions.
#include <cmath>

#include "backends/cpu/native/kernel.h"
#include "kernels/values.h"
#include "loop_ir/target.h"

namespace taper::detail {
namespace {

using Kind = Statement::Kind;

constexpr int64_t kTableRows = 5;

// Each value is a buffer of [points, width], and the region's one axis, if any, is the points.
class RandomRegion {
 public:
  RandomRegion(Sampler& sample, bool has_bad_index)
      : sample_(sample), has_bad_index_(has_bad_index) {
    constexpr int64_t kPoints[] = {1, 1, 1, 3, 8, 13, 64, 203, 1029};
    points_ = kPoints[sample.below(std::size(kPoints))];
    width_ = sample.below(4) == 0 ? 37 : 1 + sample.below(4);
    if (points_ > 1) region_.axes = {points_};
    for (const DType dtype : {float32, float64, int32, int64, bool_, float16, bfloat16})
      add_input(dtype);
    for (int64_t count = 5 + sample.below(60); count > 0; --count) add_statement();
    if (has_bad_index) add_gather();
    const auto divides = [](const Statement& each) { return each.op == Op::kDiv; };
    const bool shows_signs = std::ranges::any_of(region_.statements, divides);
    for (Statement& each : region_.statements) each.ignores_zero_sign = !shows_signs;
    verify(region_);
  }

  /// What it wrote, and its description.
  std::pair<Values, std::string> run(bool natively) const {
    const bool earlier = cpu::native::set_enabled(natively);
    const Ref<CompiledRegion> compiled = target_of(Device()).compile(region_, Device());
    cpu::native::set_enabled(earlier);
    Values memory = memory_;
    std::vector<Place> places;
    for (std::size_t i = 0; i < memory.size(); ++i) {
      if (is_result_[i]) memory[i] = blank(memory[i].shape(), memory[i].dtype());
      places.push_back({memory[i].storage().get(),
                        memory[i].layout().offset.concrete() * itemsize(memory[i].dtype())});
    }
    compiled->run(places.data());
    return {memory, compiled->describe()};
  }
  std::string text() const { return to_string(region_); }

 private:
  DType dtype_of(int id) const { return region_.buffers[id].dtype; }
  View whole(int id) const { return whole_view(id, region_.buffers[id].shape); }
  View broadcast(int id) const { return broadcast_view(whole(id), {points_, width_}); }

  int add_placed(const Value& value, bool is_result, bool is_constant = false) {
    region_.buffers.push_back({value.dtype(), concrete(value.shape()), concrete(value.strides()),
                               static_cast<int>(memory_.size()), 0, is_constant ? value : Value()});
    memory_.push_back(value);
    is_result_.push_back(is_result);
    return static_cast<int>(region_.buffers.size()) - 1;
  }

  Value random_value(const Shape& shape, DType dtype) {
    constexpr double kSpecial[] = {NAN, INFINITY, -INFINITY, 0, 1, 1e-30, 3e30, 2.5, -0.5};
    const Value value =
        sample_.value(shape, dtype, dtype == bool_ ? 0 : -3, dtype == bool_ ? 2 : 4);
    const bool is_plain = !is_inexact(dtype) || sample_.below(3) == 0;
    for_indices(shape, [&](const Ints& index) {
      if (is_plain || sample_.below(3) > 0) return;
      const double fraction = static_cast<double>(sample_.below(2000) - 1000) / 97;
      Scalar(sample_.below(4) == 0 ? kSpecial[sample_.below(std::size(kSpecial))] : fraction)
          .store(address(value, index), dtype);
    });
    return value;
  }

  int add_input(DType dtype, bool may_be_constant = false) {
    const bool is_constant = may_be_constant && sample_.below(2) == 0;
    values_.push_back(
        add_placed(random_value({is_constant ? 1 : points_, width_}, dtype), false, is_constant));
    return values_.back();
  }

  int add(Statement statement, DType dtype, int64_t width) {
    if (sample_.below(3) == 0) {
      add_placed(blank({points_, width}, dtype), true);
    } else {
      region_.buffers.push_back(
          {dtype, {points_, width}, sample_.below(2) == 0 ? Ints{width, 1} : Ints{1, points_}});
    }
    values_.push_back(static_cast<int>(region_.buffers.size()) - 1);
    statement.out = broadcast(values_.back());
    statement.region_axes = {points_ > 1 ? 0 : -1, -1};
    region_.statements.push_back(std::move(statement));
    return values_.back();
  }

  int map(Op op, const std::vector<View>& arguments, DType dtype) {
    return add({.op = op, .arguments = arguments}, dtype, width_);
  }

  // A recent value of the dtype, as it is, reversed, or one column of it.
  View pick(DType dtype) {
    int id = -1;
    for (auto each = values_.rbegin(); each != values_.rend() && (id < 0 || sample_.below(2) == 0);
         ++each) {
      if (dtype_of(*each) == dtype) id = *each;
    }
    if (sample_.below(8) == 0) id = add_input(dtype, true);
    View window = whole_view(-1, {points_, width_});
    if (const int64_t way = sample_.below(12); way < 2) {
      window = {{{0, way == 0 ? width_ - 1 : sample_.below(width_)}, {points_, width_}, {}}};
      window.add_term(0, 0, 1), window.add_term(1, 1, way == 0 ? -1 : 0);
    }
    return compose(broadcast(id), window);
  }

  // Small whole numbers and NaN, which sum to the same in any order.
  View summable(DType dtype) {
    const auto limit = [&](Op op, const View& x, int bound) {
      const Value number = blank({1, 1}, dtype);
      Scalar(bound).store(number.bytes(), dtype);
      return broadcast(map(op, {x, broadcast(add_placed(number, false, true))}, dtype));
    };
    return broadcast(
        map(Op::kRound, {limit(Op::kMinimum, limit(Op::kMaximum, pick(dtype), -9), 9)}, dtype));
  }

  View indices(bool wraps) {
    const Value index = sample_.value({points_, sample_.below(2) == 0 ? 1 : width_}, int64,
                                      wraps ? -kTableRows : 0, kTableRows);
    if (has_bad_index_) {
      const int64_t bad[] = {kTableRows, wraps ? -kTableRows - 1 : -1, INT64_MIN, INT64_MAX,
                             int64_t{1} << 32};
      Scalar(bad[sample_.below(std::size(bad))])
          .store(address(index, {sample_.below(points_), 0}), int64);
    }
    const View given = broadcast(add_placed(index, false));
    return sample_.below(2) == 0 ? given : broadcast(map(Op::kConvert, {given}, int64));
  }

  View table_rows(int id) const { return rearranged(whole(id), {-1, 1}, {points_, width_}); }

  void add_gather() {
    const DType dtype = dtype_of(values_[sample_.below(7)]);
    const bool wraps = sample_.below(2) == 0;
    const View table = table_rows(add_placed(random_value({kTableRows, width_}, dtype), false));
    add({.kind = Kind::kGather,
         .arguments = {table, indices(wraps)},
         .indexed = {{kTableRows, {1, 0}, wraps}}},
        dtype, width_);
  }

  void add_scatter(DType dtype) {
    const std::vector<View> arguments{summable(dtype), indices(true)};
    region_.statements.push_back(
        {.kind = Kind::kScatter,
         .out = table_rows(add_placed(blank({kTableRows, width_}, dtype), true)),
         .arguments = arguments,
         .region_axes = {points_ > 1 ? 0 : -1, -1},
         .indexed = {{kTableRows, {1, 0}, true}}});
  }

  void add_statement() {
    using enum Op;
    constexpr Op kOfReals[] = {kAdd,  kAdd,     kSub,   kMul,   kMul,   kMul,  kDiv,     kNeg,
                               kAbs,  kSign,    kFloor, kRound, kTrunc, kSqrt, kMaximum, kMinimum,
                               kEq,   kNe,      kLt,    kLe,    kExp,   kLog,  kSin,     kCos,
                               kTanh, kSigmoid, kErf,   kHypot, kFmod};
    constexpr Op kOfIntegers[] = {kAdd, kSub, kMul, kNeg, kAbs, kMaximum, kMinimum, kAnd,
                                  kOr,  kXor, kNot, kEq,  kNe,  kLt,      kLe};
    constexpr Op kOfBools[] = {kAnd, kOr, kXor, kNot, kEq, kNe};
    const DType real = sample_.below(2) == 0 ? float32 : float64;
    const auto apply = [&](std::span<const Op> ops, DType dtype) {
      const Op op = ops[sample_.below(std::ssize(ops))];
      std::vector<View> arguments;
      for (int i = 0; i < arity(op); ++i) arguments.push_back(pick(dtype));
      map(op, arguments, is_comparison(op) ? bool_ : dtype);
    };
    const auto any_dtype = [&](int64_t count) { return dtype_of(values_[sample_.below(count)]); };
    switch (sample_.below(20)) {
      case 0: return add_gather();
      case 1: return add_scatter(real);
      case 2:
        return void(
            add({.kind = Kind::kContract, .arguments = {summable(real), summable(real)}}, real, 1));
      case 3: {
        constexpr Combine kWays[] = {Combine::kSum, Combine::kMax, Combine::kMin};
        return void(add({.kind = Kind::kReduce,
                         .combine = kWays[sample_.below(3)],
                         .arguments = {summable(real)}},
                        real, 1));
      }
      case 4:
      case 5: return void(map(kConvert, {pick(any_dtype(7))}, any_dtype(7)));
      case 6:
      case 7: {
        const DType dtype = any_dtype(5);
        return void(map(kWhere, {pick(bool_), pick(dtype), pick(dtype)}, dtype));
      }
      case 8:
      case 9: return apply(kOfIntegers, sample_.below(2) == 0 ? int32 : int64);
      case 10: return apply(kOfBools, bool_);
      default: return apply(kOfReals, real);
    }
  }

  Sampler& sample_;
  const bool has_bad_index_;
  int64_t points_, width_;
  Region region_;
  Values memory_;
  std::vector<bool> is_result_;
  std::vector<int> values_;
};

class Native : public testing::Test {
  void SetUp() override {
    if (!cpu::native::is_enabled()) GTEST_SKIP() << "there is no native tier here";
  }
};

TEST_F(Native, EqualsTheInterpreter) {
  Sampler sample;
  int native_count = 0;
  constexpr int kTrials = 300;
  for (int trial = 0; trial < kTrials; ++trial) {
    const RandomRegion region(sample, false);
    const auto [got, description] = region.run(true);
    const auto [wanted, plain] = region.run(false);
    native_count += description.find("native") != std::string::npos ? 1 : 0;
    ASSERT_TRUE(plain.ends_with("(interpreted)"));
    for (std::size_t i = 0; i < got.size(); ++i) {
      const Value& expected = wanted[i];
      ASSERT_TRUE(holds(got[i], [&](const Ints& index) { return at(expected, index); }))
          << "place " << i << " of trial " << trial << ": " << description << "\n"
          << region.text();
    }
  }
  EXPECT_GT(native_count, kTrials / 2);
}

TEST_F(Native, BothRefuseABadIndex) {
  Sampler sample;
  for (int trial = 0; trial < 60; ++trial) {
    const RandomRegion region(sample, true);
    for (const bool natively : {true, false})
      EXPECT_THROW(region.run(natively), IndexError) << region.text();
  }
}

}  // namespace
}  // namespace taper::detail
