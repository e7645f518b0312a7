"""Tensors, batches and files that pass between libraries."""

import jax.numpy as jnp
import keras
import numpy as np
import pytest
import torch
from keras import layers, ops

import demitasse

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(20, 6, 6, 2)).astype("float32"), RANDOM.integers(0, 3, 20)
FILES = ["model.keras", "model.weights.h5", "model.h5"]


def network():
    stack = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.Reshape((16, 4))]
    model = keras.Sequential(
        [keras.Input(X.shape[1:]), *stack, layers.LSTM(5), layers.Dense(3, "softmax")]
    )
    model.compile(keras.optimizers.Adam(1e-3, epsilon=1e-3), "sparse_categorical_crossentropy")
    return model


def test_a_data_loader_trains_as_its_arrays_do():
    rows = torch.utils.data.TensorDataset(torch.from_numpy(X), torch.from_numpy(Y))
    from_arrays, from_loader = network(), network()
    from_loader.set_weights(from_arrays.get_weights())
    from_arrays.fit(X, Y, batch_size=8, epochs=2, shuffle=False, verbose=0)
    from_loader.fit(torch.utils.data.DataLoader(rows, 8, num_workers=1), epochs=2, verbose=0)
    np.testing.assert_array_equal(from_loader.get_weights()[0], from_arrays.get_weights()[0])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "bfloat16", "float32"])
def test_dlpack_both_ways(dtype):
    values = np.arange(6).reshape(2, 3) % (2 if dtype == "bool" else 6)
    ours, theirs = ops.cast(values, dtype), torch.tensor(values).to(getattr(torch, dtype))
    assert torch.equal(torch.from_dlpack(ours), theirs)
    np.testing.assert_array_equal(jnp.from_dlpack(ours), jnp.asarray(values, dtype), strict=True)
    for array in (theirs.T, jnp.asarray(values, dtype).T):
        back = demitasse.from_dlpack(array)
        assert back.dtype == dtype and back.tolist() == values.T.tolist()
    torch.from_dlpack(ours).zero_()
    assert ours.tolist() == values.tolist()


def test_a_torch_tensor_with_a_gradient_is_a_constant():
    assert ops.add(torch.ones(2, requires_grad=True, dtype=torch.bfloat16), 1).tolist() == [2, 2]


def goes_on(model):
    """Its predictions, and the state after one more step."""
    predictions = model.predict_on_batch(X)
    model.train_on_batch(X, Y)
    return predictions, [v.numpy() for v in (*model.weights, *model.optimizer.variables)]


def write(folder):
    model = network()
    model.fit(X, Y, epochs=2, verbose=0)
    for name in FILES:
        (model.save_weights if "weights" in name else model.save)(folder / name)
    return goes_on(model)


def read(folder):
    blank = network()
    blank.optimizer.build(blank.trainable_weights)
    blank.load_weights(folder / "model.weights.h5")
    legacy = keras.saving.load_model(folder / "model.h5", compile=False)
    whole = keras.saving.load_model(folder / "model.keras")
    return legacy.predict_on_batch(X), goes_on(whole), goes_on(blank)


@pytest.mark.parametrize("writer", ["peer", "demitasse"])
@pytest.mark.parametrize("peer", ["tensorflow", "jax", "torch"])
def test_files_keep_predictions_and_optimizer_state(under, tmp_path, peer, writer):
    if writer == "peer":
        wanted, (legacy, *resumed) = under(peer, write, tmp_path), read(tmp_path)
    else:
        wanted, (legacy, *resumed) = write(tmp_path), under(peer, read, tmp_path)
    np.testing.assert_allclose(legacy, wanted[0], atol=1e-5)
    for predictions, state in resumed:
        for got, want in zip([predictions, *state], [wanted[0], *wanted[1]], strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5)
