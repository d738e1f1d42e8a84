"""Which exceptions an operation may raise."""

from __future__ import annotations

from ..ir.nodes import Op, Var, variables
from ..ir.primitive import Derivative, Effect
from ..ir.types import Kind, Numeric
from ..rules import arithmetic, logic, objects, shapes

Classes = tuple[type, ...]

# A call that re-enters the compiler catches for itself, since it may have done half of its work.
_NEVER = {objects.call, objects.query, objects.enter, objects.leave, objects.throw, objects.new, objects.append}
_NEVER |= {
    objects.length,
    objects.clear,
    objects.make_function,
    objects.wrap,
    objects.evaluated,
    logic.negation,
    logic.same_object,
    shapes.dimension,
    shapes.size,
}
_NEVER |= {objects.is_instance, arithmetic.identity, arithmetic.snapshot, arithmetic.constant_copy}
_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}


def may_raise(op: Op) -> Classes:
    primitive = op.primitive
    if primitive in _NEVER or (primitive in (objects.store, objects.has_key) and not isinstance(op.args[1], Var)):
        return ()
    types = [var.type for var in variables(op.args) if isinstance(var.type, Numeric)]
    is_arithmetic = primitive.derivative is Derivative.ELEMENTWISE and any(each.inexact for each in types)
    is_exact = primitive in (arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.negative)
    if primitive.name in _COMPARISONS or (is_exact and all(each.kind is Kind.PYTHON for each in types)):
        found: Classes = ()
    elif is_arithmetic and primitive.effect is Effect.PURE and not primitive.name.startswith("math."):
        found = ArithmeticError, Warning  # NumPy's floating-point errors, under np.errstate or a warnings filter
    else:
        return (BaseException,)
    return (*found, ValueError) if len({each.shape for each in types if each.ndim}) > 1 else found


def overlap(first: Classes, second: Classes) -> bool:
    return any(issubclass(one, other) or issubclass(other, one) for one in first for other in second)


def fewest(classes: Classes) -> Classes:
    """The classes that no other of them covers."""
    return tuple(c for c in dict.fromkeys(classes) if not any(issubclass(c, o) and c is not o for o in classes))
