#include "compiler/compiled_function.h"

namespace taper {
namespace detail {
namespace {

// Which places in the two lists hold a tensor.
struct ListNote final : Object {
  Mask arguments, results;
};

template <class Defined>
Mask split_defined(const Tensors& list, Defined& defined) {
  Mask mask;
  for (const Tensor& tensor : list) {
    mask.push_back(tensor.defined());
    if (tensor.defined()) defined.push_back(tensor);
  }
  return mask;
}

Tensors spread(std::span<const Tensor> defined, const Mask& mask) {
  Tensors list;
  list.reserve(mask.size());
  std::size_t next = 0;
  for (const bool is_defined : mask) list.push_back(is_defined ? defined[next++] : Tensor());
  return list;
}

class ListCaller final : public Caller {
 public:
  ListCaller(const std::function<Tensors(const Tensors&)>& function, const Tensors& arguments)
      : function_(function), arguments_(arguments), mask_(split_defined(arguments, defined_)) {}

  const PortTensors* arguments_for(const Object& note, std::string* why) override {
    if (static_cast<const ListNote&>(note).arguments == mask_) return &defined_;
    if (why) *why = "the number of arguments, or which of them are undefined, changed";
    return nullptr;
  }
  const PortTensors& prepare(const Object*, bool) override { return defined_; }
  bool takes_stand_ins() const override { return true; }

  Traced trace(const Tensors& stand_ins) override {
    Traced traced;
    auto note = make_ref<ListNote>();
    note->arguments = mask_;
    note->results = split_defined(function_(spread(stand_ins, mask_)), traced.results.tensors);
    traced.note = note;
    return traced;
  }

  void run_eagerly() override { results = function_(arguments_); }
  void deliver(const Object& note, CallResults& made) override {
    results = spread(made.tensors, static_cast<const ListNote&>(note).results);
  }

  Tensors results;

 private:
  const std::function<Tensors(const Tensors&)>& function_;
  const Tensors& arguments_;
  PortTensors defined_;
  Mask mask_;
};

}  // namespace
}  // namespace detail

CompiledList::CompiledList(std::function<Tensors(const Tensors&)> function, CompileOptions options)
    : function_(std::move(function)), cache_(detail::make_ref<detail::CompiledFunction>(options)) {
  if (!function_) detail::fail<ValueError>("compile", "needs a function, and got an empty one");
}

Tensors CompiledList::operator()(const Tensors& arguments) const {
  detail::ListCaller caller(function_, arguments);
  cache_->call(caller);
  return std::move(caller.results);
}

std::string CompiledList::explain() const { return cache_->explain(); }
int64_t CompiledList::trace_count() const { return cache_->trace_count(); }

}  // namespace taper
