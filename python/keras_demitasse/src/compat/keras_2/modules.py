"""The modules and names that `tf.keras` has, or had, beyond those of Keras 3."""

import functools
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

import keras
import keras._tf_keras.keras as tf_keras
from keras.src.legacy import backend as legacy_backend
from keras.src.losses.losses import LossFunctionWrapper

from keras_demitasse.src.checkpoints import optimizer_state
from keras_demitasse.src.compat.keras_2 import eager_functions

RELIES_ON = {"legacy.backend": ["tf", "get_value"]}


def install(tf: Any, backend_functions: dict[str, Any], set_seed: Callable[[int], None]) -> None:
    _merge(keras, tf_keras)
    vars(legacy_backend).update(backend_functions, tf=tf)
    vars(keras.backend).update(backend_functions)
    _add_old_modules()
    keras.losses.LossFunctionWrapper = LossFunctionWrapper
    keras.utils.set_random_seed = _also_seeding(keras.utils.set_random_seed, set_seed)
    for module in (keras.utils, keras.preprocessing):
        reader = _with_smart_resize(module.image_dataset_from_directory)
        module.image_dataset_from_directory = reader
    keras.config.set_backend = _keep_backend
    eager_functions.install()


def _merge(ours: Any, theirs: Any) -> None:
    for name, value in vars(theirs).items():
        if name.startswith("_") or vars(ours).get(name) is value:
            continue
        if name not in vars(ours):
            setattr(ours, name, value)
        elif isinstance(value, types.ModuleType):
            _merge(getattr(ours, name), value)


def _module(path: str, *sources: Any, **names: Any) -> None:
    module = sys.modules[f"keras.{path}"] = types.ModuleType(f"keras.{path}")
    for source in sources:
        vars(module).update({k: x for k, x in vars(source).items() if not k.startswith("_")})
    vars(module).update(names)
    *parents, name = path.split(".")
    setattr(functools.reduce(getattr, parents, keras), name, module)


def _add_old_modules() -> None:
    precision = keras.mixed_precision
    _module(
        "mixed_precision.experimental",
        precision,
        set_policy=precision.set_global_policy,
        Policy=lambda name, loss_scale="auto": precision.Policy(name),
    )
    _module("optimizers.experimental", keras.optimizers)
    _module("optimizers.legacy", keras.optimizers, **optimizer_state.create_legacy_classes())
    _module("experimental", keras.optimizers.schedules)
    _module("layers.experimental", EinsumDense=keras.layers.EinsumDense)
    _module("layers.experimental.preprocessing", keras.layers)
    _module("callbacks.experimental", BackupAndRestore=keras.callbacks.BackupAndRestore)
    for name in ("np_utils", "vis_utils"):
        _module(f"utils.{name}", keras.utils)


def _also_seeding(theirs: Any, set_seed: Callable[[int], None]) -> Any:
    @functools.wraps(theirs)
    def set_random_seed(seed: int) -> None:
        theirs(seed)
        set_seed(seed)

    return set_random_seed


def _with_smart_resize(theirs: Any) -> Any:
    @functools.wraps(theirs)
    def image_dataset_from_directory(*args: Any, **kwargs: Any) -> Any:
        if "smart_resize" in kwargs:
            kwargs["crop_to_aspect_ratio"] = kwargs.pop("smart_resize")
        return theirs(*args, **kwargs)

    return image_dataset_from_directory


def _keep_backend(backend: str) -> None:
    if backend != "demitasse":
        warnings.warn(f"The script's choice of the {backend} backend is overridden.", stacklevel=2)
