"""Optimisers as pure functions, with PyTorch's update rules. The compiler inlines them, to differentiate a step."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .driver.modes.trees import dtype_of, is_complex, is_float
from .frontend.calls.operators import INTRINSICS
from .runtime.arrays import namespace
from .runtime.roles import Role
from .tree.mapping import as_differentiated, cast_like, inlined, is_number, is_scalar, leaves, walk

_ROLE = Role.INLINED

__all__ = ["adam", "adamw", "clip_by_global_norm", "sgd"]


class Optimizer(NamedTuple):
    """`state = opt.init(params)`, then `params, state = opt.step(params, gradient, state)`."""

    init: Callable[[Any], Any]
    step: Callable[[Any, Any, Any], tuple[Any, Any]]


def _root(square: Any) -> Any:
    return np.sqrt(square)


def _root_with_finite_slope(square: Any) -> Any:
    """A gradient that is exactly zero must not turn the derivative of a step into NaN."""
    return np.where(square == 0, 0, np.sqrt(np.where(square == 0, 1, square)))


INTRINSICS[_root] = lambda cx, square: cx.call(_root_with_finite_slope, square)


def _working(leaf: Any) -> Any:
    """A leaf in the form that updates work on: real, and at least float32 so that squares and `eps` fit."""
    if is_complex(leaf):
        return namespace(leaf).stack([leaf.real, leaf.imag])
    return leaf.astype(np.float32) if dtype_of(leaf) == np.float16 else leaf


def _zeros(leaf: Any) -> Any:
    return type(leaf)(0) if is_scalar(leaf) else np.zeros_like(leaf)


@inlined
def _init(slots: tuple, params: Any) -> Any:
    def start(path: str, leaf: Any) -> Any:
        return {"step": 0, **{name: _zeros(_working(leaf)) for name in slots}} if is_float(leaf) else None

    return walk(start, as_differentiated(params))


def _has_slots(state: dict, slots: tuple) -> bool:
    return len(state) == 1 + len(slots) and all([name in state for name in slots])


def _check(path: str, leaf: Any, gradient: Any, state: Any, layouts: tuple) -> None:
    if not is_float(leaf):
        raise TypeError(f"params{path} has a gradient, but is not floating-point")
    if not is_number(gradient) or is_complex(gradient) != is_complex(leaf):
        kind = "complex" if is_complex(leaf) else "real"
        raise TypeError(f"gradient{path} should be a {kind} number or array, as the parameter is")
    if np.shape(gradient) != np.shape(leaf):
        raise ValueError(f"gradient{path} has shape {np.shape(gradient)}, but should have shape {np.shape(leaf)}")
    if not isinstance(state, dict) or not any([_has_slots(state, slots) for slots in layouts]):
        raise ValueError(f"state{path} is not from this optimiser: make it with opt.init(params)")


@inlined
def _step(update: Any, layouts: tuple, maximize: bool, params: Any, gradient: Any, state: Any) -> tuple[Any, Any]:
    def advance(path: str, leaf: Any, d_leaf: Any, old: Any) -> tuple:
        if d_leaf is None:
            return leaf, old
        _check(path, leaf, d_leaf, old, layouts)
        x, d_x = _working(leaf), _working(d_leaf)
        if any([np.shape(old[name]) != np.shape(x) for name in old if name != "step"]):
            raise ValueError(f"state{path} was made for a parameter of another shape")
        moved, new = update(x, -d_x if maximize else d_x, old)
        moved = moved[0] + 1j * moved[1] if is_complex(leaf) else moved
        return cast_like(moved, leaf), {name: new[name] if name == "step" else cast_like(new[name], x) for name in new}

    params = as_differentiated(params)
    pairs = walk(advance, params, (gradient, state), ("gradient", "state"))
    return _column(params, pairs, 0), _column(params, pairs, 1)


def _column(like: Any, pairs: Any, k: int) -> Any:
    return walk(lambda path, leaf, pair: pair[k], like, (pairs,), ("pairs",))


def _optimizer(update: Any, settings: tuple, slots: tuple, maximize: bool, layouts: tuple = ()) -> Optimizer:
    """`init` creates a state with `slots`. `step` also accepts a state with any of the `layouts`."""
    step = functools.partial(_step, functools.partial(update, *settings), (slots, *layouts), maximize)
    return Optimizer(functools.partial(_init, slots), step)


def _setting(name: str, value: Any, limit: Any = None) -> Any:
    if not is_number(value) or np.ndim(value) != 0 or is_complex(value):
        raise TypeError(f"{name} must be a real number, not a {type(value).__name__}")
    if not value >= 0:
        raise ValueError(f"{name} must be at least 0, not {value}")
    if limit is not None and not value < limit:
        raise ValueError(f"{name} must be below {limit}, not {value}")
    return float(value)  # a Python float does not promote float32


def _term(name: str, value: Any) -> Any:
    """None for a term that is switched off. The float 0.0 keeps it on, since it may have a derivative."""
    return None if isinstance(value, int) and value == 0 else _setting(name, value)


def _sgd(rate: Any, momentum: Any, dampening: Any, decay: Any, nesterov: bool, x: Any, d_x: Any, old: dict) -> tuple:
    if decay is not None:
        d_x = d_x + decay * x
    has_buffer = "momentum_buffer" in old
    if momentum is None:
        return x - rate * d_x, old if has_buffer else {"step": old["step"] + 1}
    # With a buffer, `step` counts the steps taken with nonzero momentum. Before the first, the buffer holds the last
    # gradient, which affects only the derivative with respect to a momentum of 0.0.
    count, before = (old["step"], old["momentum_buffer"]) if has_buffer else (0, _zeros(x))
    if momentum == 0:
        buffer = momentum * before + d_x
        return x - rate * buffer, {"step": count, "momentum_buffer": buffer if count == 0 else before}
    buffer = 1.0 * d_x if count == 0 else momentum * before + (1 - dampening) * d_x
    return x - rate * (d_x + momentum * buffer if nesterov else buffer), {"step": count + 1, "momentum_buffer": buffer}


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
    settings = _setting("rate", rate), inertia, _setting("dampening", dampening), decay, nesterov
    layouts = (), ("momentum_buffer",)  # a schedule may switch the momentum on or off
    return _optimizer(_sgd, settings, layouts[0 if inertia is None else 1], maximize, layouts)


def _adam(rate: Any, betas: tuple, eps: Any, decay: Any, shrinkage: Any, x: Any, d_x: Any, old: dict) -> tuple:
    if decay is not None:
        d_x = d_x + decay * x
    if shrinkage is not None:
        x = (1 - rate * shrinkage) * x
    (first, second), step = betas, old["step"] + 1
    mean = first * old["exp_avg"] + (1 - first) * d_x
    square = second * old["exp_avg_sq"] + (1 - second) * d_x * d_x
    largest = np.maximum(old["max_exp_avg_sq"], square) if "max_exp_avg_sq" in old else square
    spread = _root(largest) / (1 - second**step) ** 0.5 + eps
    moved = x - rate / (1 - first**step) * mean / spread
    new = {"step": step, "exp_avg": mean, "exp_avg_sq": square, "max_exp_avg_sq": largest}
    return moved, {name: new[name] for name in old}


def _adam_family(rate: Any, betas: Any, eps: Any, decays: tuple, amsgrad: bool, maximize: bool) -> Optimizer:
    if not isinstance(betas, (tuple, list)) or len(betas) != 2:
        raise TypeError("betas must be a pair of numbers")
    pair = _setting("betas[0]", betas[0], 1), _setting("betas[1]", betas[1], 1)
    slots = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq") if amsgrad else ("exp_avg", "exp_avg_sq")
    return _optimizer(_adam, (_setting("rate", rate), pair, _setting("eps", eps), *decays), slots, maximize)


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
    return _adam_family(rate, betas, eps, (_term("weight_decay", weight_decay), None), amsgrad, maximize)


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
    return _adam_family(rate, betas, eps, (None, _term("weight_decay", weight_decay)), amsgrad, maximize)


@inlined
def clip_by_global_norm(gradient: Any, max_norm: float) -> Any:
    """Return the gradient, scaled down so that the 2-norm of all its floats together is at most `max_norm`.

    As in `torch.nn.utils.clip_grad_norm_`, the factor is `min(1, max_norm / (norm + 1e-6))`.
    """
    limit = _setting("max_norm", max_norm)
    parts = [namespace(leaf).asarray(_working(leaf), np.float64) for leaf in leaves(gradient) if is_float(leaf)]
    factor = np.minimum(1.0, limit / (_root(sum([np.sum(part * part) for part in parts], 0.0)) + 1e-6))
    return walk(lambda path, leaf: cast_like(leaf * factor, leaf) if is_float(leaf) else leaf, gradient)
