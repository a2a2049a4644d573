// A fused region as one elementwise kernel, in which local buffers are variables. If it has more
// operands than a kernel can take, it becomes several, and what passes between them gets memory.
#include <algorithm>

#include "backends/codegen/kernels.h"
#include "backends/codegen/launchers.h"

namespace taper::detail::codegen {
namespace {

constexpr std::size_t kMostOperands = kArgumentBytes / 8 - 8;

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

struct Step {
  Op op;
  Access out;
  std::vector<Slot> arguments;
};

struct Loop {
  Ints shape;
  std::vector<Access> inputs;
  std::vector<Step> steps;
  /// The steps whose results are stored.
  std::vector<std::size_t> outputs;
};

class Region final : public CompiledRegion {
 public:
  Region(Queue& queue, const FusedRegion& region)
      : queue_(queue), buffers_(region.buffers), passed_on_(buffers_.size()) {
    const bool is_aligned =
        std::all_of(region.statements.begin(), region.statements.end(), runs_along_region);
    for (FusedRegion::Buffer& buffer : buffers_) {
      if (is_local(buffer)) buffer.strides = concrete(contiguous_strides(to_shape(buffer.shape)));
    }
    for (const Statement& statement : region.statements) {
      if (loops_.empty() || !is_aligned || is_full(loops_.back()))
        loops_.push_back({is_aligned ? region.axes : statement.out.shape});
      add(statement, is_aligned ? statement.region_axes : range(0, statement.out.shape.ssize()));
    }
    for (Loop& loop : loops_) {
      for (std::size_t i = 0; i < loop.steps.size(); ++i) {
        const int buffer = loop.steps[i].out.buffer;
        if (!is_local(buffers_[buffer]) || passed_on_[buffer]) loop.outputs.push_back(i);
      }
    }
  }

  void run(const Place* places) const override {
    Values locals;
    for (std::size_t i = 0; i < buffers_.size(); ++i)
      locals.push_back(passed_on_[i] ? queue_.temporary(buffers_[i].shape, buffers_[i].dtype)
                                     : buffers_[i].constant);
    for (const Loop& loop : loops_) {
      Values inputs;
      Values outputs;
      for (const Access& access : loop.inputs)
        inputs.push_back(locate(access, loop.shape, places, locals));
      for (const std::size_t i : loop.outputs)
        outputs.push_back(locate(loop.steps[i].out, loop.shape, places, locals));
      if (!outputs.empty())
        map(queue_, outputs, inputs,
            [&](Writer& writer, const std::vector<Term>& in) { return write(loop, writer, in); });
    }
  }

  std::string describe() const override {
    std::size_t steps = 0;
    for (const Loop& loop : loops_) steps += loop.steps.size();
    return text("generated ", loops_[0].shape, ": ", steps, " operations in ", loops_.size(),
                loops_.size() == 1 ? " kernel" : " kernels");
  }

 private:
  static bool is_local(const FusedRegion::Buffer& buffer) {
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
    return loop.inputs.size() + loop.steps.size() + 4 > kMostOperands;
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
    if (statement.kind != Statement::Kind::kMap)
      fail("compile", "this device fuses only elementwise operations");
    Loop& loop = loops_.back();
    Step step{statement.op, access_of(statement.out, loop_axes), {}};
    for (const View& view : statement.arguments) {
      const Access access = access_of(view, loop_axes);
      const auto made = std::find_if(loop.steps.begin(), loop.steps.end(),
                                     [&](const Step& earlier) { return earlier.out == access; });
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

  Value locate(const Access& access, const Ints& shape, const Place* places,
               const Values& locals) const {
    const FusedRegion::Buffer& buffer = buffers_[access.buffer];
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

  std::vector<Term> write(const Loop& loop, Writer& writer, const std::vector<Term>& inputs) const {
    std::vector<Term> made;
    for (const Step& step : loop.steps) {
      std::vector<Term> arguments;
      for (const Slot& slot : step.arguments)
        arguments.push_back((slot.is_input ? inputs : made)[slot.index]);
      made.push_back(apply(writer, step.op, std::move(arguments), buffers_[step.out.buffer].dtype));
    }
    std::vector<Term> results;
    for (const std::size_t i : loop.outputs) results.push_back(made[i]);
    return results;
  }

  Queue& queue_;
  std::vector<FusedRegion::Buffer> buffers_;
  /// Whether a local buffer is read by a later kernel than the one that makes it.
  std::vector<bool> passed_on_;
  std::vector<Loop> loops_;
};

}  // namespace

Ref<CompiledRegion> compile_region(Queue& queue, const FusedRegion& region) {
  return make_ref<Region>(queue, region);
}

}  // namespace taper::detail::codegen
