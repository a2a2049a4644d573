#include "io/safetensors_header.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

namespace taper::detail {
namespace {

using safetensors::kMaxHeaderBytes;

struct Entry {
  std::string name;
  StoredArray array;
  Ints offsets;
  bool has_shape = false;
};

// Takes the JSON a token at a time, so that it builds nothing but what a header may hold.
class HeaderReader final : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit HeaderReader(const Origin& origin) : origin_(origin) {}

  bool null() override { return (depth_ == 1 && name_ == kMetadataKey) || unexpected("null"); }
  bool boolean(bool) override { return unexpected("a bool"); }
  bool binary(binary_t&) override { return unexpected("bytes"); }
  bool number_integer(number_integer_t number) override { return unexpected(text(number)); }
  bool number_float(number_float_t, const string_t& digits) override {
    return unexpected(excerpt(digits));
  }

  bool number_unsigned(number_unsigned_t number) override {
    if (depth_ != 3 || !list() || number > INT64_MAX) return unexpected(text(number));
    if (list()->size() == kMaxStoredRank)
      origin_.refuse(place(), " has more than ", kMaxStoredRank, " numbers");
    list()->push_back(static_cast<int64_t>(number));
    return true;
  }

  bool string(string_t& value) override {
    if (depth_ == 2 && name_ == kMetadataKey) {
      metadata[field_] = std::move(value);
    } else if (depth_ == 2 && field_ == "dtype") {
      entry_.array.encoding = find_encoding(&Encoding::safetensors_name, value);
      if (!entry_.array.encoding)
        origin_.refuse(place(), " is ", excerpt(value), ", which taper cannot read");
    } else {
      return unexpected(excerpt(value));
    }
    return true;
  }

  bool key(string_t& key) override {
    if (depth_ <= 2) (depth_ == 1 ? name_ : field_) = std::move(key);
    return true;
  }

  bool start_object(std::size_t) override { return enter(depth_ < 2 || unexpected("an object")); }

  bool end_object() override {
    if (--depth_ != 1 || name_ == kMetadataKey) return true;
    if (!entry_.array.encoding || !entry_.has_shape || entry_.offsets.size() != 2) {
      origin_.refuse(place(), " needs a dtype, a shape and two data_offsets");
    }
    entry_.name = name_;
    entries.push_back(std::exchange(entry_, {}));
    return true;
  }

  bool start_array(std::size_t) override {
    if (depth_ != 2 || !list()) return enter(unexpected("a list"));
    list()->clear();
    entry_.has_shape |= field_ == "shape";
    return enter(true);
  }

  bool end_array() override { return --depth_ >= 0; }

  bool parse_error(std::size_t position, const std::string&,
                   const nlohmann::json::exception&) override {
    origin_.refuse("the header is not valid JSON at its byte ", position);
  }

  std::vector<Entry> entries;
  safetensors::Metadata metadata;

 private:
  Ints* list() {
    if (name_ == kMetadataKey) return nullptr;
    return field_ == "shape" ? &entry_.array.shape
                             : (field_ == "data_offsets" ? &entry_.offsets : nullptr);
  }

  std::string place() const {
    if (depth_ == 0) return "the header";
    return depth_ == 1 ? excerpt(name_) : text("the ", excerpt(field_), " of ", excerpt(name_));
  }

  // Fields that the format does not define may hold anything.
  bool unexpected(const std::string& found) {
    if (depth_ < 2 || name_ == kMetadataKey || field_ == "dtype" || list())
      origin_.refuse(place(), " cannot hold ", found);
    return true;
  }

  bool enter(bool allowed) {
    if (++depth_ > 32) origin_.refuse(place(), " is nested too deeply");
    return allowed;
  }

  const Origin& origin_;
  int depth_ = 0;
  std::string name_, field_;
  Entry entry_;
};

std::string_view header_of(std::string_view bytes, const Origin& origin) {
  if (bytes.size() < kLengthBytes) origin.refuse("truncated: it has only ", bytes.size(), " bytes");
  if (bytes.starts_with("version https://git-lfs"))
    origin.refuse("it is a Git LFS pointer, and not the file that it stands for");
  const uint64_t length = from_little_endian(bytes.substr(0, kLengthBytes));
  if (length > kMaxHeaderBytes) {
    origin.refuse("not a safetensors file, or its header of ", length,
                  " bytes is past the limit of ", kMaxHeaderBytes);
  }
  if (length > bytes.size() - kLengthBytes)
    origin.refuse("truncated: it ends within its header of ", length, " bytes");
  return bytes.substr(kLengthBytes, length);
}

void check_layout(std::vector<Entry>& entries, uint64_t available, const Origin& origin) {
  const auto span = [](const Entry& entry) {
    return std::pair(entry.offsets[0], entry.offsets[1]);
  };
  std::sort(entries.begin(), entries.end(),
            [&](const Entry& a, const Entry& b) { return span(a) < span(b); });
  int64_t reached = 0;
  for (const Entry& entry : entries) {
    const auto [begin, end] = span(entry);
    if (begin != reached) {
      origin.refuse(excerpt(entry.name), begin < reached ? " overlaps" : " leaves a gap after",
                    " the data before it: it starts at ", begin, ", not ", reached);
    }
    const uint64_t needed = entry.array.byte_count(origin);
    if (static_cast<uint64_t>(end - begin) != needed) {
      origin.refuse(excerpt(entry.name), " has ", end - begin, " bytes, and its shape ",
                    entry.array.shape, " needs ", needed);
    }
    if (static_cast<uint64_t>(end) > available)
      origin.refuse("truncated: ", excerpt(entry.name), " ends at byte ", end,
                    " of the data, which has ", available);
    reached = end;
  }
  if (static_cast<uint64_t>(reached) < available)
    origin.refuse(available - reached, " bytes follow the last tensor");
}

}  // namespace

SafetensorsHeader read_safetensors_header(std::string_view start, uint64_t file_size,
                                          const Origin& origin) {
  const std::string_view json = header_of(start, origin);
  const auto data = static_cast<int64_t>(kLengthBytes + json.size());
  HeaderReader reader(origin);
  nlohmann::json::sax_parse(json.begin(), json.end(), &reader);
  check_layout(reader.entries, std::max<uint64_t>(file_size, data) - data, origin);
  SafetensorsHeader header{{}, std::move(reader.metadata)};
  std::set<std::string_view> names;
  for (const auto& [name, array, offsets, has_shape] : reader.entries) {
    if (!names.insert(name).second) origin.refuse("two tensors have the name ", excerpt(name));
    header.entries.push_back({name, array, data + offsets[0], data + offsets[1]});
  }
  return header;
}

}  // namespace taper::detail
