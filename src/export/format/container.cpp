// A file is a preamble, a header and the tensors' elements, and each of the last two has a CRC-32:
//
//   "TAPERPRG"  u32 version  u32 header's CRC  u64 header's length  header  elements  u32 their CRC
#include <zlib.h>

#include "export/format/format.h"
#include "tensor/access.h"

namespace taper::detail::exporting {
namespace {

constexpr std::string_view kMagic = "TAPERPRG";

uint64_t checksum(std::string_view bytes, uint64_t so_far = 0) {
  // zlib takes a null pointer, which an empty tensor may have, as a request to start again.
  if (bytes.empty()) return so_far;
  return crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string number(uint64_t value) { return to_little_endian(value, 8); }
std::string counted(std::string_view bytes) { return number(bytes.size()).append(bytes); }

class Cursor {
 public:
  Cursor(std::string_view bytes, const Origin& origin) : rest_(bytes), origin_(origin) {}

  std::string_view take(uint64_t count) {
    if (count > rest_.size())
      origin_.refuse("truncated: it needs ", count, " more bytes, and has ", rest_.size());
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }
  uint64_t number(int width = 8) { return from_little_endian(take(width)); }
  std::string_view counted() { return take(number()); }
  void expect_end() const {
    if (!rest_.empty()) origin_.refuse(rest_.size(), " bytes are left over");
  }

 private:
  std::string_view rest_;
  const Origin& origin_;
};

StoredArray read_array(Cursor& header, const Origin& origin) {
  const std::string_view dtype = header.counted();
  StoredArray array{find_encoding(&Encoding::name, dtype)};
  if (!array.encoding || array.encoding->widen) origin.refuse("unknown dtype ", excerpt(dtype));
  const uint64_t rank = header.number();
  if (rank > kMaxStoredRank)
    origin.refuse("a tensor has more than ", kMaxStoredRank, " dimensions");
  for (uint64_t axis = 0; axis < rank; ++axis) {
    array.shape.push_back(static_cast<int64_t>(header.number()));
    if (array.shape.back() < 0) origin.refuse("a tensor has the shape ", array.shape);
  }
  return array;
}

}  // namespace

void write_container(const Sink& sink, const Document& document,
                     const ExportedProgram::Metadata& metadata) {
  std::string header = counted(document.json) + number(metadata.size());
  for (const auto& [key, value] : metadata) header += counted(key) + counted(value);
  header += number(document.tensors.size());
  for (const Value& tensor : document.tensors) {
    header += counted(encoding_of(tensor.dtype()).name) + number(tensor.rank());
    for (const Size& size : tensor.shape()) header += number(size.concrete());
  }
  if (header.size() > kMaxHeaderBytes) {
    fail<ValueError>("export.save", "the graphs and the metadata take ", header.size(),
                     " bytes, past the limit of ", kMaxHeaderBytes);
  }
  sink(text(kMagic, to_little_endian(kFormatVersion, 4), to_little_endian(checksum(header), 4),
            number(header.size())));
  sink(header);
  uint64_t sum = 0;
  const Sink summing = [&](std::string_view bytes) {
    sum = checksum(bytes, sum);
    sink(bytes);
  };
  for (const Value& tensor : document.tensors) write_elements(summing, wrap(tensor), "export.save");
  sink(to_little_endian(sum, 4));
}

Document read_container(std::string_view bytes, const Origin& origin) {
  if (!bytes.starts_with(kMagic)) origin.refuse("not an exported program");
  Cursor file(bytes.substr(kMagic.size()), origin);
  if (const uint64_t version = file.number(4); version < 1 || version > kFormatVersion) {
    origin.refuse("its format has version ", version, ", and this taper reads up to version ",
                  kFormatVersion);
  }
  const uint64_t header_sum = file.number(4);
  const std::string_view header_bytes = file.counted();
  if (header_bytes.size() > kMaxHeaderBytes)
    origin.refuse("its header is past the limit of ", kMaxHeaderBytes, " bytes");
  if (checksum(header_bytes) != header_sum)
    origin.refuse("damaged: its header's checksum is wrong");

  Cursor header(header_bytes, origin);
  Document document{std::string(header.counted())};
  for (uint64_t left = header.number(); left > 0; --left) {
    const std::string key(header.counted());
    document.metadata[key] = header.counted();
  }
  uint64_t sum = 0;
  for (uint64_t left = header.number(); left > 0; --left) {
    const StoredArray array = read_array(header, origin);
    const std::string_view elements = file.take(array.byte_count(origin));
    sum = checksum(elements, sum);
    document.tensors.push_back(value_of(array.decode(elements, origin)));
  }
  header.expect_end();
  if (file.number(4) != sum) origin.refuse("damaged: the checksum of its tensors is wrong");
  file.expect_end();
  return document;
}

}  // namespace taper::detail::exporting
