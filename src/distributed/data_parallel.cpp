#include "taper/distributed/data_parallel.h"

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_set>

#include "distributed/world.h"
#include "taper/autograd/hooks.h"
#include "taper/ops/factories.h"
#include "taper/ops/math/predicates.h"
#include "taper/ops/shape/joining.h"
#include "tensor/access.h"
#include "transforms/engine.h"

namespace taper::distributed {
namespace {

using namespace detail;

constexpr char kOp[] = "DistributedDataParallel";

std::string describe_all(const Tensors& tensors) {
  std::string all = text(tensors.size(), " tensors:");
  for (const Tensor& tensor : tensors) all += text(" ", value_of(tensor).type());
  return all;
}

// The part of a flat tensor from `start` on, in the shape of `like`. Moves `start` past it.
Tensor next_part(const Tensor& flat, Size& start, const Tensor& like) {
  return flat.narrow(0, std::exchange(start, start + like.numel()), like.numel())
      .view(like.shape());
}

// The tensors have one dtype.
void broadcast_together(const Tensors& tensors, int64_t source) {
  Tensors parts;
  for (const Tensor& tensor : tensors) parts.push_back(tensor.reshape({-1}).to(Device()));
  const Tensor flat = cat(parts);
  broadcast(flat, source).wait();
  Size start = 0;
  for (const Tensor& tensor : tensors) {
    // A needless write would spoil a pending backward that has saved the tensor.
    const Tensor part = next_part(flat, start, tensor);
    if (get_rank() != source && !equal(part, tensor.to(Device()))) tensor.copy_(part);
  }
}

}  // namespace

// Buckets hold the parameters last first, which is about the order in which backward finishes them.
// All ranks send them in that order, each as soon as it and those before it are full. If a backward
// pass reaches several wrappers, all but the first wait for its end: their buckets could otherwise
// interleave differently on ranks that leave different parameters unused.
class DistributedDataParallel::Buckets {
 public:
  Buckets(Tensors parameters, int64_t bucket_bytes) {
    check_ready(kOp);
    if (bucket_bytes <= 0) fail<ValueError>(kOp, "needs a bucket size above 0, got ", bucket_bytes);
    std::erase_if(parameters,
                  [](const Tensor& each) { return !each.defined() || !each.requires_grad(); });
    if (parameters.empty()) fail(kOp, "the module has no parameter that requires a gradient");
    if (!std::all_of(parameters.begin(), parameters.end(), std::mem_fn(&Tensor::is_leaf)))
      fail(kOp, "a parameter is not a leaf");
    agree(kOp, text(bucket_bytes, " bytes a bucket, ", describe_all(parameters)));
    number_ = wrappers_made_++;
    int64_t bytes = 0;
    for (std::size_t i = parameters.size(); i-- > 0;) {
      const Tensor& parameter = parameters[i];
      if (buckets_.empty() || bytes >= bucket_bytes ||
          parameter.dtype() != parameters[i + 1].dtype()) {
        buckets_.emplace_back();
        bytes = 0;
      }
      bytes += parameter.numel().concrete() * itemsize(parameter.dtype());
      buckets_.back().parameters.push_back(parameter);
      hooks_.push_back(autograd::register_post_accumulate_grad_hook(
          parameter,
          [this, bucket = buckets_.size() - 1, place = buckets_.back().parameters.size() - 1](
              const Tensor&) { note_ready(bucket, place); }));
    }
  }

  ~Buckets() {
    for (const autograd::HookHandle& hook : hooks_) hook.remove();
  }

  bool syncs = true;
  /// Where the parameters came from, if from a module.
  std::optional<nn::Module> module;

 private:
  struct Bucket {
    Tensors parameters;
    std::vector<bool> is_ready;
    /// The gradients, and then for each a number that says whether there was one.
    Tensor flat;
    Work work;
  };

  void note_ready(std::size_t index, std::size_t place) {
    if (!syncs) return;
    check_ready(kOp);
    if (current_pass_.expired()) begin_pass();
    Bucket& bucket = buckets_[index];
    // Reentrant checkpoints can add to a gradient that has left already.
    if (index < sent_) must_resend_ = true;
    bucket.is_ready[place] = true;
    while (sends_early_ && sent_ < buckets_.size() &&
           !std::count(buckets_[sent_].is_ready.begin(), buckets_[sent_].is_ready.end(), false)) {
      send(buckets_[sent_++]);
    }
    if (sent_ > 0) buckets_[sent_ - 1].work.is_completed();  // MPI only makes progress when asked.
  }

  void check_all_are_averaged(const nn::Module& source) const {
    std::unordered_set<const void*> averaged;
    for (const Bucket& bucket : buckets_) {
      for (const Tensor& parameter : bucket.parameters) averaged.insert(parameter._impl());
    }
    for (const Tensor& parameter : source.parameters()) {
      if (!parameter.requires_grad() || averaged.contains(parameter._impl())) continue;
      fail(kOp, "a parameter of type ", value_of(parameter).type(), " was unfrozen or added after ",
           "this wrapper was made, so the ranks would diverge. Make a new wrapper");
    }
  }

  void begin_pass() {
    if (is_grad_enabled()) fail(kOp, "cannot average gradients under create_graph=True");
    if (module) check_all_are_averaged(*module);
    agree(kOp, text("backward through wrapper ", number_));
    sent_ = 0;
    must_resend_ = false;
    for (Bucket& bucket : buckets_) bucket.is_ready.assign(bucket.parameters.size(), false);
    // The callback is dropped if backward raises, and the next pass then starts afresh.
    const auto token = std::make_shared<bool>();
    current_pass_ = token;
    sends_early_ = early_sender_.expired();
    if (sends_early_) early_sender_ = token;
    after_backward([this, token, alive = std::weak_ptr(alive_)] {
      if (!alive.expired()) end_pass();
    });
  }

  static void send(Bucket& bucket) {
    bucket.work.wait();
    Size length = bucket.parameters.size();
    // The parameters may have been converted or resized since the last pass.
    DType dtype = float32;
    for (const Tensor& parameter : bucket.parameters) {
      length += parameter.numel();
      dtype = promote_types(dtype, parameter.dtype());
    }
    if (!bucket.flat.defined() || bucket.flat.numel() != length || bucket.flat.dtype() != dtype)
      bucket.flat = empty({length}, {dtype, Device()});
    Size start = 0;
    std::vector<int> has_gradient;
    for (const Tensor& parameter : bucket.parameters) {
      const Tensor gradient = parameter.grad();
      next_part(bucket.flat, start, parameter) =
          gradient.defined() ? Operand(gradient.detach()) : Operand(0);
      has_gradient.push_back(gradient.defined());
    }
    bucket.flat.narrow(0, start, length - start) = tensor(has_gradient);
    bucket.work = average_in_background(bucket.flat, kOp);
  }

  void end_pass() {
    const NoGrad no_grad;
    while (sent_ < buckets_.size()) send(buckets_[sent_++]);
    const Tensor resends = full({}, must_resend_, {float32, Device()});
    average_in_background(resends, kOp).wait();
    for (Bucket& bucket : buckets_) {
      if (resends.item<bool>()) send(bucket);
      bucket.work.wait();
      const Size count = bucket.parameters.size();
      const auto is_used =
          bucket.flat.narrow(0, bucket.flat.numel() - count, count).to_vector<bool>();
      Size start = 0;
      for (std::size_t i = 0; i < is_used.size(); ++i) {
        const Tensor& parameter = bucket.parameters[i];
        const Tensor mean = next_part(bucket.flat, start, parameter);
        if (!is_used[i]) continue;
        if (!parameter.grad().defined()) parameter.set_grad(empty_like(parameter));
        parameter.grad().copy_(mean);
      }
    }
  }

  static inline int64_t wrappers_made_ = 0;
  static inline std::weak_ptr<bool> early_sender_;

  const EarlyLeaves early_leaves_;
  int64_t number_;
  std::vector<Bucket> buckets_;
  std::vector<autograd::HookHandle> hooks_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  std::weak_ptr<bool> current_pass_;
  std::size_t sent_ = 0;
  bool sends_early_ = false, must_resend_ = false;
};

DistributedDataParallel::DistributedDataParallel(const Tensors& parameters, int64_t bucket_bytes)
    : buckets_(std::make_unique<Buckets>(parameters, bucket_bytes)) {}

DistributedDataParallel::DistributedDataParallel(const nn::Module& module, int64_t bucket_bytes)
    : DistributedDataParallel(module.parameters(), bucket_bytes) {
  buckets_->module.emplace(module);
  Tensors state;
  for (const auto& [name, tensor] : module.state_dict()) state.push_back(tensor);
  broadcast_all(state);
}

DistributedDataParallel::~DistributedDataParallel() = default;

void DistributedDataParallel::set_sync(bool syncs) {
  check_ready(kOp);
  buckets_->syncs = syncs;
}

void broadcast_all(const Tensors& tensors, int64_t source) {
  check_ready("broadcast_all");
  agree("broadcast_all", describe_all(tensors));
  const NoGrad no_grad;
  // Small tensors travel together, and the copies never take much more than the largest tensor.
  std::map<DType, std::pair<Tensors, int64_t>> waiting;
  for (const Tensor& tensor : tensors) {
    auto& [group, bytes] = waiting[tensor.dtype()];
    group.push_back(tensor);
    bytes += tensor.numel().concrete() * itemsize(tensor.dtype());
    if (bytes < DistributedDataParallel::kBucketBytes) continue;
    broadcast_together(group, source);
    waiting.erase(tensor.dtype());
  }
  for (const auto& [dtype, rest] : waiting) broadcast_together(rest.first, source);
}

}  // namespace taper::distributed
