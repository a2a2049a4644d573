// Contractions, convolutions, Fourier transforms and triangular matrices, for which XLA has tuned
// kernels.
#include <cmath>

#include "export/decompose/rules.h"
#include "export/stablehlo/module.h"
#include "export/stablehlo/rules.h"
#include "primitives/convolution.h"
#include "primitives/fourier.h"
#include "primitives/linalg/factorise.h"
#include "primitives/linalg/solve.h"

namespace taper::detail::stablehlo {
namespace {

using namespace prim;

std::string precision_config(const Builder& b) {
  const std::string one = "#stablehlo<precision " + b.precision + ">";
  return "precision_config = [" + one + ", " + one + "]";
}

// The labels of a product, by the lists that they are in.
struct Labels {
  Labels(const Ints& left, const Ints& right, const Ints& out) {
    for (const int64_t label : left)
      (!right.contains(label) ? of_left : out.contains(label) ? shared : summed).push_back(label);
    for (const int64_t label : right) {
      if (!left.contains(label)) of_right.push_back(label);
    }
  }

  Ints shared, of_left, of_right, summed;
};

Ints chained(std::initializer_list<Ints> lists) {
  Ints all;
  for (const Ints& each : lists) all.append(each);
  return all;
}

Ints places_of(const Ints& labels, const Ints& within) {
  Ints places;
  for (const int64_t label : labels) places.push_back(within.index_of(label));
  return places;
}

Ssas contract(Builder& b, const Node& node) {
  const auto& [left, right, out] = node.attrs.as<Contraction>();
  const Labels labels(left, right, out);
  const Ints made = chained({labels.shared, labels.of_left, labels.of_right});
  ArrayType type{{}, compute_dtype(node.out().dtype)};
  for (const int64_t axis : places_of(made, out)) type.shape.push_back(node.out().shape[axis]);
  const Ssa product = b.op("dot_general", node.inputs, type,
                           text("dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = ",
                                places_of(labels.shared, left),
                                ", rhs_batching_dimensions = ", places_of(labels.shared, right),
                                ", lhs_contracting_dimensions = ", places_of(labels.summed, left),
                                ", rhs_contracting_dimensions = ", places_of(labels.summed, right),
                                ">, ", precision_config(b)));
  return {b.convert(b.transpose(product, places_of(out, made)), node.out().dtype)};
}

// As [first, second, spatial...], where each of the two joins the axes with those labels.
Ssa grouped(Builder& b, const Ssa& x, const Ints& own, const Ints& first, const Ints& second) {
  Ints order, shape;
  for (const Ints* group : {&first, &second}) {
    shape.push_back(1);
    for (const int64_t axis : places_of(*group, own))
      order.push_back(axis), shape.back() *= x.shape[axis];
  }
  order.append(range(own.ssize(), x.rank()));
  shape.append(x.shape.sub(own.size()));
  return b.reshape(b.transpose(x, order), shape);
}

// XLA slides its right operand over its left one. With i = o * stride + k * dilation - padding:
//
//   result   left     right             steps by   spreads left by   spreads right by
//   output   input    weight            stride     1                 dilation
//   weight   input    output            dilation   1                 stride
//   input    output   reversed weight   1          stride            dilation
Ssas convolution(Builder& b, const Node& node) {
  using enum Convolution::Role;
  const auto& conv = node.attrs.as<Convolution>();
  const Convolution::Role result = conv.roles[2];
  const int place = conv.place_of(result == kInput ? kOutput : kInput);
  const Ints& left = place == 0 ? conv.labels.left : conv.labels.right;
  const Ints& right = place == 0 ? conv.labels.right : conv.labels.left;
  const Ints& out = conv.labels.out;
  const Labels labels(left, right, out);
  const int64_t spatial = conv.stride.ssize();
  const Ssa image =
      grouped(b, node.inputs[place], left, labels.of_left, chained({labels.shared, labels.summed}));
  Ssa filter = grouped(b, node.inputs[1 - place], right, chained({labels.shared, labels.of_right}),
                       labels.summed);
  if (result == kInput) filter = b.reverse(filter, range(2, 2 + spatial));

  const Ints ones(spatial, 1), sizes = node.out().shape.sub(out.size());
  const Ints& steps = result == kOutput ? conv.stride : result == kWeight ? conv.dilation : ones;
  const Ints& left_gaps = result == kInput ? conv.stride : ones;
  const Ints& right_gaps = result == kWeight ? conv.stride : conv.dilation;
  std::vector<std::string> padding;
  std::string axes;
  for (int64_t d = 0; d < spatial; ++d) {
    const int64_t reach = (filter.shape[2 + d] - 1) * right_gaps[d];
    const int64_t low = result == kInput ? reach - conv.padding[d] : conv.padding[d];
    const int64_t last = (image.shape[2 + d] - 1) * left_gaps[d];
    padding.push_back(list({low, (sizes[d] - 1) * steps[d] + reach - last - low}));
    axes += text(", ", d);
  }
  const Ssa sums = b.op(
      "convolution", {image, filter},
      ArrayType{chained({{image.shape[0], filter.shape[0]}, sizes}), compute_dtype(image.dtype)},
      text("dimension_numbers = #stablehlo.conv<[b, f", axes, "]x[o, i", axes, "]->[b, f", axes,
           "]>, window_strides = ", array(steps), ", padding = dense<[", joined(padding),
           "]> : tensor<", spatial, "x2xi64>, lhs_dilation = ", array(left_gaps),
           ", rhs_dilation = ", array(right_gaps),
           ", feature_group_count = ", image.shape[1] / filter.shape[1],
           " : i64, batch_group_count = 1 : i64, ", precision_config(b)));

  const Ints made = chained({labels.of_left, labels.shared, labels.of_right});
  Ints shape;
  for (const int64_t axis : places_of(made, out)) shape.push_back(node.out().shape[axis]);
  const Ints order = chained({places_of(out, made), range(out.ssize(), node.out().rank())});
  return {b.convert(b.transpose(b.reshape(sums, chained({shape, sizes})), order), image.dtype)};
}

// XLA's real transforms have one sign each, and its inverses divide by the length.
Ssas fft(Builder& b, const Node& node) {
  const auto& fourier = node.attrs.as<Fourier>();
  const int64_t last = node.x().rank() - 1, length = fourier.length.concrete();
  const bool is_complex = fourier.kind == Fourier::kComplex;
  const bool is_inverse = is_complex ? fourier.inverse : fourier.kind == Fourier::kToReal;
  const bool conjugates = is_inverse != fourier.inverse;
  Ssa x = b.move_axis(node.x(), fourier.axis, last);
  if (conjugates) x = b.conj(x);
  ArrayType type = x.with(node.out().dtype);
  type.shape.back() = node.out().shape[fourier.axis];
  x = b.op("fft", {x}, type,
           text("fft_type = #stablehlo<fft_type ", is_inverse ? "I" : "", is_complex ? "" : "R",
                "FFT>, fft_length = ", array({length})));
  if (conjugates) x = b.conj(x);
  if (const int64_t roots = fourier.roots - (is_inverse ? 2 : 0); roots != 0) {
    const Ssa scale = b.full(x.with(to_real(x.dtype)), std::pow(length, -0.5 * double(roots)));
    const auto scaled = [&](const char* part) {
      return b.map("multiply", {b.op(part, {x}, scale), scale});
    };
    x = x.dtype == scale.dtype ? b.map("multiply", {x, scale})
                               : b.op("complex", {scaled("real"), scaled("imag")}, x);
  }
  return {b.move_axis(x, last, fourier.axis)};
}

Ssas triangular_solve(Builder& b, const Node& node) {
  const int flags = node.attrs.as<MatrixAttrs>().flags;
  return {b.op("triangular_solve", {node.inputs[1], node.x()}, node.out(),
               text("left_side = true, lower = ", (flags & kUpper) == 0 ? "true" : "false",
                    ", unit_diagonal = ", (flags & kUnitDiagonal) != 0 ? "true" : "false",
                    ", transpose_a = #stablehlo<transpose NO_TRANSPOSE>"))};
}

// XLA's gives NaN for a matrix that is not positive definite, and does not say where it failed.
// The decomposition runs only then.
Ssas cholesky(Builder& b, const Node& node) {
  const Ssa& a = node.x();
  const int64_t rows = a.rank() - 2, columns = a.rank() - 1;
  const bool is_upper = (node.attrs.as<MatrixAttrs>().flags & kUpper) != 0;
  const Ssa row = b.iota(a.with(int32), rows), column = b.iota(a.with(int32), columns);
  const Ssa found =
      b.op("cholesky", {is_upper ? b.move_axis(a, rows, columns) : a}, a, "lower = true");
  const Ssa lower = b.select(b.compare(row, "GE", column), found, b.full(a, 0));
  const Ssa is_sound = b.map("or", {b.compare(row, "NE", column), b.compare(lower, "GT", 0)});
  const Ssa all_sound = b.reduce("and", is_sound, range(0, a.rank()), true);

  exporting::SymbolCopies copy;
  const Graph slow = exporting::retrace({{to_shape(a.shape), a.dtype}}, copy, [&](Inputs inputs) {
    return exporting::decompose_factorisation(node.primitive, inputs, node.attrs);
  });
  const auto as_found = [&](const Ssas&) { return Ssas{lower, b.full(node.outputs[1], 0)}; };
  const auto again = [&](const Ssas&) {
    return emit_graph(b, exporting::decompose(slow, target()), {a});
  };
  return b.op("if", {all_sound}, node.outputs, "", {b.region({}, as_found), b.region({}, again)});
}

// A loop over the columns is faster for small matrices.
bool has_large_matrices(const Primitive&, Inputs inputs, const Attrs&) {
  constexpr int64_t kMinSide = 32;
  return is_floating_point(inputs[0].dtype()) && inputs[0].size(-1).lower() >= kMinSide;
}

bool has_floats(const Primitive&, Inputs inputs, const Attrs&) {
  return is_floating_point(inputs[0].dtype());
}

}  // namespace

Rules product_rules() {
  return {{&kContract, contract},
          {&kConvolution, convolution, has_floats},
          {&kFft, fft},
          {&kCholesky, cholesky, has_large_matrices},
          {&kTriangularSolve, triangular_solve}};
}

}  // namespace taper::detail::stablehlo
