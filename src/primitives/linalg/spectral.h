// Eigenvalues and singular values.
//
// The values have first derivatives everywhere. The vectors' derivatives divide by gaps between
// values. A gap that is only rounding error counts as zero, so that the result is not finite rather
// than noise. Complex vectors have an arbitrary phase, and a vjp that depends on it raises.
#pragma once

#include "primitives/linalg/matrix.h"

namespace taper::detail::prim {

/// Which vectors are among the outputs.
enum class Vectors : uint8_t { kNone, kReduced, kFull };

struct SpectrumAttrs {
  Vectors vectors;
  void fields(FieldVisitor& visit) {
    static constexpr const char* kNames[] = {"none", "reduced", "full"};
    visit.choice("vectors", vectors, kNames);
  }
};

/// (a) -> status, rising values, vectors. It reads the lower triangle, and its derivative is along
/// Hermitian directions.
extern const Primitive& kEigh;
/// (a) -> status, falling values, U, V^H.
extern const Primitive& kSvd;
/// (a) -> status, complex values, complex vectors of length 1.
extern const Primitive& kEig;

/// Applies one of the three, checks the status and returns the other outputs.
Values decompose(const Primitive& primitive, const Value& a, Vectors vectors);

}  // namespace taper::detail::prim
