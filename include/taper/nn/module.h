// The base class of layers and models.
//
//   struct Net : nn::Module {
//     nn::Linear hidden = register_module("hidden", nn::Linear(784, 128));
//     nn::Weight gain = register_parameter("gain", ones({128}));
//     Tensor forward(const Tensor& x) const override { return relu(hidden(x)) * gain(); }
//   };
#pragma once

#include <map>
#include <memory>

#include "taper/tensor/modes.h"
#include "taper/tensor/tensor.h"

namespace taper::detail {
class Substitution;
}

namespace taper::nn {

/// Tensors under dotted names, such as "0.weight". It is a tree, and what safetensors saves.
using NamedTensors = std::map<std::string, Tensor>;

/// A module's parameter or buffer, which functional_call can stand in for.
class Weight {
 public:
  /// None, as for a layer without a bias.
  Weight() = default;
  /// The tensor to compute with.
  Tensor operator()() const;

 private:
  friend class Module;
  explicit Weight(Tensor tensor) : tensor_(std::move(tensor)) {}

  Tensor tensor_;
};

/// Holds parameters, buffers and other modules by name. Copies of a module share all of those.
class Module {
 public:
  Module();
  Module(const Module&) = default;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  /// The computation. A module with other arguments defines its own operator() instead.
  virtual Tensor forward(const Tensor& x) const;
  /// Calls forward.
  Tensor operator()(const Tensor& x) const { return forward(x); }

  /// Its parameters and those of the modules in it, each once, in the order they were added.
  Tensors parameters() const;
  /// The same by name. A tied parameter has only its first name.
  NamedTensors named_parameters() const;
  /// The tensors that it and the modules in it keep and do not learn.
  Tensors buffers() const;
  /// The same by name.
  NamedTensors named_buffers() const;
  /// The parameters and buffers under PyTorch's keys, detached. They share the module's memory.
  NamedTensors state_dict() const;
  /// Copies a state_dict in. Raises, having changed nothing, if its keys or shapes differ.
  void load_state_dict(const NamedTensors& state) const;

  /// Puts it and the modules in it in training or evaluation mode. Compiled functions notice.
  void train(bool training = true) const;
  /// The same as train(false).
  void eval() const { train(false); }
  /// Whether it is in training mode, as it is at first.
  bool is_training() const;
  /// Moves the parameters and buffers. Do so before making an optimiser.
  void to(Device device) const;
  /// Converts the floating-point parameters and buffers.
  void to(DType dtype) const;
  /// Clears the parameters' gradients.
  void zero_grad() const;

 protected:
  /// Adds a leaf tensor and makes it require grad. Adding one under two names ties them.
  Weight register_parameter(const std::string& name, const Tensor& tensor);
  /// Adds a tensor that is saved and moved, but not learned.
  Weight register_buffer(const std::string& name, const Tensor& tensor);
  /// Adds a module, and returns it.
  template <class Child>
  Child register_module(const std::string& name, Child child) {
    add_child(name, child);
    return child;
  }

 private:
  friend class detail::Substitution;
  struct Contents;
  void add_child(const std::string& name, const Module& child);

  std::shared_ptr<Contents> contents_;
};

}  // namespace taper::nn

namespace taper::detail {

/// While it lives, this thread sees the given tensors in place of the module's of the same names.
class Substitution : detail::Pinned {
 public:
  Substitution(const nn::Module& module, const nn::NamedTensors& tensors);
  ~Substitution();

 private:
  friend class nn::Weight;
  std::map<const void*, Tensor> replacements_;
  const Substitution* outer_;
  /// The trace that it was made in, if any.
  const void* trace_;
};

}  // namespace taper::detail

namespace taper::nn {

/// Calls a module with other parameters or buffers, which makes it a function to transform.
template <class Model, class... Arguments>
auto functional_call(const Model& model, const NamedTensors& tensors,
                     const Arguments&... arguments) {
  const detail::Substitution substitution(model, tensors);
  return model(arguments...);
}

}  // namespace taper::nn
