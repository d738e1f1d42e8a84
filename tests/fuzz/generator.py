"""Expands the grammar into programs."""

import ast
import functools
import itertools
import random
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from hypothesis import strategies as st

from .grammar import DEFINITIONS, EXPRESSIONS, FAMILIES, SCORES
from .programs import PARAMETERS

_HOLE = re.compile(r"\$([+^]?)([A-Za-z]+)(\d?)")
_CLAUSES = ("else", "elif", "except", "finally")
_MAX_NESTING = 3
_OUTER_ONLY = re.compile(r"\b(rng|flag)\b")  # parameters of `f` that templates name directly

Outline = tuple[tuple[str, "Outline"], ...]


@functools.cache
def _outline(template: str) -> Outline:
    """Each top-level line of a template, with the outline of what is indented under it."""
    parts = (part.partition("\n") for part in re.split(r"\n(?=\S)", template))
    return tuple((line, _outline(textwrap.dedent(rest)) if rest else ()) for line, _, rest in parts)


@dataclass
class Block:
    header: str
    variables: list[tuple[str, str]] = field(default_factory=list)  # (kind, name)
    lines: list[str] = field(default_factory=list)


class Writer:
    """Writes one program. `choose(n)` gives a number below `n`."""

    def __init__(self, choose: Callable[[int], int], families: Sequence[str], size: int) -> None:
        self.choose = choose
        # Each program has its own mix: features meet more often when fewer are in play.
        self.weights = {name: FAMILIES[name][0] * self.pick((0, 1, 1, 3)) for name in families}
        self.max_depth = self.pick((1, 1, 2, 3))
        self.statements_left = size + (3.0 if self.max_depth == 1 else 1.0)
        self.blocks = [Block("def f():", [("v", "x")])]
        self.helpers: list[str] = []
        self.numbers = itertools.count()
        self.depth = 0  # of the expression being written
        self.nesting = 0  # of the statement being written

    def program(self) -> str:
        for _ in range(1 + self.choose(2)):
            self.define("v")
        while self.statements_left > 0:
            self.statement()
        lines = [*self.blocks[0].lines, f"return {self.score()}"]
        return "\n".join([*self.helpers, "def f():", textwrap.indent("\n".join(lines), "    ")])

    def pick(self, options: Sequence):
        return options[self.choose(len(options))]

    def pick_template(self, templates: Sequence[str]) -> str:
        if self.blocks[0].header.startswith("module"):
            templates = [template for template in templates if not _OUTER_ONLY.search(template)]
        return self.pick(templates)

    def visible(self) -> list[tuple[str, str]]:
        return [variable for block in self.blocks for variable in block.variables]

    def score(self) -> str:
        """Some variables are left out, so that the optimiser meets dead ones."""
        scored = [(kind, name) for kind, name in self.visible() if kind in SCORES]
        terms = [self.pick(SCORES[kind]).replace("#", name) for kind, name in scored if self.choose(4) < 3]
        return " + ".join(terms[:2] + terms[2:][-2:]) or "np.sin(x) @ WEIGHTS"

    def statement(self) -> None:
        self.statements_left -= 1
        allowed = [name for name, weight in self.weights.items() if self.allows(name) for _ in range(weight)]
        family = self.pick(allowed or ["bindings", "aliases"])
        self.write(_outline(self.pick_template(FAMILIES[family][1])), {})

    def allows(self, family: str) -> bool:
        if family == "exits":
            return self.nesting <= _MAX_NESTING and self.innermost("for", "while", "def", "module") in ("for", "while")
        if family in ("control", "carousels", "exceptions", "contexts", "matches"):
            return self.nesting < _MAX_NESTING and self.statements_left > 0
        return family != "returns" or self.nesting > 0

    def innermost(self, *keywords: str) -> str:
        return next(word for block in reversed(self.blocks) if (word := block.header.split()[0]) in keywords)

    def write(self, outline: Outline, labels: dict[str, str]) -> None:
        block, lines, made = self.blocks[-1], [], []
        for k, (line, inner) in enumerate(outline):
            if line == "$body":
                self.body()
                continue
            bound: list[tuple[str, str]] = []
            header = self.fill(line, labels, made, bound)
            lines += self.compound(Block(header, bound), inner, labels) if inner else [header]
            # Definitions made on demand go to `block.lines`, and so must not land between two clauses.
            if k + 1 == len(outline) or not outline[k + 1][0].startswith(_CLAUSES):
                block.lines += lines
                block.variables += made
                lines, made = [], []

    def body(self) -> None:
        depth, self.depth = self.depth, 0
        self.nesting += 1
        self.statement()
        for _ in range(self.choose(3)):
            if self.statements_left > 0:
                self.statement()
        self.depth, self.nesting = depth, self.nesting - 1

    def compound(self, block: Block, inner: Outline, labels: dict[str, str]) -> list[str]:
        outer, is_helper = self.blocks, block.header.startswith("module")
        self.blocks = [block] if is_helper else [*outer, block]
        self.write(inner, labels)
        self.blocks = outer
        body = "\n".join(block.lines)
        if block.header.startswith("def"):
            nodes = ast.walk(ast.parse(body))
            stored = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
            if shared := [name for _, name in self.visible() if name in stored]:
                body = f"nonlocal {', '.join(shared)}\n{body}"
        text = block.header.removeprefix("module ") + "\n" + textwrap.indent(body, "    ")
        if is_helper:
            self.helpers.append(text)
        return [] if is_helper else [text]

    def fill(self, line: str, labels: dict[str, str], made: list, bound: list) -> str:
        def expand(hole: re.Match) -> str:
            mark, kind, label = hole.groups()
            if label in labels:
                return labels[label]
            if mark:
                text = f"{kind}{next(self.numbers)}"
                (made if mark == "+" else bound).append((kind, text))
            else:
                text = self.expression(kind) if kind.isupper() else self.variable(kind)
            if label:
                labels[label] = text
            return text

        return _HOLE.sub(expand, line)

    def expression(self, kind: str) -> str:
        if kind == "RESULT":
            in_f = not any(block.header.startswith(("def", "module")) for block in self.blocks[1:])
            return self.score() if in_f and self.blocks[0].header == "def f():" else self.expression("V")
        self.depth += 1
        templates = EXPRESSIONS[kind]
        is_deep = self.depth > self.max_depth or self.depth > 1 and self.choose(3) == 0
        text = self.fill(templates[0] if is_deep else self.pick_template(templates), {}, [], [])
        self.depth -= 1
        return text

    def variable(self, kind: str) -> str:
        names = [name for each, name in self.visible() if each == kind]
        if names and (kind not in ("v", "s") or self.depth > 1 or self.choose(12) < 11):
            return self.pick(names[::-1])
        return self.define(kind)

    def define(self, kind: str) -> str:
        """Makes a variable, as a parameter of `f` or in any of the blocks around the current statement."""
        self.statements_left -= 0.5
        taken = {name for _, name in self.visible()}
        parameters = [name for name, parameter in PARAMETERS.items() if parameter.kind == kind and name not in taken]
        if parameters and self.blocks[0].header == "def f():" and self.choose(3) == 2:
            name = self.pick(parameters)
            self.blocks[0].variables.append((kind, name))
            return name
        blocks = self.blocks
        ends = [k + 1 for k, block in enumerate(blocks) if not block.header.startswith("match")]
        self.blocks = blocks[: self.pick(ends)]
        self.depth += 1
        templates = DEFINITIONS[kind]
        is_deep = self.depth > self.max_depth + 1 or self.nesting >= _MAX_NESTING
        self.write(_outline(templates[0] if is_deep else self.pick_template(templates)), {})
        self.depth -= 1
        _, name = self.blocks[-1].variables[-1]
        self.blocks = blocks
        return name


# Hypothesis supplies the entropy, not each choice. Given those, it mostly yields near copies of the last program,
# and mixes in constants from whatever is imported, so that a seed's programs would change with the compiler's text.
CHOICES = st.binary(min_size=16, max_size=16).map(random.Random)


def programs(families: Sequence[str], max_statements: int) -> st.SearchStrategy[str]:
    """The text of `f` and its helpers, for `programs.complete`."""

    def write(choices: random.Random) -> str:
        size = choices.randint((max_statements + 1) // 2, max_statements)
        return Writer(choices.randrange, families, size).program()

    return CHOICES.map(write)
