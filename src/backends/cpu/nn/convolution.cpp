// Convolution as GEMMs whose strides overlap. The only temporary is a copy, with a border of
// zeros, of a few images at a time of the operand that the weight slides over.
#include "primitives/convolution.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "backends/cpu/gemm/contraction.h"
#include "backends/cpu/iteration/strided.h"
#include "backends/cpu/nn/depthwise.h"
#include "backends/cpu/runtime/parallel.h"
#include "primitives/window.h"

namespace taper::detail::cpu {
namespace {

using prim::Convolution;
using enum Convolution::Role;

constexpr int64_t kPieceBytes = 96 << 10;
constexpr int64_t kMaxPlane = 1 << 14;

// The image, which may need a border, the operand that slides over it, and the result.
using Operands = std::array<Value, 3>;
constexpr int kImage = 0;

// A GEMM along one spatial axis: two loops. Starts and steps are positions, by role.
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
  // The positions in the image that the passes read.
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
  copy_elements(value, Strided(zero, value.dtype(), {}, {}));
}

int64_t bytes_in(const Shape& shape, const Value& like) {
  return (numel(shape) * itemsize(like.dtype())).concrete();
}

Value window_of(const Value& value, const prim::Window& window) {
  return {prim::layout_through(window, value.layout()), value.storage()};
}

class Convolver {
 public:
  Convolver(const Convolution& convolution, const Operands& operands)
      : convolution_(convolution), rank_(convolution.size.ssize()) {
    for (int64_t i = 0; i < rank_; ++i) {
      int64_t size[3];
      for (int place = 0; place < 3; ++place) {
        size[convolution.roles[place]] = operands[place].size(i - rank_).concrete();
      }
      plans_.push_back(plan_axis(size, convolution.stride[i], convolution.dilation[i],
                                 convolution.padding[i], convolution.roles[2]));
      const SpatialPlan& plan = plans_.back();
      needs_border_ |= plan.low < 0 || plan.high > size[convolution.roles[kImage]];
      covers_result_ &= plan.covers_result;
      pass_count_ *= plan.passes.ssize();
    }
  }

  void run(const Operands& operands) const {
    if (pass_count_ > 0 && suits_planes(operands) && run_planes(operands)) return;
    if (!covers_result_) write_zeros(operands[2]);
    if (pass_count_ == 0) return;
    if (!needs_border_) return run_passes(operands, true);
    // Pieces fit a core's cache, unless the weight is so large that passing over it again costs
    // more.
    const Value& weight = operands[convolution_.place_of(kWeight)];
    const int64_t piece_bytes = std::max(kPieceBytes, 2 * bytes_in(weight.shape(), weight));
    const int64_t threads = get_num_threads();
    std::vector<Operands> pieces;
    cut(operands, 0, piece_bytes, pieces);
    const int64_t count = std::ssize(pieces);
    const bool share_pieces = count % threads == 0 || count >= 8 * threads;
    if (!share_pieces && count > 1) {
      pieces.clear();
      cut(operands, 0, piece_bytes * threads, pieces);
    }
    parallel_for(std::ssize(pieces), share_pieces ? 1 : count, [&](int64_t first, int64_t end) {
      Value bordered;
      for (int64_t i = first; i < end; ++i) run_with_border(pieces[i], bordered, !share_pieces);
    });
  }

 private:
  const Ints& labels(int place) const {
    const prim::Contraction& all = convolution_.labels;
    return place == 0 ? all.left : (place == 1 ? all.right : all.out);
  }

  // Cuts along the image's axes from `axis` on, into pieces that share at most the weight.
  void cut(const Operands& whole, int64_t axis, int64_t bytes,
           std::vector<Operands>& pieces) const {
    const Value& image = whole[kImage];
    const int64_t wanted = bytes_in(bordered_shape(image), image) / bytes;
    if (wanted <= 1 || axis == labels(kImage).ssize()) return pieces.push_back(whole);
    const int64_t label = labels(kImage)[axis];
    const auto has_it = [&](Convolution::Role role) {
      return labels(convolution_.place_of(role)).contains(label);
    };
    if (!has_it(kInput) || !has_it(kOutput) || !has_it(convolution_.roles[2])) {
      return cut(whole, axis + 1, bytes, pieces);
    }
    // Where the lines of an image cannot fill vectors, its groups have to.
    const bool has_lines = convolution_.stride.back() == 1 && plain(image.strides()).back() == 1;
    const int64_t unit = has_it(kWeight) && !has_lines ? 16 : 1;
    const int64_t length = image.size(axis).concrete();
    const int64_t step = round_up(ceil_div(length, std::min(wanted, length)), unit);
    for (int64_t start = 0; start < length; start += step) {
      Operands part = whole;
      for (int place = 0; place < 3; ++place) {
        const int64_t own = labels(place).index_of(label);
        if (own < 0) continue;
        prim::Window window = prim::Window::identity(part[place].shape());
        window.start[own] = start;
        window.shape[own] = std::min(step, length - start);
        part[place] = window_of(part[place], window);
      }
      cut(part, axis + 1, bytes, pieces);
    }
  }

  Shape bordered_shape(const Value& image) const {
    Shape shape = image.shape().sub(0, image.rank() - rank_);
    for (const SpatialPlan& plan : plans_) shape.push_back(plan.high - plan.low);
    check_shape(shape, "convolution");
    return shape;
  }

  // The part of the image that the passes read, and where a copy with a border has it.
  struct Interior {
    prim::Window from, to;
    // The copy's offset of position zero, where the passes expect it.
    int64_t origin = 0;
  };

  Interior interior_of(const Value& source, const Layout& copy) const {
    Interior interior{prim::Window::identity(source.shape()), prim::Window::identity(copy.shape)};
    auto& [from, to, origin] = interior;
    for (int64_t i = 0; i < rank_; ++i) {
      const int64_t axis = source.rank() - rank_ + i;
      const SpatialPlan& plan = plans_[i];
      from.start[axis] = std::max<int64_t>(plan.low, 0);
      from.shape[axis] = Size::max(Size::min(plan.high, source.size(axis)) - from.start[axis], 0);
      to.start[axis] = from.start[axis] - plan.low;
      to.shape[axis] = from.shape[axis];
      origin -= plain(copy.strides)[axis] * plan.low;
    }
    return interior;
  }

  // `copy` keeps its border from one piece to the next.
  void run_with_border(Operands operands, Value& copy, bool parallel) const {
    const Value source = operands[kImage];
    const Shape shape = bordered_shape(source);
    if (!copy || copy.shape() != shape) {
      const Ints order = stride_order(source.shape(), source.strides());
      copy = host_value({{shape, source.dtype(), {}}, dense_strides(shape, order), 0});
      write_zeros(copy);
    }
    const auto [from, to, origin] = interior_of(source, copy.layout());
    if (numel(from.shape) > 0) copy_elements(window_of(copy, to), window_of(source, from));
    operands[kImage] = Value({copy.type(), copy.strides(), origin}, copy.storage());
    run_passes(operands, parallel);
  }

  // One choice of a pass along each axis.
  SpatialGemm spatial_gemm(int64_t number, const std::array<const Layout*, 3>& layouts) const {
    SpatialGemm gemm;
    for (int place = 0; place < 3; ++place) gemm.offsets[place] = layouts[place]->offset.concrete();
    for (int64_t i = 0; i < rank_; number /= plans_[i++].passes.ssize()) {
      const Pass& pass = plans_[i].passes[number % plans_[i].passes.ssize()];
      const auto elements = [&](const int64_t(&positions)[3], int place) {
        return positions[convolution_.roles[place]] * plain(layouts[place]->strides).last(rank_)[i];
      };
      for (int place = 0; place < 3; ++place) gemm.offsets[place] += elements(pass.start, place);
      for (const auto& [size, step] : pass.loops) {
        gemm.axes.push_back({size, elements(step, 0), elements(step, 1), elements(step, 2)});
      }
    }
    return gemm;
  }

  GemmAxes labelled_axes(const Operands& operands) const {
    return gemm_axes(convolution_.labels, operands[0].layout(), operands[1].layout(),
                     operands[2].layout());
  }

  void run_passes(const Operands& operands, bool parallel) const {
    const DType dtype = operands[2].dtype();
    for (int64_t number = 0; number < pass_count_; ++number) {
      SpatialGemm gemm = spatial_gemm(
          number, {&operands[0].layout(), &operands[1].layout(), &operands[2].layout()});
      gemm.axes.append(labelled_axes(operands));
      const auto at = [&](int place) {
        return static_cast<char*>(operands[place].storage()->data) +
               gemm.offsets[place] * itemsize(dtype);
      };
      ContractionPlan(dtype, gemm.axes, parallel).run(at(0), at(1), at(2));
    }
  }

  bool suits_planes(const Operands& operands) const {
    if (operands[2].dtype() != float32 && operands[2].dtype() != float64) return false;
    const Value& weight = operands[convolution_.place_of(kWeight)];
    const Ints& in_input = labels(convolution_.place_of(kInput));
    const Ints& in_output = labels(convolution_.place_of(kOutput));
    const Ints& in_weight = labels(convolution_.place_of(kWeight));
    for (int64_t axis = 0; axis < in_weight.ssize(); ++axis) {
      const bool is_group =
          in_input.contains(in_weight[axis]) && in_output.contains(in_weight[axis]);
      if (!is_group && weight.size(axis) > 1) return false;
    }
    const auto plane_size = [&](const Shape& shape) {
      return numel(shape.sub(shape.size() - rank_));
    };
    const Value& image = operands[kImage];
    // Long lines fill vectors as they are, with no transposing.
    const bool has_long_lines = convolution_.stride.back() == 1 &&
                                plain(image.strides()).back() == 1 && image.size(-1) >= 96 &&
                                plane_size(weight.shape()) <= 16;
    return !has_long_lines && plane_size(bordered_shape(image)) <= kMaxPlane &&
           plane_size(operands[convolution_.place_of(kInput)].shape()) <= kMaxPlane;
  }

  // Returns false if there are too few planes to fill a vector.
  bool run_planes(const Operands& operands) const {
    PlaneWork work{.dtype = operands[2].dtype(), .others = labelled_axes(operands)};
    simplify(work.others);
    const auto lanes_in = [](const GemmAxis& axis) { return axis.out == 0 ? 0 : axis.size; };
    const GemmAxis* lane =
        std::max_element(work.others.begin(), work.others.end(),
                         [&](const auto& x, const auto& y) { return lanes_in(x) < lanes_in(y); });
    if (work.others.empty() || lanes_in(*lane) < 6) return false;
    work.lane = *lane;
    work.others.erase_at(lane - work.others.begin());
    Layout copies[3];
    for (int place = 0; place < 3; ++place) {
      const Value& operand = operands[place];
      Layout& copy = copies[place];
      copy = contiguous_layout({place == kImage ? bordered_shape(operand) : operand.shape()});
      Layout from = operand.layout();
      Size first_slot = 0;
      if (place == kImage) {
        const Interior interior = interior_of(operand, copy);
        from = prim::layout_through(interior.from, from);
        first_slot = prim::layout_through(interior.to, copy).offset;
        copy.offset = interior.origin;
      }
      Plane& plane = work.planes[place];
      plane = {Value(from, operand.storage()).bytes(), {}, first_slot.concrete(), 1};
      for (int64_t axis = operand.rank() - rank_; axis < operand.rank(); ++axis) {
        plane.region.push_back(
            {plain(from.shape)[axis], plain(from.strides)[axis], 0, plain(copy.strides)[axis]});
        plane.slots *= plain(copy.shape)[axis];
      }
    }
    for (int64_t number = 0; number < pass_count_; ++number) {
      work.products.push_back(spatial_gemm(number, {&copies[0], &copies[1], &copies[2]}));
    }
    convolve_planes(work);
    return true;
  }

  const Convolution& convolution_;
  int64_t rank_;

  std::vector<SpatialPlan> plans_;
  int64_t pass_count_ = 1;
  bool needs_border_ = false;
  bool covers_result_ = true;
};

void convolve(const KernelCall& call) {
  Operands operands{call.inputs[0], call.inputs[1], call.outputs[0]};
  if (operands[0].numel().is(0) || operands[1].numel().is(0)) return write_zeros(operands[2]);
  Convolution convolution = call.attrs.as<Convolution>();
  if (convolution.roles[0] == kWeight || convolution.roles[1] == kInput) {
    std::swap(operands[0], operands[1]);
    std::swap(convolution.roles[0], convolution.roles[1]);
    std::swap(convolution.labels.left, convolution.labels.right);
  }
  Convolver(convolution, operands).run(operands);
}

const KernelRegistration registration{{"convolution", convolve}};

}  // namespace
}  // namespace taper::detail::cpu
