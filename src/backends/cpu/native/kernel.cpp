#include "backends/cpu/native/kernel.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "backends/cpu/simd/loops.h"
#include "loop_ir/view.h"

namespace taper::detail::cpu::native {
namespace {

// So that a displacement to the last lane fits 32 bits.
constexpr int64_t kMaxLaneStride = int64_t{1} << 26;

std::atomic<bool>& setting() {
  static std::atomic<bool> enabled = [] {
    const char* const given = std::getenv("TAPER_NATIVE");
    return !given || std::string_view(given) != "0";
  }();
  return enabled;
}

int64_t size_of(const Ints& merged, const Ints& extents) {
  int64_t size = 1;
  for (const int64_t axis : merged) size *= extents[axis];
  return size;
}

std::vector<Ints> merged_axes(const Program& program, const Ints& extents, int64_t ragged_axis) {
  std::vector<Ints> axes;
  for (int64_t axis = 0; axis < extents.ssize(); ++axis) {
    if (extents[axis] > 1) axes.push_back({axis});
  }
  const auto continues = [&](const Ints& inner, const Ints& outer) {
    return !inner.contains(ragged_axis) &&
           std::ranges::all_of(program.streams, [&](const Stream& stream) {
             return stream.strides[outer[0]] == stream.strides[inner[0]] * size_of(inner, extents);
           });
  };
  for (std::size_t i = 0; i < axes.size(); ++i) {
    for (std::size_t j = 0; j < axes.size(); ++j) {
      if (i == j || !continues(axes[i], axes[j])) continue;
      axes[i].append(axes[j]);
      axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(j));
      i = 0, j = SIZE_MAX;
    }
  }
  return axes;
}

Ints strides_along(const std::vector<Stream>& streams, const std::vector<Ints>& axes,
                   std::size_t axis) {
  Ints strides;
  for (const Stream& stream : streams)
    strides.push_back(axis < axes.size() ? stream.strides[axes[axis][0]] : 0);
  return strides;
}

// The longest chain of results that wait for each other, in cycles.
double latency_of(const Program& program) {
  std::vector<int> ready(program.nodes.size());
  for (const int id : program.order) {
    const Node& node = program.nodes[id];
    for (const int operand : node.operands)
      ready[id] = std::max(ready[id], operand < 0 ? 0 : ready[operand]);
    ready[id] += node.code >= Code::kCall
                     ? 80
                     : (node.code == Code::kDiv || node.code == Code::kSqrt ? 13 : 3);
  }
  return ready.empty() ? 0 : std::ranges::max(ready);
}

// The cycles for one vector, or for one scalar if `lanes` is 1.
double cycles_of(const Program& program, int lanes, const Ints& strides) {
  // Beyond these, streams lose their registers, the lines of one vector have left the cache before
  // the next comes, and code is decoded again.
  constexpr double kFewStreams = 8, kCachedLines = 256, kCachedNodes = 2000;
  // About how many nodes the processor looks ahead, and so overlaps with the next point's.
  constexpr double kWindow = 100;
  const auto moving = static_cast<double>(strides.ssize() - std::ranges::count(strides, 0));
  double cycles = 1 + std::max(moving - kFewStreams, 0.0);
  double lines = 0;
  std::vector<bool> is_counted(program.nodes.size());
  const auto count = [&](int id) {
    if (id < 0 || is_counted[id]) return;
    is_counted[id] = true;
    const Node& node = program.nodes[id];
    const int64_t stride = node.stream < 0 ? 0 : strides[node.stream];
    lines += stride == 0 ? 0 : 1;
    if (node.code >= Code::kCall) {
      cycles += node.code == Code::kCall ? 40 : 30 + 20 * lanes;
    } else if (node.code == Code::kDiv || node.code == Code::kSqrt) {
      cycles += 4;
    } else if ((stride != 0 && stride != node.width) ||
               (node.code >= Code::kOffset && node.code <= Code::kScatter)) {
      cycles += 0.8 * lanes;
    } else if (node.code != Code::kConstant) {
      cycles += node.code == Code::kStore ? 1 : 0.45;
    }
  };
  for (const int id : program.order) {
    count(id);
    for (const int operand : program.nodes[id].operands) count(operand);
  }
  const auto nodes = static_cast<double>(program.order.size());
  cycles = cycles * (nodes > kCachedNodes ? 1.3 : 1) + (lines > kCachedLines ? 2 * lines : 0);
  return std::max(cycles, latency_of(program) * std::min(nodes / kWindow, 1.0));
}

}  // namespace

bool is_enabled() { return setting() && has_avx2(); }
bool set_enabled(bool enabled) { return setting().exchange(enabled); }

LoopOrder::LoopOrder(const Program& program, const Ints& extents, int64_t ragged_axis)
    : axes(merged_axes(program, extents, ragged_axis)) {
  constexpr double kCyclesForRow = 3;
  const double scalar = cycles_of(program, 1, Ints(program.streams.size(), 0));
  cycles = axes.empty() ? scalar : HUGE_VAL;
  const int width = lane_count(program);
  std::size_t best = 0;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const Ints strides = strides_along(program.streams, axes, axis);
    if (std::ranges::any_of(strides,
                            [](int64_t stride) { return std::abs(stride) > kMaxLaneStride; }))
      continue;
    const int64_t size = size_of(axes[axis], extents);
    const int64_t vectors = size / width;
    const int64_t rows = product(extents) / size;
    const double row = static_cast<double>(vectors) * cycles_of(program, width, strides) +
                       static_cast<double>(size % width) * scalar + kCyclesForRow;
    if (row * static_cast<double>(rows) < cycles)
      cycles = row * static_cast<double>(rows), best = axis, lanes = width;
  }
  if (axes.empty()) return;
  std::swap(axes[0], axes[best]);
  std::sort(axes.begin() + 1, axes.end(), [&](const Ints& a, const Ints& b) {
    return size_of(a, extents) > size_of(b, extents);
  });
}

std::shared_ptr<const Kernel> Kernel::compile(const Program& program, LoopOrder order,
                                              std::span<const Ints> extents) {
  bool is_needed[2] = {};
  for (const Ints& each : extents) {
    const int64_t size = order.axes.empty() ? 1 : size_of(order.axes[0], each);
    is_needed[0] = is_needed[0] || size >= order.lanes;
    is_needed[1] = is_needed[1] || size % order.lanes != 0;
  }
  const auto kernel = std::make_shared<Kernel>(program, std::move(order));
  const Ints strides = strides_along(program.streams, kernel->order_.axes, 0);
  std::vector<uint8_t> image;
  std::size_t starts[2][2] = {};
  const auto append = [&](const auto& part) {
    const std::size_t start = (image.size() + 63) / 64 * 64;
    image.resize(start + part.size() * sizeof(part[0]));
    if (!part.empty()) std::memcpy(&image[start], part.data(), part.size() * sizeof(part[0]));
    return start;
  };
  for (int i = 0; i < 2; ++i) {
    if (!is_needed[i]) continue;
    const MachineCode code = emit(program, i == 0 ? kernel->order_.lanes : 1, strides);
    starts[i][0] = append(code.bytes) + code.entry;
    starts[i][1] = append(code.constants);
    kernel->spill_bytes_ = std::max(kernel->spill_bytes_, code.spill_bytes);
  }
  // The pages are never writable and executable at once.
  void* const pages =
      mmap(nullptr, image.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  kernel->pages_ = pages, kernel->bytes_ = image.size();
  std::memcpy(pages, image.data(), image.size());
  if (mprotect(pages, image.size(), PROT_READ | PROT_EXEC) != 0) {
    if (errno != ENOMEM) set_enabled(false);
    return nullptr;
  }
  for (int i = 0; i < 2; ++i) {
    kernel->entries_[i] = reinterpret_cast<Entry>(static_cast<char*>(pages) + starts[i][0]);
    kernel->constants_[i] = static_cast<char*>(pages) + starts[i][1];
  }
  return kernel;
}

void Kernel::raise(Outcome outcome) {
  if (outcome == kNotFinite) throw AssumptionFailed();
  fail<IndexError>("index", "an index is out of range");
}

Kernel::~Kernel() {
  if (pages_) munmap(pages_, bytes_);
}

Kernel::Launch::Launch(std::shared_ptr<const Kernel> kernel, const Ints& extents)
    : kernel_(std::move(kernel)) {
  const auto& [axes, lanes, cycles] = kernel_->order_;
  for (std::size_t axis = 0; axis < std::max<std::size_t>(axes.size(), 2); ++axis) {
    const Ints strides = strides_along(kernel_->streams_, axes, axis);
    axes_.push_back(
        {axis < axes.size() ? size_of(axes[axis], extents) : 1, {strides.begin(), strides.end()}});
  }
  const int64_t size = axes_[0].size;
  for (int i = 0; i < 2; ++i) {
    const int64_t points = i == 0 ? size - size % lanes : size % lanes;
    if (points == 0) continue;
    Pass pass{kernel_->entries_[i], kernel_->constants_[i], i == 0 ? 0 : size - points,
              i == 0 ? points / lanes : points, axes_[1].strides};
    for (std::size_t s = 0; s < pass.row_gaps.size(); ++s)
      pass.row_gaps[s] -= points * axes_[0].strides[s];
    passes_.push_back(std::move(pass));
  }
}

void Kernel::Launch::run(char** pointers, char* spill) const {
  run_from(axes_.size() - 1, pointers, spill);
}

void Kernel::Launch::run_from(std::size_t axis, char** pointers, char* spill) const {
  const std::size_t count = axes_[0].strides.size();
  if (axis > 1) {
    const Axis& outer = axes_[axis];
    for (int64_t i = 1; i <= outer.size; ++i) {
      run_from(axis - 1, pointers, spill);
      for (std::size_t s = 0; s < count; ++s)
        pointers[s] += outer.strides[s] * (i < outer.size ? 1 : 1 - i);
    }
    return;
  }
  const bool is_only_call = passes_.size() == 1 && axes_.size() == 2;
  for (const Pass& pass : passes_) {
    char** const own = is_only_call ? pointers : pointers + count;
    for (std::size_t s = 0; !is_only_call && s < count; ++s)
      own[s] = pointers[s] + pass.first * axes_[0].strides[s];
    Arguments arguments{own,   pass.row_gaps.data(), pass.count, axes_[1].size,
                        spill, pass.constants};
    call(pass.entry, arguments);
  }
}

}  // namespace taper::detail::cpu::native
