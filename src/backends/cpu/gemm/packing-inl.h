// Copies between strided memory and panels. micro_kernels.cpp includes this once for each target.

enum class Move { kPack, kOverwrite, kAdd };

template <Move kMove, class D, class T>
HWY_INLINE void put(hn::Vec<D> v, D d, T* strided) {
  hn::StoreU(kMove == Move::kAdd ? hn::Add(v, hn::LoadU(d, strided)) : v, d, strided);
}

template <Move kMove, class D, class T>
HWY_INLINE void move_vector(D d, T* packed, T* strided) {
  if constexpr (kMove == Move::kPack) {
    hn::StoreU(hn::LoadU(d, strided), d, packed);
  } else {
    put<kMove>(hn::LoadU(d, packed), d, strided);
  }
}

template <Move kMove, class T>
HWY_INLINE void move_element(T& packed, T& strided) {
  if constexpr (kMove == Move::kPack) {
    packed = strided;
  } else {
    strided = kMove == Move::kAdd ? strided + packed : packed;
  }
}

// Transposes the square in each 128-bit block.
template <class D, int kSide>
HWY_INLINE void transpose([[maybe_unused]] D d, [[maybe_unused]] hn::Vec<D> (&v)[kSide]) {
#if HWY_TARGET != HWY_SCALAR
  HWY_UNROLL(2)
  for (int round = 1; round < kSide; round *= 2) {
    hn::Vec<D> mixed[kSide];
    HWY_UNROLL(2)
    for (int i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, v[i], v[i + kSide / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, v[i], v[i + kSide / 2]);
    }
    HWY_UNROLL(4)
    for (int i = 0; i < kSide; ++i) v[i] = mixed[i];
  }
#endif
}

template <int kCount>
HWY_INLINE bool starts_run(const int64_t* offsets) {
  int64_t differences = 0;
  HWY_UNROLL(8)
  for (int i = 1; i < kCount; ++i) differences |= offsets[i] - offsets[0] - i;
  return differences == 0;
}

// Moves a vector's 128-bit blocks, which are in every kSide-th line.
template <Move kMove, int kSide, class D, class T>
HWY_INLINE void move_blocks(hn::Vec<D>& v, D d, T* const* lines, int64_t offset) {
  if constexpr (hn::MaxLanes(D()) > kSide) {
#if HWY_TARGET <= HWY_AVX2
    const hn::Half<D> half;
    if constexpr (kMove == Move::kPack) {
      v = hn::Combine(d, hn::LoadU(half, lines[kSide] + offset),
                      hn::LoadU(half, lines[0] + offset));
    } else {
      put<kMove>(hn::LowerHalf(half, v), half, lines[0] + offset);
      put<kMove>(hn::UpperHalf(half, v), half, lines[kSide] + offset);
    }
#endif
  } else if constexpr (kMove == Move::kPack) {
    v = hn::LoadU(d, lines[0] + offset);
  } else {
    put<kMove>(v, d, lines[0] + offset);
  }
}

// Moves one strip of a panel, of 128 or 256 bits, by transposing wherever `outer` has a run.
template <Move kMove, class D, class T>
HWY_INLINE void move_strip(D d, T* packed, int64_t width, T* strided, const int64_t* inner,
                           Offsets outer, bool outer_is_run) {
  constexpr int kLines = hn::MaxLanes(d);
  constexpr int kSide = std::min<int>(kLines, 16 / sizeof(T));
  const int64_t count = std::ssize(outer);
  if (starts_run<kLines>(inner)) {
    strided += inner[0];
    for (int64_t o = 0; o < count; ++o) {
      move_vector<kMove>(d, packed + o * width, strided + outer[o]);
    }
    return;
  }
  T* lines[kLines];
  HWY_UNROLL(8)
  for (int i = 0; i < kLines; ++i) lines[i] = strided + inner[i];
  for (int64_t o = 0; o < count;) {
    const int64_t offset = outer[o];
    if (o + kSide > count || !(outer_is_run || starts_run<kSide>(&outer[o]))) {
      HWY_UNROLL(8)
      for (int i = 0; i < kLines; ++i) move_element<kMove>(packed[i], lines[i][offset]);
      packed += width;
      ++o;
      continue;
    }
    hn::Vec<D> v[kSide];
    HWY_UNROLL(4)
    for (int i = 0; i < kSide; ++i) {
      if constexpr (kMove == Move::kPack) {
        move_blocks<kMove, kSide>(v[i], d, lines + i, offset);
      } else {
        v[i] = hn::LoadU(d, packed + i * width);
      }
    }
    transpose(d, v);
    HWY_UNROLL(4)
    for (int i = 0; i < kSide; ++i) {
      if constexpr (kMove == Move::kPack) {
        hn::StoreU(v[i], d, packed + i * width);
      } else {
        move_blocks<kMove, kSide>(v[i], d, lines + i, offset);
      }
    }
    packed += kSide * width;
    o += kSide;
  }
}

// Short runs that lie far apart are over before the processor has seen a pattern in them.
template <class T>
HWY_INLINE void fetch_run(const T* first, int64_t length) {
  constexpr int64_t kMaxFetchedLength = 1024 / sizeof(T);
  length = std::min(length, kMaxFetchedLength);
  for (int64_t i = 0; i < length; i += 64 / sizeof(T)) __builtin_prefetch(first + i);
}

// Line after line, so that strided memory is walked in order.
template <Move kMove, class T>
void move_lines(Panels<T> panels, T* strided, int64_t length, Offsets outer) {
  const hn::ScalableTag<T> d;
  const int64_t rest = length % kLanes<T>;
  constexpr int64_t kAhead = 3;
  for (int64_t o = 0; o < std::ssize(outer); ++o) {
    if (o + kAhead < std::ssize(outer)) fetch_run(strided + outer[o + kAhead], length);
    T* line = strided + outer[o];
    T* const end = line + (length - rest);
    T* panel = panels.data;
    int64_t i = 0;
    for (; line < end; line += kLanes<T>) {
      move_vector<kMove>(d, panel + i, line);
      if ((i += kLanes<T>) < panels.width) continue;
      panel += panels.stride;
      i = 0;
    }
    if (rest > 0 && kMove == Move::kPack) {
      hn::StoreU(load_first(d, line, rest), d, panel + i);
    } else if (rest > 0) {
      store_sum(hn::LoadU(d, panel + i), d, line, rest, kMove == Move::kAdd);
    }
    panels.data += panels.width;
  }
}

template <Move kMove, class T>
void move_panels(Panels<T> panels, T* strided, Offsets inner, Offsets outer) {
  const int64_t count = std::ssize(inner);
  if (is_consecutive(inner)) return move_lines<kMove>(panels, strided + inner[0], count, outer);
  const hn::ScalableTag<T> whole;
  const hn::CappedTag<T, 32 / sizeof(T)> wide;
  const hn::CappedTag<T, 16 / sizeof(T)> narrow;
  constexpr int64_t kWide = hn::MaxLanes(wide), kNarrow = hn::MaxLanes(narrow);
  const bool outer_is_run = is_consecutive(outer);
  for (int64_t first = 0; first < count; first += panels.width, panels.data += panels.stride) {
    const int64_t width = std::min(panels.width, count - first);
    if (kMove == Move::kPack && width % kLanes<T> != 0) {
      T* last = panels.data + width / kLanes<T> * kLanes<T>;
      for (int64_t o = 0; o < std::ssize(outer); ++o) {
        hn::StoreU(hn::Zero(whole), whole, last + o * panels.width);
      }
    }
    int64_t i = 0;
    while (i + kNarrow <= width) {
      const int64_t* lines = &inner[first + i];
      const int64_t ahead_end = outer_is_run ? std::min(count, first + i + 2 * kWide) : 0;
      for (int64_t ahead = first + i + kWide; ahead < ahead_end; ++ahead) {
        fetch_run(strided + inner[ahead] + outer[0], std::ssize(outer));
      }
      if (i + kWide <= width && (starts_run<kWide>(lines) || !starts_run<kNarrow>(lines))) {
        move_strip<kMove>(wide, panels.data + i, panels.width, strided, lines, outer, outer_is_run);
        i += kWide;
      } else {
        move_strip<kMove>(narrow, panels.data + i, panels.width, strided, lines, outer,
                          outer_is_run);
        i += kNarrow;
      }
    }
    for (; i < width; ++i) {
      T* line = strided + inner[first + i];
      for (int64_t o = 0; o < std::ssize(outer); ++o) {
        move_element<kMove>(panels.data[o * panels.width + i], line[outer[o]]);
      }
    }
  }
}

template <class T>
void pack(Panels<T> panels, const T* source, Offsets inner, Offsets outer) {
  move_panels<Move::kPack>(panels, const_cast<T*>(source), inner, outer);
}

template <class T>
void unpack(Panels<T> panels, T* target, Offsets inner, Offsets outer, bool accumulate) {
  accumulate ? move_panels<Move::kAdd>(panels, target, inner, outer)
             : move_panels<Move::kOverwrite>(panels, target, inner, outer);
}
