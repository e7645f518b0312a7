#!/usr/bin/env python3
"""Model how training steps scale to more cores than this machine has, and print a table.

    python scaling.py [WORKLOAD ...] [--threads 16 64] [--details]

The engine plans a step for N threads, runs all its tasks on one core, and notes how long each
took. Those times are replayed on N cores, with the costs below. The figures are a model: it knows
nothing of lines that move between caches, of NUMA, or of clocks that drop when all cores are busy.
"""

import argparse
import collections
import dataclasses
import gc
import heapq
import importlib
import json
import math
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from step_time import WARM_UP_STEPS, Clock, parse, time_keras

STAGE, FORK, TASK, JOIN, END = range(5)
CACHE_BYTES_PER_CORE = 2 << 20

Event = tuple[int, int, int, str]


def fork_seconds(threads: int) -> float:
    """Waking workers that spin, and waiting for the last of them."""
    return 1e-6 + 0.4e-6 * math.log2(threads)


def bytes_per_second(threads: int) -> float:
    """As on a server with DDR5, whose channels grow with its cores."""
    return 40e9 + 5e9 * threads


@dataclasses.dataclass
class Stage:
    name: str
    traffic: int
    work: float = 0
    seconds: float = 0


def makespan(tasks: Sequence[float], threads: int) -> float:
    """Each task goes to the thread that is free first."""
    clocks = [0.0] * threads
    for task in tasks:
        heapq.heapreplace(clocks, clocks[0] + task)
    return max(clocks)


def replay_fork(threads: int, events: Iterator[tuple[Event, float]]) -> tuple[float, float]:
    """Gives the time from the fork to the event after its join, and the work within."""
    tasks: list[float] = []
    work = 0.0
    for (kind, _, size, _), seconds in events:
        work += seconds
        if kind == JOIN:
            return fork_seconds(threads) + makespan(tasks, threads) + seconds, work
        if kind == FORK:
            inner_seconds, inner_work = replay_fork(size, events)
            tasks[-1] += inner_seconds
            work += inner_work
        elif kind == TASK:
            tasks.append(seconds)
        else:
            tasks[-1] += seconds
    raise ValueError("A fork has no join.")


def replay(steps: Sequence[Sequence[Event]], threads: int) -> list[Stage]:
    """Each event lasts until the next, by the median over steps, which leaves out interruptions."""
    spans = [
        1e-9 * statistics.median(step[i + 1][1] - step[i][1] for step in steps)
        for i in range(len(steps[0]) - 1)
    ]
    events = zip(steps[0], spans, strict=False)
    stages: list[Stage] = []
    for (kind, _, size, name), seconds in events:
        if kind == STAGE:
            stages.append(Stage(name, size, seconds, seconds))
        elif kind == END:
            stages.append(Stage("Python", 0, seconds, seconds))
        else:
            fork_time, work = replay_fork(size, events)
            stages[-1].seconds += fork_time
            stages[-1].work += work
    for stage in stages:
        uncached = stage.traffic - threads * CACHE_BYTES_PER_CORE
        stage.seconds = max(stage.seconds, uncached / bytes_per_second(threads))
    return stages


class Rehearsals(Clock):
    """Rehearses a step for each line of input and, where the cores exist, runs another for real."""

    def __init__(self) -> None:
        super().__init__(0)
        self.engine = importlib.import_module("demitasse._engine")
        self.can_run = 1 < self.engine.num_threads() <= len(os.sched_getaffinity(0))
        self.steps: list[list[Event]] = []
        self.real_seconds: list[float] = []
        self.begin_step(rehearsing=True)

    def begin_step(self, rehearsing: bool) -> None:
        self.rehearsing = rehearsing
        if rehearsing:
            self.engine.start_rehearsal()
        self.began = time.monotonic_ns()

    def end_step(self, loss: float | None = None) -> bool:
        now = time.monotonic_ns()
        if self.rehearsing:
            events = self.engine.finish_rehearsal()
            self.steps.append([(STAGE, self.began, 0, "Python"), *events, (STAGE, now, 0, "")])
        else:
            self.real_seconds.append(1e-9 * (now - self.began))
        if self.rehearsing and self.can_run:
            self.begin_step(rehearsing=False)
            return False
        if len(self.steps) >= WARM_UP_STEPS:
            print(flush=True)
            if not sys.stdin.readline():
                return True
        self.begin_step(rehearsing=True)
        return False


def measure(args: argparse.Namespace) -> dict[str, Any]:
    gc.disable()  # It would spend its time on the events.
    clock = Rehearsals()
    time_keras(parse(["demitasse", args.workloads[0], args.policy]), lambda: clock)
    stages = replay(clock.steps[WARM_UP_STEPS:], clock.engine.num_threads())
    real = clock.real_seconds[WARM_UP_STEPS:]
    return {
        "stages": [dataclasses.asdict(stage) for stage in stages],
        "arena": max(size for kind, _, size, _ in clock.steps[-1] if kind == END),
        "real": statistics.median(real) if real else None,
    }


def measure_in_turns(args: argparse.Namespace, workload: str) -> dict[int, dict[str, Any]]:
    """A process for each number of threads."""
    processes = {
        threads: subprocess.Popen(
            [sys.executable, __file__, workload, f"--policy={args.policy}", "--measure"],
            env=os.environ | {"DEMITASSE_NUM_THREADS": str(threads)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        for threads in sorted({1, *args.threads})
    }
    for turn in range(1 + args.steps):
        for process in processes.values():
            assert process.stdin is not None and process.stdout is not None
            process.stdin.write(b"\n" if turn > 0 else b"")
            if not process.stdout.readline():
                sys.exit(f"{workload} failed.")
    return {threads: json.loads(one.communicate()[0]) for threads, one in processes.items()}


def losses(stages: Sequence[Stage], threads: int) -> str:
    """The kinds of stage in which threads wait longest."""
    kinds = collections.defaultdict(list)
    for stage in stages:
        kinds[re.sub(r" \S*\[\S*\]", "", stage.name)].append(stage)
    rows = [
        (sum(s.seconds - s.work / threads for s in kind), sum(s.seconds for s in kind), name)
        for name, kind in kinds.items()
    ]
    return "".join(
        f"    {1e3 * idle:6.2f} of {1e3 * total:6.2f} ms idle in {len(kinds[name]):3} x {name}\n"
        for idle, total, name in sorted(rows, reverse=True)[:15]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=("finetune", "resnet", "itransformer"))
    parser.add_argument("--threads", type=int, nargs="+", default=(2, 16, 64))
    parser.add_argument("--policy", default="mixed_bfloat16")
    parser.add_argument("--steps", type=int, default=7)
    parser.add_argument("--details", action="store_true", help="say where threads are idle")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return print(json.dumps(measure(args)))

    print("| Workload | Threads | Arena, MiB | Work, ms | Model, ms | Efficiency | Real, ms |")
    print("|---" + "|---:" * 6 + "|")
    for workload in args.workloads:
        alone = 0.0
        for threads, figures in measure_in_turns(args, workload).items():
            stages = [Stage(**stage) for stage in figures["stages"]]
            work, step = sum(s.work for s in stages), sum(s.seconds for s in stages)
            alone = alone or step
            real = f"{1e3 * figures['real']:.1f}" if figures["real"] else ""
            cells = f"{1e3 * work:.0f} | {1e3 * step:.1f} | {alone / threads / step:.0%} | {real}"
            print(f"| {workload} | {threads} | {figures['arena'] >> 20} | {cells} |", flush=True)
            if args.details and threads > 1:
                print(losses(stages, threads))
    return None


if __name__ == "__main__":
    main()
