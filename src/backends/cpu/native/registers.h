// Register allocation for straight-line code, in one scan. When none is free, the value whose next
// use is furthest gives up its register (Belady's rule).
#pragma once

#include <bit>
#include <climits>

#include "backends/cpu/native/ssa.h"

namespace taper::detail::cpu::native {

class Registers {
 public:
  static constexpr int kCount = 14;

  explicit Registers(const Program& program)
      : program_(program),
        first_use_(program.nodes.size() + 1),
        registers_(program.nodes.size(), -1) {
    for_each_use([&](int id, int) { ++first_use_[id + 1]; });
    for (std::size_t id = 1; id < first_use_.size(); ++id) first_use_[id] += first_use_[id - 1];
    uses_.resize(first_use_.back());
    next_use_ = first_use_;
    for_each_use([&](int id, int position) { uses_[next_use_[id]++] = position; });
    next_use_ = first_use_;
    std::fill_n(holders_, kCount, -1);
  }

  /// Where the value is, or -1.
  int register_of(int id) const { return registers_[id]; }
  int holder_of(int reg) const { return holders_[reg]; }
  int uses_left(int id) const { return first_use_[id + 1] - next_use_[id]; }

  /// A free register, or else the one to take. `locked` has a bit for each that must stay.
  int choose(unsigned locked) const {
    if (const unsigned usable = free_ & ~locked) return std::countr_zero(usable);
    int best = -1;
    for (int reg = 0, furthest = -1; reg < kCount; ++reg) {
      if ((locked >> reg & 1) != 0 || next_use(holders_[reg]) <= furthest) continue;
      furthest = next_use(holders_[best = reg]);
    }
    return best;
  }
  void assign(int id, int reg) {
    registers_[id] = static_cast<int8_t>(reg), holders_[reg] = id;
    free_ &= ~(1U << reg);
  }
  void vacate(int id) {
    const int reg = std::exchange(registers_[id], -1);
    if (reg >= 0) holders_[reg] = -1, free_ |= 1U << reg;
  }
  /// Counts one use of the value, and frees its register after the last.
  void pass_use(int id) {
    ++next_use_[id];
    if (uses_left(id) == 0) vacate(id);
  }

 private:
  int next_use(int id) const { return uses_left(id) > 0 ? uses_[next_use_[id]] : INT_MAX; }

  template <class Visit>
  void for_each_use(const Visit& visit) const {
    for (int position = 0; position < std::ssize(program_.order); ++position) {
      for (const int id : program_.nodes[program_.order[position]].operands) {
        if (id >= 0) visit(id, position);
      }
    }
  }

  const Program& program_;
  /// The positions at which each value is used are uses_[first_use_[id] .. first_use_[id + 1]).
  std::vector<int> first_use_, next_use_, uses_;
  std::vector<int8_t> registers_;
  int holders_[kCount];
  unsigned free_ = (1U << kCount) - 1;
};

}  // namespace taper::detail::cpu::native
