// Fits a line on all ranks, each with its own examples.
//
//   mpirun --bind-to none -n 2 build/examples/data_parallel
#include <taper/taper.h>

#include <cstdio>

using namespace taper;

int main() {
  distributed::init_process_group();
  const int64_t rank = distributed::get_rank();
  manual_seed(rank);

  const nn::Linear model(3, 1);
  const distributed::DistributedDataParallel averaging(model);
  optim::SGD optimizer(model.parameters(), {.lr = 0.2});
  const Tensor truth = tensor({{2.0, -1.0, 0.5}});
  for (int step = 0; step < 50; ++step) {
    const Tensor x = randn({16, 3});
    optimizer.zero_grad();
    mse_loss(model(x), linear(x, truth) + 0.1 * randn({16, 1})).backward();
    optimizer.step();
  }

  const Tensor weight = model.weight().detach(), largest = weight.clone();
  distributed::all_reduce(largest, distributed::ReduceOp::kMax);
  if (rank == 0)
    std::printf("%ld ranks found %s\n", distributed::get_world_size(), to_string(weight).c_str());
  return equal(weight, largest) && allclose(weight, truth, 0, 0.1) ? 0 : 1;
}
