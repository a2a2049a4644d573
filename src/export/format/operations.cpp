// One row for each operation. Files of every version must go on opening, so a row's name and the
// names of its fields never change: tests/python/export/samples pins them.
#include "export/format/operations.h"

#include <algorithm>
#include <unordered_map>

#include "core/size_expression.h"
#include "export/format/format.h"
#include "export/retrace.h"
#include "primitives/check.h"
#include "primitives/convolution.h"
#include "primitives/fourier.h"
#include "primitives/index.h"
#include "primitives/linalg/factorise.h"
#include "primitives/linalg/solve.h"
#include "primitives/linalg/spectral.h"
#include "primitives/order.h"
#include "primitives/random.h"
#include "primitives/scan.h"
#include "primitives/special.h"
#include "primitives/variants.h"

namespace taper::detail::exporting {
namespace {

using namespace prim;
using Check = void (*)(const Request&);

constexpr std::size_t kAny = SIZE_MAX;
// Products of two such numbers, and their sums over all axes, do not overflow.
constexpr int64_t kMaxStep = int64_t{1} << 28;

bool are_axes(const Ints& axes, int64_t rank) {
  for (int64_t i = 0; i < axes.ssize(); ++i) {
    if (axes[i] < 0 || axes[i] >= rank || axes.index_of(axes[i]) != i) return false;
  }
  return true;
}

template <class T>
void has_axis(const Request& r) {
  r.require(are_axes({r.attrs.as<T>().axis}, r.inputs[0].rank()), "an axis of its operand");
}

void is_permutation(const Request& r) {
  if (!r.attrs) return;
  const Ints& axes = r.attrs.as<AxesAttrs>().axes;
  r.require(axes.ssize() == r.inputs[0].rank() && are_axes(axes, axes.ssize()), "each axis once");
}

void reduces(const Request& r) {
  const Ints& axes = r.attrs.as<ReduceAttrs>().axes;
  r.require(!axes.empty() && are_axes(axes, r.inputs[0].rank()) && std::ranges::is_sorted(axes),
            "axes of its operand, in rising order");
}

void reduces_one_axis(const Request& r) {
  reduces(r);
  r.require(r.attrs.as<ReduceAttrs>().axes.size() == 1, "one axis");
}

void stays_inside(const Request& r, const Window& window) {
  const Shape& base = r.inputs[0].shape();
  r.require(window.start.size() == base.size(), "a start for each axis");
  check_shape(window.shape, r.name);
  Shape low = window.start, high = window.start;
  for (const AffineTerm& term : window.terms) {
    r.require(are_axes({term.view_axis}, window.shape.ssize()) &&
                  are_axes({term.base_axis}, base.ssize()),
              "terms that join an axis of the window to one of the operand");
    (term.step < 0 ? low : high)[term.base_axis] += (window.shape[term.view_axis] - 1) * term.step;
  }
  const Size has_elements = Size::min(numel(window.shape), 1);
  for (std::size_t axis = 0; axis < base.size(); ++axis) {
    r.require_at_most(0, low[axis] * has_elements, "a window inside its operand");
    r.require_at_most(0, (base[axis] - 1 - high[axis]) * has_elements,
                      "a window inside its operand");
  }
}

template <std::size_t kFirst, Combine kLeast, Combine kMost>
void indexes(const Request& r) {
  const auto& attrs = r.attrs.as<IndexAttrs>();
  r.require(
      attrs.axes.size() + kFirst == r.inputs.size() && are_axes(attrs.axes, r.inputs[0].rank()),
      "an index for each of its axes");
  r.require(attrs.combine >= kLeast && attrs.combine <= kMost, "another way to combine");
}

void has_labels(const Request& r, const Contraction& labels) {
  constexpr int64_t kLabels = 1 << 10;
  for (const Ints* list : {&labels.left, &labels.right, &labels.out}) {
    r.require(list->size() <= kMaxStoredRank && are_axes(*list, kLabels),
              "labels that do not repeat");
    for (const int64_t label : *list) {
      r.require(
          labels.left.contains(label) + labels.right.contains(label) + labels.out.contains(label) >=
              2,
          "each label in two lists");
    }
  }
}

void convolves(const Request& r) {
  const auto& attrs = r.attrs.as<Convolution>();
  has_labels(r, attrs.labels);
  r.require(are_axes({attrs.roles[0], attrs.roles[1], attrs.roles[2]}, 3), "each role once");
  r.require(!attrs.size.empty(), "a spatial axis");
  for (const Ints* list : {&attrs.stride, &attrs.dilation, &attrs.padding}) {
    const int64_t least = list == &attrs.padding ? -kMaxStep : 1;
    const auto fits = [&](int64_t step) { return step >= least && step <= kMaxStep; };
    r.require(list->size() == attrs.size.size() && std::ranges::all_of(*list, fits),
              "a stride, a dilation and a padding for each spatial axis");
  }
}

void is_special(const Request& r) {
  const auto [function, order] = r.attrs.as<SpecialAttrs>();
  r.require(r.inputs.size() == (function < Special::kZeta ? 1 : 2), "another number of operands");
  r.require(order >= 0 && order <= (function == Special::kLogGamma ? kMaxStep : 64),
            "a lower order");
}

void samples(const Request& r) {
  r.require(r.inputs[0].dtype() == int64 && is_floating_point(r.inputs[1].dtype()) &&
                is_floating_point(r.inputs[2].dtype()),
            "int64 seeds and floating-point parameters");
}

void draws(const Request& r) {
  const auto& attrs = r.attrs.as<RandomAttrs>();
  const Value& keys = r.inputs[0];
  r.require(keys.dtype() == int64 && keys.rank() > 0 && keys.size(-1).is(2), "pairs of int64 keys");
  r.require(attrs.distribution == Distribution::kBits
                ? attrs.dtype == int64
                : attrs.dtype == float32 || attrs.dtype == float64,
            "int64 for bits, and float32 or float64 for the rest");
}

void transforms(const Request& r) {
  has_axis<Fourier>(r);
  const auto& attrs = r.attrs.as<Fourier>();
  r.require_at_most(1, attrs.length, "a positive length");
  r.require(attrs.roots >= 0 && attrs.roots <= 2, "at most two roots");
}

void has_shape(const Request& r, const Value& value, const Shape& shape, DType dtype) {
  r.require(value.dtype() == dtype && require_equal(value.shape(), shape, r.name),
            "operands whose types go together");
}

// (b, a), then further matrices like `a`, and with `kHasPivots` its pivots last.
template <bool kHasPivots>
void solves(const Request& r) {
  const Value &b = r.inputs[0], &a = r.inputs[1];
  require_matrices(b, r.name);
  for (const Value& matrix : r.inputs.subspan(1, r.inputs.size() - 1 - kHasPivots))
    has_shape(r, matrix, batch_shape(b, {b.size(-2), b.size(-2)}), b.dtype());
  if (kHasPivots) has_shape(r, r.inputs.back(), batch_shape(a, {a.size(-1)}), int32);
}

void are_alike(const Request& r) {
  for (const Value& each : r.inputs) has_shape(r, each, r.inputs[0].shape(), r.inputs[0].dtype());
}

void orders_rows(const Request& r) {
  const Value& pivots = r.inputs[0];
  r.require(pivots.dtype() == int32 && pivots.rank() > 0, "int32 pivots");
  r.require_at_most(pivots.size(-1), r.attrs.as<SizeAttrs>().size, "a row for each pivot");
}

Operation plain(const char* name, std::size_t inputs, Check check = nullptr) {
  return {name, inputs, inputs, nullptr, nullptr, check};
}

template <class T>
Operation with(const char* name, std::size_t min, std::size_t max, Check check = nullptr) {
  const auto read = [](FieldVisitor& reader) -> Attrs {
    T attrs{};
    attrs.fields(reader);
    return attrs;
  };
  const auto write = [](const Attrs& attrs, FieldVisitor& writer) {
    T(attrs.as<T>()).fields(writer);
  };
  return {name, min, max, read, write, check};
}

Operation optional(Operation operation) {
  operation.may_lack_attrs = true;
  return operation;
}

Operation check_of_sizes() {
  Operation operation = with<CheckAttrs>("check_sizes", 0, 0);
  operation.primitive_name = "check";
  operation.read = [](FieldVisitor& reader) -> Attrs {
    CheckAttrs attrs{.condition = SizeCondition()};
    attrs.fields(reader);
    return attrs;
  };
  return operation;
}

std::vector<Operation> rows() {
  using enum Combine;
  std::vector<Operation> all{
      with<DTypeAttrs>("convert", 1, 1),
      optional(with<SlopeFromInput>("sigmoid", 1, 1)),
      optional(with<UsuallyTrue>("where", 3, 3)),
      with<SpecialAttrs>("special", 1, 2, is_special),
      with<SampleAttrs>("sample", 3, 3, samples),
      with<RandomAttrs>("random", 1, 1, draws),

      with<FullAttrs>("full", 0, 0),
      with<TypeAttrs>("empty", 0, 0),
      with<TypeAttrs>("iota", 0, 0,
                      [](const Request& r) {
                        const Type& type = r.attrs.as<TypeAttrs>().type;
                        r.require(type.shape.size() == 1 && type.dtype == int64, "an int64 vector");
                      }),
      with<SizeAttrs>("size_value", 0, 0),

      with<ShapeAttrs>("reshape", 1, 1),
      with<AxesAttrs>("permute", 1, 1, is_permutation),
      with<ShapeAttrs>("broadcast", 1, 1),
      with<DTypeAttrs>("bitcast", 1, 1,
                       [](const Request& r) {
                         r.require(r.attrs.as<DTypeAttrs>().dtype != bool_, "a dtype but bool");
                       }),
      plain("stop_gradient", 1),
      optional(with<AxesAttrs>("copy", 1, 1, is_permutation)),
      with<AxisAttrs>("concat", 1, kAny, has_axis<AxisAttrs>),
      with<Window>("slice", 1, 1, [](const Request& r) { stays_inside(r, r.attrs.as<Window>()); }),
      with<UpdateAttrs>(
          "update_slice", 2, 2,
          [](const Request& r) { stays_inside(r, r.attrs.as<UpdateAttrs>().window); }),

      with<IndexAttrs>("gather", 2, kAny, indexes<1, kAssign, kAssign>),
      with<IndexAttrs>("scatter", 3, kAny, indexes<2, kAssign, Combine::kSum>),
      with<IndexAttrs>("scatter_reduce", 3, kAny, indexes<2, Combine::kProd, Combine::kMin>),
      with<BoundAttrs>("bind_size", 1, 1,
                       [](const Request& r) {
                         has_shape(r, r.inputs[0], {}, int64);
                         r.require_at_most(0, r.attrs.as<BoundAttrs>().size,
                                           "a bound of 0 or more");
                       }),
      with<ShapeAttrs>("true_positions", 1, 1,
                       [](const Request& r) {
                         const Value& mask = r.inputs[0];
                         const Shape& shape = r.attrs.as<ShapeAttrs>().shape;
                         r.require(mask.rank() == 1 && mask.dtype() == bool_ && shape.size() == 1,
                                   "a bool vector, and one size");
                         r.require_at_most(shape[0], mask.size(0), "no more than there can be");
                       }),
      with<SortAttrs>("argsort", 1, 1, has_axis<SortAttrs>),
      with<SearchAttrs>("search_sorted", 2, 2,
                        [](const Request& r) {
                          has_axis<SearchAttrs>(r);
                          r.require(r.attrs.as<SearchAttrs>().axis + 1 == r.inputs[0].rank(),
                                    "the last axis");
                        }),

      with<ReduceAttrs>("sum", 1, 1, reduces),
      with<ReduceAttrs>("prod", 1, 1, reduces),
      with<ReduceAttrs>("amax", 1, 1, reduces),
      with<ReduceAttrs>("amin", 1, 1, reduces),
      with<ReduceAttrs>("argmax", 1, 1, reduces_one_axis),
      with<ReduceAttrs>("argmin", 1, 1, reduces_one_axis),
      with<ScanAttrs>("cumsum", 1, 1, has_axis<ScanAttrs>),
      with<ScanAttrs>("cumprod", 1, 1, has_axis<ScanAttrs>),
      with<ScanAttrs>("recurrence", 2, 2,
                      [](const Request& r) {
                        has_axis<ScanAttrs>(r);
                        r.require(r.inputs[0].rank() == r.inputs[1].rank(), "operands of one rank");
                      }),
      with<ExtremeScanAttrs>("cum_arg_extreme", 1, 1,
                             [](const Request& r) {
                               has_axis<ExtremeScanAttrs>(r);
                               r.require(r.attrs.as<ExtremeScanAttrs>().extreme >= Combine::kMax,
                                         "max or min");
                             }),

      with<Contraction>("contract", 2, 2,
                        [](const Request& r) { has_labels(r, r.attrs.as<Contraction>()); }),
      with<Convolution>("convolution", 2, 2, convolves),
      with<Fourier>("fft", 1, 1, transforms),

      with<LuAttrs>("lu", 1, 1),
      with<SizeAttrs>("row_order", 1, 1, orders_rows),
      with<MatrixAttrs>("cholesky", 1, 1),
      with<MatrixAttrs>("ldl_factor", 1, 1),
      plain("qr", 1),
      plain("geqrf", 1),
      with<SpectrumAttrs>("eigh", 1, 1),
      with<SpectrumAttrs>("svd", 1, 1),
      optional(with<SpectrumAttrs>("eig", 1, 1)),
      with<MatrixAttrs>("triangular_solve", 2, 2, solves<false>),
      with<MatrixAttrs>("lu_solve", 4, 4, solves<true>),
      with<MatrixAttrs>("ldl_solve", 3, 3, solves<true>),
      plain("det", 1),
      plain("slogdet", 1),
      {"cofactors", 1, 8, nullptr, nullptr, are_alike},
      plain("matrix_exp", 1),

      with<CheckAttrs>(
          "check", 1, 2,
          [](const Request& r) { has_shape(r, r.inputs[0], r.inputs.back().shape(), bool_); }),
      check_of_sizes(),
  };
  for (const char* name :
       {"neg",   "abs",   "sign",       "floor", "round", "trunc", "sqrt",
        "exp",   "expm1", "log",        "log1p", "sin",   "cos",   "tan",
        "asin",  "acos",  "atan",       "sinh",  "cosh",  "tanh",  "asinh",
        "acosh", "atanh", "logsigmoid", "erf",   "erfc",  "conj",  "bitwise_not"})
    all.push_back(plain(name, 1));
  for (const char* name : {"add",
                           "sub",
                           "mul",
                           "div",
                           "fmod",
                           "pow",
                           "atan2",
                           "hypot",
                           "maximum",
                           "minimum",
                           "copysign",
                           "nextafter",
                           "bitwise_and",
                           "bitwise_or",
                           "bitwise_xor",
                           "bitwise_left_shift",
                           "bitwise_right_shift",
                           "eq",
                           "ne",
                           "lt",
                           "le"})
    all.push_back(plain(name, 2));
  return all;
}

struct Table {
  Table() {
    for (Operation& row : all) {
      const std::string_view own = row.primitive_name ? row.primitive_name : row.name;
      for (const Primitive* primitive : all_primitives()) {
        if (own == primitive->name()) row.primitive = primitive;
      }
      by_name[row.name] = &row;
      by_primitive.try_emplace(row.primitive, &row);
    }
  }

  std::vector<Operation> all = rows();
  std::unordered_map<std::string_view, const Operation*> by_name;
  std::unordered_map<const Primitive*, const Operation*> by_primitive;
};

const Table& table() {
  static const Table& instance = *new Table;
  return instance;
}

}  // namespace

void Request::require(bool holds, const char* needs) const {
  if (!holds) fail(name, "needs ", needs);
}

void Request::require_at_most(const Size& size, const Size& limit, const char* needs) const {
  const Size slack = simplified(limit - size);
  if (!slack.is_symbolic()) return require(slack >= 0, needs);
  if (is_never_negative(slack)) return;
  nodes.push_back(
      size_check({SizeCondition::kAtMost, 0, slack}, kBoundsCheck, text(name, " needs ", needs)));
}

const Operation* find_operation(std::string_view name) {
  const auto found = table().by_name.find(name);
  return found == table().by_name.end() ? nullptr : found->second;
}

const Operation* find_operation(const GraphNode& node) {
  if (is_size_check(node)) return find_operation("check_sizes");
  const auto found = table().by_primitive.find(node.primitive);
  return found == table().by_primitive.end() ? nullptr : found->second;
}

}  // namespace taper::detail::exporting
