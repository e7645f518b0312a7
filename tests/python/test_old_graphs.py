"""Models in `.h5` files with the graphs that Keras 2 wrote, which are spelled out here."""

import json

import h5py
import keras
import numpy as np
import pytest

from linear_model import START, X, Y, assert_close


def layer(kind, name, *calls, **config):
    entry = {"class_name": kind, "name": name, "inbound_nodes": list(calls)}
    return entry | {"config": {"name": name, **config}}


def start(name, *shape):
    return layer("InputLayer", name, batch_input_shape=[None, *shape], dtype="float32")


def dense(name, *calls, **config):
    return layer("Dense", name, *calls, units=2, use_bias=False, **config)


def op(function, call):
    return layer("TFOpLambda", f"tf.{function}", call, function=function)


def graph(name, layers, *calls, last_call=0):
    inputs, outputs = [[layers[0]["name"], 0, 0]], [[layers[-1]["name"], last_call, 0]]
    return layer(
        "Functional", name, *calls, layers=layers, input_layers=inputs, output_layers=outputs
    )


def on(name, call=0, **options):
    return [[name, call, 0, options]]


@pytest.fixture
def load(tmp_path):
    def write_and_load(model, *weights, **training):
        with h5py.File(tmp_path / "old.h5", "w") as file:
            file.attrs["model_config"] = json.dumps(model)
            if training:
                file.attrs["training_config"] = json.dumps(training)
            group = file.create_group("model_weights")
            group.attrs["layer_names"] = [f"part/{i}" for i in range(len(weights))]
            for i, arrays in enumerate(weights):
                part = group.create_group(f"part/{i}")
                part.attrs["weight_names"] = [f"w{j}:0" for j in range(len(arrays))]
                part.update({f"w{j}:0": x for j, x in enumerate(arrays)})
        return keras.models.load_model(tmp_path / "old.h5")

    return write_and_load


def test_a_model_inside_another_with_slashes_in_its_names(load):
    def inner(*calls):
        return graph("base", [start("in", 4), dense("conv1/a", on("in"))], *calls)

    twice = [
        start("x", 4),
        layer("Rescaling", "doubled", on("x"), scale=2, offset=0),
        inner(on("x"), on("doubled")),
        layer("Subtract", "less", on("base", 1) + on("base", 2)),
    ]
    assert_close(load(graph("outer", twice), [START])(X), -X @ START)
    last = graph("outer", [start("x", 4), inner(on("x"))], last_call=1)
    assert_close(load(last, [START])(X), X @ START)
    stack = layer("Sequential", "outer", layers=[start("x", 4), inner(), dense("top")])
    assert_close(load(stack, [START], [Y[:2]])(X), X @ START @ Y[:2])


def test_a_stack_with_a_policy_and_metrics_that_takes_its_shape_from_its_first_layer(load):
    policy = {"class_name": "Policy", "config": {"name": "mixed_float16"}}
    layers = [layer("ReLU", "first", batch_input_shape=[None, 4]), dense("top", dtype=policy)]
    mae = {
        "class_name": "MeanMetricWrapper",
        "config": {"name": "mae", "fn": "mean_absolute_error"},
    }
    settings = {"learning_rate": 0.5, "is_legacy_optimizer": False, "jit_compile": False}
    model = load(
        layer("Sequential", "stack", layers=layers),
        [START],
        loss="mse",
        metrics=[[mae]],
        loss_weights=None,
        optimizer_config={"class_name": "Custom>SGD", "config": settings},
    )
    assert model.optimizer.learning_rate == 0.5
    assert model(X).dtype == "float16"
    want = np.abs(np.maximum(X, 0) @ START - Y).mean()
    assert_close(model.evaluate(X, Y, verbose=0, return_dict=True)["mae"], want)


def test_attention_takes_its_values_by_keyword(load):
    shapes = {f"{part}_shape": [None, 37, 4] for part in ("query", "key", "value")}
    options = {"num_heads": 1, "key_dim": 2, "use_bias": False, **shapes}
    layers = [
        start("x", 37, 4),
        layer("MultiHeadAttention", "heads", on("x", value=["x", 0, 0]), **options),
        layer("SpatialDropout1D", "drop", on("heads"), rate=0.5, trainable=True),
        layer("Attention", "again", on("drop") * 2, score_mode="dot"),
    ]
    weights = [0 * START[:, None], START[:, None], START[:, None], START.T[None]]
    even = X.mean(0) @ START @ START.T
    assert_close(load(graph("net", layers), weights)(X[None]), np.tile(even, (1, 37, 1)))


def test_a_recurrent_layer_takes_its_second_input_for_its_state(load):
    options = {"units": 4, "activation": "linear", "use_bias": False}
    layers = [
        start("x", 1, 4),
        layer("Flatten", "state", on("x")),
        layer("SimpleRNN", "rnn", on("x") + on("state"), **options),
    ]
    assert_close(load(graph("net", layers), [X[:4], X[4:8]])(X[:, None]), X @ (X[:4] + X[4:8]))


def test_an_op_layer_without_an_operand_expression_takes_x_and_y():
    config = {"function": "math.subtract", "options": {}}
    entry = {"class_name": "OldOp", "registered_name": "demitasse>OldOp", "module": None}
    assert_close(keras.layers.deserialize(entry | {"config": config})(X, y=2 * X), -X)


def test_operators_between_layers_load_and_are_saved_again(load, tmp_path):
    backwards = [{"class_name": "__ellipsis__"}, {"start": None, "stop": None, "step": -1}]
    layers = [
        start("x", 4),
        op("__operators__.getitem", ["x", 0, 0, {"slice_spec": backwards}]),
        op("nn.bias_add", ["tf.__operators__.getitem", 0, 0, {"bias": [1.0, 2.0, 3.0, 4.0]}]),
        op("math.truediv", ["tf.nn.bias_add", 0, 0, {"y": 2.0, "name": None}]),
        op("math.subtract", ["_CONSTANT_VALUE", -1, 1.0, {"y": ["tf.math.truediv", 0, 0]}]),
        op("concat", on("x", axis=1) + on("tf.math.subtract", axis=1)),
    ]
    model, want = load(graph("net", layers)), np.c_[X, 1 - (X[:, ::-1] + [1, 2, 3, 4]) / 2]
    model.save(tmp_path / "new.keras")
    assert_close([model(X), keras.models.load_model(tmp_path / "new.keras")(X)], [want, want])
    with pytest.raises(ValueError, match=r"applies `tf\.strings\.length`"):
        load(graph("net", [start("x", 2, 2), op("strings.length", on("x")[0])]))
