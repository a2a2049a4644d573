/* Runs the policy.c that policy.py wrote. It needs nothing of taper. */
#include <math.h>
#include <stdio.h>

int policy(const float* state, float* torque, float* gains);

int main(void) {
  float state[2] = {0, 0}, torque, gains[2];
  if (policy(state, &torque, gains) != 0) return 1;
  printf("gains upright: %.3f %.3f\n", gains[0], gains[1]);

  state[0] = 3;
  for (int step = 0; step < 200; ++step) {
    if (policy(state, &torque, gains) != 0) return 1;
    state[1] += 0.05f * (9.81f * sinf(state[0]) + torque);
    state[0] += 0.05f * state[1];
  }
  printf("height after ten seconds: %.3f\n", cosf(state[0]));
  return 0;
}
