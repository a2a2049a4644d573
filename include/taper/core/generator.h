// Seeded random state.
#pragma once

#include <cstdint>

#include "taper/core/ref.h"

namespace taper {

namespace detail {
class GeneratorState;
}

/// A source of random draws. Copies share their state.
///
/// Draws are counter-based (Philox): a seed and the number of earlier draws fix every element,
/// whatever the thread count, fusion or device.
class Generator {
 public:
  /// A new generator with the default seed.
  Generator();
  /// A new generator with this seed.
  explicit Generator(uint64_t seed);

  /// Restarts the sequence from a seed.
  void manual_seed(uint64_t seed) const;
  /// Restarts the sequence from an unpredictable seed, and returns it.
  uint64_t seed() const;
  /// The seed last set.
  uint64_t initial_seed() const;
  /// How many draws were made since the seed was set. With the seed, it is the whole state.
  uint64_t get_offset() const;
  /// Moves to a place in the sequence.
  void set_offset(uint64_t offset) const;

  const detail::Ref<detail::GeneratorState>& _state() const { return state_; }

 private:
  detail::Ref<detail::GeneratorState> state_;
};

/// The generator that random operators use unless given another.
const Generator& default_generator();
/// Seeds the default generator.
void manual_seed(uint64_t seed);

}  // namespace taper
