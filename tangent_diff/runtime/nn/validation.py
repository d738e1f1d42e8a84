"""Checks of the shapes and labels that network operations are given."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from ..arrays import namespace


class ArgumentAxis(NamedTuple):
    """An axis of an argument, whose length must be `multiple` times that of a symbol."""

    argument: int
    axis: int
    multiple: int


def _parameters(signature: str) -> list[tuple[str, list[str]]]:
    found = re.findall(r"(\w+)\[(.*?)\]", signature.partition(": ")[2])
    return [(name, axes.split(", ") if axes else []) for name, axes in found]


@functools.lru_cache(1024)
def symbols(signature: str, ranks: tuple[int | None, ...]) -> dict[str, list[ArgumentAxis]] | None:
    """Where each symbol of the signature occurs in arguments of these ranks, or None if a rank is wrong."""
    found: dict[str, list[ArgumentAxis]] = defaultdict(list)
    spreads = set()
    for k, ((_, terms), rank) in enumerate(zip(_parameters(signature), ranks, strict=True)):
        if rank is None:
            continue
        if "..." in terms:
            at, spread = terms.index("..."), rank - len(terms) + 1
            terms = [*terms[:at], *(f"...{j}" for j in range(spread)), *terms[at + 1 :]]
            spreads.add(spread)
        if len(terms) != rank or len(spreads) > 1:
            return None
        for axis, term in enumerate(terms):
            multiple, _, symbol = term.rpartition("*")
            found[symbol].append(ArgumentAxis(k, axis, int(multiple or 1)))
    return dict(found)


@functools.lru_cache(1024)
def fits(signature: str, shapes: tuple) -> bool:
    found = symbols(signature, tuple(None if shape is None else len(shape) for shape in shapes))
    for symbol, places in (found or {}).items():
        lengths = {shapes[argument][axis] / multiple for argument, axis, multiple in places}
        length = int(symbol) if symbol.isdigit() else int(min(lengths))
        if lengths != {length}:
            return False
    return found is not None


def check_shapes(signature: str, *arrays: Any) -> None:
    """Require shapes that fit a signature such as "linear: x[..., I], weight[O, I], bias[O]". None always fits."""
    shapes = tuple([None if each is None else getattr(each, "shape", None) or np.shape(each) for each in arrays])
    if not fits(signature, shapes):
        name, _, expected = signature.partition(": ")
        pairs = zip(_parameters(signature), shapes, strict=True)
        given = ", ".join(f"{argument} has shape {shape}" for (argument, _), shape in pairs if shape is not None)
        raise ValueError(f"{name}: expected {expected}, but {given}")


def check_indices(what: str, indices: Any, array: Any, axis: int, ignored: int | None = None) -> None:
    """Require indices into an axis of `array`. Nothing wraps around. On the device this waits for the answer."""
    is_bad = (indices < 0) | (indices >= array.shape[axis])
    if ignored is not None:
        is_bad = is_bad & (indices != ignored)
    if np.any(is_bad):
        xp = namespace(indices)
        raise ValueError(
            f"{what} of shape {np.shape(indices)} holds {int(xp.asarray(indices)[xp.asarray(is_bad)][0])}, "
            f"which is out of range for axis {axis} of an array of shape {array.shape}"
        )
