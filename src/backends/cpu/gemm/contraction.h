// Products on raw memory.
//
// A plan sorts the loops of a product into batch, rows, columns and depth (axes.h), and picks the
// method that it expects to be fastest (methods.h). Methods cut the work into cache-sized blocks
// for the SIMD loops (micro_kernels.h), which find their elements through tables of offsets. So any
// strides work, overlapping ones included, which is what makes a convolution a product.
#pragma once

#include "backends/cpu/gemm/axes.h"
#include "primitives/contract.h"

namespace taper::detail::cpu {

/// The loops over the axes that have labels.
ProductAxes product_axes(const prim::Contraction& labels, const Layout& a, const Layout& b,
                         const Layout& out);

class ContractionPlan {
 public:
  /// Uses the layouts' shapes, strides and dtype. Their offsets belong in the pointers.
  ContractionPlan(const prim::Contraction& labels, const Layout& a, const Layout& b,
                  const Layout& out);
  /// With `parallel` false it stays on the calling thread.
  ContractionPlan(DType dtype, const ProductAxes& axes, bool parallel = true);

  /// Overwrites the output, which must overlap neither itself nor an input. The pointers are to
  /// the elements at index zero. Several threads may run one plan at once.
  void run(const void* a, const void* b, void* out) const {
    swapped_ ? method_(product_, b, a, out) : method_(product_, a, b, out);
  }

 private:
  void choose_method(bool parallel);

  Product product_;
  void (*method_)(const Product&, const void* a, const void* b, void* out) = nullptr;
  bool swapped_ = false;
};

}  // namespace taper::detail::cpu
