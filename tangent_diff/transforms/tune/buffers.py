"""Computes into large arrays that are no longer needed, so that fewer are allocated and the cache stays warm."""

from __future__ import annotations

from typing import Any

from ...analysis.aliases import Aliases, closure
from ...analysis.fusion import aligned, is_mapped
from ...analysis.sizes import LARGE, shape_of
from ...ir.nodes import Op, Var, numeric_type, variables
from ...ir.primitive import Aliasing, Effect, Primitive
from ...ir.types import spans
from ...rules.core import arithmetic, shapes
from ...rules.core.arithmetic import add, divide, multiply, subtract
from ...rules.core.indexing import WHOLE
from ..rewriter import Rewriter


def _spell(py: Any, target: Any, index: tuple, primitive: Primitive, k: int, others: tuple, out: Any = None) -> Any:
    if not py.op.results:
        return py.augment(target, primitive.operator, others[0])
    return py.np.member(primitive.ufunc.__name__)(*others[:k], target, *others[k:], out=out)


_IN_PLACE = Primitive("in_place", lambda *operands: None, _spell, effect=Effect.WRITE)


def _ufunc_call(op: Op) -> tuple[Primitive, tuple] | None:
    if op.primitive is arithmetic.power:  # only the operator has NumPy's quick paths
        return (arithmetic.square, op.args[:1]) if type(op.args[1]) in (int, float) and op.args[1] == 2 else None
    return (op.primitive, op.args) if op.primitive.ufunc else None


def _is_spent(aliases: Aliases, array: Any, op: Op) -> bool:
    if aliases.is_exposed(array) or array.optional:
        return False
    have, want = numeric_type(array), numeric_type(op.result)
    if (have.dtype, have.ndim) != (want.dtype, want.ndim):
        return False
    if not all(map(spans, have.shape, want.shape)):
        return False
    family = closure([array], aliases.children)
    is_apart = all(var is array or var not in family for var in variables(op.args))
    return is_apart and all(aliases.last_use.get(var, -1) <= aliases.position[op] for var in family)


def _compute_into(rw: Rewriter, op: Op, primitive: Primitive, k: int, args: tuple) -> None:
    target, result, hint = rw.final(args[k]), op.result, "term" if op.derived else op.primitive.hint
    rw.become(op, _IN_PLACE, target, WHOLE, primitive, k, args[:k] + args[k + 1 :])
    has_operator = primitive in (add, multiply) or (k == 0 and primitive in (subtract, divide))
    # `x *= y` keeps the name `x`, so use it only where that name will not mislead.
    is_cotangent = (target.name or "").startswith("d") and op.derived and not result.named
    if has_operator and (not target.named or target.name == result.name or is_cotangent):
        if result.name and not target.named:
            target.name, target.named = result.name, result.named
        rw.replace(result, target)
        op.results = []
    else:
        result.name = result.name or hint
        op.args += (target,)  # a second use stops the target from being inlined into this call


def reuse_buffers(rw: Rewriter) -> None:
    for block in rw.blocks() if rw.sizes.most >= LARGE else ():
        aliases, made_here = rw.aliases, set[Var]()
        for op in block:
            if (
                not isinstance(op, Op)
                or op.tried
                or (op.primitive.effect, op.primitive.aliasing) != (Effect.PURE, Aliasing.FRESH)
            ):
                continue
            made = list(op.results)
            if (call := _ufunc_call(op)) and rw.sizes.elements(op.result) >= LARGE:
                if numeric_type(op.result).dtype.kind == "f" and (op.derived or not aliases.is_mutable(op.result)):
                    spent = (
                        k
                        for k, x in enumerate(call[1])
                        if isinstance(x, Var) and x in made_here and _is_spent(aliases, x, op)
                    )
                    if (k := next(spent, None)) is not None:
                        _compute_into(rw, op, call[0], k, call[1])
            made_here.update(made)


def measure_inputs(rw: Rewriter) -> None:
    """Take lengths from the inputs, so that no large array is kept only to be measured."""
    fields = [op.result for op in rw.function.body if isinstance(op, Op) and op.primitive.aliasing is Aliasing.INPUT]
    inputs = dict.fromkeys([*rw.function.params, *fields])
    sources = {dim: (var, axis) for var in reversed(inputs) for axis, dim in enumerate(shape_of(var))}
    for op in rw.find(shapes.dimension):
        if op.args[0] not in inputs and rw.sizes.elements(op.args[0]) >= LARGE:
            rw.become(op, op.primitive, *sources.get(shape_of(op.args[0])[op.axes[0]], op.args))


def measure_earlier(rw: Rewriter) -> None:
    """Take lengths from the operands of elementwise results, so that those need not be stored to be measured."""
    for op in rw.find(*shapes.MEASURES):
        while (made := rw.definition.get(op.args[0])) and is_mapped(made):
            shape = shape_of(op.args[0])
            axes = op.args[1:] or range(len(shape))
            sources = [var for var in aligned(made) if len(shape_of(var)) == len(shape)]
            fitting = [var for var in sources if all(spans(shape_of(var)[k], shape[k]) for k in axes)]
            if not fitting or fitting[0].optional:
                break
            rw.become(op, op.primitive, fitting[0], *op.args[1:])
