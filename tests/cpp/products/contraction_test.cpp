#include "backends/cpu/gemm/contraction.h"

#include <gtest/gtest.h>

#include "products/operands.h"
#include "taper/core/threads.h"

namespace taper::detail::testing {
namespace {

// The sizes of the batch, row, column and K axes.
struct Sizes {
  Ints batch, rows, columns, k_dim;
};

void add_products(const cpu::GemmAxis* axis, int64_t rank, const Number* a, const Number* b,
                  Number* out) {
  if (rank == 0) return out->add_product(*a, *b);
  for (int64_t i = 0; i < axis->size; ++i) {
    add_products(axis + 1, rank - 1, a + i * axis->a, b + i * axis->b, out + i * axis->out);
  }
}

void clear(const cpu::GemmAxis* axis, int64_t rank, Number* out) {
  if (rank == 0) *out = {};
  for (int64_t i = 0; rank > 0 && i < axis->size; ++i) {
    clear(axis + 1, rank - 1, out + i * axis->out);
  }
}

void check(Random& random, const Sizes& sizes, DType dtype, bool scrambled) {
  prim::Contraction labels;
  Ints size_of;
  const auto label = [&](const Ints& group, std::initializer_list<Ints*> lists) {
    for (const int64_t size : group) {
      for (Ints* list : lists) list->push_back(size_of.ssize());
      size_of.push_back(size);
    }
  };
  label(sizes.batch, {&labels.left, &labels.right, &labels.out});
  label(sizes.rows, {&labels.left, &labels.out});
  label(sizes.k_dim, {&labels.left, &labels.right});
  label(sizes.columns, {&labels.right, &labels.out});
  const auto make = [&](const Ints& list, bool may_repeat) {
    Ints shape;
    for (const int64_t l : list) shape.push_back(size_of[l]);
    return Operand(random, shape, dtype, scrambled && random() % 4 > 0, may_repeat);
  };
  Operand a = make(labels.left, true);
  Operand b = make(labels.right, true);
  Operand out = make(labels.out, false);
  cpu::ContractionPlan(labels, a.value.layout(), b.value.layout(), out.value.layout())
      .run(a.value.bytes(), b.value.bytes(), out.value.bytes());

  cpu::GemmAxes axes;
  cpu::GemmAxes kept;
  for (int64_t l = 0; l < size_of.ssize(); ++l) {
    const auto stride = [&](const Ints& list, const Operand& x) {
      return list.contains(l) ? x.strides[list.index_of(l)] : 0;
    };
    axes.push_back(
        {size_of[l], stride(labels.left, a), stride(labels.right, b), stride(labels.out, out)});
    if (labels.out.contains(l)) kept.push_back(axes.back());
  }
  clear(kept.data(), kept.ssize(), &out.at(0));
  add_products(axes.data(), axes.ssize(), &a.at(0), &b.at(0), &out.at(0));
  EXPECT_EQ(out.differences(), 0) << text(dtype, " batch ", sizes.batch, " rows ", sizes.rows,
                                          " columns ", sizes.columns, " depth ", sizes.k_dim,
                                          " strides ", a.strides, b.strides, out.strides);
}

Sizes random_sizes(Random& random, int64_t most_work) {
  while (true) {
    Sizes sizes;
    int64_t work = 1;
    for (Ints* group : {&sizes.batch, &sizes.rows, &sizes.columns, &sizes.k_dim}) {
      for (int64_t rank = pick(random, {0, 1, 1, 1, 2}); rank > 0; --rank) {
        group->push_back(pick(random, {1, 2, 3, 3, 4, 5, 7, 8, 10, 16, 17, 33, 70}));
        work *= group->back();
      }
    }
    if (work <= most_work) return sizes;
  }
}

TEST(Contraction, EveryDTypeAgreesWithLoops) {
  Random random(1);
  for (int dtype = 0; dtype < kDTypeCount; ++dtype) {
    for (int i = 0; i < 30; ++i) {
      check(random, random_sizes(random, 2000), static_cast<DType>(dtype), true);
    }
  }
}

TEST(Contraction, AnyStridesAgreeWithLoops) {
  Random random(2);
  for (int i = 0; i < 1000; ++i) {
    check(random, random_sizes(random, 12000), i % 2 ? float32 : float64, true);
  }
}

TEST(Contraction, SizesBeyondOneBlockAgreeWithLoopsOnAnyThreadCount) {
  const Sizes cases[] = {
      {{}, {50}, {300}, {40}}, {{}, {20}, {40}, {1100}}, {{}, {1700}, {20}, {9}},
      {{}, {}, {}, {200000}},  {{}, {3}, {5}, {30000}},  {{}, {9}, {18}, {7, 700}},
      {{}, {30}, {}, {5000}},  {{}, {}, {5000}, {30}},   {{}, {300}, {400}, {}},
      {{6000}, {3}, {3}, {3}}, {{5}, {900}, {10}, {10}}, {{5}, {10}, {10}, {900}},
      {{3000}, {}, {}, {40}},  {{40}, {16}, {17}, {18}}, {{}, {2}, {1100}, {70}},
  };
  const int threads = get_num_threads();
  Random random(3);
  for (const Sizes& sizes : cases) {
    for (int i = 0; i < 4; ++i) {
      set_num_threads(1 + i % 3);
      check(random, sizes, i % 2 ? float32 : float64, i > 1);
    }
  }
  set_num_threads(threads);
}

TEST(Contraction, AnEmptySumIsZero) {
  Random random(4);
  check(random, {{2}, {3}, {4}, {0}}, float32, true);
  check(random, {{2}, {0}, {4}, {3}}, complex64, false);
}

}  // namespace
}  // namespace taper::detail::testing
