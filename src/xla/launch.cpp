// Running the graph of a flush, and recovering from a fault in one. device.h has the plan.
#include <algorithm>
#include <cstring>

#include "core/size_expression.h"
#include "loop_ir/region.h"
#include "profiler/span.h"
#include "xla/device.h"

namespace taper::detail::xla {
namespace {

// An allowance for what XLA holds for each byte of a module's text.
constexpr int64_t kBytesPerByteOfText = 16;

std::vector<Size> symbols_in(const Graph& graph) {
  std::vector<Size> symbols;
  for (const Layout& layout : graph.values) {
    for (const Size& size : layout.shape) collect_symbols(size, symbols);
  }
  for (const GraphNode& node : graph.nodes) collect_symbols(node.attrs, symbols);
  return symbols;
}

bool is_only_reference(const Size& symbol) {
  return SizeExpression::of(symbol).use_count() == 1 && as_atom(symbol)->use_count() == 1;
}

bool has_lost_input(const Trace& trace) {
  return !std::ranges::all_of(trace.inputs, &Value::has_data);
}

}  // namespace

struct XlaDevice::Compiled final : Object {
  /// A vector of numbers, which is uploaded again only if it has changed.
  struct Numbers {
    DType dtype;
    std::string bytes = {};
    Executor::Buffer buffer = {};
  };

  Executor::Executable executable;
  bool can_fail = false;
  std::vector<Numbers> numbers;
  std::vector<Ints> rooms;
  /// The key has the addresses of these.
  std::vector<Attrs> bodies;
};

void XlaDevice::before_finish() {
  given_sizes_.clear();
  std::erase_if(counts_, [](const auto& entry) { return is_only_reference(entry.second.symbol); });
  if (counts_.empty()) return;
  Ints own;
  for (const GraphNode& node : graph_.nodes) {
    if (is_bind_size(node)) own.push_back(symbol_id(graph_.values[node.outputs[0]].shape[0]));
  }
  for (const Size& symbol : symbols_in(graph_)) {
    if (own.contains(symbol_id(symbol))) continue;
    const auto found = counts_.find(symbol_id(symbol));
    // A check may compare one of these sizes with another device's.
    const Value count = found != counts_.end() ? found->second.value
                                               : contiguous_copy(literal(symbol.concrete(), int64));
    given_sizes_.push_back({symbol, id_of(count)});
  }
}

void XlaDevice::run_trace(Trace& trace, Recorded& recorded) {
  const ScopedValue running(is_running_, true);
  const ScopedValue unobserved(thread_state().primitive_observer, nullptr);
  const ScopedValue unnamed(thread_state().operator_name, nullptr);
  // What only a launch still holds is needed by nobody, even after a fault.
  for (const Launch& earlier : unconfirmed_) {
    for (const Value& whole : earlier.trace.escaped) {
      Array* array = array_of(*whole.storage());
      if (array && whole.storage()->use_count() == 1) array->buffer = nullptr;
    }
  }
  try {
    if (!has_lost_input(trace)) {
      moving_starts_.generalise(trace, given_sizes_);
      const Ref<Compiled> compiled = find_or_compile(trace);
      // A module without a flag could not hold back its writes. And this graph was recorded as if
      // the earlier ones had not failed.
      if (confirm(compiled->can_fail ? 1 : 0)) return launch(*compiled, trace, recorded);
    }
  } catch (...) {
    // An interrupt, or a device that has no room, must not cost the user this work.
    confirm(0);
    run_on_host(trace, recorded);
    throw;
  }
  confirm(0);
  run_on_host(trace, recorded);
}

Ref<XlaDevice::Compiled> XlaDevice::find_or_compile(const Trace& trace) {
  Structure structure(trace.graph);
  CacheKey& key = structure.code;
  const char* const chosen = precision;
  key.append(Ints{reinterpret_cast<intptr_t>(chosen), std::ssize(trace.written)});
  for (const Trace::Written& write : trace.written) key.push_back(write.input);
  for (const Value& input : trace.inputs) {
    const Array* array = array_of(*input.storage());
    key.append(array ? array->room : Ints{-1});
  }
  for (const auto& [symbol, id] : given_sizes_) {
    key.push_back(id);
    encode_size(symbol, structure.symbols, key);
  }
  // What is known of a symbol decides the room that it gets.
  for (std::size_t i = 0; i < structure.symbols.size(); ++i) {
    const Size symbol = structure.symbols[i];
    key.append(Ints{symbol.lower(), symbol.upper()});
    encode_size(simplified(symbol), structure.symbols, key);
  }
  if (Ref<Compiled> found = compiled_.find(key)) return found;

  Lowered lowered = lower(trace, given_sizes_, chosen);
  if (ir_checks() == IrChecks::kPrint) std::fputs(lowered.module.text.c_str(), stderr);
  const auto made = make_ref<Compiled>();
  made->executable = executor().compile(lowered.module.text, device_.index);
  made->can_fail = lowered.module.can_fail;
  made->rooms = std::move(lowered.rooms);
  for (const DType dtype : lowered.number_dtypes) made->numbers.push_back({dtype});
  for (const GraphNode& node : trace.graph.nodes) {
    if (!node.bodies.empty()) made->bodies.push_back(node.attrs);
  }
  compiled_.insert(key, made, std::ssize(lowered.module.text) * kBytesPerByteOfText);
  ++compile_count_;
  return made;
}

void XlaDevice::launch(Compiled& compiled, Trace& trace, Recorded& recorded) {
  Span span;
  if (is_profiling()) span.open_kernel("xla_launch", {});
  std::vector<Executor::Buffer> arguments;
  for (const Value& input : trace.inputs) {
    if (const Array* array = array_of(*input.storage())) arguments.push_back(array->buffer);
  }
  for (Compiled::Numbers& numbers : compiled.numbers) {
    const int64_t width = itemsize(numbers.dtype);
    std::string bytes;
    for (const Value& input : trace.inputs) {
      if (input.dtype() == numbers.dtype && !array_of(*input.storage()))
        bytes.append(input.bytes(), input.numel().concrete() * width);
    }
    if (!numbers.buffer || bytes != numbers.bytes) {
      const Value vector = host_value(contiguous_layout({{bytes.size() / width}, numbers.dtype}));
      std::memcpy(vector.bytes(), bytes.data(), bytes.size());
      numbers.buffer = buffer_of(vector);
      numbers.bytes = std::move(bytes);
    }
    arguments.push_back(numbers.buffer);
  }
  if (compiled.can_fail) {
    if (!no_failure_) no_failure_ = buffer_of(contiguous_copy(literal(false, bool_)));
    arguments.push_back(unconfirmed_.empty() ? no_failure_ : unconfirmed_.back().failed);
  }
  const std::vector<Executor::Buffer> results = executor().launch(compiled.executable, arguments);
  ++statistics_.launches;
  statistics_.donations += std::ssize(trace.written);
  const std::size_t written = trace.written.size();
  for (std::size_t i = 0; i < compiled.rooms.size(); ++i) {
    fill(i < written ? trace.inputs[trace.written[i].input] : trace.escaped[i - written],
         compiled.rooms[i], results[i]);
  }
  if (!results.empty()) latest_ = results.back();
  trace.symbolic.clear();
  if (compiled.can_fail)
    unconfirmed_.push_back({std::move(trace), std::move(recorded), results.back()});
}

bool XlaDevice::confirm(std::size_t kept) {
  bool has_failed = false;
  while (unconfirmed_.size() > (has_failed ? 0 : kept)) {
    if (!has_failed) executor().download(unconfirmed_.front().failed, &has_failed);
    Launch oldest = std::move(unconfirmed_.front());
    unconfirmed_.pop_front();
    if (has_failed) run_on_host(oldest.trace, oldest.recorded);
  }
  return !has_failed;
}

void XlaDevice::run_on_host(Trace& trace, const Recorded& recorded) {
  const ScopedValue running(is_running_, true);
  const ScopedValue unwatched(thread_state().mode, nullptr);
  const ScopedValue unobserved(thread_state().primitive_observer, nullptr);
  ++statistics_.round_trips["recovery"];
  // The counts that the graph takes as inputs come before the values that have those sizes.
  for (const auto& [id, count] : counts_) {
    const auto is_it = [&value = count.value](const Value& input) {
      return input.is_same_view(value);
    };
    if (count.value.has_data() && std::ranges::any_of(trace.inputs, is_it))
      set_symbol_value(count.symbol, *download(count.value).data<int64_t>());
  }
  Values inputs;
  for (const Value& input : trace.inputs) {
    if (!input.has_data()) {
      inputs.push_back(input);
    } else {
      inputs.push_back(array_of(*input.storage()) ? download(input) : on_host(input));
    }
  }
  const Salvage result = salvage_on_host(trace, moved(trace.graph, Device()), inputs, recorded);
  const std::size_t written = trace.written.size();
  for (std::size_t i = 0; i < result.outputs.size(); ++i) {
    const Value& whole =
        i < written ? trace.inputs[trace.written[i].input] : trace.escaped[i - written];
    if (result.outputs[i]) {
      upload(whole, result.outputs[i]);
    } else if (i >= written) {
      whole.storage()->data = nullptr;
      whole.storage()->owner = nullptr;
    }
  }
  note_losses(trace, result, recorded);
}

}  // namespace taper::detail::xla
