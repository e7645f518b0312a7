"""Attention with dropout or visible weights, which Keras composes with scores in 16 bits.

A softmax sees only the differences between scores, and rounding large scores loses those.
"""

import functools
from collections.abc import Callable
from typing import Any

from keras import layers

import demitasse._engine as engine
from demitasse._engine import Tensor
from keras_demitasse.src.compat.patching import patch
from keras_demitasse.src.convert import HALVES, Value, convert_to_tensor

_OF_BOTH = [
    *("_combine_equation", "_compute_causal_mask", "_dot_product_equation", "_dropout_layer"),
    *("_flash_attention", "_masked_softmax", "_softmax"),
]
RELIES_ON = {
    "layers.attention.grouped_query_attention:GroupedQueryAttention": [
        *(*_OF_BOTH, "_inverse_sqrt_head_dim", "_return_attention_scores")
    ],
    "layers.attention.multi_head_attention:MultiHeadAttention": [
        *_OF_BOTH,
        "_inverse_sqrt_key_dim",
    ],
    "layers.layer:Layer": ["_convert_input_args"],
}

Method = Callable[..., Any]


def install() -> None:
    patch(layers.MultiHeadAttention, "_compute_attention", _multi_head)
    patch(layers.GroupQueryAttention, "_compute_attention", _grouped_query)


def _multi_head(theirs: Method) -> Method:
    @functools.wraps(theirs)
    def compute(
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Value | None = None,
        training: bool | None = None,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        if not _is_composed(layer, query, layer.dropout > 0 or return_attention_scores):
            options = (attention_mask, training, return_attention_scores, use_causal_mask)
            return theirs(layer, query, key, value, *options)
        products = engine.einsum(layer._dot_product_equation, [key, query], "float32")
        mask = _mask(layer, query, value, attention_mask, use_causal_mask)
        return _attend(layer, products * layer._inverse_sqrt_key_dim, value, mask, training)

    return compute


def _grouped_query(theirs: Method) -> Method:
    @functools.wraps(theirs)
    def compute(
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Value | None = None,
        training: bool | None = None,
        use_causal_mask: bool = False,
    ) -> Any:
        if not _is_composed(layer, query, layer.dropout > 0 or layer._return_attention_scores):
            return theirs(layer, query, key, value, attention_mask, training, use_causal_mask)
        products = engine.einsum(layer._dot_product_equation, [query, key], "float32")
        mask = _mask(layer, query, value, attention_mask, use_causal_mask)
        return _attend(layer, products * layer._inverse_sqrt_head_dim, value, mask, training)

    return compute


def _is_composed(layer: Any, query: Tensor, needs_weights: bool) -> bool:
    """Otherwise Keras calls `dot_product_attention`, computes in float32, or refuses."""
    is_half = type(query) is Tensor and query.dtype in HALVES
    return is_half and (needs_weights or query.ndim != 4) and not layer._flash_attention


def _mask(layer: Any, query: Tensor, value: Tensor, mask: Value | None, causal: bool) -> Any:
    if not causal:
        return mask
    earlier = layer._compute_causal_mask(query, value)
    return earlier if mask is None else convert_to_tensor(mask, "bool") & earlier


def _attend(
    layer: Any, scores: Tensor, value: Tensor, mask: Value | None, training: bool | None
) -> tuple[Tensor, Tensor]:
    layer._softmax._convert_input_args = False  # It would round the scores on entry.
    mask = None if mask is None else convert_to_tensor(mask)
    weights = engine.loose_cast(layer._masked_softmax(scores, mask), value.dtype)
    kept = layer._dropout_layer(weights, training=training) if layer.dropout > 0 else weights
    return engine.einsum(layer._combine_equation, [kept, value], None), weights
