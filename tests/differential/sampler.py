"""Seeded random arguments."""

import zlib

import ml_dtypes
import numpy as np

from calls import Tensor, Variable

FLOATS = ("float32", "float64", "float16", "bfloat16")
SIGNED = ("int32", "int64", "int8", "int16")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
COMPLEX = ("complex64", "complex128")
REALS = FLOATS + INTEGERS
ALL_DTYPES = (*REALS, "bool", *COMPLEX)
INDEX_DTYPES = ("int32", "int64")

# The distributions of `Sampler.sample_array`.
KINDS = ("normal", "ties", "special")
FINITE_KINDS = ("normal", "ties")
_SPECIAL_FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, 2.0, np.nan, np.inf, -np.inf)


class Sampler:
    """The stream of one generated call. `random` is NumPy's generator."""

    def __init__(self, name: str, index: int = 0, seed: int = 0) -> None:
        self.random = np.random.default_rng([zlib.crc32(name.encode()), index, seed])

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def sample_bool(self, probability: float = 0.5) -> bool:
        return bool(self.random.random() < probability)

    def sample_int(self, low: int, high: int) -> int:
        """An integer in [low, high]."""
        return int(self.random.integers(low, high + 1))

    def sample_dtype(self, dtypes=ALL_DTYPES) -> str:
        """The first of `dtypes` is the most frequent."""
        return dtypes[0] if self.sample_bool(0.25) else self.choose(dtypes)

    def sample_shape(self, min_rank=0, max_rank=3, min_size=0, max_size=4) -> tuple[int, ...]:
        """About one size in 20 is 0, if `min_size` allows that."""
        return tuple(
            0
            if min_size == 0 and self.sample_bool(0.05)
            else self.sample_int(max(min_size, 1), max_size)
            for _ in range(self.sample_int(min_rank, max_rank))
        )

    def sample_broadcast_shape(self, shape) -> tuple[int, ...]:
        """A shape that broadcasts to `shape`."""
        if self.sample_bool():
            return tuple(shape)
        suffix = shape[self.sample_int(0, len(shape)) :]
        return tuple(1 if self.sample_bool(0.3) else size for size in suffix)

    def sample_axis(self, rank: int) -> int:
        """An axis of either sign. One in 25 is out of range."""
        if rank == 0 or self.sample_bool(0.04):
            return self.choose([rank, -rank - 1])
        return self.sample_int(-rank, rank - 1)

    def sample_axes(self, rank: int) -> list[int]:
        """Any number of axes, which rarely repeat or are out of range."""
        axes = self.random.permutation(rank)[: self.sample_int(0, rank)].tolist()
        axes = [axis - rank * self.sample_bool() for axis in axes]
        return [*axes, self.sample_axis(rank)] if self.sample_bool(0.05) else axes

    def sample_array(self, shape, dtype="float32", kinds=KINDS) -> np.ndarray:
        """One of `kinds` of array.

        - "normal" has normally distributed floats, or integers up to 20.
        - "ties" has the integers from -2 to 2.
        - "special" mixes in signed zeros, halves, NaN and infinities, or large integers.
        - "extreme" mixes in floats of any exponent.
        """
        kind = self.choose(kinds)
        if dtype == "bool":
            return np.asarray(self.random.random(shape) < 0.5)
        if dtype in COMPLEX:
            array = np.empty(shape, dtype)
            with np.errstate(over="ignore"):
                array.real, array.imag = (self.sample_array(shape, "float64", [kind]) for _ in "ri")
            return array
        if kind == "ties" or dtype in INTEGERS:
            limit = 2 if kind == "ties" else 20
            values = self.random.integers(0 if dtype in UNSIGNED else -limit, limit + 1, shape)
        else:
            values = self.random.normal(size=shape) * 1.5
        array = np.asarray(values).astype(dtype)
        if kind in FINITE_KINDS:
            return array
        replacements = self._sample_edge_values(shape, dtype, kind)
        return np.where(self.random.random(shape) < 0.5, replacements, array).astype(dtype)

    def _sample_edge_values(self, shape, dtype, kind) -> np.ndarray:
        if dtype in INTEGERS:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            values = [0, 1, low, low + 1, high, high - 1, high // 2 + 2, high // 100, low // 3]
        elif kind == "extreme":
            exponent = ml_dtypes.finfo(dtype).maxexp - 3
            exponents = self.random.integers(-exponent, exponent, 8) // self.choose([1, 4, 16])
            values = self.random.choice([-1, 1], 8) * self.random.uniform(1, 2, 8) * 2.0**exponents
        else:
            values = _SPECIAL_FLOATS
        return np.array(values, dtype)[self.random.integers(len(values), size=shape)]

    def sample_tensor(self, shape=None, dtype="float32", kinds=KINDS) -> Tensor:
        shape = self.sample_shape() if shape is None else shape
        return Tensor(self.sample_array(shape, dtype, kinds))

    def wrap_array(self, array):
        """`array` as a tensor, or less often as a variable, a NumPy value or Python values."""
        array = np.asarray(array)
        form = self.choose(["tensor"] * 7 + ["variable", "numpy", "python"])
        if form == "numpy":
            return array[()]
        if form == "python":
            return array.tolist()
        return Variable(array) if form == "variable" else Tensor(array)

    def wrap_ints(self, values):
        """An axis, a shape or the like, as Python values or less often as an array or a tensor."""
        form = self.choose(["python"] * 6 + ["tuple", "numpy", "tensor", "tensor"])
        if form in ("python", "tuple"):
            if np.ndim(values) == 0:
                return values
            return tuple(values) if form == "tuple" else list(values)
        array = np.array(values, self.choose(INDEX_DTYPES))
        return Tensor(array) if form == "tensor" else array[()]

    def sample_options(self, **options) -> dict:
        """A random subset of the keyword arguments."""
        return {name: value for name, value in options.items() if self.sample_bool()}
