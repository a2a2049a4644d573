#include "taper/nn/module.h"

#include <algorithm>
#include <set>

#include "compiler/frontend/call_tracer.h"
#include "core/thread_state.h"
#include "taper/ops/factories.h"
#include "taper/optim/optimizer.h"
#include "tensor/impl.h"

namespace taper::nn {
namespace {

using detail::fail;
using detail::own_impl;
using detail::Substitution;

enum class Role : uint8_t { kParameter, kBuffer, kAny };
using Listing = std::vector<std::pair<std::string, Tensor>>;

NamedTensors by_name(const Listing& listing) { return {listing.begin(), listing.end()}; }

Listing without_ties(Listing listing) {
  std::set<const void*> seen;
  std::erase_if(listing,
                [&](const auto& item) { return !seen.insert(own_impl(item.second)).second; });
  return listing;
}

Tensors each_once(Listing listing) {
  Tensors all;
  for (const auto& item : without_ties(std::move(listing))) all.push_back(item.second);
  return all;
}

void convert(const Tensor& tensor, const std::function<Tensor(const Tensor&)>& conversion) {
  const NoGrad no_grad;
  const Tensor gradient = tensor.grad();
  tensor.set_grad({});
  detail::set_data(tensor, conversion(tensor.detach()));
  if (gradient.defined()) tensor.set_grad(conversion(gradient));
}

}  // namespace

struct Module::Contents {
  struct Entry {
    std::string name;
    Role role;
    Tensor tensor;
    std::shared_ptr<Contents> child;
  };

  void add(Entry entry) {
    const auto is_taken = [&](const Entry& other) { return other.name == entry.name; };
    if (entry.name.empty() || entry.name.find('.') != std::string::npos ||
        std::any_of(entries.begin(), entries.end(), is_taken)) {
      fail<ValueError>("Module", "needs a new name without dots, got \"", entry.name, "\"");
    }
    if (entry.child ? entry.child->contains(*this) : !entry.tensor.defined()) {
      fail<ValueError>("Module", "\"", entry.name,
                       entry.child ? "\" contains the module itself" : "\" is undefined");
    }
    entries.push_back(std::move(entry));
  }

  bool contains(const Contents& other) const {
    return this == &other || std::any_of(entries.begin(), entries.end(), [&](const Entry& entry) {
             return entry.child && entry.child->contains(other);
           });
  }

  Listing list(Role role, const std::string& prefix = "") const {
    Listing listing;
    for (const Entry& entry : entries) {
      if (entry.child) {
        for (auto& item : entry.child->list(role, prefix + entry.name + "."))
          listing.push_back(std::move(item));
      } else if (role == Role::kAny || role == entry.role) {
        listing.emplace_back(prefix + entry.name, entry.tensor);
      }
    }
    return listing;
  }

  bool is_training() const { return mode.dim() == 0; }
  void train(bool training) {
    if (training != is_training()) detail::set_data(mode, zeros(training ? Shape() : Shape{1}));
    for (const Entry& entry : entries) {
      if (entry.child) entry.child->train(training);
    }
  }

  std::vector<Entry> entries;
  /// Its rank is the mode, because a compiled function guards the shapes of the tensors it looks
  /// at.
  Tensor mode = zeros({});
};

Tensor Weight::operator()() const {
  static constexpr auto kFind = [](const Tensor& own) -> const Substitution* {
    const Substitution* each = detail::thread_state().innermost_substitution;
    while (each && !each->replacements_.contains(own_impl(own))) each = each->outer_;
    return each;
  };
  constexpr detail::Lookup kLookup = [](const Tensor& own) {
    const Substitution* found = kFind(own);
    return found ? found->replacements_.at(own_impl(own)) : own;
  };
  // A compiled function must follow the substitutions that later calls of it are inside.
  detail::CallTracer* tracer =
      detail::thread_state().tensor_observer ? detail::active_call_tracer() : nullptr;
  const Substitution* found = tracer ? kFind(tensor_) : nullptr;
  if (!tracer || !tensor_.defined() || tracer->is_new(tensor_) ||
      (found && found->trace_ == tracer))
    return kLookup(tensor_);
  return tracer->add_lookup(tensor_, kLookup);
}

Module::Module() : contents_(std::make_shared<Contents>()) {}

Tensor Module::forward(const Tensor&) const {
  fail<NotImplementedError>("Module", "this module does not define forward");
}

Weight Module::register_parameter(const std::string& name, const Tensor& tensor) {
  if (tensor.defined() && !tensor.is_leaf())
    fail<ValueError>("Module", "\"", name, "\" is not a leaf. detach() it first");
  contents_->add({name, Role::kParameter, tensor.defined() ? tensor.requires_grad_() : tensor});
  return Weight(tensor);
}

Weight Module::register_buffer(const std::string& name, const Tensor& tensor) {
  contents_->add({name, Role::kBuffer, tensor});
  return Weight(tensor);
}

void Module::add_child(const std::string& name, const Module& child) {
  contents_->add({name, Role::kAny, {}, child.contents_});
}

Tensors Module::parameters() const { return each_once(contents_->list(Role::kParameter)); }
Tensors Module::buffers() const { return each_once(contents_->list(Role::kBuffer)); }

NamedTensors Module::named_parameters() const {
  return by_name(without_ties(contents_->list(Role::kParameter)));
}
NamedTensors Module::named_buffers() const {
  return by_name(without_ties(contents_->list(Role::kBuffer)));
}

NamedTensors Module::state_dict() const {
  NamedTensors state;
  for (const auto& [name, tensor] : contents_->list(Role::kAny)) state[name] = tensor.detach();
  return state;
}

void Module::load_state_dict(const NamedTensors& state) const {
  detail::copy_by_name(state_dict(), state);
}

void Module::train(bool training) const { contents_->train(training); }
bool Module::is_training() const { return contents_->is_training(); }

void Module::to(Device device) const {
  for (const auto& item : contents_->list(Role::kAny)) {
    convert(item.second, [&](const Tensor& x) { return x.to(device); });
  }
}

void Module::to(DType dtype) const {
  if (!is_inexact(dtype))
    fail<TypeError>("Module::to", "needs a floating-point or complex dtype, got ", dtype);
  for (const auto& item : contents_->list(Role::kAny)) {
    const DType from = item.second.dtype();
    if (!is_inexact(from) || (is_complex(from) && !is_complex(dtype))) continue;
    convert(item.second, [&](const Tensor& x) { return x.to(dtype); });
  }
}

void Module::zero_grad() const {
  for (const Tensor& parameter : parameters()) parameter.set_grad({});
}

}  // namespace taper::nn

namespace taper::detail {

Substitution::Substitution(const nn::Module& module, const nn::NamedTensors& tensors)
    : outer_(detail::thread_state().innermost_substitution), trace_(active_call_tracer()) {
  const nn::NamedTensors own = nn::by_name(module.contents_->list(nn::Role::kAny));
  for (const auto& [name, tensor] : tensors) {
    const auto found = own.find(name);
    if (found == own.end()) fail<ValueError>("functional_call", "the module has no \"", name, "\"");
    if (!tensor.defined()) fail<ValueError>("functional_call", "\"", name, "\" is undefined");
    if (!replacements_.emplace(own_impl(found->second), tensor).first->second.is_same(tensor)) {
      fail<ValueError>("functional_call", "\"", name,
                       "\" is tied to a weight that is given another tensor");
    }
  }
  detail::thread_state().innermost_substitution = this;
}

Substitution::~Substitution() { detail::thread_state().innermost_substitution = outer_; }

}  // namespace taper::detail
