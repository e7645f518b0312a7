"""The harness itself detects what it claims to detect."""

import os
from pathlib import Path

import numpy as np
import pytest

from comparison import find_mismatches
from differences import DIFFERENCES, PRECISION
from oracle import CRASHED
from outcomes import Raised, Snapshot


def make_snapshot(values, dtype="float32"):
    return Snapshot(dtype, np.array(values, dtype))


@pytest.mark.parametrize(
    ("actual", "expected", "kind"),
    [
        (make_snapshot([1.0001]), make_snapshot([1]), "value"),
        (make_snapshot([np.nan]), make_snapshot([1]), "value"),
        (make_snapshot([1]), make_snapshot([np.inf]), "value"),
        (make_snapshot([2**60], "int64"), make_snapshot([2**60 + 1], "int64"), "value"),
        (make_snapshot([1]), make_snapshot([1], "float64"), "dtype"),
        (make_snapshot([1]), make_snapshot([[1]]), "shape"),
        ([None], [make_snapshot(0)], "structure"),
        (make_snapshot(1), Raised("ValueError", ""), "raises"),
    ],
)
def test_comparison_reports_each_kind_of_mismatch(actual, expected, kind):
    assert [mismatch.kind for mismatch in find_mismatches(actual, expected)] == [kind]


def test_oracle_runs_real_tensorflow(runner):
    actual, expected = runner.run(lambda tf: type(tf.constant(1)).__name__)
    assert (actual, expected) == ("Tensor", "EagerTensor")


def test_oracle_survives_a_crash(runner):
    outcomes = runner.oracle.run_batch(
        lambda tf, n: n or os.kill(os.getpid(), 9), [(1,), (0,), (2,)]
    )
    assert list(outcomes) == [1, CRASHED, 2]


def test_oracle_rejects_forbidden_names_before_sending(runner):
    with pytest.raises(ValueError, match="must not run"):
        runner.oracle.run(lambda tf, text: len(text), "tf.distribute")


def test_each_deliberate_difference_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "differences.md").read_text()
    assert [name for name in (*DIFFERENCES, PRECISION) if f"| {name} |" not in page] == []
