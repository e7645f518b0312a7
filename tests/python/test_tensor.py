"""Tensors and variables as Python objects."""

import copy
import operator
import pickle

import keras
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from keras import ops

X = np.arange(120, dtype="int32").reshape(2, 3, 4, 5)
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def assert_same(got, want):
    np.testing.assert_array_equal(ops.convert_to_numpy(got), want, strict=True)


@pytest.mark.parametrize(
    "name",
    "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift eq ne lt le gt ge".split(),
)
def test_binary_operators(name):
    op, a, b = getattr(operator, name), np.array([7, 2, 3], "int32"), np.array([2, 5, 3], "int32")
    x, y = ops.array(a), ops.array(b)
    for got, want in [
        (op(x, y), op(a, b)),
        (op(a, y), op(a, b)),
        (op(x, 2), op(a, 2)),
        (op(2, y), op(2, b)),
    ]:
        assert ops.is_tensor(got)
        np.testing.assert_allclose(got, want, rtol=1e-6)


def test_conversions():
    x = ops.array([[1.5, -2.0]])
    assert (x.shape, x.ndim, x.dtype, len(x), x.T.shape) == ((1, 2), 2, "float32", 1, (2, 1))
    assert [float(v) for v in abs(-x)[0]] == [1.5, 2.0]
    assert [10, 20][ops.array(1)] == 20 and f"{x[0, 0]:.2f}" == "1.50"
    assert x is not None and x != "text" and "1.5" in repr(x)
    with pytest.raises(ValueError, match=r"\(1, 2\)"):
        bool(x)


@SEEDED
@given(arrays.basic_indices(X.shape, allow_newaxis=True))
def test_basic_indexing(key):
    assert_same(ops.array(X)[key], X[key])


@SEEDED
@given(
    st.lists(
        st.sampled_from([0, -1, slice(None), slice(None, None, -2), None, [1, 0], [[0], [-1]]]),
        max_size=4,
    ),
    st.integers(0, 6),
)
def test_advanced_indexing(entries, ellipsis_at):
    if ellipsis_at <= len(entries):
        entries.insert(ellipsis_at, ...)
    assert_same(ops.array(X)[tuple(entries)], X[tuple(entries)])


def test_mask_indexing():
    mask = X[0, :, :, 0] % 3 == 0
    assert_same(ops.array(X)[:, mask], X[:, mask])


@pytest.mark.parametrize("key", [2, (0, 0, 0, 0, 0), [0, 5], 0.5, np.ones(3, bool)])
def test_a_bad_index_is_an_error(key):
    with pytest.raises(IndexError):
        ops.array(X)[key]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1, "int32"),
        (1.0, "float32"),
        (True, "bool"),
        ([1, 2.0], "float32"),
        (np.zeros(2), "float32"),
        (np.zeros(2, "int64"), "int32"),
        (np.array([2**40]), "int64"),
        (np.zeros(2, "uint8"), "uint8"),
        (np.zeros(2, ml_dtypes.bfloat16), "bfloat16"),
    ],
)
def test_types_of_converted_values(value, dtype):
    x = ops.convert_to_tensor(value)
    assert x.dtype == dtype
    assert_same(x, np.asarray(value, dtype))


TYPES = [
    "bool",
    "uint8",
    "int8",
    "uint32",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]


@pytest.mark.parametrize("first", TYPES)
def test_promotion_is_that_of_keras(first):
    x = ops.ones(2, first)
    for second in TYPES:
        assert (x * ops.ones(2, second)).dtype == keras.backend.result_type(first, second), second
    assert (x * 2).dtype == keras.backend.result_type(first, int)
    assert (x * 2.0).dtype == keras.backend.result_type(first, float)


def test_arrays_and_tensors_share_no_memory():
    array = np.ones(3, "float32")
    x = ops.array(array)
    array[0] = ops.convert_to_numpy(x)[1] = 5
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies(duplicate):
    assert_same(duplicate(ops.ones(2, "float64")), np.ones(2))
    variable = keras.Variable([1.0, 2.0])
    twin = duplicate(variable)
    variable.assign_add(1)
    assert (twin.numpy().tolist(), variable.numpy().tolist()) == ([1, 2], [2, 3])


def test_a_stateless_scope_keeps_assignments_to_itself():
    variable = keras.Variable(1.0)
    with keras.StatelessScope([(variable, 5.0)]) as scope:
        variable.assign_add(1.0)
    assert (float(scope.get_current_value(variable)), float(variable)) == (6, 1)
