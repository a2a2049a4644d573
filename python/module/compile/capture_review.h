// Watches a function while it is captured, for what its graph will do otherwise than it does.
#pragma once

#include <unordered_map>

#include "core/interpreter.h"
#include "taper/tensor/tensor.h"

namespace taper::python {

class CaptureReview final : public detail::Mode {
 public:
  /// Make it inside the trace, from the function's arguments.
  explicit CaptureReview(Tensors arguments) : arguments_(std::move(arguments)) {}

  /// Call it when the function has returned. Raises if even a plain call of the graph would be
  /// wrong.
  void finish(const Tensors& results);

  /// Whether a call writes to a tensor from outside, or advances a generator but the default.
  bool has_effects = false;

  bool keeps_calls() const override { return true; }
  detail::Values process(const detail::Primitive& primitive, detail::Inputs inputs,
                         const detail::Attrs& attrs) override;

 private:
  /// Elements that NumPy can reach, and a hash of what they were when they were read.
  struct Reading {
    detail::Value value;
    std::size_t hash;
  };

  bool is_outside(const detail::Value& value) const;
  /// Whether it is on an array that the function itself made a tensor of.
  bool is_wrapped_inside(const detail::Value& value);

  Tensors arguments_;
  std::vector<Reading> readings_;
  std::unordered_map<const detail::Storage*, bool> wrapped_inside_;
  bool writes_wrapped_array_ = false;
  const detail::ModeScope scope_{*this};
};

}  // namespace taper::python
