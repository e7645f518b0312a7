"""Train a CNN in mixed_bfloat16 for about a minute, then print its accuracy and speed.

    KERAS_BACKEND=demitasse python demo.py [SECONDS]

It is plain Keras, so any other backend runs it too.
"""

import sys
import time
from pathlib import Path
from typing import Any

import keras

from image_data import best_available

sys.path.insert(0, str(Path(__file__).parents[1] / "bench"))
from workloads import CROSSENTROPY, fashion_cnn

BATCH_SIZE = 100
REPORT_EVERY_S = 10


class Deadline(keras.callbacks.Callback):
    """Reports progress, and stops training when the time is up."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds
        self.start = time.perf_counter()
        self.elapsed = 0.0
        self.images = 0

    def on_train_batch_end(self, step: int, logs: dict[str, Any]) -> None:
        before, self.elapsed = self.elapsed, time.perf_counter() - self.start
        self.images += BATCH_SIZE
        if self.elapsed // REPORT_EVERY_S > before // REPORT_EVERY_S:
            print(
                f"{self.elapsed:4.0f} s  {self.images:7,} images  loss {logs['loss']:.3f}",
                flush=True,
            )
        self.model.stop_training = self.elapsed >= self.seconds


def main(seconds: float) -> None:
    description, train, test = best_available()
    print(f"Data: {description}")
    print(f"Training for {seconds:g} s in mixed_bfloat16 on the {keras.backend.backend()} backend")
    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    model = fashion_cnn(classes=10)
    # A minute is too short for statistics that move at the default pace to settle.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.9
    model.compile(keras.optimizers.Adam(1e-3), CROSSENTROPY, metrics=["accuracy"])

    deadline = Deadline(seconds)
    model.fit(*train, BATCH_SIZE, epochs=10_000, callbacks=[deadline], verbose=0)
    _, accuracy = model.evaluate(*test, BATCH_SIZE, verbose=0)
    print(f"Test accuracy: {accuracy:.1%} on {len(test[0]):,} images")
    print(f"Training speed: {deadline.images / deadline.elapsed:,.0f} images a second")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 60)
