// A user's Function as the Callable of a `call`.
//
// The rules may meet other values than the forward did: mapped, traced or differentiated ones. So a
// saved tensor is remembered only as a place among the call's inputs and outputs, and one that is
// neither becomes an extra output. Nothing records how the forward made that, so if it is active
// in an input, a higher derivative through it raises. Otherwise it is a constant.
#include "autograd/function.h"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>

#include "autograd/activity.h"
#include "autograd/function_views.h"
#include "core/thread_state.h"
#include "dispatch/deferral.h"
#include "primitives/create.h"
#include "primitives/layout.h"
#include "taper/autograd/hooks.h"
#include "taper/tensor/modes.h"
#include "tensor/impl.h"
#include "transforms/batch.h"
#include "transforms/call.h"
#include "transforms/forward.h"
#include "transforms/node_hook.h"

namespace taper::detail {
namespace {

using autograd::Context;

int64_t position_of(const Tensor& tensor, const Tensors& among) {
  const auto found = std::find_if(among.begin(), among.end(),
                                  [&](const Tensor& other) { return other.is_same(tensor); });
  return found == among.end() ? -1 : found - among.begin();
}

// The rules replace any history that the forward recorded for itself under enable_grad.
Value without_history(const Value& value) {
  const Value& open = without_closed_wrappers(value);
  return as_recorded(open) ? without_history(open.wrapper()->inner) : open;
}

struct Place {
  int64_t input = -1, output = -1;
  /// In eager mode, a tensor that has a history of its own.
  Tensor held = {};
  /// Whether the host has kept the tensor, and needs another only for its history.
  bool is_with_host = false;
};
using Places = std::vector<Place>;

// A saved parameter comes back as the same tensor, with its class and attributes.
Tensor leaf_or_new(const Value& value) {
  const Recorded* recorded = value.level() == kEagerTapeLevel ? as_recorded(value) : nullptr;
  const Tensor leaf = recorded ? autograd::GradFn(recorded->edge.node, 0).variable() : Tensor();
  const bool is_same = leaf.defined() && value_of(leaf).level() == kEagerTapeLevel &&
                       value_of(leaf).innermost().is_same(value.innermost());
  return is_same ? leaf : wrap(value);
}

template <class Visit>
void for_each_tangent(const Value& value, const Visit& visit) {
  for (const Wrapper* at = value.wrapper(); at; at = at->inner.wrapper()) {
    if (!at->companion() || !at->interpreter->is_open()) continue;
    visit(*at->companion());
    for_each_tangent(*at->companion(), visit);
  }
}

// A site without its extra outputs.
class ReturnedSite final : public Site {
 public:
  ReturnedSite(const Site& site, std::size_t count) : site_(site), count_(count) {}

  const Attrs& attrs() const override { return site_.attrs(); }
  std::size_t input_count() const override { return site_.input_count(); }
  std::size_t output_count() const override { return count_; }
  Value input(std::size_t i) const override { return site_.input(i); }
  Value output(std::size_t i) const override { return site_.output(i); }
  const Type& input_type(std::size_t i) const override { return site_.input_type(i); }
  const Type& output_type(std::size_t i) const override { return site_.output_type(i); }
  bool needs(std::size_t i) const override { return site_.needs(i); }

 private:
  const Site& site_;
  std::size_t count_;
};

// One application. Its members describe the one time that its body or its batching rule runs.
class Application final : public Callable {
 public:
  using Autocasts = std::array<AutocastState, std::extent_v<decltype(ThreadState::autocast)>>;

  Application(Ref<const UserFunction> function, Autocasts autocast, Mask defined)
      : function_(std::move(function)), autocast_(autocast), defined_(std::move(defined)) {}

  Tensors apply(const Tensors& inputs) {
    is_eager_ = is_plain_eager();
    const ScopedValue lend(originals_, &inputs);
    const Values results = call(Ref<const Callable>::share(this), values_of(inputs));
    const std::string name = written_.contains(true) ? describe() : "";
    Tensors outputs;
    for (std::size_t o = 0; o < results.size(); ++o) {
      const int64_t target = targets_[o];
      if (target >= 0) {
        const GradMode recording(o < output_count_ && is_grad_enabled());
        assign(inputs[target], results[o], name);
      }
      if (o < output_count_) outputs.push_back(target >= 0 ? inputs[target] : wrap(results[o]));
    }
    for (const auto& [o, view] : std::exchange(views_, {})) {
      if (!view.is_of_input && view.source >= outputs.size()) outputs.resize(view.source + 1);
      if (!view.is_of_input && !outputs[view.source].defined())
        outputs[view.source] = wrap(results[view.source]);
      const Tensor& source = view.is_of_input ? inputs[view.source] : outputs[view.source];
      outputs[o] = rebuild_view(view, source, results[o], describe());
    }
    outputs.resize(output_count_);
    for (std::size_t o = 0; o < output_count_; ++o) outputs[o] = outputs[firsts_[o]];
    return outputs;
  }

  FunctionOfNode parts() const {
    FunctionOfNode parts{function_.get(), context_._record.host.get(), {}};
    for (const Places* places : {&for_backward_, &for_forward_, &attributes_}) {
      for (const Place& place : *places) {
        if (place.held.defined()) parts.tensors.push_back(&place.held);
      }
    }
    return parts;
  }

  Tensors saved_at(const Site& site) const { return fetch(for_backward_, site); }

  std::string describe() const override { return function_->name(); }
  bool has_jvp() const override { return function_->has_jvp; }
  bool has_vjp() const override { return true; }
  bool undefined_is_unused() const override { return true; }
  bool is_differentiable(std::size_t o) const override { return differentiable_[o]; }
  bool reads_input(std::size_t i) const override { return reads(&Place::input, i); }
  bool reads_output(std::size_t o) const override { return reads(&Place::output, o); }

  Ref<const Callable> renewed() const override {
    auto other = make_ref<Application>(function_, autocast_, defined_);
    other->written_ = written_;
    other->needs_ = needs_;
    other->needs_are_final_ = needs_are_final_.load();
    return other;
  }

  // A graph may be replayed with more derivatives than it was traced with.
  void before_call(Inputs inputs) const override {
    needs_.resize(inputs.size());
    for (std::size_t i = 0; i < inputs.size() && !needs_are_final_; ++i)
      needs_[i] |= carries_derivative(inputs[i]);
  }

  Values body(Inputs values) const override {
    written_.resize(values.size());
    Tensors inputs;
    Ints stamps;
    for (std::size_t i = 0; i < values.size(); ++i) {
      // A graph's values never change, so a replay gives the forward a copy to write to.
      inputs.push_back(is_original(i, values[i])
                           ? (*originals_)[i]
                           : wrap(written_[i] ? prim::copy(values[i]) : values[i]));
      stamps.push_back(write_count(inputs[i]));
    }
    std::optional<Activity> activity;
    begin(inputs, activity);
    const NoGrad silent;
    const AutocastAsApplied casting(autocast_);
    const Tensors outputs = function_->forward(context_, with_undefined(inputs));
    for (std::size_t i = 0; i < inputs.size(); ++i)
      written_[i] |= write_count(inputs[i]) != stamps[i];
    return finish_forward(inputs, outputs, activity);
  }

  Values batch(Inputs values, const Batch& batch) const override {
    if (!function_->has_vmap) return Callable::batch(values, batch);
    autograd::VmapInfo info{batch.size, randomness_of_running_rule(), {}};
    const bool* mapped = batch.mapped.begin();
    for (const bool defined : defined_) info.mapped.push_back(defined && *mapped++);
    const Tensors batches = wrap_all(values);
    const Tensors results = function_->vmap(info, with_undefined(batches));

    // The other rules see one example, so the context is set up on one.
    const BatchScope scope(batch.size, info.randomness);
    Tensors inputs;
    Tensors outputs;
    for (std::size_t i = 0; i < values.size(); ++i) {
      inputs.push_back(batch.mapped[i] ? wrap(scope.input(value_of(batches[i]))) : batches[i]);
    }
    for (const Tensor& result : results) {
      if (result.dim() == 0 || !require_equal(result.size(0), batch.size, describe())) {
        fail(describe(), "its vmap rule returned the shape ", result.shape(), " for a batch of ",
             batch.size);
      }
      const int64_t same = position_of(result, batches);
      outputs.push_back(same >= 0 && batch.mapped[same] ? inputs[same]
                                                        : wrap(scope.input(value_of(result))));
    }
    written_.resize(values.size());
    std::optional<Activity> activity;
    begin(inputs, activity);
    for (std::size_t o = 0; activity && o < outputs.size(); ++o)
      activity->mark(value_of(outputs[o]), ~Activity::Sources());
    function_->setup_context(context_, with_undefined(inputs), outputs);
    Values finished = finish_forward(inputs, outputs, activity);
    for (Value& value : finished) value = scope.output(value);
    return finished;
  }

  Values vjp(const Site& site, Inputs cotangents) const override {
    for (std::size_t o = output_count_; o < cotangents.size(); ++o) {
      if (cotangents[o] && varies(o, site)) refuse_higher_derivative();
    }
    if (!function_->has_backward) {
      if (function_->has_jvp) return Callable::vjp(ReturnedSite(site, output_count_), cotangents);
      fail<NotImplementedError>(describe(),
                                "cannot be differentiated: it has neither a backward nor a jvp");
    }
    Context context = context_at(site, for_backward_);
    Tensors grads;
    for (std::size_t o = 0; o < output_count_; ++o)
      grads.push_back(materialized(cotangents[o], site.output_type(o)));
    const Tensors results = run_rule(&UserFunction::backward, context, grads);
    if (results.size() != defined_.size()) {
      fail(describe() + "Backward", "returned ", results.size(), " gradients for ", defined_.size(),
           " tensor arguments");
    }
    Values pulled;
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (defined_[i]) pulled.push_back(results[i].defined() ? value_of(results[i]) : Value());
    }
    for (std::size_t i = 0; thread_state().gradient_dtype_fault && i < pulled.size(); ++i) {
      if (!pulled[i] || !site.needs(i) || pulled[i].dtype() == site.input_type(i).dtype) continue;
      *thread_state().gradient_dtype_fault =
          text("Gradient dtype mismatch: ", describe(), " returned ", pulled[i].dtype(),
               " for its tensor argument ", i, ", which is ", site.input_type(i).dtype);
    }
    return pulled;
  }

  Values jvp(const Site& site, Inputs tangents) const override {
    Values pushed = function_->has_jvp ? own_jvp(site, tangents)
                                       : Callable::jvp(ReturnedSite(site, output_count_), tangents);
    pushed.resize(site.output_count());
    // These tangents are unknown, and a first derivative does not use them. See run_rule.
    for (std::size_t o = output_count_; o < pushed.size(); ++o) {
      if (!varies(o, site)) continue;
      const Type& type = site.output_type(o);
      pushed[o] =
          prim::full({{}, type.dtype, type.device}, std::numeric_limits<double>::quiet_NaN());
    }
    return pushed;
  }

  void refuse_unknown_tangent(std::size_t output, const Value& value) const {
    if (output >= output_count_)
      for_each_tangent(value, [&](const Value&) { refuse_higher_derivative(); });
  }

 private:
  Values own_jvp(const Site& site, Inputs tangents) const {
    Context context = context_at(site, for_forward_);
    Tensors given;
    for (std::size_t i = 0; i < tangents.size(); ++i)
      given.push_back(materialized(tangents[i], site.input_type(i)));
    const Tensors results = run_rule(&UserFunction::jvp, context, with_undefined(given));
    if (results.size() != output_count_) {
      fail(describe(), "its jvp returned ", results.size(), " tangents for ", output_count_,
           " outputs");
    }
    Values pushed(output_count_, Value());
    for (std::size_t o = 0; o < output_count_; ++o) {
      if (!results[o].defined() || !differentiable_[o]) continue;
      pushed[o] = check_tangent(value_of(results[o]), site.output_type(o), describe() + ".jvp");
    }
    return pushed;
  }

  // Raises if a tangent of the results comes from the unknown one of an extra output.
  Tensors run_rule(Tensors (UserFunction::*rule)(Context&, const Tensors&) const, Context& context,
                   const Tensors& derivatives) const {
    std::optional<Activity> activity;
    const auto mark = [&](const Places& places, const Tensors& tensors) {
      for (std::size_t i = 0; i < places.size(); ++i) {
        if (!is_extra(places[i]) || !tensors[i].defined()) continue;
        for_each_tangent(value_of(tensors[i]), [&](const Value& tangent) {
          (activity ? *activity : activity.emplace()).mark(tangent, 1);
        });
      }
    };
    mark(rule == &UserFunction::jvp ? for_forward_ : for_backward_, context._record.for_backward);
    mark(attributes_, context._record.attributes);
    Tensors results = (*function_.*rule)(context, derivatives);
    for (const Tensor& result : results) {
      if (!activity || !result.defined()) continue;
      for_each_tangent(value_of(result), [&](const Value& tangent) {
        if (activity->sources_of(tangent) != 0) refuse_higher_derivative();
      });
    }
    return results;
  }

  [[noreturn]] void refuse_higher_derivative() const {
    fail(describe(),
         "cannot be differentiated twice: its rule uses a tensor that forward computed ",
         "from the inputs and did not return. Compute it in the rule from saved inputs, return it ",
         "as an output, or detach() it in the rule if it is meant as a constant");
  }

  bool is_extra(const Place& place) const {
    return place.output >= static_cast<int64_t>(output_count_);
  }

  // Whether an extra output is active in an input that is being differentiated.
  bool varies(std::size_t o, const Site& site) const {
    for (std::size_t i = 0; i < site.input_count(); ++i) {
      if (site.needs(i) && (sources_[o] & Activity::source(i)) != 0) return true;
    }
    return false;
  }

  Tensors fetch(const Places& places, const Site& site) const {
    const bool is_recorded = is_grad_enabled();
    Tensors tensors;
    for (const Place& place : places) {
      if (place.input >= 0) {
        tensors.push_back(leaf_or_new(site.input(place.input)));
      } else if (place.output < 0 || (place.is_with_host && !is_recorded)) {
        tensors.push_back(place.held);
      } else {
        const Value value = site.output(place.output);
        tensors.push_back(wrap(is_extra(place) && !is_recorded ? without_history(value) : value));
      }
    }
    return tensors;
  }

  // A replay runs outside the autocast block that the first run was in.
  struct AutocastAsApplied {
    explicit AutocastAsApplied(const Autocasts& applied) : other(applied) { swap(); }
    ~AutocastAsApplied() { swap(); }
    void swap() { std::swap_ranges(other.begin(), other.end(), thread_state().autocast); }
    Autocasts other;
  };

  static int64_t write_count(const Tensor& tensor) {
    const TensorImpl& root = tensor._impl()->root();
    return root.is_functional() ? root.epoch : root.value.innermost().storage()->version;
  }

  // Outside transforms the forward gets the caller's own tensors, with their classes and
  // attributes.
  bool is_original(std::size_t i, const Value& value) const {
    if (!originals_ || thread_state().transform) return false;
    const Value& original = without_closed_wrappers(value_of((*originals_)[i]));
    return original.level() <= kEagerTapeLevel && original.innermost().is_same(value);
  }

  // Puts the call's inputs back among the arguments that were undefined tensors.
  Tensors with_undefined(const Tensors& inputs) const {
    Tensors all;
    auto next = inputs.begin();
    for (const bool defined : defined_) all.push_back(defined ? *next++ : Tensor());
    return all;
  }

  void begin(const Tensors& inputs, std::optional<Activity>& activity) const {
    for (std::size_t i = 0; i < inputs.size() && (!is_eager_ || is_grad_enabled()); ++i) {
      if (!needs_[i]) continue;
      (activity ? *activity : activity.emplace()).mark(value_of(inputs[i]), Activity::source(i));
    }
    context_ = {};
    context_._record.is_eager = is_eager_;
    const bool* next = needs_.begin();
    for (const bool defined : defined_) context_._record.needs.push_back(defined && *next++);
  }

  Values finish_forward(const Tensors& inputs, const Tensors& outputs,
                        const std::optional<Activity>& activity) const {
    FunctionRecord& record = context_._record;
    Values values;
    output_count_ = outputs.size();
    targets_.clear();
    differentiable_.clear();
    sources_.clear();
    firsts_.clear();
    views_.clear();
    const auto add = [&](Value value, int64_t target, bool differentiable) {
      differentiable_.push_back(differentiable && is_inexact(value.dtype()));
      targets_.push_back(target);
      sources_.push_back(0);
      values.push_back(std::move(value));
      return values.ssize() - 1;
    };
    for (const Tensor& dirty : record.dirty) {
      const int64_t i = position_of(dirty, inputs);
      if (i < 0 || position_of(dirty, outputs) < 0)
        fail(describe(), "a tensor that is marked dirty must be an input, and must be returned");
      written_[i] = true;
    }
    const Tensors viewed = with_overlapped_bases(outputs, inputs);
    for (const Tensor& output : outputs) {
      const Value value = without_history(value_of(output));
      const std::size_t o = values.size();
      const bool is_dirty = position_of(output, record.dirty) >= 0;
      firsts_.push_back(position_of(output, outputs));
      // A write to an alias of another tensor would bypass that tensor's history.
      bool aliases = firsts_.back() < values.ssize();
      if (!aliases && !is_dirty && originals_) {
        if (auto view = find_view(o, viewed, inputs, *originals_)) {
          views_.emplace_back(o, std::move(*view));
          aliases = true;
        }
      }
      for (const Tensor& input : inputs)
        aliases |= value_of(input).innermost().storage() == value.innermost().storage();
      add(aliases ? prim::copy(value) : value, is_dirty ? position_of(output, inputs) : -1,
          position_of(output, record.non_differentiable) < 0);
    }
    for (std::size_t o = outputs.size(); o < viewed.size(); ++o)
      add(without_history(value_of(viewed[o])), -1, false);
    // Other writes have landed in the caller's memory, unless a transform is running.
    for (int64_t i = 0; i < written_.ssize() && thread_state().transform && originals_; ++i) {
      if (written_[i] && !targets_.contains(i)) add(value_of(inputs[i]), i, false);
    }
    const auto place_of = [&](const Tensor& tensor, bool is_attribute) -> Place {
      if (!tensor.defined()) return {};
      const int64_t i = position_of(tensor, record.dirty) < 0 ? position_of(tensor, inputs) : -1;
      const int64_t o = position_of(tensor, outputs);
      const bool is_with_host = is_attribute && is_eager_ && o < 0;
      if (i >= 0) return {.input = is_with_host ? -1 : i};
      if (o >= 0) return {.output = o};
      if (is_eager_ && tensor.requires_grad()) return {.held = is_with_host ? Tensor() : tensor};
      const Activity::Sources sources = activity ? activity->sources_of(value_of(tensor)) : 0;
      if (is_with_host && sources == 0) return {};
      const int64_t extra = add(without_history(value_of(tensor)), -1, sources != 0);
      sources_.back() = sources;
      return {.output = extra, .is_with_host = is_with_host};
    };
    const auto place_all = [&](const Tensors& tensors, bool are_attributes) {
      Places places;
      for (const Tensor& tensor : tensors) places.push_back(place_of(tensor, are_attributes));
      return places;
    };
    for_backward_ = place_all(record.for_backward, false);
    for_forward_ =
        record.for_forward.empty() ? for_backward_ : place_all(record.for_forward, false);
    attributes_ = place_all(record.attributes, true);
    record = {.host = std::move(record.host), .materialize_grads = record.materialize_grads};
    return values;
  }

  bool reads(int64_t Place::*side, std::size_t index) const {
    const auto names = [&](const Place& place) {
      return place.*side == static_cast<int64_t>(index);
    };
    const Places& saved = function_->has_backward ? for_backward_ : for_forward_;
    return std::any_of(saved.begin(), saved.end(), names) ||
           std::any_of(attributes_.begin(), attributes_.end(), names);
  }

  Context context_at(const Site& site, const Places& saved) const {
    Context context = context_;
    context._record.for_backward = fetch(saved, site);
    context._record.attributes = fetch(attributes_, site);
    std::size_t i = 0;
    for (const bool defined : defined_) {
      context._record.needs.push_back(defined && (needs_[i] || site.needs(i)));
      i += defined;
    }
    // A graph that holds this rule reads the extra outputs, so a replay must save the same ones.
    if (is_watched()) needs_are_final_ = true;
    return context;
  }

  Tensor materialized(const Value& derivative, const Type& type) const {
    return wrap(derivative || !context_._record.materialize_grads ? derivative
                                                                  : prim::full(type, 0));
  }

  Ref<const UserFunction> function_;
  Autocasts autocast_;
  /// For each tensor argument, whether it is defined, and so is an input of the call.
  Mask defined_;
  const Tensors* originals_ = nullptr;
  bool is_eager_ = false;

  mutable Context context_;
  mutable Places for_backward_, for_forward_, attributes_;
  /// The outputs from this one on are extra.
  mutable std::size_t output_count_ = 0;
  /// For each output, the input that it must be written to, or -1.
  mutable Ints targets_;
  /// For each returned output, the first that is the same tensor.
  mutable Ints firsts_;
  /// For each extra output, the inputs in which it is active.
  mutable SmallVector<Activity::Sources, 4> sources_;
  /// The outputs that are views, until `apply` has rebuilt them.
  mutable std::vector<std::pair<std::size_t, ReturnedView>> views_;
  mutable Mask differentiable_, written_;
  /// For each input, whether a derivative in it may be asked for.
  mutable Mask needs_;
  mutable std::atomic<bool> needs_are_final_ = false;
};

}  // namespace

bool is_plain_eager() {
  const ThreadState& state = thread_state();
  // A checkpoint's mode, which is also the hooks of its region, runs each body once as eager does.
  const Mode* mode = state.mode;
  while (dynamic_cast<const SavedValueHooks*>(mode)) mode = mode->parent;
  return !state.transform && (!mode || mode == thread_state().deferring_mode) && !state.dual_level;
}

FunctionOfNode function_of(const Payload* payload) {
  const auto* application = dynamic_cast<const Application*>(payload);
  return application ? application->parts() : FunctionOfNode();
}

Tensors saved_tensors_of(const Ref<Node>& node) {
  Tensors saved;
  if (const auto* application = dynamic_cast<const Application*>(node->attrs.payload()))
    with_site(node, [&](const Site& site) { saved = application->saved_at(site); });
  return saved;
}

Tensors apply_function(Ref<const UserFunction> function, const Tensors& inputs) {
  Application::Autocasts autocast;
  std::copy_n(thread_state().autocast, autocast.size(), autocast.begin());
  Mask defined;
  Tensors present;
  for (const Tensor& input : inputs) {
    defined.push_back(input.defined());
    if (input.defined()) present.push_back(input);
  }
  return make_ref<Application>(std::move(function), autocast, std::move(defined))->apply(present);
}

std::string class_name(const std::type_info& type) {
  char* demangled = abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr);
  const std::string name = demangled ? demangled : type.name();
  std::free(demangled);
  const std::size_t scope = name.rfind("::", name.find('<'));
  return scope == std::string::npos ? name : name.substr(scope + 2);
}

void refuse_unknown_tangent(const Callable& callable, std::size_t output, const Value& value) {
  if (const Callable* example = example_of(callable))
    return refuse_unknown_tangent(*example, output, value);
  if (const auto* application = dynamic_cast<const Application*>(&callable))
    application->refuse_unknown_tangent(output, value);
}

}  // namespace taper::detail
