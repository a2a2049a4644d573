// The second way to run a compiled function: its body runs on every call, and what it does to
// tensors is deferred and fused.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace taper::detail {

/// One belongs to each compiled function.
class DeferredCalls {
 public:
  DeferredCalls();
  DeferredCalls(const DeferredCalls&) = delete;
  DeferredCalls& operator=(const DeferredCalls&) = delete;
  ~DeferredCalls();

  /// Runs `body` exactly once, with eager's meaning, fused if that pays. Thread-safe.
  void run(const std::function<void()>& body);
  /// How many programs have been built.
  int64_t program_count() const;
  /// Which way ran last, why, and the latest program.
  std::string explain() const;
  /// Forgets the programs, and what was learnt about the body.
  void clear();

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace taper::detail
