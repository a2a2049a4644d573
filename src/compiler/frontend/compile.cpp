// A Caller for C++ functions.
#include "compiler/frontend/compiled_function.h"

namespace taper {
namespace detail {
namespace {

class CppCaller final : public Caller {
  struct TreeNote final : Note {
    std::string arguments;
    /// The result, without its tensors, and which of its places had one.
    std::shared_ptr<const void> result;
    Mask defined;
  };

 public:
  explicit CppCaller(ErasedCall& call) : call_(call) {
    for (const Tensor* tensor : call.arguments.tensors) {
      if (tensor->defined()) tensors_.push_back(*tensor);
    }
  }

  CallTracer::Client client() const override { return CallTracer::Client::kCpp; }

  const CallTensors* arguments_for(const Note& note, std::string* why) override {
    if (static_cast<const TreeNote&>(note).arguments == call_.arguments.key) return &tensors_;
    if (why) *why = "a number among the arguments, or their types or lengths, changed";
    return nullptr;
  }

  Ref<Note> trace(CallTracer& tracer, bool, CallResults& results) override {
    if (!call_.arguments.is_whole) {
      tracer.fall_back("an argument has a part that cannot be compared with the last call's");
      return nullptr;
    }
    CallTensors proxies;
    for (const Tensor& tensor : tensors_) proxies.push_back(tracer.add_argument(tensor));
    auto note = make_ref<TreeNote>();
    note->arguments = call_.arguments.key;
    set_arguments(proxies);
    try {
      tracer.run([&] { call_.run(); });
    } catch (...) {
      set_arguments(tensors_);
      throw;
    }
    set_arguments(tensors_);
    const FlatTree flat = call_.flat_result();
    for (Tensor* tensor : flat.tensors) {
      note->defined.push_back(tensor->defined());
      if (tensor->defined()) results.tensors.push_back(std::exchange(*tensor, Tensor()));
    }
    note->result = call_.take_result();
    if (!flat.is_whole) tracer.fall_back("its result has a part that is not a tree");
    return note;
  }

  void run_body() override { call_.run(); }

  void deliver(const Note& erased, CallResults& results) override {
    const auto& note = static_cast<const TreeNote&>(erased);
    call_.copy_result(note.result.get());
    const FlatTree flat = call_.flat_result();
    Tensor* next = results.tensors.data();
    for (std::size_t i = 0; i < flat.tensors.size(); ++i) {
      if (note.defined[i]) *flat.tensors[i] = std::move(*next++);
    }
  }

 private:
  void set_arguments(const CallTensors& tensors) {
    const Tensor* next = tensors.data();
    for (Tensor* place : call_.arguments.tensors) {
      if (place->defined()) *place = *next++;
    }
  }

  ErasedCall& call_;
  CallTensors tensors_;
};

}  // namespace
}  // namespace detail

CompiledBase::CompiledBase(bool has_function, CompileOptions options)
    : cache_(detail::make_ref<detail::CompiledFunction>(options)) {
  if (!has_function) detail::fail<ValueError>("compile", "needs a function, and got an empty one");
}

void CompiledBase::run(detail::ErasedCall& call) const {
  detail::CppCaller caller(call);
  cache_->call(caller);
}

std::string CompiledBase::explain() const { return cache_->explain(); }
int64_t CompiledBase::trace_count() const { return cache_->trace_count(); }

}  // namespace taper
