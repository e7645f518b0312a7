"""Which weights a checkpoint restores through an optimizer. The expectations are TensorFlow's."""

import keras
import pytest

from demitasse import tf
from keras_demitasse.src.compat.keras_2 import dialect


def create_optimizer(is_scaled):
    optimizer = keras.optimizers.SGD(0.5, momentum=0.5)
    return keras.optimizers.LossScaleOptimizer(optimizer) if is_scaled else optimizer


@pytest.mark.parametrize("is_scaled", [False, True])
@pytest.mark.parametrize("is_weight_named", [False, True])
@pytest.mark.parametrize(
    ("is_keras_2", "is_built", "expected_weight"),
    [(False, True, 0.5), (False, False, 5), (True, True, 5), (True, False, 5)],
)
def test_only_a_built_optimizer_of_keras_3_restores_its_weights(
    tmp_path, monkeypatch, is_scaled, is_weight_named, is_keras_2, is_built, expected_weight
):
    monkeypatch.setattr(dialect, "_is_selected", is_keras_2)
    weight, saved = tf.Variable([1.0]), create_optimizer(is_scaled)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(weight)
    saved.apply_gradients([(tape.gradient(loss, weight), weight)])
    members = {"weight": weight} if is_weight_named else {}
    prefix = tf.train.Checkpoint(optimizer=saved, **members).save(tmp_path / "ckpt")

    weight.assign([5.0])
    restored = create_optimizer(is_scaled)
    if is_built:
        restored.build([weight])
    tf.train.Checkpoint(optimizer=restored).restore(prefix).expect_partial()
    if not is_built:
        restored.build([weight])
    assert weight.numpy() == expected_weight
    assert getattr(restored, "inner_optimizer", restored).momentums[0].numpy() == -0.5
