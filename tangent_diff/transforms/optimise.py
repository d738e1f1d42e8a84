"""The order of the optimisations. Each only removes work, so any can be left out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..ir.nodes import Function, Op, free_variables
from ..ir.verifier import verify
from .branches import thread_branches
from .copies import elide_copies
from .dead_code import remove_dead_code
from .flags import settle_flags
from .lengths import resolve_lengths
from .short_vectors import split_short_vectors
from .simplify import simplify
from .sums import collect_like_terms

PASSES: dict[str, Callable[[Function], Any]] = {
    "branches": thread_branches,
    "dead_code": remove_dead_code,
    "simplify": simplify,
    "sums": collect_like_terms,
    "flags": settle_flags,
    "lengths": resolve_lengths,
    "copies": elide_copies,
    "short_vectors": split_short_vectors,
}
# These depend on the sizes of the first call, so the driver runs them.
TUNING = ("lists", "vectorising", "invariants", "updates", "blocks", "contractions", "masks", "buffers", "floats")
_SCHEDULE = "dead_code flags simplify lengths dead_code sums simplify dead_code copies simplify dead_code".split()


@dataclass
class Settings:
    """Switches for tests."""

    disabled: set[str] = field(default_factory=set)
    verify: bool = False
    magnify: int = 1  # takes arrays and loops for this much longer, so that small ones are tuned as large ones are


settings = Settings()


def run_pass(name: str, apply: Callable[..., Any], function: Function, *args: Any) -> Any:
    if name in settings.disabled:
        return None
    inputs = {*function.params, *free_variables(function.body, function.result)} if settings.verify else set()
    found = apply(function, *args)
    if settings.verify:
        verify(function, inputs)
    return found


def run_passes(function: Function, names: list[str] = _SCHEDULE) -> list[Op]:
    """Returns the operations that were dropped as unused."""
    inputs = {*function.params, *free_variables(function.body, function.result)} if settings.verify else set()
    removed: list[Op] = []
    for name in ["", *names]:
        if name and name not in settings.disabled:
            removed += PASSES[name](function) or []
        if settings.verify:
            verify(function, inputs)
    return removed
