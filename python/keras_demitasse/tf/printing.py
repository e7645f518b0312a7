"""`tf.print`, in TensorFlow's format. It reads values, so its caller is not compiled."""

import pprint
import sys
from typing import Any

import keras
import numpy as np

import demitasse._engine as engine
from keras_demitasse.src import pipelines
from keras_demitasse.src.compat import scopes

_FILE_PREFIX = "file://"


class _Text(str):
    """It appears without quotes in a container."""

    __repr__ = str.__str__


def print_(
    *inputs: Any, output_stream: Any = None, summarize: int = 3, sep: str = " ", end: str = "\n"
) -> None:
    if scopes.infers_shapes():
        return
    if engine.is_tracing():
        raise engine.TraceError("`tf.print` prints at every call.")
    if len(inputs) == 1 and pipelines.is_text(inputs[0]) and inputs[0].shape.rank == 0:
        inputs = (inputs[0].numpy().decode(errors="replace"),)  # Alone, it has no quotes.
    text = sep.join(_format_input(x, summarize) for x in inputs) + end
    if isinstance(output_stream, str):
        if not output_stream.startswith(_FILE_PREFIX):
            raise ValueError(f"`output_stream` must start with 'file://', got {output_stream!r}.")
        with open(output_stream.removeprefix(_FILE_PREFIX), "a", encoding="utf-8") as file:
            file.write(text)
    elif callable(output_stream):  # A logging function.
        output_stream(text)
    else:
        (output_stream or sys.stderr).write(text)


def _format_input(value: Any, edge_count: int) -> str:
    def format_leaf(x: Any) -> Any:
        return _Text(_format_array(np.asarray(x.numpy()), edge_count)) if hasattr(x, "numpy") else x

    value = keras.tree.map_structure(format_leaf, value)
    return value if isinstance(value, str) else pprint.pformat(value)


def _format_array(array: np.ndarray, edge_count: int, depth: int = 1) -> str:
    if array.ndim == 0:
        return _format_element(array[()])

    def format_rows(rows: np.ndarray) -> list[str]:
        return [_format_array(np.asarray(row), edge_count, depth + 1) for row in rows]

    if 0 < 2 * edge_count < len(array):
        parts = [*format_rows(array[:edge_count]), "...", *format_rows(array[-edge_count:])]
    else:
        parts = format_rows(array)
    separator = "\n" * (array.ndim - 1) + " " * (depth if array.ndim > 1 else 1)
    return f"[{separator.join(parts)}]"


def _format_element(x: Any) -> str:
    """A float has the digits of its dtype, or more if they do not identify it."""
    if isinstance(x, bytes):
        return f'"{x.decode(errors="replace")}"'
    if np.asarray(x).dtype.kind in "biu":
        return str(int(x))
    if isinstance(x, np.complexfloating) or not isinstance(x, np.generic):
        return str(x)
    x, short, long = (x, 15, 17) if isinstance(x, np.float64) else (np.float32(x), 6, 9)
    text = f"{x:.{short}g}"
    return text if type(x)(text) == x else f"{x:.{long}g}"
