"""The result of `get_concrete_function`: a function with its arguments' specs and Python values."""

import functools
import inspect
from typing import Any, NoReturn

import optree

from keras_demitasse.tf import signatures
from keras_demitasse.tf.table import Op


class Concrete:
    """`signature` describes the leading parameters, and `keywords` those that follow by name."""

    def __init__(
        self, function: Op, signature: Any, keywords: dict[str, Any] | None = None
    ) -> None:
        constants = {name: x for name, x in (keywords or {}).items() if _is_constant(x)}
        self.function = functools.partial(function, **constants) if constants else function
        self.signature = signature

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"A concrete function has no '{name}' in Demitasse, which builds no graph of "
            "TensorFlow's. It can be called, or given to `tf.saved_model.save`."
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        parameters = inspect.signature(self.function).parameters.values()
        positional = [x for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
        for parameter, spec in list(zip(positional, self.signature, strict=False))[len(args) :]:
            value = kwargs.pop(parameter.name, spec if _is_constant(spec) else parameter.default)
            if value is parameter.empty:
                raise TypeError(f"The concrete function needs the argument `{parameter.name}`.")
            args += (value,)
        for index, (value, spec) in enumerate(zip(args, self.signature, strict=False)):
            if _is_constant(spec) and value is not spec and value != spec:
                raise TypeError(f"Argument {index} was traced as {spec!r}, got {value!r}.")
        specs = [None if _is_constant(spec) else spec for spec in self.signature]
        args, kwargs = signatures.convert_arguments(self.function, specs, args, kwargs)
        return self.function(*args, **kwargs)


def _is_constant(spec: Any) -> bool:
    return not any(map(_is_spec, optree.tree_leaves(spec, _is_spec, namespace="keras")))


def _is_spec(value: Any) -> bool:
    return hasattr(value, "dtype") or hasattr(value, "element_spec")
