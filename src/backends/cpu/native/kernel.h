// A Program as code that can run: vectors along one axis of its loop, and scalars for the rest of
// it.
#pragma once

#include <memory>
#include <span>

#include "backends/cpu/native/emit.h"

namespace taper::detail::cpu::native {

/// Whether the processor has AVX2, the system lets pages become executable, and the environment
/// variable TAPER_NATIVE is not 0.
bool is_enabled();
/// For tests, which compare the two tiers. Returns the earlier setting.
bool set_enabled(bool enabled);

/// Thrown when a program's assumption does not hold. It may have written some of its results.
struct AssumptionFailed {};

/// How a program's loop is to be run.
struct LoopOrder {
  /// The loop is run with `extents`, and also with fewer along `ragged_axis`, if that is not -1.
  LoopOrder(const Program& program, const Ints& extents, int64_t ragged_axis);

  /// The vectors' axis comes first. Each is some of the loop's that follow each other in all
  /// memory, of which the innermost is first.
  std::vector<Ints> axes;
  int lanes = 1;
  /// An estimate for the whole loop.
  double cycles = 0;
};

class Kernel {
 public:
  /// Null if the system refuses. It will be launched for each of `extents`.
  static std::shared_ptr<const Kernel> compile(const Program& program, LoopOrder order,
                                               std::span<const Ints> extents);

  const std::vector<Stream>& streams() const { return streams_; }
  int64_t spill_bytes() const { return spill_bytes_; }

  /// For a program without a loop.
  void run_once(char** pointers, char* spill) const {
    Arguments arguments{pointers, nullptr, 1, 1, spill, constants_[0]};
    call(entries_[0], arguments);
  }

  /// The kernel over a loop of these sizes.
  class Launch {
   public:
    Launch(std::shared_ptr<const Kernel> kernel, const Ints& extents);
    /// `pointers` has the start of each stream, and then room for as many more.
    void run(char** pointers, char* spill) const;

   private:
    struct Pass {
      Entry entry;
      const char* constants;
      int64_t first, count;
      std::vector<int64_t> row_gaps;
    };
    struct Axis {
      int64_t size;
      std::vector<int64_t> strides;
    };

    void run_from(std::size_t axis, char** pointers, char* spill) const;

    std::shared_ptr<const Kernel> kernel_;
    std::vector<Axis> axes_;
    std::vector<Pass> passes_;
  };

  Kernel(const Program& program, LoopOrder order)
      : streams_(program.streams), order_(std::move(order)) {}
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  ~Kernel();

 private:
  // The sanitizer would look before the code for a note of its type.
#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  static void
  call(Entry entry, Arguments& arguments) {
    if (const Outcome outcome = entry(&arguments); outcome != kDone) [[unlikely]]
      raise(outcome);
  }
  [[noreturn]] static void raise(Outcome outcome);

  std::vector<Stream> streams_;
  LoopOrder order_;
  void* pages_ = nullptr;
  std::size_t bytes_ = 0;
  /// For vectors and for scalars.
  Entry entries_[2] = {};
  const char* constants_[2] = {};
  int64_t spill_bytes_ = 0;
};

}  // namespace taper::detail::cpu::native
