"""Small real image data sets, as 28x28x1 pixels from 0 to 255 with ten classes."""

import gzip
import socket
from pathlib import Path

import keras
import numpy as np

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")

Split = tuple[np.ndarray, np.ndarray]


def debian_fashion_mnist(split: str) -> Split:
    """The split "train" or "t10k" from Debian's dataset-fashion-mnist."""
    pixels = gzip.decompress((DEBIAN_FOLDER / f"{split}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((DEBIAN_FOLDER / f"{split}-labels-idx1-ubyte.gz").read_bytes())
    x = np.frombuffer(pixels, "uint8", offset=16).reshape(-1, 28, 28, 1)
    return x, np.frombuffer(labels, "uint8", offset=8)


def downloaded_fashion_mnist() -> tuple[Split, Split]:
    socket.setdefaulttimeout(15)
    (x, y), (test_x, test_y) = keras.datasets.fashion_mnist.load_data()
    return (x[..., None], y), (test_x[..., None], test_y)


def digits() -> tuple[Split, Split]:
    """The 1,797 handwritten digits of Alpaydin and Kaynak (UCI), enlarged from 8x8."""
    from sklearn.datasets import load_digits

    data = load_digits()
    enlarged = data.images.repeat(3, 1).repeat(3, 2) * (255 / 16)
    x = np.pad(enlarged, [(0, 0), (2, 2), (2, 2)]).astype("uint8")[..., None]
    return (x[:1500], data.target[:1500]), (x[1500:], data.target[1500:])


def best_available() -> tuple[str, Split, Split]:
    """A description, the training split and the test split."""
    if DEBIAN_FOLDER.exists():
        splits = debian_fashion_mnist("train"), debian_fashion_mnist("t10k")
        return "Fashion-MNIST, from Debian's dataset-fashion-mnist", *splits
    try:
        return "Fashion-MNIST, downloaded by Keras", *downloaded_fashion_mnist()
    except Exception:  # Keras reports a failed download as a plain Exception.
        return "scikit-learn's handwritten digits, as Fashion-MNIST could not be had", *digits()
