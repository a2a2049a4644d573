// Queue collects primitives, whose outputs have no data yet. To run them it cuts them into chains:
// neighbours with one loop shape, which become a region of the kind that the compiler makes.
#include "transforms/fusion.h"

#include <algorithm>
#include <exception>
#include <memory>

#include "core/thread_state.h"
#include "dispatch/bools.h"
#include "dispatch/deferral.h"
#include "loop_ir/cache.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/reduce.h"
#include "transforms/call.h"

namespace taper::detail {
namespace {

constexpr std::size_t kMaxQueueLength = 128;

std::optional<Op> map_of(const Primitive& primitive) {
  return &primitive == &prim::kCopy ? Op::kConvert : prim::op_of(primitive);
}

std::optional<Combine> reduction_of(const Primitive& primitive) {
  if (&primitive == &prim::kSum) return Combine::kSum;
  if (&primitive == &prim::kMax) return Combine::kMax;
  return &primitive == &prim::kMin ? std::optional(Combine::kMin) : std::nullopt;
}

struct Deferred {
  bool writes() const { return primitive == &prim::kWrite; }
  /// A value with the loop's shape.
  const Value& loop() const { return map_of(*primitive) ? out : inputs[0]; }

  const Primitive* primitive;
  Attrs attrs;
  Values inputs;
  /// Undefined for a write.
  Value out;
};

void allocate(const Value& out) {
  out.storage()->allocate_on_host(out.storage()->nbytes.concrete());
}

void run_alone(const Deferred& work, const Value& out) {
  if (!work.writes() && out.numel().is(0)) return;
  const LongWork long_work(work.loop().numel() >= Fusion::kMinElements);
  backend_for(Device()).run({work.inputs, work.attrs, {&out, out ? 1U : 0U}, work.primitive});
}

// A region before its windows are spelled out, which is cheap to make and to look up.
class Recipe {
 public:
  explicit Recipe(Ints shape) : shape_(std::move(shape)) {}

  /// Strides follow the loop's axes, and are zero where the buffer does not vary.
  int add_buffer(DType dtype, Ints strides) {
    buffers_.push_back({dtype, std::move(strides)});
    return static_cast<int>(buffers_.size()) - 1;
  }
  DType dtype(int buffer) const { return buffers_[buffer].dtype; }
  const Ints& strides(int buffer) const { return buffers_[buffer].strides; }
  /// Puts a buffer in the memory of a value that has data.
  void place(int buffer, const Value& value, Ints strides) {
    buffers_[buffer].place = static_cast<int>(places_.size());
    buffers_[buffer].strides = std::move(strides);
    places_.push_back(
        {value.storage().get(), value.layout().offset.concrete() * itemsize(value.dtype())});
    held_.push_back(value);
  }
  void add_step(Op op, Combine combine, Ints operands) {
    steps_.push_back({op, combine, std::move(operands)});
  }

  void run() const {
    const Ref<CompiledRegion> region = compiled();
    const LongWork long_work;
    region->run(places_.data());
  }

 private:
  struct Buffer {
    DType dtype;
    Ints strides;
    int place = -1;
  };
  // kAssign stands for a map. The output comes first.
  struct Step {
    Op op;
    Combine combine;
    Ints operands;
  };

  Ref<CompiledRegion> compiled() const {
    std::vector<int64_t> key{shape_.ssize(), std::ssize(buffers_)};
    key.reserve(256);
    key.insert(key.end(), shape_.begin(), shape_.end());
    for (const Buffer& buffer : buffers_) {
      key.insert(key.end(), {static_cast<int>(buffer.dtype), buffer.place});
      key.insert(key.end(), buffer.strides.begin(), buffer.strides.end());
    }
    for (const Step& step : steps_) {
      key.insert(key.end(), {static_cast<int>(step.op), static_cast<int>(step.combine)});
      key.insert(key.end(), step.operands.begin(), step.operands.end());
    }
    return cached_region(nullptr, std::move(key), [this] { return region(); });
  }

  Region region() const {
    Region region{.axes = shape_};
    std::vector<View> views;
    for (const Buffer& buffer : buffers_) {
      View& view =
          views.emplace_back(View{static_cast<int>(views.size()), shape_, Ints(shape_.size(), 0)});
      Ints stored(shape_.size(), 1);
      for (int32_t axis = 0; axis < shape_.ssize(); ++axis) {
        if (buffer.strides[axis] == 0) continue;
        stored[axis] = shape_[axis];
        view.terms.push_back({axis, axis, 1});
      }
      region.buffers.push_back({buffer.dtype, stored, buffer.strides, buffer.place});
    }
    for (const Step& step : steps_) {
      Statement statement{.op = step.op, .out = views[step.operands[0]]};
      if (step.combine != Combine::kAssign) {
        statement.kind = Statement::Kind::kReduce;
        statement.combine = step.combine;
      }
      statement.region_axes = range(0, shape_.ssize());
      for (const int64_t id : step.operands.sub(1)) statement.arguments.push_back(views[id]);
      region.statements.push_back(std::move(statement));
    }
    return region;
  }

  Ints shape_;
  std::vector<Buffer> buffers_;
  std::vector<Step> steps_;
  std::vector<Place> places_;
  Values held_;
};

// The longest run of primitives, from the first on, that can share their tiles.
class Chain {
 public:
  explicit Chain(std::span<Deferred> queue)
      : layout_(queue[0].loop().layout()), recipe_(concrete(layout_.shape)) {
    if (!map_of(*queue[0].primitive) || numel(layout_.shape) < Fusion::kMinElements) return;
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
      recipe_.place(results_[i], out, recipe_.strides(results_[i]));
    }
    if (target) {
      // Only the last step may overwrite what the others read.
      const bool is_free = source + 1 == results_.size() && !links_[source].out.has_data();
      recipe_.place(is_free ? results_[source] : converted(results_[source], target.dtype()),
                    target, strides_of(target));
    }
    recipe_.run();
  }

 private:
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
           (length >= 256 || results <= 1 << 12 || next.attrs.ints == Ints{inner_});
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
    const int buffer = recipe_.add_buffer(value.dtype(), {});
    recipe_.place(buffer, value, strides_of(value));
    return buffer;
  }

  int add_local(DType dtype) { return recipe_.add_buffer(dtype, strides_of(links_[0].out)); }

  int converted(int buffer, DType dtype) {
    const int result = add_local(dtype);
    recipe_.add_step(Op::kConvert, Combine::kAssign, {result, buffer});
    return result;
  }

  int add(const Deferred& link) {
    const DType dtype = link.out.dtype();
    if (const std::optional<Combine> combine = reduction_of(*link.primitive)) {
      Ints strides(layout_.shape.size(), 0);
      for (int64_t axis = strides.ssize() - 1, dense = 1; axis >= 0; --axis) {
        const int64_t size = link.attrs.ints.contains(axis) ? 1 : layout_.shape[axis].concrete();
        if (size > 1) strides[axis] = std::exchange(dense, dense * size);
      }
      const int result = recipe_.add_buffer(dtype, std::move(strides));
      recipe_.add_step(Op::kConvert, *combine, {result, buffer_of(link.inputs[0])});
      return result;
    }
    const Op op = map_of(*link.primitive).value_or(Op::kConvert);
    Ints operands{0};
    for (const Value& input : link.inputs) {
      const int buffer = buffer_of(input);
      operands.push_back(op != Op::kConvert && is_half(input.dtype()) ? converted(buffer, float32)
                                                                      : buffer);
    }
    const int result = add_local(op == Op::kConvert ? dtype : compute_dtype(dtype));
    operands[0] = result;
    recipe_.add_step(op, Combine::kAssign, std::move(operands));
    return recipe_.dtype(result) == dtype ? result : converted(result, dtype);
  }

  const Layout& layout_;
  int64_t inner_ = 0;
  std::span<Deferred> links_;
  Recipe recipe_;
  /// The buffer of each link.
  std::vector<int> results_;
};

bool is_view(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  const auto is_symbolic = [](const Size& size) { return size.is_symbolic(); };
  if (primitive.has_effect() || std::any_of(attrs.sizes.begin(), attrs.sizes.end(), is_symbolic))
    return false;
  OutputSpecs specs;
  primitive.infer(inputs, attrs, specs);
  return specs.size() == 1 && specs.alias(0) >= 0;
}

}  // namespace

class Fusion::Queue final : public Mode {
 public:
  bool keeps_calls() const override { return true; }

  Value read(const Value& value) override {
    flush();
    return Mode::read(value);
  }

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    if (work_.size() == kMaxQueueLength || (!work_.empty() && work_.back().writes())) flush();
    if (&primitive == &prim::kWrite) prepare_for_write(inputs[0]);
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
        (is_map || (waits && (reduction_of(primitive) || &primitive == &prim::kWrite)))) {
      Values outputs = execute_without_data(primitive, inputs, attrs);
      if (waits || outputs[0].numel() >= kMinElements) {
        work_.push_back({&primitive, attrs, Values(inputs.begin(), inputs.end()),
                         outputs.empty() ? Value() : outputs[0]});
        return outputs;
      }
    } else if (can_defer && waits && is_view(primitive, inputs, attrs)) {
      return execute_without_data(primitive, inputs, attrs);
    }
    if (waits || primitive.has_effect() || primitive.updates_first_input()) flush();
    return execute(primitive, inputs, attrs);
  }

  void flush() {
    std::vector<Deferred> work = std::exchange(work_, {});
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

  const int exceptions_at_start = std::uncaught_exceptions();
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

void Fusion::begin(const Value& like) {
  ThreadState& state = thread_state();
  // Hooks on saved values are the user's code, which must find elements in what it is given.
  if (is_watched() || state.saved_value_hooks || !like.device().is_cpu() || !like.has_data())
    return;
  state.mode = queue_ = new Queue;
}

bool Fusion::is_in_force() { return dynamic_cast<Queue*>(thread_state().mode) != nullptr; }

Fusion::Pause::Pause(bool applies)
    : queue_(applies ? dynamic_cast<Queue*>(thread_state().mode) : nullptr) {
  if (!queue_) return;
  {
    const ScopedValue unwatched(thread_state().mode, nullptr);
    queue_->flush();
  }
  thread_state().mode = nullptr;
}

Fusion::Pause::~Pause() {
  if (queue_) thread_state().mode = queue_;
}

void Fusion::end() {
  const std::unique_ptr<Queue> queue(queue_);
  thread_state().mode = queue->replaced;
  if (std::uncaught_exceptions() == queue->exceptions_at_start) queue->flush();
}

}  // namespace taper::detail
