// Makes the tensors that a compiled function returned or stored, from its program's outputs.
#pragma once

#include "compiler/frontend/guards.h"

namespace taper::detail {

/// What a compiled function gave: its tensors and symbolic sizes, in the order of the trace.
struct CallResults {
  SmallVector<Tensor, 4> tensors;
  Shape sizes;
};

class Outputs {
 public:
  /// How to make one tensor.
  struct Recipe {
    enum Kind : uint8_t { kInput, kOutput, kView };
    Kind kind;
    /// A lifted input, an output of the program, or for a view the earlier recipe of its base.
    int index;
    Ref<const ViewStep> view = {};
    int64_t view_floor = 0;
    /// For an output that shares memory with a lifted input or another output: which, and how.
    int shares_input = -1, shares_output = -1;
    Layout layout = {};
    Size bytes_apart = 0;
    /// Whether it requires grad, and backward has already been run through it.
    bool is_spent = false;
    bool is_inference = false;
  };
  /// One tensor for each recipe.
  using Made = SmallVector<Tensor, 4>;

  /// Returns its position.
  int add(Recipe recipe);
  Recipe& recipe(int position) { return recipes_[position]; }
  std::span<const Recipe> recipes() const { return recipes_; }
  void set_results(std::vector<int> recipes, Shape sizes);

  Made make(const CallTensors& lifted, Inputs outputs, const SizeBindings& sizes,
            bool grad_enabled) const;
  CallResults results(const Made& made, const SizeBindings& sizes) const;

 private:
  std::vector<Recipe> recipes_;
  std::vector<int> results_;
  Shape sizes_;
};

}  // namespace taper::detail
