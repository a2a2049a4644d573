// A graph that is ready to run: on inputs of any size that suits it, and inside any transform.
//
// The graph is cut into stages wherever data becomes a size or decides a branch. A stage is planned
// (see executable.h) for the layouts and sizes that it meets. Under a transform, the graph is
// replayed once inside a tracer, and the graph that this gives is a GraphProgram of its own.
#pragma once

#include <mutex>

#include "compiler/runtime/executable.h"
#include "core/cache.h"
#include "dispatch/backend.h"

namespace taper::detail {

/// A `check` in this operator's name fails when a run takes another branch than the trace took.
inline constexpr char kBranchCheck[] = "compile: branch";
bool is_branch_check(const GraphNode& node);

class GraphProgram final : public Payload {
 public:
  /// `mark` is Trace::mark. `bound` are the values of the graph's last inputs.
  explicit GraphProgram(Graph graph, Ref<Object> mark = {}, Values bound = {});
  ~GraphProgram() override;

  /// Runs it where bind would: under the inputs' transforms and the thread's mode. `sizes` has the
  /// symbols that cannot be read off the inputs, and afterwards those that depend on data.
  Values apply(Inputs inputs, SizeBindings& sizes) const;
  Values apply(Inputs inputs) const;
  /// Runs it on plain values with data.
  Values run(Inputs inputs, SizeBindings& sizes) const;
  /// Plans now what needs no inputs to be planned, so that the first run need not.
  void prepare() const;
  /// Runs it one primitive at a time, through bind.
  Values replay(Inputs inputs, SizeBindings& sizes) const;
  /// The kernels, memory and times of a run on plain values. It draws and stores nothing.
  std::string explain(Inputs inputs, SizeBindings sizes) const;

  const Graph& graph() const { return graph_; }
  /// The device of its values, if that takes whole programs (see ProgramBackend).
  const std::optional<Device>& program_device() const { return program_device_; }
  const Ref<Object>& mark() const { return mark_; }
  /// About what it holds once it has been planned, or what a transform of it does.
  int64_t estimated_bytes() const;
  /// The programs that transforms have made of this one.
  ObjectCache& derived() const { return derived_; }

 private:
  struct Stage;

  void cut_into_stages() const;
  Values run_stages(Inputs inputs, SizeBindings& sizes, std::string* report) const;
  Values with_bound(Inputs inputs) const;

  Graph graph_;
  Ref<Object> mark_;
  Values bound_;
  /// False if some value is on a device that runs no kernels itself.
  bool is_executable_ = true;
  std::optional<Device> program_device_;
  mutable std::once_flag is_cut_;
  mutable std::vector<std::unique_ptr<Stage>> stages_;
  /// With several stages, the values that pass between them are numbered as in this graph.
  mutable Graph whole_;
  mutable ObjectCache derived_;
};

/// Whether a program can take a plain value as an input of a run.
inline bool can_run_on(const Value& value) {
  return value.device().type == DeviceType::kXla || value.has_data();
}
/// Appends the symbols in the attributes of its nodes, and of those in its calls.
void collect_attribute_symbols(const Graph& graph, std::vector<Size>& symbols);

/// A backend that has a compiler of its own, and so takes a program in place of its kernels.
class ProgramBackend : public Backend {
 public:
  /// As GraphProgram::run, with a value for each input of the graph.
  virtual Values run_program(const GraphProgram& program, Inputs inputs, SizeBindings& sizes) = 0;
};

/// Thrown when a custom rule has captured a tensor of the traced call, which is gone.
struct StaleCapture : Error {
  using Error::Error;
};

/// The rule of the inputs' outermost transform, which must be open, for a program.
Values apply_under(Interpreter& interpreter, const GraphProgram& program, Inputs inputs,
                   SizeBindings& sizes);

}  // namespace taper::detail
