#include "export/decompose/decompose.h"

#include <algorithm>

#include "core/thread_state.h"
#include "export/decompose/rules.h"
#include "export/format/format.h"
#include "io/encoding.h"
#include "primitives/check.h"
#include "primitives/index.h"
#include "primitives/linalg/factorise.h"
#include "primitives/linalg/spectral.h"
#include "primitives/scan.h"
#include "tensor/access.h"

namespace taper::detail::exporting {
namespace {

using control::Types;

// A size that depends on data and has a bound of at most this gets that much room.
constexpr int64_t kMaxImpliedRoom = 1 << 20;

Values replay_decomposed(const Graph& graph, Inputs inputs, SizeBindings sizes,
                         const ExportTarget& target);

// A primitive without elements to work on gives one number everywhere.
std::optional<Scalar> number_of_empty(const Primitive& primitive, Inputs inputs, Inputs outputs) {
  const auto is_empty = [](const Value& value) { return value.numel().is(0); };
  if (inputs.empty() || outputs.empty() || primitive.has_effect()) return std::nullopt;
  if (std::ranges::all_of(outputs, is_empty)) return 0;
  if (!std::ranges::any_of(inputs, is_empty)) return std::nullopt;
  if (&primitive == &prim::kProd || &primitive == &prim::kMin) return 1;
  const bool sums = primitive.reduction() || &primitive == &prim::kContract ||
                    primitive.name() == std::string_view("convolution");
  return sums ? std::optional<Scalar>(0) : std::nullopt;
}

class Decomposer final : public Mode {
 public:
  explicit Decomposer(const ExportTarget& target) : target_(target) {}

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    if (primitive.higher_order()) return bind(primitive, inputs, with_bodies_decomposed(attrs));
    const bool has = target_.has(primitive, inputs, attrs);
    if (&primitive == &prim::kBindSize)
      return has ? bind(primitive, inputs, attrs) : room(inputs, attrs);
    const Values wanted = execute_without_data(primitive, inputs, attrs);
    for (const Inputs values : {inputs, Inputs(wanted)}) {
      for (const Value& value : values) {
        if (!target_.holds(value.dtype())) refuse("it has no ", value.dtype(), " tensors");
      }
    }
    Values results;
    if (const std::optional<Scalar> number = number_of_empty(primitive, inputs, wanted)) {
      for (const Value& each : wanted) results.push_back(prim::full(each.type(), *number));
      return results;
    }
    if (has) return bind(primitive, inputs, attrs);
    for (const Primitive* factors :
         {&prim::kLu, &prim::kQr, &prim::kReflectors, &prim::kEigh, &prim::kSvd}) {
      if (&primitive == factors && prim::shorter_side(inputs[0]).lower() > target_.max_factored)
        refuse("it has no ", primitive.name(), " of a matrix as large as ", inputs[0].type());
    }
    const ScopedValue here(thread_state().mode, this);
    for (const auto rule : {decompose_window, decompose_array}) {
      if (results.empty()) results = rule(primitive, inputs, attrs);
    }
    // The rest are for real numbers.
    const auto is_complex_value = [](const Value& value) { return is_complex(value.dtype()); };
    for (const auto rule : {decompose_elementwise, decompose_special, decompose_random,
                            decompose_factorisation, decompose_spectral}) {
      if (results.empty() && std::ranges::none_of(inputs, is_complex_value))
        results = rule(primitive, inputs, attrs);
    }
    if (results.empty()) {
      refuse("it has no ", primitive.name(), "(", attrs.describe(), ")",
             inputs.empty() ? "" : text(" of ", inputs[0].type()));
    }
    results.resize(wanted.size());
    for (std::size_t i = 0; i < wanted.size(); ++i)
      results[i] = prim::broadcast(prim::convert(results[i], wanted[i].dtype()), wanted[i].shape());
    return results;
  }

 private:
  template <class... Pieces>
  [[noreturn]] void refuse(const Pieces&... pieces) const {
    fail<NotImplementedError>("export", "cannot be expressed in ", target_.name, ": ", pieces...);
  }

  // Code that asks for the largest size of a batch works with any size that is large enough.
  Values room(Inputs inputs, const Attrs& attrs) {
    const auto& [bound, is_largest] = attrs.as<prim::BoundAttrs>();
    if (!is_largest) refuse("the size of its result depends on data");
    if (target_.max_iterations <= 0 && bound.upper() > kMaxImpliedRoom)
      refuse("the gradient of a while_loop keeps every step. Give max_iterations");
    const int64_t size = target_.max_iterations > 0
                             ? std::min(target_.max_iterations, bound.upper())
                             : bound.upper();
    prim::check(prim::le(inputs[0], literal(size, int64)), ErrorKind::kRuntime, "while_loop",
                text("took more steps than max_iterations, which is ", size));
    return {prim::full({{size, 0}, int64}, 0)};
  }

  Attrs with_bodies_decomposed(const Attrs& attrs) const {
    control::ControlAttrs control = attrs.as<control::ControlAttrs>();
    for (control::Body& body : control.bodies) {
      SymbolCopies copy;
      const auto again = [&](Inputs inputs) {
        SizeBindings sizes;
        for (std::size_t i = 0; i < body.symbols.size(); ++i)
          sizes.bind(body.symbols[i], copy(body.sizes[i]));
        return replay_decomposed(body.graph(), inputs, sizes, target_);
      };
      try {
        body = body_of(retrace(body.input_types(), copy, again), copy);
      } catch (const NotImplementedError& error) {
        // The loop knows the user's line, and the operator in its body does not.
        if (!thread_state().operator_name) throw;
        fail<NotImplementedError>("export", "in its body, ", error.what());
      }
    }
    return control;
  }

  const ExportTarget& target_;
};

bool is_bounds_check(const GraphNode& node) {
  return is_size_check(node) && node.attrs.as<prim::CheckAttrs>().op == kBoundsCheck;
}

Values replay_decomposed(const Graph& graph, Inputs inputs, SizeBindings sizes,
                         const ExportTarget& target) {
  Graph flat = inline_calls(graph);
  // A target that works out sizes as it runs checks its own bounds.
  if (target.has(prim::kBindSize, {}, kNoAttrs)) std::erase_if(flat.nodes, is_bounds_check);
  Decomposer decomposer(target);
  const ModeScope scope(decomposer);
  Values outputs = replay(flat, inputs, sizes);
  for (Value& output : outputs) output = prim::copy(output, range(0, output.rank()));
  return outputs;
}

// The keys of the next draws, as a generator gives them.
Value next_keys(const Value& key, const Shape& shape, Size& drawn) {
  const Value numbers = prim::reshape(prim::iota(numel(shape), Device()), shape) +
                        prim::size_value(drawn, int64, Device());
  drawn += numel(shape);
  return key + prim::unsqueeze(numbers, -1) * prim::iota(2, Device());
}

Values fitted(Values values, Inputs like) {
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = prim::broadcast(values[i], like[i].shape());
  return values;
}

Value any(const Value& x) { return prim::reduce(prim::kMax, x, range(0, x.rank())); }

}  // namespace

Graph decompose(const Graph& graph, const ExportTarget& target) {
  Types types;
  for (const int id : graph.inputs) types.push_back(graph.values[id]);
  SymbolCopies copy;
  return retrace(types, copy,
                 [&](Inputs inputs) { return replay_decomposed(graph, inputs, {}, target); });
}

const Program::Case& case_for(const Program& program, const std::map<std::string, int64_t>& given,
                              SizeBindings& sizes, const char* op) {
  const std::vector<Dimension>& dimensions = program.cases[0].signature.dimensions;
  for (const auto& [name, size] : given) {
    if (std::ranges::find(dimensions, name, &Dimension::name) == dimensions.end())
      fail<ValueError>(op, "the program has no dynamic dimension ", excerpt(name));
  }
  const auto fits = [&](const Dimension& each) {
    if (!given.contains(each.name) && each.min == each.max) return true;
    if (!given.contains(each.name)) {
      fail<ValueError>(op, "arrays in C have fixed sizes, so `sizes` needs one for the dynamic ",
                       "dimension ", excerpt(each.name));
    }
    return given.at(each.name) >= each.min && given.at(each.name) <= each.max;
  };
  for (const Program::Case& each : program.cases) {
    if (!std::ranges::all_of(each.signature.dimensions, fits)) continue;
    for (const Dimension& own : each.signature.dimensions) {
      if (own.size.is_symbolic())
        sizes.bind(own.size, given.contains(own.name) ? given.at(own.name) : own.min);
    }
    return each;
  }
  fail<ValueError>(op, "the program was not exported for these sizes");
}

Traced::Case standalone(const Program& program, const Program::Case& each,
                        const ExportTarget& target, const SizeBindings& sizes) {
  const Graph& graph = each.program->graph();
  const auto& dimensions = each.signature.dimensions;
  const auto& draws = each.signature.draws;
  const auto& writes = each.signature.writes;
  const std::size_t given = program.arguments.size();
  for (const Signature::Write& write : writes) {
    if (write.input < given) continue;
    fail<NotImplementedError>(program.name, "cannot be expressed in ", target.name,
                              ": it writes to ", program.state[write.input - given].name,
                              ". Call eval() on a module, or pass the tensor as an argument");
  }
  Types types;
  for (std::size_t i = 0; i < given; ++i) {
    types.push_back(substitute(graph.values[graph.inputs[i]], sizes));
    if (!target.holds(types[i].dtype)) {
      fail<NotImplementedError>(program.name, "cannot be expressed in ", target.name, ": ",
                                program.arguments[i], " is ", types[i].dtype);
    }
  }
  if (!draws.empty()) types.push_back({{2}, int64});
  SymbolCopies copy;
  Traced::Case made{{.writes = writes}};
  made.graph = retrace(types, copy, [&](Inputs inputs) {
    Values all(inputs.begin(), inputs.begin() + static_cast<std::ptrdiff_t>(given));
    for (const ExportedProgram::State& state : program.state)
      all.push_back(value_of(state.tensor).innermost());
    Size drawn = 0;
    for (const Shape& shape : draws)
      all.push_back(next_keys(inputs.back(), copy(sizes.substitute(shape)), drawn));
    return replay_decomposed(graph, all, {}, target);
  });
  // A dimension that must equal another has become that one.
  for (Dimension dimension : dimensions) {
    dimension.size = copy(sizes.substitute(dimension.size));
    dimension.min = dimension.size.lower(), dimension.max = dimension.size.upper();
    const auto is_same = [&](const Dimension& other) {
      return symbol_id(other.size) == symbol_id(dimension.size);
    };
    if (symbol_id(dimension.size) >= 0 && std::ranges::none_of(made.signature.dimensions, is_same))
      made.signature.dimensions.push_back(dimension);
  }
  return made;
}

Scalar extreme_of(DType dtype, bool is_lowest) {
  if (is_inexact(dtype)) return is_lowest ? -kInf : kInf;
  if (dtype == bool_ || dtype == uint8) return is_lowest ? 0 : (dtype == bool_ ? 1 : UINT8_MAX);
  const int64_t highest = INT64_MAX >> (64 - 8 * itemsize(dtype));
  return is_lowest ? -highest - 1 : highest;
}

Values repeat(const Size& count, Values state, Values fixed,
              const std::function<Values(const Value&, Inputs, Inputs)>& step) {
  if (count.is(0)) return state;
  control::Loop loop(control::kScan);
  loop.state = state, loop.captured = fixed, loop.length = count;
  loop.xs = {prim::iota(count, Device())};
  return loop.run([&](Inputs given) {
    const Inputs now = given.first(state.size());
    return fitted(step(given[state.size()], now, given.subspan(state.size() + 1)), now);
  });
}

Values repeat_while(Values state, Values fixed, const std::function<Value(Inputs, Inputs)>& goes_on,
                    const std::function<Values(Inputs, Inputs)>& step) {
  control::Loop loop(control::kWhileLoop);
  loop.state = state, loop.captured = fixed;
  loop.state.insert_at(0, any(goes_on(state, fixed)));
  const auto body = [&](Inputs given) {
    const Inputs now = given.subspan(1, state.size()), rest = given.subspan(1 + state.size());
    Values next = fitted(step(now, rest), now);
    next.insert_at(0, any(goes_on(next, rest)));
    return next;
  };
  return loop.run(body).sub(1);
}

}  // namespace taper::detail::exporting
