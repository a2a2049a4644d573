// A fused region as one elementwise kernel, in which local buffers are variables. If it ends in
// reductions, each of them is a kernel that computes what it combines, and the first also stores
// the elementwise results. A region with more operands than a kernel can take is cut up, and what
// passes between its loops gets memory.
#include <algorithm>

#include "backends/gpu/codegen/kernels.h"
#include "backends/gpu/codegen/launchers.h"

namespace taper::detail::codegen {
namespace {

constexpr std::size_t kMaxOperands = kArgumentBytes / 8 - 8;

// A view of a buffer, along the axes of a kernel's loop.
struct Access {
  int buffer;
  int64_t offset;
  Ints strides;
  bool operator==(const Access&) const = default;
};

// Where a statement finds an argument: among the kernel's inputs, or the earlier statements.
struct Slot {
  bool is_input;
  std::size_t index;
};

struct Assignment {
  Op op;
  Access out;
  std::vector<Slot> arguments;
  /// Set for a reduction, whose step only passes its argument on.
  std::optional<Combine> combine;
};

// The work of one launch. The numbers are positions in the loop's lists.
struct Slice {
  /// The one that varies most comes first.
  std::vector<std::size_t> inputs;
  std::vector<std::size_t> steps;
  /// The steps whose results are stored, and last the reduction if there is one.
  std::vector<std::size_t> results;
};

struct Loop {
  Ints shape;
  std::vector<Access> inputs;
  std::vector<Assignment> steps;
  std::vector<Slice> slices;
};

// What it takes to compute these results.
Slice slice_for(const Loop& loop, std::vector<std::size_t> results) {
  std::vector<bool> needs_input(loop.inputs.size());
  std::vector<bool> needs_step(loop.steps.size());
  for (const std::size_t i : results) needs_step[i] = true;
  for (std::size_t i = loop.steps.size(); i-- > 0;) {
    for (const Slot& slot : loop.steps[i].arguments) {
      if (needs_step[i]) (slot.is_input ? needs_input : needs_step)[slot.index] = true;
    }
  }
  const auto positions = [](const std::vector<bool>& flags) {
    std::vector<std::size_t> found;
    for (std::size_t i = 0; i < flags.size(); ++i) {
      if (flags[i]) found.push_back(i);
    }
    return found;
  };
  Slice slice{positions(needs_input), positions(needs_step), std::move(results)};
  const auto repeats = [&](std::size_t i) {
    return std::count(loop.inputs[i].strides.begin(), loop.inputs[i].strides.end(), 0);
  };
  if (loop.steps[slice.results.back()].combine) {
    std::stable_sort(slice.inputs.begin(), slice.inputs.end(),
                     [&](std::size_t a, std::size_t b) { return repeats(a) < repeats(b); });
  }
  return slice;
}

// The values all have the loop's shape. The output does not vary along the axes that it combines.
void reduce_into(Queue& queue, const Value& out, const Summand& summand, Combine how) {
  Values all(summand.inputs.begin(), summand.inputs.end());
  all.append(summand.byproducts);
  all.push_back(out);
  Nest outer(all.size());
  Nest inner(all.size() - 1);
  for (const int64_t axis : stride_order(out.shape(), all[0].strides())) {
    Ints strides = strides_along(all, axis, out.rank());
    Nest& nest = strides.back() == 0 ? inner : outer;
    strides.resize(nest.operands());
    nest.add(out.size(axis).concrete(), std::move(strides));
  }
  reduce(queue, out, summand, outer, inner, how);
}

class GeneratedRegion final : public CompiledRegion {
 public:
  GeneratedRegion(Queue& queue, const Region& region)
      : queue_(queue), buffers_(region.buffers), passed_on_(buffers_.size()) {
    const bool is_aligned =
        std::all_of(region.statements.begin(), region.statements.end(), runs_along_region);
    for (Region::Buffer& buffer : buffers_) {
      if (is_local(buffer)) buffer.strides = concrete(contiguous_strides(to_shape(buffer.shape)));
    }
    for (const Statement& statement : region.statements) {
      if (loops_.empty() || !is_aligned || is_full(loops_.back()))
        loops_.push_back({is_aligned ? region.axes : statement.out.shape});
      add(statement, is_aligned ? statement.region_axes : range(0, statement.out.shape.ssize()));
    }
    for (Loop& loop : loops_) cut_into_slices(loop);
  }

  void run(const Place* places) const override {
    Values locals;
    for (std::size_t i = 0; i < buffers_.size(); ++i)
      locals.push_back(passed_on_[i] ? queue_.temporary(buffers_[i].shape, buffers_[i].dtype)
                                     : buffers_[i].constant);
    for (const Loop& loop : loops_) {
      for (const Slice& slice : loop.slices) launch(loop, slice, places, locals);
    }
  }

  std::string describe() const override {
    std::size_t steps = 0;
    std::size_t kernels = 0;
    for (const Loop& loop : loops_) {
      steps += loop.steps.size();
      kernels += loop.slices.size();
    }
    return text("generated ", loops_[0].shape, ": ", steps, " operations in ", kernels,
                kernels == 1 ? " kernel" : " kernels");
  }

 private:
  static bool is_local(const Region::Buffer& buffer) {
    return buffer.place < 0 && !buffer.constant;
  }
  static bool runs_along_region(const Statement& statement) {
    for (std::size_t axis = 0; axis < statement.out.shape.size(); ++axis) {
      if (statement.out.shape[axis] != 1 &&
          (axis >= statement.region_axes.size() || statement.region_axes[axis] < 0))
        return false;
    }
    return true;
  }
  // Any step may turn out to be an output.
  static bool is_full(const Loop& loop) {
    return loop.inputs.size() + loop.steps.size() + 4 > kMaxOperands;
  }

  Access access_of(const View& view, const Ints& loop_axes) const {
    const Ints& strides = buffers_[view.buffer].strides;
    const Ints own = view.strides(strides);
    Access access{view.buffer, view.offset(strides), Ints(loops_.back().shape.size(), 0)};
    for (std::size_t axis = 0; axis < own.size(); ++axis) {
      if (view.shape[axis] != 1) access.strides[loop_axes[axis]] += own[axis];
    }
    return access;
  }

  void add(const Statement& statement, const Ints& loop_axes) {
    if (statement.kind == Statement::Kind::kContract)
      fail("compile", "this device does not fuse products");
    Loop& loop = loops_.back();
    Assignment step{statement.op, access_of(statement.out, loop_axes), {}, {}};
    if (statement.kind == Statement::Kind::kReduce) step.combine = statement.combine;
    for (const View& view : statement.arguments) {
      const Access access = access_of(view, loop_axes);
      const auto made =
          std::find_if(loop.steps.begin(), loop.steps.end(),
                       [&](const Assignment& earlier) { return earlier.out == access; });
      if (made != loop.steps.end()) {
        step.arguments.push_back({false, static_cast<std::size_t>(made - loop.steps.begin())});
        continue;
      }
      if (is_local(buffers_[view.buffer])) passed_on_[view.buffer] = true;
      const auto index = static_cast<std::size_t>(
          std::find(loop.inputs.begin(), loop.inputs.end(), access) - loop.inputs.begin());
      if (index == loop.inputs.size()) loop.inputs.push_back(access);
      step.arguments.push_back({true, index});
    }
    loop.steps.push_back(std::move(step));
  }

  void cut_into_slices(Loop& loop) const {
    std::vector<std::size_t> results;
    for (std::size_t i = 0; i < loop.steps.size(); ++i) {
      const int buffer = loop.steps[i].out.buffer;
      if (!loop.steps[i].combine && (!is_local(buffers_[buffer]) || passed_on_[buffer]))
        results.push_back(i);
    }
    for (std::size_t i = 0; i < loop.steps.size(); ++i) {
      if (!loop.steps[i].combine) continue;
      results.push_back(i);
      loop.slices.push_back(slice_for(loop, std::exchange(results, {})));
    }
    if (!results.empty()) loop.slices.push_back(slice_for(loop, std::move(results)));
  }

  Value locate(const Access& access, const Ints& shape, const Place* places,
               const Values& locals) const {
    const Region::Buffer& buffer = buffers_[access.buffer];
    Layout layout{
        {to_shape(shape), buffer.dtype, buffer.device}, to_shape(access.strides), access.offset};
    if (const Value& own = locals[access.buffer]) {
      layout.offset += own.layout().offset;
      layout.device = own.device();
      return {std::move(layout), own.storage()};
    }
    const Place& place = places[buffer.place];
    layout.offset += (place.offset + buffer.offset) / itemsize(buffer.dtype);
    return {std::move(layout), Ref<Storage>::share(place.storage)};
  }

  void launch(const Loop& loop, const Slice& slice, const Place* places,
              const Values& locals) const {
    Values inputs;
    Values outputs;
    for (const std::size_t i : slice.inputs)
      inputs.push_back(locate(loop.inputs[i], loop.shape, places, locals));
    for (const std::size_t i : slice.results)
      outputs.push_back(locate(loop.steps[i].out, loop.shape, places, locals));
    const MapBody body = [&](Writer& writer, const std::vector<Term>& in) {
      return write(loop, slice, writer, in);
    };
    const std::optional<Combine>& how = loop.steps[slice.results.back()].combine;
    if (!how) return map(queue_, outputs, inputs, body);
    reduce_into(queue_, outputs.back(), {inputs, body, Inputs(outputs).first(outputs.size() - 1)},
                *how);
  }

  std::vector<Term> write(const Loop& loop, const Slice& slice, Writer& writer,
                          const std::vector<Term>& loaded) const {
    std::vector<Term> inputs(loop.inputs.size());
    for (std::size_t k = 0; k < loaded.size(); ++k) inputs[slice.inputs[k]] = loaded[k];
    std::vector<Term> made(loop.steps.size());
    for (const std::size_t i : slice.steps) {
      const Assignment& step = loop.steps[i];
      std::vector<Term> arguments;
      for (const Slot& slot : step.arguments)
        arguments.push_back((slot.is_input ? inputs : made)[slot.index]);
      made[i] = apply(writer, step.op, std::move(arguments), buffers_[step.out.buffer].dtype);
    }
    std::vector<Term> results;
    for (const std::size_t i : slice.results) results.push_back(made[i]);
    return results;
  }

  Queue& queue_;
  std::vector<Region::Buffer> buffers_;
  /// Whether a local buffer is read by a later kernel than the one that makes it.
  std::vector<bool> passed_on_;
  std::vector<Loop> loops_;
};

}  // namespace

Ref<CompiledRegion> compile_region(Queue& queue, const Region& region) {
  return make_ref<GeneratedRegion>(queue, region);
}

}  // namespace taper::detail::codegen
