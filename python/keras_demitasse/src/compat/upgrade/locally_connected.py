"""`LocallyConnected1D` and `LocallyConnected2D`, which Keras 3 has removed."""

import itertools
import math
from typing import Any

import keras
from keras import constraints, initializers, ops, regularizers

from keras_demitasse.src.compat.upgrade.formulas import register

_WEIGHT_OPTIONS = {
    "initializer": initializers,
    "regularizer": regularizers,
    "constraint": constraints,
}


class _LocallyConnected(keras.layers.Layer):
    """A convolution with a separate kernel for each output position."""

    rank: int

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        activation: Any = None,
        use_bias: bool = True,
        implementation: int = 1,
        **kwargs: Any,
    ) -> None:
        if padding != "valid" or implementation != 1:
            raise ValueError(
                f"{type(self).__name__} supports only padding='valid' and implementation=1, "
                f"got padding={padding!r} and implementation={implementation}."
            )
        kwargs = {"kernel_initializer": "glorot_uniform", "bias_initializer": "zeros"} | kwargs
        options = {
            f"{weight}_{option}": module.get(kwargs.pop(f"{weight}_{option}", None))
            for weight in ("kernel", "bias")
            for option, module in _WEIGHT_OPTIONS.items()
        }
        super().__init__(**kwargs)
        self.filters, self.use_bias, self.weight_options = filters, use_bias, options
        self.kernel_size, self.strides = (
            (size,) * self.rank if isinstance(size, int) else tuple(size)
            for size in (kernel_size, strides)
        )
        self.data_format = data_format or keras.config.image_data_format()
        self.activation = keras.activations.get(activation)

    def build(self, input_shape: Any) -> None:
        is_channels_last = self.data_format == "channels_last"
        sizes = input_shape[1:-1] if is_channels_last else input_shape[2:]
        self.output_sizes = tuple(
            (size - window) // stride + 1
            for size, window, stride in zip(sizes, self.kernel_size, self.strides, strict=True)
        )
        patch_size = math.prod(self.kernel_size) * input_shape[-1 if is_channels_last else 1]
        kernel_shape = (math.prod(self.output_sizes), patch_size, self.filters)
        self.kernel = self._create_weight("kernel", kernel_shape)
        if self.use_bias:
            self.bias = self._create_weight("bias", (*self.output_sizes, self.filters))

    def _create_weight(self, name: str, shape: tuple[int, ...]) -> Any:
        options = {option: self.weight_options[f"{name}_{option}"] for option in _WEIGHT_OPTIONS}
        return self.add_weight(shape=shape, name=name, **options)

    def call(self, inputs: Any) -> Any:
        is_channels_last = self.data_format == "channels_last"
        inputs = inputs if is_channels_last else ops.moveaxis(inputs, 1, -1)
        shifted_inputs = []
        for offsets in itertools.product(*map(range, self.kernel_size)):
            slices = (
                slice(offset, offset + (size - 1) * stride + 1, stride)
                for offset, size, stride in zip(
                    offsets, self.output_sizes, self.strides, strict=True
                )
            )
            shifted_inputs.append(inputs[(slice(None), *slices)])
        patches = ops.stack(shifted_inputs, -2 if is_channels_last else -1)
        patches = ops.reshape(patches, (-1, *self.kernel.shape[:2]))
        outputs = ops.einsum("bpi,pio->bpo", patches, self.kernel)
        outputs = ops.reshape(outputs, (-1, *self.output_sizes, self.filters))
        outputs = outputs if is_channels_last else ops.moveaxis(outputs, -1, 1)
        if self.use_bias:  # Keras 2 reshapes the bias for channels_first, without transposing it.
            outputs = outputs + ops.reshape(self.bias, outputs.shape[1:])
        return self.activation(outputs)

    def get_config(self) -> dict[str, Any]:
        names = ("filters", "kernel_size", "strides", "data_format", "use_bias")
        return {
            **super().get_config(),
            **{name: getattr(self, name) for name in names},
            **keras.saving.serialize_keras_object(dict(self.weight_options)),
            "activation": keras.activations.serialize(self.activation),
        }


@register
class LocallyConnected1D(_LocallyConnected):
    rank = 1


@register
class LocallyConnected2D(_LocallyConnected):
    rank = 2
