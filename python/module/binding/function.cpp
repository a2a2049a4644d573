// The callable that def() makes.
#include <cstring>
#include <unordered_map>

#include "binding/interception.h"
#include "binding/signature.h"
#include "core/thread_state.h"
#include "primitives/create.h"
#include "taper/ops/shape/storage.h"
#include "tensor/impl.h"
#include "tensor/writes.h"
#include "transforms/fusion.h"

namespace taper::python {

using detail::fail;
using detail::text;

namespace {

struct Form {
  Overload overload;
  bool in_place;
  /// Both are made at first use, to keep importing quick.
  const Signature* signature = nullptr;
  PyObject* tuple_type = nullptr;

  const Signature& parsed() {
    if (!signature) signature = new Signature(overload);
    return *signature;
  }
};

// Functions live as long as the process.
struct Definition {
  std::string space, name;
  /// The operator that errors name. Empty for an internal function, which runs other operators.
  std::string operator_name;
  /// Whether `__torch_function__` may take its calls.
  bool is_overridable;
  std::vector<Form> forms;

  const char* op() const { return operator_name.empty() ? nullptr : operator_name.c_str(); }
};

// A special method goes by the name of the function that it stands for.
std::string operator_name_of(const std::string& name) {
  if (!name.starts_with("__")) return name[0] == '_' ? "" : name;
  std::string symbol = name.substr(2, name.size() - 4);
  const char prefix = symbol == "invert" || symbol == "rshift" ? '\0' : symbol[0];
  if (prefix == 'r' || prefix == 'i') symbol.erase(0, 1);
  constexpr std::pair<const char*, const char*> kSpelledOut[] = {{"truediv", "div"},
                                                                 {"floordiv", "floor_divide"},
                                                                 {"mod", "remainder"},
                                                                 {"and", "bitwise_and"},
                                                                 {"or", "bitwise_or"},
                                                                 {"xor", "bitwise_xor"},
                                                                 {"invert", "bitwise_not"},
                                                                 {"lshift", "bitwise_left_shift"},
                                                                 {"rshift", "bitwise_right_shift"},
                                                                 {"pos", "positive"}};
  for (const auto& [brief, full] : kSpelledOut) {
    if (symbol == brief) symbol = full;
  }
  return prefix == 'i' ? symbol + "_" : symbol;
}

struct FunctionObject {
  PyObject base;
  vectorcallfunc vectorcall;
  Definition* definition;
};

PyTypeObject* function_type = nullptr;
PyObject* root_module = nullptr;
std::unordered_map<std::string, PyObject*> functions;

// The count of threads, which the GIL guards, spares the others a look at their own flag.
int threads_in_function_mode = 0;
constinit thread_local bool is_in_function_mode = false;

std::vector<void (*)()>& all_bindings() {
  static std::vector<void (*)()> bindings;
  return bindings;
}

Definition& definition_of(PyObject* self) {
  return *reinterpret_cast<FunctionObject*>(self)->definition;
}

// An out= tensor keeps its memory if the result fits there, so that what shares that sees the
// write.
void resize_out(const Tensor& out, const Shape& shape, const char* op) {
  if (out.requires_grad()) fail(op, "cannot resize an out= tensor that requires grad");
  const Size count = detail::numel(shape);
  const detail::TensorImpl& impl = *out._impl();
  const detail::Storage& storage = *detail::value_of(out).innermost().storage();
  const bool is_view = impl.base
                           ? impl.base->use_count() > 1
                           : impl.shares_storage && (storage.exported || storage.use_count() > 1);
  if (!is_view && (count.is_data_dependent() || count > out.numel())) {
    return detail::set_data(out, detail::wrap(prim::empty({shape, out.dtype(), out.device()})));
  }
  if (count == out.numel() && detail::view_strides(out.shape(), out.strides(), shape))
    return detail::become(out, out.reshape(shape));
  if (is_view && out.numel() != 0 && (!out.is_contiguous() || count > out.numel())) {
    fail(op, "the result has the shape ", shape, ", and out= is a view of shape ", out.shape(),
         " that cannot take it without leaving its base. Pass a view of the result's shape");
  }
  resize_(out, shape);
}

void store_in(PyObject* out, PyObject* result, const char* op) {
  const Tensor target = from_python<Tensor>(out, op);
  Tensor value = tensor_of(result);
  if (!detail::known_equal(target.shape(), value.shape())) {
    const std::string_view name = op;
    const bool is_range = name == "arange" || name == "linspace" || name == "logspace";
    if (is_range && target.numel() == value.numel()) {
      value = value.reshape(target.shape());
    } else {
      resize_out(target, value.shape(), op);
    }
  }
  detail::store_result(target, value, op);
}

Owned stored_in(PyObject* out, const Owned& result, const char* op) {
  if (is_tensor(result.get())) {
    store_in(out, result.get(), op);
    return Owned(Py_NewRef(out));
  }
  const Py_ssize_t count = PyTuple_GET_SIZE(result.get());
  if (!(PyTuple_Check(out) || PyList_Check(out)) || PySequence_Size(out) != count) {
    fail<TypeError>(op, "needs out= to be a tuple of ", count, " tensors, got ",
                    Py_TYPE(out)->tp_name);
  }
  Owned outs(PySequence_Tuple(out));
  for (Py_ssize_t i = 0; i < count; ++i)
    store_in(PyTuple_GET_ITEM(outs.get(), i), PyTuple_GET_ITEM(result.get(), i), op);
  return outs;
}

template <class Invoke>
Owned invoke_into(PyObject* out, const Invoke& invoke, const char* op) {
  return detail::fused(is_tensor(out) ? detail::value_of(tensor_of(out)) : detail::Value(),
                       [&] { return stored_in(out, invoke(), op); });
}

Owned named(Form& form, const Definition& definition, const Owned& result) {
  if (!form.tuple_type) {
    PyObject* make = package_attribute("taper.return_types", "_define");
    form.tuple_type =
        Owned(PyObject_CallFunction(make, "sss", definition.space.c_str(), definition.name.c_str(),
                                    form.parsed().fields.c_str()))
            .release();
  }
  return Owned(PyObject_CallObject(form.tuple_type, result.get()));
}

// Whether an operand would broadcast the written tensor to a shape that is costly to compute.
bool may_outgrow(const Tensor& written, const Call& call) {
  constexpr int64_t kMinElements = 1 << 16;
  const std::size_t total = call.positional + (call.keywords ? PyTuple_GET_SIZE(call.keywords) : 0);
  Shape shape = written.shape();
  for (PyObject* argument : std::span(call.arguments, total)) {
    if (!is_tensor(argument)) continue;
    const Shape& other = tensor_of(argument).shape();
    while (shape.size() < other.size()) shape.insert_at(0, 1);
    for (std::size_t i = 1; i <= other.size(); ++i) {
      if (shape[shape.size() - i].is(1)) shape[shape.size() - i] = other[other.size() - i];
    }
  }
  return !detail::known_equal(shape, written.shape()) &&
         detail::numel(shape).lower() >= kMinElements;
}

PyObject* run(Form& form, const Definition& definition, const Call& call, const Slots& slots) {
  const char* op = definition.name.c_str();
  const detail::ScopedValue naming(detail::thread_state().operator_name, definition.op());
  detail::Span span;
  if (detail::is_profiling() && definition.op())
    open_operator(span, definition.op(), {call.arguments, call.positional});
  const auto invoke = [&] {
    return Owned(form.overload.invoke(form.overload.function, slots.items));
  };
  if (form.in_place || form.signature->asks_in_place(slots)) {
    if (slots.out)
      fail<TypeError>(op, "writes to its first argument, and cannot take out= as well");
    const Tensor& written = from_python<Tensor>(slots.items[0], op);
    if (may_outgrow(written, call))
      detail::check_result_fits(
          written, [&] { return tensor_of(invoke().get()); }, op);
    detail::fused(detail::value_of(written), [&] {
      detail::in_place(written, op, [&](const Tensor&) { return tensor_of(invoke().get()); });
    });
    return Py_NewRef(slots.items[0]);
  }
  Owned result = slots.out ? invoke_into(slots.out, invoke, op) : invoke();
  if (!form.signature->fields.empty() && PyTuple_Check(result.get()))
    result = named(form, definition, result);
  return result.release();
}

[[noreturn]] void refuse(Definition& definition, const Call& call) {
  Slots slots;
  std::string message = definition.forms.size() == 1 ? "" : "the arguments fit none of its forms:";
  for (Form& form : definition.forms) {
    std::string reason;
    form.parsed().match(call, slots, &reason);
    message += definition.forms.size() == 1 ? reason
                                            : text("\n  (", form.overload.signature, "): ", reason);
  }
  fail<TypeError>(definition.name, message);
}

PyObject* call_function(PyObject* self, PyObject* const* arguments, std::size_t flags,
                        PyObject* keywords) {
  Definition& definition = definition_of(self);
  const Call call{arguments, static_cast<std::size_t>(PyVectorcall_NARGS(flags)), keywords};

  try {
    const std::size_t total = call.positional + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    const bool overridable = definition.is_overridable;
    for (std::size_t i = 0; overridable && i < total; ++i) {
      if (overrides_functions(arguments[i]))
        return call_override(self, arguments, call.positional, keywords);
    }
    Slots slots;
    for (Form& form : definition.forms) {
      if (form.parsed().match(call, slots, nullptr)) return run(form, definition, call, slots);
    }
    if (definition.name.starts_with("__") && total == 2) Py_RETURN_NOTIMPLEMENTED;
    refuse(definition, call);
  } catch (...) {
    set_python_error(definition.op());
    return nullptr;
  }
}

PyObject* bind_to_instance(PyObject* self, PyObject* instance, PyObject*) {
  return instance && instance != Py_None && is_tensor(instance) ? PyMethod_New(self, instance)
                                                                : Py_NewRef(self);
}

std::string qualified_name(const Definition& definition) {
  return definition.space.empty() ? definition.name : definition.space + "." + definition.name;
}

PyObject* annotated_forms(PyObject* self, void*) {
  return guarded<PyObject*>(nullptr, [&] {
    std::string lines;
    Definition& definition = definition_of(self);
    for (Form& form : definition.forms)
      lines += text(lines.empty() ? "" : "\n", definition.name, form.parsed().annotated());
    static PyObject* const summary = package_attribute("taper._help", "with_summary");
    return PyObject_CallFunction(summary, "ss", lines.c_str(), qualified_name(definition).c_str());
  });
}

PyTypeObject* make_function_type(const char* name, bool is_method) {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(FunctionObject, vectorcall), READONLY, nullptr},
      {}};
  static PyGetSetDef properties[] = {
      {"__name__", [](PyObject* self,
                      void*) { return PyUnicode_FromString(definition_of(self).name.c_str()); }},
      {"__qualname__",
       [](PyObject* self, void*) {
         return PyUnicode_FromString(qualified_name(definition_of(self)).c_str());
       }},
      {"__doc__", annotated_forms},
      {}};
  // Pickling by name finds the function in the package again.
  static PyMethodDef methods[] = {
      {"__reduce__",
       [](PyObject* self, PyObject*) { return PyObject_GetAttrString(self, "__qualname__"); },
       METH_NOARGS},
      {}};
  const reprfunc repr = [](PyObject* self) {
    return PyUnicode_FromFormat("<function taper.%s>", qualified_name(definition_of(self)).c_str());
  };
  PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                         {Py_tp_repr, reinterpret_cast<void*>(repr)},
                         {Py_tp_members, members},
                         {Py_tp_getset, properties},
                         {Py_tp_methods, methods},
                         {is_method ? Py_tp_descr_get : 0,
                          is_method ? reinterpret_cast<void*>(bind_to_instance) : nullptr},
                         {}};
  const auto flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE |
                     Py_TPFLAGS_DISALLOW_INSTANTIATION |
                     (is_method ? Py_TPFLAGS_METHOD_DESCRIPTOR : 0);
  PyType_Spec spec{name, sizeof(FunctionObject), 0, static_cast<unsigned>(flags), slots};
  return reinterpret_cast<PyTypeObject*>(Owned(PyType_FromSpec(&spec)).release());
}

PyTypeObject* method_type = nullptr;

PyObject* submodule(std::string space) {
  for (char& letter : space) letter = letter == '.' ? '_' : letter;
  PyObject* module = PyImport_AddModule(("taper._C._" + space).c_str());
  if (!module || PyModule_AddObjectRef(root_module, ("_" + space).c_str(), module) < 0)
    throw_python_error();
  return module;
}

void publish(const Definition& definition, PyObject* function) {
  const bool on_tensor = definition.space == "Tensor" || definition.space == "property";
  PyObject* owner = on_tensor
                        ? reinterpret_cast<PyObject*>(tensor_type)
                        : submodule(definition.space.empty() ? "functions" : definition.space);
  const Owned value(definition.space == "property"
                        ? PyObject_CallFunction(reinterpret_cast<PyObject*>(&PyProperty_Type),
                                                "OOOs", function, Py_None, Py_None,
                                                definition.name.c_str())
                        : Py_NewRef(function));
  if (PyObject_SetAttrString(owner, definition.name.c_str(), value.get()) < 0) throw_python_error();
}

void add_form(const std::string& space, const std::string& name, const Form& form) {
  PyObject*& function = functions[space + "." + name];
  if (!function) {
    function =
        Owned(PyType_GenericAlloc(space == "Tensor" ? method_type : function_type, 0)).release();
    auto* object = reinterpret_cast<FunctionObject*>(function);
    object->vectorcall = call_function;
    const std::string operator_name = operator_name_of(name);
    // Of the properties, only the transposes are operators.
    const bool is_operator = space != "property" || name.ends_with('T') || name.ends_with('H');
    object->definition =
        new Definition{space, name, operator_name, is_operator && !operator_name.empty(), {}};
    publish(*object->definition, function);
  }
  definition_of(function).forms.push_back(form);
}

}  // namespace

void add_overload(const char* names, const Overload& overload, int flags) {
  const char* after_input = overload.signature + std::strlen("input");
  const bool has_method = (flags & kNoMethod) == 0 &&
                          std::strncmp(overload.signature, "input", 5) == 0 &&
                          (*after_input == '\0' || std::strchr(",| ", *after_input));
  while (*names) {
    const std::string full(names, std::strcspn(names, " "));
    names += full.size() + (names[full.size()] == ' ');
    const std::size_t dot = full.rfind('.');
    const std::string space = dot == std::string::npos ? "" : full.substr(0, dot);
    const std::string name = full.substr(dot + 1);
    for (const bool in_place : {false, true}) {
      if (in_place &&
          ((flags & kInPlace) == 0 || name[0] == '_' || space == "special" || space == "linalg"))
        continue;
      add_form(space, in_place ? name + "_" : name, {overload, in_place});
      if (space.empty() && has_method)
        add_form("Tensor", in_place ? name + "_" : name, {overload, in_place});
    }
  }
}

Bindings::Bindings(void (*define)()) { all_bindings().push_back(define); }

void add_functions(PyObject* module) {
  root_module = module;
  function_type = make_function_type("taper._Function", false);
  method_type = make_function_type("taper._Method", true);
  for (const char* space : {"nn.functional", "linalg", "fft", "special", "signal.windows"})
    submodule(space);
  for (const auto define : all_bindings()) define();
}

PyObject* call_bound(const char* space, const char* name, PyObject* const* arguments,
                     std::size_t count) {
  return call_function(functions.at(text(space, ".", name)), arguments, count, nullptr);
}

bool is_function_mode_on() { return threads_in_function_mode > 0 && is_in_function_mode; }

bool swap_function_mode(bool is_on) {
  threads_in_function_mode += int{is_on} - int{is_in_function_mode};
  return std::exchange(is_in_function_mode, is_on);
}

void open_operator(detail::Span& span, const char* name, std::span<PyObject* const> arguments) {
  detail::Values inputs;
  for (PyObject* argument : arguments) {
    // Only the layout, so that the operator still finds itself the only holder of the memory.
    if (is_tensor(argument))
      inputs.push_back(
          detail::Value(detail::own_impl(tensor_of(argument))->value.layout(), nullptr));
  }
  span.open(profiler::Category::kOperator, name, inputs);
}

bool overrides_functions(PyObject* argument) {
  if (is_function_mode_on()) return true;
  PyTypeObject* type = Py_TYPE(argument);
  if (type == tensor_type || type == &PyLong_Type || type == &PyFloat_Type) return false;
  if (type == &PyTuple_Type || type == &PyList_Type) {
    // A long list of numbers is data, and is not worth searching.
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(argument); ++i) {
      PyObject* item = PySequence_Fast_GET_ITEM(argument, i);
      if (PyFloat_CheckExact(item) || PyList_CheckExact(item)) return false;
      if (!PyTuple_CheckExact(item) && overrides_functions(item)) return true;
    }
    return false;
  }
  static PyObject* const name = PyUnicode_InternFromString("__torch_function__");
  PyObject* handler = _PyType_Lookup(type, name);
  return handler && handler != Py_None &&
         !(detail::thread_state().overrides_disabled && is_tensor(argument));
}

PyObject* call_override(PyObject* function, PyObject* const* arguments, std::size_t count,
                        PyObject* keywords) {
  static PyObject* const dispatch = package_attribute("taper.overrides", "_dispatch");
  const Owned bound(PyMethod_New(dispatch, function));
  return PyObject_Vectorcall(bound.get(), arguments, count, keywords);
}

}  // namespace taper::python
