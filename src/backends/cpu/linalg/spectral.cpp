// Eigenvalues and singular values, by LAPACK.
#include "backends/cpu/linalg/matrices.h"

namespace taper::detail::cpu {
namespace {

// Sets the status, and says whether there is work for LAPACK, which may hang on a NaN.
template <class T>
bool start(BatchItem& item, const Matrix<T>& a) {
  bool finite = true;
  for (int64_t i = 0; i < a.rows * a.columns; ++i)
    finite &= std::isfinite(std::real(a.data[i])) && std::isfinite(std::imag(a.data[i]));
  *item.output<int32_t>(0).data = finite ? 0 : 1;
  return finite && a.rows > 0 && a.columns > 0;
}

template <class T>
struct Eigh {
  static void run(BatchItem& item) {
    using Real = RealOf<T>;
    const bool vectors = item.call().outputs.size() > 2;
    const int64_t n = item.input<T>(0).rows;
    // syevd's, which is the longest of heevd's too.
    if (vectors) require_workspace((2.0 * n + 6) * n + 1, n, n);
    const Matrix<T> a =
        vectors ? item.output<T>(2).assign(item.input<T>(0)) : item.copy_of(item.input<T>(0));
    a.clear_above_diagonal();
    if (!start(item, a)) return;
    static const Routine<T> evd(kIsComplex<T> ? "heevd" : "syevd");
    const char job = vectors ? 'V' : 'N';
    Real* values = item.output<Real>(1).data;
    int32_t* status = item.output<int32_t>(0).data;
    const Matrix<int32_t> integers = item.scratch<int32_t>(5 * n + 3);
    item.with_workspace<T>([&](T* work, int64_t length) {
      if constexpr (kIsComplex<T>) {
        const Matrix<Real> reals =
            item.scratch<Real>(1 + 5 * n + (vectors && length > 0 ? 2 * n * n : 0));
        evd(job, 'L', n, a.data, n, values, work, length, reals.data, reals.rows, integers.data,
            integers.rows, status);
      } else {
        evd(job, 'L', n, a.data, n, values, work, length, integers.data, integers.rows, status);
      }
    });
  }
};

template <class T>
struct Svd {
  // gesdd's real workspace with vectors, over k. It first makes a long matrix square by QR.
  static int64_t reals_per_value(int64_t k, int64_t longer) {
    if (!kIsComplex<T>) return 7 + (longer >= 11 * k / 6 ? 4 : 3) * k;
    return 7 + std::max(5 * k, longer >= 2 * k ? 0 : 2 * (k + longer));
  }
  static void run(BatchItem& item) {
    using Real = RealOf<T>;
    const bool vectors = item.call().outputs.size() > 2;
    const Matrix<T> input = item.input<T>(0);
    const int64_t k = std::min(input.rows, input.columns);
    const int64_t reals = vectors ? reals_per_value(k, std::max(input.rows, input.columns)) : 7;
    require_workspace(static_cast<double>(k) * reals, input.rows, input.columns);
    const Matrix<T> a = item.copy_of(input);
    const Matrix<T> u = vectors ? item.output<T>(2) : a;
    const Matrix<T> vh = vectors ? item.output<T>(3) : a;
    if (!start(item, a)) {
      u.set_identity();
      return vh.set_identity();
    }
    static const Routine<T> gesdd("gesdd");
    const char job = !vectors ? 'N' : (u.columns > k || vh.rows > k ? 'A' : 'S');
    Real* values = item.output<Real>(1).data;
    int32_t* integers = item.scratch<int32_t>(8 * k).data;
    const auto run_with = [&](auto... real_work) {
      item.with_workspace<T>([&](T* work, int64_t length) {
        gesdd(job, a.rows, a.columns, a.data, a.lead(), values, u.data, u.lead(), vh.data,
              vh.lead(), work, length, real_work..., integers, item.output<int32_t>(0).data);
      });
    };
    if constexpr (kIsComplex<T>) {
      run_with(item.scratch<Real>(k, reals).data);
    } else {
      run_with();
    }
  }
};

template <class T>
struct Eig {
  static void run(BatchItem& item) {
    using Complex = std::complex<RealOf<T>>;
    const Matrix<T> a = item.copy_of(item.input<T>(0));
    if (!start(item, a)) return;
    static const Routine<T> geev("geev");
    const int64_t n = a.rows;
    const Matrix<Complex> values = item.output<Complex>(1);
    const Matrix<Complex> vectors = item.output<Complex>(2);
    int32_t* status = item.output<int32_t>(0).data;
    const Matrix<RealOf<T>> parts = item.scratch<RealOf<T>>(n, 2);
    if constexpr (kIsComplex<T>) {
      item.with_workspace<T>([&](T* work, int64_t length) {
        geev('N', 'V', n, a.data, n, values.data, vectors.data, 1, vectors.data, n, work, length,
             parts.data, status);
      });
    } else {
      const Matrix<T> packed = item.scratch<T>(n, n);
      item.with_workspace<T>([&](T* work, int64_t length) {
        geev('N', 'V', n, a.data, n, parts.data, &parts(0, 1), packed.data, 1, packed.data, n, work,
             length, status);
      });
      // A conjugate pair shares two columns: the real and the imaginary part of the first.
      for (int64_t j = 0; *status == 0 && j < n; ++j) {
        const T imaginary = parts(j, 1);
        values(j) = {parts(j, 0), imaginary};
        for (int64_t i = 0; i < n; ++i) {
          vectors(i, j) = imaginary < 0
                              ? std::conj(vectors(i, j - 1))
                              : Complex(packed(i, j), imaginary > 0 ? packed(i, j + 1) : 0);
        }
      }
    }
  }
};

const KernelRegistration kernels({{"eigh", on_matrices<Eigh>},
                                  {"svd", on_matrices<Svd>},
                                  {"eig", on_matrices<Eig>}});

}  // namespace
}  // namespace taper::detail::cpu
