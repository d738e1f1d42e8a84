"""The plain Python behind `checkpoint`, `on_grad` and custom rules. The compiler inlines it."""

import functools
from collections.abc import Callable
from typing import Any

from ..runtime import recomputed
from .trees import cotangents_by_rule, matched


def recomputing(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with recomputed():
            return function(*args, **kwargs)

    return call


def pull_by_rule(rule: Any, name: str, kwargs: dict, d_out: Any, out: Any, args: tuple) -> tuple:
    return cotangents_by_rule(args, rule(d_out, out, *args, **kwargs), name)


def pull_by_hook(hook: Any, name: str, kwargs: dict, d_out: Any, out: Any, args: tuple) -> tuple:
    replacement = hook(d_out)
    return matched(out, d_out if replacement is None else replacement, "the result of the hook", False)


def with_rule(rule: Any, name: str, out: Any, args: tuple, kwargs: dict) -> Any:
    """`out`, whose derivative in `args` is what `rule` says."""
    return out
