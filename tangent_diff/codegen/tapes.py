"""Packs the tapes of each loop into one list of tuples."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from ..analysis.aliases import closure
from ..ir.nodes import UNSET, If, Loop, Merge, Node, Op, Read, Record, Var, one_sided, operations, variables, walk
from ..ir.types import Object, Tape
from ..rules.core import objects


@dataclass(eq=False)
class _Layout:
    """For each field of a packed tape's entries: its own layout, if it is a packed tape too."""

    fields: list[_Layout | None] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)


class _Packer:
    def __init__(self) -> None:
        self._places: dict[Var, tuple[Var, tuple[int, ...]]] = {}  # {tape: (packed tape, path to its field)}
        self._layouts: dict[Var, _Layout] = {}
        self.twins: list[tuple[Var, Var]] = []

    def _holder(self, layout: _Layout, name: str | None, optional: bool = False) -> Var:
        var = Var(Object(list), name, optional=optional)
        self._layouts[var] = layout
        return var

    def block(self, nodes: list[Node]) -> None:
        for node in nodes:
            if isinstance(node, If):
                self.block(node.then)
                self.block(node.otherwise)
                self._merges(node)
            elif isinstance(node, Loop):
                self._reads(node)
                self.block(node.body)
                self._records(node)
            elif node.primitive is objects.unset and isinstance(node.result.type, Tape):
                node.results = [self._never_made(node.result)]

    def _never_made(self, tape: Var) -> Var:
        """A placeholder for the tape of a loop whose branch was folded away."""
        layout, found, path = None, tape.type, tuple[int, ...]()
        while isinstance(found, Tape):
            layout, found, path = _Layout([layout], [None]), found.item, (*path, 0)
        assert layout is not None
        self._places[tape] = self._holder(layout, tape.name, optional=True), path
        return self._places[tape][0]

    def _merges(self, node: If) -> None:
        packed: dict[tuple[Var, bool], Merge] = {}
        for merge in node.merges:
            if isinstance(merge.result.type, Tape):
                is_then = merge.otherwise is UNSET
                holder, path = self._places[merge.then if is_then else merge.otherwise]
                if (holder, is_then) not in packed:
                    result = self._holder(self._layouts[holder], holder.name, optional=True)
                    packed[holder, is_then] = one_sided(holder, result, is_then)
                self._places[merge.result] = packed[holder, is_then].result, path
        node.merges = [merge for merge in node.merges if not isinstance(merge.result.type, Tape)] + list(
            packed.values()
        )

    def _reads(self, node: Loop) -> None:
        entries: dict[Var, list[Any]] = {}
        plain = [read for read in node.reads if read.tape not in self._places]
        for read in (read for read in node.reads if read not in plain):
            holder, (k, *rest) = self._places[read.tape]
            layout = self._layouts[holder]
            fields = entries.setdefault(holder, [None] * len(layout.fields))
            if inner := layout.fields[k]:
                fields[k] = fields[k] or self._holder(inner, "inner_tape")
                self._places[read.param] = fields[k], tuple(rest)
            elif fields[k] is not None:  # two tapes were merged into one field
                node.body.insert(0, Op(objects.recall_object, (fields[k],), [read.param], node.location))
            else:
                fields[k] = read.param
                self.twins += [(value, read.param) for value in variables(layout.values[k])]
        node.reads = [replace(read, param=(read.param,)) for read in plain]
        node.reads += [Read(holder, tuple(fields)) for holder, fields in entries.items()]

    def _records(self, node: Loop) -> None:
        plain = [Record((each.value,), each.tape) for each in node.records if not isinstance(each.tape.type, Tape)]
        node.records = [record for record in node.records if isinstance(record.tape.type, Tape)]
        if not node.records:
            node.records = plain
            return
        layout = _Layout()
        values = layout.values
        packed = self._holder(layout, node.records[0].tape.name)
        for record in reversed(node.records):  # the backward pass added them, so they are in reverse order
            is_inner = is_tape(record.value)
            value, path = self._places[record.value] if is_inner else (record.value, ())
            if not (is_inner and value in values):
                values.append(value)
                layout.fields.append(self._layouts[value] if is_inner else None)
            self._places[record.tape] = packed, (values.index(value) if is_inner else len(values) - 1, *path)
        node.records = [Record(tuple(values), packed), *plain]


def plain_tapes(nodes: list[Node]) -> set[Var]:
    """The tapes that an operation takes or gives. Each is a list of its own."""
    own = [
        var for op in operations(nodes) if op.primitive is not objects.unset for var in variables((op.args, op.results))
    ]
    links: dict[Var, list[Var]] = defaultdict(list)
    for pair in (pair for node in walk(nodes) for pair in node.transfers) if any(map(is_tape, own)) else ():
        for one, other in (pair, pair[::-1]) if all(map(is_tape, pair)) else ():
            links[one].append(other)
    return {var for var in closure(filter(is_tape, own), links) if not isinstance(var.type.item, Tape)}


def is_tape(operand: Any) -> bool:
    return isinstance(getattr(operand, "type", None), Tape)


def pack_tapes(nodes: list[Node]) -> list[tuple[Var, Var]]:
    """Returns the pairs of a recorded variable and one that reads it back."""
    for tape in plain_tapes(nodes):
        tape.type = Object(list)
    packer = _Packer()
    packer.block(nodes)
    return packer.twins
