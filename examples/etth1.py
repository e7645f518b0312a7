"""Train an iTransformer on ETTh1 by its paper's protocol and print the test error as JSON.

    KERAS_BACKEND=... [SEED=0] python etth1.py ETTh1.csv POLICY [HORIZON]

The paper (Liu et al., ICLR 2024) reports MSE 0.386 and MAE 0.405 at horizon 96. ETTh1.csv is by
Zhou et al. (Informer, AAAI 2021), CC BY-ND 4.0; get it from the zhouhaoyi/ETDataset repository.
"""

import json
import os
import sys
import time
from pathlib import Path

import keras
import numpy as np
from keras import layers, ops

LOOKBACK, VARIATES, WIDTH, MONTH = 96, 7, 256, 30 * 24


def splits(data: Path, horizon: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Twelve, four and four months of windows, scaled by the training months' statistics."""
    values = np.loadtxt(data, delimiter=",", skiprows=1, usecols=range(1, 1 + VARIATES))
    train = values[: 12 * MONTH]
    values = ((values - train.mean(0)) / train.std(0)).astype("float32")
    result = []
    for first, last in ((0, 12), (12, 16), (16, 20)):
        part = values[max(0, first * MONTH - LOOKBACK) : last * MONTH]
        windows = np.lib.stride_tricks.sliding_window_view(part, LOOKBACK + horizon, axis=0)
        result.append((windows[..., :LOOKBACK].copy(), windows[..., LOOKBACK:].copy()))
    return result


def forecaster(horizon: int) -> keras.Model:
    # PyTorch's default initial weights, which the paper trained from.
    init = {"kernel_initializer": keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")}
    conv = {"data_format": "channels_first", **init}
    inputs = keras.Input((VARIATES, LOOKBACK))
    mean = ops.mean(inputs, axis=-1, keepdims=True)
    spread = ops.sqrt(ops.var(inputs, axis=-1, keepdims=True) + 1e-5)
    x = layers.Dropout(0.1)(layers.Dense(WIDTH, **init)((inputs - mean) / spread))
    for _ in range(2):
        attended = layers.MultiHeadAttention(8, WIDTH // 8, dropout=0.1, **init)(x, x)
        x = layers.LayerNormalization(epsilon=1e-5)(x + layers.Dropout(0.1)(attended))
        y = layers.Conv1D(WIDTH, 1, activation="gelu", **conv)(layers.Permute((2, 1))(x))
        y = layers.Permute((2, 1))(layers.Conv1D(WIDTH, 1, **conv)(layers.Dropout(0.1)(y)))
        x = layers.LayerNormalization(epsilon=1e-5)(x + layers.Dropout(0.1)(y))
    forecast = layers.Dense(horizon, **init)(layers.LayerNormalization(epsilon=1e-5)(x))
    return keras.Model(inputs, ops.cast(forecast, "float32") * spread + mean)


def main(data: Path, policy: str, horizon: int) -> None:
    keras.utils.set_random_seed(int(os.environ.get("SEED", "0")))
    keras.mixed_precision.set_global_policy(policy)
    train, validation, test = splits(data, horizon)
    model = forecaster(horizon)
    model.compile(keras.optimizers.Adam(1e-4, epsilon=1e-8), "mse", metrics=["mae"])
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch: 1e-4 * 0.5 ** max(0, epoch - 1)),
        keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True),
    ]
    start = time.perf_counter()
    model.fit(*train, 32, epochs=10, validation_data=validation, callbacks=callbacks, verbose=0)
    mse, mae = model.evaluate(*test, batch_size=256, verbose=0)
    seconds = round(time.perf_counter() - start)
    print(json.dumps({"policy": policy, "mse": round(mse, 4), "mae": round(mae, 4), "s": seconds}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]) if len(sys.argv) > 3 else 96)
