"""Operands for the ops whose arguments have to fit each other."""

import functools

from sampler import FLOATS

# One array in eight has NaN or infinities, which spread through a contraction and hide the rest.
MOSTLY_FINITE = ("normal",) * 4 + ("ties",) * 3 + ("special",)
MOSTLY_FLOATS = (*FLOATS, "float32", "float64", "int32")


def prefix_names(module: str, names: str) -> list[str]:
    return [f"{module}.{name}" for name in names.split()]


def perturb_shape(sampler, shape, probability=0.04) -> tuple[int, ...]:
    """`shape`, or rarely one with an axis added, removed, or of another size."""
    shape = list(shape)
    if sampler.sample_bool(probability):
        index = sampler.sample_int(0, len(shape))
        shape[index : index + sampler.sample_int(0, 1)] = sampler.choose([[], [1], [1], [2], [0]])
    return tuple(shape)


def perturb_value(sampler, value, invalid_values, probability=0.03):
    return sampler.choose(invalid_values) if sampler.sample_bool(probability) else value


def sample_operand(sampler, shape, dtype, kinds=MOSTLY_FINITE):
    """A tensor, or less often another kind of array, whose shape is rarely not `shape`."""
    return wrap_operand(sampler, sampler.sample_array(perturb_shape(sampler, shape), dtype, kinds))


def wrap_operand(sampler, array):
    """Python lists lose the dtype and the shape of empty arrays, so only others become one."""
    operand = sampler.wrap_array(array)
    is_lossy = array.size == 0 or array.dtype.name not in ("float32", "int32")
    return array if isinstance(operand, (list, int, float, complex)) and is_lossy else operand


def bind_name(function, name: str, *arguments):
    """`function(name, *arguments, tf, ...)` as the function of a call, under the op's name."""
    bound = functools.partial(function, name, *arguments)
    bound.__name__ = name
    return bound
