#include "taper/profiler/profiler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "taper/ops/arithmetic.h"
#include "taper/ops/factories.h"
#include "taper/ops/linalg/matmul.h"
#include "taper/ops/reduce/reductions.h"

namespace taper::profiler {
namespace {

TEST(Profiler, CountsARangeAndGivesItsLineToBackward) {
  const Tensor x = ones({8, 16}), w = ones({16, 4}).requires_grad_();
  Profile profile;
  Tensor y;
  {
    const RecordFunction range("layer");
    y = matmul(x, w);
  }
  sum(y).backward();
  const std::vector<Event>& events = profile.stop();
  ASSERT_EQ(events.at(0).name, "layer");
  EXPECT_EQ(events[0].total.flops, 2 * 8 * 16 * 4);
  EXPECT_EQ(events[0].total.bytes, 8 * 4 * 4);
  EXPECT_EQ(events.at(1).parent, 0);
  const auto backward = std::find_if(events.begin(), events.end(), [](const Event& event) {
    return event.name == "ContractBackward";
  });
  ASSERT_NE(backward, events.end());
  EXPECT_NE(backward->source.find("profiler_test.cpp:"), std::string::npos);
  EXPECT_NE(table(totals(events), -1).find("layer"), std::string::npos);
}

TEST(Profiler, RecordsEachThreadAndOnlyWhileItRuns) {
  const auto work = [] {
    const RecordFunction range("work");
    const Tensor made = ones({4}) + 1;
  };
  work();
  Profile profile;
  EXPECT_THROW(Profile(), Error);
  std::thread other(work);
  work();
  other.join();
  profile.stop();
  work();
  const std::vector<Total> sums = totals(profile.stop());
  const auto is_work = [](const Total& sum) { return sum.name == "work"; };
  EXPECT_EQ(std::find_if(sums.begin(), sums.end(), is_work)->count, 2);
}

}  // namespace
}  // namespace taper::profiler
