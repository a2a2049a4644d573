// Reverse mode, part one: recording. engine.h runs what is recorded.
//
// A Tape is an interpreter. Its wrapper, Recorded, pairs a value with the Edge to the Node that
// made it. A node keeps values from below its tape, never its own wrappers, so there are no cycles.
#pragma once

#include <vector>

#include "transforms/scope.h"

namespace taper::detail {

class Node;

struct Edge {
  Ref<Node> node;
  /// Which of its outputs.
  int index = 0;
};

/// A saved value in the form that the user's hooks chose.
class PackedValue : public Object {
 public:
  virtual Value unpack() const = 0;
};

/// Sees each value that a tape saves, while it is ThreadState::saved_value_hooks.
class SavedValueHooks {
 public:
  virtual ~SavedValueHooks() = default;
  /// Returns null to let the tape keep the value itself.
  virtual Ref<PackedValue> pack(const Value& value, const Interpreter& tape) = 0;
};

/// Something that waits for the cotangent of one output of a node.
class CotangentListener : public Object {
 public:
  /// Hooks come first, and may return a replacement. Sinks follow, and only under backward().
  virtual bool is_sink() const = 0;
  virtual Value receive(Value cotangent) = 0;

  bool removed = false;
};

class Node final : public ChainedObject {
 public:
  struct Slot {
    Type type;
    /// For an input that has a cotangent.
    Edge edge;
    Value saved;
    Ref<PackedValue> packed;
    uint32_t version = 0;
  };
  struct Listener {
    int index;
    Ref<CotangentListener> listener;
  };

  explicit Node(Ref<Interpreter> tape);
  bool is_leaf() const { return primitive == nullptr; }
  void release_saved();

  Ref<Interpreter> tape;
  /// Later nodes have higher numbers, so this is an order for backward.
  const int64_t sequence;
  const Primitive* primitive = nullptr;
  Attrs attrs;
  SmallVector<Slot, 2> inputs;
  SmallVector<Slot, 1> outputs;
  std::vector<Listener> listeners;
  /// The operator that the user called, if known.
  const char* origin = nullptr;
  bool released = false;
};

/// Its name, such as "MulBackward".
std::string to_string(const Node& node);

class Recorded final : public Wrapper {
 public:
  Recorded(Value inner, Edge edge);
  Value rewrap(Value other) const override;

  Edge edge;
};

/// Null unless the outermost wrapper is a tape's.
const Recorded* as_recorded(const Value& value);
/// As as_recorded, and looks under a forward_ad dual and closed wrappers.
const Recorded* find_recorded(const Value& value);

class Tape final : public Interpreter {
 public:
  explicit Tape(int64_t level) : Interpreter(Kind::kReverse, level) {}

  bool is_recording() const { return level() >= thread_state().recording_floor; }
  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override;
  /// The second half of process: makes the node, and wraps the outputs, which came from `inner`.
  void record(const Primitive& primitive, Inputs inputs, Inputs inner, Values& outputs,
              const Attrs& attrs);
  /// Wraps a value from below this tape as a new leaf.
  Value leaf(const Value& value);

 private:
  void save(Node::Slot& slot, const Value& value) const;
};

/// The tape that requires_grad_() uses inside `transform`, or outside all if that is null.
Tape& tape_inside(Interpreter* transform);

}  // namespace taper::detail
