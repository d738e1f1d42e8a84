"""Writes named statements as text, with a comment above the adjoint of each statement of the user's."""

from __future__ import annotations

import ast
import re
from collections import Counter
from dataclasses import dataclass

from ..frontend.parsing.scopes import walk
from ..ir.nodes import Var
from ..ir.types import Kind, Numeric
from ..runtime.errors import Location, Parts
from .hints import is_cotangent
from .statements import Assign, Branch, Leave, Line, Origin, Repeat, Statement, Try, Unpack, With
from .syntax import Name, negated, variables_of
from .wrapping import WIDTH

_INDENT = "    "


@dataclass
class Row:
    text: str
    location: Location | None = None
    quoted: Location | None = None  # in a backward pass: the statement that it is the adjoint of
    parts: Parts = ()  # if it holds expressions of other statements

    def indented(self) -> Row:
        text = self.text and _INDENT + self.text
        if len(text) > WIDTH and text.lstrip().startswith("#"):
            text = f"{text[: max(WIDTH - 3, text.index('#') + 40)]}..."
        return Row(text, self.location, self.quoted, self.parts)


def comment(text: str) -> str:
    text = "".join(char if char.isprintable() else " " for char in text)
    return f"# {text}".rstrip()


def _unsigned(node: ast.expr) -> ast.expr | None:
    """For a product of floats that starts with a minus, the product without it."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Mult, ast.Div, ast.MatMult)):
        left = _unsigned(node.left)
        is_numeric = all(isinstance(var.type, Numeric) for var in variables_of(node.right))
        return ast.BinOp(left, node.op, node.right) if left and is_numeric else None
    if not (isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)):
        return None
    read = variables_of(node.operand)
    is_float = all(getattr(var.type, "inexact", False) for var in read)
    return node.operand if is_float and (read or isinstance(getattr(node.operand, "value", 0), float)) else None


def _subtracting(tree: ast.AST) -> None:
    """`x - 2.0 * y` for `x + -2.0 * y`."""
    for node in walk(tree):
        if isinstance(node, (ast.BinOp, ast.AugAssign)) and isinstance(node.op, (ast.Add, ast.Sub)):
            field = "right" if isinstance(node, ast.BinOp) else "value"
            if (amount := _unsigned(getattr(node, field))) is not None:
                node.op = ast.Sub() if isinstance(node.op, ast.Add) else ast.Add()
                setattr(node, field, amount)


def _plain_test(test: ast.expr) -> ast.expr:
    match test:
        case ast.UnaryOp(ast.Not(), ast.Compare(left, [ast.Eq()], right)):
            if all(isinstance(var.type, Numeric) for var in variables_of(test)):
                return ast.Compare(left, [ast.NotEq()], right)
    return test


def _expressions(statement: Line | Assign | Unpack) -> list[ast.AST]:
    if isinstance(statement, Assign):
        return [source for _, source in statement.pairs if source is not None]
    return [statement.node if isinstance(statement, Line) else statement.value]


def _starts_a_sum(statement: Statement) -> bool:
    """Whether it only assigns constants or zeros. A cotangent's initialiser is not the adjoint of any one statement."""
    sources = [source for _, source in statement.pairs] if isinstance(statement, Assign) else [None]
    return all(
        isinstance(source, ast.Constant) or getattr(getattr(source, "func", None), "attr", "") == "zeros"
        for source in sources
    )


def _on_entry(line: str, rows: list[Row]) -> str:
    """Substitute into a line of a loop's body the integer constants that the last rows assign."""
    known: dict[str, str] = {}
    for row in reversed(rows):
        if not (assigned := re.fullmatch(r"(\w[\w, ]*) = ([\d, ]+)", row.text)):
            break
        known = dict(zip(assigned[1].split(", "), assigned[2].split(", "), strict=False)) | known
    return line if {*"'\""} & {*line} else re.sub(r"(?<![\w.])\w+", lambda word: known.get(word[0], word[0]), line)


class Printer:
    def __init__(self, names: dict[Var, str]) -> None:
        self._names = names
        self._order = 0
        self._comment = ""  # the latest source comment, which covers the lines being written

    def _text(self, node: ast.AST) -> str:
        for each in walk(node):
            if isinstance(each, Name):
                each.id = self._names[each.var]
        return ast.unparse(node)

    def _target(self, node: ast.expr) -> str:
        return (
            ", ".join(map(self._text, node.elts))
            if isinstance(node, ast.Tuple) and len(node.elts) > 1
            else self._text(node)
        )

    def _assignment(self, target: Var, source: ast.expr) -> str:
        name, found = self._names[target], target.type
        # On anything but a scalar of the host, `+=` would write in place.
        if (
            isinstance(source, ast.BinOp)
            and isinstance(found, Numeric)
            and found.kind is not Kind.ARRAY
            and not found.device
        ):
            left = source.left
            if (
                isinstance(left, Name)
                and self._names[left.var] == name
                and getattr(left.var.type, "kind", None) is not Kind.ARRAY
            ):
                return self._text(ast.AugAssign(left, source.op, source.right))
        return f"{name} = {self._text(source)}"

    def _assignments(self, statement: Assign) -> list[str]:
        names = self._names
        waiting = [
            (t, s)
            for t, s in statement.pairs
            if s is not None and not (isinstance(s, Name) and names[s.var] == names[t])
        ]
        unset = [pair for pair in waiting if isinstance(pair[1], ast.Constant) and pair[1].value is None]
        if len(unset) > 2:
            rest = self._assignments(Assign([pair for pair in waiting if pair not in unset]))
            groups = [unset[k : k + 6] for k in range(0, len(unset), 6)]
            return [*rest, *(" = ".join([*(names[target] for target, _ in group), "None"]) for group in groups)]
        lines = []
        reads = {target: {names[var] for var in variables_of(source)} - {names[target]} for target, source in waiting}
        readers = Counter(name for read in reads.values() for name in read)
        is_simple = 1 < len(waiting) <= 4 and not any(variables_of(source) for _, source in waiting)
        # Order the parallel assignment: assign a variable only once no pending source reads its old value.
        while (
            not is_simple
            and (k := next((k for k, (t, _) in enumerate(waiting) if not readers[names[t]]), None)) is not None
        ):
            readers.subtract(reads[waiting[k][0]])
            lines.append(self._assignment(*waiting.pop(k)))
        if waiting:
            lines.append(f"{', '.join(names[t] for t, _ in waiting)} = {', '.join(self._text(s) for _, s in waiting)}")
        return lines

    def _simple(self, statement: Line | Assign | Unpack) -> list[str]:
        if isinstance(statement, Assign):
            return self._assignments(statement)
        if isinstance(statement, Unpack):
            names = [self._names[var] for var in statement.targets]
            return [f"{', '.join(names) if names[1:] else f'({names[0]},)'} = {self._text(statement.value)}"]
        node = statement.node
        return [
            f"return {self._target(node.value)}" if isinstance(node, ast.Return) and node.value else self._text(node)
        ]

    def _parts(self, origin: Origin) -> Parts:
        own = origin.location
        if own is None or all((at.line, at.caller) == (own.line, own.caller) for _, at in origin.parts):
            return ()
        return tuple((self._text(node), at) for node, at in origin.parts)

    def _suite(self, header: str, origin: Origin, rows: list[Row]) -> list[Row]:
        return [Row(header, origin.location), *(row.indented() for row in rows or [Row("pass")])]

    def _branch(self, statement: Branch) -> list[Row]:
        test, above, then = statement.test, self._comment, self.block(statement.then)
        self._comment = above * (self._comment == above)
        otherwise = self.block(statement.otherwise)
        if not then:
            test, then, otherwise = negated(test), otherwise, then
        rows = self._suite(f"if {self._text(_plain_test(test))}:", statement.origin, then) if then else []
        outermost = [row.text for row in otherwise if not row.text.startswith(_INDENT)]
        if (
            outermost
            and outermost[0].startswith("if ")
            and all(text.startswith(("elif ", "else:")) for text in outermost[1:])
        ):
            return [*rows, Row("el" + otherwise[0].text, otherwise[0].location), *otherwise[1:]]
        return rows + (self._suite("else:", statement.origin, otherwise) if otherwise else [])

    def _loop(self, statement: Repeat, rows: list[Row]) -> list[Row]:
        body, source = self.block(statement.body), self._text(statement.source)
        if statement.target is not None:
            target = self._target(statement.target)
            target = f"({target})" if len(target) > max(WIDTH - 16 - len(source), 40) and "," in target else target
            return self._suite(f"for {target} in {source}:", statement.origin, body)
        # If the flag is set by the same test before the loop and at its end, use that test as the loop's condition.
        if rows and body and rows[-1].text.startswith(f"{source} = "):
            if rows[-1].text in (body[-1].text, _on_entry(body[-1].text, rows[-9:-1])):
                source = body.pop().text.partition(" = ")[2]
                rows.pop()
        return self._suite(f"while {source}:", statement.origin, body)

    def _try(self, statement: Try) -> list[Row]:
        origin, name = statement.origin, f" as {self._text(statement.name)}" if statement.name else ""
        rows = self._suite("try:", origin, self.block(statement.body))
        rows += self._suite(f"except {self._text(statement.classes)}{name}:", origin, self.block(statement.handler))
        otherwise = self.block(statement.otherwise)
        return rows + (self._suite("else:", origin, otherwise) if otherwise else [])

    def _compound(self, statement: Branch | Repeat | Try | With, rows: list[Row]) -> list[Row]:
        if isinstance(statement, With) and statement.is_handler:
            origin, again = statement.origin, Row(f"raise {self._text(statement.manager)}", statement.origin.location)
            handler = self._suite("except BaseException:", origin, self.block(statement.body))
            return self._suite("try:", origin, [again]) + handler
        if isinstance(statement, With):
            return self._suite(f"with {self._text(statement.manager)}:", statement.origin, self.block(statement.body))
        if isinstance(statement, Repeat):
            return self._loop(statement, rows)
        return self._branch(statement) if isinstance(statement, Branch) else self._try(statement)

    def block(self, statements: list[Statement], outermost: bool = False) -> list[Row]:
        rows: list[Row] = []
        for statement in statements:
            order = self._order
            if isinstance(statement, Leave):
                new = [Row("break")]
                if variables_of(statement.test):
                    new = self._suite(f"if {self._text(statement.test)}:", Origin(), new)
            elif isinstance(statement, (Branch, Repeat, Try, With)):
                above, new = self._comment, self._compound(statement, rows)
                self._comment = above * (self._comment == above)
            else:
                place = statement.origin.adjoint_of
                for node in _expressions(statement) if statement.origin.order else ():
                    _subtracting(node)
                parts = self._parts(statement.origin)
                new = [Row(text, statement.origin.location, place, parts) for text in self._simple(statement)]
                self._order = max(order, statement.origin.order * bool(new))
                if new and place is not None and place.statement and not _starts_a_sum(statement):
                    text = comment(
                        f"{place.owner}{place.function}: {place.statement}" if place.caller else place.statement
                    )
                    if text != self._comment or self._order > order:
                        new.insert(0, Row(text, quoted=place))
                    self._comment = text
            if outermost and self._order > order:
                start = len(rows)
                while start and rows[start - 1].location is None and is_cotangent(rows[start - 1].text):
                    start -= 1  # the blank line goes above the backward pass's initialisers
                rows[start:start] = [Row("")] * bool(start and rows[start - 1].text)
            rows += new
        return rows
