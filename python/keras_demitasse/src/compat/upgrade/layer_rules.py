"""How the config of each of Keras 2's own layers differs from Keras 3's."""

from typing import Any

import keras

from keras_demitasse.src.compat.upgrade import formulas, lambdas, locally_connected
from keras_demitasse.src.compat.upgrade.origin import Origin

Config = dict[str, Any]

_RANKS = (1, 2, 3)
# Inherited parameters that Keras 3 rejects, each with the value at which it has no effect.
_NEUTRAL_VALUES = {"groups": 1, "time_major": False, "noise_shape": None}
_KERNEL_OPTIONS = ("kernel_initializer", "kernel_regularizer", "kernel_constraint")
# The layers that inherited those, each with the parameters that it never read.
INHERITING_LAYERS = {
    **{f"{kind}Conv{n}D": _KERNEL_OPTIONS for kind in ("Depthwise", "Separable") for n in (1, 2)},
    **{f"ConvLSTM{rank}D": () for rank in _RANKS},
    **{f"SpatialDropout{rank}D": ("trainable",) for rank in _RANKS},
    **{f"Conv{rank}DTranspose": () for rank in _RANKS},
    **dict.fromkeys(("RNN", "SimpleRNN", "GRU", "LSTM"), ()),
}
# These chose an implementation or recorded a shape, and change no result.
_IGNORED_KEYS = {
    "BatchNormalization": ("fused",),
    "Discretization": ("trainable",),
    **dict.fromkeys(("RandomHeight", "RandomWidth"), ("factor", "interpolation", "seed")),
    "Embedding": ("input_length", "sparse"),
    "InputLayer": ("trainable",),
    "MultiHeadAttention": ("key_shape", "query_shape", "softmax_robust_masking", "value_shape"),
    "Softmax": ("robust_masking",),
    **dict.fromkeys(
        ("GRU", "GRUCell", "LSTM", "LSTMCell", "SimpleRNN"), ("enable_caching_device",)
    ),
    **dict.fromkeys(("ConvLSTM2D", "SimpleRNN"), ("implementation", "enable_caching_device")),
    **dict.fromkeys(("IntegerLookup", "StringLookup"), ("has_input_vocabulary",)),
}
_RENAMED_KEYS = {
    "LeakyReLU": {"alpha": "negative_slope"},
    "ThresholdedReLU": {"theta": "threshold"},
}
# The value that applied before a parameter existed, where Keras 3 has another default.
_OLD_DEFAULTS: dict[str, Config] = {
    **{name: {"reset_after": False} for name in ("GRU", "GRUCell")},
    "CuDNNGRU": {"reset_after": True},
    "SyncBatchNormalization": {"synchronized": True},
    # The default of Keras 3 comes from the user's keras.json.
    **{
        name: {"data_format": "channels_last"}
        for name in (
            *("Flatten", "Conv1D", "MaxPooling1D", "AveragePooling1D"),
            *("GlobalMaxPooling1D", "GlobalAveragePooling1D"),
        )
    },
}
# The classes that Keras 2 had too. A name that only Keras 3 has belongs to a layer of the user's.
_UNCHANGED_NAMES = {
    *INHERITING_LAYERS,
    *(f"{x}{rank}D" for x in ("Conv", "Cropping", "UpSampling", "ZeroPadding") for rank in _RANKS),
    *(f"{x}{y}Pooling{n}D" for x in ("", "Global") for y in ("Average", "Max") for n in _RANKS),
    *(f"{kind}Normalization" for kind in ("", "Batch", "Group", "Layer", "Spectral", "Unit")),
    *(f"Random{x}" for x in ("Brightness", "Contrast", "Flip", "Rotation", "Translation", "Zoom")),
    *("Add", "Average", "Concatenate", "Dot", "Maximum", "Minimum", "Multiply", "Subtract"),
    *("Activation", "ELU", "LeakyReLU", "PReLU", "ReLU", "Softmax", "ActivityRegularization"),
    *("AlphaDropout", "Dropout", "GaussianDropout", "GaussianNoise", "Identity", "InputLayer"),
    *("AdditiveAttention", "Attention", "MultiHeadAttention", "Dense", "EinsumDense", "Embedding"),
    *("Bidirectional", "GRUCell", "LSTMCell", "SimpleRNNCell", "StackedRNNCells"),
    *("Flatten", "Layer", "Masking", "Permute", "RepeatVector", "Reshape", "TimeDistributed"),
    *("CategoryEncoding", "Discretization", "HashedCrossing", "Hashing", "IntegerLookup"),
    *("CenterCrop", "Rescaling", "Resizing", "StringLookup", "TextVectorization"),
}
_REPLACEMENTS = {
    "BatchNormalizationV1": keras.layers.BatchNormalization,
    "BatchNormalizationV2": keras.layers.BatchNormalization,
    "CuDNNGRU": keras.layers.GRU,
    "CuDNNLSTM": keras.layers.LSTM,
    "Lambda": lambdas.Keras2Lambda,
    "LocallyConnected1D": locally_connected.LocallyConnected1D,
    "LocallyConnected2D": locally_connected.LocallyConnected2D,
    "RandomCrop": formulas.ResizingRandomCrop,
    "RandomHeight": formulas.RandomSize,
    "RandomWidth": formulas.RandomSize,
    "SyncBatchNormalization": keras.layers.BatchNormalization,
    "ThresholdedReLU": keras.layers.ReLU,
}
# The modes of `Merge`, which Keras 2.2 removed.
_MERGE_MODES = {
    "sum": "Add",
    "mul": "Multiply",
    "ave": "Average",
    "max": "Maximum",
    "concat": "Concatenate",
    "dot": "Dot",
}


def remove_inherited_arguments(layer_class: type, arguments: Config) -> Config:
    names = (base.__name__ for base in layer_class.__mro__)
    name = next((name for name in names if name in INHERITING_LAYERS), None)
    if name is None:
        return arguments
    neutral = (key for key, value in _NEUTRAL_VALUES.items() if arguments.get(key) == value)
    removed = {*INHERITING_LAYERS[name], *neutral}
    return {key: value for key, value in arguments.items() if key not in removed}


def find_layer_class(class_name: str) -> Any:
    if class_name in _UNCHANGED_NAMES:
        return getattr(keras.layers, class_name)
    return _REPLACEMENTS.get(class_name)


def upgrade_layer(class_name: str, config: Config, origin: Origin) -> tuple[Any, Config]:
    """Returns the class that computes what `class_name` did, and its config."""
    if class_name == "Merge":
        class_name, config = _upgrade_merge(config)
    layer_class = find_layer_class(class_name)
    renamed, ignored = _RENAMED_KEYS.get(class_name, {}), _IGNORED_KEYS.get(class_name, ())
    config = {renamed.get(key, key): x for key, x in config.items() if key not in ignored}
    config = _OLD_DEFAULTS.get(class_name, {}) | remove_inherited_arguments(layer_class, config)
    if config.get("time_major"):
        raise ValueError(
            f"Layer '{config.get('name')}' has time_major=True, which Keras 3 does not support."
        )
    if config.get("implementation") == 0:
        config["implementation"] = 1
    if layer_class is keras.layers.BatchNormalization and isinstance(config.get("axis"), list):
        if len(config["axis"]) != 1:
            raise ValueError(
                f"Layer '{config.get('name')}' has axis={config['axis']}, but Keras 3's "
                "BatchNormalization takes one axis."
            )
        config["axis"] = config["axis"][0]
    is_bilinear = class_name == "UpSampling2D" and config.get("interpolation") == "bilinear"
    if is_bilinear and origin.is_multi_backend and origin.backend == "tensorflow":
        layer_class = formulas.AsymmetricUpSampling2D
    if class_name == "GaussianNoise" and config["stddev"] > 1:
        layer_class = formulas.UnboundedGaussianNoise
    if origin.has_masks:
        layer_class = formulas.MERGE_CLASSES.get(class_name, layer_class)
    return layer_class, config


def _upgrade_merge(config: Config) -> tuple[str, Config]:
    mode = config["mode"]
    if not isinstance(mode, str) or mode not in _MERGE_MODES or "layers" in config:
        raise ValueError(
            f"Merge layer '{config['name']}' is supported only in a functional model and with a "
            f"mode in {sorted(_MERGE_MODES)}, got mode={mode!r}."
        )
    options = {
        "concat": {"axis": config.get("concat_axis")},
        "dot": {"axes": config.get("dot_axes")},
    }
    return _MERGE_MODES[mode], {"name": config["name"], **options.get(mode, {})}
