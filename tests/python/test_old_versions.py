"""What depends on the version of Keras 2 that wrote a file. The references are its formulas."""

import io
import json
import zipfile

import h5py
import keras
import numpy as np
import pytest

from linear_model import START, X, Y, assert_close, gradient

RANDOM = np.random.default_rng(0)
SEQUENCES = RANDOM.normal(size=(3, 4, 2)).astype("float32")


def sample(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def create_entry(class_name, name, shape=None, **config):
    config |= {"batch_input_shape": [None, *shape]} if shape else {}
    return {"class_name": class_name, "config": {"name": name, **config}}


def create_stack(*entries):
    return {"class_name": "Sequential", "config": list(entries)}


def create_graph(shape, *layers, **config):
    """Each of `layers` is an entry and the names of its inputs. The model's input is `x`."""
    entries = [
        entry | {"name": entry["config"]["name"], "inbound_nodes": [[[x, 0, 0, {}] for x in names]]}
        for entry, *names in layers
    ]
    source = create_entry("InputLayer", "x", shape, **config) | {"name": "x", "inbound_nodes": []}
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [[entries[-1]["name"], 0, 0]]}
    return {"class_name": "Model", "config": {"name": "net", "layers": [source, *entries], **ends}}


def write_group(group, values):
    group.attrs["weight_names"] = list(values)
    group.update(values)


def write_h5(path, entry, weights, version, backend="tensorflow", training=None, state=None):
    with h5py.File(path, "w") as file:
        metadata = {"keras_version": version, "backend": backend}
        file.attrs.update(metadata, model_config=json.dumps(entry))
        root = file.create_group("model_weights")
        root.attrs.update(metadata, layer_names=list(weights))
        for name, values in weights.items():
            if not isinstance(values, dict):
                values = {f"{name}/w{index}:0": x for index, x in enumerate(values)}
            write_group(root.create_group(name), values)
        if training:
            file.attrs["training_config"] = json.dumps(training)
        if state:
            write_group(
                file.create_group("optimizer_weights"), {str(i): x for i, x in enumerate(state)}
            )
    return path


@pytest.fixture
def load(tmp_path):
    def write_and_load(*args, **kwargs):
        return keras.models.load_model(write_h5(tmp_path / "old.h5", *args, **kwargs))

    return write_and_load


def assert_predicts(model, x, expected, directory):
    """Also after it is saved again."""
    assert_close(model(x), expected)
    for name in ("new.h5", "new.keras"):
        model.save(directory / name)
        assert_close(keras.models.load_model(directory / name)(x), expected)


def hard_sigmoid(x):
    return np.clip(0.2 * x + 0.5, 0, 1)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def compute_lstm(kernel, recurrent_kernel, bias, gate):
    hidden = cell = np.zeros((len(SEQUENCES), len(recurrent_kernel)))
    for step in SEQUENCES.swapaxes(0, 1):
        logits = np.split(step @ kernel + hidden @ recurrent_kernel + bias, 4, 1)
        cell = gate(logits[1]) * cell + gate(logits[0]) * np.tanh(logits[2])
        hidden = gate(logits[3]) * np.tanh(cell)
    return hidden


def test_hard_sigmoid_keeps_its_slope_in_a_list_of_layers(load, tmp_path):
    weights = [sample(2, 12), sample(3, 12), sample(12)]
    lstm = create_entry("LSTM", "lstm", (4, 2), units=3, recurrent_activation="hard_sigmoid")
    model = load(create_stack(lstm), {"lstm": weights}, "2.1.4")
    assert_predicts(model, SEQUENCES, compute_lstm(*weights, hard_sigmoid), tmp_path)


def test_a_gru_without_reset_after_resets_before_its_product(load, tmp_path):
    kernel, recurrent_kernel, bias = sample(2, 9), sample(3, 9), sample(9)
    gru = create_entry("GRU", "gru", units=3, recurrent_activation="sigmoid", implementation=0)
    model = load(
        create_graph((4, 2), (gru, "x")), {"gru": [kernel, recurrent_kernel, bias]}, "2.0.8"
    )
    hidden = np.zeros((3, 3))
    for step in SEQUENCES.swapaxes(0, 1):
        logits = step @ kernel + bias
        update, reset = np.split(sigmoid(logits[:, :6] + hidden @ recurrent_kernel[:, :6]), 2, 1)
        candidate = np.tanh(logits[:, 6:] + (reset * hidden) @ recurrent_kernel[:, 6:])
        hidden = update * hidden + (1 - update) * candidate
    assert_predicts(model, SEQUENCES, hidden, tmp_path)


def test_cudnn_weights_load_into_an_lstm(tmp_path):
    kernel, recurrent_kernel, biases = sample(2, 12), sample(3, 12), sample(24)
    # cuDNN read each gate's block as a row-major matrix with one row for each unit.
    blocks = [[x.T.reshape(x.shape) for x in np.hsplit(k, 4)] for k in (kernel, recurrent_kernel)]
    entry = create_stack(create_entry("CuDNNLSTM", "lstm", (4, 2), units=3))
    path = write_h5(
        tmp_path / "old.h5", entry, {"lstm": [*map(np.hstack, blocks), biases]}, "2.2.4"
    )
    expected = compute_lstm(kernel, recurrent_kernel, biases[:12] + biases[12:], sigmoid)
    assert_close(keras.models.load_model(path)(SEQUENCES), expected)
    model = keras.Sequential([keras.Input((4, 2)), keras.layers.LSTM(3)])
    model.load_weights(path)
    assert_close(model(SEQUENCES), expected)


@pytest.mark.parametrize(("backend", "function"), [("theano", np.convolve), ("cntk", np.correlate)])
def test_theano_convolved_where_other_backends_correlate(load, backend, function):
    kernel, signal = sample(3), sample(6)
    entry = create_entry("Conv1D", "conv", (6, 1), filters=1, kernel_size=[3], use_bias=False)
    model = load(create_stack(entry), {"conv": [kernel[:, None, None]]}, "2.1.0", backend)
    assert_close(model(signal[None, :, None])[0, :, 0], function(signal, kernel, "valid"))


@pytest.mark.parametrize(
    ("version", "expected"), [("2.2.4", [0, 2, 4, 4]), ("2.4.0", [0, 1, 3, 4])]
)
def test_bilinear_upsampling_samples_where_its_version_did(load, tmp_path, version, expected):
    entry = create_entry("UpSampling2D", "up", (1, 2, 1), size=[1, 2], interpolation="bilinear")
    image, expected = (np.reshape(x, (1, 1, -1, 1)).astype("float32") for x in ([0, 4], expected))
    assert_predicts(load(create_stack(entry), {}, version), image, expected, tmp_path)


def test_a_sum_with_an_unmasked_tensor_keeps_the_mask(load, tmp_path):
    options = {"input_dim": 4, "output_dim": 2, "dtype": "int32"}
    entry = create_graph(
        (3,),
        (create_entry("Embedding", "words", mask_zero=True, **options), "x"),
        (create_entry("Embedding", "tags", **options), "x"),
        (create_entry("Merge", "sum", mode="sum"), "words", "tags"),
        (create_entry("GlobalAveragePooling1D", "mean"), "sum"),
        dtype="int32",
    )
    model = load(entry, {"words": [START], "tags": [START]}, "2.0.8")
    assert_predicts(model, np.array([[1, 3, 0]]), [START[1] + START[3]], tmp_path)


def test_the_graph_nodes_of_tensorflow_2_3_load(load, tmp_path):
    def create_op(name, op, constants, **attributes):
        node_def = {"op": op, "attr": attributes}
        return create_entry("TensorFlowOpLayer", name, node_def=node_def, constants=constants)

    masks = {"begin_mask": {"i": "1"}, "end_mask": {"i": "1"}, "shrink_axis_mask": {"i": "2"}}
    entry = create_graph(
        (4, 2),
        (create_op("last", "StridedSlice", {"1": [0, -1], "2": [0, 0], "3": [1, 1]}, **masks), "x"),
        (create_op("rest", "Sub", {"0": 1.0}), "last"),
        (create_op("mean", "Mean", {"1": 1}, keep_dims={"b": False}), "x"),
        (create_op("both", "ConcatV2", {"2": -1}), "rest", "mean"),
    )
    expected = np.c_[1 - SEQUENCES[:, -1], SEQUENCES.mean(1)]
    assert_predicts(load(entry, {}, "2.4.0"), SEQUENCES, expected, tmp_path)


DENSE = create_entry("Dense", "dense", (4,), units=2, use_bias=False)


@pytest.mark.parametrize("version", ["2.0.0", "2.9.0", None])
def test_json_and_configs_are_upgraded_like_files(version):
    activation = create_entry("Activation", "gate", activation="hard_sigmoid")
    entry = create_stack(DENSE, activation) | ({"keras_version": version} if version else {})
    graph = create_graph((4,), (DENSE, "x"), (activation, "dense"))
    for model in (
        keras.models.model_from_json(json.dumps(entry)),
        keras.Sequential.from_config(entry["config"]),
        keras.Model.from_config(graph["config"]),
    ):
        model.set_weights([START])
        assert_close(model(X), hard_sigmoid(X @ START))


def test_keras_3_keeps_its_own_slope(tmp_path):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Activation("hard_sigmoid")])
    expected = np.clip(X / 6 + 0.5, 0, 1)
    assert_predicts(model, X, expected, tmp_path)
    assert_close(keras.models.model_from_json(model.to_json())(X), expected)


def test_a_custom_class_has_priority_and_an_unknown_one_is_named(tmp_path):
    class Attention(keras.Layer):
        def call(self, x):
            return -x

    entry = create_stack(create_entry("Attention", "own", (4,)), create_entry("Scale", "scale"))
    path = write_h5(tmp_path / "old.model", entry, {}, "2.2.4")
    with pytest.raises(ValueError, match="Layer 'scale' has the unknown class 'Scale'"):
        keras.models.load_model(path)
    assert_close(
        keras.models.load_model(path, dict.fromkeys(("Attention", "Scale"), Attention))(X), X
    )


def test_bytecode_is_loaded_only_without_safe_mode(load):
    entry = create_entry("Lambda", "code", (4,), function=["", None, None], function_type="lambda")
    with pytest.raises(ValueError, match="safe_mode=False"):
        load(create_stack(entry), {}, "2.2.4")


def test_weights_that_were_saved_frozen_load_into_a_trainable_model(tmp_path):
    names = [
        f"{x}/{y}:0" for x in "ab" for y in ("gamma", "beta", "moving_mean", "moving_variance")
    ]
    values = {name: np.full(4, index + 1, "float32") for index, name in enumerate(names)}
    base = keras.Sequential([keras.layers.BatchNormalization(name=name) for name in "ab"])
    model = keras.Sequential([keras.Input((4,)), base])
    model.load_weights(write_h5(tmp_path / "best.weights.h5", {}, {"base": values}, "2.9.0"))
    assert [weight[0] for weight in model.get_weights()] == list(range(1, 9))


def test_rmsprop_resumes_with_its_state_its_epsilon_and_a_global_norm(load):
    settings = {"lr": 0.1, "rho": 0.5, "epsilon": 0.1, "decay": 0.0, "clipnorm": 0.25}
    training = {"loss": "mse", "optimizer_config": {"class_name": "RMSprop", "config": settings}}
    squares = abs(sample(4, 2))
    model = load(
        create_stack(DENSE), {"dense": [START]}, "2.1.4", training=training, state=[squares]
    )
    assert model.optimizer.global_clipnorm == 0.25
    model.train_on_batch(X, Y)
    clipped = gradient(START) * 0.25 / np.linalg.norm(gradient(START))
    expected = START - 0.1 * clipped / (np.sqrt((squares + clipped**2) / 2) + 0.1)
    assert_close(model.get_weights()[0], expected)


@pytest.mark.parametrize(("version", "order"), [("2.0.5", [1, 0]), ("2.0.6", [0, 1])])
def test_early_versions_sorted_the_slots_by_name(load, version, order):
    entry = create_stack(create_entry("Dense", "dense", (4,), units=2))
    weights = {"dense": {"dense/kernel:0": START, "dense/bias:0": np.zeros(2)}}
    settings = {"lr": 0.0, "momentum": 0.5}
    training = {"loss": "mse", "optimizer_config": {"class_name": "SGD", "config": settings}}
    momentums = [sample(4, 2), sample(2)]
    state = [np.array(7), *(momentums[index] for index in order)]
    model = load(entry, weights, version, training=training, state=state)
    model.train_on_batch(X, Y)
    assert int(model.optimizer.iterations) == 8
    assert_close(model.get_weights()[0], START + momentums[0] / 2)


@pytest.mark.parametrize(
    ("version", "factors"), [("2.0.8", [-0.5, -0.5]), ("2.2.4", [-1, -1]), ("2.3.1", [-1, 1])]
)
def test_cosine_proximity_has_the_scale_and_sign_of_its_version(load, version, factors):
    optimizer = {"class_name": "SGD", "config": {"lr": 0.1}}
    training = {"loss": "cosine_proximity", "metrics": ["cosine"], "optimizer_config": optimizer}
    model = load(create_stack(DENSE), {"dense": [START]}, version, training=training)
    first, second = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (X @ START, Y))
    assert_close(model.test_on_batch(X, Y), np.multiply(factors, (first * second).sum(1).mean()))


@pytest.mark.parametrize("container", ["layers/", "_layer_checkpoint_dependencies\\"])
def test_a_keras_archive_restores_weights_and_momentums(tmp_path, container):
    settings = {"learning_rate": 0.0, "momentum": 0.5, "use_ema": False, "jit_compile": False}
    entry = {"class_name": "Sequential", "config": {"name": "stack", "layers": [DENSE]}}
    optimizer = {"class_name": "SGD", "config": settings}
    entry["compile_config"] = {"loss": "logcosh", "optimizer": optimizer}
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file[f"{container}dense/vars/0"] = START
        file.update({"optimizer/vars/0": 3, "optimizer/vars/1": 2 * START})
    with zipfile.ZipFile(tmp_path / "old.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.13.1"}))
        archive.writestr("config.json", json.dumps(entry))
        archive.writestr("model.weights.h5", buffer.getvalue())
    model = keras.models.load_model(tmp_path / "old.keras")
    assert_close(model.train_on_batch(X, Y), np.log(np.cosh(X @ START - Y)).mean())
    assert_close(model.get_weights()[0], 2 * START)


def test_an_inner_normalization_gets_its_statistics(tmp_path):
    normalization = keras.layers.Normalization()
    normalization.adapt(X)
    model = keras.Sequential([keras.Input((4,)), keras.Sequential([normalization])])
    assert_predicts(model, X, (X - X.mean(0)) / X.std(0), tmp_path)


def test_an_h5_file_of_keras_3_keeps_axes_ops_and_a_scaled_optimizer(tmp_path):
    x = keras.Input((4, 2))
    model = keras.Model(x, keras.layers.LayerNormalization(axis=[1, 2])(x) * 2)
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.Adafactor()), "mse")
    model.train_on_batch(SEQUENCES, SEQUENCES)
    model.save(tmp_path / "new.h5")
    loaded = keras.models.load_model(tmp_path / "new.h5")
    assert_close(loaded(SEQUENCES), model(SEQUENCES))
    for actual, expected in zip(loaded.optimizer.variables, model.optimizer.variables, strict=True):
        assert_close(actual.numpy(), expected.numpy())
