#include "taper/ops/linalg/products.h"

#include "core/operator_name.h"
#include "core/size_broadcast.h"
#include "ops/common.h"
#include "primitives/contract.h"
#include "primitives/reduce.h"
#include "taper/tensor/modes.h"

namespace taper {

using namespace detail;

namespace {

void check_ranks(const Tensor& a, int64_t a_rank, const Tensor& b, int64_t b_rank, const char* op) {
  if (a.dim() != a_rank || b.dim() != b_rank) {
    fail(op, "needs a ", a_rank, "-d and a ", b_rank, "-d tensor, got the shapes ", a.shape(),
         " and ", b.shape());
  }
}

Tensor product(const Tensor& a, const Tensor& b, const prim::Contraction& labels, const char* op) {
  check_ranks(a, labels.left.ssize(), b, labels.right.ssize(), op);
  for (int64_t axis = 0; axis < a.dim(); ++axis) {
    const int64_t other = labels.right.index_of(labels.left[axis]);
    if (other >= 0 && !require_equal(a.shape()[axis], b.shape()[other], op)) {
      fail(op, "the shapes ", a.shape(), " and ", b.shape(), " cannot be multiplied: the sizes ",
           a.shape()[axis], " and ", b.shape()[other], " must match");
    }
  }
  return wrap(prim::contract(value_of(autocast_lower(a)), value_of(autocast_lower(b)), labels));
}

Tensor scaled(const Tensor& x, const Scalar& factor, const char* op) {
  if (factor.equals(1)) return x;
  if (!factor.fits(x.dtype()) && !is_half(x.dtype())) {
    fail(op, "cannot scale a tensor of ", x.dtype(), " by ", factor);
  }
  return wrap(value_of(x) * prim::constant(factor, value_of(x)));
}

Tensor add_scaled(const Tensor& x, const Tensor& term, const Scalar& beta, const Scalar& alpha,
                  const char* op) {
  if (!is_expandable_to(x.shape(), term.shape(), op)) {
    fail(op, "cannot broadcast an input of shape ", x.shape(), " to the product's shape ",
         term.shape());
  }
  if (x.dtype() != term.dtype())
    fail(op, "needs operands of the same dtype, got ", x.dtype(), " and ", term.dtype());
  if (!beta.equals(0)) return scaled(term, alpha, op) + scaled(x, beta, op);
  if (!x.requires_grad()) return scaled(term, alpha, op);
  return where(full({}, false, {.device = x.device()}), x, scaled(term, alpha, op));
}

// The product may be too large for float16 before it is scaled.
template <class Multiply>
Tensor add_product(const Tensor& input, const Tensor& a, const Tensor& b, const Multiply& multiply,
                   const Scalar& beta, const Scalar& alpha, const char* op) {
  const Tensor x = autocast_lower(input);
  if (x.dtype() != float16 || alpha.equals(1))
    return add_scaled(x, multiply(a, b), beta, alpha, op);
  const Tensor u = autocast_lower(a), v = autocast_lower(b);
  if (u.dtype() != float16 || v.dtype() != float16)
    return add_scaled(x, multiply(u, v), beta, alpha, op);
  const Autocast off(x.device(), float16, false);
  return add_scaled(x.to(float32), multiply(u.to(float32), v.to(float32)), beta, alpha, op)
      .to(float16);
}

}  // namespace

Tensor mm(const Tensor& a, const Tensor& b) {
  return product(a, b, {{0, 1}, {1, 2}, {0, 2}}, "mm");
}
Tensor bmm(const Tensor& a, const Tensor& b) {
  return product(a, b, {{0, 1, 2}, {0, 2, 3}, {0, 1, 3}}, "bmm");
}
Tensor mv(const Tensor& matrix, const Tensor& vector) {
  return product(matrix, vector, {{0, 1}, {1}, {0}}, "mv");
}
Tensor dot(const Tensor& a, const Tensor& b) { return product(a, b, {{0}, {0}, {}}, "dot"); }
Tensor vdot(const Tensor& a, const Tensor& b) {
  return dot(is_complex(a.dtype()) ? wrap(prim::conj(value_of(a))) : a, b);
}

Tensor outer(const Tensor& a, const Tensor& b) {
  check_ranks(a, 1, b, 1, "outer");
  return a.unsqueeze(1) * b;
}

Tensor inner(const Tensor& a, const Tensor& b) {
  if (a.dim() == 0 || b.dim() == 0) return a * b;
  if (!require_equal(a.size(-1), b.size(-1), "inner")) {
    fail("inner", "needs last dimensions of the same size, got the shapes ", a.shape(), " and ",
         b.shape());
  }
  return tensordot(a, b, {-1}, {-1});
}

Tensor kron(const Tensor& a, const Tensor& b) {
  Shape blocks;
  Shape within;
  Shape shape;
  for (int64_t axis = -std::max(a.dim(), b.dim()); axis < 0; ++axis) {
    const auto size = [&](const Tensor& x) { return -axis <= x.dim() ? x.size(axis) : Size(1); };
    blocks.append(Shape{size(a), 1});
    within.append(Shape{1, size(b)});
    shape.push_back(size(a) * size(b));
  }
  return wrap(prim::reshape(value_of(a.reshape(blocks) * b.reshape(within)), shape));
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Ints& a_dims, const Ints& b_dims) {
  if (a_dims.size() != b_dims.size() || a_dims.ssize() > std::min(a.dim(), b.dim())) {
    fail("tensordot", "cannot pair the dimensions ", a_dims, " of ", a.shape(), " with ", b_dims,
         " of ", b.shape());
  }
  const Ints a_axes = wrap_dims(a_dims, a.dim(), "tensordot");
  const Ints b_axes = wrap_dims(b_dims, b.dim(), "tensordot");
  prim::Contraction labels{range(0, a.dim()), range(a.dim(), a.dim() + b.dim()), {}};
  Tensor left = a;
  Tensor right = b;
  for (std::size_t i = 0; i < a_axes.size(); ++i) {
    labels.right[b_axes[i]] = a_axes[i];
    Shape a_shape = left.shape();
    Shape b_shape = right.shape();
    Size &a_size = a_shape[a_axes[i]], &b_size = b_shape[b_axes[i]];
    if (may_broadcast(a_size, b_size) || may_broadcast(b_size, a_size)) {
      a_size = b_size = broadcast_shapes({a_size}, {b_size}, "tensordot")[0];
      left = left.expand(a_shape);
      right = right.expand(b_shape);
    }
    // A size of 1 broadcasts, so the other side is just summed.
    if (left.size(a_axes[i]).is(1) == right.size(b_axes[i]).is(1)) continue;
    left = sum(left, a_axes[i], true, a.dtype());
    right = sum(right, b_axes[i], true, b.dtype());
  }
  for (int64_t label = 0; label < a.dim() + b.dim(); ++label) {
    if (labels.left.contains(label) != labels.right.contains(label)) labels.out.push_back(label);
  }
  return product(left, right, labels, "tensordot");
}

Tensor tensordot(const Tensor& a, const Tensor& b, int64_t count) {
  if (count < 0 || count > std::min(a.dim(), b.dim())) {
    fail("tensordot", "cannot pair ", count, " dimensions of the shapes ", a.shape(), " and ",
         b.shape());
  }
  return tensordot(a, b, range(-count, 0), range(0, count));
}

Tensor addmm(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& beta,
             const Scalar& alpha) {
  const OperatorName naming("addmm");
  return add_product(x, a, b, taper::mm, beta, alpha, "addmm");
}

Tensor addmv(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& beta,
             const Scalar& alpha) {
  return add_product(x, a, b, taper::mv, beta, alpha, "addmv");
}

Tensor addr(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& beta,
            const Scalar& alpha) {
  const DType dtype = result_type({x, a, b});
  const DType wide = compute_dtype(dtype);
  return add_scaled(x.to(wide), outer(a.to(wide), b.to(wide)), beta, alpha, "addr").to(dtype);
}

Tensor baddbmm(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& beta,
               const Scalar& alpha) {
  return add_product(x, a, b, taper::bmm, beta, alpha, "baddbmm");
}

Tensor addbmm(const Tensor& x, const Tensor& a, const Tensor& b, const Scalar& beta,
              const Scalar& alpha) {
  const auto multiply = [](const Tensor& u, const Tensor& v) {
    return product(u, v, {{0, 1, 2}, {0, 2, 3}, {1, 3}}, "addbmm");
  };
  return add_product(x, a, b, multiply, beta, alpha, "addbmm");
}

}  // namespace taper
