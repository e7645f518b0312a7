// Factorisations of the matrices in a tensor's last two axes, and what is solved by them.
//
// They run on the host, in float64, and their results are rounded to the type of the operands.
#pragma once

#include <optional>

#include "demitasse/ops/fft.h"
#include "demitasse/tensor.h"

namespace demitasse {

/// The lower factor of the symmetric part of `a`. It is NaN unless that is positive definite.
Tensor cholesky(const Tensor& a);

struct Lu {
  /// L below the diagonal, which has ones there, and U on and above it.
  Tensor factors;
  /// int32: the row that each row in turn was exchanged with.
  Tensor pivots;
};
Lu lu(const Tensor& a);

struct Qr {
  Tensor q;
  Tensor r;
};
/// With `complete`, q is square; for a tall matrix it then has no gradient.
Qr qr(const Tensor& a, bool complete = false);

struct Eigh {
  /// In rising order.
  Tensor values;
  /// One in each column.
  Tensor vectors;
};
/// Of the symmetric part of `a`.
Eigh eigh(const Tensor& a);

struct Eig {
  ComplexPair values;
  ComplexPair vectors;
};
/// It has no gradient.
Eig eig(const Tensor& a);

struct Svd {
  Tensor u;
  /// In falling order.
  Tensor s;
  Tensor vh;
};
/// With `complete`, u and vh are square; unless `a` is too, it then has no gradient.
Svd svd(const Tensor& a, bool complete = false);

// In the two solvers, `a` and `b` are stacks of matrices with one batch shape.

/// Reads only one triangle of `a`.
Tensor solve_triangular(const Tensor& a, const Tensor& b, bool lower);
Tensor solve(const Tensor& a, const Tensor& b);
Tensor inv(const Tensor& a);
Tensor det(const Tensor& a);

struct SignedLog {
  Tensor sign;
  Tensor log_magnitude;
};
SignedLog slogdet(const Tensor& a);

/// Singular values up to `rcond` times the largest count as zero. By default that is ten times the
/// larger extent times the type's epsilon.
Tensor pinv(const Tensor& a, std::optional<double> rcond = std::nullopt);

}  // namespace demitasse
