#include "io/encoding.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "ops/common.h"

namespace taper::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "files are written straight from memory");

// The first are in the order of DType.
constexpr Encoding kEncodings[] = {
    {bool_, false, "BOOL", "b1"},  {uint8, false, "U8", "u1"},      {int8, false, "I8", "i1"},
    {int16, false, "I16", "i2"},   {int32, false, "I32", "i4"},     {int64, false, "I64", "i8"},
    {float16, false, "F16", "f2"}, {bfloat16, false, "BF16", ""},   {float32, false, "F32", "f4"},
    {float64, false, "F64", "f8"}, {complex64, false, "C64", "c8"}, {complex128, false, "", "c16"},
    {int16, true, "U16", "u2"},    {int32, true, "U32", "u4"},      {int64, true, "U64", "u8"},
};

Value widened(const Value& stored, const Origin& origin) {
  const int64_t width = itemsize(stored.dtype());
  const Value wide =
      host_value(contiguous_layout({stored.shape(), width == 2 ? int32 : int64, Device()}));
  const int64_t wide_width = itemsize(wide.dtype());
  for (int64_t i = 0, count = stored.numel().concrete(); i < count; ++i) {
    const uint64_t number =
        from_little_endian({stored.bytes() + i * width, static_cast<std::size_t>(width)});
    if (number > INT64_MAX) origin.refuse(number, " does not fit int64, and taper has no uint64");
    std::memcpy(wide.bytes() + i * wide_width, &number, wide_width);
  }
  return wide;
}

}  // namespace

const Encoding* find_encoding(std::string_view Encoding::*naming, std::string_view name) {
  for (const Encoding& encoding : kEncodings) {
    if (!name.empty() && encoding.*naming == name) return &encoding;
  }
  return nullptr;
}

const Encoding& encoding_of(DType dtype) { return kEncodings[static_cast<int>(dtype)]; }

std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 120;
  std::string shown(text.substr(0, kLongest));
  std::replace_if(
      shown.begin(), shown.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
  return "'" + shown + (text.size() > kLongest ? "...'" : "'");
}

uint64_t StoredArray::byte_count(const Origin& origin) const {
  // Strides are products of sizes too, so a size of zero does not excuse the others.
  uint64_t count = itemsize(encoding->dtype);
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(count, std::max<uint64_t>(size, 1), &count) || count >> 60 != 0) {
      origin.refuse("the shape ", shape, " is too large");
    }
  }
  return shape.contains(0) ? 0 : count;
}

Tensor StoredArray::decode(std::string_view bytes, const Origin& origin, Ref<Object> owner) const {
  const DType dtype = encoding->dtype;
  const Layout layout = contiguous_layout({to_shape(shape), dtype, Device()});
  const int64_t width = itemsize(to_real(dtype));
  const bool is_aligned = reinterpret_cast<uintptr_t>(bytes.data()) % width == 0;
  if (owner && is_aligned && !is_big_endian && !encoding->is_unsigned && dtype != bool_) {
    return from_memory(const_cast<char*>(bytes.data()), layout, std::move(owner));
  }
  const Value host = host_value(layout);
  char* const first = host.bytes();
  char* const last = std::copy(bytes.begin(), bytes.end(), first);
  for (char* number = first; is_big_endian && number != last; number += width)
    std::reverse(number, number + width);
  // Kernels count on a bool being 0 or 1.
  if (dtype == bool_) std::transform(first, last, first, [](char c) { return c != 0; });
  return from_host(encoding->is_unsigned ? widened(host, origin) : host);
}

uint64_t from_little_endian(std::string_view bytes) {
  uint64_t number = 0;
  std::memcpy(&number, bytes.data(), bytes.size());
  return number;
}

std::string to_little_endian(uint64_t number, int width) {
  return {reinterpret_cast<const char*>(&number), static_cast<std::size_t>(width)};
}

void write_elements(const Sink& sink, const Tensor& tensor, const char* op) {
  const Value host = read(prim::contiguous(value_of(tensor.detach())), op);
  sink({host.bytes(), static_cast<std::size_t>(host.numel().concrete() * itemsize(host.dtype()))});
}

}  // namespace taper::detail
