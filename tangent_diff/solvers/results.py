"""The objects that SciPy's solvers return, with a derivative in some of their fields."""

from __future__ import annotations

import copy
import operator
from typing import Any, NoReturn

import numpy as np
from scipy import optimize

from ..frontend.calls import foreign
from ..frontend.calls.operators import intrinsic
from ..frontend.context import Context
from ..frontend.objects import heap
from ..frontend.signals import NeedsRuntime, Unsupported
from ..frontend.values import Ref
from ..ir.types import BOOL, INT, Object
from ..rules.core import objects
from ..rules.core.objects import MEMBERS, PROPERTIES, StandIn
from ..rules.table import Composite, constant
from ..runtime import solvers
from .callbacks import of_compiler
from .deferred import floats_in

RAW, TEXT = Object(optimize.OptimizeResult), Object(str)
_VARYING = "x fun cost fvec root t y sol t_events y_events".split()
_PLAIN: dict[str, Any] = dict.fromkeys("status nfev njev nlu nit iterations function_calls".split(), INT)
_PLAIN |= {"success": BOOL, "converged": BOOL, "message": TEXT, "flag": TEXT}


class Result(StandIn):
    """`raw` is SciPy's own result, and `operands` are the floats that it depends on. The rest replace its fields."""

    @staticmethod
    def may_be(cls: Any) -> bool:
        return StandIn.may_be(cls) or cls is dict

    def realised(self) -> Any:
        return _realised(self)


def result(raw: Any, problem: Any, **fields: Any) -> Result:
    return Result(raw=raw, operands=floats_in(problem), **fields)


@of_compiler
def _realised(cx: Context, stand_in: Ref) -> Any:
    fields = dict(heap.contents(cx, stand_in).items)
    raw, operands = fields.pop("raw"), fields.pop("operands")
    if not (cx.transforming or cx.inputs.shared):  # no derivative is being taken any more
        made = cx.emit(objects.discrete, solvers.copy_of_result, (raw,), {}, type_=RAW)
    else:
        # A call without a rule answers for all that its result holds, so the known fields go into a second object.
        totals = [cx.call(np.sum, each) for each in operands]  # which it cannot be taken to write into
        unknown = foreign.at_runtime(cx, solvers.copy_of_result, (raw, *totals), {}, writes=False)
        made = cx.emit(objects.wrap, copy.copy, heap.box(cx, unknown))
    for name, value in fields.items():
        if name != "sol":
            cx.emit(objects.store, made, name, False, heap.box(cx, value))
    return made


@intrinsic(solvers.copy_of_result)
def _refuse_other_fields(cx: Context, *operands: Any) -> NoReturn:
    remedy = "Use x, fun, cost, root, t, y or the events. Call `sol` where solve_ivp was called, and do not store it."
    raise Unsupported("no derivative is known for this part of a solver's result", cx.chain(), remedy=remedy)


@of_compiler
def field(cx: Context, raw: Any, name: str, found: Any) -> Any:
    """A field of SciPy's result, which has the type `found` and no derivative."""
    value = cx.emit(objects.discrete, operator.getitem, (raw, name), {}, type_=found)
    value.name = name
    return value


@of_compiler
def _read(cx: Context, owner: Any, name: str, is_attribute: bool) -> Any:
    if not isinstance(owner, Ref):
        return cx.emit(objects.load, owner, name, is_attribute)
    fields = heap.contents(cx, owner).items
    if name in _VARYING and name in fields:
        return fields[name]
    if name not in _PLAIN:
        raise NeedsRuntime
    return cx.call(field, fields["raw"], name, _PLAIN[name])


def _attribute(name: str) -> Composite:
    return Composite(lambda owner: _read(owner, name, True), -1)


def register(*classes: type) -> None:
    for cls in classes:
        MEMBERS[cls] = {"__getitem__": Composite(lambda owner, name: _read(owner, constant(name), False), -1)}
        PROPERTIES[cls] = {name: _attribute(name) for name in (*_VARYING, *_PLAIN) if cls is Result or name != "sol"}


register(Result, optimize.OptimizeResult, optimize.RootResults)
