// The families of generated kernels. Each function writes a kernel and queues it.
#pragma once

#include <functional>

#include "backends/gpu/codegen/expressions.h"
#include "primitives/convolution.h"
#include "primitives/random.h"
#include "primitives/special.h"

namespace taper::detail::codegen {

/// From an element of each input to one of each output.
using MapBody = std::function<std::vector<Term>(Writer&, const std::vector<Term>&)>;
/// The outputs share a shape, to which the inputs broadcast. An input may be an output's very view.
void map(Queue& queue, Inputs outputs, Inputs inputs, const MapBody& body);
/// Broadcasts and converts.
void copy(Queue& queue, const Value& target, const Value& source);
void fill(Queue& queue, const Value& target, const Scalar& scalar);
/// The same memory as integers of the same width, so that kernels which only move it are shared.
Value as_bits(const Value& value);
/// The same memory under another shape and strides.
Value restrided(const Value& value, const Ints& shape, const Ints& strides);

/// What a reduction combines: the last term that `body` makes from an element of each input. The
/// terms before it are stored in the `byproducts`.
struct Summand {
  Inputs inputs;
  MapBody body = [](Writer&, const std::vector<Term>& in) { return in; };
  Inputs byproducts = {};
};
/// Combines over the nest `inner`, at each point of the nest `outer`. The nests' operands are the
/// inputs, the byproducts and, in `outer`, then the output. Work is laid out to suit the first.
/// With `position`, the output is where the first extreme is.
void reduce(Queue& queue, const Value& out, const Summand& summand, const Nest& outer,
            const Nest& inner, Combine how, bool position = false);

enum class Scan : uint8_t { kTotal, kPosition, kRecurrence };
/// The inputs are those of the primitives in primitives/scan.h.
void scan(Queue& queue, const Value& out, Inputs inputs, int64_t axis, Scan kind, Combine how,
          bool backwards);

/// Index operands and what they mean, as in primitives/index.h.
struct Indexing {
  Inputs indices;
  Ints axes;
  int flags = 0;
  const char* op = "";
};
void gather(Queue& queue, const Value& out, const Value& x, const Indexing& indexing);
/// Updates `target`, in which several positions may be one element.
void scatter(Queue& queue, const Value& target, const Value& source, const Indexing& indexing,
             Combine how);
void true_positions(Queue& queue, const Value& out, const Value& mask);
void search_sorted(Queue& queue, const Value& out, const Value& sorted, const Value& queries,
                   bool right);

/// A contraction is a convolution without spatial axes.
void multiply(Queue& queue, const Value& out, const Value& left, const Value& right,
              const prim::Convolution& product);

void random(Queue& queue, const Value& out, const Value& keys, prim::Distribution distribution);
/// The inputs are those of the primitive "sample". It needs float64.
void sample(Queue& queue, const Value& out, Inputs inputs, prim::Sampler sampler);
/// It reads one number back, which says how many products the largest matrix takes.
void matrix_exp(Queue& queue, const Value& out, const Value& matrices);

}  // namespace taper::detail::codegen
