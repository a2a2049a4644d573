// Sorting and searching. Each element becomes an unsigned key with the same order. To sort, it is
// joined with its position into one wider integer. That makes any sort a stable one.
#include <hwy/contrib/sort/vqsort.h>

#include <bit>
#include <vector>

#include "backends/cpu/iteration/elements.h"
#include "backends/cpu/iteration/line_set.h"
#include "primitives/order.h"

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
// A radix sort pays from this many words, times the square of its number of digits.
constexpr int64_t kMinForRadix = 256;
constexpr int64_t kLongLine = 1 << 15;
constexpr int kDigitBits = 11;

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

// Threads share a line that is long enough, in this many pieces.
int64_t pieces_for(int64_t count) {
  return std::clamp<int64_t>(count / kLongLine, 1, get_num_threads());
}

template <class Body>
void for_pieces(int64_t count, int64_t pieces, const Body& body) {
  parallel_tasks(pieces, [&](int64_t piece) {
    body(piece, count * piece / pieces, count * (piece + 1) / pieces);
  });
}

// A stable sort by one digit. Returns where each digit's words end.
std::span<const int64_t> distribute(uint64_t* to, const uint64_t* words, int64_t count, int shift,
                                    int bits, std::vector<int64_t>& places) {
  const int64_t pieces = pieces_for(count), digits = int64_t{1} << bits;
  const auto digit_of = [shift, mask = digits - 1](uint64_t word) { return word >> shift & mask; };
  places.assign(pieces * digits, 0);
  for_pieces(count, pieces, [=, table = places.data()](int64_t piece, int64_t begin, int64_t end) {
    int64_t* const own = table + piece * digits;
    const auto digit = digit_of;
    for (int64_t i = begin; i < end; ++i) ++own[digit(words[i])];
  });
  for (int64_t digit = 0, total = 0; digit < digits; ++digit) {
    for (int64_t at = digit; at < pieces * digits; at += digits)
      total += std::exchange(places[at], total);
  }
  for_pieces(count, pieces, [=, table = places.data()](int64_t piece, int64_t begin, int64_t end) {
    int64_t* const own = table + piece * digits;
    const auto digit = digit_of;
    for (int64_t i = begin; i < end; ++i) to[own[digit(words[i])]++] = words[i];
  });
  return std::span(places).last(digits);
}

// Sorts words that are in order already if their bits from `low` up to `high` tie. Returns
// whichever of the two buffers then has them.
uint64_t* sort_by_bits(uint64_t* words, uint64_t* spare, int64_t count, int low, int high) {
  if (low == high) return words;
  const auto digits = static_cast<int>(ceil_div(high - low, kDigitBits));
  std::vector<int64_t> places;
  if (digits <= 3 && count >= kMinForRadix * digits * digits) {
    const auto bits = static_cast<int>(ceil_div(high - low, digits));
    for (int shift = low; shift < high; shift += bits, std::swap(words, spare))
      distribute(spare, words, count, shift, bits, places);
    return words;
  }
  if (count < kLongLine) {
    sort_words(words, count);
    return words;
  }
  const auto ends = distribute(spare, words, count, high - kDigitBits, kDigitBits, places);
  parallel_tasks(std::ssize(ends), [&](int64_t digit) {
    const int64_t begin = digit == 0 ? 0 : ends[digit - 1];
    sort_words(spare + begin, ends[digit] - begin);
  });
  return spare;
}

// A word holds a position, and as many bits of the key's distance from the least key as fit above
// it. Words that tie on those are then put in order by their whole keys.
template <class T>
void sort_line(const Line<int64_t> out, const Line<T> x, bool descending, uint64_t* words) {
  using Key = decltype(key_of(T()));
  const auto key_at = [x, flip = descending ? ~Key{0} : 0](uint64_t i) {
    return static_cast<Key>(key_of(x[static_cast<int64_t>(i)]) ^ flip);
  };
  const int64_t n = x.size;
  const int64_t pieces = pieces_for(n);
  SmallVector<uint64_t, 8> bounds(2 * pieces, 0);
  for_pieces(n, pieces, [&](int64_t piece, int64_t begin, int64_t end) {
    uint64_t low = UINT64_MAX, high = 0;
    const auto own_key_at = key_at;
    for (int64_t i = begin; i < end; ++i) {
      const uint64_t key = words[i] = own_key_at(i);
      low = std::min(low, key);
      high = std::max(high, key);
    }
    bounds[2 * piece] = low;
    bounds[2 * piece + 1] = high;
  });
  const uint64_t least = *std::min_element(bounds.begin(), bounds.end());
  const uint64_t most = *std::max_element(bounds.begin(), bounds.end());
  const auto place_bits = static_cast<int>(std::bit_width<uint64_t>(n - 1));
  const auto key_bits = static_cast<int>(std::bit_width(most - least));
  const int lost = std::max(place_bits + key_bits - 64, 0);
  for_pieces(n, pieces, [=](int64_t, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) words[i] = (words[i] - least) >> lost << place_bits | i;
  });
  words = sort_by_bits(words, words + n, n, place_bits, place_bits + key_bits - lost);
  const uint64_t mask = (uint64_t{1} << place_bits) - 1;
  for (int64_t first = 0, end = 1; lost > 0 && first < out.size; first = end++) {
    while (end < n && (words[end] ^ words[first]) <= mask) ++end;
    if (end == first + 1) continue;
    const uint64_t rest = (uint64_t{1} << lost) - 1;
    for (int64_t i = first; i < end; ++i) {
      const uint64_t place = words[i] & mask;
      words[i] = ((key_at(place) - least) & rest) << place_bits | place;
    }
    sort_words(words + first, end - first);
  }
  for_pieces(out.size, pieces, [=](int64_t, int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k) out[k] = static_cast<int64_t>(words[k] & mask);
  });
}

// An element's place is how many come before it.
template <class T>
void sort_short_line(const Line<int64_t> out, const Line<T> x, bool descending) {
  using Key = decltype(key_of(T()));
  Key keys[kFewWords];
  for (int64_t i = 0; i < x.size; ++i) keys[i] = key_of(x[i]) ^ (descending ? ~Key{0} : 0);
  for (int64_t i = 0; i < x.size; ++i) {
    int64_t place = 0;
    for (int64_t j = 0; j < i; ++j) place += keys[j] <= keys[i];
    for (int64_t j = i + 1; j < x.size; ++j) place += keys[j] < keys[i];
    if (place < out.size) out[place] = i;
  }
}

// The first position from `i` on whose element may be better than `worst`.
template <bool kDescending, class T>
int64_t next_candidate(const Line<T> x, int64_t i, const T worst) {
#pragma GCC unroll 4
  for (; i < x.size; ++i) {
    if (!(kDescending ? x[i] <= worst : x[i] >= worst)) break;
  }
  return i;
}

// The worst of the best so far is a bar that few later elements pass, so a short result costs
// little more than one reading. Those that pass are inserted, or else gathered until `room` is
// full.
template <class Packing, class T>
void select_line(const Line<int64_t> out, const Line<T> x, bool descending,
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
    for (const int64_t full = inserts ? held + 1 : room; held < full; ++i) {
      i = descending ? next_candidate<true>(x, i, worst) : next_candidate<false>(x, i, worst);
      if (i == x.size) break;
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
  using Word = typename Packing::Word;
  const int64_t n = lines.length(1);
  const int64_t room = std::min(n, 2 * lines.length(0) + 32);
  // Beyond 2^32 elements, the bits that a word loses would not fit beside a position either.
  const bool selects = n > 8 * lines.length(0) || n > UINT32_MAX;
  const Scratch words(selects ? room * int64_t{sizeof(Word)} : 2 * n * int64_t{sizeof(uint64_t)});
  for_points(lines.axes, begin, end, [&](const Odometer& at) {
    const Line<int64_t> out = lines.line<int64_t>(0, at);
    const Line<T> x = lines.line<T>(1, at);
    if (selects) return select_line<Packing>(out, x, descending, words.as<Word>(), room);
    if (n <= 8) return sort_short_line(out, x, descending);
    sort_line(out, x, descending, words.as<uint64_t>());
  });
}

// Each step of a bisection waits for a load, so several advance together. The midpoints are the
// usual ones, which gives PyTorch's answers even for a line that is not sorted.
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
  const auto& attrs = call.attrs.as<prim::SortAttrs>();
  const LineSet lines(call, attrs.axis);
  const Work work = with_element_type(call.inputs[0].dtype(), [&]<class T>() -> Work {
    if constexpr (Complex<T>) {
      return nullptr;
    } else if constexpr (sizeof(T) == 8) {
      return argsort_lines<Wide, T>;
    } else {
      return lines.length(1) > UINT32_MAX ? argsort_lines<Wide, T> : argsort_lines<Narrow, T>;
    }
  });
  parallel_for(point_count(lines.axes), grain_for(lines.length(1) + 8 * lines.length(0)),
               [&](int64_t begin, int64_t end) { work(lines, attrs.descending, begin, end); });
}

void search_sorted_kernel(const KernelCall& call) {
  const auto& attrs = call.attrs.as<prim::SearchAttrs>();
  const LineSet lines(call, attrs.axis);
  const Work work = with_element_type(call.inputs[0].dtype(), []<class T>() -> Work {
    if constexpr (Complex<T>) {
      return nullptr;
    } else {
      return search_lines<T>;
    }
  });
  parallel_for(call.outputs[0].numel().concrete(), grain_for(32),
               [&](int64_t begin, int64_t end) { work(lines, attrs.right, begin, end); });
}

const KernelRegistration kRegistration{{"argsort", argsort_kernel},
                                       {"search_sorted", search_sorted_kernel}};

}  // namespace
}  // namespace taper::detail::cpu
