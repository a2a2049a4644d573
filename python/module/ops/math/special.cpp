#include "taper/ops/math/special.h"

#include "binding/bind.h"

namespace taper::python {
namespace {

const Bindings bindings([] {
  const char* const pair = "input, other";
  const char* const polynomial = "input|x, n";
  def("gcd", pair, taper::gcd, kInPlace);
  def("lcm", pair, taper::lcm, kInPlace);
  def("lgamma special.gammaln", "input", taper::lgamma, kInPlace);
  def("digamma special.digamma special.psi", "input", taper::digamma, kInPlace);
  def("polygamma special.polygamma", "n, input", taper::polygamma);
  def(
      "Tensor.polygamma", "input, n", [](const Tensor& x, int64_t n) { return polygamma(n, x); },
      kInPlace);
  def("mvlgamma special.multigammaln", "input, p", taper::mvlgamma, kInPlace);
  def("igamma special.gammainc", pair, taper::igamma, kInPlace);
  def("igammac special.gammaincc", pair, taper::igammac, kInPlace);
  def("erfinv special.erfinv", "input", taper::erfinv, kInPlace);
  def("i0 special.i0 special.modified_bessel_i0", "input", taper::i0, kInPlace);
  def("special.i1 special.modified_bessel_i1", "input", special::i1);
  def("special.xlog1py", pair, special::xlog1py);
  def("special.zeta", pair, special::zeta);
  def("special.entr", "input|x", special::entr);
  def("special.erfcx", "input|x", special::erfcx);
  def("special.ndtr", "input|x", special::ndtr);
  def("special.log_ndtr", "input|x", special::log_ndtr);
  def("special.ndtri", "input|x", special::ndtri);
  def("special.i0e", "input|x", special::i0e);
  def("special.i1e", "input|x", special::i1e);
  def("special.bessel_j0", "input|x", special::bessel_j0);
  def("special.bessel_j1", "input|x", special::bessel_j1);
  def("special.bessel_y0", "input|x", special::bessel_y0);
  def("special.bessel_y1", "input|x", special::bessel_y1);
  def("special.modified_bessel_k0", "input|x", special::modified_bessel_k0);
  def("special.modified_bessel_k1", "input|x", special::modified_bessel_k1);
  def("special.scaled_modified_bessel_k0", "input|x", special::scaled_modified_bessel_k0);
  def("special.scaled_modified_bessel_k1", "input|x", special::scaled_modified_bessel_k1);
  def("special.spherical_bessel_j0", "input|x", special::spherical_bessel_j0);
  def("special.airy_ai", "input|x", special::airy_ai);
  def("special.chebyshev_polynomial_t", polynomial, special::chebyshev_polynomial_t);
  def("special.chebyshev_polynomial_u", polynomial, special::chebyshev_polynomial_u);
  def("special.chebyshev_polynomial_v", polynomial, special::chebyshev_polynomial_v);
  def("special.chebyshev_polynomial_w", polynomial, special::chebyshev_polynomial_w);
  def("special.hermite_polynomial_h", polynomial, special::hermite_polynomial_h);
  def("special.hermite_polynomial_he", polynomial, special::hermite_polynomial_he);
  def("special.laguerre_polynomial_l", polynomial, special::laguerre_polynomial_l);
  def("special.legendre_polynomial_p", polynomial, special::legendre_polynomial_p);
  def("special.shifted_chebyshev_polynomial_t", polynomial,
      special::shifted_chebyshev_polynomial_t);
  def("special.shifted_chebyshev_polynomial_u", polynomial,
      special::shifted_chebyshev_polynomial_u);
  def("special.shifted_chebyshev_polynomial_v", polynomial,
      special::shifted_chebyshev_polynomial_v);
  def("special.shifted_chebyshev_polynomial_w", polynomial,
      special::shifted_chebyshev_polynomial_w);
});

}  // namespace
}  // namespace taper::python
