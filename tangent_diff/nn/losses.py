"""Losses and metrics. Each loss gives one value for each element, or for each label."""

import math
from typing import Any

import numpy as np

from .. import runtime
from ..api import stop_gradient
from ..driver.modes.trees import dtype_of
from ..rules.arguments import laid_along
from ..rules.table import is_constant, static
from ..runtime import check_indices, check_shapes, select
from .compiling import array_module, operation
from .options import axis_of, integer, like, pattern, probability, weak
from .primitives import affine

_LEAST_LOG = -100.0


@operation
def huber(x: Any, target: Any, delta: Any = 1.0, scale: Any = 1.0) -> Any:
    """`scale * d**2 / 2` where `|d| < delta`, and the tangent of that beyond, with `d = x - target`."""
    error, delta = x - like(target, x), weak(delta)
    size = np.abs(error)
    return weak(scale) * select(size < delta, 0.5 * error**2, delta * (size - 0.5 * delta))


@operation
def epsilon_insensitive_loss(x: Any, target: Any, epsilon: Any) -> Any:
    """How far `|x - target|` exceeds `epsilon`."""
    size, epsilon = np.abs(x - like(target, x)), weak(epsilon)
    return select(size <= epsilon, 0, size - epsilon)


@operation
def mse_loss(x: Any, target: Any) -> Any:
    """`(x - target)**2`."""
    return (x - like(target, x)) ** 2


@operation
def l1_loss(x: Any, target: Any) -> Any:
    """`|x - target|`, with slope 0 at 0."""
    return np.abs(x - like(target, x))


@static
def _least_probability(dtype: Any) -> float:
    return max(math.exp(_LEAST_LOG), float(np.finfo(np.result_type(dtype, 1.0)).tiny))  # below `tiny`, 1 / p overflows


def _bounded_log(p: Any) -> Any:
    vanishes = np.abs(p) < _least_probability(dtype_of(p))
    return select(vanishes, _LEAST_LOG, np.log(select(vanishes, 1, p)))


@operation
def binary_cross_entropy(x: Any, target: Any, weight: Any = None) -> Any:
    """`-weight * (target * log(x) + (1 - target) * log(1 - x))`, where each logarithm is at least -100."""
    target = like(target, x)
    loss = -(target * _bounded_log(x) + (1 - target) * _bounded_log(1 - x))
    return loss if weight is None else like(weight, x) * loss


@operation
def binary_cross_entropy_with_logits(x: Any, target: Any, weight: Any = None, pos_weight: Any = None) -> Any:
    """`binary_cross_entropy` of `sigmoid(x)`, with no bound on the logarithms. `pos_weight` scales the first term."""
    target = like(target, x)
    positive = target if pos_weight is None else like(pos_weight, x) * target
    loss = positive * runtime.softplus(-1.0 * x) + (1 - target) * runtime.softplus(x)
    return loss if weight is None else like(weight, x) * loss


def _class_axis(name: str, x: Any, dim: Any) -> int:
    return axis_of(name, x, 0 if np.ndim(x) == 1 and dim == 1 else dim)


def _labels(name: str, x: Any, target: Any, axis: int, ignored: Any) -> Any:
    """`target` as an array, checked to hold one valid class for each slice of `x` along `axis`."""
    labels = array_module(x).asarray(target)
    if labels.dtype.kind not in "iu":
        raise ValueError(f"{name}: target of shape {labels.shape} must hold integer labels, not {labels.dtype}")
    check_shapes(f"{name}: x[{pattern(x.ndim, axis, 'C')}], target[{pattern(x.ndim, axis, None)}]", x, labels)
    check_indices(f"{name}: target", labels, x, axis, ignored)
    return labels


def _one_hot(x: Any, labels: Any, axis: int) -> Any:
    return np.expand_dims(labels, axis) == laid_along(array_module(x).arange(x.shape[axis]), axis, x.ndim)


def _class_weights(name: str, x: Any, weight: Any, axis: int) -> Any:
    if weight is None:
        return None
    check_shapes(f"{name}: x[{pattern(x.ndim, axis, 'C')}], weight[C]", x, weight)
    return laid_along(like(weight, x), axis, x.ndim)


def _label_loss(x: Any, labels: Any, weights: Any, axis: int, ignored: int) -> Any:
    chosen = _one_hot(x, labels, axis)
    if ignored >= 0:  # a negative label matches no class anyway
        chosen = chosen & np.expand_dims(labels != ignored, axis)
    loss = -select(chosen, x, 0).sum(axis)
    return loss if weights is None else loss * select(chosen, weights, 0).sum(axis)


@operation
def nll_loss(x: Any, target: Any, weight: Any = None, ignore_index: int = -100, dim: int = 1) -> Any:
    """`-weight[target] * x[target]` along `dim`, which is dropped. It is 0 where the label is `ignore_index`."""
    axis, ignored = _class_axis("nll_loss", x, dim), integer("nll_loss", "ignore_index", ignore_index, None)
    labels = _labels("nll_loss", x, target, axis, ignored)
    return _label_loss(x, labels, _class_weights("nll_loss", x, weight, axis), axis, ignored)


@operation
def cross_entropy(
    x: Any, target: Any, weight: Any = None, ignore_index: int = -100, label_smoothing: Any = 0.0, dim: int = 1
) -> Any:
    """The cross entropy of `softmax(x)` along `dim`, against integer labels or probabilities in the shape of `x`."""
    name, smoothing = "cross_entropy", probability("cross_entropy", "label_smoothing", label_smoothing)
    axis, ignored = _class_axis(name, x, dim), integer(name, "ignore_index", ignore_index, None)
    is_sharp = is_constant(smoothing) and smoothing == 0
    target, weights = array_module(x).asarray(target), _class_weights(name, x, weight, axis)
    log_p = runtime.log_softmax(x, axis)
    if target.dtype.kind == "f":
        check_shapes("cross_entropy: x[...], target[...]", x, target)
        shares = target if is_sharp else (1 - smoothing) * target + smoothing / x.shape[axis]
        return -_weighted_sum(affine(shares, weights, None), log_p, axis)
    labels = _labels(name, x, target, axis, ignored)
    loss = _label_loss(log_p, labels, weights, axis, ignored)
    if is_sharp:
        return loss
    uniform = _weighted_sum(affine(smoothing / x.shape[axis], weights, None), log_p, axis)
    return (1 - smoothing) * loss - select(labels == ignored, 0, uniform)


def _weighted_sum(shares: Any, log_p: Any, axis: int) -> Any:
    """The sum of `shares * log_p`, in which `0 * -inf` counts as 0."""
    return (shares * select((shares == 0) & (log_p == -np.inf), 0, log_p)).sum(axis)


@operation
def top_n_error(x: Any, target: Any, n: int = 1, dim: int = 1) -> Any:
    """1.0 where more than `n` scores along `dim` are at least that of the label, and 0.0 elsewhere."""
    axis, x = _class_axis("top_n_error", x, dim), stop_gradient(x)
    chosen = _one_hot(x, _labels("top_n_error", x, target, axis, None), axis)
    rivals = ~(x < select(chosen, x, 0).sum(axis, keepdims=True))
    return (rivals.sum(axis) > integer("top_n_error", "n", n, 1)).astype(np.result_type(x.dtype, 1.0))


@operation
def confusion_matrix(x: Any, target: Any, dim: int = 1) -> Any:
    """How often each label, by row, met each first largest score along `dim`, by column."""
    axis, xp = _class_axis("confusion_matrix", x, dim), array_module(x)
    labels, classes = _labels("confusion_matrix", x, target, axis, None), x.shape[axis]
    counts = xp.zeros((classes, classes), np.int64)
    xp.add.at(counts, (labels, stop_gradient(x).argmax(axis)), 1)
    return counts
