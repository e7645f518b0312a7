"""What programs keep, what they share and what they give back."""

import contextlib
import gc
import re
import resource
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers, ops

import demitasse

pytestmark = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux")


def mebibytes(kind):
    gc.collect()
    return int(re.search(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


@contextlib.contextmanager
def limited(limit, kind, room):
    before = resource.getrlimit(limit)
    resource.setrlimit(limit, ((mebibytes(kind) + room) << 20, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(limit, before)


def outer_sums(x):
    """Takes working memory that grows as the square of its argument."""
    return ops.max(ops.cumsum(x[:, None] * x, 0))


def test_programs_for_many_batch_sizes_keep_one_copy_of_the_packed_weights():
    model = keras.Sequential([keras.Input((3000,)), layers.Dense(3000)])
    weights = [np.eye(3000, k=1, dtype="float32"), np.zeros(3000, "float32")]  # 34 MiB
    x = np.random.default_rng(0).normal(size=(8, 3000)).astype("float32")
    before = mebibytes("VmRSS")
    for factor in (1, 2):
        model.set_weights([factor * weight for weight in weights])
        for rows in (1, 2, 3, 5, 8, 1):
            got = model.predict_on_batch(x[:rows])
            np.testing.assert_array_equal(got[:, 1:], factor * x[:rows, :-1])
    assert mebibytes("VmRSS") - before < 3 * 34


def test_a_dropped_function_gives_its_working_memory_back():
    small, large = demitasse.jit(outer_sums), demitasse.jit(outer_sums)
    before = mebibytes("VmRSS")
    assert float(large(np.ones(5000))) == 5000 and float(small(np.ones(2000))) == 2000
    assert mebibytes("VmRSS") - before > 90
    del large
    assert mebibytes("VmRSS") - before < 30
    assert float(small(np.ones(2000))) == 2000


@pytest.mark.parametrize(
    ("limit", "kind"), [(resource.RLIMIT_DATA, "VmData"), (resource.RLIMIT_AS, "VmSize")]
)
def test_a_memory_error_counts_the_limits_of_the_process(limit, kind):
    message = r"\d{4} MiB .* needed, but only \d{3} MiB"
    with limited(limit, kind, 500), pytest.raises(MemoryError, match=message):
        demitasse.jit(outer_sums)(np.ones(20000))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize("name", ["sum", "argmax", "argmin"])
def test_a_reduction_of_small_integers_makes_no_widened_copy(name, dtype):
    values = np.random.default_rng(0).integers(-(2**15), 2**15, (70, 300))
    values = values > 0 if dtype == "bool" else values.astype(dtype)
    reduce = getattr(ops, name)
    for axis in (None, 0, 1):
        for function in (reduce, demitasse.jit(reduce)):
            np.testing.assert_array_equal(function(values, axis), getattr(np, name)(values, axis))

    large = ops.ones(40 << 20, dtype)
    with limited(resource.RLIMIT_DATA, "VmData", 100):
        assert int(reduce(large)) == (large.size if name == "sum" else 0)
