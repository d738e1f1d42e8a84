"""Follows tapes from the loops that write them to those that read them, and adds tapes on the same routes."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from ...analysis.sizes import shape_of
from ...ir.nodes import UNSET, If, Loop, Node, Op, Read, Record, Var, one_sided, variables
from ...ir.types import Tape
from ...rules.core import arithmetic, shapes
from ..rewriter import Rewriter


class Step(NamedTuple):
    node: If | Loop
    link: Any  # a `Record`, a `Merge` or a `Read`


Route = tuple[Step, ...]  # from a value's record to its read


def find_routes(rw: Rewriter) -> list[Route]:
    """The route of each taped value that is read in one place. Those of inner loops come first."""
    steps: dict[Var, list[Step]] = defaultdict(list)
    for node in rw.every_node:
        if isinstance(node, Loop):
            for var, link in [*((r.value, r) for r in node.records), *((r.tape, r) for r in node.reads)]:
                if isinstance(var, Var):
                    steps[var].append(Step(node, link))
        for merge in node.merges if isinstance(node, If) else ():
            if UNSET in (sides := (merge.then, merge.otherwise)):
                steps[sides[merge.then is UNSET]].append(Step(node, merge))  # type: ignore[arg-type]
    found = []
    for loop in reversed(rw.every_node):
        for record in loop.records if isinstance(loop, Loop) and not loop.is_rolled else ():
            route, var = [Step(loop, record)], record.tape  # type: ignore[arg-type]
            while isinstance(var.type, Tape) and len(steps[var]) == rw.counts[var] == 1:
                route.append(step := steps[var][0])
                var = (
                    step.link.tape
                    if type(step.link) is Record
                    else step.link.param
                    if type(step.link) is Read
                    else step.link.result
                )
            if not isinstance(var.type, Tape) and not isinstance(getattr(record.value, "type", None), Tape):
                found.append(tuple(route))
    return found


def carry_along(route: Route, value: Var) -> Var:
    """Tape another value on a route. Returns the variable that reads it back."""
    var = value
    for node, link in route:
        if isinstance(node, If):
            node.merges.append(one_sided(var, var := Var(var.type, var.name, optional=True), link.otherwise is UNSET))
        elif type(link) is Record:
            node.records.append(Record(var, var := Var(Tape(var.type), "tape")))
        else:
            assert isinstance(var.type, Tape)
            is_last = not isinstance(var.type.item, Tape)
            node.reads.append(
                Read(var, var := Var(var.type.item, *((value.name, value.named) if is_last else ["tape"])))
            )
    return var


def _lengths(rw: Rewriter, route: Route, axes: Any, known: dict[int, Any]) -> list:
    writer, array = route[0].node, route[0].link.value
    for axis in set(axes) - known.keys():
        with rw.into(writer.blocks[0]):
            known[axis] = carry_along(route, rw.emit(shapes.dimension, array, axis))
    return [known[axis] for axis in axes]


def tape_lengths(rw: Rewriter) -> None:
    """Where the backward pass only measures a taped array, tape the lengths."""
    measures: dict[Var, list[Op]] = defaultdict(list)
    for op in rw.ops if rw.has_loops else ():
        if op.primitive in shapes.MEASURES:
            measures[op.args[0]].append(op)
    found: dict[Node, list] = {}
    for route in find_routes(rw) if measures else ():
        param, known = route[-1].link.param, dict[int, Any]()
        if len(measures.get(param, ())) == rw.counts[param] and variables(route[0].link.value) and not param.optional:
            for op in measures[param]:
                found[op] = _lengths(rw, route, op.args[1:] or range(len(shape_of(param))), known)
    for node in rw.walk() if found else ():
        if node in found:
            product = found[node][0]
            for factor in found[node][1:]:
                product = rw.emit(arithmetic.multiply, product, factor)
            rw.replace(node.results[0], product)
            rw.put(node)
