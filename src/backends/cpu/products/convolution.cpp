// Convolution as products whose strides overlap. The only temporary is a copy, with a border of
// zeros, of a few images at a time of the operand that the weight slides over.
#include "primitives/convolution.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "backends/cpu/products/contraction.h"
#include "backends/cpu/strided.h"
#include "primitives/window.h"
#include "taper/core/threads.h"

namespace taper::detail::cpu {
namespace {

using prim::Convolution;
using enum Convolution::Role;

// The left operand, the right operand and the result.
using Operands = std::array<Value, 3>;

// A product along one spatial axis: two loops. Starts and steps are positions, by role.
struct Pass {
  struct Loop {
    int64_t size, step[3];
  };
  int64_t start[3];
  Loop loops[2];
};

// What happens along one spatial axis.
struct SpatialPlan {
  SmallVector<Pass, 2> passes;
  // The positions in the sliding operand that the passes read.
  int64_t low = 0, high = 0;
  bool covers_result = true;
};

int64_t floor_mod(int64_t a, int64_t b) { return (a % b + b) % b; }

SpatialPlan plan_axis(const int64_t (&size)[3], int64_t stride, int64_t dilation, int64_t padding,
                      Convolution::Role result) {
  const int64_t reach = (size[kWeight] - 1) * dilation;
  const int64_t end = (size[kOutput] - 1) * stride + reach + 1 - padding;
  const Pass direct{{-padding, 0, 0},
                    {{size[kOutput], {stride, 0, 1}}, {size[kWeight], {dilation, 1, 0}}}};
  if (result != kInput) return {{direct}, -padding, end};
  // Windows that neither overlap nor stick out can be written one by one.
  if (reach < stride && padding <= 0 && end <= size[kInput]) {
    return {{direct}, 0, size[kOutput], size[kOutput] * size[kWeight] == size[kInput]};
  }
  // Otherwise the positions with one remainder by the stride form a convolution of their own,
  // with the taps of the weight that reach them.
  SpatialPlan plan;
  const int64_t common = std::gcd(stride, dilation);
  const int64_t tap_step = stride / common;
  const int64_t back_step = dilation / common;
  int64_t covered = 0;
  for (int64_t tap = 0; tap < std::min(tap_step, size[kWeight]); ++tap) {
    const int64_t first = floor_mod(tap * dilation - padding, stride);
    if (first >= size[kInput]) continue;
    const int64_t count = ceil_div(size[kInput] - first, stride);
    const int64_t taps = ceil_div(size[kWeight] - tap, tap_step);
    const int64_t source = (first + padding - tap * dilation) / stride;
    const int64_t low = source - (taps - 1) * back_step;
    plan.low = plan.passes.empty() ? low : std::min(plan.low, low);
    plan.high = plan.passes.empty() ? source + count : std::max(plan.high, source + count);
    plan.passes.push_back(
        {{first, tap, source}, {{count, {stride, 0, 1}}, {taps, {0, tap_step, -back_step}}}});
    covered += count;
  }
  plan.covers_result = covered == size[kInput];
  return plan;
}

void write_zeros(const Value& value) {
  alignas(16) char zero[16] = {};
  copy_elements(value, View(zero, value.dtype(), {}, {}));
}

Value window_of(const Value& value, const prim::Window& window) {
  return {window.apply(value.layout()), value.storage()};
}

class Convolver {
 public:
  Convolver(const Convolution& convolution, const Operands& operands)
      : convolution_(convolution),
        rank_(convolution.size.ssize()),
        sliding_(convolution.place_of(convolution.roles[2] == kInput ? kOutput : kInput)) {
    for (int64_t i = 0; i < rank_; ++i) {
      int64_t size[3];
      for (int place = 0; place < 3; ++place) {
        size[convolution.roles[place]] = operands[place].size(i - rank_).concrete();
      }
      plans_.push_back(plan_axis(size, convolution.stride[i], convolution.dilation[i],
                                 convolution.padding[i], convolution.roles[2]));
      const SpatialPlan& plan = plans_.back();
      needs_border_ |= plan.low < 0 || plan.high > size[convolution.roles[sliding_]];
      covers_result_ &= plan.covers_result;
      pass_count_ *= plan.passes.ssize();
    }
  }

  void run(const Operands& operands) const {
    if (!covers_result_) write_zeros(operands[2]);
    if (pass_count_ == 0) return;
    if (!needs_border_) return run_passes(operands);
    const int64_t axis = axis_to_cut(operands[sliding_]);
    if (axis < 0) return run_with_border(operands);
    const int64_t length = operands[sliding_].size(axis).concrete();
    const int64_t bytes =
        numel(bordered_shape(operands[sliding_])).concrete() * itemsize(operands[2].dtype());
    const int64_t piece_bytes = int64_t{std::max(get_num_threads(), 2)} << 20;
    const int64_t pieces = std::clamp<int64_t>(bytes / piece_bytes, 1, length);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      Operands part = operands;
      for (int place = 0; place < 3; ++place) {
        const int64_t own = labels(place).index_of(labels(sliding_)[axis]);
        if (own < 0) continue;
        prim::Window window = prim::Window::all_of(part[place].shape());
        window.start[own] = length * piece / pieces;
        window.shape[own] = length * (piece + 1) / pieces - window.start[own];
        part[place] = window_of(part[place], window);
      }
      run_with_border(part);
    }
  }

 private:
  const Ints& labels(int place) const {
    const prim::Contraction& all = convolution_.labels;
    return place == 0 ? all.left : (place == 1 ? all.right : all.out);
  }

  // An axis along which the work falls into pieces that share nothing but the weight, or -1.
  int64_t axis_to_cut(const Value& sliding) const {
    for (int64_t axis = 0; axis < labels(sliding_).ssize(); ++axis) {
      const auto has_it = [&](Convolution::Role role) {
        return labels(convolution_.place_of(role)).contains(labels(sliding_)[axis]);
      };
      const bool is_cut = has_it(kInput) && has_it(kOutput) && has_it(convolution_.roles[2]);
      if (is_cut && sliding.size(axis) > 1) return axis;
    }
    return -1;
  }

  Shape bordered_shape(const Value& sliding) const {
    Shape shape = sliding.shape().sub(0, sliding.rank() - rank_);
    for (const SpatialPlan& plan : plans_) shape.push_back(plan.high - plan.low);
    check_shape(shape, "convolution");
    return shape;
  }

  void run_with_border(Operands operands) const {
    const Value source = operands[sliding_];
    const Shape shape = bordered_shape(source);
    const Ints order = stride_order(source.shape(), source.strides());
    const Value copy = host_value({{shape, source.dtype(), {}}, dense_strides(shape, order), 0});
    prim::Window from = prim::Window::all_of(source.shape());
    prim::Window to = prim::Window::all_of(shape);
    // Position zero stays where the passes expect it.
    Layout shifted = copy.layout();
    for (int64_t i = 0; i < rank_; ++i) {
      const int64_t axis = source.rank() - rank_ + i;
      const SpatialPlan& plan = plans_[i];
      from.start[axis] = std::max<int64_t>(plan.low, 0);
      from.shape[axis] = Size::max(Size::min(plan.high, source.size(axis)) - from.start[axis], 0);
      to.start[axis] = from.start[axis] - plan.low;
      to.shape[axis] = from.shape[axis];
      shifted.offset -= shifted.strides[axis] * plan.low;
    }
    write_zeros(copy);
    if (numel(from.shape) > 0) copy_elements(window_of(copy, to), window_of(source, from));
    operands[sliding_] = Value(shifted, copy.storage());
    run_passes(operands);
  }

  void run_passes(const Operands& operands) const {
    const DType dtype = operands[2].dtype();
    const ProductAxes labelled = product_axes(convolution_.labels, operands[0].layout(),
                                              operands[1].layout(), operands[2].layout());
    for (int64_t number = 0; number < pass_count_; ++number) {
      ProductAxes axes = labelled;
      int64_t offsets[3] = {};
      for (int64_t i = 0, rest = number; i < rank_; rest /= plans_[i++].passes.ssize()) {
        const Pass& pass = plans_[i].passes[rest % plans_[i].passes.ssize()];
        const auto elements = [&](const int64_t(&positions)[3], int place) {
          const Value& operand = operands[place];
          return positions[convolution_.roles[place]] *
                 plain(operand.strides())[operand.rank() - rank_ + i];
        };
        for (int place = 0; place < 3; ++place) offsets[place] += elements(pass.start, place);
        for (const auto& [size, step] : pass.loops) {
          axes.push_back({size, elements(step, 0), elements(step, 1), elements(step, 2)});
        }
      }
      const auto at = [&](int place) {
        const Value& operand = operands[place];
        return static_cast<char*>(operand.storage()->data) +
               (operand.layout().offset.concrete() + offsets[place]) * itemsize(dtype);
      };
      ContractionPlan(dtype, axes).run(at(0), at(1), at(2));
    }
  }

  const Convolution& convolution_;
  int64_t rank_;
  // The place of the operand that may need a border.
  int sliding_;
  std::vector<SpatialPlan> plans_;
  int64_t pass_count_ = 1;
  bool needs_border_ = false;
  bool covers_result_ = true;
};

void convolve(const KernelCall& call) {
  const Operands operands{call.inputs[0], call.inputs[1], call.outputs[0]};
  if (operands[0].numel().is(0) || operands[1].numel().is(0)) return write_zeros(operands[2]);
  const Convolution convolution = Convolution::from_attrs(call.attrs);
  Convolver(convolution, operands).run(operands);
}

const KernelRegistration registration{{"convolution", convolve}};

}  // namespace
}  // namespace taper::detail::cpu
