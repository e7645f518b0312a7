"""`tf.TensorArray`."""

# An update sets the private attributes of a copy of the array.
# ruff: noqa: SLF001

import copy
from collections.abc import Callable
from typing import Any, NoReturn

import demitasse._engine as engine
from demitasse._engine import Combine, Tensor
from keras_demitasse.src import pipelines, random_streams, tapes
from keras_demitasse.src.convert import Value
from keras_demitasse.src.structure import flatten_whole
from keras_demitasse.tf import dispatch
from keras_demitasse.tf.types import as_dtype
from keras_demitasse.tf.values import integer, integers, tensor
from keras_demitasse.tf.variable_methods import check_shape, convert_exactly, convert_shape


def is_inside_function() -> bool:
    return random_streams.is_in_graph() or engine.is_tracing()


class TensorArray:
    """A list of tensors, or one stacked buffer once an index or a branch depends on traced values.

    As in TensorFlow, an eager array is mutable, and a write inside a function returns a new one.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if args + tuple(kwargs) and pipelines.is_traced():
            return dispatch.call_real("TensorArray", *args, **kwargs)
        return super().__new__(cls)

    def __init__(
        self,
        dtype: Any,
        size: Value = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: Any = None,
        flow: Any = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        self.dtype, self.dynamic_size = as_dtype(dtype), bool(dynamic_size)
        self.element_shape: Any = convert_shape(element_shape)
        self._infers_shape = infer_shape
        self._is_mutable = not is_inside_function()
        self._clears_after_read = self._is_mutable and clear_after_read is not False
        self._cleared_indices: set[int] = set()
        self._elements: list[Tensor | None] = [None] * (0 if size is None else integer(size))
        self._buffer: Tensor | None = None

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise engine.TraceError("A `tf.TensorArray` cannot pass through this compiled loop.")

    def size(self, name: str | None = None) -> Tensor:
        return tensor(len(self._elements))

    def identity(self) -> "TensorArray":
        return self

    def close(self, name: str | None = None) -> None:
        """The elements are released with the array."""

    def mark_used(self) -> None:
        """TensorFlow asks for this when the result of `write` is dropped."""

    def read(self, index: Value, name: str | None = None) -> Tensor:
        if _is_traced(index):
            return self.gather(index)
        index = self._check_index(integer(index), len(self._elements))
        if index in self._cleared_indices and self._elements[index] is None:
            raise ValueError(
                f"TensorArray: element {index} was cleared by an earlier read. Pass "
                "`clear_after_read=False` to read it again."
            )
        element = self._get_element(index)
        if self._clears_after_read and not is_inside_function():
            self._elements[index] = None
            self._cleared_indices.add(index)
        return element if self._is_mutable else tapes.make_alias(element)

    def gather(self, indices: Value, name: str | None = None) -> Tensor:
        if _is_traced(indices):
            return engine.take(self.to_buffer(), self._reject_negative(indices), 0)
        count = len(self._elements)
        return self._stack([self._check_index(i, count) for i in integers(indices)])

    def stack(self, name: str | None = None) -> Tensor:
        if self._buffer is not None:
            return tapes.make_alias(self._buffer)
        return self._stack(list(range(len(self._elements))))

    def concat(self, name: str | None = None) -> Tensor:
        if not self._elements:
            return engine.full(
                [0, *(self.element_shape[1:] if self.has_shape() else ())], 0, self.dtype
            )
        return engine.concatenate([*map(self._get_element, range(len(self._elements)))], 0)

    def write(self, index: Value, value: Value, name: str | None = None) -> "TensorArray":
        result = self._prepare_update()
        result._store(index, result._convert(value))
        return result

    def scatter(self, indices: Value, value: Value, name: str | None = None) -> "TensorArray":
        result, rows = self._prepare_update(), engine.unstack(self._convert(value), 0)
        for index, row in zip(engine.unstack(tensor(indices, "int32"), 0), rows, strict=True):
            result._store(index, row)
        return result

    def unstack(self, value: Value, name: str | None = None) -> "TensorArray":
        value = self._convert(value)
        return self._replace_all(engine.unstack(value, 0), value.shape[1:])

    def split(self, value: Value, lengths: Value, name: str | None = None) -> "TensorArray":
        parts = dispatch.FUNCTIONS["split"](self._convert(value), integers(lengths))
        return self._replace_all(parts, None)

    def has_shape(self) -> bool:
        return self.element_shape is not None and self.element_shape.is_fully_defined()

    def to_buffer(self) -> Tensor:
        shapes = {x.shape for x in self._elements if x is not None}
        if self._buffer is None and (len(shapes) > 1 or not (shapes or self.has_shape())):
            raise engine.TraceError("The elements of a `tf.TensorArray` have no one known shape.")
        return self.stack()

    def with_buffer(self, buffer: Tensor) -> "TensorArray":
        result = self.with_element_shape(buffer.shape[1:])
        result._buffer, result._elements = buffer, [None] * buffer.shape[0]
        return result

    def with_element_shape(self, shape: Any) -> "TensorArray":
        result = self._copy()
        result.element_shape = convert_shape(shape)
        return result

    def map_elements(self, function: Callable[[Tensor], Tensor]) -> "TensorArray":
        result = self._copy()
        result._elements = [x if x is None else function(x) for x in self._elements]
        result._buffer = None if self._buffer is None else function(self._buffer)
        return result

    def _copy(self) -> "TensorArray":
        result = copy.copy(self)
        result._elements, result._cleared_indices = self._elements.copy(), set()
        return result

    def _prepare_update(self) -> "TensorArray":
        return self if self._is_mutable and not is_inside_function() else self._copy()

    def _convert(self, value: Value) -> Tensor:
        return convert_exactly(value, self.dtype, "The TensorArray")

    def _note_shape(self, shape: Any) -> None:
        check_shape(self.element_shape, shape)
        if self._infers_shape:
            self.element_shape = convert_shape(shape)

    def _store(self, index: Value, value: Tensor) -> None:
        self._note_shape(value.shape)
        if _is_traced(index):
            if self.dynamic_size:
                raise engine.TraceError("The size of a `tf.TensorArray` depends on a traced index.")
            if not self.has_shape():
                raise engine.TraceError("A `tf.TensorArray` of several shapes has a traced index.")
            indices = [self._reject_negative(index)]
            self._buffer = engine.scatter(self.to_buffer(), indices, value, Combine.REPLACE, 0)
            return
        index = self._check_index(
            integer(index), None if self.dynamic_size else len(self._elements)
        )
        self._split_buffer()
        self._elements += [None] * (index + 1 - len(self._elements))
        self._elements[index] = value

    def _replace_all(self, elements: list[Tensor], shape: Any) -> "TensorArray":
        if len(elements) > len(self._elements) and not self.dynamic_size:
            raise ValueError(
                f"TensorArray: {len(elements)} elements exceed its size {len(self._elements)}, "
                "and `dynamic_size` is False."
            )
        result = self._prepare_update()
        if shape is not None:
            result._note_shape(shape)
        result._elements, result._buffer = [*elements], None
        return result

    def _split_buffer(self) -> None:
        if self._buffer is not None:
            self._elements, self._buffer = [*engine.unstack(self._buffer, 0)], None

    def _stack(self, indices: list[int]) -> Tensor:
        if indices:
            return engine.stack([*map(self._get_element, indices)], 0)
        return engine.full([0, *(self.element_shape if self.has_shape() else ())], 0, self.dtype)

    def _get_element(self, index: int) -> Tensor:
        if self._buffer is not None:
            return self._buffer[index]
        if (element := self._elements[index]) is not None:
            return element
        if self.has_shape():
            return engine.full(list(self.element_shape), 0, self.dtype)
        written = next((x for x in self._elements if x is not None), None)
        if written is None:
            raise ValueError(
                f"TensorArray: element {index} was not written, and `element_shape` is unknown."
            )
        return engine.zeros_like(written)

    def _reject_negative(self, indices: Tensor) -> Tensor:
        """Maps them out of range, since the engine would count them from the end."""
        return engine.where(indices < 0, len(self._elements), indices)

    @staticmethod
    def _check_index(index: int, size: int | None) -> int:
        if index < 0 or (size is not None and index >= size):
            raise IndexError(f"TensorArray: index {index} is out of range for size {size}.")
        return index


class ArrayPacker:
    """Carries the `TensorArray`s of a nest through traced control flow, as stacked tensors."""

    def __init__(self) -> None:
        self._templates: dict[int, TensorArray] = {}

    def pack(self, nest: Any) -> Any:
        leaves, structure = flatten_whole(nest)
        for index, leaf in enumerate(leaves):
            if isinstance(leaf, TensorArray):
                self._templates[index], leaves[index] = leaf, leaf.to_buffer()
        return structure.unflatten(leaves)

    def unpack(self, nest: Any) -> Any:
        leaves, structure = flatten_whole(nest)
        for index, template in self._templates.items():
            leaves[index] = template.with_buffer(leaves[index])
        return structure.unflatten(leaves)


def _is_traced(index: Value) -> bool:
    return type(index) is Tensor and not index.has_values
