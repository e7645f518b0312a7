// Factorisations and solvers. The primitives take float32 or float64.
#include <algorithm>
#include <functional>
#include <limits>
#include <utility>

#include "ops/empty.h"
#include "ops/support.h"

namespace demitasse::ops {
namespace {

/// The type with the batch axes of the matrices `a`, and then `extents`.
TensorType batched(const TensorType& a, const Shape& extents, std::optional<DType> dtype = {}) {
  Shape shape(a.shape.begin(), a.shape.end() - 2);
  shape.insert(shape.end(), extents.begin(), extents.end());
  return {dtype.value_or(a.dtype), shape};
}

struct Extents {
  int64_t rows;
  int64_t columns;
  int64_t least() const { return std::min(rows, columns); }
};

Extents extents_of(std::string_view op, const TensorType& a, bool square) {
  const size_t rank = a.shape.size();
  if (rank < 2 || (square && a.shape[rank - 2] != a.shape[rank - 1])) {
    fail(op, "it needs ", square ? "square " : "", "matrices, but got ", a);
  }
  return {a.shape[rank - 2], a.shape[rank - 1]};
}

Extents checked(const Op& op, const TensorType& a, bool square) {
  if (!is_float(a.dtype) || is_half(a.dtype)) fail<TypeError>(op.name, a, " must be widened first");
  const Extents extents = extents_of(op.name, a, square);
  if (extents.least() == 0) fail(op.name, "the matrices ", a, " are empty");
  return extents;
}

Tensor transposed(const Tensor& a) { return swapaxes(a, -1, -2); }
Tensor symmetric_part(const Tensor& a) { return (a + transposed(a)) * 0.5; }
Tensor as_row(const Tensor& v) { return expand_dims(v, {-2}); }
Tensor as_column(const Tensor& v) { return expand_dims(v, {-1}); }
Tensor identity_for(const Tensor& a) { return eye(a.dim(-1), a.dim(-1), 0, a.dtype()); }
Tensor diagonal_of(const Tensor& a) { return sum(where(identity_for(a), a, 0), -1); }
Tensor reciprocal_or_zero(const Tensor& x) { return where(x == 0, 0, 1 / where(x == 0, 1, x)); }

/// b times the inverse of the triangular a.
Tensor divide_right(const Tensor& b, const Tensor& a, bool lower) {
  return transposed(solve_triangular(transposed(a), transposed(b), !lower));
}

[[noreturn]] void refuse_complete(std::string_view op) {
  fail<NotImplementedError>(op, "the complete factors of an oblong matrix have no gradient");
}

Types infer_solve(const Op& op, const Types& operands, const Attributes& /*attributes*/) {
  const TensorType &a = operands[0], &b = operands[1];
  const int64_t size = checked(op, a, true).rows;
  if (b.shape.empty() || b != batched(a, {size, b.shape.back()})) {
    fail(op.name, "the right-hand sides ", b, " do not suit the matrices ", a);
  }
  return {b};
}

Tensors solve_gradient(const Backward& backward) {
  const bool lower = backward.attributes.flag("lower");
  const Tensor db = solve_triangular(transposed(backward.inputs[0]), backward.cotangent(), !lower);
  const Tensor da = -matmul(db, transposed(backward.outputs[0]));
  return {lower ? tril(da) : triu(da), db};
}

Types infer_cholesky(const Op& op, const Types& operands, const Attributes& /*attributes*/) {
  checked(op, operands[0], true);
  return operands;
}

Tensors cholesky_gradient(const Backward& backward) {
  const Tensor& l = backward.outputs[0];
  const Tensor inner =
      tril(matmul(transposed(l), tril(backward.cotangent()))) / (identity_for(l) + 1);
  return {divide_right(solve_triangular(transposed(l), inner, false), l, true)};
}

Types infer_lu(const Op& op, const Types& operands, const Attributes& /*attributes*/) {
  const TensorType& a = operands[0];
  const Extents extents = checked(op, a, false);
  return {a, batched(a, {extents.least()}, DType::kInt32),
          batched(a, {extents.rows}, DType::kInt32)};
}

Tensors lu_gradient(const Backward& backward) {
  const Tensor &packed = backward.outputs[0], &dy = backward.cotangent();
  const int64_t rows = packed.dim(-2), columns = packed.dim(-1), least = std::min(rows, columns);
  // Both factors are made square with the rest of an identity.
  const Tensor l = pad_axis(tril(slice_axis(packed, -1, {.stop = least}), -1), packed.rank() - 1, 0,
                            rows - least, 0) +
                   eye(rows, rows, 0, packed.dtype());
  const Tensor u = pad_axis(triu(slice_axis(packed, -2, {.stop = least})), packed.rank() - 2, 0,
                            columns - least, 0) +
                   where(iota({columns}, 0) >= least, identity_for(packed), 0);
  const Tensor inner = tril(matmul(transposed(l), dy), -1) + triu(matmul(dy, transposed(u)));
  const Tensor permuted_rows =
      divide_right(solve_triangular(transposed(l), inner, false), transposed(u), true);
  return {take_along_unchecked(permuted_rows, as_column(argsort(backward.outputs[2])),
                               packed.rank() - 2)};
}

Types infer_qr(const Op& op, const Types& operands, const Attributes& attributes) {
  const TensorType& a = operands[0];
  const Extents extents = checked(op, a, false);
  const int64_t inner = attributes.flag("complete") ? extents.rows : extents.least();
  return {batched(a, {extents.rows, inner}), batched(a, {inner, extents.columns})};
}

Tensors qr_gradient(const Backward& backward) {
  const Tensor &a = backward.inputs[0], &q = backward.outputs[0];
  const int64_t inner = q.dim(-1);
  if (inner > a.dim(-1)) refuse_complete("qr");
  // The columns beyond a square are only multiplied by the transpose of q.
  const Tensors rs = split_at(backward.outputs[1], {inner}, -1);
  const Tensors drs = split_at(triu(backward.cotangents[1]), {inner}, -1);
  const Tensor dq =
      backward.cotangents[0] + matmul(slice_axis(a, -1, {.start = inner}), transposed(drs[1]));
  const Tensor m = matmul(rs[0], transposed(drs[0])) - matmul(transposed(dq), q);
  const Tensor mirrored = tril(m) + transposed(tril(m, -1));
  return {concatenate(
      {divide_right(dq + matmul(q, mirrored), transposed(rs[0]), true), matmul(q, drs[1])}, -1)};
}

Types infer_eigh(const Op& op, const Types& operands, const Attributes& /*attributes*/) {
  const TensorType& a = operands[0];
  return {batched(a, {checked(op, a, true).rows}), a};
}

Tensors eigh_gradient(const Backward& backward) {
  const Tensor &values = backward.outputs[0], &v = backward.outputs[1];
  const Tensor turning = reciprocal_or_zero(as_row(values) - as_column(values)) *
                         matmul(transposed(v), backward.cotangents[1]);
  const Tensor inner = turning + identity_for(v) * as_row(backward.cotangents[0]);
  return {matmul(matmul(v, inner), transposed(v))};
}

Types infer_eig(const Op& op, const Types& operands, const Attributes& attributes) {
  const Types real = infer_eigh(op, operands, attributes);
  return {real[0], real[0], real[1], real[1]};
}

Tensors eig_gradient(const Backward& /*backward*/) {
  fail<NotImplementedError>("eig", "it has no gradient; eigh has one");
}

Types infer_svd(const Op& op, const Types& operands, const Attributes& attributes) {
  const TensorType& a = operands[0];
  const auto [rows, columns] = checked(op, a, false);
  const bool complete = attributes.flag("complete");
  const int64_t least = std::min(rows, columns);
  return {batched(a, {rows, complete ? rows : least}), batched(a, {least}),
          batched(a, {complete ? columns : least, columns})};
}

/// The first `count` columns of an orthogonal matrix, and their cotangent. One further column is
/// determined by those up to its sign, so its cotangent is added to theirs. Several are arbitrary.
std::pair<Tensor, Tensor> reduce_basis(const Tensor& basis, const Tensor& cotangent,
                                       int64_t count) {
  if (basis.dim(-1) == count) return {basis, cotangent};
  if (basis.dim(-1) > count + 1) refuse_complete("svd");
  const Tensors columns = split_at(basis, {count}, -1), parts = split_at(cotangent, {count}, -1);
  return {columns[0], parts[0] - matmul(columns[1], matmul(transposed(parts[1]), columns[0]))};
}

Tensors svd_gradient(const Backward& backward) {
  const Tensor& s = backward.outputs[1];
  const auto [u, du] = reduce_basis(backward.outputs[0], backward.cotangents[0], s.dim(-1));
  const auto [v, dv] =
      reduce_basis(transposed(backward.outputs[2]), transposed(backward.cotangents[2]), s.dim(-1));
  const Tensor vh = transposed(v), dvh = transposed(dv);
  const Tensor gaps = reciprocal_or_zero(as_row(square(s)) - as_column(square(s)));
  const Tensor left = matmul(transposed(u), du), right = matmul(vh, transposed(dvh));
  const Tensor inner =
      gaps * ((left - transposed(left)) * as_row(s) + as_column(s) * (right - transposed(right))) +
      identity_for(gaps) * as_row(backward.cotangents[1]);
  // The last two terms turn the vectors out of the spaces that they span.
  const Tensor inverse = as_row(reciprocal_or_zero(s));
  return {matmul(matmul(u, inner) + (du - matmul(u, left)) * inverse, vh) +
          matmul(u * inverse, dvh - matmul(transposed(right), vh))};
}

const StoredForm kPlainForm = {1};
const StoredForm kCompleteForm = {1, {{"complete", Field::kInteger}}};
const StoredForm kSolveForm = {2, {{"lower", Field::kInteger}}};

/// Reads the lower triangle, and is differentiated as if it read the symmetric part.
const Op kCholesky("cholesky", OpKind::kOther, infer_cholesky, cholesky_gradient,
                   {.stored = &kPlainForm});
/// lu(a) -> factors, pivots, and the row of a that each row of L U is.
const Op kLu("lu", OpKind::kOther, infer_lu, lu_gradient, {.stored = &kPlainForm});
/// "complete"
const Op kQr("qr", OpKind::kOther, infer_qr, qr_gradient, {.stored = &kCompleteForm});
/// eigh(a) -> values, vectors. It reads `a` as cholesky does.
const Op kEigh("eigh", OpKind::kOther, infer_eigh, eigh_gradient, {.stored = &kPlainForm});
/// eig(a) -> the real and imaginary parts of the values, then of the vectors.
const Op kEig("eig", OpKind::kOther, infer_eig, eig_gradient, {.stored = &kPlainForm});
/// svd(a) -> u, s, vh; "complete"
const Op kSvd("svd", OpKind::kOther, infer_svd, svd_gradient, {.stored = &kCompleteForm});

Tensor wide_matrices(std::string_view op, const Tensor& a, bool square) {
  extents_of(op, a.type(), square);
  return widen(a);
}

/// The factors of matrices with no elements. Only a complete basis has any: it is an identity.
Tensors make_empty_factors(const Op& op, const Tensor& a, const Attributes& attributes) {
  const int64_t rows = a.dim(-2), columns = a.dim(-1);
  const auto make_matrices = [&](int64_t row_count, int64_t column_count) {
    const DType dtype = float_type(a.dtype());
    return make_dependent_zeros({a}, batched(a.type(), {row_count, column_count}).shape, dtype) +
           eye(row_count, column_count, 0, dtype);
  };
  const Tensor none = make_matrices(0, 0), values = sum(none, -1);
  if (&op == &kCholesky) return {none};
  if (&op == &kEigh) return {values, none};
  if (&op == &kEig) return {values, values, none, none};
  if (&op == &kLu) return {make_matrices(rows, columns), cast(values, DType::kInt32)};
  const int64_t complete = attributes.integer("complete");
  const Tensor left = make_matrices(rows, complete * rows);
  if (&op == &kQr) return {left, make_matrices(complete * rows, columns)};
  return {left, values, make_matrices(complete * columns, columns)};
}

Tensors factors_of(const Op& op, const Tensor& wide, const Tensor& a,
                   const Attributes& attributes = {}) {
  if (std::min(a.dim(-2), a.dim(-1)) == 0) return make_empty_factors(op, a, attributes);
  Tensors results = ir::apply_multiple(op, {wide}, attributes);
  for (Tensor& result : results) {
    if (is_float(result.dtype())) result = round_like(result, a);
  }
  return results;
}

/// Numbers whose product is the determinant.
Tensor signed_pivots(std::string_view op, const Tensor& a) {
  const Lu parts = lu(wide_matrices(op, a, true));
  const Tensor diagonal = diagonal_of(parts.factors);
  return where(parts.pivots == iota({a.dim(-1)}, 0), diagonal, -diagonal);
}

double get_epsilon(const Tensor& wide) {
  return wide.dtype() == DType::kFloat64 ? std::numeric_limits<double>::epsilon()
                                         : std::numeric_limits<float>::epsilon();
}

/// The ratio to the largest singular value or pivot below which one counts as zero.
double get_rank_tolerance(const Tensor& a) {
  return static_cast<double>(a.dim(-1)) * get_epsilon(a);
}

/// Takes `if_singular` for the whole batch if any matrix needs it, since that costs an SVD.
Tensor branch_on_rank(const Tensor& a, const Tensor& pivots, const std::function<Tensor()>& regular,
                      const std::function<Tensor()>& if_singular) {
  const Tensor sizes = abs(pivots);
  return cond(
      any(sizes <= max(sizes, -1, true) * get_rank_tolerance(a)),
      [&] { return Tensors{if_singular()}; }, [&] { return Tensors{regular()}; })[0];
}

Tensor compute_cofactors_by_svd(const Tensor& a) {
  const auto [u, s, vh] = svd(a);
  const Tensor others = prod(where(identity_for(a), 1, as_row(s)), -1);
  return matmul(u * as_row(others), vh) * expand_dims(det(u) * det(vh), {-2, -1});
}

Tensors det_gradient(const Backward& backward) {
  const Tensor& a = backward.inputs[0];
  const Tensor cofactors = branch_on_rank(
      a, signed_pivots("det", a),
      [&] { return transposed(inv(a)) * expand_dims(backward.outputs[0], {-2, -1}); },
      [&] { return compute_cofactors_by_svd(a); });
  return {cofactors * expand_dims(backward.cotangent(), {-2, -1})};
}

Tensors log_det_gradient(const Backward& backward) {
  const Tensor& a = backward.inputs[0];
  const Tensor inverse = branch_on_rank(
      a, signed_pivots("slogdet", a), [&] { return inv(a); },
      [&] { return pinv(a, get_rank_tolerance(a)); });
  return {transposed(inverse) * expand_dims(backward.cotangent(), {-2, -1})};
}

Types infer_det(const Op& op, const Types& operands, const Attributes& /*attributes*/) {
  checked(op, operands[0], true);
  return {batched(operands[0], {})};
}

Tensors decompose_det(const Tensors& operands, const Attributes& /*attributes*/) {
  return {prod(signed_pivots("det", operands[0]), -1)};
}

Tensors decompose_log_det(const Tensors& operands, const Attributes& /*attributes*/) {
  return {sum(log(abs(signed_pivots("slogdet", operands[0]))), -1)};
}

/// The gradients of their decompositions would divide by the zero pivot of a singular matrix.
const Op kDet("det", OpKind::kOther, infer_det, det_gradient, {.decompose = decompose_det});
const Op kLogDet("log_det", OpKind::kOther, infer_det, log_det_gradient,
                 {.decompose = decompose_log_det});

Tensor apply_det(const Op& op, const Tensor& a) {
  const Tensor wide = wide_matrices(op.name, a, true);
  if (a.size() > 0) return round_like(ir::apply(op, {wide}), a);
  const Tensor logarithm = make_dependent_zeros({a}, batched(a.type(), {}).shape, wide.dtype());
  return round_like(&op == &kDet ? logarithm + 1 : logarithm, a);
}

}  // namespace

const Op kSolveTriangular("solve_triangular", OpKind::kOther, infer_solve, solve_gradient,
                          {.stored = &kSolveForm});

}  // namespace demitasse::ops

namespace demitasse {

using namespace ops;

Tensor cholesky(const Tensor& a) {
  return factors_of(kCholesky, symmetric_part(wide_matrices("cholesky", a, true)), a)[0];
}

Lu lu(const Tensor& a) {
  const Tensors results = factors_of(kLu, wide_matrices("lu", a, false), a);
  return {results[0], results[1]};
}

Qr qr(const Tensor& a, bool complete) {
  const Tensors results =
      factors_of(kQr, wide_matrices("qr", a, false), a, {{"complete", int64_t{complete}}});
  return {results[0], results[1]};
}

Eigh eigh(const Tensor& a) {
  const Tensors results = factors_of(kEigh, symmetric_part(wide_matrices("eigh", a, true)), a);
  return {results[0], results[1]};
}

Eig eig(const Tensor& a) {
  const Tensors results = factors_of(kEig, wide_matrices("eig", a, true), a);
  return {{results[0], results[1]}, {results[2], results[3]}};
}

Svd svd(const Tensor& a, bool complete) {
  const Tensors results =
      factors_of(kSvd, wide_matrices("svd", a, false), a, {{"complete", int64_t{complete}}});
  return {results[0], results[1], results[2]};
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, bool lower) {
  const DType dtype = float_type(result_type({a, b})), wide = compute_type(dtype);
  if (extents_of("solve_triangular", a.type(), true).rows == 0) return cast(matmul(a, b), dtype);
  return cast(
      ir::apply(kSolveTriangular, {cast(a, wide), cast(b, wide)}, {{"lower", int64_t{lower}}}),
      dtype);
}

Tensor solve(const Tensor& a, const Tensor& b) {
  const int64_t size = extents_of("solve", a.type(), true).rows;
  if (b.rank() == 0 || b.shape() != batched(a.type(), {size, b.dim(-1)}).shape) {
    fail("solve", "the right-hand sides ", b.type(), " do not suit the matrices ", a.type());
  }
  const DType dtype = float_type(result_type({a, b}));
  if (size == 0) return make_dependent_zeros({a, b}, b.shape(), dtype);
  const Tensors parts = ir::apply_multiple(kLu, {cast(a, compute_type(dtype))});
  const Tensor sides = take_along_unchecked(b, as_column(parts[2]), b.rank() - 2);
  const Tensor l = where(identity_for(parts[0]), 1, parts[0]);
  return cast(solve_triangular(parts[0], solve_triangular(l, sides, true), false), dtype);
}

Tensor inv(const Tensor& a) {
  extents_of("inv", a.type(), true);
  return solve(a, broadcast_to(identity_for(a), a.shape()));
}

Tensor det(const Tensor& a) { return apply_det(kDet, a); }

SignedLog slogdet(const Tensor& a) {
  const Tensor pivots = stop_gradient(signed_pivots("slogdet", a));
  return {round_like(prod(sign(pivots), -1), a), apply_det(kLogDet, a)};
}

Tensor pinv(const Tensor& a, std::optional<double> rcond) {
  const auto [u, s, vh] = svd(wide_matrices("pinv", a, false));
  const double epsilon = get_epsilon(s);
  const auto extent = static_cast<double>(std::max(a.dim(-2), a.dim(-1)));
  const Tensor kept = s > slice_axis(s, -1, {.stop = 1}) * rcond.value_or(10 * extent * epsilon);
  const Tensor inverse = reciprocal_or_zero(where(kept, s, 0));
  return round_like(matmul(transposed(vh) * as_row(inverse), transposed(u)), a);
}

}  // namespace demitasse
