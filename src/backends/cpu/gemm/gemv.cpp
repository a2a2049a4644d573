// Products that use each element of their larger operand only a few times, and so read it in place:
// dot products, a matrix times a vector, depthwise convolutions.
#include <algorithm>

#include "backends/cpu/gemm/contraction.h"
#include "backends/cpu/gemm/methods.h"
#include "backends/cpu/gemm/micro_kernels.h"
#include "backends/cpu/gemm/staging.h"
#include "core/allocator.h"

namespace taper::detail::cpu {
namespace {

// Short enough that the runs which points share stay cached, and that long sums stay accurate.
constexpr int64_t kLongestRun = 2048;

// A product as a micro-kernel over runs sees it.
struct Runs {
  ProductAxes points, steps;
  ProductAxis run;
  int64_t steps_at_once;
};

template <class T>
void walk(const Product& product, const Runs& runs, void (*kernel)(const RunWork<T>&),
          const void* a, const void* b, void* out) {
  const int64_t point_total = point_count(runs.points);
  const int64_t step_total = point_count(runs.steps);
  const auto walk_part = [&](int64_t point, int64_t point_end, int64_t from, int64_t to) {
    OffsetTables<128> points;
    OffsetTables<256> steps;
    for (; point < point_end; point += points.count) {
      points.fill(runs.points, point, point_end);
      for (int64_t j = from; j < to; j += kLongestRun) {
        for (int64_t k = 0; k < step_total; k += steps.count) {
          if (steps.count < step_total) {
            steps.fill(runs.steps, k, std::min(step_total, k + runs.steps_at_once));
          }
          kernel({static_cast<const T*>(a) + j * runs.run.a,
                  static_cast<const T*>(b) + j * runs.run.b,
                  static_cast<T*>(out) + j * runs.run.out, points.a, points.b, points.out, steps.a,
                  steps.b, points.count, steps.count, std::min(kLongestRun, to - j),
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
    const int64_t pieces = std::min(units, product.threads);
    parallel_tasks(pieces, [&](int64_t piece) {
      walk_part(0, point_total, units * piece / pieces * kUnit,
                std::min(length, units * (piece + 1) / pieces * kUnit));
    });
  } else {
    share_out(product, point_total,
              [&](int64_t first, int64_t end) { walk_part(first, end, 0, length); });
  }
}

// The rows come last, so that neighbouring points share their part of `b`.
ProductAxes points_of(const Product& product) {
  ProductAxes points = product.batch;
  points.append(product.columns);
  points.append(product.rows);
  return points;
}

double output_count(const Product& product) {
  return points_in(product.batch) * points_in(product.rows) * points_in(product.columns);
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
void by_elements(const Product& product, const void* a, const void* b, void* out) {
  walk<T>(product, {points_of(product), product.depth, {1, 0, 0, 0}, 256}, dot_elements<T>, a, b,
          out);
}

double elements_cost(const Product& product, const VectorShape&) {
  return 100 + output_count(product) * (1.5 * points_in(product.depth) + 6);
}

template <class T>
void by_dots(const Product& product, const void* a, const void* b, void* out) {
  const ProductAxis run = product.depth.back();
  const Runs runs{points_of(product), product.depth.sub(0, product.depth.size() - 1), run,
                  std::max<int64_t>(kLongestRun / run.size, 1)};
  walk<T>(product, runs, micro_kernels<T>().dot_runs, a, b, out);
}

double contiguous_dots_cost(const Product& product, const VectorShape& vectors) {
  const int64_t length = product.depth.back().size;
  const double depth = points_in(product.depth);
  const double rows = points_in(product.rows);
  // All the rows pass by each column, which is slower once they no longer stay cached.
  const bool rereads =
      !product.columns.empty() && rows * std::min<double>(depth, kLongestRun) > 8192;
  const double per_vector = rereads ? 1.5 : (rows >= 4 ? 0.7 : 1);
  return 100 + output_count(product) *
                   (depth / length * (ceil_div(length, vectors.lanes) * per_vector + 1) + 8);
}

double dots_cost(const Product& product, const VectorShape& vectors) {
  const ProductAxis run = innermost(product.depth);
  return run.a == 1 && run.b == 1 ? contiguous_dots_cost(product, vectors) : kUnable;
}

template <class T>
void by_dots_of_copy(const Product& product, const void* a, const void* b, void* out) {
  Product dense = product;
  ProductAxes copy;
  int64_t count = 1;
  for (ProductAxes* role : {&dense.depth, &dense.columns, &dense.batch}) {
    for (int64_t i = role->ssize() - 1; i >= 0; --i) {
      ProductAxis& axis = (*role)[i];
      copy.insert_at(0, {axis.size, 0, axis.b, count});
      axis.b = count;
      count *= axis.size;
    }
  }
  const Scratch scratch(count * sizeof(T));
  for_each_point(copy, 0, count, [&](int64_t, int64_t from, int64_t to) {
    scratch.as<T>()[to] = static_cast<const T*>(b)[from];
  });
  by_dots<T>(dense, a, scratch.as<T>(), out);
}

double dots_of_copy_cost(const Product& product, const VectorShape& vectors) {
  const ProductAxis run = innermost(product.depth);
  if (run.a != 1 || run.b == 1) return kUnable;
  const double copied = output_count(product) / points_in(product.rows) * points_in(product.depth);
  return 150 + 4 * copied + contiguous_dots_cost(product, vectors);
}

const ProductAxis* contiguous_output_axis(const Product& product) {
  for (const ProductAxes* role : {&product.batch, &product.rows}) {
    if (role->empty()) continue;
    const ProductAxis& axis = role->back();
    if (axis.out == 1 && axis.a == 1 && (axis.b == 0 || axis.b == 1)) return &axis;
  }
  return nullptr;
}

template <class T>
void by_runs(const Product& product, const void* a, const void* b, void* out) {
  // Steps far apart are separate streams from memory, of which a core follows only a few.
  constexpr int64_t kFarBytes = 1024;
  const ProductAxis run = *contiguous_output_axis(product);
  const bool is_far = run.size * int64_t{sizeof(T)} >= kFarBytes && point_count(product.depth) > 32;
  Runs runs{{}, product.depth, run, is_far ? 8 : 128};
  for (const ProductAxis& axis : points_of(product)) {
    if (axis.out != 1) runs.points.push_back(axis);
  }
  const MicroKernels<T>& kernels = micro_kernels<T>();
  walk<T>(product, runs, run.b == 0 ? kernels.scale_runs : kernels.multiply_runs, a, b, out);
}

double runs_cost(const Product& product, const VectorShape& vectors) {
  const ProductAxis* run = contiguous_output_axis(product);
  if (!run) return kUnable;
  const double points = output_count(product) / run->size;
  const double per_run = ceil_div(run->size, vectors.lanes);
  const double ragged = run->size % vectors.lanes == 0 ? 0 : 1;
  const double per_step = std::max(points * (per_run + ragged / 2), 4.0);
  return 150 + per_step * points_in(product.depth) + points * (3 * per_run + 4 * ragged + 12);
}

template <class T>
void split_depth(const Product& product, const void* a, const void* b, void* out) {
  ProductAxes axes = product.all();
  // Long parts are cut again, so that threads finish together even if one core is slower.
  constexpr int64_t kLongDepth = 1024, kLongWork = 1 << 22;
  const int64_t most_parts =
      std::min(point_count(product.depth) / kLongDepth, point_count(axes) / kLongWork);
  const int64_t parts = product.threads * std::clamp<int64_t>(most_parts / product.threads, 1, 4);
  const Staging result(axes, kOut);
  // The outermost axis that divides evenly enough, or else the longest.
  int64_t split = axes.ssize() - product.depth.ssize();
  for (int64_t i = split + 1; i < axes.ssize(); ++i) {
    if (axes[split].size % parts == 0 || axes[split].size >= 8 * parts) break;
    if (axes[i].size > axes[split].size) split = i;
  }
  const ProductAxis whole = axes[split];
  const int64_t stride = round_up(result.count, 64 / sizeof(T));
  const Scratch scratch(parts * stride * sizeof(T));
  T* sums = scratch.as<T>();
  parallel_tasks(parts, [&](int64_t part) {
    const int64_t first = whole.size * part / parts;
    ProductAxes own = axes;
    own[split].size = whole.size * (part + 1) / parts - first;
    ContractionPlan(product.dtype, own, /*parallel=*/false)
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

const Method kByElements{elements_cost, by_elements<float>, by_elements<double>};
const Method kByDots{dots_cost, by_dots<float>, by_dots<double>};
const Method kByDotsOfCopy{dots_of_copy_cost, by_dots_of_copy<float>, by_dots_of_copy<double>};
const Method kByRuns{runs_cost, by_runs<float>, by_runs<double>};

void multiply_integers(const Product& product, const void* a, const void* b, void* out) {
  by_elements<uint64_t>(product, a, b, out);
}

void multiply_split_depth(const Product& product, const void* a, const void* b, void* out) {
  (product.dtype == float32 ? split_depth<float> : split_depth<double>)(product, a, b, out);
}

}  // namespace taper::detail::cpu
