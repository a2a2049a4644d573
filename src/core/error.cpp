#include "taper/core/error.h"

#include <charconv>

#include "core/thread_state.h"

namespace taper {

Error::Error(ErrorKind kind, std::string op, std::string reason)
    : kind_(kind), op_(std::move(op)), reason_(std::move(reason)), message_(op_ + ": " + reason_) {}

std::string to_string(const Ints& ints) {
  std::string result = "[";
  for (const int64_t item : ints) result += (result.size() > 1 ? ", " : "") + std::to_string(item);
  return result + "]";
}

namespace detail {

std::string number_text(double number) {
  char buffer[32];
  std::string result(buffer, std::to_chars(buffer, buffer + sizeof(buffer), number).ptr);
  return result.find_first_of(".en") == std::string::npos ? result + ".0" : result;
}

std::string join(std::initializer_list<Piece> pieces) {
  std::string result;
  for (const Piece& piece : pieces) result += piece.text();
  return result;
}

void raise(ErrorKind kind, Piece op, std::initializer_list<Piece> reason) {
  std::string name = op.text();
  // These say something that the operator's name would not.
  const bool is_kept = name == "vmap" || name == "capture" || name.starts_with("compile") ||
                       name.ends_with("Backward");
  if (const char* called = thread_state().operator_name; called && !is_kept) name = called;
  const std::string message = join(reason);
  switch (kind) {
    case ErrorKind::kValue: throw ValueError(kind, name, message);
    case ErrorKind::kIndex: throw IndexError(kind, name, message);
    case ErrorKind::kType: throw TypeError(kind, name, message);
    case ErrorKind::kNotImplemented: throw NotImplementedError(kind, name, message);
    case ErrorKind::kLinAlg: throw LinAlgError(kind, name, message);
    case ErrorKind::kOutOfMemory: throw OutOfMemoryError(kind, name, message);
    case ErrorKind::kFile: throw FileError(kind, name, message);
    default: throw Error(kind, name, message);
  }
}

}  // namespace detail
}  // namespace taper
