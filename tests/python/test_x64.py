"""Explicit 64-bit values keep their bits without the launcher."""

import keras
import numpy as np
import pytest
from keras import ops

LARGE, PRECISE = 2**40 + 1, 1 + 1e-12


@pytest.mark.parametrize("wrap", [np.array, lambda x: ops.convert_to_tensor(x, "float64")])
def test_a_float64_layer_keeps_its_input(wrap):
    dense = keras.layers.Dense(1, dtype="float64", kernel_initializer="ones")
    assert dense(wrap([[PRECISE]])).item() == PRECISE


def test_ops_keep_explicit_64_bit_operands():
    ids, reals = ops.convert_to_tensor([LARGE], "int64"), ops.ones(1, "float64")
    assert ops.concatenate([ids, ids]).tolist() == [LARGE] * 2
    assert ((ids & ids) + 1).item() == LARGE + 1
    assert (reals * np.array([PRECISE])).item() == PRECISE


def test_arrays_and_python_numbers_stay_32_bit():
    assert ops.add(np.ones(1), np.ones(1)).dtype == "float32"
    assert (ops.ones(1, "int64") * 0.5).dtype == keras.backend.result_type("int64", float)


def test_the_mode_off_narrows_results():
    keras.config.set_x64_mode("off")
    try:
        assert (ops.ones(1, "float64") + ops.ones(1, "float64")).dtype == "float32"
    finally:
        keras.config.set_x64_mode("explicit_x64")


def test_an_array_plus_a_variable_is_a_tensor():
    assert ops.is_tensor(np.ones(1) + keras.Variable([1.0]))


def test_a_float64_functional_model_keeps_its_batch():
    inputs = keras.Input((1,), dtype="float64")
    dense = keras.layers.Dense(1, dtype="float64", kernel_initializer="ones")
    model = keras.Model(inputs, dense(inputs))
    assert model.predict_on_batch(np.array([[PRECISE]])).item() == PRECISE
