// Code that runs during backward, and a look at the recorded graph.
#pragma once

#include <functional>
#include <memory>

#include "taper/tensor/tensor.h"

namespace taper {
namespace detail {
class Node;
}

namespace autograd {

/// Gets a gradient, and returns a replacement or an undefined tensor.
using Hook = std::function<Tensor(const Tensor&)>;

/// Refers to a hook without keeping it alive.
class HookHandle {
 public:
  explicit HookHandle(std::weak_ptr<Hook> hook) : hook_(std::move(hook)) {}
  /// Stops the hook from being called again.
  void remove() const {
    if (const auto hook = hook_.lock()) *hook = nullptr;
  }

 private:
  std::weak_ptr<Hook> hook_;
};

/// Calls `hook` whenever the gradient of `tensor` is complete.
HookHandle register_hook(const Tensor& tensor, Hook hook);
/// Calls `hook` with a leaf whenever backward() has added to its grad().
HookHandle register_post_accumulate_grad_hook(const Tensor& leaf,
                                              std::function<void(const Tensor&)> hook);

/// One output of a recorded operator, or a leaf.
class GradFn {
 public:
  GradFn() = default;
  GradFn(detail::Ref<detail::Node> node, int64_t output)
      : node_(std::move(node)), output_(output) {}

  /// Whether it refers to anything.
  explicit operator bool() const { return static_cast<bool>(node_); }
  /// Such as "MulBackward", or "AccumulateGrad" for a leaf.
  std::string name() const;
  /// Which of the operator's outputs it is.
  int64_t output_nr() const { return output_; }
  /// Where the gradient of each input goes. Empty for an input that needs none.
  std::vector<GradFn> next_functions() const;
  /// The leaf, if it is one and the tensor is still alive.
  Tensor variable() const;

  const detail::Node& _node() const;

 private:
  detail::Ref<detail::Node> node_;
  int64_t output_ = 0;
};

/// The operator that made a tensor. Empty for a leaf.
GradFn grad_fn(const Tensor& tensor);

}  // namespace autograd
}  // namespace taper
