// From a function to the graphs of its cases.
#include <algorithm>
#include <mutex>
#include <set>

#include "core/size_expression.h"
#include "export/program.h"
#include "export/retrace.h"
#include "export/whole_capture.h"
#include "primitives/create.h"
#include "primitives/layout.h"
#include "primitives/random.h"
#include "taper/tensor/modes.h"
#include "tensor/access.h"

namespace taper::detail::exporting {
namespace {

// Each dimension that may be 1 doubles the number of traces.
constexpr std::size_t kMaxCases = 64;
constexpr std::size_t kMaxLastingBytes = 4 << 20;

using Function = std::function<Tensors(const Tensors&)>;
/// The dimensions that are 0 or 1 in a case, by name.
using Pins = std::map<std::string, int64_t>;

// Where an input of a captured graph comes from.
struct Port {
  enum Kind : uint8_t { kArgument, kState, kDraw } kind;
  std::size_t index;
};

struct CapturedCase {
  Signature signature;
  Graph graph;
  std::vector<Port> ports;
  /// For each of the signature's writes.
  std::vector<Port> written;
};

// A symbol learns from the guards, so a guard that is rebuilt, as x - 2 == 1, may become 1 == 1.
// What was learnt is therefore checked too, of the symbol alone, which rebuilding leaves as it is.
std::vector<SizeCondition> learnt_about(const Dimension& dimension) {
  const Size& size = dimension.size;
  if (!size.is_symbolic()) return {};
  const auto& symbol = static_cast<const Symbol&>(*as_atom(size));
  if (symbol.replacement) return {{SizeCondition::kEqual, size, simplified(size)}};
  std::vector<SizeCondition> facts;
  if (symbol.interval.lower > dimension.min)
    facts.push_back({SizeCondition::kAtMost, symbol.interval.lower, size});
  if (symbol.interval.upper < dimension.max)
    facts.push_back({SizeCondition::kAtMost, size, symbol.interval.upper});
  return facts;
}

class Exporter {
 public:
  Exporter(const Function& function, const Tensors& examples, const ExportOptions& options)
      : function_(function), examples_(examples), options_(options), dims_(options.dynamic) {
    traced_.name = options.name;
    for (std::size_t i = 0; i < examples.size(); ++i) {
      const bool is_named = i < options.argument_names.size();
      traced_.arguments.push_back(is_named ? options.argument_names[i] : text("x", i));
      if (!examples[i].defined()) fail<ValueError>("export", "needs defined example tensors");
    }
    for (DynamicDim& dim : dims_) describe(dim);
  }

  Traced run() {
    Pins own;
    for (const DynamicDim& dim : dims_) {
      if (example_of(dim) < 2) own[dim.name] = example_of(dim);
    }
    Pins general = own;
    std::erase_if(general, [&](const auto& pin) { return named(pin.first).max >= 2; });
    // Of all cases, only the examples' own has to work.
    if (general == own || !try_case(general)) add_case(general = own);
    const std::vector<Dimension> found = cases_[0].signature.dimensions;
    refuse_fixed_dimensions(found);
    std::vector<Pins> wanted = small_cases(found, general);
    if (std::ranges::find(wanted, own) == wanted.end()) wanted.push_back(own);
    for (const Pins& pins : std::span(wanted).subspan(1)) {
      if (pins == own) {
        add_case(pins);
      } else {
        try_case(pins);
      }
    }
    for (CapturedCase& each : cases_) traced_.cases.push_back(with_all_inputs(std::move(each)));
    return std::move(traced_);
  }

 private:
  int64_t example_of(const DynamicDim& dim) const {
    return examples_[dim.argument].size(dim.dim).concrete();
  }
  const DynamicDim& named(const std::string& name) const {
    return *std::ranges::find(dims_, name, &DynamicDim::name);
  }

  void describe(DynamicDim& dim) {
    if (dim.argument >= examples_.size()) {
      fail<IndexError>("export", "got a dynamic dimension of argument ", dim.argument, ", and has ",
                       examples_.size());
    }
    const int64_t rank = examples_[dim.argument].dim();
    if (rank == 0)
      fail<IndexError>("export", traced_.arguments[dim.argument], " has no dimension ", dim.dim);
    dim.dim = wrap_dim(dim.dim, rank, "export");
    if (!dim.name.empty()) insisted_.insert(dim.name);
    if (dim.name.empty()) dim.name = text(traced_.arguments[dim.argument], "_dim", dim.dim);
    if (dim.min < 0 || example_of(dim) < dim.min || example_of(dim) > dim.max) {
      fail<ValueError>("export", "needs 0 <= min <= example <= max for ", dim.name, ", got ",
                       dim.min, ", ", example_of(dim), " and ", dim.max);
    }
    const DynamicDim& first = named(dim.name);
    if (example_of(first) != example_of(dim) || first.min != dim.min || first.max != dim.max) {
      fail<ValueError>("export", "the dimensions named ", dim.name,
                       " must agree in size and bounds, got ", example_of(first), " and ",
                       example_of(dim));
    }
  }

  void refuse_fixed_dimensions(const std::vector<Dimension>& found) const {
    for (const Dimension& each : found) {
      const DynamicDim& asked = named(each.name);
      const Size size = simplified(each.size);
      if (size.is_symbolic() || asked.min == asked.max || !insisted_.contains(each.name)) continue;
      fail("export", "the dimension ", each.name, " is dynamic, but the function works only where ",
           "it is ", size, ". Look for a size that it turns into an int, or compares with one");
    }
  }

  // Dimensions that the general case found to be equal are 0 or 1 together.
  std::vector<Pins> small_cases(const std::vector<Dimension>& found, const Pins& general) const {
    std::map<int64_t, std::vector<std::string>> groups;
    for (const Dimension& each : found) {
      if (const int64_t id = symbol_id(simplified(each.size)); id >= 0)
        groups[id].push_back(each.name);
    }
    std::vector<Pins> all{general};
    for (const auto& [id, names] : groups) {
      int64_t least = 0;
      for (const std::string& name : names) least = std::max(least, named(name).min);
      for (const Pins& others : std::vector<Pins>(all)) {
        for (int64_t size = 1; size >= least; --size) {
          all.push_back(others);
          for (const std::string& name : names) all.back()[name] = size;
        }
      }
      if (all.size() > kMaxCases) {
        fail("export", "traces the function again for each choice of dynamic dimensions that are ",
             "1, and at most ", kMaxCases, " times. Give some of them a min of 2");
      }
    }
    return all;
  }

  // A function may refuse a size of 1, as batch normalisation does, and then so does its program.
  bool try_case(const Pins& pins) {
    try {
      add_case(pins);
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  void add_case(const Pins& pins) {
    const GradMode recording(true);
    Tensors examples = examples_;
    CaptureOptions options{{}, options_.name, traced_.arguments};
    for (const DynamicDim& dim : dims_) {
      const auto pin = pins.find(dim.name);
      const int64_t least = std::max<int64_t>(dim.min, 2);
      if (pin == pins.end())
        options.symbolic.push_back({dim.argument, dim.dim, dim.name, least, dim.max});
      resize(examples[dim.argument], dim.dim,
             pin == pins.end() ? std::max(example_of(dim), least) : pin->second);
    }
    const WholeCapture parts("export", function_, examples, options);
    const std::size_t count = parts.result_count;
    if (!cases_.empty() && count != result_count_)
      fail("export", "the function gives ", count, " results or ", result_count_, ", by its sizes");
    result_count_ = count;
    cases_.push_back(case_of(parts, pins));
  }

  static void resize(Tensor& example, int64_t dim, int64_t size) {
    if (example.size(dim) == size) return;
    Shape shape = example.shape();
    shape[dim] = size;
    const Type type{shape, example.dtype(), example.device()};
    example = finish(prim::zeros(type), {.requires_grad = example.requires_grad()});
  }

  CapturedCase case_of(const WholeCapture& parts, const Pins& pins) {
    const CompiledCall& call = *parts.call;
    CapturedCase made{.graph = parts.graph};
    for (const auto& [name, size] : pins)
      made.signature.dimensions.push_back({name, size, size, size});
    for (const auto& [name, symbol] : parts.symbols) {
      const DynamicDim& dim = named(name);
      made.signature.dimensions.push_back({name, symbol, std::max<int64_t>(dim.min, 2), dim.max});
    }
    for (const ProgramInput& input : call.inputs())
      made.ports.push_back(port_of(parts, input, made.signature));
    for (const Effects::Write& write : call.effects().writes()) {
      made.written.push_back(port_of(parts, {write.input, {}, write.memory}, made.signature));
      made.signature.writes.push_back({0, !write.keeps_history});
    }
    std::vector<GraphNode> checks;
    for (const SizeCondition& guard : parts.guards)
      checks.push_back(guard_check(guard, options_.name));
    for (const Dimension& dimension : made.signature.dimensions) {
      for (const SizeCondition& fact : learnt_about(dimension))
        checks.push_back(guard_check(fact, options_.name));
    }
    made.graph.nodes.insert(made.graph.nodes.begin(), checks.begin(), checks.end());
    return made;
  }

  Port port_of(const WholeCapture& parts, const ProgramInput& input, Signature& signature) {
    if (input.draw) {
      const auto& [shape, generator] = input.draw->as<prim::KeyAttrs>();
      if (generator.get() != default_generator()._state().get())
        fail("export", "the function draws from a generator of its own. Use the default one");
      signature.draws.push_back(shape);
      return {Port::kDraw, signature.draws.size() - 1};
    }
    if (input.lifted < 0) return {Port::kState, state_index(input.memory, {})};
    const Source& source = parts.source_of(input.lifted);
    if (source.kind == Source::kArgument)
      return {Port::kArgument, static_cast<std::size_t>(source.index)};
    const Tensor tensor = source.find({}, {});
    return {Port::kState, state_index(value_of(tensor).innermost(), tensor)};
  }

  std::size_t state_index(const Value& value, const Tensor& tensor) {
    const auto [first, last] = by_storage_.equal_range(value.storage().get());
    for (auto entry = first; entry != last; ++entry) {
      const auto& [known, handle] = originals_[entry->second];
      if (tensor.defined() ? handle.is_same(tensor) : known.is_same_view(value))
        return entry->second;
    }
    const auto is_it = [&](const auto& entry) { return entry.second.is_same(tensor); };
    const auto name = std::ranges::find_if(options_.state_names, is_it);
    const bool is_named = tensor.defined() && name != options_.state_names.end();
    const Value copy = prim::copy(read(value, "export"), range(0, value.rank()));
    traced_.state.push_back({is_named ? name->first : text("captured", unnamed_++), wrap(copy),
                             tensor.defined() && tensor.requires_grad()});
    originals_.emplace_back(value, tensor);
    return by_storage_.emplace(value.storage().get(), originals_.size() - 1)->second;
  }

  // Every case takes all arguments and all of the state, in one order.
  Traced::Case with_all_inputs(CapturedCase made) const {
    const std::size_t given = examples_.size(), held = traced_.state.size();
    const auto position = [&](const Port& port) {
      return port.index + (port.kind == Port::kArgument ? 0 : given) +
             (port.kind == Port::kDraw ? held : 0);
    };
    std::vector<int> inputs(given + held + made.signature.draws.size(), -1);
    for (std::size_t i = 0; i < made.ports.size(); ++i)
      inputs[position(made.ports[i])] = made.graph.inputs[i];
    for (std::size_t i = 0; i < held; ++i) {
      if (inputs[given + i] < 0)
        inputs[given + i] = made.graph.add_value(value_of(traced_.state[i].tensor).layout());
    }
    made.graph.inputs = std::move(inputs);
    for (std::size_t i = 0; i < made.written.size(); ++i)
      made.signature.writes[i].input = position(made.written[i]);
    return {std::move(made.signature), std::move(made.graph)};
  }

  const Function& function_;
  const Tensors& examples_;
  const ExportOptions& options_;
  std::vector<DynamicDim> dims_;
  /// The dimensions that the user named, which must not turn out to be fixed.
  std::set<std::string> insisted_;
  Traced traced_;
  std::vector<CapturedCase> cases_;
  std::size_t result_count_ = 0, unnamed_ = 0;
  /// What each tensor of the state is a copy of.
  std::vector<std::pair<Value, Tensor>> originals_;
  std::multimap<const Storage*, std::size_t> by_storage_;
};

}  // namespace

Traced trace(const Function& function, const Tensors& examples, const ExportOptions& options) {
  return Exporter(function, examples, options).run();
}

const char* lasting_name(std::string_view text) {
  static std::mutex mutex;
  static auto& names = *new std::set<std::string, std::less<>>;
  static std::size_t bytes = 0;
  const std::lock_guard lock(mutex);
  if (const auto known = names.find(text); known != names.end()) return known->c_str();
  if (bytes + text.size() > kMaxLastingBytes) return nullptr;
  bytes += text.size() + sizeof(std::string);
  return names.emplace(text).first->c_str();
}

}  // namespace taper::detail::exporting
