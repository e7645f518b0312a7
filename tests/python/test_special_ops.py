"""Bit views, special functions, `unique`, binomial draws and image filters, against NumPy."""

import math

import keras
import ml_dtypes
import numpy as np
import pytest
from keras import ops

import demitasse
from keras_demitasse.src.ops import linalg
from keras_demitasse.src.ops import math as backend_math


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_nextafter_on_every_pair_of_special_values(dtype):
    limits = ml_dtypes.finfo(dtype)
    sizes = np.array([0, limits.tiny, 1, 3, limits.max, np.inf, np.nan], dtype)
    values = np.concatenate([sizes, -sizes])
    with np.errstate(all="ignore"):
        expected = np.nextafter(values[:, None], values).astype("float64")
    found = np.asarray(ops.nextafter(values[:, None], values)).astype("float64")
    # AVX512-BF16 flushes bfloat16's subnormal numbers.
    flushed = float(limits.tiny) if dtype is ml_dtypes.bfloat16 else 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=flushed)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64"])
def test_view(dtype):
    x = np.linspace(-1, 1, 8, dtype="float32").reshape(2, 4)
    found = demitasse.jit(lambda x: ops.view(ops.transpose(x), dtype))(x)
    np.testing.assert_array_equal(found, x.T.copy().view(dtype))


def test_i0_and_the_kaiser_window():
    x = np.linspace(-91, 91, 729)
    np.testing.assert_allclose(ops.i0(x), np.i0(x), rtol=3e-6)
    np.testing.assert_allclose(ops.i0(ops.convert_to_tensor(x, "float64")), np.i0(x), rtol=1e-13)
    np.testing.assert_allclose(ops.kaiser(12, 14.0), np.kaiser(12, 14.0), rtol=1e-5)


def gammainc(a, x):
    operands = [ops.convert_to_tensor(value, "float64") for value in (a, x)]
    return np.asarray(backend_math.gammainc(*operands))


def test_gammainc_of_a_half_is_the_error_function():
    x = np.geomspace(1e-30, 1e3, 67)
    np.testing.assert_allclose(gammainc(0.5, x), [math.erf(v**0.5) for v in x], rtol=1e-11)


@pytest.mark.parametrize("a", [1, 7, 300, 20_000])
def test_gammainc_of_a_whole_number_is_the_tail_of_a_poisson_distribution(a):
    x = a * np.exp(np.linspace(-3, 3, 13) / a**0.5)
    counts = np.arange(a, a + 3000)[:, None]
    chances = np.exp(counts * np.log(x) - x - np.vectorize(math.lgamma)(counts + 1))
    np.testing.assert_allclose(gammainc(a, x), chances.sum(0), rtol=1e-9)


def test_gammainc_at_the_edges_of_its_domain():
    inf, nan = np.inf, np.nan
    cases = [(2, 0, 0), (2, inf, 1), (0, 3, 1), (inf, 3, 0), (2, 1e300, 1)]
    cases += [(0, 0, nan), (-1, 1, nan), (1, -1, nan), (nan, 1, nan), (1, nan, nan)]
    a, x, expected = np.transpose(cases)
    np.testing.assert_allclose(gammainc(a, x), expected, rtol=1e-11)

    ends = keras.Variable([0.0, 0.0, inf])
    orders = np.array([1, 2, 2], "float32")
    slopes = demitasse.value_and_grad(lambda: ops.sum(backend_math.gammainc(orders, ends)), [ends])
    np.testing.assert_array_equal(slopes()[1][0], [1, 0, 0])


@pytest.mark.parametrize("n", [-3, 0, 1, 6])
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_matrix_power(n, dtype):
    a = np.array([[[1, 1], [1, 0]], [[2, -1], [3, 1]]], dtype)
    np.testing.assert_allclose(linalg.matrix_power(a, n), np.linalg.matrix_power(a, n), rtol=1e-5)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_unique(axis):
    x = np.random.default_rng(0).integers(0, 2, (9, 4, 1)) * np.array([[3], [1], [1], [-2]])
    options = {"return_index": True, "return_inverse": True, "return_counts": True, "axis": axis}
    for found, expected in zip(ops.unique(x, **options), np.unique(x, **options), strict=True):
        np.testing.assert_array_equal(np.ravel(found), np.ravel(expected))


def test_unique_with_a_size_is_compiled():
    function = demitasse.jit(lambda x: ops.unique(x, size=4, fill_value=-1))
    np.testing.assert_array_equal(function(np.array([7, 2, 7, 5])), [2, 5, 7, -1])


def test_binomial_draws_follow_their_distribution():
    draws = np.asarray(keras.random.binomial((20000, 4), [6, 6, 6, 1000], [0, 1, 0.3, 0.9], seed=1))
    assert (draws[:, :2] == [0, 6]).all()
    expected = [math.comb(6, k) * 0.3**k * 0.7 ** (6 - k) for k in range(7)]
    np.testing.assert_allclose([np.mean(draws[:, 2] == k) for k in range(7)], expected, atol=0.012)
    assert draws[:, 3].mean() == pytest.approx(900, abs=0.3)
    assert draws[:, 3].var() == pytest.approx(90, rel=0.05)


@pytest.mark.parametrize("method", ["bilinear", "bicubic", "lanczos3"])
def test_scaling_resizes_and_translating_shifts(method):
    x = np.random.default_rng(0).normal(size=(8, 6, 2)).astype("float32")
    scaled = ops.image.scale_and_translate(x, (4, 9, 2), [0.5, 1.5], [0, 0], (0, 1), method)
    np.testing.assert_allclose(scaled, ops.image.resize(x, (4, 9), method, True), atol=1e-5)
    moved = ops.image.scale_and_translate(x, x.shape, [1.0], [2.0], (0,), method)
    np.testing.assert_allclose(moved, np.pad(x, [(2, 0), (0, 0), (0, 0)])[:8], atol=1e-5)


def test_the_sobel_edges_of_a_ramp_are_its_slopes():
    ramp = (3 * np.arange(5)[:, None] - 2 * np.arange(6))[None, :, :, None].astype("float16")
    inside = np.asarray(ops.image.sobel_edges(ramp))[0, 1:-1, 1:-1, 0]
    assert (inside == [24, -16]).all()


def test_an_elastic_transform_moves_pixels_in_proportion_to_alpha():
    grid = np.stack(np.mgrid[:40, :40], -1).astype("float32")
    once, twice = (
        (np.asarray(ops.image.elastic_transform(grid, alpha, 2.0, seed=1)) - grid)[8:-8, 8:-8]
        for alpha in (1.0, 2.0)
    )
    # Blurring white noise of spread s by a Gaussian of that spread leaves 1 / (2 sqrt(pi)).
    assert once.std() == pytest.approx(0.282, rel=0.3)
    np.testing.assert_allclose(twice, 2 * once, atol=1e-4)


@pytest.mark.skipif(not hasattr(ops, "lgamma"), reason="needs Keras 3.16")
def test_lgamma_and_its_gradient():
    x = np.array([-2.5, -0.25, 0.125, 0.5, 3, 20, 1e4], "float32")
    np.testing.assert_allclose(ops.lgamma(x), [math.lgamma(v) for v in x], rtol=1e-5, atol=1e-5)
    edges = np.array([0, -3, np.inf, -np.inf, np.nan], "float32")
    np.testing.assert_array_equal(ops.lgamma(edges), [np.inf] * 4 + [np.nan])
    slopes = [(math.lgamma(v + 1e-4) - math.lgamma(v - 1e-4)) / 2e-4 for v in x.tolist()]
    np.testing.assert_allclose(ops.grad(lambda x: ops.sum(ops.lgamma(x)))(x), slopes, rtol=1e-4)


@pytest.mark.skipif(not hasattr(ops, "grad"), reason="needs Keras 3.16")
def test_grad_by_the_positions_of_arguments():
    slopes = ops.grad(lambda a, b: a * a * b, argnums=(0, 1))(np.array([3.0]), 2.0)
    assert [slope.tolist() for slope in slopes] == [[12.0], 9.0]
