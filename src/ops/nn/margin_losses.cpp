#include "taper/ops/nn/margin_losses.h"

#include "ops/math/precision.h"
#include "ops/nn/loss.h"
#include "ops/reduce/rescaling.h"
#include "primitives/check.h"
#include "primitives/index.h"
#include "primitives/window.h"
#include "taper/ops/index/ordering.h"
#include "taper/ops/linalg/norms.h"
#include "taper/ops/nn/activations.h"
#include "taper/ops/reduce/scans.h"

namespace taper {

using namespace detail;

namespace {

void check_same_rank(const Tensor& a, const Tensor& b, const Tensor& c, const char* op) {
  if (a.dim() != b.dim() || a.dim() != c.dim()) {
    fail(op, "needs three tensors with the same number of dimensions, got shapes ", a.shape(), ", ",
         b.shape(), " and ", c.shape());
  }
}

// The scores as [N, C].
Tensor score_rows(const Loss& loss, const Tensor& x, const Tensor& target) {
  if (x.dim() > 2 || (x.dim() > 0 && x.size(-1).is(0)))
    fail(loss.op, "needs an input of shape [N, C] or [C] with at least one class, got ", x.shape());
  if (target.dtype() != int64)
    fail(loss.op, "needs int64 classes as the target, got ", target.dtype());
  return reshape(widened_float(x, loss.op), x.dim() == 2 ? x.shape() : Shape{1, x.numel()});
}

Tensor pick(const Tensor& rows, const Tensor& columns) {
  return wrap(prim::take_along(value_of(rows), value_of(columns), 1));
}

}  // namespace

Tensor normalize(const Tensor& x, double p, const Dims& dims, double eps) {
  return run_operator("normalize", x, [&] {
    const Tensor wide = widened(x);
    return rounded_like(wide / clamp_min(linalg::vector_norm(wide, p, dims, true), eps), x);
  });
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int64_t dim, double eps) {
  return run_operator("cosine_similarity", larger_value(a, b), [&] {
    if (!is_floating_point(result_type(a, b)))
      fail("cosine_similarity", "needs floating-point tensors, got ", a.dtype(), " and ",
           b.dtype());
    if (!(eps >= 0)) fail("cosine_similarity", "needs eps to be at least 0, got ", eps);
    const WidenedPair wide(a, b);
    const Shape shape = broadcast_shapes(a.shape(), b.shape(), "cosine_similarity");
    const int64_t from_end =
        wrap_dim(dim, shape.ssize(), "cosine_similarity") - std::max<int64_t>(shape.ssize(), 1);
    // Beside an empty operand, the other could broadcast to any length.
    if (numel(shape).is(0)) return sum(wide.a * wide.b, from_end).to(wide.dtype);
    // Only the summed dimension is broadcast first, so that each vector is normalised once.
    const auto unit = [&](const Tensor& x) {
      Shape own = x.shape();
      while (own.size() < shape.size()) own.insert_at(0, 1);
      if (!own.empty()) own[own.ssize() + from_end] = shape[own.ssize() + from_end];
      return normalize(expand(x, own), 2, from_end, eps);
    };
    return sum(unit(wide.a) * unit(wide.b), from_end).to(wide.dtype);
  });
}

Tensor pairwise_distance(const Tensor& a, const Tensor& b, double p, double eps, bool keepdim) {
  return run_operator("pairwise_distance", larger_value(a, b), [&] {
    const WidenedPair wide(a, b);
    const auto differences = [&] { return wide.a - wide.b + eps; };
    const Value u = value_of(wide.a), v = value_of(wide.b);
    // vector_norm stores its operand for a second pass, which is seldom needed.
    if (p == 2 && is_fusing() && u.is_plain() && v.is_plain() && !is_complex(u.dtype())) {
      const Tensor squares = sum(square(differences()), -1, keepdim);
      if (is_known_in_range(value_of(squares))) return sqrt(squares).to(wide.dtype);
    }
    return linalg::vector_norm(differences(), p, -1, keepdim).to(to_real(wide.dtype));
  });
}

Tensor soft_margin_loss(const Tensor& x, const Tensor& target, const std::string& reduction) {
  return Loss::run("soft_margin_loss", reduction, {x, target}, [&](const Loss& loss) {
    return loss.result(-logsigmoid(loss.widen(x) * loss.widen(target)));
  });
}

Tensor margin_ranking_loss(const Tensor& a, const Tensor& b, const Tensor& target, double margin,
                           const std::string& reduction) {
  return Loss::run("margin_ranking_loss", reduction, {a, b, target}, [&](const Loss& loss) {
    check_same_rank(a, b, target, loss.op);
    return loss.result(clamp_min(margin - loss.widen(target) * (loss.widen(a) - loss.widen(b)), 0));
  });
}

Tensor hinge_embedding_loss(const Tensor& x, const Tensor& target, double margin,
                            const std::string& reduction) {
  return Loss::run("hinge_embedding_loss", reduction, {x}, [&](const Loss& loss) {
    const Tensor distance = loss.widen(x);
    return loss.result(where(ne(target, 1), clamp_min(margin - distance, 0), 0) +
                       where(ne(target, -1), distance, 0));
  });
}

Tensor cosine_embedding_loss(const Tensor& a, const Tensor& b, const Tensor& target, double margin,
                             const std::string& reduction) {
  return Loss::run("cosine_embedding_loss", reduction, {a, b}, [&](const Loss& loss) {
    if (target.dim() > 1 || a.dim() != target.dim() + 1 || b.dim() != a.dim()) {
      fail(loss.op, "needs shapes [N, D], [N, D] and [N], or [D], [D] and [], got ", a.shape(),
           ", ", b.shape(), " and ", target.shape());
    }
    const Tensor u = loss.widen(a), v = loss.widen(b);
    const auto unit = [](const Tensor& x) {
      return x / hypot(linalg::vector_norm(x, 2, -1, true), as_tensor(1e-6, x.dtype(), x.device()));
    };
    const Tensor cosine = sum(unit(u) * unit(v), -1);
    return loss.result(
        where(eq(target, 1), 1 - cosine, where(eq(target, -1), clamp_min(cosine - margin, 0), 0)));
  });
}

Tensor multi_margin_loss(const Tensor& x, const Tensor& target, int64_t p, double margin,
                         const Tensor& weight, const std::string& reduction) {
  return Loss::run("multi_margin_loss", reduction, {x}, [&](const Loss& loss) {
    if (p != 1 && p != 2) fail<ValueError>(loss.op, "needs p to be 1 or 2, got ", p);
    const Tensor scores = score_rows(loss, x, target);
    if (target.dim() > 1 || !require_equal(target.numel(), scores.size(0), loss.op)) {
      fail(loss.op, "needs one class for each row of ", scores.shape(), ", got a target of shape ",
           target.shape());
    }
    const Tensor classes = reshape(target, {scores.size(0), 1});
    const Tensor is_target = eq(arange(scores.size(1), target.options()), classes);
    const Tensor shortfall = where(is_target, 0, relu(scores - pick(scores, classes) + margin));
    Tensor losses = mean(p == 1 ? shortfall : square(shortfall), 1, true);
    if (weight.defined()) {
      if (weight.dim() > 1 || !require_equal(weight.numel(), scores.size(1), loss.op)) {
        fail(loss.op, "needs one weight for each of the ", scores.size(1), " classes, got shape ",
             weight.shape());
      }
      losses = loss.weighted(losses, pick(reshape(weight, {1, scores.size(1)}), classes));
    }
    return loss.result(reshape(losses, x.dim() == 2 ? Shape{scores.size(0)} : target.shape()));
  });
}

Tensor multilabel_margin_loss(const Tensor& x, const Tensor& target, const std::string& reduction) {
  return Loss::run("multilabel_margin_loss", reduction, {x}, [&](const Loss& loss) {
    const Tensor scores = score_rows(loss, x, target);
    if (x.dim() == 2 ? !require_equal(x.shape(), target.shape(), loss.op)
                     : target.dim() > 1 || !require_equal(x.numel(), target.numel(), loss.op)) {
      fail(loss.op, "needs a target of the input's shape ", x.shape(), ", got ", target.shape());
    }
    const Tensor lists = reshape(target, scores.shape());
    prim::check(value_of(ge(lists, -1) & lt(lists, scores.size(1))), ErrorKind::kRuntime, loss.op,
                "needs classes of the input, or -1, as the target, got {}", value_of(lists));
    const Tensor places = arange(scores.size(1), target.options());
    const Tensor listed = lt(places, amin(where(lt(lists, 0), places, scores.size(1)), 1, true));
    const Tensor classes = where(listed, lists, 0);
    const Value index = value_of(classes);
    const Tensor mentions = wrap(prim::scatter(
        prim::zeros(index.type()), value_of(listed.to(int64)), {&index, 1}, {1}, Combine::kSum));
    // The other classes that come within 1 of a listed one are a prefix of them in falling order.
    const Tensor wide = scores.to(widest_float(x.device()));
    const Tensor others = where(eq(mentions, 0), wide, -kInfinity);
    const Tensor costs = sort(-others, 1).values;
    const Tensor prefixes =
        wrap(prim::pad(value_of(cumsum(where(lt(costs, kInfinity), costs, 0), 1)), 1, 1, 0));
    const Tensor margins = 1 - pick(wide, classes);
    const Tensor counts = searchsorted(costs.detach(), margins.detach());
    const Tensor unordered = sum(where(isnan(others), others, 0), 1, true);
    const Tensor shortfalls =
        where(gt(counts, 0), counts * margins - pick(prefixes, counts), 0) + unordered;
    const Tensor losses = sum(where(listed, shortfalls, 0), 1) / scores.size(1);
    return loss.result(x.dim() == 2 ? losses : reshape(losses, {}));
  });
}

Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                           double margin, double p, double eps, bool swap,
                           const std::string& reduction) {
  return Loss::run("triplet_margin_loss", reduction, {anchor, positive, negative},
                   [&](const Loss& loss) {
                     const auto distance = [=](const Tensor& a, const Tensor& b) {
                       return pairwise_distance(a, b, p, eps);
                     };
                     return loss.result(triplet_margin_with_distance_loss(
                         loss.widen(anchor), loss.widen(positive), loss.widen(negative), distance,
                         margin, swap, "none"));
                   });
}

Tensor triplet_margin_with_distance_loss(
    const Tensor& anchor, const Tensor& positive, const Tensor& negative,
    const std::function<Tensor(const Tensor&, const Tensor&)>& distance, double margin, bool swap,
    const std::string& reduction) {
  const char* const op = "triplet_margin_with_distance_loss";
  check_same_rank(anchor, positive, negative, op);
  if (!(margin > 0)) fail<ValueError>(op, "needs a positive margin, got ", margin);
  const Tensor near = distance(anchor, positive);
  Tensor far = distance(anchor, negative);
  if (swap) far = minimum(far, distance(positive, negative));
  return Loss::run(op, reduction, {near, far}, [&](const Loss& loss) {
    return loss.result(clamp_min(loss.widen(near) - loss.widen(far) + margin, 0));
  });
}

}  // namespace taper
