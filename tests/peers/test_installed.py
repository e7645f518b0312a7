"""The backend in a notebook. The test downloads packages."""

import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.slow
def test_the_notebook_installs_the_package_in_its_running_kernel_and_trains(tmp_path):
    binaries = tmp_path / "environment" / "bin"
    settings = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "KERAS_BACKEND")}
    settings |= {"PATH": f"{binaries}{os.pathsep}{settings['PATH']}"}
    notebook = ROOT / "examples" / "quickstart.ipynb"
    for command in (
        [sys.executable, "-m", "venv", binaries.parent],
        [binaries / "pip", "install", "--quiet", "ipykernel", "nbclient"],
        [binaries / "jupyter", "execute", notebook, f"--output={tmp_path / 'done'}"],
    ):
        subprocess.run(command, env=settings, check=True)
    last_cell = nbformat.read(tmp_path / "done.ipynb", 4).cells[-1]
    backend, accuracy = last_cell.outputs[-1].text.split()[-2:]
    assert backend == "demitasse" and float(accuracy) > 0.9
