"""Tracks numbers whose class differs between paths, such as a total that starts as the integer 0.

Each is typed as the widest of its classes, on the speculation that the program never tells them apart.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

from ...ir.nodes import Op, Var, map_operand, variables
from ...ir.types import Guess, Numeric, class_only, possible_types
from ..values import TupleType

_MOST_TRIED = 16  # combinations of the operands' classes


def guess_of(value: Any) -> Guess | None:
    return getattr(value.type, "guess", None) if isinstance(value, Var) else None


def guesses_in(found: Any) -> Any:
    """The guesses in a type, which type equality ignores."""
    return tuple(map(guesses_in, found.parts)) if isinstance(found, TupleType) else getattr(found, "guess", None)


def propagate(op: Op) -> None:
    """Record on each result the classes that it would have if the operands had their other possible ones."""
    guessed = {var: guess for var in variables(op.args) if (guess := guess_of(var))}
    if not guessed or not op.results:
        return
    speculations = frozenset().union(*(guess.speculations for guess in guessed.values()))
    others: list[set[Numeric]] = [set() for _ in op.results]
    choices = [sorted(possible_types(var.type), key=_width) for var in guessed]  # type: ignore[arg-type]
    for types in itertools.islice(itertools.product(*choices), _MOST_TRIED):
        standing = dict(zip(guessed, map(Var, types), strict=True))
        try:
            inferred = op.primitive.infer(*map_operand(lambda var: standing.get(var, var), op.args))  # noqa: B023
        except (TypeError, ValueError, IndexError):
            continue
        for known, each in zip(others, inferred if isinstance(inferred, tuple) else (inferred,), strict=False):
            known.update([class_only(each)] if isinstance(each, Numeric) else ())
    for result, known in zip(op.results, others, strict=True):
        if isinstance(result.type, Numeric):
            known.discard(class_only(result.type))
            result.type = replace(result.type, guess=Guess(frozenset(known), speculations) if known else None)


def _width(found: Numeric) -> tuple:
    return "biufc".index(found.dtype.kind), found.kind.value != "Python scalar", found.dtype.itemsize
