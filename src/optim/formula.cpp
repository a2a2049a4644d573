#include "optim/formula.h"

#include <algorithm>

#include "graph/trace/tracer.h"
#include "loop_ir/cache.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "taper/tensor/modes.h"
#include "tensor/read_only.h"

namespace taper::detail {
namespace {

constexpr std::size_t kArrays = std::tuple_size_v<decltype(Variables::arrays)>;
constexpr std::size_t kCoefficients = std::tuple_size_v<decltype(Variables::coefficients)>;
constexpr int64_t kLongWorkElements = 1 << 15;

DType working_dtype(const Operands& operands) {
  return compute_dtype(operands.arrays[kParameter].dtype());
}

// 16-bit floats are widened, and rounded once at the end.
void evaluate(Formula formula, const Operands& operands, Variables& variables) {
  for (Value& array : variables.arrays) {
    if (array) array = prim::convert(array, working_dtype(operands));
  }
  formula(variables);
  variables.arrays[kGradient] = {};
  for (std::size_t i = 0; i < kArrays; ++i) {
    Value& array = variables.arrays[i];
    if (array) array = prim::convert(array, operands.arrays[i].dtype());
  }
}

void apply_by_primitives(Formula formula, const Operands& operands, const char* op) {
  const DType dtype = working_dtype(operands);
  const Device device = operands.arrays[kParameter].device();
  Variables variables;
  for (std::size_t i = 0; i < kArrays; ++i) {
    if (!operands.arrays[i].defined()) continue;
    // Backward needs the elements that are about to be overwritten.
    const Value& value = value_of(operands.arrays[i]);
    variables.arrays[i] = is_grad_enabled() ? prim::copy(value) : value;
  }
  for (std::size_t i = 0; i < kCoefficients; ++i) {
    const std::optional<Number>& number = operands.coefficients[i];
    if (!number) continue;
    variables.coefficients[i] = number->is_known()
                                    ? literal(number->value(), dtype)
                                    : value_of(number->operand().tensor().to(dtype).to(device));
  }
  evaluate(formula, operands, variables);
  for (std::size_t i = 0; i < kArrays; ++i) {
    if (variables.arrays[i]) assign(operands.arrays[i], std::move(variables.arrays[i]), op);
  }
}

// Array `i` is at place `i`, and the coefficients are in a row at the place after those.
RegionBuilder trace_region(Formula formula, const Operands& operands, int64_t length) {
  const DType dtype = working_dtype(operands);
  std::vector<std::pair<int, int64_t>> input_places;
  Tracer tracer;
  {
    const auto input = [&](Type type, std::size_t place, int64_t offset) {
      input_places.emplace_back(place, offset);
      return tracer.input(dataless_value(contiguous_layout(std::move(type))));
    };
    Variables variables;
    for (std::size_t i = 0; i < kArrays; ++i) {
      const Tensor& array = operands.arrays[i];
      if (array.defined()) variables.arrays[i] = input({{length}, array.dtype()}, i, 0);
    }
    for (std::size_t i = 0; i < kCoefficients; ++i) {
      if (!operands.coefficients[i]) continue;
      variables.coefficients[i] = input({{}, dtype}, kArrays, i * itemsize(dtype));
    }
    const TraceScope scope(tracer);
    evaluate(formula, operands, variables);
    for (const Value& array : variables.arrays) {
      if (array) tracer.output(array);
    }
  }
  const Graph graph = tracer.finish().graph;

  RegionBuilder region({length});
  for (const Layout& value : graph.values)
    region.add_buffer(value.dtype, {value.shape.empty() ? 0 : 1});
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    Region::Buffer& buffer = region.buffer(graph.inputs[i]);
    std::tie(buffer.place, buffer.offset) = input_places[i];
  }
  if (!graph.constants.empty()) fail("optim", "a formula must take its constants as coefficients");
  for (const GraphNode& node : graph.nodes) {
    region.add_map(prim::op_of(*node.primitive).value(), node.outputs[0],
                   {node.inputs.begin(), node.inputs.end()});
  }
  const std::vector<std::size_t> last_use = last_uses(graph);
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    const int before = graph.inputs[i < kGradient ? i : i + 1], after = graph.outputs[i];
    // The new elements go straight to their place, unless the old ones are read later.
    const auto rest = std::span(graph.nodes).subspan(last_use[before] + 1);
    const auto makes = [&](const GraphNode& node) { return node.outputs[0] == after; };
    if (makes(graph.nodes[last_use[before]]) || std::any_of(rest.begin(), rest.end(), makes)) {
      region.buffer(after).place = region.buffer(before).place;
    } else {
      region.add_map(Op::kConvert, before, {after});
    }
  }
  return region;
}

Ref<CompiledRegion> region_for(Formula formula, const Operands& operands, int64_t length) {
  int64_t form = 0;
  for (const Tensor& array : operands.arrays) {
    form = form * 32 + (array.defined() ? static_cast<int>(array.dtype()) + 1 : 0);
  }
  for (const auto& number : operands.coefficients) form = form * 2 + number.has_value();
  return cached_region(reinterpret_cast<const void*>(formula), {form, length},
                       [&] { return trace_region(formula, operands, length); });
}

// Whether the arrays can all be walked as one flat row, and nothing else needs to see the work.
bool can_fuse(const Operands& operands) {
  if (is_grad_enabled()) return false;
  const Tensor& parameter = operands.arrays[kParameter];
  for (std::size_t i = 0; i < kArrays; ++i) {
    const Tensor& array = operands.arrays[i];
    if (!array.defined()) continue;
    if (!is_unobserved(array) || is_read_only(value_of(array))) return false;
    if (array.is_contiguous() ? !parameter.is_contiguous() : array.strides() != parameter.strides())
      return false;
    for (std::size_t j = 0; j < i; ++j) {
      const Tensor& other = operands.arrays[j];
      if (other.defined() && MemoryRange(value_of(array).innermost())
                                 .overlaps(MemoryRange(value_of(other).innermost())))
        return false;
    }
  }
  for (const auto& number : operands.coefficients) {
    if (number && !number->is_known()) return false;
  }
  return is_dense(parameter.shape(), parameter.strides());
}

}  // namespace

void apply_in_place(Formula formula, const Operands& operands, const char* op) {
  if (!can_fuse(operands)) return apply_by_primitives(formula, operands, op);
  const int64_t length = operands.arrays[kParameter].numel().concrete();
  if (length == 0) return;
  const Ref<CompiledRegion> region = region_for(formula, operands, length);
  Place places[kArrays + 1];
  Ref<Storage> held[kArrays];
  for (std::size_t i = 0; i < kArrays; ++i) {
    if (!operands.arrays[i].defined()) continue;
    const Value& array = value_of(operands.arrays[i]).innermost();
    held[i] = array.storage();
    places[i] = {held[i].get(), array.layout().offset.concrete() * itemsize(array.dtype())};
    if (i != kGradient) ++held[i]->version;
  }
  const DType dtype = working_dtype(operands);
  const Value row = host_value(contiguous_layout({{kCoefficients}, dtype}));
  for (std::size_t i = 0; i < kCoefficients; ++i) {
    const std::optional<Number>& number = operands.coefficients[i];
    if (number) Scalar(number->value()).store(row.bytes() + i * itemsize(dtype), dtype);
  }
  places[kArrays] = {row.storage().get(), 0};
  const LongWork long_work(length >= kLongWorkElements);
  region->run(places);
}

}  // namespace taper::detail
