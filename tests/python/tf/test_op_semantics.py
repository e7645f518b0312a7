"""The core ops on inputs where a plausible result is wrong. Expected values are TensorFlow's."""

import collections

import numpy as np
import pytest

from demitasse import tf

TABLE = [[1.0, 2.0], [3.0, 4.0]]
LARGE, PRECISE = 2**40 + 1, 1 + 1e-12


def compute_gradient(function, value):
    x = tf.constant(value)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda y: tf.math.multiply_no_nan(3.0, y), 0.0, 3.0),
        (lambda x: tf.sqrt(tf.math.multiply_no_nan(x, 0.0)), 1.0, 0.0),
        (lambda x: tf.math.xlogy(x, np.e), 0.0, 1.0),
        (lambda y: tf.pow(-2.0, y), 2.0, 0.0),
        (tf.norm, [0.0, 0.0], [0.0, 0.0]),
        (tf.sign, 2.0, 0.0),
        (lambda x: x[1:1], [1.0, 2.0], [0.0, 0.0]),
    ],
)
def test_gradient_at_a_singular_point(function, x, expected):
    np.testing.assert_allclose(compute_gradient(function, x), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("compute", "expected", "dtype"),
    [
        (lambda: tf.nn.embedding_lookup([tf.constant(TABLE)], [0]), [[1, 2]], "float32"),
        (lambda: tf.concat(tf.constant(TABLE), 0), TABLE, "float32"),
        (lambda: tf.constant(TABLE)[[0, 1]], 2, "float32"),
        (lambda: tf.math.in_top_k([1], [[np.nan, 2.0, 0.0]], 1), [False], "bool"),
        (lambda: tf.convert_to_tensor([1.5], dtype_hint=tf.int32), [1.5], "float32"),
        (lambda: tf.clip_by_value([3], 13, 5), [13], "int32"),
        (lambda: tf.constant([2**30 + 1]) / 2, [2**29 + 0.5], "float64"),
        (lambda: tf.constant([1], tf.int8) + [2], [3], "int8"),  # noqa: RUF005
        (lambda: np.ones(1) + tf.Variable([1.0]), [2], "float32"),
        (lambda: tf.reduce_max(tf.zeros([0])), -np.inf, "float32"),
        (lambda: tf.bitcast(tf.constant([1]), tf.uint8), [[1, 0, 0, 0]], "uint8"),
        (lambda: tf.range(2**60, 2**60 + 2), [2**60, 2**60 + 1], "int64"),
        (lambda: tf.concat([tf.constant([LARGE])] * 2, 0), [LARGE] * 2, "int64"),
        (lambda: tf.stack([tf.constant(LARGE)] * 2), [LARGE] * 2, "int64"),
        (lambda: tf.constant(LARGE) & tf.constant(LARGE), LARGE, "int64"),
        (lambda: tf.concat([np.array([PRECISE])] * 2, 0), [PRECISE] * 2, "float64"),
        (lambda: tf.stack([tf.constant(PRECISE, tf.float64)] * 2), [PRECISE] * 2, "float64"),
    ],
)
def test_result_and_dtype(compute, expected, dtype):
    result = compute()
    assert (result.numpy().tolist(), result.dtype.name) == (expected, dtype)


@pytest.mark.parametrize("compile_function", [lambda function: function, tf.function])
@pytest.mark.parametrize(
    "compute",
    [
        lambda i: tf.gather(TABLE, i),
        lambda i: tf.gather_nd(TABLE, i[:, None]),
        lambda i: tf.nn.embedding_lookup(tf.constant(TABLE), i),
        lambda i: tf.scatter_nd(i[:, None], [1.0], [2]),
        lambda i: tf.slice([1.0, 2.0], i, [1]),
        lambda i: tf.math.unsorted_segment_sum([1.0], i + 3, 2),
        lambda i: 1 // (i + 1),
    ],
)
def test_value_out_of_range_raises(compute, compile_function):
    with pytest.raises((IndexError, ValueError), match=r"is not in \[0, \d\)|exceeds shape"):
        compile_function(compute)(tf.constant([-1])).numpy()


def test_conversion_does_not_truncate():
    with pytest.raises(TypeError, match="Cannot convert"):
        tf.constant([1.5], tf.int32)


def test_nest_sorts_the_keys_of_an_ordered_dict_and_keeps_its_order():
    structure = collections.OrderedDict(b=1, a=2)
    assert tf.nest.flatten(structure) == [2, 1]
    assert list(tf.nest.pack_sequence_as(structure, "x y".split()).items()) == [
        ("b", "y"),
        ("a", "x"),
    ]
