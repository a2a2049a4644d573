// Blocked GEMM.
//
// A task owns a block of the output and shares nothing with the others. It takes a block of `b`
// that fills half of its core's second-level cache, and passes a few rows of `a` at a time over it.
// An operand is copied only if its layout or its reuse makes that pay.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/gemm/methods.h"
#include "backends/cpu/gemm/micro_kernels.h"
#include "backends/cpu/gemm/tables.h"
#include "core/allocator.h"

namespace taper::detail::cpu {
namespace {

constexpr int64_t kMaxRows = 256 * kTileRows, kMaxColumns = 1024, kMaxK = 1024;
constexpr int64_t kMinK = 256;
// The rows that go through a buffer together.
constexpr int64_t kGroupRows = 8 * kTileRows;
// Multiply-adds that make the cost of claiming a task vanish.
constexpr int64_t kWorkOfLongTask = 1 << 21;
constexpr std::size_t kColumnBlockBytes = 1 << 10, kMaxCopyBytes = 4 << 20;
constexpr int64_t kFirstLevelBytes = 32 << 10;

const int64_t block_bytes = [] {
  int64_t second_level = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
  second_level = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
  return second_level <= 0 ? 256 << 10 : std::clamp<int64_t>(second_level / 2, 128 << 10, 1 << 20);
}();

// Equal pieces of a length, whose edges are multiples of a unit.
struct Cut {
  Cut(int64_t length, int64_t most, int64_t unit)
      : length(length), unit(unit), pieces(length <= most ? 1 : ceil_div(length, most)) {}
  int64_t edge(int64_t piece) const {
    if (piece == 0 || piece == pieces) return piece == 0 ? 0 : length;
    return ceil_div(length, unit) * piece / pieces * unit;
  }
  int64_t longest() const {
    return pieces == 1 ? length : ceil_div(ceil_div(length, unit), pieces) * unit;
  }
  bool can_refine() const { return (pieces + 1) * unit <= length; }

  int64_t length, unit, pieces;
};

// Whether `a` is worth transposing: a tile would use a few bytes of each cache line, many times.
bool packs_a(const Gemm& gemm, int64_t columns) {
  return columns >= 48 && point_count(gemm.k_dim) >= 32 && std::abs(innermost(gemm.k_dim).a) > 8;
}

template <class T>
class Blocks {
 public:
  Blocks(const Gemm& gemm, const T* a, const T* b, T* out)
      : gemm_(gemm),
        a_(a),
        b_(b),
        out_(out),
        batch_(point_count(gemm.batch), INT64_MAX, 1),
        rows_(point_count(gemm.rows), most_along(gemm.rows, kA, gemm.k_dim, kMaxRows), kTileRows),
        columns_(point_count(gemm.columns),
                 std::min(kMaxColumns, block_bytes / (kMinK * kBytes) / 64 * 64),
                 kernels_.tile_width),
        k_dim_(point_count(gemm.k_dim), most_along(gemm.k_dim, kB, gemm.columns, kMaxK), 8) {
    if (gemm.threads > 1) {
      cut_for_threads();
      cut_for_balance();
    }
    if (innermost(gemm.columns).out != 1 || gemm.columns.size() > 1) cut_for_one_pass();
    const int64_t line_bytes = columns_.longest() * kBytes;
    if (k_dim_.longest() * line_bytes > block_bytes) {
      const int64_t most = round_up(block_bytes * 9 / 8 / line_bytes, k_dim_.unit);
      k_dim_ = Cut(k_dim_.length, std::min(most, k_dim_.longest()), k_dim_.unit);
    }
  }

  void run() const {
    const int64_t count = batch_.pieces * rows_.pieces * columns_.pieces;
    if (count == 1) return run_task(0, 0, 0);
    const auto run_tasks = [&](int64_t first, int64_t end) {
      for (int64_t task = first; task < end; ++task) {
        const int64_t rest = task / columns_.pieces;
        run_task(rest / rows_.pieces, rest % rows_.pieces, task % columns_.pieces);
      }
    };
    if (gemm_.threads == 1 || task_work() < kWorkOfLongTask) {
      return share_out(gemm_, count, run_tasks);
    }
    parallel_tasks(count, [&](int64_t task) { run_tasks(task, task + 1); });
  }

 private:
  static constexpr int64_t kBytes = sizeof(T);

  // One task's tables and buffers.
  struct Task {
    int64_t rows, columns, k_dim;
    int64_t a_rows[kMaxRows], out_rows[kMaxRows];
    int64_t b_columns[kMaxColumns], out_columns[kMaxColumns];
    int64_t a_steps[kMaxK], b_steps[kMaxK];
    // The same for the copies.
    int64_t packed_a_rows[kGroupRows], packed_out_rows[kGroupRows];
    int64_t packed_a_steps[kMaxK], packed_b_steps[kMaxK];
    // The columns of `b` before this are read in place.
    int64_t first_packed;
    // A width of zero means no copy.
    Panels<T> packed_a, packed_b, packed_out;
    bool accumulate;
  };

  // Whether the batch lies inside an operand's lines, each of which has only a little of a matrix.
  bool is_interleaved(const GemmAxes& lines, Side side, const GemmAxes& line) const {
    const int64_t between_matrices = innermost(gemm_.batch).*side;
    return between_matrices > 0 && between_matrices < innermost(lines).*side &&
           between_matrices * kBytes <= 128 && point_count(line) <= between_matrices;
  }

  // A block of such lines is small enough to stay cached from one matrix to the next.
  int64_t most_along(const GemmAxes& lines, Side side, const GemmAxes& line, int64_t most) const {
    if (!is_interleaved(lines, side, line)) return most;
    const int64_t fitting = block_bytes / 3 / (innermost(lines).*side * kBytes);
    return std::min(most, round_up(fitting + 1, kGroupRows));
  }

  // One matrix's lines are too far apart for the processor to fetch them ahead, so those of all
  // the matrices are fetched in order.
  void fetch_lines(const T* first, Side side, Offsets lines, int64_t matrices) const {
    const GemmAxis axis = innermost(gemm_.batch);
    const int64_t length = std::min(matrices, axis.size) * axis.*side;
    for (const int64_t line : lines) {
      for (int64_t i = 0; i < length; i += 64 / kBytes) __builtin_prefetch(first + line + i, 0, 2);
    }
  }

  void fetch_interleaved(const Task& task, const T* a, const T* b, T* out, int64_t matrices) const {
    const auto& [dtype, batch, rows, columns, k_dim, threads] = gemm_;
    if (rows_.pieces > 1 && is_interleaved(rows, kA, k_dim)) {
      fetch_lines(a, kA, Offsets(task.a_rows, task.rows), matrices);
    }
    if (rows_.pieces > 1 && is_interleaved(rows, kOut, columns)) {
      fetch_lines(out, kOut, Offsets(task.out_rows, task.rows), matrices);
    }
    if (k_dim_.pieces > 1 && is_interleaved(k_dim, kA, rows)) {
      fetch_lines(a, kA, Offsets(task.a_steps, task.k_dim), matrices);
    }
    if (k_dim_.pieces > 1 && is_interleaved(k_dim, kB, columns)) {
      fetch_lines(b, kB, Offsets(task.b_steps, task.k_dim), matrices);
    }
  }

  void cut_for_threads() {
    const int64_t threads = gemm_.threads;
    const auto is_even = [&] {
      const int64_t count = batch_.pieces * rows_.pieces * columns_.pieces;
      return count % threads == 0 || count >= 8 * threads;
    };
    if (batch_.length >= 4 * threads || batch_.length % threads == 0) {
      if (!is_even()) batch_.pieces = batch_.length >= 64 * threads ? 16 * threads : threads;
      return;
    }
    while (!is_even()) {
      // Each piece of the rows packs `b` again, which costs more than reading `a` again.
      const bool by_rows = rows_.longest() > columns_.longest() || !columns_.can_refine();
      if (batch_.pieces < batch_.length) {
        batch_.pieces = batch_.length;
      } else if (by_rows && rows_.can_refine()) {
        ++rows_.pieces;
      } else if (columns_.can_refine()) {
        ++columns_.pieces;
      } else {
        return;
      }
    }
  }

  int64_t task_work() const {
    return batch_.longest() * rows_.longest() * columns_.longest() * k_dim_.length;
  }

  int64_t narrowest_columns() const {
    return std::max<int64_t>(256 / kBytes, 2 * kernels_.tile_width);
  }

  // An output that goes through a buffer does so for each block of K, so blocks of `b`
  // should be narrow and deep.
  void cut_for_one_pass() {
    while (!packs_a(gemm_, columns_.longest()) && columns_.longest() >= 2 * narrowest_columns() &&
           k_dim_.longest() * columns_.longest() * kBytes > block_bytes) {
      columns_.pieces *= 2;
    }
  }

  // With several tasks each, threads finish together even if one core is slower or shared. Narrower
  // blocks of `b` cost little where `a` is read in place.
  void cut_for_balance() {
    if (packs_a(gemm_, columns_.longest())) return;
    while (batch_.pieces * rows_.pieces * columns_.pieces < 4 * gemm_.threads &&
           task_work() >= 2 * kWorkOfLongTask && columns_.longest() >= 2 * narrowest_columns()) {
      columns_.pieces *= 2;
    }
  }

  void run_task(int64_t batch_piece, int64_t row_piece, int64_t column_piece) const {
    Task task;
    const int64_t row = rows_.edge(row_piece);
    const int64_t column = columns_.edge(column_piece);
    task.rows = rows_.edge(row_piece + 1) - row;
    task.columns = columns_.edge(column_piece + 1) - column;
    fill_offsets(gemm_.rows, kA, row, task.rows, task.a_rows);
    fill_offsets(gemm_.rows, kOut, row, task.rows, task.out_rows);
    fill_offsets(gemm_.columns, kB, column, task.columns, task.b_columns);
    fill_offsets(gemm_.columns, kOut, column, task.columns, task.out_columns);
    const Scratch scratch(plan_copies(task) * kBytes);
    place_copies(task, scratch.as<T>());
    for (int64_t piece = 0; piece < k_dim_.pieces; ++piece) {
      const int64_t step = k_dim_.edge(piece);
      task.k_dim = k_dim_.edge(piece + 1) - step;
      task.accumulate = piece > 0;
      fill_offsets(gemm_.k_dim, kA, step, task.k_dim, task.a_steps);
      fill_offsets(gemm_.k_dim, kB, step, task.k_dim, task.b_steps);
      const T* packed_from = nullptr;
      const int64_t first = batch_.edge(batch_piece);
      const int64_t end = batch_.edge(batch_piece + 1);
      for_each_point(gemm_.batch, first, end, [&](int64_t at_a, int64_t at_b, int64_t at_out) {
        if (!packed_from) fetch_interleaved(task, a_ + at_a, b_ + at_b, out_ + at_out, end - first);
        if (packed_from != b_ + at_b) pack_b(task, packed_from = b_ + at_b);
        multiply(task, a_ + at_a, b_ + at_b, out_ + at_out);
      });
    }
  }

  // Decides what is copied, and returns how many elements that takes.
  int64_t plan_copies(Task& task) const {
    const int64_t k_dim = k_dim_.longest();
    const int64_t lanes = kernels_.lanes;
    const auto whole_vectors = [&](int64_t count) { return (count + lanes - 1) & -lanes; };
    const int64_t b_extent = k_dim * std::abs(innermost(gemm_.k_dim).b) * kBytes;
    const bool b_in_place = (task.rows <= kTileRows || b_extent <= kFirstLevelBytes) &&
                            is_consecutive(Offsets(task.b_columns, task.columns));
    task.first_packed = !b_in_place                  ? 0
                        : task.columns & (lanes - 1) ? task.columns & -kernels_.tile_width
                                                     : task.columns;
    const int64_t b_columns = whole_vectors(task.columns - task.first_packed);
    const int64_t width = std::min(kernels_.tile_width, b_columns);
    task.packed_b = {nullptr, width, width * k_dim};
    // An odd number of vectors keeps the rows out of each other's cache sets.
    task.packed_a = {nullptr, packs_a(gemm_, task.columns) ? whole_vectors(k_dim) | lanes : 0, 0};
    const bool out_in_place = is_consecutive(Offsets(task.out_columns, task.columns));
    task.packed_out = {nullptr, out_in_place ? 0 : whole_vectors(task.columns) | lanes, 0};
    return std::min(kGroupRows, task.rows) * (task.packed_a.width + task.packed_out.width) +
           (width > 0 ? round_up(b_columns, width) * k_dim : 0);
  }

  void place_copies(Task& task, T* memory) const {
    const auto fill = [](int64_t* table, int64_t count, int64_t step) {
      for (int64_t i = 0; step > 0 && i < count; ++i) table[i] = i * step;
    };
    const int64_t group = std::min(kGroupRows, task.rows);
    task.packed_a.data = memory;
    task.packed_out.data = task.packed_a.data + group * task.packed_a.width;
    task.packed_b.data = task.packed_out.data + group * task.packed_out.width;
    fill(task.packed_a_rows, group, task.packed_a.width);
    fill(task.packed_out_rows, group, task.packed_out.width);
    fill(task.packed_a_steps, k_dim_.longest(), task.packed_a.width > 0);
    fill(task.packed_b_steps, k_dim_.longest(), task.packed_b.width);
  }

  void pack_b(const Task& task, const T* b) const {
    if (task.first_packed == task.columns) return;
    kernels_.pack(task.packed_b, b,
                  Offsets(task.b_columns, task.columns).subspan(task.first_packed),
                  Offsets(task.b_steps, task.k_dim));
  }

  void multiply(const Task& task, const T* a, const T* b, T* out) const {
    const bool copies_a = task.packed_a.width > 0;
    const bool copies_out = task.packed_out.width > 0;
    const int64_t group = copies_a || copies_out || task.first_packed > 0 ? kGroupRows : task.rows;
    for (int64_t row = 0; row < task.rows; row += group) {
      const int64_t rows = std::min(group, task.rows - row);
      if (copies_a) {
        kernels_.pack(task.packed_a, a, Offsets(task.a_steps, task.k_dim),
                      Offsets(task.a_rows + row, rows));
      }
      BlockWork<T> work{.a = copies_a ? task.packed_a.data : a,
                        .b = b + task.b_columns[0],
                        .out = copies_out ? task.packed_out.data : out + task.out_columns[0],
                        .a_rows = copies_a ? task.packed_a_rows : task.a_rows + row,
                        .out_rows = copies_out ? task.packed_out_rows : task.out_rows + row,
                        .a_steps = copies_a ? task.packed_a_steps : task.a_steps,
                        .b_steps = task.b_steps,
                        .rows = rows,
                        .columns = task.first_packed,
                        .k_dim = task.k_dim,
                        .panel_stride = kernels_.tile_width,
                        .accumulate = task.accumulate && !copies_out};
      if (work.columns > 0) kernels_.multiply_block(work);
      if (task.first_packed < task.columns) {
        work.b = task.packed_b.data;
        work.out += task.first_packed;
        work.b_steps = task.packed_b_steps;
        work.columns = task.columns - task.first_packed;
        work.panel_stride = task.packed_b.stride;
        kernels_.multiply_block(work);
      }
      if (copies_out) {
        kernels_.unpack(task.packed_out, out, Offsets(task.out_columns, task.columns),
                        Offsets(task.out_rows + row, rows), task.accumulate);
      }
    }
  }

  const MicroKernels<T>& kernels_ = micro_kernels<T>();
  const Gemm& gemm_;
  const T *a_, *b_;
  T* out_;
  Cut batch_, rows_, columns_, k_dim_;
};

// Transposes all of `a` once for all the threads, instead of once for each block of columns.
template <class T>
void multiply_transposed(Gemm gemm, const T* a, const T* b, T* out) {
  const MicroKernels<T>& kernels = micro_kernels<T>();
  const Ints rows = offset_table(gemm.rows, kA);
  const Ints steps = offset_table(gemm.k_dim, kA);
  const int64_t width = round_up(std::ssize(steps), kernels.lanes) | kernels.lanes;
  const Scratch copy(std::ssize(rows) * width * sizeof(T));
  constexpr int64_t kBand = 64;
  parallel_for(ceil_div(std::ssize(rows), kBand), 1, [&](int64_t first, int64_t end) {
    for (int64_t row = first * kBand; row < end * kBand; row += kBand) {
      kernels.pack({copy.as<T>() + row * width, width, 0}, a, steps,
                   Offsets(rows).subspan(row, std::min(kBand, std::ssize(rows) - row)));
    }
  });
  for (auto [axes, stride] : {std::pair{&gemm.k_dim, int64_t{1}}, {&gemm.rows, width}}) {
    for (int64_t i = axes->ssize() - 1; i >= 0; --i) {
      (*axes)[i].a = std::exchange(stride, stride * (*axes)[i].size);
    }
  }
  Blocks<T>(gemm, copy.as<T>(), b, out).run();
}

// Each run of columns as a matrix of its own.
Gemm split_into_runs(Gemm gemm) {
  gemm.batch.append(gemm.columns.begin(), gemm.columns.end() - 1);
  gemm.columns = {innermost(gemm.columns)};
  return gemm;
}

// So few rows cannot repay a copy of `b`, and single runs of it are read in place.
bool reads_runs_in_place(const Gemm& gemm, int64_t lanes) {
  const GemmAxis column = innermost(gemm.columns);
  return gemm.columns.size() > 1 && column.b == 1 && column.size >= 2 * lanes &&
         point_count(gemm.rows) <= kTileRows;
}

template <class T>
void multiply(const Gemm& gemm, const void* a, const void* b, void* out) {
  const auto run = [&](const Gemm& loops) {
    const auto *left = static_cast<const T*>(a), *right = static_cast<const T*>(b);
    const int64_t columns = point_count(loops.columns);
    const bool transposes_once =
        loops.threads > 1 && loops.batch.empty() && packs_a(loops, columns) &&
        columns * sizeof(T) > kColumnBlockBytes &&
        point_count(loops.rows) * point_count(loops.k_dim) * sizeof(T) <= kMaxCopyBytes;
    transposes_once ? multiply_transposed(loops, left, right, static_cast<T*>(out))
                    : Blocks<T>(loops, left, right, static_cast<T*>(out)).run();
  };
  constexpr int64_t kLongRun = 128;
  const GemmAxis column = innermost(gemm.columns);
  const bool writes_runs_in_place =
      gemm.columns.size() > 1 && column.out == 1 && column.size >= kLongRun;
  if (writes_runs_in_place || reads_runs_in_place(gemm, micro_kernels<T>().lanes))
    return run(split_into_runs(gemm));
  run(gemm);
}

double cycles_of(const Gemm& gemm, const VectorShape& vectors, bool copies_b) {
  const GemmAxis row = innermost(gemm.rows);
  const GemmAxis column = innermost(gemm.columns);
  const GemmAxis step = innermost(gemm.k_dim);
  const int64_t width = point_count(gemm.columns);
  const double rows = points_in(gemm.rows);
  const double columns = points_in(gemm.columns);
  const double k_dim = points_in(gemm.k_dim);
  const double row_vectors = ceil_div(width, vectors.lanes);
  const double tiles =
      ceil_div(point_count(gemm.rows), kTileRows) * ceil_div(width, vectors.tile_width);
  // A line that is not a whole number of vectors, or a run in it, takes a slower step.
  const double ragged = column.size % vectors.lanes == 0 ? 0 : 3 * columns / column.size;
  double cycles = k_dim * std::max(rows * row_vectors / 2, 4 * tiles);
  cycles += 50 + 20 * tiles + rows * (row_vectors + ragged);
  // Several runs of columns are copied in narrow strips, no faster than a transposition.
  const bool in_strips = gemm.columns.size() > 1 && column.b == 1;
  const double packing =
      in_strips ? vectors.transpose_cycles : vectors.move_cycles(column.b, step.b);
  const double copied = copies_b ? columns : ragged > 0 ? width % vectors.tile_width : 0;
  cycles += k_dim * (copied * packing + ragged);
  if (column.out != 1) {
    cycles += rows * columns * (1 + k_dim / 512) * vectors.move_cycles(column.out, row.out);
  }
  if (packs_a(gemm, width)) {
    cycles += rows * k_dim * (1 + columns / 256) * vectors.move_cycles(step.a, row.a);
  }
  return 200 + points_in(gemm.batch) * cycles;
}

double cost(const Gemm& gemm, const VectorShape& vectors) {
  if (gemm.columns.empty()) return kUnable;
  return reads_runs_in_place(gemm, vectors.lanes) ? cycles_of(split_into_runs(gemm), vectors, false)
                                                  : cycles_of(gemm, vectors, true);
}

}  // namespace

const Method kBlockedGemm{cost, multiply<float>, multiply<double>};

}  // namespace taper::detail::cpu
