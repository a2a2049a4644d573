// A planar robot arm: the Jacobian of its hand, and Newton's method to reach many targets at once.
#include <taper/taper.h>

#include <cstdio>

using namespace taper;

int main() {
  const Tensor lengths = tensor({1.0, 0.8, 0.5});
  const auto hand = [&](const Tensor& angles) {
    const Tensor headings = cumsum(angles, 0);
    return stack({(lengths * headings.cos()).sum(), (lengths * headings.sin()).sum()});
  };

  const Tensor rest = tensor({0.3, 0.6, 0.6});
  std::printf("hand\n%s\nJacobian\n%s\n", to_string(hand(rest)).c_str(),
              to_string(jacrev(hand)(rest)).c_str());

  // The least change of angles that would close the gap, damped near a singular pose.
  const auto improve = [&](const Tensor& angles, const Tensor& target) {
    const Tensor jacobian = jacfwd(hand)(angles);
    const Tensor gram = matmul(jacobian, jacobian.t()) + 0.05 * eye(2);
    return angles + matmul(jacobian.t(), linalg::solve(gram, target - hand(angles)));
  };
  const auto improve_all = compile(
      [&](const Tensor& angles, const Tensor& targets) { return vmap(improve)(angles, targets); });

  const Tensor targets = 0.5 + rand({1000, 2});
  Tensor angles = rest.expand({1000, 3}).clone();
  for (int step = 0; step < 20; ++step) angles = improve_all(angles, targets);
  const auto miss = (vmap(hand)(angles) - targets).abs().amax().item<double>();
  std::printf("worst miss among 1000 targets: %.1e\n", miss);
  return miss < 1e-4 ? 0 : 1;
}
