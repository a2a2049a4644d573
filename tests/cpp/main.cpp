// A test draws the same numbers on every run, whichever tests came before it.
#include <gtest/gtest.h>

#include <cstdlib>

#include "taper/core/generator.h"

namespace {

class Seeder final : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo&) override { taper::manual_seed(0); }
};

}  // namespace

// A Size holds its expression by a tagged pointer, which LeakSanitizer cannot follow, so those in a
// cache would look lost. Whatever really loses one is still reported itself.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __lsan_default_suppressions() { return "leak:taper::detail::size_of"; }

int main(int count, char** arguments) {
  setenv("TAPER_IR", "verify", 0);
  testing::InitGoogleTest(&count, arguments);
  testing::UnitTest::GetInstance()->listeners().Append(new Seeder);
  return RUN_ALL_TESTS();
}
