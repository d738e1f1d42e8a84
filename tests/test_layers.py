"""Imports run one way."""

import ast
import collections
import graphlib
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import tangent_diff

PACKAGE = Path(tangent_diff.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
}
# Each may import only from those before it.
LAYERS = [
    "runtime",
    "ir",
    "rules",
    "analysis",
    "frontend",
    "transforms",
    "codegen",
    "jit",
    "driver",
    "inspecting",
    "api",
]
LAYERS += ["checking", "solvers", "nn", "tree", "optim", "parallel", "__main__"]
FOLDERS = {
    "rules": ["core", "numpy", "python", "scipy", "labelled"],
    "transforms": [
        "rewriter",
        "simplify",
        "stability",
        "batching",
        "tune",
        "pipeline",
        "autodiff",
        "ties",
        "split",
        "helpers",
        "sparsity",
    ],
}


def imports(module):
    """Every module that an import statement anywhere in this one names."""
    path = MODULES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" if f"{base}.{alias.name}" in MODULES else base for alias in node.names)


def layer(module):
    return module.split(".")[1] if "." in module else None


def test_every_part_of_the_package_has_a_layer():
    assert {layer(module) for module in MODULES} - {None} == set(LAYERS)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_imports_only_from_those_below(name):
    allowed = LAYERS[: LAYERS.index(name) + 1]
    upward = [
        (module, imported)
        for module in MODULES
        if layer(module) == name
        for imported in imports(module)
        if imported in MODULES and layer(imported) not in allowed
    ]
    assert upward == []


@pytest.mark.parametrize(("folder", "order"), FOLDERS.items())
def test_a_folder_imports_only_from_those_before_it(folder, order):
    def rank(module):
        parts = module.split(".")
        return order.index(parts[2]) if parts[1:2] == [folder] and parts[2:] and parts[2] in order else None

    ranked = [module for module in MODULES if rank(module) is not None]
    assert [(one, other) for one in ranked for other in imports(one) if (rank(other) or 0) > rank(one)] == []


def test_no_folder_is_crowded():
    counts = collections.Counter(path.parent for path in MODULES.values() if path.stem != "__init__")
    assert max(counts.values()) <= 20


def test_there_is_no_cycle():
    graph = {module: {name for name in imports(module) if name in MODULES} for module in MODULES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)


def test_only_the_front_end_parses_with_gast():
    assert {layer(module) for module in MODULES if "gast" in imports(module)} == {"frontend"}


def test_importing_the_package_loads_nothing_optional():
    program = "import sys, tangent_diff; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "tangent_diff" in loaded
    assert {"scipy", "cupy", "sklearn", "IPython", "mpi4py", "pandas", "xarray", "numpy.ma"}.isdisjoint(loaded)
    assert {f"tangent_diff.{name}" for name in ("nn", "tree", "optim", "parallel")}.isdisjoint(loaded)
