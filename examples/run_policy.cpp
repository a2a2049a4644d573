// Runs the policy that policy.py wrote, in a control loop that never allocates.
#include <taper/export/bound_call.h>
#include <taper/export/exported_program.h>
#include <taper/ops/factories.h>

#include <cmath>
#include <cstdio>

using namespace taper;

int main(int argc, char** argv) {
  if (argc != 2) return std::fputs("usage: run_policy policy.taper\n", stderr), 2;
  float state[2] = {0, 0}, torque = 0, gains[2];
  BoundCall policy = bind_buffers(ExportedProgram::load(argv[1]),
                                  Tensors{from_blob(&torque, {}), from_blob(gains, {2})},
                                  Tensors{from_blob(state, {2})});
  policy();
  std::printf("gains upright: %.3f %.3f\n", gains[0], gains[1]);

  state[0] = 3;
  for (int step = 0; step < 200; ++step) {
    policy();
    state[1] += 0.05F * (9.81F * std::sin(state[0]) + torque);
    state[0] += 0.05F * state[1];
  }
  std::printf("height after ten seconds: %.3f\n", std::cos(state[0]));
}
