// The discrete Fourier transform along one axis.
#pragma once

#include "primitives/families.h"

namespace taper::detail::prim {

struct Fourier {
  /// A real signal of length n has a spectrum of n / 2 + 1 terms; the others are their conjugates.
  enum Kind : uint8_t { kComplex, kFromReal, kToReal };

  Kind kind = kComplex;
  /// Whether the exponent is positive.
  bool inverse = false;
  /// How many times the result is divided by the square root of the length.
  int64_t roots = 0;
  int64_t axis = 0;
  Size length;

  Size input_size() const { return kind == kToReal ? length / 2 + 1 : length; }
  Size output_size() const { return kind == kFromReal ? length / 2 + 1 : length; }
  void fields(FieldVisitor& visit) {
    static constexpr const char* kKinds[] = {"complex", "from_real", "to_real"};
    visit("axis", axis), visit("length", length), visit.choice("kind", kind, kKinds);
    visit("inverse", inverse), visit("roots", roots);
  }
};

/// The input has single or double precision. The output is contiguous.
extern const Primitive& kFft;

Value fft(const Value& x, const Fourier& fourier);

}  // namespace taper::detail::prim
