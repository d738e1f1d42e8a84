"""Which of SciPy's functions may be differentiated through their source."""

from __future__ import annotations

import functools
import inspect
from types import FunctionType

import gast

from ...rules import exclusions
from . import source
from .origins import is_library, module_name, qualified_name
from .scopes import walk


@functools.lru_cache(1024)
def _iterates(definition: source.Definition) -> bool:
    """Iterating until a test passes gives the value to a tolerance, but the slope to none."""
    is_counting = getattr(definition.node, "name", "") in exclusions.SCIPY_COUNTING
    return not is_counting and any(isinstance(node, (gast.While, gast.Break)) for node in walk(definition.node))


def is_followed(function: FunctionType) -> bool:
    name, inner = qualified_name(function), inspect.unwrap(function)
    is_listed = str(function.__module__).startswith(exclusions.SCIPY_SOURCES) or name in exclusions.SCIPY_FUNCTIONS
    if not is_listed or name in exclusions.REFUSED or name in exclusions.ZERO or not isinstance(inner, FunctionType):
        return False
    if isinstance(owner := inner.__globals__.get(inner.__qualname__.partition(".")[0]), type) and is_library(owner):
        return False
    try:
        return not _iterates(source.find(inner.__code__, inner.__globals__))
    except source.NoSource:
        return False


def is_followed_closure(function: FunctionType) -> bool:
    """Whether SciPy's source made this function as it ran, or the compiler made it from part of that source."""
    if not module_name(function).startswith("scipy."):
        return False
    return function.__code__.co_name[0] == "." or ("<locals>" in function.__qualname__ and is_followed(function))
