#include "core/thread_state.h"
#include "export/format/format.h"
#include "graph/trace/overlap_index.h"
#include "primitives/layout.h"
#include "primitives/random.h"
#include "taper/tensor/modes.h"
#include "tensor/access.h"

namespace taper {

using namespace detail;
using namespace detail::exporting;

namespace {

Program exported(const std::function<Tensors(const Tensors&)>& function, const Tensors& examples,
                 const ExportOptions& options) {
  Document document = write_document(trace(function, examples, options), options.keeps_rules);
  for (Value& tensor : document.tensors) tensor = prim::contiguous(read(tensor, "export"));
  return read_program(std::move(document), {"export", "the program"});
}

Program loaded(std::string_view bytes, const Origin& origin) {
  // A mode around the caller must not see the file's tensors being made.
  const ScopedValue unwatched(thread_state().mode, nullptr);
  Program program = read_program(read_container(bytes, origin), origin);
  for (const Program::Case& each : program.cases) {
    try {
      each.program->prepare();
    } catch (const Error&) {
      continue;  // Work on constants raised, and so will a call.
    }
  }
  return program;
}

std::string describe(const Dimension& dimension) {
  if (dimension.max == INT64_MAX) return text(dimension.name, " >= ", dimension.min);
  return text(dimension.min, " <= ", dimension.name, " <= ", dimension.max);
}

// Empty if the inputs suit the case, whose symbols they then bind.
std::string misfit(const Program& program, const Program::Case& each, const Tensors& inputs,
                   SizeBindings& sizes) {
  const Graph& graph = each.program->graph();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::size_t given = program.arguments.size();
    const std::string& name = i < given ? program.arguments[i] : program.state[i - given].name;
    const Type& wanted = graph.values[graph.inputs[i]];
    if (!inputs[i].defined()) return text("needs ", name, " to be ", wanted, ", got no tensor");
    const Value& value = value_of(inputs[i]);
    bool fits = value.dtype() == wanted.dtype && value.rank() == wanted.shape.ssize();
    for (int64_t axis = 0; fits && axis < value.rank(); ++axis) {
      const int64_t symbol = symbol_id(wanted.shape[axis]);
      if (symbol >= 0 && !sizes.find(symbol)) sizes.bind(wanted.shape[axis], value.size(axis));
      fits = require_equal(sizes.substitute(wanted.shape[axis]), value.size(axis), program.name);
    }
    if (!fits) return text("needs ", name, " to be ", wanted, ", got ", value.type());
    if (!value.device().is_cpu()) return text("needs ", name, " on the CPU, got ", value.device());
  }
  for (const Dimension& dimension : each.signature.dimensions) {
    const Size size = sizes.substitute(dimension.size);
    if (!require_at_most(dimension.min, size, program.name) ||
        (dimension.max != INT64_MAX && !require_at_most(size, dimension.max, program.name))) {
      return text("needs ", describe(dimension), " beside these other sizes, got ", size);
    }
  }
  return {};
}

void refuse_shared_memory(const Program& program, const Tensors& inputs, std::size_t written) {
  const Value& target = value_of(inputs[written]).innermost();
  for (std::size_t i = 0; i < inputs.size() && target.has_data(); ++i) {
    const Value& other = value_of(inputs[i]).innermost();
    if (i != written && other.has_data() && MemoryRange(target).overlaps(MemoryRange(other)))
      fail(program.name, "writes to an input, which must not share memory with another");
  }
}

Tensors run(const Program::Case& each, const Tensors& inputs, SizeBindings& sizes) {
  const auto& [dimensions, draws, writes] = each.signature;
  Values values;
  for (const Tensor& input : inputs) values.push_back(prim::contiguous(value_of(input)));
  // Backward may need the elements that are about to be overwritten.
  for (const Signature::Write& write : writes)
    values[write.input] = prim::copy(values[write.input]);
  for (const Shape& shape : draws)
    values.push_back(
        draw_again(prim::KeyAttrs{sizes.substitute(shape), default_generator()._state()}));
  Values outputs = each.program->apply(values, sizes);
  const std::size_t results = outputs.size() - writes.size();
  for (std::size_t i = 0; i < writes.size(); ++i) {
    const GradMode recording(writes[i].is_recorded && is_grad_enabled());
    assign(inputs[writes[i].input], outputs[results + i], "program");
  }
  outputs.resize(results);
  return wrap_all(outputs);
}

}  // namespace

ExportedProgram::ExportedProgram(Program program)
    : program_(std::make_shared<Program>(std::move(program))) {}

ExportedProgram::ExportedProgram(const std::function<Tensors(const Tensors&)>& function,
                                 const Tensors& examples, const ExportOptions& options)
    : ExportedProgram(exported(function, examples, options)) {}

ExportedProgram ExportedProgram::load(const std::string& path) {
  const Origin origin{"export.load", "'" + path + "'"};
  return ExportedProgram(loaded(MappedFile(path, origin.op).bytes(), origin));
}

ExportedProgram ExportedProgram::parse(std::string_view bytes) {
  return ExportedProgram(loaded(bytes, {"export.load", "the file"}));
}

void ExportedProgram::write(const Sink& sink, const Metadata& metadata) const {
  Metadata all = metadata;
  all.insert(this->metadata().begin(), this->metadata().end());
  write_container(sink, program_->document, all);
}

void ExportedProgram::save(const std::string& path, const Metadata& metadata) const {
  replace_file(path, "export.save", [&](const Sink& sink) { write(sink, metadata); });
}

Tensors ExportedProgram::operator()(const Tensors& arguments) const {
  Tensors own;
  for (const State& each : state()) own.push_back(each.tensor);
  return (*this)(arguments, own);
}

Tensors ExportedProgram::operator()(const Tensors& arguments, const Tensors& state) const {
  const Program& program = *program_;
  if (arguments.size() != program.arguments.size() || state.size() != program.state.size()) {
    fail<TypeError>(name(), "needs ", program.arguments.size(), " arguments and ",
                    program.state.size(), " tensors of state, got ", arguments.size(), " and ",
                    state.size());
  }
  Tensors inputs = arguments;
  inputs.insert(inputs.end(), state.begin(), state.end());
  std::string reason;
  for (const Program::Case& each : program.cases) {
    SizeBindings sizes;
    const std::string fault = misfit(program, each, inputs, sizes);
    if (reason.empty()) reason = fault;
    if (!fault.empty()) continue;
    for (const auto& write : each.signature.writes)
      refuse_shared_memory(program, inputs, write.input);
    return run(each, inputs, sizes);
  }
  fail(name(), reason);
}

const std::string& ExportedProgram::name() const { return program_->name; }
const std::vector<ExportedProgram::State>& ExportedProgram::state() const {
  return program_->state;
}
const ExportedProgram::Metadata& ExportedProgram::metadata() const {
  return program_->document.metadata;
}

std::string to_string(const ExportedProgram& exported) {
  const Program& program = *exported.program_;
  GraphNames names{program.name, program.arguments};
  for (const ExportedProgram::State& each : program.state) names.inputs.push_back(each.name);
  std::string lines;
  for (const Program::Case& each : program.cases) {
    GraphNames own = names;
    for (std::size_t i = 0; i < each.signature.draws.size(); ++i)
      own.inputs.push_back(text("key", i));
    lines += to_string(each.program->graph(), own);
  }
  return lines;
}

}  // namespace taper
