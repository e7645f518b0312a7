"""The functions of `keras.backend`, on generated arguments, against Keras 2."""

import math

import pytest

from backend_calls import GENERATORS
from sampler import Sampler

QUICK_CALL_COUNT, FULL_CALL_COUNT = 2, 50
TRACED_FRACTION = 0.2


@pytest.mark.parametrize("name", GENERATORS)
def test_function_matches_keras_2(name, keras_2_runner, is_full, seed, request, monkeypatch):
    monkeypatch.setattr("keras_demitasse.tf.dispatch.has_tensorflow", lambda: False)
    generator, weight = GENERATORS[name]
    count = FULL_CALL_COUNT if is_full else QUICK_CALL_COUNT
    calls = []
    for index in range(math.ceil((request.config.getoption("--calls") or count) * weight)):
        sampler = Sampler(name, index, seed)
        is_traced = sampler.sample_bool(TRACED_FRACTION)
        calls.append(generator(sampler, name))
        vars(calls[-1]).setdefault("function", f"keras.backend.{name}")
        vars(calls[-1]).setdefault("is_traced", is_traced)
    keras_2_runner.check_calls(calls)
