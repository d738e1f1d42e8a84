"""The update rules. Each works on one leaf, or on a block of one, and changes none of its inputs."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..tree.mapping import inlined
from .numbers import root, setting, zeros
from .states import init
from .stepping import step


class Optimizer(NamedTuple):
    """`state = opt.init(params)`, then `params, state = opt.step(params, gradient, state)`.

    `init` also takes `train`, `freeze` and `tie`, which say which leaves are trained and which are one parameter.
    """

    init: Callable[..., Any]
    step: Callable[[Any, Any, Any], tuple[Any, Any]]


def _optimizer(update: Any, decay: Any, slots: tuple, maximize: bool, layouts: tuple = ()) -> Optimizer:
    """`init` creates a state with `slots`. `step` also accepts a state with any of the `layouts`."""
    rule = update, (slots, *layouts), decay, maximize
    return Optimizer(functools.partial(init, slots), functools.partial(step, rule))


def _times(factor: Any, value: Any, out: Any) -> Any:
    return factor * value if out is None else np.multiply(factor, value, out=out)


def _term(name: str, value: Any) -> Any:
    """None for a term that is switched off. The float 0.0 keeps it on, since it may have a derivative."""
    return None if isinstance(value, int) and value == 0 else setting(name, value)


def _descended(x: Any, rate: Any, direction: Any, out: Any) -> Any:
    return x - rate * direction if out is None else np.subtract(x, np.multiply(rate, direction, out=out), out=out)


def _sgd(settings: tuple, decay: Any, x: Any, d_x: Any, old: dict, out: dict) -> tuple:
    rate, momentum, dampening, nesterov = settings
    if decay is not None:
        d_x = d_x + decay * x
    has_buffer = "momentum_buffer" in old
    if momentum is None:
        return _descended(x, rate, d_x, out.get("x")), old if has_buffer else {"step": old["step"] + 1}
    # With a buffer, `step` counts the steps taken with nonzero momentum. Before the first, the buffer holds the last
    # gradient, which affects only the derivative with respect to a momentum of 0.0.
    count, before = (old["step"], old["momentum_buffer"]) if has_buffer else (0, zeros(x))
    if momentum == 0:
        buffer = momentum * before + d_x
        return x - rate * buffer, {"step": count, "momentum_buffer": buffer if count == 0 else before}
    if count == 0:
        buffer = _times(1.0, d_x, out.get("momentum_buffer"))
    else:
        buffer = _times(momentum, before, out.get("momentum_buffer"))
        buffer += (1 - dampening) * d_x
    direction = d_x + momentum * buffer if nesterov else buffer
    return _descended(x, rate, direction, out.get("x")), {"step": count + 1, "momentum_buffer": buffer}


@inlined
def sgd(
    rate: float = 1e-3,
    momentum: float = 0,
    weight_decay: float = 0,
    *,
    dampening: float = 0,
    nesterov: bool = False,
    maximize: bool = False,
) -> Optimizer:
    """Stochastic gradient descent, as `torch.optim.SGD`."""
    inertia, decay = _term("momentum", momentum), _term("weight_decay", weight_decay)
    if nesterov and (momentum == 0 or dampening != 0):
        raise ValueError("nesterov needs a momentum, and no dampening")
    settings = setting("rate", rate), inertia, setting("dampening", dampening), nesterov
    layouts = (), ("momentum_buffer",)  # a schedule may switch the momentum on or off
    return _optimizer(functools.partial(_sgd, settings), decay, layouts[0 if inertia is None else 1], maximize, layouts)


def _normalised(mean: Any, square: Any, eps: Any, out: Any) -> Any:
    if out is None:
        return mean / (root(square) + eps)
    return np.divide(mean, np.add(np.sqrt(square, out=out), eps, out=out), out=out)


def _adam(settings: tuple, decay: Any, x: Any, d_x: Any, old: dict, out: dict) -> tuple:
    rate, (first, second), eps, is_decoupled = settings
    if decay is not None and is_decoupled:
        x = (1 - rate * decay) * x
    elif decay is not None:
        d_x = d_x + decay * x
    count = old["step"] + 1
    mean = _times(first, old["exp_avg"], out.get("exp_avg"))
    mean += _times(1 - first, d_x, out.get("x"))  # the result's block is free until the end
    square = _times(second, old["exp_avg_sq"], out.get("exp_avg_sq"))
    square += _times(_times(1 - second, d_x, out.get("x")), d_x, out.get("x"))
    largest = np.maximum(old["max_exp_avg_sq"], square) if "max_exp_avg_sq" in old else square
    correction = (1 - second**count) ** 0.5  # applied to the scalars, which saves a division of the array
    direction = _normalised(mean, largest, eps * correction, out.get("x"))
    moved = _descended(x, rate * correction / (1 - first**count), direction, out.get("x"))
    new = {"step": count, "exp_avg": mean, "exp_avg_sq": square, "max_exp_avg_sq": largest}
    return moved, {name: new[name] for name in old}


def _adam_family(
    rate: Any, betas: Any, eps: Any, decay: Any, is_decoupled: bool, amsgrad: bool, maximize: bool
) -> Optimizer:
    if not isinstance(betas, (tuple, list)) or len(betas) != 2:
        raise TypeError("betas must be a pair of numbers")
    pair = setting("betas[0]", betas[0], 1), setting("betas[1]", betas[1], 1)
    slots = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq") if amsgrad else ("exp_avg", "exp_avg_sq")
    settings = setting("rate", rate), pair, setting("eps", eps), is_decoupled
    return _optimizer(functools.partial(_adam, settings), _term("weight_decay", decay), slots, maximize)


@inlined
def adam(
    rate: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0,
    amsgrad: bool = False,
    *,
    maximize: bool = False,
) -> Optimizer:
    """Adam, as `torch.optim.Adam`: weight decay is added to the gradient."""
    return _adam_family(rate, betas, eps, weight_decay, False, amsgrad, maximize)


@inlined
def adamw(
    rate: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 1e-2,
    amsgrad: bool = False,
    *,
    maximize: bool = False,
) -> Optimizer:
    """Adam with decoupled weight decay, as `torch.optim.AdamW`."""
    return _adam_family(rate, betas, eps, weight_decay, True, amsgrad, maximize)
