#include <unordered_set>

#include "func/returned.h"
#include "ops/common.h"
#include "primitives/window.h"
#include "taper/func/taylor.h"
#include "transforms/batch.h"
#include "transforms/engine.h"
#include "transforms/forward.h"
#include "transforms/laplacian.h"
#include "transforms/taylor.h"

namespace taper::detail::flat {
namespace {

using Types = std::vector<Type>;

Types types_of(Inputs values) {
  Types types;
  for (const Value& value : values) types.push_back(value.type());
  return types;
}

void check_differentiable(Inputs values, const char* op, const char* role,
                          bool allow_complex = true) {
  if (values.empty())
    fail<ValueError>(op, "needs at least one tensor among the ", role, ", got none");
  for (std::size_t i = 0; i < values.size(); ++i) {
    const DType dtype = values[i].dtype();
    if (is_floating_point(dtype) || (allow_complex && is_complex(dtype))) continue;
    fail(op, "needs ", allow_complex ? "floating-point or complex " : "real floating-point ", role,
         ", and number ", i, " is ", dtype);
  }
}

// Users write to derivatives, so each has elements of its own.
Tensor presentable(const Value& derivative, const Type& type) {
  if (!derivative) return wrap(prim::full(type, 0));
  const Value& plain = derivative.innermost();
  bool forwards = true;
  for (const Size& stride : derivative.strides()) forwards = forwards && stride.estimate() >= 0;
  const bool is_own =
      forwards && !(derivative.is_plain() && is_expanded(plain.shape(), plain.strides()));
  return wrap(is_own ? derivative : prim::copy(derivative));
}

Tensors presentable(Inputs derivatives, const Types& types, Inputs given = {}) {
  // A sum hands one derivative to both of its terms.
  std::unordered_set<const Storage*> taken;
  for (const Value& value : given) taken.insert(value.innermost().storage().get());
  Tensors tensors;
  for (std::size_t i = 0; i < types.size(); ++i) {
    const Value& derivative = derivatives[i];
    const bool is_shared =
        derivative && !taken.insert(derivative.innermost().storage().get()).second;
    tensors.push_back(presentable(is_shared ? prim::copy(derivative) : derivative, types[i]));
  }
  return tensors;
}

Tensors joined(const Results& results) {
  Tensors all = results.outputs;
  all.insert(all.end(), results.aux.begin(), results.aux.end());
  return all;
}

// What the function gave, and how its scope ended.
struct Ending {
  Ending(const Results& results, Arguments& arguments)
      : output_count(results.outputs.size()),
        count(output_count + results.aux.size()),
        returned(joined(results), arguments,
                 [&](const Value& value) { return Returned::Outside{arguments.unwrap(value)}; }),
        writes(arguments.take_writes()) {}

  /// Call it after the scope.
  Results commit(const char* op) {
    writes.commit(op);
    Results results;
    for (std::size_t i = 0; i < count; ++i)
      (i < output_count ? results.outputs : results.aux).push_back(returned.tensor(i));
    return results;
  }

  std::size_t output_count, count;
  Returned returned;
  Writes writes;
};

struct Recording {
  Values outputs;
  Results results;
  Pullback pullback;
};

Recording record(const Function& f, const Tensors& primals, const char* op) {
  check_differentiable(values_of(primals), op, "inputs");
  Recording recording;
  std::optional<Ending> ending;
  {
    ReverseScope scope;
    Arguments arguments(op, f.others, [&](const Value& value) { return scope.unwrap(value); });
    for (const Tensor& primal : primals) arguments.add(primal, wrap(scope.input(value_of(primal))));
    const Results results = f.call(arguments.tensors());
    for (const Tensor& output : results.outputs)
      recording.outputs.push_back(scope.output(value_of(output)));
    ending.emplace(results, arguments);
    recording.pullback = scope.take_pullback();
  }
  recording.results = ending->commit(op);
  check_differentiable(recording.outputs, op, "outputs");
  return recording;
}

LinearMap linear_map(Pullback pullback, Types from, Types to, const char* op) {
  return [=, pullback = std::move(pullback)](const Tensors& vectors) {
    if (vectors.size() != from.size())
      fail(op, "needs ", from.size(), " tensors, got ", vectors.size());
    Values checked;
    for (std::size_t i = 0; i < from.size(); ++i)
      checked.push_back(check_tangent(value_of(vectors[i]), from[i], op));
    return presentable(pullback(checked), to, checked);
  };
}

struct Pushed {
  Results results;
  Values tangents;
};

Pushed push(const Function& f, const Tensors& primals, Inputs tangents, const char* op) {
  Pushed pushed;
  std::optional<Ending> ending;
  {
    ForwardScope scope;
    Arguments arguments(op, f.others, [&](const Value& value) { return scope.primal(value); });
    for (std::size_t i = 0; i < primals.size(); ++i) {
      arguments.add(primals[i], wrap(scope.input(value_of(primals[i]), tangents[i])));
    }
    const Results results = f.call(arguments.tensors());
    for (const Tensor& output : results.outputs)
      pushed.tangents.push_back(scope.tangent(value_of(output)));
    ending.emplace(results, arguments);
  }
  pushed.results = ending->commit(op);
  return pushed;
}

Size total_elements(const Types& types) {
  Size total = 0;
  for (const Type& type : types) total += numel(type.shape);
  return total;
}

// Rows [first, first + count) of the identity on all these values' elements, as a batch for each.
Values basis(const Types& types, Size first, const Size& count) {
  Values rows;
  for (const Type& type : types) {
    const Size length = numel(type.shape);
    Value position = prim::iota_along(count, 0, 2, type.device);
    if (!first.is(0)) position = position + prim::size_value(first, int64, type.device);
    const Value one_hot =
        prim::convert(prim::eq(position, prim::iota(length, type.device)), type.dtype);
    rows.push_back(prim::reshape(one_hot, prepend(count, type.shape)));
    first -= length;
  }
  return rows;
}

// Cuts the rows that belong to each of `types` out of a batch, and gives them its shape in front.
Values blocks(const Value& rows, const Types& types) {
  Values result;
  Size first = 0;
  for (const Type& type : types) {
    const Size count = numel(type.shape);
    Shape shape = type.shape;
    shape.append(rows.shape().sub(1));
    result.push_back(prim::reshape(prim::narrow(rows, 0, first, count), std::move(shape)));
    first += count;
  }
  return result;
}

Value leave(const BatchScope& scope, const Value& derivative, const Type& type) {
  return scope.output(derivative ? derivative : prim::zeros(type));
}

// Taylor mode divides derivative k by k!, which must be in the dtype's range.
void check_order(int64_t order, DType dtype) {
  const int64_t most = dtype == float16 ? 7 : (to_real(dtype) == float64 ? 170 : 33);
  if (order < 1 || order > most)
    fail<ValueError>("jet", "needs a series of 1 to ", most, " terms for ", dtype, ", got ", order);
}

}  // namespace

Derived grad(const Function& f, const Tensors& primals) {
  const Recording recording = record(f, primals, "grad");
  const Value& output = recording.outputs[0];
  if (recording.outputs.size() != 1 || output.rank() != 0 || is_complex(output.dtype())) {
    fail("grad", "needs a function that returns one real scalar, got ",
         recording.outputs.size() == 1 ? to_string(output.type())
                                       : text(recording.outputs.size(), " tensors"),
         ". Use vjp or jacrev for others");
  }
  const Value one = prim::full(output.type(), 1);
  return {recording.results,
          presentable(recording.pullback({&one, 1}, true), types_of(values_of(primals)))};
}

Linearized vjp(const Function& f, const Tensors& primals) {
  Recording recording = record(f, primals, "vjp");
  return {recording.results, linear_map(std::move(recording.pullback), types_of(recording.outputs),
                                        types_of(values_of(primals)), "vjp")};
}

Derived jvp(const Function& f, const Tensors& primals, const Tensors& tangents, bool strict) {
  if (primals.empty() || primals.size() != tangents.size()) {
    fail("jvp", "needs at least one primal and as many tangents, got ", primals.size(), " and ",
         tangents.size());
  }
  Values checked;
  for (std::size_t i = 0; i < primals.size(); ++i) {
    checked.push_back(check_tangent(value_of(tangents[i]), value_of(primals[i]).type(), "jvp"));
  }
  const Pushed pushed = push(f, primals, checked, "jvp");
  for (std::size_t i = 0; strict && i < pushed.tangents.size(); ++i) {
    if (!pushed.tangents[i])
      fail("jvp", "output ", i, " does not depend on the inputs, which strict=True forbids");
  }
  return {pushed.results,
          presentable(pushed.tangents, types_of(values_of(pushed.results.outputs)), checked)};
}

Linearized linearize(const Function& f, const Tensors& primals) {
  // The pullback is linear, so recording it once and pulling back through that pushes forward.
  const Recording recording = record(f, primals, "linearize");
  const Types inputs = types_of(values_of(primals));
  const Types outputs = types_of(recording.outputs);
  Pullback pushforward;
  {
    ReverseScope scope;
    Values cotangents;
    for (const Type& type : outputs) cotangents.push_back(scope.input(prim::zeros(type)));
    const Values pulled = recording.pullback(cotangents, true);
    for (std::size_t i = 0; i < inputs.size(); ++i)
      scope.output(pulled[i] ? pulled[i] : prim::zeros(inputs[i]));
    pushforward = scope.take_pullback();
  }
  return {recording.results, linear_map(std::move(pushforward), inputs, outputs, "linearize")};
}

Derived jacrev(const Function& f, const Tensors& primals, std::optional<int64_t> chunk_size) {
  if (chunk_size && *chunk_size <= 0)
    fail<ValueError>("jacrev", "needs a positive chunk_size, got ", *chunk_size);
  check_differentiable(values_of(primals), "jacrev", "inputs", false);
  const Recording recording = record(f, primals, "jacrev");
  check_differentiable(recording.outputs, "jacrev", "outputs", false);
  const Types inputs = types_of(values_of(primals));
  const Types outputs = types_of(recording.outputs);
  Derived derived{recording.results, {}};
  if (outputs.size() == 1 && outputs[0].shape.empty()) {
    const Value one = prim::full(outputs[0], 1);
    derived.derivatives = presentable(recording.pullback({&one, 1}, true), inputs);
    return derived;
  }
  const Size total = total_elements(outputs);
  std::vector<Values> rows(inputs.size());
  Size first = 0;
  for (bool last = false; !last;) {
    last = !chunk_size || total - first <= *chunk_size;
    const Size count = last ? total - first : Size(*chunk_size);
    Values cotangents = basis(outputs, first, count);
    const BatchScope scope(count, Randomness::kError);
    for (Value& cotangent : cotangents) cotangent = scope.input(cotangent);
    const Values pulled = recording.pullback(cotangents, last);
    for (std::size_t i = 0; i < inputs.size(); ++i)
      rows[i].push_back(leave(scope, pulled[i], inputs[i]));
    first += count;
  }
  derived.derivatives.resize(outputs.size() * inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Values parts =
        blocks(rows[i].size() == 1 ? rows[i][0] : prim::concat(rows[i], 0), outputs);
    for (std::size_t o = 0; o < outputs.size(); ++o)
      derived.derivatives[o * inputs.size() + i] = presentable(parts[o], {});
  }
  return derived;
}

Derived jacfwd(const Function& f, const Tensors& primals, Randomness randomness) {
  check_differentiable(values_of(primals), "jacfwd", "inputs", false);
  const Types inputs = types_of(values_of(primals));
  const Size total = total_elements(inputs);
  Values tangents = basis(inputs, 0, total);
  Pushed pushed;
  std::optional<Ending> ending;
  {
    const BatchScope scope(total, randomness);
    for (Value& tangent : tangents) tangent = scope.input(tangent);
    pushed = push(f, primals, tangents, "jacfwd");
    const Values outputs = values_of(pushed.results.outputs);
    check_differentiable(outputs, "jacfwd", "outputs", false);
    for (std::size_t o = 0; o < outputs.size(); ++o)
      pushed.tangents[o] = leave(scope, pushed.tangents[o], outputs[o].type());
    Arguments none("jacfwd", {}, [&](const Value& value) {
      return scope.is_mapped(value) ? prim::select(scope.output(value), 0, 0)
                                    : scope.unmapped(value);
    });
    ending.emplace(pushed.results, none);
  }
  Derived derived{ending->commit("jacfwd"), {}};
  for (const Value& columns : pushed.tangents) {
    const Values parts = blocks(columns, inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      Ints order = range(inputs[i].shape.ssize(), parts[i].rank());
      order.append(range(0, inputs[i].shape.ssize()));
      derived.derivatives.push_back(presentable(prim::permute(parts[i], std::move(order)), {}));
    }
  }
  return derived;
}

Derived jet(const Function& f, const Tensors& primals, const std::vector<Tensors>& series) {
  check_differentiable(values_of(primals), "jet", "inputs");
  const int64_t order = std::ssize(series);
  std::vector<double> factorials{1};
  for (int64_t k = 2; k <= order; ++k)
    factorials.push_back(factorials.back() * static_cast<double>(k));
  Jets jets;
  Values given;
  for (std::size_t i = 0; i < primals.size(); ++i) {
    check_order(order, primals[i].dtype());
    Jet& input = jets.emplace_back(Jet{value_of(primals[i]), Values(order, Value())});
    for (int64_t k = 0; k < order; ++k) {
      if (!series[k][i].defined()) continue;
      given.push_back(check_tangent(value_of(series[k][i]), input.primal.type(), "jet"));
      input.terms[k] = k == 0 ? given.back() : given.back() / factorials[k];
    }
  }
  std::optional<Ending> ending;
  {
    const TaylorScope scope(order);
    Arguments arguments("jet", f.others, [&](const Value& x) { return scope.output(x).primal; });
    for (std::size_t i = 0; i < primals.size(); ++i)
      arguments.add(primals[i], wrap(scope.input(jets[i])));
    jets.clear();
    const Results results = f.call(arguments.tensors());
    for (const Tensor& output : results.outputs) jets.push_back(scope.output(value_of(output)));
    ending.emplace(results, arguments);
  }
  Values derivatives;
  Types types;
  for (int64_t k = 0; k < order; ++k) {
    for (const Jet& output : jets) {
      const Value term = output.terms.empty() ? Value() : output.terms[k];
      derivatives.push_back(term && k > 0 ? term * factorials[k] : term);
      types.push_back(output.primal.type());
    }
  }
  return {ending->commit("jet"), presentable(derivatives, types, given)};
}

Derived laplacian(const Function& f, const Tensors& primals) {
  check_differentiable(values_of(primals), "laplacian", "inputs", false);
  const Types inputs = types_of(values_of(primals));
  const Size total = total_elements(inputs);
  const Values gradients = basis(inputs, 0, total);
  Values sums;
  std::optional<Ending> ending;
  {
    const LaplacianScope scope(total);
    Arguments arguments("laplacian", f.others, [&](const Value& x) { return scope.primal(x); });
    for (std::size_t i = 0; i < primals.size(); ++i)
      arguments.add(primals[i], wrap(scope.input(value_of(primals[i]), gradients[i])));
    const Results results = f.call(arguments.tensors());
    for (const Tensor& output : results.outputs) sums.push_back(scope.laplacian(value_of(output)));
    ending.emplace(results, arguments);
  }
  Results results = ending->commit("laplacian");
  const Values outputs = values_of(results.outputs);
  check_differentiable(outputs, "laplacian", "outputs");
  return {std::move(results), presentable(sums, types_of(outputs))};
}

}  // namespace taper::detail::flat
