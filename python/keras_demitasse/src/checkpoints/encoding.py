"""The bytes and the checksum of one tensor in a checkpoint's data file."""

import io
import math
import struct
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from keras_demitasse.src.checkpoints.table import (
    encode_varint,
    extend_checksum,
    pack_checksum,
    read_exactly,
    read_varint,
)

# By the number in TensorFlow's `DataType` enum.
DTYPE_NAMES = {
    1: "float32",
    2: "float64",
    14: "bfloat16",
    19: "float16",
    8: "complex64",
    18: "complex128",
    24: "float8_e5m2",
    25: "float8_e4m3fn",
    7: "string",
    21: "variant",
    6: "int8",
    5: "int16",
    3: "int32",
    9: "int64",
    29: "int4",
    10: "bool",
    4: "uint8",
    17: "uint16",
    22: "uint32",
    23: "uint64",
    30: "uint4",
    11: "qint8",
    12: "quint8",
    13: "qint32",
    15: "qint16",
    16: "quint16",
}
DTYPE_NUMBERS = {name: number for number, name in DTYPE_NAMES.items()}


class VariantArray(np.ndarray):
    """An object array of serialized `VariantTensorDataProto`s, such as an iterator's state."""


def create_bytes_array(elements: Sequence[bytes], shape: Sequence[int]) -> np.ndarray:
    return np.fromiter(elements, object, len(elements)).reshape(shape)


def get_dtype_name(array: np.ndarray) -> str:
    if isinstance(array, VariantArray):
        return "variant"
    return "string" if array.dtype == object else array.dtype.name


def encode_tensor(array: np.ndarray) -> tuple[Any, int]:
    """A buffer with the stored bytes, and their checksum."""
    if isinstance(array, VariantArray):
        return _encode_variants(list(array.flat))
    if array.dtype == object:
        return _encode_strings(list(array.flat))
    data = array.reshape(-1).view(np.uint8)
    return data, extend_checksum(0, data)


def decode_tensor(data: np.ndarray, dtype: str, shape: Sequence[int]) -> tuple[np.ndarray, int]:
    """The tensor that the bytes in `data` encode, and their checksum."""
    if dtype not in ("string", "variant"):
        numpy_dtype = getattr(ml_dtypes, dtype, dtype.removeprefix("q"))
        return data.view(numpy_dtype).reshape(shape), extend_checksum(0, data)
    stream, count = io.BytesIO(data.data), math.prod(shape)
    array: np.ndarray
    if dtype == "variant":
        elements = [read_exactly(stream, read_varint(stream) + 4)[:-4] for _ in range(count)]
        array = create_bytes_array(elements, shape).view(VariantArray)
    else:
        sizes = [read_varint(stream) for _ in range(count)]
        read_exactly(stream, 4)
        array = create_bytes_array([read_exactly(stream, size) for size in sizes], shape)
    expected_data, checksum = encode_tensor(array)
    if data.data != expected_data:
        raise ValueError("the checksum of its sizes is wrong.")
    return array, checksum


def _encode_strings(elements: list[bytes]) -> tuple[bytes, int]:
    """All sizes come first, then their checksum, and then all contents."""
    sizes = [len(element) for element in elements]
    checksum = extend_checksum(0, struct.pack(f"<{len(sizes)}I", *sizes))
    contents = pack_checksum(checksum) + b"".join(elements)
    return b"".join(map(encode_varint, sizes)) + contents, extend_checksum(checksum, contents)


def _encode_variants(elements: list[bytes]) -> tuple[bytes, int]:
    """Each element has its size, its contents, and the checksum so far."""
    parts, checksum = [], 0
    for element in elements:
        checksum = extend_checksum(checksum, struct.pack("<Q", len(element)) + element)
        parts += [encode_varint(len(element)), element, pack_checksum(checksum)]
        checksum = extend_checksum(checksum, parts[-1])
    return b"".join(parts), checksum
