"""XLA drops a cast that another undoes, unless it is told to round."""

import ml_dtypes
import numpy as np
import pytest
from keras import ops

import demitasse


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_a_round_trip_rounds(dtype):
    subnormals = np.arange(-9, 10) * 2.0**-26
    x = np.array([1.001, 3.14159, 65519, 65520, 1e-9, 6.1e-5, np.nan, *subnormals], "float32")
    trip = demitasse.jit(lambda x: ops.cast(ops.cast(x, np.dtype(dtype).name), "float32") * 2)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(trip(x), x.astype(dtype).astype("float32") * 2)
