// Sorting and searching. Each element becomes an unsigned key with the same order. To sort, it is
// joined with its position into one wider integer. That makes any sort a stable one.
#include <hwy/contrib/sort/vqsort.h>

#include <bit>
#include <memory>

#include "backends/cpu/elements.h"
#include "backends/cpu/line_set.h"

namespace taper::detail::cpu {
namespace {

// All NaNs get the largest key, and both zeros get one key.
template <class T>
auto key_of(T x) {
  using Key = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  constexpr Key kSign = Key{1} << (sizeof(Key) * 8 - 1);
  if constexpr (Half<T>) {
    return key_of<float>(x);
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<Key>(static_cast<Key>(x) ^ kSign);
  } else {
    const auto bits = std::bit_cast<Key>(x + T(0));
    const Key flipped = bits ^ (kSign | -(bits >> (sizeof(Key) * 8 - 1)));
    return flipped | -static_cast<Key>(x != x);
  }
}

struct Narrow {
  using Word = uint64_t;
  static Word join(uint64_t key, uint64_t position) { return key << 32 | position; }
  static int64_t position(Word word) { return static_cast<uint32_t>(word); }
};

struct Wide {
  using Word = hwy::uint128_t;
  static Word join(uint64_t key, uint64_t position) { return {position, key}; }
  static int64_t position(const Word& word) { return static_cast<int64_t>(word.lo); }
};

// Up to this many words are not worth a call of vqsort, which asks the system for a random seed.
constexpr int64_t kFewWords = 32;

// No two words are equal, so a word's place is how many are less.
template <class Word>
void sort_words(Word* words, int64_t count) {
  if (count > kFewWords) {
    static thread_local const hwy::Sorter sorter;
    return sorter(words, count, hwy::SortAscending());
  }
  Word given[kFewWords];
  std::copy_n(words, count, given);
  for (int64_t i = 0; i < count; ++i) {
    int64_t place = 0;
    for (int64_t j = 0; j < count; ++j) place += given[j] < given[i];
    words[place] = given[i];
  }
}

// The worst of the best so far is a bar that few later elements pass, so a short result costs
// little more than one reading. Those that pass are inserted, or else gathered until `room` is
// full.
template <class Packing, class T>
void argsort_line(const Line<int64_t> out, const Line<T> x, bool descending,
                  typename Packing::Word* words, int64_t room) {
  using Key = decltype(key_of(T()));
  const Key flip = descending ? ~Key{0} : 0;
  const bool inserts = out.size <= kFewWords;
  int64_t i = 0;
  for (; i < (inserts ? out.size : room); ++i) words[i] = Packing::join(key_of(x[i]) ^ flip, i);
  sort_words(words, i);
  while (i < x.size) {
    const T worst = x[Packing::position(words[out.size - 1])];
    const Key bar = key_of(worst) ^ flip;
    int64_t held = out.size;
    for (const int64_t full = inserts ? held + 1 : room; i < x.size && held < full; ++i) {
      if (descending ? x[i] <= worst : x[i] >= worst) continue;
      const Key key = key_of(x[i]) ^ flip;
      if (key < bar) words[held++] = Packing::join(key, i);
    }
    if (!inserts) sort_words(words, held);
    for (int64_t j = held - 1; j > 0 && words[j] < words[j - 1]; --j)
      std::swap(words[j], words[j - 1]);
  }
  for (int64_t k = 0; k < out.size; ++k) out[k] = Packing::position(words[k]);
}

template <class Packing, class T>
void argsort_lines(const LineSet& lines, bool descending, int64_t begin, int64_t end) {
  const int64_t room = std::min(lines.length(1), 2 * lines.length(0) + 32);
  const auto words = std::make_unique_for_overwrite<typename Packing::Word[]>(room);
  for_points(lines.axes, begin, end, [&](const Odometer& at) {
    argsort_line<Packing>(lines.line<int64_t>(0, at), lines.line<T>(1, at), descending, words.get(),
                          room);
  });
}

// Each step of a bisection waits for a load, so several advance together.
template <class T>
void search_line(const Line<int64_t> out, const Line<T> sorted, const Line<T> queries, bool right,
                 int64_t begin, int64_t end) {
  constexpr int kTogether = 8;
  for (int64_t first = begin; first < end; first += kTogether) {
    const int64_t count = std::min<int64_t>(kTogether, end - first);
    decltype(key_of(T())) query[kTogether];
    int64_t low[kTogether] = {};
    int64_t span[kTogether];
    for (int64_t k = 0; k < count; ++k) {
      query[k] = key_of(queries[first + k]);
      span[k] = sorted.size;
    }
    for (int64_t longest = sorted.size; longest > 0; longest /= 2) {
      for (int64_t k = 0; k < count; ++k) {
        const auto key = key_of(sorted[std::min(low[k] + (span[k] >> 1), sorted.size - 1)]);
        int64_t passed = (span[k] > 0) & ((key < query[k]) | (right & (key == query[k])));
        // A compiler that sees it is 0 or 1 makes a branch, which is mispredicted half the time.
        asm("" : "+r"(passed));
        low[k] += ((span[k] >> 1) + 1) & -passed;
        span[k] = (span[k] - passed) >> 1;
      }
    }
    for (int64_t k = 0; k < count; ++k) out[first + k] = low[k];
  }
}

// `begin` and `end` count queries, so that threads can share one long line.
template <class T>
void search_lines(const LineSet& lines, bool right, int64_t begin, int64_t end) {
  const int64_t length = lines.length(0);
  int64_t first = begin / length * length;
  for_points(lines.axes, begin / length, ceil_div(end, length), [&](const Odometer& at) {
    search_line(lines.line<int64_t>(0, at), lines.line<T>(1, at), lines.line<T>(2, at), right,
                std::max<int64_t>(begin - first, 0), std::min(end - first, length));
    first += length;
  });
}

using Work = void (*)(const LineSet&, bool, int64_t, int64_t);

void argsort_kernel(const KernelCall& call) {
  const LineSet lines(call);
  const Work work = with_element_type(call.inputs[0].dtype(), [&]<class T>() -> Work {
    if constexpr (Complex<T>) {
      return nullptr;
    } else if constexpr (sizeof(T) == 8) {
      return argsort_lines<Wide, T>;
    } else {
      return lines.length(1) > UINT32_MAX ? argsort_lines<Wide, T> : argsort_lines<Narrow, T>;
    }
  });
  parallel_for(
      point_count(lines.axes), grain_for(lines.length(1) + 8 * lines.length(0)),
      [&](int64_t begin, int64_t end) { work(lines, call.attrs.option == 1, begin, end); });
}

void search_sorted_kernel(const KernelCall& call) {
  const LineSet lines(call);
  const Work work = with_element_type(call.inputs[0].dtype(), []<class T>() -> Work {
    if constexpr (Complex<T>) {
      return nullptr;
    } else {
      return search_lines<T>;
    }
  });
  parallel_for(call.outputs[0].numel().concrete(), grain_for(32), [&](int64_t begin, int64_t end) {
    work(lines, call.attrs.option == 1, begin, end);
  });
}

const KernelRegistration kRegistration{{"argsort", argsort_kernel},
                                       {"search_sorted", search_sorted_kernel}};

}  // namespace
}  // namespace taper::detail::cpu
