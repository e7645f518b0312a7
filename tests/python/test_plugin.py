"""How the backend gets into Keras, and stays out when it is not wanted."""

import ast
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import keras
import numpy as np
import pytest
from packaging.requirements import Requirement

import demitasse
from demitasse import _engine

PACKAGES = Path(demitasse.__file__).parents[1]
TRAINING = """
import numpy as np
model = keras.Sequential([keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
model.compile(keras.optimizers.SGD(0.25), "mse")
model.train_on_batch(np.ones((1, 1)), np.ones((1, 1)))
print(keras.backend.backend(), model.get_weights()[0].item())"""


def python(code, **environment):
    environment = os.environ | {"PYTHONPATH": str(PACKAGES)} | environment
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )


def test_keras_reports_the_backend_and_loads_no_peer():
    assert keras.backend.backend() == "demitasse"
    assert type(keras.ops.ones(2)) is _engine.Tensor
    assert not {"tensorflow", "jax", "torch", "openvino"} & set(sys.modules)


def test_importing_the_package_loads_nothing_heavy():
    run = python("import sys, demitasse; print(*sys.modules)")
    assert "demitasse" in run.stdout.split()
    assert not {"keras", "numpy", "demitasse._engine"} & set(run.stdout.split())


def test_the_hook_leaves_other_backends_alone():
    run = python("import demitasse, keras", KERAS_BACKEND="espresso")
    assert run.stderr.rstrip().endswith("backend : espresso")


def test_the_backend_can_be_chosen_in_keras_json_and_survives_a_reload(tmp_path):
    (tmp_path / "keras.json").write_text('{"backend": "demitasse"}')
    code = """import demitasse, keras
keras.config.set_backend(keras.backend.backend())
import keras
print(keras.backend.backend(), float(keras.Variable(2.0) * keras.ops.ones(()) + 1))"""
    run = python(code, KERAS_BACKEND="", KERAS_HOME=str(tmp_path))
    assert run.stdout.split() == ["demitasse", "3.0"], run.stderr


def as_version(version):
    return f"""import demitasse, sys, types
sys.modules["keras.src.version"] = stand_in = types.ModuleType("keras.src.version")
stand_in.__version__, stand_in.version = "{version}", None
"""


@pytest.mark.parametrize("version", ["3.9.1", "3.15.1", "3.17.0"])
def test_an_unsupported_keras_version_is_rejected(version):
    run = python(as_version(version) + "import keras")
    assert f"ImportError: Demitasse requires Keras 3.16, but Keras {version} is" in run.stderr


def test_a_nightly_build_from_before_3_16_gets_a_clear_message():
    run = python(as_version("3.16.0.dev2026111003") + "import keras")
    assert "ImportError: Keras 3.16.0.dev2026111003 is a nightly build" in run.stderr


def test_a_patch_that_does_not_apply_raises():
    code = """import demitasse, keras
from keras_demitasse.src.compat import install
del keras.layers.Equalization._equalize_channel
install.CONCERNS = ["equalization"]
install.patch_keras()"""
    assert "has no attribute '_equalize_channel'" in python(code).stderr


def test_keras_loads_and_patches_the_plug_in_without_the_pth_file():
    code = f"import keras{TRAINING}\nprint(keras.layers.Rescaling(1, dtype='float16').input_dtype)"
    run = python(code, KERAS_ALLOW_UNOFFICIAL_BACKEND="1")
    assert run.stdout.split() == ["demitasse", "0.5", "float32"], run.stderr


def test_the_package_requires_the_supported_keras_version():
    project = tomllib.loads((PACKAGES.parent / "pyproject.toml").read_text())["project"]
    (requirement,) = (x for x in map(Requirement, project["dependencies"]) if x.name == "keras")
    accepted = requirement.specifier.filter(["3.15.1", "3.16.0", "3.16.9", "3.17.0"])
    assert list(accepted) == ["3.16.0", "3.16.9"]


def test_the_public_names_stay():
    names = "NumericsWarning export from_dlpack jit load_weights precision_report value_and_grad"
    assert all(callable(getattr(demitasse, name)) for name in names.split())
    assert set(names.split()) <= set(demitasse.__all__)
    assert repr(demitasse.NumericsWarning) == "<class 'demitasse.NumericsWarning'>"


def test_a_missing_engine_gets_a_clear_message(tmp_path):
    shutil.copytree(PACKAGES, tmp_path, ignore=shutil.ignore_patterns("*.so"), dirs_exist_ok=True)
    run = python("import demitasse, keras", PYTHONPATH=str(tmp_path))
    assert "Demitasse's engine is not built for Python 3." in run.stderr


@pytest.mark.parametrize("name", ["ISA", "NUM_THREADS", "PROFILE", "ONEDNN"])
def test_an_unknown_setting_is_an_exception(name):
    name = f"DEMITASSE_{name}"
    code = """from demitasse import _engine as engine
engine.Program(lambda xs: [engine.matmul(xs[0], xs[0], None)], [("float32", (4, 4))])"""
    assert f"ValueError: {name} is 'sse9'" in python(code, **{name: "sse9"}).stderr


def test_two_processes_with_one_seed_agree_bit_for_bit():
    code = """import demitasse, hashlib, keras
from keras import layers as L
for policy in ("float32", "mixed_bfloat16", "mixed_float16"):
    keras.config.set_dtype_policy(policy)
    keras.utils.set_random_seed(7)
    stack = [L.Conv2D(32, 3), L.BatchNormalization(), L.DepthwiseConv2D(3), L.Dropout(0.5)]
    model = keras.Sequential([keras.Input((24, 24, 8)), *stack, L.Flatten(), L.Dense(8)])
    model.compile("adam", "mse")
    x = keras.random.normal((100, 24, 24, 8))
    model.fit(x, x[:, 0, 0], epochs=2, verbose=0)
    print(hashlib.sha256(b"".join(w.tobytes() for w in model.get_weights())).hexdigest())"""
    first, second = (python(code, DEMITASSE_NUM_THREADS="3").stdout.split() for _ in range(2))
    assert len(set(first)) == 3 and first == second


def test_preprocessing_layers_find_the_backend():
    x = np.arange(6.0).reshape(3, 2)
    normalization = keras.layers.Normalization()
    normalization.adapt(x)
    np.testing.assert_allclose(normalization(x), (x - x.mean(0)) / x.std(0), atol=1e-6)
    np.testing.assert_allclose(keras.layers.Rescaling(0.5, 1)(x), x / 2 + 1)


def test_there_is_one_device():
    assert keras.distribution.list_devices() == ["cpu:0"]
    with keras.device("cpu"):
        assert float(keras.ops.ones(())) == 1
    with pytest.raises(ValueError, match="gpu:0"):
        keras.device("gpu:0")


@pytest.mark.parametrize("module", ["core", "numpy", "nn", "math", "linalg", "image", "random"])
def test_every_function_of_keras_own_backend_has_a_counterpart(module):
    (source,) = (Path(keras.__file__).parent / "src" / "backend" / "numpy").rglob(f"{module}.py")
    nodes = ast.parse(source.read_text()).body
    names = {n.name for n in nodes if isinstance(n, ast.FunctionDef) and n.name[0] != "_"}
    home = keras.src.backend if module == "random" else keras.src.backend.ops
    # Keras composes the first two where a backend has none, and takes the last from `random`.
    optional = {"copysign", "float_power", "random_seed_dtype"}
    assert names and names - optional <= set(dir(getattr(home, module)))


def test_the_stub_lists_the_functions_and_classes_of_the_extension():
    nodes = ast.parse((PACKAGES / "demitasse" / "_engine.pyi").read_text()).body
    declared = {n.name for n in nodes if isinstance(n, (ast.FunctionDef, ast.ClassDef))}
    assert declared == {name for name, value in vars(_engine).items() if callable(value)}
