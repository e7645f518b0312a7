#!/usr/bin/env python3
"""Train an MLP with Adam for 5,000 steps, and print how long a step takes along the way.

    KERAS_BACKEND=... python long_run.py [--steps N] [--policy POLICY]

Half of the inputs fall silent after the first steps, as rare features and dead units do. Their
weights' momenta then decay, and are subnormal from about step 800 on unless the backend flushes
them. Many Intel CPUs are far slower on such numbers.
"""

import argparse
import itertools
import statistics
import time

import keras
import numpy as np

WIDTH = 1024
WINDOW = 100
REPORTS = 10


def subnormal_share(optimizer: keras.Optimizer) -> float:
    state = np.abs(np.concatenate([np.ravel(v.numpy()) for v in optimizer.variables]))
    return float(np.mean((state > 0) & (state < np.finfo("float32").tiny)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--policy", default="float32")
    args = parser.parse_args()
    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy(args.policy)
    hidden = [keras.layers.Dense(WIDTH, "relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((WIDTH,)), *hidden, keras.layers.Dense(10)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    rng = np.random.default_rng(0)
    x, labels = rng.standard_normal((64, 32, WIDTH), "float32"), rng.integers(0, 10, (64, 32))
    model.train_on_batch(x[0], labels[0])
    x[..., WIDTH // 2 :] = 0

    print(f"| Step | Median of the last {WINDOW}, ms | Against the first | Subnormal state |")
    print("|---:|---:|---:|---:|")
    reported = {WINDOW, *(args.steps * (i + 1) // REPORTS for i in range(REPORTS))}
    batches = itertools.cycle(zip(x, labels, strict=True))
    times: list[float] = []
    for step in range(1, args.steps + 1):
        start = time.perf_counter()
        model.train_on_batch(*next(batches))
        times.append(1e3 * (time.perf_counter() - start))
        if step in reported:
            first, last = statistics.median(times[:WINDOW]), statistics.median(times[-WINDOW:])
            share = subnormal_share(model.optimizer)
            print(f"| {step} | {last:.2f} | {last / first:.2f} | {share:.0%} |", flush=True)


if __name__ == "__main__":
    main()
