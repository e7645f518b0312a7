"""Saves and loads the terms that `add_loss` and `add_metric` gave a functional model.

They are listed in the first layer's entry, where other backends ignore them.
"""

import functools
from collections.abc import Callable
from typing import Any

from keras.src.models import functional

from keras_demitasse.src.compat import added_terms
from keras_demitasse.src.compat.patching import patch

_Config = dict[str, Any]


def install() -> None:
    patch(functional.Functional, "get_config", _save_added_terms)
    patch(functional, "functional_from_config", _load_added_terms)


def _save_added_terms(original: Callable[[Any], _Config]) -> Callable[[Any], _Config]:
    @functools.wraps(original)
    def get_config(model: Any) -> _Config:
        terms = added_terms.get_terms(model)
        if not terms or not functional.functional_like_constructor(type(model)):
            return original(model)
        outputs = [model.output, [term.tensor for term in terms]]
        config = original(functional.Functional(model.input, outputs, name=model.name))
        config["trainable"] = model.trainable
        config["output_layers"], references = config["output_layers"]
        config["layers"][0]["added_terms"] = [
            {"tensor": reference, "metric_name": term.metric_name}
            for reference, term in zip(references, terms, strict=True)
        ]
        return config

    return get_config


def _load_added_terms(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def functional_from_config(cls: Any, config: _Config, custom_objects: Any = None) -> Any:
        entries = config["layers"][0].get("added_terms") if config["layers"] else None
        if not entries:
            return original(cls, config, custom_objects)

        def create_model(inputs: Any, outputs: Any, **options: Any) -> Any:
            model = cls(inputs=inputs, outputs=outputs[0], **options)
            for tensor, entry in zip(outputs[1], entries, strict=True):
                added_terms.add_term(model, added_terms.Term(tensor, entry["metric_name"]))
            return model

        outputs = [config["output_layers"], [entry["tensor"] for entry in entries]]
        return original(create_model, config | {"output_layers": outputs}, custom_objects)

    return functional_from_config
