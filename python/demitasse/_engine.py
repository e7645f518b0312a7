"""Python loads this only if the extension module of the same name is not beside it."""

import sys

raise ImportError(
    "Demitasse's engine is not built for Python {}.{}. ".format(*sys.version_info)
    + "Run `pip install .` in the checkout, or `make engine` to use it in place."
)
