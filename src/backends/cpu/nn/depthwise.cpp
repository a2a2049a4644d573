#include "backends/cpu/nn/depthwise.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/gemm/tables.h"
#include "backends/cpu/runtime/parallel.h"
#include "core/allocator.h"

namespace taper::detail::cpu {
namespace {

// How one operand's planes get into the lanes, and out of them.
template <class T>
class Transposer {
 public:
  Transposer(const Plane& plane, const GemmAxis& lane, Side side)
      : data_(static_cast<T*>(plane.data)),
        slots_(plane.slots),
        length_(innermost(plane.region).size),
        lanes_(offset_table({{kernels_.lanes, lane.a, lane.b, lane.out}}, side)),
        elements_(offset_table(plane.region, kA)) {
    if (is_whole() || elements_.empty()) return;
    const GemmAxes lines = plane.region.sub(0, plane.region.size() - 1);
    lines_ = offset_table(lines, kOut, kernels_.lanes, plane.first_slot);
  }

  int64_t copy_size() const { return slots_ * kernels_.lanes; }
  // The size of the buffer that a few lines at a time go through, on their way into a border.
  int64_t band_size() const { return is_whole() ? 0 : band_lines() * length_ * kernels_.lanes; }

  void load(T* copy, T* band, int64_t offset, int64_t count) const {
    const int64_t width = kernels_.lanes;
    const Offsets lanes(lanes_.data(), count);
    if (is_whole()) return kernels_.pack({copy, width, 0}, data_ + offset, lanes, elements_);
    for (int64_t first = 0; first < std::ssize(lines_); first += band_lines()) {
      const int64_t lines = std::min(band_lines(), std::ssize(lines_) - first);
      kernels_.pack({band, width, 0}, data_ + offset, lanes,
                    Offsets(elements_).subspan(first * length_, lines * length_));
      for (int64_t i = 0; i < lines; ++i) {
        std::memcpy(copy + lines_[first + i], band + i * length_ * width,
                    length_ * width * sizeof(T));
      }
    }
  }

  void store(T* copy, int64_t offset, int64_t count) const {
    kernels_.unpack({copy, kernels_.lanes, 0}, data_ + offset, Offsets(lanes_.data(), count),
                    elements_, false);
  }

 private:
  bool is_whole() const { return std::ssize(elements_) == slots_; }
  int64_t band_lines() const { return ceil_div(256, std::max<int64_t>(length_, 1)); }

  const MicroKernels<T>& kernels_ = micro_kernels<T>();
  T* data_;
  int64_t slots_, length_;
  Ints lanes_, elements_, lines_;
};

template <class T>
void convolve(const PlaneWork& work) {
  const MicroKernels<T>& kernels = micro_kernels<T>();
  const int64_t width = kernels.lanes;
  const Transposer<T> a(work.planes[0], work.lane, kA);
  const Transposer<T> b(work.planes[1], work.lane, kB);
  const Transposer<T> out(work.planes[2], work.lane, kOut);
  std::vector<RunTables> products;
  int64_t task_work = 0;
  auto* multiply = kernels.multiply_vectors;
  for (const SpatialGemm& gemm : work.products) {
    products.emplace_back(gemm.axes, width, gemm.offsets);
    task_work += point_count(gemm.axes) + out.copy_size();
    for (const GemmAxis& axis : gemm.axes) {
      if (axis.size > 1 && axis.out != 0 && axis.b != 0) multiply = kernels.multiply_runs;
    }
  }
  GemmAxes tasks;
  GemmAxes summed;
  for (const GemmAxis& axis : work.others) (axis.out == 0 ? summed : tasks).push_back(axis);
  const GemmAxis& lane = work.lane;
  const int64_t blocks = ceil_div(lane.size, width);
  tasks.push_back({blocks, lane.a * width, lane.b * width, lane.out * width});
  const int64_t grain = ceil_div(1 << 14, task_work * point_count(summed));
  parallel_for(point_count(tasks), grain, [&](int64_t task, int64_t end) {
    const int64_t size = a.copy_size() + b.copy_size() + out.copy_size();
    const Scratch scratch((size + std::max(a.band_size(), b.band_size())) * sizeof(T));
    T* const copy_a = scratch.as<T>();
    T* const copy_b = copy_a + a.copy_size();
    T* const copy_out = copy_b + b.copy_size();
    std::fill_n(copy_a, size, 0);
    for_each_point(tasks, task, end, [&](int64_t at_a, int64_t at_b, int64_t at_out) {
      const int64_t count = std::min(width, lane.size - task++ % blocks * width);
      bool accumulate = false;
      for_each_point(summed, 0, point_count(summed), [&](int64_t part_a, int64_t part_b, int64_t) {
        a.load(copy_a, copy_a + size, at_a + part_a, count);
        b.load(copy_b, copy_a + size, at_b + part_b, count);
        for (const RunTables& tables : products) {
          multiply(tables.work<T>(copy_a, copy_b, copy_out, width, accumulate));
        }
        accumulate = true;
      });
      out.store(copy_out, at_out, count);
    });
  });
}

}  // namespace

void convolve_planes(const PlaneWork& work) {
  work.dtype == float32 ? convolve<float>(work) : convolve<double>(work);
}

}  // namespace taper::detail::cpu
