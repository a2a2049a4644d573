// Elementwise functions and samplers that need a scalar kernel. They are computed in float64.
#pragma once

#include "primitives/families.h"

namespace taper::detail::prim {

/// Each function comes with an order n, which makes the set closed under differentiation.
enum class Special : uint8_t {
  // One operand.
  kLog2,
  kLog10,
  kLogGamma,  // The n-th derivative.
  kErfinv,
  kNdtri,
  kErfcx,  // The n-th derivative.
  kAiry,   // Ai, or for n = 1 its derivative.
  kBesselJ,
  kBesselY,
  kBesselI,
  kScaledBesselI,  // exp(-|x|) I(x).
  kScaledBesselK,  // exp(x) K(x).
  // Two operands. These are the n-th derivative in the first.
  kZeta,
  kLowerGamma,
  kUpperGamma,
  kChebyshevT,  // For the polynomials, the second operand is the degree.
  kChebyshevU,
  kChebyshevV,
  kChebyshevW,
  kHermiteH,
  kHermiteHe,
  kLaguerre,
  kLegendre,
  kGcd,  // On integers.
};

/// The highest order of the functions with two operands.
inline constexpr int kMaxSpecialOrder = 15;

struct SpecialAttrs {
  Special function;
  int64_t order;
  void fields(FieldVisitor& visit);
};

/// The primitive "special".
Value special(Special function, int64_t order, const Value& x, const Value& y = {});

enum class Sampler : uint8_t {
  kGamma,     // Of shape a, and no smaller than b.
  kPoisson,   // Of rate a.
  kBinomial,  // Of a trials with probability b.
};

struct SampleAttrs {
  Sampler sampler;
  void fields(FieldVisitor& visit) {
    static constexpr const char* kNames[] = {"gamma", "poisson", "binomial"};
    visit.choice("sampler", sampler, kNames);
  }
};

/// The primitive "sample". Each element is a function of its random
/// int64 seed and its parameters, and is NaN if those are invalid. It has no derivative.
Value sample(Sampler sampler, const Value& seeds, const Value& a, const Value& b);

}  // namespace taper::detail::prim
