"""Makes a failing program small by editing its syntax tree.

Hypothesis shrinks the choices instead, and needs thousands of compilations to get as far.
"""

import ast
import dataclasses
import time
import warnings
from collections.abc import Callable, Iterator

from .oracles import Fault, Plan, Undecided, check
from .programs import complete


def _simpler_statements(node: ast.stmt) -> Iterator[list[ast.stmt]]:
    yield []
    if not isinstance(node, ast.FunctionDef):
        for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            yield from (body for name in ("body", "orelse", "finalbody") if (body := getattr(holder, name, None)))


def _simpler_expressions(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.Name | ast.Constant | ast.Slice):
        return
    for child in ast.iter_child_nodes(node):
        if child is getattr(node, "func", None):
            child = getattr(child, "value", None)
        if isinstance(child, ast.expr) and ast.unparse(child) not in ("np", "math", "TILT", "WEIGHTS"):
            yield child
    if not isinstance(getattr(node, "ctx", None), ast.Store):
        yield from (ast.Name("x"), ast.Constant(1))


def _edited(tree: ast.Module, kind: type) -> Iterator[list[str]]:
    """For each node of this kind, outermost first, the programs in which it is simpler."""
    for parent in list(ast.walk(tree)):
        for name, value in ast.iter_fields(parent):
            for k, node in enumerate(value if isinstance(value, list) else [value]):
                if isinstance(node, kind) and node is not tree.body[-1] and name != "func":
                    yield _replacements(tree, parent, name, k, node)


def _replacements(tree: ast.Module, parent: ast.AST, name: str, k: int, node: ast.AST) -> Iterator[str]:
    value = getattr(parent, name)
    for simpler in _simpler_statements(node) if isinstance(node, ast.stmt) else _simpler_expressions(node):
        if isinstance(value, list):
            simpler = [*value[:k], *(simpler if isinstance(simpler, list) else [simpler]), *value[k + 1 :]]
        setattr(parent, name, simpler or ([ast.Pass()] if name == "body" else []))
        text = ast.unparse(tree)
        setattr(parent, name, value)
        yield text


def minimise(text: str, still_fails: Callable[[str], bool], seconds: float, complete: Callable = complete) -> str:
    deadline, text, tried = time.process_time() + seconds, ast.unparse(ast.parse(text)), set()

    def is_better(candidate: str) -> bool:
        if len(candidate) >= len(text) or candidate in tried or time.process_time() > deadline:
            return False
        tried.add(candidate)
        try:
            with warnings.catch_warnings(action="error"):
                compile(complete(candidate), "", "exec")
        except SyntaxError:
            return False
        return still_fails(candidate)

    before = None
    while text != before:
        before = text
        for kind in (ast.stmt, ast.expr):
            position = 0
            while position < len(places := list(_edited(ast.parse(text), kind))):
                better = next(filter(is_better, places[position]), None)
                text, position = (better, position) if better else (text, position + 1)
    return text


def shrink(functions: str, plan: Plan, fault: Fault, seconds: float) -> tuple[str, Plan, Fault]:
    """A smaller program with the same kind of fault, the cheapest plan that shows it, and that fault."""

    def still_fails(candidate: str) -> bool:
        nonlocal fault, plan
        plan = dataclasses.replace(plan, order=fault.order, plain_order=fault.order if fault.on_plain_path else 0)
        try:
            check(complete(candidate), plan)
        except Fault as found:
            if found.kind == fault.kind:
                fault = found
                return True
        except (Undecided, NameError):  # the latter if a module's own statement was shrunk
            pass
        return False

    return minimise(functions, still_fails, seconds), plan, fault
