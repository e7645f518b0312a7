"""Makes a folder in which `make check-device` runs with no network and no compiler.

    python device_bundle.py CPP_TESTS FOLDER

That machine needs this version of Python, and NumPy and JAX with the plug-in for its device.
"""

import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

SOURCES = ("bench", "examples", "python", "tests/cases", "tests/device", "tools", "pyproject.toml")
# Keras, pytest and what they import, but for what JAX brings. Keras on JAX needs SciPy.
PACKAGES = (
    *("keras==3.16.*", "absl-py", "h5py", "namex", "optree", "packaging", "typing-extensions"),
    *("rich", "markdown-it-py", "mdurl", "pygments", "scipy", "google-crc32c"),
    "protobuf",
    *("pytest", "iniconfig", "pluggy", "pytest-xdist", "execnet"),
)
MOST_MIB = 60
MAKEFILE = """\
PYTHON ?= python3
DEVICE ?= pjrt:cuda
export KERAS_BACKEND := demitasse
export PYTHONPATH := $(CURDIR)/unpacked/python:$(CURDIR)/unpacked/site:$(PYTHONPATH)
export LD_LIBRARY_PATH := $(CURDIR)/unpacked/lib:$(LD_LIBRARY_PATH)

REPORT ?= device-report.md

check-device: unpacked
\t$(PYTHON) unpacked/tools/check_device.py $(DEVICE) unpacked/demitasse_tests \\
\t  --report $(REPORT) $(CHECK)

bench-threads: unpacked
\t$(PYTHON) unpacked/bench/threads.py $(BENCH)

unpacked:
\t@$(PYTHON) -V | grep -qF "Python {version}." || (echo "PYTHON must be Python {version}."; exit 1)
\t$(PYTHON) -m tarfile --extract bundle.tar.xz
"""


def gather(cpp_tests: str, folder: Path) -> None:
    listed = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard", *SOURCES])
    for name in listed.decode().splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(name, folder / name)
    module = f"python/demitasse/_engine{sysconfig.get_config_var('EXT_SUFFIX')}"
    for source, name in ((module, module), (cpp_tests, "demitasse_tests")):
        subprocess.run(["strip", source, "-o", folder / name], check=True)
    (folder / "lib").mkdir()
    for library in Path(sys.prefix).glob("lib/libdnnl.so.3"):
        shutil.copy(library, folder / "lib")
    # The target machine's own C++ runtime may be older than the compiler's.
    for line in subprocess.check_output(["ldd", module], text=True).splitlines():
        name, _, path, *_ = (*line.split(), "", "")
        if name.startswith(("libstdc++", "libgcc_s")):
            subprocess.run(["strip", path, "-o", folder / "lib" / name], check=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    pip += ["--no-deps", "--no-compile", "--target", str(folder / "site")]
    subprocess.run([*pip, *PACKAGES], check=True)
    for tests in list(folder.glob("site/scipy/**/tests")):
        shutil.rmtree(tests, ignore_errors=True)


def main(cpp_tests: str, destination: str) -> None:
    bundle = Path(destination)
    packed = bundle / "bundle.tar.xz"
    shutil.rmtree(bundle / "unpacked", ignore_errors=True)
    bundle.mkdir(exist_ok=True)
    (bundle / "Makefile").write_text(MAKEFILE.format(version=sysconfig.get_python_version()))
    with tempfile.TemporaryDirectory() as folder:
        gather(cpp_tests, Path(folder))
        with tarfile.open(packed, "w:xz", preset=1) as archive:
            archive.add(folder, "unpacked")
    size = packed.stat().st_size / 2**20
    print(f"{bundle}: {size:.0f} MiB")
    if size >= MOST_MIB:
        sys.exit(f"The bundle must stay under {MOST_MIB} MiB.")


if __name__ == "__main__":
    main(*sys.argv[1:])
