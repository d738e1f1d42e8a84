"""A derivative's source beside the code that it came from.

The page has no script. CSS links the lines, and colours are mixed with that of the text, so they suit any theme.
"""

from __future__ import annotations

import html
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..codegen.module import Listing
from ..driver.compilation import Program
from ..frontend.parsing import source as source_text

Line = tuple[str, int]  # (file, line number) in the user's code

# {Pygments token: (class, colour)}. These colours are legible on white and on black, for pages that strip style sheets.
_COLOURS = {
    "Comment": ("c", "#7a828c"),
    "Keyword": ("k", "#b054d6"),
    "Operator.Word": ("k", "#b054d6"),
    "Literal.Number": ("n", "#c4690f"),
    "Literal.String": ("s", "#2a9147"),
    "Name.Function": ("f", "#2f7fe0"),
    "Name.Class": ("f", "#2f7fe0"),
    "Name.Decorator": ("f", "#2f7fe0"),
    "Name.Builtin": ("b", "#12909b"),
}
_STYLE = """\
.td-source{display:flex;flex-wrap:wrap;gap:8px;align-items:flex-start;text-align:left}
.td-source>div{flex:1 1 auto;min-width:0;border:1px solid #8885;border-radius:4px}
.td-source>div:first-child{flex-grow:0;max-width:100%}
.td-source>div>b{display:block;padding:3px 10px;font:12px sans-serif;background:#8882}
.td-source.td-source>div>pre{margin:0;padding:6px 0;max-height:45em;overflow:auto;white-space:pre;color:inherit;\
background:none;line-height:1.45}
.td-source pre>span{display:inline-block;box-sizing:border-box;min-width:100%;min-height:1.45em;vertical-align:top;\
padding:0 10px}
.td-source pre>span>i{font-style:normal;opacity:.55;user-select:none}
"""
_STYLE += "".join(
    f".td-source .td-{name}{{color:color-mix(in srgb,{colour} 82%,currentColor)!important}}"
    for name, colour in dict(_COLOURS.values()).items()
)


@dataclass(frozen=True)
class Excerpt:
    """The source lines of one of the user's functions."""

    file: str
    first: int
    lines: list[str]

    def places(self) -> list[Line]:
        return [(self.file, self.first + k) for k in range(len(self.lines))]


class Source(str):
    """The text of a derivative. A notebook shows it highlighted, beside the functions that it came from."""

    _listing: Listing
    _codes: list[types.CodeType]

    @classmethod
    def _of(cls, program: Program) -> Source:
        made = cls(program.text)
        made._listing = listing_of(program)
        made._codes = [each for each in program.guard.constants.values() if isinstance(each, types.CodeType)]
        return made

    @property
    def function(self) -> Callable[..., Any]:
        """The function that runs this text, for a profiler to watch."""
        return self._listing.function

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple:
        return str, (str(self),)

    def _repr_html_(self) -> str:
        origins = {
            number: [(step.file, step.line) for location in locations for step in location.chain()]
            for number, locations in self._listing.origins.items()
        }
        used = {place for places in origins.values() for place in places}
        excerpts = _excerpts(self._codes, used)
        links = {place: k for k, place in enumerate(p for each in excerpts for p in each.places() if p in used)}
        function: list[str] = []
        for excerpt in excerpts:
            width = max(len(str(each.places()[-1][1])) for each in excerpts)
            function += [""] * bool(function)
            for place, text in zip(excerpt.places(), _highlighted(excerpt.lines), strict=True):
                function.append(_row(f"<i>{place[1]:>{width}}  </i>{text}", [place], links))
        derivative = [
            _row(text, origins.get(number, []), links)
            for number, text in enumerate(_highlighted(self.rstrip("\n").split("\n")), 1)
        ]
        marks = ",".join(f".td-source:has(.td-{k}:hover) .td-{k}" for k in links.values())
        style = _STYLE + f"{marks}{{background:#f5b70040}}" * bool(marks)
        panes = _pane("function", function) * bool(function) + _pane("derivative", derivative)
        return f'<div class="td-source">{panes}</div><style>{style}</style>'


def listing_of(program: Program) -> Listing:
    assert isinstance(program.text, Listing)
    return program.text


def _excerpts(codes: list[types.CodeType], used: set[Line]) -> list[Excerpt]:
    """The function itself, then each helper that a line came from."""
    found: list[Excerpt] = []
    for code in codes:
        try:
            definition = source_text.find(code, {})
        except source_text.NoSource:
            continue
        lines = definition.unit.lines[code.co_firstlineno - 1 : definition.node.end_lineno]
        margin = min(len(line) - len(line.lstrip()) for line in lines if line.strip())
        excerpt = Excerpt(code.co_filename, code.co_firstlineno, [line[margin:] for line in lines])
        places = set(excerpt.places())
        if (not found or places & used) and not any(places <= set(each.places()) for each in found):
            found = [*(each for each in found if not places >= set(each.places())), excerpt]
    return found


def _row(text: str, places: list[Line], links: dict[Line, int]) -> str:
    classes = " ".join(f"td-{links[place]}" for place in dict.fromkeys(places) if place in links)
    return f'<span class="{classes}">{text}</span>' if classes else f"<span>{text}</span>"


def _pane(title: str, rows: list[str]) -> str:
    body = "\n".join(rows)
    return f"<div><b>{title}</b><pre>{body}</pre></div>"


def _tokens(text: str) -> Iterator[tuple[Any, str]]:
    try:
        from pygments.lexers import PythonLexer
    except ImportError:
        yield None, text
    else:
        yield from ((kind, part) for _, kind, part in PythonLexer().get_tokens_unprocessed(text))


def _highlighted(lines: list[str]) -> list[str]:
    rows = [""]
    for kind, text in _tokens("\n".join(lines) + "\n"):
        look = next((look for name, look in _COLOURS.items() if str(kind).startswith(f"Token.{name}")), None)
        for k, part in enumerate(text.split("\n")):
            rows += [""] * bool(k)
            part = html.escape(part, quote=False)
            rows[-1] += f'<span class="td-{look[0]}" style="color:{look[1]}">{part}</span>' if look and part else part
    return rows[:-1]


def in_colour(text: str) -> str:
    """For a terminal. Without Pygments, the text as it is."""
    try:
        from pygments import highlight
        from pygments.formatters import TerminalFormatter
        from pygments.lexers import PythonLexer
    except ImportError:
        return text
    return highlight(text, PythonLexer(), TerminalFormatter())
