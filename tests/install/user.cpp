// What a first user does with an installed taper: a Jacobian and a training step.
#include <taper/taper.h>

#include <cstdio>

int main() {
  using taper::Tensor;
  const Tensor x = taper::ones({3});
  const Tensor jacobian = taper::jacrev([](const Tensor& v) { return v * v; })(x);
  const bool jacobian_is_right =
      jacobian.to_vector<float>() == std::vector<float>{2, 0, 0, 0, 2, 0, 0, 0, 2};

  const Tensor weights = taper::zeros({3}, {.requires_grad = true});
  const auto loss = [&](const Tensor& w) { return taper::sum((w - x) * (w - x)); };
  loss(weights).backward();
  const bool step_is_right = loss(weights - 0.25 * weights.grad()).item<float>() == 0.75f;

  std::puts(jacobian_is_right && step_is_right ? "C++ works" : "C++ gives wrong answers");
  return !(jacobian_is_right && step_is_right);
}
