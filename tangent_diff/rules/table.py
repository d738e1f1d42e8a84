"""How rules are declared.

A rule's body is plain Python that goes through the ordinary front end, so tests of ranks and of
constants fold away. A body that raises `NotImplementedError` declines the call.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..ir.nodes import UNSET, Var, numeric_type, type_of
from ..ir.primitive import Complex, Formula, Operands, Primitive, RuleKind
from ..ir.types import FLOAT, Kind, Numeric, Object, broadcast_shapes, sample, type_of_value

Body = Callable[..., Any]


class Input(NamedTuple):
    """An input of uniform random values, for the test that checks every rule's samples."""

    shape: tuple[int, ...]
    low: float = -2.0
    high: float = 2.0


class Sample(NamedTuple):
    call: Body
    inputs: tuple[Input, ...]


class Only(NamedTuple):
    """A partial that applies where `mask` holds. Elsewhere the operand does not reach the result."""

    mask: Any
    value: Any = 1.0


@dataclass(frozen=True)
class Composite:
    """A function written in terms of others."""

    body: Body
    arrays: int  # how many leading arguments are array-like; -1 if the body takes any object
    finite: int = 0  # how many of those SciPy checks under `check_finite`, if the body does not


RULES: dict[Any, Primitive | Composite] = {}
METHODS: dict[str, Any] = {}  # of arrays and NumPy scalars
ATTRIBUTES: dict[str, Any] = {}
SAMPLES: dict[Any, Sequence[Sample]] = {}
AT_COMPILE_TIME: dict[Body, bool] = {}  # {function: whether its arguments must be constants}

REAL, POSITIVE, UNIT, ABOVE_ONE = (-2.0, 2.0), (0.3, 2.0), (-0.8, 0.8), (1.3, 3.0)
CALL, SLOW_CALL, GPU_CALL = Formula(), Formula(is_slow=True), Formula(on_cpu=False)
LOGISTIC = Formula("1 / (1 + np.exp(-{0}))", is_compound=True)
CONVERSION = Formula("{0}", Operands.CONVERTED)


def case(call: Body, *inputs: tuple[int, ...] | Input) -> Sample:
    return Sample(call, tuple(each if isinstance(each, Input) else Input(each) for each in inputs))


def static(function: Body) -> Body:
    """Mark a rule's helper to run at compile time. The compiler specialises on its arguments' values."""
    AT_COMPILE_TIME[function] = True
    return function


def inspects(function: Body) -> Body:
    """Mark a rule's helper to run at compile time, on the IR operands rather than their values."""
    AT_COMPILE_TIME[function] = False
    return function


@inspects
def is_constant(value: Any) -> bool:
    return isinstance(value, (int, float, complex, np.number))


@inspects
def unset() -> Any:
    """A placeholder that is never read, and so merges with any type."""
    return UNSET


@inspects
def is_numeric(value: Any) -> bool:
    return isinstance(type_of(value), Numeric)


@inspects
def is_untyped(value: Any) -> bool:
    """Whether only run time knows its class."""
    return isinstance(value, Var) and value.type == Object()


@inspects
def is_complex(value: Any) -> bool:
    return numeric_type(value).dtype.kind == "c"


@inspects
def is_array(value: Any) -> bool:
    return getattr(type_of(value), "kind", None) is Kind.ARRAY


@inspects
def is_long_list(value: Any) -> bool:
    """Whether this is a list that exists only at run time, so that only its items' type is known."""
    return isinstance(value, Var) and value.type == Object(list)


@static
def constant(value: Any) -> Any:
    return value


@static
def normalize_axis(axis: int, ndim: int) -> int:
    return int(np.lib.array_utils.normalize_axis_index(axis, ndim))


@static
def normalize_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, ndim)


def composite(
    *functions: Any, samples: Sequence[Sample] = (), arrays: int = 1, finite: int = 0, method: str | None = None
) -> Callable[[Body], Body]:
    def register(body: Body) -> Body:
        for function in functions or (body,):
            RULES[function] = Composite(body, arrays, finite)
            SAMPLES[function] = samples
        if method:
            METHODS[method] = functions[0] if functions else body
        return body

    return register


def _with_rule(derivative: RuleKind, infer: Body, spell: Body, options: Any) -> Callable[[Body], Primitive]:
    return lambda rule: Primitive(rule.__name__, infer, spell, derivative, rule, **options)


def linear(infer: Body, spell: Body, **options: Any) -> Callable[[Body], Primitive]:
    """A primitive that is linear in its first operand. The body is its transpose."""
    return _with_rule(RuleKind.LINEAR, infer, spell, options)


def general(infer: Body, spell: Body, **options: Any) -> Callable[[Body], Primitive]:
    """A primitive whose body is its pullback."""
    return _with_rule(RuleKind.GENERAL, infer, spell, options)


def infer_elementwise(function: Body) -> Body:
    """Type inference for an elementwise function: shapes broadcast, and a sample call gives the dtype."""
    known: dict[tuple, Any] = {}

    def infer(*operands: Any) -> Numeric:
        types = [numeric_type(operand) for operand in operands]
        key = tuple((each.dtype, each.kind, each.ndim > 0) for each in types)
        if key not in known:
            with np.errstate(all="ignore"):
                known[key] = type_of_value(function(*map(sample, types)))
        shape = broadcast_shapes(*(each.shape for each in types))
        device = any(each.device for each in types)
        kind = Kind.ARRAY if shape else Kind.PYTHON if known[key].kind is Kind.PYTHON else Kind.SCALAR
        return Numeric(known[key].dtype, shape, kind, device)

    return infer


def _infer_math(function: Body) -> Body:
    def infer(*operands: Any) -> Any:
        if any(numeric_type(operand).ndim or numeric_type(operand).dtype.kind == "c" for operand in operands):
            raise TypeError("math functions take real scalars")
        return (
            FLOAT
            if function.__name__ not in ("floor", "ceil", "trunc", "isnan", "isinf", "isfinite")
            else (type_of_value(function(1.0)))
        )

    return infer


def pointwise(
    function: Any,
    rule: Body | None = None,
    *,
    domains: Sequence[tuple[float, float]] = (REAL,),
    also: Sequence[Any] = (),
    operator: Body | None = None,
    scalar: Body | None = None,
    spell: Body | None = None,
    **options: Any,
) -> Primitive:
    """Register a ufunc, the `operator` that spells it and its `scalar` twin in `math`."""
    name = function.__name__
    is_math = getattr(function, "__module__", None) == "math"
    scalar_options, formula = dict(options), options.get("formula")
    if formula is not None and not formula.text:
        operands = ", ".join(f"{{{k}}}" for k in range(len(domains)))
        options["formula"] = formula._replace(text=f"{'math' if is_math else 'np'}.{name}({operands})")
    if spell is None and operator is not None:
        spell = lambda py, *operands: py.operator(operator, *operands)  # noqa: E731
    primitive = Primitive(
        f"math.{name}" if is_math else name,
        _infer_math(function) if is_math else infer_elementwise(operator or function),
        spell or (lambda py, *operands: getattr(py.module(math) if is_math else py.np, name)(*operands)),
        RuleKind.ZERO if rule is None else RuleKind.ELEMENTWISE,
        rule,
        evaluate=operator or function,
        numeric=tuple(range(len(domains))),
        operator=operator,
        ufunc=function if isinstance(function, np.ufunc) and function is getattr(np, name, None) else None,
        is_math=is_math,
        **options,
    )
    shapes = [(), (), ()] if is_math else [(2, 3), (3,), (2, 1)]
    for each in (function, *also, *([operator] if operator else [])):
        RULES[each] = primitive
        SAMPLES[each] = [Sample(each, tuple(Input(s, *domain) for s, domain in zip(shapes, domains, strict=False)))]
    if scalar is not None:
        primitive.math_twin = pointwise(scalar, rule, domains=domains, **scalar_options)
    return primitive


def elementwise(function: Any, *domains: tuple[float, float], **options: Any) -> Callable[[Body], Primitive]:
    """A function of each element alone. The body gives one partial for each argument."""
    return lambda rule: pointwise(function, rule, domains=domains or (REAL,), **options)


def holomorphic(function: Any, *domains: tuple[float, float], **options: Any) -> Callable[[Body], Primitive]:
    """An elementwise function whose partials hold for complex arguments too."""
    return elementwise(function, *domains, on_complex=Complex.HOLOMORPHIC, **options)


def unit_slope(name: str, infer: Body, spell: Body, **options: Any) -> Primitive:
    """An elementwise primitive whose partial is 1 for its first operand, such as a cast or a copy."""
    options |= {"on_complex": Complex.HOLOMORPHIC, "piecewise_polynomial": True}
    return Primitive(name, infer, spell, RuleKind.ELEMENTWISE, _one, **options)


def _one(out: Any, *operands: Any) -> Any:
    return 1.0


def same_type(operand: Any, *options: Any) -> Numeric:
    return replace(numeric_type(operand), length=None)


def has_unit_slope(primitive: Primitive) -> bool:
    return primitive.rule is _one
