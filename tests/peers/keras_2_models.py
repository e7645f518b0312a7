"""Models for tf_keras to save. As a script, it writes their files and results into a directory.

Each case is a function of `tf_keras` and `tf`, so that importing this module needs neither.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

BATCH_SIZE = 4
VECTOR, SEQUENCE, IMAGE, VOLUME = (6,), (5, 4), (6, 5, 4), (4, 5, 4, 2)
SPATIAL_SHAPES = {1: SEQUENCE, 2: IMAGE, 3: VOLUME}
FIRST = {"data_format": "channels_first"}
SEQUENCES = {"return_sequences": True}
ACTIVATIONS = (
    *("elu", "exponential", "gelu", "hard_sigmoid", "leaky_relu", "linear", "log_softmax", "mish"),
    *("relu", "relu6", "selu", "sigmoid", "softmax", "softplus", "softsign", "swish", "tanh"),
)
MERGES = ("Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract")

# The class name, the input shape and the arguments of a model's only layer.
LAYERS = [
    *(("Activation", SEQUENCE, {"activation": name}) for name in ACTIVATIONS),
    ("Dense", VECTOR, {"units": 3, "activation": "hard_sigmoid", "use_bias": False}),
    ("Dense", SEQUENCE, {"units": 3, "kernel_regularizer": "l1_l2", "bias_constraint": "max_norm"}),
    ("Dense", VECTOR, {"units": 3, "activity_regularizer": "l2", "kernel_initializer": "identity"}),
    ("Dense", VECTOR, {"units": 3, "trainable": False, "name": "block/dense", "dtype": "float64"}),
    (
        "EinsumDense",
        SEQUENCE,
        {"equation": "abc,cd->abd", "output_shape": (5, 3), "bias_axes": "d"},
    ),
    ("ActivityRegularization", VECTOR, {"l1": 0.1, "l2": 0.2}),
    *((name, SEQUENCE, {}) for name in ("ELU", "LeakyReLU", "PReLU", "ReLU", "Softmax")),
    *((name, SEQUENCE, {}) for name in ("Flatten", "Identity", "ThresholdedReLU", "Masking")),
    ("ELU", VECTOR, {"alpha": 0.4}),
    ("LeakyReLU", VECTOR, {"alpha": 0.1}),
    ("PReLU", IMAGE, {"shared_axes": [1, 2]}),
    ("ReLU", VECTOR, {"max_value": 0.8, "negative_slope": 0.1, "threshold": 0.2}),
    ("Softmax", IMAGE, {"axis": [1, 2]}),
    ("ThresholdedReLU", VECTOR, {"theta": 0.3}),
    ("Flatten", IMAGE, FIRST),
    ("Permute", IMAGE, {"dims": (3, 1, 2)}),
    ("RepeatVector", VECTOR, {"n": 2}),
    ("Reshape", IMAGE, {"target_shape": (-1, 2)}),
    *((name, VECTOR, {"rate": 0.5}) for name in ("AlphaDropout", "Dropout", "GaussianDropout")),
    ("Dropout", SEQUENCE, {"rate": 0.5, "noise_shape": (None, 1, 4), "seed": 1}),
    ("GaussianNoise", VECTOR, {"stddev": 0.5}),
    ("GaussianNoise", VECTOR, {"stddev": 2.0}),
    ("BatchNormalization", IMAGE, {}),
    ("BatchNormalization", IMAGE, {"axis": 1, "center": False, "trainable": False}),
    ("BatchNormalization", VECTOR, {"scale": False, "epsilon": 0.1, "synchronized": True}),
    ("BatchNormalization", VECTOR, {"renorm": True}),
    ("LayerNormalization", IMAGE, {}),
    ("LayerNormalization", IMAGE, {"axis": [1, 2], "center": False}),
    ("GroupNormalization", IMAGE, {"groups": 2}),
    ("GroupNormalization", IMAGE, {"groups": 3, "axis": 1}),
    ("UnitNormalization", IMAGE, {"axis": [1, 2]}),
    ("Normalization", SEQUENCE, {}),
    ("Normalization", SEQUENCE, {"axis": None}),
    ("Normalization", VECTOR, {"mean": [1.0] * 6, "variance": [4.0] * 6, "invert": True}),
    ("Rescaling", IMAGE, {"scale": 0.5, "offset": -1}),
    *(
        ("Resizing", IMAGE, {"height": 4, "width": 8, "interpolation": x})
        for x in ("bilinear", "nearest", "bicubic")
    ),
    ("Resizing", IMAGE, {"height": 3, "width": 5, "crop_to_aspect_ratio": True}),
    *((name, IMAGE, {"height": 3, "width": 2}) for name in ("CenterCrop", "RandomCrop")),
    ("RandomFlip", IMAGE, {}),
    *(
        (f"Random{name}", IMAGE, {"factor": 0.2})
        for name in ("Brightness", "Contrast", "Height", "Rotation", "Width")
    ),
    *(
        (name, IMAGE, {"height_factor": 0.2, "width_factor": 0.1})
        for name in ("RandomTranslation", "RandomZoom")
    ),
    ("Discretization", VECTOR, {"bin_boundaries": [-0.5, 0.0, 1.0]}),
    *(
        ("UpSampling2D", IMAGE, {"size": (2, 4), "interpolation": x})
        for x in ("bilinear", "bicubic")
    ),
    ("Conv1D", SEQUENCE, {"filters": 2, "kernel_size": 2, "padding": "causal", "dilation_rate": 2}),
    ("Conv2D", IMAGE, {"filters": 4, "kernel_size": 2, "groups": 2}),
    ("Conv2DTranspose", IMAGE, {"filters": 2, "kernel_size": 3, "strides": 2, "output_padding": 1}),
    *(
        (
            "Conv2DTranspose",
            IMAGE,
            {
                "filters": 2,
                "kernel_size": size,
                "strides": 2,
                "output_padding": padding,
                "padding": "same",
            },
        )
        for size, padding in ((3, 0), (3, 1), (2, 1), (4, 1))
    ),
    ("LocallyConnected1D", SEQUENCE, {"filters": 2, "kernel_size": 2, "strides": 2}),
    ("LocallyConnected2D", IMAGE, {"filters": 2, "kernel_size": (3, 2), "activation": "relu"}),
    ("LocallyConnected2D", IMAGE, {"filters": 2, "kernel_size": 2, "strides": (2, 1), **FIRST}),
    ("MultiHeadAttention", SEQUENCE, {"num_heads": 2, "key_dim": 3, "trainable": False}),
    (
        "MultiHeadAttention",
        SEQUENCE,
        {"num_heads": 2, "key_dim": 3, "value_dim": 2, "output_shape": 6},
    ),
    ("MultiHeadAttention", IMAGE, {"num_heads": 1, "key_dim": 3, "attention_axes": (1, 2)}),
    ("Attention", SEQUENCE, {"use_scale": True}),
    ("Attention", SEQUENCE, {"score_mode": "concat", "use_scale": True}),
    ("AdditiveAttention", SEQUENCE, {}),
    *((name, SEQUENCE, {}) for name in MERGES),
    ("Concatenate", SEQUENCE, {"axis": 1}),
    ("Dot", SEQUENCE, {"axes": (2, 2), "normalize": True}),
    ("GRU", SEQUENCE, {"units": 3, "reset_after": False, "recurrent_activation": "hard_sigmoid"}),
    ("LSTM", SEQUENCE, {"units": 3, "recurrent_activation": "hard_sigmoid", "implementation": 1}),
    ("Embedding", VECTOR, {"input_dim": 5, "output_dim": 2, "input_length": 6}),
    ("CategoryEncoding", VECTOR, {"num_tokens": 5, "output_mode": "count"}),
    ("Hashing", VECTOR, {"num_bins": 3}),
    ("IntegerLookup", VECTOR, {"vocabulary": [3, 1]}),
]
for name in ("GRU", "LSTM", "SimpleRNN"):
    for options in ({}, {"go_backwards": True, **SEQUENCES}, {"use_bias": False, "unroll": True}):
        LAYERS.append((name, SEQUENCE, {"units": 3, **options}))
    LAYERS.append((name, SEQUENCE, {"units": 3, "return_state": True, "trainable": False}))
for rank, shape in SPATIAL_SHAPES.items():
    window = {"filters": 3, "kernel_size": 2}
    for options in ({}, {"strides": 2, "padding": "same"}):
        LAYERS += [
            (f"Conv{rank}D{suffix}", shape, window | options) for suffix in ("", "Transpose")
        ]
        LAYERS += [(f"{x}Pooling{rank}D", shape, options) for x in ("Average", "Max")]
        LAYERS.append((f"ConvLSTM{rank}D", (2, *shape), window | options))
        if rank < 3:
            LAYERS.append((f"SeparableConv{rank}D", shape, window | options))
            arguments = {"kernel_size": 2, "depth_multiplier": 2, **options}
            LAYERS.append((f"DepthwiseConv{rank}D", shape, arguments))
    LAYERS += [(f"Global{x}Pooling{rank}D", shape, {}) for x in ("Average", "Max")]
    LAYERS.append((f"GlobalAveragePooling{rank}D", shape, {"keepdims": True, **FIRST}))
    LAYERS += [(f"{x}{rank}D", shape, {}) for x in ("UpSampling", "ZeroPadding")]
    LAYERS.append((f"Cropping{rank}D", shape, {"cropping": 1}))
    LAYERS.append((f"SpatialDropout{rank}D", shape, {"rate": 0.5}))

MODELS = {}


def add_layer_case(index, class_name, shape, arguments):
    def build(keras, tf):
        layer = getattr(keras.layers, class_name)(**arguments)
        takes_integers = class_name in ("CategoryEncoding", "Embedding", "Hashing", "IntegerLookup")
        x, y = (keras.Input(shape, dtype="int32" if takes_integers else None) for _ in range(2))
        if class_name == "MultiHeadAttention":
            return keras.Model([x, y], layer(x, y))
        if class_name in (*MERGES, "AdditiveAttention", "Attention", "Dot"):
            return keras.Model([x, y], layer([x, y]))
        return keras.Model(x, layer(x))

    MODELS[f"{class_name}_{index}"] = build


for index, row in enumerate(LAYERS):
    add_layer_case(index, *row)


def add_model(build):
    MODELS[build.__name__.removeprefix("build_")] = build
    return build


def add_graph_case(name, connect, shape=SEQUENCE, dtype=None):
    def build(keras, tf):
        x = keras.Input(shape, dtype=dtype)
        return keras.Model(x, connect(keras.layers, tf, x))

    MODELS[name] = build


GRAPHS = {
    "bidirectional": lambda L, tf, x: L.Bidirectional(
        L.LSTM(2, recurrent_activation="hard_sigmoid", return_state=True)
    )(x),
    "backward_layer": lambda L, tf, x: L.Bidirectional(
        L.GRU(2, **SEQUENCES), None, backward_layer=L.LSTM(2, go_backwards=True, **SEQUENCES)
    )(x),
    "frozen_wrapper": lambda L, tf, x: L.TimeDistributed(L.BatchNormalization(), trainable=False)(
        x
    ),
    "time_distributed": lambda L, tf, x: L.TimeDistributed(L.Dense(2, "hard_sigmoid"))(x),
    "stacked_cells": lambda L, tf, x: L.RNN(
        [L.LSTMCell(3, recurrent_activation="hard_sigmoid"), L.GRUCell(2)]
    )(x),
    "initial_state": lambda L, tf, x: L.LSTM(2)(
        x, initial_state=L.LSTM(2, return_state=True)(x)[1:]
    ),
    "activation_layer": lambda L, tf, x: L.Dense(2, L.PReLU())(L.Dense(3, L.LeakyReLU(0.1))(x)),
    "activation_functions": lambda L, tf, x: L.Dense(2, tf.nn.softmax)(
        L.Dense(3, tf.nn.leaky_relu)(L.Dense(3, tf.nn.swish)(x))
    ),
    "sync_normalization": lambda L, tf, x: L.experimental.SyncBatchNormalization()(
        L.BatchNormalization()(x)
    ),
    "causal_attention": lambda L, tf, x: L.MultiHeadAttention(2, 2)(
        x, x, use_causal_mask=True, return_attention_scores=True
    ),
    "inference_mode": lambda L, tf, x: L.BatchNormalization()(x, training=False),
    "lambda": lambda L, tf, x: L.Lambda(lambda t, k: np.float32(k) * t[:, -1], arguments={"k": 2})(
        x
    ),
    "arithmetic": lambda L, tf, x: (1 - x / 2) ** 2 * [1.0, 2.0, 3.0, 4.0] + abs(-x) // 0.3,
    "slices": lambda L, tf, x: x[:, ::-1, None][:, :, :, 1:3][:, 0],
    "comparisons": lambda L, tf, x: (
        tf.where(x > 0, x, 2 * x) * tf.cast(tf.equal(tf.argmax(x, 1)[:, None], 2), tf.float32)
    ),
    "dynamic_shape": lambda L, tf, x: L.Dense(2)(
        tf.reshape(x, [tf.shape(x)[0], 2, tf.shape(x)[1] * 2])
    ),
    "split": lambda L, tf, x: tf.concat([tf.stack(tf.split(x, 2, -1)[::-1], 1)], 1),
    "movement": lambda L, tf, x: tf.pad(
        tf.gather(tf.squeeze(tf.transpose(tf.expand_dims(x, 1), [0, 3, 1, 2]), 2), [1, 0], axis=1),
        [[0, 0], [1, 0], [0, 2]],
    ),
    "products": lambda L, tf, x: (
        tf.nn.softmax(tf.matmul(x, tf.math.l2_normalize(x, -1), transpose_b=True)) @ x
    ),
    "reductions": lambda L, tf, x: tf.clip_by_value(
        tf.reduce_mean(x, 1, keepdims=True) + tf.nn.relu6(x), 0, 1
    ),
}
for name, connect in GRAPHS.items():
    add_graph_case(name, connect)


def embed(L, ids):
    return L.Embedding(5, 3, mask_zero=True)(ids)


# Each is followed by a recurrent layer, which reads its mask.
MASKED_GRAPHS = {
    "lstm": lambda L, tf, ids: L.LSTM(3, **SEQUENCES)(embed(L, ids)),
    "bidirectional": lambda L, tf, ids: L.Bidirectional(L.GRU(2, **SEQUENCES))(embed(L, ids)),
    "time_distributed": lambda L, tf, ids: L.TimeDistributed(L.Dense(2))(embed(L, ids)),
    "normalization": lambda L, tf, ids: L.LayerNormalization()(
        L.BatchNormalization()(L.Dropout(0.1)(L.ReLU()(embed(L, ids))))
    ),
    "convolution": lambda L, tf, ids: L.Conv1D(2, 1)(embed(L, ids)),
    "operator": lambda L, tf, ids: embed(L, ids) * 2,
    "attention": lambda L, tf, ids: L.Attention()([embed(L, ids), embed(L, ids)]),
    "multi_head_attention": lambda L, tf, ids: L.MultiHeadAttention(2, 2)(
        embed(L, ids), embed(L, ids)
    ),
    "concatenate_time": lambda L, tf, ids: L.Concatenate(1)(
        [embed(L, ids), embed(L, ids[:, ::-1])]
    ),
    **{
        name: lambda L, tf, ids, name=name: getattr(L, name)()(
            [embed(L, ids), L.Embedding(5, 3, mask_zero=name.startswith("M"))(ids[:, ::-1])]
        )
        for name in MERGES
    },
}
for name, connect in MASKED_GRAPHS.items():

    def connect_reader(L, tf, ids, connect=connect):
        hidden = connect(L, tf, ids)
        return [hidden, L.GRU(2)(hidden), L.GlobalAveragePooling1D()(hidden)]

    add_graph_case(f"masked_{name}", connect_reader, VECTOR, "int32")


@add_model
def build_sequential(keras, tf):
    L = keras.layers
    inner = keras.Sequential([L.Dense(3, input_shape=VECTOR), L.BatchNormalization(), L.Dense(3)])
    return keras.Sequential([inner, keras.Sequential([L.Dense(2)])])


@add_model
def build_deferred_sequential(keras, tf):
    model = keras.Sequential([keras.layers.Dense(3), keras.layers.Dense(2)])
    model.build((None, *VECTOR))
    return model


@add_model
def build_frozen_base(keras, tf):
    L, x = keras.layers, keras.Input(VECTOR)
    base = keras.Model(x, L.Dense(6)(L.BatchNormalization()(L.Dense(6)(L.BatchNormalization()(x)))))
    base.trainable = False
    x = keras.Input(VECTOR)
    return keras.Model(x, L.Dense(2)(base(base(x), training=False)))


@add_model
def build_time_distributed_model(keras, tf):
    L = keras.layers
    encoder = keras.Sequential([L.Embedding(5, 3, mask_zero=True, input_length=4), L.GRU(2)])
    return keras.Sequential([keras.Input(SEQUENCE, dtype="int32"), L.TimeDistributed(encoder)])


@add_model
def build_added_terms(keras, tf):
    x = keras.Input(VECTOR)
    hidden = keras.layers.Dense(3)(x)
    model = keras.Model(x, keras.layers.Dense(2)(hidden))
    model.add_loss(tf.reduce_mean(tf.square(keras.layers.Dense(1)(hidden))))
    model.add_metric(hidden, "hidden_mean")
    return model


@add_model
def build_stateful(keras, tf):
    return keras.Sequential([keras.layers.LSTM(2, stateful=True, batch_input_shape=(4, *SEQUENCE))])


def create_custom_objects(keras):
    """The user's classes and functions, defined on either version of Keras."""

    class ScaledLayer(keras.layers.Layer):
        def __init__(self, inner, initializer="ones", **kwargs):
            super().__init__(**kwargs)
            self.inner, self.initializer = inner, keras.initializers.get(initializer)
            self.mean = keras.metrics.Mean(name="level")

        def build(self, input_shape):
            self.offset = self.add_weight(name="offset", shape=(1,), trainable=False)
            self.scale = self.add_weight(name="scale", shape=(1,), initializer=self.initializer)

        def call(self, x):
            return self.inner(x) * self.scale + self.offset

        def get_config(self):
            initializer = keras.initializers.serialize(self.initializer)
            inner = keras.layers.serialize(self.inner)
            return super().get_config() | {"inner": inner, "initializer": initializer}

        @classmethod
        def from_config(cls, config):
            return cls(keras.layers.deserialize(config.pop("inner")), **config)

    class Block(keras.layers.Layer):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.output_layer = keras.layers.Dense(6)
            self.stack = keras.Sequential([keras.layers.Dense(6), keras.layers.Dense(6)])
            self.branches = [keras.layers.Dense(6), keras.layers.BatchNormalization()]

        def call(self, x):
            return self.output_layer(self.stack(self.branches[1](self.branches[0](x))))

    class Network(keras.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.output_layer, self.dense = keras.layers.Dense(6), keras.layers.Dense(6)
            self.blocks, self.top = [Block(), keras.layers.Dense(6)], keras.layers.Dense(6)

        def call(self, x):
            return self.top(self.output_layer(self.blocks[1](self.blocks[0](self.dense(x)))))

    def cube(x):
        return x * x * x

    return {"ScaledLayer": ScaledLayer, "Block": Block, "Network": Network, "cube": cube}


@add_model
def build_custom_layers(keras, tf):
    custom, L = create_custom_objects(keras), keras.layers
    scaled = custom["ScaledLayer"](L.Dense(6, "hard_sigmoid"), input_shape=VECTOR)
    return keras.Sequential([scaled, L.Dense(6, custom["cube"]), custom["Block"]()])


@add_model
def build_subclassed_inner_model(keras, tf):
    x = keras.Input(VECTOR)
    return keras.Model(x, create_custom_objects(keras)["Network"]()(x))


@add_model
def build_adapted_layers(keras, tf):
    data = np.random.default_rng(0).normal(size=(20, *VECTOR))
    discretization, lookup = (
        keras.layers.Discretization(num_bins=4),
        keras.layers.IntegerLookup(vocabulary=[2, 0]),
    )
    discretization.adapt(data)
    x = keras.Input(VECTOR)
    return keras.Model(x, lookup(discretization(x)))


@add_model
def build_dict_outputs(keras, tf):
    x = keras.Input(VECTOR)
    return keras.Model(x, {"z": keras.layers.Dense(2)(x), "a": [keras.layers.Dense(3)(x), x]})


@add_model
def build_mobile_net_v3(keras, tf):
    options = {"weights": None, "include_top": False, "alpha": 0.35}
    model = keras.applications.MobileNetV3Small((32, 32, 3), **options)
    return keras.Model(model.input, model.get_layer("expanded_conv_2/Add").output)


@add_model
def build_efficient_net(keras, tf):
    model = keras.applications.EfficientNetB0(False, None, input_shape=(32, 32, 3))
    x = keras.Input((32, 32, 3))
    base = keras.Model(model.input, model.get_layer("block2b_add").output)
    return keras.Model(x, base(tf.nn.bias_add(x[:, :, :, ::-1], [1.0, 2.0, 3.0])))


# The arguments of `compile`, for a model whose two outputs are probabilities.
COMPILATIONS = {}
OPTIMIZERS = [
    *((name, {}) for name in ("Adadelta", "Adagrad", "Adam", "Adamax", "Ftrl", "Nadam", "SGD")),
    ("Adam", {"amsgrad": True, "clipnorm": 0.01}),
    ("RMSprop", {"epsilon": 1e-3}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "epsilon": 1e-3}),
    ("SGD", {"momentum": 0.9, "nesterov": True}),
]
for index, (module, name, options) in enumerate(
    [
        *((module, *row) for module in ("legacy", "experimental") for row in OPTIMIZERS),
        ("legacy", "SGD", {"decay": 0.5}),
        ("legacy", "Adagrad", {"initial_accumulator_value": 0.0, "epsilon": 1e-3}),
        *(("", name, {}) for name in ("Adafactor", "AdamW", "Lion")),
        ("", "Adam", {"use_ema": True, "weight_decay": 0.1}),
    ]
):

    def create_arguments(keras, module=module, name=name, options=options):
        namespace = getattr(keras.optimizers, module) if module else keras.optimizers
        return {"optimizer": getattr(namespace, name)(0.05, **options), "loss": "mse"}

    COMPILATIONS[f"{module or 'new'}_{name}_{index}"] = create_arguments

LOSSES = (
    *("binary_crossentropy", "categorical_crossentropy", "categorical_hinge", "cosine_similarity"),
    *("hinge", "huber", "kullback_leibler_divergence", "log_cosh", "MAE", "mape", "msle", "mse"),
    *("poisson", "squared_hinge"),
)
for pair in zip(LOSSES[::2], LOSSES[1::2], strict=True):
    COMPILATIONS[pair[0]] = lambda keras, pair=pair: {
        "loss": list(pair),
        "metrics": [[pair[0]], ["logcosh"]],
    }
COMPILATIONS |= {
    "loss_scale": lambda keras: {
        "optimizer": keras.mixed_precision.LossScaleOptimizer(
            keras.optimizers.Adam(keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5))
        ),
        "loss": {
            "a": keras.losses.Huber(0.1),
            "b": keras.losses.CategoricalCrossentropy(label_smoothing=0.1),
        },
        "loss_weights": {"a": 3.0},
        "metrics": {"a": ["acc", "ce"], "b": keras.metrics.TopKCategoricalAccuracy(2)},
    },
    "metric_objects": lambda keras: {
        "loss": [keras.losses.mean_squared_error, keras.losses.LogCosh(reduction="sum")],
        "loss_weights": [1.0, 0.5],
        "metrics": [
            keras.metrics.AUC(name="auc"),
            keras.metrics.Precision(0.3, name="precision"),
            keras.metrics.binary_accuracy,
            keras.metrics.RootMeanSquaredError(),
        ],
        "weighted_metrics": ["mae"],
    },
    "one_loss": lambda keras: {"loss": {"b": "mse"}, "metrics": [["accuracy"], ["mse", "mae"]]},
}


def randomize_weights(model, generator):
    values = []
    for variable, value in zip(model.weights, model.get_weights(), strict=True):
        is_positive = any(name in variable.name for name in ("variance", "stddev"))
        sample = generator.uniform(0.5 if is_positive else -1, 1, value.shape)
        values.append(
            sample if value.dtype.kind == "f" and "summary" not in variable.name else value
        )
    model.set_weights(values)
    for layer in model.layers:
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()


def save_files(model, directory):
    directory.mkdir()
    (directory / "model.json").write_text(model.to_json())
    for name in ("model.h5", "model.keras"):
        model.save(directory / name)
    for name in ("legacy_weights.h5", "model.weights.h5"):
        model.save_weights(directory / name)


def write_model(keras, tf, build, directory):
    generator, model = np.random.default_rng(0), build(keras, tf)
    randomize_weights(model, generator)
    inputs = [
        generator.normal(size=(BATCH_SIZE, *x.shape[1:])).astype("float32")
        if x.dtype.is_floating
        else generator.integers(0, 5, (BATCH_SIZE, *x.shape[1:]), "int32")
        for x in model.inputs
    ]
    save_files(model, directory)
    outputs = model(
        [tf.constant(x) for x in inputs] if inputs[1:] else tf.constant(inputs[0]), training=False
    )
    return {
        "inputs": inputs if inputs[1:] else inputs[0],
        "outputs": [output.numpy() for output in tf.nest.flatten(outputs)],
        "added_loss": float(sum(model.losses)),
        "trainable_count": len(model.trainable_weights),
    }


def write_training(keras, create_arguments, directory):
    generator, x = np.random.default_rng(0), keras.Input(VECTOR)
    hidden = keras.layers.BatchNormalization(center=False)(keras.layers.Dense(3, "tanh")(x))
    heads = [keras.layers.Dense(3, "sigmoid", name="a"), keras.layers.Dense(3, "softmax", name="b")]
    model = keras.Model(x, [head(hidden) for head in heads])
    randomize_weights(model, generator)
    model.compile(**{"optimizer": "sgd", "run_eagerly": True} | create_arguments(keras))
    x = generator.normal(size=(BATCH_SIZE, *VECTOR)).astype("float32")
    y = list(np.eye(3, dtype="float32")[generator.integers(0, 3, (2, BATCH_SIZE))])
    for _ in range(2):
        model.train_on_batch(x, y)
    save_files(model, directory)
    logs = [model.train_on_batch(x, y, return_dict=True) for _ in range(2)]
    return {"inputs": x, "labels": y, "logs": logs[0], "weights": model.get_weights()}


def write_cases(root, names):
    import tensorflow as tf
    import tf_keras

    for name in names:
        tf_keras.backend.clear_session()
        if name in MODELS:
            expected = write_model(tf_keras, tf, MODELS[name], root / name)
        else:
            expected = write_training(tf_keras, COMPILATIONS[name], root / name)
        (root / name / "expected.pickle").write_bytes(pickle.dumps(expected))


if __name__ == "__main__":
    write_cases(Path(sys.argv[1]), [*MODELS, *COMPILATIONS])
