// Attributes: a primitive's arguments that are not values.
//
// Each primitive has a struct of its own, which lists its fields by name:
//
//   struct ReduceAttrs {
//     Ints axes;
//     bool keepdim = false;
//     void fields(FieldVisitor& visit) { visit("axes", axes), visit("keepdim", keepdim); }
//   };
//   bind(kSum, {x}, ReduceAttrs{{0}});        // ... and in a rule, attrs.as<ReduceAttrs>().axes
//
// Printing, comparing, serialising and substituting sizes all follow from that list. An attribute
// that is not data, such as the body of a `call`, is a Payload and is compared by identity.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <typeinfo>
#include <vector>

#include "core/shape.h"
#include "taper/core/device.h"
#include "taper/core/ref.h"
#include "taper/core/scalar.h"

namespace taper::detail {

class Payload;

/// Is shown each field. It may change them only in a copy that is not yet shared.
class FieldVisitor {
 public:
  using Names = std::span<const char* const>;

  virtual void operator()(const char* /*name*/, bool&) {}
  virtual void operator()(const char* /*name*/, int64_t&) {}
  virtual void operator()(const char* /*name*/, double&) {}
  virtual void operator()(const char* /*name*/, Scalar&) {}
  virtual void operator()(const char* /*name*/, Ints&) {}
  virtual void operator()(const char* /*name*/, Size&) {}
  virtual void operator()(const char* /*name*/, Shape&) {}
  virtual void operator()(const char* /*name*/, AffineTerms&) {}
  virtual void operator()(const char* /*name*/, DType&) {}
  virtual void operator()(const char* /*name*/, Device&) {}
  virtual void operator()(const char* /*name*/, std::string&) {}
  virtual void object(const char* /*name*/, const Payload&) {}
  /// A set of bits, of which `names[i]` is bit i.
  virtual void flags(int& /*bits*/, Names /*names*/) {}
  /// An enumeration, whose values have these names.
  template <class Enum>
  void choice(const char* name, Enum& value, Names names) {
    int number = static_cast<int>(value);
    choose(name, number, names);
    if (number != static_cast<int>(value)) value = static_cast<Enum>(number);
  }

 protected:
  ~FieldVisitor() = default;
  virtual void choose(const char* /*name*/, int& /*number*/, Names /*names*/) {}
};

/// What Attrs point to.
class Payload : public Object {
 public:
  /// How it appears in a printed graph.
  virtual std::string describe() const { return ""; }

 private:
  friend class Attrs;
  /// Returns false if it has no fields to show.
  virtual bool visit(FieldVisitor&) const { return false; }
  virtual Ref<Payload> copy() const { return nullptr; }

  // What dispatch asks of every call.
  Device device_;
  bool is_symbolic_ = false;
};

template <class T>
concept HasFields = requires(T attrs, FieldVisitor& visit) {
  attrs.fields(visit);
};

/// The attributes of any primitive. They never change, and copies share them.
class Attrs {
 public:
  Attrs() = default;
  template <HasFields T>
  Attrs(T fields) : Attrs(Summarised(), make_ref<Holder<T>>(std::move(fields))) {}
  template <class T>
  Attrs(Ref<T> payload) : payload_(std::move(payload)) {}

  explicit operator bool() const { return static_cast<bool>(payload_); }
  const Payload* payload() const { return payload_.get(); }
  /// `T` is a struct with fields, or a final subclass of Payload.
  template <class T>
  bool is() const {
    const Payload* held = payload();
    return held && typeid(*held) == typeid(std::conditional_t<HasFields<T>, Holder<T>, T>);
  }
  template <HasFields T>
  const T& as() const {
    if (!is<T>()) [[unlikely]]
      refuse(typeid(T));
    return static_cast<const Holder<T>&>(*payload_).fields;
  }
  template <class T>
  const T& as() const {
    return static_cast<const T&>(*payload_);
  }

  /// The field that is a device, or else the CPU.
  Device device() const { return payload_ ? payload_->device_ : Device(); }
  /// Only for attributes that have such a field, or for the CPU.
  Attrs on_device(Device device) const;
  bool is_symbolic() const { return payload_ && payload_->is_symbolic_; }
  void for_each_symbolic_size(const std::function<void(const Size&)>& visit) const;
  Attrs map_symbolic_sizes(const std::function<Size(const Size&)>& function) const;

  /// As in "axes=[0], keepdim". What the result's type shows is left out.
  std::string describe() const { return payload_ ? payload_->describe() : ""; }
  /// Appends numbers that are equal for equal attributes of one primitive, whatever their device.
  /// Symbols are written as encode_size writes them.
  void encode(std::vector<Size>& symbols, CacheKey& code) const;

 private:
  template <class T>
  struct Holder final : Payload {
    explicit Holder(T fields) : fields(std::move(fields)) {}
    std::string describe() const override {
      if constexpr (requires { fields.describe(); }) {
        return fields.describe();
      } else {
        return describe_fields(*this);
      }
    }
    bool visit(FieldVisitor& visitor) const override { return fields.fields(visitor), true; }
    Ref<Payload> copy() const override { return make_ref<Holder>(fields); }

    mutable T fields;
  };
  struct Summarised {};

  Attrs(Summarised, Ref<Payload> payload);
  static std::string describe_fields(const Payload& payload);
  [[noreturn]] void refuse(const std::type_info& wanted) const;

  Ref<const Payload> payload_;
};

extern const Attrs kNoAttrs;

bool known_equal(const Attrs& a, const Attrs& b);

}  // namespace taper::detail
