// What a compiled function does to tensors from outside. Its program is pure, and these are carried
// out only after that has run without an error.
#pragma once

#include "compiler/frontend/outputs.h"

namespace taper::detail {

class Effects {
 public:
  struct Write {
    /// A lifted input or, for -1, `memory`, which no tensor names.
    int input;
    Value memory;
    /// The output of the program that has the new elements.
    std::size_t output;
    /// As in Trace::Written.
    bool keeps_history, is_detached;
  };
  struct Assignment {
    enum Kind : uint8_t { kData, kGrad, kShape };
    Kind kind;
    int input;
    /// A recipe of the Outputs, or -1 for no tensor.
    int recipe;
  };

  void add(Write write) { writes_.push_back(std::move(write)); }
  void add(Assignment assignment) { assignments_.push_back(assignment); }
  /// The function calls requires_grad_() on this lifted input.
  void add_leaf(int input) { leaves_.push_back(input); }
  /// The function reads the `.grad` of this lifted input and changes it, as backward does.
  void add_accumulation(int input) { accumulations_.push_back(input); }
  bool empty() const { return writes_.empty() && assignments_.empty() && leaves_.empty(); }
  std::span<const Write> writes() const { return writes_; }
  std::span<const Assignment> assignments() const { return assignments_; }

  /// This one comes before the program, which records on the new leaves, and so can be undone.
  void set_leaves(const CallTensors& lifted, bool requires_grad) const;
  void write(const CallTensors& lifted, Inputs outputs) const;
  void assign(const CallTensors& lifted, const Outputs::Made& made) const;

  /// Keeps other threads from changing the same tensors between a call's guards and its effects.
  class Claim;

 private:
  std::vector<int> leaves_, accumulations_;
  std::vector<Write> writes_;
  std::vector<Assignment> assignments_;
};

class Effects::Claim {
 public:
  Claim(const Effects& effects, const CallTensors& lifted);
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

  /// Whether another thread may have run since the guards were checked.
  bool is_late() const { return is_late_; }

 private:
  void hold();
  bool conflicts_with(const Claim& other) const;

  /// Storages and tensors.
  SmallVector<const void*, 16> addresses_;
  const ThreadState* const thread_ = &thread_state();
  std::vector<std::unique_lock<std::mutex>> gradients_;
  /// Without a GIL, other threads run all the time.
  bool is_late_ = !host_hooks.before_long_work;
};

}  // namespace taper::detail
