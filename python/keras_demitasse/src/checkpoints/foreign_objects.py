"""The state of TensorFlow's own objects, such as lookup tables and `tf.data` iterators."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_demitasse.src import pipelines
from keras_demitasse.src.checkpoints import encoding

VARIABLE_VALUE = "VARIABLE_VALUE"
_PYTHON_STATE = "py_state"
# The one saveable of an object that has `_serialize_to_tensors`.
_ALL_TENSORS = ".TENSORS"


def is_trackable(value: Any) -> bool:
    tf = pipelines.tensorflow()
    return tf is not None and isinstance(value, tf.__internal__.tracking.Trackable)


def get_children(trackable: Any) -> dict[str, Any]:
    """TensorFlow does not track Demitasse's variables and layers among a module's attributes."""
    tf = pipelines.tensorflow()
    children = tf.train.TrackableView.children(trackable)
    if not isinstance(trackable, tf.Module):
        return dict(children)
    return {k: x for k, x in vars(trackable).items() if not k.startswith("_self_")} | children


def has_state(trackable: Any) -> bool:
    return bool(
        pipelines.tensorflow().__internal__.tracking.saveable_objects_from_trackable(trackable)
    )


def export_state(trackable: Any) -> tuple[list[str], dict[str, np.ndarray]]:
    """The names of its attributes, and its tensors by the ends of their keys."""
    tf = pipelines.tensorflow()
    if isinstance(trackable, tf.Variable):
        return [VARIABLE_VALUE], {VARIABLE_VALUE: _to_array(trackable.read_value())}
    if isinstance(trackable, tf.train.experimental.PythonState):
        return [_PYTHON_STATE], {_PYTHON_STATE: _to_array(tf.constant(trackable.serialize()))}
    names: list[str] = []
    arrays: dict[str, np.ndarray] = {}
    for name, saveable in _create_saveables(trackable).items():
        names += [name] if name else [spec.name for spec in saveable.specs]
        arrays |= {spec.name: _to_array(spec.tensor) for spec in saveable.specs}
    return names, arrays


def import_state(trackable: Any, read_tensor: Callable[[str], np.ndarray]) -> None:
    """`read_tensor` takes the end of a key."""
    tf = pipelines.tensorflow()
    with tf.init_scope():
        if isinstance(trackable, tf.Variable):
            trackable.assign(_to_tensor(read_tensor(VARIABLE_VALUE)))
        elif isinstance(trackable, tf.train.experimental.PythonState):
            trackable.deserialize(read_tensor(_PYTHON_STATE).item())
        else:
            for saveable in _create_saveables(trackable).values():
                saveable.restore([_to_tensor(read_tensor(x.name)) for x in saveable.specs], None)


def _create_saveables(trackable: Any) -> dict[str, Any]:
    tracking = pipelines.tensorflow().__internal__.tracking
    compatibility = importlib.import_module("tensorflow.python.checkpoint.saveable_compat")
    saveables = {}
    for name, factory in tracking.saveable_objects_from_trackable(trackable).items():
        if name == _ALL_TENSORS:
            name = compatibility.get_saveable_name(trackable) or ""
        saveables[name] = factory(name=name)
    return saveables


def _to_array(tensor: Any) -> np.ndarray:
    tf = pipelines.tensorflow()
    if tensor.dtype != tf.variant:
        return np.asarray(tensor.numpy(), object if tensor.dtype == tf.string else None)
    # `tensor_content` has the same layout for strings, so the elements are parsed as those.
    proto = tf.make_tensor_proto(0).FromString(tf.io.serialize_tensor(tensor).numpy())
    proto.dtype = tf.string.as_datatype_enum
    strings = tf.io.parse_tensor(proto.SerializeToString(), tf.string)
    return _to_array(strings).view(encoding.VariantArray)


def _to_tensor(array: np.ndarray) -> Any:
    tf = pipelines.tensorflow()
    if not isinstance(array, encoding.VariantArray):
        return tf.constant(array, encoding.get_dtype_name(array))
    proto = type(tf.make_tensor_proto(0))(
        dtype=tf.variant.as_datatype_enum, tensor_shape=tf.TensorShape(array.shape).as_proto()
    )
    for element in array.flat:
        proto.variant_val.add().MergeFromString(element)
    return tf.io.parse_tensor(proto.SerializeToString(), tf.variant)
