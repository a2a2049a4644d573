#include <cmath>

#include "ops/common.h"
#include "ops/math/precision.h"
#include "primitives/window.h"
#include "tensor/read_only.h"
#include "transforms/fusion.h"

namespace taper {

using namespace detail;

Type detail::type_from(const Shape& shape, const Options& options, DType fallback) {
  return {shape, options.dtype.value_or(fallback), options.device.value_or(Device())};
}

Options detail::options_like(const Tensor& like, Options options) {
  return {options.dtype.value_or(like.dtype()), options.device.value_or(like.device()),
          options.requires_grad};
}

namespace {

// Makes the tensor with its axes in the order that `like` has them in memory.
template <class Make>
Tensor in_layout_of(const Tensor& like, const Options& options, const Make& make) {
  const Ints order = is_dense(like.shape(), like.strides())
                         ? stride_order(like.shape(), like.strides())
                         : range(0, like.dim());
  Shape shape;
  for (const int64_t axis : order) shape.push_back(like.shape()[axis]);
  Options plain = options_like(like, options);
  plain.requires_grad = false;
  return finish(prim::permute(value_of(make(shape, plain)), inverse_permutation(order)), options);
}

Size arange_length(const Operand& start, const Operand& end, const Operand& step) {
  const auto whole = [](const Operand& x) {
    return x.is_scalar() ? Size(x.scalar().to_int()) : x.size();
  };
  if (!is_inexact(result_type({start, end, step}))) {
    const Size stride = whole(step);
    const Size span = stride < 0 ? whole(start) - whole(end) : whole(end) - whole(start);
    const Size pace = stride < 0 ? -stride : stride;
    if (pace != 0 && require_at_most(0, span, "arange")) return (span + (pace - 1)) / pace;
  } else {
    const auto number = [&](const Operand& x) {
      return x.is_scalar() ? x.scalar().to_double() : static_cast<double>(x.size().concrete());
    };
    const double length = std::ceil((number(end) - number(start)) / number(step));
    if (length >= 0 && length < 0x1p60 && (number(end) - number(start)) * number(step) >= 0) {
      return static_cast<int64_t>(length);
    }
  }
  fail("arange", "needs finite bounds and a nonzero step that leads from start to end, got ",
       start.scalar(), ", ", end.scalar(), " and ", step.scalar());
}

}  // namespace

Tensor empty(const Shape& shape, const Options& options) {
  return finish(prim::empty(type_from(shape, options)), options);
}
Tensor zeros(const Shape& shape, const Options& options) { return full(shape, 0.0, options); }
Tensor ones(const Shape& shape, const Options& options) { return full(shape, 1.0, options); }

Tensor full(const Shape& shape, const Operand& value, const Options& options) {
  const Type type = type_from(shape, options, result_type({value}));
  if (!value.is_scalar()) {
    const Tensor element = as_tensor(value, type.dtype, type.device);
    if (element.numel() != 1)
      fail("full", "needs a single value, got a tensor of shape ", element.shape());
    const Value repeated = prim::broadcast(prim::reshape(value_of(element), {}), shape);
    return finish(prim::copy(repeated, range(0, shape.ssize())), options);
  }
  if (!value.scalar().fits(type.dtype)) {
    fail("full", "the value ", value.scalar(), " cannot be converted to ", type.dtype,
         " without overflow");
  }
  return finish(prim::full(type, value.scalar()), options);
}

Tensor empty_like(const Tensor& like, const Options& options) {
  return in_layout_of(like, options, empty);
}
Tensor zeros_like(const Tensor& like, const Options& options) {
  return full_like(like, 0, options);
}
Tensor ones_like(const Tensor& like, const Options& options) { return full_like(like, 1, options); }

Tensor full_like(const Tensor& like, const Operand& value, const Options& options) {
  return in_layout_of(like, options, [&](const Shape& shape, const Options& plain) {
    return full(shape, value, plain);
  });
}

Tensor arange(const Operand& end, const Options& options) { return arange(0, end, 1, options); }

Tensor arange(const Operand& start, const Operand& end, const Operand& step,
              const Options& options) {
  if (start.is_tensor() || end.is_tensor() || step.is_tensor()) {
    const auto number = [](const Operand& x) {
      return x.is_tensor() ? Operand(x.tensor().item()) : x;
    };
    return arange(number(start), number(end), number(step), options);
  }
  const DType natural = result_type({start, end, step, 0});
  const Type type = type_from({}, options, natural);
  if (is_complex(natural)) fail("arange", "needs real bounds, got complex ones");
  const Device device = is_inexact(natural) ? counting_device(type) : type.device;
  const DType wide = is_inexact(natural) ? widest_float(device) : int64;
  const Value counted = prim::iota(arange_length(start, end, step), device);
  return fused(counted, [&] {
    Value steps = prim::convert(counted, wide);
    if (!step.is_scalar() || !step.scalar().equals(1))
      steps = steps * operand_value(step, wide, device);
    if (!start.is_scalar() || !start.scalar().equals(0))
      steps = steps + operand_value(start, wide, device);
    return finish(prim::transfer(prim::convert(steps, type.dtype), type.device), options);
  });
}

Tensor eye(const Size& rows, const std::optional<Size>& columns, const Options& options) {
  const Type type = type_from({rows, columns.value_or(rows)}, options);
  check_shape(type.shape, "eye");
  const prim::Window diagonal{{0, 0}, {Size::min(rows, type.shape[1])}, {{0, 0, 1}, {0, 1, 1}}};
  const auto filled = [&](const Shape& shape, int number) {
    return prim::broadcast(prim::full({{}, type.dtype, type.device}, number), shape);
  };
  return finish(prim::update_slice(filled(type.shape, 0), diagonal, filled(diagonal.shape, 1)),
                options);
}

NestedNumbers::NestedNumbers(std::initializer_list<NestedNumbers> rows) {
  for (const NestedNumbers& row : rows) {
    if (row.shape_ != rows.begin()->shape_) {
      fail<ValueError>("tensor", "needs rows of one shape, got ", rows.begin()->shape_, " and ",
                       row.shape_);
    }
    numbers_.insert(numbers_.end(), row.numbers_.begin(), row.numbers_.end());
    if (row.precision_)
      precision_ = promote_types(precision_.value_or(*row.precision_), *row.precision_);
  }
  shape_ = prepend(rows.size(), rows.size() > 0 ? rows.begin()->shape_ : Shape());
}

Tensor tensor(const NestedNumbers& numbers, const Options& options) {
  DType natural =
      numbers.precision_.value_or(numbers.numbers_.empty() ? get_default_dtype() : bool_);
  for (const Scalar& number : numbers.numbers_) {
    const DType own = result_type({number});
    if (!numbers.precision_ || !can_cast(own, natural)) natural = promote_types(natural, own);
  }
  const DType dtype = options.dtype.value_or(natural);
  const Value host = host_value(contiguous_layout({numbers.shape_, dtype, Device()}));
  char* next = host.bytes();
  for (const Scalar& number : numbers.numbers_) {
    if (!is_floating_point(dtype) && !number.fits(dtype)) {
      fail("tensor", "the value ", number, " cannot be converted to ", dtype, " without overflow");
    }
    number.store(std::exchange(next, next + itemsize(dtype)), dtype);
  }
  return from_host(host, options);
}

Tensor from_blob(void* data, const Shape& shape, DType dtype, const Shape& strides,
                 std::function<void()> release) {
  struct Releaser final : Object {
    explicit Releaser(std::function<void()> release) : release(std::move(release)) {}
    ~Releaser() override {
      if (release) release();
    }
    std::function<void()> release;
  };
  if (!strides.empty() && strides.size() != shape.size()) {
    fail<ValueError>("from_blob", "needs one stride for each dimension of ", shape, ", got ",
                     strides);
  }
  Layout layout{{shape, dtype, Device()}, strides.empty() ? contiguous_strides(shape) : strides, 0};
  return from_memory(data, std::move(layout), make_ref<Releaser>(std::move(release)));
}

Tensor detail::read_only(Tensor tensor) {
  Ref<Object>& owner = value_of(tensor).storage()->owner;
  owner = make_ref<ReadOnlyMemory>(std::move(owner));
  return tensor;
}

}  // namespace taper
