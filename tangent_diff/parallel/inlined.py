"""The plain Python behind `data_parallel` and the collectives. The compiler inlines it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..driver.modes.trees import dtype_of, form
from ..rules.table import static
from ..runtime import real_scalar
from ..runtime.arrays import namespace
from ..runtime.roles import Role
from ..tree.mapping import is_number, named_leaves, walk

_ROLE = Role.INLINED


@static
def _looks_numeric(cls: type) -> bool:
    return any(hasattr(cls, name) for name in ("__array__", "__float__", "toarray")) and not issubclass(cls, str)


def numbers_to_send(tree: Any) -> tuple[tuple, tuple]:
    """The paths of the numbers in a tree, and those numbers. A lone number needs no path."""
    pairs = named_leaves(tree, "tree")
    for path, leaf in pairs:
        if dtype_of(leaf).kind not in "biufc" if is_number(leaf) else _looks_numeric(type(leaf)):
            raise TypeError(f"{path} cannot be sent: convert it to a plain array of numbers")
    names = tuple([path for path, leaf in pairs if is_number(leaf) and path != "tree"])
    return names, tuple([leaf for _, leaf in pairs if is_number(leaf)])


def with_numbers(tree: Any, values: tuple) -> Any:
    left = list(values)[::-1]
    return walk(lambda path, leaf: left.pop() if is_number(leaf) else leaf, tree)


def as_rows(x: Any) -> Any:
    if form(x) not in ("number", "sequence"):
        raise TypeError(f"expected an array, not a {type(x).__name__}: for a tree, use tree.map")
    x = namespace(x).asarray(x)
    if x.dtype.kind not in "biufc":
        raise TypeError(f"expected an array of numbers, not of {x.dtype}")
    return x if x.ndim else x.reshape(1)


def as_pair(result: Any) -> Any:
    if not (isinstance(result, (tuple, list)) and len(result) == 2):
        raise TypeError("with has_aux=True, the function must return (value, aux)")
    return result


def with_no_aux(result: Any) -> tuple:
    return result, None


def reverse_every_call() -> None:
    """Have the backward pass enter the calls that were left to run time, since they may hold collectives."""


def weighted(f: Callable[..., Any], split: Callable[[Any], Any], weight: float | None) -> Callable[..., Any]:
    """Wrap `f` to return `(weight * value, (value, aux))`, where the first is its share of the objective.

    With no rows there is no `weight`, and the mean is undefined. Only `f`'s collectives then have derivatives.
    """

    @functools.wraps(f, updated=())
    def share(*args: Any, **kwargs: Any) -> tuple:
        value, aux = split(f(*args, **kwargs))
        if weight is None:
            reverse_every_call()
            return 0.0, (None, aux)
        value = real_scalar(value)
        return np.float64(weight) * value, (value, aux)

    return share


def zero(*args: Any) -> float:
    return 0.0
