// Fourier transforms by KISS FFT, always in double precision. Lengths with a large prime factor
// become a convolution (Bluestein), and a real signal of even length a complex one of half of it.
#include "primitives/fourier.h"

#include <algorithm>
#include <bit>
#include <kissfft/kissfft.hh>
#include <list>
#include <numbers>

#include "backends/cpu/nest.h"
#include "backends/cpu/parallel.h"

namespace taper::detail::cpu {
namespace {

using Complex = std::complex<double>;
using prim::Fourier;

// exp(-i pi k / n).
Complex half_turns(int64_t k, int64_t n) {
  return std::polar(1.0, -std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
}

// A butterfly costs its radix for each element. Beyond this one, three longer transforms are
// cheaper.
bool has_large_factor(int64_t n) {
  for (int64_t radix = 2; radix <= 31; ++radix) {
    while (n % radix == 0) n /= radix;
  }
  return n > 1;
}

// The forward transform of one length, with its work space.
class Plan {
 public:
  explicit Plan(int64_t length)
      : length(length),
        in(length),
        out(length + 1),
        padded_(has_large_factor(length) ? std::bit_ceil<uint64_t>(2 * length - 1) : 0),
        kiss_(padded_ ? padded_ : length, false) {
    if (padded_ == 0) return;
    for (auto* buffer : {&filter_, &signal_, &spectrum_}) buffer->resize(padded_);
    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k++ + 1) % (2 * length)) {
      chirp_.push_back(half_turns(square, length));
      signal_[k] = signal_[(padded_ - k) % padded_] =
          std::conj(chirp_[k]) / static_cast<double>(padded_);
    }
    kiss_.transform(signal_.data(), filter_.data());
  }

  /// From `in` to `out`.
  void run() {
    if (length == 1) {
      out[0] = in[0];
      return;
    }
    if (padded_ == 0) return kiss_.transform(in.data(), out.data());
    for (int64_t k = 0; k < padded_; ++k) signal_[k] = k < length ? in[k] * chirp_[k] : 0;
    kiss_.transform(signal_.data(), spectrum_.data());
    for (int64_t k = 0; k < padded_; ++k) signal_[k] = std::conj(spectrum_[k] * filter_[k]);
    kiss_.transform(signal_.data(), spectrum_.data());
    for (int64_t k = 0; k < length; ++k) out[k] = std::conj(spectrum_[k]) * chirp_[k];
  }
  /// -i exp(-i pi k / length), which joins the spectra of the even and the odd samples.
  const std::vector<Complex>& joints() {
    for (int64_t k = std::ssize(joints_); k <= length; ++k)
      joints_.push_back(half_turns(k, length) * Complex(0, -1));
    return joints_;
  }

  const int64_t length;
  std::vector<Complex> in, out;

 private:
  int64_t padded_;
  kissfft<double> kiss_;
  std::vector<Complex> chirp_, filter_, signal_, spectrum_, joints_;
};

// Each thread keeps its most recent plans, as long as they are few and short.
Plan& plan_for(int64_t length) {
  thread_local std::list<Plan> plans;
  const auto found = std::find_if(plans.begin(), plans.end(),
                                  [&](const Plan& plan) { return plan.length == length; });
  if (found != plans.end()) {
    plans.splice(plans.begin(), plans, found);
  } else {
    plans.remove_if([total = length](const Plan& plan) mutable {
      return (total += plan.length + 50'000) > 1 << 20;
    });
    plans.emplace_front(length);
  }
  return plans.front();
}

template <class T>
struct Line {
  char* data;
  int64_t step;
  T& operator[](int64_t i) const { return *reinterpret_cast<T*>(data + i * step); }
};

// The inverse transform is the forward one between two conjugations.
template <class Real>
class LineTransform {
 public:
  using Term = std::complex<Real>;

  LineTransform(const Fourier& fourier, int64_t n)
      : n_(n),
        halved_(fourier.kind != Fourier::kComplex && n % 2 == 0),
        plan_(plan_for(halved_ ? n / 2 : n)),
        sign_(fourier.inverse ? -1 : 1),
        scale_(std::pow(n, -0.5 * fourier.roots)) {}

  void complex(Line<Term> from, Line<Term> to) {
    for (int64_t k = 0; k < n_; ++k) plan_.in[k] = load(from[k]);
    plan_.run();
    for (int64_t k = 0; k < n_; ++k) to[k] = stored(plan_.out[k]);
  }
  void from_real(Line<Real> from, Line<Term> to) {
    const int64_t half = n_ / 2;
    for (int64_t k = 0; k < plan_.length; ++k)
      plan_.in[k] = halved_ ? Complex(from[2 * k], from[2 * k + 1]) : from[k];
    plan_.run();
    if (halved_) {
      const Complex* joints = plan_.joints().data();
      plan_.out[half] = plan_.out[0];
      for (int64_t k = 0; k <= half; ++k) {
        const Complex mirror = std::conj(plan_.out[half - k]);
        to[k] = stored(0.5 * (plan_.out[k] + mirror + joints[k] * (plan_.out[k] - mirror)));
      }
      to[half].imag(0);
    } else {
      for (int64_t k = 0; k <= half; ++k) to[k] = stored(plan_.out[k]);
    }
    to[0].imag(0);
  }
  void to_real(Line<Term> from, Line<Real> to) {
    const auto term = [&](int64_t k) {
      return k == 0 || 2 * k == n_ ? from[k].real() : load(from[k]);
    };
    if (!halved_) {
      for (int64_t k = 0; k < n_; ++k) plan_.in[k] = 2 * k < n_ ? term(k) : std::conj(term(n_ - k));
      plan_.run();
      for (int64_t k = 0; k < n_; ++k) to[k] = static_cast<Real>(plan_.out[k].real() * scale_);
      return;
    }
    const Complex* joints = plan_.joints().data();
    for (int64_t k = 0; k < plan_.length; ++k) {
      const Complex mirror = std::conj(term(plan_.length - k));
      plan_.in[k] = term(k) + mirror - joints[k] * (term(k) - mirror);
    }
    plan_.run();
    for (int64_t k = 0; k < plan_.length; ++k) {
      to[2 * k] = static_cast<Real>(plan_.out[k].real() * scale_);
      to[2 * k + 1] = static_cast<Real>(plan_.out[k].imag() * scale_);
    }
  }

 private:
  Complex load(Term z) const { return {z.real(), z.imag() * sign_}; }
  // Adding zero keeps conjugation from turning an exact zero negative, and its angle around.
  Term stored(Complex z) const { return Term(z.real() * scale_, z.imag() * scale_ * sign_ + 0.0); }

  int64_t n_;
  bool halved_;
  Plan& plan_;
  double sign_, scale_;
};

template <class Real>
void transform_lines(const KernelCall& call) {
  const Fourier fourier = Fourier::from_attrs(call.attrs);
  const Value& x = call.inputs[0];
  const Value& y = call.outputs[0];
  Axes others;
  Axis along;
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    const Axis walk{x.size(axis).concrete(),
                    {x.strides()[axis].concrete() * itemsize(x.dtype()),
                     y.strides()[axis].concrete() * itemsize(y.dtype())}};
    if (axis == fourier.axis) {
      along = walk;
    } else {
      others.push_back(walk);
    }
  }
  const int64_t n = fourier.length.concrete();
  parallel_for(point_count(others), ceil_div(2048, n), [&](int64_t begin, int64_t end) {
    LineTransform<Real> transform(fourier, n);
    for_points(others, begin, end, [&](const Odometer& at) {
      char* from = x.bytes() + at.offset(0);
      char* to = y.bytes() + at.offset(1);
      switch (fourier.kind) {
        case Fourier::kComplex:
          return transform.complex({from, along.stride[0]}, {to, along.stride[1]});
        case Fourier::kFromReal:
          return transform.from_real({from, along.stride[0]}, {to, along.stride[1]});
        case Fourier::kToReal:
          return transform.to_real({from, along.stride[0]}, {to, along.stride[1]});
      }
    });
  });
}

void transform(const KernelCall& call) {
  (to_real(call.inputs[0].dtype()) == float32 ? transform_lines<float>
                                              : transform_lines<double>)(call);
}

const KernelRegistration kernels({{"fft", transform}});

}  // namespace
}  // namespace taper::detail::cpu
