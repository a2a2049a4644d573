// What generated kernels need of a runtime. Nothing in this folder knows which runtime that is.
//
// Kernels are C with overloaded mathematics, the types uchar, ushort, uint, ulong, float2 and
// double2, and these names, which a runtime defines ahead of the source:
//
//   KERNEL, FUNCTION, GLOBAL, SHARED          qualifiers
//   GROUP_ID, LOCAL_ID, BARRIER               the work-group
//   PAIR(type, x, y)                          a float2 or double2
//   AS(type, x)                               the same bits as another type
//   EXCHANGE(p, x), COMPARE_EXCHANGE(p, a, x) atomics on a global int
//   from_float16, to_float16                  between float and the bits in a ushort
//
// Reading order: writer.h, expressions.h, launchers.h, then kernels.cpp.
#pragma once

#include <string>
#include <vector>

#include "dispatch/backend.h"

namespace taper::detail::codegen {

/// The work items in every group.
inline constexpr int kGroupSize = 64;
/// What every device allows for a kernel's arguments.
inline constexpr std::size_t kArgumentBytes = 1024;

/// A fault that a kernel may find in the data. It is raised at the next synchronisation.
struct Failure {
  ErrorKind kind;
  /// In the reason, a first "{}" stands for a detail of type `detail`, and a second for a limit.
  std::string op, reason;
  DType detail = int64;
  auto operator<=>(const Failure&) const = default;  // NOLINT: its hidden 0 is no pointer.
};

/// The device memory in which the first failure is recorded.
struct FailureRecord {
  int32_t code, padding;
  int64_t limit;
  char detail[16];
};

/// One run of the function `run`. It takes the FailureRecord, the buffers, and the numbers.
struct Launch {
  std::string source;
  std::vector<Storage*> buffers;
  Ints numbers;
  /// Whether the numbers come in a buffer, because they are too many to come by value.
  bool numbers_in_buffer = false;
  bool uses_float64 = false;
  bool may_fail = false;
  int64_t groups = 0;
};

/// Launches run in order, so memory may be freed as soon as its last use is queued.
class Queue {
 public:
  virtual void launch(const Launch& launch) = 0;
  /// A positive number, which is the same for equal failures.
  virtual int code_of(const Failure& failure) = 0;
  /// New, contiguous and uninitialised.
  virtual Value temporary(const Ints& shape, DType dtype) = 0;
  virtual bool has_float64() const = 0;

 protected:
  ~Queue() = default;
};

}  // namespace taper::detail::codegen
