"""CTC against a sum over every alignment."""

import collections
import itertools

import keras
import numpy as np
import pytest
from keras import ops

import demitasse

LOGITS = np.random.default_rng(0).integers(-12, 12, (3, 5, 3)) / 8
FRAMES, LABELS, COUNTS = np.array([5, 4, 2]), np.array([[1, 1], [2, 1], [9, 9]]), [2, 2, 0]


def labellings(logits):
    chances = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    totals = collections.Counter()
    for path in itertools.product(range(3), repeat=len(logits)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != 0)
        totals[labels] += np.prod(chances[range(len(path)), path])
    return totals


def losses(logits):
    return np.array(
        [
            -np.log(labellings(example[:frames])[tuple(labels[:count])])
            for example, frames, labels, count in zip(logits, FRAMES, LABELS, COUNTS, strict=True)
        ]
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_the_loss_and_its_gradient(dtype):
    logits = keras.Variable(LOGITS, dtype="float32")

    def loss():
        each = ops.ctc_loss(LABELS, ops.cast(logits, dtype), COUNTS, FRAMES)
        return ops.sum(each), each

    (_, each), (gradient,) = demitasse.jit(demitasse.value_and_grad(loss, [logits]))()
    np.testing.assert_allclose(each, losses(LOGITS), rtol=1e-5)
    step = 1e-5 * np.random.default_rng(1).normal(size=LOGITS.shape)
    change = (losses(LOGITS + step) - losses(LOGITS - step)).sum() / 2
    assert np.sum(np.asarray(gradient) * step) == pytest.approx(change, rel=1e-2)


def test_a_label_that_is_no_class_is_refused():
    with pytest.raises(IndexError, match=r"ctc_loss.*9"):
        ops.ctc_loss(LABELS, LOGITS, [2, 2, 1], FRAMES)


def test_a_wide_beam_finds_the_likeliest_labellings():
    paths, scores = map(np.asarray, ops.ctc_decode(LOGITS, FRAMES, "beam_search", 100, 3))
    for example, frames in enumerate(FRAMES):
        best = labellings(LOGITS[example, :frames]).most_common(3)
        assert [tuple(path[path >= 0]) for path in paths[:, example]] == [key for key, _ in best]
        np.testing.assert_allclose(scores[example], np.log([p for _, p in best]), rtol=1e-5)


def test_greedy_decoding_merges_repeats_and_drops_blanks():
    logits = np.eye(3)[[[1, 1, 0, 1, 2], [0, 2, 2, 0, 1]]]
    (paths,), scores = demitasse.jit(ops.ctc_decode)(logits, np.array([5, 4]))
    np.testing.assert_array_equal(paths, [[1, 1, 2, -1, -1], [2, -1, -1, -1, -1]])
    np.testing.assert_array_equal(scores, [[-5], [-4]])
