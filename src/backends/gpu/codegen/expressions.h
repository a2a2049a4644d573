// The elementwise operations as source, with the meaning that loop_ir/op.h gives them. Each result
// is a new variable.
#pragma once

#include "backends/gpu/codegen/writer.h"
#include "loop_ir/op.h"

namespace taper::detail::codegen {

Term convert(Writer& writer, const Term& x, DType dtype);
Term zero(Writer& writer, DType dtype);
/// `dtype` is the result's.
Term apply(Writer& writer, Op op, std::vector<Term> arguments, DType dtype);
Term combine(Writer& writer, Combine how, const Term& a, const Term& b);

}  // namespace taper::detail::codegen
