// Conveniences over the basic views, and over joining and cutting.
#pragma once

#include "taper/tensor/tensor.h"

namespace taper {

/// The shape that all of these broadcast to.
Shape broadcast_shapes(const std::vector<Shape>& shapes);
/// Views with the shape that all of them broadcast to.
Tensors broadcast_tensors(const Tensors& tensors);
/// Sums the dimensions along which `shape` broadcasts to x's.
Tensor sum_to_size(const Tensor& x, const Shape& shape);
/// A contiguous vector of the elements. Copies if it must.
Tensor ravel(const Tensor& x);
/// Itself, or a vector for a number.
Tensor atleast_1d(const Tensor& x);
/// Itself, or a view as a row.
Tensor atleast_2d(const Tensor& x);
/// Itself, or a view of atleast_2d() with one more dimension last.
Tensor atleast_3d(const Tensor& x);
/// The conjugate of mT().
Tensor adjoint(const Tensor& x);

/// Joins along dimension 1, or along 0 for vectors.
Tensor hstack(const Tensors& tensors);
/// Joins along dimension 0, with vectors as rows.
Tensor vstack(const Tensors& tensors);
/// Joins along dimension 2.
Tensor dstack(const Tensors& tensors);
/// Joins along dimension 1, with vectors as columns.
Tensor column_stack(const Tensors& tensors);

/// This many parts, whose sizes differ by at most one.
Tensors tensor_split(const Tensor& x, int64_t sections, int64_t dim = 0);
/// The parts before, between and after these positions.
Tensors tensor_split(const Tensor& x, const Shape& cuts, int64_t dim = 0);

}  // namespace taper
