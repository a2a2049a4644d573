// Collective operations among the processes that `mpirun` starts.
//
// Every rank must make the same calls in the same order, with tensors of the same shape and dtype.
// Each call checks that first, and raises on all ranks if it is not so. None is differentiable.
#pragma once

#include <functional>

#include "taper/tensor/tensor.h"

namespace taper::distributed {

/// How the ranks' elements are combined. The last three are bitwise.
enum class ReduceOp : uint8_t { kSum, kAvg, kProduct, kMin, kMax, kBand, kBor, kBxor };

/// An operation under way. It is waited for when it is destroyed, so a call whose result is not
/// kept simply blocks.
class Work {
 public:
  Work() = default;
  /// `poll(blocks)` says whether the operation is over.
  explicit Work(std::function<bool(bool)> poll) : poll_(std::move(poll)) {}
  Work(Work&& other) noexcept : poll_(std::exchange(other.poll_, nullptr)) {}
  Work& operator=(Work&& other) noexcept(false);
  ~Work() noexcept(false);

  /// Returns when the results are in their tensors.
  void wait();
  /// Whether they are there already.
  bool is_completed();

 private:
  std::function<bool(bool)> poll_;
};

/// Whether MPI support is built and can be loaded.
bool is_available();
/// Joins the other ranks, and shares this host's cores with those on it. A collective raises once
/// it has waited `timeout` seconds.
void init_process_group(double timeout = 1800);
/// Whether that has been done.
bool is_initialized();
/// Waits for all ranks to leave. It is optional: the same happens at exit.
void destroy_process_group();
/// This process's number, from 0.
int64_t get_rank();
/// Its number among the processes on this host.
int64_t get_node_local_rank();
/// The number of processes.
int64_t get_world_size();

/// Returns when all ranks have called it.
void barrier();
/// Replaces each rank's tensor with the combination of all.
Work all_reduce(const Tensor& tensor, ReduceOp op = ReduceOp::kSum);
/// Copies the tensor of rank `source` to the others.
Work broadcast(const Tensor& tensor, int64_t source);
/// Fills `outputs[r]` with the input of rank r.
Work all_gather(const Tensors& outputs, const Tensor& input);
/// Fills `output` with all the inputs, stacked or joined along the first dimension.
Work all_gather_into_tensor(const Tensor& output, const Tensor& input);
/// Gives rank r the combination of all ranks' `inputs[r]`.
Work reduce_scatter(const Tensor& output, const Tensors& inputs, ReduceOp op = ReduceOp::kSum);
/// The same, with the inputs stacked or joined along the first dimension.
Work reduce_scatter_tensor(const Tensor& output, const Tensor& input, ReduceOp op = ReduceOp::kSum);

}  // namespace taper::distributed
