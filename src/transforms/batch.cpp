#include "transforms/batch.h"

#include "core/generator_state.h"
#include "core/thread_state.h"
#include "primitives/layout.h"

namespace taper::detail {
namespace {

class Mapped final : public Wrapper {
 public:
  Mapped(Ref<Interpreter> batcher, const Value& inner)
      : Wrapper(std::move(batcher), inner,
                {{inner.shape().sub(1), inner.dtype(), inner.device()},
                 inner.strides().sub(1),
                 inner.layout().offset}) {}
  Value rewrap(Value other) const override { return Value(make_ref<Mapped>(interpreter, other)); }
};

class Batcher final : public Interpreter {
 public:
  Batcher(Size size, Randomness randomness)
      : Interpreter(Kind::kBatch, next_level()), size(std::move(size)), randomness(randomness) {}

  Value wrap(const Value& value) {
    return Value(make_ref<Mapped>(Ref<Interpreter>::share(this), value));
  }

  Values process(const Primitive& primitive, Inputs inputs, const Attrs& attrs) override {
    Batch batch{size, {}};
    Values inner;
    for (const Value& input : inputs) {
      batch.mapped.push_back(owns(input));
      inner.push_back(owns(input) ? input.wrapper()->inner : input);
    }
    Values outputs = &primitive == dispatch_primitives.call
                         ? batch_call(primitive, inner, batch, attrs)
                         : batch_primitive(primitive, inner, batch, attrs);
    for (Value& output : outputs) {
      check_not_captured(*this, output, primitive, attrs);
      output = wrap(output);
    }
    return outputs;
  }

  const Size size;
  const Randomness randomness;
  /// While a `call` is batched, its body runs under a vmap of its own, which takes over the draws.
  bool delegated = false;

 private:
  Values batch_call(const Primitive& call, Inputs inner, const Batch& batch, const Attrs& attrs) {
    const ScopedValue delegate(delegated, true);
    const ScopedValue running(thread_state().running_rule, this);
    return call.batch(inner, batch, attrs);
  }

  static Values batch_primitive(const Primitive& primitive, Inputs inner, const Batch& batch,
                                const Attrs& attrs) {
    try {
      return primitive.batch(inner, batch, attrs);
    } catch (const Error&) {
      // If the shapes are at fault, say so in terms of one example, as the user wrote it.
      Values examples;
      for (std::size_t i = 0; i < inner.size(); ++i) {
        Type type = inner[i].type();
        if (batch.mapped[i]) type.shape.erase_at(0);
        examples.push_back(dataless_value(contiguous_layout(std::move(type))));
      }
      execute_without_data(primitive, examples, attrs);
      throw;
    }
  }
};

}  // namespace

BatchScope::BatchScope(Size size, Randomness randomness)
    : TransformScope(make_ref<Batcher>(std::move(size), randomness)) {}

Value BatchScope::input(const Value& value) const {
  return static_cast<Batcher&>(interpreter()).wrap(without_closed_wrappers(value));
}

Value BatchScope::output(const Value& value) const {
  const Value& result = leaving(value);
  if (interpreter().owns(result)) return result.wrapper()->inner;
  return prim::broadcast(result,
                         prepend(static_cast<Batcher&>(interpreter()).size, result.shape()));
}

Randomness randomness_of_running_rule() {
  return thread_state().running_rule
             ? static_cast<const Batcher*>(thread_state().running_rule)->randomness
             : Randomness::kError;
}

Value draw_keys(const Generator& generator, Device device, Piece op) {
  return draw_keys(Ref<const GeneratorState>(generator._state()), device, op);
}

Value draw_keys(const Ref<const GeneratorState>& state, Device device, Piece op) {
  SmallVector<Batcher*, 4> varying;
  Shape sizes;
  for (Interpreter* at = thread_state().transform; at; at = at->parent) {
    if (at->kind() != Interpreter::Kind::kBatch) continue;
    auto* batcher = static_cast<Batcher*>(at);
    if (batcher->delegated || batcher->randomness == Randomness::kSame) continue;
    if (batcher->randomness == Randomness::kError) {
      fail(op, "draws random numbers inside vmap. Pass randomness='different' or 'same' to vmap");
    }
    varying.insert_at(0, batcher);
    sizes.insert_at(0, batcher->size);
  }
  Value keys = bind_one(prim::kNextKeys, {}, prim::KeyAttrs{std::move(sizes), state});
  keys = prim::transfer(keys, device);
  for (Batcher* batcher : varying) keys = batcher->wrap(keys);
  return keys;
}

Value draw(const Generator& generator, prim::Distribution distribution, const Type& type,
           Piece op) {
  check_shape(type.shape, op);
  return prim::random(draw_keys(generator, type.device, op), distribution, type.shape, type.dtype);
}

}  // namespace taper::detail
