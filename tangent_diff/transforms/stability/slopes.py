"""Finds formulas whose chain rule overflows although their slope is finite, and gives each a proxy.

The value is still the function's own. The proxy is there only to be differentiated, and is dead code afterwards.
"""

from __future__ import annotations

from typing import Any

from ...ir.nodes import Op, Var, type_of
from ...ir.primitive import Effect
from ...ir.types import Numeric
from ...rules.core import arithmetic, indexing, shapes, transcendental
from ...rules.core.arithmetic import add, divide, multiply, subtract
from ...rules.core.transcendental import exp, log
from ...rules.table import LOGISTIC
from ..rewriter import Rewriter

_READS = (indexing.view, indexing.gather, shapes.reshaped, shapes.raveled, shapes.transposed, arithmetic.identity)
_DEEPEST = 6


def _is_real(operand: Any) -> bool:
    return isinstance(found := type_of(operand), Numeric) and found.dtype.kind == "f"


def _holds_exponential(rw: Rewriter, operand: Any, depth: int = 0) -> bool:
    """Whether an exponential is a factor of the operand."""
    op = rw.made_by(operand) if depth < _DEEPEST and _is_real(operand) else None
    if op is None or op.primitive not in (multiply, divide, *_READS):
        return op is not None and (op.primitive is exp or bool(op.primitive.logarithm)) and _is_real(op.args[0])
    return any(_holds_exponential(rw, part, depth + 1) for part in op.args[: 1 + (op.primitive is multiply)])


def _mapped(rw: Rewriter, operand: Any, function: Any, of_exponent: Any, times: Any, over: Any) -> Any:
    """A function that maps products to `times`, and quotients to `over`, applied to each factor."""
    if not _holds_exponential(rw, operand) or (op := rw.made_by(operand)) is None:
        return function(operand)
    if op.primitive is exp:
        return of_exponent(op.args[0])
    if op.primitive.logarithm:
        return of_exponent(rw.emit(op.primitive.logarithm, *op.args))
    first = _mapped(rw, op.args[0], function, of_exponent, times, over)
    if op.primitive in _READS:
        read = rw.emit(op.primitive, first, *op.args[1:], type_=op.result.type)
        if op.may_fail and not rw.around and all(each.effect in (Effect.PURE, Effect.LOAD) for each in rw.primitives):
            op.may_fail, rw.definitions[read].may_fail = False, True  # the proxy's adjoint checks the same index
        return read
    return rw.emit(
        times if op.primitive is multiply else over, first, _mapped(rw, op.args[1], function, of_exponent, times, over)
    )


def _softplus_argument(rw: Rewriter, op: Op) -> Var | None:
    power = op.args[0] if op.primitive is transcendental.log1p else None
    if op.primitive is log and (parts := rw.operands(op.args[0], add)):
        others = [part for part in parts if not (type(part) in (int, float) and part == 1)]
        power = others[0] if len(others) == 1 else None
    return (rw.operands(power, exp) or (None,))[0] if _is_real(power) else None


def _log_of_logistic(rw: Rewriter, op: Op) -> Var | None:
    """A proxy for `log(p)` or `log(1 - p)`, where `p` is a sigmoid."""
    if op.primitive is log:
        parts = rw.operands(op.args[0], subtract)
        p = parts[1] if parts and type(parts[0]) in (int, float) and parts[0] == 1 else op.args[0]
    else:
        p = (rw.operands(op.args[0], arithmetic.negative) or (None,))[0]
    made = rw.made_by(p)
    if not (made and made.primitive.formula and made.primitive.formula.text == LOGISTIC.text):
        return None
    if not (_is_real(made.args[0]) and p.type == op.result.type):
        return None
    return rw.emit(transcendental.log_logistic, made.args[0], p, p is not op.args[0])


def stable_slopes(rw: Rewriter) -> dict[Op, Var]:
    """`log(1 + exp(z))` has the slope of a softplus, and `log(exp(z) / total)` that of `z - log(total)`.

    The logarithm of a sigmoid `p` has the slope `1 - p`.
    """
    found = {}
    for op in rw.find(log, transcendental.log1p):
        if (z := _softplus_argument(rw, op)) is not None:
            found[op] = rw.emit(transcendental.softplus, z)
        elif (proxy := _log_of_logistic(rw, op)) is not None:
            found[op] = proxy
        elif op.primitive is log and _holds_exponential(rw, op.args[0]):
            found[op] = _mapped(rw, op.args[0], lambda x: rw.emit(log, x), lambda z: z, add, subtract)
    return found


def roots_of_exponentials(rw: Rewriter) -> dict[Op, Var]:
    """`sqrt(a * exp(z))` has the slope of `sqrt(abs(a)) * exp(z / 2)`, which is finite where `exp(z)` underflows."""
    found = {}
    for op in rw.find(arithmetic.sqrt, arithmetic.power) if rw.has(exp) else ():
        exponent = op.args[1] if op.primitive is arithmetic.power else 0.5
        if type(exponent) is float and 0 < exponent < 1 and _holds_exponential(rw, op.args[0]):

            def root(x: Any, exponent: float = exponent) -> Any:
                return rw.emit(arithmetic.power, rw.emit(arithmetic.absolute, x), exponent)

            def scaled(z: Any, exponent: float = exponent) -> Any:
                return rw.emit(exp, rw.emit(multiply, exponent, z))

            sign = rw.emit(arithmetic.constant_copy, op.args[0])
            sign = rw.emit(arithmetic.power, rw.emit(arithmetic.copysign, 1.0, sign), exponent)  # NaN if it is negative
            found[op] = rw.emit(multiply, sign, _mapped(rw, op.args[0], root, scaled, multiply, divide))
    return found
