// GEMMs on raw memory.
//
// A plan sorts the loops of a GEMM into batch, rows, columns and K (axes.h), and picks the
// method that it expects to be fastest (methods.h). Methods cut the work into cache-sized blocks
// for the SIMD loops (micro_kernels.h), which find their elements through tables of offsets. So any
// strides work, overlapping ones included, which is what makes a convolution a GEMM.
#pragma once

#include "backends/cpu/gemm/axes.h"
#include "primitives/contract.h"

namespace taper::detail::cpu {

/// The loops over the axes that have labels.
GemmAxes gemm_axes(const prim::Contraction& labels, const Layout& a, const Layout& b,
                   const Layout& out);

class ContractionPlan {
 public:
  /// Uses the layouts' shapes, strides and dtype. Their offsets belong in the pointers.
  ContractionPlan(const prim::Contraction& labels, const Layout& a, const Layout& b,
                  const Layout& out);
  /// With `parallel` false it stays on the calling thread.
  ContractionPlan(DType dtype, const GemmAxes& axes, bool parallel = true);

  /// Overwrites the output, which must overlap neither itself nor an input. The pointers are to
  /// the elements at index zero. Several threads may run one plan at once.
  void run(const void* a, const void* b, void* out) const {
    swapped_ ? method_(gemm_, b, a, out) : method_(gemm_, a, b, out);
  }

 private:
  void choose_method(bool parallel);

  Gemm gemm_;
  void (*method_)(const Gemm&, const void* a, const void* b, void* out) = nullptr;
  bool swapped_ = false;
};

}  // namespace taper::detail::cpu
