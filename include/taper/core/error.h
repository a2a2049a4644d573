// The exceptions that taper throws. In Python each becomes the exception of the same name.
#pragma once

#include <cstdint>
#include <exception>
#include <initializer_list>
#include <string>
#include <type_traits>

#include "taper/core/small_vector.h"

namespace taper {

/// Which subclass an Error is.
enum class ErrorKind : uint8_t {
  kRuntime,
  kValue,
  kIndex,
  kType,
  kNotImplemented,
  kLinAlg,
  kOutOfMemory,
  kFile,
};

/// The base of taper's exceptions, and Python's RuntimeError. what() is "operator: reason".
class Error : public std::exception {
 public:
  Error(ErrorKind kind, std::string op, std::string reason);
  const char* what() const noexcept override { return message_.c_str(); }
  /// Which subclass it is.
  ErrorKind kind() const noexcept { return kind_; }
  /// The operator that refused.
  const std::string& op() const noexcept { return op_; }
  /// What it received and what it needs.
  const std::string& reason() const noexcept { return reason_; }

 private:
  ErrorKind kind_;
  std::string op_, reason_, message_;
};

namespace detail {
template <ErrorKind kKind>
struct ErrorOfKind : Error {
  static constexpr ErrorKind kErrorKind = kKind;
  using Error::Error;
};
}  // namespace detail

/// An argument has the right type and a wrong value.
using ValueError = detail::ErrorOfKind<ErrorKind::kValue>;
/// An index or a dimension is out of range.
using IndexError = detail::ErrorOfKind<ErrorKind::kIndex>;
/// An argument has the wrong type.
using TypeError = detail::ErrorOfKind<ErrorKind::kType>;
/// The operator does not support this case.
using NotImplementedError = detail::ErrorOfKind<ErrorKind::kNotImplemented>;
/// A factorisation failed.
using LinAlgError = detail::ErrorOfKind<ErrorKind::kLinAlg>;
/// A device has no room for a tensor.
using OutOfMemoryError = detail::ErrorOfKind<ErrorKind::kOutOfMemory>;
/// The system could not read or write a file. It is Python's OSError.
using FileError = detail::ErrorOfKind<ErrorKind::kFile>;

/// A list of integers, as in "[2, 3]".
std::string to_string(const Ints& ints);

namespace detail {

std::string number_text(double number);

/// Part of a message: text, a number, or anything that has a to_string.
class Piece {
 public:
  template <class T>
  Piece(const T& item) : item_(&item), format_(&format<T>) {}
  std::string text() const { return format_(item_); }

 private:
  template <class T>
  static std::string format(const void* erased) {
    const T& item = *static_cast<const T*>(erased);
    if constexpr (std::is_constructible_v<std::string, const T&>) {
      return std::string(item);
    } else if constexpr (std::is_same_v<T, char>) {
      return std::string(1, item);
    } else if constexpr (std::is_integral_v<T>) {
      return std::to_string(item);
    } else if constexpr (std::is_floating_point_v<T>) {
      return number_text(item);
    } else {
      return to_string(item);
    }
  }

  const void* item_;
  std::string (*format_)(const void*);
};

std::string join(std::initializer_list<Piece> pieces);
[[noreturn]] void raise(ErrorKind kind, Piece op, std::initializer_list<Piece> reason);

/// The pieces, one after another.
template <class... Pieces>
std::string text(const Pieces&... pieces) {
  return join({pieces...});
}

/// Throws E with the message "op: pieces...". Say what was received and what is needed.
template <class E = Error, class... Pieces>
[[noreturn, gnu::cold]] void fail(Piece op, const Pieces&... pieces) {
  if constexpr (std::is_same_v<E, Error>) {
    raise(ErrorKind::kRuntime, op, {pieces...});
  } else {
    raise(E::kErrorKind, op, {pieces...});
  }
}

}  // namespace detail
}  // namespace taper
