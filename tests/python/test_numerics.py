"""More cases of each reported kind of fault, in the layers and losses that Keras composes."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from harness import (
    POLICY,
    ROUNDOFF,
    close,
    dot_loss,
    eighths,
    f32,
    host,
    sigmoid,
    slopes,
    softmax,
    tensor,
    train_once,
)

pytestmark = pytest.mark.filterwarnings("error::demitasse.NumericsWarning")


@pytest.fixture(params=POLICY)
def half(request, fresh_keras):
    keras.config.set_dtype_policy(POLICY[request.param])
    return request.param


def agrees(got, want, half, roundings=1):
    assert got.dtype == half
    close("result", got, want, roundings * ROUNDOFF[half])


def test_a_masked_mean_over_a_long_sequence(half):
    x, mask = eighths(1, 2, 6001, 3) + 30, eighths(2, 2, 6001) > 0
    want = (x * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)
    agrees(layers.GlobalAveragePooling1D()(f32(x), mask=mask), want, half)


def test_merging_many_inputs(half):
    def full(*values):
        return [np.full((1, 1), value, "float32") for value in values]

    agrees(layers.Average()(full(40960, 49152)), [[45056]], half)
    agrees(layers.Add()(full(2048, *[1] * 64)), [[2112]], half)
    agrees(layers.Multiply()(full(1024, 1024, 2**-10)), [[1024]], half)


def test_softmax_over_two_axes(half):
    x = 8 * eighths(3, 2, 3, 4) + 200
    agrees(layers.Softmax((1, 2))(f32(x)), softmax(x.reshape(2, -1)).reshape(x.shape), half)


def test_normalization_of_data_beyond_float16(half):
    x = 1e5 * eighths(4, 64, 3) + 1e6
    want = (x - x.mean(0)) / x.std(0)
    adapted = layers.Normalization()
    adapted.adapt(f32(x))
    agrees(adapted(f32(x)), want, half)
    given = keras.Sequential([keras.Input((3,)), layers.Normalization(-1, x.mean(0), x.var(0))])
    assert given.outputs[0].dtype == half
    agrees(given.predict_on_batch(x), want, half)


def test_rescaling_of_16_bit_pixels(half):
    pixels = np.array([[65535, 3000, 1]], "uint16")
    for x in (pixels, f32(pixels)):
        agrees(layers.Rescaling(1 / 65535)(x), pixels / 65535, half)


@pytest.mark.parametrize(("l1", "l2"), [(0, 1e-8), (1e-8, 0), (1e-3, 1e-3)])
def test_a_penalty_on_many_activations(half, l1, l2):
    x = 64 * eighths(5, 2, 3000)
    layer = layers.ActivityRegularization(l1, l2)
    layer(f32(x))
    close("penalty", layer.losses[0], (l1 * np.abs(x).sum() + l2 * np.sum(x * x)) / 2, 1e-5)


def large_scores():
    query = np.full((1, 4, 64), 128.0)
    key = query.copy()
    key[0, :, 0] += [0, 1, -1, 2]
    query[0, :, 0] = [1, 2, 4, 8]
    return query, key, eighths(6, 1, 4, 64)


def test_attention_with_large_scores(half):
    q, k, v = large_scores()
    want = softmax(q @ k.mT) @ v
    agrees(layers.Attention()([f32(q), f32(v), f32(k)]), want, half, 2)


@pytest.mark.parametrize("grouped", [False, True])
def test_attention_with_dropout_and_large_scores(half, grouped):
    q, k, v = large_scores()
    options = {"dropout": 0.5, "use_bias": False}
    if grouped:
        layer = layers.GroupQueryAttention(64, 1, 1, **options)
    else:
        layer = layers.MultiHeadAttention(1, 64, **options)
    layer.build(q.shape, v.shape, k.shape)
    for kernel in layer.trainable_weights:
        kernel.assign(np.eye(64).reshape(kernel.shape))
    visible = np.array([[[1, 0, 1, 1]] * 4], bool)
    want = softmax(np.where(np.tril(visible), q @ k.mT / 8, -np.inf))

    def attend(training):
        masks = {"attention_mask": visible, "use_causal_mask": True}
        return layer(*map(f32, (q, v, k)), return_attention_scores=True, training=training, **masks)

    output, weights = attend(training=False)
    agrees(weights, want[:, None], half)
    agrees(output, want @ v, half, 4)
    # The first query sees one key, which dropout removes or doubles.
    firsts = {tuple(host(attend(training=True)[0])[0, 0]) for _ in range(16)}
    assert firsts == {tuple(0 * v[0, 0]), tuple(2 * v[0, 0])}


def test_gradients_of_attention_with_dropout(half):
    class SelfAttention(layers.Layer):
        def build(self, shape):
            self.inner = layers.MultiHeadAttention(2, 2, dropout=1e-9, use_bias=False)
            self.inner.build(shape, shape)

        def call(self, x):
            return self.inner(x, x)

    def reference(x, wq, wk, wv, wo):
        q, k, v = (np.einsum("btd,dnh->bnth", x, w) for w in (wq, wk, wv))
        return np.einsum("bnth,nhd->btd", softmax(q @ k.mT / 2**0.5) @ v, wo)

    x, dy = eighths(7, 2, 3, 2), eighths(8, 2, 3, 2)
    weights = [eighths(9 + i, 2, 2, 2) for i in range(4)]
    _, gradients = train_once([SelfAttention()], x, dy, weights)
    for got, want in zip(gradients, slopes(reference, [x, *weights], dy), strict=True):
        close("gradient", got, want, 8 * ROUNDOFF[half])


def test_spectral_normalization_keeps_its_master_weights(half):
    start = np.outer([1, 2, 3], [1, 1 / 3]) / 7
    layer = layers.SpectralNormalization(layers.Dense(2))
    layer.build((1, 3))
    layer.kernel.assign(start)
    assert layer(np.ones((1, 3)), training=True).dtype == half
    close("kernel", layer.kernel, start / np.linalg.norm(start, 2), 1e-6)


@pytest.mark.parametrize("eagerly", [False, True])
def test_spectral_normalization_trains_its_kernel(half, eagerly):
    start, x, dy = np.outer([1, 2, 3], [1, 1 / 3]) / 7, eighths(1, 4, 3), eighths(2, 4, 2)
    layer = layers.SpectralNormalization(layers.Dense(2, use_bias=False))
    model = keras.Sequential([keras.Input((3,)), layer])
    layer.kernel.assign(start)
    model.compile(keras.optimizers.SGD(1.0), dot_loss, run_eagerly=eagerly, auto_scale_loss=False)
    model.train_on_batch(f32(x), f32(dy))
    close("kernel", layer.kernel, start / np.linalg.norm(start, 2) - x.T @ dy, 1e-6)


def test_a_spectrogram(half):
    x = eighths(13, 1, 64, 1)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 16, 1)[:, ::8]
    layer = layers.STFTSpectrogram("real", 16, 8, window=None)
    agrees(layer(f32(x)), np.fft.rfft(frames).real, half)


@pytest.mark.parametrize(
    "name", ["CutMix", "RandomErasing", "RandomPerspective", "RandomRotation", "RandomShear"]
)
def test_coordinates_in_a_wide_image(half, name):
    """The same layer in float32 holds every coordinate exactly."""
    images = f32(np.random.default_rng(0).integers(0, 256, (2, 12, 2600, 1)))
    factors = {"RandomRotation": (0.001,), "RandomShear": (0.1, 0.1)}.get(name, ())

    def augmented(dtype):
        return getattr(layers, name)(*factors, seed=3, dtype=dtype)(images, training=True)

    agrees(augmented(POLICY[half]), host(augmented("float32")), half)


def own_crossentropy(y_true, y_pred):
    return -ops.log(1 - y_pred)


def softplus(z):
    return np.logaddexp(0, z)


# The activation, the target, and the loss as a function of the first logit. A second one is zero.
SATURATED = {
    "binary_crossentropy": ("sigmoid", [[0]], softplus),
    "binary_focal_crossentropy": ("sigmoid", [[0]], lambda z: sigmoid(z) ** 2 * softplus(z)),
    own_crossentropy: ("sigmoid", [[0]], softplus),
    "categorical_crossentropy": ("softmax", [[0, 1]], softplus),
    "kl_divergence": ("softmax", [[0, 1]], softplus),
    "sparse_categorical_crossentropy": ("softmax", [1], softplus),
    keras.losses.SparseCategoricalCrossentropy(ignore_class=-1): ("softmax", [1], softplus),
}


@pytest.mark.parametrize("run_eagerly", [False, True])
@pytest.mark.parametrize("loss", SATURATED, ids=lambda x: getattr(x, "__name__", str(x)[:32]))
def test_a_confident_mistake_keeps_its_loss_and_gradient(half, loss, run_eagerly):
    activation, target, reference = SATURATED[loss]
    start = np.array([[9.0]] if activation == "sigmoid" else [[15.0, 0]])
    dense = layers.Dense(start.size, activation, use_bias=False)
    model = keras.Sequential([keras.Input((1,)), dense])
    model.set_weights([start])
    model.compile(keras.optimizers.SGD(1.0), loss, auto_scale_loss=False, run_eagerly=run_eagerly)
    got = model.train_on_batch(f32([[1]]), f32(target))
    z = start[0, :1]
    close("loss", np.array([got]), reference(z), 1e-3)
    close("gradient", z - host(dense.kernel)[0, :1], slopes(reference, [z], 1)[0], 1e-2)


def test_a_float32_constant_in_a_branch_or_a_loop_promotes(half):
    third = ops.convert_to_tensor(f32(1 / 3))

    class Branch(layers.Layer):
        def call(self, x):
            return ops.cond(ops.sum(x) > 0, lambda: x, lambda: x * third)

    class Loop(layers.Layer):
        def call(self, x):
            return ops.while_loop(lambda x: ops.max(x) > 0.2, lambda x: x * third, x)

    x, dy = np.array([[1.0, 0.5]]), np.array([[0.5, -1.0]])
    for sign, gain in ((1, 1), (-1, 1 / 3)):
        y, (gradient,) = train_once([Branch()], sign * x, dy)
        close("output", y, sign * x * gain, 1e-6)
        close("gradient", gradient, dy * gain, ROUNDOFF[half])
    close("loop", keras.Sequential([Loop()]).predict_on_batch(x), x / 9, 1e-6)


def test_float_token_ids_are_not_rounded(half):
    table = eighths(14, 5000, 4)
    model = keras.Sequential([keras.Input((3,)), layers.Embedding(5000, 4, weights=[f32(table)])])
    ids = np.array([[257, 2049, 4999]])
    agrees(model.predict_on_batch(f32(ids)), table[ids], half, 0)


def test_scans_statistics_and_scatters(half):
    x = 4 * eighths(15, 20000) + 2
    t, ids = tensor(x, half), np.arange(len(x)) % 2
    agrees(ops.cumsum(t), x.cumsum(), half)
    agrees(ops.segment_sum(t, ids, 2), np.bincount(ids, x), half)
    agrees(ops.mean(t * 256), x.mean() * 256, half)
    agrees(ops.std(t * 256), x.std() * 256, half)
    agrees(ops.norm(t * 64), np.linalg.norm(x) * 64, half)
    agrees(ops.logsumexp(t * 8), np.logaddexp.reduce(x * 8), half)


def test_random_draws_are_not_held_in_16_bits(half):
    count, rate = 1_000_000, 1e-3
    dropped = np.mean(host(layers.Dropout(rate)(ops.ones(count), training=True)) == 0)
    assert abs(dropped - rate) < 5 * np.sqrt(rate / count)
    normal = host(keras.random.normal((count,), dtype=half))
    assert abs(normal.mean()) < 5e-3 and normal.max() > 4 and normal.min() < -4
    assert host(keras.random.uniform((count,), dtype=half)).max() < 1
