// Finds the forces that swing a pole up on a cart, by differentiating through the whole simulation.
#include <taper/taper.h>

#include <cmath>
#include <cstdio>
#include <numbers>

#include "support/picture.h"

using namespace taper;

namespace {

constexpr int64_t kSteps = 150;
constexpr double kInterval = 0.02, kLength = 0.5, kPoleMass = 0.3, kGravity = 9.81;

// The state is the cart's position, the pole's angle from hanging, and the speeds of the two.
Tensor rate(const Tensor& state, const Tensor& force) {
  const Tensor sin = state[1].sin(), cos = state[1].cos();
  const Tensor push = (force + kPoleMass * sin * (kLength * state[3] * state[3] + kGravity * cos)) /
                      (1 + kPoleMass * sin * sin);
  return stack({state[2], state[3], push, -(push * cos + kGravity * sin) / kLength});
}

// The state after each step of the midpoint rule.
Tensor simulate(const Tensor& forces) {
  const auto step = [](const Tensor& state, const Tensor& force) {
    const Tensor next = state + kInterval * rate(state + kInterval / 2 * rate(state, force), force);
    return std::pair(next, next);
  };
  return scan(step, zeros({4}), forces).second;
}

// How far the last state is from upright and at rest.
Tensor miss(const Tensor& forces) {
  return simulate(forces)[-1] - tensor({0.0, std::numbers::pi, 0.0, 0.0});
}

// Time goes from left to right, in two rows of eight frames.
void draw(const Tensor& states, const std::string& path) {
  constexpr int64_t kWidth = 150, kHeight = 100, kScale = 70;
  Picture picture(8 * kWidth, 2 * kHeight);
  for (int64_t frame = 0; frame < 16; ++frame) {
    const int64_t step = frame * (kSteps - 1) / 15;
    const std::vector<double> state = states[step].to_vector<double>();
    const int64_t left = frame % 8 * kWidth, top = frame / 8 * kHeight;
    const auto mark = [&](double x, double y, int64_t size, Colour colour) {
      picture.draw(full({1, 1}, 255), left + kWidth / 2 + std::lround(kScale * x) - size / 2,
                   top + kHeight / 2 + std::lround(kScale * y) - size / 2, size, colour);
    };
    const double cart = std::clamp(state[0], -0.5, 0.5);
    for (int i = -60; i <= 60; ++i) mark(i / 65.0, 0, 1, {0.5, 0.5, 0.5});
    mark(cart, 0, 14, {0.3, 0.6, 1});
    for (int i = 0; i <= 40; ++i) {
      const double along = kLength * i / 40;
      mark(cart + along * std::sin(state[1]), along * std::cos(state[1]), i < 40 ? 3 : 7,
           {1, 0.7, 0.2});
    }
  }
  picture.save(path);
}

}  // namespace

int main(int count, char** arguments) {
  set_default_dtype(float64);
  // A step of Gauss and Newton's towards the smallest forces that end upright.
  const auto improve = compile([](const Tensor& forces) {
    const Tensor jacobian = jacrev(miss)(forces);
    const Tensor gram = matmul(jacobian, jacobian.t()) + 1e-9 * eye(4);
    const Tensor best =
        matmul(jacobian.t(), linalg::solve(gram, matmul(jacobian, forces) - miss(forces)));
    return forces + 0.1 * (best - forces);
  });
  Tensor forces = 3 * sin(4.4 * kInterval * arange(kSteps));
  for (int iteration = 0; iteration < 400; ++iteration) forces = improve(forces);

  const std::string path = count > 1 ? arguments[1] : "cart_pole.png";
  draw(simulate(forces), path);
  const auto error = miss(forces).abs().amax().item<double>();
  std::printf("largest force %.2f N, final error %.1e\nsee %s\n",
              forces.abs().amax().item<double>(), error, path.c_str());
  return error < 1e-3 ? 0 : 1;
}
