// One xla device: a PendingGraph whose flush launches a module, and does not wait for it.
//
// Faults. A module that can fail returns a flag, and takes the flag of the launch before it. While
// that is set, it leaves the buffers that it would overwrite as they are. The host looks at a flag
// when it reads a value, or two launches later. If one is set, nothing has been lost: that launch
// and the later ones are run again on the CPU by `salvage`, which raises what eager would.
//
// Sizes. One that depends on data stays on the device, as the value that `bind_size` was given. A
// later graph that has its symbol takes that value as an input. The host reads it only if the
// program branches on it, or a primitive cannot work on padding.
//
// device.cpp records primitives, launch.cpp runs graphs, and backend.cpp is the way in.
#pragma once

#include <deque>

#include "compiler/deferred/deferred_device.h"
#include "xla/array.h"
#include "xla/moving_starts.h"

namespace taper::detail::xla {

class XlaDevice final : public DeferredDevice {
 public:
  explicit XlaDevice(Device device);

  Values execute(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
  /// Launches what is pending.
  void start();
  void mark_step();
  void synchronize();
  Statistics statistics();
  int64_t compile_count() const { return compile_count_; }

  /// As StableHLO names it.
  static inline std::atomic<const char*> precision = "HIGHEST";

 private:
  struct Compiled;

  /// A launch whose flag the host has not seen.
  struct Launch {
    Trace trace;
    Recorded recorded;
    Executor::Buffer failed;
  };

  /// A symbol of this device's, and the 0-d value that it stands for.
  struct Count {
    Size symbol;
    Value value;
  };

  Value whole_of(const Value& value) const override;
  bool is_full() const override;
  void resolve(const Size& symbol) override;

  Values bind_size(Inputs inputs, const Attrs& attrs);
  bool needs_plain_sizes(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
  Values execute_on_plain_sizes(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
  Values execute_control(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
  Values execute_widened(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
  Values round_trip(const Primitive& primitive, Inputs inputs, const Attrs& attrs);
  Value apply(const Primitive& primitive, const Value& x, const Attrs& attrs);

  Value from_host(const Value& host);
  Value to_host(const Value& value);
  /// Makes the elements of `host` those of the storage of `whole`.
  void upload(const Value& whole, const Value& host);
  Executor::Buffer buffer_of(const Value& dense) const;
  /// The same value on the CPU, with its strides. Its symbols must have values.
  Value download(const Value& whole);

  void before_finish() override;
  void run_trace(Trace& trace, Recorded& recorded) override;
  Ref<Compiled> find_or_compile(const Trace& trace);
  void launch(Compiled& compiled, Trace& trace, Recorded& recorded);
  /// Looks at the flags of all but the last `kept` launches, and recovers if one is set. Returns
  /// whether none was.
  bool confirm(std::size_t kept);
  void run_on_host(Trace& trace, const Recorded& recorded);

  const Device device_;
  Cache<Compiled> compiled_;
  MovingStarts moving_starts_;
  std::atomic<int64_t> compile_count_ = 0;
  Statistics statistics_;
  std::deque<Launch> unconfirmed_;
  /// By symbol_id.
  std::map<int64_t, Count> counts_;
  /// For the graph that is being flushed.
  std::vector<GivenSize> given_sizes_;
  /// A flag that is not set, and a result of the last launch.
  Executor::Buffer no_failure_, latest_;
  bool is_running_ = false;
};

/// As ProgramBackend::run_program.
Values run_program(const GraphProgram& program, Inputs inputs, SizeBindings& sizes);

}  // namespace taper::detail::xla
