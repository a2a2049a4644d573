// Writes StableHLO as text, in MLIR's generic syntax:
//
//   %2 = "stablehlo.add"(%0, %1) : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
//
// StableHLO cannot raise. Where eager would, a rule calls `fail_if`, which joins one flag that the
// module returns. Its results then mean nothing.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/size_expression.h"
#include "core/value.h"

namespace taper::detail::stablehlo {

struct ArrayType {
  Ints shape;
  DType dtype;

  int64_t rank() const { return shape.ssize(); }
  int64_t count() const { return numel(to_shape(shape)).concrete(); }
  ArrayType element() const { return {{}, dtype}; }
  ArrayType with(DType other) const { return {shape, other}; }
  ArrayType with(Ints other) const { return {std::move(other), dtype}; }
};

/// As in "tensor<3x4xf32>".
std::string to_string(const ArrayType& type);

/// A value of the module.
struct Ssa : ArrayType {
  std::string name;
  /// Set if every element is known to be this.
  std::optional<Scalar> splat = {};
  /// What is known of int64 elements. It spares checks on indices and divisors.
  Interval interval = {};
  /// Whether it comes from +, -, * or /, which XLA may merge with the next of those.
  bool is_arithmetic = false;
};
using Ssas = std::vector<Ssa>;

/// As in "[1, 2]" and "array<i64: 1, 2>".
inline std::string list(const Ints& ints) { return to_string(ints); }
std::string array(const Ints& ints);
/// The items with commas between.
std::string joined(const std::vector<std::string>& items);

class Builder {
 public:
  using Body = std::function<Ssas(const Ssas& arguments)>;

  /// `name` is in the stablehlo dialect unless it has a dot.
  Ssas op(std::string_view name, const Ssas& operands, const std::vector<ArrayType>& results,
          const std::string& attributes = "", const std::vector<std::string>& regions = {});
  Ssa op(std::string_view name, const Ssas& operands, const ArrayType& result,
         const std::string& attributes = "", const std::vector<std::string>& regions = {}) {
    return op(name, operands, std::vector{result}, attributes, regions)[0];
  }
  /// An operation whose result has the type of its first operand.
  Ssa map(std::string_view name, const Ssas& operands) { return op(name, operands, operands[0]); }
  /// The text of a region. It has a `failed` of its own, which starts empty.
  std::string region(const std::vector<ArrayType>& arguments, const Body& body);
  /// A region that applies one operation to two numbers.
  std::string combiner(std::string_view name, DType dtype);
  Ssa argument(const ArrayType& type);

  Ssa constant(const Value& host);
  Ssa full(const ArrayType& type, const Scalar& number);
  Ssa iota(const ArrayType& type, int64_t axis);

  // These do nothing where nothing is to be done.
  Ssa convert(const Ssa& x, DType dtype);
  Ssa reshape(const Ssa& x, const Ints& shape);
  Ssa transpose(const Ssa& x, const Ints& order);
  Ssa move_axis(const Ssa& x, int64_t from, int64_t to);
  Ssa reverse(const Ssa& x, const Ints& axes);
  Ssa slice(const Ssa& x, const Ints& start, const Ints& shape, const Ints& steps);
  Ssa narrow(const Ssa& x, int64_t axis, int64_t length);
  /// Axis i becomes `axes[i]`.
  Ssa broadcast(const Ssa& x, const Ints& shape, const Ints& axes);
  /// By NumPy's rule.
  Ssa broadcast(const Ssa& x, const Ints& shape);

  /// `relation` is EQ, NE, LT, LE, GT or GE.
  Ssa compare(const Ssa& a, const char* relation, const Ssa& b);
  Ssa compare(const Ssa& a, const char* relation, const Scalar& b) {
    return compare(a, relation, full(a, b));
  }
  /// The condition has the shape of the others, or none.
  Ssa select(const Ssa& condition, const Ssa& a, const Ssa& b) {
    return op("select", {condition, a, b}, a);
  }
  Ssa conj(const Ssa& x);
  Ssa reduce(std::string_view name, const Ssa& x, const Ints& axes, const Scalar& identity);

  /// Eager would have raised if any element is true.
  void fail_if(const Ssa& faults);

  /// Empty while nothing can have failed.
  std::optional<Ssa> failed;
  /// Whether work before this module failed. A while_loop then takes no step.
  Ssa failed_before{{{}, bool_}, "%failed_before"};
  /// Of products of float32: DEFAULT, HIGH or HIGHEST.
  std::string precision;
  std::string lines;

 private:
  int64_t count_ = 0;
  std::string indent_ = "    ";
};

/// As in "%0, %1" and "tensor<f32>, tensor<i1>".
std::string names_of(const Ssas& values);
std::string types_of(const Ssas& values);

}  // namespace taper::detail::stablehlo
