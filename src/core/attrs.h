#pragma once

#include <string>

#include "taper/core/device.h"
#include "taper/core/ref.h"
#include "taper/core/scalar.h"
#include "taper/core/size.h"

namespace taper::detail {

/// An attribute that is more than numbers. Payloads are equal only if they are the same object.
class Payload : public Object {
 public:
  /// How it appears in a printed graph.
  virtual std::string describe() const = 0;
};

/// A primitive's arguments that are not values. All primitives share this one form, so printing,
/// comparing and substituting sizes need no code for each. A primitive's header says what it uses.
struct Attrs {
  Ints ints = {};
  /// Anything that may be symbolic goes here.
  Shape sizes = {};
  Scalar scalar = {};
  /// A flag, or a small enumeration.
  int option = 0;
  DType dtype = float32;
  Device device = {};
  Ref<const Payload> payload = {};

  template <class T>
  const T& payload_as() const {
    return static_cast<const T&>(*payload);
  }
};

extern const Attrs kNoAttrs;

bool known_equal(const Attrs& a, const Attrs& b);

}  // namespace taper::detail
