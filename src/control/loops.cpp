// scan and while_loop, from the user's functions to the primitives. A function that a graph cannot
// hold runs at each step instead, as in a plain loop.
#include <algorithm>
#include <cmath>

#include "control/checks.h"
#include "core/thread_state.h"
#include "ops/common.h"
#include "primitives/index.h"
#include "primitives/window.h"
#include "taper/autograd/saved_tensors.h"

namespace taper::detail::flat {
namespace {

using namespace control;

constexpr const char* kSameState = "needs a state that keeps its shapes and dtypes";

Tensors joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// The first state, in which a number has whichever type a step has given it so far.
class FirstState {
 public:
  FirstState(const LoopState& init, const Tensors& xs) : leaves(init.leaves), init_(init) {
    if (std::ranges::none_of(init.is_number, std::identity())) return;
    Options guess{get_default_dtype()};
    const Tensors all = joined(leaves, xs);
    for (std::size_t i = all.size(); i-- > 0;) {
      if (!is_number(i) && is_floating_point(all[i].dtype()))
        guess = {all[i].dtype(), all[i].device()};
    }
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      if (!is_number(i)) continue;
      const DType own = leaves[i].dtype();
      const DType dtype = is_floating_point(own) ? *guess.dtype : own;
      leaves[i] = leaves[i].to(dtype).to(guess.device.value_or(leaves[i].device()));
    }
  }

  /// Returns whether it gave a number another type.
  bool adopt(const Types& results) {
    bool has_changed = false;
    for (std::size_t i = 0; i < std::min(leaves.size(), results.size()); ++i) {
      const Type& own = value_of(leaves[i]).type();
      const Type& got = results[i];
      const bool is_same =
          own.dtype == got.dtype && own.device == got.device && known_equal(own.shape, got.shape);
      if (is_same || !is_number(i) || !own.shape.empty() || !can_cast(own.dtype, got.dtype) ||
          changes_ == 3 * leaves.size()) {
        continue;
      }
      leaves[i] = expand(init_.leaves[i].to(got.dtype).to(got.device), got.shape);
      has_changed = true, ++changes_;
    }
    return has_changed;
  }

  /// The step's graph. `xs` are its other arguments.
  std::optional<UserBody> trace(const char* op, const BodyFunction& step, const Types& xs,
                                bool must_trace) {
    for (;;) {
      const Types state = types_of(values_of(leaves));
      Types arguments = state;
      arguments.insert(arguments.end(), xs.begin(), xs.end());
      std::optional<UserBody> body =
          must_trace ? trace_function(op, step, arguments) : trace_if_pure(op, step, arguments);
      if (body && adopt(result_types(body->graph))) continue;
      if (body) check_results(op, step, result_types(body->graph), state, kSameState);
      return body;
    }
  }

  /// Takes a real step's results for the state, and returns the rest.
  Tensors advance(const char* op, const BodyFunction& step, Tensors results) {
    const Types types = types_of(values_of(results));
    if (!std::exchange(has_advanced_, true)) adopt(types);
    check_results(op, step, types, types_of(values_of(leaves)), kSameState);
    const auto end = results.begin() + std::ssize(leaves);
    leaves.assign(results.begin(), end);
    return {end, results.end()};
  }

  /// With memory of their own, as the primitives' results have.
  Tensors results() const {
    Tensors copies;
    for (const Tensor& leaf : leaves) copies.push_back(wrap(prim::copy(value_of(leaf))));
    return copies;
  }

  Tensors leaves;

 private:
  bool is_number(std::size_t i) const { return i < init_.is_number.size() && init_.is_number[i]; }

  const LoopState& init_;
  std::size_t changes_ = 0;
  bool has_advanced_ = false;
};

Size scan_length(const Tensors& xs, const ScanOptions& options) {
  if (options.length && *options.length < 0)
    fail<ValueError>("scan", "needs a length of at least 0, got ", *options.length);
  std::optional<Size> length = options.length;
  for (const Tensor& x : xs) {
    if (length && !require_equal(*length, x.size(0), "scan")) {
      fail("scan", "needs one length, and got ", *length, " and an input with ", x.size(0),
           " along dim ", options.dim);
    }
    length = x.size(0);
  }
  if (!length) fail<ValueError>("scan", "needs a tensor among xs, or else a length");
  return *length;
}

int64_t steps_between_checkpoints(int64_t length) {
  return std::max<int64_t>(std::llround(std::sqrt(static_cast<double>(length))), 1);
}

// A scan over groups of steps, which keeps only the state between them, and then the steps left.
Values scan_with_checkpoints(const Loop& loop, const Graph& step) {
  const int64_t length = loop.length.concrete();
  const int64_t group = steps_between_checkpoints(length);
  const int64_t left = length % group;
  const std::size_t carried = loop.state.size();
  Loop outer = loop.narrowed(loop.reverse ? left : 0, length - left);
  outer.length = length / group;
  outer.rematerialise = true;
  for (Value& x : outer.xs)
    x = prim::reshape(x, prepend(outer.length, prepend(group, x.shape().sub(1))));
  Values results = outer.run([&](Inputs inputs) {
    Loop inner = loop;
    inner.length = group;
    auto next = inputs.begin();
    for (Values* part : {&inner.state, &inner.xs, &inner.captured}) {
      for (Value& value : *part) value = *next++;
    }
    return inner.run(TracedBody{step});
  });
  for (std::size_t i = carried; i < results.size(); ++i)
    results[i] = prim::reshape(results[i], prepend(length - left, results[i].shape().sub(2)));
  if (left == 0) return results;
  Loop rest = loop.narrowed(loop.reverse ? 0 : length - left, left);
  rest.state = results.sub(0, carried);
  Values last = rest.run(TracedBody{step});
  for (std::size_t i = carried; i < last.size(); ++i)
    last[i] =
        prim::concat(loop.reverse ? Values{last[i], results[i]} : Values{results[i], last[i]}, 0);
  return last;
}

Tensors scan_graph(UserBody step, const Tensors& state, const Tensors& xs, const Size& length,
                   const ScanOptions& options) {
  Loop loop(kScan);
  loop.state = values_of(state), loop.xs = values_of(xs), loop.captured = step.captured;
  loop.length = length, loop.reverse = options.reverse;
  // The keys are those that a plain loop would draw.
  const KeyBlocks keys({&step, 1});
  Values blocks = keys.draw({length});
  for (Value& block : blocks) block = options.reverse ? prim::reverse(block, {0}) : block;
  loop.xs.append(keys.split(blocks, step));
  return wrap_all(options.checkpoint ? scan_with_checkpoints(loop, step.graph)
                                     : loop.run(TracedBody{std::move(step.graph)}));
}

Tensors scan_step_by_step(const BodyFunction& step, FirstState& state, const Tensors& xs,
                          int64_t length, const ScanOptions& options) {
  std::vector<Tensors> columns;
  Types first_ys;
  const auto take_step = [&](int64_t turn) {
    poll_interrupt();
    const int64_t position = options.reverse ? length - 1 - turn : turn;
    Tensors arguments = state.leaves;
    for (const Tensor& x : xs) arguments.push_back(select(x, 0, position));
    const Tensors results = step.call(arguments);
    const Tensors ys = state.advance("scan", step, results);
    if (turn == 0) first_ys = types_of(values_of(ys)), columns.resize(ys.size(), Tensors(length));
    check_results("scan", step, types_of(values_of(results)), first_ys,
                  "needs outputs of the same shapes and dtypes at each step", state.leaves.size());
    for (std::size_t i = 0; i < columns.size(); ++i) columns[i][position] = ys[i].clone();
  };
  const int64_t group = options.checkpoint ? steps_between_checkpoints(length) : length;
  for (int64_t first = 0; first < length; first += group) {
    const auto take_steps = [&] {
      for (int64_t turn = first; turn < std::min(first + group, length); ++turn) take_step(turn);
    };
    options.checkpoint ? taper::checkpoint(take_steps) : take_steps();
  }
  Tensors results = state.results();
  for (const Tensors& column : columns) results.push_back(stack(column));
  return results;
}

Value predicate_of(Inputs results) {
  if (results.size() != 1)
    fail("while_loop", "needs a condition that gives one tensor, got ", results.size());
  return as_predicate("while_loop", results[0]);
}

// The primitive's state is the predicate, the user's state, and a key for each generator.
Tensors while_graph(const UserBody& condition, const UserBody& body, const Tensors& first) {
  const UserBody both[] = {condition, body};
  const KeyBlocks keys(both);
  const auto apply = [&](const UserBody& function, Values state, Values& seeds, Inputs captured) {
    if (!function.draws.empty()) state.append(keys.split(keys.expand(seeds), function));
    state.append(captured);
    return Body(function.graph).replay(state);
  };
  Values seeds = keys.draw_seeds();
  Loop loop(kWhileLoop);
  loop.state = values_of(first);
  loop.state.insert_at(0, predicate_of(apply(condition, loop.state, seeds, condition.captured)));
  loop.state.append(seeds);
  loop.captured = condition.captured;
  loop.captured.append(body.captured);
  const Values results = loop.run([&](Inputs inputs) {
    const Values given(inputs.begin(), inputs.end());
    Values next_seeds = given.sub(1 + first.size(), loop.state.size());
    Values state =
        apply(body, given.sub(1, 1 + first.size()), next_seeds, inputs.last(body.captured.size()));
    const Inputs captured = inputs.subspan(loop.state.size(), condition.captured.size());
    state.insert_at(0, predicate_of(apply(condition, state, next_seeds, captured)));
    state.append(next_seeds);
    return state;
  });
  return wrap_all(results.sub(1, 1 + first.size()));
}

}  // namespace

Tensors scan(const BodyFunction& step, const LoopState& init, const Tensors& given,
             const ScanOptions& options) {
  Tensors xs;
  Types slices;
  for (const Tensor& x : given) {
    if (x.dim() == 0) fail<IndexError>("scan", "needs xs with a dimension to go along, got 0-d");
    xs.push_back(movedim(x, {wrap_dim(options.dim, x.dim(), "scan")}, {0}));
    slices.push_back({xs.back().shape().sub(1), x.dtype(), x.device()});
  }
  const Size length = scan_length(xs, options);
  FirstState state(init, xs);
  std::optional<UserBody> body = state.trace("scan", step, slices, false);
  // Without a step to take, only a trace can tell the types of the outputs.
  if (!body && length == 0) body = state.trace("scan", step, slices, true);
  Tensors results = body ? scan_graph(std::move(*body), state.leaves, xs, length, options)
                         : scan_step_by_step(step, state, xs, length.concrete(), options);
  for (std::size_t i = init.leaves.size(); i < results.size(); ++i) {
    const int64_t rank = given.empty() ? results[i].dim() : given[0].dim();
    const int64_t dim = options.dim < 0 ? options.dim + rank : options.dim;
    if (dim > 0 && dim < results[i].dim()) results[i] = movedim(results[i], {0}, {dim});
  }
  return results;
}

Tensors while_loop(const BodyFunction& condition, const BodyFunction& body, const LoopState& init) {
  constexpr const char* kOp = "while_loop";
  FirstState state(init, {});
  const auto types = [&] { return types_of(values_of(state.leaves)); };
  if (const std::optional<UserBody> step = state.trace(kOp, body, {}, false)) {
    if (const std::optional<UserBody> test = trace_if_pure(kOp, condition, types()))
      return while_graph(*test, *step, state.leaves);
  }
  for (;; poll_interrupt()) {
    const Value holds = predicate_of(values_of(condition.call(state.leaves)));
    if (!can_follow(holds)) {
      const UserBody step = state.trace(kOp, body, {}, true).value();
      return while_graph(trace_function(kOp, condition, types()), step, state.leaves);
    }
    if (!is_mapped(holds)) {
      if (!*read(holds, kOp).data<bool>()) break;
      state.advance(kOp, body, body.call(state.leaves));
      continue;
    }
    if (prim::bind_largest_size(prim::convert(holds, int64), 1) == 0) break;
    const auto step = [&](const Tensors&) { return body.call(state.leaves); };
    const auto stay = [&](const Tensors&) { return state.leaves; };
    const auto never = [](const Tensors&) { return std::optional<Tensors>(); };
    state.advance(kOp, body, cond(wrap(holds), {step, never, {}, body.result_name}, {stay, never}));
  }
  return state.results();
}

}  // namespace taper::detail::flat
