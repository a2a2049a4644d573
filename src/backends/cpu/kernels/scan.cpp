// Scans. A step waits for the one before it, so several neighbouring lines advance together.
#include "primitives/scan.h"

#include "backends/cpu/iteration/elements.h"
#include "backends/cpu/iteration/line_set.h"
#include "primitives/index.h"

namespace taper::detail::cpu {
namespace {

template <class T>
using Total = std::conditional_t<Complex<T>, std::complex<double>,
                                 std::conditional_t<std::is_integral_v<T>, T, double>>;

// A step holds the state of one line. It starts from the first element, and then gets each later
// one with the element of input 0 that lies between the two.
template <Combine kCombine, class T>
struct Accumulate {
  T start(T x) { return cast<T>(total = cast<Total<T>>(x)); }
  T next(T x, const T*, int64_t) {
    return cast<T>(total = combine<kCombine>(total, cast<Total<T>>(x)));
  }
  Total<T> total;
};

template <class T>
struct Recur {
  T start(T x) { return cast<T>(total = cast<Total<T>>(x)); }
  T next(T x, const T* between, int64_t) {
    const auto link = cast<Total<T>>(*between);
    const auto term = cast<Total<T>>(x);
    return cast<T>(total = link == Total<T>() ? term : combine<Combine::kProd>(link, total) + term);
  }
  Total<T> total;
};

template <Combine kExtreme, class T>
struct TrackExtreme {
  int64_t start(T x) {
    best = cast<Total<T>>(x);
    return place = 0;
  }
  int64_t next(T given, const T*, int64_t i) {
    const auto x = cast<Total<T>>(given);
    if (x != x || (kExtreme == Combine::kMax ? x >= best : x <= best)) {
      best = x;
      place = i;
    }
    return place;
  }
  Total<T> best;
  int64_t place;
};

constexpr int64_t kMaxTogether = 256;

// The lines of a group, from the first.
template <class Step, class T>
struct Group {
  using Out = decltype(Step().start(T()));

  // Their steps stay in registers.
  template <int kCount>
  void scan_few(int64_t first) const {
    const auto at = [&]<class E>(const Line<E>& line, int64_t gap, int k, int64_t i) -> E& {
      return *reinterpret_cast<E*>(line.first + (first + k) * gap + i * line.stride);
    };
    const Group own = *this;
    Step steps[kCount];
#pragma GCC unroll 4
    for (int k = 0; k < kCount; ++k)
      at(own.out, own.out_gap, k, 0) = steps[k].start(at(own.x, own.x_gap, k, 0));
    for (int64_t i = 1; i < own.out.size; ++i) {
#pragma GCC unroll 4
      for (int k = 0; k < kCount; ++k) {
        at(own.out, own.out_gap, k, i) =
            steps[k].next(at(own.x, own.x_gap, k, i), &at(own.links, own.links_gap, k, i - 1), i);
      }
    }
  }

  Line<Out> out;
  Line<T> links, x;
  /// In bytes, from one line to the next.
  int64_t out_gap, links_gap, x_gap;
};

bool are_interleaved(const LineSet& lines) {
  return lines.axes[0].stride[0] < std::abs(lines.line<char>(0, 0).stride);
}

// Scans `count` lines that are neighbours along the nest's innermost axis.
template <class Step, class T>
void scan_together(const LineSet& lines, int source, const int64_t* offsets, int64_t count) {
  using Out = decltype(Step().start(T()));
  const Line<Out> out = lines.line<Out>(0, offsets[0]);
  const Line<T> links = lines.line<T>(1, offsets[1]);
  const Line<T> x = lines.line<T>(source, offsets[source]);
  const Axis across = lines.axes[0];
  if (count < 16 || !are_interleaved(lines)) {
    const Group<Step, T> group{
        out, links, x, across.stride[0], across.stride[1], across.stride[source]};
    // Adding integers is too quick to have a wait worth hiding.
    const bool waits = !std::is_integral_v<T> || are_interleaved(lines);
    int64_t k = 0;
    for (; waits && k + 4 <= count; k += 4) group.template scan_few<4>(k);
    for (; k < count; ++k) group.template scan_few<1>(k);
    return;
  }
  const auto row = [&]<class E>(const Line<E>& line, int operand, int64_t i) {
    return Line<E>{line.first + i * line.stride, across.stride[operand], count};
  };
  Step steps[kMaxTogether];
  for (int64_t k = 0; k < count; ++k) row(out, 0, 0)[k] = steps[k].start(row(x, source, 0)[k]);
  for (int64_t i = 1; i < out.size; ++i) {
    const Line<Out> to = row(out, 0, i);
    const Line<T> from = row(x, source, i);
    const Line<T> between = row(links, 1, i - 1);
    for (int64_t k = 0; k < count; ++k) to[k] = steps[k].next(from[k], &between[k], i);
  }
}

using ScanTogether = void (*)(const LineSet&, int, const int64_t*, int64_t);

void run_scan(const KernelCall& call, ScanTogether scan, const prim::ScanAttrs& attrs) {
  LineSet lines(call, attrs.axis);
  if (attrs.direction == prim::Direction::kBackwards) lines.reverse();
  const Axis across = lines.axes[0];
  // Lines that interleave in memory go many at a time. Others need only hide a step's latency.
  const int64_t most = are_interleaved(lines)
                           ? kMaxTogether
                           : 4 * std::max<int64_t>(kMaxTogether / lines.length(0), 1);
  const int64_t together = std::min(across.size, most);
  Ints extents(lines.axes.size(), 1);
  extents[0] = together;
  const Axes groups = tile_axes(lines.axes, extents);
  parallel_for(point_count(groups), grain_for(together * lines.length(0)),
               [&](int64_t begin, int64_t end) {
                 for_points(groups, begin, end, [&](const Odometer& at) {
                   const int64_t offsets[] = {at.offset(0), at.offset(1), at.offset(2)};
                   scan(lines, static_cast<int>(call.inputs.size()), offsets,
                        std::min(together, across.size - at.position(0) * together));
                 });
               });
}

template <Combine kCombine>
void accumulate_kernel(const KernelCall& call) {
  const auto choose = []<class T>() -> ScanTogether {
    return scan_together<Accumulate<kCombine, T>, T>;
  };
  run_scan(call, with_element_type(call.inputs[0].dtype(), choose),
           call.attrs.as<prim::ScanAttrs>());
}

void recurrence_kernel(const KernelCall& call) {
  const auto choose = []<class T>() -> ScanTogether {
    if constexpr (std::is_integral_v<T>) {
      return nullptr;
    } else {
      return scan_together<Recur<T>, T>;
    }
  };
  run_scan(call, with_element_type(call.inputs[0].dtype(), choose),
           call.attrs.as<prim::ScanAttrs>());
}

void cum_arg_extreme_kernel(const KernelCall& call) {
  const auto choose = [&]<class T>() -> ScanTogether {
    if constexpr (Complex<T>) {
      return nullptr;
    } else {
      return call.attrs.as<prim::ExtremeScanAttrs>().extreme == Combine::kMax
                 ? scan_together<TrackExtreme<Combine::kMax, T>, T>
                 : scan_together<TrackExtreme<Combine::kMin, T>, T>;
    }
  };
  run_scan(call, with_element_type(call.inputs[0].dtype(), choose),
           {call.attrs.as<prim::ExtremeScanAttrs>().axis});
}

const KernelRegistration kRegistration{
    {"cumsum", accumulate_kernel<Combine::kSum>},
    {"cumprod", accumulate_kernel<Combine::kProd>},
    {"recurrence", recurrence_kernel},
    {"cum_arg_extreme", cum_arg_extreme_kernel},
};

}  // namespace
}  // namespace taper::detail::cpu
