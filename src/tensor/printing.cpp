#include "taper/tensor/printing.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <mutex>
#include <ostream>

#include "core/symbolic.h"
#include "dispatch/deferral.h"
#include "dispatch/dispatch.h"
#include "tensor/access.h"
#include "transforms/forward.h"

namespace taper {

using namespace detail;

namespace {

std::mutex options_mutex;
PrintOptions current_options;

// One notation and one width for a set of numbers, so that their columns line up.
class Notation {
 public:
  Notation(const std::vector<Scalar>& numbers, const PrintOptions& options)
      : precision_(static_cast<int>(options.precision)) {
    double least = INFINITY;
    double greatest = 0;
    for (const Scalar& number : numbers) {
      if (number.dtype() != float64 || !sets_width(number)) continue;
      const double magnitude = std::abs(number.to_double());
      least = std::min(least, magnitude);
      greatest = std::max(greatest, magnitude);
      whole_ = whole_ && magnitude == std::ceil(magnitude);
    }
    scientific_ =
        options.sci_mode.value_or(greatest / least > 1000 || greatest > 1e8 || least < 1e-4);
    for (const Scalar& number : numbers) {
      if (sets_width(number)) width_ = std::max(width_, bare(number).size());
    }
  }

  int64_t width() const { return static_cast<int64_t>(width_); }

  std::string padded(const Scalar& number) const {
    const std::string digits = bare(number);
    return std::string(width_ - std::min(width_, digits.size()), ' ') + digits;
  }

  std::string bare(const Scalar& number) const {
    if (number.dtype() == bool_) return number.to_bool() ? "True" : "False";
    if (number.dtype() == int64) return std::to_string(number.to_int());
    const double real = number.to_double();
    if (!std::isfinite(real)) return std::isnan(real) ? "nan" : (real < 0 ? "-inf" : "inf");
    const char* format = scientific_ ? "%.*e" : (whole_ ? "%#.*f" : "%.*f");
    const int digits = whole_ && !scientific_ ? 0 : precision_;
    std::string result(std::snprintf(nullptr, 0, format, digits, real), ' ');
    std::snprintf(result.data(), result.size() + 1, format, digits, real);
    return result;
  }

 private:
  static bool sets_width(const Scalar& number) {
    return number.dtype() != float64 ||
           (std::isfinite(number.to_double()) && number.to_double() != 0);
  }

  int precision_;
  bool whole_ = true;
  bool scientific_ = false;
  std::size_t width_ = 1;
};

// The elements of a CPU value as nested lists. It touches only those that it shows.
class Elements {
 public:
  Elements(const Value& host, const PrintOptions& options)
      : host_(host),
        options_(options),
        real_(parts(false), options),
        imaginary_(parts(true), options) {}

  std::string nested(const char* first, int64_t axis, int64_t indent) const {
    if (axis == host_.rank()) return element(first);
    const bool is_row = axis + 1 == host_.rank();
    const int64_t width =
        real_.width() + 2 + (is_complex(host_.dtype()) ? imaginary_.width() + 1 : 0);
    const int64_t per_line =
        is_row ? std::max<int64_t>(1, (options_.linewidth - indent) / width) : 1;
    const std::string new_line = "," + std::string(is_row ? 1 : host_.rank() - axis - 1, '\n') +
                                 std::string(indent + 1, ' ');
    std::string result = "[";
    int64_t count = 0;
    for (const char* item : shown(first, axis)) {
      if (count > 0) result += count % per_line == 0 ? new_line : ", ";
      result += item ? nested(item, axis + 1, indent + 1) : (is_row ? " ..." : "...");
      ++count;
    }
    return result + "]";
  }

 private:
  // The positions along an axis, with null for the gap in a summary.
  std::vector<const char*> shown(const char* first, int64_t axis) const {
    const int64_t size = host_.size(axis).concrete();
    const int64_t step = host_.strides()[axis].concrete() * itemsize(host_.dtype());
    const bool has_gap =
        host_.numel() > options_.threshold && size - options_.edgeitems > options_.edgeitems;
    std::vector<const char*> items;
    for (int64_t i = 0; i < size; ++i) {
      if (has_gap && i == options_.edgeitems) {
        items.push_back(nullptr);
        i = size - options_.edgeitems;
      }
      if (i < size) items.push_back(first + i * step);
    }
    return items;
  }

  std::vector<Scalar> parts(bool imaginary) const {
    std::vector<Scalar> numbers;
    if (!imaginary || is_complex(host_.dtype())) collect(host_.bytes(), 0, imaginary, numbers);
    return numbers;
  }

  void collect(const char* first, int64_t axis, bool imaginary,
               std::vector<Scalar>& numbers) const {
    if (axis == host_.rank()) {
      const Scalar number = Scalar::load(first, host_.dtype());
      return numbers.push_back(is_complex(host_.dtype())
                                   ? Scalar(imaginary ? number.imag() : number.to_double())
                                   : number);
    }
    for (const char* item : shown(first, axis)) {
      if (item) collect(item, axis + 1, imaginary, numbers);
    }
  }

  std::string element(const char* at) const {
    const Scalar number = Scalar::load(at, host_.dtype());
    if (!is_complex(host_.dtype())) return real_.padded(number);
    const std::string imaginary = imaginary_.bare(number.imag());
    return real_.padded(number.to_double()) + (imaginary[0] == '-' ? "" : "+") + imaginary + "j";
  }

  const Value& host_;
  const PrintOptions& options_;
  Notation real_, imaginary_;
};

// Why there are no elements to show, or null if there are.
const char* reason_for_no_elements(const Value& value) {
  for (const Value* at = &value; !at->is_plain(); at = &at->wrapper()->inner) {
    if (at->wrapper()->interpreter->kind() == Interpreter::Kind::kBatch) return "mapped=True";
  }
  if (value.device().type == DeviceType::kMeta) return "";
  for (const Mode* mode = thread_state().mode; mode; mode = mode->parent) {
    // Of the modes, only tracers follow sizes.
    if (dynamic_cast<const SizeObserver*>(mode)) return "traced=True";
  }
  return will_have_elements(value.innermost()) ? nullptr : "fake=True";
}

std::string as_tuple(const Shape& shape) {
  const std::string list = to_string(shape);
  return "(" + list.substr(1, list.size() - 2) + (shape.size() == 1 ? ",)" : ")");
}

}  // namespace

PrintOptions get_printoptions() {
  const std::lock_guard lock(options_mutex);
  return current_options;
}

void set_printoptions(const PrintOptions& options) {
  if (options.precision < 0 || options.precision > 1000 || options.edgeitems < 0) {
    fail<ValueError>("set_printoptions", "needs a precision in [0, 1000] and edgeitems >= 0, got ",
                     options.precision, " and ", options.edgeitems);
  }
  const std::lock_guard lock(options_mutex);
  current_options = options;
}

std::string to_string(const Tensor& tensor, const std::string& name) {
  if (!tensor.defined()) return name + "(undefined)";
  const PrintOptions options = get_printoptions();
  const Value value = value_of(tensor);
  const auto indent = static_cast<int64_t>(name.size()) + 1;
  const DType dtype = value.dtype();
  bool is_usual = dtype == get_default_dtype();
  std::string result = name + "(";
  std::vector<std::string> notes;
  if (!value.device().is_cpu()) notes.push_back(text("device='", value.device(), "'"));
  const char* reason = reason_for_no_elements(value);
  Value host;
  if (!reason) {
    const ScopedValue unwatched(thread_state().mode, nullptr);
    host = read(value, "to_string");
  }
  if (reason || host.numel() == 0) {
    result += reason ? "..." : "[]";
    if (reason || host.rank() != 1)
      notes.push_back("size=" + as_tuple((reason ? value : host).shape()));
  } else {
    result += Elements(host, options).nested(host.bytes(), 0, indent);
    is_usual =
        is_usual || dtype == to_complex(get_default_dtype()) || dtype == int64 || dtype == bool_;
  }
  if (!is_usual) notes.push_back(text("dtype=taper.", dtype));
  if (reason && *reason) notes.emplace_back(reason);
  if (const Recorded* recorded = find_recorded(value)) {
    const Node& node = *recorded->edge.node;
    notes.push_back(node.is_leaf() ? "requires_grad=True" : text("grad_fn=<", node, ">"));
  }
  const Wrapper* wrapper = value.wrapper();
  if (wrapper && wrapper->interpreter.get() == thread_state().dual_level) {
    notes.push_back("tangent=" + to_string(wrap(*wrapper->companion())));
  }
  auto column = static_cast<int64_t>(result.size() - result.rfind('\n')) + 1;
  for (const std::string& note : notes) {
    const auto length = static_cast<int64_t>(note.size());
    const bool wraps = column + length + 2 > options.linewidth;
    result += (wraps ? ",\n" + std::string(indent, ' ') : ", ") + note;
    column = (wraps ? indent : column + 2) + length;
  }
  return result + ")";
}

std::string to_string(const Tensor& tensor) { return to_string(tensor, "tensor"); }

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  return stream << to_string(tensor);
}

}  // namespace taper
