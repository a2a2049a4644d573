// FakeTensorMode runs only the shape rules. CrossRefFakeMode holds the real run to them.
#include <atomic>
#include <mutex>

#include "dispatch/deferral.h"
#include "graph/modes/mode_frame.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "profiler/span.h"
#include "tensor/access.h"
#include "transforms/call.h"

namespace taper {
namespace detail {

class FakeLedger final : public Object {
 public:
  /// Apart from the ledger, because each fake storage refers to it and the ledger to some of those.
  struct Memory final : Object {
    std::atomic<int64_t> bytes = 0;
  };

  Ref<Memory> memory = make_ref<Memory>();
  std::mutex mutex;
  std::map<std::string, int64_t> flops;
  int64_t peak = 0;
  /// The memory after the latest primitive, which is a peak unless a write takes its output.
  int64_t latest = 0;
  /// Real storages and their fakes.
  std::map<const Storage*, std::pair<Ref<Storage>, Ref<Storage>>> converted;
};

namespace {

int64_t saturated_sum(int64_t a, int64_t b) { return a > INT64_MAX - b ? INT64_MAX : a + b; }

class Charge final : public Object {
 public:
  Charge(Ref<FakeLedger::Memory> memory, const Size& bytes)
      : memory_(std::move(memory)), bytes_(std::min(bytes.estimate(), INT64_MAX - memory_->bytes)) {
    memory_->bytes += bytes_;
  }
  ~Charge() override { memory_->bytes -= bytes_; }

 private:
  Ref<FakeLedger::Memory> memory_;
  int64_t bytes_;
};

int alias_of(const Value& output, Inputs inputs) {
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (output.storage() == inputs[i].storage()) return i;
  }
  return -1;
}

class FakeFrame final : public ModeFrame {
 public:
  explicit FakeFrame(Ref<FakeLedger> ledger) : ledger_(std::move(ledger)) {}

  bool is_last() const override { return true; }
  bool keeps_calls() const override { return true; }

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    if (&primitive == &kCall) return process_call(inputs, attrs);
    const bool is_write = &primitive == &prim::kWrite;
    if (is_write && has_elements(inputs[0])) {
      fail("FakeTensorMode", "cannot write to a real tensor (", inputs[0].type(), "). Make it ",
           "inside the mode, or convert it with from_tensor()");
    }
    Values outputs = execute_without_data(primitive, inputs, attrs);
    for (const Value& output : outputs) {
      if (alias_of(output, inputs) >= 0 || output.device().type == DeviceType::kMeta) continue;
      output.storage()->annotation = make_ref<Charge>(ledger_->memory, output.storage()->nbytes);
    }
    // The real run computes straight into the tensor that is written.
    note_memory(is_write && inputs[1].storage().get() == latest_output_);
    latest_output_ = outputs.empty() ? nullptr : outputs[0].storage().get();
    if (const int64_t flops = flops_of(primitive, inputs, attrs, outputs)) {
      const std::lock_guard lock(ledger_->mutex);
      int64_t& total = ledger_->flops[primitive.name()];
      total = saturated_sum(total, flops);
    }
    return outputs;
  }

 private:
  Values process_call(Inputs inputs, const Attrs& attrs) {
    Values outputs;
    {
      const ScopedValue fused(is_in_kernel_, is_in_kernel_ || is_fused_call(kCall, attrs));
      outputs = run_body_under(*this, inputs, attrs);
    }
    note_memory(false);
    return outputs;
  }

  void note_memory(bool discards_latest) {
    if (is_in_kernel_) return;
    const std::lock_guard lock(ledger_->mutex);
    if (!discards_latest) ledger_->peak = std::max(ledger_->peak, ledger_->latest);
    ledger_->latest = discards_latest ? 0 : ledger_->memory->bytes.load();
  }

  Ref<FakeLedger> ledger_;
  const Storage* latest_output_ = nullptr;
  /// A fused kernel has none of its body's intermediates.
  bool is_in_kernel_ = false;
};

Values without_data(Inputs inputs) {
  Values fakes;
  for (const Value& input : inputs) {
    const Value& first = inputs[alias_of(input, inputs)];
    if (input.is_literal()) {
      fakes.push_back(input);
    } else if (&first == &input) {
      fakes.push_back(Value(input.layout(), make_ref<Storage>(input.storage()->nbytes)));
    } else {
      fakes.push_back(Value(input.layout(), fakes[&first - inputs.data()].storage()));
    }
  }
  return fakes;
}

bool agree(const Value& real, const Value& fake) {
  if (real.dtype() != fake.dtype() || real.device() != fake.device() ||
      real.rank() != fake.rank()) {
    return false;
  }
  bool is_exact = true;
  for (int64_t axis = 0; axis < real.rank(); ++axis) {
    const Size& size = fake.size(axis);
    if (known_equal(size, real.size(axis))) continue;
    if (!size.is_data_dependent() || real.size(axis).lower() > size.upper()) return false;
    is_exact = false;
  }
  return !is_exact || real.numel().is(0) || Value(fake.layout(), real.storage()).is_same_view(real);
}

std::string describe(Inputs outputs, Inputs inputs) {
  std::string lines;
  for (const Value& output : outputs) {
    const int alias = alias_of(output, inputs);
    lines += text(lines.empty() ? "" : "; ", output.type(), " on ", output.device(), ", strides ",
                  output.strides(), ", offset ", output.layout().offset, ", ",
                  alias < 0 ? "new memory" : text("a view of input ", alias));
  }
  return lines.empty() ? "no outputs" : lines;
}

class CrossRefFrame final : public ModeFrame {
 public:
  explicit CrossRefFrame(int64_t& checked) : checked_(checked) {}

  bool keeps_calls() const override { return true; }

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    const Callable* callable = callable_of(primitive, attrs);
    if (callable && !callable->kernel()) return run_body_under(*this, inputs, attrs);
    const std::string name = callable ? callable->describe() : primitive.name();
    Values real = bind(primitive, inputs, attrs);
    const Values fake_inputs = without_data(inputs);
    Values fake;
    try {
      FakeFrame frame(make_ref<FakeLedger>());
      fake = frame.process(primitive, fake_inputs, attrs);
    } catch (const Error& error) {
      report(name, describe(real, inputs), text("raised \"", error.what(), "\""));
    }
    bool same = real.size() == fake.size();
    for (std::size_t i = 0; same && i < real.size(); ++i) {
      same = agree(real[i], fake[i]) && alias_of(real[i], inputs) == alias_of(fake[i], fake_inputs);
    }
    if (!same) report(name, describe(real, inputs), describe(fake, fake_inputs));
    __atomic_fetch_add(&checked_, 1, __ATOMIC_RELAXED);
    return real;
  }

 private:
  [[noreturn]] static void report(const std::string& name, const std::string& real,
                                  const std::string& fake) {
    fail("CrossRefFakeMode", "the real and the fake run of ", name, " differ\n  real: ", real,
         "\n  fake: ", fake);
  }

  int64_t& checked_;
};

}  // namespace
}  // namespace detail

using namespace detail;

FakeTensorMode::FakeTensorMode() : ledger_(make_ref<FakeLedger>()) {}

Tensor FakeTensorMode::from_tensor(const Tensor& tensor) {
  const Value& real = value_of(tensor);
  const Ref<Storage>& storage = real.innermost().storage();
  Ref<Storage> fake;
  {
    const std::lock_guard lock(ledger_->mutex);
    auto& entry = ledger_->converted[storage.get()];
    if (!entry.first) {
      entry = {storage, make_ref<Storage>(storage->nbytes)};
      entry.second->annotation = make_ref<Charge>(ledger_->memory, storage->nbytes);
      ledger_->peak = std::max(ledger_->peak, ledger_->memory->bytes.load());
    }
    fake = entry.second;
  }
  return finish(Value(real.layout(), std::move(fake)), {.requires_grad = tensor.requires_grad()});
}

std::map<std::string, int64_t> FakeTensorMode::flops_by_primitive() const {
  const std::lock_guard lock(ledger_->mutex);
  return ledger_->flops;
}

int64_t FakeTensorMode::flops() const {
  int64_t total = 0;
  for (const auto& entry : flops_by_primitive()) total = saturated_sum(total, entry.second);
  return total;
}

int64_t FakeTensorMode::memory() const { return ledger_->memory->bytes; }

int64_t FakeTensorMode::peak_memory() const {
  const std::lock_guard lock(ledger_->mutex);
  return std::max(ledger_->peak, ledger_->latest);
}

void FakeTensorMode::reset_statistics() {
  const std::lock_guard lock(ledger_->mutex);
  ledger_->flops.clear();
  ledger_->peak = ledger_->latest = memory();
}

std::unique_ptr<ModeFrame> FakeTensorMode::_make_frame() {
  return std::make_unique<FakeFrame>(ledger_);
}

std::unique_ptr<ModeFrame> CrossRefFakeMode::_make_frame() {
  return std::make_unique<CrossRefFrame>(checked_);
}

bool is_fake(const Tensor& tensor) {
  const Value& plain = value_of(tensor).innermost();
  return !will_have_elements(plain);
}

}  // namespace taper
