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
bool is_mostly_depth(const Product& product) {
  const int64_t threads = product.threads;
  if (threads == 1) return false;
  const int64_t batch = point_count(product.batch);
  const int64_t depth = point_count(product.depth);
  if (batch % threads == 0 || batch >= 4 * threads) return false;
  const int64_t rows = point_count(product.rows);
  const int64_t columns = point_count(product.columns);
  // A vector times a matrix: each thread then reads whole rows.
  if (columns == 1 && innermost(product.rows).a == 1) return depth >= 128 * threads;
  return depth >= 256 * threads && depth >= 4 * std::max(rows, columns) &&
         std::min(rows, columns) < 128 * threads;
}

void write_zeros(const Product& product, const void*, const void*, void* out) {
  const ProductAxes kept = product.kept();
  const int64_t bytes = itemsize(product.dtype);
  for_each_point(kept, 0, point_count(kept), [&](int64_t, int64_t, int64_t offset) {
    std::memset(static_cast<char*>(out) + offset * bytes, 0, bytes);
  });
}

void contract(const KernelCall& call) {
  const Value& a = call.inputs[0];
  const Value& b = call.inputs[1];
  const Value& out = call.outputs[0];
  ContractionPlan(prim::Contraction::from_attrs(call.attrs), a.layout(), b.layout(), out.layout())
      .run(a.bytes(), b.bytes(), out.bytes());
}

const KernelRegistration registration{{"contract", contract}};

}  // namespace

ProductAxes product_axes(const prim::Contraction& labels, const Layout& a, const Layout& b,
                         const Layout& out) {
  const auto stride = [](const Ints& list, const Layout& layout, int64_t label) {
    const int64_t axis = list.index_of(label);
    return axis < 0 ? 0 : plain(layout.strides)[axis];
  };
  ProductAxes axes;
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
    : ContractionPlan(out.dtype, product_axes(labels, a, b, out)) {}

ContractionPlan::ContractionPlan(DType dtype, const ProductAxes& axes, bool parallel) {
  product_.dtype = dtype;
  bool is_empty = false;
  for (const ProductAxis& axis : axes) {
    if (axis.size == 1) continue;
    is_empty = is_empty || axis.size == 0;
    ProductAxes& role = axis.out == 0 ? product_.depth
                        : axis.b == 0 ? product_.rows
                        : axis.a == 0 ? product_.columns
                                      : product_.batch;
    role.push_back(axis);
  }
  if (is_empty) {
    method_ = write_zeros;
    return;
  }
  for (ProductAxes* role : {&product_.batch, &product_.rows, &product_.columns, &product_.depth}) {
    if (role->size() > 1) simplify(*role);
  }
  choose_method(parallel);
}

void ContractionPlan::choose_method(bool parallel) {
  const DType dtype = product_.dtype;
  const bool is_real = dtype == float32 || dtype == float64;
  const VectorShape vectors = dtype == float64 ? vector_shape<double>() : vector_shape<float>();
  const Method* best = &kByElements;
  double cycles = best->cost(product_, vectors);
  if (is_real && cycles > kNotWorthChoosing) {
    Product swapped = product_;
    swapped.swap_operands();
    for (const Method* method : {&kByBlocks, &kByDots, &kByDotsOfCopy, &kByRuns, &kAcrossBatch}) {
      for (const Product* product : {&product_, &swapped}) {
        const double cost = method->cost(*product, vectors);
        // An estimate is too rough to leave the operands' own order for a small gain.
        if (cost >= cycles * (product == &swapped && best == method ? 0.97 : 1)) continue;
        cycles = cost;
        best = method;
        swapped_ = product == &swapped;
      }
    }
    if (swapped_) product_ = std::move(swapped);
  }
  if (parallel && cycles >= 2 * kCyclesPerThread) {
    product_.threads =
        static_cast<int64_t>(std::min<double>(get_num_threads(), cycles / kCyclesPerThread));
  }
  if (!is_real) {
    method_ = dtype == int64 ? multiply_integers : multiply_converted;
  } else if (is_mostly_depth(product_)) {
    method_ = multiply_split_depth;
  } else {
    method_ = dtype == float32 ? best->for_float32 : best->for_float64;
  }
}

}  // namespace taper::detail::cpu
