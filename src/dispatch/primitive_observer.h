#pragma once

#include "core/primitive.h"

namespace taper::detail {

/// Is told what this thread does to plain values. Unlike a Mode it changes nothing, so fused
/// kernels and updates in place still run.
class PrimitiveObserver {
 public:
  /// A write, or an update in place, has its target among the outputs.
  virtual void after_primitive(const Primitive& primitive, Inputs inputs, Inputs outputs) = 0;
  /// The program is about to look at the elements.
  virtual void before_read(const Value& value) = 0;
  /// The program has made a value from elements of its own.
  virtual void after_import(const Value& value) = 0;

 protected:
  ~PrimitiveObserver() = default;
};

}  // namespace taper::detail
