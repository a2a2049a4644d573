// A scheduled program with its memory: all that a run needs.
#pragma once

#include "compiler/passes/array_ir.h"
#include "dispatch/backend.h"
#include "loop_ir/arena.h"

namespace taper::detail::passes {

/// Work on fewer elements is over too soon to be worth threads, or a look at the clock.
inline constexpr int64_t kLongRunElements = 1 << 16;

/// Memory that a run provides: an input, a constant, an arena, or storage that is returned.
struct Source {
  int input = -1;
  Value constant;
  int64_t bytes = 0;
  Device device;
  bool is_arena = false;
  /// Filled only for AddressSanitizer.
  ArenaPlan arena;
};

inline Place place_of(const Value& value) {
  return {value.storage().get(), value.layout().offset.concrete() * itemsize(value.dtype())};
}

/// A layout in one of the sources. Its offset counts bytes.
struct Located {
  int source;
  Layout layout;

  Value in(const Place* places) const {
    Layout placed = layout;
    placed.offset = (layout.offset + places[source].offset) / itemsize(layout.dtype);
    return {std::move(placed), Ref<Storage>::share(places[source].storage)};
  }
};

/// One step of a run.
struct Thunk {
  std::string description;
  Ref<CompiledRegion> region;
  /// Or a kernel.
  const Primitive* primitive = nullptr;
  Kernel fused = nullptr;
  Attrs attrs;
  Device device;
  std::vector<Located> inputs, outputs;

  /// For a check of one bool on the CPU, which has nothing to do if that is true.
  bool checks_one_flag = false;

  void run(const Place* places) const {
    if (region) return region->run(places);
    if (checks_one_flag) {
      const Place& place = places[inputs[0].source];
      if (static_cast<const char*>(
              place.storage->data)[place.offset + inputs[0].layout.offset.concrete()] != 0)
        return;
    }
    Values in;
    Values out;
    for (const Located& located : inputs) in.push_back(located.in(places));
    for (const Located& located : outputs) out.push_back(located.in(places));
    if (fused) return fused({in, attrs, out});
    if (primitive->higher_order()) return primitive->higher_order()->run(in, attrs, out);
    backend_for(device).run({in, attrs, out, primitive});
  }
};

struct ThunkSequence {
  std::vector<Source> sources;
  std::vector<Thunk> thunks;
  std::vector<Located> outputs;
  int64_t elements = 0;
  /// An estimate for its steps and constants.
  int64_t held_bytes = 0;
};

/// Takes the statements out of the program.
ThunkSequence assign_buffers(ArrayIr& ir, const std::vector<FusionGroup>& fusions);

}  // namespace taper::detail::passes
