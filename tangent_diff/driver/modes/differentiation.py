"""Expands a call of a derivative into IR: the function's own operations, then their adjoints."""

from __future__ import annotations

import operator
from typing import Any

from ... import runtime
from ...frontend.calls import foreign
from ...frontend.calls.numerics import is_labelled
from ...frontend.calls.operators import intrinsic
from ...frontend.context import Context
from ...frontend.flow.control import branch, truth
from ...frontend.objects import heap
from ...frontend.objects.classes import class_of
from ...frontend.syntax import names
from ...frontend.values import MISSING, Derived, is_numeric, is_unknown
from ...ir.nodes import numeric_type, operations
from ...ir.types import describe, is_array_type, maybe_one
from ...rules.core import indexing, objects, shapes
from ...runtime.errors import NotAScalar
from . import linear, mapping, matrices, tangents, trees
from .arguments import locate
from .forward_pass import ForwardPass
from .sparse import sparse_derivative


@intrinsic(runtime.real_scalar)
def _as_scalar(cx: Context, value: Any, primal: Any = None) -> Any:
    if is_labelled(value) and value.type.cls.__name__ != "MaskedConstant":  # such as the mean of a DataArray
        return cx.call(trees.scalar_in, value)
    if is_unknown(value):
        return cx.emit(objects.query, runtime.real_scalar, (value,), {})
    if not is_numeric(value):
        linear.bad_result(cx, primal, "None" if value is None else f"a {(class_of(value) or object).__name__}")
    found = numeric_type(value)
    if found.dtype.kind == "c" or not all(dim == 1 or maybe_one(dim) for dim in found.shape):
        linear.bad_result(cx, primal, f"{'an array' if found.ndim else 'a number'} of type {describe(found)}")
    if found.ndim:
        is_larger = truth(cx, cx.call(operator.ne, cx.length(value, None), 1))
        branch(cx, is_larger, lambda: cx.throw(NotAScalar, "the function returns an array"), lambda: None)
        value = cx.emit(shapes.reshaped, value, ())
    return cx.emit(indexing.gather, value, ()) if is_array_type(numeric_type(value)) else value


def _gradient(cx: Context, derived: Derived, args: tuple, kwargs: dict) -> Any:
    options, is_final = derived.options, not (cx.transforming or cx.stack or cx.inputs.shared)
    forward = ForwardPass(cx, derived.primal, args, kwargs, True, is_final and cx.keeps_shape)
    places = locate(cx, derived.primal, options.targets, args, kwargs)
    if not all(map(forward.vary, places)):
        return MISSING

    def finish(result: Any) -> tuple:
        value, aux = linear.split_aux(cx, derived.primal, result) if options.has_aux else (result, None)
        total = cx.call(trees.total, value) if options.kind == "elementwise_grad" else value
        return value, aux, _as_scalar(cx, total, derived.primal)

    value, aux, scalar = forward.run(finish)
    if is_final and options.kind == "value_and_grad":
        names.label(value, "value", shown=False)
    found = forward.reverse(scalar, 1.0, (value, aux), is_final=is_final)
    cx.builder.nodes += found.nodes
    if any(op.primitive is objects.call for op in operations(found.nodes)):
        heap.unknown_code_ran(cx)  # a hook may have run
    forward.protect_inputs(found)
    gradients = dict(zip(forward.seeds, found.gradients, strict=True)) | dict.fromkeys(forward.undetermined)
    gradients |= forward.of_runs
    each = tuple(forward.arguments.mirrored(forward.given[place], gradients, {}) for place in places)
    forward.close()
    aux = forward.loan.as_given(aux)
    gradient = each[0] if options.is_single else each
    if options.kind == "value_and_grad":
        return ((value, aux) if options.has_aux else value), gradient
    return (gradient, aux) if options.has_aux else gradient


_KINDS = {
    "vjp": linear.vjp,
    "jvp": tangents.jvp,
    "hvp": tangents.hvp,
    "jacobian": matrices.jacobian,
    "hessian": matrices.hessian,
    "laplacian": matrices.laplacian,
    "vmap": mapping.vmap,
}


def differentiate(cx: Context, derived: Derived, args: tuple, kwargs: dict) -> Any:
    expand = sparse_derivative if derived.options.sparse else _KINDS.get(derived.options.kind, _gradient)
    result = expand(cx, derived, args, kwargs)
    return foreign.at_runtime(cx, derived, args, kwargs) if result is MISSING else result
