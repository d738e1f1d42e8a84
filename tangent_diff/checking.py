"""Compares derivatives with finite differences."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .api import ArgNums, jvp, vjp
from .driver.modes import trees
from .driver.options import make_options
from .frontend.parsing.origins import rule_for
from .runtime.arrays import is_array, namespace, on_device
from .runtime.errors import BadArgument, DifferentiationError
from .runtime.objects import entries
from .runtime.roles import Role

_ROLE = Role.INLINED

_ELEMENTS = 12  # of each leaf that are checked one by one; a random direction covers the rest


def _host(value: Any) -> np.ndarray:
    return np.asarray(value.get() if on_device(value) else value, complex if trees.is_complex(value) else float)


def _paths(tree: Any, path: str) -> Iterator[str]:
    """The names of a tree's floats, in order."""
    if trees.is_float(tree):
        yield path
    for key, child in entries(tree).items() if trees.is_branch(tree) else ():
        yield from _paths(child, f"{path}.{key}" if trees.form(tree) == "object" else f"{path}[{key!r}]")


def _like(leaf: Any, values: np.ndarray) -> Any:
    return namespace(leaf).asarray(values, leaf.dtype) if is_array(leaf) else type(leaf)(values)


def _with_values(tree: Any, values: Sequence[np.ndarray]) -> Any:
    left = list(values)[::-1]
    return trees.mapped(lambda leaf: _like(leaf, left.pop()) if trees.is_float(leaf) else copy.deepcopy(leaf), tree)


def _dot(first: Any, second: Any) -> float:
    pairs = zip(trees.floats(first), trees.floats(second), strict=True)
    return sum(float(np.vdot(_host(a), _host(b)).real) for a, b in pairs)


def _next_order(function: Callable[[Any], Any], weights: Any) -> Callable[[Any], Any]:
    return lambda point: vjp(function, point)[1](weights)[0]


def _as_function(args: tuple, positions: list[int], state: list) -> Callable[[Any], Any]:
    """A function of the differentiated arguments alone. `state` holds all the arguments, then the callable."""
    order = tuple(positions.index(k) if k in positions else None for k in range(len(args)))

    def function(point: tuple) -> Any:
        return state[1](*[state[0][k] if place is None else point[place] for k, place in enumerate(order)])

    return function


def _turned(leaf: Any, values: Any, rng: Any) -> Any:
    """`values`, rotated by random phases if the leaf is complex."""
    return values * np.exp(2j * np.pi * rng.random(np.shape(leaf))) if trees.is_complex(leaf) else values


def _directions(leaves: list[np.ndarray], names: list[str], rng: Any) -> Iterator[tuple[str, list[np.ndarray]]]:
    for k, (leaf, name) in enumerate(zip(leaves, names, strict=True)):
        direction = [np.zeros(each.shape) for each in leaves]
        for position in sorted(rng.permutation(leaf.size)[:_ELEMENTS]):
            element = f"{name}, element {tuple(map(int, np.unravel_index(position, leaf.shape)))}"
            for unit, part in ((1.0, ""), (1j, " (imaginary part)"))[: 1 + trees.is_complex(leaf)]:
                direction[k] = np.zeros_like(leaf)
                direction[k].flat[position] = unit
                yield element + part, direction
        if leaf.size > _ELEMENTS:
            direction[k] = _turned(leaf, rng.normal(size=leaf.shape), rng) / np.sqrt(leaf.size)
            yield f"{name}, a random mix of its elements", direction


def check_grads(f: Callable[..., Any], args: Sequence[Any], argnums: ArgNums = 0, order: int = 2) -> None:
    """Compare both modes of `f`'s derivatives at `args`, up to `order`, with central differences.

    An `AssertionError` names the argument, element, mode and order. `args` are left as they are.
    """
    if not isinstance(args, (tuple, list)):
        raise BadArgument("check_grads takes a tuple of arguments", remedy="Write check_grads(f, (x,)).")
    targets: Any = make_options("grad", argnums).targets
    if order < 1 or not all(-len(args) <= k < len(args) for k in targets):
        raise BadArgument(
            f"cannot check argnums={argnums} of {len(args)} arguments to order {order}",
            remedy="Choose positions within args, and an order of at least 1.",
        )
    positions, state, rng = [k % len(args) for k in targets], [args, f], np.random.default_rng(0)
    point = tuple(trees.real_result(args[k]) for k in positions)
    names = [name for k, tree in zip(positions, point, strict=True) for name in _paths(tree, f"argument {k}")]
    leaves = [_host(leaf) for leaf in trees.floats(point)]
    function = _as_function(tuple(args), positions, state)
    is_stateful = trees.form(getattr(f, "__self__", f)) == "object" and rule_for(f) is None
    global_state = np.random.get_state()

    def at(values: Sequence[np.ndarray]) -> Any:
        """Fresh arguments and random state for one call, which may mutate them."""
        state[0] = [None if k in positions else _copied(arg) for k, arg in enumerate(args)]
        state[1] = _copied(f) if is_stateful else f
        np.random.set_state(global_state)
        return _with_values(point, [value.copy() for value in values])

    has_forward = True
    for level in range(1, order + 1):
        out, pullback = vjp(function, at(leaves))
        out = trees.real_result(out)
        draws = [_turned(leaf, rng.uniform(0.5, 1.5, np.shape(leaf)), rng) for leaf in trees.floats(out)]
        weights = _with_values(out, draws)
        gradient = pullback(weights)[0]
        precision = max(np.finfo(trees.dtype_of(leaf)).eps for leaf in trees.floats((point, out)))
        size = sum(float(np.sum(abs(_host(leaf)))) for leaf in trees.floats(out))
        for name, direction in _directions(leaves, names, rng):
            scale = max(1.0, *(float(np.max(abs(a * b), initial=0)) for a, b in zip(leaves, direction, strict=True)))
            step, tangent = precision ** (1 / 3) * scale, _with_values(point, direction)
            values = []
            for h in (step, -step, step / 2, -step / 2):
                moved = [a + h * b for a, b in zip(leaves, direction, strict=True)]
                values.append(_dot(trees.real_result(function(at(moved))), weights))
            coarse, fine = (values[0] - values[1]) / (2 * step), (values[2] - values[3]) / step
            wanted = (4 * fine - coarse) / 3
            allowed = precision ** (1 / 3) * abs(wanted) + 2 * abs(coarse - fine) + 20 * precision * size / step
            found = {"reverse": _dot(gradient, tangent)}
            try:
                found |= {"forward": _dot(jvp(function, (at(leaves),), (tangent,))[1], weights)} if has_forward else {}
            except DifferentiationError as error:  # a custom rule that cannot be transposed
                has_forward = False
                warnings.warn(f"only reverse mode is checked, since forward mode is refused: {error}", stacklevel=2)
            for mode, slope in found.items():
                if not abs(slope - wanted) <= allowed:
                    raise AssertionError(
                        f"{name}: at order {level}, {mode} mode gives {slope:.9g}, but differences give {wanted:.9g}"
                    )
        function = _next_order(function, weights)


def _copied(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except TypeError:  # a module, a lock or a file
        return value
