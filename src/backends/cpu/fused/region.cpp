// Runs a fused region tile by tile, so that its local buffers never leave the cache.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "backends/cpu/fused/loop_calls.h"
#include "backends/cpu/fused/tiling.h"
#include "backends/cpu/runtime/parallel.h"
#include "core/sanitizer.h"
#include "loop_ir/target.h"
#include "loop_ir/view.h"

namespace taper::detail::cpu {
namespace {

// The least work, in elements, that is worth a thread.
constexpr int64_t kGrain = 1 << 15;
// Partial results bound the length of a running sum, within this much memory.
constexpr int64_t kTilesPerPartial = 64;
constexpr int64_t kPartialsBytes = 1 << 20;

class TiledRegion final : public CompiledRegion {
 public:
  explicit TiledRegion(const Region& region) : sizes_(region.axes), tile_(choose_tile(region)) {
    for (std::size_t axis = 0; axis < tile_.size(); ++axis) {
      counts_.push_back(ceil_div(sizes_[axis], tile_[axis]));
      if (sizes_[axis] % tile_[axis] != 0) ragged_axis_ = static_cast<int64_t>(axis);
    }
    tiles_ = product(counts_);
    order_tiles(region);
    bases_.emplace_back();
    Ints extent = tile_;
    const std::vector<Instruction> instructions = instructions_of(region);
    build(region, instructions, extent);
    if (ragged_axis_ >= 0) {
      extent[ragged_axis_] = sizes_[ragged_axis_] % tile_[ragged_axis_];
      build(region, instructions, extent);
    }
    describe_statements(region);
    base_numbers_.clear();
  }

  void run(const Place* places) const override {
    int64_t pieces = piece_count(tiles_, ceil_div(kGrain * tiles_, work_));
    if (partials_bytes_ > 0) {
      pieces =
          std::max(pieces, std::min(tiles_ / kTilesPerPartial, kPartialsBytes / partials_bytes_));
      if (pieces * partials_bytes_ > kPartialsBytes)
        pieces = std::min<int64_t>(pieces, get_num_threads());
    }
    const Scratch partials(pieces * partials_bytes_);
    parallel_tasks(pieces, [&](int64_t piece) {
      run_tiles(places, tiles_ * piece / pieces, tiles_ * (piece + 1) / pieces,
                partials.as<char>() + piece * partials_bytes_);
    });
    for (const Total& total : totals_) {
      char* first = partials.as<char>() + total.partial;
      for (int64_t gap = 1; gap < pieces; gap *= 2) {
        for (int64_t piece = 0; piece + gap < pieces; piece += 2 * gap) {
          char* into = first + piece * partials_bytes_;
          total.combine(into, into, into + gap * partials_bytes_, nullptr, total.count);
        }
      }
      std::memcpy(address(places[total.place]) + total.offset, first,
                  total.count * itemsize(total.dtype));
    }
  }

  std::string describe() const override { return description_; }

 private:
  static constexpr int kPartials = -1;

  // Where a pointer of the table is: a place, and how many bytes it moves for each tile.
  struct Base {
    int place = kPartials;
    Ints strides;
  };
  // A result that is combined across tiles. Each piece of the work has a partial one.
  struct Total {
    int place;
    int64_t offset, partial, count;
    DType dtype;
    Scalar start;
    Loop combine;
  };
  struct Local {
    int64_t offset = -1, bytes = 0;
    Ints strides;
    std::size_t last_use = 0;
  };

  static char* address(const Place& place) {
    return static_cast<char*>(place.storage->data) + place.offset;
  }

  // Tiles follow each other along the axis whose elements are nearest in memory.
  void order_tiles(const Region& region) {
    Ints distance(tile_.size(), 0);
    for (const Statement& statement : region.statements) {
      work_ +=
          product(statement.out.shape) / (statement.kind == Statement::Kind::kContract ? 4 : 1);
      const auto add = [&](const View& view) {
        if (region.buffers[view.buffer].place < 0) return;
        const Ints strides = view.strides(region.buffers[view.buffer].strides);
        for (std::size_t axis = 0; axis < strides.size(); ++axis) {
          if (statement.region_axes[axis] >= 0)
            distance[statement.region_axes[axis]] += std::abs(strides[axis]);
        }
      };
      add(statement.out);
      for (const View& argument : statement.arguments) add(argument);
    }
    order_ = range(0, tile_.ssize());
    std::stable_sort(order_.begin(), order_.end(),
                     [&](int64_t a, int64_t b) { return distance[a] < distance[b]; });
  }

  void build(const Region& region, const std::vector<Instruction>& instructions,
             const Ints& extent) {
    ArenaPlan& scratch = scratch_plans_[variants_.size()];
    LoopCalls& calls = variants_.emplace_back(scratch);
    std::vector<Local> locals(region.buffers.size());
    for (std::size_t i = 0; i < instructions.size(); ++i) {
      locals[instructions[i].out.buffer].last_use = i;
      for (const View& argument : instructions[i].arguments) locals[argument.buffer].last_use = i;
    }
    std::size_t next_total = 0;
    for (std::size_t i = 0; i < instructions.size(); ++i) {
      const Instruction& statement = instructions[i];
      Ints shape = statement.out.shape;
      bool spans_tiles = false;
      for (int64_t axis = 0; axis < shape.ssize(); ++axis) {
        const int64_t along = statement.region_axes[axis];
        if (along >= 0) shape[axis] = extent[along];
        spans_tiles =
            spans_tiles || (along >= 0 && counts_[along] > 1 && !statement.out.varies_along(axis));
      }
      const Region::Buffer& written = region.buffers[statement.out.buffer];
      if (written.place < 0 && locals[statement.out.buffer].offset < 0) {
        place_local(locals[statement.out.buffer], written, statement, shape, scratch);
      }
      std::vector<TileOperand> operands{operand_of(region, locals, statement, statement.out)};
      for (const View& argument : statement.arguments)
        operands.push_back(operand_of(region, locals, statement, argument));
      if (spans_tiles) {
        if (next_total == totals_.size()) add_total(written, statement);
        accumulate(calls, statement, shape, std::move(operands), totals_[next_total++]);
      } else {
        add_statement(calls, statement, shape, std::move(operands));
      }
      calls.release_temporaries();
      for (const View& argument : statement.arguments) {
        Local& local = locals[argument.buffer];
        if (local.last_use == i && local.bytes > 0)
          scratch.release(local.offset, std::exchange(local.bytes, 0));
      }
    }
    scratch_bytes_ = std::max(scratch_bytes_, scratch.size());
  }

  void add_statement(LoopCalls& calls, const Instruction& statement, const Ints& shape,
                     std::vector<TileOperand> operands) const {
    if (statement.kind == Statement::Kind::kMap)
      return calls.add_map(statement.chain, shape, std::move(operands));
    if (statement.kind == Statement::Kind::kReduce)
      return calls.add_reduce(statement.combine, shape, operands[0], operands[1]);
    calls.add_contract(shape, operands[0], operands[1], operands[2], tiles_ == 1);
  }

  void add_total(const Region::Buffer& buffer, const Statement& statement) {
    const DType dtype = buffer.dtype;
    Scalar start = 0;
    if (statement.combine != Combine::kSum) {
      const bool rising = statement.combine == Combine::kMax;
      const auto most =
          static_cast<int64_t>(UINT64_MAX >> (64 - 8 * itemsize(dtype) + (dtype == uint8 ? 0 : 1)));
      start = rising ? (dtype == uint8 ? 0 : -most - 1) : most;
      if (is_inexact(dtype)) start = rising ? -HUGE_VAL : HUGE_VAL;
      if (dtype == bool_) start = !rising;
    }
    const int64_t count = product(buffer.shape);
    totals_.push_back({buffer.place, buffer.offset, partials_bytes_, count, dtype, start,
                       find_loop(op_of(statement.combine), dtype, 0)});
    partials_bytes_ += ceil_div(count * itemsize(dtype), 64) * 64;
  }

  void accumulate(LoopCalls& calls, const Instruction& statement, Ints shape,
                  std::vector<TileOperand> operands, const Total& total) {
    TileOperand running = operands[0];
    running.base = base_number(kPartials, bases_[running.base].strides);
    running.offset += total.partial - total.offset;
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

  static void place_local(Local& local, const Region::Buffer& buffer, const Statement& statement,
                          const Ints& loop, ArenaPlan& scratch) {
    Ints shape = buffer.shape;
    for (const AffineTerm& term : statement.out.terms) {
      if (statement.region_axes[term.view_axis] >= 0) shape[term.base_axis] = loop[term.view_axis];
    }
    local.strides = concrete(dense_strides(
        to_shape(shape), stride_order(to_shape(buffer.shape), to_shape(buffer.strides))));
    local.bytes = product(shape) * itemsize(buffer.dtype);
    local.offset = scratch.allocate(local.bytes);
  }

  int base_number(int place, const Ints& strides) {
    std::vector<int64_t> key(strides.begin(), strides.end());
    key.push_back(place);
    const auto [entry, is_new] =
        base_numbers_.try_emplace(std::move(key), static_cast<int>(bases_.size()));
    if (is_new) bases_.push_back({place, strides});
    return entry->second;
  }

  TileOperand operand_of(const Region& region, const std::vector<Local>& locals,
                         const Statement& statement, const View& view) {
    const Region::Buffer& buffer = region.buffers[view.buffer];
    const Local& local = locals[view.buffer];
    const Ints& strides = buffer.place < 0 ? local.strides : buffer.strides;
    const int64_t width = itemsize(buffer.dtype);
    TileOperand operand{
        0, (buffer.place < 0 ? local.offset : buffer.offset) + view.offset(strides) * width,
        view.strides(strides), buffer.dtype};
    Ints per_tile(tile_.size(), 0);
    for (std::size_t axis = 0; axis < operand.strides.size(); ++axis) {
      operand.strides[axis] *= width;
      const int64_t along = statement.region_axes[axis];
      if (along >= 0) per_tile[along] = operand.strides[axis] * tile_[along];
    }
    if (buffer.place >= 0) operand.base = base_number(buffer.place, per_tile);
    return operand;
  }

  void run_tiles(const Place* places, int64_t first, int64_t last, char* partials) const {
    for (const Total& total : totals_) {
      alignas(16) char element[16];
      total.start.store(element, total.dtype);
      const int64_t width = itemsize(total.dtype);
      load_tile(partials + total.partial, element, width, total.count, 0);
    }
    const Scratch scratch(scratch_bytes_);
    SmallVector<char*, 32> pointers(bases_.size(), scratch.as<char>());
    Ints position(tile_.size(), 0);
    int64_t rest = first;
    for (const int64_t axis : order_)
      position[axis] = std::exchange(rest, rest / counts_[axis]) % counts_[axis];
    for (int64_t tile = first; tile < last; ++tile) {
      for (std::size_t i = 1; i < bases_.size(); ++i) {
        const Base& base = bases_[i];
        char* pointer = base.place == kPartials ? partials : address(places[base.place]);
        for (std::size_t axis = 0; axis < position.size(); ++axis)
          pointer += position[axis] * base.strides[axis];
        pointers[i] = pointer;
      }
      const bool is_ragged =
          ragged_axis_ >= 0 && position[ragged_axis_] + 1 == counts_[ragged_axis_];
      if (kAddressSanitizer) scratch_plans_[is_ragged ? 1 : 0].guard(scratch.as<char>());
      variants_[is_ragged ? 1 : 0].run(pointers.data());
      for (const int64_t axis : order_) {
        if (++position[axis] < counts_[axis]) break;
        position[axis] = 0;
      }
    }
  }

  void describe_statements(const Region& region) {
    std::map<std::string, int> counts;
    std::string written;
    for (const Statement& statement : region.statements) {
      constexpr const char* kReductions[] = {"", "sum", "prod", "amax", "amin"};
      const Region::Buffer& out = region.buffers[statement.out.buffer];
      const bool copies = statement.op == Op::kConvert &&
                          out.dtype == region.buffers[statement.arguments[0].buffer].dtype;
      const char* name = copies ? "copy" : name_of(statement.op);
      if (statement.kind == Statement::Kind::kReduce)
        name = kReductions[static_cast<int>(statement.combine)];
      ++counts[statement.kind == Statement::Kind::kContract ? "contract" : name];
      if (out.place >= 0 && written.size() < 80)
        written += text(" ", short_name(out.dtype), out.shape);
    }
    description_ = "fused";
    if (!sizes_.empty()) description_ += text(" over ", sizes_, " in tiles of ", tile_);
    const char* separator = ": ";
    for (const auto& [name, count] : counts)
      description_ += text(std::exchange(separator, ", "), count > 1 ? text(count, " ") : "", name);
    description_ += text(" ->", written, written.size() < 80 ? "" : " ...");
  }

  const Ints sizes_, tile_;
  Ints counts_, order_;
  int64_t ragged_axis_ = -1;
  int64_t tiles_ = 1, work_ = 1, scratch_bytes_ = 0, partials_bytes_ = 0;
  std::vector<Base> bases_;
  std::map<std::vector<int64_t>, int> base_numbers_;
  std::vector<Total> totals_;
  /// For a whole tile, and for the last one along the ragged axis.
  std::vector<LoopCalls> variants_;
  ArenaPlan scratch_plans_[2];
  std::string description_;
};

[[maybe_unused]] const bool registered = [] {
  const auto compile = [](const Region& region, Device) -> Ref<CompiledRegion> {
    return make_ref<TiledRegion>(region);
  };
  install_target(DeviceType::kCpu, {.compile = compile,
                                    .max_tile_bytes = 128 << 10,
                                    .min_tiled_elements = 4096,
                                    .min_run = 32,
                                    .max_shared_operand = 16 << 10,
                                    .max_accumulator = 64 << 10,
                                    .min_rematerialised_bytes = 256 << 10});
  return true;
}();

}  // namespace
}  // namespace taper::detail::cpu
