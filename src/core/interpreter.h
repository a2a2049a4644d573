// The two ways to intercept primitives: by argument (Interpreter) and by context (Mode).
//
// Levels. Each interpreter has a level, and wrappers nest with the highest outermost. A primitive
// goes to the interpreter of its highest operand, which unwraps its own wrappers and binds again.
// The eager tape has level 1 and the forward_ad level 2. Each func transform takes a new multiple
// of 4, which is never used again; the two levels above it are for requires_grad_() and forward_ad
// inside it.
#pragma once

#include "core/primitive.h"

namespace taper::detail {

class Interpreter : public Object {
 public:
  enum class Kind : uint8_t { kReverse, kForward, kBatch };

  Interpreter(Kind kind, int64_t level) : kind_(kind), level_(level) {}

  Kind kind() const { return kind_; }
  int64_t level() const { return level_; }
  /// False once its transform has returned. Its wrappers have then escaped.
  bool is_open() const { return open_; }
  void close() { open_ = false; }
  bool owns(const Value& value) const { return value.level() == level_; }

  virtual Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) = 0;

  /// The func transform that this one runs inside.
  Interpreter* parent = nullptr;
  /// The tape for requires_grad_() inside this transform, once there is one.
  Ref<Interpreter> inner_tape;

 private:
  Kind kind_;
  int64_t level_;
  bool open_ = true;
};

/// Sees every primitive that the transforms pass down, always on plain values. While one of its
/// methods runs, the thread's mode is the one outside it, so binding again goes on from there.
class Mode {
 public:
  virtual ~Mode() = default;

  virtual Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) = 0;
  /// The program wants the elements. Returns a value that has them.
  virtual Value read(const Value& value);
  /// If false, a `call` runs its body under this mode instead of reaching `process`.
  virtual bool keeps_calls() const { return false; }

  Mode* parent = nullptr;
};

/// Makes a mode the thread's innermost until the end of the scope.
class ModeScope {
 public:
  explicit ModeScope(Mode& mode);
  ModeScope(const ModeScope&) = delete;
  ModeScope& operator=(const ModeScope&) = delete;
  ~ModeScope();

 private:
  Mode* previous_;
};

}  // namespace taper::detail
