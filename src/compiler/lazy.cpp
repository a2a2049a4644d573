// The lazy device: a Tracer behind Backend::execute. A lazy value that has been computed has host
// memory, and is a hidden input of the next graph. It keeps its symbolic sizes, whose symbols now
// have values, so that the next graph is the same whatever those were.
#include "taper/compiler/lazy.h"

#include <algorithm>
#include <cstring>
#include <list>

#include "compiler/graph_program.h"
#include "graph/tracer.h"
#include "primitives/check.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"

namespace taper {
namespace detail {
namespace {

constexpr Device kLazy = DeviceType::kLazy;
constexpr std::size_t kMostPrograms = 256;
// A loop that never looks at a value must not grow one graph for ever.
constexpr std::size_t kMostPendingNodes = 100'000;

// A graph's structure as numbers, in which symbols are positions in `symbols`.
struct Structure {
  explicit Structure(const Graph& graph) {
    for (const int id : graph.inputs) add(id, graph.values[id]);
    for (const auto& [id, value] : graph.constants) {
      add(id, value.layout());
      add_bytes(value.bytes(), itemsize(value.dtype()));
    }
    for (const GraphNode& node : graph.nodes) {
      code.push_back(node.primitive->id());
      add_list(node.inputs);
      add_list(node.outputs);
      add(node);
      if (is_bind_size(node)) add(graph.values[node.outputs[0]].shape);
    }
    add_list(graph.outputs);
  }

  template <class List>
  void add_list(const List& list) {
    code.push_back(std::ssize(list));
    code.insert(code.end(), list.begin(), list.end());
  }
  void add_bytes(const void* bytes, std::size_t count) {
    const std::size_t end = code.size();
    code.resize(end + count / sizeof(int64_t) + 1);
    std::memcpy(&code[end], bytes, count);
  }
  void add(const Shape& sizes) {
    code.push_back(sizes.ssize());
    for (const Size& size : sizes) encode_size(size, symbols, code);
  }
  void add(int id, const Layout& layout) {
    code.insert(code.end(), {id, static_cast<int>(layout.dtype)});
    add(layout.shape);
    add(layout.strides);
  }
  void add(const GraphNode& node) {
    const Attrs& attrs = node.attrs;
    add_list(attrs.ints);
    add(attrs.sizes);
    const double parts[] = {attrs.scalar.to_double(), attrs.scalar.imag()};
    add_bytes(parts, sizeof(parts));
    code.insert(code.end(), {attrs.scalar.to_int(), attrs.option, static_cast<int>(attrs.dtype)});
    if (node.primitive != &prim::kCheck) {
      return code.push_back(reinterpret_cast<intptr_t>(attrs.payload.get()));
    }
    const std::string message = attrs.payload->describe();
    add_bytes(message.data(), message.size());
  }

  std::vector<int64_t> code;
  std::vector<Size> symbols;
};

Layout on_host(Layout layout) {
  for (Size& size : layout.shape) size = *present_value(size);
  for (Size& stride : layout.strides) stride = *present_value(stride);
  layout.offset = *present_value(layout.offset);
  layout.device = Device();
  return layout;
}

Value on_host(const Value& value) { return {on_host(value.layout()), value.storage()}; }

Value on_lazy(const Value& host) {
  Layout layout = host.layout();
  layout.device = kLazy;
  return {std::move(layout), host.storage()};
}

Value contiguous_copy(const Value& host) {
  return execute(prim::kCopy, {&host, 1}, {.ints = range(0, host.rank())})[0];
}

// The compiler makes much of `x ** 2`, and needs to see a literal beside a 16-bit float.
bool stays_in_the_program(const Primitive& primitive, Inputs inputs, std::size_t literal) {
  const auto is_16_bit = [](const Value& input) { return is_half(input.dtype()); };
  if (std::any_of(inputs.begin(), inputs.end(), is_16_bit)) return true;
  const Scalar number = Scalar::load(inputs[literal].bytes(), inputs[literal].dtype());
  return prim::op_of(primitive) == Op::kPow && literal == 1 &&
         (number.equals(2) || number.equals(3) || number.equals(0.5) || number.equals(-1));
}

class LazyDevice final : public Backend, Tracer {
 public:
  LazyDevice() { is_device_ = true; }

  Ref<Storage> allocate(int64_t bytes, Device) override {
    return backend_for(Device()).allocate(bytes, Device());
  }
  void run(const KernelCall& call) override { backend_for(Device()).run(call); }

  Values execute(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    const auto lock = locked();
    for (const Value& input : inputs) {
      if (input.has_data() || is_pending(input)) continue;
      fail(primitive.name(), "this lazy tensor (", input.type(), ") has no elements, because an ",
           "operator that was pending beside it raised an error");
    }
    if (&primitive == &prim::kTransfer) return {transfer(inputs[0], attrs.device)};
    if (graph_.nodes.size() >= kMostPendingNodes) flush();
    const ScopedValue observer(thread_state().size_observer, this);
    if (&primitive == &prim::kFull && attrs.scalar.to_bool()) return {filled(attrs)};
    // A number or a CPU operand becomes an input, so that changing it does not change the graph.
    Values operands(inputs.begin(), inputs.end());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Value& input = inputs[i];
      if (!input.device().is_cpu()) continue;
      if (!input.is_literal()) {
        operands[i] = contiguous_copy(input);
      } else if (!stays_in_the_program(primitive, inputs, i)) {
        operands[i] = Value(input.layout(), input.storage());
      }
    }
    return process(primitive, operands, attrs);
  }

  void flush() {
    const auto lock = locked();
    if (graph_.values.empty()) return;
    const ScopedValue unwatched(thread_state().mode, nullptr);
    Trace trace = finish();
    remove_dead_nodes(trace.graph);
    if (trace.graph.nodes.empty() && trace.graph.outputs.empty()) return;
    Structure structure(trace.graph);
    const std::vector<Size> symbols = structure.symbols;
    const Cached& cached = program_for(std::move(structure), std::move(trace.graph));
    SizeBindings sizes;
    for (std::size_t i = 0; i < symbols.size(); ++i) {
      if (const auto value = present_value(symbols[i])) sizes.bind(cached.symbols[i], *value);
    }
    for (Value& input : trace.inputs) input = on_host(input);
    const Values outputs = cached.program->run(trace.inputs, sizes);
    for (std::size_t i = 0; i < symbols.size(); ++i) {
      set_symbol_value(symbols[i], sizes.substitute(cached.symbols[i]).concrete());
    }
    for (Value& value : trace.escaped) value = on_host(value);
    trace.symbolic.clear();
    trace.commit(outputs);
  }

  int64_t compile_count() {
    const auto lock = locked();
    return compile_count_;
  }

 private:
  struct Cached {
    std::vector<int64_t> code;
    std::vector<Size> symbols;
    Ref<GraphProgram> program;
  };

  std::unique_lock<std::recursive_mutex> locked() {
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) {
      const LongWork waiting;  // The holder may need the GIL to finish.
      lock.lock();
    }
    return lock;
  }

  void resolve(const Size&) override { flush(); }
  // Whatever the program decided is in the structure of the graph.
  void guard(const SizeCondition&) override {}

  Value transfer(const Value& value, Device to) {
    if (to == kLazy) return on_lazy(contiguous_copy(value));
    flush();
    return contiguous_copy(on_host(value));
  }

  Value filled(const Attrs& attrs) {
    check_shape(attrs.sizes, "full");
    const Value number = on_lazy(literal(attrs.scalar, attrs.dtype));
    const Values repeated = process(prim::kBroadcast, {&number, 1}, {.sizes = attrs.sizes});
    return process(prim::kCopy, repeated, {.ints = range(0, attrs.sizes.ssize())})[0];
  }

  const Cached& program_for(Structure structure, Graph graph) {
    const auto found = std::find_if(programs_.begin(), programs_.end(), [&](const Cached& each) {
      return each.code == structure.code;
    });
    if (found != programs_.end()) {
      programs_.splice(programs_.begin(), programs_, found);
      return programs_.front();
    }
    for (Layout& layout : graph.values) layout.device = Device();
    for (GraphNode& node : graph.nodes) node.attrs.device = Device();
    if (programs_.size() == kMostPrograms) programs_.pop_back();
    programs_.push_front({std::move(structure.code), std::move(structure.symbols),
                          make_ref<GraphProgram>(std::move(graph))});
    ++compile_count_;
    return programs_.front();
  }

  std::recursive_mutex mutex_;
  /// The most recently used first.
  std::list<Cached> programs_;
  int64_t compile_count_ = 0;
};

LazyDevice& lazy_device() {
  static auto* const device = new LazyDevice;
  return *device;
}

[[maybe_unused]] const Backend* const before = install_backend(DeviceType::kLazy, &lazy_device());

}  // namespace
}  // namespace detail

void lazy::mark_step() { detail::lazy_device().flush(); }
int64_t lazy::compile_count() { return detail::lazy_device().compile_count(); }

}  // namespace taper
