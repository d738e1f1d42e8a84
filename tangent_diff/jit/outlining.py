"""Replaces the chosen regions of a function with calls of kernels."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

from ..analysis.aliases import Aliases, closure, holds_array
from ..analysis.fusion import REDUCTIONS, Nest
from ..analysis.sizes import shape_of
from ..codegen.module import Tuning, emit
from ..codegen.namespace import Namespace
from ..ir.builder import Builder
from ..ir.cloning import clone
from ..ir.nodes import Function, Loop, Node, Op, Var, free_variables, numeric_type, operations, uses, walk
from ..ir.primitive import Aliasing, Effect, Primitive
from ..ir.types import Object, Tape, Type
from ..rules.core import creation, shapes
from ..transforms.rewriter import Rewriter
from ..transforms.split import spill
from .kernel import Kernel
from .loops import is_stored_once, kept_axes
from .regions import Chooser, Region
from .writing import write_kernel


def _spell_call(py: Any, name: str, *args: Any) -> Any:
    return py.defined(name)(*args)


_CALL = Primitive(
    "kernel", lambda *args: None, _spell_call, takes_unset=True, effect=Effect.CALL, aliasing=Aliasing.ESCAPE
)
_FUSED = Primitive("kernel", lambda *args: None, _spell_call, takes_unset=True)
_IMPORTS = {"np.": "import numpy as np", "math.": "import math", "prange(": "from numba import prange"}


def _detached(function: Function) -> Function:
    """A copy that shares no variable with the original function."""
    found = clone(Function([Op(_CALL, (), function.params), *function.body], function.result))
    return Function(found.body[1:], found.result, found.body[0].results, function.name)


def _plain(function: Function) -> Callable[..., Any]:
    function = _detached(function)
    spill(function.body)
    for var in function.params:
        var.type = Object(list) if isinstance(var.type, Tape) else var.type
    return emit(Rewriter(function), {}).function


class _Outliner:
    def __init__(self, rw: Rewriter, namespace: Namespace) -> None:
        self._sizes, self._namespace, self._chooser = rw.sizes, namespace, Chooser(rw)
        self.tuning = Tuning(self._chooser.choice.notes)
        self._tapes: list[Var] = []
        replacements = [
            (nodes, [node for step in steps for node in (self._call(step) if isinstance(step, Region) else [step])])
            for nodes, steps in self._chooser.choice.plans
        ]
        for nodes, new in replacements:
            rw.update(nodes, new)
        _hide_tapes(rw.function.body, self._tapes)

    def _call(self, region: Region) -> list[Node]:
        nodes, chooser, inside = region.nodes, self._chooser, Counter(uses(region.nodes))
        outputs = [var for node in nodes for var in node.results if chooser.counts[var] > inside[var]]
        inputs = free_variables(nodes)
        for var in (*inputs, *outputs):
            if var.name is None and (made := chooser.aliases.definition.get(var)):
                var.name = "term" if made.derived and made.primitive.hint == "z" else made.primitive.hint
        is_loop = any(isinstance(node, Loop) for node in walk(nodes))
        plain = _detached(Function(nodes, tuple(outputs), inputs, "loop" if is_loop else "fused"))
        code = _detached(Function(chooser.expanded(nodes), tuple(outputs), inputs, plain.name))
        builder = Builder()
        builder.location = next((node.location for node in nodes if isinstance(node, Loop)), nodes[-1].location)
        builder.derived = min((op.derived for op in operations(nodes)), default=0)
        kernel = Kernel(
            "", plain.params, list(plain.result), functools.partial(_plain, plain), copy_limit=region.copy_limit
        )
        arrays = self._prepare(region.nest, kernel, inputs, outputs, builder) if region.nest else []
        if region.nest is None and not self._note_memory(code, kernel, outputs):
            kernel.copy_limit = -1
        kernel.text = write_kernel(code, self._sizes, [code.result[k] for k in kernel.given])
        name = self._define(kernel, plain.name)
        self._tapes += [var for var in outputs if isinstance(var.type, Tape)]
        call = Op(
            _FUSED if region.nest else _CALL, (name, *inputs, *arrays), outputs, builder.location, builder.derived
        )
        return [*builder.nodes, call]

    def _define(self, kernel: Kernel, kind: str) -> str:
        name = self._namespace.reserve(kind)
        shown = kernel.text.replace(f"def {kind}(", f"def {name}(", 1)
        self.tuning.definitions[name] = shown, kernel.run
        return name

    def _note_memory(self, code: Function, kernel: Kernel, outputs: list[Var]) -> bool:
        """Record what the kernel writes and aliases. False if it writes a taped array, which cannot be undone."""
        aliases = Aliases(code)
        targets = closure([op.args[0] for op in aliases.writes], aliases.parents)
        kernel.written = [k for k, var in enumerate(code.params) if var in targets]
        families = [closure([var], aliases.parents) if shape_of(var) else set() for var in code.result]
        order = sorted(range(len(outputs)), key=lambda k: code.result[k] in aliases.parents)
        for position, k in enumerate(order):
            others = [j for j, var in enumerate(code.params) if var in families[k] and holds_array(var)]
            others += [len(code.params) + j for j in order[:position] if not families[j].isdisjoint(families[k])]
            if others and self._chooser.aliases.is_exposed(outputs[k]):
                kernel.sharing[k] = others
        return not any(isinstance(code.params[k].type, Tape) for k in kernel.written)

    def _prepare(
        self, nest: Nest, kernel: Kernel, inputs: list[Var], outputs: list[Var], builder: Builder
    ) -> list[Var]:
        """Allocate a large nest's results outside the kernel, so that threads can fill parts of them."""
        sources = [group[0] for group in nest.extents(self._sizes)[0]]
        lengths = [builder.emit(shapes.dimension, *each) if type(each) is tuple else each for each in sources]
        made = {op.result: op for op in nest.ops}
        kernel.given = [k for k, var in enumerate(outputs) if is_stored_once(made[var]) and _has_rows(made[var])]
        arrays = []
        for var in (outputs[k] for k in kernel.given):
            axes: Any = kept_axes(made[var]) if made[var].primitive in REDUCTIONS else range(len(lengths))
            shape = tuple(1 if k is None else lengths[k] for k in axes)
            arrays.append(builder.emit(creation.empty, shape, numeric_type(var).dtype, type_=var.type))
            arrays[-1].name = var.name
        others = [made[var] for k, var in enumerate(outputs) if k not in kernel.given]
        adds_up = all(REDUCTIONS[op.primitive] == "sum" and 0 in op.axes for op in others)
        if adds_up and all(op.primitive is not creation.filled for op in nest.ops):
            has_rows = [
                len(shape_of(var)) == len(lengths) and not self._sizes.is_unit(shape_of(var)[0]) for var in inputs
            ]
            kernel.split = (
                [k for k, flag in enumerate(has_rows + [True] * len(arrays)) if flag] if any(has_rows) else []
            )
        return arrays


def _has_rows(op: Op) -> bool:
    return op.primitive not in REDUCTIONS or 0 not in op.axes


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
    import numba

    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return Tuning(["Nothing was compiled, because NUMBA_DISABLE_JIT is set."])
    tuning = _Outliner(rw, namespace).tuning
    texts = "".join(text for text, _ in tuning.definitions.values())
    tuning.imports = [line for word, line in _IMPORTS.items() if word in texts]
    if tuning.definitions:
        tuning.notes.insert(0, f"Compiled with Numba: {', '.join(tuning.definitions)}.")
    return tuning
