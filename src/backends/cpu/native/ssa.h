// The work at one point of a loop, as straight-line code in which each value is defined once.
//
// A value stands for one number, or for a vector of them from neighbouring points: the emitter
// decides which. A bool is an integer whose bits are all set or all clear, and a number of 8 or 16
// bits is its bits in a 32-bit integer.
#pragma once

#include <optional>
#include <vector>

#include "core/shape.h"
#include "taper/core/dtype.h"

namespace taper::detail::cpu::native {

enum class Lane : uint8_t { kF32, kF64, kI32, kI64 };

inline bool is_float(Lane lane) { return lane <= Lane::kF64; }
inline bool is_wide(Lane lane) { return lane == Lane::kF64 || lane == Lane::kI64; }

enum class Code : uint8_t {
  kConstant,  // `number` has its bits.
  kLoad,      // `width` bytes, at `number` in `stream`.
  kStore,     // (value), likewise.
  kOffset,    // (index, earlier offset), either of which may be missing. `number` is an Indexing.
  kGather,    // (offset): a load that far on.
  kScatter,   // (offset, value): adds to the memory that far on.
  kAssume,    // (value): gives up unless it is finite.
  kNeg,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMulAdd,  // a * b + c, rounded once.
  kSqrt,
  kRound,  // `number` is the processor's rounding mode.
  kMin,    // These two give their second operand if either is NaN.
  kMax,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,  // By `number` bits.
  kShiftRight,
  kEq,
  kNe,  // Of integers there are only kEq and kLt.
  kLt,
  kLe,
  kSelect,   // (condition, a, b), all of one width.
  kConvert,  // Between the floats, between the integers, and from kI32 to either float.
  kFromHalf,
  kToHalf,
  kSecond,    // (call): its other result.
  kCall,      // (value): `number` is a VectorFunction. With `width` 1 it has a second result.
  kCallLoop,  // (a, b): `number` is a Loop.
};

struct Node {
  Code code;
  Lane lane;
  /// For a constant, 1 if arithmetic with it is not to be simplified.
  uint8_t width = 0;
  int stream = -1;
  int operands[3] = {-1, -1, -1};
  int64_t number = 0;

  bool operator==(const Node&) const = default;
};

/// Memory that moves with the loop.
struct Stream {
  /// A place of the region, or else the buffer whose memory the region provides.
  int place, buffer;
  int64_t origin;
  /// Bytes for each step along each of the loop's axes.
  Ints strides;

  bool operator==(const Stream&) const = default;
};

/// What turns an index into an offset.
struct Indexing {
  int64_t size, stride;
  bool wraps;
  /// Where the index is, if it is no operand.
  int stream;
  int64_t at;

  bool operator==(const Indexing&) const = default;
};

struct Program {
  std::vector<Node> nodes;
  std::vector<Stream> streams;
  std::vector<Indexing> indexings;
  /// The nodes to run, in order. Constants are not among them, and nor are loads of memory that the
  /// program does not write, which can happen whenever they are needed.
  std::vector<int> order;
  bool has_assumptions = false;
};

/// Numbers by keys, in one array.
class NumberTable {
 public:
  /// The entry whose number `is_it` accepts, or else a new one that holds -1.
  template <class Test>
  int& find(uint64_t hash, const Test& is_it) {
    if (2 * ++count_ > entries_.size()) grow();
    hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15U >> 32;
    for (std::size_t i = hash;; ++i) {
      Entry& entry = entries_[i & (entries_.size() - 1)];
      if (entry.number < 0) return entry.hash = static_cast<uint32_t>(hash), entry.number;
      if (entry.hash == hash && is_it(entry.number)) return --count_, entry.number;
    }
  }

 private:
  struct Entry {
    uint32_t hash = 0;
    int number = -1;
  };
  void grow();

  std::vector<Entry> entries_;
  std::size_t count_ = 0;
};

/// Makes a program. Equal nodes are shared, and constants fold.
class SsaBuilder {
 public:
  /// With `may_assume`, x * 0 becomes 0, and the program gives up if x is not finite.
  explicit SsaBuilder(bool may_assume) : may_assume_(may_assume) {}

  const Node& operator[](int id) const { return program_.nodes[id]; }
  int add(const Node& node);
  int bits(Lane lane, int64_t bits) {
    return add({Code::kConstant, lane, 0, -1, {-1, -1, -1}, bits});
  }
  int number(Lane lane, double value);
  /// Whether arithmetic with a constant zero is simplified from now on.
  void ignore_zero_signs(bool ignores) { ignores_zero_signs_ = ignores; }
  /// The same constant, beside which a zero keeps its sign.
  int opaque(int constant);
  int unary(Code code, Lane lane, int a, int64_t number = 0);
  /// In the first operand's lanes, or for a comparison in integers of their width.
  int binary(Code code, int a, int b);
  int multiply_add(int a, int b, int c);
  int select(int condition, int a, int b);
  int resized(int integer, bool wide);

  int stream(const Stream& stream);
  int load(int stream, int64_t at, Lane lane, int width);
  void store(int stream, int64_t at, int value, int width);
  int offset(int index, int earlier, int64_t size, int64_t stride, bool wraps);
  void scatter(int stream, int64_t at, int offset, int value);

  std::size_t size() const { return program_.nodes.size(); }
  /// Drops what no effect needs, and orders the rest so that few values are live at once.
  Program finish();

 private:
  struct Cell {
    int stream;
    int64_t at;
    int width;
    int loaded = -1, stored = -1;
  };

  Cell& cell(int stream, int64_t at);
  bool is_number(int id, double value) const;
  std::optional<double> value_of(int id) const;
  int simplified(Code code, int a, int b);
  std::vector<bool> needed_assumptions() const;

  const bool may_assume_;
  bool ignores_zero_signs_ = false;
  Program program_;
  NumberTable known_, known_cells_;
  std::vector<Cell> cells_;
  /// Offsets and scatters, which run whatever uses them.
  std::vector<int> effects_;
  std::vector<int> assumed_;
};

}  // namespace taper::detail::cpu::native
