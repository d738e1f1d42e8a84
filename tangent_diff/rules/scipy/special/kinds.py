"""The kinds of rule that the functions of `scipy.special` take.

Each argument is given as the domain of its samples if it has a partial, and otherwise as one sample value.
"""

import math
from collections.abc import Callable
from typing import Any

from ....ir.primitive import Complex, Primitive, RuleKind
from ...arguments import library_call, refused
from ...table import POSITIVE, REAL, Body, Input, case, composite, infer_elementwise, pointwise

Domain = tuple[float, float]
FRACTION = (0.15, 0.85)
UNKNOWN = math.nan  # a placeholder partial: its argument passes through `refused`, so it is never used
HOLOMORPHIC: dict[str, Any] = {"on_complex": Complex.HOLOMORPHIC}


def rule(function: Any, slopes: Body | None, *domains: Domain, singular: bool = True, **options: Any) -> Primitive:
    spell = library_call(function)
    return pointwise(function, slopes, domains=domains or (REAL,), spell=spell, singular=singular, **options)


def primitive_of(function: Any, slopes: Body, result: int | None = None, **options: Any) -> Primitive:
    """A call of the function, or one of its several results."""
    call = library_call(function)
    return Primitive(
        function.__name__,
        infer_elementwise(function if result is None else lambda *args: function(*args)[result]),
        call if result is None else lambda py, *args: call(py, *args)[result],
        RuleKind.ELEMENTWISE,
        slopes,
        singular=True,
        **options,
    )


def register(function: Any, body: Body, *arguments: Domain | float) -> None:
    """Register `body` as the rule. A derivative with respect to an argument without a partial is refused."""
    free = tuple(k for k, each in enumerate(arguments) if isinstance(each, tuple))
    only = "last argument" if free == (len(arguments) - 1,) else "arguments " + " and ".join(str(k + 1) for k in free)
    problem = f"scipy.special.{function.__name__} has a derivative only in its {only}"
    every = tuple(range(len(arguments)))
    places = tuple(free.index(k) if k in free else len(free) + k for k in every)

    def sampled(*xs: Any) -> Any:
        return function(*[(*xs, *arguments)[place] for place in places])

    inputs = [Input(shape, *arguments[k]) for k, shape in zip(free, ((2, 3), (3,), (2, 1), ()), strict=False)]  # type: ignore[misc]

    @composite(function, arrays=len(arguments), samples=[case(sampled, *inputs)])
    def call(*args: Any) -> Any:
        if len(args) != len(every):
            raise NotImplementedError(f"its rule takes {len(every)} arguments")
        return body(*[args[k] if k in free else refused(args[k], problem) for k in every])


def partly(function: Any, slopes: Body, *arguments: Domain | float, **options: Any) -> None:
    """A function whose derivative has a closed form in some of its arguments. The other partials are `UNKNOWN`."""
    register(function, primitive_of(function, slopes, **options), *arguments)


def in_last(function: Any, *parameters: float, domain: Domain = POSITIVE, **options: Any) -> Callable[[Body], None]:
    unknown = (UNKNOWN,) * len(parameters)
    return lambda slope: partly(
        function, lambda out, *args: (*unknown, slope(out, *args)), *parameters, domain, **options
    )


def several(function: Any, slopes: Body, *arguments: Domain | float, **options: Any) -> None:
    """A function with several results. `slopes(results, *args)` gives the partials of each."""

    def slopes_of(k: int) -> Body:
        return lambda out, *args: slopes(results(*args), *args)[k]

    parts = tuple(primitive_of(function, slopes_of(k), k, **options) for k in range(function.nout))

    def results(*args: Any) -> Any:
        return tuple([part(*args) for part in parts])

    register(function, results, *(arguments or (REAL,)))
