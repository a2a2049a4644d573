// The primitives of one checkpointed region, and how to run them again.
#pragma once

#include <deque>
#include <mutex>
#include <optional>

#include "graph/modes/checkpoint.h"
#include "transforms/tape.h"

namespace taper::detail {

class Tracer;

/// The innermost tracer among the thread's modes whose graph may be replayed, or null.
Tracer* running_tracer();

/// Raises unless the storage is as it was when it was saved for backward.
void check_unchanged(const Storage& storage, uint32_t version, const char* op);

/// Values that the region made are known only by number, as slots.
class Rematerialisation final : public Object {
 public:
  /// A value from outside the region.
  struct Kept final : Object {
    Value get() const;

    Value value;
    uint32_t version = 0;
    /// In place of the value, if an enclosing region made it.
    Ref<PackedValue> packed;
  };
  struct Source {
    Ref<Kept> kept = {};
    int slot = -1;
    /// If no primitive made the operand: its layout over the slot's memory.
    std::optional<Layout> layout = {};
  };
  struct Record {
    const Primitive* primitive;
    Attrs attrs;
    std::vector<Source> inputs;
    /// Its outputs have consecutive slots.
    int first_slot, slot_count;
    /// The tape does not see a step again, but a trace notes this.
    bool no_grad;
  };

  explicit Rematerialisation(AroundRematerialisation around) : around_(std::move(around)) {}

  /// Stands for what the operand holds after the steps so far, in the wrappers of `value`.
  Ref<PackedValue> save(Source operand, const Value& value);

  /// A backward pass inside the region adds steps while it runs earlier ones.
  std::deque<Record> steps;
  /// For each slot, the first slot with the same memory.
  std::vector<int> memories;

 private:
  class Packed;
  class Run;
  struct Saved {
    Source operand;
    /// How many steps came before it was saved.
    std::size_t position;
    /// Where it goes once computed. It expires with the tape's node.
    std::weak_ptr<Value> result;
  };

  /// Fills every result that is still wanted.
  void run();

  const AroundRematerialisation around_;
  std::vector<Saved> saved_;
  std::mutex mutex_;
};

}  // namespace taper::detail
