#include "fashion_data.h"

#include <taper/ops/factories.h>
#include <zlib.h>

#include <cstdlib>
#include <memory>
#include <stdexcept>

namespace {

// An IDX file of bytes is 0x0800 plus the rank, then the sizes, all big-endian, then the elements.
taper::Tensor read_idx(const std::string& name, int rank) {
  const char* folder = std::getenv("FASHION_MNIST");
  const std::string path = (folder ? folder : "/usr/share/datasets/fashion-mnist") + ("/" + name);
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file)
    throw std::runtime_error("cannot open " + path +
                             ". Install dataset-fashion-mnist, or set FASHION_MNIST to its folder");
  const auto require = [&](bool holds) {
    if (!holds) throw std::runtime_error(path + " is damaged");
  };
  const auto read_number = [&] {
    unsigned char bytes[4];
    require(gzfread(bytes, 4, 1, file.get()) == 1);
    return int64_t{bytes[0]} << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
  };
  require(read_number() == 0x800 + rank);
  taper::Shape shape;
  for (int axis = 0; axis < rank; ++axis) shape.push_back(read_number());
  taper::Tensor elements = taper::empty(shape, {.dtype = taper::uint8});
  const auto count = static_cast<std::size_t>(elements.numel().concrete());
  require(gzfread(elements.data_ptr(), 1, count, file.get()) == count);
  return elements;
}

}  // namespace

FashionData load_fashion(const std::string& part, taper::Device device) {
  return {read_idx(part + "-images-idx3-ubyte.gz", 3).to(device),
          read_idx(part + "-labels-idx1-ubyte.gz", 1).to(taper::int64).to(device)};
}
