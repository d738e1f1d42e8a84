"""Writes a function `f` from the templates, and completes it to a module."""

import ast
import random
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from ..programs import read_library
from .inputs import DIFFERENTIATED, GLOBALS, PARAMETERS, PREPARATIONS
from .templates import FAMILIES, HOLES, WRAPPERS

_LIBRARY = read_library(Path(__file__).with_name("library.py"))
_IMPORTS = {
    **{name: f"import {name}" for name in ("functools", "math", "numbers", "pathlib", "types")},
    "collections": "import collections.abc",
    "dataclass": "from dataclasses import dataclass",
    "np": "import numpy as np",
    "scipy": "import scipy.io.wavfile",
}
_SETUP = {name: f"{name} = {value}" for name, value in (PARAMETERS | GLOBALS).items()} | PREPARATIONS


def _fill(template: str, choices: random.Random) -> str:
    labelled: dict[str, str] = {}

    def expand(hole: re.Match) -> str:
        text = _fill(choices.choice(HOLES[hole[1]]), choices)
        return labelled.setdefault(hole[0], text) if hole[2] else text

    return re.sub(r"\$(?!BODY)([A-Z]+)(\d?)", expand, template)


def write(choices: random.Random, families: Sequence[str]) -> str:
    """A function with one statement from each of `families`."""
    lines = ["s = np.sum(np.sin(x))"]
    for number, family in enumerate(families):
        text = _fill(choices.choice(FAMILIES[family]), choices).replace("#", str(number))
        if choices.random() < 0.15:
            text = _fill(choices.choice(WRAPPERS), choices).replace("    $BODY", textwrap.indent(text, "    "))
        lines.append(text)
    body = "\n".join(lines)
    if " *= " in body:
        body = body.replace("same_x", "x")  # a write into an array that overlaps another input is refused
    body = f"seen = []\n{body}\nreturn s, seen" if "seen" in body else f"{body}\nreturn s"
    return f"def f():\n{textwrap.indent(body, '    ')}"


def _words(text: str) -> set[str]:
    return set(re.findall(r"(?<![\w.'])[A-Za-z_]\w*", text))


def complete(functions: str) -> str:
    """Adds to `functions`, which end with `f`, the parameters, imports and definitions that they use."""
    tree = ast.parse(functions)
    used, before = _words(functions) | {"x", "np"}, set()
    while used != before:
        before = set(used)
        for name in before:
            used |= _words(_SETUP.get(name, ""))
            # Of a definition's names, only the global ones: its parameters may be called like those of `f`.
            used |= _LIBRARY[name][1] - PARAMETERS.keys() if name in _LIBRARY else set()
    parameters = [name for name in PARAMETERS if name in used]
    tree.body[-1].args.args = [ast.arg(name) for name in parameters]
    rebound = [name for name in GLOBALS if name in used]
    setup = [f"global {', '.join(rebound)}"] if rebound else []
    setup += [line for name, line in _SETUP.items() if name in used]
    arguments = "\n    ".join(["def arguments(c, leaf):", *setup, f"return [{', '.join(parameters)}]"])
    argnums = tuple(k for k, name in enumerate(parameters) if name in DIFFERENTIATED)
    imports = "\n".join(line for name, line in _IMPORTS.items() if name in used)
    library = [text for name, (text, _) in _LIBRARY.items() if name in used]
    return "\n\n\n".join([imports, *library, *map(ast.unparse, tree.body), arguments, f"ARGNUMS = {argnums}\n"])
