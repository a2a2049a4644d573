#include "taper/ops/nn/pooling.h"

#include "binding/bind.h"

namespace taper::python {

template <>
struct Argument<PoolSize> {
  static ArgumentKind kind() {
    return {"int | Sequence[int | None]", [](PyObject* object) {
              return accepts<Ints>(object) || PyTuple_Check(object) || PyList_Check(object);
            }};
  }
  static PoolSize get(PyObject* const* slot) {
    if (accepts<int64_t>(*slot)) return Argument<int64_t>::get(slot);
    const Owned items(PySequence_Tuple(*slot));
    std::vector<std::optional<int64_t>> sizes;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i) {
      sizes.push_back(
          from_python<std::optional<int64_t>>(PyTuple_GET_ITEM(items.get(), i), "output_size"));
    }
    return sizes;
  }
};

namespace {

// The forms named "with_indices" return them whatever `return_indices` says, as PyTorch's do.
template <bool kWithIndices>
auto result_of(const Pooled& pooled, [[maybe_unused]] bool return_indices) {
  if constexpr (kWithIndices) {
    return pooled;
  } else {
    return Owned(return_indices ? to_python(pooled) : to_python(pooled.values));
  }
}

template <auto kPool, auto kValuesOnly>
Owned max_pool(const Tensor& input, const Dims& kernel_size, const Dims& stride,
               const Dims& padding, const Dims& dilation, bool ceil_mode, bool return_indices) {
  const auto run = [&](auto pool) {
    return Owned(to_python(pool(input, kernel_size, stride, padding, dilation, ceil_mode)));
  };
  return return_indices ? run(kPool) : run(kValuesOnly);
}

template <auto kPool>
Pooled max_pool_with_indices(const Tensor& input, const Dims& kernel_size, const Dims& stride,
                             const Dims& padding, const Dims& dilation, bool ceil_mode, bool) {
  return kPool(input, kernel_size, stride, padding, dilation, ceil_mode);
}

template <auto kPool, bool kWithIndices = false>
auto adaptive_pool(const Tensor& input, const PoolSize& output_size, bool return_indices) {
  return result_of<kWithIndices>(kPool(input, output_size), return_indices);
}

Dims scaled_size(const Tensor& input, int rank, const std::vector<double>& ratios) {
  const char* op = "fractional_max_pool";
  if (ratios.size() != 1 && std::ssize(ratios) != rank) {
    detail::fail<ValueError>(op, "output_ratio needs 1 or ", rank, " numbers, got ", ratios.size());
  }
  Dims size;
  for (int i = 0; i < rank; ++i) {
    const double ratio = ratios[ratios.size() == 1 ? 0 : i];
    if (!(ratio > 0 && ratio <= 1))
      detail::fail<ValueError>(op, "output_ratio must be in (0, 1], got ", ratio);
    size.push_back(
        static_cast<int64_t>(static_cast<double>(input.size(i - rank).concrete()) * ratio));
  }
  return size;
}

template <int kRank, bool kWithIndices = false>
auto fractional_pool(const Tensor& input, const Dims& kernel_size, const std::optional<Dims>& size,
                     const std::optional<std::vector<double>>& ratios, bool return_indices,
                     const Tensor& samples) {
  if (size.has_value() == ratios.has_value()) {
    detail::fail<ValueError>("fractional_max_pool", "needs either output_size or output_ratio");
  }
  const auto pool = kRank == 2 ? fractional_max_pool2d : fractional_max_pool3d;
  return result_of<kWithIndices>(
      pool(input, kernel_size, size ? *size : scaled_size(input, kRank, *ratios), samples),
      return_indices);
}

void define_max_pools() {
  const char* plain = "input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False";
  def("max_pool1d", plain, max_pool1d, kNoMethod);
  def("max_pool2d", plain, max_pool2d, kNoMethod);
  def("max_pool3d", plain, max_pool3d, kNoMethod);
  def("max_pool1d_with_indices", plain, max_pool1d_with_indices, kNoMethod);
  def("adaptive_max_pool1d", "input, output_size", adaptive_max_pool1d, kNoMethod);

  const char* sliding =
      "input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, "
      "return_indices=False";
  const char* adaptive = "input, output_size, return_indices=False";
  const char* fractional =
      "input, kernel_size, output_size=None, output_ratio=None, return_indices=False, "
      "_random_samples=None";
  def("nn.functional.max_pool1d", sliding, max_pool<max_pool1d_with_indices, max_pool1d>);
  def("nn.functional.max_pool2d", sliding, max_pool<max_pool2d_with_indices, max_pool2d>);
  def("nn.functional.max_pool3d", sliding, max_pool<max_pool3d_with_indices, max_pool3d>);
  def("nn.functional.max_pool1d_with_indices", sliding,
      max_pool_with_indices<max_pool1d_with_indices>);
  def("nn.functional.max_pool2d_with_indices", sliding,
      max_pool_with_indices<max_pool2d_with_indices>);
  def("nn.functional.max_pool3d_with_indices", sliding,
      max_pool_with_indices<max_pool3d_with_indices>);
  def("nn.functional.adaptive_max_pool1d", adaptive, adaptive_pool<adaptive_max_pool1d>);
  def("nn.functional.adaptive_max_pool2d", adaptive, adaptive_pool<adaptive_max_pool2d>);
  def("nn.functional.adaptive_max_pool3d", adaptive, adaptive_pool<adaptive_max_pool3d>);
  def("nn.functional.adaptive_max_pool1d_with_indices", adaptive,
      adaptive_pool<adaptive_max_pool1d, true>);
  def("nn.functional.adaptive_max_pool2d_with_indices", adaptive,
      adaptive_pool<adaptive_max_pool2d, true>);
  def("nn.functional.adaptive_max_pool3d_with_indices", adaptive,
      adaptive_pool<adaptive_max_pool3d, true>);
  def("nn.functional.fractional_max_pool2d", fractional, fractional_pool<2>);
  def("nn.functional.fractional_max_pool3d", fractional, fractional_pool<3>);
  def("nn.functional.fractional_max_pool2d_with_indices", fractional, fractional_pool<2, true>);
  def("nn.functional.fractional_max_pool3d_with_indices", fractional, fractional_pool<3, true>);
}

const Bindings bindings([] {
  define_max_pools();
  const char* unpool = "input, indices, kernel_size, stride=None, padding=0, output_size=None";
  const char* average =
      "input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, "
      "divisor_override=None";
  const char* power = "input, norm_type, kernel_size, stride=None, ceil_mode=False";
  def("nn.functional.max_unpool1d", unpool, max_unpool1d);
  def("nn.functional.max_unpool2d", unpool, max_unpool2d);
  def("nn.functional.max_unpool3d", unpool, max_unpool3d);
  def("avg_pool1d nn.functional.avg_pool1d", average, avg_pool1d, kNoMethod);
  def("nn.functional.avg_pool2d", average, avg_pool2d);
  def("nn.functional.avg_pool3d", average, avg_pool3d);
  def("adaptive_avg_pool1d nn.functional.adaptive_avg_pool1d", "input, output_size",
      adaptive_avg_pool1d, kNoMethod);
  def("nn.functional.adaptive_avg_pool2d", "input, output_size", adaptive_avg_pool2d);
  def("nn.functional.adaptive_avg_pool3d", "input, output_size", adaptive_avg_pool3d);
  def("nn.functional.lp_pool1d", power, lp_pool1d);
  def("nn.functional.lp_pool2d", power, lp_pool2d);
  def("nn.functional.lp_pool3d", power, lp_pool3d);
});

}  // namespace
}  // namespace taper::python
