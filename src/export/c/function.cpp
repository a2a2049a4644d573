#include "export/c/function.h"

#include <algorithm>
#include <unordered_set>

namespace taper::detail::exporting::c {
namespace {

// ArenaPlan counts in multiples of this.
constexpr int64_t kUnit = 64;
constexpr std::size_t kLineLength = 96;

bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) || c == '_'; }

std::vector<std::string_view> variables_in(std::string_view line) {
  std::vector<std::string_view> names;
  for (const auto* word = line.begin(); word != line.end();) {
    const auto* end = std::find_if_not(word, line.end(), is_word);
    if (*word == 'v') names.emplace_back(word, end);
    word = std::find_if(end, line.end(), is_word);
  }
  return names;
}

}  // namespace

Index Index::plus(const Index& other, int64_t times) const {
  Index sum{constant + other.constant * times, variable};
  if (other.variable.empty() || times == 0) return sum;
  const bool is_one_word = std::ranges::all_of(other.variable, is_word);
  sum.variable += variable.empty() ? "" : " + ";
  sum.variable += is_one_word || times == 1 ? other.variable : text("(", other.variable, ")");
  if (times != 1) sum.variable += text(" * ", times);
  return sum;
}

std::string Index::code() const {
  if (variable.empty()) return text(constant);
  return constant == 0 ? variable : text(constant, " + ", variable);
}

Index Strided::at(const Point& point) const {
  Index index = offset;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) index = index.plus(point[axis], strides[axis]);
  }
  return index;
}

Term Function::define(DType dtype, const std::string& expression) {
  Term term{fresh('v'), dtype};
  line(text("const ", type_name(dtype), " ", term.code, " = ", expression, ";"));
  lines_.back().defines = term.code;
  return term;
}

Term Function::let(DType dtype, const std::string& expression) {
  const std::string key = static_cast<char>(dtype) + expression;
  for (const auto& scope : scopes_) {
    if (const auto found = scope.find(key); found != scope.end()) return found->second;
  }
  const Term term = scopes_.back()[key] = define(dtype, expression);
  lines_.back().is_pure = true;
  return term;
}

void Function::line(const std::string& statement) {
  lines_.push_back({std::string(2 * scopes_.size(), ' ') + statement});
}

void Function::block(const std::string& head, const std::function<void()>& body) {
  line(head.empty() ? "{" : head + " {");
  scopes_.emplace_back();
  body();
  scopes_.pop_back();
  line("}");
}

void Function::for_each(const Ints& shape, const Ints& order, bool is_unrolled, Point point,
                        const std::function<void(const Point&)>& body) {
  if (order.empty()) return body(point);
  const int64_t axis = order[0];
  const auto inner = [&] { for_each(shape, order.sub(1), is_unrolled, point, body); };
  if (is_unrolled || shape[axis] <= 1) {
    for (point[axis] = {}; point[axis].constant < shape[axis]; ++point[axis].constant) inner();
    return;
  }
  const std::string i = fresh('i');
  point[axis] = {0, i};
  block(text("for (ptrdiff_t ", i, " = 0; ", i, " < ", shape[axis], "; ++", i, ")"), inner);
}

void Function::for_each(const Ints& shape, bool is_unrolled,
                        const std::function<void(const Point&)>& body) {
  if (!shape.contains(0))
    for_each(shape, range(0, shape.ssize()), is_unrolled, Point(shape.size()), body);
}

void Function::fail_if(const std::string& condition, const std::string& message) {
  const auto code = std::ranges::find(messages_, message) - messages_.begin() + 1;
  if (code > std::ssize(messages_)) messages_.push_back(message);
  line(text("if (", condition, ") return ", code, ";"));
}

std::string Function::helper(const std::string& name, std::string_view definition) {
  if (helpers_.insert(name).second) {
    for (const char c : definition) declarations_ += c == '$' ? name_ + '_' : std::string(1, c);
    declarations_ += '\n';
  }
  return text(name_, "_", name);
}

std::shared_ptr<Buffer> Function::buffer(DType dtype, int64_t count) const {
  return std::make_shared<Buffer>(Buffer{.dtype = dtype, .count = count, .depth = scopes_.size()});
}

std::shared_ptr<Buffer> Function::constant(const Value& value) const {
  const auto made = buffer(value.dtype(), 1);
  made->constant = value;
  for (int64_t axis = 0; axis < value.rank(); ++axis) {
    const int64_t reach = ((value.size(axis) - 1) * value.strides()[axis]).concrete();
    made->count += std::abs(reach);
    made->base.constant += std::max<int64_t>(-reach, 0);
  }
  if (value.numel().is(0)) made->count = 0;
  return made;
}

void Function::define_constant(Buffer& buffer) {
  const int64_t width = itemsize(buffer.dtype);
  const char* first = buffer.constant.bytes() - buffer.base.constant * width;
  const auto [entry, is_new] = constants_.try_emplace({first, buffer.count, buffer.dtype});
  if (is_new) {
    entry->second = {text(name_, "_", fresh('c')), buffer.constant};
    declarations_ +=
        text("static const ", type_name(buffer.dtype), " ", entry->second.first, "[] = {");
    std::size_t start = 0;
    for (int64_t i = 0; i < std::max<int64_t>(buffer.count, 1); ++i) {
      if (i == 0 || declarations_.size() - start > kLineLength) {
        start = declarations_.size();
        declarations_ += "\n ";
      }
      const Scalar number = i < buffer.count ? Scalar::load(first + i * width, buffer.dtype) : 0;
      declarations_.append(" ").append(literal_term(number, buffer.dtype).code).append(",");
    }
    declarations_ += "\n};\n\n";
  }
  buffer.array = entry->second.first;
}

std::shared_ptr<Buffer> Function::window(Buffer& buffer, const Index& offset) {
  const auto part = this->buffer(buffer.dtype, buffer.count);
  spill(buffer);
  part->array = buffer.array;
  part->base = buffer.base.plus(offset);
  part->lease = buffer.lease;
  return part;
}

void Function::spill(Buffer& buffer) {
  if (!buffer.array.empty()) return;
  if (buffer.constant) return define_constant(buffer);
  if (buffer.depth != scopes_.size()) fail("export.to_c", "an array has no memory inside a block");
  ArenaPlan& arena = arenas_[buffer.dtype];
  const int64_t units = buffer.count * kUnit, offset = arena.allocate(units);
  buffer.lease = {nullptr, [&arena, offset, units](void*) { arena.release(offset, units); }};
  buffer.array = text("w->", short_name(buffer.dtype), "s");
  buffer.base = {offset / kUnit};
  for (const auto& [index, term] : buffer.known)
    line(text(element(buffer, {index}), " = ", term.code, ";"));
}

void Function::pin(Buffer& buffer) {
  spill(buffer);
  buffer.known.clear();
}

std::string Function::element(Buffer& buffer, const Index& index) {
  spill(buffer);
  return text(buffer.array, "[", buffer.base.plus(index).code(), "]");
}

Term Function::load(Buffer& buffer, const Index& index) {
  const bool is_fixed = index.variable.empty();
  if (is_fixed && buffer.constant) {
    const char* place = buffer.constant.bytes() + index.constant * itemsize(buffer.dtype);
    return literal_term(Scalar::load(place, buffer.dtype), buffer.dtype);
  }
  if (const auto found = buffer.known.find(index.constant); is_fixed && found != buffer.known.end())
    return found->second;
  // The caller's bools may be any byte.
  const Term term =
      define(buffer.dtype, element(buffer, index) + (buffer.dtype == bool_ ? " != 0" : ""));
  if (is_fixed && buffer.depth == scopes_.size()) buffer.known.emplace(index.constant, term);
  return term;
}

void Function::store(Buffer& buffer, const Index& index, const Term& term) {
  if (buffer.array.empty() && index.variable.empty() && buffer.depth == scopes_.size()) {
    buffer.known.insert_or_assign(index.constant, term);
    return;
  }
  pin(buffer);
  line(text(element(buffer, index), " = ", term.code, ";"));
}

// Each variable is computed just before its first use in its block. That keeps few alive at once,
// which is worth a third of the time of straight-line code.
std::string Function::body() const {
  std::unordered_set<std::string_view> used;
  std::vector<const Line*> kept;
  for (auto line = lines_.rbegin(); line != lines_.rend(); ++line) {
    if (!line->defines.empty() && !used.contains(line->defines)) continue;
    kept.push_back(&*line);
    for (const std::string_view name : variables_in(line->text)) used.insert(name);
  }
  std::string result;
  std::unordered_map<std::string_view, const Line*> waiting;
  const auto write = [&](const Line* wanted) {
    for (std::vector<const Line*> path{wanted}; !path.empty();) {
      const std::size_t depth = path.size();
      for (const std::string_view name : variables_in(path.back()->text)) {
        if (auto needed = waiting.extract(name)) path.push_back(needed.mapped());
        if (path.size() > depth) break;
      }
      if (path.size() > depth) continue;
      result.append(path.back()->text).append("\n");
      path.pop_back();
    }
  };
  std::vector<const Line*> order;
  for (auto line = kept.rbegin(); line != kept.rend(); ++line) {
    if ((*line)->is_pure) {
      order.push_back(waiting[(*line)->defines] = *line);
      continue;
    }
    for (const Line* early :
         (*line)->text.ends_with('{') ? std::exchange(order, {}) : decltype(order)()) {
      if (waiting.erase(early->defines) > 0) write(early);
    }
    write(*line);
  }
  return result;
}

std::string Function::workspace_members() const {
  std::string members;
  for (const auto& [dtype, arena] : arenas_)
    members +=
        text("  ", type_name(dtype), " ", short_name(dtype), "s[", arena.size() / kUnit, "];\n");
  return members.empty() ? "  char unused;\n" : members;
}

int64_t Function::workspace_bytes() const {
  int64_t bytes = 0;
  for (const auto& [dtype, arena] : arenas_) bytes += arena.size() / kUnit * itemsize(dtype);
  return bytes;
}

}  // namespace taper::detail::exporting::c
