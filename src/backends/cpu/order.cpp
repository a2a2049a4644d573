// Sorting and searching. Each element becomes an unsigned key with the same order. To sort, a key
// and its position are joined into one wider integer, which makes any sort a stable one.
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
    return x != x ? ~Key{0} : ((bits & kSign) != 0 ? ~bits : bits | kSign);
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

template <class Word>
void sort_words(Word* words, int64_t count) {
  if (count > 8) {
    static thread_local const hwy::Sorter sorter;
    return sorter(words, count, hwy::SortAscending());
  }
  for (int64_t i = 1; i < count; ++i) {
    for (int64_t j = i; j > 0 && words[j] < words[j - 1]; --j) std::swap(words[j], words[j - 1]);
  }
}

// Keeps candidates until `room` is full, then sorts them and keeps the best. The worst of those is
// a bar that few later elements pass, so a short result costs little more than one reading.
template <class Packing, class T>
void argsort_line(const Line<int64_t> out, const Line<T> x, bool descending,
                  typename Packing::Word* words, int64_t room) {
  using Key = decltype(key_of(T()));
  const Key flip = descending ? ~Key{0} : 0;
  int64_t i = 0;
  for (; i < room; ++i) words[i] = Packing::join(key_of(x[i]) ^ flip, i);
  sort_words(words, room);
  while (i < x.size) {
    const Key bar = key_of(x[Packing::position(words[out.size - 1])]) ^ flip;
    int64_t held = out.size;
    for (; i < x.size && held < room; ++i) {
      const Key key = key_of(x[i]) ^ flip;
      if (key < bar) words[held++] = Packing::join(key, i);
    }
    sort_words(words, held);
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

// `begin` and `end` count queries, so that threads can share one long line.
template <class T>
void search_lines(const LineSet& lines, bool right, int64_t begin, int64_t end) {
  const int64_t length = lines.length(0);
  int64_t first = begin / length * length;
  for_points(lines.axes, begin / length, ceil_div(end, length), [&](const Odometer& at) {
    const Line<int64_t> out = lines.line<int64_t>(0, at);
    const Line<T> sorted = lines.line<T>(1, at);
    const Line<T> queries = lines.line<T>(2, at);
    for (int64_t i = std::max<int64_t>(begin - first, 0); i < std::min(end - first, length); ++i) {
      const auto query = key_of(queries[i]);
      const auto is_before = [&](int64_t place) {
        const auto key = key_of(sorted[place]);
        return (key < query) | (right & (key == query));
      };
      int64_t low = 0;
      for (int64_t span = sorted.size; span > 0;) {
        const int64_t passed = is_before(low + span / 2);
        low += (span / 2 + 1) & -passed;
        span = (span - passed) / 2;
      }
      out[i] = low;
    }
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
