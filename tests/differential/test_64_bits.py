"""Layers, losses and `keras.ops` keep all the bits of float64 and int64 values."""

import numpy as np
import pytest

SEQUENCE, IMAGE = (2, 5, 4), (2, 6, 6, 4)
# Each layer's class, arguments, input shape and number of inputs.
LAYERS = [
    ("Dense", (3, "silu"), SEQUENCE, 1),
    ("Dense", (3, "softmax"), SEQUENCE, 1),
    ("EinsumDense", ("abc,cd->abd", (5, 3), "selu", "d"), SEQUENCE, 1),
    ("Conv1D", (3, 2), SEQUENCE, 1),
    ("Conv2D", (3, 3), IMAGE, 1),
    ("Conv2DTranspose", (3, 3), IMAGE, 1),
    ("SeparableConv2D", (3, 3), IMAGE, 1),
    ("AveragePooling2D", (2,), IMAGE, 1),
    ("MaxPooling2D", (2,), IMAGE, 1),
    ("GlobalAveragePooling1D", (), SEQUENCE, 1),
    ("UpSampling2D", (), IMAGE, 1),
    ("ZeroPadding2D", (), IMAGE, 1),
    ("BatchNormalization", (), IMAGE, 1),
    ("LayerNormalization", (), SEQUENCE, 1),
    ("GroupNormalization", (2,), IMAGE, 1),
    ("RMSNormalization", (), SEQUENCE, 1),
    ("UnitNormalization", (), SEQUENCE, 1),
    ("Normalization", (-1, 0.25, 4.0), SEQUENCE, 1),
    ("Rescaling", (0.25, 0.5), IMAGE, 1),
    ("PReLU", (), SEQUENCE, 1),
    ("Softmax", (), SEQUENCE, 1),
    ("SimpleRNN", (3,), SEQUENCE, 1),
    ("GRU", (3,), SEQUENCE, 1),
    ("LSTM", (3,), SEQUENCE, 1),
    ("MultiHeadAttention", (2, 4), SEQUENCE, 2),
    ("Attention", (), SEQUENCE, 2),
    ("AdditiveAttention", (), SEQUENCE, 2),
    ("Concatenate", (), SEQUENCE, 2),
    ("Average", (), SEQUENCE, 3),
    ("Multiply", (), SEQUENCE, 3),
    ("Maximum", (), SEQUENCE, 2),
    ("Dot", (2, True), SEQUENCE, 2),
]


def run_layer(tf, name, arguments, shape, input_count):
    """The output for arrays, and the gradients of the weights."""
    random = np.random.default_rng(0)
    layer = getattr(tf.keras.layers, name)(*arguments, dtype="float64")
    inputs = [random.normal(size=shape) for _ in range(input_count)]
    inputs = inputs if input_count == 1 or name == "MultiHeadAttention" else [inputs]
    layer(*inputs)
    for weight in layer.trainable_weights:
        weight.assign(random.normal(size=tuple(weight.shape)) / 2)
    with tf.GradientTape() as tape:
        output = layer(*inputs, **({"training": True} if name == "BatchNormalization" else {}))
        loss = tf.reduce_sum(output * random.normal(size=tuple(output.shape)))
    return output, tape.gradient(loss, layer.trainable_weights) if layer.trainable_weights else []


@pytest.mark.parametrize("case", LAYERS, ids=[case[0] for case in LAYERS])
def test_float64_layer_matches_tensorflow(runner, is_full, case):
    if not is_full and case not in LAYERS[::8]:
        pytest.skip("needs --size full")
    runner.check(run_layer, *case, tolerance=16)


def train_model(tf, source, is_functional):
    keras, random = tf.keras, np.random.default_rng(0)
    x, y = random.normal(size=(8, 3)), random.normal(size=(8, 1))
    dense = keras.layers.Dense(1, dtype="float64", kernel_initializer="ones")
    if is_functional:
        inputs = keras.Input((3,), dtype="float64")
        model = keras.Model(inputs, dense(inputs))
    else:

        class Subclass(keras.Model):
            def call(self, x):
                return self.dense(x)

        model = Subclass(dtype="float64")
        model.dense = dense
    loss = keras.losses.MeanSquaredError(dtype="float64")
    model.compile(keras.optimizers.SGD(0.125), loss)
    if source == "batch":
        model.train_on_batch(x, y)
    elif source == "dataset":
        model.fit(tf.data.Dataset.from_tensor_slices((x, y)).batch(4), shuffle=False, verbose=0)
    else:
        model.fit(x, y, batch_size=4, shuffle=False, verbose=0)
    return model.get_weights(), model(x), model.predict_on_batch(x)


@pytest.mark.parametrize("is_functional", [False, True])
@pytest.mark.parametrize("source", ["arrays", "batch", "dataset"])
def test_float64_model_trains_as_on_tensorflow(runner, is_full, source, is_functional):
    if not is_full and (source, is_functional) != ("dataset", True):
        pytest.skip("needs --size full")
    runner.check(train_model, source, is_functional)


def hash_ids(tf):
    class Hash(tf.keras.Model):
        def call(self, ids):
            return ids * 2654435761 % 1000003

    ids = np.array([[7], [2**20]])
    return Hash()(ids), Hash().predict(ids, verbose=0)


def test_int64_data_reaches_a_model_as_int64(runner):
    runner.check(hash_ids)


# `x` and `y` are float64 tensors, `i` is an int64 tensor and `a` a float64 array.
KERAS_OPS = [
    *("add(x, a)", "multiply(a, x)", "subtract(x, 0.1)", "divide(x, y)", "maximum(x, y)"),
    *("matmul(x, a)", "einsum('ij,jk->ik', a, x)", "tensordot(x, y, 1)", "dot(x, y)"),
    *("concatenate([x, a])", "stack([i, i])", "where(x > 0, x, a)", "clip(x, a, 9.0)"),
    *("add(i, 1)", "multiply(i, i)", "mod(i, 7)", "floor_divide(i, 3)", "sum(i)", "cumsum(i, 0)"),
    *("average(x, 0, y)", "cross(x, y)", "outer(x[0], y[0])", "var(x)", "logsumexp(x)"),
    *("take(i, [0], 0)", "linspace(x[0], y[0], 4)", "norm(x)", "softmax(x)", "logaddexp(x, y)"),
]


def run_keras_op(tf, expression):
    random = np.random.default_rng(0)
    x, y, a = random.normal(size=(3, 3, 3))
    i = random.integers(2**40, 2**41, (3, 3))
    names = {"x": tf.constant(x), "y": tf.constant(y), "i": tf.constant(i), "a": a}
    return eval(f"ops.{expression}", {"ops": tf.keras.ops, **names})


def test_keras_ops_keep_64_bits(runner):
    runner.check_batch(run_keras_op, [(expression,) for expression in KERAS_OPS])
