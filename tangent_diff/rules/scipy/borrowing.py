"""Helpers for rules that take a value or an object from SciPy, and supply only its derivative."""

from typing import Any

import numpy as np

from ...ir.nodes import numeric_type
from ...ir.types import Numeric
from ..arguments import refused
from ..core.arithmetic import constant_copy
from ..core.objects import held_by, typed, wrapped
from ..table import Body, general, inspects, is_constant, is_numeric, same_type, static


@static
def _stored_as(cls: type, name: str) -> str:
    return f"_{name}" if isinstance(getattr(cls, name, None), property) else name


def held(owner: Any, *names: str) -> Any:
    """Attributes with their types. Newer releases of SciPy keep some of them behind properties."""
    return tuple([held_by(owner, _stored_as(type(owner), name)) for name in names])


def spell_call(py: Any, formula: Any, function: Body, *args: Any) -> Any:
    return py.value(function)(*args)


@general(same_type, spell_call, reaches=lambda flags, *operands: flags, hint="value")
def computed_by(d: Any, out: Any, formula: Any, function: Body, *args: Any) -> Any:
    """`function(*args)`, with the derivative of `formula`. The two differ by no more than rounding or a constant."""
    return d


def frozen(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple([frozen(each) for each in value])
    return constant_copy(value) if is_numeric(value) and not is_constant(value) else value


def made_by(function: Any, *args: Any) -> Any:
    """What SciPy makes from copies of the arguments. Each of its arrays that depends on them needs `lend`."""
    return wrapped(function, *frozen(args))


def part_at(owner: Any, path: tuple) -> Any:
    for step in path:
        owner = getattr(owner, step) if isinstance(step, str) else owner[step]
    return owner


@inspects
def _array_like(formula: Any) -> Numeric:
    return numeric_type(formula).shaped(numeric_type(formula).shape)


def lend(formula: Any, owner: Any, *path: Any) -> Any:
    """Give the array that these attributes and indices lead to the derivative of `formula`, and return it."""
    array = typed(wrapped(part_at, owner, path), _array_like(formula))
    array[...] = computed_by(formula, np.copy, array)
    return array


def refused_where(is_singular: Any, value: Any, problem: str) -> Any:
    """`value`, but a derivative that passes through one of its singular elements is refused."""
    return np.where(is_singular, refused(value, problem), value) if np.any(is_singular) else value
