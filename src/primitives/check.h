// Checks on data. They work under every transform, and no pass removes them.
#pragma once

#include "primitives/families.h"

namespace taper::detail::prim {

class CheckMessage final : public Payload {
 public:
  CheckMessage(ErrorKind kind, std::string op, std::string reason)
      : kind(kind), op(std::move(op)), reason(std::move(reason)) {}
  std::string describe() const override { return text("'", op, ": ", reason, "'"); }
  /// Throws, with `detail` in place of "{}".
  [[noreturn]] void raise(const std::string& detail) const;

  const ErrorKind kind;
  const std::string op, reason;
};

/// (holds) or (holds, detail), of one shape, and no outputs. Raises its CheckMessage payload if
/// any element of `holds` is false, with the element of `detail` at the first such place.
extern const Primitive& kCheck;

void check(const Value& holds, ErrorKind kind, std::string op, std::string reason,
           const Value& detail = {});

}  // namespace taper::detail::prim
