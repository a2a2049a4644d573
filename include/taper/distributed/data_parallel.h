// Training one model on all ranks, each with its own part of the batch.
#pragma once

#include <memory>

#include "taper/nn/module.h"

namespace taper::distributed {

/// While it lives, backward() leaves the mean of all ranks' gradients in the parameters' `grad()`.
///
/// Gradients travel in buckets while backward is still running. A parameter that some ranks did not
/// use counts as zero there, and one that no rank used keeps having no gradient.
class DistributedDataParallel {
 public:
  /// How large a bucket grows by default.
  static constexpr int64_t kBucketBytes = 25 << 20;

  /// Gives every rank the parameters and buffers of rank 0.
  explicit DistributedDataParallel(const nn::Module& module, int64_t bucket_bytes = kBucketBytes);
  /// Copies nothing. Parameters that do not require grad are left out.
  explicit DistributedDataParallel(const Tensors& parameters, int64_t bucket_bytes = kBucketBytes);
  DistributedDataParallel(const DistributedDataParallel&) = delete;
  DistributedDataParallel& operator=(const DistributedDataParallel&) = delete;
  ~DistributedDataParallel();

  /// While this is off, gradients accumulate on their own rank, for a later backward to average.
  void set_sync(bool syncs);

 private:
  class Buckets;
  std::unique_ptr<Buckets> buckets_;
};

/// Copies the tensors of rank `source` to the others. Small ones share a message.
void broadcast_all(const Tensors& tensors, int64_t source = 0);

}  // namespace taper::distributed
