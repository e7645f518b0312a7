"""Which modules count as user code. KerasHub and other packages of models do."""

import sys
import sysconfig
import types
from typing import Any

_LIBRARIES = {
    *("demitasse", "keras", "keras_demitasse", "tensorflow", "tf_keras", "torch", "jax"),
    *("numpy", "scipy", "pandas", "ml_dtypes", "optree", "h5py"),
}
_STDLIB_DIRECTORY = sysconfig.get_path("stdlib")


def is_user_namespace(namespace: dict[str, Any]) -> bool:
    """`namespace` is the globals of a module or a function."""
    package = str(namespace.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names:
        # A script's own `profile.py` or `trace.py` shadows the standard module.
        return not (namespace.get("__file__") or _STDLIB_DIRECTORY).startswith(_STDLIB_DIRECTORY)
    return package not in _LIBRARIES and not package.startswith("namedtuple_")


def is_user_class(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    return module is None or is_user_namespace(vars(module))


def is_user_function(value: Any) -> bool:
    return type(value) is types.FunctionType and is_user_namespace(value.__globals__)
