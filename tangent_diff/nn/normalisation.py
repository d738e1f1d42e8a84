"""Normalisation of activations and of weights."""

import math
import numbers
from typing import Any

import numpy as np

from .. import runtime
from ..api import stop_gradient
from ..rules.arguments import size_of_shape
from ..rules.table import static
from ..runtime import check_shapes, select
from .compiling import chosen_by, exactly, operation
from .options import all_axes_but, axis_of, choice, integer, pattern, weak
from .primitives import affine, moments, root, standardise


def _by_channel(vector: Any, x: Any) -> Any:
    return None if vector is None else vector[(None, slice(None)) + (None,) * (x.ndim - 2)]


def _updated(running: Any, batch: Any, momentum: Any) -> Any:
    return None if running is None else stop_gradient((1 - momentum) * running + momentum * batch.reshape(-1))


@operation
def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> tuple[Any, Any, Any]:
    """Standardise each channel of `x`, `(N, C, ...)`. Returns the result and the running mean and variance.

    In training it uses the statistics of the batch, and returns the running ones moved towards them by `momentum`.
    Otherwise it uses the running ones and returns them. They are state, and have no gradient.
    """
    signature = "batch_norm: x[N, C, ...], running_mean[C], running_var[C], weight[C], bias[C]"
    check_shapes(signature, x, running_mean, running_var, weight, bias)
    weight, bias = _by_channel(weight, x), _by_channel(bias, x)
    if training:
        count = size_of_shape((x.shape[0], *x.shape[2:]))
        if count < 2:
            raise ValueError(f"batch_norm: training needs several values for each channel, but x has shape {x.shape}")
        y, mean, var = standardise(x, all_axes_but(x.ndim, 1), weak(eps), weight, bias)
        unbiased = count / (count - 1) * var
        return y, _updated(running_mean, mean, weak(momentum)), _updated(running_var, unbiased, weak(momentum))
    if running_mean is None or running_var is None:
        raise ValueError("batch_norm: running_mean and running_var are needed unless training=True")
    mean, var = stop_gradient(running_mean), stop_gradient(running_var)
    gain = (1.0 if weight is None else weight) / np.sqrt(_by_channel(var, x) + weak(eps))
    return affine(x - _by_channel(mean, x), gain, bias), mean, var


@operation
def layer_norm(
    x: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5, eps_mode: str = "inside"
) -> Any:
    """Standardise `x` over its last axes, which have `normalized_shape`. With "add", `eps` goes outside the root."""
    lengths = tuple(normalized_shape) if isinstance(normalized_shape, (tuple, list)) else (normalized_shape,)
    axes = tuple(range(np.ndim(x) - len(lengths), np.ndim(x)))
    if not 0 < len(lengths) <= np.ndim(x):
        raise ValueError(f"layer_norm: normalized_shape={lengths} is not the end of x's shape {np.shape(x)}")
    for axis, length in zip(axes, lengths):  # noqa: B905
        if x.shape[axis] != length:
            raise ValueError(f"layer_norm: normalized_shape={lengths} is not the end of x's shape {x.shape}")
    last = pattern(len(lengths))
    check_shapes(f"layer_norm: x[..., {last}], weight[{last}], bias[{last}]", x, weight, bias)
    if choice("layer_norm", "eps_mode", eps_mode, ("inside", "add")) == "inside":
        return affine(standardise(x, axes, weak(eps))[0], weight, bias)
    _, centred, var = moments(x, axes)
    return affine(centred / (root(var) + weak(eps)), weight, bias)


@operation
def group_norm(x: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Any:
    """Standardise each sample of `x`, `(N, C, ...)`, within each group of channels. `weight` and `bias` are `(C,)`."""
    groups = integer("group_norm", "num_groups", num_groups, 1)
    signature = f"group_norm with num_groups={groups}: x[N, {groups}*C, ...], weight[{groups}*C], bias[{groups}*C]"
    check_shapes(signature, x, weight, bias)
    grouped = x.reshape(len(x), groups, size_of_shape(x.shape[1:]) // groups)
    return affine(
        standardise(grouped, (2,), weak(eps))[0].reshape(x.shape), _by_channel(weight, x), _by_channel(bias, x)
    )


@operation
def local_response_norm(x: Any, size: int, alpha: Any = 1e-4, beta: Any = 0.75, k: Any = 1.0) -> Any:
    """`x / (k + alpha * m)**beta`, where `m` is the mean of `x**2` over `size` neighbouring channels."""
    size = integer("local_response_norm", "size", size, 1)
    check_shapes("local_response_norm: x[N, C, ...]", x)
    kernel, padding = (size,) + (1,) * (x.ndim - 2), ((size // 2, (size - 1) // 2),) + (0,) * (x.ndim - 2)
    energy = runtime.avg_pool((x**2)[:, None], kernel, stride=1, padding=padding).reshape(x.shape)
    return x / (weak(k) + weak(alpha) * energy) ** weak(beta)


@static
def _exponent(p: Any, eps_mode: str) -> float:
    if not (isinstance(p, numbers.Real) and float(p) > 0) or (p == math.inf and eps_mode == "inside"):
        raise ValueError(f"normalize: p must be positive, and finite with eps_mode='inside', not {p!r}")
    return float(p)


def _norm(x: Any, p: float, axes: tuple[int, ...], eps: Any) -> Any:
    """`(sum(|x|**p) + eps)**(1 / p)`, where `eps` may be None. Its slope is 0 where `x` is 0."""
    if p == math.inf:
        return np.abs(x).max(axes, keepdims=True)
    if p == 1 or p == 2:
        total = affine((np.abs(x) if p == 1 else x**2).sum(axes, keepdims=True), None, eps)
        return total if p == 1 else root(total)
    unit = stop_gradient(np.maximum(np.abs(x).max(axes, keepdims=True), 0.0 if eps is None else eps ** (1 / p)))
    unit = select(unit == 0, 1, unit)  # scaling by this keeps the powers from overflowing
    total = _power(np.abs(x) / unit, p).sum(axes, keepdims=True)
    return unit * _power(total if eps is None else total + eps * (1 / unit) ** p, 1 / p)


def _power(base: Any, exponent: float) -> Any:
    return select(base == 0, 0, select(base == 0, 1, base) ** exponent)


@operation
def normalize(x: Any, p: float = 2.0, dim: Any = 1, eps: Any = 1e-12, eps_mode: str = "max") -> Any:
    """`x` over its `p`-norm along `dim`, which may be a tuple.

    The divisor is `max(norm, eps)`, or `norm + eps` with "add". With "inside", `eps` is added under the root.
    """
    mode, eps = choice("normalize", "eps_mode", eps_mode, ("max", "add", "inside")), weak(eps)
    axes = tuple([axis_of("normalize", x, each) for each in (tuple(dim) if isinstance(dim, (tuple, list)) else (dim,))])
    norm = _norm(x, _exponent(exactly(p), mode), axes, eps if mode == "inside" else None)
    norm = chosen_by(norm, p, "the p of nn.normalize")
    return x / (select(norm < eps, eps, norm) if mode == "max" else norm + eps if mode == "add" else norm)


def _unit(vector: Any, eps: Any) -> Any:
    return vector / np.maximum(np.sqrt(vector @ vector), eps)


@operation
def spectral_norm(weight: Any, u: Any, n_power_iterations: int = 1, eps: Any = 1e-12, dim: int = 0) -> tuple[Any, Any]:
    """`weight` over its largest singular value, with `dim` as the rows. Returns that and the next `u`.

    Power iteration improves `u`, an estimate of the left singular vector. Both vectors count as constants.
    """
    axis, eps = axis_of("spectral_norm", weight, dim, "weight"), weak(eps)
    check_shapes(f"spectral_norm: weight[{pattern(weight.ndim, axis, 'R')}], u[R]", weight, u)
    rounds = integer("spectral_norm", "n_power_iterations", n_power_iterations, 0)
    matrix = np.moveaxis(weight, axis, 0) if axis else weight
    matrix = matrix if matrix.ndim == 2 else matrix.reshape(len(matrix), -1)
    fixed, u = stop_gradient(matrix), stop_gradient(u)
    v = _unit(u @ fixed, eps)
    for _ in range(rounds - 1):
        v = _unit(_unit(fixed @ v, eps) @ fixed, eps)
    if rounds:
        u = _unit(fixed @ v, eps)
    sigma = u @ (matrix @ v)
    return weight / sigma, u


@operation
def weight_standardization(weight: Any, dim: int = 0, eps: Any = 1e-5) -> Any:
    """Standardise `weight` over all axes but `dim`."""
    axis = axis_of("weight_standardization", weight, dim, "weight")
    return standardise(weight, all_axes_but(weight.ndim, axis), weak(eps))[0]
