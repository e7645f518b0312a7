"""What the ops need of Keras. They load in the middle of `import keras`, before any public name."""

from keras.src import tree
from keras.src.backend.common.autocast_scope import AutocastScope
from keras.src.backend.common.backend_utils import vectorize_impl
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask
from keras.src.backend.common.name_scope import name_scope
from keras.src.backend.common.stateless_scope import StatelessScope, get_stateless_scope
from keras.src.backend.common.symbolic_scope import SymbolicScope
from keras.src.backend.common.variables import Variable as KerasVariable
from keras.src.backend.common.variables import standardize_dtype
from keras.src.backend.config import epsilon, floatx, standardize_data_format, x64_mode
from keras.src.random.seed_generator import SeedGenerator, draw_seed, make_default_seed

__all__ = [
    "AutocastScope",
    "KerasTensor",
    "KerasVariable",
    "SeedGenerator",
    "StatelessScope",
    "SymbolicScope",
    "draw_seed",
    "epsilon",
    "floatx",
    "get_keras_mask",
    "get_stateless_scope",
    "make_default_seed",
    "name_scope",
    "set_keras_mask",
    "standardize_data_format",
    "standardize_dtype",
    "tree",
    "vectorize_impl",
    "x64_mode",
]

# Keras calls these of a backend's `distribution_lib`.
RELIES_ON = {"distribution.distribution_lib": ["_to_backend_layout", "_to_backend_mesh"]}


# These parts of Keras use TensorFlow on purpose. Others only call a function of the user's.
TENSORFLOW_USERS = tuple(
    f"keras.src.{part}."
    for part in ("backend", "callbacks", "layers.preprocessing", "trainers.data_adapters", "utils")
)
