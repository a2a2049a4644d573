#include <sys/random.h>

#include "core/generator_state.h"
#include "core/thread_state.h"
#include "taper/core/error.h"

namespace taper {

Generator::Generator() : Generator(0x7a9e5) {}
Generator::Generator(uint64_t seed) : state_(detail::make_ref<detail::GeneratorState>(seed)) {
  ++detail::thread_state().generator_uses;
}

void Generator::manual_seed(uint64_t seed) const {
  ++detail::thread_state().generator_uses;
  state_->seed = seed;
  state_->offset = 0;
}

uint64_t Generator::seed() const {
  uint64_t fresh = 0;
  if (getentropy(&fresh, sizeof(fresh)) != 0) detail::fail("seed", "the system gave no entropy");
  manual_seed(fresh);
  return fresh;
}

uint64_t Generator::initial_seed() const { return state_->seed; }
uint64_t Generator::get_offset() const {
  ++detail::thread_state().generator_uses;
  return state_->advance(0);
}

void Generator::set_offset(uint64_t offset) const {
  ++detail::thread_state().generator_uses;
  state_->offset = offset;
}

const Generator& default_generator() {
  // Unseeded programs differ from run to run, as they do in PyTorch and NumPy.
  static const Generator* const generator = [] {
    auto* created = new Generator;
    created->seed();
    return created;
  }();
  return *generator;
}

void manual_seed(uint64_t seed) { default_generator().manual_seed(seed); }

}  // namespace taper
