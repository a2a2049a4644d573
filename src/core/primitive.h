// What a primitive is: a shape rule, a derivative and a batching rule, side by side.
//
// Few primitives derive from Primitive directly. The families in primitives/families.h get both
// directions of the derivative from one rule.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/attrs.h"
#include "core/value.h"

namespace taper::detail {

enum class Combine : uint8_t;
class HigherOrder;
struct Graph;

/// The outputs of a shape rule. They are built in place, as the values that will be returned.
class OutputSpecs {
 public:
  /// Adds an output with new, contiguous storage.
  void add(Shape shape, DType dtype, Device device);
  /// Adds an output with new storage. The strides must be dense.
  void add(Shape shape, Shape strides, DType dtype, Device device);
  /// Adds a view of input `alias`.
  void add_view(int alias, Layout layout);

  std::size_t size() const { return values_.size(); }
  const Layout& operator[](std::size_t i) const { return values_[i].layout(); }
  /// The input whose storage output `i` is a view of, or -1.
  int alias(std::size_t i) const { return aliases_[i]; }

  /// The outputs, with the storage of views filled in and that of the others still null.
  Values take(Inputs inputs);

 private:
  Layout& emplace(int alias);

  Values values_;
  SmallVector<int, 4> aliases_;
};

/// One application of a primitive, as a derivative rule sees it.
class Site {
 public:
  virtual const Attrs& attrs() const = 0;
  virtual std::size_t input_count() const = 0;
  virtual std::size_t output_count() const = 0;
  /// In reverse mode, only those that reads_input and reads_output named.
  virtual Value input(std::size_t i) const = 0;
  virtual Value output(std::size_t i = 0) const = 0;
  virtual const Type& input_type(std::size_t i) const = 0;
  virtual const Type& output_type(std::size_t i) const = 0;
  /// Whether input `i` has a tangent, or wants a cotangent.
  virtual bool needs(std::size_t i) const = 0;

 protected:
  ~Site() = default;
};

/// What a batching rule is told. A mapped input has the batch as its first axis.
struct Batch {
  Size size;
  Mask mapped;
};

class Primitive {
 public:
  /// Primitives are objects that live as long as the library, and their names are unique.
  explicit Primitive(const char* name);
  Primitive(const Primitive&) = delete;
  Primitive& operator=(const Primitive&) = delete;

  const char* name() const { return name_; }
  /// A small number, for tables.
  int id() const { return id_; }
  /// Itself, if it runs graphs. Otherwise null.
  const HigherOrder* higher_order() const { return higher_order_; }

  /// The shape rule: checks the arguments, and says what the outputs are. It reads no data.
  virtual void infer(Inputs inputs, const Attrs& attrs, OutputSpecs& outputs) const = 0;
  /// The outputs' tangents. An undefined value is zero. A result may be broadcastable to its
  /// output.
  virtual Values jvp(const Site& site, Inputs tangents) const = 0;
  /// The inputs' cotangents. An undefined value is zero. A result may be a broadcast of its input's
  /// shape, and is then summed. For complex numbers this is the conjugate transpose of jvp.
  virtual Values vjp(const Site& site, Inputs cotangents) const = 0;
  /// The same operation on a batch. Every output has the batch as its first axis.
  virtual Values batch(Inputs inputs, const Batch& batch, const Attrs& attrs) const = 0;

  /// Which values vjp reads, given the inputs that want a cotangent. The tape keeps only those.
  virtual bool reads_input(std::size_t /*i*/, const Mask& /*needs*/, const Attrs&) const {
    return true;
  }
  virtual bool reads_output(std::size_t /*i*/, const Mask& /*needs*/, const Attrs&) const {
    return true;
  }
  /// False if outputs never carry a derivative, even when they are floating point.
  virtual bool is_differentiable() const { return true; }
  /// Adds input 0's cotangent to `total` without forming it, if that is cheaper. See slice.
  virtual bool accumulate_vjp(const Site&, const Value& /*cotangent*/, Value& /*total*/) const {
    return false;
  }

  // What passes ask of a primitive.

  /// Whether its one output is a view of input 0, at least for some strides.
  virtual bool may_be_view() const { return false; }
  /// Whether it is one for an input with this layout.
  virtual bool is_view_of(const Layout& /*input*/, const Attrs&) const { return may_be_view(); }
  /// Whether it gives the same elements, with their derivatives, in another arrangement.
  virtual bool only_rearranges() const { return false; }
  /// Whether it writes to the memory of input 0.
  virtual bool writes_first_input() const { return false; }
  /// Set for the reductions that a region can hold. Their attributes are ReduceAttrs.
  virtual std::optional<Combine> reduction() const { return std::nullopt; }
  /// If its last inputs are indices into input 0, as IndexAttrs describe, where they begin.
  virtual std::optional<std::size_t> first_index() const { return std::nullopt; }
  /// Whether every element of its output is one of input 0's, and it reads no others.
  virtual bool selects() const { return false; }
  /// If its output holds positions along an axis of input 0, that axis.
  virtual std::optional<int64_t> axis_of_positions(const Attrs&) const { return std::nullopt; }
  /// Whether it raises for some elements of operands of this dtype.
  virtual bool can_fail(DType /*first*/) const { return first_index().has_value(); }
  /// Whether output 0 is input 0 with some elements changed, and so may take over its buffer.
  virtual bool updates_first_input() const { return false; }
  /// Whether it must run, once and in order, even if nothing uses its outputs.
  virtual bool has_effect() const { return false; }
  /// The floating-point operations it takes, counting a multiply-add as two.
  virtual Size flops(Inputs /*inputs*/, const Attrs&, Inputs /*outputs*/) const { return 0; }

 protected:
  ~Primitive() = default;

  const HigherOrder* higher_order_ = nullptr;

 private:
  const char* name_;
  int id_;
};

/// A loop or a branch, whose attributes hold graphs. Each transform of it is the same primitive on
/// transformed graphs, with other operands and outputs, so one rule stands for all three.
class HigherOrder : public Primitive {
 public:
  explicit HigherOrder(const char* name) : Primitive(name) { higher_order_ = this; }

  virtual std::vector<std::shared_ptr<const Graph>> bodies(const Attrs& attrs) const = 0;
  /// Applies it under the inputs' outermost transform.
  virtual Values under(Interpreter& transform, Inputs inputs, const Attrs& attrs) const = 0;
  /// Its kernel on every device.
  virtual void run(Inputs inputs, const Attrs& attrs, Inputs outputs) const = 0;

 protected:
  ~HigherOrder() = default;

 private:
  Values jvp(const Site&, Inputs) const final { return {}; }
  Values vjp(const Site&, Inputs) const final { return {}; }
  Values batch(Inputs, const Batch&, const Attrs&) const final { return {}; }
};

inline constexpr int kMaxPrimitives = 192;
std::span<const Primitive* const> all_primitives();

/// The device of the inputs. Raises if they are on several; 0-d CPU values go with any device.
Device common_device(Inputs inputs, Piece op);

}  // namespace taper::detail
