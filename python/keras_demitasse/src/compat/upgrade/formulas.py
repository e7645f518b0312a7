"""Functions and layers that Keras 3 has under the same name, but with another formula.

They are registered, so that an upgraded model can be saved and loaded again.
"""

import functools
from typing import Any

import keras
from keras import ops

from keras_demitasse.src.compat.names import get_keras_mask

RELIES_ON = {"layers.merging.base_merge:Merge": ["_merge_function"]}

register = keras.saving.register_keras_serializable("demitasse")


@register
def keras_2_hard_sigmoid(x: Any) -> Any:
    """Keras 3's slope is 1/6."""
    return ops.clip(0.2 * ops.convert_to_tensor(x) + 0.5, 0.0, 1.0)


@register
def mean_cosine_proximity(y_true: Any, y_pred: Any) -> Any:
    """Keras 2.0 took the mean over the last axis, where later versions take the sum."""
    return keras.losses.cosine_similarity(y_true, y_pred) / y_pred.shape[-1]


@register
def crossentropy(y_true: Any, y_pred: Any) -> Any:
    """Keras 2 chose the variant of this metric by the shapes, as it did for accuracy."""
    if y_pred.shape[-1] == 1:
        return keras.losses.binary_crossentropy(ops.reshape(y_true, y_pred.shape), y_pred)
    if tuple(y_true.shape) == tuple(y_pred.shape):
        return keras.losses.categorical_crossentropy(y_true, y_pred)
    return keras.losses.sparse_categorical_crossentropy(y_true, y_pred)


@register
class AsymmetricUpSampling2D(keras.layers.UpSampling2D):
    """Bilinear interpolation as in TensorFlow 1: output `i` samples the input at `i / size`."""

    def call(self, inputs: Any) -> Any:
        first_axis = 1 if self.data_format == "channels_last" else 2
        for axis, factor in enumerate(self.size, first_axis):
            shape = list(inputs.shape)
            next_indices = [*range(1, shape[axis]), shape[axis] - 1]
            difference = ops.take(inputs, next_indices, axis) - inputs
            samples = [inputs + difference * (offset / factor) for offset in range(factor)]
            shape[axis] *= factor
            inputs = ops.reshape(ops.stack(samples, axis + 1), shape)
        return inputs


@register
class UnboundedGaussianNoise(keras.layers.GaussianNoise):
    """Keras 3 rejects a `stddev` over 1, although its noise is correct for any."""

    def __init__(self, stddev: float, **kwargs: Any) -> None:
        super().__init__(1.0, **kwargs)
        self.stddev = stddev


@register
class ResizingRandomCrop(keras.layers.RandomCrop):
    """In inference it resizes to the target, where Keras 3's returns its input."""

    def transform_images(self, images: Any, transformation: Any, training: Any = True) -> Any:
        if training:
            return super().transform_images(images, transformation, training)
        return self.backend.ops.image.resize(
            self.backend.ops.cast(images, self.compute_dtype),
            (self.height, self.width),
            crop_to_aspect_ratio=True,
            data_format=self.data_format,
        )


@register
class RandomSize(keras.layers.Identity):
    """`RandomHeight` and `RandomWidth` in inference. A compiled step cannot have a random shape."""

    def call(self, inputs: Any, training: Any = False) -> Any:
        if training:
            raise NotImplementedError(
                f"Layer '{self.name}' resizes images to a random height or width, which is not "
                "supported in training. Replace it with `RandomZoom`."
            )
        return inputs


def intersect_masks(layer: Any, inputs: Any, mask: Any = None) -> Any:
    """Keras 2's merge layers keep a step that no input masks, and Keras 3's one that any keeps."""
    pairs = [(x, m) for x, m in zip(inputs, mask or (), strict=False) if m is not None]
    if not pairs:
        return None
    if not isinstance(layer, keras.layers.Concatenate):
        return functools.reduce(ops.logical_and, [m for _, m in pairs])
    rank = len(inputs[0].shape)
    if layer.axis % rank == rank - 1:
        masks = [m if len(m.shape) < rank else ops.all(m, -1) for _, m in pairs]
        return functools.reduce(ops.logical_and, masks)
    masks = [
        ops.ones_like(x, "bool") if m is None else m for x, m in zip(inputs, mask, strict=True)
    ]
    masks = [m if len(m.shape) < rank else ops.all(m, -1) for m in masks]
    return ops.concatenate(masks, layer.axis % rank)


def remove_masks(inputs: Any) -> list[Any]:
    """Keras 3's `Multiply`, `Maximum` and `Minimum` skip masked values. Keras 2's do not."""
    return [x if get_keras_mask(x) is None else ops.copy(x) for x in inputs]


def _create_merge_class(base: Any) -> type:
    def merge(self: Any, inputs: Any) -> Any:
        return base._merge_function(self, remove_masks(inputs))

    members = {"compute_mask": intersect_masks, "_merge_function": merge, "__module__": __name__}
    return register(type(f"Keras2{base.__name__}", (base,), members))


_MERGE_NAMES = ("Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract")
# By the name of the class that each replaces in a model with masks.
MERGE_CLASSES = {name: _create_merge_class(getattr(keras.layers, name)) for name in _MERGE_NAMES}
