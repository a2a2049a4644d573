// A function as a program that needs neither its source nor Python. See docs/export.md.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "taper/tensor/tensor.h"

namespace taper {

namespace detail::exporting {
struct Program;
}

/// A dimension of an argument that may have other sizes than the example's.
struct DynamicDim {
  std::size_t argument = 0;
  int64_t dim = 0;
  /// Dimensions with one name have one size. One without a name may turn out to be fixed.
  std::string name = {};
  int64_t min = 1, max = INT64_MAX;
};

/// How a function is exported.
struct ExportOptions {
  std::vector<DynamicDim> dynamic = {};
  /// The names of the program and of its arguments.
  std::string name = "program";
  std::vector<std::string> argument_names = {};
  /// Names for the tensors that the function captures, as a module's `named_parameters()` gives.
  std::vector<std::pair<std::string, Tensor>> state_names = {};
  /// Whether to trace the rules of custom derivatives. Without them the program cannot be
  /// differentiated where it has one.
  bool keeps_rules = true;
};

/// What plain C needs to know besides the program.
struct COptions {
  /// The function's name. By default it is the program's.
  std::string name = {};
  /// The size of each dynamic dimension, by name.
  std::map<std::string, int64_t> sizes = {};
  /// The most steps of a `while_loop` whose gradient the program takes.
  int64_t max_iterations = 0;
  /// Work whose loops have at most this many points becomes straight-line code, which is faster
  /// and larger. With 0 all loops stay.
  int64_t max_unrolled = 512;
};

/// What StableHLO needs to know besides the program.
struct StableHloOptions {
  /// The size of each dynamic dimension, by name.
  std::map<std::string, int64_t> sizes = {};
  /// The most steps of a `while_loop` whose gradient the program takes.
  int64_t max_iterations = 0;
};

/// A function from tensors to tensors, with a copy of the tensors that it captured. It is compiled,
/// works under the transforms, and may be called by any number of threads at once.
class ExportedProgram {
 public:
  /// Bytes by name, which a file carries along.
  using Metadata = std::map<std::string, std::string>;
  /// A tensor that the function captured, such as a weight.
  struct State {
    std::string name;
    Tensor tensor;
    /// Whether it required grad when it was exported.
    bool is_parameter;
  };

  /// Traces a function on fake tensors like the examples.
  ExportedProgram(const std::function<Tensors(const Tensors&)>& function, const Tensors& examples,
                  const ExportOptions& options = {});
  /// Reads a file, checks its graphs and their shapes, and compiles them. It runs none of them.
  static ExportedProgram load(const std::string& path);
  /// As load, from the bytes of a file.
  static ExportedProgram parse(std::string_view bytes);
  /// Writes a file atomically, with the state as it is now.
  void save(const std::string& path, const Metadata& metadata = {}) const;
  /// Hands the bytes of a file to `sink`, a piece at a time.
  void write(const std::function<void(std::string_view)>& sink,
             const Metadata& metadata = {}) const;

  /// Does what the function does. Raises if the arguments are not like the examples.
  Tensors operator()(const Tensors& arguments) const;
  /// The same, with other tensors in place of those of `state()`.
  Tensors operator()(const Tensors& arguments, const Tensors& state) const;

  /// The name that it was exported under.
  const std::string& name() const;
  /// The tensors that it holds. A write to one changes what it computes.
  const std::vector<State>& state() const;
  /// What the file that it came from carried. Saving it again keeps that.
  const Metadata& metadata() const;
  /// One C99 file that computes the function, and needs only libm.
  std::string to_c(const COptions& options = {}) const;
  /// The text of a StableHLO module whose `main` computes the function.
  std::string to_stablehlo(const StableHloOptions& options = {}) const;
  /// Its graphs, with one typed line for each node.
  friend std::string to_string(const ExportedProgram& program);

  const detail::exporting::Program& _program() const { return *program_; }

 private:
  explicit ExportedProgram(detail::exporting::Program program);

  std::shared_ptr<const detail::exporting::Program> program_;
};

}  // namespace taper
