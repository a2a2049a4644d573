#include "backends/cpu/fused/tiling.h"

#include <algorithm>
#include <map>

#include "backends/cpu/iteration/nest.h"
#include "loop_ir/view.h"
#include "taper/core/threads.h"

namespace taper::detail::cpu {
namespace {

// What a tile of the largest array aims for: a few fit the first-level cache. Products need more
// rows to pay for packing, and make do with the second level.
constexpr int64_t kTileBytes = 8 << 10;
constexpr int64_t kProductTileBytes = 96 << 10;
// The least run along the vector axis, however large that makes the tile.
constexpr int64_t kMinRunLength = 64;

// Whether the reader's loop could do the statement's work as it goes.
bool can_feed(const Instruction& statement, const Statement& reader, std::size_t which,
              DType dtype) {
  if (statement.kind != Statement::Kind::kMap || statement.chain.then ||
      statement.out != whole_view(statement.out.buffer, statement.out.shape) ||
      !is_permutation(reader.arguments[which], statement.out.shape)) {
    return false;
  }
  if (reader.kind == Statement::Kind::kMap) {
    if (reader.op == Op::kWhere && which != 0) return false;
    return find_chain({statement.op, reader.op, which == 1}, dtype, 0) != nullptr;
  }
  return reader.kind == Statement::Kind::kReduce && reader.combine == Combine::kSum &&
         statement.op == Op::kMul && (dtype == float32 || dtype == float64);
}

// A contraction would transpose both factors of such sums, and a reduction only their product.
bool sums_short_rows(const Region& region, const Statement& factors, const Statement& sum) {
  if (sum.kind != Statement::Kind::kReduce) return false;
  const auto has_them = [&](const View& factor) {
    const View view = compose(factor, sum.arguments[0]);
    const Ints strides = view.strides(region.buffers[view.buffer].strides);
    const int64_t axis = strides.index_of(1);
    return axis >= 0 && view.shape[axis] > 1 && view.shape[axis] <= 4 &&
           !sum.out.varies_along(axis) && varying_count(view) == product(view.shape);
  };
  return std::all_of(factors.arguments.begin(), factors.arguments.end(), has_them);
}

// A contraction has no vector loop for a sum along rows in which one factor does not vary.
bool sums_scaled_rows(const Region& region, const Statement& factors, const Statement& sum) {
  if (sum.kind != Statement::Kind::kReduce) return false;
  for (const int which : {0, 1}) {
    const View rows = compose(factors.arguments[which], sum.arguments[0]);
    const int64_t axis = rows.strides(region.buffers[rows.buffer].strides).index_of(1);
    if (axis >= 0 && rows.shape[axis] >= kMinRunLength && !sum.out.varies_along(axis) &&
        varying_count(rows) == product(rows.shape) &&
        !compose(factors.arguments[1 - which], sum.arguments[0]).varies_along(axis)) {
      return true;
    }
  }
  return false;
}

// Makes the reader compute its argument number `which` as op(arguments).
void feed(std::vector<View> arguments, Op op, Instruction& reader, std::size_t which) {
  for (View& argument : arguments) argument = compose(argument, reader.arguments[which]);
  if (reader.kind == Statement::Kind::kMap) {
    reader.arguments.erase(reader.arguments.begin() + static_cast<int64_t>(which));
    arguments.insert(arguments.end(), reader.arguments.begin(), reader.arguments.end());
    reader.chain = {op, reader.op, which == 1};
  } else {
    reader.kind = Statement::Kind::kContract;
  }
  reader.arguments = std::move(arguments);
}

}  // namespace

Ints choose_tile(const Region& region) {
  Ints tile(region.axes.size(), 1);
  if (tile.empty()) return tile;
  int64_t largest = 0;
  Ints strides(tile.size(), 0);
  bool multiplies = false;
  std::size_t unrolled = 0;
  for (const Statement& statement : region.statements) {
    unrolled += is_small_at_a_point(region, statement) ? 1 : 0;
    multiplies = multiplies || statement.kind == Statement::Kind::kContract;
    const auto consider = [&](const View& view) {
      const Region::Buffer& buffer = region.buffers[view.buffer];
      Ints along(tile.size(), 0);
      const Ints own = view.strides(buffer.strides);
      for (std::size_t axis = 0; axis < own.size(); ++axis) {
        if (statement.region_axes[axis] >= 0)
          along[statement.region_axes[axis]] = std::abs(own[axis]);
      }
      const int64_t bytes = varying_count(view) * itemsize(buffer.dtype);
      if (bytes <= largest || along.contains(0)) return;
      largest = bytes;
      strides = along;
    };
    consider(statement.out);
    for (const View& argument : statement.arguments) consider(argument);
  }
  Ints order = range(0, tile.ssize());
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return strides[a] < strides[b]; });
  const int64_t points = product(region.axes);
  int64_t room =
      (multiplies ? kProductTileBytes : kTileBytes) / std::max<int64_t>(largest / points, 1);
  // Unrolled statements keep their values in registers, however large a tile of those would be.
  if (strides[order[0]] == 1 || (2 * unrolled > region.statements.size() && native::is_enabled()))
    room = std::max(room, kMinRunLength);
  const int64_t threads = get_num_threads();
  room = std::min(room, std::max<int64_t>(points / threads, 1));
  for (const int64_t axis : order) {
    const int64_t size = region.axes[axis];
    // A row is not worth cutting for less than half of it.
    if (size <= room || (strides[axis] == 1 && size <= 4 * kMinRunLength && size < points)) {
      tile[axis] = size;
      room /= size;
      continue;
    }
    // A few tiles must divide evenly among the threads.
    const int64_t others = points / product(tile) / size;
    int64_t count = ceil_div(size, std::max<int64_t>(room, 1));
    while (count * others < 8 * threads && count * others % threads != 0) ++count;
    const int64_t even = ceil_div(size, count);
    tile[axis] = std::min(size, even >= 16 ? ceil_div(even, 16) * 16 : even);
    break;
  }
  return tile;
}

// The axis whose elements are nearest in memory comes first.
Ints order_of_tiles(const Region& region) {
  Ints order = range(0, region.axes.ssize());
  if (order.size() < 2) return order;
  Ints distance(order.size(), 0);
  for (const Statement& statement : region.statements) {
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
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) { return distance[a] < distance[b]; });
  return order;
}

std::string summary_of(const Region& region, const Ints& tile,
                       std::span<const NativeSegment> segments) {
  std::map<std::string_view, int> counts;
  std::string written;
  for (const Statement& statement : region.statements) {
    constexpr const char* kReductions[] = {"", "sum", "prod", "amax", "amin"};
    const Region::Buffer& out = region.buffers[statement.out.buffer];
    const bool copies = statement.op == Op::kConvert &&
                        out.dtype == region.buffers[statement.arguments[0].buffer].dtype;
    const char* const names[] = {copies ? "copy" : name_of(statement.op),
                                 kReductions[static_cast<int>(statement.combine)], "contract",
                                 "gather", "scatter"};
    ++counts[names[static_cast<int>(statement.kind)]];
    if (out.place >= 0 && written.size() < 80)
      written += text(" ", short_name(out.dtype), out.shape);
  }
  std::string line = "fused";
  if (!tile.empty()) line += text(" over ", region.axes, " in tiles of ", tile);
  const char* separator = ": ";
  for (const auto& [name, count] : counts)
    line +=
        text(std::exchange(separator, ", "), count > 1 ? text(count, " ") : "", std::string(name));
  line += text(" ->", written, written.size() < 80 ? "" : " ...");
  std::size_t native = 0;
  for (const NativeSegment& segment : segments) native += segment.end - segment.first;
  if (native == 0) return line + " (interpreted)";
  if (native == region.statements.size()) return line + " (native)";
  return text(line, " (", native, " native, ", region.statements.size() - native, " interpreted)");
}

std::vector<Instruction> instructions_of(const Region& region,
                                         std::span<const NativeSegment> segments) {
  struct Uses {
    int writer = -1, writes = 0, reads = 0;
  };
  std::vector<Uses> uses(region.buffers.size());
  for (int i = 0; i < std::ssize(region.statements); ++i) {
    Uses& written = uses[region.statements[i].out.buffer];
    written = {i, written.writes + 1, written.reads};
    for (const View& view : region.statements[i].arguments) ++uses[view.buffer].reads;
  }
  const auto dtype_of = [&](const View& view) { return region.buffers[view.buffer].dtype; };
  std::vector<Instruction> instructions;
  std::vector<int> positions(region.statements.size(), -1);
  auto segment = segments.begin();
  for (std::size_t at = 0; at < region.statements.size(); ++at) {
    if (segment != segments.end() && segment->first == at) {
      instructions.emplace_back().segment = static_cast<int>(segment - segments.begin());
      at = segment++->end - 1;
      continue;
    }
    const Statement& statement = region.statements[at];
    positions[at] = static_cast<int>(instructions.size());
    Instruction& reader = instructions.emplace_back(Instruction{statement, {statement.op}});
    for (std::size_t i = reader.arguments.size(); i-- > 0;) {
      const int buffer = reader.arguments[i].buffer;
      const auto [writer, writes, reads] = uses[buffer];
      if (region.buffers[buffer].place >= 0 || writes != 1 || positions[writer] < 0) continue;
      Instruction& source = instructions[positions[writer]];
      // Comparing again costs less than storing a mask and widening it for each choice.
      if (reads != 1 && !is_comparison(source.op)) continue;
      const auto is_written_later = [&, since = writer](const View& view) {
        return uses[view.buffer].writer > since;
      };
      if (std::any_of(source.arguments.begin(), source.arguments.end(), is_written_later)) continue;
      const DType dtype = dtype_of(reader.out);
      if (dtype_of(source.arguments[0]) == dtype && can_feed(source, reader, i, dtype) &&
          !sums_short_rows(region, source, reader) && !sums_scaled_rows(region, source, reader)) {
        feed(source.arguments, source.op, reader, i);
        if (--uses[buffer].reads == 0) source.arguments.clear();
        break;
      }
    }
  }
  std::erase_if(instructions,
                [](const Instruction& each) { return each.arguments.empty() && each.segment < 0; });
  return instructions;
}

}  // namespace taper::detail::cpu
