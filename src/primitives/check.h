// Checks on data. They work under every transform, and no pass removes them.
#pragma once

#include "core/symbolic.h"
#include "primitives/families.h"

namespace taper::detail::prim {

struct CheckAttrs {
  ErrorKind kind;
  std::string op, reason;
  /// For a check on sizes, which has no operands.
  std::optional<SizeCondition> condition = {};

  void fields(FieldVisitor& visit);
  std::string describe() const;
  /// Throws, with `detail` in place of "{}".
  [[noreturn]] void raise(const std::string& detail) const;
};

/// (holds) or (holds, detail), of one shape, and no outputs. Raises as its CheckAttrs say if
/// any element of `holds` is false, with the element of `detail` at the first such place.
extern const Primitive& kCheck;

void check(const Value& holds, ErrorKind kind, std::string op, std::string reason,
           const Value& detail = {});

}  // namespace taper::detail::prim
