// What taper.safetensors and taper.serialization are built on.
#include <cstring>
#include <system_error>

#include "binding/bind.h"
#include "dispatch/deferral.h"
#include "io/safetensors_header.h"
#include "taper/io/npy.h"
#include "tensor/impl.h"

namespace taper::python {
namespace {

using namespace detail;

// Files pass to and from Python in pieces that stay in cache.
constexpr int64_t kPieceBytes = 1 << 18;

// Gives an OSError its number, its subclass and its file name.
template <class Work>
auto with_errno(const Work& work) {
  try {
    return work();
  } catch (const SystemError& error) {
    const std::string message = text(error.op(), ": cannot ", error.verb,
                                     " the file: ", std::generic_category().message(error.number));
    const Owned path(PyUnicode_DecodeFSDefault(error.path.c_str()));
    const Owned arguments(Py_BuildValue("isO", error.number, message.c_str(), path.get()));
    PyErr_SetObject(PyExc_OSError, arguments.get());
    throw_python_error();
  }
}

std::string_view bytes_of(PyObject* object) {
  char* data = nullptr;
  Py_ssize_t size = 0;
  if (PyBytes_AsStringAndSize(object, &data, &size) < 0) throw_python_error();
  return {data, static_cast<std::size_t>(size)};
}

std::string path_of(PyObject* path) {
  PyObject* encoded = nullptr;
  PyUnicode_FSConverter(path, &encoded);
  return std::string(bytes_of(Owned(encoded).get()));
}

// Unlike an argument of an operator, it may hold a null character.
std::string text_of(PyObject* object) {
  if (!PyUnicode_Check(object))
    fail<TypeError>("safetensors.save", "needs names and metadata that are strings, got ",
                    Py_TYPE(object)->tp_name);
  return std::string(bytes_of(Owned(PyUnicode_AsUTF8String(object)).get()));
}

template <class Item>
std::map<std::string, Item> map_of(PyObject* dict, Item (*convert)(PyObject*)) {
  if (!PyDict_Check(dict))
    fail<TypeError>("safetensors.save", "needs a dict, got ", Py_TYPE(dict)->tp_name);
  std::map<std::string, Item> items;
  PyObject* key = nullptr;
  PyObject* item = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(dict, &at, &key, &item) != 0;)
    items[text_of(key)] = convert(item);
  return items;
}

// The metadata, and each tensor's name, encoding, shape, and first and last positions.
Owned read_header(PyObject* start, int64_t file_size, const std::string& op,
                  const std::string& name) {
  const SafetensorsHeader header =
      read_safetensors_header(bytes_of(start), file_size, {op.c_str(), name});
  const Owned metadata(PyDict_New()), entries(PyList_New(0));
  for (const auto& [key, item] : header.metadata) {
    if (PyDict_SetItem(metadata.get(), Owned(to_python(key)).get(), Owned(to_python(item)).get()))
      throw_python_error();
  }
  for (const auto& [key, array, begin, end] : header.entries) {
    const Owned entry(Py_BuildValue("NNNNN", to_python(key),
                                    to_python(std::string(array.encoding->name)),
                                    to_python(array.shape), to_python(begin), to_python(end)));
    if (PyList_Append(entries.get(), entry.get()) < 0) throw_python_error();
  }
  return Owned(PyTuple_Pack(2, metadata.get(), entries.get()));
}

// `target` is a function that takes bytes, or else a path.
void write_safetensors(PyObject* target, PyObject* tensor_dict, PyObject* metadata_dict) {
  const auto tensors = map_of<Tensor>(
      tensor_dict, [](PyObject* item) { return from_python<Tensor>(item, "safetensors.save"); });
  const auto metadata = map_of(metadata_dict, text_of);
  if (PyCallable_Check(target) == 0)
    return with_errno([&] { safetensors::save(path_of(target), tensors, metadata); });
  const auto sink = [&](std::string_view bytes) {
    for (std::size_t start = 0; start < bytes.size(); start += kPieceBytes) {
      const std::string_view part = bytes.substr(start, kPieceBytes);
      const Owned piece(PyBytes_FromStringAndSize(part.data(), std::ssize(part)));
      const Owned result(PyObject_CallOneArg(target, piece.get()));
    }
  };
  safetensors::write(sink, tensors, metadata);
}

Layout byte_layout(const Size& count) { return contiguous_layout({{count}, uint8, Device()}); }

// `read` takes a number, and gives from one to that many bytes.
Tensor read_bytes(PyObject* read, int64_t count) {
  if (count < 0) fail<ValueError>("load", "cannot read ", count, " bytes");
  const Value host = host_value(byte_layout(count));
  for (int64_t done = 0; done < count;) {
    const int64_t wanted = std::min(count - done, kPieceBytes);
    const Owned piece(PyObject_CallOneArg(read, Owned(to_python(wanted)).get()));
    const std::string_view bytes = bytes_of(piece.get());
    if (bytes.empty() || std::ssize(bytes) > wanted)
      fail("load", "truncated: the file ends ", count - done, " bytes early");
    std::memcpy(host.bytes() + done, bytes.data(), bytes.size());
    done += std::ssize(bytes);
  }
  return wrap(host);
}

Tensor map_file(int64_t descriptor, PyObject* path) {
  const Ref<Storage> storage = with_errno([&] {
    return mapped_storage(
        make_ref<MappedFile>(static_cast<int>(descriptor), path_of(path), "load"));
  });
  return wrap(Value(byte_layout(storage->nbytes), storage));
}

const Encoding* encoding_named(const std::string& name) {
  return find_encoding(&Encoding::name, name);
}

// The offset is into the storage of `bytes`, which the result may share.
Tensor decode(const Tensor& bytes, int64_t offset, const std::string& encoding, const Ints& shape,
              bool is_big_endian, const std::string& name) {
  const Value& value = value_of(bytes).innermost();
  if (!encoding_named(encoding) || !value.device().is_cpu() || !has_elements(value))
    fail<ValueError>("load", "needs a known encoding, and bytes on the CPU");
  const StoredArray array{encoding_named(encoding), shape, is_big_endian};
  // The readers may need the elements, which a fake mode would drop.
  const ScopedValue unwatched(thread_state().mode, nullptr);
  return array.decode_in_place(value.storage(), offset, {"load", name});
}

// Which memory a tensor is in, and where its first element is, in bytes. All that the CPU can
// address is memory 0, since two storages may wrap one array.
Owned address_of(const Tensor& tensor) {
  const Value& value = value_of(tensor).innermost();
  const bool is_addressable = value.device().is_cpu() && has_elements(value);
  const int64_t address = is_addressable
                              ? reinterpret_cast<int64_t>(value.bytes())
                              : value.layout().offset.concrete() * itemsize(value.dtype());
  return Owned(Py_BuildValue("NN",
                             PyLong_FromVoidPtr(is_addressable ? nullptr : value.storage().get()),
                             to_python(address)));
}

const Bindings bindings([] {
  def("internal._read_safetensors_header", "start, file_size, op, name", read_header);
  def("internal._write_safetensors", "target, tensors, metadata", write_safetensors);
  def("internal._read_npy", "source", [](PyObject* source) {
    if (PyBytes_Check(source)) return npy::parse(bytes_of(source));
    return with_errno([&] { return npy::load(path_of(source)); });
  });
  // `fill` takes a file descriptor.
  def("internal._replace_file", "path, fill", [](PyObject* path, PyObject* fill) {
    with_errno([&] {
      replace_file_by_descriptor(path_of(path), "save", [&](int descriptor) {
        const Owned result(PyObject_CallFunction(fill, "i", descriptor));
      });
    });
  });
  def("internal._read_bytes", "read, count", read_bytes);
  def("internal._map_file", "descriptor, path", map_file);
  // Bytes per element, or 0 for an encoding that taper cannot read.
  def("internal._encoding_width", "encoding", [](const std::string& name) -> int64_t {
    return encoding_named(name) ? encoding_named(name)->width() : 0;
  });
  def("internal._decode", "bytes, offset, encoding, size, is_big_endian, name", decode);
  def("internal._address_of", "input", address_of);
});

}  // namespace
}  // namespace taper::python
