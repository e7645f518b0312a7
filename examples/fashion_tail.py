"""Train the 5x5 CNN on a long-tailed Fashion-MNIST and print the test accuracy as JSON.

    KERAS_BACKEND=... [SEED=0] python fashion_tail.py POLICY [EPOCHS]

Reads Debian's dataset-fashion-mnist. Labels are float32 and the batch is 100, as users pass them.
Under `mpiexec`, or with several PJRT devices, they share out each batch.
"""

import json
import os
import sys
import time
from pathlib import Path

import keras
import numpy as np

from image_data import debian_fashion_mnist

sys.path.insert(0, str(Path(__file__).parents[1] / "bench"))
from workloads import CROSSENTROPY, fashion_cnn


def read(split: str) -> tuple[np.ndarray, np.ndarray]:
    """One split without its last two classes."""
    x, y = debian_fashion_mnist(split)
    return x[y < 8].astype("float32"), y[y < 8].astype("float32")


def main(policy: str, epochs: int) -> None:
    keras.utils.set_random_seed(int(os.environ.get("SEED", "0")))
    keras.mixed_precision.set_global_policy(policy)
    if keras.backend.backend() == "demitasse":  # Not every backend has it.
        keras.distribution.set_distribution(keras.distribution.DataParallel())
    x, y = read("train")
    rare = np.flatnonzero(np.isin(y, (3, 4)))
    keep = np.setdiff1d(np.arange(len(y)), rare[int(0.9 * len(rare)) :])
    model = fashion_cnn()
    model.compile(keras.optimizers.Adam(1e-3), CROSSENTROPY, metrics=["accuracy"])
    start = time.perf_counter()
    model.fit(x[keep], y[keep], batch_size=100, epochs=epochs, verbose=0)
    _, accuracy = model.evaluate(*read("t10k"), batch_size=100, verbose=0)
    seconds = round(time.perf_counter() - start)
    print(json.dumps({"policy": policy, "accuracy": round(accuracy, 4), "s": seconds}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 2)
