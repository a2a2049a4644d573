// Traces one call of a compiled function, at the level of tensors.
//
// While it is active, each tensor from outside resolves to a proxy (see TensorObserver), whose
// value is an input of the graph. So the tensors themselves do not change, and need not be plain.
// The trace is speculative, and ends in one of two ways:
//   describe  turns what happened to the proxies into a CompiledCall, which then runs;
//   abandon   undoes it, so that the body can run in another way.
//
// call_tracer.cpp follows the function, and call_description.cpp has the two ends.
#pragma once

#include <unordered_set>

#include "compiler/frontend/compiled_call.h"

namespace taper::detail {

/// Why a call cannot skip its body.
struct FallbackReason {
  std::string text;
  /// Whether it is an error with fullgraph=True.
  bool breaks_graph = false;
};

class CallTracer final : public Tracer, public TensorObserver, GradObserver {
 public:
  /// Given an argument's position and shape, marks the dimensions that get symbols.
  using ChooseSymbols = std::function<Mask(int, const Shape&)>;

  enum class Client : uint8_t {
    /// It makes every tensor that the function stores a result.
    kPython,
    /// Captured tensors are found by their handles: see tensor/handles.h.
    kCpp,
    /// It has no body to fall back to, so only the reasons that break a graph count.
    kCapture,
  };

  CallTracer(Client client, bool fullgraph, ChooseSymbols choose_symbols);
  ~CallTracer() override;

  /// Lifts the next argument, and returns its proxy.
  Tensor add_argument(const Tensor& tensor);
  /// The proxy for `lookup(handle)`, which later calls evaluate again.
  Tensor add_lookup(const Tensor& handle, Lookup lookup);
  /// Whether the function made it, perhaps in the body of a loop.
  bool is_new(const Tensor& tensor) const { return own_impl(tensor)->observer >= serial; }
  const CallSettings& settings() const { return guards_.settings(); }
  void assume(Guards::Assumption assumption) { guards_.assume(assumption); }
  /// Says that the graph's custom derivatives are code that must run whenever they are needed.
  void keep_rules_out() { keeps_rules_out_ = true; }
  /// The elements of a value, for which alone the program then holds. Unlike `read`, it is no
  /// branch of the user's, and so fullgraph allows it.
  Value specialize_on(const Value& value);
  /// Runs the function.
  void run(const std::function<void()>& body);

  /// Notes that the trace cannot be used. The first reason stays.
  void fall_back(std::string reason, bool breaks_graph = false);
  const std::optional<FallbackReason>& fallback() const { return fallback_; }
  /// Whether it has raised because of fullgraph.
  bool has_refused() const { return has_refused_; }
  bool has_symbols() const { return symbol_count_ > 0; }

  /// Looks for a reason to fall back in what the function has left behind.
  void review(const CallResults& results);
  struct Description {
    Ref<CompiledCall> call;
    CallTensors lifted;
    /// It has its graph only if that was asked for, or if there are escapes.
    Trace trace;
    /// Whether the function stored a tensor where no effect can store it again.
    bool has_escapes = false;
    /// Whether it read or set the `.grad` of a lifted input.
    bool touches_grads = false;
  };
  /// Takes the results, which must be the last references to them.
  Description describe(CallResults results, bool keeps_graph);
  void abandon();

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override;
  Value read(const Value& value) override;
  void guard(const SizeCondition& condition) override;
  void resolve(const Size& symbol) override;

 private:
  class Active;
  class Outside;
  class RecipeWriter;

  struct Proxy {
    Tensor real;
    Ref<TensorImpl> impl;
    /// The real value, and the proxy's, at first.
    Value real_value, first_value;
    int root = -1;
    /// The version of its storage at first.
    uint32_t version = 0;
    /// Once the function has touched its `.grad`: the slot, and what was in it.
    Ref<GradSlot> slot;
    Tensor first_grad;
    bool read_grad = false;
    /// Among the listeners of a leaf that has hooks.
    Ref<CotangentListener> barrier;

    /// Whether it has been cut off from its first memory or history, as by `x.data = y`.
    bool is_reset() const { return !impl->first_base(); }
    /// Whether only its shape has changed in place, as by `t_()`.
    bool is_reshaped() const { return impl->base && !is_reset(); }
    /// Its value. Unless it is reset, that has the shape that it had at first.
    const Value& value() const { return is_reset() ? impl->current() : impl->first_base()->value; }
    /// Whether requires_grad_() is all that happened to it.
    bool became_leaf() const;
  };
  /// A handle that the function read, and what it held then.
  struct Capture {
    Ref<WatchedHandle> handle;
    Ref<TensorImpl> held;
  };

  TensorImpl* proxy_for(const Tensor& handle) override;
  void before_offset_read() override { guards_.assume(Guards::kSameOffsets); }
  void before_export() override;
  void after_copy(const Tensor& from, const Tensor&) override { capture(from); }
  void before_access(GradSlot& slot, bool replaces) override;
  void inspect(Layout& layout) override;

  int lift(const Tensor& tensor, Source source, const Mask& symbolic = {});
  /// The lifted input that this tensor is, or is the proxy of, or -1.
  int index_of(const TensorImpl* impl) const;
  void capture(const Tensor& handle);
  void require_whole_graph(const char* what);
  /// Runs what has been traced since last time, and returns the real value of `id`, if not -1.
  Value evaluate(int id);

  void stop();
  void review_aliases();
  void review_histories(const CallResults& results);
  void survey_tape(std::span<const Value> values);
  ProgramInput source_of(const Value& input) const;
  CallTensors lifted_tensors() const;
  /// Returns whether the function has assigned to one of the handles.
  bool guard_captures();
  void release_proxies();

  const Client client_;
  const bool fullgraph_;
  const ChooseSymbols choose_symbols_;
  Guards guards_;
  std::vector<Proxy> proxies_;
  std::unordered_map<const TensorImpl*, int> indices_;
  std::unordered_map<const GradSlot*, int> slot_owners_;
  /// By the graph's input, apart from the hidden ones: where it comes from, and its real value.
  std::unordered_map<const ValueImpl*, std::pair<ProgramInput, Value>> sources_;
  DrawUndo draws_;
  std::optional<FallbackReason> fallback_;
  bool has_draws_ = false, has_refused_ = false, keeps_rules_out_ = false;
  int argument_count_ = 0, symbol_count_ = 0;
  uint64_t generator_uses_ = 0, backward_passes_ = 0;

  std::optional<HandleWatch> handle_watch_;
  bool is_capturing_ = false;
  /// A gradient's handle is found through its tensor, and has an empty entry.
  std::unordered_map<const Tensor*, Capture> captures_;
  std::unordered_map<const Tensor*, Ref<WatchedHandle>> lookups_;

  int64_t first_node_ = 0;
  /// In the histories of the results: the nodes that backward has freed, and those that feed
  /// another.
  std::unordered_set<const Node*> spent_, consumed_;

  /// For reading values: those that later nodes may need, and how far the graph has run.
  std::unordered_map<int, Value> computed_;
  std::size_t computed_nodes_ = 0;
  SizeBindings computed_sizes_;
  std::vector<int> live_roots_;
  std::size_t roots_seen_ = 0;

  Interpreter* const outer_transform_ = thread_state().transform;
  std::unique_ptr<Active> active_;
};

/// The CallTracer that sees this thread's operators, or null.
CallTracer* active_call_tracer();

}  // namespace taper::detail
