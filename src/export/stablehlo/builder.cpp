#include "export/stablehlo/builder.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "core/thread_state.h"
#include "dispatch/dispatch.h"
#include "primitives/layout.h"

namespace taper::detail::stablehlo {
namespace {

std::string hex(const char* bytes, int64_t count) {
  std::string digits = "\"0x";
  for (const unsigned char byte : std::string_view(bytes, count))
    digits += {"0123456789ABCDEF"[byte >> 4], "0123456789ABCDEF"[byte & 15]};
  return digits + '"';
}

std::string number(const Scalar& scalar, DType dtype) {
  if (dtype == bool_) return scalar.to_bool() ? "true" : "false";
  alignas(16) char bytes[32];
  scalar.store(bytes, dtype);
  const Scalar rounded = Scalar::load(bytes, dtype);
  if (is_integral(dtype)) return text(rounded.to_int());
  if (is_complex(dtype) || !std::isfinite(rounded.to_double())) return hex(bytes, itemsize(dtype));
  std::snprintf(bytes, sizeof(bytes), "%.*e", dtype == float64 ? 16 : 8, rounded.to_double());
  // The locale may have put a comma there.
  bytes[bytes[0] == '-' ? 2 : 1] = '.';
  return bytes;
}

// The result of an operation that only moves elements.
Ssa like(const Ssa& source, Ssa result) {
  result.splat = source.splat, result.interval = source.interval;
  result.is_arithmetic = source.is_arithmetic;
  return result;
}

}  // namespace

std::string to_string(const ArrayType& type) {
  constexpr const char* kNames[] = {"i1",  "ui8",  "i8",  "i16", "i32",          "i64",
                                    "f16", "bf16", "f32", "f64", "complex<f32>", "complex<f64>"};
  std::string result = "tensor<";
  for (const int64_t size : type.shape) result += text(size, "x");
  return result + kNames[static_cast<int>(type.dtype)] + ">";
}

std::string array(const Ints& ints) {
  const std::string items = list(ints);
  return ints.empty() ? "array<i64>" : "array<i64: " + items.substr(1, items.size() - 2) + ">";
}

std::string joined(const std::vector<std::string>& items) {
  std::string result;
  for (const std::string& item : items) result += (result.empty() ? "" : ", ") + item;
  return result;
}

std::string names_of(const Ssas& values) {
  std::vector<std::string> names;
  for (const Ssa& value : values) names.push_back(value.name);
  return joined(names);
}

std::string types_of(const Ssas& values) {
  std::vector<std::string> types;
  for (const Ssa& value : values) types.push_back(to_string(value));
  return joined(types);
}

Ssa Builder::argument(const ArrayType& type) { return {type, text("%", count_++)}; }

Ssas Builder::op(std::string_view name, const Ssas& operands, const std::vector<ArrayType>& results,
                 const std::string& attributes, const std::vector<std::string>& regions) {
  Ssas made;
  for (const ArrayType& type : results) made.push_back(argument(type));
  lines += text(indent_, names_of(made), made.empty() ? "\"" : " = \"",
                name.find('.') == name.npos ? "stablehlo." : "", name, "\"(", names_of(operands),
                ")", regions.empty() ? "" : " (" + joined(regions) + ")",
                attributes.empty() ? "" : " {" + attributes + "}", " : (", types_of(operands),
                ") -> (", types_of(made), ")\n");
  return made;
}

std::string Builder::region(const std::vector<ArrayType>& types, const Body& body) {
  Ssas arguments;
  std::vector<std::string> declared;
  for (const ArrayType& type : types) {
    arguments.push_back(argument(type));
    declared.push_back(text(arguments.back().name, ": ", type));
  }
  const std::string closing = indent_ + "}";
  const ScopedValue outer_lines(lines, types.empty() ? "{\n" : "{ ^b(" + joined(declared) + "):\n");
  const ScopedValue outer_failed(failed, std::nullopt);
  const ScopedValue outer_indent(indent_, indent_ + "  ");
  op("return", body(arguments), std::vector<ArrayType>());
  return lines + closing;
}

std::string Builder::combiner(std::string_view name, DType dtype) {
  return region({{{}, dtype}, {{}, dtype}}, [&](const Ssas& x) { return Ssas{map(name, x)}; });
}

Ssa Builder::constant(const Value& host) {
  const ArrayType type{concrete(host.shape()), host.dtype()};
  if (type.count() <= 1)
    return full(type, type.count() == 0 ? 0 : Scalar::load(host.bytes(), type.dtype));
  const Value dense = execute(prim::kCopy, {&host, 1}, prim::AxesAttrs{range(0, host.rank())})[0];
  // MLIR packs bools into bits.
  const ArrayType stored = type.with(type.dtype == bool_ ? uint8 : type.dtype);
  const std::string digits = hex(dense.bytes(), type.count() * itemsize(type.dtype));
  Ssa result = op("constant", {}, stored, text("value = dense<", digits, "> : ", stored));
  if (type.dtype == int64) {
    const auto [least, most] = std::ranges::minmax(std::span(dense.data<int64_t>(), type.count()));
    result.interval = {least, most};
  }
  return convert(result, type.dtype);
}

Ssa Builder::full(const ArrayType& type, const Scalar& scalar) {
  const ArrayType one = type.element();
  Ssa result =
      op("constant", {}, one, text("value = dense<", number(scalar, one.dtype), "> : ", one));
  result.splat = scalar;
  if (type.dtype == int64) result.interval = {scalar.to_int(), scalar.to_int()};
  return broadcast(result, type.shape);
}

Ssa Builder::iota(const ArrayType& type, int64_t axis) {
  Ssa result = op("iota", {}, type, text("iota_dimension = ", axis, " : i64"));
  result.interval = {0, type.shape[axis] - 1};
  return result;
}

Ssa Builder::convert(const Ssa& x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (dtype == bool_) return compare(x, "NE", 0);
  if (is_complex(x.dtype) && !is_complex(dtype))
    return convert(op("real", {x}, x.with(to_real(x.dtype))), dtype);
  if (is_complex(dtype) && !is_complex(x.dtype) && x.dtype != to_real(dtype))
    return convert(convert(x, to_real(dtype)), dtype);
  // XLA saturates, where a narrow integer should wrap.
  if (is_inexact(x.dtype) && is_integral(dtype) && itemsize(dtype) < 4)
    return convert(convert(x, int64), dtype);
  Ssa result = op("convert", {x}, x.with(dtype));
  if (x.dtype == bool_) result.interval = {0, 1};
  return result;
}

Ssa Builder::reshape(const Ssa& x, const Ints& shape) {
  return x.shape == shape ? x : like(x, op("reshape", {x}, x.with(shape)));
}

Ssa Builder::transpose(const Ssa& x, const Ints& order) {
  if (order == range(0, x.rank())) return x;
  Ints shape;
  for (const int64_t axis : order) shape.push_back(x.shape[axis]);
  return like(x, op("transpose", {x}, x.with(shape), "permutation = " + array(order)));
}

Ssa Builder::move_axis(const Ssa& x, int64_t from, int64_t to) {
  Ints order = range(0, x.rank());
  order.erase_at(from);
  order.insert_at(to, from);
  return transpose(x, order);
}

Ssa Builder::reverse(const Ssa& x, const Ints& axes) {
  return axes.empty() ? x : like(x, op("reverse", {x}, x, "dimensions = " + array(axes)));
}

Ssa Builder::slice(const Ssa& x, const Ints& start, const Ints& shape, const Ints& steps) {
  if (shape == x.shape) return x;
  Ints limit;
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    limit.push_back(start[axis] + std::max<int64_t>((shape[axis] - 1) * steps[axis] + 1, 0));
  return like(x, op("slice", {x}, x.with(shape),
                    text("start_indices = ", array(start), ", limit_indices = ", array(limit),
                         ", strides = ", array(steps))));
}

Ssa Builder::narrow(const Ssa& x, int64_t axis, int64_t length) {
  Ints shape = x.shape;
  shape[axis] = length;
  return slice(x, Ints(x.rank(), 0), shape, Ints(x.rank(), 1));
}

Ssa Builder::broadcast(const Ssa& x, const Ints& shape, const Ints& axes) {
  if (x.shape == shape && axes == range(0, x.rank())) return x;
  return like(x,
              op("broadcast_in_dim", {x}, x.with(shape), "broadcast_dimensions = " + array(axes)));
}

Ssa Builder::broadcast(const Ssa& x, const Ints& shape) {
  return broadcast(x, shape, range(shape.ssize() - x.rank(), shape.ssize()));
}

Ssa Builder::compare(const Ssa& a, const char* relation, const Ssa& b) {
  return op("compare", {a, b}, a.with(bool_),
            text("comparison_direction = #stablehlo<comparison_direction ", relation, ">"));
}

Ssa Builder::conj(const Ssa& x) {
  if (!is_complex(x.dtype)) return x;
  const ArrayType part = x.with(to_real(x.dtype));
  return op("complex", {op("real", {x}, part), map("negate", {op("imag", {x}, part)})}, x);
}

Ssa Builder::reduce(std::string_view name, const Ssa& x, const Ints& axes, const Scalar& identity) {
  if (axes.empty()) return x;
  Ints shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!axes.contains(axis)) shape.push_back(x.shape[axis]);
  }
  return op("reduce", {x, full(x.element(), identity)}, x.with(shape),
            "dimensions = " + array(axes), {combiner(name, x.dtype)});
}

void Builder::fail_if(const Ssa& faults) {
  const Ssa any = reduce("or", faults, range(0, faults.rank()), false);
  failed = failed ? map("or", {*failed, any}) : any;
}

}  // namespace taper::detail::stablehlo
