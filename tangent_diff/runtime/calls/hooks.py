"""Helpers for custom rules, checkpoints and cached properties."""

from __future__ import annotations

import contextlib
import copy
import threading
from typing import Any, NoReturn

from ..arrays import INEXACT, is_array, namespace
from ..errors import BadArgument, DifferentiationError, running_chain
from ..objects import entries


class _Count(threading.local):
    reverse_only = 0


_count = _Count()


def note_reverse_only() -> None:
    _count.reverse_only += 1


def reverse_only_calls() -> int:
    """The number of this thread's run-time calls that met a hook, or a rule that forward mode cannot use."""
    return _count.reverse_only


def recomputed() -> contextlib.AbstractContextManager:
    """Marks a block that the backward pass runs again, instead of storing its values."""
    return contextlib.nullcontext()


def fork(*generators: Any) -> tuple:
    """Copies of random generators, which repeat their draws without advancing them."""
    with contextlib.suppress(TypeError, NotImplementedError):
        return copy.deepcopy(generators)
    problem = "this random generator cannot be copied, so a checkpoint cannot repeat its draws"
    raise DifferentiationError(problem, running_chain(), remedy="Draw outside the checkpointed code.")


def call_untouched(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that has a custom rule. Refuses if it writes into an argument, which the rule cannot cover."""
    arrays = [(each, each.copy()) for each in (*args, *kwargs.values()) if is_array(each) and each.dtype.kind in "fc"]
    # SciPy sorts a matrix in place, which would move its values away from their cotangents.
    given = [each.copy() if _is_unsorted(each) else each for each in args]
    result = function(*given, **kwargs)
    arrays += [(_summed(now), _summed(before)) for now, before in zip(given, args, strict=True) if now is not before]
    if not all(namespace(now).array_equal(now, before, equal_nan=True) for now, before in arrays):
        raise writes_to_argument(getattr(function, "__name__", "the function"), running_chain())
    return result


def _is_unsorted(value: Any) -> bool:
    return type(value).__module__.startswith("scipy.sparse") and not getattr(value, "has_canonical_format", True)


def _summed(matrix: Any) -> Any:
    matrix = matrix.copy()
    matrix.sum_duplicates()
    return matrix.data


def surroundings(function: Any, /, *args: Any, **kwargs: Any) -> float:
    """A marker call for everything that a function with a rule can read, besides the arguments that the rule covers."""
    return 0.0


def writes_to_argument(name: str, chain: list) -> DifferentiationError:
    problem = f"{name} has a custom rule, but writes into an array that it did not make"
    return DifferentiationError(problem, chain, remedy="Give the rule to a function that copies the array first.")


def require_current(name: str, cached: Any, computed: Any) -> None:
    """Refuse if a cached property differs from its value as recomputed for the derivative."""
    if isinstance(computed, (list, tuple, dict)):
        for old, new in zip(entries(cached).values(), entries(computed).values(), strict=False):
            require_current(name, old, new)
    elif (is_array(computed) or isinstance(computed, INEXACT)) and not namespace(computed).allclose(
        cached, computed, 1e-6, 0, True
    ):
        raise DifferentiationError(
            f"the cached property `{name}` no longer agrees with the attributes that it was computed from",
            running_chain(),
            remedy=f"Clear it with `del instance.{name}` whenever they change.",
        )


def refuse(problem: str, remedy: str) -> NoReturn:
    raise DifferentiationError(problem, running_chain(), remedy=remedy)


def check_shape(what: str, shape: tuple, wanted: tuple) -> None:
    if shape != wanted:
        raise BadArgument(
            f"{what} has shape {shape}, but should have shape {wanted}", running_chain(), remedy="Give it that shape."
        )
