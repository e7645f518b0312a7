"""The `demitasse` command."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import demitasse
from demitasse import _engine, _info


def command(*arguments, **environment):
    packages = str(Path(demitasse.__file__).parents[1])
    return subprocess.run(
        [sys.executable, "-m", "demitasse", *arguments],
        env=os.environ | {"PYTHONPATH": packages} | environment,
        capture_output=True,
        text=True,
    )


def test_info_reports_the_settings_and_its_fastest_measurement():
    isa = _engine.supported_instruction_sets()[:2][-1]
    run = command("info", DEMITASSE_NUM_THREADS="1", DEMITASSE_ISA=isa, KERAS_BACKEND="jax")
    assert run.returncode == 0, run.stderr
    assert re.search(r"Threads +1 \(set by DEMITASSE_NUM_THREADS\)", run.stdout)
    assert re.search(rf"Kernels in use +{isa} ", run.stdout)
    times = {name: float(ms) for name, ms in re.findall(rf"(\w+) +([\d.]+) ms .*{isa}", run.stdout)}
    assert list(times) == ["float32", "mixed_bfloat16", "mixed_float16"]
    assert times[re.search(r"Fastest here: (\w+)", run.stdout)[1]] == min(times.values())


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        ((3, 2, 4), "mixed_bfloat16, at 1.50 times the speed of float32."),
        ((1, 2, 4), "float32."),
        ((1.02, 2, 1), "mixed_float16, with float32 within 5%."),
    ],
)
def test_the_recommendation(seconds, text):
    measured = dict(zip(_info.POLICIES, seconds, strict=True))
    assert _info.recommendation(measured) == f"Fastest here: {text}"


@pytest.mark.parametrize(
    ("variable", "value"),
    [("DEMITASSE_ISA", "sse9"), ("DEMITASSE_NUM_THREADS", "0"), ("DEMITASSE_NUM_THREADS", "two")],
)
def test_a_bad_setting_gets_one_line(variable, value):
    run = command("info", **{variable: value})
    assert run.returncode == 1
    assert re.fullmatch(f"demitasse: {variable} is '{value}', but must be .*\n", run.stderr)


def test_it_needs_a_command():
    run = command()
    assert run.returncode == 2 and "usage: demitasse" in run.stderr
