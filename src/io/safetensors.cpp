// A file is the header's length in 8 bytes, the header in JSON, and the tensors' bytes without
// gaps.
#include "taper/io/safetensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/shape.h"
#include "io/safetensors_header.h"

namespace taper::safetensors {

using namespace detail;

namespace {

// With `mapping`, which holds the bytes, tensors stay on it where they can.
Contents contents_of(std::string_view bytes, const Origin& origin,
                     const Ref<Storage>& mapping = {}) {
  SafetensorsHeader header = read_safetensors_header(bytes, bytes.size(), origin);
  Contents contents{{}, std::move(header.metadata)};
  for (const auto& [name, array, begin, end] : header.entries) {
    contents.tensors[name] = mapping ? array.decode_in_place(mapping, begin, origin)
                                     : array.decode(bytes.substr(begin, end - begin), origin);
  }
  return contents;
}

constexpr const char* kSave = "safetensors.save";

std::string json_string(const std::string& text) {
  try {
    return nlohmann::json(text).dump();
  } catch (const nlohmann::json::exception&) {
    fail<ValueError>(kSave, "needs names and metadata in UTF-8, got ", excerpt(text));
  }
}

using Named = NamedTensors::value_type;

std::string header_for(const std::vector<const Named*>& ordered, const Metadata& metadata) {
  std::string header = "{";
  const auto add = [&](const std::string& key, const std::string& value) {
    header += text(header.back() == '{' ? "" : ",", json_string(key), ":", value);
  };
  if (!metadata.empty()) {
    add(std::string(kMetadataKey), "{");
    for (const auto& [key, value] : metadata) add(key, json_string(value));
    header += "}";
  }
  int64_t end = 0;
  for (const Named* named : ordered) {
    const auto& [name, tensor] = *named;
    const std::string_view dtype = encoding_of(tensor.dtype()).safetensors_name;
    if (dtype.empty())
      fail<ValueError>(kSave, "the format has no ", tensor.dtype(), ", which ", excerpt(name),
                       " is. Use view_as_real()");
    if (tensor.shape().size() > kMaxStoredRank)
      fail<ValueError>(kSave, excerpt(name), " has more than ", kMaxStoredRank, " dimensions");
    const int64_t begin =
        std::exchange(end, end + (tensor.numel() * itemsize(tensor.dtype())).concrete());
    add(name, text(R"({"dtype":")", dtype, R"(","shape":)", concrete(tensor.shape()),
                   R"(,"data_offsets":)", Ints{begin, end}, "}"));
  }
  header += "}";
  // The data starts on a cache line.
  header.append(-(header.size() + kLengthBytes) % 64, ' ');
  if (std::ssize(header) > kMaxHeaderBytes)
    fail<ValueError>(kSave, "a header of ", header.size(), " bytes is past the limit of ",
                     kMaxHeaderBytes);
  return header;
}

}  // namespace

Contents load(const std::string& path) {
  const Origin origin{"safetensors.load", "'" + path + "'"};
  return contents_of(MappedFile(path, origin.op).bytes(), origin);
}

Contents map(const std::string& path) {
  const Origin origin{"safetensors.map", "'" + path + "'"};
  const Ref<MappedFile> file = make_ref<MappedFile>(path, origin.op);
  return contents_of(file->bytes(), origin, mapped_storage(file));
}

Contents parse(std::string_view bytes) {
  return contents_of(bytes, {"safetensors.parse", "the file"});
}

void write(const Sink& sink, const NamedTensors& tensors, const Metadata& metadata) {
  std::vector<const Named*> ordered;
  for (const Named& named : tensors) {
    if (named.first == kMetadataKey || !named.second.defined()) {
      fail<ValueError>(kSave, "needs defined tensors that are not named ", kMetadataKey, ", got ",
                       excerpt(named.first));
    }
    ordered.push_back(&named);
  }
  // With the widest elements first, every tensor is aligned.
  std::stable_sort(ordered.begin(), ordered.end(), [](const Named* a, const Named* b) {
    return itemsize(a->second.dtype()) > itemsize(b->second.dtype());
  });
  const std::string header = header_for(ordered, metadata);
  sink(to_little_endian(header.size(), kLengthBytes) + header);
  for (const Named* named : ordered) write_elements(sink, named->second, kSave);
}

void save(const std::string& path, const NamedTensors& tensors, const Metadata& metadata) {
  replace_file(path, kSave, [&](const Sink& sink) { write(sink, tensors, metadata); });
}

}  // namespace taper::safetensors
