"""Compares what is computed for many examples or directions at once with a loop over them."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

import tangent_diff

from .programs import loaded


def comparisons(program: ModuleType, points: list[Any], jit: bool, order: int) -> Iterator[tuple[str, Any, Any]]:
    """(what, got, wanted). The examples are the program's last array at each point, and they share the rest."""
    first = points[0]
    names = [f"arg{k}" for k in range(len(first.arguments()))]
    place = [k for k in program.ARGNUMS if isinstance(first.arguments()[k], np.ndarray)][-1]
    axes, given = tuple(0 if k == place else None for k in range(len(names))), ", ".join(names)
    each = ", ".join(f"{name}[k]" if k == place else name for k, name in enumerate(names))
    text = f"""
def looped({given}):
    return np.array([f({each}) for k in range(len(arg{place}))])
def mapped({given}):
    return vmap(f, axes)({given})
def looped_total({given}):
    return np.sum(np.sin(looped({given})))
def mapped_total({given}):
    return np.sum(np.sin(mapped({given})))
def vector({given}):
    value = f({given})
    return value * np.ravel(arg{place})
"""

    def on_stack(function: Any) -> list:
        args = first.arguments()
        args[place] = np.stack([point.arguments()[place] for point in points])
        return [function(*args), args]

    function = program.f if order == 1 else tangent_diff.grad(program.f, place)
    with loaded(text.lstrip(), np=np, f=function, vmap=tangent_diff.vmap, axes=axes) as both:
        yield "vmap", on_stack(tangent_diff.vmap(function, axes, jit=jit)), on_stack(both.looped)
        totals = tangent_diff.grad(both.mapped_total, place, jit=jit), tangent_diff.grad(both.looped_total, place)
        yield "gradient of vmap", *map(on_stack, totals)
        vector = both.vector if order == 1 else function
        columns, rows = (tangent_diff.jacobian(vector, place, mode=mode, jit=jit) for mode in ("forward", "reverse"))
        yield "Jacobian", [columns(*first.arguments())], [rows(*first.arguments())]
