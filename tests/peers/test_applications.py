"""The smallest member of each family of `keras.applications`."""

import keras
import numpy as np
import pytest

SMALLEST = [
    *("ConvNeXtTiny", "DenseNet121", "EfficientNetB0", "EfficientNetV2B0", "InceptionResNetV2"),
    *("InceptionV3", "MobileNet", "MobileNetV2", "MobileNetV3Small", "NASNetMobile", "ResNet50"),
    *("ResNet50V2", "VGG16", "VGG19", "Xception"),
]
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.uniform(0, 1, (4, 96, 96, 3)).astype("float32"), np.arange(4)


def built(name):
    application = getattr(keras.applications, name)
    return application(
        weights=None, input_shape=X.shape[1:], classes=10, classifier_activation=None
    )


def logits(name, weights):
    model = built(name)
    model.set_weights(weights)
    model.compile(jit_compile=False)
    return model.predict_on_batch(X)


def test_no_family_is_left_out():
    families = {
        member.__module__ for name, member in vars(keras.applications).items() if name[0].isupper()
    }
    assert families == {getattr(keras.applications, name).__module__ for name in SMALLEST}


@pytest.mark.parametrize("name", SMALLEST)
def test_float32_outputs_match_a_peer(under, monkeypatch, name):
    model = built(name)
    # With the initial statistics, some of these give zeros whatever the input.
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(np.concatenate([X, RANDOM.uniform(0, 1, (12, *X.shape[1:]))]), training=True)
    peer = "tensorflow" if name == "NASNetMobile" else "torch"  # Keras refuses it on torch.
    want = under(peer, logits, name, model.get_weights())
    assert np.ptp(want, 0).max() > 1e-3 * np.abs(want).max()
    # Untrained and normalised, a deep network magnifies Winograd's noise thousands of times.
    np.testing.assert_allclose(model.predict_on_batch(X), want, atol=3e-3 * np.abs(want).max())
    monkeypatch.setenv("DEMITASSE_WINOGRAD", "never")
    direct = logits(name, model.get_weights())
    np.testing.assert_allclose(direct, want, atol=5e-4 * np.abs(want).max())


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16", "mixed_float16"])
@pytest.mark.parametrize("name", SMALLEST)
def test_a_training_step_moves_the_first_layer(name, policy):
    keras.config.set_dtype_policy(policy)
    model = built(name)
    optimizer = keras.optimizers.Adam(1e-4)
    if policy == "mixed_float16":  # From the default scale, the first steps may be skipped.
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=8.0)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    before = model.trainable_weights[0].numpy()
    assert np.isfinite(model.train_on_batch(X, Y))
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert np.abs(model.trainable_weights[0].numpy() - before).max() > 0
