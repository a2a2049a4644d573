// Symbols, and what their makers learn about them.
//
// An input symbol has an example value. A comparison that intervals cannot decide is answered from
// the example, and reported as a guard. A data-dependent symbol has a value only once its observer
// has computed it. When two sizes are found or required to be equal, the newest symbol in them is
// replaced from then on. Sizes made earlier keep their form, and `substitute` follows that form, so
// a recorded condition still means what it meant.
#pragma once

#include <optional>
#include <vector>

#include "core/attrs.h"
#include "core/shape.h"

namespace taper::detail {

/// A relation between two sizes.
struct SizeCondition {
  enum Kind : uint8_t { kEqual, kNotEqual, kAtMost };

  Kind kind;
  Size left, right;

  static bool holds(Kind kind, int64_t left, int64_t right) {
    return kind == kAtMost ? left <= right : (left == right) == (kind == kEqual);
  }
};

/// As in "s0 <= 4".
std::string to_string(const SizeCondition& condition);

/// Hears about the symbols that were made while it was ThreadState::size_observer. A condition goes
/// to the observer of its newest symbol.
class SizeObserver {
 public:
  struct Link : Object {
    SizeObserver* observer = nullptr;
  };

  SizeObserver();
  SizeObserver(const SizeObserver&) = delete;
  SizeObserver& operator=(const SizeObserver&) = delete;
  virtual ~SizeObserver() { forget_symbols(); }

  /// The program has branched on a condition, which holds for the symbols' present values.
  virtual void guard(const SizeCondition&) {}
  /// `op` needs a condition that only the data can decide.
  virtual void defer(const SizeCondition&, const std::string& /*op*/) {}
  /// The program needs a data-dependent symbol's value. Call set_symbol_value if there is one.
  virtual void resolve(const Size& /*symbol*/) {}

  /// Stops hearing about the symbols made so far.
  void forget_symbols() { link_->observer = nullptr; }
  const Ref<Link>& link() const { return link_; }

 private:
  Ref<Link> link_;
};

/// A new symbol for an input's size, with a value in [lower, upper].
Size input_size(std::string name, int64_t example, int64_t lower = 0, int64_t upper = INT64_MAX);
/// Gives a data-dependent symbol the value that the data turned out to have. It stays a symbol.
void set_symbol_value(const Size& symbol, int64_t value);
/// The size's value under the examples and computed values, if there are enough. Records nothing.
std::optional<int64_t> present_value(const Size& size);
/// The same size in terms of the symbols that have not been replaced. It may be a plain integer.
Size simplified(const Size& size);

/// A number that identifies the symbol and grows with time, or -1 if the size is anything else.
int64_t symbol_id(const Size& size);
/// Appends the symbols in `size` that are not yet in `symbols`.
void collect_symbols(const Size& size, std::vector<Size>& symbols);

inline void collect_symbols(const Attrs& attrs, std::vector<Size>& symbols) {
  attrs.for_each_symbolic_size([&](const Size& size) { collect_symbols(size, symbols); });
}

/// What to put in place of some symbols.
class SizeBindings {
 public:
  void bind(const Size& symbol, Size value);
  /// Binds those symbols of `outer` that are not yet bound, with `inner` substituted in the values.
  void bind_through(const SizeBindings& outer, const SizeBindings& inner);
  /// Null if the symbol is not bound.
  const Size* find(int64_t id) const;
  bool empty() const { return entries_.empty(); }
  /// Whether every symbol in `size` is bound.
  bool covers(const Size& size) const;

  Size substitute(const Size& size) const { return size.is_symbolic() ? rebuild(size) : size; }
  Shape substitute(const Shape& shape) const;
  Attrs substitute(const Attrs& attrs) const {
    return attrs.map_symbolic_sizes([this](const Size& size) { return rebuild(size); });
  }
  /// Whether a condition holds. If symbols remain, this is a comparison like any other.
  bool satisfies(const SizeCondition& condition) const;

 private:
  Size rebuild(const Size& size) const;

  SmallVector<std::pair<int64_t, Size>, 4> entries_;
};

/// Appends numbers that describe the form of `size`. A symbol is its position in `symbols`, to
/// which new ones are added.
void encode_size(const Size& size, std::vector<Size>& symbols, CacheKey& code);

}  // namespace taper::detail
