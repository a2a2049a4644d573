// Results that are combined across tiles. Each piece of a run has a partial result of its own.
#pragma once

#include "backends/cpu/simd/loops.h"
#include "loop_ir/region.h"

namespace taper::detail::cpu {

inline char* address(const Place& place) {
  return static_cast<char*>(place.storage->data) + place.offset;
}

class Totals {
 public:
  /// Returns its number. A scatter whose tiles do not meet needs no partial results, only zeros.
  int add(const Region::Buffer& buffer, const Statement& statement, bool spans_tiles);
  bool empty() const { return totals_.empty(); }

  /// The memory that each piece needs.
  int64_t bytes() const { return bytes_; }
  /// How many pieces to cut the tiles into, if the work alone asks for `wanted`.
  int64_t piece_count(int64_t wanted, int64_t tiles) const;
  char* partial(int total, const Place* places, char* memory, int64_t piece) const;

  void start_run(const Place* places) const;
  void start_piece(const Place* places, char* memory, int64_t piece) const;
  void finish_run(const Place* places, char* memory, int64_t pieces) const;

 private:
  struct Total {
    int place;
    int64_t offset, partial, count;
    DType dtype;
    Scalar start;
    Loop combine;
    /// A scatter's first piece, or all if its tiles do not meet, work in the result itself.
    bool is_scatter, spans_tiles;
  };

  std::vector<Total> totals_;
  int64_t bytes_ = 0, terms_ = 0, results_ = 0;
};

}  // namespace taper::detail::cpu
