// Runs a fused region tile by tile, so that its local buffers never leave the cache.
#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "backends/cpu/fused/loop_calls.h"
#include "backends/cpu/fused/tiling.h"
#include "backends/cpu/fused/totals.h"
#include "backends/cpu/runtime/parallel.h"
#include "core/real_time.h"
#include "core/sanitizer.h"
#include "loop_ir/target.h"
#include "loop_ir/view.h"

namespace taper::detail::cpu {
namespace {

using Kind = Statement::Kind;

// The least work, in elements, that is worth a thread.
constexpr int64_t kGrain = 1 << 15;
constexpr int64_t kStackScratchBytes = 16 << 10, kDirectSpillBytes = 3 << 10;
constexpr std::size_t kDirectStreams = 64;

class TiledRegion final : public CompiledRegion {
 public:
  TiledRegion(const Region& region, bool may_assume) : tile_(choose_tile(region)) {
    Tiling tiling{tile_};
    for (std::size_t axis = 0; axis < tile_.size(); ++axis) {
      counts_.push_back(ceil_div(region.axes[axis], tile_[axis]));
      if (region.axes[axis] % tile_[axis] == 0) continue;
      tiling.ragged_axis = ragged_axis_ = static_cast<int64_t>(axis);
      tiling.ragged_size = region.axes[axis] % tile_[axis];
    }
    tiles_ = product(counts_);
    order_ = order_of_tiles(region);
    Plan plan{region, std::vector<int>(region.buffers.size(), -1)};
    hold_buffers(plan, tiling);
    plan.segments = compile_segments(region, tiling, may_assume);
    plan.instructions = instructions_of(region, plan.segments);
    plan.holdings = std::move(tiling.holdings);
    bases_.emplace_back();
    Ints extent = tile_;
    build(plan, extent);
    if (ragged_axis_ >= 0) {
      extent[ragged_axis_] = tiling.ragged_size;
      build(plan, extent);
    }
    if (tile_.empty() && plan.instructions.size() == 1 && plan.segments.size() == 1)
      note_if_direct(plan.segments[0]);
    description_ = summary_of(region, tile_, plan.segments);
    has_assumptions_ = std::ranges::any_of(plan.segments, &NativeSegment::has_assumptions);
  }

  void run(const Place* places) const override {
    if (!direct_) return run_pieces(places);
    alignas(32) char spill[kDirectSpillBytes];
    char* pointers[kDirectStreams];
    char** next = pointers;
    for (const native::Stream& stream : direct_->streams())
      *next++ = address(places[stream.place]) + stream.origin;
    direct_->run_once(pointers, spill);
  }

  std::string describe() const override { return description_; }
  bool has_assumptions() const { return has_assumptions_; }

 private:
  // The step of a scalar loop takes a few nanoseconds, so it is called with no tables between.
  void note_if_direct(const NativeSegment& segment) {
    const native::Kernel& kernel = *segment.kernel;
    const auto is_placed = [](const native::Stream& stream) { return stream.place >= 0; };
    if (segment.extents.empty() && kernel.spill_bytes() <= kDirectSpillBytes &&
        kernel.streams().size() <= kDirectStreams &&
        std::ranges::all_of(kernel.streams(), is_placed))
      direct_ = segment.kernel;
  }

  [[gnu::noinline]] void run_pieces(const Place* places) const {
    totals_.start_run(places);
    if (tiles_ == 1) return run_tiles(places, nullptr, 0, 1);
    const int64_t pieces =
        totals_.piece_count(piece_count(tiles_, ceil_div(kGrain * tiles_, work_)), tiles_);
    const Scratch partials(pieces * totals_.bytes());
    parallel_tasks(pieces,
                   [&](int64_t piece) { run_tiles(places, partials.as<char>(), piece, pieces); });
    totals_.finish_run(places, partials.as<char>(), pieces);
  }

  // Where a pointer of the table is: a place or else a total, and the bytes that it moves for each
  // tile.
  struct Base {
    int place = -1, total = -1;
    Ints strides;
  };
  struct Local {
    int64_t offset = -1, bytes = 0;
    Ints strides;
    std::size_t last_use = 0;
  };
  // What only compiling needs.
  struct Plan {
    const Region& region;
    /// For each buffer, its number among the totals, or -1.
    std::vector<int> totals;
    std::vector<native::Holding> holdings = {};
    std::vector<NativeSegment> segments = {};
    std::vector<Instruction> instructions = {};
    std::map<std::vector<int64_t>, int> base_numbers = {};
    /// For the variant that is being built.
    std::vector<Local> locals = {};
    ArenaPlan* scratch = nullptr;
  };

  // Of a tile of a local buffer, given the first statement that writes it.
  static native::Holding local_holding(const Region::Buffer& buffer, const Statement& writer,
                                       const Ints& extent) {
    Ints shape = buffer.shape;
    for (const AffineTerm& term : writer.out.terms) {
      if (const int64_t along = writer.region_axes[term.view_axis]; along >= 0)
        shape[term.base_axis] = extent[along];
    }
    if (shape.size() < 2) return {true, true, Ints(shape.size(), 1), product(shape)};
    const Ints order = stride_order(to_shape(buffer.shape), to_shape(buffer.strides));
    return {true, true, concrete(dense_strides(to_shape(shape), order)), product(shape)};
  }

  void hold_buffers(Plan& plan, Tiling& tiling) {
    const Region& region = plan.region;
    for (const Region::Buffer& buffer : region.buffers)
      tiling.holdings.push_back({.strides = buffer.strides});
    for (const Statement& statement : region.statements) {
      work_ += product(statement.out.shape) / (statement.kind == Kind::kContract ? 4 : 1);
      bool spans_tiles = false;
      for (int64_t axis = 0; axis < statement.region_axes.ssize(); ++axis) {
        const int64_t along = statement.region_axes[axis];
        spans_tiles =
            spans_tiles || (along >= 0 && counts_[along] > 1 && !statement.out.varies_along(axis));
      }
      const Region::Buffer& buffer = region.buffers[statement.out.buffer];
      native::Holding& holding = tiling.holdings[statement.out.buffer];
      if (holding.is_provided) continue;
      if (spans_tiles || statement.kind == Kind::kScatter) {
        plan.totals[statement.out.buffer] = totals_.add(buffer, statement, spans_tiles);
        holding.is_provided = true;
      } else if (buffer.place < 0) {
        holding = local_holding(buffer, statement, tile_);
      }
    }
  }

  template <class Visit>
  static void for_each_buffer(const Plan& plan, const Instruction& instruction,
                              const Visit& visit) {
    if (instruction.segment >= 0) {
      for (const native::Stream& stream : plan.segments[instruction.segment].kernel->streams()) {
        if (stream.buffer >= 0) visit(stream.buffer);
      }
      return;
    }
    visit(instruction.out.buffer);
    for (const View& argument : instruction.arguments) visit(argument.buffer);
  }

  void build(Plan& plan, const Ints& extent) {
    plan.scratch = &scratch_plans_[variants_.size()];
    LoopCalls& calls = variants_.emplace_back(*plan.scratch);
    plan.locals.assign(plan.region.buffers.size(), {});
    for (std::size_t i = 0; i < plan.instructions.size(); ++i)
      for_each_buffer(plan, plan.instructions[i], [&](int id) { plan.locals[id].last_use = i; });
    for (std::size_t i = 0; i < plan.instructions.size(); ++i) {
      const Instruction& instruction = plan.instructions[i];
      for_each_buffer(plan, instruction,
                      [&](int id) { place_local(plan, id, instruction, extent); });
      if (instruction.segment >= 0) {
        add_segment(plan, calls, plan.segments[instruction.segment], extent);
      } else {
        add_instruction(plan, calls, instruction, extent);
      }
      calls.release_temporaries();
      for_each_buffer(plan, instruction, [&](int id) {
        Local& local = plan.locals[id];
        if (local.last_use == i && local.bytes > 0)
          plan.scratch->release(local.offset, std::exchange(local.bytes, 0));
      });
    }
    scratch_bytes_ = std::max(scratch_bytes_, plan.scratch->size());
  }

  void place_local(Plan& plan, int id, const Statement& writer, const Ints& extent) const {
    const Region::Buffer& buffer = plan.region.buffers[id];
    Local& local = plan.locals[id];
    if (buffer.place >= 0 || local.offset >= 0) return;
    // Native code has the strides of a whole tile in it.
    local.strides = extent == tile_ || !plan.segments.empty()
                        ? plan.holdings[id].strides
                        : local_holding(buffer, writer, extent).strides;
    local.bytes = plan.holdings[id].elements * itemsize(buffer.dtype);
    // Native code walks many at once, which must not all fall in the same sets of the cache.
    if (!plan.segments.empty() && local.bytes % 512 == 0) local.bytes += 64;
    local.offset = plan.scratch->allocate(local.bytes);
  }

  void add_segment(Plan& plan, LoopCalls& calls, const NativeSegment& segment, const Ints& extent) {
    std::vector<TileOperand> operands;
    for (const native::Stream& stream : segment.kernel->streams()) {
      const int total = stream.buffer < 0 ? -1 : plan.totals[stream.buffer];
      if (stream.place < 0 && total < 0) {
        operands.push_back({0, plan.locals[stream.buffer].offset + stream.origin});
        continue;
      }
      Ints per_tile;
      for (std::size_t axis = 0; axis < tile_.size(); ++axis)
        per_tile.push_back(stream.strides[axis] * tile_[axis]);
      operands.push_back({base_number(plan, {stream.place, total, per_tile}), stream.origin});
    }
    Ints extents = segment.extents;
    std::ranges::copy(extent, extents.begin());
    calls.add_native(segment.kernel, extents, operands);
  }

  void add_instruction(Plan& plan, LoopCalls& calls, const Instruction& statement,
                       const Ints& extent) {
    Ints shape = statement.out.shape;
    for (int64_t axis = 0; axis < shape.ssize(); ++axis) {
      if (statement.region_axes[axis] >= 0) shape[axis] = extent[statement.region_axes[axis]];
    }
    std::vector<TileOperand> operands{operand_of(plan, statement, statement.out)};
    for (const View& argument : statement.arguments)
      operands.push_back(operand_of(plan, statement, argument));
    if (!statement.indexed.empty()) {
      const bool scatters = statement.kind == Kind::kScatter;
      const int id = (scatters ? statement.out : statement.arguments[0]).buffer;
      const Ints& strides =
          plan.region.buffers[id].place < 0 ? plan.locals[id].strides : plan.holdings[id].strides;
      std::vector<IndexedLoop::Index> indices;
      for (const IndexedAxis& axis : statement.indexed)
        indices.push_back(
            {axis.size, axis.stride(strides) * itemsize(operands[0].dtype), axis.wraps});
      calls.add_indexed(scatters, shape, operands, std::move(indices));
    } else if (plan.totals[statement.out.buffer] >= 0) {
      accumulate(calls, statement, shape, std::move(operands));
    } else {
      add_statement(calls, statement, shape, std::move(operands));
    }
  }

  void add_statement(LoopCalls& calls, const Instruction& statement, const Ints& shape,
                     std::vector<TileOperand> operands) const {
    if (statement.kind == Kind::kMap)
      return calls.add_map(statement.chain, shape, std::move(operands));
    if (statement.kind == Kind::kReduce)
      return calls.add_reduce(statement.combine, shape, operands[0], operands[1]);
    calls.add_contract(shape, operands[0], operands[1], operands[2], tiles_ == 1);
  }

  void accumulate(LoopCalls& calls, const Instruction& statement, const Ints& shape,
                  std::vector<TileOperand> operands) const {
    const TileOperand running = operands[0];
    const Op op = op_of(statement.combine);
    Ints kept = shape;
    for (std::size_t axis = 0; axis < kept.size(); ++axis)
      kept[axis] = running.strides[axis] == 0 ? 1 : shape[axis];
    // A tile that has one term for each result needs no reduction of its own.
    if (kept == shape && operands.size() == 2) {
      return calls.add_map({op}, shape, {running, running, operands[1]});
    }
    if (kept == shape && find_chain({Op::kMul, op}, running.dtype, 0)) {
      return calls.add_map({Op::kMul, op}, shape, {running, operands[1], operands[2], running});
    }
    const TileOperand term = operands[0] = calls.temporary(shape, running);
    add_statement(calls, statement, shape, std::move(operands));
    calls.add_map({op}, kept, {running, running, term});
  }

  int base_number(Plan& plan, const Base& base) {
    std::vector<int64_t> key(base.strides.begin(), base.strides.end());
    key.insert(key.end(), {base.place, base.total});
    const auto [entry, is_new] =
        plan.base_numbers.try_emplace(std::move(key), static_cast<int>(bases_.size()));
    if (is_new) bases_.push_back(base);
    return entry->second;
  }

  TileOperand operand_of(Plan& plan, const Statement& statement, const View& view) {
    const Region::Buffer& buffer = plan.region.buffers[view.buffer];
    const Local& local = plan.locals[view.buffer];
    const int total = plan.totals[view.buffer];
    const Ints& strides = buffer.place < 0 ? local.strides : buffer.strides;
    const int64_t width = itemsize(buffer.dtype);
    const int64_t start = buffer.place < 0 ? local.offset : (total < 0 ? buffer.offset : 0);
    TileOperand operand{0, start + view.offset(strides) * width, view.strides(strides),
                        buffer.dtype};
    Ints per_tile(tile_.size(), 0);
    for (std::size_t axis = 0; axis < operand.strides.size(); ++axis) {
      operand.strides[axis] *= width;
      const int64_t along = statement.region_axes[axis];
      if (along >= 0) per_tile[along] = operand.strides[axis] * tile_[along];
    }
    if (buffer.place >= 0)
      operand.base = base_number(plan, {total < 0 ? buffer.place : -1, total, per_tile});
    return operand;
  }

  void run_tiles(const Place* places, char* partials, int64_t piece, int64_t pieces) const {
    totals_.start_piece(places, partials, piece);
    alignas(64) char on_stack[kStackScratchBytes];
    std::optional<Scratch> on_heap;
    if (scratch_bytes_ > kStackScratchBytes || kAddressSanitizer) on_heap.emplace(scratch_bytes_);
    char* const scratch = on_heap ? on_heap->as<char>() : on_stack;
    SmallVector<char*, 32> starts(bases_.size(), scratch);
    for (std::size_t i = 1; i < bases_.size(); ++i) {
      const Base& base = bases_[i];
      starts[i] = base.total < 0 ? address(places[base.place])
                                 : totals_.partial(base.total, places, partials, piece);
    }
    if (tiles_ == 1) return run_tile(false, starts.data());
    SmallVector<char*, 32> pointers = starts;
    Ints position(tile_.size(), 0);
    const int64_t first = tiles_ * piece / pieces;
    int64_t rest = first;
    for (const int64_t axis : order_)
      position[axis] = std::exchange(rest, rest / counts_[axis]) % counts_[axis];
    for (int64_t tile = first, last = tiles_ * (piece + 1) / pieces; tile < last; ++tile) {
      for (std::size_t i = 1; i < bases_.size(); ++i) {
        pointers[i] = starts[i];
        for (std::size_t axis = 0; axis < position.size(); ++axis)
          pointers[i] += position[axis] * bases_[i].strides[axis];
      }
      run_tile(ragged_axis_ >= 0 && position[ragged_axis_] + 1 == counts_[ragged_axis_],
               pointers.data());
      for (const int64_t axis : order_) {
        if (++position[axis] < counts_[axis]) break;
        position[axis] = 0;
      }
    }
  }

  void run_tile(bool is_ragged, char* const* pointers) const {
    if (kAddressSanitizer) scratch_plans_[is_ragged ? 1 : 0].guard(pointers[0]);
    variants_[is_ragged ? 1 : 0].run(pointers);
  }

  const Ints tile_;
  Ints counts_, order_;
  int64_t ragged_axis_ = -1;
  int64_t tiles_ = 1, work_ = 1, scratch_bytes_ = 0;
  std::vector<Base> bases_;
  Totals totals_;
  /// For a whole tile, and for the last one along the ragged axis.
  std::vector<LoopCalls> variants_;
  ArenaPlan scratch_plans_[2];
  std::shared_ptr<const native::Kernel> direct_;
  std::string description_;
  bool has_assumptions_ = false;
};

// Code that has left out products with zero. Once a factor is not finite, they are all put back.
class GuardedRegion final : public CompiledRegion {
 public:
  GuardedRegion(Ref<TiledRegion> fast, Region region)
      : fast_(std::move(fast)), region_(std::move(region)) {}

  void run(const Place* places) const override {
    // Giving up allocates, which a real-time call must not. Its rehearsal builds the exact code.
    if (!has_failed_ && !real_time_memory) {
      try {
        return fast_->run(places);
      } catch (const native::AssumptionFailed&) {
        has_failed_ = true;
      }
    }
    std::call_once(built_, [&] { exact_ = make_ref<TiledRegion>(region_, false); });
    exact_->run(places);
  }
  std::string describe() const override { return fast_->describe(); }

 private:
  const Ref<TiledRegion> fast_;
  const Region region_;
  mutable std::once_flag built_;
  mutable Ref<TiledRegion> exact_;
  mutable std::atomic<bool> has_failed_ = false;
};

// Whether a second run gives the same results: nothing is updated that was there before the first.
bool can_rerun(const Region& region) {
  std::vector<bool> is_replaced(region.buffers.size());
  for (const Statement& statement : region.statements) {
    const int id = statement.out.buffer;
    const auto is_own = [&](const View& view) { return view.buffer == id; };
    if (std::ranges::any_of(statement.arguments, is_own)) {
      if (!is_replaced[id] && region.buffers[id].place >= 0) return false;
    } else if (!is_replaced[id]) {
      is_replaced[id] = is_permutation(statement.out, region.buffers[id].shape);
    }
  }
  return true;
}

Ref<CompiledRegion> compile(const Region& region, Device) {
  Ref<TiledRegion> tiled = make_ref<TiledRegion>(region, can_rerun(region));
  if (!tiled->has_assumptions()) return tiled;
  return make_ref<GuardedRegion>(std::move(tiled), region);
}

[[maybe_unused]] const bool registered = [] {
  install_target(DeviceType::kCpu, {.compile = compile,
                                    .max_tile_bytes = 128 << 10,
                                    .min_tiled_elements = 4096,
                                    .min_run = 32,
                                    .max_shared_operand = 16 << 10,
                                    .max_accumulator = 64 << 10,
                                    .min_rematerialised_bytes = 256 << 10,
                                    .fuses_indexing = true,
                                    .unrolls_small_matrices = native::is_enabled});
  return true;
}();

}  // namespace
}  // namespace taper::detail::cpu
