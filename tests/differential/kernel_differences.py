"""Which calls of the nn, linalg, image and signal ops fall under the rows of `differences.py`."""

import re

import numpy as np

from calls import execute_call
from outcomes import Raised

# Options that TensorFlow has no kernel for on the CPU, and other spellings of valid arguments.
_ACCEPTED_CALL = (
    r"CPU implementation|Gradients for grouped|Number of channels in filter|only supports equal"
    r"|`strides > 1` not supported|`strides` > `window_shape` not supported|channel count must be"
    r"|Explicit padding is not supported|Expected string for argument 'padding'|not yet supported"
    r"|Expected list for '(strides|dilations)'|strides field must specify 4"
    r"|Length for attr '(strides|dilations)'|only supports NHWC|only supported for NHWC"
    r"|num_(lower|upper) must be negative or less|Input tensor must be at least 2D"
    r"|Requires start <= limit when delta > 0: 0/-|has no attribute 'get_shape'|RFFT requires tf"
    r"|Input dimension . must have length of at least|convert a value \(None\)"
    r"|'numpy.int32' object is not iterable"
    r"|y should be a 1D vector|Shape \(\) must have rank 1$|Received: padding=\["
)
# These combine many elements, in an order that depends on the kernel.
_COMBINING_OPS = (
    r"conv(?!ert)|pool|fft|stft|mfcc|resize|sobel|hsv|_hue|saturation|batch_norm|cross_?entropy"
    r"|tensordot|response_norm|svd|qr|eig|cholesky|solve|lstsq|inv$|det$"
)


def _is_op(call, pattern) -> bool:
    return bool(call and re.search(pattern, getattr(call.function, "__name__", call.function)))


def _get_input(call) -> np.ndarray:
    return np.asarray(getattr(call.args[0], "array", call.args[0]))


def _has_non_finite_operand(call) -> bool:
    return not all(np.isfinite(x).all() for x in call.list_arrays())


def _has_empty_result(call) -> bool:
    from demitasse import tf

    return execute_call(tf, call)["result"].size == 0


def is_accepted_call(call, mismatch) -> bool:
    expected = mismatch.expected
    if isinstance(expected, Raised):
        # TensorFlow checks this only in eager mode, which is how the oracle runs.
        is_unchecked = _is_op(call, "adjust_hue") and call.is_traced and "delta" in expected.message
        # Its implicit output omits an ellipsis that two operands have.
        is_implicit = _is_op(call, "einsum") and "->" not in call.args[0]
        if is_implicit and "no ellipsis" in expected.message:
            return True
        # The 3-D kernel lacks groups, as the 2-D one does ("Gradients for grouped").
        if _is_op(call, "conv(3d)?_transpose") and "same number of channels" in expected.message:
            return True
        # With dilations, this is its error for a scalar `strides`.
        if _is_op(call, "depthwise|separable") and type(call.kwargs.get("strides")) is int:
            is_unchecked = expected.message == "'int' object is not iterable"
        return is_unchecked or bool(re.search(_ACCEPTED_CALL, expected.message))
    # TensorFlow has no gradient for `hsv_to_rgb`, for a bicubic resize of 16-bit floats, or for
    # the statistics of its fused batch normalization.
    is_missing = expected is None and "gradients" in mismatch.path
    return is_missing and _is_op(call, r"hsv_to_rgb|resize|backend\.batch_normalization")


def is_unspecified(call, mismatch) -> bool:
    if _is_op(call, "convert_image_dtype") and mismatch.mask is not None:
        # As in `tf.cast`, for a float that is out of the integer's range once it is scaled.
        x = _get_input(call)
        if x.dtype.kind in "fV" and mismatch.expected.array.dtype.kind in "iu":
            is_in_range = (x >= 0) & (x < 1)
            is_undefined = np.isnan(x) if call.kwargs.get("saturate") else ~is_in_range
            return np.all(is_undefined | ~mismatch.mask)
    if _is_op(call, r"backend\.sqrt") and mismatch.mask is not None:
        # The sign of `maximum(-0.0, 0.0)`, and thus of the infinite gradient of its root.
        x = _get_input(call)[mismatch.mask]
        return "gradients" in mismatch.path and (np.signbit(x) & (x == 0)).all()
    if _is_op(call, "adjust_gamma") and mismatch.mask is not None:
        x = _get_input(call)  # The power of a negative pixel is NaN, which has no integer value.
        if x.dtype.kind == "i":
            return np.all((x < 0) | ~mismatch.mask)
        return mismatch.path == "['gradients'][0]" and np.all(np.isinf(x) | ~mismatch.mask)
    if not _is_op(call, _COMBINING_OPS):
        return False
    if mismatch.mask is None:
        # A factorization may raise for a matrix that is not finite, where Demitasse gives NaN.
        is_error = isinstance(mismatch.expected, Raised) and _is_op(call, "eig|inv|solve|lstsq")
        return is_error and _has_non_finite_operand(call)
    if _has_non_finite_operand(call):
        # Which elements a NaN or an infinity reaches. Where both results are finite, they agree.
        is_finite = np.isfinite(mismatch.actual.array) & np.isfinite(mismatch.expected.array)
        if "gradients" in mismatch.path or not is_finite[mismatch.mask].any():
            return True
    # On the CPU, and only in 3-D, TensorFlow gives the whole gradient to each tied maximum.
    x = _get_input(call)
    is_max_pooling = _is_op(call, "pool") and "avg" not in repr(call).lower()
    has_ties = x.ndim == 5 and len(np.unique(x)) < x.size
    return is_max_pooling and has_ties and "gradients" in mismatch.path


def is_tensorflow_fault(call, mismatch) -> bool:
    if _is_op(call, "convert_image_dtype") and mismatch.mask is not None:
        if call.kwargs.get("saturate") and mismatch.expected.dtype in ("int64", "uint64"):
            # The upper bound of its `saturate_cast` overflows.
            x = _get_input(call)
            return x.dtype == np.float16 or np.all((x >= 1) | ~mismatch.mask)
        # It casts an integer to float16 before it scales it, which overflows.
        is_overflow = ~np.isfinite(mismatch.expected.array) | (mismatch.expected.array == 0)
        is_half = mismatch.expected.dtype == "float16" and _get_input(call).dtype.kind in "iu"
        return is_half and np.all(is_overflow | ~mismatch.mask)
    if _is_op(call, "_hue|saturation|to_grayscale") and mismatch.mask is not None:
        # The largest int32 becomes 1.0, which wraps around to the smallest on the way back.
        is_wrapped = (mismatch.expected.array == -1) & (mismatch.actual.array > 0.999)
        return _get_input(call).dtype.kind == "i" and np.all(is_wrapped | ~mismatch.mask)
    if _is_op(call, "signal.frame|stft|overlap") and isinstance(mismatch.actual, Raised):
        # It does not check that the step is positive, and often returns no frames.
        return "`frame_step` must be positive" in mismatch.actual.message
    if not _is_op(call, "conv(?!ert)|pool|fft|stft"):
        return False
    arrays = call.list_arrays()
    if mismatch.mask is None:  # It does not compare the shapes of operands if one is empty.
        return (
            isinstance(mismatch.actual, Raised)
            and any(0 in x.shape[1:] for x in arrays)
            and bool(
                re.search(
                    "channels but the kernel expects|does not fit the input",
                    mismatch.actual.message,
                )
            )
        )
    # Its sum of no terms is uninitialized memory, which is also the gradient of an empty result.
    is_empty = any(x.size == 0 for x in arrays) or _has_empty_result(call)
    if is_empty:
        return not mismatch.actual.array.any()
    if _is_op(call, "fft|stft"):  # Its gradient broadcasts over the samples that were cut off.
        lengths = call.kwargs.get("fft_length")
        return "gradients" in mismatch.path and 1 in np.ravel(getattr(lengths, "array", lengths))
    # In 3-D its "SAME" padding goes negative if a stride exceeds the window by 2 or more.
    strides = call.kwargs.get("strides", call.args[2] if len(call.args) > 2 else 1)
    has_wide_stride = not isinstance(strides, str) and np.max(strides) >= 3
    return arrays[0].ndim >= 5 and has_wide_stride and "same" in repr(call).lower()
