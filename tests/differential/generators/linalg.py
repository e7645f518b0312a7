"""The ops of tf/ops/linalg.py and tf/ops/diagonals.py."""

import numpy as np

from calls import Call, DType, Tensor
from generators import register
from generators.operands import (
    bind_name,
    perturb_shape,
    perturb_value,
    prefix_names,
    sample_operand,
    wrap_operand,
)
from sampler import ALL_DTYPES, COMPLEX, FLOATS, KINDS, REALS

_PRODUCT_DTYPES = (*FLOATS, *FLOATS, *REALS, *COMPLEX)
_FACTORIZATION_DTYPES = ("float32", "float64", "float32", "float64", "float16", "complex64")
_ALIGNMENTS = ("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")


def _sample_flags(sampler, *names):
    return {name: sampler.sample_bool(0.8) for name in names if sampler.sample_bool(0.25)}


@register("linalg.matmul", "linalg.matvec", weight=2)
def generate_matmul(sampler, name):
    dtype, batch = sampler.sample_dtype(_PRODUCT_DTYPES), sampler.sample_shape(0, 2, 0, 3)
    rows, depth, columns = sampler.sample_shape(3, 3)
    sides = "ab" if name == "linalg.matmul" else "a"
    options, shapes = {}, {"a": (rows, depth), "b": (depth, columns)[: len(sides)]}
    for side in sides:
        flags = _sample_flags(sampler, f"transpose_{side}", f"adjoint_{side}")
        shapes[side] = shapes[side][:: -1 if any(flags.values()) else 1]
        options |= flags
    if not batch and sampler.sample_bool(0.1):
        options["a_is_sparse"] = True
    elif name == "linalg.matmul" and sampler.sample_bool(0.15):
        options["output_type"] = DType("int32" if "int8" in dtype else dtype)
    a, b = (
        sample_operand(sampler, (*sampler.sample_broadcast_shape(batch), *shape), dtype)
        for shape in shapes.values()
    )
    return Call(a, b, **options).configure(tolerance=2)


@register("linalg.tensordot")
def generate_tensordot(sampler, name):
    dtype, shared = sampler.sample_dtype(_PRODUCT_DTYPES), sampler.sample_shape(0, 2, 0, 3)
    shapes = [[*sampler.sample_shape(0, 2), *shared], [*shared, *sampler.sample_shape(0, 1)]]
    axes = perturb_value(sampler, sampler.choose([len(shared), np.int64(len(shared))]), [-1, 5])
    if sampler.sample_bool(0.6):
        axes = []
        for shape, start in zip(shapes, (len(shapes[0]) - len(shared), 0), strict=True):
            order = sampler.random.permutation(len(shape)).tolist()
            indices = [order.index(start + i) for i in range(len(shared))]
            axes.append([index - len(shape) * sampler.sample_bool() for index in indices])
            shape[:] = [shape[axis] for axis in order]
        axes = [x[0] for x in axes] if len(shared) == 1 and sampler.sample_bool() else axes
        axes = perturb_value(sampler, sampler.wrap_ints(axes), [[[0]], [[0], [0], [0]], [[0], []]])
    operands = [sample_operand(sampler, shape, dtype) for shape in shapes]
    return Call(*operands, axes).configure(tolerance=2)


@register("linalg.einsum", weight=2)
def generate_einsum(sampler, name):
    dtype = sampler.sample_dtype((*FLOATS, *FLOATS, "int32", "int64", *COMPLEX))
    sizes = dict(zip("ijkB", sampler.sample_shape(4, 4, 0, 3), strict=True))
    batch, has_ellipsis = sampler.sample_shape(0, 2, 1, 3), sampler.sample_bool(0.3)
    terms, operands = [], []
    for _ in range(sampler.choose([1, 2, 2, 2, 3])):
        repeats = sampler.sample_bool(0.15)
        labels = "".join(sampler.random.choice(list(sizes), sampler.sample_int(0, 3), repeats))
        shape = [sizes[label] for label in labels]
        if has_ellipsis and sampler.sample_bool(0.8):
            index = sampler.sample_int(0, len(labels))
            labels = f"{labels[:index]}...{labels[index:]}"
            shape[index:index] = sampler.sample_broadcast_shape(batch)
        terms.append(labels)
        operands.append(
            Tensor(sampler.sample_array(perturb_shape(sampler, shape), dtype, KINDS[:2]))
        )
    equation = sampler.choose([",", ", "]).join(terms)
    if sampler.sample_bool(0.85):
        labels = [x for x in sampler.random.permutation(list(sizes)) if x in equation]
        output = "".join(x for x in labels if sampler.sample_bool(0.6))
        output = perturb_value(sampler, output, ["ii", "z", "1"])
        equation += "->" + "..." * ("..." in equation and sampler.sample_bool(0.9)) + output
    return Call(equation, *operands).configure(tolerance=4)


def _sample_matrices(sampler, dtypes=ALL_DTYPES):
    return sample_operand(sampler, sampler.sample_shape(2, 4), sampler.sample_dtype(dtypes), KINDS)


@register(*prefix_names("linalg", "adjoint matrix_transpose trace"))
def generate_matrix_function(sampler, name):
    options = sampler.sample_options(conjugate=True) if "transpose" in name else {}
    return Call(_sample_matrices(sampler), **options)


@register("linalg.band_part")
def generate_band_part(sampler, name):
    dtype = sampler.choose([int, np.int32, np.int64])
    return Call(_sample_matrices(sampler), *(dtype(sampler.sample_int(-2, 2)) for _ in "lu"))


@register("linalg.cross")
def generate_cross(sampler, name):
    shape = perturb_shape(sampler, (*sampler.sample_shape(0, 2), 3), 0.1)
    dtype = sampler.sample_dtype(REALS)
    return Call(*(sample_operand(sampler, shape, dtype) for _ in "ab"))


@register("linalg.tensor_diag")
def generate_tensor_diag(sampler, name):
    return Call(sampler.sample_tensor(None, sampler.sample_dtype((*FLOATS, "int64", *COMPLEX))))


@register(*prefix_names("linalg", "diag diag_part set_diag"), weight=1.5)
def generate_diagonals(sampler, name):
    dtype, batch = sampler.sample_dtype(), sampler.sample_shape(0, 2, 0, 2)
    rows, columns = sampler.sample_shape(2, 2)
    options, low, high = {}, 0, 0
    if sampler.sample_bool(0.7):
        margin = sampler.sample_bool(0.1)
        limits = min(1 - rows - margin, 0), max(columns - 1 + margin, 0)
        low, high = sorted(sampler.sample_int(*limits) for _ in "lh")
        high = sampler.choose([low, high])
        k = sampler.choose([low, [low], (low, low)]) if low == high else (low, high)
        options["k"] = sampler.wrap_ints(perturb_value(sampler, k, [(1, 0), (0, 0, 0)]))
        if isinstance(options["k"], (Tensor, np.ndarray, np.generic)):
            options["k"] = Tensor(np.int32(getattr(options["k"], "array", options["k"])))
    options |= sampler.sample_options(
        align=perturb_value(sampler, sampler.choose(_ALIGNMENTS), "L")
    )
    if name != "linalg.set_diag":
        options |= sampler.sample_options(padding_value=sampler.sample_tensor((), dtype))
    length = max(min(rows + min(high, 0), columns - max(low, 0)), 0)
    diagonals = sample_operand(sampler, (*batch, *[high - low + 1] * (low < high), length), dtype)
    if name == "linalg.diag":
        sizes = (*perturb_shape(sampler, (rows, columns), 0.1), 1)
        return Call(
            diagonals, **options, **sampler.sample_options(num_rows=sizes[0], num_cols=sizes[1])
        )
    matrices = sample_operand(sampler, (*batch, rows, columns), dtype)
    return Call(matrices, *[diagonals] * (name == "linalg.set_diag"), **options)


def _sample_spectrum(sampler, batch, rows, columns):
    """Matrices with distinct singular values in [0.5, 4], and thus well-conditioned factors."""
    count = min(rows, columns)
    u, v = (
        np.linalg.qr(sampler.random.normal(size=(*batch, n, count)))[0] for n in (rows, columns)
    )
    return u * np.linspace(4, 0.5, count) @ v.swapaxes(-1, -2)


def _sample_system(sampler, is_square=True, kinds=("singular", "scaled", "non-finite", "identity")):
    """An array of matrices in float64, and their kind."""
    batch, (rows, columns) = sampler.sample_shape(0, 2, 0, 2), sampler.sample_shape(2, 2)
    columns = rows if is_square and not sampler.sample_bool(0.03) else columns
    array = _sample_spectrum(sampler, batch, rows, columns)
    kind = sampler.choose(kinds) if array.size and sampler.sample_bool(0.35) else "regular"
    row, column = (sampler.sample_int(0, max(size - 1, 0)) for size in (rows, columns))
    if kind == "singular":
        # Exactly so: otherwise rounding decides between an error and a result that is all noise.
        array[..., row, :] = array[..., :, column] = 0
    elif kind == "scaled":  # Ill-conditioned, but with an error that is small in each column.
        array[(..., row, slice(None)) if rows < columns else (..., column)] *= 2.0**-20
    elif kind == "non-finite":
        array[..., row, column] = sampler.choose([np.nan, np.inf])
    elif kind == "identity":
        array[...] = np.eye(rows, columns)
    return array, kind


def _wrap_system(sampler, array, dtype):
    if sampler.sample_bool(0.02):
        array = array.reshape(-1)
    return wrap_operand(sampler, array.astype(dtype))


def _sample_right_sides(sampler, matrices, dtype, broadcasts=False):
    batch = matrices.shape[:-2]
    if broadcasts or sampler.sample_bool(0.05):
        batch = (2,) * sampler.sample_bool(0.2) + sampler.sample_broadcast_shape(batch)
    return sample_operand(sampler, (*batch, matrices.shape[-2], *sampler.sample_shape(1, 1)), dtype)


@register(*prefix_names("linalg", "det slogdet logdet inv solve"))
def generate_lu_function(sampler, name):
    (array, _), dtype = _sample_system(sampler), sampler.sample_dtype(_FACTORIZATION_DTYPES)
    sides = [_sample_right_sides(sampler, array, dtype)] * (name == "linalg.solve")
    options = _sample_flags(sampler, "adjoint") if "det" not in name else {}
    return Call(_wrap_system(sampler, array, dtype), *sides, **options).configure(tolerance=8)


@register("linalg.triangular_solve", "linalg.cholesky_solve")
def generate_triangular_solve(sampler, name):
    (array, kind), dtype = _sample_system(sampler), sampler.sample_dtype(_FACTORIZATION_DTYPES)
    if kind != "singular":
        array += 5 * np.eye(*array.shape[-2:])
    options = {}
    if "triangular" in name:
        options = sampler.sample_options(lower=sampler.sample_bool(), adjoint=sampler.sample_bool())
    sides = _sample_right_sides(sampler, array, dtype, broadcasts=True)
    return Call(_wrap_system(sampler, array, dtype), sides, **options).configure(tolerance=2)


@register("linalg.lstsq")
def generate_lstsq(sampler, name):
    array, _ = _sample_system(sampler, is_square=False)
    dtype = sampler.sample_dtype(_FACTORIZATION_DTYPES)
    regularizer = sampler.choose([0.0, 0.5, 2, Tensor(np.array(0.25, dtype))])
    options = sampler.sample_options(l2_regularizer=regularizer, fast=sampler.sample_bool())
    sides = _sample_right_sides(sampler, array, dtype, broadcasts=sampler.sample_bool(0.2))
    # The normal equations square the condition number, which is 8.
    return Call(Tensor(array.astype(dtype)), sides, **options).configure(tolerance=64)


@register("linalg.pinv")
def generate_pinv(sampler, name):
    array, _ = _sample_system(sampler, False, ("singular", "non-finite", "identity"))
    dtype = sampler.sample_dtype(_FACTORIZATION_DTYPES)
    per_matrix = Tensor(sampler.random.choice([0.01, 0.3], array.shape[:-2]).astype(dtype))
    rcond = sampler.choose([1e-3, 0.3, per_matrix])
    options = sampler.sample_options(rcond=rcond, validate_args=sampler.sample_bool())
    return Call(_wrap_system(sampler, array, dtype), **options).configure(tolerance=8)


def _sample_symmetric(sampler, kinds):
    """TensorFlow reads only the lower triangle, so the upper one is often unrelated to it."""
    array, _ = _sample_system(sampler, kinds=kinds)
    with np.errstate(all="ignore"):
        gram = array @ array.swapaxes(-1, -2)
    if sampler.sample_bool():
        gram = np.tril(gram) + np.triu(sampler.random.normal(size=gram.shape), 1)
    return gram * (-1 if sampler.sample_bool(0.1) else 1)


def compute_invariants(name, tf, matrices, **options):
    """The factors, with the signs of their vectors fixed or squared away."""
    factors = getattr(tf.linalg, name)(matrices, **options)
    if name == "cholesky":  # If it fails, TensorFlow leaves the upper triangle uninitialized.
        is_failure = tf.math.is_nan(factors[..., :1, :1])
        return tf.where(is_failure, tf.linalg.band_part(factors, -1, 0), factors)
    if tf.is_tensor(factors):
        return factors
    count = min(np.shape(matrices)[-2:])
    if name == "qr":
        q, r = factors
        return [tf.square(q[..., : count + 1]), tf.square(r), q @ r, tf.shape(q)]
    if name == "eigh":
        values, vectors = factors
        projectors = vectors[..., :, None, :] * vectors[..., None, :, :]
        return [values, projectors]
    s, u, v = factors
    # Two or more vectors of a null space are arbitrary, apart from being orthonormal.
    bases = [
        tf.square(x) if x.shape[-1] <= count + 1 else tf.matmul(x, x, transpose_a=True)
        for x in (u, v)
    ]
    return [s, *bases, u[..., :, None, :count] * v[..., None, :, :count]]


@register(*prefix_names("linalg", "cholesky eigh eigvalsh"))
def generate_symmetric_factorization(sampler, name):
    array = _sample_symmetric(sampler, ("singular", "non-finite", "identity"))
    call = Call(_wrap_system(sampler, array, sampler.sample_dtype(_FACTORIZATION_DTYPES)))
    function = bind_name(compute_invariants, name.removeprefix("linalg."))
    return call.configure(function=function, tolerance=8)


@register("linalg.svd", "linalg.qr")
def generate_factorization(sampler, name):
    array, _ = _sample_system(sampler, False, ("non-finite", "identity"))
    options = sampler.sample_options(full_matrices=sampler.sample_bool())
    if name == "linalg.svd" and sampler.sample_bool(0.3):
        array, _ = _sample_system(sampler, False)
        options["compute_uv"] = False
    matrices = _wrap_system(sampler, array, sampler.sample_dtype(_FACTORIZATION_DTYPES))
    function = bind_name(compute_invariants, name.removeprefix("linalg."))
    call = Call(matrices, **options).configure(function=function, tolerance=8)
    # Complete factors of a rectangular matrix have no gradient, so tracing that raises.
    is_rectangular = array.shape[-1] != array.shape[-2]
    return (
        call.configure(is_traced=False) if is_rectangular and options.get("full_matrices") else call
    )
