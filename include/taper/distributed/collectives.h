// Collective operations among the processes that `mpirun` starts.
//
// Every rank must make the same calls in the same order, with tensors of the same shape and dtype.
// Each call checks that first, and raises on all ranks if it is not so. None is differentiable.
#pragma once

#include <functional>
#include <vector>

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

/// Some of the ranks.
struct ProcessGroup {
  /// Their numbers among all ranks, in increasing order.
  std::vector<int64_t> ranks;
  int _number = -1;
};
/// All ranks must call it with the same list, whether or not they are on it.
ProcessGroup new_group(std::vector<int64_t> ranks);

/// In its scope, this thread's collectives involve only the group's ranks. `get_rank`,
/// `get_world_size` and a broadcast's source then count within the group.
class InGroup {
 public:
  /// This rank must be in the group, which must outlive the scope.
  explicit InGroup(const ProcessGroup& group);
  InGroup(const InGroup&) = delete;
  InGroup& operator=(const InGroup&) = delete;
  ~InGroup();

 private:
  const ProcessGroup* outer_;
};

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

/// Sends a copy of the tensor to one of all the ranks. Messages with one tag arrive in order.
Work send(const Tensor& tensor, int64_t destination, int64_t tag = 0);
/// Fills the tensor with a message from `source`, or from any rank if that is -1. Raises if the
/// message has another shape or dtype. `sender`, if given, is told which rank it came from.
Work recv(const Tensor& tensor, int64_t source, int64_t tag = 0,
          std::function<void(int64_t)> sender = {});

}  // namespace taper::distributed
