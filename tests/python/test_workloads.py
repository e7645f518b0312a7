"""The four reference workloads learn a small batch under each policy."""

import keras
import numpy as np
import pytest

from workloads import WORKLOADS

# Enough for loss scaling to come down from its initial scale, and then to learn.
MOST_STEPS = 30


@pytest.mark.parametrize("name", ["transfer", "finetune", "fashion", "itransformer"])
def test_workload_learns(name, policy):
    workload = WORKLOADS[name]
    model = workload.build()
    model.compile(keras.optimizers.Adam(3e-4), workload.loss)
    batch = workload.samples(2)
    losses = [model.train_on_batch(*batch)]
    while len(losses) < MOST_STEPS and losses[-1] > 0.6 * losses[0]:
        losses.append(model.train_on_batch(*batch))
    assert np.isfinite(losses).all() and losses[-1] <= 0.6 * losses[0], losses
    assert all(weight.dtype == "float32" for weight in model.trainable_weights)
