"""Python's operators and indexing on tensors and variables."""

import operator

import numpy as np

from calls import Call, Tensor, Variable
from generators import register
from generators.elementwise import ELEMENTWISE_KINDS, sample_operands
from sampler import ALL_DTYPES, COMPLEX, FLOATS, INDEX_DTYPES, INTEGERS, REALS

_NUMERIC = (*FLOATS, *REALS, *COMPLEX)
_BINARY_DTYPES = {
    **dict.fromkeys("add sub mul truediv floordiv mod pow lt le gt ge".split(), _NUMERIC),
    **dict.fromkeys(("eq", "ne"), ALL_DTYPES),
    **dict.fromkeys(("and_", "or_", "xor"), ("bool", *INTEGERS)),
}
_UNARY_DTYPES = {"neg": _NUMERIC, "abs": _NUMERIC, "invert": ("bool", *INTEGERS)}


def _make_call(name, *operands):
    function = getattr(operator, name.removeprefix("operator."))

    def apply_operator(tf, *operands):
        return function(*operands)

    apply_operator.__name__ = name
    return Call(*operands).configure(function=apply_operator)


def _wrap_tensor(sampler, array):
    return (Variable if sampler.sample_bool(0.2) else Tensor)(array)


@register(*(f"operator.{name}" for name in _BINARY_DTYPES), weight=1.5)
def generate_binary_operator(sampler, name):
    while True:
        operands = sample_operands(sampler, _BINARY_DTYPES[name.removeprefix("operator.")])
        if any(isinstance(x, Tensor) for x in operands):
            return _make_call(name, *operands).configure(is_elementwise=True)


@register(*(f"operator.{name}" for name in _UNARY_DTYPES))
def generate_unary_operator(sampler, name):
    dtype = sampler.sample_dtype(_UNARY_DTYPES[name.removeprefix("operator.")])
    array = sampler.sample_array(sampler.sample_shape(), dtype, ELEMENTWISE_KINDS)
    return _make_call(name, _wrap_tensor(sampler, array)).configure(is_elementwise=True)


@register("operator.matmul")
def generate_matmul_operator(sampler, name):
    rows, depth, columns = sampler.sample_shape(3, 3)
    batch, dtype = sampler.sample_shape(0, 2), sampler.sample_dtype(_NUMERIC)
    left = sampler.sample_array((*batch, rows, depth), dtype)
    right = sampler.sample_array((*sampler.sample_broadcast_shape(batch), depth, columns), dtype)
    if sampler.sample_bool():
        return _make_call(name, _wrap_tensor(sampler, left), sampler.wrap_array(right))
    return _make_call(name, sampler.wrap_array(left), _wrap_tensor(sampler, right))


def _sample_index(sampler, size):
    index = sampler.sample_int(-size - 1, size) if sampler.sample_bool(0.2) or not size else None
    index = sampler.sample_int(-size, size - 1) if index is None else index
    array = np.array(index, sampler.choose(INDEX_DTYPES))
    return sampler.choose([index] * 4 + [array[()], Tensor(array)])


def _sample_key_entry(sampler, size):
    if sampler.sample_bool(0.4):
        return _sample_index(sampler, size)
    start, stop = (
        _sample_index(sampler, size + 1) if sampler.sample_bool() else None for _ in "ab"
    )
    return slice(start, stop, sampler.choose([None] * 12 + [1, 2, 2, 3, -1, -1, -1, -2, 0]))


@register("operator.getitem", weight=5)
def generate_getitem(sampler, name):
    x = sampler.sample_array(sampler.sample_shape(0, 4), sampler.sample_dtype())
    if sampler.sample_bool(0.15):
        mask = sampler.sample_array(x.shape[: sampler.sample_int(0, x.ndim)], "bool")
        return _make_call(name, _wrap_tensor(sampler, x), sampler.choose([Tensor(mask), mask]))
    sizes = [*x.shape, *[1] * sampler.sample_bool(0.05)]
    entries = [_sample_key_entry(sampler, size) for size in sizes]
    start = sampler.sample_int(0, len(entries))
    if sampler.sample_bool():
        entries[start : sampler.sample_int(start, len(entries))] = [...]
    else:
        del entries[start + 1 :]
    for _ in range(sampler.choose([0, 0, 1, 2])):
        entries.insert(sampler.sample_int(0, len(entries)), None)
    key = sampler.choose([tuple, tuple, list])(entries)
    key = key[0] if len(key) == 1 and sampler.sample_bool() else key
    return _make_call(name, _wrap_tensor(sampler, x), key)


_CONVERSIONS = {
    "bool": bool,
    "int": int,
    "float": float,
    "index": operator.index,
    "len": len,
    "list": list,
    "numpy": lambda x: x.numpy(),
    "asarray": np.asarray,
}


@register(*(f"convert.{name}" for name in _CONVERSIONS), weight=0.5)
def generate_conversion(sampler, name):
    shape = sampler.choose([(), (), sampler.sample_shape(max_size=2)])
    x = sampler.sample_tensor(shape, sampler.sample_dtype((*REALS, "bool")))
    return Call(name.removeprefix("convert."), x).configure(function=_convert, is_traced=False)


def _convert(tf, name, x):
    return _CONVERSIONS[name](x)
