// How many threads the CPU kernels use.
#pragma once

namespace taper {

/// The number of threads that kernels use: OMP_NUM_THREADS, or the cores this process may run on.
int get_num_threads();
/// Sets the number of threads that kernels use, the calling one included.
void set_num_threads(int count);

}  // namespace taper
