// Rows for factorisations. Where factors are not unique, a row checks a function of them that is.
#include <algorithm>
#include <cmath>

#include "ops/rows.h"

namespace demitasse::op_tests {
namespace {

using X = const Tensors&;
using A = const Arrays&;
using I = const Index&;

Array times(const Array& a, const Array& b) {
  return Array::generate({a.shape[0], b.shape[1]}, [&](I i) {
    double total = 0;
    for (int64_t k = 0; k < a.shape[1]; ++k) total += a[{i[0], k}] * b[{k, i[1]}];
    return total;
  });
}

Array flipped(const Array& a) { return a.transposed({1, 0}); }

/// By Cramer's rule, for 3 x 3.
double cofactor(const Array& a, int64_t row, int64_t column) {
  const auto at = [&](int64_t down, int64_t right) {
    return a[{(row + down) % 3, (column + right) % 3}];
  };
  return at(1, 1) * at(2, 2) - at(1, 2) * at(2, 1);
}

double determinant(const Array& a) {
  return a[{0, 0}] * cofactor(a, 0, 0) + a[{0, 1}] * cofactor(a, 0, 1) +
         a[{0, 2}] * cofactor(a, 0, 2);
}

Array inverse(const Array& a) {
  return Array::generate({3, 3}, [&](I i) { return cofactor(a, i[1], i[0]) / determinant(a); });
}

Array symmetric(const Array& a) {
  return Array::generate(a.shape, [&](I i) { return (a[i] + a[{i[1], i[0]}]) / 2; });
}

Array lower_root(const Array& a) {
  Array l = Array::filled(a.shape);
  for_each_index(a.shape, [&](I i) {
    if (i[1] > i[0]) return;
    double rest = a[i];
    for (int64_t k = 0; k < i[1]; ++k) rest -= l[{i[0], k}] * l[{i[1], k}];
    l[i] = i[0] == i[1] ? std::sqrt(rest) : rest / l[{i[1], i[1]}];
  });
  return l;
}

/// Gaussian elimination with partial pivoting.
Array eliminated(Array a) {
  const int64_t rows = a.shape[0], columns = a.shape[1];
  for (int64_t j = 0; j < std::min(rows, columns); ++j) {
    int64_t best = j;
    for (int64_t i = j; i < rows; ++i)
      best = std::abs(a[{i, j}]) > std::abs(a[{best, j}]) ? i : best;
    for (int64_t k = 0; k < columns; ++k) std::swap(a[{j, k}], a[{best, k}]);
    for (int64_t i = j + 1; i < rows; ++i) {
      a[{i, j}] /= a[{j, j}];
      for (int64_t k = j + 1; k < columns; ++k) a[{i, k}] -= a[{i, j}] * a[{j, k}];
    }
  }
  return a;
}

/// Runs `kFunction` in float64, so that only its own result is rounded.
template <Tensor (*kFunction)(const Tensor&)>
Tensor widely(X x) {
  return cast(kFunction(cast(x[0], DType::kFloat64)), x[0].dtype());
}

Tensor swapped(const Tensor& a) { return swapaxes(a, -1, -2); }

Tensor cube_by_eigh(const Tensor& a) {
  const auto [values, vectors] = eigh(a);
  return matmul(vectors * power(values, 3), swapped(vectors));
}

Tensor cube_by_svd(const Tensor& a) {
  const auto [u, s, vh] = svd(a);
  return matmul(u * power(s, 3), vh);
}

Tensor itself_by_qr(const Tensor& a) {
  const auto [q, r] = qr(a);
  return matmul(q, r) + matmul(q, matmul(swapped(q), a)) + matmul(a, matmul(swapped(r), r));
}

Array qr_reference(A x) {
  const Array cube = times(x[0], times(flipped(x[0]), x[0]));
  return Array::generate(cube.shape, [&](I i) { return 2 * x[0][i] + cube[i]; });
}

/// The real part of a v - v diag(values), which is zero, plus the sum of the values.
Tensor trace_by_eig(const Tensor& a) {
  const auto [values, vectors] = eig(a);
  return matmul(a, vectors.real) - (vectors.real * values.real - vectors.imag * values.imag) +
         sum(values.real);
}

}  // namespace

void add_factorization_rows(Rows& rows) {
  const Input square = given({3, 3}, {0.5, 2, -0.25, 1.5, 0.25, 0.75, -0.5, 1, 2.5});
  const Input positive = given({3, 3}, {2, 0.5, -0.25, 0.75, 3, 0.5, 0.25, 1, 1.5});
  const Input tall = given({4, 2}, {0.5, 2, 1.5, 0.25, -1, 0.75, 0.25, -0.5});
  const Input wide = given({2, 3}, {0.5, 2, -0.25, 1.5, 0.25, 0.75});

  rows.add(
      "cholesky", {positive}, [](X x) { return cholesky(x[0]); },
      [](A x) { return lower_root(symmetric(x[0])); });
  rows.add(
      "solve_triangular", {positive, floats({3, 2})},
      [](X x) { return solve_triangular(x[0], x[1], false); },
      [](A x) {
        return times(
            inverse(Array::generate({3, 3}, [&](I i) { return i[0] > i[1] ? 0 : x[0][i]; })), x[1]);
      });
  rows.add(
      "solve", {square, floats({3, 2})}, [](X x) { return solve(x[0], x[1]); },
      [](A x) { return times(inverse(x[0]), x[1]); });
  rows.add(
      "det", {square}, [](X x) { return det(x[0]); },
      [](A x) { return Array::filled({}, determinant(x[0])); });
  rows.add(
      "log_det", {square}, [](X x) { return slogdet(x[0]).log_magnitude; },
      [](A x) { return Array::filled({}, std::log(std::abs(determinant(x[0])))); });
  rows.add("pinv", {square}, [](X x) { return pinv(x[0]); }, [](A x) { return inverse(x[0]); });
  rows.add("eigh", {square}, widely<cube_by_eigh>, [](A x) {
    const Array a = symmetric(x[0]);
    return times(a, times(a, a));
  });
  rows.add("eig", {given({2, 2}, {0.5, 2, -1, 1})}, widely<trace_by_eig>,
           [](A x) { return Array::filled({2, 2}, x[0][{0, 0}] + x[0][{1, 1}]); })
      .order = 0;
  for (const auto& [variant, input] : {std::pair("/tall", tall), std::pair("/wide", wide)}) {
    rows.add(
        std::string("lu") + variant, {input}, [](X x) { return lu(x[0]).factors; },
        [](A x) { return eliminated(x[0]); });
    rows.add(std::string("qr") + variant, {input}, widely<itself_by_qr>, qr_reference);
    rows.add(std::string("svd") + variant, {input}, widely<cube_by_svd>,
             [](A x) { return times(x[0], times(flipped(x[0]), x[0])); });
  }
}

}  // namespace demitasse::op_tests
