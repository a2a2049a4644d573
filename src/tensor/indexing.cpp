// Indexing in two stages: positions, slices and None make one view; tensors then gather from it.
#include <algorithm>

#include "core/operator_name.h"
#include "core/thread_state.h"
#include "dispatch/deferral.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "taper/tensor/index.h"
#include "tensor/access.h"
#include "transforms/fusion.h"
#include "transforms/view_chain.h"

namespace taper {

using namespace detail;

namespace {

using Kind = detail::IndexKind;

bool is_mask(const Index& index) {
  return index.kind == Kind::kTensor &&
         (index.tensor.dtype() == bool_ || index.tensor.dtype() == uint8);
}

int64_t axes_used(const Index& index) {
  if (is_mask(index)) return index.tensor.dim();
  return index.kind == Kind::kPosition || index.kind == Kind::kSlice || index.kind == Kind::kTensor;
}

// A 0-d integer tensor selects a view, as a Python integer does, if its value is at hand.
bool acts_as_position(const Index& index) {
  if (index.kind != Kind::kTensor || index.tensor.dim() > 0 || is_mask(index)) return false;
  const Value& value = value_of(index.tensor);
  return is_integral(value.dtype()) && value.is_plain() && value.device().is_cpu() &&
         !is_watched() && has_elements(value);
}

Size checked_position(const Size& position, const Size& size, int64_t dim) {
  const Size wrapped = position < 0 ? position + size : position;
  if (!require_at_most(0, wrapped, "index") || !require_at_most(wrapped + 1, size, "index")) {
    fail<IndexError>("index", "index ", position, " is out of bounds for dimension ", dim,
                     " with size ", size);
  }
  return wrapped;
}

struct Run {
  Size start, length;
};

Run slice_run(const Slice& slice, const Size& size) {
  if (slice.step == 0) fail<ValueError>("index", "a slice's step cannot be zero");
  const bool forwards = slice.step > 0;
  const Size first = forwards ? 0 : -1;
  const Size last = forwards ? size : size - 1;
  const auto clamp = [&](const std::optional<Size>& bound, const Size& absent) {
    if (!bound) return absent;
    return *bound < 0 ? Size::max(*bound + size, first) : Size::min(*bound, last);
  };
  const Size start = clamp(slice.start, forwards ? first : last);
  const Size stop = clamp(slice.stop, forwards ? last : first);
  const Size span = Size::max(forwards ? stop - start : start - stop, 0);
  const Size step = forwards ? Size(slice.step) : -Size(slice.step);
  return {Size::max(start, 0), step.is(1) ? span : (span + (step - 1)) / step};
}

class Selection {
 public:
  Selection(const Tensor& tensor, std::span<const Index> indices) : tensor_(tensor) {
    int64_t used = 0;
    for (const Index& index : indices) used += axes_used(index);
    if (used > tensor.dim()) {
      fail<IndexError>("index", "too many indices: got ", used, " for a tensor of shape ",
                       tensor.shape());
    }
    window_.start.resize(tensor.dim(), 0);
    int64_t spare = tensor.dim() - used;
    for (const Index& index : indices) {
      if (index.kind == Kind::kEllipsis) {
        keep_axes(std::exchange(spare, 0));
      } else {
        add(index);
      }
    }
    keep_axes(spare);
    check_shape(window_.shape, "index");
  }

  Tensor read() const {
    const Tensor viewed = view();
    if (picks_.empty()) return viewed;
    const auto is_plain_position = [](const Pick& pick) {
      return pick.is_position() && pick.value.is_plain();
    };
    if (std::all_of(picks_.begin(), picks_.end(), is_plain_position)) return select_from(viewed);
    if (picks_.size() == 1 && picks_[0].is_mask && viewed.is_contiguous())
      return read_through_mask(value_of(viewed));
    const Loop loop = plan();
    const Value gathered =
        prim::gather(loop.arrange(value_of(viewed)), loop.indices, loop.axes, loop.flags);
    return wrap(prim::reshape(gathered, loop.result));
  }

  void write(const Operand& source, bool accumulate) const {
    const Tensor viewed = view();
    if (source.is_scalar() && !source.scalar().fits(viewed.dtype())) {
      fail("index_put_", "the value ", source.scalar(), " cannot be converted to ", viewed.dtype(),
           " without overflow");
    }
    const Value value = value_of(as_tensor(source, viewed.dtype(), viewed.device()));
    if (picks_.empty()) {
      const Value whole = fit(value, viewed.shape());
      if (accumulate) binary_in_place(Op::kAdd, viewed, wrap(whole), "index_put_");
      if (!accumulate) assign(viewed, whole, "index_put_");
    } else if (picks_.size() == 1 && picks_[0].is_mask && !accumulate &&
               is_same_for_each_pick(value)) {
      write_through_mask(viewed, value);
    } else {
      const Loop loop = plan();
      const Value placed = prim::reshape(fit(value, loop.result), loop.shape);
      const Combine combine = accumulate ? Combine::kSum : Combine::kAssign;
      const auto update = [&](const Value& whole) {
        return loop.restore(prim::scatter(loop.arrange(whole), placed, loop.indices, loop.axes,
                                          combine, loop.flags));
      };
      const Value* newest = &placed;
      for (const Value& index : loop.indices)
        newest = index.level() > newest->level() ? &index : newest;
      modify(viewed, *newest, update, "index_put_");
    }
  }

 private:
  // A tensor index, on the view's axes from `axis` on.
  struct Pick {
    int64_t axis;
    Value value;
    bool is_mask;

    /// A 0-d integer whose value is not at hand.
    bool is_position() const { return value.rank() == 0; }
  };

  // How the view, the indices and the result line up with the loop of a gather or a scatter.
  struct Loop {
    Value arrange(const Value& view) const {
      return prim::reshape(prim::permute(view, order), padded);
    }
    Value restore(const Value& arranged) const {
      return prim::permute(prim::reshape(arranged, permuted), inverse_permutation(order));
    }

    Ints order, axes;
    Shape permuted, padded, shape, result;
    Values indices;
    int flags = prim::kWrapNegative;
  };

  void keep_axes(int64_t count) {
    for (; count > 0; --count, ++axis_) window_.add_axis(tensor_.shape()[axis_], axis_);
  }

  void add(const Index& index) {
    const int64_t next = window_.shape.ssize();
    if (index.kind == Kind::kPosition || acts_as_position(index)) {
      const Size position =
          index.kind == Kind::kPosition ? index.position : index.tensor.item<int64_t>();
      window_.start[axis_] = checked_position(position, tensor_.shape()[axis_], axis_);
      ++axis_;
    } else if (index.kind == Kind::kSlice) {
      Run run = slice_run(index.slice, tensor_.shape()[axis_]);
      const int64_t step = run.length.upper() > 1 ? index.slice.step : 1;
      window_.start[axis_] = std::move(run.start);
      window_.add_axis(std::move(run.length), axis_++, step);
    } else if (index.kind == Kind::kNewAxis) {
      window_.shape.push_back(1);
    } else if (index.kind == Kind::kBool) {
      window_.shape.push_back(1);
      picks_.push_back({next, prim::full({{index.position}, int64, tensor_.device()}, 0), false});
    } else if (is_mask(index)) {
      add_mask(prim::convert(value_of(index.tensor.to(tensor_.device())), bool_));
    } else {
      if (!is_integral(index.tensor.dtype())) {
        fail<IndexError>("index", "tensors used as indices must hold integers or bools, got ",
                         index.tensor.dtype());
      }
      picks_.push_back({next, value_of(index.tensor.to(int64).to(tensor_.device())), false});
      keep_axes(1);
    }
  }

  void add_mask(const Value& mask) {
    picks_.push_back(
        {window_.shape.ssize(), mask.rank() == 0 ? prim::unsqueeze(mask, 0) : mask, true});
    if (mask.rank() == 0) window_.shape.push_back(1);
    if (!require_equal(mask.shape(), tensor_.shape().sub(axis_, axis_ + mask.rank()), "index")) {
      fail<IndexError>("index", "a mask of shape ", mask.shape(), " does not match the shape ",
                       tensor_.shape(), " from dimension ", axis_, " on");
    }
    keep_axes(mask.rank());
  }

  Tensor view() const { return make_view(tensor_, prim::kSlice, window_); }

  // A view, as it would be if the positions could be read.
  Tensor select_from(const Tensor& viewed) const {
    Ints axes;
    Values positions;
    for (const Pick& pick : picks_) {
      axes.push_back(pick.axis);
      positions.push_back(pick.value);
    }
    return make_view(viewed, prim::kGather, select_attrs(std::move(axes), positions));
  }

  // The indices' axes go where the picks are, if no axis stays between those, and otherwise first.
  // Positions take no part in this, as integers take none.
  int64_t place_of_indices() const {
    std::optional<int64_t> place;
    int64_t removed = 0;
    for (const Pick& pick : picks_) {
      const int64_t kept_before = pick.axis - removed;
      removed += pick.is_mask ? pick.value.rank() : 1;
      if (pick.is_position()) continue;
      if (place && *place != kept_before) return 0;
      place = kept_before;
    }
    return place.value_or(0);
  }

  // With the mask's axes merged into one, its positions need not become coordinates.
  Tensor read_through_mask(const Value& view) const {
    const Pick& pick = picks_[0];
    return fused(pick.value, [&] {
      Shape merged = view.shape().sub(0, pick.axis);
      merged.push_back(pick.value.numel());
      merged.append(view.shape().sub(pick.axis + pick.value.rank()));
      const Value positions = prim::true_positions(pick.value);
      Shape lying(merged.size(), 1);
      lying[pick.axis] = positions.size(0);
      return wrap(prim::take_along(prim::reshape(view, merged), prim::reshape(positions, lying),
                                   pick.axis, prim::kUniqueIndices));
    });
  }

  Loop plan() const {
    Ints picked;
    Loop loop;
    for (const Pick& pick : picks_) {
      picked.append(range(pick.axis, pick.axis + (pick.is_mask ? pick.value.rank() : 1)));
      loop.indices.append(pick.is_mask ? coordinates(pick.value) : Values{pick.value});
    }
    if (picks_.size() == 1 && picks_[0].is_mask) loop.flags |= prim::kUniqueIndices;
    const Shape common = common_shape(loop.indices);

    const int64_t count = picked.ssize();
    const int64_t at = place_of_indices();
    for (int64_t axis = 0; axis < window_.shape.ssize(); ++axis) {
      if (!picked.contains(axis)) loop.order.push_back(axis);
    }
    for (int64_t i = 0; i < count; ++i) loop.order.insert_at(at + i, picked[i]);
    for (const int64_t axis : loop.order) loop.permuted.push_back(window_.shape[axis]);
    loop.axes = range(at, at + count);
    loop.padded = loop.permuted;
    for (int64_t i = count; i < common.ssize(); ++i) loop.padded.insert_at(at + count, 1);
    loop.result = loop.permuted.sub(0, at);
    loop.result.append(common);
    loop.result.append(loop.permuted.sub(at + count));
    loop.shape = loop.result;
    for (int64_t i = common.ssize(); i < count; ++i) loop.shape.insert_at(at + common.ssize(), 1);
    for (Value& index : loop.indices) {
      Shape aligned(at + common.ssize() - index.rank(), 1);
      aligned.append(index.shape());
      aligned.resize(loop.padded.size(), 1);
      index = prim::reshape(index, std::move(aligned));
    }
    return loop;
  }

  static Shape common_shape(const Values& indices) {
    Shape common;
    try {
      for (const Value& index : indices) common = broadcast_shapes(common, index.shape(), "index");
    } catch (const Error& error) {
      fail<IndexError>("index", "among the index tensors, ", error.reason());
    }
    return common;
  }

  static Values coordinates(const Value& mask) {
    Values result(mask.rank(), Value());
    result[0] = prim::true_positions(mask);
    for (int64_t axis = mask.rank() - 1; axis > 0; --axis) {
      const Value size = prim::size_value(Size::max(mask.size(axis), 1), int64, mask.device());
      const Value outer = result[0] / size;
      result[axis] = result[0] - outer * size;
      result[0] = outer;
    }
    return result;
  }

  static Value fit(const Value& value, const Shape& shape) {
    Shape trimmed = value.shape();
    while (trimmed.size() > shape.size() && trimmed[0].is(1)) trimmed.erase_at(0);
    if (!is_expandable_to(trimmed, shape, "index_put_")) {
      fail("index_put_", "a value of shape ", value.shape(),
           " cannot be broadcast to the indexed shape ", shape);
    }
    return prim::broadcast(prim::reshape(value, std::move(trimmed)), shape);
  }

  int64_t axes_after_mask() const {
    return window_.shape.ssize() - picks_[0].axis - picks_[0].value.rank();
  }

  bool is_same_for_each_pick(const Value& value) const {
    return value.rank() <= axes_after_mask() || value.numel().is(1);
  }

  // No size depends on the data, so this works under vmap and in one compiled program.
  void write_through_mask(const Tensor& viewed, const Value& value) const {
    Shape aligned = picks_[0].value.shape();
    aligned.resize(aligned.size() + axes_after_mask(), 1);
    const Value mask = prim::reshape(picks_[0].value, std::move(aligned));
    assign(viewed, prim::where(mask, fit(value, viewed.shape()), value_of(viewed)), "index_put_");
  }

  const Tensor& tensor_;
  prim::Window window_;
  std::vector<Pick> picks_;
  int64_t axis_ = 0;
};

}  // namespace

Tensor Tensor::index(const std::vector<Index>& indices) const {
  const OperatorName name("index");
  return Selection(*this, indices).read();
}

Tensor Tensor::operator[](const Index& index) const {
  const OperatorName name("index");
  return Selection(*this, {&index, 1}).read();
}

Tensor Tensor::operator[](int64_t position) const { return (*this)[Index(position)]; }

const Tensor& Tensor::index_put_(const std::vector<Index>& indices, const Operand& source,
                                 bool accumulate) const {
  const OperatorName name("index_put_");
  Selection(*this, indices).write(source, accumulate);
  return *this;
}

}  // namespace taper
