"""Turns a generated function `f` into a module that stands alone, and loads it."""

import ast
import contextlib
import hashlib
import linecache
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Parameter(NamedTuple):
    kind: str
    is_differentiated: bool
    value: str


_VECTOR, _SCALAR = "rng.uniform(-1, 1, 4)", "rng.uniform(-1, 1)"
PARAMETERS = {
    "x": Parameter("v", True, _VECTOR),
    "strided": Parameter("v", True, "rng.uniform(-1, 1, 8)[::-2]"),
    "work": Parameter("v", False, _VECTOR),
    "t": Parameter("s", True, _SCALAR),
    "rate": Parameter("s", False, _SCALAR),
    "a": Parameter("m", True, "rng.uniform(-1, 1, (4, 4))"),
    "fortran": Parameter("m", True, "rng.uniform(-1, 1, (4, 4)).T"),
    "grid": Parameter("m", False, "rng.uniform(-1, 1, (4, 4))"),
    "n": Parameter("k", False, "int(rng.integers(4))"),
    "order": Parameter("index", False, "rng.integers(4, size=4)"),
    "alive": Parameter("mask", False, "rng.random(4) < 0.6"),
    "coefficients": Parameter("floats", True, f"{_VECTOR}.tolist()"),
    "history": Parameter("floats", False, "[0.25, -0.5]"),
    "layers": Parameter("vectors", True, f"[{_VECTOR}, {_VECTOR}]"),
    "buffers": Parameter("vectors", False, f"[{_VECTOR}, {_VECTOR}]"),
    "params": Parameter("table", True, f"dict(a={_VECTOR}, b={_VECTOR}, s={_SCALAR})"),
    "state": Parameter("table", False, f"dict(a={_VECTOR}, b={_VECTOR}, s={_SCALAR})"),
    "model": Parameter("box", True, f"Box({_VECTOR}, {_SCALAR})"),
    "tracker": Parameter("box", False, f"Box({_VECTOR}, {_SCALAR})"),
    "flag": Parameter("flag", False, "bool(rng.integers(2))"),
    "rng": Parameter("rng", False, "rng"),
}
_IMPORTS = {
    **{name: f"import {name}" for name in ("collections", "contextlib", "copy", "functools", "io", "logging", "math")},
    "dataclass": "from dataclasses import dataclass",
    "NamedTuple": "from typing import NamedTuple",
    "np": "import numpy as np",
    "grad": "from tangent_diff import grad",
}


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def read_library(path: Path) -> dict[str, tuple[str, set[str]]]:
    """{name: (its definition, the names that this uses)}"""
    found = {}
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.Assign | ast.FunctionDef | ast.ClassDef):
            name = node.targets[0].id if isinstance(node, ast.Assign) else node.name
            found[name] = ast.unparse(node), _names_in(node)
    return found


_LIBRARY = read_library(Path(__file__).with_name("library.py"))


def complete(functions: str) -> str:
    """Adds to `functions`, which end with `f`, the parameters, imports and definitions that they use."""
    tree = ast.parse(functions)
    used = _names_in(tree)
    parameters = [name for name in PARAMETERS if name in used or name == "x"]
    tree.body[-1].args.args = [ast.arg(name) for name in parameters]
    reset = f"    SCRATCH[:] = {_VECTOR}\n" if "SCRATCH" in used or "stash" in used else ""
    values = "".join(f"        {PARAMETERS[name].value},\n" for name in parameters)
    arguments = f"def arguments(rng):\n{reset}    return [\n{values}    ]"
    argnums = tuple(k for k, name in enumerate(parameters) if PARAMETERS[name].is_differentiated)

    used |= _names_in(ast.parse(arguments)) | {"np"}
    for name in reversed(_LIBRARY):  # a definition uses only earlier ones
        if name in used:
            used |= _LIBRARY[name][1]
    imports = "\n".join(line for name, line in _IMPORTS.items() if name in used)
    library = [text for name, (text, _) in _LIBRARY.items() if name in used]
    return "\n\n\n".join([imports, *library, *map(ast.unparse, tree.body), arguments, f"ARGNUMS = {argnums}\n"])


@contextlib.contextmanager
def loaded(text: str, **scope: object) -> Iterator[types.ModuleType]:
    """A new module whose source the compiler can find."""
    name = f"program_{hashlib.sha1(text.encode()).hexdigest()[:12]}"
    module = sys.modules[name] = types.ModuleType(name)
    path = module.__file__ = f"{name}.py"
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    vars(module).update(scope)
    try:
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))
        yield module
    finally:
        del sys.modules[name], linecache.cache[path]
