#include "taper/distributed/data_parallel.h"

#include <gtest/gtest.h>

#include "taper/distributed/collectives.h"
#include "taper/nn/layers.h"
#include "taper/ops/factories.h"

namespace taper {
namespace {

TEST(DataParallel, RefusesAParameterThatItDoesNotAverage) {
  if (!distributed::is_available()) GTEST_SKIP() << "built without MPI";
  distributed::init_process_group();
  {
    const nn::Linear layer(2, 1);
    const Tensor bias = layer.parameters()[1].requires_grad_(false);
    const distributed::DistributedDataParallel wrapper(layer);
    layer(ones({2})).sum().backward();
    bias.requires_grad_();
    EXPECT_THROW(layer(ones({2})).sum().backward(), Error);
  }
  distributed::destroy_process_group();
}

}  // namespace
}  // namespace taper
