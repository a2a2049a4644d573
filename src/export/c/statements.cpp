// The arrays of the loop IR, in order. A small graph is unrolled into scalars. In a larger one each
// statement is a loop nest, and an elementwise array with one reader is computed inside its reader.
#include <algorithm>

#include "compiler/passes/array_ir.h"
#include "core/thread_state.h"
#include "export/c/emitter.h"
#include "export/c/zeros.h"

namespace taper::detail::exporting::c {
namespace {

using namespace passes;
using Kind = Array::Kind;

// C compilers take seconds for this many scalar operations in one function.
constexpr int64_t kMaxUnrolledWork = 100'000;
constexpr int64_t kAlwaysUnrolled = 4;
constexpr int kMaxInlinedDepth = 32;
// A longer sum of floats is kept in a double.
constexpr int64_t kMaxNarrowTerms = 4096;

int64_t points_of(const Statement& statement) { return product(statement.out.shape); }

class Arrays {
 public:
  Arrays(const Emitter& emit, const ArrayIr& ir)
      : emit_(emit),
        f_(emit.f),
        ir_(ir),
        places_(ir_.arrays.size()),
        is_inlined_(ir_.arrays.size()),
        released_(ir_.arrays.size()) {
    int64_t work = 0;
    for (std::size_t id = 0; id < ir_.arrays.size(); ++id) {
      is_small_ = is_small_ && largest_loop(static_cast<int>(id)) <= emit.max_unrolled;
      for (const Statement& statement : ir_.arrays[id].statements) work += points_of(statement);
    }
    is_small_ = is_small_ && work <= kMaxUnrolledWork;
    plan();
  }

  std::vector<Strided> run(const std::vector<Strided>& inputs,
                           const std::vector<std::optional<Strided>>& targets) {
    for (std::size_t i = 0; i < targets.size(); ++i) {
      if (targets[i] && !is_unrolled(ir_.outputs[i].array))
        wanted_[ir_.outputs[i].array] = *targets[i];
    }
    for (int id = 0; id < std::ssize(ir_.arrays); ++id) {
      const Array& array = ir_.arrays[id];
      if (array.kind == Kind::kInput) places_[id] = inputs[array.source];
      if (array.kind == Kind::kConstant)
        places_[id] = {f_.constant(array.constant), array.shape, array.strides};
      if (array.kind == Kind::kAlias) alias(id);
      if (array.kind == Kind::kComputed && !is_inlined_[id]) compute(id);
      if (array.kind == Kind::kKernel) kernel(id);
      for (const int done : released_[id]) places_[done].buffer.reset();
    }
    std::vector<Strided> outputs;
    for (const auto& [id, layout] : ir_.outputs) {
      const std::size_t i = outputs.size();
      outputs.push_back(
          {places_[id].buffer, concrete(layout.shape), concrete(layout.strides),
           places_[id].offset.plus({layout.offset.concrete() / itemsize(layout.dtype)})});
      if (i < targets.size() && targets[i] && !wanted_.contains(id))
        emit_.copy(outputs[i], *targets[i], is_unrolled(id));
    }
    return outputs;
  }

  /// Whether it is arithmetic on scalars and nothing else, so that it can be done twice.
  bool is_straight_line() const {
    return is_small_ && std::ranges::all_of(ir_.arrays, [&](const Array& array) {
             if (array.kind == Kind::kAlias) return array.dtype == ir_.arrays[array.source].dtype;
             if (array.kind != Kind::kKernel) return !array.must_run && !is_half(array.dtype);
             const std::optional<std::size_t> first = array.node->primitive->first_index();
             const auto is_constant = [&](const View& view) {
               return ir_.arrays[view.buffer].kind == Kind::kConstant;
             };
             return first &&
                    std::ranges::all_of(std::span(array.arguments).subspan(*first), is_constant);
           });
  }

 private:
  int64_t largest_loop(int id) const {
    const Array& array = ir_.arrays[id];
    // A loop or a branch keeps its operands in memory anyway.
    const Array& maker = array.kind == Kind::kResult ? ir_.arrays[array.source] : array;
    if (maker.node && maker.node->primitive->higher_order()) return 0;
    int64_t most = array.kind == Kind::kResult || array.kind == Kind::kComputed ? array.count() : 0;
    for (const Statement& statement : array.statements) most = std::max(most, points_of(statement));
    for (const View& view : array.arguments) most = std::max(most, product(view.shape));
    if (array.kind == Kind::kKernel) {
      for (int j = 1; j <= array.node->outputs.ssize(); ++j)
        most = std::max(most, ir_.arrays[id + j].count());
    }
    return most;
  }

  bool is_unrolled(int id) const {
    const Array& array = ir_.arrays[id];
    if (array.kind == Kind::kResult) return is_unrolled(array.source);
    if (array.node && array.node->primitive->higher_order()) return false;
    return is_small_ ||
           largest_loop(id) <= std::min(kAlwaysUnrolled, std::max<int64_t>(emit_.max_unrolled, 1));
  }

  bool is_elementwise(int id) const {
    const Array& array = ir_.arrays[id];
    if (array.kind != Kind::kComputed || array.statements.size() != 1) return false;
    const Statement& only = array.statements[0];
    return only.kind == Statement::Kind::kMap && !array.must_run &&
           only.out == whole_view(id, array.shape);
  }

  // Chooses what to inline, and when each array's memory is free again.
  void plan() {
    const std::vector<int> uses = use_counts(ir_);
    std::vector<int> last(uses.size(), -1), depth(uses.size());
    for (const ArrayIr::Output& output : ir_.outputs) last[output.array] = INT32_MAX;
    for (int id = static_cast<int>(uses.size()) - 1; id >= 0; --id) {
      const Array& array = ir_.arrays[id];
      const int time = is_inlined_[id] ? last[id] : id;
      for_each_read(ir_, id, [&](int read) { last[read] = std::max(last[read], time); });
      if (last[id] < INT32_MAX) released_[std::max(last[id], id)].push_back(id);
      for (const Statement& statement : array.statements) {
        for (const View& view : statement.arguments) {
          const int read = view.buffer;
          if (read == id || uses[read] != 1 || !is_elementwise(read) || is_unrolled(read) ||
              is_unrolled(id))
            continue;
          depth[read] = depth[id] + 1;
          is_inlined_[read] =
              points_of(statement) <= ir_.arrays[read].count() && depth[read] < kMaxInlinedDepth;
          if (!is_inlined_[read]) depth[read] = 0;
        }
      }
    }
  }

  void allocate(int id) {
    const Array& array = ir_.arrays[id];
    const Ints strides =
        array.has_layout ? array.strides : concrete(contiguous_strides(to_shape(array.shape)));
    if (const auto target = wanted_.find(id); target != wanted_.end()) {
      places_[id] = {f_.window(*target->second.buffer, target->second.offset), array.shape,
                     strides};
      return;
    }
    places_[id] = {f_.buffer(array.dtype, array.count()), array.shape, strides};
    if (!is_unrolled(id)) f_.spill(*places_[id].buffer);
  }

  Strided place_of(const View& view) const {
    const Strided& whole = places_[view.buffer];
    return {whole.buffer, view.shape, view.strides(whole.strides),
            whole.offset.plus({view.offset(whole.strides)})};
  }

  void alias(int id) {
    const Array& array = ir_.arrays[id];
    const Strided& source = places_[array.source];
    places_[id] = {source.buffer, array.shape, array.strides,
                   source.offset.plus({array.offset / itemsize(array.dtype)})};
    if (source.dtype() == array.dtype) return;
    // A bitcast, of contiguous elements.
    const Strided from = places_[id];
    places_[id] = {f_.buffer(array.dtype, array.count()), array.shape, array.strides};
    f_.spill(*from.buffer), f_.spill(*places_[id].buffer);
    f_.for_each({array.count()}, false, [&](const Point& at) {
      const Term bits = f_.load(*from.buffer, from.offset.plus(at[0]));
      f_.store(*places_[id].buffer, at[0], reinterpret(f_, bits, array.dtype));
    });
  }

  void kernel(int id) {
    const Array& array = ir_.arrays[id];
    std::vector<Strided> inputs, outputs;
    for (const View& view : array.arguments) inputs.push_back(place_of(view));
    for (int result = id + 1; result <= id + array.node->outputs.ssize(); ++result) {
      allocate(result);
      outputs.push_back(places_[result]);
    }
    emit_.kernel(*array.node, inputs, outputs, is_unrolled(id));
  }

  // Gives memory to all that a loop will read through the view.
  void prepare(const View& view) {
    if (is_inlined_[view.buffer]) {
      for (const View& inner : ir_.arrays[view.buffer].statements[0].arguments)
        prepare(compose(inner, view));
    } else if (!view.terms.empty()) {
      f_.spill(*places_[view.buffer].buffer);
    }
  }

  Term element(const View& view, const Point& at) {
    const Array& array = ir_.arrays[view.buffer];
    if (!is_inlined_[view.buffer])
      return f_.load(*places_[view.buffer].buffer, place_of(view).at(at));
    std::vector<Term> arguments;
    for (const View& inner : array.statements[0].arguments)
      arguments.push_back(element(compose(inner, view), at));
    return apply(f_, array.statements[0].op, arguments, array.dtype);
  }

  void compute(int id) {
    allocate(id);
    const bool unrolls = is_unrolled(id);
    for (const Statement& statement : ir_.arrays[id].statements) {
      if (points_of(statement) == 0) continue;
      for (const View& view : unrolls ? std::vector<View>() : statement.arguments) prepare(view);
      if (!unrolls) f_.pin(*places_[id].buffer);
      if (statement.kind == Statement::Kind::kMap) {
        map(statement, unrolls);
      } else if (statement.kind == Statement::Kind::kReduce ||
                 statement.kind == Statement::Kind::kContract) {
        reduce(statement, unrolls);
      } else {
        fail<NotImplementedError>("export.to_c", "has no C for the statement ", statement);
      }
    }
  }

  // The axes along which the output does or does not vary. The first are in the order of its
  // memory.
  Ints axes_of(const Statement& statement, bool varying) const {
    const Ints strides = place_of(statement.out).strides;
    Ints axes;
    for (int64_t axis = 0; axis < strides.ssize(); ++axis) {
      if (statement.out.varies_along(axis) == varying) axes.push_back(axis);
    }
    std::ranges::stable_sort(
        axes, [&](int64_t a, int64_t b) { return std::abs(strides[a]) > std::abs(strides[b]); });
    return axes;
  }

  void map(const Statement& statement, bool unrolls) {
    const Strided out = place_of(statement.out);
    f_.for_each(out.shape, axes_of(statement, true), unrolls, Point(out.shape.size()),
                [&](const Point& at) {
                  std::vector<Term> arguments;
                  for (const View& view : statement.arguments)
                    arguments.push_back(element(view, at));
                  f_.store(*out.buffer, out.at(at),
                           apply(f_, statement.op, arguments, out.dtype()));
                });
  }

  Term term_at(const Statement& statement, const Point& at, DType dtype) {
    const Term first = convert(f_, element(statement.arguments[0], at), dtype);
    if (statement.kind == Statement::Kind::kReduce) return first;
    return apply(f_, Op::kMul, {first, convert(f_, element(statement.arguments[1], at), dtype)},
                 dtype);
  }

  // Whether the innermost loop had better run along the output, which a compiler can vectorise.
  bool adds_rows(const Statement& statement, int64_t axis) const {
    return std::ranges::all_of(statement.arguments, [&](const View& view) {
      return is_inlined_[view.buffer] || std::abs(place_of(view).strides[axis]) <= 1;
    });
  }

  void reduce(const Statement& statement, bool unrolls) {
    const Strided out = place_of(statement.out);
    const Combine how =
        statement.kind == Statement::Kind::kContract ? Combine::kSum : statement.combine;
    const Ints kept = axes_of(statement, true), reduced = axes_of(statement, false);
    const int64_t terms = points_of(statement) / varying_count(statement.out);
    DType dtype = compute_dtype(out.dtype());
    if (dtype == float32 && how == Combine::kSum && terms > kMaxNarrowTerms) dtype = float64;
    const Point origin(out.shape.size());
    if (!unrolls && how == Combine::kSum && dtype == out.dtype() && !kept.empty() &&
        adds_rows(statement, kept.back()))
      return add_rows(statement, kept, reduced);
    f_.for_each(out.shape, kept, unrolls, origin, [&](const Point& row) {
      std::optional<Term> total;
      if (how == Combine::kSum && !unrolls) total = literal_term(0, dtype);
      if (how == Combine::kProd && !unrolls) total = literal_term(1, dtype);
      const std::string running = unrolls ? "" : f_.fresh('a');
      if (!unrolls)
        f_.line(text(type_name(dtype), " ", running, " = ",
                     (total ? *total : term_at(statement, row, dtype)).code, ";"));
      f_.for_each(out.shape, reduced, unrolls, row, [&](const Point& at) {
        const Term term = term_at(statement, at, dtype);
        if (unrolls) total = total ? combine(f_, how, *total, term) : term;
        if (!unrolls)
          f_.line(text(running, " = ", combine(f_, how, {running, dtype}, term).code, ";"));
      });
      f_.store(*out.buffer, out.at(row),
               convert(f_, unrolls ? *total : Term{running, dtype}, out.dtype()));
    });
  }

  void add_rows(const Statement& statement, Ints outer, Ints inner) {
    const Strided out = place_of(statement.out);
    inner.push_back(outer.back());
    outer.pop_back();
    f_.for_each(out.shape, outer, false, Point(out.shape.size()), [&](const Point& row) {
      f_.for_each(out.shape, {inner.back()}, false, row, [&](const Point& at) {
        f_.store(*out.buffer, out.at(at), literal_term(0, out.dtype()));
      });
      f_.for_each(out.shape, inner, false, row, [&](const Point& at) {
        const Term sum = combine(f_, Combine::kSum, f_.load(*out.buffer, out.at(at)),
                                 term_at(statement, at, out.dtype()));
        f_.store(*out.buffer, out.at(at), sum);
      });
    });
  }

  const Emitter& emit_;
  Function& f_;
  const ArrayIr& ir_;
  bool is_small_ = true;
  std::vector<Strided> places_;
  std::vector<bool> is_inlined_;
  /// After each array, those that nothing later reads.
  std::vector<std::vector<int>> released_;
  /// The outputs that are computed where the caller wants them.
  std::map<int, Strided> wanted_;
};

// Writes the work without its products with zero, and gives the name of whether that was right.
std::string without_zeros(const Emitter& emit, const ArrayIr& ir,
                          const std::vector<Strided>& inputs, const std::vector<Strided>& outputs) {
  Function& f = emit.f;
  std::string is_right = f.fresh('a');
  f.line(text("int ", is_right, ";"));
  f.block("", [&] {
    ZeroFolding zeros;
    const ScopedValue folding(f.zeros, &zeros);
    const std::vector<Strided> results = Arrays(emit, ir).run(emit.inside(inputs), {});
    std::vector<Term> terms;
    for (std::size_t j = 0; j < results.size(); ++j) {
      emit.copy(results[j], outputs[j], true);
      f.for_each(results[j].shape, true, [&](const Point& at) {
        terms.push_back(f.load(*results[j].buffer, results[j].at(at)));
      });
    }
    f.line(text(is_right, " = isfinite(", zeros.witness(f, terms).code, ");"));
  });
  return is_right;
}

bool folding_zeros_pays(const Emitter& emit, const ArrayIr& ir, std::vector<Strided> inputs) {
  if (!Arrays(emit, ir).is_straight_line()) return false;
  Function trial("trial");
  ZeroFolding zeros;
  trial.zeros = &zeros;
  for (Strided& input : inputs)
    input.buffer =
        std::make_shared<Buffer>(Buffer{.dtype = input.dtype(), .array = "in", .depth = 1});
  const Emitter own{trial, emit.max_unrolled};
  Arrays(own, ir).run(inputs, {});
  return zeros.pays();
}

}  // namespace

std::vector<Strided> Emitter::inside(std::vector<Strided> places) const {
  for (Strided& place : places)
    place = {f.window(*place.buffer, place.offset), place.shape, place.strides};
  return places;
}

std::vector<Strided> Emitter::graph(const Graph& graph, const std::vector<Strided>& inputs,
                                    const std::vector<std::optional<Strided>>& targets) const {
  std::vector<Layout> layouts;
  for (const Strided& input : inputs)
    layouts.push_back({{to_shape(input.shape), input.dtype()}, to_shape(input.strides), 0});
  const Graph own = specialize(graph, layouts);
  ArrayIr ir = lower(own, Factoring::kNever);
  remove_dead_arrays(ir);
  join_updates(ir);
  if (!folding_zeros_pays(*this, ir, inputs)) return Arrays(*this, ir).run(inputs, targets);
  std::vector<Strided> outputs;
  for (const auto& [array, layout] : ir.outputs) {
    const std::size_t j = outputs.size();
    const Strided fresh{f.buffer(layout.dtype, numel(layout.shape).concrete()),
                        concrete(layout.shape), concrete(layout.strides)};
    outputs.push_back(j < targets.size() ? targets[j].value_or(fresh) : fresh);
    f.pin(*outputs[j].buffer);
  }
  f.block(text("if (!", without_zeros(*this, ir, inputs, outputs), ")"), [&] {
    const Emitter loops{f, 0};
    const std::vector<Strided> places = inside(outputs);
    Arrays(loops, ir).run(inside(inputs), {places.begin(), places.end()});
  });
  return outputs;
}

void Emitter::copy(const Strided& from, const Strided& to, bool is_unrolled) const {
  if (!is_unrolled) f.spill(*from.buffer), f.pin(*to.buffer);
  f.for_each(to.shape, is_unrolled, [&](const Point& at) {
    f.store(*to.buffer, to.at(at), f.load(*from.buffer, from.at(at)));
  });
}

}  // namespace taper::detail::exporting::c
