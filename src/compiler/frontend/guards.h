// What must hold of a call's tensors and settings for a cached program to be right.
//
// A lifted input is a tensor from outside that the function touched: an argument, a captured
// tensor, or the `.grad` of another lifted input. Its Source says where a later call finds it.
#pragma once

#include "core/thread_state.h"
#include "tensor/handles.h"
#include "tensor/impl.h"

namespace taper::detail {

/// The parts of a thread's state that change what operators do.
struct CallSettings {
  static CallSettings current();
  bool operator==(const CallSettings&) const = default;

  bool grad_enabled, inference;
  DType default_dtype;
  AutocastState autocast[kDeviceTypeCount];
};

using CallTensors = SmallVector<Tensor, 6>;
/// Gives the tensor that stands for a captured one on this thread, as functional_call arranges.
using Lookup = Tensor (*)(const Tensor&);

struct Source {
  enum Kind : uint8_t { kArgument, kCaptured, kHandle, kGrad };

  /// `lifted` are the earlier lifted inputs. The result is undefined if the tensor is gone.
  Tensor find(std::span<const Tensor> arguments, const CallTensors& lifted) const;

  Kind kind;
  /// An argument's position, or the lifted input whose `.grad` it is.
  int index = 0;
  Tensor captured = {};
  Ref<WatchedHandle> handle = {};
  Lookup lookup = nullptr;
};

enum class History : uint8_t { kNone, kLeaf, kOther };
History history_of(const Value& value);
/// Whether anything but a leaf's `.grad` waits for its cotangent.
bool has_hook(const Node& node);
/// Whether it has a wrapper that is not the eager tape's.
bool is_transformed(const Value& value);

struct LiftedInput {
  Source source;
  /// Its symbols are bound by the tensor that a call finds.
  Layout layout;
  History history = History::kNone;
  bool is_inference = false, is_written = false;
};

class Guards {
 public:
  /// What a trace may have assumed of all its inputs.
  enum Assumption : uint8_t {
    /// The storage offsets are the same.
    kSameOffsets = 1,
    /// Backward meets no hook on them, and the history of none leads to another.
    kSeparateHistories = 2,
    /// No transform wraps them.
    kNoTransform = 4,
    /// No array shares the memory of one that is written.
    kPrivateWrites = 8,
  };

  /// The source must give that lifted input or, for -1, no tensor.
  struct Identity {
    Source source;
    int input;
  };

  struct Overlap {
    bool operator==(const Overlap&) const = default;

    int written, other;
    int64_t bytes_apart;
    bool has_one_base;
  };

  const CallSettings& settings() const { return settings_; }
  std::span<const LiftedInput> inputs() const { return inputs_; }
  LiftedInput& input(int index) { return inputs_[index]; }
  std::span<const Identity> identities() const { return identities_; }
  const std::vector<SizeCondition>& sizes() const { return sizes_; }
  bool assumes(Assumption assumption) const { return (assumptions_ & assumption) != 0; }
  /// Those of the trace.
  const std::vector<Overlap>& overlaps() const { return overlaps_; }

  void add_input(LiftedInput input) { inputs_.push_back(std::move(input)); }
  void require_identity(Source source, int input) {
    identities_.push_back({std::move(source), input});
  }
  void assume(Assumption assumption) { assumptions_ |= assumption; }
  /// Ends the trace, whose lifted inputs were `tensors`.
  void finish(std::vector<SizeCondition> sizes, const CallTensors& tensors);

  /// Finds the lifted inputs, and tells whether every guard holds. If not, `why` says which fails.
  bool hold(std::span<const Tensor> arguments, CallTensors& tensors, SizeBindings& sizes,
            std::string* why = nullptr) const;
  /// Where a written one of these lifted inputs shares memory with another.
  std::vector<Overlap> written_overlaps(const CallTensors& tensors) const;
  /// The assumption that these lifted inputs break, or null.
  const char* broken_assumption(const CallTensors& tensors) const;
  /// The same, for kSeparateHistories alone.
  const char* fault_in_histories(const CallTensors& tensors) const;

 private:
  std::string name_of(const Source& source) const;

  CallSettings settings_ = CallSettings::current();
  std::vector<LiftedInput> inputs_;
  std::vector<Identity> identities_;
  std::vector<SizeCondition> sizes_;
  std::vector<Overlap> overlaps_;
  uint8_t assumptions_ = 0;
  bool has_writes_ = false;
};

}  // namespace taper::detail
