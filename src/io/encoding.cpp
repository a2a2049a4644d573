#include "io/encoding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "ops/common.h"

namespace taper::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "files are written straight from memory");

uint64_t zero_extended(uint64_t bits) { return bits; }

constexpr uint64_t kBfloat16NaN = 0x7fc0, kBfloat16Infinity = 0x7f80;

// Which patterns of an 8-bit float are not finite.
enum class Specials : uint8_t { kIeee, kAllOnesIsNaN, kNegativeZeroIsNaN };

template <int kFractionBits, int kBias, Specials kSpecials>
uint64_t from_float8(uint64_t bits) {
  const uint64_t sign = (bits & 0x80) << 8;
  const int exponent = static_cast<int>(bits & 0x7f) >> kFractionBits;
  const int fraction = static_cast<int>(bits) & ((1 << kFractionBits) - 1);
  if (kSpecials == Specials::kIeee && exponent == 0x7f >> kFractionBits)
    return fraction == 0 ? sign | kBfloat16Infinity : kBfloat16NaN;
  if (kSpecials == Specials::kAllOnesIsNaN && (bits & 0x7f) == 0x7f) return kBfloat16NaN;
  if (kSpecials == Specials::kNegativeZeroIsNaN && bits == 0x80) return kBfloat16NaN;
  const int significand = exponent == 0 ? fraction : fraction + (1 << kFractionBits);
  const float magnitude =
      std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - kBias - kFractionBits);
  return sign | std::bit_cast<uint32_t>(magnitude) >> 16;
}

// 2^(bits - 127), of which the least is subnormal.
uint64_t from_exponent(uint64_t bits) {
  if (bits == 0xff) return kBfloat16NaN;
  return bits == 0 ? 0x40 : bits << 7;
}

// The first are in the order of DType.
constexpr Encoding kEncodings[] = {
    {"bool", "BOOL", "b1", bool_},
    {"uint8", "U8", "u1", uint8},
    {"int8", "I8", "i1", int8},
    {"int16", "I16", "i2", int16},
    {"int32", "I32", "i4", int32},
    {"int64", "I64", "i8", int64},
    {"float16", "F16", "f2", float16},
    {"bfloat16", "BF16", "", bfloat16},
    {"float32", "F32", "f4", float32},
    {"float64", "F64", "f8", float64},
    {"complex64", "C64", "c8", complex64},
    {"complex128", "", "c16", complex128},
    {"uint16", "U16", "u2", int32, 2, zero_extended},
    {"uint32", "U32", "u4", int64, 4, zero_extended},
    {"uint64", "U64", "u8", int64, 8, zero_extended},
    {"float8_e5m2", "F8_E5M2", "", bfloat16, 1, from_float8<2, 15, Specials::kIeee>},
    {"float8_e4m3fn", "F8_E4M3", "", bfloat16, 1, from_float8<3, 7, Specials::kAllOnesIsNaN>},
    {"float8_e5m2fnuz", "F8_E5M2FNUZ", "", bfloat16, 1,
     from_float8<2, 16, Specials::kNegativeZeroIsNaN>},
    {"float8_e4m3fnuz", "F8_E4M3FNUZ", "", bfloat16, 1,
     from_float8<3, 8, Specials::kNegativeZeroIsNaN>},
    {"float8_e8m0fnu", "F8_E8M0", "", bfloat16, 1, from_exponent},
};

void widen(const StoredArray& array, std::string_view bytes, char* next, const Origin& origin) {
  const Encoding& encoding = *array.encoding;
  if (encoding.width() == 1) {
    std::array<uint16_t, 256> table{};
    for (uint64_t bits = 0; bits < table.size(); ++bits) table[bits] = encoding.widen(bits);
    std::transform(bytes.begin(), bytes.end(), reinterpret_cast<uint16_t*>(next),
                   [&](char bits) { return table[static_cast<uint8_t>(bits)]; });
    return;
  }
  const int64_t width = encoding.width(), wide_width = itemsize(encoding.dtype);
  for (; !bytes.empty(); bytes.remove_prefix(width), next += wide_width) {
    uint64_t bits = from_little_endian(bytes.substr(0, width));
    if (array.is_big_endian) bits = __builtin_bswap64(bits) >> (64 - 8 * width);
    bits = encoding.widen(bits);
    if (bits > INT64_MAX) origin.refuse(bits, " does not fit int64, and taper has no uint64");
    std::memcpy(next, &bits, wide_width);
  }
}

Layout layout_of(const StoredArray& array) {
  return contiguous_layout({to_shape(array.shape), array.encoding->dtype, Device()});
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
  uint64_t count = encoding->width();
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(count, std::max<uint64_t>(size, 1), &count) || count >> 60 != 0) {
      origin.refuse("the shape ", shape, " is too large");
    }
  }
  return shape.contains(0) ? 0 : count;
}

Tensor StoredArray::decode(std::string_view bytes, const Origin& origin) const {
  const Value host = host_value(layout_of(*this));
  char* const first = host.bytes();
  if (encoding->widen) {
    widen(*this, bytes, first, origin);
    return from_host(host);
  }
  char* const last = std::copy(bytes.begin(), bytes.end(), first);
  const int64_t width = itemsize(to_real(encoding->dtype));
  for (char* number = first; is_big_endian && number != last; number += width)
    std::reverse(number, number + width);
  if (encoding->dtype == bool_) std::transform(first, last, first, [](char c) { return c != 0; });
  return from_host(host);
}

Tensor StoredArray::decode_in_place(const Ref<Storage>& bytes, int64_t offset,
                                    const Origin& origin) const {
  const auto count = static_cast<int64_t>(byte_count(origin));
  const int64_t available = bytes->nbytes.concrete();
  if (offset < 0 || count > available - offset)
    origin.refuse("truncated: ", count, " bytes from ", offset, " do not fit in ", available);
  char* const first = static_cast<char*>(bytes->data) + offset;
  const DType dtype = encoding->dtype;
  const bool is_aligned = reinterpret_cast<uintptr_t>(first) % itemsize(to_real(dtype)) == 0;
  if (count == 0 || !is_aligned || is_big_endian || encoding->widen || dtype == bool_)
    return decode({first, static_cast<std::size_t>(count)}, origin);
  if (!bytes->owner && count == available) return from_host(Value(layout_of(*this), bytes));
  return from_memory(first, layout_of(*this), bytes);
}

Ref<Storage> mapped_storage(Ref<MappedFile> file) {
  const std::string_view bytes = file->bytes();
  return make_ref<Storage>(const_cast<char*>(bytes.data()), std::ssize(bytes), std::move(file));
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
