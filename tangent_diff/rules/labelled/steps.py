"""Plans, and the function that carries one out. That function is compiled like any call at run time."""

from typing import Any, NamedTuple

import numpy as np

from ...ir.primitive import Primitive, RuleKind
from ..table import case, composite, constant, same_type

_WIDTH = 32  # the front end follows only short sequences item by item


class Do(NamedTuple):
    """A call. Each operand is another step, or stands for itself."""

    function: Any
    args: tuple
    keywords: tuple  # (name, operand) pairs


class Given(NamedTuple):
    """A part of (args, kwargs, the plan's numbers). Unlike an array, a scalar has its derivative only in its place."""

    path: tuple


NUMBERS = Given((2,))


class Plan(NamedTuple):
    numbers: Any
    writes: tuple  # (array, index, step) triples; every step is evaluated before the first is stored
    result: Any


def do(function: Any, /, *args: Any, **keywords: Any) -> Do:
    return Do(function, args, tuple(keywords.items()))


def _evaluate(step: Any, given: tuple) -> Any:
    if type(step) is Given:
        found: Any = given
        for key in step.path:
            found = found[key]
        return found
    if type(step) is not Do:
        return step
    args = [_evaluate(each, given) for each in step.args]
    return step.function(*args, **{name: _evaluate(each, given) for name, each in step.keywords})


def finish(plan: Plan, /, *args: Any, **kwargs: Any) -> Any:
    given = args, kwargs, _evaluate(plan.numbers, (args, kwargs))
    for array, index, values in [(array, index, _evaluate(step, given)) for array, index, step in plan.writes]:
        array[index] = values
    return _evaluate(plan.result, given)


def _listed(*items: Any) -> list:
    return list(items)


def listed(steps: list) -> Do:
    if len(steps) <= _WIDTH:
        return do(_listed, *steps)
    return do(_joined, listed(steps[: len(steps) // 2]), listed(steps[len(steps) // 2 :]))


def _joined(first: list, second: list) -> list:
    return first + second


def unexplained(values: np.ndarray, sources: list, problem: str) -> np.ndarray:
    """`values`, whose dependence on `sources` is not known. Using one is refused if a source has a derivative."""
    return values


_refused = Primitive("unexplained", same_type, lambda py, values, *rest: values.copy(), RuleKind.REFUSED, hint="hidden")


@composite(unexplained, samples=[case(lambda x: x * unexplained(np.ones(3), [np.ones(2)], "not known"), (3,))])
def _unexplained(values: Any, sources: list, problem: str) -> Any:
    return _refused(values, sources, constant(problem))
