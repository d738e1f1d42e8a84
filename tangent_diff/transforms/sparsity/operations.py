"""The operations with which a sparse derivative gets its structure and makes its matrix."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...ir.primitive import Aliasing, Effect, Primitive
from ...ir.types import FLOAT64, Object, fresh_length
from ...rules.core.custom_rules import Callback
from ...runtime.sparsity import plans, weights


def _spell_structure(py: Any, find: Callback, *key: Any) -> Any:
    return py.module(plans).structure_of(py.callback(find), *key)


def _spell_entries(py: Any, find: Callback, structure: Any, key: tuple, coefficients: list) -> Any:
    return py.module(weights).entries(py.callback(find), structure, key, coefficients)


def _spell_method(py: Any, owner: Any, name: str, *args: Any) -> Any:
    return owner.member(name)(*args)


structure = Primitive(
    "structure", lambda *operands: Object(plans.Structure), _spell_structure, takes_unset=True, hint="structure"
)
entries = Primitive(
    "entries", lambda *operands: FLOAT64.array([fresh_length()]), _spell_entries, takes_unset=True, hint="entries"
)
method = Primitive("method", lambda *operands: Object(), _spell_method, hint="index")
passes = replace(method, hint="passes")
# Later calls read these arrays again, so nothing may compute into them.
part = Primitive(
    "part",
    lambda *operands: None,
    lambda py, owner, name: owner.member(name),
    effect=Effect.LOAD,
    aliasing=Aliasing.ESCAPE,
)
pattern = replace(method, aliasing=Aliasing.ESCAPE, hint="pattern")
matrix = replace(pattern, wraps="data", hint="matrix")
