// A fused region: what the compiler hands to a backend in place of many primitives.
//
// A region is a list of statements, each one loop nest over windows of buffers. Some loop axes run
// along the region's own axes, and along those a statement reads only what earlier statements wrote
// at the same position. So a backend may cut the region's axes into tiles of any size, run all the
// statements for one tile before the next, and keep only a tile of each local buffer.
#pragma once

#include <functional>
#include <vector>

#include "core/value.h"
#include "loop_ir/op.h"
#include "loop_ir/view.h"

namespace taper::detail {

/// An axis of a buffer along which an index chooses the position.
struct IndexedAxis {
  int64_t size;
  /// How far each position moves along each of the buffer's axes.
  Ints steps;
  /// Whether a negative index counts from the end.
  bool wraps = false;

  int64_t stride(const Ints& buffer_strides) const {
    int64_t total = 0;
    for (std::size_t axis = 0; axis < steps.size(); ++axis)
      total += steps[axis] * buffer_strides[axis];
    return total;
  }
};

/// The output and the arguments all have the loop's shape.
struct Statement {
  enum class Kind : uint8_t {
    /// out = op(arguments). kConvert copies. No other operation is on 16-bit floats.
    kMap,
    /// Combines its argument along the axes that the output does not vary along.
    kReduce,
    /// As a sum, of the product of its two arguments.
    kContract,
    /// (source, int64 indices...): copies from the source, moved along each indexed axis. The
    /// source
    /// may be read anywhere, so no tile writes it. An index out of range raises IndexError.
    kGather,
    /// (terms, indices...): makes the output zero, and adds each term to it, moved likewise.
    /// Nothing
    /// in the region reads the result.
    kScatter,
  };

  Kind kind = Kind::kMap;
  Op op = Op::kConvert;
  Combine combine = Combine::kSum;
  View out;
  std::vector<View> arguments;
  /// For each axis of the loop, the region's axis that it runs along, or -1. If the output does not
  /// vary along such an axis, results must be combined across tiles, and nothing in the region
  /// reads them.
  Ints region_axes;
  /// One for each index.
  std::vector<IndexedAxis> indexed = {};
  /// Whether a zero in its result may have either sign.
  bool ignores_zero_sign = false;
};

struct Region {
  struct Buffer {
    DType dtype;
    Ints shape, strides;
    /// Which of a run's places it is in, and how many bytes in. A local buffer has place -1:
    /// nothing outside the region sees it, and its strides only suggest an order.
    int place = -1;
    int64_t offset = 0;
    /// The elements, if they are known when compiling. They are on the CPU, as literals are.
    Value constant;
    Device device;
  };

  /// The sizes of its axes. With none, the statements simply run in order.
  Ints axes;
  std::vector<Buffer> buffers;
  std::vector<Statement> statements;
};

/// Memory that a run provides.
struct Place {
  Storage* storage = nullptr;
  int64_t offset = 0;
};

class CompiledRegion : public Object {
 public:
  /// Several threads may run it at once.
  virtual void run(const Place* places) const = 0;
  virtual std::string describe() const = 0;
};

/// As in "b2[i0] = sum(b1[i0, i1]) for [8, 3] along [0, -1]". `buffer` comes before a buffer's
/// number.
std::string to_string(const Statement& statement, const char* buffer = "b");
/// A line for each buffer, and then one for each statement.
std::string to_string(const Region& region);

/// What a statement may assume of a buffer.
struct BufferType {
  DType dtype;
  const Ints& shape;
};
/// Raises unless its views stay in bounds and its shapes and dtypes agree.
void verify(const Statement& statement, const std::function<BufferType(int)>& type_of);
/// Raises unless each statement is valid, fits the region's axes, and reads only what has been
/// written.
void verify(const Region& region);

/// What the environment variable TAPER_IR asks for: "verify" checks the IR after every pass, and
/// "print" also shows it on the standard error.
enum class IrChecks : uint8_t { kNone, kVerify, kPrint };
IrChecks ir_checks();

}  // namespace taper::detail
