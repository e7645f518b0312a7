"""The generators of calls, in one module for each family of ops. `test_ops.py` runs them all."""

import importlib
import pkgutil
from collections.abc import Callable

# By the first name of an op under `tf`, or by a label if the calls name their own function.
GENERATORS: dict[str, tuple[Callable, float]] = {}


def register(*names: str, weight: float = 1.0):
    """Registers `generator(sampler, name) -> Call`. `weight` multiplies its number of calls."""

    def add_generator(generator):
        for name in names:
            assert name not in GENERATORS, f"{name} already has a generator."
            GENERATORS[name] = generator, weight
        return generator

    return add_generator


def import_families() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
