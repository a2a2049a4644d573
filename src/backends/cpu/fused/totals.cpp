#include "backends/cpu/fused/totals.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cpu/iteration/nest.h"
#include "backends/cpu/iteration/tiles.h"
#include "backends/cpu/runtime/parallel.h"

namespace taper::detail::cpu {
namespace {

// Partial results bound the length of a running sum, within this much memory.
constexpr int64_t kTilesPerPartial = 64;
constexpr int64_t kPartialsBytes = 1 << 20;
// The least number of elements that is worth a thread.
constexpr int64_t kGrain = 1 << 16;

Scalar identity_of(Combine combine, DType dtype) {
  if (combine == Combine::kSum) return 0;
  const bool rising = combine == Combine::kMax;
  if (is_inexact(dtype)) return rising ? -HUGE_VAL : HUGE_VAL;
  if (dtype == bool_) return !rising;
  const auto most =
      static_cast<int64_t>(UINT64_MAX >> (64 - 8 * itemsize(dtype) + (dtype == uint8 ? 0 : 1)));
  return rising ? (dtype == uint8 ? 0 : -most - 1) : most;
}

}  // namespace

int Totals::add(const Region::Buffer& buffer, const Statement& statement, bool spans_tiles) {
  const DType dtype = buffer.dtype;
  const int64_t count = product(buffer.shape);
  totals_.push_back({buffer.place, buffer.offset, bytes_, count, dtype,
                     identity_of(statement.combine, dtype),
                     find_loop(op_of(statement.combine), dtype, 0),
                     statement.kind == Statement::Kind::kScatter, spans_tiles});
  if (spans_tiles) {
    bytes_ += ceil_div(count * itemsize(dtype), 64) * 64;
    terms_ += product(statement.out.shape), results_ += count;
  }
  return static_cast<int>(totals_.size()) - 1;
}

int64_t Totals::piece_count(int64_t wanted, int64_t tiles) const {
  if (bytes_ == 0) return wanted;
  int64_t pieces = std::max(wanted, std::min(tiles / kTilesPerPartial, kPartialsBytes / bytes_));
  if (pieces * bytes_ > kPartialsBytes) pieces = std::min<int64_t>(pieces, get_num_threads());
  // Filling and combining the partial results must not outweigh the work.
  return std::min(pieces, std::max<int64_t>(terms_ / results_, 2));
}

char* Totals::partial(int number, const Place* places, char* memory, int64_t piece) const {
  const Total& total = totals_[number];
  if (total.is_scatter && (piece == 0 || !total.spans_tiles))
    return address(places[total.place]) + total.offset;
  return memory + piece * bytes_ + total.partial;
}

void Totals::start_run(const Place* places) const {
  for (const Total& total : totals_) {
    if (total.spans_tiles) continue;
    char* const result = address(places[total.place]) + total.offset;
    parallel_for(total.count * itemsize(total.dtype), 4 * kGrain,
                 [&](int64_t begin, int64_t end) { std::memset(result + begin, 0, end - begin); });
  }
}

void Totals::start_piece(const Place* places, char* memory, int64_t piece) const {
  for (int i = 0; i < std::ssize(totals_); ++i) {
    const Total& total = totals_[i];
    if (!total.spans_tiles) continue;
    alignas(16) char element[16];
    total.start.store(element, total.dtype);
    load_tile(partial(i, places, memory, piece), element, itemsize(total.dtype), total.count, 0);
  }
}

void Totals::finish_run(const Place* places, char* memory, int64_t pieces) const {
  for (int i = 0; i < std::ssize(totals_); ++i) {
    const Total& total = totals_[i];
    if (!total.spans_tiles) continue;
    const int64_t width = itemsize(total.dtype);
    parallel_for(total.count, kGrain, [&](int64_t begin, int64_t end) {
      const auto part = [&](int64_t piece) {
        return partial(i, places, memory, piece) + begin * width;
      };
      for (int64_t gap = 1; gap < pieces; gap *= 2) {
        for (int64_t piece = 0; piece + gap < pieces; piece += 2 * gap)
          total.combine(part(piece), part(piece), part(piece + gap), nullptr, end - begin);
      }
      char* const result = address(places[total.place]) + total.offset + begin * width;
      if (!total.is_scatter) std::memcpy(result, part(0), (end - begin) * width);
    });
  }
}

}  // namespace taper::detail::cpu
