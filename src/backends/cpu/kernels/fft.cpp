// Fourier transforms, by Stockham's algorithm. Batches of float32 lines whose length has small
// factors are done in float32, and everything else in float64.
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
#include <cstring>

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

  HWY_INLINE static hn::Vec<D> each(double x) {
    return hn::Set(D(), static_cast<hn::TFromD<D>>(x));
  }
  HWY_INLINE static Term all(Number z) { return {each(z.real()), each(z.imag())}; }
  HWY_INLINE Term operator+(Term z) const { return {re + z.re, im + z.im}; }
  HWY_INLINE Term operator-(Term z) const { return {re - z.re, im - z.im}; }
  HWY_INLINE Term operator*(Term z) const {
    return {hn::NegMulAdd(im, z.im, re * z.re), hn::MulAdd(im, z.re, re * z.im)};
  }
  HWY_INLINE Term conj() const { return {re, hn::Neg(im)}; }
  HWY_INLINE Term times_i() const { return {hn::Neg(im), re}; }
  HWY_INLINE Term plus_scaled(Term z, double factor) const {
    return {hn::MulAdd(z.re, each(factor), re), hn::MulAdd(z.im, each(factor), im)};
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
  HWY_INLINE hn::TFromD<D>* at(int64_t k) const { return data + 2 * kWidth * k; }

  hn::TFromD<D>* data;
};

// Two lines to work between, each with room for one more term than a plan needs.
template <class D>
struct Workspace {
  explicit Workspace(const FourierPlan& plan)
      : room((plan.padded ? plan.padded->length : plan.length) + 1),
        scratch(2 * room * 2 * kLanes<D> * int64_t{sizeof(hn::TFromD<D>)}),
        line{scratch.as<hn::TFromD<D>>()},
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

// One line for each lane, at any addresses. Its numbers move in pairs, which are `gap` bytes apart,
// through a line of the workspace. Doing all of a line at once keeps the vectors from waiting for
// the scalars.
template <class D, class Real>
struct Lanes {
  using T = hn::TFromD<D>;
  static constexpr int64_t kWidth = kLanes<D>;

  /// Term k of `line` becomes `change` of the pair that is k times `pitch` bytes on.
  template <class Change>
  HWY_INLINE void read(Terms<D> line, int64_t count, int64_t pitch, int64_t gap,
                       const Change& change) const {
    move_pairs<false>(line, count, pitch, gap);
    for (int64_t k = 0; k < count; ++k) {
      Term<D> z;
      hn::LoadInterleaved2(D(), line.at(k), z.re, z.im);
      line.set(k, change(z));
    }
  }
  template <class Make>
  HWY_INLINE void write(Terms<D> spare, int64_t count, int64_t pitch, int64_t gap,
                        const Make& make) const {
    for (int64_t k = 0; k < count; ++k) {
      const Term<D> z = make(k);
      hn::StoreInterleaved2(z.re, z.im, D(), spare.at(k));
    }
    move_pairs<true>(spare, count, pitch, gap);
  }

  template <bool kWrites>
  void move_pairs(Terms<D> line, int64_t count, int64_t pitch, int64_t gap) const {
    const Lanes own = *this;
    const auto for_each = [&](const auto& move) HWY_ATTR {
      for (int64_t k = 0; k < count; ++k) {
        HWY_UNROLL(16)
        for (int64_t i = 0; i < kWidth; ++i) move(line.at(k) + 2 * i, own.starts[i] + k * pitch);
      }
    };
    if (std::is_same_v<T, Real> && gap == sizeof(Real)) {
      return for_each([](T* pair, char* place) {
        kWrites ? std::memcpy(place, pair, 2 * sizeof(T)) : std::memcpy(pair, place, 2 * sizeof(T));
      });
    }
    for_each([gap](T* pair, char* place) {
      for (int part = 1; part >= 0; --part) {
        Real& number = *reinterpret_cast<Real*>(place + part * gap);
        kWrites ? void(number = static_cast<Real>(pair[part])) : void(pair[part] = number);
      }
    });
  }

  char* starts[kWidth];
  int64_t step;
};

// The inverse transform is the forward one between two conjugations. The scale's power of two comes
// first, so that no sum overflows on the way to a result that does not.
template <class D, class Real>
class LineTransform {
 public:
  using Z = Term<D>;
  using Line = Lanes<D, Real>;

  LineTransform(const Fourier& fourier, const FourierPlan& plan)
      : n_(fourier.length.concrete()),
        is_halved_(plan.length < n_),
        plan_(plan),
        work_(plan),
        sign_(fourier.inverse ? -1 : 1) {
    const double scale = std::pow(n_, -0.5 * fourier.roots) /
                         (is_halved_ && fourier.kind == Fourier::kFromReal ? 2 : 1);
    before_ = sizeof(hn::TFromD<D>) == 4 ? std::ldexp(1.0, std::ilogb(scale)) : 1;
    after_ = scale / before_;
  }

  void complex(const Line& from, const Line& to) {
    from.read(work_.line, n_, from.step, sizeof(Real), Scaled{before_, before_ * sign_});
    transform(plan_, work_);
    write_complex(to, n_, [line = work_.line](int64_t k) HWY_ATTR { return line[k]; });
  }

  void from_real(const Line& from, const Line& to) {
    const int64_t half = n_ / 2;
    if (is_halved_) {
      from.read(work_.line, half, 2 * from.step, from.step, Scaled{before_, before_});
    } else {
      from.read(work_.line, n_, from.step, 0, [&](Z z) HWY_ATTR {
        return Z{z.re * Z::each(before_), hn::Zero(D())};
      });
    }
    transform(plan_, work_);
    const Terms<D> line = work_.line;
    if (is_halved_) line.set(half, line[0]);
    write_complex(to, half + 1,
                  [=, is_halved = is_halved_, joints = plan_.joints.data()](int64_t k) HWY_ATTR {
                    Z z = line[k];
                    if (is_halved) {
                      const Z mirror = line[half - k].conj();
                      z = z + mirror + Z::all(joints[k]) * (z - mirror);
                    }
                    return k == 0 || (is_halved && k == half) ? Z{z.re, hn::Zero(D())} : z;
                  });
  }

  void to_real(const Line& from, const Line& to) {
    const int64_t half = n_ / 2;
    const Terms<D> given = work_.spare;
    from.read(given, half + 1, from.step, sizeof(Real), Scaled{before_, before_ * sign_});
    for (const int64_t k : {int64_t{0}, n_ % 2 == 0 ? half : 0})
      given.set(k, {given[k].re, hn::Zero(D())});
    for (int64_t k = 0; k < plan_.length; ++k) {
      if (is_halved_) {
        const Z mirror = given[half - k].conj();
        work_.line.set(k, given[k] + mirror - Z::all(plan_.joints[k]) * (given[k] - mirror));
      } else {
        work_.line.set(k, k <= half ? given[k] : given[n_ - k].conj());
      }
    }
    transform(plan_, work_);
    to.write(work_.spare, plan_.length, is_halved_ ? 2 * to.step : to.step,
             is_halved_ ? to.step : 0,
             [line = work_.line, scaled = Scaled{after_, after_}](int64_t k)
                 HWY_ATTR { return scaled(line[k]); });
  }

 private:
  struct Scaled {
    double re, im;
    HWY_INLINE Z operator()(Z z) const { return {z.re * Z::each(re), z.im * Z::each(im)}; }
  };

  // Adding zero keeps conjugation from turning an exact zero negative, and its angle around.
  template <class Make>
  HWY_INLINE void write_complex(const Line& to, int64_t count, const Make& make) const {
    to.write(work_.spare, count, to.step, sizeof(Real),
             [&, scaled = Scaled{after_, after_ * sign_}](int64_t k) HWY_ATTR {
               const Z z = scaled(make(k));
               return Z{z.re, z.im + hn::Zero(D())};
             });
  }

  int64_t n_;
  bool is_halved_;
  const FourierPlan& plan_;
  Workspace<D> work_;
  double sign_, before_, after_;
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
  } else if (is_single && !plan->padded) {
    transform_lines<hn::ScalableTag<float>, float>(fourier, *plan, lines);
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
