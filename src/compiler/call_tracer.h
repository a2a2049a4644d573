// Traces one call of a compiled function, at the level of tensors.
//
// While it is active, each tensor from outside resolves to a shadow (see TensorObserver), whose
// value is an input of the graph. So the tensors themselves do not change, and need not be plain.
// Afterwards the trace ends in one of three ways:
//   describe  turns what happened to the shadows into a CompiledCall, which then runs;
//   settle    runs the graph once and makes it all real, for a call that cannot be cached;
//   abandon   undoes it, for a function that must run again in eager.
#pragma once

#include <unordered_set>

#include "compiler/compiled_call.h"

namespace taper::detail {

class CallTracer final : public Tracer, TensorObserver, GradObserver {
 public:
  /// `varying[i]` marks the dimensions of argument i that get symbols. With `stand_ins`, the
  /// function will be given `arguments()`, so any use of an argument's own handle is a capture.
  CallTracer(std::span<const Tensor> arguments, const std::vector<Mask>& varying, bool stand_ins,
             bool fullgraph);
  ~CallTracer() override;

  const Tensors& arguments() const { return arguments_; }
  /// Says that the function can also reach this tensor without being given it.
  void pin(const Tensor& captured);
  bool has_symbols() const { return has_symbols_; }

  /// Call it when the function has returned or raised.
  void stop();
  /// Why the call cannot be cached, or nothing.
  std::string obstacle(const CallResults& results);
  /// Whether the trace went wrong in a way that only running the function again can mend.
  bool is_broken() const { return is_broken_; }
  /// An operator that it has met, and that no program can hold. See require_eager.
  const char* eager_operator = nullptr;
  /// Whether fullgraph has made it raise.
  bool has_refused() const { return has_refused_; }
  /// Whether the function asked where a tensor is in its storage. A shadow has no base, so
  /// as_strided may have been refused memory that eager can reach.
  bool has_read_offsets() const { return call_->reads_offsets; }
  bool can_settle() const;

  /// Takes the results, which must be the last references to them. Fills `tensors` and `trace`.
  Ref<CompiledCall> describe(CallResults results, PortTensors& tensors, Trace& trace);
  void settle(CallResults& results);
  /// Does what the function did before it raised, if that is possible.
  void settle_after_error();
  void abandon();

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override;
  Value read(const Value& value) override;
  void guard(const SizeCondition& condition) override;
  void resolve(const Size& symbol) override;

 private:
  using Place = CompiledCall::Place;
  class Active;
  class Outside;
  class Describer;

  struct Shadow {
    Tensor real;
    Ref<TensorImpl> impl;
    /// The real value, and the shadow's, at first.
    Value real_value, first_value;
    int root = -1;
    /// The version of its storage at first, if a write to the real tensor leaves that alone.
    std::optional<uint32_t> functional_version;
    /// Once the function has touched its `.grad`: the slot, and what was in it.
    Ref<GradSlot> slot;
    Tensor first_grad;
    bool read_grad = false, is_pinned = false;

    /// Whether it has been cut off from its first memory or history, as by `x.data = y`.
    bool is_reset() const { return !impl->first_base(); }
    /// Whether only its shape has changed in place, as by `t_()`.
    bool is_reshaped() const { return impl->base && !is_reset(); }
    /// Its value. Unless it is reset, that has the shape that it had at first.
    const Value& value() const { return is_reset() ? impl->current() : impl->first_base()->value; }
  };

  TensorImpl* proxy_for(const Tensor& handle) override;
  void before_offset_read() override { call_->reads_offsets = true; }
  void before_access(GradSlot& slot, bool replaces) override;
  void inspect(Layout& layout) override;

  int add_port(const Tensor& tensor, Place place, const Mask& varying = {});
  /// The port that this tensor is, or is the shadow of, or -1.
  int port_of(const TensorImpl* impl) const;
  void require_whole_graph(const char* what);
  /// Runs what has been traced since last time, and returns the real value of `id`, if not -1.
  Value evaluate(int id);
  /// What the graph's inputs are in this call.
  Values real_inputs(const Trace& trace) const;
  CompiledCall::Input source_of(const Value& input) const;
  /// Whether the function wrote to this port, and another overlaps it and has the same base.
  bool writes_to_relative(std::size_t port) const;
  void survey_tape(std::span<const Value> values);
  /// Makes a view of a shadow the same view of the real tensor.
  void move_to_real_base(TensorImpl& view, const SizeBindings& sizes) const;
  void release_shadows();

  Ref<CompiledCall> call_;
  const bool stand_ins_, fullgraph_;
  std::vector<Shadow> shadows_;
  std::unordered_map<const TensorImpl*, int> ports_;
  std::unordered_map<const GradSlot*, int> slot_owners_;
  Tensors arguments_;
  /// By the graph's input, apart from the hidden ones.
  std::unordered_map<const ValueImpl*, std::pair<CompiledCall::Input, Value>> sources_;
  DrawUndo draws_;
  bool has_symbols_ = false, is_broken_ = false, has_refused_ = false, has_draws_ = false;
  int symbol_count_ = 0;
  uint64_t generator_uses_ = 0, backward_passes_ = 0;

  /// Set if backward goes into the history that a port had before the call.
  std::shared_ptr<bool> left_the_function_ = std::make_shared<bool>(false);
  int64_t first_node_ = 0;
  std::unordered_set<const Node*> spent_;
  std::string obstacle_;

  /// For reading values: those that later nodes may need, and how far the graph has run.
  std::unordered_map<int, Value> computed_;
  std::size_t computed_nodes_ = 0;
  SizeBindings computed_sizes_;
  std::vector<int> live_roots_;
  std::size_t roots_seen_ = 0;

  Interpreter* const outer_transform_ = thread_state().transform;
  std::unique_ptr<Active> active_;
};

/// The graph without the checks that it takes the branches of its trace.
Graph without_branch_checks(Graph graph);

}  // namespace taper::detail
