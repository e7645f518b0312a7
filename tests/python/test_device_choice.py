"""DEMITASSE_DEVICE is read once, so each case has a process of its own."""

import importlib.util
import os
import subprocess
import sys

import keras
import numpy as np
import pytest

# Only as much of a PJRT_Api as comes before its functions.
FAKE_PLUGIN = """
struct Version { unsigned long size; void* extension; int major, minor; };
struct Api { unsigned long size; void* extension; Version version; };
extern "C" const Api* GetPjrtApi() {
  static const Api api = {sizeof(Api), nullptr, {sizeof(Version), nullptr, MAJOR, MINOR}};
  return &api;
}
"""


def output_on(device, code, **settings):
    settings |= {"DEMITASSE_DEVICE": str(device), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", code]
    run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    return run.stdout if run.returncode == 0 else run.stderr.splitlines()[-1]


def first_op_on(device, **settings):
    code = "from demitasse import _engine as e; e.full((2,), 1, 'float32'); print(e.device_info())"
    return output_on(device, code, DEMITASSE_EAGER="device", **settings)


def compiled(folder, source, *options):
    command = ["c++", "-shared", "-fPIC", "-xc++", "-", *options, "-o", folder / "plugin.so"]
    subprocess.run(command, input=source, text=True, check=True)
    return folder / "plugin.so"


@pytest.mark.parametrize(("extra", "package"), [("cuda", "jax_plugins"), ("tpu", "libtpu")])
def test_an_absent_plug_in_is_an_error_that_says_what_to_install(extra, package):
    if importlib.util.find_spec(package):
        pytest.skip("It is installed.")
    for setting in (f"pjrt:{extra}", extra.upper(), extra.replace("cuda", "Gpu")):
        assert f'pip install "demitasse[{extra}]"' in first_op_on(setting)


@pytest.mark.parametrize("setting", ["native", "cpu", "CPU"])
def test_the_cpu_means_the_native_engine(setting):
    assert first_op_on(setting).startswith("('native'")


@pytest.mark.parametrize(
    "setting", ["npu", "cpu:2", "pjrt:", "pjrt:cpu:0", "pjrt:cpu:2x", "pjrt:cpu:"]
)
def test_a_setting_that_makes_no_sense_lists_those_that_do(setting):
    assert "must be cpu, gpu, cuda, tpu, pjrt:cpu" in first_op_on(setting)


@pytest.mark.parametrize(("major", "minor"), [(0, 12), (1, 90)])
def test_a_plug_in_of_another_version_is_refused(tmp_path, major, minor):
    message = first_op_on(compiled(tmp_path, FAKE_PLUGIN, f"-DMAJOR={major}", f"-DMINOR={minor}"))
    assert f"version {major}.{minor} of the PJRT API" in message and "demitasse[pjrt]" in message


def test_a_file_that_is_no_plug_in_is_refused(tmp_path):
    assert "No such file" in first_op_on(tmp_path / "plugin.so")
    assert "has no GetPjrtApi" in first_op_on(compiled(tmp_path, "int nothing;"))


def test_the_cpu_plug_in_is_found_by_name_or_by_path():
    package = pytest.importorskip("xla_plugins.xla_cpu_pjrt")
    assert first_op_on("pjrt:cpu:3") == "('cpu', 'cpu', 3)\n"
    assert first_op_on(f"{package.__path__[0]}/xla_cpu_pjrt.so").startswith("('cpu'")


def test_determinism_is_a_compile_option_that_the_plugin_accepts(tmp_path):
    output = first_op_on("pjrt:cpu", DEMITASSE_CACHE=str(tmp_path), DEMITASSE_DETERMINISTIC="1")
    assert output.startswith("('cpu'")
    [cached_program] = tmp_path.iterdir()
    assert b"xla_gpu_deterministic_ops" in cached_program.read_bytes()


def test_compiled_programs_are_kept_on_disk_and_a_damaged_one_is_replaced(tmp_path):
    def kept_file():
        assert first_op_on("pjrt:cpu", DEMITASSE_CACHE=str(tmp_path / "kept")).startswith("('cpu'")
        [path] = (tmp_path / "kept").iterdir()
        return path, path.stat().st_ino

    path, first = kept_file()
    assert kept_file() == (path, first)
    path.write_bytes(path.read_bytes()[:-9])
    assert kept_file()[1] != first
    assert "is not a writable directory" in first_op_on("pjrt:cpu", DEMITASSE_CACHE=str(path))


def test_a_step_is_written_as_stablehlo_without_any_plug_in(tmp_path, monkeypatch):
    monkeypatch.setenv("DEMITASSE_STABLEHLO", str(tmp_path / "modules"))
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, name="head")])
    model.compile("sgd", "mse")
    model.train_on_batch(np.ones((5, 3)), np.ones((5, 2)))
    [text] = [path.read_text() for path in (tmp_path / "modules").iterdir()]
    assert '-> (tensor<5x2xf32>) loc("head/matmul")' in text and "tf.aliasing_output" in text


# XLA's CPU plug-in under a TPU's name. It prints whether each program's arguments are a tuple.
POSING_PLUGIN = r"""
#include <dlfcn.h>
#include <pjrt_c_api.h>
#include <stdio.h>
static const PJRT_Api* real;
extern "C" const PJRT_Api* GetPjrtApi() {
  real = ((const PJRT_Api* (*)())dlsym(dlopen(REAL, RTLD_LAZY), "GetPjrtApi"))();
  static PJRT_Api api = *real;
  api.PJRT_Client_PlatformName = [](PJRT_Client_PlatformName_Args* a) -> PJRT_Error* {
    a->platform_name = "tpu";
    a->platform_name_size = 3;
    return nullptr;
  };
  api.PJRT_Client_Compile = [](PJRT_Client_Compile_Args* a) {
    const char* end = a->compile_options + a->compile_options_size;
    puts(end[-2] == 2 << 3 && end[-1] == 1 ? "tuple" : "list");
    fflush(stdout);
    return real->PJRT_Client_Compile(a);
  };
  return &api;
}
"""
MANY_ARGUMENTS = """
from demitasse import _engine as e
import numpy
for count in (2000, 2001):
    total = e.Variable(e.full((), 1, "int32"))
    def add(x):
        total.assign(e.add(total.read(), e.add(x[7], x[-1])))
        return []
    program = e.Program(add, [("int32", ())] * (count - 1))
    for _ in range(2):
        program([e.full((), i, "int32") for i in range(count - 1)])
    print(numpy.asarray(e.dlpack_view(total.read())), flush=True)
"""


def test_a_tpu_gets_over_2000_arguments_as_a_tuple(tmp_path):
    [folder] = pytest.importorskip("xla_plugins.xla_cpu_pjrt").__path__
    real = f'-DREAL="{folder}/xla_cpu_pjrt.so"'
    plugin = compiled(tmp_path, POSING_PLUGIN, real, f"-I{folder}/include")
    printed = output_on(plugin, MANY_ARGUMENTS, DEMITASSE_CACHE="off").split()
    assert [word for word in printed if word != "list"] == ["4011", "tuple", "4013"]


EAGER_OPS = """
from demitasse import _engine as e
small, large = e.full((3,), 1, "float32"), e.full((1 << 24,), 1, "float32")
for x in (small, large):
    results = (e.add(x, x) for _ in range(300))
    print(next(i for i, y in enumerate(results) if not e.is_on_host(y)))
"""


def test_an_eager_op_is_compiled_for_the_device_once_it_has_cost_the_host_enough():
    assert output_on("pjrt:cpu", EAGER_OPS, DEMITASSE_EAGER="").split() == ["256", "1"]


def test_the_native_engine_is_a_mesh_of_one_device():
    def predicted(devices):
        mesh = keras.distribution.DeviceMesh((1, len(devices)), ["data", "model"], devices)
        layouts = keras.distribution.LayoutMap(mesh)
        layouts[".*/kernel"] = (None, "model")
        with keras.distribution.ModelParallel(layout_map=layouts).scope():
            dense = keras.layers.Dense(2, kernel_initializer="ones")
            return keras.Sequential([keras.Input((3,)), dense]).predict_on_batch(np.ones((1, 3)))

    np.testing.assert_array_equal(predicted(["cpu:0"]), [[3, 3]])
    with pytest.raises(ValueError, match=r"there are only \['cpu:0'\]. DEMITASSE_DEVICE chooses"):
        predicted(["cpu:0", "cpu:1"])
