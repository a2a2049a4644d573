// Times the Jacobian of an arm's inverse dynamics in each way. deployment.py builds and runs it.
#include <ceres/jet.h>
#include <taper/export/bound_call.h>
#include <taper/export/exported_program.h>
#include <taper/ops/factories.h>

#include <Eigen/Geometry>
#include <chrono>
#include <cstdio>

extern "C" {
// Each link's frame, offset, centre, inertia and mass.
extern const double links[7][25];
int by_taper(const double* state, double* jacobian);
int by_casadi(const double** in, double** out, long long*, double*, int);
}

namespace {

using Jet = ceres::Jet<double, 21>;
using Vector = Eigen::Matrix<Jet, 3, 1>;
using Matrix = Eigen::Matrix<Jet, 3, 3>;
using Numbers = Eigen::Map<const Eigen::Matrix<double, 3, 3, Eigen::RowMajor>>;

Vector cross(const Vector& a, const double* b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

// As `torques` in deployment.py.
void by_jets(const double* state, double* jacobian) {
  Vector spin = Vector::Zero(), rate = Vector::Zero(), acceleration(Jet(0), Jet(0), Jet(9.81));
  Matrix rotations[7];
  Vector forces[7], moments[7];
  for (int i = 0; i < 7; ++i) {
    const Numbers frame(links[i]), inertia(links[i] + 15);
    const double *offset = links[i] + 9, *centre = links[i] + 12;
    const Jet c = cos(Jet(state[i], i)), s = sin(Jet(state[i], i)), speed(state[7 + i], 7 + i);
    for (int k = 0; k < 3; ++k)
      rotations[i].row(k) << c * frame(k, 0) + s * frame(k, 1), c * frame(k, 1) - s * frame(k, 0),
          Jet(frame(k, 2));
    const auto to_child = rotations[i].transpose();
    acceleration =
        to_child * Vector(acceleration + cross(rate, offset) + spin.cross(cross(spin, offset)));
    spin = to_child * spin;
    rate = to_child * rate + Vector(spin[1] * speed, -spin[0] * speed, Jet(state[14 + i], 14 + i));
    spin[2] += speed;
    forces[i] =
        (acceleration + cross(rate, centre) + spin.cross(cross(spin, centre))) * links[i][24];
    moments[i] = inertia * rate + spin.cross(Vector(inertia * spin)) - cross(forces[i], centre);
  }
  Vector force = Vector::Zero(), moment = Vector::Zero();
  for (int i = 6; i >= 0; --i) {
    moment += moments[i];
    std::copy_n(moment[2].v.data(), 21, jacobian + 21 * i);
    force = rotations[i] * Vector(force + forces[i]);
    moment = rotations[i] * moment - cross(force, links[i] + 9);
  }
}

template <class Call>
void report(const char* name, const Call& call, double* jacobian) {
  using Clock = std::chrono::steady_clock;
  std::fill_n(jacobian, 147, 0);
  double best = 1e9;
  for (int round = 0; round < 200; ++round) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < 100; ++i) {
      call();
      asm volatile("" ::: "memory");
    }
    best = std::min(best,
                    std::chrono::duration<double, std::micro>(Clock::now() - start).count() / 100);
  }
  std::printf("%s\t%.2f", name, best);
  for (int i = 0; i < 147; ++i) std::printf("\t%.17g", jacobian[i]);
  std::printf("\n");
}

}  // namespace

double state[21], jacobian[147];

int main(int argc, char** argv) {
  using namespace taper;
  for (int i = 0; i < 21; ++i) state[i] = std::sin(i + 1);
  report(
      "Ceres's Jets", [] { by_jets(state, jacobian); }, jacobian);
  const double* in = state;
  double* out = jacobian;
  report(
      "CasADi's C", [&] { by_casadi(&in, &out, nullptr, nullptr, 0); }, jacobian);
  report(
      "taper's C", [] { by_taper(state, jacobian); }, jacobian);
  for (int i = 1; i < argc; ++i) {
    BoundCall call =
        bind_buffers(ExportedProgram::load(argv[i]), Tensors{from_blob(jacobian, {7, 21})},
                     Tensors{from_blob(state, {21})});
    report(
        detail::text("taper bound, ", argv[i]).c_str(), [&] { call(); }, jacobian);
  }
}
