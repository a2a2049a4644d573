#include "taper/ops/nn/attention.h"

#include "binding/bind.h"

namespace taper::python {
namespace {

const Bindings bindings([] {
  def("nn.functional.scaled_dot_product_attention",
      "query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, "
      "enable_gqa=False",
      [](const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
         double dropout_p, bool is_causal, std::optional<double> scale, bool enable_gqa) {
        return scaled_dot_product_attention(query, key, value,
                                            {mask, dropout_p, is_causal, scale, enable_gqa});
      });
});

}  // namespace
}  // namespace taper::python
