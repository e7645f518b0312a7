"""Transfer learning and then fine-tuning in mixed precision, on a folder of images.

    KERAS_BACKEND=demitasse python transfer_learning.py FOLDER [--preset hf://timm/resnet18.a1_in1k]

FOLDER has a folder of images for each class. The base is EfficientNetB0 with Keras's ImageNet
weights, or else a KerasHub preset. It needs Pillow. It is plain Keras, so any backend runs it.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
from keras import layers

BATCH_SIZE = 32
HELD_OUT = 0.3
IMAGENET_MEAN, IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def load_folder(folder: Path, size: int) -> tuple[np.ndarray, np.ndarray]:
    classes = sorted(path for path in folder.iterdir() if path.is_dir())
    files = [(file, label) for label, path in enumerate(classes) for file in sorted(path.iterdir())]
    files = [files[place] for place in np.random.default_rng(0).permutation(len(files))]
    images = [
        keras.utils.load_img(file, target_size=(size, size), interpolation="bilinear")
        for file, _ in files
    ]
    return np.stack(images), np.array([label for _, label in files])


def pretrained_base(preset: str | None) -> keras.Model:
    """It takes pixels from 0 to 255."""
    if preset is None:
        return keras.applications.EfficientNetB0(include_top=False)
    import keras_hub

    scaling = layers.Rescaling(1 / 255 / IMAGENET_DEVIATION, -IMAGENET_MEAN / IMAGENET_DEVIATION)
    pixels = keras.Input((None, None, 3))
    return keras.Model(pixels, keras_hub.models.Backbone.from_preset(preset)(scaling(pixels)))


def train(
    folder: Path, preset: str | None, policy: str, size: int = 224, epochs: int = 3
) -> list[float]:
    """The held-out accuracy after each of the two stages."""
    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy(policy)
    x, y = load_folder(folder, size)
    base = pretrained_base(preset)
    inputs = keras.Input(x.shape[1:])
    features = layers.GlobalAveragePooling2D()(base(inputs))
    logits = layers.Dense(int(y.max()) + 1, kernel_initializer="zeros")(features)
    model = keras.Model(inputs, layers.Activation("softmax", dtype="float32")(logits))

    accuracies = []
    for trains_base, rate in [(False, 1e-2), (True, 2e-4)]:
        base.trainable = trains_base
        # The statistics of ImageNet are better than those of a few small batches.
        for layer in base._flatten_layers():
            if isinstance(layer, layers.BatchNormalization):
                layer.trainable = False
        steps = epochs * int(np.ceil(len(x) * (1 - HELD_OUT) / BATCH_SIZE))
        optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(rate, steps))
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
        run = model.fit(x, y, BATCH_SIZE, epochs, verbose=2, validation_split=HELD_OUT)
        accuracies.append(run.history["val_accuracy"][-1])
    return accuracies


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--preset")
    parser.add_argument("--policy", default="mixed_bfloat16")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=3, help="of each stage")
    frozen, tuned = train(**vars(parser.parse_args()))
    print(f"Held-out accuracy: {frozen:.1%} with the base frozen, {tuned:.1%} after fine-tuning")
