#include "backends/cpu/gemm/contraction.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/gemm/methods.h"
#include "backends/cpu/gemm/micro_kernels.h"
#include "backends/cpu/runtime/parallel.h"
#include "backends/cpu/runtime/registry.h"

namespace taper::detail::cpu {
namespace {

constexpr double kNotWorthChoosing = 350;
// Less than this does not repay handing work to another core and fetching its results.
constexpr double kCyclesPerThread = 12000;

template <class T>
VectorShape vector_shape() {
  const MicroKernels<T>& kernels = micro_kernels<T>();
  return {kernels.lanes, kernels.tile_width, 0.08 * sizeof(T)};
}

// Whether threads would do better to share the sums than the outputs.
bool is_mostly_k(const Gemm& gemm) {
  const int64_t threads = gemm.threads;
  if (threads == 1) return false;
  const int64_t batch = point_count(gemm.batch);
  const int64_t k_dim = point_count(gemm.k_dim);
  if (batch % threads == 0 || batch >= 4 * threads) return false;
  const int64_t rows = point_count(gemm.rows);
  const int64_t columns = point_count(gemm.columns);
  // A vector times a matrix: each thread then reads whole rows.
  if (columns == 1 && innermost(gemm.rows).a == 1) return k_dim >= 128 * threads;
  return k_dim >= 256 * threads && k_dim >= 4 * std::max(rows, columns) &&
         std::min(rows, columns) < 128 * threads;
}

void write_zeros(const Gemm& gemm, const void*, const void*, void* out) {
  const GemmAxes kept = gemm.kept();
  const int64_t bytes = itemsize(gemm.dtype);
  for_each_point(kept, 0, point_count(kept), [&](int64_t, int64_t, int64_t offset) {
    std::memset(static_cast<char*>(out) + offset * bytes, 0, bytes);
  });
}

void contract(const KernelCall& call) {
  const Value& a = call.inputs[0];
  const Value& b = call.inputs[1];
  const Value& out = call.outputs[0];
  ContractionPlan(call.attrs.as<prim::Contraction>(), a.layout(), b.layout(), out.layout())
      .run(a.bytes(), b.bytes(), out.bytes());
}

const KernelRegistration registration{{"contract", contract}};

}  // namespace

GemmAxes gemm_axes(const prim::Contraction& labels, const Layout& a, const Layout& b,
                   const Layout& out) {
  const auto stride = [](const Ints& list, const Layout& layout, int64_t label) {
    const int64_t axis = list.index_of(label);
    return axis < 0 ? 0 : plain(layout.strides)[axis];
  };
  GemmAxes axes;
  for (std::size_t i = 0; i < labels.out.size(); ++i) {
    const int64_t label = labels.out[i];
    const int64_t size = plain(out.shape)[i];
    axes.push_back({size, stride(labels.left, a, label), stride(labels.right, b, label),
                    size == 0 ? 1 : plain(out.strides)[i]});
  }
  for (std::size_t i = 0; i < labels.left.size(); ++i) {
    const int64_t label = labels.left[i];
    if (labels.out.contains(label)) continue;
    axes.push_back({plain(a.shape)[i], plain(a.strides)[i], stride(labels.right, b, label), 0});
  }
  return axes;
}

ContractionPlan::ContractionPlan(const prim::Contraction& labels, const Layout& a, const Layout& b,
                                 const Layout& out)
    : ContractionPlan(out.dtype, gemm_axes(labels, a, b, out)) {}

ContractionPlan::ContractionPlan(DType dtype, const GemmAxes& axes, bool parallel) {
  gemm_.dtype = dtype;
  bool is_empty = false;
  for (const GemmAxis& axis : axes) {
    if (axis.size == 1) continue;
    is_empty = is_empty || axis.size == 0;
    GemmAxes& role = axis.out == 0 ? gemm_.k_dim
                     : axis.b == 0 ? gemm_.rows
                     : axis.a == 0 ? gemm_.columns
                                   : gemm_.batch;
    role.push_back(axis);
  }
  if (is_empty) {
    method_ = write_zeros;
    return;
  }
  for (GemmAxes* role : {&gemm_.batch, &gemm_.rows, &gemm_.columns, &gemm_.k_dim}) {
    if (role->size() > 1) simplify(*role);
  }
  choose_method(parallel);
}

void ContractionPlan::choose_method(bool parallel) {
  const DType dtype = gemm_.dtype;
  const bool is_real = dtype == float32 || dtype == float64;
  const VectorShape vectors = dtype == float64 ? vector_shape<double>() : vector_shape<float>();
  const Method* best = &kScalarGemm;
  double cycles = best->cost(gemm_, vectors);
  if (is_real && cycles > kNotWorthChoosing) {
    Gemm swapped = gemm_;
    swapped.swap_operands();
    for (const Method* method :
         {&kBlockedGemm, &kDotGemv, &kPackedDotGemv, &kAxpyGemv, &kBatchedGemm}) {
      for (const Gemm* gemm : {&gemm_, &swapped}) {
        const double cost = method->cost(*gemm, vectors);
        // An estimate is too rough to leave the operands' own order for a small gain.
        if (cost >= cycles * (gemm == &swapped && best == method ? 0.97 : 1)) continue;
        cycles = cost;
        best = method;
        swapped_ = gemm == &swapped;
      }
    }
    if (swapped_) gemm_ = std::move(swapped);
  }
  if (parallel && cycles >= 2 * kCyclesPerThread) {
    gemm_.threads =
        static_cast<int64_t>(std::min<double>(get_num_threads(), cycles / kCyclesPerThread));
  }
  if (!is_real) {
    method_ = dtype == int64 ? multiply_integers : multiply_converted;
  } else if (is_mostly_k(gemm_)) {
    method_ = multiply_split_k;
  } else {
    method_ = dtype == float32 ? best->for_float32 : best->for_float64;
  }
}

}  // namespace taper::detail::cpu
