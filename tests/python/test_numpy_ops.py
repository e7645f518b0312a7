"""`keras.ops.numpy` against NumPy in float64, on values that every float type holds exactly."""

import numpy as np
import pytest
from keras import ops

from harness import eighths

A, B, V = eighths(1, 3, 4, 5), eighths(2, 3, 4, 5), eighths(3, 5)
M, POSITIVE, INSIDE = eighths(4, 4, 5), np.abs(A) + 0.125, A / 2
HOLED = np.where(B > 0.6, np.nan, A)
INTS = np.array([[12, -9, 0], [7, 30, 5]])
PICKS = np.random.default_rng(5).integers(0, 4, (3, 2, 5))


def each(names, *args, **kwargs):
    return [(name, args, kwargs) for name in names.split()]


CASES = [
    *each(
        "abs angle arcsinh arctan cbrt ceil conj copy cos cosh deg2rad exp exp2 expm1 fabs floor "
        "imag isreal negative rad2deg real round sign signbit sin sinc sinh square tan tanh trunc",
        A,
    ),
    *each("log log10 log1p log2 reciprocal sqrt", POSITIVE),
    *each("arccos arcsin arctanh", INSIDE),
    *each("arccosh", POSITIVE + 1),
    *each(
        "isfinite isinf isnan isneginf isposinf logical_not",
        np.array([0, 1, np.nan, np.inf, -np.inf]),
    ),
    *each("nan_to_num", np.array([1, np.nan, np.inf, -np.inf]), nan=2.0, posinf=3.0, neginf=4.0),
    *each(
        "add arctan2 equal greater greater_equal heaviside hypot isclose allclose less less_equal "
        "logaddexp logaddexp2 logical_and logical_or logical_xor maximum minimum multiply "
        "not_equal subtract",
        A,
        V,
    ),
    *each("divide floor_divide fmod mod true_divide", B, POSITIVE),
    *each("power", POSITIVE, B),
    *each("fmax fmin", HOLED, V),
    *each("ldexp", M[:2, :3], INTS % 4),
    *each(
        "bitwise_and bitwise_or bitwise_xor gcd lcm left_shift right_shift",
        INTS,
        np.array([8, 6, 3]),
    ),
    *each("clip", A, -0.25, 0.5),
    *each("round", A, 1),
    *each("where", A > 0, B, -1.0),
    *each("select", [A > 0.5, A > 0], [A, B], 2.0),
    *each("all amax any argmax argmin count_nonzero cumsum max mean median min ptp std sum var", A),
    *each(
        "argmax argmin argsort average cumprod cumsum diff flip median prod sort trapezoid",
        A,
        axis=1,
    ),
    *each("all amin max mean median ptp std sum var", A, axis=(0, -1), keepdims=True),
    *each(
        "nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd "
        "nansum nanvar",
        HOLED,
        axis=2,
    ),
    *each("max min", A, axis=1, initial=0.5),
    *each("average", A, axis=2, weights=V + 2),
    *[
        case
        for method in ("linear", "lower", "higher", "midpoint", "nearest")
        for case in each("quantile nanquantile", A, [0.125, 0.75], axis=1, method=method)
    ],
    *each("percentile", A, 30, axis=(0, 2), keepdims=True),
    *each("nanpercentile", HOLED, 30),
    *each(
        "fliplr flipud ndim nonzero ravel rot90 size trace transpose tril triu ones_like "
        "zeros_like",
        A,
    ),
    *each("diag diagonal tril triu trace", M, 1),
    *each("diag diagflat", V, -2),
    *each("reshape", A, (-1, 6)),
    *each("expand_dims", M, (0, 2)),
    *each("squeeze", A[:1, :, :1]),
    *each("broadcast_to", V, (2, 5)),
    *each("swapaxes moveaxis", A, 0, 2),
    *each("moveaxis", A, (0, 1), (2, 0)),
    *each("roll", A, 7),
    *each("roll", A, (1, -2), (0, 2)),
    *each("concatenate stack", [A, B], axis=1),
    *each("dstack hstack vstack", [V, -V]),
    *each("append", M, V),
    *each("split", A, [1, 3], axis=2),
    *each("array_split", A, 3, axis=2),
    *each("hsplit", A, 2),
    *each("vsplit dsplit", A, [1]),
    *each("tile", M, (2, 1, 3)),
    *each("repeat", M, 2),
    *each("repeat", M, [1, 0, 2, 3], axis=0),
    *[
        case
        for mode in ("constant", "reflect", "symmetric")
        for case in each("pad", M, [(1, 2), (3, 0)], mode=mode)
    ],
    *each("pad", M, [(1, 2), (3, 0)], constant_values=0.5),
    *each("take take_along_axis", A, PICKS, axis=1),
    *each("take", A, INTS),
    *each("matmul dot", A, M.T),
    *each("inner kron outer", M, V),
    *each("vdot", A, B),
    *each("tensordot", A, M),
    *each("tensordot", A, B, axes=((0, 2), (0, 2))),
    *each("einsum", "abc,adc->dab", A, B),
    *each("cross", M[:, :3], M[:, 2:]),
    *[
        case
        for mode in ("valid", "same", "full")
        for pair in ((V, V[:2]), (V[:2], V))
        for case in each("correlate", *pair, mode=mode)
    ],
    *each("corrcoef", M),
    *each("vander", V, 3),
    *each("meshgrid", V, V[:3], V[:2]),
    *each("arange", 2, 11, 3),
    *each("linspace logspace geomspace", 0.5, 2.0, 4),
    *each("linspace", V, V + 1, 5, axis=1),
    *each("eye tri", 3, 4, 1),
    *each("bartlett blackman hamming hanning identity ones zeros", 6),
    *each("full", (2, 3), 0.5),
    *each("searchsorted", np.sort(V), M),
    *each("searchsorted", np.sort(V), M, side="right"),
    *each("searchsorted", np.sort(np.append(V, [np.nan] * 2)), np.append(V, np.nan)),
    *each("isin", np.append(V, np.nan), np.append(V[:2], np.nan)),
    *each("digitize", M, np.sort(V)),
    *each("digitize", M, np.sort(V)[::-1]),
    *each("isin", M, V),
    *each("bincount", PICKS.ravel(), minlength=6),
    *each("histogram", A.ravel(), bins=4),
    *each("unravel_index", PICKS.ravel() * 3, (3, 4)),
]
if hasattr(ops, "cov"):  # These came with Keras 3.16.
    CASES += [
        *each("column_stack", [V, M.T]),
        *each("copysign", A, np.array([0.0, -0.0, 1, -1, -np.inf])),
        *each("float_power", POSITIVE, B),
        *[case for x in (M, V, M[:1], np.tile(V * 64, 400)) for case in each("cov", x)],
    ]
TOLERANCES = {"float32": 2e-6, "float16": 2.0**-10, "bfloat16": 2.0**-7}


def as_tensors(value, dtype):
    if isinstance(value, list):
        return [as_tensors(item, dtype) for item in value]
    if isinstance(value, np.ndarray):
        return ops.convert_to_tensor(value, dtype if value.dtype == "float64" else None)
    return value


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("name", "args", "kwargs"), CASES, ids=[case[0] for case in CASES])
def test_op_agrees_with_numpy(name, args, kwargs, dtype):
    want = getattr(np, name)(*args, **kwargs)
    got = getattr(ops, name)(*as_tensors(list(args), dtype), **kwargs)
    pairs = zip(got, want, strict=True) if isinstance(want, (list, tuple)) else [(got, want)]
    for result, reference in pairs:
        assert np.shape(result) == np.shape(reference)
        tolerance = TOLERANCES[dtype]
        np.testing.assert_allclose(np.asarray(result, "float64"), reference, tolerance, tolerance)


def test_divide_no_nan():
    assert ops.divide_no_nan(ops.array([1.0, 3.0]), ops.array([0.0, 2.0])).tolist() == [0, 1.5]


def test_int8_products_accumulate_in_int32():
    x = ops.full((1, 300), 100, "int8")
    assert ops.matmul(x, x.T).tolist() == [[3_000_000]]


def test_vectorize():
    product = ops.vectorize(ops.dot, signature="(n),(n)->()")
    np.testing.assert_allclose(product(ops.array(A), ops.array(V)), A @ V)
