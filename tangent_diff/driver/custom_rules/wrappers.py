"""The plain Python behind `checkpoint`, `on_grad` and custom rules. The compiler inlines it."""

import functools
from collections.abc import Callable
from typing import Any

from ...runtime import recomputed
from ...runtime.roles import Role
from ...runtime.sparse_cotangents import with_zeros
from ..modes.trees import cotangents_by_rule, has_values, mapped, matched, matrices

_ROLE = Role.INLINED


def recomputing(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with recomputed():
            return function(*args, **kwargs)

    return call


def as_rule_sees(leaf: Any) -> Any:
    return with_zeros(leaf) if has_values(leaf) else leaf


def _own_copy(leaf: Any) -> Any:
    return leaf.copy() if has_values(leaf) else leaf  # SciPy sorts its operands in place


def pull_by_rule(rule: Any, name: str, kwargs: dict, d_out: Any, out: Any, args: tuple) -> tuple:
    seen = mapped(_own_copy, args) if matrices(args) else args
    return cotangents_by_rule(args, seen, rule(d_out, out, *seen, **kwargs), name)


def pull_by_hook(hook: Any, name: str, kwargs: dict, d_out: Any, out: Any, args: tuple) -> tuple:
    replacement = hook(d_out)
    return matched(out, d_out if replacement is None else replacement, "the result of the hook", False)


def with_rule(rule: Any, name: str, out: Any, args: tuple, kwargs: dict, read: tuple) -> Any:
    """Return `out`, with the derivative that `rule` gives for `args` and an unknown one for `read`."""
    return out


def at_run_time(function: Any, args: tuple, kwargs: dict, writes: bool) -> Any:
    """Force a run-time call. The extra frame keeps it from being inlined as the callee of another run-time call."""
    return unfollowed(function, args, kwargs, writes)


def unfollowed(function: Any, args: tuple, kwargs: dict, writes: bool) -> Any:
    return function(*args, **kwargs)
