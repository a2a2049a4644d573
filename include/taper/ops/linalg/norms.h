// Norms, distances and products of vectors. Where a norm is zero, so is its gradient.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// Which norm: a number, "fro" (Frobenius) or "nuc" (the sum of the singular values).
struct NormOrder {
  template <class T>
  requires std::is_arithmetic_v<T> NormOrder(T p) : p(static_cast<double>(p)) {}
  NormOrder(const char* name) : name(name) {}
  NormOrder(std::string name) : name(std::move(name)) {}

  /// The number, if there is no name.
  double p = 2;
  /// The name, if it has one.
  std::optional<std::string> name;
};

/// The vector p-norm over `dims`, or the nuclear norm over two of them.
Tensor norm(const Tensor& x, const NormOrder& p = 2, const Dims& dims = {}, bool keepdim = false,
            std::optional<DType> dtype = {});
/// The p-norm of a - b.
Tensor dist(const Tensor& a, const Tensor& b, double p = 2);
/// The distance from each row of `a` to each row of `b`. Many Euclidean ones come from a product.
Tensor cdist(const Tensor& a, const Tensor& b, double p = 2,
             const std::string& compute_mode = "use_mm_for_euclid_dist_if_necessary");
/// The distances between rows i < j of a matrix, in row-major order.
Tensor pdist(const Tensor& x, double p = 2);
/// Scales down each slice along `dim` whose p-norm exceeds `maxnorm`.
Tensor renorm(const Tensor& x, double p, int64_t dim, double maxnorm);
/// As linalg::cross, by default along the first dimension of size 3.
Tensor cross(const Tensor& a, const Tensor& b, std::optional<int64_t> dim = {});

namespace linalg {

/// sum(|x|^ord)^(1/ord). Order 0 counts nonzeros, and the infinite orders give the extreme |x|.
Tensor vector_norm(const Tensor& x, double ord = 2, const Dims& dims = {}, bool keepdim = false,
                   std::optional<DType> dtype = {});
/// The norm "fro", "nuc", or of order 1, 2, infinity or their negatives, over two dimensions.
Tensor matrix_norm(const Tensor& a, const NormOrder& ord = "fro", const Dims& dims = {-2, -1},
                   bool keepdim = false, std::optional<DType> dtype = {});
/// A vector norm over one dimension or a matrix norm over two. By default, the 2-norm of
/// everything.
Tensor norm(const Tensor& a, const std::optional<NormOrder>& ord = {}, const Dims& dims = {},
            bool keepdim = false, std::optional<DType> dtype = {});
/// The cross product of 3-vectors along `dim`.
Tensor cross(const Tensor& a, const Tensor& b, int64_t dim = -1);
/// The sum of conj(a) * b along `dim`.
Tensor vecdot(const Tensor& a, const Tensor& b, int64_t dim = -1);

}  // namespace linalg
}  // namespace taper
