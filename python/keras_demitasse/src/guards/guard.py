"""One guard: a location in Python's state, and the value that a trace read there."""

import collections
import dataclasses
import operator
import os
import types
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

ABSENT: Any = object()
# A larger array is compared by a checksum, and not at every call.
MAX_COMPARED_BYTES = 1 << 20
_SAMPLE_COUNT = 256

# The mappings whose lookups are known to have no side effects.
MAPPINGS = (
    *(dict, types.MappingProxyType, collections.UserDict, collections.ChainMap),
    type(os.environ),
)
CONTAINERS = (list, set, collections.deque, *MAPPINGS)

# Keras's classes for the components of a model, and its plain dtype policy. Set by the patches.
component_classes: tuple[type, ...] = ()
policy_class: type | None = None

_COMPARED_BY_VALUE = (int, str, bytes, range, frozenset, types.MethodType)

# Called with the owner, the key and a default, as `dict.get` and `getattr` are.
Reader = Callable[[Any, Any, Any], Any]


@dataclasses.dataclass(eq=False, slots=True)
class Guard:
    reader: Reader
    owner: Any
    key: Any
    value: Any
    subject: str  # For messages.

    def read_current(self) -> Any:
        return self.reader(self.owner, self.key, ABSENT)

    def holds(self) -> bool:
        return are_same(self.read_current(), self.value)

    def renew(self) -> "Guard":
        """Returns a guard for the current value."""
        return Guard(self.reader, self.owner, self.key, self.read_current(), self.subject)


class ContentsGuard(Guard):
    """Guards the members of a container by identity. Mutable members have their own guards."""

    __slots__ = ()

    def __init__(self, container: Any, subject: str) -> None:
        super().__init__(read_contents, container, None, read_contents(container), subject)

    def renew(self) -> "ContentsGuard":
        return ContentsGuard(self.owner, self.subject)

    def get_cost(self) -> int:
        """Returns the cost of `holds`, in comparisons of one member."""
        return 16 + len(self.value)

    def holds_for_sample(self) -> bool:
        if isinstance(self.owner, list):
            stride = len(self.value) // _SAMPLE_COUNT + 1
            if not are_same(tuple(self.owner[::stride]), self.value[::stride]):
                return False
        return len(self.owner) * (1 + isinstance(self.owner, MAPPINGS)) == len(self.value)


class ArrayGuard(Guard):
    """Guards the elements of a NumPy array, bit for bit."""

    __slots__ = ("_layout", "_objects", "_sample", "_sample_indices", "is_large")

    def __init__(self, array: Any, subject: str) -> None:
        super().__init__(read_contents, array, None, None, subject)
        array = np.asarray(array)
        self._layout = array.shape, array.dtype
        # The bytes of an object array are addresses, which must not be reused.
        self._objects = array.copy() if array.dtype.hasobject else None
        self.is_large = array.nbytes > MAX_COMPARED_BYTES
        self.value = _compute_checksum(array) if self.is_large else bytearray(array.tobytes())
        if self.is_large:
            # An irrational stride reaches every column, and the ends are included.
            fractions = np.append(np.arange(_SAMPLE_COUNT) * 0.6180339887498949 % 1, 1)
            self._sample_indices = (fractions * (array.size - 1)).astype(np.intp)
            self._sample = array.flat[self._sample_indices].tobytes()

    def read_current(self) -> Any:
        return self.value  # A message shows no elements.

    def holds(self) -> bool:
        array = np.asarray(self.owner)
        if (array.shape, array.dtype) != self._layout:
            return False
        if self.is_large:
            return bool(_compute_checksum(array) == self.value)
        # `bytearray` compares with any contiguous buffer by `memcmp`, without a copy.
        return self.value.__eq__(array if array.flags.c_contiguous else array.tobytes()) is True

    def get_cost(self) -> int:
        return 32

    def holds_for_sample(self) -> bool:
        array = np.asarray(self.owner)
        return (array.shape, array.dtype) == self._layout and (
            array.flat[self._sample_indices].tobytes() == self._sample
        )


def _compute_checksum(array: np.ndarray) -> int:
    buffer: Any = array.ravel("K")  # NumPy declares the buffer protocol only from Python 3.12 on.
    return zlib.crc32(buffer)


def get_views(mapping: dict[Any, Any]) -> tuple[Any, Any]:
    """Returns the keys and the values. A subclass's own methods may return copies."""
    base: Any = collections.OrderedDict if isinstance(mapping, collections.OrderedDict) else dict
    return base.keys(mapping), base.values(mapping)


def read_contents(container: Any, key: Any = None, default: Any = None) -> tuple[Any, ...]:
    if isinstance(container, dict):
        keys, values = get_views(container)
        return (*keys, *values)
    if hasattr(type(container), "values"):
        return (*container, *container.values())
    return tuple(container)


def read_cell(cell: types.CellType, key: Any = None, default: Any = None) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return default


def are_same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(are_same, a, b)))
    # By `==`, the two zeros are one value, and a NaN is always new.
    if isinstance(a, np.generic):
        return bool(a.dtype == b.dtype and a.tobytes() == b.tobytes())
    if isinstance(a, (float, complex)):
        return repr(a) == repr(b)
    return (isinstance(a, _COMPARED_BY_VALUE) or type(a) is policy_class) and bool(a == b)


def contains_components(value: Any) -> bool:
    members: Iterable[Any] = value if isinstance(value, (list, tuple)) else (value,)
    return any(issubclass(type(member), component_classes) for member in members)
