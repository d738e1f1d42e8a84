"""`match`."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import gast

from ..context import Context
from ..flow import iteration
from ..flow.control import both, branch, negate, truth
from . import names
from .expressions import condition, evaluate
from .statements import handles, run_block

_MATCH_THEMSELVES = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


def _all(cx: Context, tests: list) -> Any:
    return both(cx, truth(cx, tests[0]()), lambda: _all(cx, tests[1:])) if tests else True


def _capture(cx: Context, name: str | None, value: Any) -> bool:
    if name is not None:
        names.label(value, name, shown=True)
        names.bind(cx, name, value)
    return True


def _sequence(cx: Context, patterns: list, subject: Any) -> list:
    star = next((k for k, part in enumerate(patterns) if isinstance(part, gast.MatchStar)), None)
    fits = operator.eq if star is None else operator.ge

    def items() -> Any:
        pairs = zip(patterns, iteration.unpack(cx, subject, len(patterns), star), strict=True)
        return _all(cx, [lambda pair=pair: _matches(cx, *pair) for pair in pairs])

    return [
        lambda: cx.call(isinstance, subject, Sequence),
        lambda: negate(cx, truth(cx, cx.call(isinstance, subject, (str, bytes, bytearray)))),
        lambda: cx.call(fits, cx.call(len, subject), len(patterns) - (star is not None)),
        items,
    ]


def _mapping(cx: Context, pattern: Any, subject: Any) -> list:
    keys = [evaluate(cx, key) for key in pattern.keys]

    def rest() -> bool:
        others = cx.call(dict, subject)
        for key in keys:
            cx.call(operator.delitem, others, key)
        return _capture(cx, pattern.rest, others)

    pairs = zip(keys, pattern.patterns, strict=True)
    return [
        lambda: cx.call(isinstance, subject, Mapping),
        *(lambda key=key: cx.call(operator.contains, subject, key) for key in keys),
        *(
            lambda key=key, part=part: _matches(cx, part, cx.call(operator.getitem, subject, key))
            for key, part in pairs
        ),
        *([rest] if pattern.rest else []),
    ]


def _instance(cx: Context, pattern: Any, subject: Any) -> list:
    cls = evaluate(cx, pattern.cls)
    if not isinstance(cls, type):
        cx.unsupported("a class pattern whose class is known only at run time", "Use isinstance.")
    tests = [lambda: cx.call(isinstance, subject, cls)]
    positional = list(getattr(cls, "__match_args__", ()))[: len(pattern.patterns)]
    if len(pattern.patterns) == 1 and not positional and issubclass(cls, _MATCH_THEMSELVES):
        return [*tests, lambda: _matches(cx, pattern.patterns[0], subject)]
    if len(positional) < len(pattern.patterns):
        problem = f"{cls.__name__}() accepts {len(positional)} positional sub-patterns ({len(pattern.patterns)} given)"
        return [*tests, lambda: cx.throw(TypeError, problem)]
    for name, part in zip(positional + pattern.kwd_attrs, pattern.patterns + pattern.kwd_patterns, strict=True):
        tests.append(lambda name=name: cx.call(hasattr, subject, name))  # type: ignore[misc]
        tests.append(lambda name=name, part=part: _matches(cx, part, cx.call(getattr, subject, name)))  # type: ignore[misc]
    return tests


def _any(cx: Context, patterns: list, subject: Any) -> Any:
    found = _matches(cx, patterns[0], subject)
    return branch(cx, found, lambda: True, lambda: _any(cx, patterns[1:], subject)) if patterns[1:] else found


def _matches(cx: Context, pattern: Any, subject: Any) -> Any:
    if isinstance(pattern, gast.MatchValue):
        return truth(cx, cx.call(operator.eq, subject, evaluate(cx, pattern.value)))
    if isinstance(pattern, gast.MatchSingleton):
        return truth(cx, cx.call(operator.is_, subject, pattern.value))
    if isinstance(pattern, gast.MatchOr):
        return _any(cx, pattern.patterns, subject)
    if isinstance(pattern, gast.MatchSequence):
        return _all(cx, _sequence(cx, pattern.patterns, subject))
    if isinstance(pattern, (gast.MatchMapping, gast.MatchClass)):
        return _all(cx, (_mapping if isinstance(pattern, gast.MatchMapping) else _instance)(cx, pattern, subject))
    inner = getattr(pattern, "pattern", None)
    return both(cx, inner is None or _matches(cx, inner, subject), lambda: _capture(cx, pattern.name, subject))


@handles(gast.Match)
def _match(cx: Context, node: Any) -> None:
    subject, live = evaluate(cx, node.subject), cx.frame.names.live_after[node]

    def first_of(cases: list) -> None:
        if not cases:
            return run_block(cx, [], live)
        case = cases[0]
        cx.locate(case.pattern)
        found = both(cx, _matches(cx, case.pattern, subject), lambda: not case.guard or condition(cx, case.guard))
        return branch(cx, found, lambda: run_block(cx, case.body, live), lambda: first_of(cases[1:]))

    first_of(node.cases)
