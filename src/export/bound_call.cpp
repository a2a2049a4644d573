// A bound call is a compiled plan whose memory is all there beforehand, with a plan of its own for
// each body of a loop or a branch. Binding rehearses every kernel once in a RealTimeScope, which
// then has each block that the kernel asks for. A kernel that allocates in any other way, or calls
// LAPACK, is decomposed into those that do not.
#include "taper/export/bound_call.h"

#include <algorithm>
#include <cstring>

#include "control/compiled_body.h"
#include "core/real_time.h"
#include "dispatch/deferral.h"
#include "export/decompose/decompose.h"
#include "export/whole_capture.h"
#include "primitives/elementwise.h"
#include "primitives/order.h"
#include "primitives/random.h"
#include "tensor/access.h"
#include "tensor/read_only.h"

namespace taper {

using namespace detail;
using namespace detail::exporting;
using passes::Located;
using passes::place_of;
using passes::Thunk;

namespace {

constexpr const char* kOp = "bind_buffers";

// The others allocate, or have not been shown not to.
bool is_real_time(const Primitive& primitive, Inputs inputs, const Attrs& attrs) {
  // A longer sort asks the system for a random seed.
  if (&primitive == &prim::kArgSort) return inputs[0].size(attrs.as<prim::SortAttrs>().axis) <= 32;
  constexpr std::string_view kNames[] = {
      "full",       "empty",           "iota",          "size_value",     "copy",   "concat",
      "contract",   "check",           "argmax",        "argmin",         "cumsum", "cumprod",
      "recurrence", "cum_arg_extreme", "search_sorted", "true_positions", "random", "special",
      "sample",     "custom_op",       "update_slice"};
  return prim::op_of(primitive) || primitive.may_be_view() || primitive.reduction() ||
         primitive.first_index() || std::ranges::find(kNames, primitive.name()) != std::end(kNames);
}

char* address_of(const Place& place) {
  return static_cast<char*>(place.storage->data) + place.offset;
}

int64_t bytes_of(const Type& type) { return numel(type.shape).concrete() * itemsize(type.dtype); }

class Plan {
 public:
  // The inputs' layouts have no offsets.
  Plan(const Graph& graph, const std::vector<Layout>& inputs)
      : thunks_(build_thunks(specialize(graph, inputs)).value()), places_(thunks_.sources.size()) {
    for (std::size_t i = 0; i < places_.size(); ++i) {
      const passes::Source& source = thunks_.sources[i];
      if (source.input >= 0) {
        inputs_.emplace_back(source.input, i);
        continue;
      }
      if (!source.constant) {
        owned_.push_back(control::allocate({{source.bytes}, uint8}));
        std::memset(owned_.back().bytes(), 0, source.bytes);
      }
      places_[i] = place_of(source.constant ? source.constant : owned_.back());
    }
    for (const Located& output : thunks_.outputs) outputs_.push_back(output.in(places_.data()));
    for (const Thunk& thunk : thunks_.thunks) bodies_.push_back(plan_bodies(thunk));
  }

  // `place` gives the place of an input.
  template <class Where>
  void point_at(const Where& place) {
    for (const auto& [input, source] : inputs_) places_[source] = place(input);
  }

  void run() {
    for (std::size_t i = 0; i < bodies_.size(); ++i) {
      const Thunk& thunk = thunks_.thunks[i];
      if (bodies_[i].empty()) {
        thunk.run(places_.data());
      } else if (thunk.primitive == &control::kCond) {
        run_branch(thunk, bodies_[i]);
      } else {
        run_loop(thunk, bodies_[i][0]);
      }
    }
  }

  // Runs each kernel once, whatever the data would choose.
  void rehearse() {
    for (std::size_t i = 0; i < bodies_.size(); ++i) {
      const Thunk& thunk = thunks_.thunks[i];
      try {
        if (bodies_[i].empty()) thunk.run(places_.data());
      } catch (const Error&) {
        continue;  // The buffers need not hold valid data yet.
      }
      for (Plan& body : bodies_[i]) {
        start(thunk);
        enter(thunk, body, 0);
        body.rehearse();
      }
    }
  }

  /// They are contiguous, and stay where they are.
  const Values& outputs() const { return outputs_; }

 private:
  static const control::ControlAttrs& control_of(const Thunk& thunk) {
    return thunk.attrs.as<control::ControlAttrs>();
  }

  // The state is in the loop's outputs.
  static const Located& operand(const Thunk& thunk, int64_t i) {
    if (thunk.primitive == &control::kCond) return thunk.inputs[i + 1];
    return i < control_of(thunk).carried ? thunk.outputs[i] : thunk.inputs[i];
  }
  static bool is_scanned(const Thunk& thunk, int64_t i) {
    const control::ControlAttrs& attrs = control_of(thunk);
    return i >= attrs.carried && i < attrs.carried + attrs.scanned;
  }

  static std::vector<Plan> plan_bodies(const Thunk& thunk) {
    std::vector<Plan> plans;
    if (!thunk.primitive || !thunk.primitive->higher_order()) return plans;
    for (const control::Body& body : control_of(thunk).bodies) {
      std::vector<Layout> layouts;
      for (int64_t i = 0; i < std::ssize(body.graph().inputs); ++i) {
        Layout& layout = layouts.emplace_back(operand(thunk, i).layout);
        layout.offset = 0;
        if (is_scanned(thunk, i)) layout.shape.erase_at(0), layout.strides.erase_at(0);
      }
      plans.emplace_back(body.graph(), layouts);
    }
    return plans;
  }

  // Of position `step` along the first axis.
  Place place_at(const Located& located, int64_t step = 0) const {
    const Layout& layout = located.layout;
    Place place = places_[located.source];
    place.offset += layout.offset.concrete();
    if (step != 0) place.offset += step * layout.strides[0].concrete() * itemsize(layout.dtype);
    return place;
  }
  template <class T>
  T read(const Located& located) const {
    return *reinterpret_cast<const T*>(address_of(place_at(located)));
  }

  void start(const Thunk& thunk) const {
    for (int64_t i = 0; i < control_of(thunk).carried; ++i)
      control::copy_elements(thunk.inputs[i].in(places_.data()),
                             thunk.outputs[i].in(places_.data()));
  }

  void enter(const Thunk& thunk, Plan& body, int64_t step) const {
    body.point_at(
        [&](int64_t i) { return place_at(operand(thunk, i), is_scanned(thunk, i) ? step : 0); });
  }

  void take_step(const Thunk& thunk, Plan& body, int64_t step) const {
    enter(thunk, body, step);
    body.run();
    for (int64_t j = 0; j < body.outputs_.ssize(); ++j) {
      const Value& result = body.outputs_[j];
      const Place target = place_at(thunk.outputs[j], j < control_of(thunk).carried ? 0 : step);
      std::memcpy(address_of(target), result.bytes(), bytes_of(result.type()));
    }
  }

  void run_branch(const Thunk& thunk, std::vector<Plan>& branches) const {
    const auto index = read<int64_t>(thunk.inputs[0]);
    if (index < 0 || index >= std::ssize(branches))
      fail<IndexError>("switch", "needs an index from 0 to ", branches.size() - 1, ", got ", index);
    take_step(thunk, branches[index], 0);
  }

  void run_loop(const Thunk& thunk, Plan& body) const {
    const control::ControlAttrs& attrs = control_of(thunk);
    start(thunk);
    if (thunk.primitive == &control::kWhileLoop) {
      while (read<bool>(thunk.outputs[0])) take_step(thunk, body, 0);
      return;
    }
    int64_t steps = attrs.length.concrete();
    if (attrs.counted) {
      steps = std::clamp<int64_t>(read<int64_t>(thunk.inputs.back()), 0, steps);
      for (const Located& stacked : std::span(thunk.outputs).subspan(attrs.carried))
        std::memset(address_of(place_at(stacked)), 0, bytes_of(stacked.layout));
    }
    for (int64_t i = 0; i < steps; ++i) take_step(thunk, body, attrs.reverse ? steps - 1 - i : i);
  }

  passes::ThunkSequence thunks_;
  std::vector<Place> places_;
  /// Each input that is read, and its place.
  std::vector<std::pair<int64_t, std::size_t>> inputs_;
  Values owned_, outputs_;
  /// For each thunk.
  std::vector<std::vector<Plan>> bodies_;
};

Value memory_of(const Tensor& tensor) {
  if (!tensor.defined()) fail<ValueError>(kOp, "needs defined tensors");
  const Value value = value_of(tensor).innermost();
  if (!value.device().is_cpu() || !has_elements(value))
    fail<ValueError>(kOp, "needs tensors with elements on the CPU, got ", value.type(), " on ",
                     value.device());
  return value;
}

}  // namespace

struct BoundCall::State {
  Values inputs, targets;
  std::optional<Plan> plan;
  RealTimeMemory memory;
};

BoundCall::BoundCall(const std::function<Tensors(const Tensors&)>& function, const Tensors& outputs,
                     const Tensors& inputs, const BindOptions& options)
    : state_(std::make_unique<State>()) {
  for (const Tensor& input : inputs) memory_of(input);
  const WholeCapture captured(kOp, function, inputs, {.name = kOp});
  const CompiledCall& call = *captured.call;
  const auto memory_at = [&](int lifted, const Value& unnamed) {
    return lifted < 0 ? unnamed : memory_of(captured.source_of(lifted).find(inputs, {}));
  };
  if (outputs.size() != captured.result_count) {
    fail<ValueError>(kOp, "the function gives ", captured.result_count, " tensors, and got ",
                     outputs.size(), " outputs");
  }
  for (const Tensor& output : outputs) state_->targets.push_back(memory_of(output));
  for (const Effects::Write& write : call.effects().writes())
    state_->targets.push_back(memory_at(write.input, write.memory));
  for (std::size_t j = 0; j < state_->targets.size(); ++j) {
    const Value& target = state_->targets[j];
    const Type& result = captured.graph.values[captured.graph.outputs[j]];
    if (std::ranges::any_of(result.shape, &Size::is_data_dependent))
      fail<NotImplementedError>(kOp, "the size of output ", j, " depends on data");
    if (target.dtype() != result.dtype || target.shape() != result.shape)
      fail<ValueError>(kOp, "needs output ", j, " to be ", result, ", got ", target.type());
    if (is_expanded(target.shape(), target.strides()))
      fail<ValueError>(kOp, "several elements of output ", j, " refer to one place in memory");
    require_writable(target, kOp);
  }

  const ExportTarget target{"a bound call, which may not allocate", is_real_time,
                            [](DType) { return true; }, options.max_iterations};
  Graph graph = decompose(captured.graph, target);
  // Drawing keys becomes a kernel's work.
  const std::vector<int> ids = std::exchange(graph.inputs, {});
  std::vector<Layout> layouts;
  std::vector<GraphNode> draws;
  DrawUndo rehearsed_draws;
  for (std::size_t i = 0; i < call.inputs().size(); ++i) {
    const ProgramInput& input = call.inputs()[i];
    if (input.draw) {
      rehearsed_draws.before_draw(*input.draw);
      draws.push_back({&prim::kNextKeys, *input.draw, {}, {ids[i]}});
      continue;
    }
    graph.inputs.push_back(ids[i]);
    state_->inputs.push_back(memory_at(input.lifted, input.memory));
    layouts.push_back(state_->inputs.back().layout());
    layouts.back().offset = 0;
  }
  graph.nodes.insert(graph.nodes.begin(), draws.begin(), draws.end());
  Plan& plan = state_->plan.emplace(graph, layouts);
  plan.point_at([&](int64_t i) { return place_of(state_->inputs[i]); });

  Values spares;
  for (const Value& each : state_->targets) {
    const Value spare =
        each.is_contiguous() ? Value() : control::allocate({{each.storage()->nbytes}, uint8});
    spares.push_back(spare ? Value(each.layout(), spare.storage()) : spare);
  }
  const RealTimeScope scope(state_->memory);
  plan.rehearse();
  // Copying to a strided output may need working memory too.
  for (std::size_t j = 0; j < spares.size(); ++j) {
    if (spares[j]) control::copy_elements(plan.outputs()[j], spares[j]);
  }
}

BoundCall::BoundCall(BoundCall&&) noexcept = default;
BoundCall& BoundCall::operator=(BoundCall&&) noexcept = default;
BoundCall::~BoundCall() = default;

void BoundCall::operator()() {
  if (!state_) fail(kOp, "this call has been moved from");
  const RealTimeScope scope(state_->memory);
  state_->plan->run();
  for (std::size_t j = 0; j < state_->targets.size(); ++j) {
    const Value &result = state_->plan->outputs()[j], &target = state_->targets[j];
    if (target.is_contiguous()) {
      std::memcpy(target.bytes(), result.bytes(), bytes_of(result.type()));
    } else {
      control::copy_elements(result, target);
    }
    ++target.storage()->version;
  }
}

}  // namespace taper
