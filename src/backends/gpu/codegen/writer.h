// Writes a kernel's source and gathers its arguments in one pass. Sizes, strides, offsets and
// scalars are all arguments, so one compiled kernel serves every shape.
#pragma once

#include "backends/gpu/codegen/queue.h"

namespace taper::detail::codegen {

using Code = std::string;

/// An expression whose C type is how `dtype` is stored. The 16-bit floats are bits.
struct Term {
  Code code;
  DType dtype;
};

const char* type_name(DType dtype);
inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// A nest of loops, outermost first, with a stride on each axis for each of several operands.
class Nest {
 public:
  struct Axis {
    int64_t size;
    Ints strides;
  };

  explicit Nest(std::size_t operands) : operands_(operands) {}
  /// Leaves out an axis of size 1, and joins one that continues the last.
  void add(int64_t size, Ints strides);
  int64_t count() const;
  std::size_t operands() const { return operands_; }
  const std::vector<Axis>& axes() const { return axes_; }

 private:
  std::size_t operands_;
  std::vector<Axis> axes_;
};

/// The strides of values along one axis of a loop of rank `rank`, to which they broadcast.
Ints strides_along(Inputs values, int64_t axis, int64_t rank);

/// A value as a kernel sees it. One on the CPU has a single element, which comes as an argument.
struct KernelOperand {
  Term operator[](const Code& offset) const {
    return {is_scalar ? name : text(name, "[", offset, "]"), dtype};
  }

  Code name;
  DType dtype;
  bool is_scalar;
};

class Writer {
 public:
  explicit Writer(Queue& queue) : queue_(queue) {}

  Code number(int64_t value);
  KernelOperand operand(const Value& value);
  std::vector<KernelOperand> operands(Inputs values);
  /// The dtype's C type. The kernel gets what it needs to work in it.
  const char* type(DType dtype);

  /// Adds a line to the kernel's body, in which `item` numbers the work item.
  template <class... Pieces>
  void line(const Pieces&... pieces) {
    body_ += text(pieces..., "\n");
  }
  /// Adds source ahead of the kernel.
  void define(const Code& source) { definitions_ += source; }
  /// A new variable.
  Term let(const Term& term);
  Code let_index(const Code& code) { return let({code, int64}).code; }
  void store(const KernelOperand& target, const Code& offset, const Term& term);
  /// Each operand's offset at the point of the nest numbered `index`. With `specialise`, a nest of
  /// one axis gets simpler code than the others, at the price of a second kernel.
  std::vector<Code> offsets(const Nest& nest, const Code& index, bool specialise = false);
  /// Records the failure, if it is the first and the condition holds.
  void fail_if(const Code& condition, const Failure& failure, const Code& detail = {},
               const Code& limit = "0");

  /// Queues the kernel, with at least this many work items.
  void launch(int64_t items);
  /// Changes a number, for another launch.
  void set(const Code& number, int64_t value);

 private:
  Code source() const;

  Queue& queue_;
  Launch launch_;
  Code definitions_, arguments_, body_;
  uint32_t dtypes_ = 0;
  int names_ = 0;
};

}  // namespace taper::detail::codegen
