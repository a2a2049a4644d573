// What taper.export and taper.onnx are built on.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "binding/nanobind.h"
#include "compile/capture_review.h"
#include "core/thread_state.h"
#include "dispatch/dispatch.h"
#include "export/decompose/decompose.h"
#include "export/format/format.h"
#include "tensor/access.h"

namespace taper::python {
namespace {

using namespace detail;
using namespace detail::exporting;

// Adds the user's file and line to the name that each node gets for its origin.
class SourceLines final : public Mode {
 public:
  explicit SourceLines(nb::handle find_line) : find_line_(find_line) {}

  bool keeps_calls() const override { return true; }
  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    const char*& name = thread_state().operator_name;
    std::string origin = name ? name : primitive.name();
    if (!origin.ends_with(')')) origin += text(" (", nb::cast<std::string>(find_line_()), ")");
    const char* lasting = lasting_name(origin);
    const ScopedValue naming(name, lasting ? lasting : name);
    return bind(primitive, inputs, attrs);
  }

 private:
  nb::handle find_line_;
  const ModeScope scope_{*this};
};

// An interrupt, which must not pass for a function's refusal of a size.
struct Interrupt {
  std::exception_ptr error;
};

ExportedProgram export_flat(const nb::callable& function, const Tensors& examples,
                            const nb::list& dims, std::string name,
                            std::vector<std::string> arguments,
                            std::vector<std::pair<std::string, Tensor>> state, bool keeps_rules,
                            const nb::callable& find_line) {
  ExportOptions options{{}, std::move(name), std::move(arguments), std::move(state), keeps_rules};
  for (const nb::handle dim : dims) {
    options.dynamic.push_back({nb::cast<std::size_t>(dim[0]), nb::cast<int64_t>(dim[1]),
                               nb::cast<std::string>(dim[2]), nb::cast<int64_t>(dim[3]),
                               nb::cast<int64_t>(dim[4])});
  }
  const auto flat = [&](const Tensors& given) {
    CaptureReview review(given);
    const SourceLines lines(find_line);
    try {
      auto results = nb::cast<Tensors>(function(given));
      review.finish(results);
      return results;
    } catch (const nb::python_error& error) {
      if (error.matches(PyExc_Exception)) throw;
      throw Interrupt{std::current_exception()};
    }
  };
  try {
    return {flat, examples, options};
  } catch (const Interrupt& interrupt) {
    std::rethrow_exception(interrupt.error);
  }
}

// The JSON and the tensors of the program's standalone cases, for a target that has the operations
// named "op" or "op:dtype", by the dtype of their first operand. The state's tensors come first.
nb::tuple decomposed(const ExportedProgram& exported, const std::string& name,
                     const std::set<std::string>& operations) {
  const auto has = [&](const Primitive& primitive, Inputs inputs, const Attrs&) {
    return operations.contains(primitive.name()) ||
           (!inputs.empty() && operations.contains(text(primitive.name(), ":", inputs[0].dtype())));
  };
  const Program& program = exported._program();
  Traced traced{program.name, program.arguments, program.state};
  for (const Program::Case& each : program.cases)
    traced.cases.push_back(standalone(program, each, {name, has}));
  const Document document = write_document(traced, false);
  return nb::make_tuple(document.json, wrap_all(document.tensors));
}

nb::bytes to_bytes(std::string_view bytes) { return nb::bytes(bytes.data(), bytes.size()); }
std::string_view from_bytes(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

const Extension extension([](nb::module_& module) {
  using Self = const ExportedProgram&;
  module.def("_export_program", export_flat);
  module.def("_load_program", [](const nb::bytes& path) {
    return ExportedProgram::load(std::string(from_bytes(path)));
  });
  module.def("_parse_program",
             [](const nb::bytes& bytes) { return ExportedProgram::parse(from_bytes(bytes)); });
  nb::class_<ExportedProgram>(module, "_ExportedProgram")
      .def("run", [](Self self, const Tensors& arguments,
                     const Tensors& state) { return self(arguments, state); })
      .def("name", &ExportedProgram::name)
      .def("arguments", [](Self self) { return self._program().arguments; })
      .def("result_count",
           [](Self self) {
             const Program::Case& first = self._program().cases[0];
             return first.program->graph().outputs.size() - first.signature.writes.size();
           })
      .def("state",
           [](Self self) {
             nb::list list;
             for (const auto& each : self.state())
               list.append(nb::make_tuple(each.name, each.tensor, each.is_parameter));
             return list;
           })
      .def("metadata",
           [](Self self) {
             nb::dict dict;
             for (const auto& [key, value] : self.metadata()) dict[to_bytes(key)] = to_bytes(value);
             return dict;
           })
      .def("write",
           [](Self self, const nb::callable& sink, const std::map<std::string, nb::bytes>& given) {
             // Pieces stay in the cache.
             constexpr std::size_t kPiece = 1 << 18;
             ExportedProgram::Metadata metadata;
             for (const auto& [key, value] : given) metadata[key] = from_bytes(value);
             const auto in_pieces = [&](std::string_view bytes) {
               for (std::size_t at = 0; at < bytes.size(); at += kPiece)
                 sink(to_bytes(bytes.substr(at, kPiece)));
             };
             self.write(in_pieces, metadata);
           })
      .def("to_c",
           [](Self self, std::string name, std::map<std::string, int64_t> sizes,
              int64_t max_iterations, int64_t max_unrolled) {
             return self.to_c({std::move(name), std::move(sizes), max_iterations, max_unrolled});
           })
      .def("to_stablehlo",
           [](Self self, std::map<std::string, int64_t> sizes, int64_t max_iterations) {
             return self.to_stablehlo({std::move(sizes), max_iterations});
           })
      .def("decomposed", decomposed)
      .def("__str__", [](Self self) { return to_string(self); });
});

}  // namespace
}  // namespace taper::python
