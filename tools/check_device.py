"""Checks a PJRT device, times steps on it and on all CPU cores, and writes a report as it goes.

    python check_device.py DEVICE CPP_TESTS --report FILE [--only harness tests timing cpu]

A baseline is left out of the timing unless its package is installed: JAX, or torchvision.
"""

import argparse
import importlib.util
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "bench"))

from turns import Entrant, race  # noqa: E402

PARTS = ("harness", "tests", "timing", "cpu")
CORE_COUNT = os.cpu_count() or 1
# Each process uses the device briefly, and one core for XLA's compiler for much longer.
PROCESS_COUNT = max(min(CORE_COUNT // 2, 12), 1)
# The fraction of --timeout at which the checks and the benchmarks' warm-up end.
CHECKS_END = 0.6

WORKLOADS = ("fashion", "itransformer")
# XLA's CPU plugin takes minutes over a step of these, and over the slow tests, which use them.
LARGE_WORKLOADS = ("transfer", "finetune", "gpt2")

SMOKE_TEST = """
import demitasse, keras, numpy
from demitasse import _engine
print(_engine.device_info())
keras.config.set_dtype_policy("mixed_bfloat16")
layers = [keras.layers.Conv2D(8, 3), keras.layers.Flatten(), keras.layers.Dense(1)]
model = keras.Sequential([keras.Input((8, 8, 4)), *layers])
model.compile("adam", "mse")
x, y = numpy.ones((64, 8, 8, 4)), numpy.full(64, 9)
losses = model.fit(x, y, epochs=3, verbose=0).history["loss"]
print(losses)
assert losses[-1] < losses[0]
"""

# Whether a check passed, and its output.
Result = tuple[bool, str]
# By workload and policy, and then by backend.
Benchmarks = dict[tuple[str, str], dict[str, Entrant]]


class Report:
    def __init__(self, path: Path, device: str) -> None:
        self.has_failure = False
        self._path, self._lock = path, threading.Lock()
        path.write_text(f"# Checks of {device}\n\n")

    def add_section(self, title: str, check: Callable[[], Result]) -> None:
        start = time.monotonic()
        has_passed, log = check()
        verdict = f"{'passed' if has_passed else 'FAILED'}, in {time.monotonic() - start:.0f} s"
        text = f"## {title}: {verdict}\n\n" + re.sub(r"(?m)^", "    ", log.strip()) + "\n"
        with self._lock, self._path.open("a") as file:
            self.has_failure |= not has_passed
            print(text, file=file)
            print(text, flush=True)


def run_command(command: list[str], deadline: float, **settings: str) -> Result:
    process = subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        process_group=0,
    )
    try:
        output = process.communicate(timeout=deadline - time.monotonic())[0]
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        os.killpg(process.pid, signal.SIGKILL)  # Its workers would disturb the timing.
        return False, process.communicate()[0] + "\nThe command timed out, or was interrupted."
    return process.returncode == 0, output


def get_platform(device: str) -> str:
    return device.lower().removeprefix("pjrt:").partition(":")[0].replace("gpu", "cuda")


def check_harness(args: argparse.Namespace, deadline: float) -> Result:
    command = [str(args.cpp_tests.resolve()), "--gtest_filter=Ops/*"]

    def run_shard(index: int) -> Result:
        shard = {"GTEST_TOTAL_SHARDS": str(PROCESS_COUNT), "GTEST_SHARD_INDEX": str(index)}
        return run_command(command, deadline, DEMITASSE_EAGER="device", **shard)

    with ThreadPoolExecutor(PROCESS_COUNT) as pool:
        shards = list(pool.map(run_shard, range(PROCESS_COUNT)))
    passed_count = sum(log.count("[       OK ]") for _, log in shards)
    failures = [re.sub(r"(?m)^\[( RUN| +OK|-+).*\n", "", log) for ok, log in shards if not ok]
    return not failures, "\n".join([*failures, f"{passed_count} rows passed"])


def check_tests(args: argparse.Namespace, deadline: float) -> Result:
    command = [sys.executable, "-m", "pytest", "-q", f"-n{PROCESS_COUNT}", "--tb=short"]
    command += ["-m", "not slow"] if get_platform(args.device) == "cpu" else []
    return run_command([*command, "--dist=worksteal", "--durations=5", "tests/device"], deadline)


def start_benchmarks(args: argparse.Namespace) -> Benchmarks:
    platform = get_platform(args.device)
    backends = ["demitasse"]
    if platform in ("cpu", "cuda", "tpu") and importlib.util.find_spec("jax"):
        backends.append("jax")
    if platform == "cuda" and importlib.util.find_spec("torchvision"):
        backends.append("torch.compile")
    # The baselines multiply float32 as TF32.
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "DEMITASSE_TF32": "1"}
    options = [f"--steps={3 if platform == 'cpu' else 50}", f"--jax-platform={platform}"]
    script = ROOT / "bench" / "gpu_step.py"
    workloads = WORKLOADS if platform == "cpu" else (*LARGE_WORKLOADS, *WORKLOADS)
    return {
        (workload, policy): {
            backend: Entrant([backend, workload, policy, *options], settings, script=script)
            for backend in backends
        }
        for workload in args.workloads or workloads
        for policy in args.policies
    }


def time_device(benchmarks: Benchmarks, round_count: int, deadline: float) -> Result:
    processes = [process for row in benchmarks.values() for process in row.values()]
    race(processes, round_count, max(deadline - time.monotonic(), 10))
    lines = []
    for (workload, policy), row in benchmarks.items():
        cells = [f"{backend} {process}" for backend, process in row.items()]
        actual, *baselines = row.values()
        if baselines and not any(process.error for process in row.values()):
            cells.append(f"speed-up {min(map(actual.speedup_over, baselines)):.2f}")
        lines.append(f"{workload} {policy}: {'; '.join(cells)}")
    return not any(process.error for process in processes), "\n".join(lines)


def time_cpu(deadline: float) -> Result:
    command = [sys.executable, "bench/threads.py", f"--threads={CORE_COUNT}", "--seconds=0.4"]
    return run_command(command, deadline, DEMITASSE_DEVICE="cpu")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="a value of DEMITASSE_DEVICE")
    parser.add_argument("cpp_tests", type=Path, help="the path of demitasse_tests")
    parser.add_argument("--report", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--workloads", nargs="+")
    parser.add_argument("--policies", nargs="+", default=("mixed_bfloat16",))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--timeout", "--patience", type=float, default=520, help="seconds in all")
    return parser.parse_args()


def main() -> None:
    args, start = parse_arguments(), time.monotonic()
    os.environ.update(DEMITASSE_DEVICE=args.device, DEMITASSE_LIBRARY_PATH=":".join(sys.path))
    deadline = start + CHECKS_END * args.timeout
    report = Report(args.report, args.device)
    report.add_section(
        "Smoke test", lambda: run_command([sys.executable, "-c", SMOKE_TEST], deadline)
    )
    if not report.has_failure:
        # The benchmarks compile while the checks run, and are timed once those have ended.
        benchmarks = start_benchmarks(args) if "timing" in args.only else {}
        checks = {"harness": check_harness, "tests": check_tests}

        def run_check(part: str) -> None:
            report.add_section(part.title(), lambda: checks[part](args, deadline))

        with ThreadPoolExecutor() as pool:
            list(pool.map(run_check, [part for part in checks if part in args.only]))
        if benchmarks:
            report.add_section(
                "Device step times", lambda: time_device(benchmarks, args.rounds, deadline)
            )
    if "cpu" in args.only and importlib.util.find_spec("torchvision"):
        report.add_section("CPU step times", lambda: time_cpu(start + args.timeout))
    sys.exit(report.has_failure)


if __name__ == "__main__":
    main()
