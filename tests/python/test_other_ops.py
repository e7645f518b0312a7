"""Neural-network, signal, matrix, image and random ops against NumPy and closed forms."""

import colorsys

import keras
import numpy as np
import pytest
from keras import ops

from harness import eighths, patches, sigmoid, softmax
from linear_model import assert_close

X = 4 * eighths(1, 3, 6)
IMAGES = eighths(2, 2, 6, 8, 3)
SQUARES = eighths(3, 2, 4, 4) + np.eye(4)[::-1] * 3

ACTIVATIONS = {
    "relu": np.maximum(X, 0),
    "leaky_relu": np.where(X > 0, X, 0.2 * X),
    "elu": np.where(X > 0, X, np.expm1(X)),
    "gelu": X / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (X + 0.044715 * X**3))),
    "sigmoid": sigmoid(X),
    "silu": X * sigmoid(X),
    "hard_sigmoid": np.clip(X / 6 + 0.5, 0, 1),
    "softplus": np.logaddexp(X, 0),
    "glu": X[:, :3] * sigmoid(X[:, 3:]),
    "softmax": softmax(X),
    "log_softmax": np.log(softmax(X)),
    "normalize": X / np.linalg.norm(X, axis=1, keepdims=True),
    "rms_normalization": X / np.sqrt(np.mean(X**2, 1, keepdims=True)),
    "layer_normalization": (X - X.mean(1, keepdims=True)) / X.std(1, keepdims=True),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_functions_of_one_tensor(name):
    assert_close(getattr(ops, name)(ops.array(X)), ACTIVATIONS[name])


@pytest.mark.parametrize("name", ["normalize", "rms_normalization", "layer_normalization"])
def test_normalisations_survive_squares_beyond_float16(name):
    result = getattr(ops, name)(ops.array(X * 1024, "float16"))
    assert result.dtype == "float16"
    assert_close(result, ACTIVATIONS[name], 2.0**-10)


def test_normalisation_weights_follow_their_axis():
    x, scale = IMAGES, eighths(4, 6)
    along = scale[:, None, None]
    want = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.5) * along + along
    assert_close(ops.layer_normalization(ops.array(x), scale, scale, 1, 0.5), want)
    want = (x - along) / np.sqrt(along + 2.5) * along
    assert_close(ops.batch_normalization(x, scale, scale + 2, 1, scale=scale, epsilon=0.5), want)


def test_cross_entropies():
    labels, p = np.array([0, 5, 2]), softmax(X)
    want, hot = -np.log(p[range(3), labels]), np.eye(6)[labels]
    assert_close(ops.sparse_categorical_crossentropy(labels[:, None], p), want)
    assert_close(ops.categorical_crossentropy(hot, X, from_logits=True), want)
    assert_close(ops.categorical_crossentropy(hot, p / 2), want)  # Keras rescales to a sum of one.
    assert_close(ops.binary_crossentropy(hot, X, from_logits=True), np.logaddexp(0, X) - hot * X)
    assert_close(ops.one_hot(labels, 6), hot)
    assert_close(ops.multi_hot(labels, 6), hot.max(0))


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_convolution_and_pooling(data_format):
    def laid_out(x):
        return x if data_format == "channels_last" else np.moveaxis(x, -1, 1)

    x, kernel = laid_out(IMAGES), eighths(5, 3, 3, 3, 4)
    windows = patches(np.pad(IMAGES, [(0, 0), (0, 1), (0, 1), (0, 0)]), (3, 3), (2, 2))
    want = np.einsum("nrcipq,pqio->nrco", windows, kernel)
    assert_close(ops.conv(x, kernel, 2, "same", data_format), laid_out(want))
    blocks = patches(IMAGES, (2, 2), (2, 2))
    assert_close(ops.max_pool(x, 2, data_format=data_format), laid_out(blocks.max((4, 5))))
    means = laid_out(blocks.mean((4, 5)))
    assert_close(ops.average_pool(x, 2, data_format=data_format), means)
    assert_close(ops.adaptive_average_pool(x, (3, 4), data_format), means)
    assert_close(ops.image.resize(x, (3, 4), data_format=data_format), means)
    folded = ops.space_to_depth(x, 2, data_format)
    assert_close(ops.depth_to_space(folded, 2, data_format), x)
    assert_close(
        folded[0, 0, 0, :3] if data_format == "channels_last" else folded[0, ::4, 0, 0],
        IMAGES[0, 0, 0],
    )


@pytest.mark.parametrize(
    ("padding", "extra", "kept"),
    [
        ("valid", None, slice(0, 9)),
        ("valid", 1, slice(0, 10)),
        ("same", None, slice(0, 8)),
        ("same", 0, slice(1, 8)),
        ("same", 1, slice(0, 8)),
    ],
)
def test_transposed_convolution(padding, extra, kept):
    x, kernel, spread = eighths(6, 2, 4, 3), eighths(7, 3, 5, 3), np.zeros((2, 10, 5))
    for tap in range(3):
        spread[:, tap : tap + 8 : 2] += x @ kernel[tap].T
    assert_close(ops.conv_transpose(x, kernel, 2, padding, extra), spread[:, kept])


def test_unfold_and_fold():
    x = np.moveaxis(IMAGES, -1, 1)
    columns = ops.unfold(x, 2, stride=2)
    assert_close(columns, patches(IMAGES, (2, 2), (2, 2)).reshape(2, 12, 12).swapaxes(1, 2))
    assert_close(ops.fold(columns, (6, 8), 2, stride=2), x)


def test_segments_and_ranks():
    assert_close(ops.segment_sum(X, np.array([1, 0, 1])), np.stack([X[1], X[0] + X[2]]))
    assert_close(ops.segment_max(X, np.array([0, 0, 7]), 1), X[:2].max(0, keepdims=True))
    assert_close(ops.top_k(X, 2)[0], -np.sort(-X)[:, :2])
    assert ops.in_top_k([0, 2], np.array([[2.0, 3, 1], [2, 3, 1]]), 2).tolist() == [True, False]
    assert_close(ops.cdist(X, X[:2] + 1), np.linalg.norm(X[:, None] - X[:2] - 1, axis=-1))


def test_fourier_transforms():
    for name in ("fft", "fft2", "ifft2"):
        real, imag = getattr(ops, name)((X, X[::-1]))
        want = getattr(np.fft, name)(X + 1j * X[::-1])
        assert_close(np.stack([real, imag]), np.stack([want.real, want.imag]))
    signal = eighths(8, 2, 64)
    frames = np.lib.stride_tricks.sliding_window_view(
        np.pad(signal, [(0, 0), (8, 8)], "reflect"), 16, -1
    )
    spectrum = ops.stft(signal, 16, 4, 16)
    assert_close(spectrum[1], np.fft.rfft(frames[:, ::4] * np.hanning(17)[:16]).imag)
    assert_close(ops.istft(spectrum, 16, 4, 16)[:, 8:-8], signal[:, 8:-8])


@pytest.mark.parametrize(
    ("order", "axis"),
    [
        (None, None),
        (1, 0),
        (3, -1),
        (np.inf, 1),
        (0, 1),
        ("fro", (0, 1)),
        (1, (0, 1)),
        (-np.inf, (1, 0)),
    ],
)
def test_norm(order, axis):
    assert_close(ops.norm(X, order, axis), np.linalg.norm(X, order, axis))


def test_factorisations():
    a, b = SQUARES, eighths(9, 2, 4, 3)
    for matrix in (b, b.swapaxes(1, 2)):
        for got, want in zip(ops.qr(matrix), np.linalg.qr(matrix), strict=True):
            assert_close(got, want)
    assert_close(ops.solve(a, b), np.linalg.solve(a, b))
    assert_close(ops.inv(a), np.linalg.inv(a))
    assert_close(ops.det(a), np.linalg.det(a))
    assert_close(np.stack(ops.slogdet(a)), np.stack(np.linalg.slogdet(a)))
    gram = a @ a.swapaxes(1, 2)
    lower = np.linalg.cholesky(gram)
    assert_close(ops.cholesky(gram), lower)
    assert_close(ops.cholesky_inverse(lower), np.linalg.inv(gram))
    assert_close(ops.solve_triangular(lower, b, lower=True), np.linalg.solve(lower, b))
    with pytest.raises(ValueError, match="positive definite"):
        ops.cholesky(-gram)


def test_spectral_factorisations():
    wide = eighths(9, 2, 3, 4)
    u, s, vh = ops.svd(wide, full_matrices=False)
    assert_close(s, np.linalg.svd(wide)[1])
    assert_close(ops.matmul(u * s[:, None], vh), wide)
    assert_close(ops.norm(wide[0], "nuc"), np.linalg.norm(wide[0], "nuc"))
    assert_close(ops.linalg.pinv(wide), np.linalg.pinv(wide), 1e-4)
    assert_close(ops.lstsq(wide[0].T, wide[1, 0]), np.linalg.lstsq(wide[0].T, wide[1, 0])[0], 1e-4)
    gram = wide.swapaxes(1, 2) @ wide
    assert ops.linalg.matrix_rank(gram).tolist() == [3, 3]
    values, vectors = ops.eigh(gram)
    assert_close(values, np.linalg.eigvalsh(gram))
    assert_close(gram @ vectors.numpy(), vectors.numpy() * values.numpy()[:, None])


def test_colour_spaces():
    rgb = np.abs(IMAGES)
    hsv = np.apply_along_axis(lambda pixel: colorsys.rgb_to_hsv(*pixel), -1, rgb)
    assert_close(ops.image.rgb_to_hsv(rgb), hsv)
    assert_close(ops.image.hsv_to_rgb(hsv), rgb)
    assert_close(ops.image.rgb_to_grayscale(rgb), rgb @ [[0.2989], [0.587], [0.114]])


@pytest.mark.parametrize(
    ("fill_mode", "numpy_mode"),
    [
        ("constant", "constant"),
        ("nearest", "edge"),
        ("wrap", "wrap"),
        ("mirror", "reflect"),
        ("reflect", "symmetric"),
    ],
)
def test_a_shift_by_a_fraction_of_a_pixel(fill_mode, numpy_mode):
    padded = np.pad(IMAGES, [(0, 0), (1, 0), (0, 3), (0, 0)], numpy_mode)[:, :6]
    want = 0.75 * padded[:, :, 2:10] + 0.25 * padded[:, :, 3:11]
    shift = np.tile([1, 0, 2.25, 0, 1, -1, 0, 0], (2, 1))
    assert_close(ops.image.affine_transform(IMAGES, shift, fill_mode=fill_mode), want)


def test_coordinates_are_not_rounded_to_16_bits():
    stripes = ops.array((np.arange(1000) % 2).reshape(1, 1000, 1), "bfloat16")
    shifted = ops.image.affine_transform(
        stripes, np.array([1, 0, 1, 0, 1, 0, 0, 0]), fill_mode="wrap"
    )
    assert_close(shifted, 1 - np.asarray(stripes, "float64"))


def test_perspective_and_blur():
    corners = np.array([[0.0, 0], [7, 0], [0, 5], [7, 5]])
    moved = ops.image.perspective_transform(IMAGES[0], corners, corners + np.array([1, 0]))
    assert_close(moved[:, 1:], IMAGES[0, :, :-1], 1e-4)
    taps = softmax(-0.5 * np.array([1.0, 0, 1]))
    windows = patches(np.pad(IMAGES, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3))
    assert_close(ops.image.gaussian_blur(IMAGES), windows @ taps @ taps)


@pytest.mark.parametrize(
    ("name", "arguments", "mean", "variance"),
    [
        ("normal", (1, 2), 1, 4),
        ("uniform", (1, 4), 2.5, 0.75),
        ("randint", (0, 4), 1.5, 1.25),
        ("gamma", (0.5,), 0.5, 0.5),
        ("gamma", (4.0,), 4, 4),
        ("beta", (2.0, 3.0), 0.4, 0.04),
    ],
)
def test_random_draws_have_the_right_moments(name, arguments, mean, variance):
    draws = np.asarray(getattr(keras.random, name)((40000,), *arguments, seed=1), "float64")
    assert draws.mean() == pytest.approx(mean, abs=5 * np.sqrt(variance / draws.size))
    assert draws.var() == pytest.approx(variance, rel=0.08)


def test_a_seed_repeats_and_a_generator_moves_on():
    generator = keras.random.SeedGenerator(3)
    first, second, again = (
        keras.random.normal((4,), seed=s).tolist() for s in (generator, generator, 3)
    )
    assert first == again != second


@pytest.mark.parametrize("as_rate", [float, ops.array])
def test_dropout_shares_draws_as_its_noise_shape_says(as_rate):
    y = np.asarray(keras.random.dropout(ops.ones((4000, 3)), as_rate(0.75), (None, 1), seed=0))
    assert set(y.ravel()) == {0, 4} and (y == y[:, :1]).all()
    assert y.mean() == pytest.approx(1, abs=0.12)
