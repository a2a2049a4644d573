// The body of one C function, as it is written.
//
// A Term is a literal or a const variable. Equal expressions share a variable, and one that nothing
// uses is dropped at the end. A Buffer is an array, which is either in memory or only a Term for
// each element. So the same code that writes a loop, run once for each point with numbers in place
// of its counters, writes straight-line code that touches no memory.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>

#include "core/value.h"
#include "loop_ir/arena.h"
#include "loop_ir/op.h"

namespace taper::detail::exporting::c {

/// A 16-bit float is its bits, and a bool is 0 or 1.
struct Term {
  std::string code;
  DType dtype;
  /// For a literal.
  std::optional<Scalar> number = {};
};

/// A position in an array: a number, plus an expression if that is not empty.
struct Index {
  int64_t constant = 0;
  std::string variable = {};

  Index plus(const Index& other, int64_t times = 1) const;
  std::string code() const;
};
using Point = std::vector<Index>;

struct Buffer {
  DType dtype;
  int64_t count = 0;
  /// Element i is `array[base + i]`. The name is empty while it has no memory.
  std::string array = {};
  Index base = {};
  /// The elements that variables have, at the depth of blocks where the buffer was made.
  std::map<int64_t, Term> known = {};
  std::size_t depth = 0;
  /// Elements known now. A pointer to them is at `base`.
  Value constant = {};
  /// Gives its part of the workspace back.
  std::shared_ptr<void> lease = {};
};

struct Strided {
  std::shared_ptr<Buffer> buffer;
  Ints shape, strides;
  Index offset = {};

  DType dtype() const { return buffer->dtype; }
  /// Along an axis of size 1, any position is the first.
  Index at(const Point& point) const;
};

class ZeroFolding;

class Function {
 public:
  /// Its helpers' and its constants' names start with `name`.
  explicit Function(std::string name) : name_(std::move(name)) {}

  Term let(DType dtype, const std::string& expression);
  void line(const std::string& statement);
  /// Writes `head { ... }`.
  void block(const std::string& head, const std::function<void()>& body);
  /// A name that is new.
  std::string fresh(char letter) { return letter + std::to_string(names_++); }
  /// Runs `body` for each point. `order` lists the loops from the outermost, and may leave out
  /// axes, which stay as they are in `point`.
  void for_each(const Ints& shape, const Ints& order, bool is_unrolled, Point point,
                const std::function<void(const Point&)>& body);
  void for_each(const Ints& shape, bool is_unrolled, const std::function<void(const Point&)>& body);
  /// Returns a code that stands for the message, if the condition holds.
  void fail_if(const std::string& condition, const std::string& message);
  /// The name of a static function. `$` in its definition stands for the prefix.
  std::string helper(const std::string& name, std::string_view definition);

  /// It has no memory until it needs some.
  std::shared_ptr<Buffer> buffer(DType dtype, int64_t count) const;
  std::shared_ptr<Buffer> constant(const Value& value) const;
  /// The same memory from `offset` on, for use in the present block.
  std::shared_ptr<Buffer> window(Buffer& buffer, const Index& offset);
  /// Gives it memory, with its elements. Do that before a block that reads it at a variable place.
  void spill(Buffer& buffer);
  /// The same, before a block that writes to it.
  void pin(Buffer& buffer);
  std::string element(Buffer& buffer, const Index& index);
  Term load(Buffer& buffer, const Index& index);
  void store(Buffer& buffer, const Index& index, const Term& term);

  /// While it is set, `apply` tells it of each operation.
  ZeroFolding* zeros = nullptr;

  // The parts of the file.
  const std::string& declarations() const { return declarations_; }
  std::string body() const;
  /// The members of the workspace's struct.
  std::string workspace_members() const;
  int64_t workspace_bytes() const;
  const std::vector<std::string>& messages() const { return messages_; }

 private:
  struct Line {
    std::string text;
    /// The const variable that it defines, if any.
    std::string defines;
    /// Whether that depends on no memory, and so may be computed later.
    bool is_pure = false;
  };

  Term define(DType dtype, const std::string& expression);
  void define_constant(Buffer& buffer);

  const std::string name_;
  std::vector<Line> lines_;
  /// For each open block, its variables by their expressions.
  std::vector<std::unordered_map<std::string, Term>> scopes_{1};
  int64_t names_ = 0;
  /// One for each dtype, so that no memory has two types. A unit is an element.
  std::map<DType, ArenaPlan> arenas_;
  std::string declarations_;
  std::set<std::string> helpers_;
  std::map<std::tuple<const char*, int64_t, DType>, std::pair<std::string, Value>> constants_;
  std::vector<std::string> messages_;
};

// expressions.cpp

const char* type_name(DType dtype);
Term literal_term(const Scalar& number, DType dtype);
Term convert(Function& f, const Term& x, DType dtype);
/// The same bits as another type.
Term reinterpret(Function& f, const Term& x, DType dtype);
/// As in loop_ir/op.h. No operand is a 16-bit float, except of kConvert.
Term apply(Function& f, Op op, const std::vector<Term>& arguments, DType result);
Term combine(Function& f, Combine how, const Term& a, const Term& b);

}  // namespace taper::detail::exporting::c
