"""Lists that have one entry, or row, for each iteration of a loop: the layers of a model, or the heads of a layer."""

from dataclasses import replace
from typing import Any

from ...ir.primitive import Aliasing, Effect, Primitive, RuleKind
from ...ir.types import Object


def _typed_by_caller(*operands: Any) -> None:
    return None


def _module(py: Any, found: Any) -> Any:
    return py.cupy if found.device else py.np


def _along(axis: int) -> dict:
    return {"axis": axis} if axis else {}


def _spell_chain(py: Any, cls: type, parts: list) -> Any:
    whole = py.value(parts[0])
    for part in parts[1:]:
        whole = whole + part
    return whole if cls is list else py.builtin("tuple")(whole)


def _spell_join(py: Any, tape: Any, axis: int | None) -> Any:
    module = _module(py, py.result)
    return module.stack(tape) if axis is None else module.concatenate(tape, **_along(axis))


def _spell_cut(py: Any, d: Any, count: Any, axis: int | None) -> Any:
    if axis is None:
        return py.builtin("list")(d)
    if type(count) is not int:
        return py.runtime.split_like(d, count, axis)
    return _module(py, py.type(d)).split(d, count, **_along(axis))


def _spell_pieces(py: Any, x: Any, count: Any, axis: int) -> Any:
    return _module(py, py.type(x)).split(x, count, **_along(axis))


def _first_operand(args: tuple, k: int) -> Any:
    return args[0]


part = Primitive(
    "rows", lambda items, index: Object(items.type.cls), lambda py, items, index: items[index], effect=Effect.LOAD
)
# `row` and `piece` stand at the head of a loop that visits all of them in order. The loop is printed as one over them.
row = Primitive("row", _typed_by_caller, lambda py, items, k: items[k], effect=Effect.LOAD, aliasing=Aliasing.INPUT)
piece = Primitive(
    "piece",
    _typed_by_caller,
    lambda py, x, count, axis, k: _spell_pieces(py, x, count, axis)[k],
    RuleKind.MEMORY,
    aliasing=Aliasing.MAYBE_VIEW,
)
pieces = Primitive(
    "split", _typed_by_caller, _spell_pieces, aliasing=Aliasing.MAYBE_VIEW, sources=_first_operand, hint="parts"
)

# These take and give tapes. Without an axis, the entries are stacked along a new one.
join = Primitive("join", _typed_by_caller, _spell_join, RuleKind.MEMORY)
# Its second operand is the number of equal parts, or else a tape whose entries have their lengths.
cut = Primitive("cut", _typed_by_caller, _spell_cut, aliasing=Aliasing.MAYBE_VIEW, sources=_first_operand, hint="parts")
flip = Primitive(
    "flip", lambda tape: replace(tape.type), lambda py, tape: tape[::-1], aliasing=Aliasing.VIEW, hint="items"
)
listed = Primitive(
    "listed",
    lambda tape, is_reversed: Object(list),
    lambda py, tape, is_reversed: tape[::-1] if is_reversed else tape,
    aliasing=Aliasing.ESCAPE,
    hint="items",
)
chain = Primitive("chain", lambda cls, parts: Object(cls), _spell_chain, aliasing=Aliasing.ESCAPE, takes_objects=True)
add_trees = Primitive(
    "add_trees",
    lambda first, second: Object(list),
    lambda py, *trees: py.runtime.add_trees(*trees),
    aliasing=Aliasing.ESCAPE,
)
