"""A derivative's source beside the code that it came from.

The page has no script. CSS links the lines, and colours are mixed with that of the text, so they suit any theme.
"""

from __future__ import annotations

import contextlib
import html
import itertools
import re
import types
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..codegen.module import Listing
from ..driver.compilation import Program
from ..frontend.parsing import source as source_text
from ..runtime.errors import PARTS, Location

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
.td-source.td-source pre a{color:inherit;text-decoration:underline dotted;text-underline-offset:3px}
.td-source.td-long{flex-wrap:nowrap}
.td-source.td-long>.td-user{flex-shrink:0;max-width:42%}
.td-source.td-long pre>span{width:100%;white-space:pre-wrap;word-break:normal;overflow-wrap:anywhere;\
padding-left:calc(10px + 14ch);text-indent:-14ch}
.td-source pre>span[id]{scroll-margin:6em 0 0!important}
.td-source:hover>div:not(:hover)>pre{scroll-snap-type:y mandatory}
"""
# A pane must snap to one of the lines with this style, which scrolls it without a script. Any position is a snap
# position if a line's margins cover the pane, so it stays still while such a line is near its middle.
_IN_SIGHT = "scroll-snap-align:center;scroll-margin:28em 0"
_PANE_LINES = 31  # a pane with more scrolls
_VIEWS = itertools.count()  # a page may show one source twice, and its anchors must differ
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
    owner: str  # the class of a method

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

    @property
    def functions(self) -> dict[str, Callable[..., Any]]:
        """By name: the forward and backward function of each helper, and then `function`."""
        file = self.function.__code__.co_filename
        return {
            name: each
            for name, each in self.function.__globals__.items()
            if isinstance(each, types.FunctionType) and each.__code__.co_filename == file
        }

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple:
        return str, (str(self),)

    def _repr_html_(self) -> str:
        chains = _chains(self._listing)
        starts = {name: each.__code__.co_firstlineno for name, each in self.functions.items()}
        helpers = _helpers(starts, chains, self._codes)
        paths = {k: [[(step.file, step.line) for step in chain] for chain in found] for k, found in chains.items()}
        paths |= {starts[name]: [[place]] for name, place in helpers.items()}
        used = {place for found in paths.values() for path in found for place in path}
        excerpts = _excerpts(self._codes, used)
        links = {place: k for k, place in enumerate(p for each in excerpts for p in each.places() if p in used)}
        prefix = f"td-{zlib.crc32(self.encode()):x}-{next(_VIEWS)}-"
        anchors = {starts[name]: f' id="{prefix}{name}"' for name in helpers}

        def call(match: re.Match[str]) -> str:
            if (name := match[0]) not in helpers:
                return name
            return f'<a href="#{prefix}{name}"{_classes([[helpers[name]]], links)}>{name}</a>'

        derivative = []
        for k, text in enumerate(_highlighted(self.rstrip("\n").split("\n")), 1):
            text = text if k in anchors else re.sub(r"(?<![\w.])\w+(?=\()", call, text)
            derivative.append(f"<span{anchors.get(k, '')}{_classes(paths.get(k, []), links)}>{text}</span>")
        function = _users_rows(excerpts, links)
        panes = _pane("function", "td-user", function) * bool(function) + _pane("derivative", "td-made", derivative)
        # One above the other, two panes of full height would not fit a screen.
        kind = "td-source td-long" if max(len(function), len(derivative)) > _PANE_LINES else "td-source"
        return f'<div class="{kind}">{panes}</div><style>{_STYLE}{_marks(len(links))}</style>'


def listing_of(program: Program) -> Listing:
    assert isinstance(program.text, Listing)
    return program.text


def _chains(listing: Listing) -> dict[int, list[list[Location]]]:
    """For each emitted line, the places that it came from, each with the calls that lead there."""
    parts = listing.function.__globals__[PARTS]  # a small helper may be only a part of a line
    return {
        k: [location.chain() for location in (*locations, *(at for _, at in parts.get(k, ())))]
        for k, locations in listing.origins.items()
    }


def _helpers(
    starts: dict[str, int], chains: dict[int, list[list[Location]]], codes: list[types.CodeType]
) -> dict[str, Line]:
    """For each forward and backward function, the `def` line of the user's helper. Its chains start in that helper."""
    found: dict[str, Line] = {}
    for (name, start), (_, end) in itertools.pairwise(starts.items()):
        if inside := next((chains[k][0][0] for k in range(start, end) if k in chains), None):
            named = [code for code in codes if (code.co_filename, code.co_name) == (inside.file, inside.function)]
            above = [code for code in named if code.co_firstlineno <= inside.line]
            with contextlib.suppress(source_text.NoSource):
                if code := max(above, key=lambda code: code.co_firstlineno, default=None):
                    found[name] = inside.file, source_text.find(code, {}).node.lineno
    return found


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
        owner = code.co_qualname.rpartition("<locals>.")[2].rpartition(".")[0]
        excerpt = Excerpt(code.co_filename, code.co_firstlineno, [line[margin:] for line in lines], owner)
        places = set(excerpt.places())
        if (not found or places & used) and not any(places <= set(each.places()) for each in found):
            found = [*(each for each in found if not places >= set(each.places())), excerpt]
    return found


def _users_rows(excerpts: list[Excerpt], links: dict[Line, int]) -> list[str]:
    rows: list[str] = []
    width = max((len(str(each.places()[-1][1])) for each in excerpts), default=0)
    for excerpt in excerpts:
        rows += [""] * bool(rows)
        rows += [f"<span><i>{'':{width}}  class {html.escape(excerpt.owner)}</i></span>"] * bool(excerpt.owner)
        for place, text in zip(excerpt.places(), _highlighted(excerpt.lines), strict=True):
            rows.append(f"<span{_classes([[place]], links)}><i>{place[1]:>{width}}  </i>{text}</span>")
    return rows


def _classes(paths: list[list[Line]], links: dict[Line, int]) -> str:
    """`td-3` for what comes from the user's line 3 or from a call there, and `td-at3` for the former alone."""
    shown = [[links[place] for place in path if place in links] for path in paths]
    names = [f"td-{k}" for path in shown for k in path] + [f"td-at{path[-1]}" for path in shown if path]
    return f' class="{" ".join(dict.fromkeys(names))}"' if names else ""


def _marks(count: int) -> str:
    """A call and what it leads to are marked faintly. An emitted line does not mark all else that its callers make."""
    rules = [
        (":has(.td-#:hover) .td-user .td-#", "background:#f5b70024"),
        (":has(.td-user .td-#:hover) .td-made span.td-#", f"background:#f5b70024;{_IN_SIGHT}"),
        (":has(.td-at#:hover) .td-at#", "background:#f5b70048!important"),
        (":has(.td-at#:hover) span.td-at#", _IN_SIGHT),
    ]
    return "".join(
        ",".join(".td-source" + selector.replace("#", str(k)) for k in range(count)) + f"{{{style}}}"
        for selector, style in rules * bool(count)
    )


def _pane(title: str, kind: str, rows: list[str]) -> str:
    body = "\n".join(rows)
    return f'<div class="{kind}"><b>{title}</b><pre>{body}</pre></div>'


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
