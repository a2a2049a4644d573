// FusionQueue collects primitives, whose outputs have no data yet. To run them it cuts them into
// chains: neighbours with one loop shape, which become a region of the kind that the compiler
// makes.
#include "transforms/fusion.h"

#include <algorithm>
#include <memory>

#include "core/thread_state.h"
#include "dispatch/bools.h"
#include "dispatch/deferral.h"
#include "loop_ir/cache.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"
#include "profiler/span.h"
#include "transforms/call.h"

namespace taper::detail {
namespace {

constexpr std::size_t kMaxQueueLength = 128;

std::optional<Op> map_of(const Primitive& primitive) {
  return &primitive == &prim::kCopy ? Op::kConvert : prim::op_of(primitive);
}

struct Deferred {
  bool writes() const { return primitive->writes_first_input(); }
  /// A value with the loop's shape.
  const Value& loop() const { return map_of(*primitive) ? out : inputs[0]; }

  const Primitive* primitive;
  Attrs attrs;
  Values inputs;
  /// Undefined for a write.
  Value out;
};

void allocate(const Value& out) {
  if (is_profiling()) count_work({.bytes = out.storage()->nbytes.concrete()});
  out.storage()->allocate_on_host(out.storage()->nbytes.concrete());
}

void run_alone(const Deferred& work, const Value& out) {
  if (!work.writes() && out.numel().is(0)) return;
  const LongWork long_work(work.loop().numel() >= kMinFusedElements);
  backend_for(Device()).run({work.inputs, work.attrs, {&out, out ? 1U : 0U}, work.primitive});
}

// The longest run of primitives, from the first on, that can share their tiles.
class Chain {
 public:
  explicit Chain(std::span<Deferred> queue)
      : layout_(queue[0].loop().layout()), region_(concrete(layout_.shape)) {
    if (!map_of(*queue[0].primitive) || numel(layout_.shape) < kMinFusedElements) return;
    for (int64_t axis = 0; axis < layout_.shape.ssize(); ++axis) {
      if (layout_.strides[axis].is(1) && !layout_.shape[axis].is(1)) inner_ = axis;
    }
    while (links_.size() < queue.size() && admits(queue[links_.size()]))
      links_ = queue.first(links_.size() + 1);
  }

  std::size_t size() const { return links_.size(); }

  /// Needs at least two links, and drops their inputs.
  void run() {
    Value target;
    std::size_t source = size();
    if (links_.back().writes()) {
      const Values operands = std::exchange(links_.back().inputs, {});
      target = operands[0];
      source = maker_of(operands[1]);
    }
    if (target && size() == 2 && prim::op_of(*links_[0].primitive) && is_exclusive(links_[0].out))
      return run_alone(links_[0], target);
    for (Deferred& link : links_.first(target ? size() - 1 : size())) {
      results_.push_back(add(link));
      link.inputs.clear();
    }
    for (std::size_t i = 0; i < results_.size(); ++i) {
      const Value& out = links_[i].out;
      if (map_of(*links_[i].primitive) && is_exclusive(out)) continue;
      allocate(out);
      place(results_[i], out, region_.buffer(results_[i]).strides);
    }
    if (target) {
      // Only the last step may overwrite what the others read.
      const bool is_free = source + 1 == results_.size() && !links_[source].out.has_data();
      place(is_free ? results_[source] : converted(results_[source], target.dtype()), target,
            strides_of(target));
    }
    const Ref<CompiledRegion> compiled =
        cached_region(nullptr, region_.key(), [&] { return std::move(region_); });
    const LongWork long_work;
    compiled->run(places_.data());
  }

 private:
  // Puts a buffer in the memory of a value that has data.
  void place(int id, const Value& value, Ints strides) {
    region_.buffer(id).place = static_cast<int>(places_.size());
    region_.buffer(id).strides = std::move(strides);
    places_.push_back(
        {value.storage().get(), value.layout().offset.concrete() * itemsize(value.dtype())});
    held_.push_back(value);
  }

  Ints strides_of(const Value& value) const {
    Ints strides(layout_.shape.ssize() - value.rank(), 0);
    for (int64_t axis = 0; axis < value.rank(); ++axis)
      strides.push_back(value.size(axis).is(1) ? 0 : value.strides()[axis].concrete());
    return strides;
  }

  // The number of the link, or size() if there is none.
  std::size_t maker_of(const Value& value) const {
    const auto makes = [&](const Deferred& link) {
      return map_of(*link.primitive) && link.out.is_same_view(value);
    };
    return std::find_if(links_.begin(), links_.end(), makes) - links_.begin();
  }

  // A tile is a run along the inner axis, which would waste the cache lines of a transposed value.
  bool is_transposed(const Value& value) const {
    const Ints strides = strides_of(value);
    return std::abs(strides[inner_]) > 1 && strides.contains(1);
  }

  bool admits(const Deferred& next) const {
    if (!known_equal(next.loop().shape(), layout_.shape)) return false;
    for (const Value& input : next.inputs) {
      if (input.has_data() ? is_transposed(input) : maker_of(input) == size()) return false;
    }
    if (next.writes()) return !next.inputs[1].has_data() && can_overwrite(next.inputs[0]);
    if (const std::optional<Op> op = map_of(*next.primitive)) {
      return strides_of(next.out) == strides_of(links_.empty() ? next.out : links_[0].out) &&
             (op != Op::kNextafter || !is_half(next.out.dtype()));
    }
    // Each thread keeps all the partial results of a reduction that spans tiles.
    const int64_t results = next.out.numel().concrete();
    const int64_t length = numel(layout_.shape).concrete() / results;
    return !next.inputs[0].has_data() && !is_half(next.out.dtype()) &&
           (length >= 256 || results <= 1 << 12 ||
            next.attrs.as<prim::ReduceAttrs>().axes == Ints{inner_});
  }

  bool can_overwrite(const Value& target) const {
    for (const Deferred& link : links_) {
      for (const Value& input : link.inputs) {
        const bool may_alias = input.storage() == target.storage() ||
                               (input.storage()->exported && target.storage()->exported);
        if (may_alias && !input.is_same_view(target)) return false;
      }
    }
    return target.has_data() && !may_overlap_itself(target.shape(), target.strides());
  }

  int buffer_of(const Value& value) {
    if (!value.has_data()) return results_[maker_of(value)];
    const int buffer = region_.add_buffer(value.dtype(), {});
    place(buffer, value, strides_of(value));
    return buffer;
  }

  int add_local(DType dtype) { return region_.add_buffer(dtype, strides_of(links_[0].out)); }

  int converted(int buffer, DType dtype) {
    const int result = add_local(dtype);
    region_.add_map(Op::kConvert, result, {buffer});
    return result;
  }

  int add(const Deferred& link) {
    const DType dtype = link.out.dtype();
    if (const std::optional<Combine> combine = link.primitive->reduction()) {
      Ints strides(layout_.shape.size(), 0);
      for (int64_t axis = strides.ssize() - 1, dense = 1; axis >= 0; --axis) {
        const int64_t size = link.attrs.as<prim::ReduceAttrs>().axes.contains(axis)
                                 ? 1
                                 : layout_.shape[axis].concrete();
        if (size > 1) strides[axis] = std::exchange(dense, dense * size);
      }
      const int result = region_.add_buffer(dtype, std::move(strides));
      region_.add_reduction(*combine, result, buffer_of(link.inputs[0]));
      return result;
    }
    const Op op = map_of(*link.primitive).value_or(Op::kConvert);
    Ints operands;
    for (const Value& input : link.inputs) {
      const int buffer = buffer_of(input);
      operands.push_back(op != Op::kConvert && is_half(input.dtype()) ? converted(buffer, float32)
                                                                      : buffer);
    }
    const int result = add_local(op == Op::kConvert ? dtype : compute_dtype(dtype));
    region_.add_map(op, result, operands);
    return region_.buffer(result).dtype == dtype ? result : converted(result, dtype);
  }

  const Layout& layout_;
  int64_t inner_ = 0;
  std::span<Deferred> links_;
  RegionBuilder region_;
  std::vector<Place> places_;
  Values held_;
  /// The buffer of each link.
  std::vector<int> results_;
};

}  // namespace

class FusionQueue final : public Mode {
 public:
  bool keeps_calls() const override { return true; }

  Value read(const Value& value) override {
    flush();
    return Mode::read(value);
  }

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    if (work_.size() == kMaxQueueLength || (!work_.empty() && work_.back().writes())) flush();
    if (primitive.writes_first_input()) prepare_for_write(inputs[0]);
    const Callable* callable = callable_of(primitive, attrs);
    if (callable && !callable->kernel()) {
      const ScopedValue here(thread_state().mode, this);
      return callable->body(inputs);
    }
    bool waits = false;
    bool can_defer = !callable;
    for (const Value& input : inputs) {
      const bool is_pending = !input.has_data() && owes(input);
      waits = waits || is_pending;
      can_defer = can_defer && input.device().is_cpu() && (is_pending || input.has_data()) &&
                  !may_hold_any_byte(input);
    }
    const bool is_map = map_of(primitive).has_value();
    if (can_defer &&
        (is_map || (waits && (primitive.reduction() || primitive.writes_first_input())))) {
      Values outputs = execute_without_data(primitive, inputs, attrs);
      if (waits || outputs[0].numel() >= kMinFusedElements) {
        work_.push_back({&primitive, attrs, Values(inputs.begin(), inputs.end()),
                         outputs.empty() ? Value() : outputs[0]});
        return outputs;
      }
    } else if (can_defer && waits && !attrs.is_symbolic() &&
               primitive.is_view_of(inputs[0].layout(), attrs)) {
      return execute_without_data(primitive, inputs, attrs);
    }
    if (waits || primitive.has_effect() || primitive.updates_first_input()) flush();
    return execute(primitive, inputs, attrs);
  }

  void flush() {
    std::vector<Deferred> work = std::exchange(work_, {});
    Span span;
    if (is_profiling() && !work.empty()) {
      span.open_kernel("fused", {});
      for (const Deferred& each : work)
        count_work({.flops = flops_of(*each.primitive, each.inputs, each.attrs, {&each.out, 1})});
    }
    for (std::span<Deferred> rest = work; !rest.empty();) {
      Chain chain(rest);
      if (chain.size() > 1) {
        chain.run();
      } else {
        if (rest[0].out) allocate(rest[0].out);
        run_alone(rest[0], rest[0].out);
      }
      const std::size_t done = std::max<std::size_t>(chain.size(), 1);
      std::fill_n(rest.begin(), done, Deferred());
      rest = rest.subspan(done);
    }
  }

  /// Null, or the mode of a deferred call, which the queue goes round.
  Mode* const replaced = thread_state().mode;

 private:
  bool owes(const Value& value) const {
    return std::any_of(work_.rbegin(), work_.rend(), [&](const Deferred& each) {
      return each.out && each.out.storage() == value.storage();
    });
  }

  std::vector<Deferred> work_;
};

bool can_start_fusion(const Value& like) {
  if (!like) return false;
  const Value& plain = like.innermost();
  // Hooks on saved values are the user's code, which must find elements in what it is given.
  return plain.numel().lower() >= kMinFusedElements && !is_watched() &&
         !thread_state().saved_value_hooks && plain.device().is_cpu() && plain.has_data();
}

void FusionScope::begin(const Value& like) {
  if (can_start_fusion(like)) thread_state().mode = queue_ = new FusionQueue;
}

void FusionScope::end(bool runs) {
  const std::unique_ptr<FusionQueue> queue(std::exchange(queue_, nullptr));
  thread_state().mode = queue->replaced;
  if (runs) queue->flush();
}

bool is_fusing() { return dynamic_cast<FusionQueue*>(thread_state().mode) != nullptr; }

FusionPause::FusionPause(bool applies)
    : queue_(applies ? dynamic_cast<FusionQueue*>(thread_state().mode) : nullptr) {
  if (!queue_) return;
  {
    const ScopedValue unwatched(thread_state().mode, nullptr);
    queue_->flush();
  }
  thread_state().mode = nullptr;
}

FusionPause::~FusionPause() {
  if (queue_) thread_state().mode = queue_;
}

}  // namespace taper::detail
