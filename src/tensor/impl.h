// What a Tensor handle points to. Composites need only access.h.
//
// A base holds the current Value. A view holds its base, the steps that lead from it, and the value
// that those gave last time, which it derives again if the base has taken another since.
#pragma once

#include <mutex>

#include "core/symbolic.h"
#include "tensor/access.h"
#include "transforms/tape.h"
#include "transforms/view_chain.h"

namespace taper::detail {

/// Where `.grad` lives. The tensor and the tape's node share it.
class GradSlot final : public CotangentListener {
 public:
  bool is_sink() const override { return true; }
  /// Accumulates.
  Value receive(Value cotangent) override;
  Tensor get();
  void set(Tensor tensor);
  /// Keeps other threads from accumulating.
  std::unique_lock<std::mutex> lock();

  /// Reading or writing this directly bypasses the GradObserver.
  Tensor grad;
  /// The order of the tensor's axes in memory, which its gradient follows.
  Ints order;
  /// The tensor whose gradient this is, while that lives.
  TensorImpl* owner = nullptr;

 private:
  std::mutex mutex_;
};

/// Told before each read or replacement of a `.grad` on this thread, backward's included.
class GradObserver {
 public:
  virtual ~GradObserver() = default;
  virtual void before_access(GradSlot& slot, bool replaces) = 0;
};

/// Lets a compiled function's trace see the tensors that were made before it began, on this thread.
class TensorObserver {
 public:
  TensorObserver();
  virtual ~TensorObserver() = default;
  /// What a handle to such a tensor resolves to, for every purpose but its identity.
  virtual TensorImpl* proxy_for(const Tensor& handle) = 0;
  virtual void before_offset_read() = 0;
  /// Called before a raw pointer to a tensor's elements is handed out.
  virtual void before_export() {}
  /// Called when a handle to such a tensor is copied, if handles are watched. See handles.h.
  virtual void after_copy(const Tensor& /*from*/, const Tensor& /*to*/) {}

  const uint32_t serial;
};

class TensorImpl final : public Object {
 public:
  explicit TensorImpl(Value value);
  ~TensorImpl() override;

  const Value& current() {
    if (base && (epoch != base->epoch || view->is_gathered)) [[unlikely]]
      derive();
    return value;
  }
  TensorImpl& root() {
    if (base && base->base) [[unlikely]]
      follow_moved_base();
    return base ? *base : *this;
  }
  /// Whether it is a view whose value is a copy, which it takes again after any write to the base.
  bool is_gathered() const { return base && view->is_gathered; }
  /// For a tensor that was made as a base: the base that still has that shape (see become), or null
  /// if it has been reset.
  const TensorImpl* first_base() const {
    return generation != (base ? 1 : 0) ? nullptr : (base ? base.get() : this);
  }
  /// Whether a write gives this base a new value, instead of landing in its storage.
  bool is_functional() const { return !shares_storage && scope && scope->is_open(); }
  /// Gives a base a value with the same type, which its views will follow.
  void replace(Value next);
  /// Gives it any value, and cuts it off from its base and its views.
  void reset(Value next);
  GradSlot& grad_slot();

  Value value;
  Ref<TensorImpl> base;
  Ref<const ViewStep> view;
  /// The recording floor when the view was made.
  int64_t view_floor = 0;
  /// A base counts its new values and its resets. A view holds the counts that it last saw.
  uint32_t epoch = 0, generation = 0;
  /// The version of the base's storage that a gathered view last saw.
  uint32_t base_version = 0;
  /// The serial of the TensorObserver when it was made, or 0.
  uint32_t observer = 0;
  /// The innermost func transform when it was made.
  Ref<Interpreter> scope;
  Ref<GradSlot> grad;
  /// The leaf that it was before it stopped requiring grad, for the sake of its hooks.
  Ref<Node> former_leaf;
  /// The Python object for this tensor, if there is one. Not owned.
  void* python_object = nullptr;
  /// What that object had besides the tensor, while only a `.grad` keeps the tensor alive.
  Ref<Object> python_state;
  /// Whether writes must reach storage even inside a transform, as for `from_blob`.
  bool shares_storage = false;
  bool is_inference = false;
  bool retains_grad = false;
  /// Whether it has been a `.grad`.
  bool is_gradient = false;

 private:
  void derive();
  /// For a view whose base has itself become a view. See become().
  void follow_moved_base();
  /// Makes a retained gradient that of the present value.
  void retain_newest();
};

/// What the handle itself points to, whatever the TensorObserver would put in its place.
inline TensorImpl* own_impl(const Tensor& tensor) {
  static_assert(std::is_standard_layout_v<Tensor> && sizeof(Tensor) == sizeof(Ref<TensorImpl>));
  return reinterpret_cast<const Ref<TensorImpl>&>(tensor).get();
}

/// The edge that a tensor's cotangent arrives at. Raises in `op`'s name if there is none.
const Edge& gradient_edge(const Tensor& tensor, Piece op);
/// Python's `tensor.data = source`: shares the source's elements, and keeps requires_grad.
void set_data(const Tensor& tensor, const Tensor& source);
/// Makes a tensor the same view of the same base as `view`, for `unsqueeze_` and the like.
void become(const Tensor& tensor, const Tensor& view);
/// The view that these steps give from `base`, with `sizes` in place of their symbols.
Tensor view_by_steps(const Tensor& base, const ViewStep* last, const SizeBindings& sizes = {});

}  // namespace taper::detail
