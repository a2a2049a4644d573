// The tables of a forward Fourier transform of one length.
#pragma once

#include <complex>
#include <cstdint>
#include <memory>
#include <vector>

namespace taper::detail::cpu {

struct FourierPlan {
  using Table = std::vector<std::complex<double>>;
  /// Transforms one line in place.
  using Transform = void (*)(const FourierPlan& plan, std::complex<double>* line);

  /// Recent plans are kept, as long as they are few and short.
  static std::shared_ptr<const FourierPlan> find(int64_t length, bool with_joints,
                                                 Transform transform);

  int64_t length = 1;
  /// -i exp(-i pi k / length), which joins the spectra of the even and the odd samples of a real
  /// signal of twice the length.
  Table joints;

  /// If the length has only small factors: those, and exp(-2 pi i k / length).
  std::vector<int> radices;
  Table roots;
  /// A long line is also a matrix, whose columns and then rows these transform.
  std::shared_ptr<const FourierPlan> columns, rows;

  /// Otherwise the transform is a convolution with a chirp (Bluestein), done at a padded length.
  std::shared_ptr<const FourierPlan> padded;
  Table chirp, filter;
};

}  // namespace taper::detail::cpu
