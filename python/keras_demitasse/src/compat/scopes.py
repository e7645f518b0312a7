"""What Keras keeps for the running thread, and gives no public or no quick way to read."""

from typing import Any

from keras.src.backend.common.global_state import get_global_attribute

RELIES_ON = {
    "backend.common.name_scope": ["name_scope_stack"],
    "backend.common.symbolic_scope": ["symbolic_scope"],
    "distribution.distribution_lib": ["GLOBAL_ATTRIBUTE_NAME"],
    "layers.layer": ["current_call_ctx", "entry_layer", "get_autocast_scope"],
}


def distribution() -> Any:
    return get_global_attribute("distribution")


def innermost_name_scope() -> Any:
    scopes = get_global_attribute("name_scope_stack")
    return scopes[-1] if scopes else None


def infers_shapes() -> bool:
    return get_global_attribute("symbolic_scope") is not None


def passed_on_by_layers() -> tuple[str | None, dict[str, Any]] | None:
    """Inside a layer's call: the type that variables are read in, and options like `training`."""
    context = get_global_attribute("current_call_ctx")
    autocast = get_global_attribute("autocast_scope")
    if context is None and autocast is None:
        return None
    passed = {} if context is None else vars(context)
    return autocast and autocast.dtype, {k: v for k, v in passed.items() if k != "entry_layer"}
