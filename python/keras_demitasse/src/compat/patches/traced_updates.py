"""An optimizer's updates are most of the work of tracing a step, and the same for any data.

So Keras's own optimizers are traced once. A subclass may keep tensors for the step to read.
"""

import functools
from collections.abc import Callable
from typing import Any

from keras.src.optimizers.base_optimizer import BaseOptimizer

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src import cells, fragments
from keras_demitasse.src.compat import scopes
from keras_demitasse.src.compat.names import get_stateless_scope
from keras_demitasse.src.compat.patching import patch


def install() -> None:
    patch(BaseOptimizer, "apply", _applying_as_before)


def _is_plain(optimizer: Any) -> bool:
    return (
        engine.is_tracing()
        and type(optimizer).__module__.startswith("keras.")
        and optimizer.built
        and "update_step" not in vars(optimizer)
        and get_stateless_scope() is None
        and scopes.passed_on_by_layers() is None
        and not cells.are_watched()
    )


def _applying_as_before(theirs: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def apply(optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
        grads = list(grads)
        given = [grad for grad in grads if grad is not None]
        if not _is_plain(optimizer) or any(type(grad) is not Tensor for grad in given):
            return theirs(optimizer, grads, trainable_variables)
        variables = None if trainable_variables is None else list(trainable_variables)

        def update(tensors: list[Tensor]) -> list[Tensor]:
            remaining = iter(tensors)
            theirs(optimizer, [None if x is None else next(remaining) for x in grads], variables)
            return []

        # The guards hold these objects, so their ids stay their own.
        key = id(optimizer), *[x is None for x in grads], *map(id, variables or ())
        fragments.call(key, update, given)
        return None

    return apply
