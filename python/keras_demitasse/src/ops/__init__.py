"""Keras's backend functions, as mappings of their arguments onto the engine's ops."""

from keras_demitasse.src.ops import core, image, linalg, math, nn, numpy
from keras_demitasse.src.ops.core import (
    associative_scan,
    cast,
    cond,
    convert_to_numpy,
    convert_to_tensor,
    custom_gradient,
    fori_loop,
    grad,
    is_tensor,
    map,
    remat,
    scan,
    scatter,
    scatter_update,
    shape,
    slice,
    slice_update,
    stop_gradient,
    switch,
    unstack,
    vectorized_map,
    while_loop,
)
