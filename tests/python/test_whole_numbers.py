"""Labels, counts and ids that floats carry, under policies whose floats cannot hold them."""

import contextlib
import warnings

import keras
import numpy as np
import pytest
from keras import layers, losses, metrics, ops

import demitasse
from harness import eighths, f32, host, softmax

LABELS = np.array([257, 2049, 4099, 4999])
SPARSE = losses.SparseCategoricalCrossentropy


@pytest.fixture(params=["mixed_bfloat16", "float16"])
def half(request, fresh_keras):
    keras.config.set_dtype_policy(request.param)
    return keras.config.dtype_policy().compute_dtype


def identity(*shape):
    return keras.Sequential([keras.Input(shape), layers.Activation("linear")])


def near_misses():
    """The logits' largest is at the label in three rows, and beside it in the last."""
    logits = eighths(13, 4, 5000)
    logits[np.arange(4), LABELS - [0, 0, 0, 1]] = 6
    return logits, -np.log(softmax(logits)[np.arange(4), LABELS])


@pytest.mark.parametrize("eagerly", [False, True])
@pytest.mark.parametrize("labels", [LABELS, f32(LABELS), f32(np.arange(5000) == LABELS[:, None])])
def test_many_classes_in_a_model(half, labels, eagerly):
    logits, each = near_misses()
    loss, top = SPARSE(True), metrics.SparseTopKCategoricalAccuracy(1)
    if labels.ndim == 2:
        loss, top = losses.CategoricalCrossentropy(True), metrics.TopKCategoricalAccuracy(1)

    def own(y_true, y_pred):
        y_true = y_true if y_true.ndim == 1 else ops.argmax(y_true, -1)
        return ops.cast(y_true, y_pred.dtype) == ops.cast(ops.argmax(y_pred, -1), y_pred.dtype)

    model = identity(5000)
    model.compile(loss=loss, metrics=["accuracy", top, own], run_eagerly=eagerly)
    got = model.evaluate(f32(logits), labels, verbose=0)
    np.testing.assert_allclose(got, [each.mean(), 0.75, 0.75, 0.75], rtol=1e-5)


def test_many_classes_in_direct_calls(half):
    logits, each = near_misses()
    y = ops.cast(f32(logits), half)
    assert metrics.sparse_categorical_accuracy(LABELS, y).tolist() == [1, 1, 1, 0]
    np.testing.assert_allclose(host(SPARSE(True, dtype=half)(LABELS, y)), each.mean(), rtol=2**-8)
    ignoring = losses.sparse_categorical_crossentropy(ops.array(LABELS), y, True, ignore_class=2049)
    np.testing.assert_allclose(host(ignoring), each * [1, 0, 1, 1], rtol=2**-8)
    ids = ops.cast([[256.0], [2048.0]], half)
    assert metrics.Accuracy()([[257], [2049]], ids) == 0
    assert metrics.SparseTopKCategoricalAccuracy(1, from_sorted_ids=True)([257, 2049], ids) == 0


PAIRS = [
    *("mean_squared_error", "mean_absolute_error", "mean_absolute_percentage_error", "huber"),
    *("mean_squared_logarithmic_error", "log_cosh", "poisson", "hinge", "squared_hinge"),
    *("categorical_hinge", "cosine_similarity", "kl_divergence", "dice", "tversky"),
    *("binary_crossentropy", "binary_focal_crossentropy", "categorical_crossentropy"),
    *("categorical_focal_crossentropy", "pearson_correlation", "concordance_correlation"),
]


@pytest.mark.parametrize("name", PAIRS)
def test_no_function_rounds_its_targets(half, name):
    function = getattr(losses, name, None) or getattr(metrics, name)
    counts, guesses = f32([[2049, 4099, 70001]]), f32([[2048, 4096, 512]])
    np.testing.assert_array_equal(
        function(counts, ops.cast(guesses, half)), function(counts, guesses)
    )


def test_mean_absolute_error_of_counts(half):
    model = identity(1)
    model.compile(loss="mae", metrics=["mae", metrics.RootMeanSquaredError()])
    assert model.evaluate(f32([[4096]]), f32([[4099]]), verbose=0) == [3, 3, 3]


def test_metrics_of_a_16_bit_type_go_on_counting(half):
    total, mean, hits = metrics.Sum(dtype=half), metrics.Mean(dtype=half), metrics.TruePositives()
    overlap = metrics.MeanIoU(300, dtype=half)
    for count in (70000, 1):
        ones = np.ones(count, "float32")
        total.update_state(ones), mean.update_state(ones), hits.update_state(ones, ones)
    assert [float(m.result()) for m in (total, mean, hits)] == [70001, 1, 70001]
    assert overlap([257, 259], [256, 260]) == 0


@pytest.mark.parametrize("eagerly", [False, True])
@pytest.mark.parametrize("padding", [-1, -100, 3])
def test_a_masked_label_may_be_anything(padding, eagerly):
    ids, labels = np.array([[1, 2, 3, 0, 0]]), np.array([[2, 0, 1, padding, padding]])
    table = eighths(14, 4, 3)
    words = layers.Embedding(4, 3, mask_zero=True, weights=f32(table))
    model = keras.Sequential([keras.Input((5,), dtype="int32"), words])
    scores = [
        metrics.SparseCategoricalCrossentropy(from_logits=True),
        metrics.SparseTopKCategoricalAccuracy(3),
    ]
    model.compile(keras.optimizers.SGD(1.0), SPARSE(True), metrics=scores, run_eagerly=eagerly)
    chances = softmax(table[1:])
    loss = -np.log(chances[np.arange(3), labels[0, :3]]).mean()
    np.testing.assert_allclose(model.train_on_batch(ids, labels), [loss, loss, 1], rtol=1e-5)
    table[1:] -= (chances - np.eye(3)[labels[0, :3]]) / 3
    np.testing.assert_allclose(host(words.embeddings), table, atol=1e-6)
    with pytest.raises(IndexError, match=f"label {padding} is out of range"):
        model.train_on_batch(ids + 1 - (ids == 3), labels)


def flattened(y_true, y_pred):
    each = losses.sparse_categorical_crossentropy(ops.ravel(y_true), y_pred.reshape(-1, 4))
    return ops.reshape(each, y_true.shape)


@pytest.mark.parametrize("loss", [SPARSE(), flattened, lambda y, p: SPARSE(reduction=None)(y, p)])
@pytest.mark.parametrize("weights", [[[1, 1, 1], [1, 0, 0]], [[1], [0]]])
def test_a_label_with_no_weight_may_be_anything(loss, weights):
    x, labels = np.full((2, 3, 4), 0.25), np.array([[0, 1, 2], [3, -100, np.nan]])
    weights = f32(weights)
    if loss is flattened:
        weights = np.broadcast_to(weights, labels.shape)
    model = identity(3, 4)
    model.compile(loss=loss, metrics=["sparse_categorical_crossentropy"])
    got = model.test_on_batch(x, labels, weights)
    np.testing.assert_allclose(got[0], np.log(4) * weights.mean(), rtol=1e-6)
    with pytest.raises(IndexError, match="label -100 is out of range"):
        model.test_on_batch(x, labels, weights + 1)


def test_a_transcript_with_no_weight_may_be_anything():
    logits, ctc = np.zeros((2, 1, 3), "float32"), losses.CTC(reduction="sum")
    np.testing.assert_allclose(ctc(f32([[1], [7]]), logits, [1.0, 0.0]), np.log(3), rtol=1e-6)
    with pytest.raises(IndexError, match="label 7"):
        ctc(f32([[1], [7]]), logits, [0.0, 1.0])


IDS = np.array([[3, 257, 1001, 2909, 4099]])
TABLE = f32(np.arange(5000) % 61)[:, None]


class Tokens(layers.Layer):
    def __init__(self, look_up=lambda words, ids: words(ids), table=None):
        super().__init__()
        self.words, self.look_up = table or words(), look_up

    def call(self, ids):
        return self.look_up(self.words, ids)


def words():
    return layers.Embedding(5000, 1, weights=TABLE)


def by_column(words, x):
    return ops.stack([words(ops.cast(x[:, i], "int32")) for i in range(5)], 1)


PATHS = {
    "layer": lambda: [Tokens()],
    "reshaped": lambda: [layers.Reshape((5, 1)), layers.Flatten(), words()],
    "model in a layer": lambda: [Tokens(table=keras.Sequential([keras.Input((5,)), words()]))],
    "columns": lambda: [Tokens(by_column)],
    "split": lambda: [Tokens(lambda words, x: words(ops.concatenate(ops.split(x, [2], 1), 1)))],
    "offset": lambda: [layers.Lambda(lambda x: ops.maximum(x + 5001, 0) % 5000 - 1), words()],
    "widened": lambda: [Tokens(lambda words, x: words(ops.cast(x, "float32")))],
    "cast": lambda: [Tokens(lambda words, x: words(ops.cast(x, x.dtype)))],
    "take": lambda: [layers.Lambda(lambda x: ops.take(TABLE, x, 0))],
    "one_hot": lambda: [layers.Lambda(lambda x: ops.one_hot(x, 5000) @ TABLE)],
    "time steps": lambda: [layers.Reshape((5, 1)), layers.TimeDistributed(words())],
}


@contextlib.contextmanager
def no_numerics_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", demitasse.NumericsWarning)
        yield


@pytest.mark.parametrize("path", PATHS)
def test_ids_from_a_default_input_find_their_rows(half, path):
    with no_numerics_warning():
        model = keras.Sequential([keras.Input((5,)), *PATHS[path]()])
        for rows in (model.predict_on_batch(IDS), model(IDS)):
            np.testing.assert_array_equal(host(rows).reshape(1, 5), IDS % 61)


def test_an_array_of_float_ids_finds_its_rows(half):
    np.testing.assert_array_equal(host(Tokens()(f32(IDS)))[..., 0], IDS % 61)


def test_other_numbers_are_cast_to_integers_as_the_layer_sees_them(half):
    assert layers.Lambda(lambda x: ops.cast(x, "int32"))(f32([2.9999, 2.5])).tolist() == [3, 2]


def test_ids_that_are_rounded_for_good_get_a_warning(half):
    ids = ops.cast(IDS, half)
    with pytest.warns(demitasse.NumericsWarning, match=f"'words' has 5000 .*{half}.*\"int32\""):
        layers.Embedding(5000, 1, name="words")(ids)
    with no_numerics_warning():
        layers.Embedding(257, 1)(ids[:, :1])
