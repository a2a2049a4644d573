// A fused region: what the compiler hands to a backend in place of many primitives.
//
// A region is a list of statements, each one loop nest over windows of buffers. Some loop axes run
// along the region's own axes, and along those a statement reads only what earlier statements wrote
// at the same position. So a backend may cut the region's axes into tiles of any size, run all the
// statements for one tile before the next, and keep only a tile of each local buffer.
#pragma once

#include <vector>

#include "dispatch/backend.h"
#include "loop_ir/op.h"

namespace taper::detail {

/// An affine window onto a buffer. The position along buffer axis `a` is `start[a]` plus, for each
/// walk with `whole == a`, `step` times the position along the window's axis `part`.
struct View {
  struct Walk {
    int32_t part, whole;
    int64_t step;
    bool operator==(const Walk&) const = default;
  };

  int buffer = -1;
  Ints shape, start;
  /// Sorted, and none for an axis of size 1. An axis without walks is broadcast.
  SmallVector<Walk, 6> terms;

  bool operator==(const View&) const = default;
  bool varies_along(int64_t axis) const;
  /// The window's strides and offset in elements, given the buffer's strides.
  Ints strides(const Ints& buffer_strides) const;
  int64_t offset(const Ints& buffer_strides) const;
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

struct RegionCompiler {
  Ref<CompiledRegion> (*compile)(const Region& region, Device device) = nullptr;
  /// Whether it takes only regions whose statements each loop over all of the region's axes, and
  /// are kMap, or kReduce with a result that the region does not read. A local buffer is then one
  /// variable for each point.
  bool elementwise_only = false;
};

/// A backend fills in its entry when it loads. Without one, graphs on that device run unfused.
RegionCompiler& region_compiler(DeviceType device);

}  // namespace taper::detail
