#!/usr/bin/env python3
"""Time training epochs on a GPU, with every batch copied from host memory.

    python gpu_step.py BACKEND WORKLOAD POLICY [--batch-size N] [--steps N] [--on-request]

BACKEND is a Keras backend, "pytorch", or "torch.compile" (with CUDA graphs). It prints one line of
JSON for each epoch. No callback reads a per-step loss, so a backend may dispatch asynchronously.
"""

import argparse
import importlib
import json
import os
import sys
import time
from typing import Any

from step_time import PLAIN_BACKENDS

DEFAULT_EPOCH_COUNT = 4
MAX_EPOCH_COUNT = 1000


class EpochReporter:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.epoch_count = args, 0
        self.start = self.epoch_start = time.perf_counter()
        self.first_step_s: float | None = None

    def end_first_step(self) -> None:
        self.first_step_s = self.first_step_s or time.perf_counter() - self.start

    def begin_epoch(self) -> None:
        self.epoch_start = time.perf_counter()

    def end_epoch(self, loss: float) -> bool:
        """Returns True when no further epoch is requested."""
        step_ms = 1e3 * (time.perf_counter() - self.epoch_start) / self.args.steps
        self.epoch_count += 1
        result = {"step_ms": step_ms, "first_step_s": self.first_step_s, "mean_loss": loss}
        print(json.dumps(result), flush=True)
        if self.args.on_request:
            return not sys.stdin.readline()
        return self.epoch_count == DEFAULT_EPOCH_COUNT


def time_keras(args: argparse.Namespace) -> None:
    os.environ.update(KERAS_BACKEND=args.backend, JAX_PLATFORMS=args.jax_platform)
    importlib.import_module(args.backend)  # Lets Keras find Demitasse in a checkout.
    import keras

    import transformers_keras
    import workloads

    workload = (workloads.WORKLOADS | transformers_keras.WORKLOADS)[args.workload]
    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy(args.policy)
    model = workload.build()
    model.compile(keras.optimizers.Adam(1e-4), workload.loss)
    batch = workload.samples(args.batch_size or workload.batch_size)

    class Batches(keras.utils.PyDataset):
        def __len__(self) -> int:
            return args.steps

        def __getitem__(self, index: int) -> Any:
            return batch

    class Timing(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
            reporter.begin_epoch()

        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            self.model.stop_training = reporter.end_epoch(float(logs["loss"]))

    reporter = EpochReporter(args)
    model.fit(Batches(), steps_per_epoch=1, shuffle=False, verbose=0)
    reporter.end_first_step()
    model.fit(Batches(), epochs=MAX_EPOCH_COUNT, callbacks=[Timing()], shuffle=False, verbose=0)


def time_pytorch(args: argparse.Namespace) -> None:
    import torch

    import torch_workloads

    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    workload = torch_workloads.WORKLOADS[args.workload]
    model = workload.build().cuda().train()
    model, x, y, loss_function = torch_workloads.prepare_inputs(
        workload, model, args.batch_size or workload.batch_size
    )
    x, y = x.pin_memory(), y.pin_memory()
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(parameters, 1e-4, fused=True)
    scaler = torch.amp.GradScaler("cuda", enabled=args.policy == "mixed_float16")
    autocast_dtype = torch_workloads.AUTOCAST[args.policy]

    def compute_loss(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", autocast_dtype, enabled=autocast_dtype is not None):
            return loss_function(model(x).float(), y)

    if args.backend == "torch.compile":
        compute_loss = torch.compile(compute_loss, mode="reduce-overhead")
    reporter = EpochReporter(args)
    is_finished = False
    while not is_finished:
        reporter.begin_epoch()
        for _ in range(args.steps):
            optimizer.zero_grad()
            loss = compute_loss(x.cuda(non_blocking=True), y.cuda(non_blocking=True))
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            reporter.end_first_step()
        is_finished = reporter.end_epoch(loss.item())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("backend", "workload", "policy"):
        parser.add_argument(name)
    parser.add_argument("--batch-size", type=int, help="by default the workload's own")
    parser.add_argument("--steps", type=int, default=30, help="steps in an epoch")
    parser.add_argument("--jax-platform", default="cpu", help="such as cuda")
    parser.add_argument("--on-request", action="store_true", help="run an epoch per line of input")
    args = parser.parse_args()
    (time_pytorch if args.backend in PLAIN_BACKENDS else time_keras)(args)


if __name__ == "__main__":
    main()
