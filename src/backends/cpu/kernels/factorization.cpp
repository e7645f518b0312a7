// The one adapter to Eigen. All is computed in float64, so that each method is compiled once.
#include "backends/cpu/kernels/factorization.h"

#include "base/message.h"

#ifdef DEMITASSE_HAS_EIGEN

#include <Eigen/Dense>
#include <algorithm>
#include <limits>
#include <numeric>

#include "backends/cpu/kernels/ranged_kernel.h"
#include "base/element.h"
#include "base/shape.h"

namespace demitasse::kernels {
namespace {

using Eigen::Index;
using Matrix = Eigen::MatrixXd;
using Matrices = std::vector<Matrix>;
/// Each result has its extents already. A vector is one row.
using Method = void (*)(const Matrices& operands, Matrices& results);

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

void fill_with_nan(Matrices& results) {
  for (Matrix& result : results) result.setConstant(kNan);
}

template <int kTriangle>
void substitute(const Matrices& operands, Matrices& results) {
  results[0] = operands[0].triangularView<kTriangle>().solve(operands[1]);
}

void cholesky(const Matrices& operands, Matrices& results) {
  const Eigen::LLT<Matrix> factors(operands[0]);
  if (factors.info() != Eigen::Success) return fill_with_nan(results);
  results[0] = factors.matrixL();
}

void lu(const Matrices& operands, Matrices& results) {
  // Eigen takes only square matrices. Zeros around one change none of its pivots.
  const Index rows = operands[0].rows(), columns = operands[0].cols();
  const Index size = std::max(rows, columns);
  Matrix square = Matrix::Zero(size, size);
  square.topLeftCorner(rows, columns) = operands[0];
  const Eigen::PartialPivLU<Matrix> factors(square);
  results[0] = factors.matrixLU().topLeftCorner(rows, columns);

  std::vector<Index> wanted(size), order(size);
  for (Index row = 0; row < size; ++row) wanted[factors.permutationP().indices()[row]] = row;
  std::iota(order.begin(), order.end(), 0);
  for (Index step = 0; step < results[1].size(); ++step) {
    const auto pivot = std::find(order.begin() + step, order.end(), wanted[step]);
    results[1](step) = static_cast<double>(pivot - order.begin());
    std::swap(order[step], *pivot);
  }
  for (Index row = 0; row < rows; ++row) results[2](row) = static_cast<double>(order[row]);
}

void qr(const Matrices& operands, Matrices& results) {
  const Eigen::HouseholderQR<Matrix> factors(operands[0]);
  results[0].setIdentity();
  results[0].applyOnTheLeft(factors.householderQ());
  results[1] = factors.matrixQR().topRows(results[1].rows()).triangularView<Eigen::Upper>();
}

void eigh(const Matrices& operands, Matrices& results) {
  if (!operands[0].allFinite()) return fill_with_nan(results);
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(operands[0]);
  if (solver.info() != Eigen::Success) return fill_with_nan(results);
  results = {solver.eigenvalues().transpose(), solver.eigenvectors()};
}

void eig(const Matrices& operands, Matrices& results) {
  if (!operands[0].allFinite()) return fill_with_nan(results);
  const Eigen::EigenSolver<Matrix> solver(operands[0]);
  if (solver.info() != Eigen::Success) return fill_with_nan(results);
  const Eigen::MatrixXcd vectors = solver.eigenvectors();
  results = {solver.eigenvalues().real().transpose(), solver.eigenvalues().imag().transpose(),
             vectors.real(), vectors.imag()};
}

void svd(const Matrices& operands, Matrices& results) {
  if (!operands[0].allFinite()) return fill_with_nan(results);
  const bool complete = results[0].cols() != results[2].rows();
  const Eigen::BDCSVD<Matrix> solver(operands[0], complete
                                                      ? Eigen::ComputeFullU | Eigen::ComputeFullV
                                                      : Eigen::ComputeThinU | Eigen::ComputeThinV);
  if (solver.info() != Eigen::Success) return fill_with_nan(results);
  results = {solver.matrixU(), solver.singularValues().transpose(), solver.matrixV().transpose()};
}

class Factorization final : public RangedKernel {
 public:
  Factorization(const Target& target, Method method, std::vector<TensorType> operands,
                std::vector<TensorType> results)
      : RangedKernel("Eigen", target, matrix_count(operands[0].shape),
                     8 * element_count(operands[0].shape) * operands[0].shape.back()),
        method_(method),
        operands_(std::move(operands)),
        results_(std::move(results)) {}

 private:
  static int64_t matrix_count(const Shape& shape) {
    return element_count(Shape(shape.begin(), shape.end() - 2));
  }

  Matrices matrices_for(const std::vector<TensorType>& types) const {
    Matrices matrices;
    for (const auto& [dtype, shape] : types) {
      const bool is_vector = shape.size() < operands_[0].shape.size();
      matrices.emplace_back(is_vector ? 1 : shape[shape.size() - 2], shape.back());
    }
    return matrices;
  }

  void run_items(const Arguments& arguments, Range items) const override {
    Matrices operands = matrices_for(operands_), results = matrices_for(results_);
    for (int64_t item = items.begin; item < items.end; ++item) {
      for (size_t i = 0; i < operands.size(); ++i) {
        Matrix& a = operands[i];
        for (Index at = 0; at < a.size(); ++at) {
          a(at / a.cols(), at % a.cols()) =
              read_element<double>(arguments.inputs[i], operands_[i].dtype, item * a.size() + at);
        }
      }
      method_(operands, results);
      for (size_t i = 0; i < results.size(); ++i) {
        const Matrix& a = results[i];
        for (Index at = 0; at < a.size(); ++at) {
          write_element(arguments.outputs[i], results_[i].dtype, item * a.size() + at,
                        a(at / a.cols(), at % a.cols()));
        }
      }
    }
  }

  Method method_;
  std::vector<TensorType> operands_;
  std::vector<TensorType> results_;
};

Method method_for(std::string_view op, bool lower) {
  if (op == "cholesky") return cholesky;
  if (op == "lu") return lu;
  if (op == "qr") return qr;
  if (op == "eigh") return eigh;
  if (op == "eig") return eig;
  if (op == "svd") return svd;
  return lower ? substitute<Eigen::Lower> : substitute<Eigen::Upper>;
}

}  // namespace

KernelPointer make_factorization(const Target& target, std::string_view op,
                                 const std::vector<TensorType>& operands,
                                 const std::vector<TensorType>& results, bool lower) {
  return std::make_unique<Factorization>(target, method_for(op, lower), operands, results);
}

}  // namespace demitasse::kernels

#else

namespace demitasse::kernels {

KernelPointer make_factorization(const Target& /*target*/, std::string_view op,
                                 const std::vector<TensorType>& /*operands*/,
                                 const std::vector<TensorType>& /*results*/, bool /*lower*/) {
  fail<NotImplementedError>(op, "the engine was built without Eigen; install it and build again");
}

}  // namespace demitasse::kernels

#endif
