// Any bytes either raise an Error, or give a program that runs and has a form in C, or raises one.
//
// Checksums would stop nearly every change to a file, so an input that is JSON gets the rest of a
// file around it. Its mutations change one value of the tree at a time.
#include <nlohmann/json.hpp>
#include <random>

#include "export/format/format.h"
#include "taper/ops/factories.h"
#include "tensor/access.h"

using namespace taper;
using namespace taper::detail;
using Json = nlohmann::json;

extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t room);

namespace {

std::string file_around(std::string_view json) {
  exporting::Document document{std::string(json)};
  for (const Json& type : Json::parse(json).value("tensors", Json::array())) {
    const Encoding* encoding = find_encoding(&Encoding::name, type.at(0).get<std::string>());
    const Shape shape = to_shape(type.at(1).get<std::vector<int64_t>>());
    if (!encoding || numel(shape) > 1000) break;
    document.tensors.push_back(value_of(ones(shape, {encoding->dtype})));
  }
  std::string bytes;
  exporting::write_container([&](std::string_view piece) { bytes += piece; }, document, {});
  return bytes;
}

// A valid program may take any time and any memory.
bool is_quick(const Graph& graph) {
  const auto is_small = [](const Size& size) {
    return size.is_data_dependent() || std::abs(size.estimate()) < 200;
  };
  for (const Layout& value : graph.values) {
    if (!std::ranges::all_of(value.shape, is_small) ||
        (!is_symbolic(value) && numel(value.shape) > 10'000))
      return false;
  }
  return std::ranges::all_of(graph.nodes, [](const GraphNode& node) {
    const std::string_view name = node.primitive->name();
    return name != "while_loop" && name != "special" && name != "sample" &&
           std::ranges::all_of(node.bodies, [](const auto& body) { return is_quick(*body); });
  });
}

void use(const ExportedProgram& program) {
  for (const auto& each : program._program().cases) {
    if (!is_quick(each.program->graph())) return;
  }
  const Graph& graph = program._program().cases[0].program->graph();
  Tensors arguments;
  for (std::size_t i = 0; i < program._program().arguments.size(); ++i) {
    Shape shape = graph.values[graph.inputs[i]].shape;
    for (Size& size : shape) size = size.is_symbolic() ? 5 : size;
    arguments.push_back(ones(shape, {graph.values[graph.inputs[i]].dtype}));
  }
  program(arguments);
  program.to_c({.name = "f"});
}

void collect(Json& json, std::vector<Json*>& values) {
  values.push_back(&json);
  if (!json.is_structured() || values.size() > 100'000) return;
  for (Json& item : json) collect(item, values);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  const std::string_view input(data, size);
  std::string file(input);
  try {
    if (input.starts_with('{')) file = file_around(input);
  } catch (const std::exception&) {
    return 0;
  }
  try {
    use(ExportedProgram::parse(file));
  } catch (const Error&) {
    return 0;
  }
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t room,
                                               unsigned seed) {
  std::minstd_rand random(seed);
  Json json = Json::parse(data, data + size, nullptr, false);
  if (!json.is_object() || random() % 20 == 0) return LLVMFuzzerMutate(data, size, room);
  std::vector<Json*> values;
  collect(json, values);
  Json& chosen = *values[random() % values.size()];
  const Json* other = values[random() % values.size()];
  for (int i = 0; i < 20 && other->type() != chosen.type(); ++i)
    other = values[random() % values.size()];
  constexpr int64_t kEdges[] = {-1, 0, 1, 2, 64, INT32_MAX, int64_t{1} << 40, INT64_MAX, INT64_MIN};
  if (chosen.is_number_integer() && random() % 4 != 0) {
    chosen = random() % 4 == 0 ? kEdges[random() % std::size(kEdges)]
                               : static_cast<int64_t>(chosen.get<uint64_t>() + random() % 5 - 2);
  } else if (chosen.is_boolean()) {
    chosen = !chosen.get<bool>();
  } else if (chosen.is_array() && !chosen.empty() && random() % 2 == 0) {
    const std::size_t item = random() % chosen.size();
    random() % 2 == 0 ? chosen.erase(item) : chosen.push_back(Json(chosen[item]));
  } else {
    chosen = Json(*other);
  }
  const std::string text = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  return text.size() <= room ? text.copy(data, room) : size;
}
