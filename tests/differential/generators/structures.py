"""`tf.nest`, `tf.TensorShape` and `tf.DType`."""

import collections

import numpy as np

from calls import Call, DType, Tensor
from generators import register
from sampler import ALL_DTYPES

Pair = collections.namedtuple("Pair", ["second", "first"])
_MAPPINGS = (dict, collections.OrderedDict, lambda items: collections.defaultdict(int, items))


def _sample_structure(sampler, depth=2):
    if depth == 0 or sampler.sample_bool(0.25):
        return sampler.choose([None, "text", {1}, np.arange(2), *[sampler.sample_int(0, 99)] * 4])
    children = [_sample_structure(sampler, depth - 1) for _ in range(sampler.sample_int(0, 3))]
    if len(children) == 2 and sampler.sample_bool(0.3):
        return Pair(*children)
    if sampler.sample_bool():
        return sampler.choose([list, tuple])(children)
    keys = sampler.random.permutation(3).tolist()
    return sampler.choose(_MAPPINGS)(zip(keys, children, strict=False))


def _perturb_structure(sampler, structure):
    """An equal structure, or one that differs in a container's type, keys or length."""
    if sampler.sample_bool(0.1):
        return _sample_structure(sampler, 1)
    if isinstance(structure, dict):
        items = [(key, _perturb_structure(sampler, x)) for key, x in structure.items()]
        return sampler.choose(_MAPPINGS)(items[::-1])
    if isinstance(structure, (list, tuple)) and sampler.sample_bool():
        children = [_perturb_structure(sampler, x) for x in structure]
        return sampler.choose([list, tuple])(children)
    return structure


_NEST_CALLS = {
    "is_nested": lambda tf, a, b, **options: tf.nest.is_nested(a),
    "flatten": lambda tf, a, b, **options: [
        str(x) for x in tf.nest.flatten([a, tf.TensorShape([2, 3])])
    ],
    "pack_sequence_as": lambda tf, a, b, **options: tf.nest.pack_sequence_as(a, tf.nest.flatten(b)),
    "assert_same_structure": lambda tf, *args, **options: tf.nest.assert_same_structure(
        *args, **options
    ),
    "map_structure": lambda tf, *args, **options: tf.nest.map_structure(
        lambda *x: repr(x), *args, **options
    ),
}


def _describe_nest_call(tf, name, *args, **options):
    """The representation shows each container's type and order."""
    return repr(_NEST_CALLS[name](tf, *args, **options))


@register(*(f"nest.{name}" for name in _NEST_CALLS))
def generate_nest_call(sampler, name):
    structure = _sample_structure(sampler)
    options = sampler.sample_options(check_types=sampler.sample_bool())
    arguments = name.removeprefix("nest."), structure, _perturb_structure(sampler, structure)
    return Call(*arguments, **options).configure(function=_describe_nest_call, is_traced=False)


# `a` is a shape, `b` a shape or a list, and `n` an integer.
_SHAPE_EXPRESSIONS = (
    *("a.rank", "a.ndims", "len(a)", "a.as_list()", "list(a)", "a.num_elements()", "str(a)"),
    *("a.is_fully_defined()", "a[n]", "a[n:]", "a[:n]", "a[::-1]", "a == b", "a != b"),
    *("a + b", "b + a", "a.concatenate(b)", "a.concatenate(abs(n))", "a.merge_with(b)"),
    *("a.is_compatible_with(b)", "a.assert_is_compatible_with(b)", "a.assert_same_rank(b)"),
    *("a.most_specific_compatible_shape(b)", "a.with_rank(abs(n))", "a.assert_has_rank(abs(n))"),
    *("a.with_rank_at_least(n)", "a.with_rank_at_most(n)", "a.assert_is_fully_defined()"),
    *("[d.value for d in a.dims]", "tf.TensorShape(n)", "tf.TensorShape([n, None])", "f'{a}'"),
    *(
        "tf.TensorShape(tf.constant([2, 3])).as_list()",
        "tf.TensorShape(np.array([2, 3])).as_list()",
    ),
    *("tf.zeros(a)", "tf.constant(a)", "tf.reshape(tf.zeros(a), [-1] + a[1:].as_list())"),
)


def _evaluate_shape_expression(tf, expression, a, b, is_list, n):
    names = {"a": tf.TensorShape(a), "b": b if is_list else tf.TensorShape(b), "n": n}
    return eval(expression, {"tf": tf, "np": np, **names})


@register("TensorShape", weight=5)
def generate_shape_expression(sampler, name):
    sizes = sampler.sample_shape()
    a, b = (
        [sampler.choose([size] * 6 + [None, 1]) for size in shape]
        for shape in (sizes, sampler.choose([sizes, sizes, sampler.sample_shape()]))
    )
    arguments = sampler.choose(_SHAPE_EXPRESSIONS), a, b, sampler.sample_bool()
    call = Call(*arguments, sampler.sample_int(-2, 3))
    return call.configure(function=_evaluate_shape_expression, is_traced=False)


_DTYPE_EXPRESSIONS = (
    *(f"a.{name}" for name in ("name", "size", "base_dtype", "real_dtype", "as_datatype_enum")),
    *(f"a.is_{name}" for name in ("floating", "integer", "unsigned", "complex", "bool", "numeric")),
    *("a.is_quantized", "float(a.min)", "float(a.max)", "np.dtype(a.as_numpy_dtype).name"),
    *("a == b", "a != b", "a == b.name", "a == b.as_numpy_dtype", "a.is_compatible_with(b)"),
    *("tf.as_dtype(a.as_numpy_dtype)", "tf.as_dtype(a.as_datatype_enum)", "x.dtype == a"),
    *("tf.as_dtype(float)", "tf.as_dtype(bool)", "tf.as_dtype(int)", "tf.cast(x, float)"),
    *("tf.cast(x, int)", "tf.cast(x, bool)", "tf.zeros([1], 'float')", "repr(a)"),
)


def _evaluate_dtype_expression(tf, expression, a, b, x):
    return eval(expression, {"tf": tf, "np": np, "a": a, "b": b, "x": x})


@register("DType", weight=3)
def generate_dtype_expression(sampler, name):
    a, b = (DType(sampler.sample_dtype(ALL_DTYPES)) for _ in range(2))
    call = Call(sampler.choose(_DTYPE_EXPRESSIONS), a, b, Tensor(np.array([1, 0], "int32")))
    return call.configure(function=_evaluate_dtype_expression, is_traced=False)
