"""These tests run the same code on Demitasse and on TensorFlow. See docs/differences.md."""

import os

os.environ.update(KERAS_BACKEND="demitasse", JAX_PLATFORMS="cpu")

import pytest

from oracle import Oracle
from runner import VERDICT_COUNTS, Runner


def pytest_addoption(parser):
    parser.addoption("--size", choices=["quick", "full"], default="quick")
    parser.addoption("--seed", type=int, default=0, help="selects other generated arguments")
    parser.addoption("--calls", type=int, help="the number of calls for each op")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"{VERDICT_COUNTS.total():,} calls were compared with TensorFlow:")
    for verdict, count in VERDICT_COUNTS.most_common():
        terminalreporter.write_line(f"{count:>9,} {verdict}")


@pytest.fixture(scope="session")
def is_full(request):
    return request.config.getoption("--size") == "full"


@pytest.fixture(scope="session")
def seed(request):
    return request.config.getoption("--seed")


@pytest.fixture(scope="session")
def tf():
    """Demitasse's `tf`."""
    from demitasse import tf

    return tf


def _create_runner(request, use_keras_2):
    oracle = Oracle(use_keras_2)  # It imports TensorFlow while this process imports Keras.
    request.addfinalizer(oracle.close)
    return Runner(request.getfixturevalue("tf"), oracle)


@pytest.fixture(scope="session")
def runner(request):
    """Compares with TensorFlow and Keras 3."""
    return _create_runner(request, use_keras_2=False)


@pytest.fixture(scope="session")
def keras_2_runner(request):
    """Compares with TensorFlow whose `tf.keras` is `tf_keras`."""
    return _create_runner(request, use_keras_2=True)
