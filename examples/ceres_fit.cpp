// Ceres fits a damped oscillation to samples in an Eigen vector, with Jacobians from taper.
#include <ceres/problem.h>
#include <ceres/solver.h>
#include <taper/eigen.h>
#include <taper/taper.h>

#include <cstdio>

#include "support/ceres_cost.h"

using namespace taper;

int main() {
  const Eigen::ArrayXd times = Eigen::ArrayXd::LinSpaced(50, 0, 5);
  const Eigen::ArrayXd samples = 2 * (-0.4 * times).exp() * (3 * times + 0.5).cos();
  const Tensor t = from_eigen(times), measured = from_eigen(samples);
  const auto residuals = [&](const Tensors& blocks) {
    const Tensor &envelope = blocks[0], &wave = blocks[1];
    return envelope[0] * (-envelope[1] * t).exp() * (wave[0] * t + wave[1]).cos() - measured;
  };

  double envelope[] = {1, 0.1}, wave[] = {2.7, 0};
  ceres::Problem problem;
  problem.AddResidualBlock(new TaperCost(residuals, 50, {2, 2}), nullptr, envelope, wave);
  ceres::Solver::Summary summary;
  ceres::Solve({}, &problem, &summary);
  std::printf("amplitude %.4f, damping %.4f, frequency %.4f, phase %.4f\n", envelope[0],
              envelope[1], wave[0], wave[1]);
  return summary.final_cost < 1e-10 ? 0 : 1;
}
