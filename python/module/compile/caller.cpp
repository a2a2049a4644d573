#include "compile/caller.h"

#include <algorithm>

#include "compile/state.h"
#include "default_device.h"
#include "nanobind.h"

namespace taper::python {
namespace {

using detail::PortTensors;
using detail::text;

nb::object helper(const char* module, const char* name) {
  return nb::module_::import_(text("taper._compile.", module).c_str()).attr(name);
}

std::string repr_of(PyObject* object) {
  if (!object) return "unset";
  const bool is_short = PyFloat_Check(object) || PyBool_Check(object) || object == Py_None ||
                        (PyLong_CheckExact(object) && _PyLong_NumBits(object) < 64) ||
                        (PyUnicode_CheckExact(object) && PyUnicode_GET_LENGTH(object) < 40);
  return is_short ? nb::repr(object).c_str() : text("a ", Py_TYPE(object)->tp_name);
}

Tensor tensor_of_number(PyObject* number) {
  detail::Value value = detail::host_value({{{}, float64, Device()}, {}, 0});
  *value.data<double>() = PyFloat_AS_DOUBLE(number);
  return detail::wrap(std::move(value));
}

// Everything Python's that a trace depends on, and the form of its result.
struct Note final : detail::Object {
  ~Note() override {
    const nb::gil_scoped_acquire gil;
    slots.clear();
    conditions.reset();
    kept.reset();
  }

  std::vector<Token> keep(std::span<const Token> tokens) {
    for (const Token& token : tokens) {
      if (token.object) kept.append(nb::handle(token.object));
    }
    return {tokens.begin(), tokens.end()};
  }

  std::vector<Token> arguments, results;
  std::vector<Slot> slots;
  std::optional<Device> device = default_device;
  /// If the function branched on floats that are inputs: takes their values, and says if they fit.
  nb::object conditions;
  /// Owns what the tokens and the slots borrow.
  nb::list kept;
};

// Puts stand-ins in some slots for a while.
class Substitution {
 public:
  Substitution() = default;
  Substitution(const Substitution&) = delete;
  Substitution& operator=(const Substitution&) = delete;
  ~Substitution() {
    for (const auto& [slot, stand_in] : changed_) {
      if (slot->fetch() == stand_in.ptr()) slot->store(slot->value.get());
    }
  }

  void put(const Slot& slot, nb::object stand_in) {
    slot.store(stand_in.ptr());
    changed_.emplace_back(&slot, std::move(stand_in));
  }

 private:
  std::vector<std::pair<const Slot*, nb::object>> changed_;
};

bool same_token(const Token& noted, const Token& given) {
  if (noted.kind == Token::kNumber) {
    return given.kind == Token::kOther && PyFloat_CheckExact(given.object);
  }
  return noted.kind == given.kind && noted.count == given.count &&
         (noted.object == given.object ||
          (noted.kind == Token::kOther && same_value(noted.object, given.object)));
}

class PythonCaller final : public detail::Caller {
 public:
  PythonCaller(PyObject* body, PyObject* arguments, PyObject* keywords)
      : body_(body), arguments_(arguments), keywords_(keywords) {
    given_.add(arguments);
    if (keywords && PyDict_GET_SIZE(keywords) > 0) given_.add(keywords);
    explicit_count_ = given_.tensors.size();
    // A tensor with attributes is also an object like any other, with an identity and a state.
    for (PyObject* tensor : given_.attributed) given_.tokens.push_back({Token::kOther, tensor});
  }

  bool has_symbolic_arguments() const { return !given_.sizes.empty(); }
  bool takes_stand_ins() const override { return false; }
  bool has_generalized() const override { return has_numbers_; }
  bool was_interrupted() const override { return was_interrupted_; }

  // The tensors are those in the arguments, and then the floats and slots that vary, in order.
  const PortTensors* arguments_for(const detail::Object& erased, std::string* why) override {
    const auto& note = static_cast<const Note&>(erased);
    if (note.device != default_device) {
      if (why) *why = "the default device changed";
      return nullptr;
    }
    given_.tensors.resize(explicit_count_);
    numbers_.clear();
    const std::size_t count = given_.tokens.size();
    for (std::size_t i = 0; i < count; ++i) {
      const Token& given = given_.tokens[i];
      if (i >= note.arguments.size() || !same_token(note.arguments[i], given)) {
        if (why) *why = changed_argument(note, i);
        return nullptr;
      }
      if (note.arguments[i].kind == Token::kNumber) add_input(given.object);
    }
    if (note.arguments.size() != count) {
      if (why) *why = changed_argument(note, count);
      return nullptr;
    }
    for (const Slot& slot : note.slots) {
      PyObject* now = slot.varies ? slot.fetch() : nullptr;
      if (now && Py_TYPE(now) == Py_TYPE(slot.value.get()) && can_be_input(now)) {
        add_input(now);
      } else if (slot.varies || !slot.holds()) {
        if (why) *why = changed_slot(slot);
        return nullptr;
      }
    }
    if (!note.conditions || numbers_fit(note)) return &given_.tensors;
    if (why) *why = "a float that the function branches on, or needs the value of, changed";
    return nullptr;
  }

  const PortTensors& prepare(const detail::Object* erased, bool may_generalize) override {
    const auto* latest = may_generalize ? static_cast<const Note*>(erased) : nullptr;
    note_ = detail::make_ref<Note>();
    note_->arguments = note_->keep(given_.tokens);
    nb::list objects;
    for (std::size_t i = 0; i < given_.tokens.size(); ++i) {
      Token& token = note_->arguments[i];
      if (token.kind != Token::kTensor) objects.append(nb::handle(token.object));
      if (!latest || latest->arguments.size() != given_.tokens.size()) continue;
      const Token& before = latest->arguments[i];
      if (token.kind == Token::kOther && PyFloat_CheckExact(token.object) && !is_key(i) &&
          (before.kind == Token::kNumber ||
           (before.kind == Token::kOther && PyFloat_CheckExact(before.object) &&
            !same_value(before.object, token.object)))) {
        token.kind = Token::kNumber;
      }
    }
    state_ = helper("_state", "State")(nb::handle(body_), objects);
    std::vector<const Slot*> varied;
    for (std::size_t i = 0; latest && i < latest->slots.size(); ++i) {
      const Slot& slot = latest->slots[i];
      if (slot.varies || slot.has_varied()) varied.push_back(&slot);
    }
    const nb::object descriptions = state_.attr("slots");
    note_->kept.append(descriptions);
    for (const nb::handle description : descriptions) {
      Slot& slot = note_->slots.emplace_back(description.ptr());
      slot.varies = slot.can_vary() && std::any_of(varied.begin(), varied.end(), [&](auto* old) {
                      return old->is_same_place(slot);
                    });
      if (!slot.varies && may_generalize && slot.can_vary() && !is_tensor(slot.value.get())) {
        slot.varies = nb::cast<bool>(state_.attr("is_scheduled")(description));
      }
    }
    given_.tensors.resize(explicit_count_);
    numbers_.clear();
    for (const Token& token : note_->arguments) {
      if (token.kind == Token::kNumber) add_input(token.object);
    }
    for (const Slot& slot : note_->slots) {
      if (slot.varies) add_input(slot.value.get());
    }
    has_numbers_ = !numbers_.empty();
    return given_.tensors;
  }

  Traced trace(const Tensors&) override {
    Traced traced{.note = note_, .obstacle = nb::str(state_.attr("obstacle")).c_str()};
    for (const Slot& slot : note_->slots) {
      if (slot.kind < Slot::kLength && !slot.varies && slot.value.get() &&
          is_tensor(slot.value.get())) {
        traced.captured.push_back(tensor_of(slot.value.get()));
      }
    }
    for (const nb::handle tensor : state_.attr("tensors")) {
      traced.captured.push_back(tensor_of(tensor.ptr()));
    }
    const nb::object returned = run_traced(traced.obstacle);
    for (const Slot& slot : note_->slots) {
      if (!slot.holds()) traced.obstacle = "it changes state that it reads: " + changed_slot(slot);
    }
    if (nb::cast<bool>(state_.attr("has_drawn")()))
      traced.obstacle = "it draws random numbers from Python's or NumPy's generators";
    FlatTree flat;
    flat.add(returned.ptr());
    for (PyObject* tensor : flat.attributed) {
      const bool is_new =
          detail::own_impl(tensor_of(tensor))->observer == detail::tensor_observer->serial;
      if (!is_new || !nb::cast<bool>(helper("_results", "needs_attributes")(nb::handle(tensor))))
        continue;
      traced.obstacle = "it returns a new tensor that has attributes";
      traced.has_hidden_results = true;
    }
    const nb::object is_lasting = state_.attr("is_lasting");
    for (const Token& token : flat.tokens) {
      if (token.kind != Token::kOther || nb::cast<bool>(is_lasting(nb::handle(token.object))))
        continue;
      traced.obstacle = text("it returns a new ", Py_TYPE(token.object)->tp_name);
      traced.has_hidden_results = true;
    }
    note_->results = note_->keep(flat.tokens);
    traced.results.tensors.append(flat.tensors);
    traced.results.sizes = flat.sizes;
    // Without a cache entry to serve, the result can be the very objects that the function made.
    if (!traced.obstacle.empty() && flat.sizes.empty()) own_result_ = returned;
    state_.reset();
    return traced;
  }

  void run_eagerly() override { result = Owned(PyObject_Call(body_, arguments_, keywords_)); }

  void deliver_traced(const detail::Object& note, detail::CallResults& results) override {
    if (!own_result_) return deliver(note, results);
    result = Owned(own_result_.release().ptr());
  }

  void deliver(const detail::Object& note, detail::CallResults& results) override {
    const Token* next = static_cast<const Note&>(note).results.data();
    struct {
      Tensor* tensor;
      const Size* size;
    } at{results.tensors.data(), results.sizes.data()};
    result = build_tree(next, [&at](const Token& token) {
      if (token.kind == Token::kSize) return Owned(to_python(*at.size++));
      Tensor& tensor = *at.tensor++;
      if (detail::own_impl(tensor)->python_object) return Owned(to_python(std::move(tensor)));
      return Owned(
          new_tensor_object(reinterpret_cast<PyTypeObject*>(token.object), std::move(tensor)));
    });
  }

  Owned result;

 private:
  void add_input(PyObject* object) {
    if (is_tensor(object)) return given_.tensors.push_back(tensor_of(object));
    numbers_.push_back({object, given_.tensors.size()});
    given_.tensors.push_back(tensor_of_number(object));
  }

  bool numbers_fit(const Note& note) const {
    nb::list values;
    for (const auto& number : numbers_) values.append(nb::handle(number.first));
    return nb::cast<bool>(note.conditions(values));
  }

  bool is_key(std::size_t position) const {
    std::vector<std::pair<Py_ssize_t, bool>>
        open;  // Items to come, and whether keys are among them.
    for (std::size_t i = 0;; ++i) {
      while (!open.empty() && open.back().first == 0) open.pop_back();
      const bool at_key = !open.empty() && open.back().second && open.back().first % 2 == 0;
      if (i == position) return at_key;
      if (!open.empty()) --open.back().first;
      const Token& token = given_.tokens[i];
      const bool is_mapping = token.kind == Token::kMapping;
      open.emplace_back(token.kind == Token::kRecord ? 1 : token.count * (is_mapping ? 2 : 1),
                        is_mapping);
    }
  }

  std::string changed_argument(const Note& note, std::size_t i) const {
    if (i >= note.arguments.size() || i >= given_.tokens.size() ||
        note.arguments[i].kind != Token::kOther || given_.tokens[i].kind != Token::kOther) {
      return "the number, nesting or types of the arguments changed";
    }
    return text("an argument was ", repr_of(note.arguments[i].object), ", and is ",
                repr_of(given_.tokens[i].object));
  }

  static std::string changed_slot(const Slot& slot) {
    const std::string label = nb::str(slot.label).c_str();
    if (slot.kind >= Slot::kLength) return text("the contents of ", label, " changed");
    return text(label, " changed from ", repr_of(slot.value.get()), " to ", repr_of(slot.fetch()));
  }

  // Calls the function, with stand-ins for the floats that are inputs.
  nb::object run_traced(std::string& obstacle) {
    const nb::object floats = has_numbers_ ? helper("_floats", "FloatInputs")() : nb::none();
    std::size_t number = 0;
    const auto stand_in = [&] {
      const auto& [value, position] = numbers_[number++];
      return floats.attr("add")(nb::handle(value), nb::steal(to_python(given_.tensors[position])));
    };
    nb::object arguments = nb::borrow(arguments_);
    nb::object keywords = keywords_ ? nb::borrow(keywords_) : nb::dict();
    const auto is_number = [](const Token& token) { return token.kind == Token::kNumber; };
    const bool rebuilds = std::any_of(note_->arguments.begin(), note_->arguments.end(), is_number);
    if (rebuilds) {
      const Token* next = note_->arguments.data();
      const Tensor* tensor = given_.tensors.data();
      const auto leaf = [&](const Token& token) {
        return Owned(is_number(token) ? stand_in().release().ptr() : to_python(*tensor++));
      };
      arguments = nb::steal(build_tree(next, leaf).release());
      if (nb::len(keywords) > 0) keywords = nb::steal(build_tree(next, leaf).release());
    }
    Substitution substitution;
    for (const Slot& slot : note_->slots) {
      if (slot.varies && !is_tensor(slot.value.get())) substitution.put(slot, stand_in());
    }
    const nb::tuple both = nb::make_tuple(arguments, keywords);
    FlatTree before;
    before.add(both.ptr());
    Note alive;
    alive.keep(before.tokens);
    nb::object returned;
    try {
      returned = helper("_results", "run_traced")(nb::handle(body_), arguments, keywords, floats);
    } catch (const nb::python_error& error) {
      was_interrupted_ = !error.matches(PyExc_Exception);
      throw;
    }
    FlatTree after;
    after.add(both.ptr());
    const auto is_same = [](const Tensor& a, const Tensor& b) { return a.is_same(b); };
    if (!std::equal(before.tokens.begin(), before.tokens.end(), after.tokens.begin(),
                    after.tokens.end(), same_token) ||
        !std::equal(before.tensors.begin(), before.tensors.end(), after.tensors.begin(),
                    after.tensors.end(), is_same)) {
      if (rebuilds) detail::fail("compile", "the function changed a copy of an argument");
      obstacle = "it changes a list, dict or dataclass that it is given";
    }
    if (has_numbers_ && nb::len(nb::object(floats.attr("conditions"))) > 0)
      note_->conditions = floats.attr("fit");
    return returned;
  }

  PyObject* const body_;
  PyObject* const arguments_;
  PyObject* const keywords_;
  FlatTree given_;
  std::size_t explicit_count_ = 0;
  /// The floats that are inputs, and their positions among the tensors.
  SmallVector<std::pair<PyObject*, std::size_t>, 2> numbers_;

  detail::Ref<Note> note_;
  nb::object state_, own_result_;
  bool has_numbers_ = false, was_interrupted_ = false;
};

}  // namespace

Owned call_compiled(detail::CompiledFunction& cache, PyObject* body, PyObject* arguments,
                    PyObject* keywords) {
  PythonCaller caller(body, arguments, keywords);
  if (caller.has_symbolic_arguments()) {
    caller.run_eagerly();
  } else {
    cache.call(caller);
  }
  return std::move(caller.result);
}

int traverse_cache(const detail::CompiledFunction& cache, visitproc visit, void* argument) {
  int status = 0;
  cache.for_each_note([&](const detail::Object& erased) {
    const auto& note = static_cast<const Note&>(erased);
    const auto see = [&](PyObject* object) {
      status = status != 0 || !object ? status : visit(object, argument);
    };
    see(note.kept.ptr());
    see(note.conditions.ptr());
    for (const Slot& slot : note.slots) see(slot.value.get());
  });
  return status;
}

}  // namespace taper::python
