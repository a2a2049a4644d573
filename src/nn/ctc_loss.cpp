// The forward recursion of connectionist temporal classification, in logarithms. Differentiating it
// gives the backward recursion.
//
// A target of S labels has 2S + 1 states: a blank before, between and after the labels.
#include "nn/sequence.h"
#include "ops/nn/loss.h"
#include "primitives/check.h"
#include "primitives/index.h"
#include "taper/ops/nn/losses.h"
#include "taper/ops/nn/softmax.h"
#include "taper/ops/reduce/scans.h"

namespace taper {

using namespace detail;

namespace {

constexpr const char* kOp = "ctc_loss";

Tensor pick(const Tensor& x, const Tensor& index, int64_t axis) {
  return wrap(prim::take_along(value_of(x), value_of(index), axis));
}

// The lengths as an int64 column.
Tensor checked_lengths(const Tensor& lengths, const Tensor& log_probs, const Size& limit,
                       const char* role) {
  const Size batch = log_probs.size(1);
  if (!is_integral(lengths.dtype()) || !require_equal(lengths.numel(), batch, kOp)) {
    fail(kOp, "needs ", batch, " integers as ", role, ", got ", lengths.dtype(), " of shape ",
         lengths.shape());
  }
  const Tensor column = reshape(lengths.to(int64).to(log_probs.device()), {batch, 1});
  prim::check(value_of(ge(column, 0) & le(column, limit)), ErrorKind::kRuntime, kOp,
              text("needs ", role, " from 0 to ", limit, ", got {}"), value_of(column));
  return column;
}

// The targets as rows, with blanks beyond their lengths.
Tensor padded_labels(const Tensor& targets, const Tensor& lengths, int64_t blank,
                     bool concatenated) {
  if (!concatenated)
    return where(lt(arange(targets.size(1), targets.options()), lengths), targets, blank);
  const Tensor total = sum(lengths);
  prim::check(value_of(eq(total, targets.numel())), ErrorKind::kRuntime, kOp,
              text("needs target_lengths that add up to the ", targets.numel(), " targets, got {}"),
              value_of(total));
  const Size longest =
      lengths.numel().is(0) ? 0 : prim::bind_size(value_of(amax(lengths)), targets.numel());
  const Tensor places = arange(longest, targets.options());
  const Tensor present = lt(places, lengths);
  const Tensor positions = where(present, cumsum(lengths, 0) - lengths + places, 0);
  return where(present, pick(unsqueeze(targets, 0), positions, 1), blank);
}

}  // namespace

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, int64_t blank, const std::string& reduction,
                bool zero_infinity) {
  return Loss::run(kOp, reduction, {log_probs}, [&](const Loss& loss) {
    if (log_probs.dim() != 2 && log_probs.dim() != 3)
      fail(kOp, "needs log_probs of shape [T, N, C] or [T, C], got ", log_probs.shape());
    const bool batched = log_probs.dim() == 3;
    const Tensor scores = widened_float(batched ? log_probs : unsqueeze(log_probs, 1), kOp);
    const Size batch = scores.size(1);
    if (blank < 0 || blank >= scores.size(2))
      fail(kOp, "needs blank to be one of the ", scores.size(2), " classes, got ", blank);
    const Tensor given = (batched || targets.dim() != 1 ? targets : unsqueeze(targets, 0))
                             .to(int64)
                             .to(scores.device());
    if (given.dim() != 1 && (given.dim() != 2 || !require_equal(given.size(0), batch, kOp))) {
      fail(kOp, "needs targets with one dimension, or with ", batch, " rows, got shape ",
           targets.shape());
    }
    const Tensor durations =
        checked_lengths(input_lengths, scores, scores.size(0), "input_lengths");
    const Tensor lengths =
        checked_lengths(target_lengths, scores, given.size(-1), "target_lengths");
    const Tensor labels = padded_labels(given, lengths, blank, given.dim() == 1);

    const Size count = labels.size(1) * 2 + 1;
    const Tensor blanks = full({batch, 1}, blank, labels.options());
    const Tensor states =
        cat({blanks, flatten(stack({labels, expand(blanks, labels.shape())}, 2), 1)}, 1);
    // The blank between two labels may be skipped only if they differ.
    const Tensor may_skip = ne(states, narrow(cat({blanks, blanks, states}, 1), 1, 0, count));
    const Tensor places = arange(count, labels.options());
    const Tensor impossible = full({batch, 2}, -kInfinity, scores.options());

    const Tensor start =
        expand(where(eq(places, 0), 0, narrow(impossible, 1, 0, 1)), {batch, count});
    const Tensor running =
        lt(reshape(arange(scores.size(0), labels.options()), {scores.size(0), 1, 1}), durations);
    // Padding may hold anything, and must not put a NaN in the gradient.
    const Tensor emitted = where(running, pick(scores, unsqueeze(states, 0), 2), 0);
    const auto advance = [&](const Tensor& paths, const Tensors& now) {
      const Tensor padded = cat({impossible, paths}, 1);
      const Tensor arrivals = stack({paths, narrow(padded, 1, 1, count),
                                     where(may_skip, narrow(padded, 1, 0, count), -kInfinity)});
      return std::pair(where(now[0], logsumexp(arrivals, 0) + now[1], paths), Tensor());
    };
    const Tensor paths = scan_sequence(advance, start, {running, emitted}).first;
    const Tensor is_final = eq(places, lengths * 2) | eq(places, lengths * 2 - 1);
    Tensor losses = -logsumexp(where(is_final, paths, -kInfinity), 1);
    if (zero_infinity) losses = where(isposinf(losses), 0, losses);
    if (loss.is_mean()) losses = losses / clamp_min(select(lengths, 1, 0), 1);
    return loss.result(batched ? losses : reshape(losses, {}));
  });
}

}  // namespace taper
