// From JSON to graphs. Nothing in a file is trusted: each node is checked (operations.cpp), its
// shape rule is applied, and the result must be the type that the file states. A condition on
// symbols that only a run can decide becomes a node that checks it.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/size_expression.h"
#include "core/thread_state.h"
#include "export/format/format.h"
#include "export/format/operations.h"
#include "export/format/stored_call.h"
#include "primitives/check.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "tensor/access.h"

namespace taper::detail::exporting {
namespace {

using Json = nlohmann::json;
using control::Types;

// Of a size as a polynomial. They bound the work of multiplying two.
constexpr std::size_t kMaxTerms = 256, kMaxDegree = 16;

template <class... Pieces>
[[noreturn]] void refuse(const Pieces&... pieces) {
  fail("export.load", pieces...);
}

int64_t integer(const Json& json, int64_t least = INT64_MIN, int64_t most = INT64_MAX) {
  const bool fits = json.is_number_integer() &&
                    (!json.is_number_unsigned() || json.get<uint64_t>() <= uint64_t{INT64_MAX});
  if (!fits || json.get<int64_t>() < least || json.get<int64_t>() > most)
    refuse("needs an integer from ", least, " to ", most, ", got another ", json.type_name());
  return json.get<int64_t>();
}

const Json::array_t& items(const Json& json, std::size_t most = SIZE_MAX) {
  if (json.size() > most) refuse("needs a list of at most ", most, " items, got ", json.size());
  return json.get_ref<const Json::array_t&>();
}

const std::string& letters(const Json& json) { return json.get_ref<const std::string&>(); }

// Rising positions below `count`.
Ints positions(const Json& json, int64_t count) {
  Ints list;
  for (const Json& item : items(json))
    list.push_back(integer(item, list.empty() ? 0 : list.back() + 1, count - 1));
  return list;
}

double real(const Json& json) {
  if (!json.is_string()) return json.get<double>();
  const std::string_view name = letters(json);
  const std::string_view size = name.substr(name.starts_with('-') ? 1 : 0);
  if (size != "inf" && size != "nan") refuse("needs a number, got ", excerpt(name));
  return std::copysign(size == "inf" ? HUGE_VAL : NAN, size == name ? 1 : -1);
}

Scalar scalar(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return integer(json);
  return json.is_array() ? Scalar::complex(real(json.at(0)), real(json.at(1))) : real(json);
}

DType dtype_named(const Json& json) {
  const Encoding* encoding = find_encoding(&Encoding::name, letters(json));
  if (!encoding || encoding->widen) refuse("unknown dtype ", excerpt(letters(json)));
  return encoding->dtype;
}

// The symbols that a graph can name. A body has copies of those around it.
class Scope {
 public:
  explicit Scope(Scope* outer = nullptr) : outer_(outer) {}

  void define(const Json& name, const Size& symbol) {
    if (!symbols_.try_emplace(letters(name), symbol).second)
      refuse("the symbol ", excerpt(letters(name)), " is defined twice");
  }

  Size size(const Json& json, int depth = 0) {
    if (json.is_string()) return find(letters(json));
    if (!json.is_array()) return integer(json);
    const Json::array_t& parts = items(json, kMaxTerms + 1);
    if (depth == kMaxNesting || parts.size() < 3) refuse("a size is too deep, or lacks operands");
    Size result = size(parts[1], depth + 1);
    for (const Json& part : std::span(parts).subspan(2)) {
      result = apply(letters(parts[0]), result, size(part, depth + 1), parts.size() == 3);
      const Polynomial terms = polynomial_of(result);
      if (terms.size() > kMaxTerms || (!terms.empty() && terms[0].factors.size() > kMaxDegree))
        refuse("a size has more than ", kMaxTerms, " terms, or a degree above ", kMaxDegree);
    }
    return result;
  }

  Shape shape(const Json& json) {
    Shape result;
    for (const Json& item : items(json, kMaxStoredRank)) result.push_back(size(item));
    return result;
  }

  Type type(const Json& json) { return {shape(json.at(1)), dtype_named(json.at(0)), Device()}; }

  SymbolCopies copy;

 private:
  Size find(const std::string& name) {
    if (const auto own = symbols_.find(name); own != symbols_.end()) return own->second;
    if (!outer_) refuse("unknown symbol ", excerpt(name));
    return copy(outer_->find(name));
  }

  static Size apply(std::string_view op, const Size& a, const Size& b, bool is_binary) {
    if (op == "add") return a + b;
    if (op == "mul") return a * b;
    constexpr std::pair<std::string_view, AtomOp> kAtoms[] = {{"floordiv", AtomOp::kFloorDiv},
                                                              {"mod", AtomOp::kMod},
                                                              {"min", AtomOp::kMin},
                                                              {"max", AtomOp::kMax},
                                                              {"broadcast", AtomOp::kBroadcast}};
    for (const auto& [name, atom] : kAtoms) {
      if (op == name && is_binary) return combine(atom, a, b);
    }
    refuse("unknown operation on sizes ", excerpt(op));
  }

  Scope* outer_;
  std::map<std::string, Size> symbols_;
};

class Fields final : public FieldVisitor {
 public:
  Fields(const Json& json, Scope& scope) : json_(json), scope_(scope) {}

  void operator()(const char* name, bool& is_set) override { is_set = at(name).get<bool>(); }
  void operator()(const char* name, int64_t& number) override { number = integer(at(name)); }
  void operator()(const char* name, double& number) override { number = real(at(name)); }
  void operator()(const char* name, Scalar& number) override { number = scalar(at(name)); }
  void operator()(const char* name, Ints& numbers) override {
    for (const Json& item : items(at(name), kMaxStoredRank)) numbers.push_back(integer(item));
  }
  void operator()(const char* name, Size& size) override { size = scope_.size(at(name)); }
  void operator()(const char* name, Shape& shape) override { shape = scope_.shape(at(name)); }
  void operator()(const char* name, AffineTerms& terms) override {
    constexpr auto kRank = static_cast<int64_t>(kMaxStoredRank);
    constexpr int64_t kMaxStep = int64_t{1} << 61;
    for (const Json& term : items(at(name), kRank * kRank)) {
      terms.push_back({integer(term.at(0), 0, kRank), integer(term.at(1), 0, kRank),
                       integer(term.at(2), -kMaxStep, kMaxStep)});
    }
  }
  void operator()(const char* name, DType& dtype) override { dtype = dtype_named(at(name)); }
  void operator()(const char* name, std::string& text) override { text = letters(at(name)); }
  using FieldVisitor::operator();
  void flags(int& bits, Names names) override {
    for (std::size_t i = 0; i < names.size(); ++i) bits |= at(names[i]).get<bool>() ? 1 << i : 0;
  }

  void expect_end() const {
    if (read_ != json_.size()) refuse("it has attributes that this taper does not know");
  }

 private:
  const Json& at(const char* name) { return ++read_, json_.at(name); }

  void choose(const char* name, int& number, Names names) override {
    const std::string& chosen = letters(at(name));
    number = static_cast<int>(std::ranges::find(names, chosen) - names.begin());
    if (number == std::ssize(names)) refuse("unknown ", name, " ", excerpt(chosen));
  }

  const Json& json_;
  Scope& scope_;
  std::size_t read_ = 0;
};

class Reader final : SizeObserver {
 public:
  explicit Reader(Document document) : program_{std::move(document)} {}

  Program run() {
    const Json json = Json::parse(program_.document.json);
    const Values& tensors = program_.document.tensors;
    program_.name = letters(json.at("name"));
    for (const Json& name : items(json.at("arguments")))
      program_.arguments.push_back(letters(name));
    for (const Json& each : items(json.at("state"), tensors.size())) {
      program_.state.push_back({letters(each.at("name")), wrap(tensors[program_.state.size()]),
                                each.at("parameter").get<bool>()});
    }
    for (const Json& each : items(json.at("cases"))) program_.cases.push_back(read_case(each));
    if (program_.cases.empty()) refuse("it has no graph");
    return std::move(program_);
  }

  /// The operations of the nodes that are being read, from the outermost.
  std::vector<std::string> path;

 private:
  // A graph that is being read.
  struct Block {
    Scope& scope;
    Graph graph = {};
    /// By the file's numbers: the id in the graph, and a value without data.
    std::vector<std::pair<int, Value>> values = {};

    std::pair<int, Value> at(const Json& number) const {
      return values[integer(number, 0, std::ssize(values) - 1)];
    }
  };

  void guard(const SizeCondition& condition) override {
    if (nodes_) nodes_->push_back(guard_check(condition, program_.name));
  }
  void defer(const SizeCondition& condition, const std::string& op) override {
    if (nodes_) nodes_->push_back(size_check(condition, op, "got sizes that do not fit: {}"));
  }

  Program::Case read_case(const Json& json) {
    Scope scope;
    Signature signature;
    for (const Json& each : items(json.at("dimensions"))) {
      const bool is_symbol = each.contains("symbol");
      const int64_t min = integer(each.at("min"), is_symbol ? 2 : 0);
      const int64_t max = integer(each.at("max"), min, is_symbol ? INT64_MAX : min);
      const std::string& name = letters(each.at("name"));
      const Size size = is_symbol ? input_size(name, integer(each.at("example")), min, max) : min;
      if (is_symbol) scope.define(each.at("symbol"), size);
      signature.dimensions.push_back({name, size, min, max});
    }
    Types inputs;
    for (const Json& each : items(json.at("graph").at("inputs")))
      inputs.push_back(scope.type(each));
    const auto held = std::ssize(program_.arguments) + std::ssize(program_.state);
    if (integer(json.at("draws"), 0) != std::ssize(inputs) - held) refuse("a graph lacks inputs");
    check_inputs(inputs, signature);
    Graph graph = read_graph(json.at("graph"), inputs, scope);
    const Json::array_t& writes = items(json.at("writes"), graph.outputs.size());
    for (const Json& each : writes) {
      const auto input = static_cast<std::size_t>(integer(each.at("input"), 0, held - 1));
      const int output =
          graph.outputs[graph.outputs.size() - writes.size() + signature.writes.size()];
      const ScopedValue collecting(nodes_, &graph.nodes);
      expect_type(graph.values[output], inputs[input]);
      signature.writes.push_back({input, each.at("recorded").get<bool>()});
    }
    give_outputs_own_memory(graph);
    return {std::move(signature), make_ref<GraphProgram>(std::move(graph))};
  }

  // A call reads each symbol off an argument.
  void check_inputs(const Types& inputs, Signature& signature) const {
    const std::size_t given = program_.arguments.size(), held = given + program_.state.size();
    std::vector<Size> found;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Shape& shape = inputs[i].shape;
      if (i >= held) {
        if (inputs[i].dtype != int64 || shape.empty() || !shape.back().is(2))
          refuse("needs pairs of int64 as keys, got ", inputs[i]);
        signature.draws.push_back(shape.sub(0, shape.size() - 1));
      }
      if (i >= given && i < held)
        expect_type(value_of(program_.state[i - given].tensor).type(), inputs[i]);
      for (const Size& size : i < held ? shape : Shape()) {
        if (size.is_symbolic() && symbol_id(size) < 0) refuse("an argument has the size ", size);
        collect_symbols(size, found);
      }
    }
    const auto is_symbol = [](const Dimension& each) { return each.size.is_symbolic(); };
    if (std::ranges::count_if(signature.dimensions, is_symbol) != std::ssize(found))
      refuse("a dynamic dimension belongs to no argument");
  }

  // The results become tensors, which are written to.
  static void give_outputs_own_memory(Graph& graph) {
    std::vector<bool> is_own(graph.values.size());
    for (const GraphNode& node : graph.nodes) {
      for (const int id : node.outputs) is_own[id] = node.primitive == &prim::kCopy;
    }
    for (int& id : graph.outputs) {
      if (is_own[id]) {
        is_own[id] = false;
        continue;
      }
      const Layout layout = contiguous_layout(graph.values[id]);
      const int copy = graph.add_value(layout);
      graph.nodes.push_back(
          {&prim::kCopy, prim::AxesAttrs{range(0, layout.shape.ssize())}, {id}, {copy}});
      id = copy;
    }
  }

  static void expect_type(const Type& found, const Type& stated) {
    if (found.dtype != stated.dtype || !require_equal(found.shape, stated.shape, kBoundsCheck))
      refuse("needs the type ", stated, ", got ", found);
  }

  Graph read_graph(const Json& json, const Types& inputs, Scope& scope) {
    if (path.size() >= kMaxNesting) refuse("graphs are nested more than ", kMaxNesting, " deep");
    Block block{scope};
    const ScopedValue collecting(nodes_, &block.graph.nodes);
    if (items(json.at("inputs")).size() != inputs.size())
      refuse("needs a graph with ", inputs.size(), " inputs, got ", json.at("inputs").size());
    for (const Type& type : inputs) {
      check_shape(type.shape, kBoundsCheck);
      expect_type(type, scope.type(json.at("inputs")[block.values.size()]));
      const Layout layout = contiguous_layout(type);
      block.values.emplace_back(block.graph.add_input(layout), dataless_value(layout));
    }
    for (const Json& node : items(json.at("nodes"))) {
      path.push_back(text(excerpt(letters(node.at("op"))), " for value ", block.values.size()));
      read_node(node, block);
      path.pop_back();
    }
    for (const Json& each : items(json.at("outputs")))
      block.graph.outputs.push_back(block.at(each).first);
    return std::move(block.graph);
  }

  control::Body read_body(const Json& json, Types inputs, Scope& outer) {
    Scope scope(&outer);
    for (Type& type : inputs) type.shape = scope.copy(type.shape);
    Graph graph = read_graph(json, inputs, scope);
    std::vector<Size> symbols;
    for (const int id : graph.outputs) {
      for (const Size& size : graph.values[id].shape) collect_symbols(size, symbols);
    }
    const auto is_outer = [&](const Size& symbol) { return scope.copy.originals().covers(symbol); };
    if (!std::ranges::all_of(symbols, is_outer)) refuse("a body's result has a size of its own");
    return body_of(std::move(graph), scope.copy);
  }

  void read_node(const Json& json, Block& block) {
    const std::string& op = letters(json.at("op"));
    const Json::array_t& stated = items(json.at("types"));
    if (op == "constant") return read_constant(json, block.scope.type(stated.at(0)), block);
    GraphNode node{.no_grad = json.value("no_grad", false)};
    if (json.contains("origin")) node.origin = lasting_name(letters(json.at("origin")));
    Values operands;
    for (const Json& each : items(json.at("inputs"))) {
      node.inputs.push_back(block.at(each).first);
      operands.push_back(block.at(each).second);
    }
    Values results;
    if (op == "call") {
      results = read_call(json, operands, block.scope, node);
    } else if (op == "scan" || op == "while_loop" || op == "cond") {
      results = read_control(json, operands, block.scope, node);
    } else {
      results = read_operation(json, operands, block, node);
    }
    if (results.size() != stated.size()) refuse("it has ", results.size(), " outputs");
    if (is_bind_size(node)) block.scope.define(stated[0].at(1).at(0), results[0].size(0));
    for (std::size_t j = 0; j < results.size(); ++j) {
      check_shape(results[j].shape(), kBoundsCheck);
      expect_type(results[j].type(), block.scope.type(stated[j]));
      node.outputs.push_back(block.graph.add_value(results[j].layout()));
      block.values.emplace_back(node.outputs.back(), results[j]);
    }
    block.graph.nodes.push_back(node);
    // Other sizes were proved to fit from the bound.
    if (is_bind_size(node)) {
      const SizeCondition within{SizeCondition::kAtMost, results[0].size(0),
                                 node.attrs.as<prim::BoundAttrs>().size};
      block.graph.nodes.push_back(size_check(within, kBoundsCheck, "a size is past its bound: {}"));
    }
  }

  void read_constant(const Json& json, const Type& stated, Block& block) {
    const Values& tensors = program_.document.tensors;
    const Value value =
        json.contains("value")
            ? literal(scalar(json.at("value")), stated.dtype)
            : tensors[integer(json.at("tensor"), std::ssize(program_.state), tensors.ssize() - 1)];
    expect_type(value.type(), stated);
    block.values.emplace_back(block.graph.add_constant(value), dataless_value(value.layout()));
  }

  Values read_operation(const Json& json, Values& operands, Block& block, GraphNode& node) {
    const Operation* operation = find_operation(letters(json.at("op")));
    if (!operation) refuse("this taper does not know that operation");
    if (operands.size() < operation->min_inputs || operands.size() > operation->max_inputs)
      refuse("it cannot take ", operands.size(), " operands");
    node.primitive = operation->primitive;
    if (json.contains("attributes") || (operation->read && !operation->may_lack_attrs)) {
      Fields fields(json.at("attributes"), block.scope);
      if (operation->read) node.attrs = operation->read(fields);
      fields.expect_end();
    }
    if (operation->check) operation->check({operation->name, operands, node.attrs, *nodes_});
    if (is_size_check(node)) return learn(node.attrs.as<prim::CheckAttrs>()), Values();
    // A view as complex needs its pairs side by side, and files do not keep strides.
    if (node.primitive == &prim::kBitcast && is_complex(node.attrs.as<prim::DTypeAttrs>().dtype)) {
      const Attrs order = prim::AxesAttrs{range(0, operands[0].rank())};
      operands = execute_without_data(prim::kCopy, operands, order);
      const ValueIds packed{block.graph.add_value(operands[0].layout())};
      nodes_->push_back({&prim::kCopy, order, std::exchange(node.inputs, packed), packed});
    }
    return execute_without_data(*node.primitive, operands, node.attrs);
  }

  // Later shapes may agree only because this check has passed.
  void learn(const prim::CheckAttrs& check) {
    const ScopedValue already_checked(nodes_, nullptr);
    const auto& [kind, left, right] = check.condition.value();
    if (kind == SizeCondition::kEqual) require_equal(left, right, kBoundsCheck);
    if (kind == SizeCondition::kAtMost) require_at_most(left, right, kBoundsCheck);
    if (kind == SizeCondition::kNotEqual && !(left - right).is_data_dependent())
      static_cast<void>(left == right);
  }

  Values read_call(const Json& json, Inputs operands, Scope& scope, GraphNode& node) {
    Types site = control::types_of(operands);
    const auto body = std::make_shared<Graph>(read_graph(json.at("body"), site, scope));
    Values results;
    for (const int id : body->outputs) results.push_back(dataless_value(body->values[id]));
    const Types inputs = site, outputs = control::types_of(results);
    site.insert(site.end(), outputs.begin(), outputs.end());
    StoredRules rules{positions(json.at("differentiable"), results.ssize())};
    const auto read_rule = [&](const Json& rule, const Types& seeds, const Types& targets) {
      Types all = site;
      all.insert(all.end(), seeds.begin(), seeds.end());
      StoredRule made{read_body(rule, all, scope),
                      positions(rule.at("targets"), std::ssize(targets))};
      const Types given = made.body.output_types();
      if (given.size() != made.targets.size()) refuse("a rule needs a result for each target");
      for (std::size_t k = 0; k < given.size(); ++k)
        expect_type(given[k], targets[made.targets[k]]);
      return made;
    };
    Types cotangents, tangents = inputs;
    for (const int64_t j : rules.differentiable) cotangents.push_back(outputs[j]);
    std::erase_if(tangents, [](const Type& type) { return !is_inexact(type.dtype); });
    if (json.contains("vjp")) rules.vjp = read_rule(json.at("vjp"), cotangents, inputs);
    if (json.contains("jvp")) rules.jvp = read_rule(json.at("jvp"), tangents, outputs);
    if (!rules.vjp) rules.fault = letters(json.at("fault"));
    node.primitive = &kCall;
    node.attrs = stored_call(letters(json.at("name")), body, std::move(rules));
    node.bodies = {body};
    return results;
  }

  // Returns the types that a loop's body gets.
  static Types read_loop(const Json& json, bool is_scan, Types types, Scope& scope,
                         control::ControlAttrs& attrs) {
    Fields fields(json.at("attributes"), scope);
    fields("carried", attrs.carried);
    if (is_scan) {
      fields("scanned", attrs.scanned), fields("length", attrs.length);
      fields("reverse", attrs.reverse), fields("rematerialise", attrs.rematerialise);
      fields("counted", attrs.counted);
    }
    fields.expect_end();
    const int64_t count = std::ssize(types) - attrs.counted;
    if (attrs.carried < (is_scan ? 0 : 1) || attrs.carried > count || attrs.scanned < 0 ||
        attrs.scanned > count - attrs.carried || !require_at_most(0, attrs.length, kBoundsCheck))
      refuse("it lacks operands, or has a negative length");
    if (attrs.counted) expect_type(types.back(), {{}, int64});
    if (!is_scan) expect_type(types[0], {{}, bool_});
    types.resize(count);
    for (Type& scanned : std::span(types).subspan(attrs.carried, attrs.scanned)) {
      if (scanned.shape.empty() || !require_equal(scanned.shape[0], attrs.length, kBoundsCheck))
        refuse("cannot take ", attrs.length, " steps along ", scanned);
      scanned.shape.erase_at(0);
    }
    return types;
  }

  Values read_control(const Json& json, Inputs operands, Scope& scope, GraphNode& node) {
    const std::string& op = letters(json.at("op"));
    node.primitive =
        op == "scan" ? &control::kScan : (op == "cond" ? &control::kCond : &control::kWhileLoop);
    control::ControlAttrs attrs;
    Types inputs = control::types_of(operands);
    if (op == "cond") {
      expect_type(inputs.at(0), {{}, int64});
      inputs.erase(inputs.begin());
    } else {
      inputs = read_loop(json, op == "scan", std::move(inputs), scope, attrs);
    }
    for (const Json& body : items(json.at("bodies"), op == "cond" ? SIZE_MAX : 1))
      attrs.bodies.push_back(read_body(body, inputs, scope));
    const Types first = attrs.bodies.at(0).output_types();
    const Types wanted =
        op == "cond" ? first : Types(inputs.begin(), inputs.begin() + attrs.carried);
    for (const control::Body& body : attrs.bodies) {
      const Types results = body.output_types();
      if (op == "scan" ? results.size() < wanted.size() : results.size() != wanted.size())
        refuse("needs ", wanted.size(), " results of a body, got ", results.size());
      for (std::size_t j = 0; j < wanted.size(); ++j) expect_type(results[j], wanted[j]);
    }
    node.attrs = std::move(attrs);
    node.bodies = node.primitive->higher_order()->bodies(node.attrs);
    return execute_without_data(*node.primitive, operands, node.attrs);
  }

  Program program_;
  /// Where a check of sizes goes.
  std::vector<GraphNode>* nodes_ = nullptr;
  const ScopedValue<SizeObserver*> observing_{thread_state().size_observer, this};
  const ScopedValue<const char*> unnamed_{thread_state().operator_name, nullptr};
};

}  // namespace

Program read_program(Document document, const Origin& origin) {
  Reader reader(std::move(document));
  std::string reason;
  try {
    return reader.run();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kOutOfMemory) throw;
    reason = error.reason();
  } catch (const Json::exception& error) {
    reason = excerpt(error.what());
  } catch (const std::out_of_range&) {
    reason = "a list is empty";
  }
  std::string place;
  for (const std::string& step : reader.path) place += text("in ", step, ": ");
  origin.refuse(place, reason);
}

}  // namespace taper::detail::exporting
