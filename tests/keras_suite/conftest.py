"""What Keras's tests expect of their conftest, and the tests that are left out.

tools/keras_suite.py copies this folder to the root of Keras's sources.
"""

import re
import sys
import tomllib
from pathlib import Path

# Keras's own conftest loads it first too: it can crash if it comes after TensorFlow.
import torch  # noqa: F401  # isort: skip

import demitasse  # noqa: F401  # isort: skip
import keras
import pytest
from keras.src import backend, ops, random
from sklearn.utils import estimator_checks

# Parallel workers must agree on the tests' names, and these would hold an address.
estimator_checks._get_check_estimator_ids = lambda x: getattr(x, "func", type(x)).__name__

# On any backend but TensorFlow, the tests take their expected dtypes from JAX's 32-bit mode.
keras.config.set_x64_mode("off")

IS_LATER_THAN_TESTS = not keras.__version__.startswith("3.15.")

REASONS = {
    test: group["reason"]
    for group in tomllib.loads(Path(__file__).with_name("excluded.toml").read_text()).get(
        "excluded", []
    )
    for test in group["tests"]
}
EXCLUDED = "Excluded: "

# These test the code of other backends.
collect_ignore = [f"keras/src/backend/{name}" for name in ("jax", "tensorflow", "torch")]
collect_ignore += [
    f"keras/src/{x}_test.py" for x in ("export/litert_torch", "export/torch", "utils/torch_utils")
]

# OpenVINO reports being imported, unless it fails to find this.
sys.modules["openvino_telemetry"] = None


def skip_if_backend(name, reason):
    return pytest.mark.skipif(keras.backend.backend() == name, reason=reason)


def moved_name(name):
    """The tests of Keras 3.15 look at the top of `backend` for names that 3.16 keeps below it."""
    if name == "random_seed_dtype":
        return backend.random.seed_dtype
    for home in (backend.ops, backend.rnn, backend.common, backend.config):
        if not name.startswith("_") and hasattr(home, name):
            return getattr(home, name)
    raise AttributeError(name)


if IS_LATER_THAN_TESTS:
    backend.__getattr__ = moved_name
    backend.common.variables.AutocastScope = backend.common.AutocastScope
    ops.random, ops.numpy.amax, ops.numpy.amin = random, ops.numpy.max, ops.numpy.min
    for line in Path(__file__).with_name("outdated.txt").read_text().splitlines():
        if not line.startswith("#"):
            REASONS[line] = "Keras has changed what it expects."
    # They import private names that 3.16 no longer has.
    collect_ignore += [f"keras/src/quantizers/{x}_test.py" for x in ("awq", "gptq", "gptq_core")]


def pytest_collection_modifyitems(items):
    for item in items:
        if "multi_device" in item.keywords:
            item.add_marker(pytest.mark.skip(reason="It needs several devices."))
        for test, reason in REASONS.items():
            if re.fullmatch(re.escape(test).replace(r"\*", ".*"), item.nodeid[len("keras/src/") :]):
                # A plain skip would yield to the test's own `skipif`, and to its reason.
                item.add_marker(pytest.mark.skipif(True, reason=EXCLUDED + reason), append=False)


def pytest_terminal_summary(terminalreporter):
    count = {kind: len(reports) for kind, reports in terminalreporter.stats.items()}
    skipped = terminalreporter.stats.get("skipped", [])
    excluded = sum(EXCLUDED in str(report.longrepr) for report in skipped)
    failed = count.get("failed", 0) + count.get("error", 0)
    terminalreporter.write_line(
        f"passed {count.get('passed', 0)}, failed {failed}, "
        f"skipped {len(skipped) - excluded}, excluded {excluded} "
        f"(by {len(REASONS)} entries)"
    )
