// GEMMs that use each element of their larger operand only a few times, and so read it in place:
// dot GEMMs, a matrix times a vector, depthwise convolutions.
#include <algorithm>

#include "backends/cpu/gemm/contraction.h"
#include "backends/cpu/gemm/methods.h"
#include "backends/cpu/gemm/micro_kernels.h"
#include "backends/cpu/gemm/staging.h"
#include "core/allocator.h"

namespace taper::detail::cpu {
namespace {

// Short enough that the runs which points share stay cached, and that long sums stay accurate.
constexpr int64_t kMaxRunLength = 2048;

// A GEMM as a micro-kernel over runs sees it.
struct Runs {
  GemmAxes points, steps;
  GemmAxis run;
  int64_t steps_at_once;
};

template <class T>
void for_each_run(const Gemm& gemm, const Runs& runs, void (*kernel)(const RunWork<T>&),
                  const void* a, const void* b, void* out) {
  const int64_t point_total = point_count(runs.points);
  const int64_t step_total = point_count(runs.steps);
  const auto walk_part = [&](int64_t point, int64_t point_end, int64_t from, int64_t to) {
    OffsetTables<128> points;
    OffsetTables<256> steps;
    for (; point < point_end; point += points.count) {
      points.fill(runs.points, point, point_end);
      for (int64_t j = from; j < to; j += kMaxRunLength) {
        for (int64_t k = 0; k < step_total; k += steps.count) {
          if (steps.count < step_total) {
            steps.fill(runs.steps, k, std::min(step_total, k + runs.steps_at_once));
          }
          kernel({static_cast<const T*>(a) + j * runs.run.a,
                  static_cast<const T*>(b) + j * runs.run.b,
                  static_cast<T*>(out) + j * runs.run.out, points.a, points.b, points.out, steps.a,
                  steps.b, points.count, steps.count, std::min(kMaxRunLength, to - j),
                  k > 0 || (runs.run.out == 0 && j > 0)});
        }
      }
    }
  };
  constexpr int64_t kUnit = 64;
  const int64_t length = runs.run.size;
  if (runs.run.out != 0 && length / kUnit > point_total) {
    // More pieces than threads would only make the runs shorter.
    const int64_t units = ceil_div(length, kUnit);
    const int64_t pieces = std::min(units, gemm.threads);
    parallel_tasks(pieces, [&](int64_t piece) {
      walk_part(0, point_total, units * piece / pieces * kUnit,
                std::min(length, units * (piece + 1) / pieces * kUnit));
    });
  } else {
    share_out(gemm, point_total,
              [&](int64_t first, int64_t end) { walk_part(first, end, 0, length); });
  }
}

// The rows come last, so that neighbouring points share their part of `b`.
GemmAxes points_of(const Gemm& gemm) {
  GemmAxes points = gemm.batch;
  points.append(gemm.columns);
  points.append(gemm.rows);
  return points;
}

double output_count(const Gemm& gemm) {
  return points_in(gemm.batch) * points_in(gemm.rows) * points_in(gemm.columns);
}

template <class T>
void dot_elements(const RunWork<T>& work) {
  for (int64_t point = 0; point < work.points; ++point) {
    const T* a = work.a + work.a_points[point];
    const T* b = work.b + work.b_points[point];
    T even = 0;
    T odd = 0;
    int64_t k = 0;
    for (; k + 1 < work.steps; k += 2) {
      even += a[work.a_steps[k]] * b[work.b_steps[k]];
      odd += a[work.a_steps[k + 1]] * b[work.b_steps[k + 1]];
    }
    if (k < work.steps) even += a[work.a_steps[k]] * b[work.b_steps[k]];
    T& total = work.out[work.out_points[point]];
    total = work.accumulate ? total + (even + odd) : even + odd;
  }
}

template <class T>
void scalar_gemm(const Gemm& gemm, const void* a, const void* b, void* out) {
  for_each_run<T>(gemm, {points_of(gemm), gemm.k_dim, {1, 0, 0, 0}, 256}, dot_elements<T>, a, b,
                  out);
}

double elements_cost(const Gemm& gemm, const VectorShape&) {
  return 100 + output_count(gemm) * (1.5 * points_in(gemm.k_dim) + 6);
}

template <class T>
void dot_gemv(const Gemm& gemm, const void* a, const void* b, void* out) {
  const GemmAxis run = gemm.k_dim.back();
  const Runs runs{points_of(gemm), gemm.k_dim.sub(0, gemm.k_dim.size() - 1), run,
                  std::max<int64_t>(kMaxRunLength / run.size, 1)};
  for_each_run<T>(gemm, runs, micro_kernels<T>().dot_runs, a, b, out);
}

double contiguous_dots_cost(const Gemm& gemm, const VectorShape& vectors) {
  const int64_t length = gemm.k_dim.back().size;
  const double k_dim = points_in(gemm.k_dim);
  const double rows = points_in(gemm.rows);
  // All the rows pass by each column, which is slower once they no longer stay cached.
  const bool rereads =
      !gemm.columns.empty() && rows * std::min<double>(k_dim, kMaxRunLength) > 8192;
  const double per_vector = rereads ? 1.5 : (rows >= 4 ? 0.7 : 1);
  return 100 + output_count(gemm) *
                   (k_dim / length * (ceil_div(length, vectors.lanes) * per_vector + 1) + 8);
}

double dots_cost(const Gemm& gemm, const VectorShape& vectors) {
  const GemmAxis run = innermost(gemm.k_dim);
  return run.a == 1 && run.b == 1 ? contiguous_dots_cost(gemm, vectors) : kUnable;
}

template <class T>
void packed_dot_gemv(const Gemm& gemm, const void* a, const void* b, void* out) {
  Gemm dense = gemm;
  GemmAxes copy;
  int64_t count = 1;
  for (GemmAxes* role : {&dense.k_dim, &dense.columns, &dense.batch}) {
    for (int64_t i = role->ssize() - 1; i >= 0; --i) {
      GemmAxis& axis = (*role)[i];
      copy.insert_at(0, {axis.size, 0, axis.b, count});
      axis.b = count;
      count *= axis.size;
    }
  }
  const Scratch scratch(count * sizeof(T));
  for_each_point(copy, 0, count, [&](int64_t, int64_t from, int64_t to) {
    scratch.as<T>()[to] = static_cast<const T*>(b)[from];
  });
  dot_gemv<T>(dense, a, scratch.as<T>(), out);
}

double packed_dots_cost(const Gemm& gemm, const VectorShape& vectors) {
  const GemmAxis run = innermost(gemm.k_dim);
  if (run.a != 1 || run.b == 1) return kUnable;
  const double copied = output_count(gemm) / points_in(gemm.rows) * points_in(gemm.k_dim);
  return 150 + 4 * copied + contiguous_dots_cost(gemm, vectors);
}

const GemmAxis* contiguous_output_axis(const Gemm& gemm) {
  for (const GemmAxes* role : {&gemm.batch, &gemm.rows}) {
    if (role->empty()) continue;
    const GemmAxis& axis = role->back();
    if (axis.out == 1 && axis.a == 1 && (axis.b == 0 || axis.b == 1)) return &axis;
  }
  return nullptr;
}

template <class T>
void axpy_gemv(const Gemm& gemm, const void* a, const void* b, void* out) {
  // Steps far apart are separate streams from memory, of which a core follows only a few.
  constexpr int64_t kFarBytes = 1024;
  const GemmAxis run = *contiguous_output_axis(gemm);
  const bool is_far = run.size * int64_t{sizeof(T)} >= kFarBytes && point_count(gemm.k_dim) > 32;
  Runs runs{{}, gemm.k_dim, run, is_far ? 8 : 128};
  for (const GemmAxis& axis : points_of(gemm)) {
    if (axis.out != 1) runs.points.push_back(axis);
  }
  const MicroKernels<T>& kernels = micro_kernels<T>();
  for_each_run<T>(gemm, runs, run.b == 0 ? kernels.scale_runs : kernels.multiply_runs, a, b, out);
}

double runs_cost(const Gemm& gemm, const VectorShape& vectors) {
  const GemmAxis* run = contiguous_output_axis(gemm);
  if (!run) return kUnable;
  const double points = output_count(gemm) / run->size;
  const double per_run = ceil_div(run->size, vectors.lanes);
  const double ragged = run->size % vectors.lanes == 0 ? 0 : 1;
  const double per_step = std::max(points * (per_run + ragged / 2), 4.0);
  return 150 + per_step * points_in(gemm.k_dim) + points * (3 * per_run + 4 * ragged + 12);
}

template <class T>
void split_k(const Gemm& gemm, const void* a, const void* b, void* out) {
  GemmAxes axes = gemm.all();
  // Long parts are cut again, so that threads finish together even if one core is slower.
  constexpr int64_t kLongK = 1024, kLongWork = 1 << 22;
  const int64_t most_parts =
      std::min(point_count(gemm.k_dim) / kLongK, point_count(axes) / kLongWork);
  const int64_t parts = gemm.threads * std::clamp<int64_t>(most_parts / gemm.threads, 1, 4);
  const Staging result(axes, kOut);
  // The outermost axis that divides evenly enough, or else the longest.
  int64_t split = axes.ssize() - gemm.k_dim.ssize();
  for (int64_t i = split + 1; i < axes.ssize(); ++i) {
    if (axes[split].size % parts == 0 || axes[split].size >= 8 * parts) break;
    if (axes[i].size > axes[split].size) split = i;
  }
  const GemmAxis whole = axes[split];
  const int64_t stride = round_up(result.count, 64 / sizeof(T));
  const Scratch scratch(parts * stride * sizeof(T));
  T* sums = scratch.as<T>();
  parallel_tasks(parts, [&](int64_t part) {
    const int64_t first = whole.size * part / parts;
    GemmAxes own = axes;
    own[split].size = whole.size * (part + 1) / parts - first;
    ContractionPlan(gemm.dtype, own, /*parallel=*/false)
        .run(static_cast<const T*>(a) + first * whole.a, static_cast<const T*>(b) + first * whole.b,
             sums + part * stride);
  });
  result.for_each([=](int64_t to, int64_t from) {
    T total = sums[from];
    for (int64_t part = 1; part < parts; ++part) total += sums[part * stride + from];
    static_cast<T*>(out)[to] = total;
  });
}

}  // namespace

const Method kScalarGemm{elements_cost, scalar_gemm<float>, scalar_gemm<double>};
const Method kDotGemv{dots_cost, dot_gemv<float>, dot_gemv<double>};
const Method kPackedDotGemv{packed_dots_cost, packed_dot_gemv<float>, packed_dot_gemv<double>};
const Method kAxpyGemv{runs_cost, axpy_gemv<float>, axpy_gemv<double>};

void multiply_integers(const Gemm& gemm, const void* a, const void* b, void* out) {
  scalar_gemm<uint64_t>(gemm, a, b, out);
}

void multiply_split_k(const Gemm& gemm, const void* a, const void* b, void* out) {
  (gemm.dtype == float32 ? split_k<float> : split_k<double>)(gemm, a, b, out);
}

}  // namespace taper::detail::cpu
