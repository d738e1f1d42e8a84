"""What a derivative is taken with respect to, and what it returns."""

from __future__ import annotations

import dataclasses
import numbers
import operator
from typing import Any, NamedTuple

from ..runtime.errors import BadArgument
from ..runtime.objects import entries

# An axis, None for no axis, or a (key, axes) pair for each entry of a container.
Axes = int | None | tuple


class Options(NamedTuple):
    targets: tuple[int | str, ...]  # positions or names of the differentiated arguments
    is_single: bool  # the gradient comes alone, not in a tuple
    has_aux: bool
    kind: str  # the name of the public function
    mode: str = "auto"  # of a Jacobian
    jit: bool = False
    sparse: bool | str = False  # "pattern" for the pattern alone
    in_axes: Axes = 0
    out_axes: Axes = 0


def _position(given: Any) -> int:
    if isinstance(given, bool) or not isinstance(given, numbers.Integral):
        by_name = "To choose an argument by name, use argnames."
        remedy = by_name if isinstance(given, str) else "To evaluate the gradient, write grad(f)(x)."
        raise BadArgument(f"argnums must be an integer or a tuple of integers, not {given!r}", remedy=remedy)
    return operator.index(given)


def _axes(given: Any, name: str) -> Axes:
    if isinstance(given, (tuple, list, dict)) or dataclasses.is_dataclass(given):
        return tuple((key, _axes(part, name)) for key, part in entries(given).items())
    if given is not None and (isinstance(given, bool) or not isinstance(given, numbers.Integral)):
        raise BadArgument(
            f"{name} must be an integer, None, or a tuple, list or dict of those, but holds {given!r}",
            remedy="Write in_axes=(None, 0) to map the second argument alone. To evaluate it, write vmap(f)(x).",
        )
    return None if given is None else operator.index(given)


def as_given(axes: Axes) -> Any:
    """The axes as a user would write them."""
    if not isinstance(axes, tuple):
        return axes
    parts = {key: as_given(part) for key, part in axes}
    return tuple(parts.values()) if list(parts) == list(range(len(parts))) else parts


def make_options(
    kind: str,
    argnums: Any = 0,
    argnames: Any = None,
    has_aux: Any = False,
    mode: Any = "auto",
    jit: Any = False,
    sparse: Any = False,
    in_axes: Any = 0,
    out_axes: Any = 0,
) -> Options:
    if not isinstance(sparse, (bool, numbers.Integral)):
        raise BadArgument(f"sparse must be True or False, not {sparse!r}", remedy="The pattern is found for you.")
    if mode not in ("auto", "forward", "reverse"):
        raise BadArgument(
            f"mode must be 'forward', 'reverse' or 'auto', not {mode!r}", remedy="Leave it out to get the cheaper one."
        )
    chosen = argnums if argnames is None else argnames
    is_single = not isinstance(chosen, (tuple, list, range))
    targets = (chosen,) if is_single else tuple(chosen)
    if argnames is None:
        targets = tuple(map(_position, targets))
    elif argnums != 0:
        raise BadArgument("give argnums or argnames, not both", remedy="Leave one of them out.")
    elif not all(isinstance(name, str) for name in targets):
        raise BadArgument(
            f"argnames must be a string or a tuple of strings, not {argnames!r}",
            remedy="To choose an argument by position, use argnums.",
        )
    if not targets or len(set(targets)) < len(targets):
        raise BadArgument(
            f"choose at least one argument to differentiate, and none twice: got {chosen!r}",
            remedy="Write argnums=0, or argnums=(0, 1) for two.",
        )
    if has_aux not in (True, False):
        raise BadArgument(
            f"has_aux must be True or False, not {has_aux!r}",
            remedy="Write has_aux=True if the function returns (value, aux).",
        )
    axes = _axes(in_axes, "in_axes"), _axes(out_axes, "out_axes")
    return Options(targets, is_single, bool(has_aux), kind, mode, bool(jit), bool(sparse), *axes)
