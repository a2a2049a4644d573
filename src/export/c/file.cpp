// The C file around the function: its interface, its workspace and its messages.
#include <algorithm>

#include "core/thread_state.h"
#include "export/c/emitter.h"
#include "export/decompose/decompose.h"
#include "io/encoding.h"

namespace taper {

using namespace detail;
using namespace detail::exporting;

namespace {

constexpr const char* kOp = "export.to_c";
// Half of a main thread's usual stack.
constexpr int64_t kMaxStackBytes = 4 << 20;

// C99's keywords, and what <math.h> declares. The latter also come with the suffixes f and l.
constexpr std::string_view kTaken =
    " auto break case char const continue default do double else enum extern float for goto if"
    " inline int long main register restrict return short signed sizeof static struct switch "
    "typedef"
    " union unsigned void volatile while w NAN INFINITY NULL abs acos acosh asin asinh atan atan2 "
    "atanh cbrt ceil"
    " copysign cos cosh erf erfc exp exp2 expm1 fabs fdim floor fma fmax fmin fmod fpclassify "
    "frexp gamma"
    " hypot ilogb isfinite isinf isnan isnormal j0 j1 jn ldexp lgamma llrint llround log log10 "
    "log1p log2"
    " logb lrint lround modf nan nearbyint nextafter nexttoward offsetof pow remainder remquo rint "
    "round scalbln"
    " scalbn signbit sin sinh sqrt tan tanh tgamma trunc y0 y1 yn ";

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_word(char c) { return is_letter(c) || c == '_' || (c >= '0' && c <= '9'); }

void check_name(const std::string& name) {
  const auto is_taken = [](std::string_view word) {
    return kTaken.find(text(" ", word, " ")) != std::string_view::npos;
  };
  const bool has_suffix = name.ends_with('f') || name.ends_with('l');
  if (name.empty() || !is_letter(name[0]) || !std::ranges::all_of(name, is_word) ||
      is_taken(name) ||
      (has_suffix && name.size() > 1 && is_taken(name.substr(0, name.size() - 1))) ||
      name.ends_with("_t")) {
    fail<ValueError>(kOp, "needs a name that C allows and libm does not have, got ", excerpt(name));
  }
}

// For a comment.
std::string tamed(std::string name) {
  std::ranges::replace_if(name, std::not_fn(is_word), '_');
  return name;
}

std::string string_literal(std::string_view message) {
  std::string code = "\"";
  for (const char c : message) {
    const int byte = static_cast<unsigned char>(c);
    const bool is_plain = byte >= ' ' && byte <= '~' && c != '"' && c != '\\' && c != '?';
    code += is_plain ? std::string(1, c) : text("\\", byte / 64, byte / 8 % 8, byte % 8);
  }
  return code + '"';
}

struct Parameters {
  c::Strided add(c::Function& f, const std::string& name, const Type& type, bool is_written,
                 const std::string& note) {
    declared +=
        text(is_written ? "" : "const ", c::type_name(type.dtype), "* restrict ", name, ", ");
    passed += name + ", ";
    described += text(" *   ", name, ": ", type, note, "\n");
    unused += text("  (void)", name, ";\n");
    const c::Strided place{f.buffer(type.dtype, numel(type.shape).concrete()), concrete(type.shape),
                           concrete(contiguous_strides(type.shape))};
    place.buffer->array = name;
    return place;
  }

  /// The first two end in a comma.
  std::string declared, passed, described, unused;
};

Parameters write_body(c::Function& f, const Program& program, const Traced::Case& flat,
                      int64_t max_unrolled) {
  const Graph& graph = flat.graph;
  const auto& writes = flat.signature.writes;
  Parameters parameters;
  std::vector<c::Strided> inputs;
  for (const int id : graph.inputs) {
    const std::size_t i = inputs.size();
    const bool is_written = std::ranges::find(writes, i, &Signature::Write::input) != writes.end();
    const std::string note =
        i < program.arguments.size()
            ? text(", ", tamed(program.arguments[i]), is_written ? ", which is written to" : "")
            : ", a seed and the number of the first random draw";
    inputs.push_back(parameters.add(f, text("in", i), graph.values[id], is_written, note));
  }
  std::vector<std::optional<c::Strided>> targets;
  for (std::size_t j = 0; j + writes.size() < graph.outputs.size(); ++j)
    targets.emplace_back(
        parameters.add(f, text("out", j), graph.values[graph.outputs[j]], true, ""));
  const c::Emitter emit{f, max_unrolled};
  const std::vector<c::Strided> outputs = emit.graph(graph, inputs, targets);
  for (std::size_t k = 0; k < writes.size(); ++k)
    emit.copy(outputs[targets.size() + k], inputs[writes[k].input], false);
  return parameters;
}

}  // namespace

std::string ExportedProgram::to_c(const COptions& options) const {
  const std::string& name = options.name.empty() ? program_->name : options.name;
  check_name(name);
  if (options.max_iterations < 0 || options.max_unrolled < 0)
    fail<ValueError>(kOp, "needs max_iterations and max_unrolled of at least 0");
  const ScopedValue unwatched(thread_state().mode, nullptr);
  SizeBindings sizes;
  const Program::Case& chosen = case_for(*program_, options.sizes, sizes, kOp);
  const ExportTarget target{
      .name = "C", .has = c::can_emit, .max_iterations = options.max_iterations};
  c::Function f(name);
  const Parameters p =
      write_body(f, *program_, standalone(*program_, chosen, target, sizes), options.max_unrolled);

  const std::string plain =
      text("int ", name, "(",
           p.declared.empty() ? "void" : p.declared.substr(0, p.declared.size() - 2), ")");
  const std::string full = text("int ", name, "_with_workspace(", p.declared, "void* workspace)");
  const bool fits_stack = f.workspace_bytes() <= kMaxStackBytes;
  std::string file = text(
      "/* Written by taper. The arrays are contiguous, in row-major order, and must not overlap:\n",
      p.described, " * The result is 0, or else a code that ", name,
      "_error explains. The work needs about ", f.workspace_bytes(), " bytes.\n * ",
      fits_stack ? text(name, " takes them from the stack.") : "That is too much for a stack.",
      " A workspace must be aligned as a double is.\n */\n#include <math.h>\n#include "
      "<stddef.h>\n#include <stdint.h>\n\n",
      fits_stack ? plain + ";\n" : "", full, ";\nsize_t ", name,
      "_workspace_bytes(void);\nconst char* ", name, "_error(int code);\n\ntypedef struct {\n",
      f.workspace_members(), "} ", name, "_workspace;\n\n");
  file += f.declarations();
  file += text(full, " {\n  ", name, "_workspace* restrict const w = workspace;\n  (void)w;\n",
               p.unused);
  file += f.body();
  file += "  return 0;\n}\n\n";
  if (fits_stack)
    file += text(plain, " {\n  ", name, "_workspace w;\n  return ", name, "_with_workspace(",
                 p.passed, "&w);\n}\n\n");
  file +=
      text("size_t ", name, "_workspace_bytes(void) { return sizeof(", name, "_workspace); }\n\n");
  file += text("const char* ", name, "_error(int code) {\n  switch (code) {\n");
  for (std::size_t i = 0; i < f.messages().size(); ++i)
    file += text("    case ", i + 1, ": return ", string_literal(f.messages()[i]), ";\n");
  return file + "    default: return \"\";\n  }\n}\n";
}

}  // namespace taper
