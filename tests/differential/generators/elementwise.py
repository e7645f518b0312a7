"""The ops of tf/ops/elementwise.py."""

from calls import Call, DType, Tensor
from generators import register
from sampler import ALL_DTYPES, COMPLEX, FLOATS, INTEGERS, KINDS, REALS

ELEMENTWISE_KINDS = (*KINDS, "extreme")
_INEXACT = (*FLOATS, *FLOATS, *COMPLEX)
_NUMERIC = (*FLOATS, *REALS, *COMPLEX)


def _prefix(module, names):
    return [f"{module}.{name}" for name in names.split()]


_UNARY_DTYPES = {
    **dict.fromkeys(
        _prefix(
            "math",
            "acos acosh asin asinh atan atanh bessel_i0 ceil cos cosh erf erfc erfinv exp expm1 "
            "floor is_finite is_inf is_nan lgamma log log1p log_sigmoid reciprocal "
            "reciprocal_no_nan rsqrt sigmoid sin sinh softplus softsign sqrt tan tanh",
        ),
        _INEXACT,
    ),
    **dict.fromkeys(
        _prefix("math", "abs angle conj imag negative real round sign square"), _NUMERIC
    ),
    **dict.fromkeys(_prefix("nn", "elu relu relu6 selu"), _NUMERIC),
    "math.logical_not": ("bool",),
    "bitwise.invert": INTEGERS,
}
_BINARY_DTYPES = {
    **dict.fromkeys(
        _prefix(
            "math",
            "add divide divide_no_nan floordiv floormod greater greater_equal less less_equal "
            "maximum minimum multiply pow squared_difference subtract",
        ),
        _NUMERIC,
    ),
    **dict.fromkeys(_prefix("math", "atan2 multiply_no_nan xdivy xlogy"), _INEXACT),
    **dict.fromkeys(_prefix("math", "equal not_equal"), ALL_DTYPES),
    **dict.fromkeys(_prefix("math", "logical_and logical_or logical_xor"), ("bool",)),
    **dict.fromkeys(
        _prefix("bitwise", "bitwise_and bitwise_or bitwise_xor left_shift right_shift"), INTEGERS
    ),
    "realdiv": _NUMERIC,
    "dtypes.complex": ("float32", "float64"),
}


# Terms cancel near the roots of these, so their errors are absolute.
_CANCELLING = ("math.erfinv", "math.lgamma", "nn.elu", "nn.selu")


def sample_operands(sampler, dtypes, count=2, kinds=ELEMENTWISE_KINDS) -> list:
    """Operands that nearly always have one dtype, and shapes that broadcast."""
    shape, dtype = sampler.sample_shape(), sampler.sample_dtype(dtypes)
    operands = []
    for _ in range(count):
        is_mismatched = sampler.sample_bool(0.03)
        array = sampler.sample_array(
            sampler.sample_shape() if is_mismatched else sampler.sample_broadcast_shape(shape),
            sampler.choose(dtypes) if sampler.sample_bool(0.03) else dtype,
            kinds,
        )
        operands.append(sampler.wrap_array(array))
    return operands


def _sample_operand(sampler, dtypes):
    return sample_operands(sampler, dtypes, 1)[0]


@register(*_UNARY_DTYPES)
def generate_unary(sampler, name):
    return Call(_sample_operand(sampler, _UNARY_DTYPES[name])).configure(
        is_elementwise=name not in _CANCELLING
    )


@register(*_BINARY_DTYPES, weight=1.5)
def generate_binary(sampler, name):
    return Call(*sample_operands(sampler, _BINARY_DTYPES[name])).configure(is_elementwise=True)


@register("math.add_n")
def generate_add_n(sampler, name):
    shape, dtype = sampler.sample_shape(), sampler.sample_dtype(_NUMERIC)
    shapes = [shape] * sampler.sample_int(0, 4)
    shapes += [sampler.sample_broadcast_shape(shape)] * sampler.sample_bool(0.2)
    return Call([sampler.wrap_array(sampler.sample_array(x, dtype)) for x in shapes])


@register("math.scalar_mul")
def generate_scalar_mul(sampler, name):
    dtype = sampler.sample_dtype(_NUMERIC)
    scalar = sampler.sample_array((1,) * sampler.sample_bool(0.1), dtype)
    return Call(sampler.wrap_array(scalar), sampler.sample_tensor(None, dtype))


@register("clip_by_value", weight=2)
def generate_clip_by_value(sampler, name):
    x = sampler.sample_array(sampler.sample_shape(), sampler.sample_dtype(REALS))
    shapes = [
        sampler.choose([(), (), sampler.sample_broadcast_shape(x.shape), (1, *x.shape)][:size])
        for size in (3, 4)
    ]
    bounds = [sampler.sample_array(shape, x.dtype.name) for shape in shapes]
    return Call(*map(sampler.wrap_array, (x, *bounds)))


@register("cast", "dtypes.saturate_cast", weight=3)
def generate_cast(sampler, name):
    return Call(_sample_operand(sampler, ALL_DTYPES), sample_dtype_argument(sampler))


def sample_dtype_argument(sampler, dtypes=ALL_DTYPES):
    dtype = sampler.choose(dtypes)
    return sampler.choose([DType(dtype), DType(dtype), dtype])


@register("bitcast")
def generate_bitcast(sampler, name):
    x = sampler.sample_tensor(None, sampler.choose(REALS))
    return Call(x, DType(sampler.choose(REALS))).configure(check_gradients=False)


@register("nn.gelu")
def generate_gelu(sampler, name):
    options = sampler.sample_options(approximate=sampler.sample_bool())
    return Call(_sample_operand(sampler, FLOATS), **options)


@register("nn.leaky_relu")
def generate_leaky_relu(sampler, name):
    options = sampler.sample_options(alpha=sampler.choose([0.0, 0.25, 1, 2.0, -0.5]))
    return Call(_sample_operand(sampler, (*FLOATS, *REALS)), **options)


@register("nn.silu")
def generate_silu(sampler, name):
    beta = sampler.choose([1.0, 2, -0.5, Tensor(sampler.sample_array(()))])
    return Call(_sample_operand(sampler, FLOATS), **sampler.sample_options(beta=beta))


@register("nn.softmax", "nn.log_softmax")
def generate_softmax(sampler, name):
    x = sampler.sample_array(sampler.sample_shape(), sampler.sample_dtype(FLOATS))
    return Call(sampler.wrap_array(x), **sampler.sample_options(axis=sampler.sample_axis(x.ndim)))
