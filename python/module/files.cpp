// What taper.safetensors and taper.serialization are built on.
#include "bind.h"
#include "io/encoding.h"
#include "taper/io/npy.h"
#include "taper/io/safetensors.h"

namespace taper::python {
namespace {

using detail::fail;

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

template <class Item>
Owned dict_of(const std::map<std::string, Item>& items) {
  Owned dict(PyDict_New());
  for (const auto& [key, item] : items) {
    if (PyDict_SetItem(dict.get(), Owned(to_python(key)).get(), Owned(to_python(item)).get()) < 0)
      throw_python_error();
  }
  return dict;
}

// `source` is the bytes of a file, or else a path.
Owned read_safetensors(PyObject* source) {
  const auto [tensors, metadata] = PyBytes_Check(source) ? safetensors::parse(bytes_of(source))
                                                         : safetensors::load(path_of(source));
  return Owned(PyTuple_Pack(2, dict_of(tensors).get(), dict_of(metadata).get()));
}

// `target` is a function that takes bytes, or else a path.
void write_safetensors(PyObject* target, PyObject* tensor_dict, PyObject* metadata_dict) {
  const auto tensors = map_of<Tensor>(
      tensor_dict, [](PyObject* item) { return from_python<Tensor>(item, "safetensors.save"); });
  const auto metadata = map_of(metadata_dict, text_of);
  if (PyCallable_Check(target) == 0) return safetensors::save(path_of(target), tensors, metadata);
  const auto sink = [&](std::string_view bytes) {
    constexpr std::size_t kPieceBytes = 1 << 22;
    for (std::size_t start = 0; start < bytes.size(); start += kPieceBytes) {
      const std::string_view part = bytes.substr(start, kPieceBytes);
      const Owned piece(PyBytes_FromStringAndSize(part.data(), std::ssize(part)));
      const Owned result(PyObject_CallOneArg(target, piece.get()));
    }
  };
  safetensors::write(sink, tensors, metadata);
}

Tensor decode_vector(PyObject* data, DType dtype, bool is_big_endian) {
  const std::string_view bytes = bytes_of(data);
  const int64_t count = std::ssize(bytes) / itemsize(dtype);
  const detail::StoredArray array{&detail::encoding_of(dtype), {count}, is_big_endian};
  return array.decode(bytes.substr(0, count * itemsize(dtype)), {"load", "a storage"});
}

const Bindings bindings([] {
  def("internal._read_safetensors", "source", read_safetensors);
  def("internal._write_safetensors", "target, tensors, metadata", write_safetensors);
  def("internal._read_npy", "source", [](PyObject* source) {
    return PyBytes_Check(source) ? npy::parse(bytes_of(source)) : npy::load(path_of(source));
  });
  def("internal._decode_vector", "data, dtype, is_big_endian", decode_vector);
});

}  // namespace
}  // namespace taper::python
