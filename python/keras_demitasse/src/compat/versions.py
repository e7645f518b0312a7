"""The Keras release that the backend supports. Its private names change in each minor release."""

import re

from keras.src.version import __version__

SUPPORTED_VERSION = (3, 16)


def check_keras_version() -> None:
    supported = "{}.{}".format(*SUPPORTED_VERSION)
    install_command = f"pip install 'keras=={supported}.*'"
    if tuple(map(int, re.findall(r"\d+", __version__)[:2])) != SUPPORTED_VERSION:
        raise ImportError(
            f"Demitasse requires Keras {supported}, but Keras {__version__} is installed. "
            f"Run: {install_command}"
        )
    if __version__.startswith(f"{supported}.0.dev"):
        raise ImportError(
            f"Keras {__version__} is a nightly build that predates the backend interface of "
            f"{supported}. Run: pip uninstall keras-nightly; {install_command}"
        )
