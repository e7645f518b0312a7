"""The deliberate differences from TensorFlow, which docs/differences.md explains.

A predicate takes the `Call`, which is None for a program, and a `Mismatch`.
"""

import re

import numpy as np

import kernel_differences
from calls import Tensor
from comparison import are_close
from outcomes import Raised

_MIXED_DTYPES = (
    r"was expected to be a \w+ tensor but is a|must have the same dtype|does not match (d?type)"
    r"|Tensor conversion requested dtype|Incompatible type conversion requested|Cannot convert"
    r"|Expected tensor .* with dtype|components have incorrect types|with an unsupported type"
    r"|sequence with mixed types"
)
_MISSING_KERNEL = (
    r"Could not find device for node|not in (the )?list of allowed values|No OpKernel was"
    r"|gradient registry has no entry|No gradient defined for operation|data type is not supported"
    r"|No WhereOp available|axis tensor dtypes \w+ is not supported"
)
# Forms with one meaning, most of which earlier releases of TensorFlow or NumPy accepted.
_UNAMBIGUOUS_FORM = (
    r"`shape` argument must be a 1-D|only 0-dimensional arrays|Updates shape must have rank at"
    r"|has no `?len\(\)|has no attribute '(dtype|__index__)'|Only integers, slices"
    r"|If there is only one output|__array__ method not producing"
    r"|out-of-range integer to Tensor|value must represent a scalar|specified for empty output"
)
_ORDERING_OPS = r"sort|top_k|searchsorted|(segment|scatter_nd)_(max|min)"


def _has_message(outcome, pattern) -> bool:
    return isinstance(outcome, Raised) and bool(re.search(pattern, outcome.message, re.DOTALL))


def _is_op(call, pattern) -> bool:
    return bool(re.search(pattern, getattr(call.function, "__name__", call.function)))


def _has_element(call, predicate, kinds="fcV") -> bool:
    return any(predicate(x).any() for x in call.list_arrays() if x.dtype.kind in kinds)


def _has_empty_operand(call) -> bool:
    return any(x.size == 0 for x in call.list_arrays()) or "[]" in repr(call.args)


def _is_promotion(call, mismatch) -> bool:
    """TensorFlow raises for mixed dtypes, or truncates a list or an array to the other's dtype."""
    if _has_message(mismatch.expected, _MIXED_DTYPES):
        return True
    if call is None or not (call.is_elementwise or _is_op(call, "^where$|^tensor_scatter")):
        return False
    operands = call.args[::2] if _is_op(call, "scatter") else call.args[-2:]
    arrays = [np.asarray(getattr(x, "array", x)) for x in operands]
    # Python integers are int32 if they fit.
    dtypes = {
        np.dtype("int32")
        if type(x) in (int, list)
        and array.dtype == "int64"
        and _holds_values(np.dtype("int32"), array)
        else array.dtype
        for x, array in zip(operands, arrays, strict=True)
    }
    pairs = zip(operands, arrays, strict=True)
    host_arrays = [array for x, array in pairs if not isinstance(x, Tensor)]
    return any(not _holds_values(dtype, array) for array in host_arrays for dtype in dtypes)


def _holds_values(dtype, array) -> bool:
    if array.dtype.kind == "c" or dtype.kind not in "biu":
        return dtype.kind == "c" or array.dtype.kind != "c"
    return array.dtype.kind in "biu" and bool((array.astype(dtype) == array).all())


def _is_accepted_call(call, mismatch) -> bool:
    """TensorFlow raises for a call that has one meaning, which Demitasse computes."""
    if kernel_differences.is_accepted_call(call, mismatch):
        return True
    if not isinstance(mismatch.expected, Raised):
        return False
    if _has_message(mismatch.expected, f"{_MISSING_KERNEL}|{_UNAMBIGUOUS_FORM}"):
        return True
    if mismatch.expected.class_name == "Crash":
        return True
    if call is None:
        return False
    if _is_op(call, "boolean_mask") and call.kwargs.get("axis", 0) < 0:
        return True
    if "gradients" in mismatch.path or _has_empty_operand(call):
        return True
    return _is_op(call, "unsorted_segment") and mismatch.actual["result"].array.size == 0


def _has_non_finite_operand(call, mismatch) -> bool:
    """At a NaN operand any gradient passes, and at an infinite one any for a non-finite one."""
    if call is None or mismatch.mask is None:
        return False
    is_finite = np.isfinite(mismatch.expected.array[mismatch.mask])
    if "gradients" not in mismatch.path:
        # In float16, a row of minus infinity is a row of masks, and its softmax is uniform.
        is_softmax = _is_op(call, "softmax$") and mismatch.expected.dtype == "float16"
        return is_softmax and _has_element(call, np.isneginf) and not is_finite.any()
    return _has_element(call, np.isnan) or (_has_element(call, np.isinf) and not is_finite.any())


def _is_unspecified(call, mismatch) -> bool:
    """TensorFlow's documentation leaves the result open, or it depends on the kernel."""
    if kernel_differences.is_unspecified(call, mismatch):
        return True
    if call is None or mismatch.mask is None:
        return False
    if _is_op(call, _ORDERING_OPS) and _has_element(call, np.isnan):
        return True
    if _is_op(call, "scatter_nd_update") and "gradients" in mismatch.path:
        indices = np.asarray(getattr(call.args[1], "array", call.args[1]))
        rows = indices.reshape(-1, indices.shape[-1])
        return len(np.unique(rows, axis=0)) < len(rows)
    dtype = mismatch.expected.array.dtype
    if dtype.kind in "iu" and _is_op(call, "cast$|^constant$|^convert_to_tensor$"):
        # C++ does not define the conversion of a float that is out of an integer's range.
        low, high = np.iinfo(dtype).min - 1.0, np.iinfo(dtype).max + 1.0
        if _is_op(call, "saturate"):
            return _has_element(call, np.isnan)
        values = [x.real.astype(float) for x in call.list_arrays() if x.dtype.kind in "fcV"]
        return any(not ((low < x) & (x < high)).all() for x in values)
    has_complex = any(x.dtype.kind == "c" for x in call.list_arrays())
    return (
        has_complex
        and (call.is_elementwise or _is_op(call, "matmul|reduce_"))
        and (
            _has_element(call, lambda x: ~np.isfinite(x))
            or not np.isfinite(mismatch.expected.array[mismatch.mask]).any()
        )
    )


def _is_tensorflow_fault(call, mismatch) -> bool:
    """TensorFlow's value is mathematically wrong."""
    if call is not None and _is_op(call, "^stack$|^constant$|^convert_to_tensor$"):
        # A list of empty tensors becomes a float32 constant.
        is_empty_list = type(call.args[0]) in (list, tuple) and _has_empty_operand(call)
        if is_empty_list and mismatch.kind in ("dtype", "structure"):
            return True
    if kernel_differences.is_tensorflow_fault(call, mismatch):
        return True
    if call is None or mismatch.mask is None:
        return False
    actual, expected = mismatch.actual.array, mismatch.expected.array
    if _is_op(call, "gelu"):  # Its constants are rounded to float32.
        return actual.dtype == "float64" and are_close(actual, expected, "float32", 1 / 16)
    if _is_op(call, "bessel_i0|erfc?$"):  # It is NaN at infinity.
        return _has_element(call, np.isinf) and np.isnan(expected[mismatch.mask]).all()
    if _is_op(call, "linspace|euclidean_norm|l2_loss"):  # An intermediate integer overflows.
        return _has_element(
            call, lambda x: abs(x.astype(float)) ** 2 * 64 > np.iinfo(x.dtype).max, "iu"
        )
    if _is_op(call, "saturate_cast"):  # The upper bound overflows, so that 1 becomes 0.
        return (actual.itemsize == 8 or actual.dtype.kind in "fV") and any(
            x.dtype.name in ("int64", "uint64") for x in call.list_arrays()
        )
    # The mean of no complex numbers is zero.
    return _is_op(call, "reduce_mean") and actual.dtype.kind == "c" and _has_empty_operand(call)


# `runner.py` applies this one, since it takes a second call of the oracle.
PRECISION = "Precision"
DIFFERENCES = {
    "Promotion": _is_promotion,
    "Accepted calls": _is_accepted_call,
    "Unsupported options": lambda call, mismatch: _has_message(mismatch.actual, "^Demitasse lacks"),
    "Non-finite operands": _has_non_finite_operand,
    "Unspecified results": _is_unspecified,
    "TensorFlow's faults": _is_tensorflow_fault,
    "Graphs": lambda call, mismatch: False,  # `test_docstrings.py` lists its statements.
}


def find_difference(call, mismatch) -> str | None:
    return next((name for name, applies in DIFFERENCES.items() if applies(call, mismatch)), None)
