// The statements of a region, for one size of tile, as calls of precompiled loops and native
// kernels.
#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/fused/indexed.h"
#include "backends/cpu/gemm/contraction.h"
#include "backends/cpu/iteration/tiles.h"
#include "backends/cpu/native/kernel.h"
#include "backends/cpu/simd/chains.h"
#include "loop_ir/arena.h"

namespace taper::detail::cpu {

/// Memory along the axes of a loop. Its base is one of a table of pointers that changes from tile
/// to tile, of which the first is the thread's scratch memory. The offset and strides count bytes.
struct TileOperand {
  int base = 0;
  int64_t offset = 0;
  Ints strides;
  DType dtype = float32;
};

class LoopCalls {
 public:
  /// Temporaries come from `scratch`.
  explicit LoopCalls(ArenaPlan& scratch) : scratch_(&scratch) {}

  /// The first operand is the output.
  void add_map(const Chain& chain, const Ints& shape, std::vector<TileOperand> operands);
  /// Combines along the axes where the output's stride is zero.
  void add_reduce(Combine combine, Ints shape, const TileOperand& out, TileOperand in);
  void add_contract(const Ints& shape, const TileOperand& out, const TileOperand& a,
                    const TileOperand& b, bool parallel);
  void add_indexed(bool scatters, const Ints& shape, std::span<const TileOperand> operands,
                   std::vector<IndexedLoop::Index> indices);
  /// There is an operand for each of the kernel's streams, of which only the start counts.
  void add_native(std::shared_ptr<const native::Kernel> kernel, const Ints& extents,
                  std::span<const TileOperand> operands);
  /// Dense scratch memory in the order of `like`'s strides, broadcast where that is. It lasts until
  /// release_temporaries.
  TileOperand temporary(const Ints& shape, const TileOperand& like);
  void release_temporaries();

  void run(char* const* bases) const;

 private:
  static constexpr int kOperands = 5;

  using Axis = Rows;
  using Axes = std::vector<Axis>;

  struct Call {
    enum class Kind : uint8_t {
      kLoop,
      kLoopRows,
      kChain,
      kReduction,
      kCopy,
      kContraction,
      kIndexed,
      kNative
    };
    Kind kind = Kind::kLoop;
    uint8_t itemsize = 0;
    uint16_t outer_count = 0;
    /// Where its outer axes are in `outer_axes_` or `copy_axes_`, or else its entry in the list of
    /// its kind.
    uint32_t first = 0;
    int32_t bases[kOperands] = {};
    int64_t offsets[kOperands] = {};
    int64_t length = 0;
    Loop loop = nullptr;
    union {
      Reduction reduction = nullptr;
      ChainLoop chain;
    };
    int64_t rows = 0, row_stride = 0;
  };

  struct NativeCall {
    native::Kernel::Launch launch;
    /// The base and the offset of each stream.
    std::vector<std::pair<int, int64_t>> starts;
    /// In scratch memory.
    int64_t table, spill;

    void run(char* const* bases) const;
  };

  static Axes nest_of(const Ints& shape, std::span<const TileOperand> operands, std::size_t guide);
  Call& add_call(Call::Kind kind, std::span<const TileOperand> operands,
                 std::span<const Axis> outer);
  void add_copy(const Ints& shape, const TileOperand& out, const TileOperand& in);
  TileOperand dense_temporary(const Ints& shape, const Ints& order, const Mask& varies,
                              DType dtype);
  template <class Body>
  static void for_each_outer(std::span<const Axis> axes, char* const* first, const Body& body);

  ArenaPlan* scratch_;
  std::vector<std::pair<int64_t, int64_t>> temporaries_;
  std::vector<Call> calls_;
  Axes outer_axes_;
  std::vector<CopyAxis> copy_axes_;
  std::vector<ContractionPlan> plans_;
  std::vector<IndexedLoop> indexed_;
  std::vector<NativeCall> native_;
};

}  // namespace taper::detail::cpu
