// Graphs as JSON. A value's number is its place among the graph's inputs and its nodes' outputs.
#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "core/operator_name.h"
#include "core/size_expression.h"
#include "export/format/format.h"
#include "export/format/operations.h"
#include "export/format/stored_call.h"
#include "primitives/layout.h"
#include "tensor/access.h"

namespace taper::detail::exporting {
namespace {

// The rules of the calls inside rules are kept to this depth, which gives third derivatives.
constexpr int kMaxRuleDepth = 3;

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    if (static_cast<unsigned char>(c) >= ' ') {
      result += c;
    } else {
      result.append("\\u00").append(1, "01"[c / 16]).append(1, "0123456789abcdef"[c % 16]);
    }
  }
  return result + '"';
}

template <class Range, class Write>
std::string list(const Range& items, const Write& write) {
  std::string result = "[";
  for (const auto& item : items)
    result.append(result.size() > 1 ? "," : "").append(text(write(item)));
  return result + ']';
}

template <class Range>
std::string list(const Range& items) {
  return list(items, [](const auto& item) { return item; });
}

class Members {
 public:
  Members& add(std::string_view key, Piece value) {
    text_.append(text_.empty() ? "" : ",").append(quoted(key)).append(":").append(value.text());
    return *this;
  }
  Members& add_flag(std::string_view key, bool is_set) {
    return add(key, is_set ? "true" : "false");
  }
  bool empty() const { return text_.empty(); }
  friend std::string to_string(const Members& members) { return '{' + members.text_ + '}'; }

 private:
  std::string text_;
};

std::string real(double number) {
  if (std::isfinite(number)) return number_text(number);
  return text('"', std::signbit(number) ? "-" : "", std::isnan(number) ? "nan" : "inf", '"');
}

std::string scalar(const Scalar& number) {
  if (number.dtype() == bool_) return number.to_bool() ? "true" : "false";
  if (number.dtype() == int64) return text(number.to_int());
  if (number.dtype() == float64) return real(number.to_double());
  return text("[", real(number.to_double()), ",", real(number.imag()), "]");
}

class Writer {
 public:
  Writer(const Traced& traced, bool keeps_rules) : keeps_rules_(keeps_rules) {
    const auto state = [&](const ExportedProgram::State& each) {
      tensor_index(value_of(each.tensor));
      return Members().add("name", quoted(each.name)).add_flag("parameter", each.is_parameter);
    };
    Members all;
    all.add("name", quoted(traced.name)).add("arguments", list(traced.arguments, quoted));
    all.add("state", list(traced.state, state));
    all.add("cases",
            list(traced.cases, [&](const Traced::Case& each) { return write_case(each); }));
    document_.json = to_string(all);
  }

  Document take() { return std::move(document_); }

 private:
  // Where the writer is: what the graph's symbols stand for, and how deep it is nested.
  struct Scope {
    SizeBindings sizes;
    int nesting = 0, rule_depth = 0;
  };
  // The nodes written so far, and the next value's number.
  struct Block {
    std::string nodes;
    int count = 0;
  };

  class Fields final : public FieldVisitor {
   public:
    Fields(Writer& writer, const Scope& scope) : writer_(writer), scope_(scope) {}

    void operator()(const char* name, bool& is_set) override { members.add_flag(name, is_set); }
    void operator()(const char* name, int64_t& number) override { members.add(name, number); }
    void operator()(const char* name, double& number) override { members.add(name, real(number)); }
    void operator()(const char* name, Scalar& number) override {
      members.add(name, scalar(number));
    }
    void operator()(const char* name, Ints& numbers) override { members.add(name, list(numbers)); }
    void operator()(const char* name, Size& size) override {
      members.add(name, writer_.write_size(scope_.sizes.substitute(size)));
    }
    void operator()(const char* name, Shape& shape) override {
      members.add(name, writer_.write_shape(scope_.sizes.substitute(shape)));
    }
    void operator()(const char* name, AffineTerms& terms) override {
      members.add(name, list(terms, [](const AffineTerm& term) {
                    return list(Ints{term.view_axis, term.base_axis, term.step});
                  }));
    }
    void operator()(const char* name, DType& dtype) override {
      members.add(name, quoted(encoding_of(dtype).name));
    }
    void operator()(const char* name, std::string& text) override {
      members.add(name, quoted(text));
    }
    using FieldVisitor::operator();
    void flags(int& bits, Names names) override {
      for (std::size_t i = 0; i < names.size(); ++i)
        members.add_flag(names[i], (bits >> i & 1) != 0);
    }

    Members members;

   private:
    void choose(const char* name, int& number, Names names) override {
      members.add(name, quoted(names[number]));
    }

    Writer& writer_;
    const Scope& scope_;
  };

  std::size_t tensor_index(const Value& value) {
    const auto [first, last] = tensors_.equal_range(value.storage().get());
    for (auto entry = first; entry != last; ++entry) {
      if (document_.tensors[entry->second].is_same_view(value)) return entry->second;
    }
    document_.tensors.push_back(value);
    return tensors_.emplace(value.storage().get(), document_.tensors.size() - 1)->second;
  }

  std::string define(const Size& symbol) {
    symbols_.push_back(symbol);
    return names_[symbol_id(symbol)] = quoted(text("s", symbol_count_++));
  }

  std::string write_atom(const Atom& atom) {
    constexpr const char* kNames[] = {"", "floordiv", "mod", "min", "max", "broadcast"};
    if (atom.op) {
      return text("[\"", kNames[static_cast<int>(*atom.op)], "\",", write_size(atom.left), ",",
                  write_size(atom.right), "]");
    }
    const auto name = names_.find(static_cast<const Symbol&>(atom).id);
    if (name == names_.end()) fail("export", "the function uses a size of another trace");
    return name->second;
  }

  std::string write_size(const Size& size) {
    if (!size.is_symbolic()) return text(size.concrete());
    std::vector<std::string> terms{"\"add\""};
    for (const Term& term : SizeExpression::of(size).terms) {
      std::vector<std::string> factors{"\"mul\""};
      if (term.coefficient != 1 || term.factors.empty()) factors.push_back(text(term.coefficient));
      for (const Ref<Atom>& factor : term.factors) factors.push_back(write_atom(*factor));
      terms.push_back(factors.size() == 2 ? factors[1] : list(factors));
    }
    return terms.size() == 2 ? terms[1] : list(terms);
  }

  std::string write_shape(const Shape& shape) {
    return list(shape, [&](const Size& size) { return write_size(size); });
  }

  template <class Ids>
  std::string write_types(const Graph& graph, const Ids& ids, const Scope& scope) {
    return list(ids, [&](int id) {
      const Type& type = graph.values[id];
      return text("[", quoted(encoding_of(type.dtype).name), ",",
                  write_shape(scope.sizes.substitute(type.shape)), "]");
    });
  }

  Members write_case(const Traced::Case& each) {
    symbols_.clear();
    symbol_count_ = 0;
    const auto dimension = [&](const Dimension& own) {
      Members members;
      members.add("name", quoted(own.name)).add("min", own.min).add("max", own.max);
      if (own.size.is_symbolic())
        members.add("symbol", define(own.size)).add("example", present_value(own.size).value());
      return members;
    };
    const auto write = [](const Signature::Write& own) {
      return Members().add("input", own.input).add_flag("recorded", own.is_recorded);
    };
    Members members;
    members.add("dimensions", list(each.signature.dimensions, dimension));
    members.add("draws", each.signature.draws.size());
    members.add("writes", list(each.signature.writes, write));
    return members.add("graph", write_graph(each.graph, {}));
  }

  Members write_graph(const Graph& graph, Scope scope) {
    if (++scope.nesting > kMaxNesting)
      fail("export", "loops, branches and calls are nested more than ", kMaxNesting, " deep");
    Members members;
    members.add("inputs", write_types(graph, graph.inputs, scope));
    Block block{.count = static_cast<int>(graph.inputs.size())};
    const Ints outputs = write_nodes(graph, range(0, block.count), scope, block);
    return members.add("nodes", '[' + block.nodes + ']').add("outputs", list(outputs));
  }

  // The symbols that a body defines are its own.
  Members write_body(const control::Body& body, const Scope& outer, int rule_depth) {
    Scope scope{{}, outer.nesting, rule_depth};
    scope.sizes.bind_through(body.bindings(), outer.sizes);
    const std::size_t known = symbols_.size();
    Members members = write_graph(body.graph(), scope);
    symbols_.resize(known);
    return members;
  }

  static void append(Block& block, const Members& node) {
    block.nodes.append(block.nodes.empty() ? "\n" : ",\n").append(to_string(node));
  }

  // Returns the numbers of the graph's outputs, given those of its inputs.
  Ints write_nodes(const Graph& graph, const Ints& inputs, const Scope& scope, Block& block) {
    Ints numbers(graph.values.size(), -1);
    for (std::size_t i = 0; i < inputs.size(); ++i) numbers[graph.inputs[i]] = inputs[i];
    for (const auto& [id, value] : graph.constants) {
      Members node;
      node.add("op", quoted("constant")).add("types", write_types(graph, Ints{id}, scope));
      if (value.rank() == 0) {
        node.add("value", scalar(Scalar::load(read(value, "export").bytes(), value.dtype())));
      } else {
        node.add("tensor", tensor_index(value));
      }
      append(block, node);
      numbers[id] = block.count++;
    }
    for (const GraphNode& node : graph.nodes) {
      Ints operands;
      for (const int id : node.inputs) operands.push_back(numbers[id]);
      Ints results;
      if (node.call_body() && !has_rules(graph, node)) {
        results = write_nodes(*node.call_body(), operands, scope, block);
      } else {
        append(block, write_node(graph, node, scope).add("inputs", list(operands)));
        results = range(block.count, block.count + node.outputs.ssize());
        block.count += static_cast<int>(node.outputs.size());
      }
      for (std::size_t j = 0; j < results.size(); ++j) numbers[node.outputs[j]] = results[j];
    }
    Ints outputs;
    for (const int id : graph.outputs) outputs.push_back(numbers[id]);
    return outputs;
  }

  static bool has_rules(const Graph& graph, const GraphNode& call) {
    const auto varies = [&](int id) { return is_inexact(graph.values[id].dtype); };
    return call.attrs.as<Callable>().has_derivative() && std::ranges::any_of(call.inputs, varies);
  }

  Members write_node(const Graph& graph, const GraphNode& node, const Scope& scope) {
    if (is_bind_size(node)) define(graph.values[node.outputs[0]].shape[0]);
    Members members = node.call_body()                 ? write_call(graph, node, scope)
                      : node.primitive->higher_order() ? write_control(node, scope)
                                                       : write_operation(node, scope);
    members.add("types", write_types(graph, node.outputs, scope));
    if (node.origin) members.add("origin", quoted(node.origin));
    if (node.no_grad) members.add_flag("no_grad", true);
    return members;
  }

  Members write_operation(const GraphNode& node, const Scope& scope) {
    // A file knows only one device.
    if (node.primitive == &prim::kTransfer) return Members().add("op", quoted("copy"));
    const Operation* operation = find_operation(node);
    if (!operation) {
      const OperatorName name(node.origin);
      fail<NotImplementedError>("export", "cannot be exported, because a file holds no code and ",
                                "has no operation ", node.primitive->name(), "(",
                                node.attrs.describe(), ")");
    }
    Fields fields(*this, scope);
    if (node.attrs && operation->write) operation->write(node.attrs, fields);
    Members members;
    members.add("op", quoted(operation->name));
    return fields.members.empty() ? members : members.add("attributes", fields.members);
  }

  Members write_control(const GraphNode& node, const Scope& scope) {
    const auto& attrs = node.attrs.as<control::ControlAttrs>();
    const bool is_scan = node.primitive == &control::kScan,
               is_cond = node.primitive == &control::kCond;
    Members members;
    members.add("op", quoted(is_scan ? "scan" : (is_cond ? "cond" : "while_loop")));
    Members fields;
    if (!is_cond) fields.add("carried", attrs.carried);
    if (is_scan) {
      fields.add("scanned", attrs.scanned);
      fields.add("length", write_size(scope.sizes.substitute(attrs.length)));
      fields.add_flag("reverse", attrs.reverse).add_flag("rematerialise", attrs.rematerialise);
      fields.add_flag("counted", attrs.counted);
    }
    if (!is_cond) members.add("attributes", fields);
    return members.add("bodies", list(attrs.bodies, [&](const control::Body& body) {
                         return write_body(body, scope, scope.rule_depth);
                       }));
  }

  Members write_call(const Graph& graph, const GraphNode& node, const Scope& scope) {
    Members members;
    members.add("op", quoted("call")).add("name", quoted(node.attrs.describe()));
    // No transform looks into the body.
    members.add("body", write_graph(inline_calls(*node.call_body()), scope));
    StoredRules rules;
    if (keeps_rules_ && scope.rule_depth < kMaxRuleDepth) {
      rules = trace_rules(graph, node, scope.sizes, symbols_);
    } else {
      rules.differentiable = range(0, node.outputs.ssize());
      rules.fault = keeps_rules_ ? "its order is too high" : "the rules were left out";
    }
    members.add("differentiable", list(rules.differentiable));
    if (!rules.vjp) return members.add("fault", quoted(rules.fault));
    const auto write = [&](const StoredRule& rule) {
      return write_body(rule.body, {.nesting = scope.nesting}, scope.rule_depth + 1)
          .add("targets", list(rule.targets));
    };
    members.add("vjp", write(*rules.vjp));
    return rules.jvp ? members.add("jvp", write(*rules.jvp)) : members;
  }

  const bool keeps_rules_;
  Document document_;
  std::unordered_multimap<const Storage*, std::size_t> tensors_;
  /// The symbols in scope, and the name that each was last given.
  std::vector<Size> symbols_;
  std::unordered_map<int64_t, std::string> names_;
  int symbol_count_ = 0;
};

}  // namespace

Document write_document(const Traced& traced, bool keeps_rules) {
  Document document = Writer(traced, keeps_rules).take();
  if (document.json.size() > kMaxHeaderBytes) {
    fail("export", "the graphs take ", document.json.size(), " bytes, past the limit of ",
         kMaxHeaderBytes, ". Use scan in place of a long Python loop");
  }
  return document;
}

}  // namespace taper::detail::exporting
