// A test draws the same numbers on every run, whichever tests came before it.
#include <gtest/gtest.h>

#include <cstdlib>

#include "taper/core/generator.h"

namespace {

class Seeder final : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo&) override { taper::manual_seed(0); }
};

}  // namespace

int main(int count, char** arguments) {
  setenv("TAPER_IR", "verify", 0);
  testing::InitGoogleTest(&count, arguments);
  testing::UnitTest::GetInstance()->listeners().Append(new Seeder);
  return RUN_ALL_TESTS();
}
