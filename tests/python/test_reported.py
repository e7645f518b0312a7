"""The faults that users report of mixed precision. The cases that read a clock are left out."""

import os
import subprocess
import sys

import pytest

import reported
from demitasse import _engine

NAMES = [name for name in vars(reported) if name.startswith("case_") and "speed" not in name]


@pytest.mark.filterwarnings("ignore:.*The input y holds 1 infinite")  # Planted by one case.
@pytest.mark.parametrize("name", NAMES)
def test_case(name):
    getattr(reported, name)()


@pytest.mark.skipif("avx2" not in _engine.supported_instruction_sets(), reason="needs AVX2")
def test_all_cases_with_the_avx2_kernels():
    code = "import demitasse, reported; reported.run(vars(reported))"
    run = subprocess.run(
        [sys.executable, "-c", code, *(name.removeprefix("case_") for name in NAMES)],
        env=os.environ | {"DEMITASSE_ISA": "avx2", "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert run.stdout.endswith("18 passed, 0 failed\n"), run.stdout + run.stderr
