// Attributes, affine maps, regions, the cache and graphs' nodes.
#include <gtest/gtest.h>

#include "core/cache.h"
#include "graph/graph.h"
#include "loop_ir/region.h"
#include "primitives/check.h"
#include "primitives/create.h"
#include "primitives/reduce.h"
#include "primitives/window.h"

namespace taper::detail {
namespace {

TEST(Attrs, ArePrintedAndComparedByTheirFields) {
  const Attrs kept = prim::ReduceAttrs{{0, 2}, true};
  EXPECT_EQ(kept.describe(), "axes=[0, 2], keepdim");
  EXPECT_TRUE(known_equal(kept, prim::ReduceAttrs{{0, 2}, true}));
  EXPECT_FALSE(known_equal(kept, prim::ReduceAttrs{{0, 2}, false}));
  EXPECT_FALSE(known_equal(prim::FullAttrs{{}, 0.0}, prim::FullAttrs{{}, -0.0}));
  EXPECT_THROW(kept.as<prim::AxesAttrs>(), Error);
}

TEST(Attrs, HaveTheirSymbolsReplacedInACopy) {
  const Size n = input_size("n", 4);
  const Attrs symbolic = prim::ShapeAttrs{{n * 2, 3}};
  SizeBindings sizes;
  sizes.bind(n, 5);
  const Attrs plain = sizes.substitute(symbolic);
  EXPECT_TRUE(symbolic.is_symbolic());
  EXPECT_FALSE(plain.is_symbolic());
  EXPECT_EQ(concrete(plain.as<prim::ShapeAttrs>().shape), (Ints{10, 3}));
}

template <class Extent>
void expect_slices_to_compose() {
  const AffineMap<Extent> rows{{2, 1}, {4}, {{0, 1, 3}}}, reversed{{3}, {2}, {{0, 0, -2}}};
  EXPECT_EQ(rows.describe(), "[2, 1 + 3*i0]");
  EXPECT_EQ(rows.then(reversed).describe(), "[2, 10 + -6*i0]");
  EXPECT_TRUE(rows.offset({20, 1}) == 41 && rows.strides({20, 1})[0] == 3);
}

TEST(AffineMap, Composes) {
  expect_slices_to_compose<int64_t>();
  expect_slices_to_compose<Size>();
}

Region sine_then_sum() {
  const View rows{{{0}, {4, 3}, {{0, 0, 1}}}, 2};
  return {{4},
          {{float32, {4, 3}, {3, 1}, 0}, {float32, {4, 3}, {3, 1}}, {float32, {4}, {1}, 1}},
          {{.op = Op::kSin,
            .out = whole_view(1, {4, 3}),
            .arguments = {whole_view(0, {4, 3})},
            .region_axes = {0, -1}},
           {.kind = Statement::Kind::kReduce,
            .out = rows,
            .arguments = {whole_view(1, {4, 3})},
            .region_axes = {0, -1}}}};
}

TEST(Region, IsPrinted) {
  EXPECT_EQ(to_string(sine_then_sum()),
            "region over [4]:\n"
            "  b0: f32[4, 3] in place 0 at 0\n"
            "  b1: f32[4, 3] local\n"
            "  b2: f32[4] in place 1 at 0\n"
            "  b1[i0, i1] = sin(b0[i0, i1]) for [4, 3] along [0, -1]\n"
            "  b2[i0] = sum(b1[i0, i1]) for [4, 3] along [0, -1]\n");
}

TEST(Region, IsVerified) {
  EXPECT_NO_THROW(verify(sine_then_sum()));
  void (*const faults[])(Region&) = {
      [](Region& r) { r.statements[0].arguments[0].start[1] = 1; },
      [](Region& r) { r.statements[0].arguments[0].buffer = 7; },
      [](Region& r) { r.statements[0].op = Op::kAdd; },
      [](Region& r) { r.statements[1].kind = Statement::Kind::kMap; },
      [](Region& r) { r.buffers[1].dtype = float64; },
      [](Region& r) { r.axes[0] = 5; },
      [](Region& r) { std::swap(r.statements[0], r.statements[1]); },
  };
  for (const auto fault : faults) {
    Region region = sine_then_sum();
    fault(region);
    EXPECT_THROW(verify(region), Error) << to_string(region);
  }
}

TEST(Cache, DropsTheLeastRecentlyUsed) {
  ObjectCache cache;
  for (int64_t i = 0; i < 40; ++i) {
    cache.insert(CacheKey{i}, make_ref<Object>(), int64_t{1} << 30);
    EXPECT_TRUE(cache.find(CacheKey{0}));
  }
  EXPECT_FALSE(cache.find(CacheKey{8}));
  EXPECT_TRUE(cache.find(CacheKey{9}));
  EXPECT_FALSE(cache.has_room());
}

TEST(Graph, LooksIntoEveryBodyAndInlinesOnlyCalls) {
  const Layout flag = contiguous_layout({{}, bool_});
  Graph quiet, checking, graph;
  quiet.add_input(flag);
  checking.nodes.push_back({&prim::kCheck,
                            prim::CheckAttrs{ErrorKind::kValue, "op", "bad"},
                            {checking.add_input(flag)}});
  graph.nodes.push_back({&prim::kEmpty,
                         prim::TypeAttrs{flag},
                         {},
                         {graph.add_value(flag)},
                         {std::make_shared<Graph>(quiet), std::make_shared<Graph>(checking)}});
  remove_dead_nodes(graph);
  EXPECT_EQ(to_string(inline_calls(graph)),
            "graph():\n"
            "  v0: bool[] = empty():\n"
            "    body(v1: bool[]):\n"
            "      return\n"
            "    body(v2: bool[]):\n"
            "      check(v2, 'op: bad')\n"
            "      return\n"
            "  return\n");
}

}  // namespace
}  // namespace taper::detail
