// Each pass on its own, on the IR of a small function.
#include <gtest/gtest.h>

#include <algorithm>

#include "compiler/passes/buffer_assignment.h"
#include "core/sanitizer.h"
#include "graph/trace/tracer.h"
#include "taper/taper.h"
#include "tensor/access.h"

namespace taper::detail::passes {
namespace {

using Function = std::function<Tensor(const Tensors&)>;

class Pass : public testing::Test {
 protected:
  void lower_function(const Function& function, const std::vector<Type>& types,
                      Factoring factoring = Factoring::kNever) {
    Tracer tracer;
    {
      const TraceScope scope(tracer);
      Tensors inputs;
      for (const Type& type : types)
        inputs.push_back(wrap(tracer.input(dataless_value(contiguous_layout(type)))));
      tracer.output(value_of(function(inputs)));
    }
    graph_ = inline_calls(tracer.finish().graph);
    ir = lower(graph_, factoring);
    verify(ir);
  }

  /// The IR's text afterwards.
  std::string after(std::initializer_list<void (*)(ArrayIr&)> passes) {
    for (const auto pass : passes) pass(ir), verify(ir);
    return to_string(ir);
  }

  std::vector<FusionGroup> scheduled() {
    after({remove_dead_arrays, choose_layouts});
    return schedule(ir);
  }

  int count(const std::string& part) const {
    const std::string all = to_string(ir);
    int found = 0;
    for (std::size_t at = all.find(part); at != std::string::npos; at = all.find(part, at + 1))
      ++found;
    return found;
  }

  const Array& made_by(Op op) const {
    return *std::ranges::find_if(ir.arrays, [&](const Array& array) {
      return !array.statements.empty() && array.statements[0].op == op;
    });
  }

  ArrayIr ir;

 private:
  Graph graph_;
};

TEST_F(Pass, LoweringTurnsViewsIntoIndices) {
  lower_function([](const Tensors& x) { return x[0].narrow(0, 1, 2).t().sin(); }, {{{4, 3}}});
  EXPECT_EQ(to_string(ir),
            "a0: f32[4, 3] = input\n"
            "a1: f32[3, 2], returned\n"
            "  a1[i0, i1] = sin(a0[1 + i1, i0]) for [3, 2]\n");
}

TEST_F(Pass, TheBuilderFoldsAndShares) {
  lower_function([](const Tensors& x) { return (x[0] * 1).exp() - x[0].exp() + ones({}).cos(); },
                 {{{5}}});
  EXPECT_EQ(count("exp("), 1);
  EXPECT_EQ(count("mul(") + count("cos("), 0);
}

TEST_F(Pass, OnlyAShortContractionIsUnrolled) {
  const Function multiply = [](const Tensors& x) { return x[0].matmul(x[1]); };
  lower_function(multiply, {{{8, 2}}, {{2, 8}}});
  EXPECT_EQ(std::tuple(count("mul("), count("contract(")), std::tuple(2, 0));
  lower_function(multiply, {{{8, 9}}, {{9, 8}}});
  EXPECT_EQ(std::tuple(count("mul("), count("contract(")), std::tuple(0, 1));
}

TEST_F(Pass, FactoringFormsNoOuterProduct) {
  const Function norms = [](const Tensors& x) {
    return (x[0].unsqueeze(2) * x[1].unsqueeze(1)).square().sum({1, 2});
  };
  for (const Factoring factoring : {Factoring::kNever, Factoring::kInOwnDtype}) {
    lower_function(norms, {{{16, 64}}, {{16, 32}}}, factoring);
    after({remove_dead_arrays});
    EXPECT_EQ(count(": f32[16, 64, 32]") > 0, factoring == Factoring::kNever);
    EXPECT_EQ(ir.fallback.has_value(), factoring != Factoring::kNever);
  }
}

TEST_F(Pass, DeadCodeGoes) {
  lower_function([](const Tensors& x) { return x[0].exp(), x[0].sin(); }, {{{5}}});
  EXPECT_EQ(count("exp("), 1);
  after({remove_dead_arrays});
  EXPECT_EQ(std::tuple(count("exp("), count("sin(")), std::tuple(0, 1));
}

TEST_F(Pass, AnUnusedGatherBecomesACheck) {
  lower_function([](const Tensors& x) { return x[0].gather(0, x[1]), x[0].sin(); },
                 {{{5}}, {{3}, int64}});
  reduce_unused_work_to_checks(ir);
  after({remove_dead_arrays});
  EXPECT_EQ(std::tuple(count("kernel gather"), count("kernel check")), std::tuple(0, 1));
}

TEST_F(Pass, AKernelRunsOnceForEqualArguments) {
  lower_function([](const Tensors& x) { return x[0].cumsum(0) * x[0].cumsum(0) + x[0].cumsum(1); },
                 {{{5, 5}}});
  EXPECT_EQ(count("kernel"), 2);
}

TEST_F(Pass, OnlyTheDiagonalOfAProductIsComputed) {
  lower_function([](const Tensors& x) { return (x[0].matmul(x[0]) + 1).diagonal().sum(); },
                 {{{32, 32}}});
  after({remove_dead_arrays, narrow_partly_read_arrays});
  EXPECT_EQ(count(": f32[32, 32]"), 1);
}

TEST_F(Pass, ScattersThatAreSummedShareAResult) {
  const Function twice = [](const Tensors& x) {
    const Tensor terms = x[0].gather(0, x[1]).sin();
    return zeros({10}).scatter_add(0, x[1], terms) + zeros({10}).scatter_add(0, x[2], terms);
  };
  lower_function(twice, {{{10}}, {{5000}, int64}, {{5000}, int64}});
  after({remove_dead_arrays, fuse_indexing});
  EXPECT_EQ(std::tuple(count("kernel"), count(": f32[10]")), std::tuple(0, 2));
  after({choose_layouts});
  EXPECT_EQ(schedule(ir).size(), 1);
}

TEST_F(Pass, StackingMakesOneDeepContraction) {
  const Function total = [](const Tensors& x) {
    Tensor sum = x[0][0].matmul(x[1][0]);
    for (int i = 1; i < 4; ++i) sum = sum + x[0][i].matmul(x[1][i]);
    return sum;
  };
  lower_function(total, {{{4, 64, 8}}, {{4, 8, 64}}});
  EXPECT_EQ(count("contract("), 4);
  after({stack_summed_products});
  EXPECT_EQ(count("contract("), 1);
}

Tensor with_three_rows_set(const Tensors& x, bool reads_each) {
  Tensor out = x[0].sin();
  for (int i = 0; i < 3; ++i) out[i] = reads_each ? out.amax(0) : x[1].cos();
  return out;
}

TEST_F(Pass, AChainOfUpdatesIsOneArray) {
  lower_function([](const Tensors& x) { return with_three_rows_set(x, false); },
                 {{{64, 64}}, {{64}}});
  after({remove_dead_arrays});
  const int before = count(": f32[64, 64]");
  after({join_updates});
  EXPECT_EQ(count(": f32[64, 64]"), before - 2);
}

TEST_F(Pass, AnUpdateWaitsForTheReadersOfWhatItOverwrites) {
  lower_function([](const Tensors& x) { return with_three_rows_set(x, true); },
                 {{{64, 64}}, {{64}}});
  after({remove_dead_arrays, join_updates, order_updates_after_reads});
  EXPECT_EQ(std::ranges::count_if(ir.arrays, [](const Array& a) { return !a.waits_for.empty(); }),
            2);
}

TEST_F(Pass, LayoutPutsALongAxisInnermost) {
  lower_function([](const Tensors& x) { return x[0].narrow(1, 0, 3).sin().sum(); }, {{{1000, 4}}});
  after({remove_dead_arrays, choose_layouts});
  EXPECT_EQ(made_by(Op::kSin).strides, (Ints{1, 1000}));
}

TEST_F(Pass, AReusedOperandIsTransposedOnce) {
  lower_function([](const Tensors& x) { return x[0] * x[1].t(); }, {{{8, 64, 64}}, {{64, 64}}});
  after({remove_dead_arrays, choose_layouts, transpose_reused_operands});
  EXPECT_EQ(count("convert(a1[i1, i0])"), 1);
}

TEST_F(Pass, SchedulingFusesUpToAKernel) {
  lower_function([](const Tensors& x) { return x[0].exp().sin().cumsum(1).cos().sum(1); },
                 {{{256, 256}}});
  std::vector<std::size_t> sizes;
  for (const FusionGroup& group : scheduled()) sizes.push_back(group.arrays.size());
  EXPECT_EQ(sizes, (std::vector<std::size_t>{2, 1, 2}));
}

TEST_F(Pass, ACheapArrayIsMadeAgainInEachRegion) {
  const Function twice = [](const Tensors& x) {
    const Tensor differences = x[0].unsqueeze(1) - x[0];
    return (differences * differences.exp().sum()).sum(1);
  };
  lower_function(twice, {{{512}}}, Factoring::kNever);
  EXPECT_TRUE(rematerialise_cheap_arrays(ir, scheduled()));
  verify(ir);
  EXPECT_EQ(count("sub("), 2);
}

TEST_F(Pass, BuffersAreReused) {
  if (kAddressSanitizer) GTEST_SKIP() << "the sanitizer's arenas reuse nothing";
  const Function scans = [](const Tensors& x) {
    Tensor y = x[0];
    for (int i = 0; i < 6; ++i) y = y.cumsum(0);
    return y;
  };
  lower_function(scans, {{{1024}}});
  const ThunkSequence sequence = assign_buffers(ir, scheduled());
  EXPECT_EQ(sequence.thunks.size(), 6);
  EXPECT_LT(std::ranges::find_if(sequence.sources, &Source::is_arena)->bytes, 3 * 4096);
}

TEST_F(Pass, TheVerifierFindsAReadOfADeadArray) {
  lower_function([](const Tensors& x) { return x[0].exp().sin(); }, {{{5}}});
  ir.arrays[1] = Array();
  EXPECT_THROW(verify(ir), Error);
}

}  // namespace
}  // namespace taper::detail::passes
