#include "control/body_tracer.h"

#include <algorithm>
#include <unordered_map>

#include "graph/trace/tracer.h"
#include "primitives/layout.h"
#include "primitives/random.h"
#include "primitives/window.h"
#include "tensor/impl.h"
#include "transforms/fusion.h"

namespace taper::detail::control {
namespace {

class BodyTracer final : public Tracer, TensorObserver, GradObserver {
 public:
  BodyTracer(const char* op, const flat::BodyFunction& function) : op_(op), function_(function) {}

  /// Nothing if `call` gives nothing.
  template <class Call>
  std::optional<UserBody> trace(const Types& types, const Call& call) {
    const uint64_t generator_uses = state_.generator_uses;
    const uint64_t backward_passes = state_.eager_backward_passes;
    std::optional<Tensors> results;
    {
      const TraceScope scope(*this);
      const ScopedValue<TensorObserver*> tensors(state_.tensor_observer, this);
      const ScopedValue<GradObserver*> grads(state_.grad_observer, this);
      const ScopedValue transform(state_.transform, nullptr);
      const ScopedValue dual_level(state_.dual_level, nullptr);
      const ScopedValue hooks(state_.saved_value_hooks, nullptr);
      const ScopedValue writes(state_.write_observer, nullptr);
      const ScopedValue unobserved(state_.primitive_observer, nullptr);
      const ScopedValue anomaly(state_.detect_anomaly, false);
      const ScopedValue unnamed(state_.operator_name, nullptr);
      const ScopedValue floor(state_.recording_floor,
                              state_.recording_floor == kNoLevel ? kNoLevel : 0);
      Tensors arguments;
      for (const Type& type : types) arguments.push_back(wrap(add_input(contiguous_layout(type))));
      argument_count_ = types.size();
      results = call(arguments);
      if (!results) return std::nullopt;
      for (const Tensor& result : *results) add_output(value_of(result));
    }
    review_proxies();
    if (state_.generator_uses != generator_uses) refuse("sets or reads the state of a generator");
    // The graph would have derivatives where a backward pass on the user's tape leaves none.
    if (state_.eager_backward_passes != backward_passes) is_impure = true;
    return finish_body(*results);
  }

  Value captured_value(const Value& proxy) const {
    for (const auto& [real, known] : proxies_) {
      if (known.first.is_same_view(proxy)) return sources_.at(proxy.storage().get());
    }
    return {};
  }

  bool is_body = true;
  /// Whether running the function for real would do more than its graph.
  bool is_impure = false;

 private:
  struct Proxy {
    Tensor real;
    Ref<TensorImpl> impl;
    Value first;
  };

  [[noreturn]] void refuse(const char* what) {
    is_impure = true;
    const ScopedValue naming(state_.operator_name, op_);
    if (!is_body) fail(op_, "its function ", what, ", which the graph that it needs cannot hold");
    fail(op_, "its function ", what, ", which a graph cannot hold. A graph is needed here, as it ",
         "is for a predicate that differs between examples or has no data");
  }

  // `source` is undefined for an argument or a key.
  Value add_input(const Layout& layout, const Value& source = {}) {
    const Value proxy = input(dataless_value(layout));
    sources_[proxy.storage().get()] = source;
    return proxy;
  }

  void add_output(const Value& result) {
    const Value& open = without_closed_wrappers(result);
    if (open.level() > kEagerTapeLevel) refuse("uses a pullback from outside");
    is_impure |= !open.is_plain();
    note_raw(open.innermost());
    output(open.innermost());
  }

  // A value that comes without its tensor becomes a hidden input, which lacks its annotation.
  void note_raw(const Value& value) {
    const bool is_own = is_pending(value) || sources_.contains(value.storage().get());
    if (!is_own && value.impl()->annotation) raw_.push_back(value);
  }

  TensorImpl* proxy_for(const Tensor& handle) override {
    const ScopedValue tensors(state_.tensor_observer, outer_tensors_);
    const ScopedValue mode(state_.mode, outer_mode_);
    const ScopedValue transform(state_.transform, outer_transform_);
    TensorImpl* const real = handle._impl();
    if (const auto found = proxies_.find(real); found != proxies_.end())
      return found->second.impl.get();
    const Value value = without_closed_wrappers(real->current());
    Layout layout = value.layout();
    layout.offset = layout.offset.is_symbolic() ? Size(0) : layout.offset;
    const Value first = add_input(layout, value);
    const auto impl = make_ref<TensorImpl>(first);
    impl->observer = serial;
    impl->scope = nullptr;
    proxies_[real] = {Tensor(Ref<TensorImpl>::share(real)), impl, first};
    return impl.get();
  }

  void after_copy(const Tensor& from, const Tensor& to) override {
    if (outer_tensors_ && own_impl(from)->observer != outer_tensors_->serial)
      outer_tensors_->after_copy(from, to);
  }
  void before_offset_read() override {
    if (outer_tensors_) outer_tensors_->before_offset_read();
  }
  void before_export() override { refuse("takes a pointer to a tensor's elements"); }
  void before_access(GradSlot& slot, bool) override {
    const auto owns = [&](const auto& entry) { return entry.second.impl.get() == slot.owner; };
    if (std::ranges::any_of(proxies_, owns)) refuse("uses the .grad of a tensor from outside");
  }
  Value read(const Value& value) override {
    if (!value.is_literal()) refuse("reads the elements of a tensor");
    return value;
  }
  void resolve(const Size&) override { refuse("branches on a size that depends on data"); }

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    if (&primitive == &prim::kNextKeys) {
      const Value keys = add_input(execute_without_data(primitive, inputs, attrs)[0].layout());
      draws_.emplace_back(graph_.inputs.back(), attrs);
      if (numel(keys.shape()).is_data_dependent()) resolve(0);
      return {keys};
    }
    for (const Value& input : inputs) note_raw(input);
    if (primitive.writes_first_input()) check_is_own(inputs[0]);
    return Tracer::process(primitive, inputs, attrs);
  }

  void check_is_own(const Value& target) {
    const int root = root_of(target);
    if (root < 0 || roots_[root].input < 0) return;
    const auto position = static_cast<std::size_t>(roots_[root].input);
    const std::string name = position >= argument_count_ ? "a tensor from outside"
                             : function_.argument_name   ? function_.argument_name(position)
                                                       : text("tensor ", position, " that it got");
    fail(op_, "a function in ", op_, " may write only to tensors that it made, and this writes to ",
         name, " (", roots_[root].whole.type(), "). clone() it first, and return the clone");
  }

  void review_proxies() {
    for (const auto& [real, proxy] : proxies_) {
      if (proxy.impl->value.is_same(proxy.first)) continue;
      is_impure = true;
      if (!proxy.impl->value.innermost().is_same(proxy.first))
        refuse("changes the shape or the data of a tensor from outside");
    }
  }

  UserBody finish_body(const Tensors& results) {
    Trace trace = finish();
    const auto is_result = [&](const Value& value) {
      return std::ranges::any_of(results, [&](const Tensor& result) {
        return own_impl(result)->value.innermost().storage() == value.storage();
      });
    };
    // In Python, garbage may still hold tensors. The watcher sees those that really get out.
    if (is_body && !function_.call_if_pure && !std::ranges::all_of(trace.escaped, is_result))
      fail(op_, "its function stores a tensor outside itself. Return that tensor instead");
    trace.drop_escaped();
    UserBody body;
    std::vector<int> inputs(trace.graph.inputs.begin(),
                            trace.graph.inputs.begin() + static_cast<int>(argument_count_));
    for (const auto& [id, attrs] : draws_) inputs.push_back(id), body.draws.push_back(attrs);
    for (std::size_t i = argument_count_; i < trace.inputs.size(); ++i) {
      const Value source = source_of(trace.inputs[i]);
      if (source) inputs.push_back(trace.graph.inputs[i]), body.captured.push_back(source);
    }
    for (const int id : trace.graph.outputs) {
      for (const Size& size : trace.graph.values[id].shape) check_is_known(size, trace.graph);
    }
    body.graph = std::move(trace.graph);
    body.graph.inputs = std::move(inputs);
    return body;
  }

  void check_is_known(const Size& size, const Graph& graph) {
    if (!is_body || !size.is_data_dependent()) return;
    SizeBindings outside;
    for (const Size& symbol : Body(graph).symbols) outside.bind(symbol, symbol);
    if (!outside.covers(size)) refuse("gives a result whose size depends on data");
  }

  Value source_of(const Value& input) const {
    if (const auto found = sources_.find(input.storage().get()); found != sources_.end())
      return found->second;
    const auto raw =
        std::ranges::find_if(raw_, [&](const Value& x) { return x.is_same_view(input); });
    return raw == raw_.end() ? input : *raw;
  }

  const char* const op_;
  const flat::BodyFunction& function_;
  const FusionPause unfused_;
  ThreadState& state_ = thread_state();
  TensorObserver* const outer_tensors_ = state_.tensor_observer;
  Mode* const outer_mode_ = state_.mode;
  Interpreter* const outer_transform_ = state_.transform;
  std::size_t argument_count_ = 0;
  std::unordered_map<const TensorImpl*, Proxy> proxies_;
  /// By the storage of each input that is not hidden.
  std::unordered_map<const Storage*, Value> sources_;
  std::vector<Value> raw_;
  /// The input for each draw, and its attributes.
  std::vector<std::pair<int, Attrs>> draws_;
};

template <class Call>
std::optional<UserBody> try_trace(const char* op, const flat::BodyFunction& function,
                                  const Types& arguments, const Call& call) {
  BodyTracer tracer(op, function);
  try {
    std::optional<UserBody> body = tracer.trace(arguments, call);
    return tracer.is_impure ? std::nullopt : body;
  } catch (const std::exception&) {
    if (!tracer.is_impure) throw;
    return std::nullopt;
  }
}

}  // namespace

UserBody trace_function(const char* op, const flat::BodyFunction& function,
                        const Types& arguments) {
  const auto call = [&](const Tensors& given) { return std::optional(function.call(given)); };
  return BodyTracer(op, function).trace(arguments, call).value();
}

UserBody trace_whole_function(const char* op, const flat::Map& function, const Types& arguments) {
  const flat::BodyFunction whole{function};
  BodyTracer tracer(op, whole);
  tracer.is_body = false;
  return tracer.trace(arguments, function).value();
}

Value captured_value(const Mode& mode, const Value& proxy) {
  const auto* tracer = dynamic_cast<const BodyTracer*>(&mode);
  return tracer ? tracer->captured_value(proxy) : Value();
}

std::optional<UserBody> trace_if_pure(const char* op, const flat::BodyFunction& function,
                                      const Types& arguments) {
  if (function.call_if_pure) {
    HostWatch*& watch = thread_state().host_watch;
    const bool is_watched = watch != nullptr;
    const ScopedValue own_watch(watch, nullptr);
    std::optional<UserBody> body = try_trace(op, function, arguments, function.call_if_pure);
    // A trace around this one must see what the function reads, and so it runs once more.
    if (!body || !is_watched) return body;
  }
  const auto call = [&](const Tensors& given) { return std::optional(function.call(given)); };
  return try_trace(op, function, arguments, call);
}

KeyBlocks::KeyBlocks(std::span<const UserBody> bodies) {
  for (const UserBody& body : bodies) {
    Shape own(generators_.size(), 0);
    for (const Attrs& draw : body.draws) {
      const std::size_t position = position_of(draw);
      if (position == generators_.size()) {
        generators_.push_back(draw.as<prim::KeyAttrs>().generator);
        lengths_.push_back(0), own.push_back(0);
      }
      own[position] += numel(draw.as<prim::KeyAttrs>().shape);
      lengths_[position] = Size::max(lengths_[position], own[position]);
    }
  }
}

std::size_t KeyBlocks::position_of(const Attrs& draw) const {
  return std::ranges::find(generators_, draw.as<prim::KeyAttrs>().generator) - generators_.begin();
}

Values KeyBlocks::draw(const Shape& leading) const {
  Values blocks;
  for (std::size_t i = 0; i < generators_.size(); ++i) {
    Shape shape = leading;
    shape.push_back(lengths_[i]);
    blocks.push_back(draw_again(prim::KeyAttrs{shape, generators_[i]}));
  }
  return blocks;
}

Values KeyBlocks::draw_seeds() const {
  Values seeds;
  for (const auto& generator : generators_)
    seeds.push_back(draw_again(prim::KeyAttrs{{}, generator}));
  return seeds;
}

Values KeyBlocks::expand(Values& seeds) const {
  Values blocks;
  for (std::size_t i = 0; i < seeds.size(); ++i) {
    blocks.push_back(
        prim::random(seeds[i], prim::Distribution::kBits, {lengths_[i] + 1, 2}, int64));
    seeds[i] = prim::select(blocks.back(), 0, lengths_[i]);
  }
  return blocks;
}

Values KeyBlocks::split(Inputs blocks, const UserBody& body) const {
  Values keys;
  Shape taken(generators_.size(), 0);
  for (const Attrs& draw : body.draws) {
    const std::size_t position = position_of(draw);
    const Value& block = blocks[position];
    const int64_t axis = block.rank() - 2;
    const Shape& own = draw.as<prim::KeyAttrs>().shape;
    Shape shape = block.shape().sub(0, axis);
    shape.append(own);
    shape.push_back(2);
    keys.push_back(prim::reshape(prim::narrow(block, axis, taken[position], numel(own)), shape));
    taken[position] += numel(own);
  }
  return keys;
}

}  // namespace taper::detail::control
