"""The snippets of docs/cpp.md, in order, are the body of one program."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import keras
import numpy as np

import demitasse

ROOT = Path(__file__).parents[2]


def test_the_snippets_compile_and_run(program, tmp_path):
    library = program("continue_training").parents[2] / "libdemitasse.a"
    head, *rest = re.findall(r"```cpp\n(.*?)```", (ROOT / "docs" / "cpp.md").read_text(), re.DOTALL)
    (tmp_path / "guide.cpp").write_text(f"{head}int main() {{\n{''.join(rest)}}}\n")
    compiler = os.environ.get("CXX") or shutil.which("c++")
    flags = ["-std=c++23", "-Wall", "-Werror", f"-I{ROOT / 'include'}", "-pthread", "-ldl"]
    subprocess.run([compiler, "guide.cpp", library, *flags], cwd=tmp_path, check=True)

    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(3)])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    demitasse.export(model, tmp_path / "model.safetensors")
    output = subprocess.check_output("./a.out", cwd=tmp_path, text=True)
    assert output.startswith("14 2 4 6\n")

    before = model.get_weights()[0]
    demitasse.load_weights(model, tmp_path / "trained.safetensors")
    assert np.abs(model.get_weights()[0] - before).max() > 0
