"""Every op of the `tf` table, on generated arguments."""

import math

import pytest

from generators import GENERATORS, import_families
from sampler import Sampler

QUICK_CALL_COUNT, FULL_CALL_COUNT = 8, 300
TRACED_FRACTION = 0.2

import_families()


def generate_calls(name, count, seed):
    generator, weight = GENERATORS[name]
    calls = []
    for index in range(math.ceil(count * weight)):
        sampler = Sampler(name, index, seed)
        is_traced = sampler.sample_bool(TRACED_FRACTION)
        call = generator(sampler, name)
        # What the generator configured takes precedence.
        vars(call).setdefault("function", name)
        vars(call).setdefault("is_traced", is_traced)
        calls.append(call)
    return calls


@pytest.fixture
def on_the_engine_alone(tf, monkeypatch):
    """Without this, an op that Demitasse lacks would compare TensorFlow with itself."""
    monkeypatch.setattr("keras_demitasse.tf.dispatch.has_tensorflow", lambda: False)


@pytest.mark.parametrize("name", GENERATORS)
def test_op_matches_tensorflow(name, runner, is_full, seed, request, on_the_engine_alone):
    count = request.config.getoption("--calls") or (
        FULL_CALL_COUNT if is_full else QUICK_CALL_COUNT
    )
    runner.check_calls(generate_calls(name, count, seed))


def test_every_op_has_a_generator(tf):
    from keras_demitasse.tf.table import OPS

    assert not {names.split()[0] for names in OPS} - set(GENERATORS)
