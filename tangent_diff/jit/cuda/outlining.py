"""Defines a function's CUDA kernels above it, and replaces their operations with calls."""

from __future__ import annotations

import ast
import re
import sys
import textwrap
from dataclasses import replace
from typing import Any

from ... import runtime
from ...codegen.device import expand
from ...codegen.module import Tuning
from ...codegen.namespace import Namespace
from ...ir.builder import on_device
from ...ir.nodes import Node, Op, Var, numeric_type
from ...ir.primitive import Primitive
from ...ir.types import fresh_length
from ...runtime.device import KERNEL_OPTIONS
from ...transforms.rewriter import Rewriter
from ...transforms.simplify.dead_code import remove_dead_code
from ...transforms.tune.buffers import measure_earlier, measure_inputs
from .c_code import C_TYPES, Body
from .planning import Launch, Planner, is_in_device_memory
from .scalars import delay_scalars, drop_result_copies

_WIDTH = 100
_KERNEL = Primitive(
    "kernel", lambda *args: None, lambda py, name, args, options: py.defined(name)(*args, **options), takes_unset=True
)
_AS_ARGUMENT = Primitive("as_argument", lambda x, dtype: x.type, lambda py, *args: py.runtime.as_argument(*args))


class _Lines(str):
    """C code, which is shown between triple quotes."""


def _code(lines: list[str]) -> _Lines:
    return _Lines("".join(f"\n    {line}" for line in lines) + "\n    ")


def _shown(value: Any) -> str:
    if isinstance(value, _Lines):
        return f'"""{value}"""'
    if isinstance(value, str):
        rows = textwrap.wrap(re.sub(r"(?<=\w) ", "\0", value), _WIDTH, drop_whitespace=False) or [""]
        return "\n    ".join(f'"{row}"' for row in rows).replace("\0", " ")
    return repr(value).replace("'", '"')


def _parameters(names: list[str], values: list[Var]) -> str:
    return ", ".join(f"{numeric_type(var).dtype.name} {name}" for name, var in zip(names, values, strict=True))


def _leading_axes(op: Op) -> int:
    return next(k for k in range(len(op.axes) + 1) if k not in op.axes)


class _Writer:
    def __init__(self, planner: Planner, namespace: Namespace) -> None:
        self._planner, self._namespace = planner, namespace
        self._names: dict[tuple, str] = {}
        self.tuning = Tuning()

    def _define(self, maker: str, args: list, body: Body, **options: Any) -> str:
        if (key := (maker, *args, *options.items())) not in self._names:
            name = self._names[key] = self._namespace.reserve("summed" if maker == "ReductionKernel" else "fused")
            module = sys.modules["cupy"] if maker != "SummingKernel" else runtime
            preamble = [*body.helpers(), *options.pop("preamble", ())]
            options = {"name": name, **options} | ({"preamble": _code(preamble)} if preamble else {})
            options |= {"options": KERNEL_OPTIONS} if module is not runtime else {}
            parts = [*map(_shown, args), *(f"{key}={_shown(value)}" for key, value in options.items())]
            head = f"{name} = {ast.unparse(self._namespace.module(module.__name__))}.{maker}("
            text = "\n".join([head, *(f"    {part}," for part in parts), ")"])
            plain = [str(arg) for arg in args]  # CuPy takes no subclass of `str`
            options = {key: str(value) if isinstance(value, str) else value for key, value in options.items()}
            self.tuning.definitions[name] = text, getattr(module, maker)(*plain, **options)
        return self._names[key]

    def _reduction(self, found: Launch) -> str:
        """CuPy renames a lone input to `in0` by replacing text, so the user's names stay inside a function."""
        body, (op,) = Body(), found.sums
        dtype = numeric_type(op.result).dtype
        declared = ", ".join(f"{C_TYPES[numeric_type(var).dtype]} {body.declare(var)}" for var in found.inputs)
        body.compute(found.ops, found.wanted)
        body.lines.append(f"return {body.value(op.args[0], dtype)};")
        function = (f"__device__ {C_TYPES[dtype]} term({declared}) {{", *(f"    {line}" for line in body.lines), "}")
        names = [f"in{k}" for k in range(len(found.inputs))]
        args = [_parameters(names, found.inputs), f"{dtype.name} total", f"term({', '.join(names)})"]
        return self._define("ReductionKernel", [*args, "a + b", "total = a", "0"], body, preamble=function)

    def _elementwise(self, found: Launch, parts: list[Var]) -> str:
        body = Body()
        groups = found.inputs, found.stored, parts
        names = [list(map(body.declare, group)) for group in groups]
        inputs, stored, sums = map(_parameters, names, groups)
        body.compute(found.ops, found.wanted)
        for name, op in zip(names[2], found.sums, strict=True):
            body.lines.append(f"{name} += {body.value(op.args[0], numeric_type(op.result).dtype)};")
        if not parts:
            return self._define("ElementwiseKernel", [inputs, stored, _code(body.lines)], body)
        axes = min(map(_leading_axes, found.sums))
        return self._define("SummingKernel", [inputs, stored, sums, _code(body.lines)], body, axes=axes)

    def call(self, found: Launch) -> list[Node]:
        last, nodes, args = [*found.ops, *found.sums][-1], list[Node](), []

        def emit(primitive: Primitive, operands: tuple, results: list[Var]) -> None:
            nodes.append(Op(primitive, operands, results, last.location, min(op.derived for op in found.ops)))

        for var in (*found.inputs, *(op.result for op in (*found.ops, *found.sums))):
            if var.name is None and (made := self._planner.aliases.definition.get(var)):
                var.name = "term" if made.derived and made.primitive.hint == "z" else made.primitive.hint
        for var in found.inputs:
            if on_device(var) and not is_in_device_memory(var, self._planner.aliases):
                emit(_AS_ARGUMENT, (var, numeric_type(var).dtype), [var := Var(var.type, var.name)])
            args.append(var)
        if found.sums and 0 not in last.axes:
            axes, keepdims = last.axes, last.keepdims
            options = {"axis": axes[0] if len(axes) == 1 else axes} | ({"keepdims": True} if keepdims else {})
            emit(_KERNEL, (self._reduction(found), tuple(args), options), last.results)
            return nodes
        parts = [Var(_type_of_parts(op), f"{op.result.name}_parts") for op in found.sums]
        emit(_KERNEL, (self._elementwise(found, parts), tuple(args), {}), [*found.stored, *parts])
        for op, var in zip(found.sums, parts, strict=True):
            nodes.append(replace(op, args=(var, *op.args[1:])))
        return nodes


def _type_of_parts(op: Op) -> Any:
    shape = [fresh_length() if k in op.axes else dim for k, dim in enumerate(numeric_type(op.args[0]).shape)]
    return numeric_type(op.result).array(shape)


def outline_for_device(rw: Rewriter, namespace: Namespace) -> Tuning:
    for op in rw.find(*(each for each in rw.primitives if each.fusible_form)):
        if op.primitive.fusible_form and on_device(op.result) and numeric_type(op.args[0]).dtype.char in "fd":
            rw.put(op, *expand(rw, op, op.primitive.fusible_form))
    for step in (drop_result_copies, measure_inputs, measure_earlier, remove_dead_code, delay_scalars):
        rw.commit()
        step(rw)
    rw.commit()
    planner = Planner(rw)
    writer = _Writer(planner, namespace)
    for nodes, steps in planner.plans:
        rw.update(
            nodes, [node for step in steps for node in (writer.call(step) if isinstance(step, Launch) else [step])]
        )
    return writer.tuning
