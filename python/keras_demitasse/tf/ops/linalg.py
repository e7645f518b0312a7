"""Matrix products, solvers and factorisations."""

import functools
import itertools
import operator
from typing import Any, NamedTuple

import numpy as np

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.convert import Ints, Value, convert_to_complex, widened
from keras_demitasse.src.ops import complex_numbers
from keras_demitasse.src.ops import numpy as ops
from keras_demitasse.tf.arguments import check_rank, check_same_shape, convert_with_rank
from keras_demitasse.tf.ops import diagonals
from keras_demitasse.tf.table import COMPLEX_OPS, OPS, op
from keras_demitasse.tf.values import (
    as_tensor,
    cast,
    convert_separately,
    integers,
    operands,
    promoted,
    tensor,
    type_name,
)


class LogMatrixDeterminant(NamedTuple):
    sign: Tensor
    log_abs_determinant: Tensor


class Qr(NamedTuple):
    q: Tensor
    r: Tensor


def _transpose(x: Tensor, is_transposed: bool = True) -> Tensor:
    check_rank("matrix", x.shape, 2)
    return engine.swapaxes(x, -1, -2) if is_transposed else x


@op("linalg.matmul matmul")
def matmul(
    a: Value,
    b: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
) -> Tensor:
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("Only one of `transpose_*` and `adjoint_*` can be set for an operand.")
    a, b = promoted([a, b])
    a, b = _transpose(a, transpose_a or adjoint_a), _transpose(b, transpose_b or adjoint_b)
    return engine.matmul(a, b, output_type and type_name(output_type))


def _multiply_complex_matrices(
    a: Value,
    b: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
) -> Any:
    a, b = ops.conj(a) if adjoint_a else a, ops.conj(b) if adjoint_b else b
    flags = transpose_a, transpose_b, adjoint_a, adjoint_b
    product = complex_numbers.bilinear(matmul)(a, b, *flags)
    return convert_to_complex(product, output_type and getattr(output_type, "name", output_type))


@op("linalg.matvec")
def matvec(
    a: Value,
    b: Value,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
) -> Tensor:
    a, b = promoted([a, b])
    return matmul(a, b[..., None], transpose_a, adjoint_a=adjoint_a)[..., 0]


@op("linalg.tensordot tensordot")
def tensordot(a: Value, b: Value, axes: Ints) -> Tensor:
    a, b = convert_separately([a, b])
    if not isinstance(axes, (list, tuple)) and not getattr(axes, "shape", ()):
        count = operator.index(axes)
        if not 0 <= count <= a.ndim:
            raise ValueError(f"`axes` must be in [0, {a.ndim}] for shape {a.shape}, got {count}.")
        axes = range(a.ndim - count, a.ndim), range(count)
    if len(axes) != 2:
        raise ValueError(f"`axes` must be an integer or a pair, got {axes}.")
    return engine.tensordot(a, b, integers(axes[0]), integers(axes[1]), None)


@op("linalg.einsum einsum")
def einsum(equation: str, *inputs: Value, optimize: Any = None) -> Tensor:
    tensors = promoted(inputs)
    result = engine.einsum(equation, tensors, None)
    _check_einsum_shapes(equation.replace(" ", ""), [tuple(x.shape) for x in tensors])
    return result


def _check_einsum_shapes(equation: str, shapes: list[tuple[int, ...]]) -> None:
    """Unlike NumPy, TensorFlow neither broadcasts a named axis nor sums over an ellipsis."""
    terms, arrow, output = equation.partition("->")
    sizes: dict[str, int] = {}
    for term, shape in zip(terms.split(","), shapes, strict=True):
        head, _, tail = term.partition("...")
        if arrow and "..." not in output and len(head + tail) < len(shape):
            raise ValueError(f"The output of {equation!r} needs '...' for the shapes {shapes}.")
        named_sizes = shape[: len(head)] + shape[len(shape) - len(tail) :]
        for label, size in zip(head + tail, named_sizes, strict=True):
            if sizes.setdefault(label, size) != size:
                raise ValueError(f"The axes {label!r} of {equation!r} differ in size: {shapes}.")


def _compute_complex_einsum(equation: str, *inputs: Value, optimize: Any = None) -> Any:
    """One real contraction for each choice of a part of every operand."""
    pairs = [(z.real, z.imag) for z in map(convert_to_complex, inputs)]
    terms: tuple[list[Tensor], list[Tensor]] = [], []
    for indices in itertools.product((0, 1), repeat=len(pairs)):
        term = einsum(equation, *map(operator.getitem, pairs, indices))
        terms[sum(indices) % 2].append(-term if sum(indices) % 4 > 1 else term)
    return complex_numbers.joined(*(functools.reduce(engine.add, parts) for parts in terms))


@op("linalg.cross")
def cross(a: Value, b: Value) -> Tensor:
    a, b = promoted([a, b])
    check_same_shape(a=a, b=b)
    if a.shape[-1:] != (3,):
        raise ValueError(f"The last axis of `a` and `b` must have size 3, got shape {a.shape}.")
    left, right = (
        engine.multiply(engine.roll(a, shift, -1), engine.roll(b, -shift, -1)) for shift in (-1, 1)
    )
    return engine.subtract(left, right)


def _check_invertible(name: str, matrices: Tensor, result: Tensor) -> Tensor:
    """`result`, whose computation raises if a pivot of `matrices` is 0."""
    pivots = diagonals.diag_part(engine.lu(engine.stop_gradient(widened(matrices)))[0])
    counts = engine.sum(engine.cast(engine.equal(pivots, 0), "int32"), [-1], False)
    try:
        zeros = engine.check_range(f"{name}(singular_matrix.zero_pivot_count)", counts, 1)
    except IndexError:
        raise ValueError(f"{name}: the input of shape {matrices.shape} is singular.") from None
    return engine.subtract(result, engine.cast(zeros, result.dtype)[..., None, None])


@op("linalg.inv")
def inv(input: Value, adjoint: bool = False) -> Tensor:
    a = _transpose(tensor(input), adjoint)
    return _check_invertible("tf.linalg.inv", a, engine.inv(a))


@op("linalg.solve")
def solve(matrix: Value, rhs: Value, adjoint: bool = False) -> Tensor:
    a, b = promoted([matrix, rhs])
    a = _transpose(a, adjoint)
    return _check_invertible("tf.linalg.solve", a, engine.solve(a, b))


@op("linalg.triangular_solve")
def triangular_solve(
    matrix: Value, rhs: Value, lower: bool = True, adjoint: bool = False
) -> Tensor:
    a, b = promoted([matrix, rhs])
    a = _transpose(a, adjoint)
    check_rank("rhs", b.shape, 2)
    batch_shape = np.broadcast_shapes(tuple(a.shape[:-2]), tuple(b.shape[:-2]))
    a, b = (engine.broadcast_to(x, [*batch_shape, *x.shape[-2:]]) for x in (a, b))
    return engine.solve_triangular(a, b, bool(lower) != bool(adjoint))


@op("linalg.cholesky_solve")
def cholesky_solve(chol: Value, rhs: Value) -> Tensor:
    return triangular_solve(chol, triangular_solve(chol, rhs), adjoint=True)


@op("linalg.lstsq")
def lstsq(matrix: Value, rhs: Value, l2_regularizer: Value = 0.0, fast: bool = True) -> Tensor:
    a, b = promoted([matrix, rhs])
    check_rank("matrix", a.shape, 2)
    if not fast:  # It ignores the regularizer.
        if a.shape[:-2] != b.shape[:-2]:
            raise ValueError(f"`matrix` {a.shape} and `rhs` {b.shape} differ in their batch axes.")
        return matmul(pinv(a, min(a.shape[-2:]) * _get_epsilon(a)), b)
    # The normal equations square the condition number.
    dtype, a, b = a.dtype, cast(a, "float64"), cast(b, "float64")
    is_tall = a.shape[-2] >= a.shape[-1]
    gram = matmul(a, a, is_tall, not is_tall)
    identity = engine.eye(gram.shape[-1], gram.shape[-1], 0, "float64")
    lower = engine.cholesky(engine.add(gram, engine.multiply(*operands(identity, l2_regularizer))))
    if is_tall:
        return cast(cholesky_solve(lower, matmul(a, b, True)), dtype)
    return cast(matmul(a, cholesky_solve(lower, b), True), dtype)


def _get_epsilon(x: Tensor) -> float:
    return float(np.finfo(widened(x).dtype).eps)


@op("linalg.pinv")
def pinv(a: Value, rcond: Value = None, validate_args: bool = False) -> Tensor:
    x = tensor(a)
    if rcond is None or isinstance(rcond, (int, float)):
        return engine.pinv(x, None if rcond is None else float(rcond))
    s, u, v = svd(x)
    is_kept = s > s[..., :1] * tensor(rcond, s.dtype)[..., None]
    inverses = engine.where(is_kept, 1 / engine.where(is_kept, s, 1), 0)
    return matmul(v * inverses[..., None, :], u, transpose_b=True)


@op("linalg.svd")
def svd(tensor: Value, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    left, values, right = engine.svd(as_tensor(tensor), bool(full_matrices and compute_uv))
    return (values, left, _transpose(right)) if compute_uv else values


def _mirror_lower_triangle(value: Value) -> Tensor:
    """TensorFlow does not read the upper triangle of a symmetric matrix."""
    x = convert_with_rank("input", value, 2)
    if x.shape[-1] != x.shape[-2]:
        raise ValueError(f"`input` must hold square matrices, got shape {x.shape}.")
    return engine.where(engine.tri(x.shape[-1], x.shape[-1], 0, "bool"), x, _transpose(x))


@op("linalg.cholesky")
def cholesky(input: Value) -> Tensor:
    x = tensor(input)
    constant = engine.stop_gradient(x)
    # Unlike that of `eigh`, its gradient is symmetric. This term adds 0, and passes it to `x`.
    zeros = engine.where(engine.isfinite(x), x - constant, 0)
    return engine.tril(engine.cholesky(_mirror_lower_triangle(constant) + zeros), 0)


@op("linalg.qr")
def qr(input: Value, full_matrices: bool = False) -> Qr:
    return Qr(*engine.qr(tensor(input), bool(full_matrices)))


@op("linalg.matrix_transpose")
def matrix_transpose(a: Value, *, conjugate: bool = False) -> Tensor:
    return _transpose(tensor(a))


OPS |= {
    "linalg.adjoint": lambda matrix: _transpose(tensor(matrix)),
    "linalg.det": lambda input: engine.det(tensor(input)),
    "linalg.slogdet": lambda input: LogMatrixDeterminant(*engine.slogdet(tensor(input))),
    "linalg.logdet": lambda matrix: engine.slogdet(tensor(matrix))[1],
    "linalg.eigh": lambda tensor: tuple(engine.eigh(_mirror_lower_triangle(tensor))),
    "linalg.eigvalsh": lambda tensor: engine.eigh(_mirror_lower_triangle(tensor))[0],
}
_transpose_complex = complex_numbers.partwise(_transpose)
COMPLEX_OPS |= {
    "linalg.matmul": _multiply_complex_matrices,
    "linalg.tensordot": complex_numbers.bilinear(tensordot),
    "linalg.einsum": _compute_complex_einsum,
    "linalg.adjoint": lambda matrix: _transpose_complex(ops.conj(matrix)),
    "linalg.matrix_transpose": lambda a, *, conjugate=False: _transpose_complex(
        ops.conj(a) if conjugate else a
    ),
}
