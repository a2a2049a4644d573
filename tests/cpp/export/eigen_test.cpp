#include <gtest/gtest.h>
#include <taper/eigen.h>

using namespace taper;

template <class T>
constexpr bool kIsTaken = requires(T&& matrix) {
  from_eigen(std::forward<T>(matrix));
};
static_assert(kIsTaken<Eigen::Matrix2d&> && !kIsTaken<Eigen::Matrix2d>, "a temporary would dangle");

TEST(Eigen, DenseMapsShareMemoryBothWays) {
  Eigen::Matrix<double, 2, 3> m;
  m << 1, 2, 3, 4, 5, 6;
  EXPECT_EQ(from_eigen(m).to_vector<double>(), (std::vector<double>{1, 2, 3, 4, 5, 6}));
  from_eigen(m.row(1)).zero_();
  EXPECT_EQ(from_eigen(m.rightCols(2)).to_vector<double>(), (std::vector<double>{2, 3, 0, 0}));
  EXPECT_THROW(from_eigen(std::as_const(m)).zero_(), Error);

  const Tensor x = zeros({3, 2});
  as_eigen<float>(x.t()) = m.cast<float>();
  EXPECT_EQ(x.to_vector<float>(), (std::vector<float>{1, 0, 2, 0, 3, 0}));
  EXPECT_EQ(as_eigen<const float>(x.t()[0])(2, 0), 3);
  EXPECT_THROW(as_eigen<double>(x), Error);
  EXPECT_THROW(as_eigen<float>(zeros({})), ValueError);
}

TEST(Eigen, SparseMapsShareValuesBothWays) {
  Eigen::SparseMatrix<double> m(2, 3);
  m.insert(0, 2) = 5;
  m.insert(1, 0) = 7;
  EXPECT_THROW(from_eigen(m), ValueError);
  m.makeCompressed();
  const SparseTensor x = from_eigen(m);
  EXPECT_EQ(x.to_dense().to_vector<double>(), (std::vector<double>{0, 0, 5, 7, 0, 0}));
  as_eigen<double, Eigen::ColMajor>(x).coeffRef(0, 2) = 6;
  EXPECT_EQ(m.coeff(0, 2), 6);
  const SparseTensor rows = x.to(SparseLayout::kCsr);
  EXPECT_EQ(as_eigen<const double>(rows).coeff(1, 0), 7);
  EXPECT_THROW(as_eigen<double>(x), ValueError);
}
