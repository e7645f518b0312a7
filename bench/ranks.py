"""Times two one-thread ranks against two independent one-thread processes, in turns.

    python ranks.py [WORKLOAD] [--policy POLICY] [--rounds N]

Each process has the workload's own batch size. It also prints what a step sums over the ranks.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

STEP_TIME = Path(__file__).with_name("step_time.py")
# This launcher of MPICH's starts local processes, and opens no port.
LAUNCHER = Path(sys.prefix) / "bin" / "mpiexec.gforker"


def run_together(*commands: list[Any]) -> list[dict[str, float]]:
    settings = os.environ | {"DEMITASSE_NUM_THREADS": "1", "UCX_TLS": "self,sm"}
    running = [subprocess.Popen(x, env=settings, stdout=subprocess.PIPE) for x in commands]
    return [json.loads(process.communicate()[0].splitlines()[-1]) for process in running]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="finetune")
    parser.add_argument("--policy", default="mixed_bfloat16")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    command = [sys.executable, STEP_TIME, "demitasse", args.workload, args.policy, "--seconds=15"]
    shares = []
    for _ in range(args.rounds):
        alone = run_together(command, command)
        rows = f"--batch-size={2 * alone[0]['batch_size']}"
        (ranks,) = run_together([LAUNCHER, "-n", "2", *command, rows, "--data-parallel"])
        times = [figures["step_ms"] for figures in alone]
        shares.append(statistics.harmonic_mean(times) / ranks["step_ms"])
        print(f"independent {times} ms, as ranks {ranks['step_ms']} ms: {shares[-1]:.0%}")
    print(f"Two ranks reach {statistics.median(shares):.0%} of the independent throughput.")
    print(f"A step has {ranks['sums']:.0f} sums, of {ranks['summed_bytes'] / 1e6:.1f} MB in all.")


if __name__ == "__main__":
    main()
