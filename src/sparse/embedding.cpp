// A sparse lookup takes the distinct rows that it needs out of the table, and is the dense lookup
// in those. Backward puts their cotangent straight into the table's `.grad`.
#include "taper/sparse/embedding.h"

#include "compiler/frontend/call_tracer.h"
#include "core/operator_name.h"
#include "dispatch/deferral.h"
#include "ops/along_dim.h"
#include "primitives/index.h"
#include "sparse/entries.h"
#include "taper/ops/index/gathering.h"
#include "taper/ops/index/ordering.h"
#include "taper/ops/index/scattering.h"
#include "taper/tensor/modes.h"
#include "tensor/compact_gradient.h"
#include "transforms/call.h"

namespace taper {

using namespace detail;

namespace {

class SparseGradient final : public CompactGradient {
 public:
  explicit SparseGradient(SparseTensor first) : terms_{std::move(first)} {}

  void add(SparseTensor term) { terms_.push_back(std::move(term)); }
  bool holds_rows() const { return terms_[0].sparse_dim() == 1; }
  const SparseTensor& total() {
    if (terms_.size() == 1) return terms_[0];
    Tensors indices, values;
    for (const SparseTensor& term : terms_)
      indices.push_back(term.indices()), values.push_back(term.values());
    const Shape sizes = terms_[0]._parts().sizes;
    terms_ = {SparseTensor({SparseFormat::kCoo, sizes, cat(indices, 1), {}, cat(values)})};
    return terms_[0];
  }
  Tensor dense() override { return total().to_dense(); }

 private:
  std::vector<SparseTensor> terms_;
};

void store(GradSlot& slot, const SparseTensor& gradient) {
  const Value placeholder =
      dataless_value(contiguous_layout({gradient.shape(), gradient.dtype(), gradient.device()}));
  placeholder.storage()->owner = make_ref<SparseGradient>(gradient);
  slot.set(wrap(placeholder));
}

// A program's gradients are dense, so a compiled function has to run its body.
void stop_trace(const char* reason) {
  CallTracer* tracer = active_call_tracer();
  if (!tracer) return;
  tracer->fall_back(reason);
  if (tracer->fallback()) fail("compile", reason);
}

// (table, rows, witness). The witness is a leaf that nothing can name, so its cotangent is needed
// only by a pass that fills the `.grad` of every leaf.
class TakeRows final : public Callable {
 public:
  TakeRows(const Tensor& table, std::optional<int64_t> padding)
      : slot_(Ref<GradSlot>::share(&table._impl()->grad_slot())),
        leaf_(find_recorded(value_of(table))->edge.node),
        padding_(padding) {}

  std::string describe() const override { return "embedding"; }
  Values body(Inputs inputs) const override {
    return {prim::take_along(inputs[0], prim::unsqueeze(inputs[1], 1), 0)};
  }
  bool has_vjp() const override { return true; }
  bool reads_input(std::size_t i) const override { return i == 1; }
  bool reads_output(std::size_t) const override { return false; }
  bool undefined_is_unused() const override { return true; }
  Values vjp(const Site& site, Inputs cotangents) const override {
    Tensor rows = wrap(site.input(1)), values = wrap(cotangents[0]);
    if (padding_) {
      const Tensor kept = nonzero(rows != *padding_).squeeze(1);
      rows = take(rows, kept);
      values = index_select(values, 0, kept);
    } else {
      values = values.clone();
    }
    const SparseTensor gradient =
        from_coordinates({rows}, values, {site.input_type(0).shape[0]}, true);
    if (!site.needs(2) || !cotangents[0].is_plain() || is_grad_enabled() || is_watched() ||
        has_hook(*leaf_) || !accumulate(gradient)) {
      return {value_of(gradient.to_dense()), {}, {}};
    }
    return Values(3, Value());
  }

 private:
  bool accumulate(const SparseTensor& gradient) const {
    const TensorImpl* table = slot_->owner;
    if (!table || table->former_leaf || table->value.dtype() != gradient.dtype() ||
        table->value.device() != gradient.device() || table->value.shape() != gradient.shape()) {
      return false;
    }
    const auto held = slot_->lock();
    auto* total = static_cast<SparseGradient*>(compact_gradient(*slot_));
    if (total && total->holds_rows()) {
      total->add(gradient);
    } else if (slot_->grad.defined()) {
      index_add_(slot_->get(), 0, gradient.indices()[0], gradient.values());
    } else {
      store(*slot_, gradient);
    }
    return true;
  }

  Ref<GradSlot> slot_;
  Ref<Node> leaf_;
  std::optional<int64_t> padding_;
};

// The operands of the dense lookup that does the work.
struct DenseLookup {
  DenseLookup(const Tensor& given, const Tensor& weight, const EmbeddingOptions& given_options)
      : indices(given), table(weight), options(given_options) {
    if (!is_grad_enabled() || history_of(value_of(weight)) != History::kLeaf) return;
    stop_trace("it makes a sparse gradient");
    if (is_watched() || thread_state().transform || weight.dim() != 2 || weight.device().defers() ||
        !has_elements(value_of(weight).innermost())) {
      return;
    }
    std::optional<int64_t>& padding = options.padding_idx;
    const int64_t size = weight.size(0).concrete();
    if (padding && (*padding < -size || *padding >= size)) return;  // The dense lookup refuses it.
    if (padding && *padding < 0) *padding += size;
    const Distinct rows = unique(wrap(index_value(given, "embedding")), {}, {.counts = false});
    if (options.max_norm) taper::embedding(rows.values, weight.detach(), options);
    options.max_norm.reset();
    const Tensor witness = zeros({}, {.dtype = float32, .requires_grad = true});
    table = wrap(
        call(make_ref<TakeRows>(weight, padding), values_of({weight, rows.values, witness}))[0]);
    indices = rows.inverse;
    if (!padding) return;
    const Tensor place = nonzero(rows.values == *padding);
    padding = place.numel() == 0 ? std::nullopt : std::optional(place.item<int64_t>());
  }

  Tensor indices, table;
  EmbeddingOptions options;
};

}  // namespace

Tensor sparse::embedding(const Tensor& indices, const Tensor& weight,
                         const EmbeddingOptions& options) {
  const OperatorName naming("embedding");
  const DenseLookup lookup(indices, weight, options);
  return taper::embedding(lookup.indices, lookup.table, lookup.options);
}

Tensor sparse::embedding_bag(const Tensor& indices, const Tensor& weight, const Tensor& offsets,
                             const EmbeddingBagOptions& bag, const EmbeddingOptions& options) {
  const OperatorName naming("embedding_bag");
  const DenseLookup lookup(indices, weight, options);
  return taper::embedding_bag(lookup.indices, lookup.table, offsets, bag, lookup.options);
}

std::optional<SparseTensor> sparse::grad(const Tensor& leaf) {
  const Ref<GradSlot>& slot = leaf._impl()->grad;
  auto* gradient = slot ? static_cast<SparseGradient*>(compact_gradient(*slot)) : nullptr;
  if (!gradient) return std::nullopt;
  stop_trace("it reads a sparse gradient");
  return gradient->total();
}

void sparse::set_grad(const Tensor& leaf, const SparseTensor& gradient) {
  if (gradient.dtype() != leaf.dtype() || gradient.device() != leaf.device() ||
      !require_equal(gradient.shape(), leaf.shape(), "grad")) {
    fail("grad", "a tensor of type ", value_of(leaf).type(), " on ", leaf.device(),
         " needs a gradient like it, got ", Type{gradient.shape(), gradient.dtype()}, " on ",
         gradient.device());
  }
  stop_trace("it stores a sparse gradient");
  store(leaf._impl()->grad_slot(), gradient.to(SparseLayout::kCoo));
}

}  // namespace taper
