"""Adapts differentiated code from NumPy and SciPy to CuPy. What CuPy lacks runs on the host, with a warning."""

from __future__ import annotations

import ast
import functools
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..analysis.sizes import shape_of
from ..frontend.interpreter import expand_rule
from ..frontend.parsing.origins import module_name
from ..ir.builder import TO_DEVICE, TO_HOST, Builder, on_device
from ..ir.nodes import Function, Node, Op, Var, map_operand, numeric_type, operations, variables
from ..ir.primitive import Aliasing, Effect
from ..ir.types import INT, Numeric
from ..rules.core import arithmetic, indexing, objects, shapes
from ..rules.on_device import STEPS, device_path
from ..runtime.errors import DifferentiationError
from ..transforms.rewriter import Rewriter
from .module import Tuning
from .namespace import Namespace
from .syntax import Expr, Name, Syntax, name_of, variables_of

_TO_HOST_IN_ITS_ORDER = replace(TO_HOST, spell=lambda py, x: py.cupy.asnumpy(x, order="A"))
_NEW_SHADOWS = replace(objects.new_shadows, spell=lambda py, *options: py.runtime.DeviceShadows(*options))


def expand(rw: Rewriter, op: Op, body: Callable[..., Any]) -> list[Node]:
    """Inline `body`, a Python implementation of the operation, and return its nodes."""
    builder = Builder(device=True)
    rw.replace(op.result, found := expand_rule(builder, body, op.args))
    found.name, found.named = op.result.name or op.primitive.hint, op.result.named
    for step in operations(builder.nodes):
        step.location, step.derived = op.location, op.derived
    return builder.nodes


class _Spelling(ast.NodeTransformer):
    """The syntax tree that a primitive emits for an operation, with its library calls redirected to the device."""

    def __init__(self, op: Op) -> None:
        self._op, self._namespace = op, Namespace()
        py = Syntax(self._namespace, lambda var: False, set())
        py.op = op
        spelled = op.primitive.spell(py, *map_operand(lambda var: Expr(py, name_of(var), var), op.args))
        self._tree = spelled if isinstance(spelled, ast.stmt) else py.node(spelled)
        self._modules = {alias: module for module, alias in self._namespace.imports.items()}
        # {library function called on device values: its device equivalent, or None}
        self.paths: dict[str, str | None] = {}
        dtypes = [var.type.dtype for var in variables(op.args) if isinstance(var.type, Numeric)]
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Call) and (path := self._path(node.func)):
                if path.startswith("cupy.") or any(map(on_device, variables_of(node))):
                    keywords = [str(keyword.arg) for keyword in node.keywords]
                    self.paths[path] = device_path(path, len(node.args), keywords, dtypes)

    def _path(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Attribute):
            return (owner := self._path(node.value)) and f"{owner}.{node.attr}"
        return self._modules.get(node.id) if type(node) is ast.Name else None

    def spell(self, py: Syntax, *operands: Any) -> Any:
        self._py, self._operands = py, _by_variable(operands)
        tree = self.visit(self._tree)
        return tree if isinstance(tree, ast.stmt) else Expr(py, tree)

    def _module(self, name: str) -> Expr:
        return self._py.module(sys.modules[name])

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if (path := self.paths.get(self._path(node) or "")) is None:
            return self.generic_visit(node)
        module = "cupy" if path.startswith("cupy.") else path.rpartition(".")[0]
        return self._py.node(functools.reduce(Expr.member, path[len(module) + 1 :].split("."), self._module(module)))

    def visit_Name(self, node: ast.Name) -> Any:
        if isinstance(node, Name):
            return self._py.node(self._operands[node.var])
        if node.id in self._modules:
            return self._py.node(self._module(self._modules[node.id]))
        constants = self._namespace.constants
        return self._py.node(constants[node.id] if node.id in constants else self._py.builtin(node.id))


def _by_variable(operands: Any) -> dict[Var | None, Expr]:
    if isinstance(operands, Expr):
        return {operands._var: operands}
    if isinstance(operands, slice):
        operands = operands.start, operands.stop, operands.step
    if isinstance(operands, dict):
        operands = list(operands.values())
    parts = operands if isinstance(operands, (list, tuple)) else ()
    return {var: found for part in parts for var, found in _by_variable(part).items()}


def _respelled(op: Op) -> Op:
    """Redirect the operation's calls to the device. That is done at emission, since passes may change its operands."""

    def spell(py: Syntax, *operands: Any) -> Any:
        return _Spelling(replace(py.op, primitive=op.primitive)).spell(py, *operands)

    return replace(op, primitive=replace(op.primitive, spell=spell))


def _report(op: Op, path: str, is_written: bool) -> None:
    name, where = re.sub(r"^cupy", "numpy", path), op.location
    if op.primitive.effect is Effect.WRITE or (is_written and op.primitive.aliasing is not Aliasing.FRESH):
        raise DifferentiationError(
            f"CuPy cannot do this call of {name}",
            where.chain() if where else [],
            "Its arrays are written into, so copies on the host cannot stand for them.",
            "Write the step with operations that CuPy has.",
        )
    message = f"CuPy cannot do this call of {name}, so its arrays are copied to the host and back"
    warnings.warn_explicit(message, RuntimeWarning, *((where.file, where.line) if where else ("<derivative>", 1)))


def _on_the_host(op: Op) -> list[Node]:
    where, download = op.location, _TO_HOST_IN_ITS_ORDER if op.primitive.draws else TO_HOST
    builder = Builder(derived=op.derived)
    builder.location = where
    args = map_operand(functools.cache(lambda var: builder.emit(download, var) if on_device(var) else var), op.args)
    made = [Var(replace(numeric_type(var), device=False)) if on_device(var) else var for var in op.results]
    builder.nodes.append(replace(op, args=args, results=made))
    pairs = zip(made, op.results, strict=True)
    return builder.nodes + [Op(TO_DEVICE, (host,), [var], where, op.derived) for host, var in pairs if host is not var]


def _without_leading_axes(op: Op) -> list[Node]:
    """Drop a stored value's extra leading axes of length 1, which NumPy accepts and CuPy does not."""
    target, index, value = op.args
    builder, ndim = Builder(derived=op.derived), numeric_type(value).ndim
    builder.location = op.location
    if (rank := indexing.infer_index(target, index).ndim) < ndim:
        lengths = tuple(builder.emit(shapes.dimension, value, axis) for axis in range(ndim - rank, ndim))
        op.args = target, index, builder.emit(shapes.reshaped, value, lengths)
    return [*builder.nodes, op]


def _with_host_key(op: Op) -> list[Node]:
    """Convert a device integer to a Python `int`, so that it can index a list or dict."""
    container, key, *rest = op.args
    if not (isinstance(key, Var) and on_device(key) and numeric_type(key).dtype.kind in "iu") or shape_of(key):
        return [op]
    conversion = Op(arithmetic.to_int, (key,), [Var(INT)], op.location, op.derived)
    op.args = container, conversion.result, *rest
    return [conversion, op]


def _takes_a_list(op: Op) -> bool:
    """Whether a call without a rule gets a list of scalars. NumPy may convert that to an array; CuPy refuses it."""
    if op.primitive not in (objects.foreign, objects.discrete):
        return False
    return any(type(arg) is list and not any(map(shape_of, arg)) for arg in (*op.args[1], *op.args[2].values()))


def _is_host_draw(op: Op) -> bool:
    classes = [getattr(var.type, "cls", None) or object for var in variables(op.args)]
    return op.primitive.draws and not any(cls.__module__.startswith("cupy") for cls in classes)


def _refuse_sparse_matrices(function: Function) -> None:
    """Refuse device arrays in SciPy's sparse constructors, which would misread them and raise a confusing error."""
    holders: set[Var] = set()
    for op in operations(function.body):
        if op.primitive.aliasing is Aliasing.ESCAPE and any(on_device(v) or v in holders for v in variables(op.args)):
            holders.update(op.results if op.primitive is objects.new else ())
            parts = [part for arg in op.args for part in (arg if type(arg) is tuple else (arg,))]
            if any(callable(part) and module_name(part).startswith("scipy.sparse") for part in parts):
                raise DifferentiationError(
                    "a sparse matrix of SciPy cannot hold CuPy arrays",
                    op.chain,
                    remedy="Use a dense matrix, or differentiate this function on NumPy arrays.",
                )


def _refuse_caught_floating_point_errors(function: Function) -> None:
    """CuPy ignores `np.errstate`, so the handler would never run."""
    raising: list[bool] = []
    for op in operations(function.body):
        if op.primitive is objects.enter:
            raising.append(op.args[0] is np.errstate and "raise" in op.args[2].values())
        elif op.primitive is objects.leave:
            raising.pop()
        elif op.tried and any(raising) and any(map(on_device, variables(op.args))):
            raise DifferentiationError(
                "a floating-point error cannot be caught on CuPy arrays",
                op.chain,
                "CuPy ignores np.errstate.",
                "Test the operands before the operation.",
            )


def _fitted(rw: Rewriter, op: Op) -> list[Node]:
    if op.primitive is indexing.assign:
        return _without_leading_axes(op)
    if op.primitive in (objects.load, objects.store):
        return _with_host_key(op)
    if _is_host_draw(op):
        return _on_the_host(op)
    if op.primitive.aliasing is Aliasing.ESCAPE or op.primitive.effect not in (Effect.PURE, Effect.WRITE):
        return [op]
    paths = _Spelling(op).paths
    for path, twin in paths.items():
        if path in STEPS and op.primitive.rule is not None:
            return expand(rw, op, STEPS[path])
        if twin is None or _takes_a_list(op):
            _report(op, path, rw.is_mutable(op.results))
            return _on_the_host(op)
    return [op if all(path == twin for path, twin in paths.items()) else _respelled(op)]


def fit_to_cupy(rw: Rewriter, namespace: Namespace | None = None) -> Tuning:
    """Adapt the function to CuPy. It has a `Tuner`'s signature, for code that gets no other tuning."""
    _refuse_sparse_matrices(rw.function)
    _refuse_caught_floating_point_errors(rw.function)
    for op in rw.walk():
        if isinstance(op, Op) and op.primitive is objects.new_shadows:
            rw.put(op, replace(op, primitive=_NEW_SHADOWS))
        elif isinstance(op, Op) and any(map(on_device, variables((op.args, op.results)))):
            rw.put(op, *(steps := _fitted(rw, op)))
            for step in operations(steps):
                step.tried = op.tried
    rw.commit()
    return Tuning()
