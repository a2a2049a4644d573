#include "binding/signature.h"

#include <cstring>

namespace taper::python {
namespace {

using detail::text;

std::vector<std::string> split(const std::string& list, char separator) {
  std::vector<std::string> items(1);
  int depth = 0;
  for (const char letter : list) {
    depth += (letter == '(' || letter == '[') - (letter == ')' || letter == ']');
    if (letter == separator && depth == 0) {
      items.emplace_back();
    } else if (letter != ' ' || !items.back().empty()) {
      items.back() += letter;
    }
  }
  if (items.back().empty()) items.pop_back();
  return items;
}

PyObject* evaluate(const std::string& expression) {
  if (expression == "None") return Py_None;
  if (expression == "False") return Py_False;
  static PyObject* const names = package_attribute("taper._types", "DEFAULT_NAMES");
  return Owned(PyRun_String(expression.c_str(), Py_eval_input, names, names)).release();
}

// The bool that 0, 1 or, where the default is False, None stands for. Null for anything else.
PyObject* as_flag(PyObject* object, PyObject* fallback) {
  if (object == Py_None) return fallback == Py_False ? Py_False : nullptr;
  int overflow = 0;
  const auto number = PyLong_CheckExact(object) ? PyLong_AsLongAndOverflow(object, &overflow) : -1;
  return number == 0 ? Py_False : (number == 1 ? Py_True : nullptr);
}

const char* name_text(PyObject* name) { return PyUnicode_AsUTF8(name); }

}  // namespace

Signature::Signature(const Overload& overload) : result_(overload.result) {
  std::string list = overload.signature;
  if (const std::size_t arrow = list.find("->"); arrow != std::string::npos) {
    fields = list.substr(arrow + 2);
    list.erase(list.find_last_not_of(' ', arrow - 1) + 1);
  }
  for (const std::string& item : split(list, ',')) add(item);
  positional_ = std::min(positional_, parameters_.size());
  returns_tensors_ = std::strstr(result_, "Tensor") != nullptr;

  ArgumentKind kinds[kMaxParameters];
  const int count = overload.describe(kinds);
  std::vector<ArgumentKind> widened;
  for (int i = 0; i < count; ++i) {
    if (kinds[i].width == 1) {
      widened.push_back(kinds[i]);
    } else {
      widened.insert(widened.end(),
                     {Argument<DType>::kind(), Argument<Device>::kind(), Argument<bool>::kind(),
                      Argument<std::string>::kind(), Argument<bool>::kind()});
    }
  }
  has_inplace_ = parameters_.size() == widened.size() + 1 && list.ends_with("inplace=False");
  if (has_inplace_) widened.push_back(Argument<bool>::kind());
  if (widened.size() != parameters_.size() || widened.size() > kMaxParameters) {
    detail::fail("def", "the signature '", list, "' does not match its function's ", count,
                 " parameters");
  }
  for (std::size_t i = 0; i < widened.size(); ++i) {
    widened[i].optional |= parameters_[i].kind.optional || parameters_[i].fallback == Py_None;
    parameters_[i].kind = widened[i];
    parameters_[i].is_flag = widened[i].accepts == Argument<bool>::kind().accepts;
  }
}

void Signature::add(std::string item) {
  if (item == "*" || item == "options") positional_ = std::min(positional_, parameters_.size());
  if (item == "*") return;
  if (item == "options") {
    options_ = parameters_.size();
    for (const char* option :
         {"dtype=None", "device=None", "requires_grad=False", "layout=None", "pin_memory=None"})
      add(option);
    return;
  }
  Parameter parameter;
  if (const std::size_t equals = item.find('='); equals != std::string::npos) {
    parameter.fallback_text = item.substr(equals + 1);
    parameter.fallback = evaluate(parameter.fallback_text);
    item.erase(equals);
  }
  parameter.kind.optional = item.ends_with('?');
  if (parameter.kind.optional) item.pop_back();
  parameter.variadic = item.starts_with('*');
  if (parameter.variadic) {
    item.erase(0, 1);
    positional_ = parameters_.size() + 1;
  }
  if (item == "dim") item += "|axis";
  if (item == "keepdim") item += "|keepdims";
  for (const std::string& name : split(item, '|')) {
    parameter.names.push_back(Owned(PyUnicode_InternFromString(name.c_str())).release());
  }
  parameters_.push_back(std::move(parameter));
}

int Signature::find(PyObject* keyword) const {
  for (const bool by_text : {false, true}) {
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      for (PyObject* name : parameters_[i].names) {
        if (by_text ? PyUnicode_Compare(name, keyword) == 0 : name == keyword)
          return static_cast<int>(i);
      }
    }
  }
  return -1;
}

bool Signature::match(const Call& call, Slots& slots, std::string* reason) const {
  const auto refuse = [reason](const auto&... pieces) {
    if (reason) *reason = text(pieces...);
    return false;
  };
  const std::size_t count = parameters_.size();
  std::size_t given = call.positional;
  slots.out = nullptr;
  for (std::size_t i = 0; i < count; ++i)
    slots.items[i] = i < given && i < positional_ ? call.arguments[i] : nullptr;
  if (positional_ > 0 && parameters_[positional_ - 1].variadic && given > positional_) {
    slots.packed = Owned(PyTuple_New(static_cast<Py_ssize_t>(given - positional_ + 1)));
    for (std::size_t i = positional_ - 1; i < given; ++i) {
      PyTuple_SET_ITEM(slots.packed.get(), i - positional_ + 1, Py_NewRef(call.arguments[i]));
    }
    slots.items[positional_ - 1] = slots.packed.get();
    given = positional_;
  }
  if (given > positional_)
    return refuse("takes at most ", positional_, " positional arguments, got ", given);
  for (Py_ssize_t k = 0; call.keywords && k < PyTuple_GET_SIZE(call.keywords); ++k) {
    PyObject* keyword = PyTuple_GET_ITEM(call.keywords, k);
    PyObject* value = call.arguments[call.positional + k];
    const int index = find(keyword);
    if (index < 0 && returns_tensors_ && PyUnicode_CompareWithASCIIString(keyword, "out") == 0) {
      slots.out = value == Py_None ? nullptr : value;
      continue;
    }
    if (index < 0) return refuse("got an unexpected keyword argument '", name_text(keyword), "'");
    if (slots.items[index])
      return refuse("got several values for the argument '", name_text(keyword), "'");
    slots.items[index] = value;
  }
  for (std::size_t i = 0; i < count; ++i) {
    const Parameter& parameter = parameters_[i];
    PyObject*& item = slots.items[i];
    if (!item) {
      item = parameter.fallback;
      if (!item) return refuse("needs the argument '", name_text(parameter.names[0]), "'");
    } else if (!(item == Py_None && parameter.kind.optional) && !parameter.kind.accepts(item)) {
      // By position, a number in a flag's place is more likely a mistake, as in x.sum(0, 1).
      const bool is_meant = i >= std::min(given, positional_) || (has_inplace_ && i + 1 == count);
      if (PyObject* flag =
              parameter.is_flag && is_meant ? as_flag(item, parameter.fallback) : nullptr) {
        item = flag;
        continue;
      }
      return refuse("the argument '", name_text(parameter.names[0]), "' must be ",
                    parameter.kind.name, ", got ", Py_TYPE(item)->tp_name);
    }
  }
  // A factory computes in the dtype of `out`. The package keeps every dtype's object alive.
  if (slots.out && options_ < count && slots.items[options_] == Py_None && is_tensor(slots.out))
    slots.items[options_] = Owned(to_python(tensor_of(slots.out).dtype())).get();
  return true;
}

std::string Signature::annotated() const {
  std::string list;
  bool starred = false;
  const auto append = [&](const std::string& item) { list += (list.empty() ? "" : ", ") + item; };
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    if (i == positional_ && !std::exchange(starred, true)) append("*");
    starred = starred || parameter.variadic;
    const bool has_default = parameter.fallback && !parameter.variadic;
    append(text(parameter.variadic ? "*" : "", name_text(parameter.names[0]), ": ",
                parameter.kind.name, parameter.kind.optional ? " | None" : "",
                has_default ? " = " + parameter.fallback_text : ""));
  }
  if (returns_tensors_) append(text(starred ? "" : "*, ", "out: Any = None"));
  return text("(", list, ") -> ", fields.empty() ? result_ : "Any");
}

}  // namespace taper::python
