// Turns a function of tensors into a graph of primitives.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "taper/tensor/tensor.h"

namespace taper {

namespace detail {
struct CapturedParts;
}

/// A dimension of an argument that may have other sizes than the example's.
struct SymbolicDim {
  std::size_t argument = 0;
  int64_t dim = 0;
  /// Dimensions with one name have one size. By default each has a name of its own.
  std::string name = {};
  /// Sizes 0 and 1 broadcast and squeeze differently from all others, so `min` is at least 2.
  int64_t min = 2, max = INT64_MAX;
};

/// How `capture` treats a function.
struct CaptureOptions {
  std::vector<SymbolicDim> symbolic = {};
  /// The names that the printed graph gives to itself and to its arguments.
  std::string name = "graph";
  std::vector<std::string> argument_names = {};
};

/// A pure graph of primitives, which can be called and transformed like the function that it came
/// from. Tensors that the function captured are hidden inputs, and its writes hidden outputs.
class CapturedGraph {
 public:
  /// A value in the graph. A 0-d constant's name is its number.
  struct Variable {
    std::string name;
    Shape shape;
    DType dtype;
    Device device;
  };
  /// One application of a primitive. A `call` has a body.
  struct Node {
    std::string op, attributes;
    std::vector<Variable> inputs, outputs;
    std::vector<Node> body;
  };
  /// What a function returns: tensors, and sizes that may be symbolic.
  struct Results {
    Tensors tensors;
    Shape sizes = {};
  };

  /// Traces a function. It runs once, on fake tensors like the examples, and changes nothing.
  CapturedGraph(const std::function<Results(const Tensors&)>& function, const Tensors& examples,
                const CaptureOptions& options = {});

  /// Does what the function does. Raises if the arguments are not like the examples, or break a
  /// guard.
  Results run(const Tensors& arguments) const;
  /// The tensors that `run` gives.
  Tensors operator()(const Tensors& arguments) const { return run(arguments).tensors; }

  /// The arguments, then the hidden inputs.
  std::vector<Variable> inputs() const;
  /// The results, then the hidden outputs.
  std::vector<Variable> outputs() const;
  /// The nodes, in the order in which they run.
  std::vector<Node> nodes() const;
  /// The conditions on symbolic sizes that the function branched on, as in "s0 <= 4".
  std::vector<std::string> guards() const;
  /// The graph in Graphviz's language.
  std::string to_dot() const;
  /// One typed line for each node, as in "v2: f32[3, 4] = cos(y)".
  friend std::string to_string(const CapturedGraph& graph);

 private:
  friend struct detail::CapturedParts;
  struct State;
  std::shared_ptr<const State> state_;
};

/// The graph of a function from a list of tensors to a list of tensors.
CapturedGraph capture(const std::function<Tensors(const Tensors&)>& function,
                      const Tensors& examples, const CaptureOptions& options = {});

}  // namespace taper
