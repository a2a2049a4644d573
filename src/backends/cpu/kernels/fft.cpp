// Fourier transforms, always in double precision, by Stockham's algorithm.
//
// Each lane of a vector works on a line of its own, so no step moves data between lanes. A line
// that is alone, or too long for the cache, is treated as a matrix, whose columns and rows fill the
// lanes. A real signal of even length is transformed as a complex one of half of it.
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/fft.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cmath>

#include "backends/cpu/iteration/line_set.h"
#include "backends/cpu/kernels/fft_plan.h"
#include "backends/cpu/simd/vectors-inl.h"
#include "primitives/fourier.h"

HWY_BEFORE_NAMESPACE();
namespace taper::detail::cpu::HWY_NAMESPACE {
namespace {

using namespace simd;
using prim::Fourier;
using Number = std::complex<double>;
using Many = hn::ScalableTag<double>;
using One = hn::CappedTag<double, 1>;

constexpr int64_t kMaxCachedLength = 1 << 13;

// A complex number in each lane.
template <class D>
struct Term {
  HWY_INLINE Term() {}  // NOLINT(modernize-use-equals-default): as for Bundle.
  HWY_INLINE Term(hn::Vec<D> re, hn::Vec<D> im) : re(re), im(im) {}

  HWY_INLINE static Term all(Number z) { return {hn::Set(D(), z.real()), hn::Set(D(), z.imag())}; }
  HWY_INLINE Term operator+(Term z) const { return {re + z.re, im + z.im}; }
  HWY_INLINE Term operator-(Term z) const { return {re - z.re, im - z.im}; }
  HWY_INLINE Term operator*(Term z) const {
    return {hn::NegMulAdd(im, z.im, re * z.re), hn::MulAdd(im, z.re, re * z.im)};
  }
  HWY_INLINE Term conj() const { return {re, hn::Neg(im)}; }
  HWY_INLINE Term times_i() const { return {hn::Neg(im), re}; }
  HWY_INLINE Term plus_scaled(Term z, double factor) const {
    return {hn::MulAdd(z.re, hn::Set(D(), factor), re), hn::MulAdd(z.im, hn::Set(D(), factor), im)};
  }

  hn::Vec<D> re, im;
};

// A line of terms in memory. With one lane, it is an array of complex numbers.
template <class D>
struct Terms {
  static constexpr int64_t kWidth = kLanes<D>;

  HWY_INLINE Term<D> operator[](int64_t k) const {
    return {hn::LoadU(D(), at(k)), hn::LoadU(D(), at(k) + kWidth)};
  }
  HWY_INLINE void set(int64_t k, Term<D> z) const {
    hn::StoreU(z.re, D(), at(k));
    hn::StoreU(z.im, D(), at(k) + kWidth);
  }
  HWY_INLINE Number lane(int64_t k, int64_t i) const { return {at(k)[i], at(k)[kWidth + i]}; }
  HWY_INLINE void set_lane(int64_t k, int64_t i, Number z) const {
    at(k)[i] = z.real();
    at(k)[kWidth + i] = z.imag();
  }
  HWY_INLINE double* at(int64_t k) const { return data + 2 * kWidth * k; }

  double* data;
};

// Two lines to work between, each with room for one more term than a plan needs.
template <class D>
struct Workspace {
  explicit Workspace(const FourierPlan& plan)
      : room((plan.padded ? plan.padded->length : plan.length) + 1),
        scratch(2 * room * 2 * kLanes<D> * int64_t{sizeof(double)}),
        line{scratch.as<double>()},
        spare{line.at(room)} {}

  int64_t room;
  Scratch scratch;
  Terms<D> line, spare;
};

template <int kRadix, class D>
HWY_INLINE void butterfly(Term<D>* z, int radix, const Number* roots, int64_t root_step) {
  if constexpr (kRadix == 2) {
    const Term<D> first = z[0];
    z[0] = first + z[1];
    z[1] = first - z[1];
  } else if constexpr (kRadix == 4) {
    const Term<D> even = z[0] + z[2], odd = z[1] + z[3];
    const Term<D> straight = z[0] - z[2], turned = (z[1] - z[3]).times_i();
    z[0] = even + odd;
    z[1] = straight - turned;
    z[2] = even - odd;
    z[3] = straight + turned;
  } else {
    constexpr int kMaxPairs = kRadix == 0 ? 15 : kRadix / 2;
    const int pairs = radix / 2;
    const Term<D> first = z[0];
    Term<D> sums[kMaxPairs], differences[kMaxPairs];
    HWY_UNROLL(2)
    for (int j = 0; j < pairs; ++j) {
      sums[j] = z[j + 1] + z[radix - 1 - j];
      differences[j] = z[j + 1] - z[radix - 1 - j];
      z[0] = z[0] + sums[j];
    }
    HWY_UNROLL(2)
    for (int k = 1; k <= pairs; ++k) {
      Term<D> cosines = first, sines = Term<D>::all(0);
      HWY_UNROLL(2)
      for (int j = 0, turn = k; j < pairs; ++j, turn += turn + k < radix ? k : k - radix) {
        cosines = cosines.plus_scaled(sums[j], roots[turn * root_step].real());
        sines = sines.plus_scaled(differences[j], roots[turn * root_step].imag());
      }
      z[k] = cosines + sines.times_i();
      z[radix - k] = cosines - sines.times_i();
    }
  }
}

// Splits each of `done` interleaved transforms into `radix` shorter ones. kRadix 0 is any odd one.
template <int kRadix, class D>
void pass(const FourierPlan& plan, int any_radix, int64_t done, const Terms<D> from,
          const Terms<D> to) {
  constexpr int kRoom = kRadix == 0 ? 31 : kRadix;
  const int radix = kRadix == 0 ? any_radix : kRadix;
  const int64_t part = plan.length / radix;
  const Number* const roots = plan.roots.data();
  for (int64_t start = 0; start < part; start += done) {
    for (int64_t i = start; i < start + done; ++i) {
      Term<D> z[kRoom];
      HWY_UNROLL(5)
      for (int j = 0; j < radix; ++j) z[j] = from[i + j * part];
      butterfly<kRadix>(z, radix, roots, part);
      const int64_t first = i + start * (radix - 1);
      to.set(first, z[0]);
      HWY_UNROLL(4)
      for (int k = 1; k < radix; ++k)
        to.set(first + k * done, start == 0 ? z[k] : z[k] * Term<D>::all(roots[k * start]));
    }
  }
}

// Transforms `work.line`, and leaves the result in what is then called so.
template <class D>
void transform(const FourierPlan& plan, Workspace<D>& work);

// Transforms lines of one plan. `read(k, line)` and `write(k, line, z)` move their terms.
template <class Read, class Write>
void transform_all(const FourierPlan& plan, int64_t count, const Read& read, const Write& write) {
  constexpr int64_t kWidth = kLanes<Many>;
  const auto run = [&](int64_t begin, int64_t end) HWY_ATTR {
    Workspace<Many> work(plan);
    for (int64_t first = begin * kWidth; first < end * kWidth; first += kWidth) {
      for (int64_t k = 0; k < plan.length; ++k) {
        HWY_UNROLL(8)
        for (int64_t i = 0; i < kWidth; ++i)
          work.line.set_lane(k, i, read(k, std::min(first + i, count - 1)));
      }
      transform(plan, work);
      for (int64_t k = 0; k < plan.length; ++k) {
        for (int64_t i = 0; i < std::min(kWidth, count - first); ++i)
          write(k, first + i, work.line.lane(k, i));
      }
    }
  };
  parallel_for(ceil_div(count, kWidth), ceil_div(2048, plan.length), run);
}

void transform_as_matrix(const FourierPlan& plan, Workspace<One>& work) {
  const int64_t height = plan.columns->length, width = plan.rows->length;
  const Terms<One> line = work.line, spare = work.spare;
  const Number* const roots = plan.roots.data();
  transform_all(
      *plan.columns, width,
      [=](int64_t k, int64_t column) HWY_ATTR { return line.lane(k * width + column, 0); },
      [=](int64_t k, int64_t column, Number z) HWY_ATTR {
        spare.set(column * height + k, Term<One>::all(z) * Term<One>::all(roots[k * column]));
      });
  transform_all(
      *plan.rows, height,
      [=](int64_t k, int64_t row) HWY_ATTR { return spare.lane(k * height + row, 0); },
      [=](int64_t k, int64_t row, Number z) HWY_ATTR { line.set_lane(k * height + row, 0, z); });
}

template <class D>
void transform_by_chirp(const FourierPlan& plan, Workspace<D>& work) {
  using Z = Term<D>;
  for (int64_t k = 0; k < plan.padded->length; ++k)
    work.line.set(k, k < plan.length ? work.line[k] * Z::all(plan.chirp[k]) : Z::all(0));
  transform(*plan.padded, work);
  for (int64_t k = 0; k < plan.padded->length; ++k)
    work.line.set(k, (work.line[k] * Z::all(plan.filter[k])).conj());
  transform(*plan.padded, work);
  for (int64_t k = 0; k < plan.length; ++k)
    work.line.set(k, work.line[k].conj() * Z::all(plan.chirp[k]));
}

template <class D>
void transform(const FourierPlan& plan, Workspace<D>& work) {
  if (plan.padded) return transform_by_chirp(plan, work);
  if constexpr (std::is_same_v<D, One>) {
    if (plan.columns) return transform_as_matrix(plan, work);
  }
  int64_t done = 1;
  for (const int radix : plan.radices) {
    constexpr decltype(&pass<0, D>) kPasses[] = {pass<2, D>, pass<3, D>, pass<4, D>, pass<5, D>,
                                                 pass<0, D>};
    kPasses[std::min(radix, 6) - 2](plan, radix, done, work.line, work.spare);
    std::swap(work.line.data, work.spare.data);
    done *= radix;
  }
}

void transform_in_place(const FourierPlan& plan, Number* line) {
  Workspace<One> work(plan);
  for (int64_t k = 0; k < plan.length; ++k) work.line.set_lane(k, 0, line[k]);
  transform(plan, work);
  for (int64_t k = 0; k < plan.length; ++k) line[k] = work.line.lane(k, 0);
}

// One line for each lane, at any addresses.
template <class D, class Real>
struct Lanes {
  static constexpr int64_t kWidth = kLanes<D>;

  HWY_INLINE hn::Vec<D> load(int64_t k, int part = 0) const {
    alignas(64) double lanes[kWidth];
    HWY_UNROLL(8)
    for (int64_t i = 0; i < kWidth; ++i)
      lanes[i] = reinterpret_cast<Real*>(starts[i] + k * step)[part];
    return hn::Load(D(), lanes);
  }
  HWY_INLINE void store(hn::Vec<D> v, int64_t k, int part = 0) const {
    alignas(64) double lanes[kWidth];
    hn::Store(v, D(), lanes);
    HWY_UNROLL(8)
    for (int64_t i = 0; i < kWidth; ++i)
      reinterpret_cast<Real*>(starts[i] + k * step)[part] = static_cast<Real>(lanes[i]);
  }

  char* starts[kWidth];
  int64_t step;
};

// The inverse transform is the forward one between two conjugations.
template <class D, class Real>
class LineTransform {
 public:
  using Z = Term<D>;

  LineTransform(const Fourier& fourier, const FourierPlan& plan)
      : n_(fourier.length.concrete()),
        plan_(plan),
        work_(plan),
        sign_(fourier.inverse ? -1 : 1),
        scale_(std::pow(n_, -0.5 * fourier.roots)) {}

  void complex(const Lanes<D, Real> from, const Lanes<D, Real> to) {
    for (int64_t k = 0; k < n_; ++k) work_.line.set(k, load(from, k));
    transform(plan_, work_);
    const Terms<D> line = work_.line;
    for (int64_t k = 0; k < n_; ++k) store(line[k], scale_, to, k);
  }

  void from_real(const Lanes<D, Real> from, const Lanes<D, Real> to) {
    const int64_t half = n_ / 2;
    const bool is_halved = plan_.length < n_;
    for (int64_t k = 0; k < plan_.length; ++k) {
      work_.line.set(k, is_halved ? Z{from.load(2 * k), from.load(2 * k + 1)}
                                  : Z{from.load(k), hn::Zero(D())});
    }
    transform(plan_, work_);
    const Terms<D> line = work_.line;
    if (is_halved) {
      line.set(half, line[0]);
      for (int64_t k = 0; k <= half; ++k) {
        const Z mirror = line[half - k].conj();
        store(line[k] + mirror + Z::all(plan_.joints[k]) * (line[k] - mirror), scale_ / 2, to, k);
      }
      to.store(hn::Zero(D()), half, 1);
    } else {
      for (int64_t k = 0; k <= half; ++k) store(line[k], scale_, to, k);
    }
    to.store(hn::Zero(D()), 0, 1);
  }

  void to_real(const Lanes<D, Real> from, const Lanes<D, Real> to) {
    const int64_t half = n_ / 2;
    const bool is_halved = plan_.length < n_;
    const Terms<D> given = work_.spare;
    for (int64_t k = 0; k <= half; ++k)
      given.set(k, k == 0 || 2 * k == n_ ? Z{from.load(k), hn::Zero(D())} : load(from, k));
    for (int64_t k = 0; k < plan_.length; ++k) {
      if (is_halved) {
        const Z mirror = given[half - k].conj();
        work_.line.set(k, given[k] + mirror - Z::all(plan_.joints[k]) * (given[k] - mirror));
      } else {
        work_.line.set(k, k <= half ? given[k] : given[n_ - k].conj());
      }
    }
    transform(plan_, work_);
    const Terms<D> line = work_.line;
    const auto scale = hn::Set(D(), scale_);
    for (int64_t k = 0; k < plan_.length; ++k) {
      to.store(line[k].re * scale, is_halved ? 2 * k : k);
      if (is_halved) to.store(line[k].im * scale, 2 * k + 1);
    }
  }

 private:
  HWY_INLINE Z load(const Lanes<D, Real>& from, int64_t k) const {
    return {from.load(k), from.load(k, 1) * hn::Set(D(), sign_)};
  }
  // Adding zero keeps conjugation from turning an exact zero negative, and its angle around.
  HWY_INLINE void store(Z z, double scale, const Lanes<D, Real>& to, int64_t k) const {
    to.store(z.re * hn::Set(D(), scale), k);
    to.store(z.im * hn::Set(D(), scale * sign_) + hn::Zero(D()), k, 1);
  }

  int64_t n_;
  const FourierPlan& plan_;
  Workspace<D> work_;
  double sign_, scale_;
};

// Lanes without a line of their own repeat the last one.
template <class D, class Real>
void transform_lines(const Fourier& fourier, const FourierPlan& plan, const LineSet& lines) {
  constexpr int64_t kWidth = kLanes<D>;
  const int64_t count = point_count(lines.axes);
  const auto run = [&](int64_t begin, int64_t end) HWY_ATTR {
    LineTransform<D, Real> transform(fourier, plan);
    Lanes<D, Real> to{{}, lines.line<char>(0, 0).stride}, from{{}, lines.line<char>(1, 0).stride};
    Odometer at(lines.axes, begin * kWidth);
    for (int64_t line = begin * kWidth; line < end * kWidth;) {
      for (int64_t i = 0; i < kWidth; ++i) {
        to.starts[i] = lines.line<char>(0, at).first;
        from.starts[i] = lines.line<char>(1, at).first;
        if (++line < count) at.next();
      }
      if (fourier.kind == Fourier::kComplex) transform.complex(from, to);
      if (fourier.kind == Fourier::kFromReal) transform.from_real(from, to);
      if (fourier.kind == Fourier::kToReal) transform.to_real(from, to);
    }
  };
  parallel_for(ceil_div(count, kWidth), ceil_div(1024, plan.length), run);
}

}  // namespace

void run_fourier(const KernelCall& call) {
  const auto& fourier = call.attrs.as<Fourier>();
  const int64_t n = fourier.length.concrete();
  const bool is_halved = fourier.kind != Fourier::kComplex && n % 2 == 0;
  const auto plan = FourierPlan::find(is_halved ? n / 2 : n, is_halved, transform_in_place);
  const LineSet lines(call, fourier.axis);
  const bool is_single = to_real(call.inputs[0].dtype()) == float32;
  if (point_count(lines.axes) == 1 || plan->length > kMaxCachedLength) {
    (is_single ? transform_lines<One, float> : transform_lines<One, double>)(fourier, *plan, lines);
  } else {
    (is_single ? transform_lines<Many, float> : transform_lines<Many, double>)(fourier, *plan,
                                                                               lines);
  }
}

}  // namespace taper::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace taper::detail::cpu {
namespace {

HWY_EXPORT(run_fourier);

void fourier_kernel(const KernelCall& call) { HWY_DYNAMIC_DISPATCH(run_fourier)(call); }

const KernelRegistration kRegistration{{"fft", fourier_kernel}};

}  // namespace
}  // namespace taper::detail::cpu
#endif
