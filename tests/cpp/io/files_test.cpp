#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>

#include "taper/io/npy.h"
#include "taper/io/safetensors.h"
#include "taper/ops/factories.h"

namespace taper {
namespace {

using namespace std::string_literals;

class Files : public testing::Test {
 protected:
  void TearDown() override { std::remove(path.c_str()); }

  const std::string path = testing::TempDir() + "taper_" + std::to_string(getpid());
};

TEST_F(Files, SafetensorsOutliveTheirFileAndLeaveItAlone) {
  safetensors::save(path, {{"w", tensor({{1, 2}, {3, 4}}).t()}, {"b", ones({3}, {bfloat16})}},
                    {{"epoch", "7"}});
  safetensors::map(path).tensors.at("w").zero_();
  const auto [tensors, metadata] = safetensors::map(path);
  safetensors::save(path, {});
  EXPECT_EQ(tensors.at("w").to_vector<int>(), (std::vector{1, 3, 2, 4}));
  EXPECT_EQ(tensors.at("b").dtype(), bfloat16);
  EXPECT_EQ(metadata.at("epoch"), "7");
  EXPECT_TRUE(safetensors::load(path).tensors.empty());
}

TEST_F(Files, LoadedTensorsSurviveAWriteIntoTheirFile) {
  safetensors::save(path, {{"w", ones({10'000})}});
  const Tensor loaded = safetensors::load(path).tensors.at("w");
  ASSERT_EQ(truncate(path.c_str(), 0), 0);
  EXPECT_EQ(loaded.sum().item<int>(), 10'000);
}

TEST_F(Files, NpyKeepsShapeAndDtype) {
  for (const Tensor& x :
       {tensor({{1.5, 2.0, 3.0}}).t(), tensor(true), zeros({0, 2}, {complex128})}) {
    npy::save(path, x);
    const Tensor loaded = npy::load(path);
    EXPECT_EQ(loaded.shape(), x.shape());
    EXPECT_EQ(loaded.dtype(), x.dtype());
    EXPECT_EQ(loaded.to_vector<double>(), x.to_vector<double>());
  }
}

TEST_F(Files, NpyMayBeBigEndianAndInFortranOrder) {
  const auto header = "{'shape': (2L, 2L), 'descr': '>u2', 'fortran_order': True}"s;
  const Tensor x = npy::parse("\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header +
                              "\0\1\0\2\1\0\xff\xff"s);
  EXPECT_EQ(x.to_vector<int>(), (std::vector{1, 256, 2, 65535}));
}

TEST_F(Files, AFailedSaveLeavesTheOldFile) {
  npy::save(path, tensor(5));
  EXPECT_THROW(npy::save(path, ones({2}, {.device = Device("meta")})), Error);
  EXPECT_THROW(npy::save(path, ones({2}, {bfloat16})), ValueError);
  EXPECT_THROW(npy::load(path + ".missing"), FileError);
  EXPECT_EQ(npy::load(path).item<int>(), 5);
}

}  // namespace
}  // namespace taper
