"""The timed workloads, in portable Keras 3. Import after choosing a backend.

The first four are the reference; the others show that its speed carries over to other models.
"""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
from keras import layers

Batch = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Workload:
    build: Callable[[], keras.Model]
    samples: Callable[[int], Batch]
    loss: str | keras.losses.Loss
    batch_size: int


def calibrate(base: keras.Model) -> None:
    """Give batch norm real statistics: without them a frozen random trunk decays to zeros."""
    for layer in base.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    base(images((224, 224, 3), 1)(4)[0], training=True)


def efficientnet(trainable: bool) -> keras.Model:
    """EfficientNetB0 under a new 101-way head, with a float32 softmax."""
    base = keras.applications.EfficientNetB0(include_top=False, weights=None)
    if not trainable:
        calibrate(base)
    base.trainable = trainable
    inputs = keras.Input((224, 224, 3))
    features = base(inputs) if trainable else base(inputs, training=False)
    logits = layers.Dense(101)(layers.GlobalAveragePooling2D()(features))
    return keras.Model(inputs, layers.Activation("softmax", dtype="float32")(logits))


def fashion_cnn(classes: int = 8) -> keras.Model:
    """Three blocks of batch norm, 5x5 ELU convolution, pooling and dropout."""
    inputs = x = keras.Input((28, 28, 1))
    for filters in (64, 128, 256):
        x = layers.BatchNormalization()(x)
        x = layers.Conv2D(filters, 5, padding="same", activation="elu")(x)
        x = layers.Dropout(0.25)(layers.MaxPooling2D(2)(x))
    x = layers.Dense(256, activation="elu")(layers.Flatten()(x))
    logits = layers.Dense(classes)(layers.Dropout(0.5)(x))
    return keras.Model(inputs, layers.Activation("softmax", dtype="float32")(logits))


def itransformer(variates: int = 21, width: int = 512, depth: int = 3) -> keras.Model:
    """A 96-step forecaster with one token a variate and a channels-first Conv1D feed-forward."""
    inputs = keras.Input((96, variates))
    x = layers.Dropout(0.1)(layers.Dense(width)(layers.Permute((2, 1))(inputs)))
    for _ in range(depth):
        attended = layers.MultiHeadAttention(8, width // 8, dropout=0.1)(x, x)
        x = layers.LayerNormalization(epsilon=1e-5)(x + layers.Dropout(0.1)(attended))
        y = layers.Permute((2, 1))(x)
        y = layers.Conv1D(width, 1, activation="gelu", data_format="channels_first")(y)
        y = layers.Conv1D(width, 1, data_format="channels_first")(layers.Dropout(0.1)(y))
        y = layers.Dropout(0.1)(layers.Permute((2, 1))(y))
        x = layers.LayerNormalization(epsilon=1e-5)(x + y)
    forecast = layers.Dense(96)(layers.LayerNormalization(epsilon=1e-5)(x))
    return keras.Model(inputs, layers.Permute((2, 1), dtype="float32")(forecast))


def classifier(application: Callable[..., keras.Model]) -> keras.Model:
    """One of Keras's ImageNet models, from random weights, with a float32 softmax."""
    base = application(weights=None, input_shape=(224, 224, 3), classifier_activation=None)
    return keras.Model(base.input, layers.Activation("softmax", dtype="float32")(base.output))


def unet(widths: tuple[int, ...] = (32, 64, 128, 256), classes: int = 3) -> keras.Model:
    """Four levels of two 3x3 convolutions with batch norm, around a bottom twice as wide."""

    def block(x: keras.KerasTensor, width: int) -> keras.KerasTensor:
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same", use_bias=False)(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        return x

    inputs = x = keras.Input((128, 128, 3))
    skips = []
    for width in widths:
        skips.append(block(x, width))
        x = layers.MaxPooling2D(2)(skips[-1])
    x = block(x, 2 * widths[-1])
    for width in reversed(widths):
        x = block(
            layers.Concatenate()([layers.Conv2DTranspose(width, 2, 2)(x), skips.pop()]), width
        )
    logits = layers.Conv2D(classes, 1)(x)
    return keras.Model(inputs, layers.Activation("softmax", dtype="float32")(logits))


def recurrent(layer: type[keras.Layer]) -> keras.Model:
    """A text classifier with two recurrent layers, of which the first runs both ways."""
    first = layers.Bidirectional(layer(128, return_sequences=True))
    stack = [layers.Embedding(10_000, 128), first, layer(128), layers.Dense(4)]
    softmax = layers.Activation("softmax", dtype="float32")
    return keras.Sequential([keras.Input((100,), dtype="int32"), *stack, softmax])


def texts(count: int) -> Batch:
    rng = np.random.default_rng(0)
    return rng.integers(0, 10_000, (count, 100), "int32"), rng.integers(0, 4, count, "int32")


def images(shape: tuple[int, ...], classes: int) -> Callable[[int], Batch]:
    def samples(count: int) -> Batch:
        rng = np.random.default_rng(0)
        pixels = rng.integers(0, 256, (count, *shape), dtype="uint8").astype("float32")
        return pixels, rng.integers(0, classes, count).astype("int32")

    return samples


def series(count: int) -> Batch:
    walk = np.random.default_rng(0).normal(0, 0.1, (count, 192, 21)).cumsum(1).astype("float32")
    return walk[:, :96].copy(), walk[:, 96:].copy()


def segmentations(count: int) -> Batch:
    labels = np.random.default_rng(1).integers(0, 3, (count, 128, 128)).astype("int32")
    return images((128, 128, 3), 1)(count)[0], labels


def imagenet(application: Callable[..., keras.Model]) -> Workload:
    return Workload(lambda: classifier(application), images((224, 224, 3), 1000), CROSSENTROPY, 16)


CROSSENTROPY = "sparse_categorical_crossentropy"
WORKLOADS = {
    "transfer": Workload(lambda: efficientnet(False), images((224, 224, 3), 101), CROSSENTROPY, 32),
    "finetune": Workload(lambda: efficientnet(True), images((224, 224, 3), 101), CROSSENTROPY, 32),
    "fashion": Workload(fashion_cnn, images((28, 28, 1), 8), CROSSENTROPY, 100),
    "itransformer": Workload(itransformer, series, "mse", 32),
    "mobilenet": imagenet(keras.applications.MobileNetV2),
    "resnet": imagenet(keras.applications.ResNet50),
    "convnext": imagenet(keras.applications.ConvNeXtTiny),
    "unet": Workload(unet, segmentations, CROSSENTROPY, 16),
    "lstm": Workload(lambda: recurrent(layers.LSTM), texts, CROSSENTROPY, 32),
    "gru": Workload(lambda: recurrent(layers.GRU), texts, CROSSENTROPY, 32),
}
