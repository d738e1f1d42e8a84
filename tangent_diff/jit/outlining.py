"""Replaces the chosen regions of a function with calls of kernels."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from ..analysis.aliases import Aliases, closure, holds_array
from ..codegen.module import Tuning, emit
from ..codegen.namespace import Namespace
from ..ir.cloning import detached
from ..ir.nodes import Function, Loop, Node, Op, Var, free_variables, operations, uses, walk
from ..ir.primitive import Aliasing, Effect, Primitive
from ..ir.types import Object, Tape, Type
from ..rules.numpy.random import generator_of
from ..transforms import pipeline
from ..transforms.rewriter import Rewriter
from ..transforms.split import spill
from ..transforms.tune.outer_products import gather_before_kernels
from ..transforms.tune.recomputing import recompute
from .kernel import Kernel
from .printing import kernel_text
from .regions import Chooser, Region
from .scalarising import scalarise


def _spell_call(py: Any, name: str, *args: Any) -> Any:
    return py.defined(name)(*args)


_CALL = Primitive(
    "kernel", lambda *args: None, _spell_call, takes_unset=True, effect=Effect.CALL, aliasing=Aliasing.ESCAPE
)
_FUSED = Primitive("kernel", lambda *args: None, _spell_call, takes_unset=True)


def _in_numpy(function: Function) -> Callable[..., Any]:
    function = detached(function)
    function.result = function.result[0] if len(function.result) == 1 else function.result
    spill(function.body)
    for var in function.params:
        var.type = Object(list) if isinstance(var.type, Tape) else var.type
    return emit(Rewriter(function), {}).function


def _tidy(rw: Rewriter) -> None:
    rw.commit()
    pipeline.tidy(rw, "dead_code")


def _groups(aliases: Aliases, inputs: list[Var]) -> list[Hashable]:
    """A key for each input, which is the same for those that may share memory."""
    arrays = list(filter(holds_array, inputs))
    links = {var: [other for other in arrays if aliases.may_overlap(var, other)] for var in arrays}
    return [("inputs", min(map(inputs.index, closure([var], links)))) for var in inputs]


class _Outliner:
    def __init__(self, rw: Rewriter, namespace: Namespace) -> None:
        self._sizes, self._namespace, self._chooser = rw.sizes, namespace, Chooser(rw)
        version, tidy = rw.version, functools.partial(_tidy, rw)
        if "recomputing" not in pipeline.settings.disabled:
            recompute(rw, self._chooser.compiles, tidy)
        if "outer_products" not in pipeline.settings.disabled:
            gather_before_kernels(rw)
            tidy()
        if rw.version != version:
            rw.sizes.update(rw.function)
            self._chooser = Chooser(rw)
        self.tuning = Tuning(self._chooser.choice.notes)
        self._tapes: list[Var] = []
        replacements = [
            (nodes, [self._call(step) if isinstance(step, Region) else step for step in steps])
            for nodes, steps in self._chooser.choice.plans
        ]
        for nodes, new in replacements:
            rw.update(nodes, new)
        _hide_tapes(rw.function.body, self._tapes)

    def _call(self, region: Region) -> Op:
        nodes, chooser, inside = region.nodes, self._chooser, Counter(uses(region.nodes))
        outputs = [var for node in nodes for var in node.results if chooser.counts[var] > inside[var]]
        inputs, ops = free_variables(nodes), operations(nodes)
        for var in (*inputs, *outputs):
            if var.name is None and (made := chooser.aliases.definition.get(var)):
                var.name = "term" if made.derived and made.primitive.hint == "z" else made.primitive.hint
        name = self._namespace.reserve("loop" if any(isinstance(node, Loop) for node in walk(nodes)) else "fused")
        plain = detached(Function(nodes, tuple(outputs), inputs, name))
        code = detached(Function(chooser.expanded(nodes), tuple(outputs), inputs, name))
        aliases = Aliases(code)
        targets = closure([op.args[0] for op in aliases.writes], aliases.parents)
        shares = any(var in aliases.parents for var in code.result)
        groups = dict(zip(code.params, _groups(chooser.aliases, inputs), strict=True))
        program = scalarise(code, groups, self._sizes.within(code, dict(zip(code.params, inputs, strict=True))))
        kernel = Kernel(program, plain, _in_numpy, copy_limit=region.copy_limit)
        kernel.written = [k for k, var in enumerate(code.params) if var in targets]
        sources = dict.fromkeys(generator_of(op) for op in ops if op.primitive.draws)
        kernel.generators = [inputs.index(each) if isinstance(each, Var) else each for each in sources]
        if any(isinstance(inputs[k].type, Tape) for k in kernel.written):  # that could not be undone
            kernel.copy_limit = -1
        self.tuning.definitions[name] = kernel_text(kernel.program, name, self._namespace), kernel.run
        self._tapes += [var for var in outputs if isinstance(var.type, Tape)]
        location = next((node.location for node in nodes if isinstance(node, Loop)), nodes[-1].location)
        is_pure = not (
            kernel.written or kernel.generators or shares or any(op.may_fail or not op.results for op in ops)
        )
        derived = min((op.derived for op in ops), default=0)
        return Op(_FUSED if is_pure else _CALL, (name, *inputs), outputs, location, derived)


def _hide_tapes(nodes: list[Node], made: list[Var]) -> None:
    """Retype the tapes that kernels return as opaque objects, for the Python code around them."""
    changed, count = dict.fromkeys(made, Object()), 0
    while count < len(changed):
        count = len(changed)
        for source, target in (pair for node in walk(nodes) for pair in node.transfers):
            if isinstance(source, Var) and source in changed and target not in changed:
                changed[target] = _passed(changed[source], source, target)
    for var, found in changed.items():
        var.type = found


def _depth(found: Type) -> int:
    return 1 + _depth(found.item) if isinstance(found, Tape) else 0


def _passed(hidden: Any, source: Var, target: Var) -> Any:
    step = _depth(target.type) - _depth(source.type)
    return Tape(hidden) if step > 0 else hidden.item if step < 0 else hidden


def outline(rw: Rewriter, namespace: Namespace) -> Tuning:
    if os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):
        return Tuning(["Nothing was compiled, because NUMBA_DISABLE_JIT is set."])
    tuning = _Outliner(rw, namespace).tuning
    if tuning.definitions:
        tuning.notes.insert(0, f"Compiled to machine code: {', '.join(tuning.definitions)}.")
    return tuning
