// Saved-tensor hooks and checkpointing. Both replace the plain value beneath a saved value's
// wrappers, and so need no rule for any transform.
#include "taper/autograd/saved_tensors.h"

#include <mutex>
#include <unordered_map>

#include "graph/mode_frame.h"
#include "graph/tracer.h"
#include "primitives/layout.h"
#include "tensor/access.h"
#include "transforms/call.h"
#include "transforms/tape.h"
#include "transforms/wrappers.h"

namespace taper {
namespace detail {
namespace {

// The wrappers and the layout, without the memory.
Value shell_of(const Value& value) {
  return over_memory(value, Value(value.innermost().layout(), nullptr));
}

void check_unchanged(const Storage& storage, uint32_t version, const char* op) {
  if (storage.version == version) return;
  fail(op, "a value needed for the gradient has been modified by an inplace operation: it was ",
       "saved at version ", version, " and is now at version ", storage.version,
       ". clone() it before writing to it");
}

class UserPacked final : public PackedValue {
 public:
  UserPacked(const Value& value, const std::function<SavedTensorHooks::Unpack(const Tensor&)>& pack)
      : shell_(shell_of(value)) {
    const Ref<Storage>& storage = value.innermost().storage();
    const int32_t holders = storage->use_count();
    version_ = storage->version;
    const ScopedValue outside(thread_state().transform, nullptr);
    unpack_ = pack(wrap(Value(value.innermost().layout(), storage)));
    if (!unpack_) fail<ValueError>("saved_tensors_hooks", "pack returned an empty function");
    if (storage->use_count() > holders) kept_ = storage;
  }

  Value unpack() const override {
    const ScopedValue outside(thread_state().transform, nullptr);
    const Value plain = value_of(unpack_()).innermost();
    const Value& saved = shell_.innermost();
    if (plain.dtype() != saved.dtype() || plain.device() != saved.device() ||
        !require_equal(plain.shape(), saved.shape(), "saved_tensors_hooks")) {
      fail("saved_tensors_hooks", "packed ", saved.type(), " on ", saved.device(),
           ", and unpacked ", plain.type(), " on ", plain.device());
    }
    if (plain.storage() == kept_) check_unchanged(*kept_, version_, "saved_tensors_hooks");
    return over_memory(shell_, plain);
  }

 private:
  Value shell_;
  SavedTensorHooks::Unpack unpack_;
  /// The saved memory, if the hook held on to it.
  Ref<Storage> kept_;
  uint32_t version_ = 0;
};

// The primitives of one checkpointed region. Memory that it made is known by number only.
class Recipe final : public Object {
 public:
  struct Operand {
    /// For memory that the region made, only its layout.
    Value value;
    int memory = -1;
    uint32_t version = 0;
  };
  struct Step {
    const Primitive* primitive;
    Attrs attrs;
    std::vector<Operand> inputs;
    /// The number of each output's memory, or -1 if it is not new.
    Ints outputs;
  };
  struct Saved {
    Operand operand;
    /// How many steps came before it was saved.
    std::size_t position;
    /// Where it goes once computed. It expires with the tape's node.
    std::weak_ptr<Value> result;
  };

  /// Fills the results that are still wanted, the first time that it is called.
  void run() {
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) {
      const LongWork waiting;  // The holder may need the GIL to finish.
      lock.lock();
    }
    memories_.assign(memory_count, nullptr);
    const ScopedValue outside(thread_state().transform, nullptr);
    std::size_t done = 0;
    for (const Saved& each : saved) {
      const std::shared_ptr<Value> result = each.result.lock();
      if (!result || *result) continue;
      for (; done < each.position; ++done) run_step(steps[done]);
      *result = find(each.operand);
    }
    memories_.clear();
  }

  std::vector<Step> steps;
  std::vector<Saved> saved;
  int memory_count = 0;

 private:
  Value find(const Operand& operand) const {
    if (operand.memory >= 0) return {operand.value.layout(), memories_[operand.memory]};
    check_unchanged(*operand.value.storage(), operand.version, "checkpoint");
    return operand.value;
  }

  void run_step(const Step& step) {
    Values inputs;
    for (const Operand& operand : step.inputs) inputs.push_back(find(operand));
    for (std::size_t i = 0; step.primitive == &prim::kWrite && i < saved.size(); ++i) {
      const std::shared_ptr<Value> result = saved[i].result.lock();
      if (result && *result && result->storage() == inputs[0].storage())
        *result = prim::copy(*result);
    }
    const Values outputs = bind(*step.primitive, inputs, step.attrs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (step.outputs[i] >= 0) memories_[step.outputs[i]] = outputs[i].storage();
    }
  }

  std::mutex mutex_;
  std::vector<Ref<Storage>> memories_;
};

class Recomputed final : public PackedValue {
 public:
  Recomputed(const Value& value, Ref<Recipe> recipe)
      : shell_(shell_of(value)), recipe_(std::move(recipe)) {}

  Value unpack() const override {
    if (!*result) recipe_->run();
    return over_memory(shell_, *result);
  }

  const std::shared_ptr<Value> result = std::make_shared<Value>();

 private:
  Value shell_;
  Ref<Recipe> recipe_;
};

class Recorder final : public Mode, public SavedValueHooks {
 public:
  bool keeps_calls() const override { return true; }

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    if (&primitive == &kCall && !is_fused_call(primitive, attrs)) {
      return run_body_under(*this, inputs, attrs);
    }
    std::erase_if(made_, [](const auto& entry) { return entry.second.first->use_count() == 1; });
    const bool writes_outside = &primitive == &prim::kWrite && memory_of(inputs[0]) < 0;
    if (writes_outside) keep_old_elements(inputs[0].storage());
    Values outputs = bind(primitive, inputs, attrs);
    // Random keys and sizes are kept, and checks have passed.
    if (writes_outside || (primitive.has_effect() && &primitive != &prim::kWrite)) return outputs;
    Recipe::Step step{&primitive, attrs, {}, {}};
    for (const Value& input : inputs) step.inputs.push_back(operand_for(input));
    bool is_needed = outputs.empty();
    for (const Value& output : outputs) {
      bool is_new = output.device().type != DeviceType::kLazy && memory_of(output) < 0;
      for (const Value& input : inputs) is_new = is_new && input.storage() != output.storage();
      step.outputs.push_back(is_new ? recipe_->memory_count++ : -1);
      if (is_new) made_[output.storage().get()] = {output.storage(), step.outputs.back()};
      is_needed = is_needed || is_new;
    }
    if (is_needed) recipe_->steps.push_back(std::move(step));
    return outputs;
  }

  // Code that has the elements may change them unseen, so from now on they are kept.
  Value read(const Value& value) override {
    made_.erase(value.storage().get());
    return Mode::read(value);
  }

  Ref<PackedValue> pack(const Value& value, const Interpreter& tape) override {
    const Value& plain = value.innermost();
    if (memory_of(plain) < 0) return outer_ ? outer_->pack(value, tape) : nullptr;
    auto packed = make_ref<Recomputed>(value, recipe_);
    recipe_->saved.push_back({operand_for(plain), recipe_->steps.size(), packed->result});
    return packed;
  }

 private:
  int memory_of(const Value& value) const {
    const auto found = made_.find(value.storage().get());
    return found == made_.end() ? -1 : static_cast<int>(found->second.second);
  }

  Recipe::Operand operand_for(const Value& value) const {
    const int memory = memory_of(value);
    return {memory < 0 ? value : Value(value.layout(), nullptr), memory, value.storage()->version};
  }

  void keep_old_elements(const Ref<Storage>& storage) {
    for (Recipe::Step& step : recipe_->steps) {
      for (Recipe::Operand& operand : step.inputs) {
        if (operand.value.storage() == storage) operand = {prim::copy(operand.value)};
      }
    }
  }

  Ref<Recipe> recipe_ = make_ref<Recipe>();
  std::unordered_map<const Storage*, std::pair<Ref<Storage>, int64_t>> made_;
  SavedValueHooks* outer_ = thread_state().saved_value_hooks;
};

}  // namespace

class UserHooks final : public SavedValueHooks {
 public:
  Ref<PackedValue> pack(const Value& value, const Interpreter&) override {
    return make_ref<UserPacked>(value, function);
  }

  std::function<SavedTensorHooks::Unpack(const Tensor&)> function;
  SavedValueHooks* outer = thread_state().saved_value_hooks;
};

}  // namespace detail

using namespace detail;

SavedTensorHooks::SavedTensorHooks(std::function<Unpack(const Tensor&)> pack)
    : hooks_(std::make_unique<UserHooks>()) {
  if (!pack) fail<ValueError>("saved_tensors_hooks", "needs a function, and got an empty one");
  hooks_->function = std::move(pack);
  thread_state().saved_value_hooks = hooks_.get();
}

SavedTensorHooks::~SavedTensorHooks() { thread_state().saved_value_hooks = hooks_->outer; }

bool SavedTensorHooks::_is_innermost() const {
  return thread_state().saved_value_hooks == hooks_.get();
}

void checkpoint(const std::function<void()>& region) {
  ThreadState& state = thread_state();
  // What a graph keeps is settled when it is compiled or differentiated.
  for (Mode* mode = state.mode; mode; mode = mode->parent) {
    if (dynamic_cast<Tracer*>(mode)) return region();
  }
  if (!is_grad_enabled()) return region();
  Recorder recorder;
  const ModeScope watching(recorder);
  const ScopedValue saving(state.saved_value_hooks, &recorder);
  region();
}

}  // namespace taper
