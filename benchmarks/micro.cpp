// The cost of an operator from C++: a small add is all overhead, and a product all arithmetic.
#include <benchmark/benchmark.h>

#include "taper/ops/arithmetic.h"
#include "taper/ops/linalg/matmul.h"
#include "taper/ops/random.h"

namespace {

using taper::Tensor;

void add(benchmark::State& state) {
  const Tensor x = taper::randn({state.range(0)});
  for (auto _ : state) benchmark::DoNotOptimize(x + x);
}
BENCHMARK(add)->Arg(4)->Arg(1024)->Arg(1 << 22)->UseRealTime();

void time_product(benchmark::State& state, const Tensor& a, const Tensor& b) {
  for (auto _ : state) benchmark::DoNotOptimize(taper::matmul(a, b));
  const int64_t terms = (taper::matmul(a, b).numel() * a.size(-1)).concrete();
  state.counters["FLOP"] = {2.0 * terms, benchmark::Counter::kIsIterationInvariantRate};
}

void product(benchmark::State& state, taper::DType dtype) {
  const Tensor a = taper::randn({state.range(0), state.range(0)}, {.dtype = dtype});
  time_product(state, a, a.clone());
}
BENCHMARK_CAPTURE(product, float32, taper::float32)->Range(4, 2048)->UseRealTime();
BENCHMARK_CAPTURE(product, float64, taper::float64)->Range(4, 2048)->UseRealTime();

void transposed_product(benchmark::State& state) {
  const Tensor a = taper::randn({state.range(0), state.range(0)});
  time_product(state, a.transpose(0, 1), a.clone());
}
BENCHMARK(transposed_product)->Range(4, 2048)->UseRealTime();

void batched_product(benchmark::State& state) {
  const Tensor a = taper::randn({256, state.range(0), state.range(0)});
  time_product(state, a, a.clone());
}
BENCHMARK(batched_product)->Arg(3)->Arg(16)->Arg(64)->UseRealTime();

void matrix_vector_product(benchmark::State& state) {
  const int64_t side = state.range(0);
  time_product(state, taper::randn({side, side}), taper::randn({side}));
}
BENCHMARK(matrix_vector_product)->Range(4, 2048)->UseRealTime();

}  // namespace
