// What the transforms and the bindings add to mutation.cpp.
#pragma once

#include "tensor/impl.h"

namespace taper::detail {

/// A transform that sees to the writes to its arguments. Each thread has a stack of them.
class WriteObserver {
 public:
  WriteObserver();
  WriteObserver(const WriteObserver&) = delete;
  WriteObserver& operator=(const WriteObserver&) = delete;

  /// A value of this level is about to be written to a base from outside that level's transform.
  /// The write is refused, unless this makes the base functional inside it.
  virtual void before_write_from_inside(TensorImpl& base, int64_t level) = 0;
  /// Whether a write to this functional base may be done in its present memory, whoever shares it.
  /// after_write must then give it that memory again.
  virtual bool writes_in_place(const TensorImpl& base, const Value& source) = 0;
  virtual void after_write(TensorImpl& target) = 0;

  WriteObserver* const outer;

 protected:
  ~WriteObserver();
};

/// Raises, as store_result would, if the operand would broadcast the tensor to a larger shape. So
/// such a result is never computed.
void check_broadcasts_to(const Tensor& tensor, const Operand& operand, Piece op);
/// The same for any operator: finds the result's shape without running a kernel.
void check_result_fits(const Tensor& tensor, const std::function<Tensor()>& function, Piece op);

}  // namespace taper::detail
