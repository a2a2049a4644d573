// A file is a signature, a version, the header's length, the header as a Python dict, and the
// bytes.
#include "taper/io/npy.h"

#include <algorithm>
#include <charconv>

#include "core/shape.h"
#include "io/encoding.h"
#include "taper/ops/shape/views.h"

namespace taper::npy {

using namespace detail;

namespace {

constexpr std::string_view kSignature = "\x93NUMPY";

// Reads "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }", with its keys in any order.
class HeaderReader {
 public:
  HeaderReader(std::string_view header, const Origin& origin) : rest_(header), origin_(origin) {
    bool has_shape = false;
    expect("{");
    read_items("}", [&] {
      const std::string_view key = read_string();
      expect(":");
      if (key == "descr") {
        read_dtype();
      } else if (key == "fortran_order") {
        is_fortran = accept("True");
        if (!*is_fortran) expect("False");
      } else if (key == "shape" && !std::exchange(has_shape, true)) {
        expect("(");
        read_items(")", [&] { read_size(); });
      } else {
        origin_.refuse("the header cannot have the key ", excerpt(key));
      }
    });
    skip_space();
    if (!rest_.empty()) refuse("to end");
    if (!array.encoding || !is_fortran || !has_shape)
      origin_.refuse("the header needs descr, fortran_order and shape");
  }

  StoredArray array;
  std::optional<bool> is_fortran;

 private:
  [[noreturn]] void refuse(Piece needed) const {
    origin_.refuse("the header needs ", needed.text(), " at ", excerpt(rest_.substr(0, 20)));
  }
  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(excerpt(token));
  }

  template <class Read>
  void read_items(std::string_view closing, const Read& read_item) {
    while (!accept(closing)) {
      read_item();
      if (!accept(",")) return expect(closing);
    }
  }

  std::string_view read_string() {
    const std::string_view quote = accept("'") ? "'" : (accept("\"") ? "\"" : "");
    const std::string_view letters = rest_.substr(0, rest_.find(quote));
    if (quote.empty() || letters.size() == rest_.size()) refuse("a string");
    rest_.remove_prefix(letters.size() + 1);
    return letters;
  }

  void read_size() {
    int64_t size = -1;
    const char* const end = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size).ptr;
    if (size < 0) refuse("a size");
    if (array.shape.size() == kMaxStoredRank)
      origin_.refuse("the shape has more than ", kMaxStoredRank, " dimensions");
    array.shape.push_back(size);
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2 wrote this after a long integer.
  }

  void read_dtype() {
    if (accept("[")) origin_.refuse("it holds records, and a tensor holds plain numbers");
    const std::string_view name = read_string();
    const bool has_order = name.find_first_of("<>|=") == 0;
    array.is_big_endian = name.starts_with('>');
    array.encoding = find_encoding(&Encoding::numpy_name, name.substr(has_order));
    if (!array.encoding)
      origin_.refuse("its dtype is ", excerpt(name), ", which taper cannot read");
  }

  std::string_view rest_;
  const Origin& origin_;
};

Tensor tensor_of(std::string_view bytes, const Origin& origin) {
  const auto take = [&](uint64_t count, const char* what) {
    if (count > bytes.size())
      origin.refuse("truncated: ", what, " needs ", count, " bytes, and ", bytes.size(),
                    " are left");
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  if (take(kSignature.size(), "the signature") != kSignature)
    origin.refuse("not a .npy file: it lacks the signature");
  const uint64_t version = from_little_endian(take(2, "the version"));
  if (version < 1 || version > 3)
    origin.refuse("its version is ", version & 0xff, ".", version >> 8,
                  ", and taper reads 1.0, 2.0 and 3.0");
  const uint64_t length = from_little_endian(take(version == 1 ? 2 : 4, "the header's length"));
  if (length > kMaxHeaderBytes)
    origin.refuse("its header of ", length, " bytes is past the limit of ", kMaxHeaderBytes);
  HeaderReader header(take(length, "the header"), origin);
  const std::string_view data = take(header.array.byte_count(origin), "the data");
  if (!bytes.empty())
    origin.refuse(bytes.size(), " bytes follow an array of shape ", header.array.shape);
  if (!*header.is_fortran) return header.array.decode(data, origin);
  Ints order = range(0, header.array.shape.ssize());
  std::reverse(order.begin(), order.end());
  std::reverse(header.array.shape.begin(), header.array.shape.end());
  return permute(header.array.decode(data, origin), order);
}

}  // namespace

Tensor load(const std::string& path) {
  return tensor_of(MappedFile(path, "npy.load").bytes(), {"npy.load", "'" + path + "'"});
}

Tensor parse(std::string_view bytes) { return tensor_of(bytes, {"npy.parse", "the file"}); }

void save(const std::string& path, const Tensor& tensor) {
  const char* const op = "npy.save";
  const std::string_view dtype = encoding_of(tensor.dtype()).numpy_name;
  if (dtype.empty())
    fail<ValueError>(op, "NumPy has no ", tensor.dtype(),
                     ". Convert the tensor, or use safetensors");
  if (tensor.shape().size() > kMaxStoredRank)
    fail<ValueError>(op, "needs at most ", kMaxStoredRank, " dimensions, got ", tensor.dim());
  std::string header = text("{'descr': '", itemsize(tensor.dtype()) == 1 ? "|" : "<", dtype,
                            "', 'fortran_order': False, 'shape': (");
  for (const int64_t size : concrete(tensor.shape())) header += text(size, ", ");
  header += "), }";
  const std::string start = text(kSignature, to_little_endian(1, 2));
  header.append(-(start.size() + 2 + header.size() + 1) % 64, ' ');
  replace_file(path, op, [&](const Sink& sink) {
    sink(text(start, to_little_endian(header.size() + 1, 2), header, "\n"));
    write_elements(sink, tensor, op);
  });
}

}  // namespace taper::npy
