// What most files of composites include.
#pragma once

#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "taper/ops/arithmetic.h"
#include "taper/ops/factories.h"
#include "taper/ops/math/elementary.h"
#include "taper/ops/reduce/reductions.h"
#include "taper/ops/shape/joining.h"
#include "taper/ops/shape/views.h"
#include "tensor/access.h"

namespace taper::detail {

/// The axes that a reduction over `dims` removes: all of them if `dims` is empty, and none of a 0-d
/// tensor's. They are in rising order.
Ints reduced_axes(const Tensor& x, const Dims& dims, Piece op);
/// How many elements go into each result of a reduction over these axes.
Size reduced_count(const Tensor& x, const Ints& axes);
/// The type that a factory makes.
Type type_from(const Shape& shape, const Options& options, DType fallback = get_default_dtype());
/// Fills what the options leave open from `like`.
Options options_like(const Tensor& like, Options options);

}  // namespace taper::detail
