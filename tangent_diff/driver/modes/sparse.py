"""Expands a sparse Jacobian or Hessian into IR: the function, its pattern, and the code that gives the entries."""

from __future__ import annotations

import importlib
from typing import Any

from ...frontend.context import Context
from ...frontend.objects.classes import class_of
from ...frontend.values import MISSING, Derived, is_numeric, is_unknown
from ...ir.nodes import numeric_type
from ...rules.optional import load_optional_rules
from ...runtime.errors import MissingExtra, running_chain
from . import linear
from .arguments import locate, refuse
from .forward_pass import ForwardPass


def _require_scipy(cx: Context) -> None:
    try:
        importlib.import_module("scipy.sparse")
    except ImportError as error:
        raise MissingExtra(
            f"sparse=True needs SciPy, which could not be imported ({error})",
            cx.chain() or running_chain(),
            remedy="Install it with `pip install scipy` (the extra tangent-diff[scipy]), or leave sparse=True out.",
        ) from None
    load_optional_rules()


def _require_array(cx: Context, value: Any, what: str) -> None:
    if not (is_numeric(value) or is_unknown(value)):
        problem = f"sparse=True takes arrays and numbers, but {what} is a {(class_of(value) or object).__name__}"
        refuse(cx, problem, "Join the leaves into one vector, as tangent_diff.tree.ravel does.")
    if is_numeric(value) and numeric_type(value).device:
        refuse(cx, f"sparse=True gives a SciPy matrix, but {what} is on the GPU", "Pass NumPy arrays.")


def sparse_derivative(cx: Context, derived: Derived, args: tuple, kwargs: dict) -> Any:
    _require_scipy(cx)
    from .sparse_entries import Matrices

    options, primal, is_hessian = derived.options, derived.primal, derived.options.kind == "hessian"
    places = locate(cx, primal, options.targets, args, kwargs)
    if is_hessian:
        primal = Derived(derived.cls, primal, options._replace(kind="grad", sparse=False))
    forward = ForwardPass(cx, primal, args, kwargs)
    for place in places:
        _require_array(cx, forward.given[place], f"the argument `{forward.name(place)}`")
    if not all(map(forward.vary, places)):
        return MISSING
    result = linear.traced_result(cx, forward, options.has_aux)
    with cx.uncaught():
        if not is_hessian:
            _require_array(cx, result.tree, "the result")
        matrices = Matrices(cx, options, forward, result)
        columns = [forward.seeds.index(forward.given[place]) for place in places]
        blocks = [[matrices.block(row, column) for column in columns] for row in range(len(result.leaves))]
        rows = [tuple(map(matrices.made, row)) for row in blocks]
        forward.protect_inputs(matrices.backward)
    forward.close()
    whole = rows[0][0] if options.is_single else tuple(rows) if is_hessian else rows[0]
    return (whole, forward.loan.as_given(*result.aux)) if result.aux and options.sparse != "pattern" else whole
