// Sizes, which are plain integers unless a tensor is fake, traced or lazy.
#pragma once

#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

#include "taper/core/ref.h"
#include "taper/core/small_vector.h"

namespace taper {

class Size;

namespace detail {
class SizeExpression;
enum class SizeOp : uint8_t { kAdd, kSub, kMul, kFloorDiv, kMod, kMin, kMax };
enum class SizeRelation : uint8_t { kEqual, kLess };
// The slow paths, for symbolic operands and for overflow.
Size combine_sizes(SizeOp op, const Size& a, const Size& b);
bool decide_sizes(SizeRelation relation, const Size& a, const Size& b);
bool prove_sizes(SizeRelation relation, const Size& a, const Size& b);
[[noreturn]] void size_out_of_range(int64_t value);
}  // namespace detail

/// An integer or a symbolic expression with a sound interval, in one machine word.
///
/// A symbol stands for an input's size or for one that depends on data. Arithmetic builds
/// expressions. A comparison that the intervals cannot decide records a guard on an input's size;
/// on a data-dependent size it makes the lazy device compute, and is an error on fake tensors.
/// The known_* functions never do either.
class Size {
 public:
  Size() = default;
  template <class T>
  requires std::is_integral_v<T> Size(T value) : word_(static_cast<int64_t>(value)) {
    if (word_ < kSmallest) [[unlikely]]
      detail::size_out_of_range(word_);
  }
  explicit Size(const detail::Ref<const detail::SizeExpression>& expression);
  Size(const Size& other) noexcept : word_(other.word_) {
    if (is_symbolic()) [[unlikely]]
      object()->retain();
  }
  Size(Size&& other) noexcept : word_(std::exchange(other.word_, 0)) {}
  Size& operator=(Size other) noexcept {
    std::swap(word_, other.word_);
    return *this;
  }
  ~Size() {
    if (is_symbolic()) [[unlikely]]
      object()->release();
  }

  /// Whether it is an expression rather than a plain integer.
  bool is_symbolic() const noexcept { return word_ < kSmallest; }
  /// Whether it is the plain integer `value`.
  bool is(int64_t value) const noexcept { return word_ == value; }
  /// The integer. On a symbolic size this acts as a comparison for equality does.
  int64_t concrete() const { return is_symbolic() ? specialize() : word_; }
  /// The least value it can take.
  int64_t lower() const { return is_symbolic() ? symbolic_lower() : word_; }
  /// The greatest value it can take, or INT64_MAX if it has no bound.
  int64_t upper() const { return is_symbolic() ? symbolic_upper() : word_; }
  /// A typical value, for choices that do not change a result: the example's size, or the bound.
  int64_t estimate() const { return is_symbolic() ? symbolic_estimate() : word_; }
  /// Whether it depends on a tensor's elements.
  bool is_data_dependent() const { return is_symbolic() && symbolic_is_data_dependent(); }

  /// Arithmetic, which raises on overflow.
  friend Size operator+(const Size& a, const Size& b) {
    int64_t result = 0;
    if (plain(a, b) && !__builtin_add_overflow(a.word_, b.word_, &result)) return result;
    return detail::combine_sizes(detail::SizeOp::kAdd, a, b);
  }
  friend Size operator-(const Size& a, const Size& b) {
    int64_t result = 0;
    if (plain(a, b) && !__builtin_sub_overflow(a.word_, b.word_, &result)) return result;
    return detail::combine_sizes(detail::SizeOp::kSub, a, b);
  }
  friend Size operator*(const Size& a, const Size& b) {
    int64_t result = 0;
    if (plain(a, b) && !__builtin_mul_overflow(a.word_, b.word_, &result)) return result;
    return detail::combine_sizes(detail::SizeOp::kMul, a, b);
  }
  /// Division that rounds down, as Python's `//` does.
  friend Size operator/(const Size& a, const Size& b) {
    if (a.word_ >= 0 && b.word_ > 0) return a.word_ / b.word_;
    return detail::combine_sizes(detail::SizeOp::kFloorDiv, a, b);
  }
  /// The remainder with the divisor's sign, as Python's `%`.
  friend Size operator%(const Size& a, const Size& b) {
    if (a.word_ >= 0 && b.word_ > 0) return a.word_ % b.word_;
    return detail::combine_sizes(detail::SizeOp::kMod, a, b);
  }
  /// Negation and compound assignment.
  Size operator-() const { return Size() - *this; }
  Size& operator+=(const Size& other) { return *this = *this + other; }
  Size& operator-=(const Size& other) { return *this = *this - other; }
  Size& operator*=(const Size& other) { return *this = *this * other; }

  /// Comparisons, which may record a guard.
  friend bool operator==(const Size& a, const Size& b) {
    if (plain(a, b)) return a.word_ == b.word_;
    return detail::decide_sizes(detail::SizeRelation::kEqual, a, b);
  }
  friend bool operator<(const Size& a, const Size& b) {
    if (plain(a, b)) return a.word_ < b.word_;
    return detail::decide_sizes(detail::SizeRelation::kLess, a, b);
  }
  friend bool operator>(const Size& a, const Size& b) { return b < a; }
  friend bool operator<=(const Size& a, const Size& b) { return !(b < a); }
  friend bool operator>=(const Size& a, const Size& b) { return !(a < b); }

  /// Whether the two are equal for every value of their symbols.
  friend bool known_equal(const Size& a, const Size& b) {
    return a.word_ == b.word_ ||
           (!plain(a, b) && detail::prove_sizes(detail::SizeRelation::kEqual, a, b));
  }
  /// Whether a < b for every value of their symbols.
  friend bool known_less(const Size& a, const Size& b) {
    if (plain(a, b)) return a.word_ < b.word_;
    return detail::prove_sizes(detail::SizeRelation::kLess, a, b);
  }
  /// The smaller of the two, without a guard.
  static Size min(const Size& a, const Size& b) {
    if (plain(a, b)) return a.word_ < b.word_ ? a : b;
    return detail::combine_sizes(detail::SizeOp::kMin, a, b);
  }
  /// The larger of the two, without a guard.
  static Size max(const Size& a, const Size& b) {
    if (plain(a, b)) return a.word_ < b.word_ ? b : a;
    return detail::combine_sizes(detail::SizeOp::kMax, a, b);
  }

 private:
  friend class detail::SizeExpression;

  // Words below this hold a pointer, offset from INT64_MIN.
  static constexpr int64_t kSmallest = -(int64_t{1} << 62);

  static bool plain(const Size& a, const Size& b) { return !a.is_symbolic() && !b.is_symbolic(); }
  const detail::Object* object() const noexcept {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the word is a tagged pointer.
    return reinterpret_cast<const detail::Object*>(word_ - INT64_MIN);
  }
  int64_t specialize() const;
  int64_t symbolic_lower() const;
  int64_t symbolic_upper() const;
  int64_t symbolic_estimate() const;
  bool symbolic_is_data_dependent() const;

  int64_t word_ = 0;
};

/// One size for each dimension. Strides use it too.
using Shape = SmallVector<Size, 6>;

/// The number, the expression, or for a data-dependent size its bound, as in "<=80".
std::string to_string(const Size& size);
/// The sizes, as in "[<=80, 2]".
std::string to_string(const Shape& shape);

}  // namespace taper
