"""Dense layers, look-ups and attention."""

from typing import Any

import numpy as np

from .. import runtime
from ..api import stop_gradient
from ..rules.arguments import size_of_shape
from ..rules.table import static
from ..runtime import check_indices, check_shapes, select
from .augmentation import dropped
from .compiling import array_module, operation
from .options import integer, pattern, weak
from .primitives import affine


def project(x: Any, weight: Any, bias: Any) -> Any:
    if x.ndim <= 2:
        return affine(x @ weight.T, None, bias)
    rows = x.reshape(size_of_shape(x.shape[:-1]), x.shape[-1])  # one large product is quicker than a stack of them
    return project(rows, weight, bias).reshape(*x.shape[:-1], len(weight))


@operation
def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    """`x @ weight.T + bias`."""
    check_shapes("linear: x[..., I], weight[O, I], bias[O]", x, weight, bias)
    return project(x, weight, bias)


@operation
def embedding(indices: Any, weight: Any, padding_idx: int | None = None) -> Any:
    """`weight[indices]`. The row `padding_idx`, which may count from the end, gets no gradient."""
    indices = array_module(weight).asarray(indices)
    check_shapes("embedding: weight[V, E]", weight)
    if indices.dtype.kind not in "iu":
        raise ValueError(f"embedding: indices of shape {indices.shape} must be integers, not {indices.dtype}")
    check_indices("embedding: indices", indices, weight, 0)
    rows = weight[indices]
    if padding_idx is None:
        return rows
    row = integer("embedding", "padding_idx", padding_idx, None)
    if len(weight) <= (row if row >= 0 else -row - 1):
        raise ValueError(f"embedding: padding_idx={row} is out of range for weight of shape {weight.shape}")
    return select((indices == (row if row >= 0 else row + len(weight)))[..., None], stop_gradient(rows), rows)


@operation
def bool_scatter(values: Any, mask: Any, base: Any = None) -> Any:
    """A copy of `base`, or zeros, with `values` in order at the places where `mask` holds."""
    xp = array_module(values)
    mask = xp.asarray(mask)
    if mask.dtype != bool or not mask.ndim:
        raise ValueError(
            f"bool_scatter: mask must be a boolean array, but has dtype {mask.dtype} and shape {mask.shape}"
        )
    axes = pattern(mask.ndim)
    check_shapes(f"bool_scatter: values[K, ...], mask[{axes}], base[{axes}, ...]", values, mask, base)
    count = int(mask.sum())
    if count != len(values):
        raise ValueError(f"bool_scatter: values has shape {values.shape}, but mask selects {count} places")
    if base is None:
        result = xp.zeros(mask.shape + values.shape[1:], values.dtype)
    else:
        result = base.astype(np.result_type(base.dtype, values.dtype), copy=False).copy()
    result[mask] = values
    return result


def _masked(scores: Any, mask: Any) -> Any:
    if mask.dtype.kind not in "bf":
        raise ValueError(f"scaled_dot_product_attention: attn_mask must hold booleans or floats, not {mask.dtype}")
    check_shapes(_mask_signature(scores.ndim, tuple([length == 1 for length in mask.shape])), scores, mask)
    return select(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(scores.dtype, copy=False)


@static
def _mask_signature(ndim: int, is_one: tuple[bool, ...]) -> str:
    axes = [*(f"B{k}" for k in range(ndim - 2)), "L", "S"]
    trailing = ["1" if one else axis for axis, one in zip(axes[::-1], is_one[::-1], strict=False)][::-1]
    return f"scaled_dot_product_attention: scores[{', '.join(axes)}], attn_mask[{', '.join(trailing)}]"


@operation
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: Any = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    *,
    rng: Any = None,
) -> Any:
    """`dropout(softmax(scale * query @ key.mT + attn_mask)) @ value`. The scale defaults to `1 / sqrt(E)`.

    A boolean mask allows where it is True, and `is_causal` allows the keys up to each query's own position. A query
    that is allowed nothing gives 0.
    """
    name, xp = "scaled_dot_product_attention", array_module(query)
    check_shapes(f"{name}: query[..., L, E], key[..., S, E], value[..., S, V]", query, key, value)
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else weak(scale))) @ key.swapaxes(-1, -2)
    if attn_mask is not None:
        scores = _masked(scores, xp.asarray(attn_mask))
    if is_causal:
        scores = select(xp.arange(key.shape[-2]) <= xp.arange(query.shape[-2])[:, None], scores, -np.inf)
    attention = runtime.softmax(scores, -1)
    return dropped(name, "dropout_p", attention, dropout_p, True, rng, attention.ndim) @ value
