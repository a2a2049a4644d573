// One traced call of a compiled function: when it applies, its program, and what to do with the
// program's outputs.
//
// A port is a tensor from outside that the function touched: an argument, a captured tensor, or the
// `.grad` of another port. The program is pure. Everything that the function did to its ports is an
// effect, which is carried out only after the program has run without an error.
#pragma once

#include "compiler/graph_program.h"
#include "compiler/partial_writes.h"
#include "graph/tracer.h"
#include "tensor/impl.h"

namespace taper::detail {

/// The parts of a thread's state that change what operators do.
struct CallSettings {
  static CallSettings current();
  bool operator==(const CallSettings&) const = default;

  bool grad_enabled, inference;
  DType default_dtype;
  AutocastState autocast[4];
};

/// What a compiled function gave: its tensors and symbolic sizes, in the order of the trace.
struct CallResults {
  SmallVector<Tensor, 4> tensors;
  Shape sizes;
};

using PortTensors = SmallVector<Tensor, 6>;

class CompiledCall final : public Object {
 public:
  /// Where a call finds a tensor.
  struct Place {
    enum Kind : uint8_t { kArgument, kCaptured, kGradOfPort };
    Kind kind;
    int index = 0;
    Tensor captured = {};

    /// `tensors` are those of the earlier ports.
    Tensor find(std::span<const Tensor> arguments, const PortTensors& tensors) const {
      if (kind == kArgument) return arguments[index];
      return kind == kCaptured ? captured : tensors[index].grad();
    }
  };
  enum class History : uint8_t { kNone, kLeaf, kOther };
  struct Port {
    Place place;
    /// Its symbols are bound by the tensor that a call finds.
    Layout layout;
    History history = History::kNone;
    /// How many a leaf's node has. If the function runs backward, one more is a hook that must run.
    std::size_t listeners = 0;
    bool is_written = false;
    /// Whether the function calls requires_grad_() on it.
    bool becomes_leaf = false;
  };
  /// A place that must hold this port's tensor or, for -1, none.
  struct Identity {
    Place place;
    int port;
  };
  /// An input of the program: a port's value, fresh random keys, or memory that no tensor names.
  struct Input {
    int port = -1;
    std::optional<Attrs> draw = {};
    Value memory = {};
  };
  /// How to make a tensor that the function returned or stored.
  struct Recipe {
    enum Kind : uint8_t { kPort, kOutput, kView };
    Kind kind;
    /// A port, an output of the program, or for a view the earlier recipe of its base.
    int index;
    Ref<const ViewStep> view = {};
    int64_t view_floor = 0;
    /// For an output that shares memory with a port or another output: which, and how.
    int shares_port = -1, shares_output = -1;
    Layout layout = {};
    Size bytes_apart = 0;
    /// Whether it requires grad, and backward has already been run through it.
    bool is_spent = false;
  };
  struct Effect {
    enum Kind : uint8_t { kSetData, kSetGrad, kBecome };
    Kind kind;
    int port;
    /// -1 stands for no tensor.
    int recipe;
  };

  /// How plain values go through a program.
  enum class Way : uint8_t { kUnfused, kFused, kInPlace };

  /// Finds the ports' tensors, and tells whether this call is right for them. If not, and `why` is
  /// given, it says what differs.
  bool matches(std::span<const Tensor> arguments, const CallSettings& settings,
               PortTensors& tensors, SizeBindings& sizes, std::string* why = nullptr) const;
  /// Runs `runner` (the program, or one with more outputs) and changes nothing but the generators.
  /// Only kInPlace may also do the partial writes.
  Values compute(const GraphProgram& runner, const PortTensors& tensors, SizeBindings& sizes,
                 Way way = Way::kFused) const;
  /// Carries out the effects, and makes the results.
  void commit(const PortTensors& tensors, Inputs outputs, const SizeBindings& sizes,
              CallResults& results) const;
  /// Computes and commits. Returns false, having changed nothing, if the data takes another branch.
  bool run(const PortTensors& tensors, SizeBindings& sizes, CallResults& results) const;
  /// Numbers that say which of the tensors are the same, or overlap where one is written.
  std::vector<int64_t> aliasing_of(const PortTensors& tensors) const;
  /// The program's kernels, timed on made-up inputs.
  std::string explain() const;

  CallSettings settings{};
  std::size_t argument_count = 0;
  std::vector<Port> ports;
  std::vector<Identity> identities;
  std::vector<int64_t> aliasing;
  std::vector<SizeCondition> guards;
  /// Whether the function looked at a storage offset, ran backward, or read a value.
  bool reads_offsets = false, runs_backward = false, has_branches = false;
  /// Whether it read or set the `.grad` of a port.
  bool touches_grads = false;
  /// Whether it wrote to a port that overlaps another with the same base.
  bool writes_to_relatives = false;
  /// Whether some output has a history on the eager tape.
  bool is_differentiable = false;

  std::vector<Input> inputs;
  Ref<const GraphProgram> program;
  /// The same, if it changes only small parts of some large ports.
  Ref<const PartialWrites> partial_writes;
  /// The new elements of the `written` are the program's outputs from this one on.
  std::size_t first_write = 0;
  std::vector<Trace::Written> written;
  std::vector<Recipe> recipes;
  std::vector<Effect> effects;
  std::vector<int> result_recipes;
  Shape result_sizes;

  /// What the caller needs to know besides: see Caller.
  Ref<Object> note;
};

CompiledCall::History history_of(const Value& value);
/// Whether it has a wrapper that is not the eager tape's.
bool is_transformed(const Value& value);

/// Puts generators back where they were, unless told to keep the draws.
class DrawUndo {
 public:
  DrawUndo() = default;
  DrawUndo(const DrawUndo&) = delete;
  DrawUndo& operator=(const DrawUndo&) = delete;
  ~DrawUndo() { undo(); }

  void before_draw(const Attrs& draw);
  void undo();
  void keep() { offsets_.clear(); }

 private:
  SmallVector<std::pair<Ref<const Payload>, uint64_t>, 1> offsets_;
};

}  // namespace taper::detail
