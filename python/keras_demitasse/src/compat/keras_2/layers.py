"""How Keras 2's layers were built and called, and the members that they had."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

import keras
from keras.src.layers import layer as layer_module
from keras.src.layers.convolutional.base_conv import BaseConv
from keras.src.models.functional import Functional

import demitasse._engine as engine
from keras_demitasse.src import pipelines
from keras_demitasse.src.compat.keras_2 import dialect
from keras_demitasse.src.compat.keras_2.arguments import signed
from keras_demitasse.src.compat.layers import graph_of, mask_of, with_descendants
from keras_demitasse.src.compat.upgrade import locally_connected
from keras_demitasse.src.ops import core

RELIES_ON = {
    "layers.convolutional.base_conv:BaseConv": ["_kernel"],
    "layers.core.dense:Dense": ["_kernel"],
    "layers.core.embedding:Embedding": ["_embeddings"],
    "layers.layer": ["CallSpec"],
    "layers.layer:Layer": ["_allow_non_tensor_positional_args", "_call_signature", "_called"],
    "ops.operation:Operation": ["_get_node_attribute_at_index"],
}

_Method = Callable[..., Any]
_WEIGHT_PARAMETERS = (
    "name",
    "shape",
    "dtype",
    "initializer",
    "regularizer",
    "trainable",
    "constraint",
)


def _outside_the_trace(theirs: _Method) -> _Method:
    """`tf.Variable(tf.random.normal(shape))` in a `build` needs its value at once."""

    @functools.wraps(theirs)
    def build(layer: Any, call_spec: Any) -> None:
        if not layer.built:
            call_spec.arguments_dict |= _first_mask(layer, call_spec)
            with engine.EagerScope(), pipelines.set_aside():
                theirs(layer, call_spec)

    return build


def _with_name_first(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def add_weight(owner: Any, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], str):
            kwargs, args = kwargs | dict(zip(_WEIGHT_PARAMETERS, args, strict=False)), ()
        if isinstance(kwargs.get("shape"), int):
            kwargs["shape"] = (kwargs["shape"],)
        return theirs(owner, *args, **kwargs)

    return add_weight


def _or_add_weight(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def add_variable(layer: Any, *args: Any, **kwargs: Any) -> Any:
        is_old = not args or isinstance(args[0], str)
        return layer.add_weight(*args, **kwargs) if is_old else theirs(layer, *args, **kwargs)

    return add_variable


def _calling_as_in_keras_2(theirs: _Method) -> _Method:
    @signed
    @functools.wraps(theirs)
    def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
        theirs(self, *args, **kwargs)
        if not type(self).call.__module__.startswith("keras."):
            self._allow_non_tensor_positional_args = True
            _default_what_keras_passes(self)
        elif "training" in self._call_signature.parameters:
            self._allow_non_tensor_positional_args = True

    return initialize


def _default_what_keras_passes(layer: Any) -> None:
    """`call(self, x, training)` was given None if its caller gave nothing."""
    signature, call, parameters = layer._call_signature, layer.call, list[inspect.Parameter]()
    for parameter in reversed(signature.parameters.values()):
        if parameter.default is parameter.empty and parameter.name in ("training", "mask"):
            parameter = parameter.replace(default=None)
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
            break
        parameters.insert(0, parameter)
    required = list(signature.parameters.values())[: len(signature.parameters) - len(parameters)]
    if (lenient := signature.replace(parameters=required + parameters)) == signature:
        return

    @functools.wraps(call)
    def with_defaults(*args: Any, **kwargs: Any) -> Any:
        bound = lenient.bind(*args, **kwargs)
        bound.apply_defaults()
        return call(*bound.args, **bound.kwargs)

    vars(layer).update(_call_signature=lenient, call=with_defaults)


def _leaving_positional(theirs: _Method) -> _Method:
    """Keras 3 passes `training` by keyword even if it was given by position."""

    @functools.wraps(theirs)
    def resolve(layer: Any, name: str, call_spec: Any, context: Any, kwargs: Any) -> None:
        by_position = name in call_spec.user_arguments_dict and name not in kwargs
        theirs(layer, name, call_spec, context, {} if by_position else kwargs)
        kwargs |= _first_mask(layer, call_spec)

    return resolve


def _first_mask(layer: Any, call_spec: Any) -> dict[str, Any]:
    """Keras 3 leaves `mask` empty for a layer that takes several tensors, such as a decoder."""
    if (
        len(call_spec.tensor_arguments_dict) < 2
        or "mask" not in call_spec.argument_names
        or "mask" in call_spec.user_arguments_dict
        or type(layer).call.__module__.startswith(("keras.", "keras_hub."))
    ):
        return {}
    masks = keras.tree.map_structure(mask_of, call_spec.first_arg)
    return {"mask": masks} if any(x is not None for x in keras.tree.flatten(masks)) else {}


def _building_by_a_call(theirs: _Method) -> _Method:
    """Keras 3 marks a model without a `build` of its own as built, and makes no weights."""

    @functools.wraps(theirs)
    def build(model: Any, input_shape: Any) -> None:
        is_bare = type(model).build is build and not model._called
        if is_bare and not all(layer.built for layer in model.layers):
            with contextlib.suppress(Exception):  # Keras then warns of what is left unbuilt.
                inputs = keras.tree.map_shape_structure(keras.KerasTensor, input_shape)
                core.compute_output_spec(model.call, inputs)
        theirs(model, input_shape)

    return build


def _with_a_bare_output(theirs: _Method) -> _Method:
    """Keras 3 unpacks `outputs=[y]` for tensors, but not when another model is made of this one."""

    @signed
    @functools.wraps(theirs)
    def initialize(self: Any, inputs: Any, outputs: Any, *args: Any, **kwargs: Any) -> None:
        is_single = isinstance(outputs, list) and len(outputs) == 1
        theirs(self, inputs, outputs[0] if is_single else outputs, *args, **kwargs)

    return initialize


def _settable(theirs: property, name: str) -> property:
    return theirs.setter(lambda layer, value: setattr(layer, name, value))


def _rename(layer: Any, name: Any) -> None:
    vars(layer)["_name"] = name
    if isinstance(name, str):
        layer.name = name


def _at_node(end: str, only_shapes: bool) -> _Method:
    def get(layer: Any, node_index: int) -> Any:
        found = layer._get_node_attribute_at_index(node_index, f"{end}_tensors", end)
        return keras.tree.map_structure(lambda x: x.shape, found) if only_shapes else found

    return get


def _end_of_stack(end: str) -> property:
    def get(model: Any) -> Any:
        return getattr(
            super(keras.Sequential, model) if graph_of(model) is model else graph_of(model), end
        )

    return property(get)


def _is_shape(x: Any) -> bool:
    return type(x) is tuple and bool(x) and all(isinstance(n, (int, type(None))) for n in x)


def _with_shape_methods(theirs: _Method) -> _Method:
    """For `input_shape.as_list()` in a `build`."""

    @functools.wraps(theirs)
    def get_shapes_dict(call_spec: Any) -> dict[str, Any]:
        return {
            name: keras.KerasTensor(x).shape if _is_shape(x) else x
            for name, x in theirs(call_spec).items()
        }

    return get_shapes_dict


def _starting_with_that_shape(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def add(model: Any, layer: Any, *args: Any, **kwargs: Any) -> None:
        if hasattr(layer, "keras_2_batch_shape") and not model.layers and not model.built:
            theirs(model, keras.Input(batch_shape=layer.keras_2_batch_shape), *args, **kwargs)
        theirs(model, layer, *args, **kwargs)

    return add


def _knowing_its_functions(theirs: _Method) -> _Method:
    """Keras 2 copied the code of a `Lambda`, where Keras 3 looks its name up."""

    @functools.wraps(theirs)
    def clone_model(model: Any, *args: Any, **kwargs: Any) -> Any:
        found = [x for x in with_descendants(model) if isinstance(x, keras.layers.Lambda)]
        functions = {getattr(x.function, "__name__", ""): x.function for x in found}
        with keras.saving.custom_object_scope(functions):
            return theirs(model, *args, **kwargs)

    return clone_model


class _Derived:
    """Unlike a property, it lets a layer have an attribute of that name."""

    def __init__(self, derive: _Method) -> None:
        self._derive = derive

    def __get__(self, layer: Any, kind: type) -> Any:
        return self if layer is None else self._derive(layer)


def _shapes_of(end: str) -> _Derived:
    return _Derived(lambda layer: keras.tree.map_structure(lambda x: x.shape, getattr(layer, end)))


def _in_float32(theirs: _Method) -> _Method:
    @functools.wraps(theirs)
    def to_categorical(
        y: Any = None, num_classes: Any = None, dtype: Any = "float32", x: Any = None
    ) -> Any:
        hot = theirs(y if x is None else x, num_classes)
        return hot.astype(dtype) if hasattr(hot, "astype") else keras.ops.cast(hot, dtype)

    return to_categorical


PATCHES: list[tuple[Any, ...]] = [
    (layer_module, "get_shapes_dict", _with_shape_methods),
    (keras.Layer, "_maybe_build", _outside_the_trace),
    (keras.Layer, "__init__", _calling_as_in_keras_2),
    (keras.Layer, "_resolve_and_populate_arg", _leaving_positional),
    (keras.Layer, "add_weight", _with_name_first),
    (keras.Layer, "add_variable", _or_add_weight),
    (keras.Metric, "add_weight", _with_name_first),
    (keras.Model, "build", _building_by_a_call),
    (Functional, "__init__", _with_a_bare_output),
    *((kind, "kernel", _settable, "_kernel") for kind in (keras.layers.Dense, BaseConv)),
    (keras.layers.Embedding, "embeddings", _settable, "_embeddings"),
    (keras.Sequential, "add", _starting_with_that_shape),
    (keras.models, "clone_model", _knowing_its_functions),
    (keras.utils, "to_categorical", _in_float32),
    *dialect.PATCHES,
]
ADDITIONS: list[tuple[Any, str, Any]] = [
    (keras.layers, "CuDNNGRU", keras.layers.GRU),
    (keras.layers, "CuDNNLSTM", keras.layers.LSTM),
    (keras.layers, "LocallyConnected1D", locally_connected.LocallyConnected1D),
    (keras.layers, "LocallyConnected2D", locally_connected.LocallyConnected2D),
    (keras.models, "model_from_config", keras.layers.deserialize),
    (keras.layers.InputLayer, "input", property(lambda layer: layer.output)),
    *((keras.Sequential, end, _end_of_stack(end)) for end in ("input", "output")),
    (keras.Layer, "input_shape", _shapes_of("input")),
    (keras.Layer, "output_shape", _shapes_of("output")),
    (keras.Layer, "submodules", _Derived(lambda layer: tuple(with_descendants(layer)[1:]))),
    *((keras.Layer, f"get_{end}_at", _at_node(end, False)) for end in ("input", "output")),
    *((keras.Layer, f"get_{end}_shape_at", _at_node(end, True)) for end in ("input", "output")),
    (keras.Layer, "_name", property(lambda x: vars(x).get("_name", x.name), _rename)),
]
