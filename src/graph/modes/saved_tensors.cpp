// Saved-tensor hooks. They replace the plain value beneath a saved value's wrappers, and so need no
// rule for any transform.
#include "taper/autograd/saved_tensors.h"

#include "graph/modes/rematerialisation.h"
#include "graph/modes/saved_tensors.h"
#include "tensor/access.h"
#include "transforms/tape.h"
#include "transforms/wrappers.h"

namespace taper {
namespace detail {
namespace {

// The wrappers and the layout, without the memory.
Value shell_of(const Value& value) {
  return over_memory(value, Value(value.innermost().layout(), nullptr));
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

  const SavedTensorHooks::Unpack& function() const { return unpack_; }

 private:
  Value shell_;
  SavedTensorHooks::Unpack unpack_;
  /// The saved memory, if the hook held on to it.
  Ref<Storage> kept_;
  uint32_t version_ = 0;
};

}  // namespace

const SavedTensorHooks::Unpack* unpack_of(const PackedValue& packed) {
  const auto* user = dynamic_cast<const UserPacked*>(&packed);
  return user ? &user->function() : nullptr;
}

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

}  // namespace taper
