#!/usr/bin/env python3
"""Time training steps on more and more threads, beside plain PyTorch, and print a table.

    python threads.py [WORKLOAD ...] [--threads 1 2 4 8 16]

PyTorch must be in this environment. Each side runs every policy, and its faster one is compared.
"""

import argparse
import os

from compare import WORKLOADS, machine
from turns import Entrant, race

SETTINGS = {"demitasse": "DEMITASSE_NUM_THREADS", "pytorch": "OMP_NUM_THREADS"}


def start(args: argparse.Namespace, backend: str, workload: str, threads: int) -> list[Entrant]:
    settings = {SETTINGS[backend]: str(threads)}
    return [
        Entrant([backend, workload, policy, f"--seconds={args.seconds}"], settings)
        for policy in args.policies
    ]


def row(ours: list[Entrant], theirs: list[Entrant]) -> list[str]:
    cells = [
        one.error.splitlines()[-1] if one.error else f"{one.median_ms:.1f}" for one in ours + theirs
    ]
    if any(one.error for one in ours + theirs):
        return [*cells, ""]
    best, rival = (min(side, key=lambda one: one.median_ms) for side in (ours, theirs))
    return [*cells, f"{best.speedup_over(rival):.2f}x"]


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    counts = sorted({cores, *(2**power for power in range(cores.bit_length()))})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--threads", type=int, nargs="+", default=counts)
    parser.add_argument("--policies", nargs="+", default=("mixed_bfloat16", "float32"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="how long a turn is at least")
    args = parser.parse_args()
    titles = [f"{backend} {policy}" for backend in SETTINGS for policy in args.policies]
    print(f"{machine()}\n\n| Workload | Threads | {' | '.join(titles)} | Speed-up |")
    print("|---" + "|---:" * (len(titles) + 2) + "|")
    for workload in args.workloads:
        rows = {
            threads: [start(args, backend, workload, threads) for backend in SETTINGS]
            for threads in args.threads
        }
        race([one for sides in rows.values() for side in sides for one in side], args.rounds, 600)
        for threads, sides in rows.items():
            print(f"| {workload} | {threads} | {' | '.join(row(*sides))} |", flush=True)


if __name__ == "__main__":
    main()
