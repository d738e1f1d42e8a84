"""Turns a function into a forward and a backward function, joined by a tuple of plain data."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import Any

from ..ir.builder import Builder
from ..ir.cloning import clone
from ..ir.nodes import Carry, Function, Loop, Merge, Node, Op, Var, free_variables, substitute, walk
from ..ir.primitive import Effect, Primitive
from ..ir.types import FLOAT64, INT, Numeric, Object, Tape
from ..rules.core import arithmetic, flags, logic, objects
from ..runtime import Shadows, pass_on_ties
from ..runtime.shadows import RESULT, Slots
from . import pipeline
from .autodiff.activity import may_be_scalar
from .autodiff.careful import Care
from .autodiff.reverse import Backward, reverse
from .rewriter import Rewriter
from .ties.finding import find_ties
from .ties.probing import Tally

# Marks where the halves split. The caller runs there, and may change whatever has escaped.
_RETURN = Primitive(
    "return", lambda result: None, lambda py, result: None, effect=Effect.CALL, aliasing=objects.call.aliasing
)


@dataclass
class Halves:
    forward: Function  # returns (result, saved), where saved[0] is link[0]
    backward: Function  # takes (shadow, saved, d_out), and returns the cotangents of the scalars
    link: dict  # set link[0] to the compiled backward function


def spill(*parts: list[Node]) -> None:
    """Turn tapes into lists, which can pass between functions, be read in any loop, and be differentiated there."""
    defined = [var for nodes in parts for node in walk(nodes) for var in (*node.results, *node.params)]
    for nodes in parts:
        rw = Rewriter(Function(nodes, None))
        for node in rw.walk():
            if isinstance(node, Loop):
                rw.derived = 0
                _spill(rw, node)
    for var in defined:
        var.type = Object(list) if isinstance(var.type, Tape) else var.type


def _spill(rw: Rewriter, loop: Loop) -> None:
    for record in loop.records:
        rw.nodes.append(Op(objects.new, (list, {}), [record.tape], loop.location))
        loop.body.append(Op(objects.append, (record.tape, record.value), [], loop.location))
    if loop.reads:
        count, left = rw.emit(objects.length, loop.reads[0].tape), Var(INT, "k")
        with rw.into([]) as head:
            position = rw.emit(arithmetic.subtract, left, 1)
        loop.carries.append(Carry(count, left, position, Var(INT, "k")))
        loop.body[:0] = head + [
            Op(objects.load, (r.tape, position, False), [r.param], loop.location) for r in loop.reads
        ]
        if loop.bounds is None:
            loop.bounds, loop.index = (0, count, 1), Var(INT)
    loop.records, loop.reads = [], []


def _pass_on_ties(tally: Tally, seeds: list[Var], main: Backward, care: Care | None) -> None:
    """Append the tie check to the backward half: each input in which a tie has a slope gets a marked NaN."""
    first = Builder()
    probed = first.emit(objects.new_shadows, False, *([True] if care else []))
    probe = tally.probe(seeds, main, care, probed)
    probe.node.then[:0] = first.nodes
    inner, after = Builder(probe.node.then), Builder(main.nodes)
    operands = probe.tied, probe.places, main.shadow, probed if probe.is_known else None, *probe.slopes
    marks = inner.emit(objects.observe, pass_on_ties, operands, {}, type_=(FLOAT64,) * len(seeds))
    probe.node.merges = [Merge(mark, 0.0, Var(FLOAT64)) for mark in marks]
    after.nodes.append(probe.node)
    main.gradients = [
        after.emit(arithmetic.add, *pair) for pair in zip(main.gradients, probe.node.results, strict=True)
    ]


def split(original: Function, count: int, padding: int, device: bool, is_careful: bool) -> Halves:
    """The backward half gives `padding` zeros, then the cotangents of the first `count` parameters."""
    function = clone(original)
    function.body.append(boundary := Op(_RETURN, (function.result,), []))
    shadow, d_out = (
        Var(Object(Shadows), "shadow", True),
        Var(Numeric(FLOAT64.dtype, (), FLOAT64.kind, device), "d_out", True),
    )
    seeds = [var for var in function.params[:count] if may_be_scalar(var)]
    ties = [tie for tie, _ in find_ties(function, seeds)]
    tally = Tally(function, ties, device) if ties else None
    care = Care(is_fixed=lambda var: False, order=None) if is_careful else None
    saved, entry, reached = Var(Object(tuple), "saved", True), Builder(), True
    if care:  # the flags of scalars pass as those of the saved state
        care = replace(care, varying_pins=entry.emit(flags.varying_pins, shadow))
        marks = entry.emit(objects.shadow_of, entry.emit(flags.flags_of, shadow), saved, type_=Object(Slots))
        reached = entry.emit(logic.not_equal, entry.emit(objects.load, marks, RESULT, False, type_=d_out.type), 0)
    found = reverse(function, seeds, d_out, device, shadow, care=care, reached=reached)
    found.nodes[:0], after = entry.nodes, Builder(found.nodes)
    for seed, mark in zip(seeds, found.reached, strict=True) if care else ():
        number = after.emit(arithmetic.cast, mark, FLOAT64.dtype)
        after.emit(objects.store, marks, padding + function.params.index(seed), False, number)
    if tally is not None:
        _pass_on_ties(tally, seeds, found, care)
    gradients = dict(zip(seeds, found.gradients, strict=True))
    function.body += found.nodes
    function.result = [0.0] * padding + [gradients.get(var, 0.0) for var in function.params[:count]]
    pipeline.run(Rewriter(function), pipeline.Stage.SIMPLIFY)
    spill(function.body)
    cut = function.body.index(boundary)
    first, second = Builder(function.body[:cut]), Builder()
    needed = free_variables(function.body[cut + 1 :], function.result, [shadow, saved, d_out])
    link: dict[int, Any] = dict(enumerate([None, *needed]))
    pair = first.emit(objects.new, tuple, {0: boundary.args[0], 1: first.emit(objects.new, tuple, link)})
    restored = {var: copy.copy(var) for var in needed}
    second.nodes += [Op(objects.load, (saved, k, False), [restored[var]]) for k, var in enumerate(needed, 1)]
    second.nodes += function.body[cut + 1 :]
    cotangents = second.emit(objects.new, tuple, dict(enumerate(function.result)))
    backward = Function(second.nodes, cotangents, [shadow, saved, d_out], f"{original.name}_backward", True)
    substitute(backward, restored)
    return Halves(Function(first.nodes, pair, function.params, f"{original.name}_forward", True), backward, link)
